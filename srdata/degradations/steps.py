"""The steps that a chain may have. ``STEPS`` holds one record for each.

To add a step, add its record, and the two functions that the record names to ``opencv.py`` and
``torch.py``. Reading, drawing, margins and batching all work from the record.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from srdata.degradations.codecs import BLOCK, CODECS
from srdata.degradations.fixed import JPEG_CHANNELS, SPAN_LIMITS, Span, within
from srdata.degradations.kernels import (
    FULL_SIGMAS,
    RESIZE_KERNELS,
    UNSHARP,
    Values,
    blur_kernel,
    blur_radius,
    sinc_kernel,
)
from srdata.degradations.options import Amount, Chance, Choice, Option
from srdata.pixels.geometry import Size
from srdata.pixels.levels import Array

#: Returns the next of a sample's random numbers, from 0 up to 1.
Uniform: TypeAlias = Callable[[], float]

#: The options that a chain sets to other than their defaults, as ranges and lists to draw from.
Ranges: TypeAlias = Mapping[str, Any]

_JPEG_BLOCK = 16  # Blocks have 8 pixels, and those for colour are at half the resolution.
_JPEG_MARGIN = 4  # Half a block. A block that the margin cuts is completed plausibly.

#: How far a JPEG carries a pixel's value: a whole block, and one pixel of interpolated colour.
JPEG_REACH = _JPEG_BLOCK + 1


class Footprint(NamedTuple):
    """What a step's reach depends on, besides its values.

    ``before`` and ``after`` are the width of the picture's pixels on either side of the step, in HR
    pixels. With ``exact`` every effect counts. Without it, faint ones may be left out.
    """

    before: float
    after: float
    exact: bool


@dataclass(frozen=True, kw_only=True)
class StepType:
    """All that srdata knows of one kind of step.

    Attributes:
        options: What a chain may set. Values are drawn in this order.
        opencv: The name of the function in ``opencv.py`` that runs it on one picture.
        torch: The name of the function in ``torch.py`` that runs it on many. Both are given by
            name, so that reading a chain imports neither library. With None, a chain that has
            the step stays on the CPU.
        takes_clips: Whether the function in ``opencv.py`` gets all the frames of a clip at once.
        drifts: The option whose value may change from frame to frame, by up to the step's "drift".
        batch_by: An option that must be the same for all the pictures in one call of ``torch``.
        check: Returns what is wrong with a combination of options, or None.
        draw: Changes the values in place, after each option has been drawn by itself.
        reach: Returns how far the step reads around a pixel, in HR pixels. None stands for 0.
        size: Returns the size of the result as a multiple of HR's, given the scale. None stands
            for a step that keeps the size.
        kernel: Returns the kernel, for a step that is run by ``convolve``.
        block: The side of the blocks that the step works in, if it has any.
        channels: The numbers of channels that the step takes. None stands for any number.
        changes_label: Whether its result replaces HR as the label. It must then come first.
    """

    options: Mapping[str, Option]
    opencv: str
    torch: str | None
    takes_clips: bool = False
    drifts: str | None = None
    batch_by: str | None = None
    check: Callable[[Ranges], str | None] | None = None
    draw: Callable[[Values, Ranges, Uniform], None] | None = None
    reach: Callable[[Values, Footprint], float] | None = None
    size: Callable[[Values, float], float] | None = None
    kernel: Callable[[Values], Array] | None = None
    block: int | None = None
    channels: tuple[int, ...] | None = None
    changes_label: bool = False

    @cached_property
    def defaults(self) -> Values:
        return {key: option.default for key, option in self.options.items()}


def _check_blur(ranges: Ranges) -> str | None:
    """Refuse a blur that is meant to be oblong, but whose options would not make it so."""
    if "anisotropic" in ranges and ("sigma2" in ranges or len(set(ranges["sigma"])) == 1):
        return (
            "anisotropic draws a second sigma from the same range. Give sigma as [low, high], or "
            "give sigma2 and angle in place of anisotropic."
        )
    if "angle" in ranges and "sigma2" not in ranges:
        return "a blur has an angle only if it has a sigma2. Add one, or leave it out."
    return None


def _draw_blur(values: Values, ranges: Ranges, uniform: Uniform) -> None:
    if values.pop("anisotropic"):
        values["sigma2"] = within(ranges["sigma"], uniform())
        values["angle"] = within((0, 180), uniform())


def _blur_reach(values: Values, footprint: Footprint) -> float:
    return blur_radius(values, FULL_SIGMAS if footprint.exact else 4) * footprint.before


def _sinc_reach(values: Values, footprint: Footprint) -> float:
    return float(values["size"] // 2 * footprint.before)


def _resize_reach(values: Values, footprint: Footprint) -> float:
    before, after, _ = footprint
    if before == after:
        return 0
    radius, antialiases = RESIZE_KERNELS[values["method"]]
    return radius * (max(before, after) if antialiases else before)


def _resize_factor(values: Values, scale: float) -> float:
    return float(values["factor"] / (scale if values["of"] == "lr" else 1))


def _jpeg_reach(values: Values, footprint: Footprint) -> float:
    return (JPEG_REACH if footprint.exact else _JPEG_MARGIN) * footprint.before


def _codec_reach(values: Values, footprint: Footprint) -> float:
    """A block is predicted from its neighbours, in its own frame and in others."""
    return (8 * BLOCK if footprint.exact else BLOCK // 2) * footprint.before


def _check_video(ranges: Ranges) -> str | None:
    return None if ("crf" in ranges) != ("bitrate" in ranges) else "video takes a crf or a bitrate."


def _sharpen_reach(values: Values, footprint: Footprint) -> float:
    """It blurs the picture to find edges, and then blurs the mask of those edges."""
    return 2 * blur_radius(UNSHARP) * footprint.before


_DRIFT = Amount(0, 100, default=0)

#: docs/degradations.md says what each does. Never change a default, since files leave defaults out,
#: nor the order of a step's options, since seeded draws follow it.
STEPS = {
    "blur": StepType(
        options={
            "sigma": Amount(*SPAN_LIMITS["blur"]),
            "size": Amount(1, 401, default=0, step=2),  # By default, as wide as its sigma needs.
            "shape": Choice(("gaussian", "plateau")),
            "beta": Amount(0.1, 10, default=1),
            "anisotropic": Chance(),
            "sigma2": Amount(*SPAN_LIMITS["blur"], default=-1),  # By default, the same as sigma.
            "angle": Amount(0, 180, default=0),
            "drift": _DRIFT,
        },
        drifts="sigma",
        check=_check_blur,
        draw=_draw_blur,
        reach=_blur_reach,
        kernel=blur_kernel,
        opencv="blur",
        torch="convolve",
    ),
    "sinc": StepType(
        options={
            "cutoff": Amount(0.01, 1),
            "size": Amount(1, 401, default=21, step=2),
            "drift": _DRIFT,
        },
        drifts="cutoff",
        reach=_sinc_reach,
        kernel=sinc_kernel,
        opencv="convolve",
        torch="convolve",
    ),
    "resize": StepType(
        options={
            "factor": Amount(0.01, 4),
            "of": Choice(("hr", "lr")),
            "method": Choice(tuple(RESIZE_KERNELS)),
        },
        reach=_resize_reach,
        size=_resize_factor,
        opencv="resize",
        torch="resize",
        batch_by="method",
    ),
    "noise": StepType(
        options={"sigma": Amount(*SPAN_LIMITS["noise"]), "grey": Chance(), "drift": _DRIFT},
        drifts="sigma",
        opencv="gaussian_noise",
        torch="gaussian_noise",
    ),
    "poisson": StepType(
        options={"strength": Amount(0, 100), "grey": Chance(), "drift": _DRIFT},
        drifts="strength",
        opencv="poisson_noise",
        torch="poisson_noise",
    ),
    "jpeg": StepType(
        options={"quality": Amount(*SPAN_LIMITS["jpeg"], step=1), "drift": _DRIFT},
        drifts="quality",
        reach=_jpeg_reach,
        block=_JPEG_BLOCK,
        channels=JPEG_CHANNELS,
        opencv="jpeg",
        torch="jpeg",
    ),
    "webp": StepType(
        options={"quality": Amount(0, 100, step=1), "drift": _DRIFT},
        drifts="quality",
        reach=_codec_reach,
        block=BLOCK,
        channels=JPEG_CHANNELS,
        opencv="webp",
        torch=None,
    ),
    "video": StepType(
        options={
            "codec": Choice(tuple(CODECS)),
            "crf": Amount(0, 63, default=-1, step=1),
            "bitrate": Amount(100, 1e8, default=0),
        },
        check=_check_video,
        reach=_codec_reach,
        block=BLOCK,
        channels=JPEG_CHANNELS,
        opencv="video",
        torch=None,
        takes_clips=True,
    ),
    "round": StepType(
        options={"bits": Amount(1, 16, default=8, step=1)},
        opencv="round_to_bits",
        torch="round_to_bits",
    ),
    "sharpen": StepType(
        options={"amount": Amount(0, 10, default=0.5), "threshold": Amount(0, 255, default=10)},
        reach=_sharpen_reach,
        changes_label=True,
        opencv="sharpen",
        torch="sharpen",
    ),
}


class Drawn(NamedTuple):
    """A step as it runs on one sample, with a value for each option.

    ``seed`` decides what else is random, such as the noise itself. ``make_program`` fills in the
    rest: the ``size`` that a resizing step gives, or for a codec that of HR, and the ``offset`` of
    the picture's top left corner within the step's first block. Without ``clips``, noise may go
    past black and white. ``weights`` saves working out the kernel later. ``span`` is the range
    within which a value drifts.
    """

    name: str
    values: Values
    seed: int = 0
    size: Size = (0, 0)
    offset: tuple[int, int] = (0, 0)
    clips: bool = True
    span: Span = (0, 0)
    weights: Array | None = None

    @property
    def type(self) -> StepType:
        return STEPS[self.name]

    def kernel(self) -> Array:
        assert self.type.kernel is not None
        return self.type.kernel(self.values) if self.weights is None else self.weights

    def over(self, frames: int) -> Iterator["Drawn"]:
        """Yield the step for each frame of a clip: with fresh noise, and its value drifting."""
        step, uniform, key = self, random.Random(self.seed).random, self.type.drifts
        value = self.values[key] if key else 0
        for _ in range(frames):
            yield step
            step = step._replace(seed=int(uniform() * 2**53))
            if key and (drift := self.values["drift"]):
                value = min(max(value + (2 * uniform() - 1) * drift, self.span[0]), self.span[1])
                is_whole = isinstance(self.values[key], int)
                values = self.values | {key: round(value) if is_whole else value}
                step = step._replace(values=values, weights=None)

    def plain(self) -> dict[str, Values]:
        """Return the step as a chain spells it, without its defaults."""
        defaults = self.type.defaults
        return {self.name: {k: v for k, v in self.values.items() if v != defaults.get(k)}}


#: Drawn steps that are ready to run on a picture of one size.
Program: TypeAlias = list[Drawn]

_TO_LR = Drawn("resize", {"factor": 1, "of": "lr", "method": "matlab"})
_TO_HR = Drawn("resize", {"factor": 1, "of": "hr", "method": "matlab"})


def with_ending(drawn: Sequence[Drawn], upsampled: bool) -> list[Drawn]:
    """Add MATLAB's resize to the size of LR, and for an upsampled input the one back to HR's."""
    return [*drawn, _TO_LR, _TO_HR] if upsampled else [*drawn, _TO_LR]


def make_program(
    steps: Sequence[Drawn], hr: Size, scale: float, *, shift_blocks: bool, clips: bool
) -> Program:
    """Fit ``steps`` to a picture of size ``hr``, leaving out any resize that changes nothing.

    Every resize maps edge to edge, so LR stays aligned however a size is rounded. With
    ``shift_blocks``, a JPEG's blocks begin at a random place, as they do in a crop of a photograph.
    """
    program, size = [], hr
    for step in steps:
        kind = step.type
        if kind.block and shift_blocks:
            step = step._replace(offset=divmod(step.seed % kind.block**2, kind.block))
        if kind.kernel:
            step = step._replace(weights=step.kernel())
        if kind.takes_clips:
            step = step._replace(size=hr)
        if kind.size:
            factor = kind.size(step.values, scale)
            before, size = size, (max(1, round(hr[0] * factor)), max(1, round(hr[1] * factor)))
            if size == before:
                continue
            step = step._replace(size=size)
        program.append(step if clips else step._replace(clips=False))
    return program


def is_clipped(*programs: Program) -> bool:
    """Whether the programs' results are to be clipped, and rounded as they are stored."""
    return all(step.clips for program in programs for step in program)
