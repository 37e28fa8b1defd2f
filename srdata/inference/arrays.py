"""Enlarging a caller's array or tensor, and giving back the same kind of thing."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from srdata.base.messages import warn
from srdata.errors import OptionError
from srdata.formats.arrangement import Arrangement
from srdata.formats.autorange import range_of
from srdata.formats.axes import ambiguous, settled_axes
from srdata.formats.normalize import Picture, Values
from srdata.formats.raster import Raster, Unreadable, model_of
from srdata.formats.read import Decoder
from srdata.inference.tiles import enlarge
from srdata.inference.values import Method
from srdata.pixels.arrays import as_array, channels_come_last, is_tensor
from srdata.pixels.enlarger import Enlarger
from srdata.pixels.levels import Array, guess_white, to_depth, white_of

_SHAPES = (
    "an array (H, W) or (H, W, C), or a tensor (C, H, W) or (N, C, H, W), with 1 to 4 channels"
)
_ROWS = 64


def enlarge_array(given: Any, method: Method, white_level: float | None) -> Any:
    """``white_level`` is the caller's own. A checkpoint's does not apply to 8 bits."""
    if np.ma.is_masked(given):
        raise OptionError(
            "upscale would not see this array's mask. Pass array.filled(numpy.nan), or for "
            "integers array.filled(V) with nodata=V."
        )
    values, tensor = as_array(given), is_tensor(given)
    try:
        layout = Arrangement(values.shape, _axes(values.shape, tensor, method))
        frames = [layout.as_frame(values[layout.key(index)]) for index in range(layout.count)]
        larger = layout.enlarged(method.network.scale, layout.count)
        large = np.empty(larger.shape, values.dtype)
        outs = [larger.as_frame(large[larger.key(index)]) for index in range(layout.count)]
        if _is_measured(values, method):
            _enlarge_measured(frames, _settled(method, frames), outs)
        else:
            recorded = method.decoder.options.white_level if values.itemsize > 1 else None
            white = _white(values, white_level or recorded)
            for frame, out in zip(frames, outs, strict=True):
                _enlarge_image(frame, method.network, white, out)
    except Unreadable as error:
        raise OptionError(f"The {'tensor' if tensor else 'array'} {error}") from error
    return torch.from_numpy(large).to(given.device, given.dtype) if tensor else large


def _axes(shape: tuple[int, ...], tensor: bool, method: Method) -> str:
    wanted = method.decoder.options
    if wanted.axes and (axes := settled_axes(shape, wanted.axes)):
        return axes
    if len(shape) in (2, 3, 4) and 0 not in shape:
        if len(shape) == 2:
            return "YX"
        last, any_bands = channels_come_last(shape[-3:], tensor), wanted or method.plain
        may_be_frames = wanted.all_frames and not tensor and min(shape) > 1
        if (last is None and any_bands) or may_be_frames:
            raise ambiguous(shape)
        if last is not None and (any_bands or shape[-1 if last else -3] <= 4):
            return ("YXC" if last else "CYX").rjust(len(shape), "Z")
    raise OptionError(
        f"upscale takes {_SHAPES}, not shape {shape}. For more bands or for frames, pass axes=."
    )


def _is_measured(values: Array, method: Method) -> bool:
    kind = values.dtype.kind
    if kind not in "buif" or values.itemsize > 8:
        raise OptionError(f"upscale takes real numbers of up to 64 bits, not {values.dtype}.")
    if method.plain or method.decoder.options:
        return True
    if kind == "f":
        return not (np.isfinite(values.min()) and np.isfinite(values.max()))
    return (
        values.dtype not in (np.uint8, np.uint16) and method.decoder.options.white_level is not None
    )


def _raster(frame: Array) -> Raster:
    return Raster(frame, model_of(frame) if frame.shape[2] <= 4 else "grey", has_alpha=False)


def _settled(method: Method, frames: list[Array]) -> Method:
    """Find from all the ``frames`` an ``auto`` range, or whether floats run to 1 or to 255."""
    decoder, wanted = method.decoder, method.decoder.options
    images = (Values.of(_raster(frame), wanted) for frame in frames)
    if method.seeks_range:
        limits = range_of(images, len(frames), method.range_per_band) or ((0, 1),)
        decoder = replace(decoder, options=replace(wanted, range=limits, auto=False))
    elif frames[0].dtype.kind == "f" and not (
        method.plain or wanted.range or decoder.options.white_level
    ):
        peaks = [float(ends[1].max()) for image in images if (ends := image.extremes())]
        decoder = Decoder(replace(wanted, white_level=guess_white(max(peaks, default=0))))
    return replace(method, decoder=decoder)


def _enlarge_measured(frames: list[Array], method: Method, outs: list[Array]) -> None:
    notes = []
    for frame, out in zip(frames, outs, strict=True):
        raster = _raster(frame)
        groups, found = method.plan(raster)
        method.enlarge(raster, groups, out=out)
        notes += found
    for note in dict.fromkeys(notes):
        warn(f"The image {note}")


def _white(values: Array, white_level: float | None) -> float:
    if values.dtype.kind != "f" and values.dtype not in (np.uint8, np.uint16):
        raise OptionError(
            f"Without range=, upscale takes uint8, uint16 or floats, not {values.dtype}. "
            'Pass range="auto", or range=(low, high) with the values of black and white.'
        )
    low, high = float(values.min()), float(values.max())
    usual = guess_white(high) if values.dtype.kind == "f" else white_of(values.dtype)
    white = white_level or usual
    # Resizing makes a picture's floats overshoot a little. Measurements must not be clipped.
    slack = (white or 0) / (4 if white in (1, 255) else 131070)
    if not (white and -slack <= low and high <= white + slack):
        raise OptionError(
            f"The image's values run from {low:g} to {high:g}, and must run from 0 to white. "
            "Pass range=(low, high), or white_level= if black is 0 and white neither 1 nor 255."
        )
    return white


def _enlarge_image(image: Array, network: Enlarger, white: float, out: Array) -> None:
    """``image`` is (H, W, C), and a second or a fourth channel is alpha."""
    as_stored = image.dtype.kind == "u" and white == white_of(image.dtype)
    levels = image if as_stored else to_depth(image, white, np.float32)
    channels = image.shape[2]
    pixels = levels[..., :3] if channels >= 3 else levels[..., 0]
    large = enlarge(Picture(pixels, None if channels % 2 else levels[..., -1]), network)
    for top in range(0, len(out), _ROWS):
        rows = slice(top, top + _ROWS)
        strip = np.dstack([part[rows] for part in (large.pixels, large.alpha) if part is not None])
        if not as_stored:
            strip = strip.clip(0, 255) / 255.0 * np.float64(white)
            if image.dtype.kind == "u":
                strip = np.floor(strip + 0.5).clip(0, white_of(image.dtype))
        out[rows] = strip
