"""Luma as the super-resolution papers compute it: ITU-R BT.601, studio range."""

import numpy as np
from numpy.typing import ArrayLike

from srdata.errors import OptionError
from srdata.pixels.levels import Array, data_range_of, white_of

# 65.481, 128.553 and 24.966 over 255, in lowest terms, so that integer arithmetic is exact.
_RED, _GREEN, _BLUE, _DENOMINATOR = 21827, 42851, 8322, 85000

#: The change in each of R, G and B that moves Y by one level and leaves Cb and Cr alone.
RGB_PER_Y = 255 / 219

#: The shares of R, G and B in full-range grey, which is also JPEG's Y.
BRIGHTNESS = (0.299, 0.587, 0.114)


def rgb_to_y(array: ArrayLike, *, data_range: float | None = None) -> Array:
    """Return the brightness, or luma (Y), of an RGB image, as MATLAB's ``rgb2ycbcr`` does.

    Y = 16 + (65.481 R + 128.553 G + 24.966 B) / 255, on a scale of 0 to 255.

    Args:
        array: An image (H, W, 3). A grey image (H, W) is its own luma.
        data_range: The value of white in floats. By default 1 or 255, going by the largest value.

    Returns:
        An array (H, W). uint8 and uint16 keep their type and are rounded. Floats keep their scale,
        and are not rounded.

    Examples:
        >>> import numpy as np, srdata
        >>> srdata.rgb_to_y(np.array([[[255, 255, 255], [255, 0, 0]]], np.uint8)).tolist()
        [[235, 81]]
    """
    rgb = np.asarray(array)
    if rgb.ndim == 2:
        return rgb.copy()
    if rgb.ndim != 3 or rgb.shape[2] != 3:
        raise OptionError(
            f"rgb_to_y takes an image of shape (H, W, 3) or (H, W), not {rgb.shape}. "
            "Put the channels last and leave out alpha."
        )
    if rgb.dtype.kind == "u" and rgb.itemsize <= 2 and data_range is None:
        return _integer_luma(rgb)
    black = 16 / 255 * data_range_of(rgb, data_range)
    y: Array = black + rgb @ (np.array([_RED, _GREEN, _BLUE]) / _DENOMINATOR)
    return y.astype(rgb.dtype) if rgb.dtype.kind == "f" else y


def _integer_luma(rgb: Array) -> Array:
    wide = np.uint32 if rgb.itemsize == 1 else np.uint64
    offset = wide(16 * (white_of(rgb.dtype) // 255) * _DENOMINATOR + _DENOMINATOR // 2)
    y = np.empty(rgb.shape[:2], rgb.dtype)
    rows = max(1, (1 << 16) // max(1, rgb.shape[1]))  # Keeps the sums in the CPU's cache.
    for top in range(0, len(rgb), rows):
        strip = rgb[top : top + rows]
        total = np.multiply(strip[..., 0], _RED, dtype=wide)
        total += np.multiply(strip[..., 1], _GREEN, dtype=wide)
        total += np.multiply(strip[..., 2], _BLUE, dtype=wide)
        total += offset
        total //= wide(_DENOMINATOR)
        y[top : top + rows] = total
    return y


def rgb_to_grey(rgb: Array) -> Array:
    """Return the full-range grey of ``rgb`` (H, W, 3), in its own type, as Pillow converts it."""
    weights = np.array([19595, 38470, 7471])  # BT.601, in parts of 65,536.
    if rgb.dtype.kind == "f":
        return np.asarray(rgb @ (weights / 65536), rgb.dtype)
    return np.asarray((rgb @ weights.astype(np.uint32) + 32768) >> 16, rgb.dtype)


def to_channels(pixels: Array, color: str) -> Array:
    """Return a picture (H, W) or (H, W, C) as (C, H, W). Grey pixels are their own Y."""
    if pixels.ndim == 2:
        return np.broadcast_to(pixels, (3 if color == "rgb" else 1, *pixels.shape))
    if color != "y":
        return np.moveaxis(pixels, 2, 0)
    return rgb_to_y(pixels, data_range=255 if pixels.dtype.kind == "f" else None)[None]


def luma(rgb: Array) -> Array:
    """Return the unrounded Y (1, H, W) of float planes (3, H, W) from 0 to 255."""
    return rgb_to_y(np.moveaxis(rgb, 0, 2), data_range=255)[None]


def with_luma(rgb: Array, old: Array, new: Array) -> Array:
    """Return ``rgb`` (3, H, W) with its Y moved from ``old`` to ``new`` and its chroma kept."""
    return np.asarray(rgb + (new - old) * RGB_PER_Y)
