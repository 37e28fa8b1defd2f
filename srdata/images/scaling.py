"""Choosing which of a raster's values are black and white, and refusing those that do not fit."""

from typing import NamedTuple

import numpy as np

from srdata.images.measuring import Measuring
from srdata.images.raster import CHANNELS, Raster, Unreadable
from srdata.images.strays import stray_notes
from srdata.images.values import Values
from srdata.pixels.levels import Array, Units, to_depth

GIVE_A_RANGE = "Pass --range auto, or --range LOW:HIGH with the values of black and white"


class Scaling(NamedTuple):
    """``darkest`` is as in ``Picture``."""

    units: Units
    notes: list[str]
    darkest: float = 0


def choose_scaling(
    raster: Raster, values: Values, deep: bool, white_level: float | None, measuring: Measuring
) -> Scaling:
    if measuring.units:
        return Scaling(measuring.units, stray_notes(values, measuring.units))
    if measuring.auto:
        return Scaling(_own_range(values), [])
    natural, adjustable = _natural_white(raster), deep and raster.white is None
    if natural not in (1, 255, 65535, raster.white) and not white_level:
        raise Unreadable(no_set_white(raster.samples.dtype.name))
    white = white_level if adjustable and white_level else natural
    if not deep:
        return Scaling(Units.up_to(white), [])
    low, peak = _checked_extremes(values, white, adjustable)
    notes = []
    if adjustable and not white_level and white == 65535 and 0 < peak < 2**14:
        bits = next(bits for bits in (8, 10, 12, 14) if peak < 2**bits)
        notes.append(
            f"is 16-bit but no value exceeds {2**bits - 1}, so it reads as very dark. "
            f"If it holds {bits}-bit data, pass --white-level {2**bits - 1}, or else --range auto."
        )
    if raster.samples.dtype.kind == "f" and 0 < peak <= 1 < white / 4:
        notes.append(f"has no value above 1, so --white-level {white:g} makes it nearly black.")
    return Scaling(Units.up_to(white), notes, low / white)


def no_set_white(dtype: str) -> str:
    sign = "unsigned" if dtype.startswith("u") else "signed"
    return (
        f"holds {sign} {dtype} data, which has no set white. {GIVE_A_RANGE}, or --white-level if "
        "black is 0."
    )


def alpha_of(raster: Raster, values: Values, units: Units, dtype: type[np.generic]) -> Array | None:
    """Return the band after the colours as levels of ``dtype``, if it is alpha."""
    channels = CHANNELS[raster.model]
    if values.samples.shape[2] == channels or raster.has_alpha is False:
        return None
    alpha, natural = values.samples[..., channels], _natural_white(raster)
    white = units.limits[0][1] if units.bounded else natural
    low, peak = float(alpha.min()), float(alpha.max())
    if not _within(low, peak, max(natural, white)):
        raise Unreadable(
            f"its alpha runs from {low:g} to {peak:g}, and not from 0 to {max(natural, white):g}. "
            "Pass --white-level with the value of white, or --color bands if it is not alpha."
        )
    # Alpha may share the colours' white level or fill its type.
    return to_depth(alpha, white if natural < peak or 1 < peak <= white else natural, dtype)


def _natural_white(raster: Raster) -> int:
    dtype = raster.samples.dtype
    return raster.white or (1 if dtype.kind in "fb" else np.iinfo(dtype).max)


def _own_range(values: Values) -> Units:
    """Until the range of the whole set is found, this serves to compare what pictures show."""
    extremes = values.extremes()
    low, high = (float(extremes[0].min()), float(extremes[1].max())) if extremes else (0, 0)
    return Units(((low, high if high > low else low + max(1, abs(low))),))


def _within(low: float, high: float, white: float) -> bool:
    slack = white / 131070  # Half a 16-bit level, for the rounding errors of float data.
    return -slack <= low and high <= white + slack


def _checked_extremes(values: Values, white: float, adjustable: bool) -> tuple[float, float]:
    extremes = values.extremes()
    low, high = (float(extremes[0].min()), float(extremes[1].max())) if extremes else (0, 0)
    if _within(low, high, white):
        return low, high
    stray_notes(values, Units.up_to(white))  # Refuses a mark of holes, which needs other advice.
    if not _within(low, 0, white):
        raise Unreadable(f"holds negative values (from {low:g} to {high:g}). {GIVE_A_RANGE}.")
    way_out = f"{GIVE_A_RANGE}, or --white-level if black is 0" if adjustable else "Save it again"
    raise Unreadable(f"holds values up to {high:g}, beyond white at {white:g}. {way_out}.")
