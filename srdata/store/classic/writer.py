"""Writing pairs out ready cut, for readers that know nothing of srdata."""

import math
import zlib
from collections.abc import Sequence
from typing import Any, BinaryIO

from srdata.base.parallel import Progress
from srdata.errors import SRDataError
from srdata.store import schema
from srdata.store.reader import Pair, Reader, Run, Shape
from srdata.store.skeleton import Skeleton

#: The root attribute in which srdata describes a file of this kind that it wrote itself.
NOTE = "srdata"
#: The keys and the value of white in each layout.
_LAYOUTS = {"classic": (("lr", "hr"), 255), "caffe": (("data", "label"), 1)}


def add_to_checksums(sums: Sequence[int], batch: Pair) -> list[int]:
    """Return the running CRC-32 of the inputs and of the labels, with ``batch`` added."""
    return [zlib.crc32(values.data, crc) for values, crc in zip(batch, sums, strict=True)]


def format_checksum(sums: Sequence[int]) -> str:
    return "".join(f"{crc:08x}" for crc in sums)


class ClassicWriter:
    """Copies ``reader`` to float32 arrays, or to groups if it holds whole images."""

    def __init__(self, reader: Reader, layout: str) -> None:
        if reader.whole_images and layout == "caffe":
            raise SRDataError(
                f"{reader.path} holds whole images, and the Caffe layout holds only patches. "
                "Export it --to classic or --to images."
            )
        self._reader, self._layout = reader, layout
        self._keys, self._white = _LAYOUTS[layout]
        self._runs = reader.runs() or [Run("", "", len(reader))]
        self._note: dict[str, Any] = {
            "format_version": schema.version_for(reader.recipe),
            "keys": self._keys,
            "white": self._white,
            "content_id": reader.content_id(),
            "recipe": reader.recipe.to_dict() if reader.recipe else None,
            "skipped": reader.details()["skipped"],
        }
        # Lay out with dummy checksums. The real ones are as long, so no array will move.
        skeleton, self._offsets = self._lay_out([format_checksum([0, 0])] * len(self._runs))
        self.size = skeleton.size

    def _lay_out(self, checksums: list[str]) -> tuple[Skeleton, list[list[int]]]:
        reader, offsets = self._reader, []
        with Skeleton() as skeleton:
            for side, key in enumerate(self._keys):
                if reader.whole_images:
                    skeleton.add_group(key)
                    shapes = {
                        f"{key}/{index}": self._stored(reader.shapes(index)[side])
                        for index in range(len(reader))
                    }
                else:
                    shapes = {key: (len(reader), *self._stored(reader.shapes(0)[side]))}
                offsets.append([skeleton.add_space(*item, "<f4") for item in shapes.items()])
            runs = [(*run, checksum) for run, checksum in zip(self._runs, checksums, strict=True)]
            skeleton.set_attribute(NOTE, schema.encode({**self._note, "runs": runs}).decode())
        return skeleton, offsets

    def _stored(self, shape: Shape) -> Shape:
        return shape[1:] if shape[0] == 1 and self._layout == "classic" else shape

    def write(self, file: BinaryIO, progress: Progress | None = None) -> None:
        reader, checksums, done = self._reader, [], 0
        for run in self._runs:
            sums = [0, 0]
            for batch in reader.stream(done, done + run.pairs, self._white):
                for values, offsets in zip(batch, self._offsets, strict=True):
                    skip = done * 4 * math.prod(values.shape[1:])
                    file.seek(offsets[done] if reader.whole_images else offsets[0] + skip)
                    file.write(values.data)
                sums = add_to_checksums(sums, batch)
                done += len(batch[0])
                if progress:
                    progress(done, len(reader))
            checksums.append(format_checksum(sums))
        self._lay_out(checksums)[0].write_to(file)
