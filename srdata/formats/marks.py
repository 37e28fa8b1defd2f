"""Marking an image file as our result, so that nothing else is taken for one and replaced.

The mark holds a checksum of the file, since editors keep the metadata of what they change. It
goes where the format names the software. BMP, ``.npy`` and NIfTI have no such place, and no mark.
"""

import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image, PngImagePlugin

from srdata.formats.source import Source, split_name

_NAME = "srdata upscale "
_BLANK = _NAME + "00000000"
_MARK = re.compile(_NAME.encode() + rb"([0-9a-f]{8})")
_FIGURE = re.compile(rb"Software\0srdata (figure|preview)")
_PIECE = 1 << 20


def blank_mark(kind: str) -> dict[str, Any]:
    """Return the options with which Pillow or tifffile saves a mark for ``seal`` to fill in."""
    text, exif = PngImagePlugin.PngInfo(), Image.Exif()
    text.add_text("Software", _BLANK)
    exif[ExifTags.Base.Software] = _BLANK
    options: dict[str, dict[str, Any]] = {
        "PNG": {"pnginfo": text},
        "JPEG": {"comment": _BLANK},
        "TIFF": {"software": _BLANK},
        "WEBP": {"exif": exif},
    }
    return options.get(kind, {})


def seal(file: BinaryIO, kind: str) -> None:
    """Fill in the mark of the image that was just saved to ``file``, if its format has one."""
    if not blank_mark(kind):
        return
    at = next(at for at, digits in _marks(file) if digits == b"00000000")
    digits = _checksum(file, at)
    file.seek(at)
    file.write(digits)
    if kind == "PNG":
        file.write(zlib.crc32(b"tEXtSoftware\0" + _NAME.encode() + digits).to_bytes(4, "big"))


def is_our_result(path: Path) -> bool:
    """Whether ``path`` was sealed, and has not changed since."""
    try:
        with open(path, "rb") as file:
            return any(digits == _checksum(file, at) for at, digits in _marks(file))
    except OSError:
        return False


def is_drawn_by_us(source: Source) -> bool:
    """Whether it is one of our figures, contact sheets or side-by-side comparisons."""
    is_comparison = split_name(source.name)[0].endswith("_compare")
    if not (is_comparison or source.name.lower().endswith(".png")):
        return False
    if is_comparison and source.on_disk:
        return is_our_result(Path(source.path))
    try:
        with source.open() as file:
            return _FIGURE.search(file.read(256)) is not None
    except Exception:  # It is reported later, when it is read for use.
        return False


def _marks(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yield the place and the digits of each mark."""
    start = 0
    while True:
        file.seek(start)
        piece = file.read(_PIECE + len(_BLANK) - 1)  # A mark may begin at its last byte.
        for found in _MARK.finditer(piece):
            yield start + found.start(1), found[1]
        if len(piece) <= _PIECE:
            return
        start += _PIECE


def _checksum(file: BinaryIO, digits: int) -> bytes:
    """Leave out the mark's eight ``digits``, and the four bytes of PNG's own CRC after them."""
    checksum, size = 0, file.seek(0, 2)
    for start, end in ((0, digits), (digits + 12, size)):
        file.seek(start)
        for at in range(start, end, _PIECE):
            checksum = zlib.crc32(file.read(min(_PIECE, end - at)), checksum)
    return b"%08x" % checksum
