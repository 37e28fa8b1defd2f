"""From a sample's draws to what a device runs: steps with their sizes, and the margin they need."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from srdata.degradations.drawing import Drawn
from srdata.degradations.kernels import FULL_SIGMAS, UNSHARP, radius_of

Size: TypeAlias = tuple[int, int]

#: Drawn steps in which a resize has a ``size``, and a JPEG the ``offset`` of its blocks.
Program: TypeAlias = list[Drawn]

#: In HR pixels. Beyond this margin a patch's surroundings are mirrored, as at an image's edge.
WIDEST_MARGIN = 256

_TO_LR = Drawn("resize", {"factor": 1, "of": "lr", "method": "matlab"})
_TO_HR = Drawn("resize", {"factor": 1, "of": "hr", "method": "matlab"})
_JPEG_PERIOD = 16  # Blocks of 8 pixels, which for colour are at half size.
_JPEG_MARGIN = 4  # Half a block. The rest of one that the margin cuts is filled plausibly.
JPEG_REACH = _JPEG_PERIOD + 1  #: A whole block, and one pixel of its interpolation.


def with_ending(drawn: Sequence[Drawn], upsampled: bool) -> list[Drawn]:
    """Add MATLAB's resize to the size of LR, and for an upsampled input the one back up."""
    return [*drawn, _TO_LR, _TO_HR] if upsampled else [*drawn, _TO_LR]


def make_program(steps: Sequence[Drawn], hr: Size, scale: int, *, shift_blocks: bool) -> Program:
    """Every resize maps edge to edge, so however its size is rounded, LR stays aligned."""
    program, size = [], hr
    for step in steps:
        if step.name == "resize":
            factor = _factor(step, scale)
            before, size = size, (max(1, round(hr[0] * factor)), max(1, round(hr[1] * factor)))
            if size != before:
                program.append(Drawn("resize", {"size": size, "method": step.values["method"]}))
        elif step.name == "jpeg":
            offset = divmod(step.seed % _JPEG_PERIOD**2, _JPEG_PERIOD) if shift_blocks else (0, 0)
            program.append(Drawn("jpeg", {**step.values, "offset": offset}))
        else:
            program.append(step)
    return program


def margin_for(steps: Sequence[Drawn], scale: int) -> int:
    """Return the HR pixels that a patch needs around it, as a multiple of ``scale``.

    Spreads add in quadrature, as the deviations of two blurs do.
    """
    reach = min(math.hypot(*_reaches(steps, scale, 4, _JPEG_MARGIN)), max(WIDEST_MARGIN, 3 * scale))
    return math.ceil(reach / scale) * scale


def full_reach(steps: Sequence[Drawn], scale: int) -> int:
    """Return the distance, in HR pixels, past which a pixel has no effect at all on the input."""
    return math.ceil(sum(_reaches(steps, scale, FULL_SIGMAS, JPEG_REACH))) + scale


def _factor(step: Drawn, scale: int) -> float:
    return float(step.values["factor"] / (scale if step.values["of"] == "lr" else 1))


def _reaches(steps: Sequence[Drawn], scale: int, sigmas: float, jpeg: int) -> Iterator[float]:
    pixel = 1.0  # The width of the picture's pixels at this step, in HR pixels.
    for step in steps:
        if step.name == "resize":
            before, pixel = pixel, 1 / _factor(step, scale)
            if pixel != before:
                reaches = {"matlab": 2 * max(before, pixel), "bicubic": 2 * before}
                yield reaches.get(step.values["method"], before)
        elif step.name in ("blur", "sinc"):
            yield radius_of(step, sigmas) * pixel
        elif step.name == "jpeg":
            yield jpeg * pixel
        elif step.name == "sharpen":  # It blurs twice.
            yield 2 * radius_of(UNSHARP)
