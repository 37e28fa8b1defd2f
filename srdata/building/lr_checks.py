"""Checking a given LR image against its HR image: first their sizes, and then their pixels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from srdata.formats.geotiff import offset_on_ground
from srdata.formats.image_file import Unreadable
from srdata.formats.read import blame
from srdata.formats.source import Source, Window
from srdata.pixels.alignment import (
    BLOCKS,
    NOT_THE_SAME,
    SWAPPED,
    differs_by_noise,
    has_opposite_hues,
    is_full_range,
    middles,
    misalignment,
)
from srdata.pixels.color import to_channels
from srdata.pixels.geometry import Geometry, Size, cut_to
from srdata.pixels.image import Header
from srdata.pixels.levels import Array, white_of
from srdata.pixels.resize import imresize
from srdata.recipes.recipe import Recipe
from srdata.sources.pairing import common_multiple, is_downscaled, is_enlarged

_COMPARED = 480  # HR pixels a side in which colours are compared.


def fits(lr: Size, hr: Size, scale: float, multiple: float) -> bool:
    return is_downscaled(lr, hr, scale, multiple) or is_enlarged(lr, hr, scale, multiple)


def on_shared_ground(
    sources: Sequence[Source], headers: Sequence[Header], recipe: Recipe
) -> tuple[Source, Source]:
    """Return an HR and an LR source of measurements, cut to the part that both cover.

    Two maps say where they lie. Other data is cut only if LR's last pixel reaches past HR's edge.
    """
    (hr, lr), (high, low), scale = sources, headers, int(recipe.scales[0])
    if scale != recipe.scales[0]:
        return hr, lr
    with blame(hr):
        placed = offset_on_ground(hr, lr) if high.georeferenced and low.georeferenced else None
        if placed is None or placed[0] not in (1, scale):
            overhang = [
                scale * small - large for small, large in zip(low.size, high.size, strict=True)
            ]
            if not (recipe.reading.measuring and all(abs(each) < scale for each in overhang)):
                return hr, lr
            placed = scale, 0, 0
        ratio, *offsets = placed
        firsts = [max(0, -(offset // ratio)) for offset in offsets]  # In LR pixels.
        starts = [offset + first * ratio for offset, first in zip(offsets, firsts, strict=True)]
        size = [min(low.size[a] - firsts[a], (high.size[a] - starts[a]) // ratio) for a in (0, 1)]
        if min(size) < 1:
            raise Unreadable(f"shares no ground with its LR image {lr.name}. Check the pairing.")
    if not any(offsets) and fits(low.size, high.size, scale, scale):
        return hr, lr
    large = Window(starts[0], starts[1], size[0] * ratio, size[1] * ratio)
    return replace(hr, window=large), replace(lr, window=Window(*firsts, *size))


def size_fault(lr: Size, hr: Size, name: str, recipe: Recipe, multiple: float) -> str | None:
    """Return what is wrong with the size of the LR image ``name``, or None.

    The set's HR images were cut to a multiple of ``multiple`` before LR was made from them.
    """
    scale = recipe.scales[0]
    if is_downscaled(lr, hr, scale, multiple):
        return None
    if is_enlarged(lr, hr, scale, multiple):
        if recipe.upsampled:
            return None
        return (
            f"its LR image {name} is already enlarged to its size, and --preset {recipe.preset} "
            "takes small inputs. Use --preset srcnn or vdsr, or for denoising --scale 1."
        )
    height, width = Geometry.of(scale).small_size(cut_to(hr, multiple))
    own = common_multiple([(lr, hr)], scale, fits)
    way_out = "Check --scale, and that neither image has lost a border."
    if fits(lr, hr, scale, own):
        way_out += f" It would fit if cut to a multiple of {own}, which the other pairs are not."
    return (
        f"is {hr[1]}x{hr[0]}, so at x{scale} its LR image {name} should be {width}x{height}, "
        f"not {lr[1]}x{lr[0]}. {way_out}"
    )


def content_fault(lr: Array, hr: Array, scale: float) -> tuple[str | None, bool]:
    """Return what is wrong with ``lr``, if anything, and whether it is another picture."""
    fault = _same_size_fault(lr, hr) if scale == 1 else _fault_when_small(lr, hr, scale)
    return fault, fault is not None and fault.startswith(NOT_THE_SAME)


def _fault_when_small(lr: Array, hr: Array, scale: float) -> str | None:
    if _is_upsampled(lr, hr, scale):
        height, width = cut_to(hr.shape[:2], Geometry.of(scale).hr)
        lr = imresize(lr[:height, :width], 1 / scale)
    return misalignment(hr, lr, scale)


def _is_upsampled(lr: Array, hr: Array, scale: float) -> bool:
    return len(lr) * Geometry.of(scale).ratio > len(hr)


def _same_size_fault(lr: Array, hr: Array) -> str | None:
    """Check a pair at scale 1. Both are shrunk unless tiny, or noise would hide a shift."""
    if np.array_equal(lr, hr) and np.ptp(hr, axis=(0, 1)).any():
        return "is identical to it, so there is nothing to restore. Check the pairing."
    fault = _fault_when_small(lr, hr, 3 if min(hr.shape[:2]) >= 60 else 1)
    return None if fault and fault.startswith(NOT_THE_SAME) and differs_by_noise(hr, lr) else fault


def colour_fault(lr: Array, hr: Array, scale: float) -> str | None:
    """Return what is wrong with the colours of ``lr``, or None.

    The message names no file, so that a folder of such images gives a single warning.
    """
    if hr.ndim == 2:
        return None
    geometry = Geometry.of(1 if _is_upsampled(lr, hr, scale) else scale)
    size = geometry.small_size(cut_to(hr.shape[:2], Geometry.of(scale).hr))
    most = max(geometry.small(_COMPARED), BLOCKS)
    lr, hr = middles(lr[: size[0], : size[1]], hr, geometry, most)
    truth = to_channels(hr, "y")[0]
    if has_opposite_hues(lr, hr):
        return f"its LR image has {SWAPPED}. Save the LR images again."
    # Noise that was clipped at black or white narrows the range of a grey picture, as Y does.
    clipped = scale == 1 and (lr.min() == 0 or lr.max() == white_of(lr.dtype))
    if lr.ndim == 2 and not clipped and is_full_range(lr, truth) is False:
        return (
            "its LR image holds Y alone, from 16 to 235, but is read as a grey picture from 0 to "
            "255, and so comes out too pale. Save LR in colour, or HR as Y too."
        )
    return None
