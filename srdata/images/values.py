"""The bands of a raster that are to be used, in their own units, and the holes in them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from srdata.base.messages import count
from srdata.images.measuring import Measuring
from srdata.images.raster import CHANNELS, Raster, Unreadable, upright
from srdata.pixels.levels import Array, Units, store_levels, white_of
from srdata.pixels.masks import fill

_VALUES_IN_A_STRIP = 1 << 18


@dataclass(frozen=True)
class Values:
    """``samples`` (H, W, C) are upright, and ``chosen`` are places on their last axis.

    ``holes`` (H, W) is true where any chosen band is missing, or is None if none is.
    """

    samples: Array
    chosen: list[int]
    holes: Array | None = None

    @classmethod
    def of(cls, raster: Raster, measuring: Measuring) -> "Values":
        samples = upright(raster.samples, raster.orientation)
        held = samples.shape[2] if measuring.keeps_bands else CHANNELS[raster.model]
        whole = cls(samples, chosen_bands(samples.shape[2] if measuring.bands else held, measuring))
        marks = marks_in(samples.dtype, raster.nodata, measuring.nodata)
        if not marks and samples.dtype.kind != "f":
            return whole
        holes = np.empty(samples.shape[:2], bool)
        for rows, strip in whole.strips():
            holes[rows] = is_missing(strip, marks).any(axis=0)
        return replace(whole, holes=holes) if holes.any() else whole

    def strips(self) -> Iterator[tuple[slice, Array]]:
        """Yield a few rows at a time, as fresh arrays (C, rows, W)."""
        height, width, _ = self.samples.shape
        step = max(1, _VALUES_IN_A_STRIP // (width * len(self.chosen)))
        for top in range(0, height, step):
            rows = slice(top, top + step)
            yield rows, np.stack([self.samples[rows, :, band] for band in self.chosen])

    def present(self) -> Iterator[Array]:
        """Yield the pixels that are not missing, in pieces (C, N) that are not empty."""
        for rows, strip in self.strips():
            flat = strip.reshape(len(strip), -1)
            if self.holes is not None and self.holes[rows].any():
                flat = flat.compress(~self.holes[rows].reshape(-1), axis=1)
            if flat.size:
                yield flat

    def extremes(self) -> tuple[Array, Array] | None:
        """Return each band's least and greatest value, or None if every pixel is missing."""
        ends = [(piece.min(axis=1), piece.max(axis=1)) for piece in self.present()]
        if not ends:
            return None
        lows, highs = zip(*ends, strict=True)
        return np.min(lows, axis=0), np.max(highs, axis=0)

    def as_levels(self, units: Units, dtype: type[np.generic]) -> tuple[Array, int]:
        """Return planes (C, H, W) with the holes filled, and how many values lie past ``units``.

        Integers are clipped and rounded. Floats run from 0 to 255, and are neither.
        """
        planes = np.empty((len(self.chosen), *self.samples.shape[:2]), dtype)
        white, outside = white_of(dtype), 0
        for rows, strip in self.strips():
            with np.errstate(over="ignore", invalid="ignore"):  # Holes may hold anything.
                levels = units.to_levels(strip, white)
            if self.holes is not None:
                np.copyto(levels, 0, where=self.holes[rows])
            slack = white / 131070  # Half a 16-bit level, for the rounding errors of float data.
            outside += int(np.count_nonzero((levels < -slack) | (levels > white + slack)))
            if planes.dtype.kind == "f":
                planes[:, rows] = levels
            else:
                store_levels(levels, white, planes[:, rows])
        if self.holes is not None:
            fill(planes, self.holes)
        return planes, outside


def chosen_bands(held: int, measuring: Measuring) -> list[int]:
    """Return the places of the bands to use, of the ``held`` that there are."""
    if measuring.bands and max(measuring.bands) > held:
        raise Unreadable(
            f"has {count(held, 'band')}, so --bands cannot take band {max(measuring.bands)}. "
            "They count from 1."
        )
    chosen = [band - 1 for band in measuring.bands] if measuring.bands else list(range(held))
    if measuring.range and len(measuring.range) not in (1, len(chosen)):
        raise Unreadable(
            f"gives {count(len(chosen), 'band')}, but the range is for {len(measuring.range)}. "
            "Give one --range for each band, or choose bands with --bands."
        )
    return chosen


def marks_in(dtype: np.dtype[np.generic], *marks: float | None) -> list[Array]:
    """Return the no-data values that an array of ``dtype`` can hold, in that type."""
    finite = [mark for mark in marks if mark is not None and np.isfinite(mark)]
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return [np.array(mark).astype(dtype) for mark in finite]
    if dtype.kind == "b":
        return [np.array(mark, dtype) for mark in finite if mark in (0, 1)]
    limits = np.iinfo(dtype.name)
    whole = (int(mark) for mark in finite if mark % 1 == 0)
    return [np.array(mark, dtype) for mark in whole if limits.min <= mark <= limits.max]


def is_missing(values: Array, marks: list[Array]) -> Array:
    """Return which ``values`` are NaN, infinite or one of ``marks_in`` their type."""
    missing: Array = ~np.isfinite(values)
    for mark in marks:
        missing |= values == mark
    return missing
