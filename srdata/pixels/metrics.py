"""PSNR and SSIM."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np

from srdata.base.options import whole_number
from srdata.errors import OptionError
from srdata.pixels.axes import as_array, channels_come_last, is_tensor
from srdata.pixels.levels import Array, data_range_of

_WINDOW = np.exp(-((np.arange(11) - 5) ** 2) / (2 * 1.5**2))
_WINDOW /= _WINDOW.sum()
_STRIP_VALUES = 1 << 18


def psnr(image: Any, reference: Any, *, data_range: float | None = None, shave: int = 0) -> float:
    """Return 10 log10(data_range^2 / MSE) in dB, or infinity for equal images.

    Both have one shape: (H, W), an array (H, W, C), a tensor (C, H, W), or a batch (N, C, H, W),
    which gives the mean over its images. Up to four channels are recognised at either end.
    ``data_range`` is the value of white; by default it is 255 for
    uint8, 65535 for uint16, and 1 or 255 for floats, by the largest value in ``reference``.
    ``shave`` pixels on each side are left out. Nothing is rounded or converted to Y.

    >>> round(psnr(np.zeros((4, 4)), np.full((4, 4), 0.1)), 6)
    20.0
    """
    a, b, white = _as_batches(image, reference, data_range, shave, smallest=1)
    errors = [fmean(map(_mean_square, x, y)) for x, y in zip(a, b, strict=True)]
    return float(np.mean([10 * math.log10(white**2 / e) if e else math.inf for e in errors]))


def ssim(image: Any, reference: Any, *, data_range: float | None = None, shave: int = 0) -> float:
    """Return the structural similarity of Wang et al. (IEEE Trans. Image Proc. 13(4), 2004).

    The window is an 11x11 Gaussian of sigma 1.5, over the valid region, with no downsampling.
    Channels and images are averaged. The arguments are those of ``psnr``.
    """
    a, b, white = _as_batches(image, reference, data_range, shave, smallest=len(_WINDOW))
    planes = (pair for x, y in zip(a, b, strict=True) for pair in zip(x, y, strict=True))
    return fmean(_plane_ssim(x, y, white) for x, y in planes)


def _strips(x: Array, y: Array, overlap: int = 0) -> Iterator[tuple[Array, Array]]:
    """Yield both planes as float64, a few rows at a time, so that no whole copy is made."""
    rows = max(_STRIP_VALUES // x.shape[1], 4 * overlap, 1)
    for top in range(0, len(x) - overlap, rows):
        strip = slice(top, top + rows + overlap)
        yield x[strip].astype(np.float64), y[strip].astype(np.float64)


def _mean_square(x: Array, y: Array) -> float:
    return math.fsum(np.square(a - b).sum() for a, b in _strips(x, y)) / x.size


def _plane_ssim(x: Array, y: Array, white: float) -> float:
    overlap = len(_WINDOW) - 1
    total = math.fsum(_similarity(a / white, b / white).sum() for a, b in _strips(x, y, overlap))
    return total / ((len(x) - overlap) * (len(x[0]) - overlap))


def _similarity(x: Array, y: Array) -> Array:
    mean_x, mean_y = _smooth(x), _smooth(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = _smooth(x * y) - product, _smooth(x * x + y * y) - squares
    c1, c2 = 0.01**2, 0.03**2
    similarity = (2 * product + c1) * (2 * covariance + c2) / ((squares + c1) * (variances + c2))
    return np.asarray(similarity)


def _smooth(plane: Array) -> Array:
    for axis in (0, 1):
        plane = np.lib.stride_tricks.sliding_window_view(plane, len(_WINDOW), axis) @ _WINDOW
    return plane


def _as_batches(
    image: Any, reference: Any, data_range: float | None, shave: int, smallest: int
) -> tuple[Array, Array, float]:
    a, b = as_array(image), as_array(reference)
    if a.shape != b.shape or not 2 <= a.ndim <= 4 or a.size == 0:
        raise OptionError(
            f"The images have shapes {a.shape} and {b.shape}. They must share one shape: "
            "(H, W), (H, W, C), (C, H, W) or (N, C, H, W)."
        )
    if not np.isfinite([a.min(), a.max(), b.min(), b.max()]).all():
        raise OptionError("An image holds NaN or infinite values, so it has no score.")
    white = data_range_of(b, data_range)
    if data_range is None and a.dtype.kind == "u" and data_range_of(a, None) != white:
        raise OptionError(f"The image is {a.dtype} but white is {white:g} in the reference.")
    if (
        data_range is None
        and a.dtype.kind == "f"
        and (0 < a.max() <= 2 < b.mean() or (white == 1 and a.mean() > 16))
    ):
        raise OptionError(
            f"The image reaches {a.max():g} but white is {white:g} in the reference. "
            "Put both on one scale, or pass data_range=."
        )
    if _channels_last(image, reference, a.shape, matters=bool(shave) or smallest > 1):
        a, b = np.moveaxis(a, -1, -3), np.moveaxis(b, -1, -3)
    height, width = a.shape[-2:]
    if min(height, width) - 2 * whole_number("shave", shave, 0) < smallest:
        raise OptionError(
            f"An image of {width}x{height} less {shave} pixels on each side is too small to score: "
            f"{smallest} pixels must remain."
        )
    a, b = (np.expand_dims(each, tuple(range(4 - each.ndim))) for each in (a, b))
    rows, columns = slice(shave, height - shave), slice(shave, width - shave)
    return a[..., rows, columns], b[..., rows, columns], white


def _channels_last(image: Any, reference: Any, shape: tuple[int, ...], matters: bool) -> bool:
    if len(shape) == 2:
        return False
    # A batch of arrays is (N, C, H, W), as a batch of tensors is.
    first = (len(shape) == 4 or is_tensor(each) for each in (image, reference))
    answers = {channels_come_last(shape[-3:], tensor) for tensor in first}
    answers.discard(None)
    if len(answers) != 1 and matters:
        raise OptionError(
            f"It is not plain which axis of {shape} holds the channels. Give tensors as (C, H, W) "
            "and arrays as (H, W, C). To settle it, give two tensors (N, C, H, W)."
        )
    return answers == {True}
