"""``upscale``: from its arguments to enlarged photographs."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from srdata.base.options import PathLike, whole_number
from srdata.base.parallel import Progress
from srdata.base.wording import few
from srdata.errors import OptionError
from srdata.images.decode import MAX_PIXELS, Decoder
from srdata.models.choice import ModelChoice
from srdata.models.upscale_files import Work, plan_jobs
from srdata.pixels.enlarger import Running

_MAX_SCALE = 100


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


def upscale(
    images: PathLike,
    output_path: PathLike,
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
) -> Upscaled:
    """Enlarge an image into a file, or a folder of them into a folder of ``format``, such as "jpg".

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
    if weights is None and model is None:
        raise OptionError("upscale needs a network. Give --weights, --model or both.")
    running = Running(pad_to, tile, tile_overlap, self_ensemble, half)
    decoder = Decoder(white_level, max_pixels)
    choice = ModelChoice(model, weights, device, arch, running)
    network = choice.at(_choose_scale(scale, choice.scales, weights or choice.name))
    jobs = plan_jobs(os.fspath(images), os.fspath(output_path), format, compare, force)
    work = Work(os.fspath(images), network, decoder, skip_bad)
    done = work.do(jobs, progress)
    outputs, sides = [str(job.output) for job in done], [str(job.side) for job in done if job.side]
    return Upscaled(network.scale, outputs, sides, choice.note, work.skipped)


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
