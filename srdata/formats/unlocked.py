"""Decoding PNG and JPEG so that other threads can run meanwhile.

Pillow's decoders release the GIL, but Pillow holds it to clear a new image and to copy one out, and
takes it back after every block of the file. Those steps set the pace of a build on many cores.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import _imaging

from srdata.pixels.levels import Array

_BLOCK = 1 << 20  # From this size, bytes.join releases the GIL too.
_BYTES_A_PIXEL = {"L": 1, "RGB": 4, "RGBA": 4}  # As Pillow lays them out.
_BETWEEN_CHUNKS = struct.Struct(">4xI4s")  # One's checksum, then the next one's length and kind.


def decodes_unlocked(image: Any) -> bool:
    """Whether ``image`` is still to be decoded, in a format that fills the memory it is given."""
    plain = image.format in ("PNG", "JPEG", "MPO") and image.mode in _BYTES_A_PIXEL
    return plain and bool(image.tile) and isinstance(image.fp, io.BytesIO)


def decode_unlocked(image: Any) -> Array:
    """Return the samples (H, W, C) of an image for which ``decodes_unlocked`` holds."""
    memory = np.zeros((image.height, image.width, _BYTES_A_PIXEL[image.mode]), np.uint8)
    # As Image.frombuffer does, except that it would copy RGB.
    image.im = mapped = _imaging.map_buffer(memory, image.size, "raw", 0, (image.mode, 0, 1))
    image.decodermaxblock = _BLOCK
    if image.format == "PNG":
        with _reading_across_chunks(image):
            image.load()
    else:
        image.load()
    if image.im is not mapped:  # This Pillow has decoded into memory of its own.
        return np.atleast_3d(np.asarray(image))
    if image.mode != "RGB":
        return memory
    samples = np.empty((image.height, image.width, 3), np.uint8)
    for channel in range(3):  # NumPy is slow to copy runs of three bytes.
        samples[..., channel] = memory[..., channel]
    return samples


@contextmanager
def _reading_across_chunks(png: Any) -> Iterator[None]:
    """Pillow ends each block with its chunk, and libpng writes chunks of only 8 kB."""
    read_in_chunk, file = png.load_read, png.fp

    def read(size: int) -> bytes:
        pieces = [read_in_chunk(size)]
        while (size := size - len(pieces[-1])) > 0 and pieces[-1] and _pixels_follow(file):
            pieces.append(read_in_chunk(size))
        return b"".join(pieces)

    png.load_read = read
    try:
        yield
    finally:
        del png.load_read  # The cycle would keep the pixels until the next garbage collection.


def _pixels_follow(file: io.BytesIO) -> bool:
    """Look ahead from the end of a chunk. If Pillow read past the pixels, it would lose EXIF."""
    ahead = file.read(_BETWEEN_CHUNKS.size)
    file.seek(-len(ahead), io.SEEK_CUR)
    if len(ahead) < _BETWEEN_CHUNKS.size:
        return False
    length, kind = _BETWEEN_CHUNKS.unpack(ahead)
    return bool(kind == b"IDAT" and length)
