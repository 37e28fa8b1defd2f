"""Telling from its pixels that a picture was enlarged, or shows JPEG's blocks.

Both leave a regular grid in the picture, so that is what is looked for. Softness alone proves
nothing. A grid is given by its frequency, in cycles a pixel. Each measure looks along the rows of a
tile, and a finding must hold down the columns too. The thresholds were chosen on T91, and
``scripts/benchmarks/audit.py`` measures how often they are right.
"""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from srdata.pixels.color import BRIGHTNESS
from srdata.pixels.levels import Array, to_255

_TILE = 512
_LEAST_SIDE = 48
_BLOCK = 8
_LEAST_FACTOR = 1.9  # Sizes get rounded, so a factor of 2 can fall a little short.
_LEAST_CYCLES = 12  # A grid with fewer lines across a tile could be the picture's own shapes.
# How far from half a grid's frequency the spectrum is compared with its mirror image, as a share of
# that frequency. Lanczos, the sharpest usual kernel, passes little that is further out.
_MIRROR_BAND = 0.3

_LEAST_MIRRORING = 0.15
_MIRRORING_BY_BLOCKS = 0.65
_LEAST_REPEATING = 0.35
_LEAST_REPEATING_IF_BLOCKY = 0.55
_LEAST_BLOCKING = 0.25
_LEAST_PERIODICITY = 0.5


class Artifacts(NamedTuple):
    enlarged: bool = False
    blocky: bool = False
    blocking: float = 0  #: How strongly JPEG's blocks show, even if too faintly for ``blocky``.


def find_artifacts(pixels: Array) -> Artifacts:
    """Judge a grey or RGB picture by two tiles of it, so that its size does not matter."""
    if min(pixels.shape[:2]) < _LEAST_SIDE:
        return Artifacts()
    tiles = _tiles(pixels)
    sharpest = tiles[0]
    # The grid of an enlargement by s has 1/s cycles a pixel.
    grids = np.arange(
        _LEAST_CYCLES / min(sharpest.shape), 1 / _LEAST_FACTOR, 0.5 / max(sharpest.shape)
    )
    blocking = max(0, *(min(_blocking(tile), _blocking(tile.T)) for tile in tiles))
    blocky = blocking >= _LEAST_BLOCKING
    # JPEG's blocks pass for an enlargement by 8, so on their grids more proof is needed.
    of_blocks = np.abs(grids - np.round(grids * _BLOCK) / _BLOCK) <= 3 / min(sharpest.shape)
    repeating = np.where(of_blocks & blocky, _LEAST_REPEATING_IF_BLOCKY, _LEAST_REPEATING)
    mirroring = _LEAST_MIRRORING + np.where(of_blocks, blocking * _MIRRORING_BY_BLOCKS, 0)
    if _holds_both_ways(_repeating, sharpest, grids, repeating):
        # Squares within which nothing changes at all are not JPEG's, even if 8 pixels wide.
        copied_columns = 1 - np.diff(sharpest).any(axis=0).mean()
        artifacts = Artifacts(True, blocky and bool(copied_columns < 1 - 1 / _LEAST_FACTOR))
    else:
        artifacts = Artifacts(_holds_both_ways(_mirroring, sharpest, grids, mirroring), blocky)
    if any(artifacts) and _is_periodic(sharpest) and _is_periodic(sharpest.T):
        return Artifacts()
    return artifacts._replace(blocking=blocking)


def _holds_both_ways(
    measure: Callable[[Array, Array], Array], tile: Array, grids: Array, least: Array
) -> bool:
    """Tell whether some grid reaches its ``least`` both along the rows and down the columns."""
    found = measure(tile, grids) >= least
    return bool(found.any() and (measure(tile.T, grids[found]) >= least[found]).any())


def _tiles(pixels: Array) -> list[Array]:
    """Return the luma of the most detailed tile, and of a middling one, where blocks show more."""
    starts = [
        np.linspace(0, max(side - _TILE, 0), np.clip(round(side / _TILE), 1, 5), dtype=int)
        for side in pixels.shape[:2]
    ]
    tiles = [pixels[top : top + _TILE, left : left + _TILE] for top, left in product(*starts)]
    tiles.sort(key=lambda tile: -np.abs(np.diff(luma_of(tile[::16]))).mean())
    return [luma_of(tiles[place]) for place in sorted({0, len(tiles) // 2})]


def luma_of(pixels: Array) -> Array:
    values = to_255(pixels)
    return values if values.ndim == 2 else values @ np.array(BRIGHTNESS, np.float32)


def _repeating(tile: Array, grids: Array) -> Array:
    """Return, from 0 to 1, how far the tile changes only at the lines of each grid.

    That is the mark of nearest-neighbour enlargement.
    """
    changes = np.abs(np.diff(tile)).mean(axis=0)
    changes = changes * np.hanning(len(changes))
    # A few strong lines, such as a frame, lie on some grid by chance.
    lines = changes.sum() ** 2 / max(np.square(changes).sum(), 1e-6)
    spectrum = np.abs(np.fft.rfft(changes, 8 * _TILE)) / max(changes.sum(), 1e-6)
    strengths = _peak_near(grids, spectrum, 8 * _TILE, slack=8 * _TILE // len(changes))
    enough_lines = lines >= np.maximum(0.25 * grids * len(changes), 6)
    return np.where(enough_lines, strengths, 0)


def _mirroring(tile: Array, grids: Array) -> Array:
    """Return how far the spectrum is its own mirror image about half of each grid's frequency.

    Samples on a grid g have the same content at the frequencies f and g - f, and interpolation
    only dims one of them. A photograph's phases there are unrelated, however soft it is.
    """
    height, width = tile.shape
    last_grid = int(width / _LEAST_FACTOR)
    across = np.arange(1, int(last_grid / 2 * (1 + _MIRROR_BAND)) + 1)
    down = np.arange(-(height // 4), height // 4 + 1)
    spectrum = np.fft.fft(np.fft.rfft(_tapered(tile))[:, across], axis=0)[down]
    inside = np.abs(down[:, None]) / height <= across / width  # Beyond is only rounding noise.
    spectrum = spectrum.astype(np.complex64) * inside
    power = np.square(np.abs(spectrum))
    phases = spectrum / np.sqrt(power + 0.02 * power.mean(axis=0) + 1e-3)

    apart, together = across - across[:, None], across + across[:, None]
    low, high = np.nonzero((apart >= 0) & (apart <= _MIRROR_BAND * together))
    products = (phases.T @ phases[::-1])[low, high]
    real, imaginary, counts = (
        np.bincount(together[low, high], values)[: last_grid + 1]
        for values in (products.real, products.imag, inside.sum(axis=0)[low])
    )
    agreement = np.hypot(real, imaginary) / (counts + 1)
    # A few strong edges make phases agree at many frequencies, and a few phases agree by chance.
    nearby = sliding_window_view(np.pad(agreement, 8), 17)
    around = np.delete(nearby, np.s_[6:11], axis=1).max(axis=1)
    return _peak_near(
        grids, agreement - np.maximum(around, 3 / np.sqrt(counts + 1)), width, slack=1
    )


def _peak_near(grids: Array, spectrum: Array, length: int, slack: int) -> Array:
    """Return the peak near each grid. Rounded sizes make the two axes' factors differ a little."""
    peaks = sliding_window_view(np.pad(spectrum, slack), 2 * slack + 1).max(axis=1)
    return np.asarray(np.interp(grids * length, np.arange(len(peaks)), peaks))


def _tapered(tile: Array) -> Array:
    down, across = (np.hanning(side).astype(np.float32) for side in tile.shape)
    return np.asarray((tile - tile.mean()) * down[:, None] * across)


def _blocking(tile: Array) -> float:
    """Return the log of how much larger the steps are at every eighth column than between."""
    slopes = np.diff(tile)
    steps = np.abs(slopes[:, 1:-1] - (slopes[:, :-2] + slopes[:, 2:]) / 2)
    # The log damps real edges, and adding 4 levels damps steps that are too small to see.
    columns = np.log(steps + 4).mean(axis=0)
    blocks = columns[: len(columns) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    blocks = np.roll(blocks, -blocks.mean(axis=0).argmax(), axis=1)
    # A step spills into columns 1 and 7. A pattern of period 2 or 4 is as strong at 4 as at 0.
    excesses = (blocks[:, 0] - blocks[:, 2:7].mean(axis=1), blocks[:, 0] - blocks[:, 4])
    return float(min(excess.mean() - excess.std() / np.sqrt(len(excess)) for excess in excesses))


def _is_periodic(tile: Array) -> bool:
    """Tell whether the rows repeat themselves, so that their grid is the subject's own."""
    slopes = np.diff(tile)
    slopes -= slopes.mean()
    width = slopes.shape[1]
    power = np.square(np.abs(np.fft.rfft(slopes, 2 * width))).mean(axis=0)
    lags = np.arange(width // 2)
    likeness = np.fft.irfft(power)[lags] / (width - lags)
    past_the_first_peak = np.minimum.accumulate(likeness) <= 0
    return bool(likeness[past_the_first_peak].max(initial=0) >= _LEAST_PERIODICITY * likeness[0])
