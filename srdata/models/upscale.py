"""``upscale``: from its arguments to enlarged photographs."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

import numpy as np
import torch

from srdata.base.options import PathLike, whole_number
from srdata.base.parallel import Progress
from srdata.base.wording import few
from srdata.errors import OptionError
from srdata.images.decode import MAX_PIXELS, Decoder
from srdata.models.choice import ModelChoice
from srdata.models.tiles import with_tiles
from srdata.models.upscale_arrays import enlarge_array
from srdata.models.upscale_files import Work, plan_jobs
from srdata.pixels.enlarger import Running
from srdata.pixels.levels import Array

_MAX_SCALE = 100
_Pixels = TypeVar("_Pixels", Array, torch.Tensor)


@dataclass(frozen=True)
class Upscaled:
    """The files written: an enlarged image for each source, and any comparisons.

    ``note`` says what the weights were taken to be, if they do not record it. ``skipped`` maps the
    name of each source that ``skip_bad`` left out to the cause.
    """

    scale: int
    outputs: list[str]
    comparisons: list[str]
    note: str | None = None
    skipped: dict[str, str] = field(default_factory=dict)


@overload
def upscale(images: PathLike, output_path: PathLike, **options: Any) -> Upscaled: ...
@overload
def upscale(images: _Pixels, **options: Any) -> _Pixels: ...
def upscale(  # type: ignore[misc]
    images: PathLike | Array | torch.Tensor,
    output_path: PathLike | None = None,
    *,
    weights: PathLike | None = None,
    model: Callable[[Any], Any] | str | None = None,
    arch: str | None = None,
    scale: int | None = None,
    format: str | None = None,
    compare: bool = False,
    skip_bad: bool = False,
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
) -> Upscaled | Array | torch.Tensor:
    """Enlarge an image into a file, or a folder of them into a folder of ``format``, such as "jpg".

    An array (H, W[, C]) or a tensor ([N,] C, H, W) takes no ``output_path``. It is returned
    enlarged, with its axes, type, range and device. Floats run to 1, 255 or ``white_level``.

    The network is in ``weights``, and ``arch`` names it where the shapes do not show it. Or it is
    ``model``: a callable as for ``evaluate``, or "path/net.py:Net" to load ``weights`` into.
    ``tile`` is the side of the input pieces that the network sees, with ``tile_overlap`` more
    pixels on each side; 0 is the whole image. ``pad_to`` pads them to a multiple of that.
    ``self_ensemble`` averages over eight flips and turns, and ``half`` computes in 16 bits.

    ``compare`` also writes NAME_compare, with bicubic on the left and the network on the right.
    At scale 1 the size is kept, as for denoising, and the left is the input itself.
    ``skip_bad`` goes on past images that cannot be read.
    Without ``force``, only earlier results that are unchanged and not write-protected are replaced.
    """
    _require_destination(images, output_path, format is not None or compare)
    if weights is None and model is None:
        raise OptionError("upscale needs a network. Give --weights, --model or both.")
    running = Running(pad_to, self_ensemble=self_ensemble, half=half)
    decoder = Decoder(white_level, max_pixels)
    choice = ModelChoice(model, weights, device, arch, running)
    scale = _choose_scale(scale, choice.scales, weights or choice.name)
    network = with_tiles(choice.at(scale), tile, tile_overlap)
    if output_path is None or isinstance(images, (np.ndarray, torch.Tensor)):
        large: Array | torch.Tensor = enlarge_array(images, network, white_level)
        return large
    jobs = plan_jobs(os.fspath(images), os.fspath(output_path), format, compare, force)
    work = Work(os.fspath(images), network, decoder, skip_bad)
    done = work.do(jobs, progress)
    outputs, sides = [str(job.output) for job in done], [str(job.side) for job in done if job.side]
    return Upscaled(network.scale, outputs, sides, choice.note, work.skipped)


def _require_destination(images: object, output_path: object, about_files: bool) -> None:
    if isinstance(images, (np.ndarray, torch.Tensor)):
        if output_path is not None or about_files:
            raise OptionError(
                "upscale returns the result for an array or a tensor, and writes nothing. "
                "Leave out output_path, format and compare."
            )
    elif not isinstance(images, (str, os.PathLike)):
        raise OptionError(
            f"upscale takes a path, an array or a tensor, not {type(images).__name__}."
        )
    elif output_path is None:
        raise OptionError(f"Give an output_path for the enlarged {images}.")


def _choose_scale(scale: int | None, known: list[int], name: PathLike) -> int:
    if scale is None:
        if len(known) != 1:
            raise OptionError(f"{name} does not record one scale. Give it with --scale.")
        return known[0]
    if whole_number("--scale", scale, 1) > _MAX_SCALE and scale not in known:
        raise OptionError(
            f"--scale must be at most {_MAX_SCALE}, not {scale}: it is a factor, not a size in "
            f"pixels. Give the scale that {name} was trained at: {few(known) or 'often 2 to 4'}."
        )
    return int(scale)
