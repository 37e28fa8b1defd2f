"""Whether two pictures show the same thing, in the same place and in the same colours.

Pictures are (H, W) or (H, W, C), and are mostly compared as thumbnails. A parameter called
``truth`` is the Y of the ground truth, from 0 to 255.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from srdata.pixels.color import rgb_to_y
from srdata.pixels.geometry import Geometry
from srdata.pixels.levels import Array, to_depth, white_of
from srdata.pixels.resize import imresize

_THUMBNAIL = 24
_WINDOW = 256  # Pixels a side that are compared, in the middle of a picture.
_THUMBNAIL_CORRELATION = 0.95
_EDGE_CORRELATION = 0.8
_SOFTER = 0.9
_SAME_DETAIL, _PALER, _MOST_LABELS = 0.85, 0.85, 8
_BLURRED, _SHARPENED = 1.05, 1.2  # Gains of detail. Bicubic at x2 loses a tenth or more.
_MARRED = 4  # In levels. A JPEG of quality 75 seldom reaches it, and one of 30 mostly does.
_LEAST_QUARTER = 24
_LEAST_SHIFT = 0.3  # HR pixels. Taking every second pixel, the smallest real fault, gives 0.5.
_LEAST_CORRELATION = 0.7
_FLAT = 1.0  # Standard deviation, in 8-bit levels, below which there is nothing to align.
BLOCKS = 8  # A side of a thumbnail so coarse that blur and noise do not show in it.
_NOTICEABLE = 0.75  # 8-bit levels. Rounding and resampling alone stay under this.
SWAPPED = "red and blue exchanged, as when OpenCV's BGR order is saved or read as RGB"


class Likeness(NamedTuple):
    """How a picture compares with another. If ``same`` is False, so is every other field."""

    same: bool
    smaller: bool = False
    larger: bool = False
    softer: bool = False  #: This and the rest are for pictures of one size.
    sharper: bool = False
    noisier: bool = False  #: It is sharper through detail that the other has no trace of.
    paler: bool = False  #: It has less contrast, as under haze or in the dark.
    stronger: bool = False  #: It has more.
    blurred: bool = False  #: Even the detail that it has is weaker, unlike a denoised picture's.
    marred: bool = False  #: It differs as under rain, noise or shadows, and not as by an edit.


def could_be_same(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether two (height, width) have one shape, give or take a trimmed edge."""
    return abs(math.log(size[0] / size[1] * other[1] / other[0])) < 0.15


def likeness(picture: Array, other: Array) -> Likeness:
    """Compare two upright pictures, (H, W) or (H, W, C). A blank one matches no picture."""
    ratio = picture.shape[1] / other.shape[1]
    small, large = map(grey_of, (picture, other) if ratio <= 1 else (other, picture))
    small, large = max(_alignments(small, large), key=lambda pair: _agreement(*_thumbnails(*pair)))
    thumbnails = _thumbnails(small, large)
    if not _agreement(*thumbnails) >= 0:  # Holes make it NaN.
        return Likeness(False)
    if small.shape != large.shape:
        return Likeness(True, smaller=ratio < 0.85, larger=ratio > 1 / 0.85)
    planes = (small, large) if ratio <= 1 else (large, small)
    ours, theirs = map(_detail, planes)
    middle, its_middle = (_middle(p) * (255 / white_of(p.dtype)) for p in planes)
    slopes = np.diff(middle), np.diff(its_middle)
    contrast = (thumbnails[0].std() / thumbnails[1].std()) ** (1 if ratio <= 1 else -1)
    return Likeness(
        True,
        softer=ours < _SOFTER * theirs,
        sharper=theirs < _SOFTER * ours,
        noisier=theirs < _SOFTER * ours and correlation(*slopes) < _SAME_DETAIL,
        paler=contrast < _PALER,
        stronger=contrast > 1 / _PALER,
        blurred=_gain(*slopes) > _BLURRED,
        marred=_gain(*slopes[::-1]) < _SHARPENED and _is_marred(middle, its_middle),
    )


def _gain(given: Array, wanted: Array) -> float:
    """Return the factor that takes ``given`` nearest to ``wanted``."""
    return float((given * wanted).sum() / (np.square(given).sum() + 1e-9))


def _is_marred(plane: Array, other: Array) -> bool:
    """Whether the two lie in one place, and differ by more than a tone curve or a blur explains."""
    if min(plane.shape) < _LEAST_QUARTER:
        return False
    ours, theirs = laplacian(plane), laplacian(other)
    shifts = [(down, right) for down in range(-2, 3) for right in range(-2, 3)]
    if max(shifts, key=lambda by: (np.roll(theirs, by, (0, 1)) * ours).sum()) != (0, 0):
        return False
    tones = other[1:-1, 1:-1].ravel() / 255
    design = np.stack([*(tones**power for power in range(4)), theirs.ravel()], 1, dtype=np.float64)
    wanted = plane[1:-1, 1:-1].ravel()
    return distance(design @ np.linalg.lstsq(design, wanted, rcond=None)[0], wanted) > _MARRED


def laplacian(plane: Array) -> Array:
    """Return how each pixel of a float ``plane`` differs from its four neighbours, less the rim."""
    return np.asarray(np.diff(plane[1:-1], 2, 1) + np.diff(plane[:, 1:-1], 2, 0))


def is_mask(pixels: Array) -> bool:
    """Whether it has as few levels as a map of labels."""
    return len(np.unique(pixels[::2, ::2])) <= _MOST_LABELS


def _agreement(thumbnail: Array, other: Array) -> float:
    """Return how far two thumbnails agree beyond what chance gives. Below 0, they do not.

    Haze and uneven light change the tones, and leave the edges where they were.
    """
    by_tones = correlation(thumbnail, other) - _THUMBNAIL_CORRELATION
    if len(thumbnail) < _THUMBNAIL // 2:
        return by_tones
    edges = [correlation(np.diff(thumbnail, axis=a), np.diff(other, axis=a)) for a in (0, 1)]
    return max(by_tones, (min(edges) - _EDGE_CORRELATION) / 4)


def block_means(pixels: Array, blocks: int) -> Array:
    """Return a thumbnail of ``pixels`` (H, W, ...) in 8-bit levels, by averaging equal areas."""
    means = pixels
    for axis in (0, 1):
        edges = np.linspace(0, pixels.shape[axis], blocks + 1).tolist()
        rows = means.swapaxes(0, axis)
        means = np.stack([_mean_between(rows, *ends) for ends in pairwise(edges)], axis)
    return means * (255 / white_of(pixels.dtype))


def _mean_between(rows: Array, start: float, stop: float) -> Array:
    first, last = math.floor(start), math.ceil(stop)
    total = rows[first:last].sum(axis=0, dtype=np.float64)
    total -= (start - first) * rows[first] + (last - stop) * rows[last - 1]
    return np.asarray(total / (stop - start))


def _thumbnails(small: Array, large: Array) -> tuple[Array, Array]:
    blocks = max(4, min(_THUMBNAIL, min(small.shape) // 2))
    return block_means(small, blocks), block_means(large, blocks)


def _detail(plane: Array) -> float:
    """Return the differences between neighbours in the middle, as a share of the contrast there."""
    middle = _middle(plane).astype(np.float64)
    return float(np.abs(np.diff(middle)).sum() / (middle.std() + 1e-9))


def _alignments(small: Array, large: Array) -> list[tuple[Array, Array]]:
    """Return the ways in which two pictures might line up.

    They are: both whole, and with the larger one cropped to a multiple of the smaller, from its top
    left or about its centre.
    """
    zoom = max(1, round(large.shape[1] / small.shape[1]))
    height, width = (min(small.shape[axis], large.shape[axis] // zoom) for axis in (0, 1))
    pairs = [(small, large)]
    if height * width * zoom**2 > 0.7 * large.shape[0] * large.shape[1]:
        top, left = (large.shape[0] - height * zoom) // 2, (large.shape[1] - width * zoom) // 2
        for start in (large, large[top:, left:]):
            pairs.append((small[:height, :width], start[: height * zoom, : width * zoom]))
    return pairs


def to_grey_or_rgb(pixels: Array) -> Array:
    """Return levels (H, W[, C]) as grey or RGB integers, in which to compare what they show."""
    pixels = pixels if pixels.shape[2:] == (3,) else grey_of(pixels)
    return to_depth(pixels, 255, np.uint16) if pixels.dtype.kind == "f" else pixels


def grey_of(pixels: Array) -> Array:
    """Return the Y of grey or RGB ``pixels``, or the mean of other bands, in their own type."""
    floats = pixels.dtype.kind == "f"
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] == 3:
        return rgb_to_y(pixels, data_range=white_of(pixels.dtype) if floats else None)
    mean = pixels.mean(axis=2, dtype=np.float32)
    return np.asarray(mean if floats else mean.round(out=mean), pixels.dtype)


def _middle(pixels: Array) -> Array:
    return middles(pixels, pixels, Geometry(1), _WINDOW)[0]


def correlation(a: Array, b: Array) -> float:
    return float(((a - a.mean()) * (b - b.mean())).mean() / (a.std() * b.std() + 1e-9))


def distance(a: Array, b: Array) -> float:
    return float(np.sqrt(np.square(a - b).mean()))


def middles(lr: Array, hr: Array, geometry: Geometry, most: int) -> tuple[Array, Array]:
    """Return the middle of ``lr``, of up to about ``most`` a side, and the same part of ``hr``."""
    sides = [min(side, geometry.in_lr_blocks(most)) for side in lr.shape[:2]]
    starts = [
        (a - b) // 2 // geometry.lr * geometry.lr for a, b in zip(lr.shape, sides, strict=False)
    ]
    small = [slice(start, start + side) for start, side in zip(starts, sides, strict=True)]
    large = [slice(geometry.large(each.start), geometry.large(each.stop)) for each in small]
    return lr[tuple(small)], hr[tuple(large)]


class Misfit(NamedTuple):
    """How LR lies against HR. The rest means nothing unless it shows the ``same`` picture."""

    same: bool = True
    right: float = 0  #: The shift of the middle, in HR pixels.
    down: float = 0
    zoom: float = 1
    turn: float = 0  #: In degrees.
    furthest: float = 0  #: How many HR pixels some part is surely off by.
    color: float = 0  #: The difference in colour and exposure, in 8-bit levels.

    @property
    def lines_up(self) -> bool:
        return self.same and self.furthest <= _LEAST_SHIFT


def misalignment(hr: Array, lr: Array, scale: float) -> Misfit:
    """Measure a pair of matching sizes, in its middle and in the middle of each quarter."""
    geometry = Geometry.of(scale)
    same, middle = _shift_of(*middles(lr, hr, geometry, _WINDOW), scale)
    half = [side // 2 // geometry.lr * geometry.lr for side in lr.shape[:2]]
    places, shifts = [], []
    for down, right in np.ndindex(2, 2) if min(half) >= _LEAST_QUARTER else ():
        top, left = down * half[0], right * half[1]
        quarter = lr[top : top + half[0], left : left + half[1]]
        on_hr = hr[geometry.large(top) :, geometry.large(left) :]
        if (
            found := _shift_of(*middles(quarter, on_hr, geometry, _WINDOW // 3), scale)[1]
        ) is not None:
            places.append([(down - 0.5) * half[0] * scale, (right - 0.5) * half[1] * scale])
            shifts.append(found)
    if middle is None and len(shifts) < 3:
        return Misfit(same)
    shift, error = np.mean(shifts, axis=0) if middle is None else middle
    furthest, factor = (np.abs(shift) - 3 * error).max(), 0j
    if len(shifts) >= 3:
        # As complex numbers, a zoom and a turn are one factor, and a stretch is that of the mirror.
        at, (moves, errors) = np.array(places) @ [1j, 1], (np.array(shifts) @ [1j, 1]).T
        at, moves = at - at.mean(), moves - moves.mean()
        design = np.column_stack([at, at.conj()][: len(shifts) - 2])
        fit = np.linalg.lstsq(design, moves, rcond=None)[0]
        doubt = max(np.abs(moves - design @ fit).max(), np.abs(errors).mean())
        if (outwards := np.abs(design @ fit).max() - 3 * doubt) > 0:
            furthest, factor = max(furthest, outwards), fit[0]
    figures = shift[1], shift[0], 1 + factor.real, math.degrees(factor.imag), max(furthest, 0)
    return Misfit(True, *map(float, figures))


def _shift_of(lr: Array, hr: Array, scale: float) -> tuple[bool, Array | None]:
    """Return whether they may show one picture, and any (down, right) shift above its error."""
    given = _grey(lr)
    if min(given.shape) < 12:
        return True, None
    ours = imresize(_grey(hr), size=given.shape)
    if np.isnan(ours).any() or np.isnan(given).any():  # Holes leave nothing certain.
        return True, None
    if ours.std() < _FLAT and given.std() < 30:  # A flat picture, perhaps under noise.
        return True, None
    tries = [(0, 0), whole_shift(given, ours)]
    fits = [correlation(*_overlap(given, ours, shift)) for shift in tries]
    best = 1 if fits[1] > fits[0] + 0.002 else 0
    if fits[best] < _LEAST_CORRELATION:  # Under haze, no shift can be measured.
        thumbnails = _thumbnails(given.astype(np.float32), ours.astype(np.float32))
        return _agreement(*thumbnails) >= 0, None
    rest, error = _small_shift(*_overlap(given, ours, tries[best]))
    return True, np.array([np.array(tries[best]) + rest, error]) * scale


def color_difference(hr: Array, lr: Array) -> float:
    """Return how far the colours of one view differ, in 8-bit levels, in the worst channel."""
    if hr.shape[2:] != lr.shape[2:] or min(lr.shape[:2]) < BLOCKS:
        return 0
    ours, theirs = (block_means(each, BLOCKS // 2).reshape(BLOCKS**2 // 4, -1) for each in (hr, lr))
    return float(np.median(np.abs(ours - theirs), axis=0).max())


def differs_by_noise(hr: Array, lr: Array) -> bool:
    """Whether ``lr`` is ``hr``, at the same size, plus something that averages away.

    Noise that is much stronger than a faint picture leaves little correlation with it.
    """
    height, width = (side // 4 for side in lr.shape[:2])  # Of each of 4 x 4 blocks.
    given, truth = (_grey(pixels[: 4 * height, : 4 * width]) for pixels in (lr, hr))
    rest = given - truth
    means = rest.reshape(4, height, 4, width).mean(axis=(1, 3))
    averages_away = means.std() < 2 * rest.std() / np.sqrt(height * width) + _FLAT
    return bool(averages_away and rest.std() < 1.05 * given.std())


def _grey(pixels: Array) -> Array:
    return np.asarray(grey_of(pixels) * (255 / white_of(pixels.dtype)))


def _smooth(plane: Array) -> Array:
    """Damp the noise and aliasing that real LR images have and ours lack."""
    plane = plane[:-2] + 2 * plane[1:-1] + plane[2:]
    return np.asarray((plane[:, :-2] + 2 * plane[:, 1:-1] + plane[:, 2:]) / 16)


def whole_shift(moved: Array, fixed: Array) -> tuple[int, int]:
    """Return the (down, right) shift in whole pixels by phase correlation, up to a quarter side."""
    height, width = fixed.shape
    taper = np.outer(np.hanning(height), np.hanning(width))
    a, b = (np.fft.rfft2((plane - plane.mean()) * taper) for plane in (moved, fixed))
    cross = a * b.conj()
    surface = np.fft.irfft2(cross / (np.abs(cross) ** 0.7 + 1e-9), fixed.shape)
    downs, rights = (np.arange(-(side // 4), side // 4 + 1) for side in fixed.shape)
    row, column = divmod(int(surface[np.ix_(downs, rights)].argmax()), len(rights))
    return int(downs[row]), int(rights[column])


def _overlap(moved: Array, fixed: Array, shift: tuple[int, int]) -> tuple[Array, Array]:
    """Return the smoothed parts of two planes that coincide if ``moved`` is off by ``shift``."""
    spans = list(zip(shift, fixed.shape, strict=True))
    here = tuple(slice(max(by, 0) + 1, side + min(by, 0) - 1) for by, side in spans)
    there = tuple(slice(max(-by, 0) + 1, side + min(-by, 0) - 1) for by, side in spans)
    return _smooth(moved[here]), _smooth(fixed[there])


def _small_shift(moved: Array, fixed: Array) -> tuple[Array, Array]:
    """Return the (down, right) shift and its standard error.

    It allows for blur, and for a gain and an offset that change across the picture, as haze does.
    """
    centre = fixed[1:-1, 1:-1]
    above, below = fixed[:-2, 1:-1], fixed[2:, 1:-1]
    before, after = fixed[1:-1, :-2], fixed[1:-1, 2:]
    slopes = [(above - below) / 2, (before - after) / 2]
    bends = [above + below - 2 * centre, before + after - 2 * centre]
    ramps = np.meshgrid(*(np.linspace(-1, 1, side) for side in centre.shape), indexing="ij")
    tones = [centre, np.ones_like(centre), *ramps, *(centre * ramp for ramp in ramps)]
    design = np.stack([*slopes, *tones, *bends], axis=-1).reshape(centre.size, -1)
    target = moved[1:-1, 1:-1].reshape(-1)
    inverse = np.linalg.pinv(design.T @ design)
    fit = inverse @ (design.T @ target)
    gain = max(abs(fit[2]), 1e-9)
    # Smoothing makes about nine neighbouring residuals alike.
    error = np.sqrt(9 * (target - design @ fit).var() * np.abs(inverse.diagonal()[:2]))
    return fit[:2] / gain, error / gain


def has_red_and_blue_swapped(pixels: Array, truth: Array) -> bool:
    if not _is_rgb(pixels):
        return False
    means = block_means(pixels, BLOCKS)
    as_it_is, swapped = (rgb_to_y(rgb, data_range=255) for rgb in (means, means[..., ::-1]))
    target = block_means(truth, BLOCKS)
    # A picture that is merely brighter can be nearer when swapped, but fits no better in shape.
    in_shape = _unexplained(swapped, target) < 0.7 * _unexplained(as_it_is, target)
    return in_shape and _fits_better(swapped, as_it_is, target)


def has_opposite_hues(pixels: Array, original: Array) -> bool:
    """Whether red and blue are exchanged, judged against an RGB ``original``.

    Noise that was clipped at black and white moves Y as far as an exchange does, but not R - B.
    """
    if not (_is_rgb(pixels) and _is_rgb(original)):
        return False
    given, target = (block_means(rgb, BLOCKS) @ [1, 0, -1] for rgb in (pixels, original))
    return correlation(given, target) < -0.7 and _fits_better(-given, given, target)


def is_full_range(grey: Array, truth: Array) -> bool | None:
    """Whether ``grey`` runs from 0 to 255, and not from 16 to 235 as Y does. None if in doubt."""
    as_y, target = block_means(grey, BLOCKS), block_means(truth, BLOCKS)
    converted = rgb_to_y(np.dstack([as_y] * 3), data_range=255)
    if _fits_better(converted, as_y, target):
        return True
    return False if _fits_better(as_y, converted, target) else None


def _is_rgb(pixels: Array) -> bool:
    return pixels.shape[2:] == (3,)


def _fits_better(first: Array, second: Array, target: Array) -> bool:
    error = distance(second, target)
    return error > _NOTICEABLE and distance(first, target) < error / 2


def _unexplained(values: Array, target: Array) -> float:
    """Return the distance that is left after the best gain and offset."""
    ours, theirs = values - values.mean(), target - target.mean()
    return distance(ours * (ours * theirs).sum() / (np.square(ours).sum() + 1e-9), theirs)
