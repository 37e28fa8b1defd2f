"""Enlarging a caller's array or tensor, and giving back the same kind of thing."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import torch

from srdata.base.messages import warn
from srdata.errors import OptionError, Unreadable
from srdata.formats.autorange import Survey, with_ranges
from srdata.formats.axes import Arrangement, ambiguous, settled_axes
from srdata.formats.image_file import Frames
from srdata.formats.normalize import is_measured, select_bands
from srdata.formats.options import ReadOptions
from srdata.formats.source import Source
from srdata.inference.clips import FrameToEnlarge, frame_models
from srdata.inference.upscaler import Upscaler
from srdata.models.model import Model
from srdata.pixels.arrays import as_array, channels_come_last, is_tensor
from srdata.pixels.geometry import Geometry
from srdata.pixels.image import Header, Image, planes_of
from srdata.pixels.levels import SLACK, Array, Units, guess_white, white_of
from srdata.sources.clips import Frame
from srdata.sources.ranges import require_fit_for

_SHAPES = (
    "an array (H, W) or (H, W, C), or a tensor (C, H, W) or (N, C, H, W), with 1 to 4 channels"
)


def enlarge_array(
    given: Any, upscaler: Upscaler, white_level: float | None, trained_on: Units | None
) -> Any:
    """``white_level`` is the caller's own, since a checkpoint's does not apply to 8 bits.

    ``trained_on`` is the range, if it is a checkpoint's that the caller has not vouched for.
    """
    if np.ma.is_masked(given):
        raise OptionError(
            "upscale would not see this array's mask. Pass array.filled(numpy.nan), or for "
            "integers array.filled(V) with nodata=V."
        )
    values, tensor = as_array(given), is_tensor(given)
    if values.dtype.kind not in "buif" or values.itemsize > 8:
        raise OptionError(f"upscale takes real numbers of up to 64 bits, not {values.dtype}.")
    options, plain = upscaler.options, upscaler.model.run is None
    try:
        layout = _layout(values.shape, tensor, options, any_bands=plain or options.measuring)
        frames = [planes_of(layout.as_frame(values[layout.key(i)])) for i in range(layout.count)]
        if plain or options.measuring or _needs_units(values, options):
            upscaler, images = _measurements(frames, upscaler, trained_on)
            enlarged = _in_order(images, upscaler, Upscaler.enlarge)
        else:
            white = _white(
                values, white_level or (options.white_level if values.itemsize > 1 else None)
            )
            images = [_picture(frame, white) for frame in frames]
            enlarged = _in_order(images, upscaler, Upscaler.enlarge_picture)
        dtype = values.dtype if upscaler.result_type is None else upscaler.result_type
        large, notes = _assemble(enlarged, layout, upscaler.model.scale, dtype)
    except Unreadable as error:
        raise OptionError(f"The {'tensor' if tensor else 'array'} {error}") from error
    for note in dict.fromkeys(notes):
        warn(f"The image {note}")
    if not tensor:
        return large
    return torch.from_numpy(large).to(given.device, given.dtype if dtype == values.dtype else None)


def band_count(given: Any, options: ReadOptions) -> int:
    """Return how many bands an array or a tensor has, if all are kept."""
    return _layout(tuple(given.shape), is_tensor(given), options, any_bands=True).frame_shape[2]


def _in_order(
    images: list[Image], upscaler: Upscaler, enlarge: Callable[[Upscaler, Image], Image]
) -> Iterator[Image]:
    """Enlarge each. For a network of clips, they are the frames of one."""

    def with_model(image: Image, model: Model) -> Image:
        return enlarge(replace(upscaler, model=model), image)

    frames = (
        FrameToEnlarge(Frame("", number), False, partial(with_model, image))
        for number, image in enumerate(images)
    )
    model = upscaler.model
    return map(with_model, images, frame_models(frames, model) if model.frames else repeat(model))


def _assemble(
    frames: Iterator[Image], layout: Arrangement, scale: float, dtype: np.dtype[Any]
) -> tuple[Array, list[str]]:
    """Return the enlarged ``frames`` as one array with the axes of ``layout``, and their notes."""
    height, width = Geometry.of(scale).large_size(layout.frame_shape)
    larger, notes = layout.resized(height, width, layout.count), list[str]()

    def next_frame() -> Array:
        image = next(frames)
        notes.extend(image.notes)
        return larger.as_selected(Frames.of(image).pixels(0))

    if layout.count == 1:  # It is seldom copied, since it has the input's order in memory.
        return np.ascontiguousarray(next_frame().reshape(larger.shape), dtype), notes
    large = np.empty(larger.shape, dtype)
    for index in range(layout.count):
        large[larger.key(index)] = next_frame()
    return large, notes


def _layout(
    shape: tuple[int, ...], tensor: bool, options: ReadOptions, any_bands: bool
) -> Arrangement:
    if options.axes and (axes := settled_axes(shape, options.axes)):
        return Arrangement(shape, axes)
    if len(shape) in (2, 3, 4) and 0 not in shape:
        if len(shape) == 2:
            return Arrangement(shape, "YX")
        last = channels_come_last(shape[-3:], tensor)
        may_be_frames = options.all_frames and not tensor and min(shape) > 1
        if (last is None and any_bands) or may_be_frames:
            raise ambiguous(shape)
        if last is not None and (any_bands or shape[-1 if last else -3] <= 4):
            return Arrangement(shape, ("YXC" if last else "CYX").rjust(len(shape), "Z"))
    raise OptionError(
        f"upscale takes {_SHAPES}, not shape {shape}. For more bands or for frames, pass axes=."
    )


def _needs_units(values: Array, options: ReadOptions) -> bool:
    """Whether it has holes, or a type that no picture has."""
    if values.dtype.kind == "f":
        return not (np.isfinite(values.min()) and np.isfinite(values.max()))
    return values.dtype not in (np.uint8, np.uint16) and options.white_level is not None


def _picture(frame: Array, white: float) -> Image:
    """A second or a fourth channel is alpha."""
    colours, alpha = (frame, None) if len(frame) % 2 else (frame[:-1], frame[-1])
    color = "rgb" if len(colours) == 3 else "grey"
    return Image(colours, color, Units.up_to(white), alpha=alpha, opaque=white)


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
    slack = (white or 0) * (1 / 4 if white in (1, 255) else SLACK)
    if not (white and -slack <= low and high <= white + slack):
        raise OptionError(
            f"The image's values run from {low:g} to {high:g}, and must run from 0 to white. "
            "Pass range=(low, high), or white_level= if black is 0 and white neither 1 nor 255."
        )
    return white


def _measurements(
    frames: list[Array], upscaler: Upscaler, trained_on: Units | None
) -> tuple[Upscaler, list[Image]]:
    """Return ``frames`` as images, having found from them an auto range or the white of floats."""
    options, plain = upscaler.options, upscaler.model.run is None
    stored = [Image.as_stored(frame, _header(frame, options, plain)) for frame in frames]
    selected = (select_bands(image, options) for image in stored)
    if upscaler.seeks_range or trained_on:
        surveys = list(filter(None, map(Survey.of, selected)))
        whole = Survey.joined(surveys, upscaler.range_per_band) if surveys else None
        if not trained_on:
            blank = replace(options, range=((0, 1),), auto=False, each=False)
            options = with_ranges(options, whole) if whole else blank
        elif whole:
            require_fit_for(trained_on, {Source("the image", ""): whole})
    elif frames[0].dtype.kind == "f" and not (plain or options.units):
        peak = max(image.span()[1] for image in selected)
        options = replace(options, white_level=guess_white(peak))
    return replace(upscaler, options=options), stored


def _header(frame: Array, options: ReadOptions, plain: bool) -> Header:
    """Describe an array as a file would. A range alone does not make a picture a measurement."""
    bands, height, width = frame.shape
    measured = plain or options.all_frames or options.axes is not None
    color = "rgb" if bands in (3, 4) else "grey"
    header = Header(width, height, bands, frame.dtype, color, bands in (2, 4), measured=measured)
    if not (header.has_alpha and is_measured(header, options)):
        return header
    # Among measurements, a last band is alpha only if it runs from clear to fully opaque.
    whites = (header.natural_white, *(high for _, high in options.range or ()))
    has_alpha = not plain and frame[-1].min() >= 0 and frame[-1].max() in whites
    return replace(header, has_alpha=bool(has_alpha))
