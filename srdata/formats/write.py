"""Naming and writing image files."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from PIL import Image

from srdata.base.extras import import_extra
from srdata.base.windows import DEVICES, FORBIDDEN
from srdata.formats.source import ARRAY_SUFFIXES, IMAGE_SUFFIXES
from srdata.pixels.levels import Array

_UNSAFE = re.compile(rf"{FORBIDDEN.pattern}|[\x7f\ud800-\udfff]")


def stem_of(name: str) -> str:
    return (ARRAY_SUFFIXES if ARRAY_SUFFIXES.search(name) else IMAGE_SUFFIXES).sub("", name)


def safe_stems(stems: Iterable[str]) -> Iterator[str]:
    """Yield each as a plain file name that no other shares, on any file system."""
    taken: dict[str, int] = {}
    for given in stems:
        stem = _UNSAFE.sub("_", unicodedata.normalize("NFC", given))
        stem = stem.encode()[-200:].decode(errors="ignore").strip(". ") or "image"
        unique = stem = "_" + stem if DEVICES.match(stem) else stem
        while unique.casefold() in taken:
            taken[stem.casefold()] += 1
            unique = f"{stem}_{taken[stem.casefold()]}"
        taken[unique.casefold()] = 1
        yield unique


def save_image(file: BinaryIO, pixels: Array, kind: str = "PNG", **options: Any) -> None:
    """Write uint8 or uint16 ``pixels`` (H, W, C). Pillow has no 16-bit colour, so PNG only."""
    if pixels.itemsize == 2 and pixels.shape[2] > 1:
        codecs = import_extra("imagecodecs", "formats", "Writing 16-bit colour PNG")
        file.write(codecs.png_encode(pixels.copy()))
    else:
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(
            file, kind, **options
        )
