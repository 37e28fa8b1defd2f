"""How far a chain reads around a pixel, and the window of HR that a patch therefore needs.

A patch is degraded with its surroundings, so that its border comes out like its middle.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from srdata.degradations import opencv
from srdata.degradations.steps import (
    Drawn,
    Footprint,
    Program,
    is_clipped,
    make_program,
    with_ending,
)
from srdata.pixels.geometry import Geometry
from srdata.pixels.grid import PatchGrid, orient
from srdata.pixels.levels import Array, to_depth

#: In HR pixels. Beyond this margin a patch's surroundings are mirrored, as at an image's edge.
WIDEST_MARGIN = 256


def margin_for(steps: Sequence[Drawn], scale: float) -> int:
    """Return the HR pixels that a patch needs around it, in whole blocks.

    The steps' reaches add in quadrature, as the deviations of two blurs do.
    """
    reach = math.hypot(*_reaches(steps, scale, exact=False))
    return Geometry.of(scale).in_hr_blocks(min(reach, max(WIDEST_MARGIN, 3 * scale)))


def full_reach(steps: Sequence[Drawn], scale: float) -> int:
    """Return the distance, in HR pixels, past which a pixel has no effect at all on the input."""
    return math.ceil(sum(_reaches(steps, scale, exact=True))) + math.ceil(scale)


def _reaches(steps: Sequence[Drawn], scale: float, exact: bool) -> Iterator[float]:
    pixel = 1.0  # The width of the picture's pixels at this step, in HR pixels.
    for step in steps:
        kind, before = step.type, pixel
        if kind.size:
            pixel = 1 / kind.size(step.values, scale)
        if kind.reach:
            yield kind.reach(step.values, Footprint(before, pixel, exact))


class Window(NamedTuple):
    """A square of an HR plane, upright, and how to make a pair of it.

    ``input_at`` is the top left of the input on the program's result, and ``label_at`` that of the
    label on ``pixels``. Both are cut out and then turned to ``orientation``.
    """

    pixels: Array
    program: Program
    input_at: tuple[int, int]
    label_at: tuple[int, int]
    orientation: int
    plain_label: bool = False  #: The label is cut from ``pixels``, even if a step changes it.

    @classmethod
    def around(
        cls,
        hr: Array,
        place: Sequence[int],
        grid: PatchGrid,
        scale: float,
        drawn: Sequence[Drawn],
        clearance: Callable[[int, int, int, int], int] | None = None,
        clips: bool = True,
    ) -> "Window":
        """Return the window of the patch at ``place``: its top and left on ``grid``, and its turn.

        For a plane with holes, ``clearance(y, x, side, most)`` returns how many input pixels around
        the patch are free of them, up to ``most``. Beyond that the window is mirrored.
        """
        *corner, orientation = place
        steps = with_ending(drawn, upsampled=grid.ratio < scale)
        margin = margin_for(steps, scale)
        geometry, stored = Geometry.of(scale), grid.geometry
        y, x = map(stored.large, corner)
        # An upsampled patch may begin inside a block, and the window must begin on one.
        top, left = (at % geometry.hr + margin for at in (y, x))
        side = (
            geometry.in_hr_blocks(stored.large(grid.patch) + geometry.hr - stored.hr) + 2 * margin
        )
        if clearance is not None:
            most = math.ceil((margin + 2 * geometry.hr) / grid.ratio)
            room = int(clearance(corner[0], corner[1], grid.patch, most) * stored.ratio)
            end = stored.large(grid.patch) + room
            hr = hr[:, max(y - room, 0) : y + end, max(x - room, 0) : x + end]
            y, x = min(y, room), min(x, room)
        return cls(
            mirrored_square(hr, y - top, x - left, side),
            make_program(steps, (side, side), scale, shift_blocks=True, clips=clips),
            stored.small_size((top, left)),
            (top + grid.border, left + grid.border),
            orientation,
        )

    def pair(self, grid: PatchGrid) -> tuple[Array, Array]:
        """Return the input and the label, in the plane's own type. An unclipped input is float."""
        return self._cut_out(*opencv.run(self.pixels, self.program), grid)

    def _cut_out(self, lr: Array, label: Array | None, grid: PatchGrid) -> tuple[Array, Array]:
        lr, label = _cut(lr, self.input_at, grid.patch), None if self.plain_label else label
        lr = to_depth(lr, 255, self.pixels.dtype) if is_clipped(self.program) else lr
        hr = _cut(self.pixels if label is None else label, self.label_at, grid.label)
        hr = hr if label is None else to_depth(hr, 255, self.pixels.dtype)
        return orient(lr, self.orientation), orient(hr, self.orientation)


def pairs_of_clip(windows: Sequence[Window], grid: PatchGrid) -> list[tuple[Array, Array]]:
    """Return the pair of each frame's window. They all have one place and one program."""
    made = opencv.run_on_clip([window.pixels for window in windows], windows[0].program)
    return [window._cut_out(*each, grid) for window, each in zip(windows, made, strict=True)]


def _cut(plane: Array, at: tuple[int, int], side: int) -> Array:
    return plane[:, at[0] : at[0] + side, at[1] : at[1] + side]


def mirrored_square(plane: Array, top: int, left: int, side: int) -> Array:
    """Where the square leaves the plane, the plane is mirrored."""
    inside = plane[:, max(top, 0) : top + side, max(left, 0) : left + side]
    if inside.shape[1:] == (side, side):
        return inside
    above, before = max(-top, 0), max(-left, 0)
    below, after = side - above - inside.shape[1], side - before - inside.shape[2]
    return np.pad(inside, ((0, 0), (above, below), (before, after)), "symmetric")
