"""Enlarging photographs with a trained network."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from srdata.base.notices import warn
from srdata.base.options import PathLike, as_scale, whole_number
from srdata.base.parallel import Progress
from srdata.base.staging import replacing, require_not_input, require_plain_file
from srdata.errors import OptionError, SRDataError
from srdata.images.decode import MAX_PIXELS, Decoder
from srdata.images.picture import Picture
from srdata.images.reporting import picture_with_warnings, readable_sources
from srdata.images.save import safe_stems, save_image, stem_of
from srdata.images.source import Source
from srdata.models.choice import ModelChoice
from srdata.models.tiles import enlarge
from srdata.pixels.levels import to_depth
from srdata.pixels.resample import imresize

_FORMATS: dict[str, tuple[str, dict[str, Any]]] = {
    ".png": ("PNG", {"compress_level": 3}),
    ".jpg": ("JPEG", {"quality": 95, "subsampling": 0}),
    ".jpeg": ("JPEG", {"quality": 95, "subsampling": 0}),
    ".tif": ("TIFF", {}),
    ".tiff": ("TIFF", {}),
    ".webp": ("WEBP", {"lossless": True}),
    ".bmp": ("BMP", {}),
}


@dataclass(frozen=True)
class Upscaled:
    """The files written: an enlarged image for each source, and any comparisons."""

    scale: int
    outputs: list[str]
    comparisons: list[str]


def upscale(
    images: PathLike,
    output_path: PathLike,
    *,
    weights: PathLike,
    arch: str | None = None,
    scale: int | None = None,
    compare: bool = False,
    tile: int | None = None,
    device: str = "auto",
    white_level: float | None = None,
    max_pixels: int = MAX_PIXELS,
    progress: Progress | None = None,
) -> Upscaled:
    """Enlarge an image into a file, or a folder of them into a folder, with ``weights``.

    ``arch`` names their network, where the shapes do not show it.
    ``tile`` is the side of the input pieces that the network sees; 0 is the whole image.
    ``compare`` also writes NAME_compare, with bicubic on the left and the network on the right.
    """
    choice, decoder = ModelChoice(None, weights, device, arch), Decoder(white_level, max_pixels)
    if scale is None and len(choice.scales) != 1:
        raise OptionError(f"{weights} does not record one scale. Give it with --scale.")
    model = choice.at(choice.scales[0] if scale is None else as_scale(scale))
    if tile is None:
        tile = max(32, 384 // model.scale) if model.upsampled else 256
    tile = whole_number("--tile", tile, 0)
    sources = readable_sources(os.fspath(images), decoder)
    outputs = _plan_outputs(sources, os.fspath(images), os.fspath(output_path))
    sides = [path.with_stem(f"{path.stem}_compare") for path in outputs if compare]
    if clash := set(sides) & set(outputs):
        raise SRDataError(f"--compare would overwrite {min(clash)}. Rename that input.")
    for path in outputs + sides:
        require_plain_file(path)
    require_not_input(outputs + sides, (source.path for source in sources))
    for place, (source, path) in enumerate(zip(sources, outputs, strict=True)):
        picture = picture_with_warnings(source, decoder)
        pixels = enlarge(picture, model, tile)
        alpha = None if picture.alpha is None else imresize(picture.alpha, model.scale)
        _save(path, Picture(pixels, alpha, picture.profile))
        if compare:
            both = np.hstack([imresize(picture.pixels, model.scale), pixels])
            alpha = None if alpha is None else np.hstack([alpha, alpha])
            _save(sides[place], Picture(both, alpha, picture.profile))
        if progress:
            progress(place + 1, len(sources))
    return Upscaled(model.scale, list(map(str, outputs)), list(map(str, sides)))


def _plan_outputs(sources: list[Source], images: str, output_path: str) -> list[Path]:
    output = Path(output_path).expanduser()
    single = len(sources) == 1 and sources[0].member is None and not os.path.isdir(images)
    if single and output.suffix and not output.is_dir() and not output_path.endswith(("/", os.sep)):
        if output.suffix.lower() not in _FORMATS:
            raise OptionError(f"{output.name} must end in one of {', '.join(_FORMATS)}.")
        return [output]
    if output.suffix.lower() in _FORMATS and not output.is_dir():
        raise OptionError(f"{images} is not a single image, so the output must be a folder.")
    stems = safe_stems(stem_of(source.name) for source in sources)
    return [output / f"{stem}.png" for stem in stems]


def _save(path: Path, picture: Picture) -> None:
    kind, options = _FORMATS[path.suffix.lower()]
    pixels = np.atleast_3d(picture.pixels)
    if picture.alpha is not None:
        if kind in ("JPEG", "BMP"):
            warn(f"{path.name}: {kind} has no transparency, so it is on white. PNG would keep it.")
            pixels = np.atleast_3d(picture.on_white())
        else:
            pixels = np.dstack([pixels, picture.alpha])
    if pixels.itemsize == 2 and (pixels.shape[2] > 1 or kind not in ("PNG", "TIFF")):
        warn(f"{path.name} is saved with 8 bits. Only plain grey PNG and TIFF keep 16.")
        pixels = to_depth(pixels, 65535, np.uint8)
    if picture.profile and kind == "BMP":
        warn(f"{path.name}: BMP drops the colour profile. PNG would keep it.")
    with replacing(path) as file:
        try:
            save_image(file, pixels, kind, icc_profile=picture.profile, **options)
        except ValueError as error:
            raise SRDataError(f"Cannot write {path} as {kind} ({error}). Use .png.") from error
