"""Checking that a given LR image shows the same picture as its HR image, in the same place."""

import numpy as np

from srdata.pixels.levels import Array, white_of
from srdata.pixels.likeness import correlation, grey_of
from srdata.pixels.resample import imresize

NOT_THE_SAME = "does not look like the same picture"

_WINDOW = 256  # LR pixels a side that are compared.
_LEAST_SHIFT = 0.3  # HR pixels. Taking every second pixel, the smallest real fault, gives 0.5.
_LEAST_CORRELATION = 0.7
_FLAT = 1.0  # Standard deviation, in 8-bit levels, below which there is nothing to align.


def misalignment(hr: Array, lr: Array, scale: int) -> str | None:
    """Return what is wrong with a pair of pictures of matching sizes, or None."""
    top, left = ((side - min(side, _WINDOW)) // 2 for side in lr.shape[:2])
    given = _grey(lr[top : top + _WINDOW, left : left + _WINDOW])
    height, width = given.shape
    if min(height, width) < 12:
        return None
    window = hr[top * scale : (top + height) * scale, left * scale : (left + width) * scale]
    ours = imresize(_grey(window), 1 / scale)
    if np.isnan(ours).any() or np.isnan(given).any():  # Holes leave nothing certain.
        return None
    if ours.std() < _FLAT and given.std() < 30:  # A flat picture, perhaps under noise.
        return None
    tries = [(0, 0), _whole_shift(given, ours)]
    fits = [correlation(*_overlap(given, ours, shift)) for shift in tries]
    best = int(fits[1] > fits[0] + 0.002)
    if fits[best] < _LEAST_CORRELATION:
        return f"{NOT_THE_SAME} (correlation {fits[best]:.2f})."
    rest, error = _small_shift(*_overlap(given, ours, tries[best]))
    down, right = offset = (np.array(tries[best]) + rest) * scale
    if (np.abs(offset) <= _LEAST_SHIFT + 3 * error * scale).all():
        return None
    return (
        f"is shifted by x {right:+.1f}, y {down:+.1f} HR pixels, so a network would learn to move "
        "the picture. Make LR with a centred kernel, or register the pair."
    )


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


def _whole_shift(moved: Array, fixed: Array) -> tuple[int, int]:
    """Phase correlation, over shifts of up to a quarter of each side."""
    height, width = fixed.shape
    taper = np.outer(np.hanning(height), np.hanning(width))
    a, b = (np.fft.rfft2((plane - plane.mean()) * taper) for plane in (moved, fixed))
    cross = a * b.conj()
    surface = np.fft.irfft2(cross / (np.abs(cross) ** 0.7 + 1e-9), fixed.shape)
    downs, rights = (np.arange(-(side // 4), side // 4 + 1) for side in fixed.shape)
    row, column = divmod(int(surface[np.ix_(downs, rights)].argmax()), len(rights))
    return int(downs[row]), int(rights[column])


def _overlap(moved: Array, fixed: Array, shift: tuple[int, int]) -> tuple[Array, Array]:
    spans = list(zip(shift, fixed.shape, strict=True))
    here = tuple(slice(max(by, 0) + 1, side + min(by, 0) - 1) for by, side in spans)
    there = tuple(slice(max(-by, 0) + 1, side + min(-by, 0) - 1) for by, side in spans)
    return _smooth(moved[here]), _smooth(fixed[there])


def _small_shift(moved: Array, fixed: Array) -> tuple[Array, Array]:
    """Return the (down, right) shift and its standard error, allowing for gain and blur."""
    centre = fixed[1:-1, 1:-1]
    above, below = fixed[:-2, 1:-1], fixed[2:, 1:-1]
    before, after = fixed[1:-1, :-2], fixed[1:-1, 2:]
    slopes = [(above - below) / 2, (before - after) / 2]
    bends = [above + below - 2 * centre, before + after - 2 * centre]
    design = np.stack([*slopes, centre, *bends, np.ones_like(centre)], axis=-1).reshape(-1, 6)
    target = moved[1:-1, 1:-1].reshape(-1)
    inverse = np.linalg.pinv(design.T @ design)
    fit = inverse @ (design.T @ target)
    gain = max(abs(fit[2]), 1e-9)
    # Smoothing makes about nine neighbouring residuals alike.
    error = np.sqrt(9 * (target - design @ fit).var() * np.abs(inverse.diagonal()[:2]))
    return fit[:2] / gain, error / gain
