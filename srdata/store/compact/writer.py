"""Writing the compact layout, one source at a time."""

from array import array
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, BinaryIO

import numpy as np

from srdata.pixels.arrays import bytes_of, contiguous_if_small
from srdata.pixels.levels import Array
from srdata.recipes.planes import Planes
from srdata.recipes.recipe import Recipe
from srdata.store import schema
from srdata.store.compact.masks import Spoilt, cell_bits
from srdata.store.skeleton import Skeleton


@dataclass(frozen=True)
class Entry:
    """All that is known of one built source except its pixels. It survives a trip through JSON."""

    record: dict[str, Any]  #: Its item in ``sources``, or in ``skipped`` if it has a "cause".
    #: For each plane: scale, factor, LR height and width, HR height and width, and then the
    #: length in bytes of its mask of spoilt pixels, if it has one.
    planes: list[list[int]] = field(default_factory=list)
    kept: str = ""  #: Its part of ``kept``, in hex.
    notes: list[str] = field(default_factory=list)
    misfit: list[float] | None = None  #: How a given LR image lies against HR, as in ``Misfit``.

    @property
    def skipped(self) -> bool:
        return "cause" in self.record

    def matches(self, pixels: Array | bytes) -> bool:
        return self.skipped or bool(schema.sha256([pixels]) == self.record["checksum"])

    def byte_count(self, recipe: Recipe) -> int:
        lr, hr = recipe.stored_channels
        values = sum(lr * row[2] * row[3] + hr * row[4] * row[5] for row in self.planes)
        masks = sum(sum(row[6:]) for row in self.planes)
        return values * np.dtype(recipe.dtype).itemsize + masks


def describe_planes(
    record: dict[str, Any], planes: list[Planes], recipe: Recipe, notes: list[str]
) -> tuple[Entry, list[Array]]:
    """Return a source's entry, and its planes in the order in which they are stored."""
    arrays, rows, kept, spoilt_cells = [], [], "", 0
    for pair in planes:
        masks = [] if pair.spoilt is None else [Spoilt.pack(pair.spoilt)]
        arrays += [contiguous_if_small(pair.lr), contiguous_if_small(pair.hr), *masks]
        sides = (*pair.lr.shape[1:], *pair.hr.shape[1:])
        rows.append([schema.scale_codes(recipe)[pair.scale], pair.factor, *sides, *map(len, masks)])
        bits, spoilt = cell_bits(recipe, pair.hr, pair.spoilt)
        kept, spoilt_cells = kept + bits.hex(), spoilt_cells + spoilt
    counts = {"spoilt_cells": spoilt_cells} if spoilt_cells else {}
    return Entry({**record, **counts, "checksum": schema.sha256(arrays)}, rows, kept, notes), arrays


class CompactWriter:
    """Writes each source's pixels straight to their final place, and then the metadata."""

    def __init__(self, file: BinaryIO, recipe: Recipe, part: schema.Part | None) -> None:
        self._file, self._recipe, self._part = file, recipe, part
        with Skeleton() as skeleton:  # A trial layout, to learn where HDF5 puts the pixels.
            self._start = skeleton.add_space("pixels", (1 << 20,), recipe.dtype)
        self.position = self._start  #: Where the next source's pixels go.
        self._values = self._source_count = 0
        self._has_holes = False
        self._planes = array("q")
        self._kept, self._sources, self._checksums = bytearray(), bytearray(b"["), bytearray()
        self._skipped: list[dict[str, Any]] = []

    def add(self, entry: Entry, pixels: Iterable[Array] = ()) -> None:
        """Add a source. With no ``pixels``, they are taken to be in the file already."""
        self._file.seek(self.position)
        for piece in pixels:
            self._file.writelines(bytes_of(piece))
        self.position += entry.byte_count(self._recipe)
        if entry.skipped:
            self._skipped.append(entry.record)
            return
        for scale, factor, *sides in entry.planes:
            self._planes.extend((self._source_count, scale, factor))
            sizes = zip(self._recipe.stored_channels, (sides[:2], sides[2:4]), strict=True)
            for channels, (height, width) in sizes:
                self._planes.extend((self._values, height, width))
                self._values += channels * height * width
            for mask_bytes in sides[4:]:
                self._values += mask_bytes // np.dtype(self._recipe.dtype).itemsize
                self._has_holes = True
        self._kept += bytes.fromhex(entry.kept)
        if self._source_count:
            self._sources += b","
        self._sources += schema.encode(entry.record)
        self._checksums += entry.record["checksum"].encode()
        self._source_count += 1

    def finish(self) -> None:
        planes = np.array(self._planes, np.int64).reshape(-1, schema.COLUMNS)
        identity = schema.content_id(self._recipe.to_dict(), planes, bytes(self._checksums))
        manifest = {
            "recipe": self._recipe.to_dict(),
            "sources": self._source_count,
            "skipped": self._skipped,
            "part": asdict(self._part) if self._part else None,
        }
        self._sources += b"]"
        texts = (self._kept, self._sources, schema.encode(manifest))
        arrays: list[Array] = [planes, *(np.frombuffer(text, np.uint8) for text in texts)]
        with Skeleton() as skeleton:
            start = skeleton.add_space("pixels", (self._values,), self._recipe.dtype)
            if self._values and start != self._start:
                raise RuntimeError(f"HDF5 put the pixels at {start}, not at {self._start}.")
            offsets = [
                skeleton.add_space(name, values.shape, values.dtype)
                for name, values in zip(schema.METADATA, arrays, strict=True)
            ]
            skeleton.set_attribute("format", schema.FORMAT)
            skeleton.set_attribute(
                "format_version", schema.version_for(self._recipe, self._has_holes)
            )
            skeleton.set_attribute("content_id", identity)
            skeleton.set_attribute("metadata_sha256", schema.sha256([identity.encode(), *arrays]))
        self._file.truncate(self.position)  # Whatever follows must start out as zeros.
        for offset, values in (
            (0, np.zeros(self._start, np.uint8)),
            *zip(offsets, arrays, strict=True),
        ):
            self._file.seek(offset)
            self._file.write(values.reshape(-1).data)
        skeleton.write_to(self._file)
