"""Running a network over a picture in overlapping tiles."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from srdata.errors import SRDataError
from srdata.formats.normalize import Picture
from srdata.pixels.color import rgb_to_y
from srdata.pixels.enlarger import Enlarger, bicubic, with_luma
from srdata.pixels.levels import Array, store_levels, white_of
from srdata.pixels.resize import imresize
from srdata.pixels.tiling import tiles

_BLEED = 4


def enlarge(picture: Picture, model: Enlarger) -> Picture:
    """Run the network on the colours, a tile at a time. Alpha is enlarged by bicubic."""
    pixels, alpha, scale = picture.pixels, picture.alpha, model.scale
    height, width = pixels.shape[:2]
    out = np.empty((height * scale, width * scale, *pixels.shape[2:]), pixels.dtype)
    source, target = (np.moveaxis(np.atleast_3d(image), 2, 0) for image in (pixels, out))
    side = model.running.tile or max(height, width)
    for piece in tiles(height, width, side, margin_of(model, alpha is not None)):
        window = source[piece.window] * (255 / white_of(pixels.dtype))
        if alpha is not None:
            _bleed(window, alpha[piece.window[1:]] > 0)
        values = _enlarge_window(window, model)
        store_levels(values[piece.inner(scale)], 255, target[piece.place(scale)])
    return Picture(out, None if alpha is None else imresize(alpha, scale), picture.profile)


def with_tiles(model: Enlarger, tile: int | None, overlap: int | None) -> Enlarger:
    """Return ``model`` set to run in these tiles, whose side by default is one that fits it."""
    if tile is None:  # An upsampled tile's memory grows with the square of the scale.
        tile = max(384 // model.scale, min(32, 1024 // model.scale)) if model.upsampled else 256
    return replace(model, running=replace(model.running, tile=tile, tile_overlap=overlap))


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Say on which source a network failed."""
    try:
        yield
    except SRDataError as error:
        raise SRDataError(f"{source}: {error}") from error


def margin_of(model: Enlarger, has_alpha: bool) -> int:
    """Never less than is known to be needed, and no more unless the network's reach is unknown."""
    needed = model.halo + 2 + _BLEED * has_alpha  # Bicubic reaches two pixels.
    if model.halo and model.running.tile_overlap is None:
        return needed
    return max(needed, model.running.overlap)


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
