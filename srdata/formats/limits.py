"""Limits that keep a decoder's memory in proportion to the picture, whatever the file claims."""

import io
import math
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, cast

from srdata.base.messages import format_bytes
from srdata.errors import MissingExtraError, Unreadable
from srdata.formats.source import Source

#: The most text, profiles and other metadata that is read with one image.
METADATA_BYTES = 64 << 20
#: A file of up to this size is simply read whole.
SMALL_FILE = 16 << 20
_BYTES_A_PIXEL = 32  # Four 64-bit floats.


class OverBudget(Unreadable):
    """A decoder wanted more of a file than ``budget`` allows."""


def budget(pixels: int) -> int:
    """Return the most bytes that a picture of so many pixels can need."""
    return METADATA_BYTES + _BYTES_A_PIXEL * pixels


def require_few_pixels(width: int, height: int, max_pixels: int) -> None:
    if width * height > max_pixels:
        raise Unreadable(
            f"{width}x{height} is over the limit of {max_pixels:,} pixels. "
            "Raise --max-pixels if you trust it."
        )


def require_few_values(shape: Sequence[int], max_values: int) -> None:
    if math.prod(shape) > max_values:
        raise Unreadable(
            f"needs {' x '.join(map(str, shape))} values in memory at once, over the limit of "
            f"{max_values:,}. Raise --max-pixels if you trust it."
        )


def require_small_tiles(tile_pixels: int, bytes_a_pixel: int, pixels: int) -> None:
    """Refuse a TIFF whose tiles are far larger than its picture, since each is unpacked whole."""
    if tile_pixels * min(bytes_a_pixel, _BYTES_A_PIXEL) > budget(pixels):
        raise Unreadable(
            f"its tiles unpack to {format_bytes(tile_pixels * bytes_a_pixel)} each, over the limit "
            f"of {format_bytes(budget(pixels))} for its size. Save it again with smaller tiles."
        )


@contextmanager
def open_within_budget(source: Source, pixels: int | None, max_pixels: int) -> Iterator[IO[bytes]]:
    """Open a picture for a decoder, which may read ``budget(pixels)`` bytes of it.

    ``pixels`` is None while the header has yet to be read.
    """
    size = source.size()
    if size > budget(max_pixels):  # A small zip can claim any size.
        raise Unreadable(
            f"at {format_bytes(size)} it is too large for an image within the limit "
            f"of {max_pixels:,} pixels. Raise --max-pixels if you trust it."
        )
    with source.open() as file:
        if size <= SMALL_FILE:
            yield file
            return
        if pixels is None:
            pixels = _claimed_pixels(file.read(1 << 20))
        limited = _Limited(file, size, min(pixels, max_pixels))
        try:
            yield cast(IO[bytes], limited)
        except Exception as error:
            if limited.cut_short and not isinstance(error, (MissingExtraError, MemoryError)):
                raise limited.refusal() from error
            raise


class _Limited(io.BufferedIOBase):
    """A file of which one pass from the start may read only so much. Seeks are free."""

    def __init__(self, file: IO[bytes], size: int, pixels: int) -> None:
        self.cut_short = False  #: A decoder asked for the whole file, and got only its start.
        self._file, self._size, self._budget = file, size, budget(pixels)
        self._most_reads = 100_000 + 8 * pixels  # Pillow steps over padding a byte at a time.
        self.seek(0)

    def refusal(self) -> OverBudget:
        return OverBudget(
            f"at {format_bytes(self._size)} it is too large for its picture, which was not found "
            f"within the limit of {format_bytes(self._budget)}. It is padded, damaged or "
            "mostly metadata. Save the picture again on its own."
        )

    def read(self, size: int | None = -1) -> bytes:
        left = max(0, self._size - self.tell())
        if size is None or size < 0:
            self.cut_short |= left > self._budget
            return self._file.read(min(left, self._budget))
        self._bytes += min(size, left)
        self._reads += 1
        if self._reads > self._most_reads or min(self._bytes, self._size) > self._budget:
            raise self.refusal()
        return self._file.read(size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := self._file.seek(offset, whence)) == 0:
            self._bytes = self._reads = 0
        return position

    def tell(self) -> int:
        return self._file.tell()

    def fileno(self) -> int:
        return self._file.fileno()  # Lets libtiff find one page without being handed them all.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def _claimed_pixels(head: bytes) -> int:
    """Return the size of an AVIF, HEIC or WebP, whose decoders read it all before they tell."""
    if head[4:8] == b"ftyp":
        sizes = (struct.unpack(">II", s) for s in re.findall(rb"(?s)ispe\0{4}(.{8})", head))
        return max((width * height for width, height in sizes), default=0)
    if head[8:16] == b"WEBPVP8X":
        return math.prod(int.from_bytes(head[at : at + 3], "little") + 1 for at in (24, 27))
    if head[8:16] == b"WEBPVP8L":
        sides = int.from_bytes(head[21:25], "little")
        return (sides % 2**14 + 1) * ((sides >> 14) % 2**14 + 1)
    if head[8:16] == b"WEBPVP8 ":
        return math.prod(int.from_bytes(head[at : at + 2], "little") % 2**14 for at in (26, 28))
    return 0
