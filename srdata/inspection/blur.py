"""Telling from its pixels that a picture is out of focus or shaken.

It is judged by its sharpest edges, so a sharp subject on a soft background passes. An edge's
steepness is its slope as a share of the contrast around it. Shake flattens the slopes along one
direction, and defocus along all. The thresholds were chosen on T91 and four shaken photographs.
``scripts/benchmarks/audit.py`` measures how often they are right.
"""

from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from srdata.inspection.artifacts import luma_of
from srdata.pixels.levels import Array

_TILE, _MOST_TILES, _LEAST_SIDE = 128, 24, 48
_BLOCK = 8  # Contrast is measured over three of these each way.
_REDUCTION = 4
_ANGLES = np.arange(16) * np.pi / 16
_DIRECTIONS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32).T
_FEW_PIXELS = 24  # So many may be steeper than the rest by chance, or be hot pixels.
_FAINT = 12  # In levels. It is added to each contrast, so that faint edges count for little.
_MOST_STEEPNESS = 0.19  # A sharp edge has about 0.35.
# Reducing a blurred picture makes its edges steeper. It does not help one that has none.
_LEAST_GAIN = 1.7
# Real shake leaves sharp traces of highlights, so less will do if one direction stands out.
_MOST_IF_SHAKEN, _GAIN_IF_SHAKEN, _UNEVEN = 0.21, 1.4, 1.28
_NOWHERE_SHARP = 1.07  # A small sharp subject may lack edges in one direction, too.
_LEAST_EDGES = 0.05  # Stripes and gradients have none along one direction, and are not judged.


def is_blurry(pixels: Array) -> bool:
    """Judge a grey or RGB picture."""
    if min(pixels.shape[:2]) < _LEAST_SIDE:
        return False
    full, reduced = [], []
    for tile in _most_detailed_tiles(pixels):
        blocks = tile.reshape(len(tile) // _BLOCK, _BLOCK, -1, _BLOCK)
        highs, lows = (
            pick(sliding_window_view(np.pad(pick(blocks, (1, 3)), 1, "edge"), (3, 3)), (2, 3))
            for pick in (np.max, np.min)
        )
        contrast = highs - lows + _FAINT
        small = tile.reshape(len(tile) // _REDUCTION, _REDUCTION, -1, _REDUCTION).mean(axis=(1, 3))
        full.append(_steepest(tile, contrast, _FEW_PIXELS, _noise(tile)))
        reduced.append(_steepest(small, contrast, _FEW_PIXELS // _REDUCTION, 0))
    before, after = (np.sort(np.hstack(each))[:, -each[0].shape[1]] for each in (full, reduced))
    if after.min() < _LEAST_EDGES:
        return False
    gains = after / before.clip(1e-3)
    soft = (before < _MOST_STEEPNESS) & (gains > _LEAST_GAIN)
    shaken = (before < _MOST_IF_SHAKEN) & (gains > max(_GAIN_IF_SHAKEN, _UNEVEN * gains.min()))
    return bool(soft.any() or (shaken.any() and gains.min() > _NOWHERE_SHARP))


def _most_detailed_tiles(pixels: Array) -> list[Array]:
    height, width = (min(_TILE, side // _BLOCK * _BLOCK) for side in pixels.shape[:2])
    starts = [
        np.linspace(0, side - length, -(-side // length), dtype=int)
        for side, length in zip(pixels.shape, (height, width), strict=False)
    ]
    tiles = [pixels[top : top + height, left : left + width] for top, left in product(*starts)]
    tiles.sort(key=lambda tile: -np.square(np.diff(luma_of(tile[::8]), 2)).mean())
    return [luma_of(tile) for tile in tiles[:_MOST_TILES]]


def _steepest(tile: Array, contrast: Array, count: int, noise: float) -> Array:
    """Return the ``count`` greatest steepnesses along each direction, less what ``noise`` adds."""
    across, down = tile[:, 2:] - tile[:, :-2], (tile[2:] - tile[:-2]).T
    # Scharr's weights give a slope that is the same at any angle.
    across, down = ((3 * (d[2:] + d[:-2]) + 10 * d[1:-1]) / 32 for d in (across, down))
    side = len(tile) // len(contrast)
    around = contrast.repeat(side, 0).repeat(side, 1)[1:-1, 1:-1].ravel()
    slopes = np.abs(_DIRECTIONS @ np.array([across.ravel(), down.T.ravel()]))
    return np.partition((slopes - noise) / around, -count)[:, -count:]


def _noise(tile: Array) -> float:
    """Return the deviation of its noise, from second differences both ways (Immerkær 1996)."""
    return float(np.median(np.abs(np.diff(np.diff(tile, 2), 2, axis=0)))) / 6 / 0.6745
