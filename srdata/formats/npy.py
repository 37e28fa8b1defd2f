"""NumPy's ``.npy``. Arrays of objects are refused from the header, so nothing is unpickled."""

import io
import math
from typing import BinaryIO

import numpy as np

from srdata.formats.axes import (
    Arrangement,
    ArrayFile,
    Key,
    Volume,
    arrangement_for,
    array_axes,
    require_real_numbers,
)
from srdata.formats.image_file import Frames, damaged
from srdata.formats.options import ReadOptions
from srdata.formats.source import Source
from srdata.pixels.image import Header, Image, planes_of
from srdata.pixels.levels import Array

_HEADER_BYTES = 1 << 14  # NumPy itself refuses a header of over 10,000.


class Npy(ArrayFile):
    suffix = ".npy"
    is_volume = True

    def __init__(self, source: Source, options: ReadOptions) -> None:
        with source.open() as file:
            head = io.BytesIO(file.read(_HEADER_BYTES))
        npy = np.lib.format
        try:
            is_old = npy.read_magic(head) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
            shape, fortran, self.stored_type = read_header(head)
        except ValueError as error:
            raise damaged("it has no whole .npy header") from error
        require_real_numbers(self.stored_type)
        self.arrangement = arrangement = Arrangement(shape, array_axes(shape, options), fortran)
        if source.size() < head.tell() + math.prod(shape) * self.stored_type.itemsize:
            raise damaged("it ends before its last value")
        page_dims = arrangement.page_dims if source.on_disk else len(shape)
        self._source, self._volume = source, Volume(arrangement, page_dims, options)
        height, width, bands = arrangement.frame_shape
        color = "rgb" if bands == 3 and arrangement.axes.rstrip("Z").endswith("C") else "grey"
        dtype = self.stored_type.newbyteorder("=")
        header = Header(width, height, bands, dtype, color, measured=True)
        self.headers = [header] * arrangement.count

    def read(self, frame: int) -> Image:
        pixels = self._volume.frame(frame, self._select)
        return Image.as_stored(planes_of(pixels), self.headers[frame])

    def _select(self, key: Key) -> Array:
        dtype = self.headers[0].dtype
        if self._source.on_disk:
            return np.array(np.load(self._source.path, mmap_mode="r")[key], dtype)
        with self._source.open() as file:
            return np.asarray(np.lib.format.read_array(file)[key], dtype)


def write_npy(file: BinaryIO, frames: Frames) -> None:
    """Write what ``np.save`` would, a frame at a time."""
    arrangement, original = arrangement_for(frames, ".npy"), frames.original
    dtype = frames.headers[0].dtype
    if isinstance(original, Npy) and not frames.retyped:
        dtype = original.stored_type
    header = {"descr": dtype.str, "fortran_order": arrangement.fortran, "shape": arrangement.shape}
    np.lib.format.write_array_header_1_0(file, header)
    arrangement.write(file, frames.pixels, dtype)
