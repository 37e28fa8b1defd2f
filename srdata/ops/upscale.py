"""Enlarging photographs with a trained network."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from srdata.base.notices import warn
from srdata.base.options import PathLike, whole_number
from srdata.base.parallel import Progress
from srdata.base.staging import replacing, require_not_input, require_plain_file
from srdata.errors import OptionError, SRDataError
from srdata.images.decode import Decoder
from srdata.images.picture import Picture
from srdata.images.reporting import picture_with_warnings, readable_sources
from srdata.images.save import safe_stems, save_image, stem_of
from srdata.images.source import Source
from srdata.ops.enlarger import Enlarger, bicubic, with_luma
from srdata.pixels.color import rgb_to_y
from srdata.pixels.levels import Array, store_levels, to_depth, white_of
from srdata.pixels.resample import imresize

_BLEED = 4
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


def upscale_images(
    images: PathLike,
    output_path: PathLike,
    model: Enlarger,
    *,
    tile: int | None,
    compare: bool,
    decoder: Decoder,
    progress: Progress | None,
) -> Upscaled:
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


def enlarge(picture: Picture, model: Enlarger, tile: int) -> Array:
    """Return a grey or RGB picture enlarged in tiles of ``tile`` pixels, or whole if that is 0."""
    pixels, alpha, scale = picture.pixels, picture.alpha, model.scale
    height, width = pixels.shape[:2]
    out = np.empty((height * scale, width * scale, *pixels.shape[2:]), pixels.dtype)
    source, target = (np.moveaxis(np.atleast_3d(image), 2, 0) for image in (pixels, out))
    tile, halo = tile or max(height, width), model.halo + 2  # Bicubic reaches two pixels.
    halo += 0 if alpha is None else _BLEED
    for y in range(0, height, tile):
        for x in range(0, width, tile):
            top, left = max(0, y - halo), max(0, x - halo)
            rows, columns = slice(top, y + tile + halo), slice(left, x + tile + halo)
            window = source[:, rows, columns] * (255 / white_of(pixels.dtype))
            if alpha is not None:
                _bleed(window, alpha[rows, columns] > 0)
            values = _enlarge_window(window, model)
            part = target[:, y * scale : (y + tile) * scale, x * scale : (x + tile) * scale]
            values = values[:, (y - top) * scale :, (x - left) * scale :]
            store_levels(values[:, : part.shape[1], : part.shape[2]], 255, part)
    return out


def _bleed(planes: Array, visible: Array) -> None:
    """Spread visible colours under transparent pixels, whose own would show as a fringe."""
    height, width = visible.shape
    for _ in range(0 if visible.all() else _BLEED):
        padded = np.pad(np.concatenate([planes * visible, visible[None]]), ((0, 0), (1, 1), (1, 1)))
        near = np.sum([padded[:, y : y + height, x : x + width] for y, x in np.ndindex(3, 3)], 0)
        reached = ~visible & (near[-1] > 0)
        planes[:, reached] = near[:-1, reached] / near[-1, reached]
        visible = visible | reached


def _enlarge_window(planes: Array, model: Enlarger) -> Array:
    if len(planes) == model.channels:
        return model.from_small(planes)
    if len(planes) == 1:
        return np.asarray(model.from_small(planes.repeat(3, axis=0)).mean(axis=0, keepdims=True))
    rgb = bicubic(planes, model.scale)
    small, plain = (rgb_to_y(np.moveaxis(p, 0, 2), data_range=255)[None] for p in (planes, rgb))
    return with_luma(rgb, plain, model(plain.clip(0, 255) if model.upsampled else small))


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
