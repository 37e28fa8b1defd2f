"""Noticing a value that marks missing pixels, though neither the file nor the user says so."""

import numpy as np

from srdata.errors import Unreadable
from srdata.pixels.image import Image
from srdata.pixels.levels import Array, Units, exactly

_USUAL_MARKS = (-99999, -32768, -32767, -9999, -9999.9, -999, -999.9, -999.99, -(2**31), 1 - 2**31)
_HUGE = 1e19  # Climate models use 1e20, netCDF 9.97e36, and GIS programs the largest float.
_LEAST_SHARE = 1e-3  # Of the pixels. Fewer may be hot pixels or stars that saturate.


def undeclared_holes(image: Image, units: Units | None) -> list[str]:
    """Return a note for each band whose least or greatest value looks like a mark of holes.

    Values within ``units`` are not suspected.
    A usual mark of holes is refused if it stands apart from the rest. Any other value gets a note
    if many pixels have it, and it lies further from the rest than they spread.
    """
    extremes = image.extremes()
    if extremes is None:
        return []
    ends = np.stack(extremes, axis=1)  # (C, 2)
    doubtful = np.ones(ends.shape, bool)
    if units is not None:
        limits = np.array(units.limits)
        doubtful = (ends < limits[:, :1]) | (ends > limits[:, 1:])
    notes = [_judge(image, ends[:, side], doubtful[:, side]) for side in (0, 1)]
    return list(dict.fromkeys(filter(None, notes)))


def _judge(image: Image, ends: Array, doubtful: Array) -> str | None:
    if not doubtful.any():
        return None
    shares, lows, highs = _without(image, ends)
    for band in np.flatnonzero(doubtful):
        end, low, high = float(ends[band]), float(lows[band]), float(highs[band])
        gap, spread, word = max(low - end, end - high), high - low, exactly(ends[band])
        usual = abs(end) >= _HUGE or np.float32(end) in np.array(_USUAL_MARKS, np.float32)
        if usual and (shares[band] == 1 or gap > max(spread / 20, 10)):
            raise Unreadable(
                f"holds {word}, far from any other value. If that marks missing pixels, pass "
                f"--nodata {word}. If it is a measurement, give a --range that includes it."
            )
        if 0 < spread < gap and shares[band] >= _LEAST_SHARE:
            return (
                f"has many pixels of exactly {word}, far from any other value. If they are "
                f"missing, pass --nodata {word}."
            )
    return None


def _without(image: Image, ends: Array) -> tuple[Array, Array, Array]:
    """Return each band's share of pixels that equal its end, and the extremes of the others."""
    hits, total = np.zeros(len(ends)), 0
    lows, highs = np.full(len(ends), np.inf), np.full(len(ends), -np.inf)
    for piece in image.present():
        same = piece == ends[:, None]
        hits, total = hits + np.count_nonzero(same, axis=1), total + piece.shape[1]
        lows = np.minimum(lows, np.where(same, np.inf, piece).min(axis=1))
        highs = np.maximum(highs, np.where(same, -np.inf, piece).max(axis=1))
    return hits / total, lows, highs
