"""Running a network over a picture in overlapping tiles."""

import numpy as np

from srdata.images.picture import Picture
from srdata.pixels.color import rgb_to_y
from srdata.pixels.enlarger import Enlarger, bicubic, with_luma
from srdata.pixels.levels import Array, store_levels, white_of
from srdata.pixels.tiling import tiles

_BLEED = 4


def enlarge(picture: Picture, model: Enlarger, tile: int) -> Array:
    """Return a grey or RGB picture enlarged in tiles of ``tile`` pixels, or whole if that is 0."""
    pixels, alpha, scale = picture.pixels, picture.alpha, model.scale
    height, width = pixels.shape[:2]
    out = np.empty((height * scale, width * scale, *pixels.shape[2:]), pixels.dtype)
    source, target = (np.moveaxis(np.atleast_3d(image), 2, 0) for image in (pixels, out))
    tile, halo = tile or max(height, width), model.halo + 2  # Bicubic reaches two pixels.
    halo += 0 if alpha is None else _BLEED
    for piece in tiles(height, width, tile, halo):
        window = source[piece.window] * (255 / white_of(pixels.dtype))
        if alpha is not None:
            _bleed(window, alpha[piece.window[1:]] > 0)
        values = _enlarge_window(window, model)
        store_levels(values[piece.inner(scale)], 255, target[piece.place(scale)])
    return out


def _bleed(planes: Array, visible: Array) -> None:
    """Spread visible colours under transparent pixels, whose own would show as a fringe."""
    height, width = visible.shape
    for _ in range(0 if visible.all() else _BLEED):
        padded = np.pad(np.concatenate([planes * visible, visible[None]]), ((0, 0), (1, 1), (1, 1)))
        near = np.sum([padded[:, y : y + height, x : x + width] for y, x in np.ndindex(3, 3)], 0)
        reached = ~visible & (near[-1] > 0)
        planes[:, reached] = near[:-1, reached] / near[-1, reached]
        visible = visible | reached


def _enlarge_window(planes: Array, model: Enlarger) -> Array:
    if len(planes) == model.channels:
        return model.from_small(planes)
    if len(planes) == 1:
        return np.asarray(model.from_small(planes.repeat(3, axis=0)).mean(axis=0, keepdims=True))
    rgb = bicubic(planes, model.scale)
    small, plain = (rgb_to_y(np.moveaxis(p, 0, 2), data_range=255)[None] for p in (planes, rgb))
    return with_luma(rgb, plain, model(plain.clip(0, 255) if model.upsampled else small))
