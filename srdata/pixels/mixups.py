"""Colour mistakes that leave a picture recognisable, and so pass unseen while they cost decibels.

Each compares a picture with its ground truth at the scale of thumbnails. ``truth`` is the Y of
that, from 0 to 255.
"""

import numpy as np

from srdata.pixels.color import rgb_to_y
from srdata.pixels.levels import Array
from srdata.pixels.likeness import block_means, correlation, distance

BLOCKS = 8  # A side of a thumbnail so coarse that blur and noise do not show in it.
_NOTICEABLE = 0.75  # 8-bit levels. Rounding and resampling alone stay under this.

SWAPPED = "red and blue exchanged, as when OpenCV's BGR order is saved or read as RGB"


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
