"""The files that ``upscale`` writes: their names, their formats and what they may replace."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from srdata.base.atomic import (
    replacing,
    require_not_input,
    require_plain_file,
    require_unprotected,
)
from srdata.base.messages import few, warn
from srdata.base.validation import one_of
from srdata.base.windows import require_closed
from srdata.errors import OptionError, SRDataError
from srdata.formats.marks import blank_mark, is_our_result, seal
from srdata.formats.plain_tiff import write_page
from srdata.formats.raster import Raster, model_of
from srdata.formats.source import Source, split_name
from srdata.formats.write import safe_stems, save_image, stem_of
from srdata.pixels.image import Image
from srdata.pixels.levels import to_depth

_FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    ".png": ("PNG", {"compress_level": 3}),
    ".jpg": ("JPEG", {"quality": 95, "subsampling": 0}),
    ".jpeg": ("JPEG", {"quality": 95, "subsampling": 0}),
    ".tif": ("TIFF", {}),
    ".tiff": ("TIFF", {}),
    ".webp": ("WEBP", {"lossless": True}),
    ".bmp": ("BMP", {}),
    ".npy": ("NPY", {}),
    ".nii": ("NIFTI", {}),
    ".nii.gz": ("NIFTI", {}),
}
#: These hold any type, and any number of bands and frames.
ARRAY_KINDS = ("TIFF", "NPY", "NIFTI")
_MAX_SIDES = {"JPEG": 65_500, "WEBP": 16_383}
# BMP and TIFF count bytes in 32 bits, and a pixel takes up to three and four.
_MAX_AREAS = {"BMP": 1_400_000_000, "TIFF": 1_000_000_000}
_MAX_AREA = 4_000_000_000


@dataclass(frozen=True)
class Destination:
    """One file, or a folder. ``suffix`` is the one that was asked for, if any was."""

    path: Path
    is_file: bool
    suffix: str | None

    @classmethod
    def of(
        cls, sources: list[Source], images: str, output_path: str, format: str | None
    ) -> "Destination":
        output, asked = Path(output_path).expanduser(), _suffix_for(format)
        suffix, is_folder = suffix_of(output), output.is_dir()
        single = len(sources) == 1 and sources[0].member is None and not os.path.isdir(images)
        if single and suffix and not is_folder and not output_path.endswith(("/", os.sep)):
            if suffix not in _FORMATS:
                raise OptionError(f"{output.name} must end in one of {', '.join(_FORMATS)}.")
            if asked and _FORMATS[suffix] != _FORMATS[asked]:
                raise OptionError(
                    f"{output.name} is not a name for --format {format}. Leave that out."
                )
            return cls(output, True, suffix)
        if suffix in _FORMATS and not is_folder:
            raise OptionError(f"{images} is not a single image, so the output must be a folder.")
        return cls(output, False, asked)

    def paths(self, sources: list[Source], defaults: list[str]) -> list[Path]:
        """``defaults`` has the suffix that each source takes if none was asked for."""
        if self.is_file:
            return [self.path]
        stems = safe_stems(stem_of(source.name) for source in sources)
        pairs = zip(stems, defaults, strict=True)
        return [self.path / f"{stem}{self.suffix or default}" for stem, default in pairs]


def suffix_of(path: Path) -> str:
    return split_name(path.name)[1].lower()


def kind_for(path: Path) -> str:
    return _FORMATS[suffix_of(path)][0]


def comparison_for(path: Path) -> Path:
    """Two slices side by side have no place in a scanner, so they are not written as NIfTI."""
    stem, suffix = split_name(path.name)
    return path.with_name(f"{stem}_compare{'.tif' if kind_for(path) == 'NIFTI' else suffix}")


def _suffix_for(format: str | None) -> str | None:
    if format is None:
        return None
    name = str(format).lower().removeprefix(".")
    return "." + one_of("--format", name, [suffix[1:] for suffix in _FORMATS])


def require_holdable(path: Path, width: int, height: int, measured: bool) -> None:
    """Refuse a result that is too large for its format, or for any.

    ``measured`` data is written as BigTIFF where it needs to be.
    """
    kind, size = kind_for(path), f"{path} would be {width:,}x{height:,} pixels"
    if width * height > _MAX_AREA:
        raise SRDataError(
            f"{size}, over the limit of {_MAX_AREA:,} in all. "
            "Use weights for a lower --scale, or cut the image into pieces."
        )
    if kind in _MAX_SIDES and max(width, height) > _MAX_SIDES[kind]:
        raise SRDataError(
            f"{size}, and {kind} holds at most {_MAX_SIDES[kind]:,} a side. Use .png."
        )
    if measured and kind in ARRAY_KINDS:
        return
    if kind in _MAX_AREAS and width * height > _MAX_AREAS[kind]:
        raise SRDataError(
            f"{size}, and the limit for {kind} is {_MAX_AREAS[kind]:,} in all. Use .png."
        )


def require_replaceable(outputs: list[Path], sources: list[Source], force: bool) -> None:
    for path in outputs:
        require_plain_file(path)
    require_not_input(outputs, (source.path for source in sources))
    for path in outputs:
        require_closed(path)
    if force:
        return
    # An empty file, as from mktemp, has nothing to lose.
    filled = [path for path in outputs if os.path.exists(path) and os.path.getsize(path)]
    if others := [path for path in filled if not is_our_result(path)]:
        raise SRDataError(
            f"This would overwrite {few(others)}, which upscale did not write or which changed "
            "since. Choose another output path, or pass --force."
        )
    for path in outputs:
        require_unprotected(path, force)


def save_result(path: Path, picture: Image) -> None:
    kind, options = _FORMATS[suffix_of(path)]
    pixels, profile = (
        np.atleast_3d(picture.pixels),
        picture.header.profile if picture.header else None,
    )
    if picture.alpha is not None:
        if kind in ("JPEG", "BMP"):
            warn(f"{path.name}: {kind} has no transparency, so it is on white. PNG would keep it.")
            pixels = np.atleast_3d(picture.flattened().pixels)
        else:
            pixels = np.dstack([pixels, picture.alpha])
    if pixels.itemsize == 2 and pixels.shape[2] > 1 and kind == "TIFF":  # Pillow cannot write it.
        with replacing(path) as file:
            return write_page(file, Raster(pixels, model_of(pixels), profile=profile))
    if pixels.itemsize == 2 and (pixels.shape[2] > 1 or kind not in ("PNG", "TIFF")):
        warn(f"{path.name} is saved with 8 bits. Write .tif to keep 16.")
        pixels = to_depth(pixels, 65535, np.uint8)
    if profile and kind == "BMP":
        warn(f"{path.name}: BMP drops the colour profile. PNG would keep it.")
    options = options | blank_mark(kind)
    with replacing(path) as file:
        try:
            save_image(file, pixels, kind, icc_profile=profile, **options)
        except ValueError as error:
            raise SRDataError(f"Cannot write {path} as {kind} ({error}). Use .png.") from error
        seal(file, kind)
