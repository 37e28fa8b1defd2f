"""What ``.npy`` and NIfTI share: one array, as plain values after a header."""

import gzip
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, cast

import numpy as np

from srdata.formats.arrangement import Arrangement
from srdata.formats.options import ReadOptions
from srdata.formats.raster import METADATA_BYTES, Unreadable
from srdata.formats.source import Source
from srdata.formats.stack import Frame, Stack
from srdata.formats.volume import Volume, damaged, read_values
from srdata.pixels.levels import Array

GZIP = b"\x1f\x8b"


@contextmanager
def unpacked(source: Source) -> Iterator[IO[bytes]]:
    """Yield the contents of ``source``, through gzip if that is how it starts."""
    with source.open() as file:
        gzipped = file.read(2) == GZIP
        file.seek(0)
        if gzipped:
            with gzip.GzipFile(fileobj=file) as stream:
                yield cast(IO[bytes], stream)
        else:
            yield file


def require_real_numbers(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "buif" or dtype.itemsize > 8:
        raise Unreadable(
            f"holds {dtype} data, and only real numbers of up to 64 bits are read. "
            "Save the part that you want, such as the magnitude, as integers or floats."
        )


class FlatStack(Stack):
    def __init__(
        self,
        source: Source,
        options: ReadOptions,
        arrangement: Arrangement,
        stored: np.dtype[Any],
        offset: int,
        gzipped: bool,
    ) -> None:
        self._source, self._stored, self._offset = source, stored, offset
        self._packed = gzipped or source.member is not None
        if not gzipped and source.size() < offset + math.prod(arrangement.shape) * stored.itemsize:
            raise damaged("it ends before its last value")
        # Packed data can only be read from its start, so it is all one page.
        axes = arrangement.stored_axes
        page_dims = len(axes if self._packed else axes.lstrip("ZC"))
        self._volume = Volume(arrangement, stored.newbyteorder("="), page_dims, options.max_values)
        frame = Frame(*arrangement.frame_shape, self._type_in_units())
        self.frames = [frame] * arrangement.count

    def _type_in_units(self) -> np.dtype[Any]:
        return self._volume.dtype

    def _arrangement(self, chosen: Sequence[int]) -> Arrangement:
        return self._volume.arrangement

    def _samples(self, index: int) -> Array:
        return self._volume.frame(index, self._read_pages)

    def _read_pages(self, numbers: Sequence[int], pages: Array) -> None:
        with unpacked(self._source) as file:
            for number, page in zip(numbers, pages, strict=True):
                read_values(file, self._offset + number * page.nbytes, self._stored, page)
            if self._packed:  # The checksum is compared on reaching the end.
                file.read(METADATA_BYTES)
