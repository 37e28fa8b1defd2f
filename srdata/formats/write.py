"""Naming and saving image files, in any format of the table."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from srdata.base.atomic import replacing
from srdata.base.messages import count, warn
from srdata.base.windows import DEVICES, FORBIDDEN
from srdata.errors import SRDataError
from srdata.formats.image_file import Frames
from srdata.formats.marks import seal
from srdata.formats.registry import WRITERS
from srdata.formats.source import split_name
from srdata.pixels.image import Header, Image
from srdata.pixels.levels import to_depth

_UNSAFE = re.compile(rf"{FORBIDDEN.pattern}|[\x7f\ud800-\udfff]")


def save(path: Path, frames: Frames) -> None:
    """Write ``frames`` in the format that the suffix names, and mark the file as our result."""
    name, writer = WRITERS[suffix_of(path)]
    with replacing(path) as file:
        writer.write(file, frames)
        seal(file, name)


def save_picture(path: Path, image: Image) -> None:
    """Save an image that is in levels. What its format cannot hold is dropped, with a warning."""
    name, writer = WRITERS[suffix_of(path)]
    if image.alpha is not None and not writer.alpha:
        warn(f"{path.name}: {name} has no transparency, so it is on white. PNG would keep it.")
        image = image.flattened()
    if image.deep and not (writer.arrays or writer.deep):
        warn(f"{path.name} is saved with 8 bits. Write .png or .tif to keep 16.")
        alpha = None if image.alpha is None else to_depth(image.alpha, 65535, np.uint8)
        image = replace(image, data=to_depth(image.data, 65535, np.uint8), alpha=alpha)
    if image.header and image.header.profile and not writer.profile:
        warn(f"{path.name}: {name} drops the colour profile. PNG would keep it.")
    try:
        save(path, Frames.of(image))
    except ValueError as error:
        raise SRDataError(f"Cannot write {path} as {name} ({error}). Use .png.") from error


def what_does_not_fit(suffix: str, header: Header, frames: int) -> str | None:
    """Say what a format cannot hold of these measurements, if there is anything."""
    writer = WRITERS[suffix][1]
    if writer.arrays:
        return None
    if frames > 1:
        return count(frames, "frame")
    if header.dtype != np.uint8 and not (header.dtype == np.uint16 and writer.deep):
        return f"{count(header.bands, 'band')} of {header.dtype}"
    as_colours = replace(header, color="rgb") if header.bands == 3 else header
    if not as_colours.is_plain_picture:
        return f"{count(header.bands, 'band')} other than plain grey, RGB and alpha"
    if header.has_alpha and not writer.alpha:
        return "transparency"
    return "a no-data value" if header.nodata is not None and not writer.lossless else None


def suffix_of(path: Path) -> str:
    return split_name(path.name)[1].lower()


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
