"""NumPy's ``.npy``. Only its header is parsed, so nothing is ever unpickled."""

import gzip
import io
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from srdata.formats.arrangement import Arrangement, Fill
from srdata.formats.axes import array_axes
from srdata.formats.flat import FlatStack, require_real_numbers, unpacked
from srdata.formats.options import ReadOptions
from srdata.formats.raster import Raster
from srdata.formats.source import Source
from srdata.formats.volume import damaged
from srdata.formats.writing import write_array

_HEADER_BYTES = 1 << 14  # NumPy itself refuses a header of over 10,000.


class NpyStack(FlatStack):
    suffix = ".npy"

    def __init__(self, source: Source, options: ReadOptions) -> None:
        with unpacked(source) as file:
            head, gzipped = io.BytesIO(file.read(_HEADER_BYTES)), isinstance(file, gzip.GzipFile)
        npy = np.lib.format
        try:
            old = npy.read_magic(head) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, fortran, stored = read_header(head)
        except ValueError as error:
            raise damaged("it has no whole .npy header") from error
        require_real_numbers(stored)
        arrangement = Arrangement(shape, array_axes(shape, options), fortran)
        super().__init__(source, options, arrangement, stored, head.tell(), gzipped)

    def raster(self, index: int) -> Raster:
        samples, axes = self._samples(index), self._volume.arrangement.axes
        colour = samples.shape[2] == 3 and axes.rstrip("Z").endswith("C")
        return Raster(
            samples,
            "rgb" if colour else "grey",
            white=1 if samples.dtype.kind == "b" else None,
            animated=len(self.frames) > 1,
            bands=samples.shape[2],
            has_alpha=False,
        )

    def _write(
        self, file: BinaryIO, suffix: str, scale: int, fill: Fill, chosen: Sequence[int]
    ) -> None:
        if suffix != self.suffix:
            return super()._write(file, suffix, scale, fill, chosen)
        arrangement = self._volume.arrangement.enlarged(scale, len(chosen))
        write_array(file, suffix, arrangement, self._stored, lambda number: fill(chosen[number]))
