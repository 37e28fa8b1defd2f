"""Reading no more of a large file than the size of its picture can account for."""

import io
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, cast

from srdata.base.messages import format_bytes
from srdata.errors import MissingExtraError
from srdata.formats.raster import METADATA_BYTES, Unreadable
from srdata.formats.tiff_pages import pages

BYTES_A_PIXEL = 32  # Four 64-bit floats.

_WEBP_CHUNKS = (b"VP8X", b"ICCP", b"ANIM", b"ALPH", b"VP8 ", b"VP8L", b"EXIF", b"XMP ", b"ANMF")


class OverRation(Unreadable):
    """A decoder wanted more of a file than ``ration`` allows."""


def ration(pixels: int) -> int:
    return METADATA_BYTES + BYTES_A_PIXEL * pixels


def require_modest_blocks(size: int, pixels: int) -> None:
    """Refuse a TIFF whose tiles or bands unpack to ``size`` bytes, if that is out of proportion."""
    if size > ration(pixels):
        raise Unreadable(
            f"its bands or tiles unpack to {format_bytes(size)}, over the limit of "
            f"{format_bytes(ration(pixels))} for its size. For many bands, pass --color bands."
        )


@contextmanager
def rationed(
    file: IO[bytes], size: int, max_pixels: int
) -> Iterator[tuple[IO[bytes], Callable[[int], None]]]:
    """Yield a view of ``file`` for a decoder, and a function to tell it the picture's pixels."""
    limited = _Rationed(file, size)
    view = cast(IO[bytes], limited)
    if size > ration(0):
        limited.allow(min(_claimed_pixels(view), max_pixels))
    try:
        yield _shortened(view), limited.allow
    except (MissingExtraError, MemoryError):
        raise
    except Exception as error:
        if limited.cut_short:
            raise limited.refusal() from error
        raise


class _Rationed(io.BufferedIOBase):
    """A file of which one pass from the start may read ``ration(pixels)`` bytes. Seeks are free."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self.cut_short = False  #: A decoder asked for the whole file, and got only its start.
        self._file, self._size = file, size
        self._pixels = self._position = self._bytes = self._reads = 0

    def allow(self, pixels: int) -> None:
        self._pixels = max(self._pixels, pixels)

    def refusal(self) -> OverRation:
        return OverRation(
            f"at {format_bytes(self._size)} it is too large for its picture, which was not found "
            f"within the limit of {format_bytes(ration(self._pixels))}. It is padded, damaged or "
            "mostly metadata. Save the picture again on its own."
        )

    def read(self, size: int | None = -1) -> bytes:
        left, limit = max(0, self._size - self._position), ration(self._pixels)
        if size is None or size < 0:
            size = min(left, limit)
            self.cut_short |= size < left
        else:
            size = min(size, left)
            self._bytes += size
            self._reads += 1  # Pillow steps over padding a byte at a time, which takes minutes.
            if self._reads > 100_000 + 8 * self._pixels or limit < min(self._bytes, self._size):
                raise self.refusal()
        if self._file.tell() != self._position:
            self._file.seek(self._position)
        data = self._file.read(size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        if self._position == 0:
            self._bytes = self._reads = 0
        return self._position

    def tell(self) -> int:
        return self._position

    def fileno(self) -> int:
        return self._file.fileno()  # Lets libtiff find one page without being handed them all.

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


def _claimed_pixels(file: IO[bytes]) -> int:
    """Return the size given by a format whose decoder reads much or all of it before it tells."""
    file.seek(0)
    head = file.read(1 << 20)
    if head[:2] in (b"II", b"MM"):
        with suppress(struct.error, StopIteration):
            tags = next(pages(file))
            return tags.get(256, 0) * tags.get(257, 0)
    if head[4:8] == b"ftyp":
        sizes = (struct.unpack(">II", s) for s in re.findall(rb"(?s)ispe\0{4}(.{8})", head))
        pixels: int = max((width * height for width, height in sizes), default=0)
        samples = re.search(rb"(?s)stsz.{8}(.{4})", head)
        frames = int.from_bytes(samples[1], "big") if samples else 0
        return pixels + pixels * frames * 2 // BYTES_A_PIXEL  # libavif needs every frame there.
    if head[8:16] == b"WEBPVP8X":
        width, height = (int.from_bytes(head[at : at + 3], "little") + 1 for at in (24, 27))
        return width * height
    if head[8:16] == b"WEBPVP8L":
        sides = int.from_bytes(head[21:25], "little")
        return (sides % 2**14 + 1) * ((sides >> 14) % 2**14 + 1)
    if head[8:16] == b"WEBPVP8 ":
        width, height = (int.from_bytes(head[at : at + 2], "little") % 2**14 for at in (26, 28))
        return width * height
    return 0


def _shortened(file: IO[bytes]) -> IO[bytes]:
    """Return a WebP without its later frames and unknown chunks, and any other file as it is.

    libwebp takes only whole files. The second frame stays, to show that there are several.
    """
    file.seek(0)
    head = file.read(12)
    if head[:4] + head[8:] != b"RIFFWEBP":
        file.seek(0)
        return file
    end, kept, frames = 8 + int.from_bytes(head[4:8], "little"), [b"WEBP"], 0
    while file.tell() < end:
        start = file.read(8)
        if len(start) < 8:
            raise OSError("image file is truncated")
        kind, size = struct.unpack("<4sI", start)
        frames += kind == b"ANMF"
        if kind in _WEBP_CHUNKS and (kind != b"ANMF" or frames <= 2):
            kept += [start, file.read(size + size % 2)]
        else:
            file.seek(size + size % 2, io.SEEK_CUR)
    return io.BytesIO(b"".join([b"RIFF", struct.pack("<I", sum(map(len, kept))), *kept]))
