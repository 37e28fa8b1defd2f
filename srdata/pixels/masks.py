"""Missing pixels: what to put in their place, and which other pixels they spoil.

A pixel is spoilt if it is computed from a missing one. A mask is a boolean array (H, W) that is
true where a pixel is missing or spoilt.
"""

import math
from collections.abc import Sequence
from dataclasses import astuple
from fractions import Fraction

import numpy as np

from srdata.pixels.geometry import Geometry
from srdata.pixels.levels import Array
from srdata.pixels.resize import inputs_of
from srdata.pixels.tiling import tiles

_TILE, _HALO, _BANDS_AT_ONCE = 256, 32, 8
_VALUES_AT_ONCE = 1 << 22
_LARGEST_FLOAT = float(np.finfo(np.float32).max)


def nodata_values(dtype: np.dtype[np.generic], *marks: float | None) -> tuple[float, ...]:
    """Return the no-data values that an array of ``dtype`` can hold, as it holds them."""
    finite = [mark for mark in marks if mark is not None and np.isfinite(mark)]
    if dtype.kind == "f":
        # GIS programs round the largest float32 when they write it as text. GDAL allows for that.
        rounded = (mark for mark in finite if 0 < 1 - abs(mark) / _LARGEST_FLOAT < 1e-5)
        finite += [math.copysign(_LARGEST_FLOAT, mark) for mark in rounded]
        with np.errstate(over="ignore"):
            return tuple(np.array(mark).astype(dtype).item() for mark in finite)
    if dtype.kind == "b":
        low, high = 0, 1
    else:
        low, high = np.iinfo(dtype.name).min, np.iinfo(dtype.name).max
    return tuple(int(mark) for mark in finite if mark % 1 == 0 and low <= int(mark) <= high)


def is_missing(values: Array, marks: Sequence[float]) -> Array:
    """Return which ``values`` are NaN, infinite or one of the ``nodata_values`` of their type."""
    missing: Array = ~np.isfinite(values)
    for mark in marks:
        missing |= values == np.array(mark, values.dtype)
    return missing


def fill(planes: Array, holes: Array) -> None:
    """Continue ``planes`` (C, H, W) smoothly into their holes, in place.

    A network can see past the pixels that are masked, and would ring at a sharp edge there. What
    the holes held does not matter, even if it is NaN.
    """
    for tile in tiles(planes.shape[1], planes.shape[2], _TILE, _HALO):
        missing = holes[None][tile.window][0]
        if not missing[None][tile.inner(1)].any():
            continue
        for first in range(0, len(planes), _BANDS_AT_ONCE):
            group = planes[first : first + _BANDS_AT_ONCE]
            known = np.where(missing, 0, group[tile.window]).astype(np.float64)
            smooth = _from_coarser(known, ~missing)[tile.inner(1)]
            if planes.dtype.kind != "f":
                smooth = np.rint(smooth)
            np.copyto(group[tile.place(1)], smooth, "unsafe", where=missing[None][tile.inner(1)])


def _from_coarser(values: Array, known: Array) -> Array:
    """Give each unknown pixel, which is 0, its value in a copy of half the size."""
    if known.all() or not known.any():
        return values
    counts = _sums_of_four(known[None].astype(np.float64))
    coarse = _from_coarser(_sums_of_four(values) / np.maximum(counts, 1), counts[0] > 0)
    height, width = known.shape
    return np.where(known, values, _doubled(_doubled(coarse))[:, :height, :width])


def _sums_of_four(values: Array) -> Array:
    even = np.pad(values, ((0, 0), (0, values.shape[1] % 2), (0, values.shape[2] % 2)))
    rows = even[:, ::2] + even[:, 1::2]
    return np.asarray(rows[:, :, ::2] + rows[:, :, 1::2])


def _doubled(values: Array) -> Array:
    """Double the height by linear interpolation, and swap it with the width."""
    edged = np.pad(values, ((0, 0), (1, 1), (0, 0)), "edge")
    halves = [0.75 * values + 0.25 * neighbour for neighbour in (edged[:, :-2], edged[:, 2:])]
    return np.stack(halves, axis=2).reshape(len(values), -1, values.shape[2]).swapaxes(1, 2)


def resized(mask: Array, scale: float | Fraction, shape: tuple[int, int]) -> Array:
    """Return which pixels of ``resize`` draw on a masked one."""
    down, across = (inputs_of(scale, *sides) for sides in zip(mask.shape, shape, strict=True))
    return any_within(mask, down, across)


def widened(mask: Array, radius: int) -> Array:
    """Return which pixels have a masked one within ``radius`` rows and columns."""
    down, across = ((np.arange(n) - radius, np.arange(n) + radius + 1) for n in mask.shape)
    return any_within(mask, down, across)


def pooled(mask: Array, scale: float) -> Array:
    """Return which pixels of a plane that is ``scale`` times smaller lie over a masked one."""
    if scale == 1:
        return mask
    hr, lr = astuple(Geometry.of(scale))
    edges = (np.arange(side * lr // hr + 1, dtype=np.int64) * hr for side in mask.shape)
    down, across = ((at[:-1] // lr, -(-at[1:] // lr)) for at in edges)
    return any_within(mask, down, across)


def repeated(mask: Array, scale: float) -> Array:
    """Return ``mask`` enlarged by nearest neighbour, to the size that ``imresize`` would give."""
    geometry = Geometry.of(scale)
    for axis, side in enumerate(mask.shape[:2]):
        centres = (np.arange(geometry.covering(side)) + 0.5) / scale
        mask = mask.take(centres.astype(np.int64), axis, mode="clip")
    return mask


def any_within(mask: Array, down: tuple[Array, Array], across: tuple[Array, Array]) -> Array:
    """Return which boxes hold a masked pixel. Each axis has its starts and its stops."""
    wide = _any_along_rows(mask, *across)
    return np.ascontiguousarray(_any_along_rows(wide.T, *down).T)


def _any_along_rows(mask: Array, starts: Array, stops: Array) -> Array:
    height, width = mask.shape
    starts, stops = starts.clip(0, width), stops.clip(0, width)
    out = np.zeros((height, len(starts)), bool)
    step = max(1, _VALUES_AT_ONCE // max(width, len(starts), 1))
    for top in range(0, height, step):
        strip = np.ascontiguousarray(mask[top : top + step])
        if strip.any():
            running = np.zeros((len(strip), width + 1), np.int32)
            np.cumsum(strip, axis=1, out=running[:, 1:])
            out[top : top + step] = running.take(stops, axis=1) > running.take(starts, axis=1)
    return out
