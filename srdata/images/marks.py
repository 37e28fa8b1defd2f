"""Marking an image file as our result, so that nothing else is taken for one and replaced.

The mark holds a checksum of the file, since editors keep the metadata of what they change.
"""

import re
import zlib
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image, PngImagePlugin

_NAME = "srdata upscale "
_BLANK = _NAME + "00000000"
_MARK = re.compile(_NAME.encode() + rb"([0-9a-f]{8})")


def blank_mark(kind: str) -> dict[str, Any]:
    """Return the options with which Pillow saves a mark for ``seal`` to fill in."""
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
    """Fill in the mark of the image that was just saved to ``file``."""
    if kind == "BMP":  # It has no place for text, and readers stop at the last pixel.
        file.seek(0, 2)
        file.write(_BLANK.encode())
    file.seek(0)
    contents = file.read()
    start = contents.index(_BLANK.encode())
    mark = _NAME.encode() + _checksum(contents, start + len(_NAME))
    file.seek(start)
    file.write(mark)
    if kind == "PNG":
        file.write(zlib.crc32(b"tEXtSoftware\0" + mark).to_bytes(4, "big"))


def is_our_result(path: Path) -> bool:
    """Whether ``path`` was sealed, and has not changed since."""
    try:
        contents = path.read_bytes()
    except OSError:
        return False
    return any(m[1] == _checksum(contents, m.start(1)) for m in _MARK.finditer(contents))


def _checksum(contents: bytes, digits: int) -> bytes:
    """Leave out the mark's eight ``digits``, and the four bytes of PNG's own CRC after them."""
    view = memoryview(contents)
    return b"%08x" % zlib.crc32(view[digits + 12 :], zlib.crc32(view[:digits]))
