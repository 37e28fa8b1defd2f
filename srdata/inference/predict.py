"""``predict``: running a model on an image, for ``upscale``, ``evaluate`` and ``train`` alike.

This is the only place that cuts tiles, hides holes and transparency from a network, runs a Y
network on RGB, pads an input, and averages a self-ensemble.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from srdata.base.messages import count
from srdata.errors import SRDataError
from srdata.models.model import Model
from srdata.pixels.color import luma, with_luma
from srdata.pixels.geometry import Geometry
from srdata.pixels.image import Image
from srdata.pixels.levels import Array, Storable, Units
from srdata.pixels.masks import fill, is_missing, repeated
from srdata.pixels.resize import BICUBIC_REACH, bicubic
from srdata.pixels.tiling import Tile, tiles

#: A network whose reach is known gets a larger input in pieces, which gives the same result.
LARGEST_WHOLE = 1 << 19  # Pixels. The images of Set5, Set14 and BSD100 are smaller.
_PIECE = 192
#: How many pixels visible colours are spread under transparent ones.
BLEED = 4


def predict(
    image: Image,
    model: Model,
    *,
    upsampled: bool = False,
    dtype: DTypeLike | None = None,
    units: Units | None = None,
    noisy: bool = False,
    keeps_limits: bool = False,
) -> Image:
    """Return ``image`` enlarged by ``model``, in the same units, without its alpha.

    A model of one channel enlarges the Y of an "rgb" image, whose chroma comes from bicubic, and
    any other bands one by one. A model of three takes one band as grey. Each hole comes back as a
    larger hole with the same marker.

    Args:
        image: The LR image.
        model: What enlarges it. Its ``options`` say in which tiles.
        upsampled: ``image`` has been enlarged by bicubic already, for a model that takes that.
        dtype: The type of the result, if it is not that of ``image``.
        units: Those of the result, if they are not those of ``image``.
        noisy: Values past black and white are unclipped noise, which the network must see.
        keeps_limits: A band that stays above black, or below white, does so in the result too.
    """
    bands, height, width = image.data.shape
    ratio, storable = 1 if upsampled else model.scale, _storable(image, dtype)
    limits, noisy = _limits(image) if keeps_limits else None, noisy or not model.clips_inputs
    geometry = Geometry.of(ratio)
    size = geometry.large_size((height, width))
    out = np.empty_like(image.data, storable.dtype, shape=(bands, *size))
    lengths = _tiling(model, height, width, model.scale if upsampled else 1)
    side, overlap = map(geometry.in_lr_blocks, lengths)
    for tile in tiles(height, width, side, geometry.in_lr_blocks(max(overlap, BICUBIC_REACH))):
        network = partial(_run_on_tile, model, tile, overlap, ratio)
        for group in _groups(image, model):
            part = _window(image, group, tile)
            missing = _missing(image, tile, part)
            large = _enlarge(part, missing, model, ratio, network, noisy)[tile.inner(ratio)]
            if limits is not None:
                large = large.clip(*limits[:, group, None, None])
            if units is not None:
                large = _of_bands(units, group).from_levels(part.units.to_levels(large))
            place = out[group][tile.place(ratio)]
            fit = np.s_[..., : place.shape[1], : place.shape[2]]  # The last pixel may be cut off.
            place[...] = storable.nearest(large[fit], image.nodata)
            for band, holes in enumerate(missing[tile.inner(1)]):
                if holes.any():
                    markers = repeated(part.data[tile.inner(1)][band], ratio)
                    where = repeated(holes, ratio)[fit]
                    np.copyto(place[band], markers[fit], "unsafe", where=where)
    mask = None if image.mask is None else repeated(image.mask, ratio)[: size[0], : size[1]]
    return replace(image, data=out, units=units or image.units, mask=mask, alpha=None)


def _storable(image: Image, dtype: DTypeLike | None) -> Storable:
    """Return the values that the result may have."""
    storable = Storable.of(image.data.dtype if dtype is None else np.dtype(dtype))
    if dtype is None and image.header and image.header.storable:
        storable = image.header.storable
    return storable.within(*image.units.limits[0]) if image.units.bounded else storable


def _limits(image: Image) -> Array | None:
    """Return each band's black and white (2, C), or infinity where it goes past one."""
    if (extremes := image.extremes()) is None:
        return None
    lows, highs = np.array(image.units.limits).T
    kept = (
        np.where(extremes[0] >= lows, lows, -np.inf),
        np.where(extremes[1] <= highs, highs, np.inf),
    )
    return np.stack(kept)


def _tiling(model: Model, height: int, width: int, per_lr_pixel: float) -> tuple[float, float]:
    """Return the side of a tile and its overlap, in pixels of the image that is given."""
    options = model.options
    if options.tile:
        return options.tile * per_lr_pixel, options.overlap * per_lr_pixel
    if options.tile is None and model.halo and height * width > LARGEST_WHOLE:
        return _PIECE, model.halo * per_lr_pixel
    return max(height, width), 0


def _groups(image: Image, model: Model) -> list[slice]:
    """Return the bands that go through the model together."""
    bands = len(image.data)
    if model.channels == bands or (model.channels, bands) == (3, 1):
        return [slice(0, bands)]
    if model.channels != 1:
        raise SRDataError(
            f"{model.name} takes {count(model.channels, 'band')}, and the image has {bands}. "
            f"Choose {model.channels} with --bands, or use a network for {bands}."
        )
    if image.color == "rgb" and model.run is not None:
        return [slice(0, bands)]
    return [slice(band, band + 1) for band in range(bands)]


def _of_bands(units: Units, group: slice) -> Units:
    return units if len(units.limits) == 1 else replace(units, limits=units.limits[group])


def _window(image: Image, group: slice, tile: Tile) -> Image:
    mask, alpha = (a if a is None else a[tile.window[1:]] for a in (image.mask, image.alpha))
    data, units = image.data[group][tile.window], _of_bands(image.units, group)
    return replace(image, data=data, units=units, alpha=alpha, mask=mask)


def _missing(image: Image, tile: Tile, part: Image) -> Array:
    """Return which values (C, H, W) of ``part`` are holes.

    A band may have holes of its own, which it marks. Where no band marks one, it is in them all.
    """
    if part.mask is None or not part.mask.any():
        return np.zeros(part.data.shape, bool)
    unmarked = ~is_missing(image.data[tile.window], image.nodata).any(axis=0)
    return np.asarray(part.mask & (is_missing(part.data, image.nodata) | unmarked))


def _enlarge(
    image: Image,
    missing: Array,
    model: Model,
    ratio: float,
    network: Callable[[Array], Array],
    noisy: bool,
) -> Array:
    """Return one window enlarged, as float64 in its own units, with no holes."""
    values, incomplete = _filled(image.data, missing), np.asarray(missing.any(axis=0))
    if image.alpha is not None:
        _bleed(values, (image.alpha > 0) | incomplete)
    if model.run is None or incomplete.all():
        return bicubic(values, ratio)

    def enlarged(given: Array) -> Array:
        """A network sees values from black to white only, as it did in training."""
        seen = given if noisy else given.clip(0, 255)
        large = network(seen)
        if image.measured and (excess := given - seen).any():  # So that extremes survive.
            large += excess if model.upsampled else bicubic(excess, model.scale)
        return large

    levels = image.units.to_levels(values)
    if not (image.measured or noisy):
        levels.clip(0, 255, out=levels)
    takes_luma = len(levels) > model.channels
    plain = bicubic(levels, ratio) if ratio > 1 and (model.upsampled or takes_luma) else levels
    given = plain if model.upsampled else levels
    if takes_luma:
        large = with_luma(plain, luma(plain), enlarged(luma(given)))
    elif len(levels) < model.channels:
        large = enlarged(given.repeat(3, axis=0)).mean(axis=0, keepdims=True)
    else:
        large = enlarged(given)
    large = image.units.from_levels(large)
    if (missing != incomplete).any():  # The network drew on one band's made-up values for the rest.
        np.copyto(large, bicubic(values, ratio), where=repeated(incomplete, ratio))
    return large


def _filled(data: Array, missing: Array) -> Array:
    """Return float64 in which each band's holes are filled smoothly from that band."""
    if not missing.any():
        return data.astype(np.float64)
    values = np.where(missing, 0, data).astype(np.float64)
    for plane, holes in zip(values, missing, strict=True):
        if holes.any() and not holes.all():
            mean = plane[~holes].mean()  # The middle of a wide hole is filled with 0.
            plane -= mean
            fill(plane[None], holes)
            plane += mean
    return values


def _bleed(planes: Array, visible: Array) -> None:
    """Spread visible colours under transparent pixels, whose own would show as a fringe."""
    height, width = visible.shape
    for _ in range(0 if visible.all() else BLEED):
        padded = np.pad(np.concatenate([planes * visible, visible[None]]), ((0, 0), (1, 1), (1, 1)))
        near = np.sum([padded[:, y : y + height, x : x + width] for y, x in np.ndindex(3, 3)], 0)
        reached = ~visible & (near[-1] > 0)
        planes[:, reached] = near[:-1, reached] / near[-1, reached]
        visible = visible | reached


def _run_on_tile(model: Model, tile: Tile, overlap: int, ratio: float, planes: Array) -> Array:
    """Run the network on a tile's window, of which it may see only ``overlap`` around the tile.

    The window is wider than that if bicubic needs more. The extra part of the result is zero.
    """
    enlarged_by = ratio if model.upsampled else 1
    seen = planes[tile.inner(enlarged_by, overlap)]
    if seen.shape == planes.shape:
        return _ensemble(model, planes)
    height, width = map(model.geometry.covering, planes.shape[1:])
    large = np.zeros((len(planes), height, width))
    large[tile.inner(ratio, overlap)] = _ensemble(model, seen)
    return large


def _ensemble(model: Model, planes: Array) -> Array:
    """Run once, or with ``self_ensemble`` average over the eight flips and quarter turns."""
    geometry, size = model.geometry, planes.shape[1:]
    block = 1 if model.edge_to_edge else geometry.lr
    planes = _padded(planes, block)  # Before any flip, or the results would not line up.
    total = _run(model, planes, block)
    if model.options.self_ensemble:
        total += _run(model, planes[..., ::-1], block)[..., ::-1]
        for turns in (1, 2, 3):
            turned = np.rot90(planes, turns, (1, 2))
            both = _run(model, turned, block) + _run(model, turned[..., ::-1], block)[..., ::-1]
            total += np.rot90(both, -turns, (1, 2))
        total /= 8
    return total[:, : geometry.covering(size[0]), : geometry.covering(size[1])]


def _padded(planes: Array, multiple: int) -> Array:
    ends = [(0, -side % multiple) for side in planes.shape[1:]]
    return np.pad(planes, [(0, 0), *ends], "reflect") if np.any(ends) else planes


def _run(model: Model, planes: Array, block: int) -> Array:
    """Give the network levels from 0 to 255, and return float64 on the same scale."""
    assert model.run is not None
    (_, height, width), geometry = planes.shape, model.geometry
    planes = _padded(planes, math.lcm(model.options.pad_to or 1, block))
    out = model.run(np.ascontiguousarray(planes, np.float32) / np.float32(255))
    expected = (model.channels, *geometry.large_size(planes.shape[1:]))
    if out.shape != expected:
        raise SRDataError(
            f"{model.name} turned an input of {planes.shape} into {out.shape}, not {expected}. "
            "Give --pad-to N, or wrap it so that it pads its input and crops its output."
        )
    if not np.isfinite(out).all():
        way_out = "Leave out --half" if model.options.half else "Check its weights"
        raise SRDataError(f"{model.name} gave NaN or infinite values. {way_out}.")
    return out[:, : geometry.covering(height), : geometry.covering(width)].astype(np.float64) * 255
