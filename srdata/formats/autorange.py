"""Finding a range from the data: one for a set, one for its given LR images, or one for a file.

A found range holds every value, except for a few isolated pixels that lie far beyond the rest.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import NamedTuple, TypeAlias

import numpy as np

from srdata.formats.nodata import undeclared_holes
from srdata.formats.options import ReadOptions
from srdata.pixels.image import Image
from srdata.pixels.levels import Array, Limits, Units

Range: TypeAlias = tuple[Limits, ...]

_MOST_HOT = 2e-4  # Of an image's pixels, or else one. More than that are a signal, as stars are.
_FAR = 1.0  # A hot pixel lies past the rest by more than this share of their spread.
_ISOLATED = 0.1  # Its neighbours go less than this share of that way.
#: LR is in other units if its mean is off by this share of HR's deviation, or its deviation by
#: this factor. Shrinking and noise change the deviation too, but less.
_OTHER_MEAN, _OTHER_DEVIATION = 0.25, 3


class Survey(NamedTuple):
    """What one image holds. Each array has a value for each band."""

    pixels: int
    lows: Array  #: These two leave out hot pixels.
    highs: Array
    means: Array
    variances: Array
    has_hot_pixels: bool
    notes: list[str]

    @classmethod
    def of(cls, image: Image) -> "Survey | None":
        """Return None if every pixel is missing."""
        extremes = image.extremes()
        if extremes is None:
            return None
        pixels = image.data[0].size - (0 if image.mask is None else int(image.mask.sum()))
        lows, highs = _without_hot_pixels(image, pixels)
        sums, squares = np.zeros((2, len(lows)))
        for piece in image.present():
            values = piece.clip(lows[:, None], highs[:, None]) - lows[:, None]
            sums, squares = sums + values.sum(axis=1), squares + np.square(values).sum(axis=1)
        means, hot = sums / pixels, not np.array_equal([lows, highs], np.array(extremes, float))
        variances = (squares / pixels - means**2).clip(0)
        return cls(pixels, lows, highs, lows + means, variances, hot, undeclared_holes(image, None))

    @classmethod
    def joined(cls, surveys: Sequence["Survey"], per_band: bool) -> "Survey":
        """Return that of several images together. Without ``per_band``, bands count as one."""
        parts = surveys if per_band else [band for each in surveys for band in each._bands()]
        weights, means = [part.pixels for part in parts], np.array([part.means for part in parts])
        mean = np.average(means, 0, weights)
        variances = np.array([part.variances for part in parts]) + (means - mean) ** 2
        return cls(
            sum(weights),
            np.min([part.lows for part in parts], axis=0),
            np.max([part.highs for part in parts], axis=0),
            mean,
            np.average(variances, 0, weights),
            any(part.has_hot_pixels for part in parts),
            [],
        )

    def _bands(self) -> Iterable["Survey"]:
        for band in range(len(self.lows)):
            lows, highs, means, variances = (values[[band]] for values in self[1:5])
            yield self._replace(lows=lows, highs=highs, means=means, variances=variances)

    @property
    def range(self) -> Range:
        return _rounded(self.lows, self.highs)

    def lies_in(self, limits: Range) -> bool:
        lows, highs = np.array(limits).T
        return bool((self.lows >= lows).all() and (self.highs <= highs).all())

    def share_of(self, units: Units) -> float:
        """Return how much of the range its widest band spans."""
        return float(((self.highs - self.lows) / units.widths.ravel()).max())


def pooled(surveys: Sequence[Survey], options: ReadOptions, per_band: bool) -> Survey:
    """Return the survey of a set, with a value for each range that the set is to have."""
    counts = [len(survey.lows) for survey in surveys]
    if options.range:
        per_band = len(options.range) > 1
    if options.keeps_bands and per_band:  # Images with other numbers of bands will be refused.
        usual = max(sorted(set(counts)), key=counts.count)
        return Survey.joined([each for each in surveys if len(each.lows) == usual], True)
    return Survey.joined(surveys, per_band and len(set(counts)) == 1)


def with_ranges(options: ReadOptions, hr: Survey, lr: Survey | None = None) -> ReadOptions:
    """Return ``options`` with the ranges that they leave open.

    LR in HR's units shares its range. Otherwise it gets the range that gives it HR's levels.
    """
    limits, lr_limits = options.range or hr.range, options.lr_range
    if lr is not None and lr_limits is None:
        if len(lr.lows) != len(hr.lows):
            hr, lr = (Survey.joined([each], False) for each in (hr, lr))
        if _in_other_units(hr, lr):
            with np.errstate(divide="ignore", invalid="ignore"):
                gains = np.nan_to_num(np.sqrt(lr.variances / hr.variances), nan=1, posinf=1)
            lows, highs = lr.means + (np.array(limits).T - hr.means) * gains
            lr_limits = _rounded(np.minimum(lows, lr.lows), np.maximum(highs, lr.highs))
        elif not options.range:
            limits = Survey.joined([hr, lr], True).range
    return replace(options, range=limits, lr_range=lr_limits, auto=False, each=False)


def _in_other_units(hr: Survey, lr: Survey) -> bool:
    ours, theirs = np.sqrt(hr.variances), np.sqrt(lr.variances)
    shifted = np.abs(lr.means - hr.means) > _OTHER_MEAN * ours
    scaled = np.maximum(ours, theirs) > _OTHER_DEVIATION * np.minimum(ours, theirs)
    return bool(((shifted | scaled) & (ours > 0)).any())


def _without_hot_pixels(image: Image, pixels: int) -> tuple[Array, Array]:
    """Return each band's extremes, as float64, less any few pixels that stand alone far off."""
    few = max(1, int(_MOST_HOT * pixels))
    ends = np.empty((len(image.data), 0), image.data.dtype)
    for piece in image.present():  # Keep one more than ``few`` values from each end.
        ends = np.hstack([ends, piece])
        if ends.shape[1] > 2 * few + 2:
            ends = np.partition(ends, [few, -few - 1], axis=1)
            ends = np.hstack([ends[:, : few + 1], ends[:, -few - 1 :]])
    ends = np.sort(ends.astype(np.float64), axis=1)
    lows, highs = ends[:, 0].copy(), ends[:, -1].copy()
    if pixels > 2 * few + 2:
        for band, values in enumerate(ends):
            spread = values[-few - 1] - values[few]
            lows[band] = _furthest(image, band, values[few::-1], spread)
            highs[band] = _furthest(image, band, values[-few - 1 :], spread)
    return lows, highs


def _furthest(image: Image, band: int, outwards: Array, spread: float) -> float:
    """Return the last of the values ``outwards`` that is not a hot pixel's."""
    rest, plane = outwards[0], image.data[band]
    near = outwards[np.abs(outwards - rest) <= _FAR * spread][-1]
    if near == outwards[-1] or not spread:  # On a flat ground, any pixel that differs is signal.
        return float(outwards[-1])
    sign = np.sign(outwards[-1] - rest)
    far = plane > near if sign > 0 else plane < near
    for y, x in np.argwhere(far if image.mask is None else far & ~image.mask):
        window = np.s_[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
        around = plane[window] if image.mask is None else plane[window][~image.mask[window]]
        excess, own = sign * (around.astype(np.float64) - rest), sign * (float(plane[y, x]) - rest)
        if np.count_nonzero(excess > _ISOLATED * own) > 1 and own > sign * (near - rest):
            near = float(plane[y, x])
    return float(near)


def _rounded(lows: Array, highs: Array) -> Range:
    return tuple(map(_rounded_outwards, lows.tolist(), highs.tolist()))


def _rounded_outwards(low: float, high: float) -> Limits:
    """Keep three digits of the width, so that the range is short enough to type."""
    high = high if high > low else low + max(1, abs(low))  # A constant band is all black.
    digit = math.floor(math.log10(high - low)) - 2
    ends = (
        Decimal(end).scaleb(-digit).to_integral_value(way).scaleb(digit)
        for end, way in ((low, ROUND_FLOOR), (high, ROUND_CEILING))
    )
    low, high = (float(end) + 0.0 for end in ends)  # Adding 0 turns -0 into 0.
    return low, high
