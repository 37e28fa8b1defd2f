"""Enlarging photographs with a trained network."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from srdata.base.options import PathLike, whole_number
from srdata.base.parallel import Progress
from srdata.base.wording import few
from srdata.errors import OptionError, SRDataError
from srdata.images.decode import MAX_PIXELS, Decoder
from srdata.images.picture import Picture
from srdata.images.reporting import Notes, readable_sources
from srdata.models.choice import ModelChoice
from srdata.models.results import plan_outputs, require_holdable, require_replaceable, save_result
from srdata.models.tiles import enlarge
from srdata.pixels.enlarger import Enlarger
from srdata.pixels.resample import imresize

_MAX_SCALE = 100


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
    force: bool = False,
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
    At scale 1 the size is kept, as for denoising, and the left is the input itself.
    Without ``force``, only earlier results that are unchanged and not write-protected are replaced.
    """
    choice, decoder = ModelChoice(None, weights, device, arch), Decoder(white_level, max_pixels)
    model = choice.at(_choose_scale(scale, choice.scales, weights))
    if tile is None:  # An upsampled tile's memory grows with the square of the scale.
        tile = max(384 // model.scale, min(32, 1024 // model.scale)) if model.upsampled else 256
    tile = whole_number("--tile", tile, 0)
    sources = readable_sources(os.fspath(images), decoder)
    outputs = plan_outputs(sources, os.fspath(images), os.fspath(output_path))
    sides = [path.with_stem(f"{path.stem}_compare") for path in outputs if compare]
    if clash := set(sides) & set(outputs):
        raise SRDataError(f"--compare would overwrite {min(clash)}. Rename that input.")
    require_replaceable(outputs + sides, sources, force)
    for place, source in enumerate(sources):
        header = decoder.header(source)
        width, height = header.width * model.scale, header.height * model.scale
        require_holdable(outputs[place], width, height)
        if compare:
            require_holdable(sides[place], 2 * width, height)
    with Notes(keeps_alpha=True) as notes:
        for place, source in enumerate(sources):
            try:
                picture = notes.picture(source, decoder)
                _write(picture, model, tile, outputs[place], sides[place] if compare else None)
            except MemoryError as error:
                raise SRDataError(
                    f"There is not enough memory to enlarge {source.name} by {model.scale}. "
                    "Lower --tile, or cut the image into pieces."
                ) from error
            if progress:
                progress(place + 1, len(sources))
    return Upscaled(model.scale, list(map(str, outputs)), list(map(str, sides)))


def _choose_scale(scale: int | None, known: list[int], weights: PathLike) -> int:
    if scale is None:
        if len(known) != 1:
            raise OptionError(f"{weights} does not record one scale. Give it with --scale.")
        return known[0]
    if whole_number("--scale", scale, 1) > _MAX_SCALE and scale not in known:
        raise OptionError(
            f"--scale must be at most {_MAX_SCALE}, not {scale}: it is a factor, not a size in "
            f"pixels. Give the scale that {weights} was trained at: {few(known) or 'often 2 to 4'}."
        )
    return int(scale)


def _write(picture: Picture, model: Enlarger, tile: int, path: Path, side: Path | None) -> None:
    pixels = enlarge(picture, model, tile)
    alpha = None if picture.alpha is None else imresize(picture.alpha, model.scale)
    save_result(path, Picture(pixels, alpha, picture.profile))
    if side:
        both = np.hstack([imresize(picture.pixels, model.scale), pixels])
        alpha = None if alpha is None else np.hstack([alpha, alpha])
        save_result(side, Picture(both, alpha, picture.profile))
