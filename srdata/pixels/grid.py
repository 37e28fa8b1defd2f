"""Where patches lie on a pair of planes, and the eight ways to turn one."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from srdata.pixels.geometry import Geometry
from srdata.pixels.levels import Array, white_of
from srdata.pixels.masks import any_within


@dataclass(frozen=True)
class PatchGrid:
    """Square input patches of ``patch`` pixels, ``stride`` apart from the top left.

    One input pixel spans ``ratio`` HR pixels, and each label loses ``border`` of them a side.
    """

    patch: int
    stride: int
    ratio: float
    border: int = 0

    @property
    def geometry(self) -> Geometry:
        return Geometry.of(self.ratio)

    @property
    def label(self) -> int:
        """The side of an HR patch."""
        return int(self.geometry.large(self.patch)) - 2 * self.border

    @property
    def half_stride(self) -> int:
        """How far a random crop may move from its cell, when crops must stay near their cells."""
        return (self.stride + 1) // 2

    def steps(self, side: Any) -> Any:
        """Return how many patches fit along an input ``side``, a number or an array of them."""
        return np.maximum((side - self.patch) // self.stride + 1, 0)

    def cells(self, height: Any, width: Any) -> Any:
        """Return how many patches fit on an input plane."""
        return self.steps(height) * self.steps(width)

    def touching(self, mask: Array, margin: int = 0) -> Array:
        """Return which cells (rows, columns) come within ``margin`` of an input's ``mask``."""
        corners = (np.arange(self.steps(side), dtype=np.int64) * self.stride for side in mask.shape)
        down, across = ((at - margin, at + self.patch + margin) for at in corners)
        return any_within(mask, down, across)

    def detailed(self, hr: Array, min_std: float) -> Array:
        """Return which cells (rows, columns) have a label that is not flat.

        ``hr`` is a stored plane (C, H, W) and ``min_std`` is in 8-bit levels. The variance is taken
        within each channel and averaged, so that a plain blue sky is flat.
        """
        rows, columns = (int(self.steps(self.geometry.small(side))) for side in hr.shape[1:])
        step, area = self.geometry.large(self.stride), self.label**2
        lefts = np.arange(columns) * step + self.border
        variance = np.zeros((rows, columns))
        for row in range(rows if columns else 0):
            top = row * step + self.border
            strip = hr[:, top : top + self.label].astype(np.float64)
            totals = np.stack([strip.sum(axis=1), np.square(strip, out=strip).sum(axis=1)])
            running = np.zeros((*totals.shape[:2], totals.shape[2] + 1))
            np.cumsum(totals, axis=2, out=running[..., 1:])
            sums, squares = running[..., lefts + self.label] - running[..., lefts]
            variance[row] = (squares * area - sums * sums).mean(axis=0) / area**2
        return variance >= (min_std * white_of(hr.dtype) / 255) ** 2


def orient(patches: Array, orientation: int) -> Array:
    """Return a view of ``patches`` (..., H, W) in one of eight orientations.

    It is turned counter-clockwise by ``orientation % 4`` quarter turns, and then, from 4 up,
    mirrored left to right.
    """
    turns = orientation % 4
    down, across = -1 if turns in (1, 2) else 1, -1 if (turns > 1) != (orientation >= 4) else 1
    return (patches.swapaxes(-2, -1) if turns % 2 else patches)[..., ::down, ::across]


def _walk(orientation: int) -> list[int]:
    places = orient(np.indices((2, 2)), orientation)
    corner = places[:, 0, 0]
    return [*corner, *(places[:, 1, 0] - corner), *(places[:, 0, 1] - corner)]


#: How to read a patch in each orientation, as (y, x) three times: the corner to start from (0 or
#: 1), the move for the next output row, and the move for the next output column.
WALKS = np.array([_walk(orientation) for orientation in range(8)], np.int64)


def turn_each(patches: Array, orientations: Array) -> None:
    """Turn each square patch (N, C, H, W) in place."""
    for orientation in set(orientations.tolist()) - {0}:
        chosen = np.flatnonzero(orientations == orientation)
        patches[chosen] = orient(patches[chosen], orientation)


def running_total(counts: Array) -> Array:
    """Return where each count starts, and then their sum."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])
