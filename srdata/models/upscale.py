"""Enlarging photographs with a trained network."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
from srdata.pixels.enlarger import Enlarger, Running
from srdata.pixels.resample import imresize

_MAX_SCALE = 100


@dataclass(frozen=True)
class Upscaled:
    """The files written: an enlarged image for each source, and any comparisons.

    ``note`` says what the weights were taken to be, if they do not record it.
    """

    scale: int
    outputs: list[str]
    comparisons: list[str]
    note: str | None = None


def upscale(
    images: PathLike,
    output_path: PathLike,
    *,
    weights: PathLike | None = None,
    model: Callable[[Any], Any] | str | None = None,
    arch: str | None = None,
    scale: int | None = None,
    compare: bool = False,
    force: bool = False,
    pad_to: int | None = None,
    tile: int | None = None,
    tile_overlap: int | None = None,
    self_ensemble: bool = False,
    half: bool = False,
    device: str = "auto",
    white_level: float | None = None,
    max_pixels: int = MAX_PIXELS,
    progress: Progress | None = None,
) -> Upscaled:
    """Enlarge an image into a file, or a folder of them into a folder.

    The network is in ``weights``, and ``arch`` names it where the shapes do not show it. Or it is
    ``model``: a callable as for ``evaluate``, or "path/net.py:Net" to load ``weights`` into.
    ``tile`` is the side of the input pieces that the network sees, with ``tile_overlap`` more
    pixels on each side; 0 is the whole image. ``pad_to`` pads them to a multiple of that.
    ``self_ensemble`` averages over eight flips and turns, and ``half`` computes in 16 bits.

    ``compare`` also writes NAME_compare, with bicubic on the left and the network on the right.
    At scale 1 the size is kept, as for denoising, and the left is the input itself.
    Without ``force``, only earlier results that are unchanged and not write-protected are replaced.
    """
    if weights is None and model is None:
        raise OptionError("upscale needs a network. Give --weights, --model or both.")
    running = Running(pad_to, tile, tile_overlap, self_ensemble, half)
    decoder = Decoder(white_level, max_pixels)
    choice = ModelChoice(model, weights, device, arch, running)
    network = choice.at(_choose_scale(scale, choice.scales, weights or choice.name))
    sources = readable_sources(os.fspath(images), decoder)
    outputs = plan_outputs(sources, os.fspath(images), os.fspath(output_path))
    sides = [path.with_stem(f"{path.stem}_compare") for path in outputs if compare]
    if clash := set(sides) & set(outputs):
        raise SRDataError(f"--compare would overwrite {min(clash)}. Rename that input.")
    require_replaceable(outputs + sides, sources, force)
    for place, source in enumerate(sources):
        header = decoder.header(source)
        width, height = header.width * network.scale, header.height * network.scale
        require_holdable(outputs[place], width, height)
        if compare:
            require_holdable(sides[place], 2 * width, height)
    with Notes(keeps_alpha=True) as notes:
        for place, source in enumerate(sources):
            with _needing_memory(source.name, network.scale):
                picture = notes.picture(source, decoder)
                large = _enlarged(source.name, picture, network)
                _write(picture, large, network.scale, outputs[place], sides[place] if compare else None)
            if progress:
                progress(place + 1, len(sources))
    return Upscaled(network.scale, list(map(str, outputs)), list(map(str, sides)), choice.note)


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


@contextmanager
def _needing_memory(name: str, scale: int) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise SRDataError(
            f"There is not enough memory to enlarge {name} by {scale}. "
            "Lower --tile, or cut the image into pieces."
        ) from error


def _enlarged(name: str, picture: Picture, network: Enlarger) -> Picture:
    try:
        return enlarge(picture, network)
    except SRDataError as error:
        raise SRDataError(f"{name}: {error}") from error


def _write(picture: Picture, large: Picture, scale: int, path: Path, side: Path | None) -> None:
    save_result(path, large)
    if side:
        both = np.hstack([imresize(picture.pixels, scale), large.pixels])
        alpha = None if large.alpha is None else np.hstack([large.alpha, large.alpha])
        save_result(side, Picture(both, alpha, picture.profile))
