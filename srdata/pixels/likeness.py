"""Whether two pictures of any sizes show the same thing, and how they then differ."""

import math
from typing import NamedTuple

import numpy as np

from srdata.pixels.color import to_channels
from srdata.pixels.levels import Array, white_of

_THUMBNAIL = 24
_WINDOW = 256  # Pixels a side in which fine detail is compared.
_LEAST_CORRELATION = 0.95
_CLOSE = 2.5  # 8-bit levels between thumbnails that differ by no more than resampling.


class Likeness(NamedTuple):
    """How a picture stands to another. All but ``same`` are False unless that is True."""

    same: bool
    smaller: bool = False
    larger: bool = False
    redrawn: bool = False  #: It has the same size and tones, and other fine detail.
    sharpness_differs: bool = False


def could_be_same(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether two (height, width) have one shape, give or take a trimmed edge."""
    return abs(math.log(size[0] / size[1] * other[1] / other[0])) < 0.15


def likeness(picture: Array, other: Array) -> Likeness:
    """Compare two upright pictures, grey (H, W) or RGB (H, W, 3)."""
    ratio = picture.shape[1] / other.shape[1]
    small, large = (picture, other) if ratio <= 1 else (other, picture)
    small, large = max(_alignments(small, large), key=lambda pair: _correlation(*pair))
    coarse = distance(block_means(_grey(small)), block_means(_grey(large)))
    if _correlation(small, large) < _LEAST_CORRELATION and coarse > _CLOSE / 2:
        return Likeness(False)
    if small.shape[:2] != large.shape[:2]:
        return Likeness(True, smaller=ratio < 0.85, larger=ratio > 1 / 0.85)
    a, b = (_grey(_middle(image)) * (255 / white_of(image.dtype)) for image in (small, large))
    redrawn = coarse < _CLOSE and distance(a, b) > max(1, 2 * coarse)
    soft, sharp = sorted(np.abs(np.diff(plane)).sum() for plane in (a, b))
    return Likeness(True, redrawn=redrawn, sharpness_differs=redrawn and soft < 0.9 * sharp)


def block_means(pixels: Array, blocks: int = _THUMBNAIL) -> Array:
    """Return a thumbnail of ``pixels`` (H, W, ...) in 8-bit levels, by averaging blocks."""
    means = pixels
    for axis in (0, 1):
        side = pixels.shape[axis]
        starts = np.arange(blocks) * side // blocks
        ends = np.maximum(np.append(starts[1:], side), starts + 1)
        strips = (means.swapaxes(0, axis)[a:b] for a, b in zip(starts, ends, strict=True))
        means = np.stack([strip.mean(axis=0) for strip in strips], axis)
    return means * (255 / white_of(pixels.dtype))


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


def _grey(pixels: Array) -> Array:
    return np.asarray(to_channels(pixels, "y")[0])


def _middle(pixels: Array) -> Array:
    top, left = (max(0, side - _WINDOW) // 2 for side in pixels.shape[:2])
    return pixels[top : top + _WINDOW, left : left + _WINDOW]


def _correlation(first: Array, second: Array) -> float:
    a, b = (block_means(_grey(pixels)) for pixels in (first, second))
    return float(((a - a.mean()) * (b - b.mean())).mean() / (a.std() * b.std() + 1e-9))


def distance(a: Array, b: Array) -> float:
    return float(np.sqrt(np.square(a - b).mean()))
