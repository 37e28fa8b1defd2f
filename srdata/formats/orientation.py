"""Which way up a picture is, from wherever its format keeps that."""

import io
import re
from contextlib import suppress
from typing import IO, Any

from PIL import Image, PngImagePlugin

from srdata.formats.ration import OverRation

_ORIENTATION = 0x0112
_PNG_KEYS = (b"eXIf", b"XML:com.adobe.xmp", b"Raw profile type exif")
_TAIL = 1 << 16


def orientation_of(image: Any) -> int:
    """Return the EXIF turn of a Pillow image, which takes it from XMP if need be."""
    try:
        # PNG's own getexif decodes all the pixels first.
        value = Image.Image.getexif(image).get(_ORIENTATION, 1)
    except OverRation:
        raise
    except Exception:  # Viewers, too, show a picture with damaged EXIF as it is stored.
        return 1
    return int(value) if value in range(1, 9) else 1


def xmp_orientation(xmp: bytes | str) -> int:
    text = xmp.encode() if isinstance(xmp, str) else xmp
    found = re.search(rb'tiff:Orientation(?:="|>)([1-8])', text)
    return int(found[1]) if found else 1


def add_late_metadata(file: IO[bytes], image: Any) -> None:
    """Give a PNG the EXIF or XMP that follows its pixels, which Pillow finds only by decoding."""
    try:
        file.fileno()
    except OSError:  # In memory it is about to be decoded, and a zip would unpack all of it.
        return
    if file.seek(0, io.SEEK_END) > 8 * _TAIL:  # Stepping through its chunks would read most of it.
        file.seek(-_TAIL, io.SEEK_END)
        tail = file.read(_TAIL)
        if not any(key in tail for key in _PNG_KEYS):
            return
    file.seek(8)
    chunks = PngImagePlugin.PngStream(file)
    with suppress(Exception):  # Decoding reports any damage.
        while (chunk := chunks.read())[0] != b"IEND":
            kind, start, length = chunk
            if kind in (b"eXIf", b"iTXt", b"zTXt", b"tEXt"):
                chunks.call(kind, start, length)
            file.seek(start + length + 4)
    image.info.update(chunks.im_info)
