"""Enlarging a caller's array or tensor, and giving back the same kind of thing."""

from typing import Any

import numpy as np
import torch

from srdata.errors import OptionError
from srdata.images.picture import Picture
from srdata.models.tiles import enlarge
from srdata.pixels.axes import as_array, channels_come_last, is_tensor
from srdata.pixels.enlarger import Enlarger
from srdata.pixels.levels import Array, guess_white, to_depth, white_of

_SHAPES = (
    "an array (H, W) or (H, W, C), or a tensor (C, H, W) or (N, C, H, W), with 1 to 4 channels"
)


def enlarge_array(given: Any, network: Enlarger, white_level: float | None) -> Any:
    values, tensor = as_array(given), is_tensor(given)
    last = _channels_last(values.shape, tensor)
    white = _white(values, white_level)
    images = np.atleast_3d(values) if last else np.moveaxis(values, -3, -1)
    batch = images if images.ndim == 4 else images[None]
    large = np.stack([_enlarge_image(image, network, white) for image in batch])
    large = large if images.ndim == 4 else large[0]
    if values.ndim == 2:
        large = large[..., 0]
    large = np.ascontiguousarray(large if last else np.moveaxis(large, -1, -3))
    return torch.from_numpy(large).to(given.device, given.dtype) if tensor else large


def _channels_last(shape: tuple[int, ...], tensor: bool) -> bool:
    if len(shape) in (2, 3, 4) and 0 not in shape:
        last = len(shape) == 2 or channels_come_last(shape[-3:], tensor)
        if len(shape) == 2 or (last is not None and shape[-1 if last else -3] <= 4):
            return bool(last)
    raise OptionError(f"upscale takes {_SHAPES}, not shape {shape}.")


def _white(values: Array, white_level: float | None) -> float:
    if values.dtype.kind != "f" and values.dtype not in (np.uint8, np.uint16):
        raise OptionError(f"upscale takes uint8, uint16 or floats, not {values.dtype}. Convert it.")
    low, high = float(values.min()), float(values.max())
    usual = guess_white(high) if values.dtype.kind == "f" else white_of(values.dtype)
    white = white_level or usual
    # Resizing makes floats overshoot a little. NaN fails these comparisons.
    if not (white and -white / 4 <= low and high <= white * 1.25):
        raise OptionError(
            f"The image's values run from {low:g} to {high:g}, and must run from 0 to white. "
            "Rescale them, or pass white_level= if white is neither 1 nor 255."
        )
    return white


def _enlarge_image(image: Array, network: Enlarger, white: float) -> Array:
    """``image`` is (H, W, C), and a second or a fourth channel is alpha."""
    as_stored = image.dtype.kind == "u" and white == white_of(image.dtype)
    levels = image if as_stored else to_depth(image, white, np.float32)
    channels = image.shape[2]
    pixels = levels[..., :3] if channels >= 3 else levels[..., 0]
    large = enlarge(Picture(pixels, None if channels % 2 else levels[..., -1]), network)
    out = (
        np.atleast_3d(large.pixels)
        if large.alpha is None
        else np.dstack([large.pixels, large.alpha])
    )
    if as_stored:
        return out
    out = out.clip(0, 255) / 255.0 * np.float64(white)
    if image.dtype.kind == "u":
        out = np.floor(out + 0.5).clip(0, white_of(image.dtype))
    return np.asarray(out, image.dtype)
