"""Whether two pictures of any sizes show the same thing, and how they then differ."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from srdata.pixels.color import rgb_to_y
from srdata.pixels.levels import Array, white_of

_THUMBNAIL = 24
_WINDOW = 256  # Pixels a side in which fine detail is compared.
_LEAST_CORRELATION = 0.95
_SOFTER = 0.9
_CLOSE = 4  # 8-bit levels between thumbnails that differ by no more than resampling.


class Likeness(NamedTuple):
    """How a picture stands to another. All but ``same`` are False unless that is True."""

    same: bool
    smaller: bool = False
    larger: bool = False
    softer: bool = False  #: This and the next two are for pictures of one size.
    sharper: bool = False
    same_tones: bool = False


def could_be_same(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether two (height, width) have one shape, give or take a trimmed edge."""
    return abs(math.log(size[0] / size[1] * other[1] / other[0])) < 0.15


def likeness(picture: Array, other: Array) -> Likeness:
    """Compare two upright pictures, (H, W) or (H, W, C). Blank ones are like nothing."""
    ratio = picture.shape[1] / other.shape[1]
    small, large = map(grey_of, (picture, other) if ratio <= 1 else (other, picture))
    small, large = max(_alignments(small, large), key=lambda pair: correlation(*_thumbnails(*pair)))
    thumbnails = _thumbnails(small, large)
    if not correlation(*thumbnails) >= _LEAST_CORRELATION:  # Holes make it NaN.
        return Likeness(False)
    if small.shape != large.shape:
        return Likeness(True, smaller=ratio < 0.85, larger=ratio > 1 / 0.85)
    ours, theirs = map(_detail, (small, large) if ratio <= 1 else (large, small))
    return Likeness(
        True,
        softer=ours < _SOFTER * theirs,
        sharper=theirs < _SOFTER * ours,
        same_tones=distance(*thumbnails) < _CLOSE,
    )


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
    """Return the two stretched to fit, and then trimmed at the far edges or all round."""
    zoom = max(1, round(large.shape[1] / small.shape[1]))
    height, width = (min(small.shape[axis], large.shape[axis] // zoom) for axis in (0, 1))
    pairs = [(small, large)]
    if height * width * zoom**2 > 0.7 * large.shape[0] * large.shape[1]:
        top, left = (large.shape[0] - height * zoom) // 2, (large.shape[1] - width * zoom) // 2
        for start in (large, large[top:, left:]):
            pairs.append((small[:height, :width], start[: height * zoom, : width * zoom]))
    return pairs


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
    top, left = (max(0, side - _WINDOW) // 2 for side in pixels.shape[:2])
    return pixels[top : top + _WINDOW, left : left + _WINDOW]


def correlation(a: Array, b: Array) -> float:
    return float(((a - a.mean()) * (b - b.mean())).mean() / (a.std() * b.std() + 1e-9))


def distance(a: Array, b: Array) -> float:
    return float(np.sqrt(np.square(a - b).mean()))
