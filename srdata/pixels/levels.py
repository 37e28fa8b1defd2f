"""What counts as white in an array, and moving values from one depth to another."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from srdata.base.options import real_number
from srdata.errors import OptionError

Array: TypeAlias = NDArray[Any]

#: The stored value of white. Planes held as floats run from 0 to 255.
WHITE = {"uint8": 255, "uint16": 65535, "float32": 255}
_WHITE_BY_SIZE = {np.dtype(name).itemsize: white for name, white in WHITE.items()}


def white_of(dtype: DTypeLike) -> int:
    """Return the value of white in a plane of this type."""
    return _WHITE_BY_SIZE[np.dtype(dtype).itemsize]


def guess_white(peak: float) -> float | None:
    """Return 1 or 255 for data whose largest value is ``peak``, or None if neither is plain."""
    if peak <= 2:
        return 1.0
    return 255.0 if 16 <= peak <= 320 else None


def data_range_of(array: Array, data_range: float | None) -> float:
    """Return ``data_range`` if given, or else the value of white in a caller's ``array``."""
    if data_range is not None:
        return real_number("data_range", data_range, 1e-12)
    if array.dtype.kind == "u" and array.itemsize <= 2:
        return white_of(array.dtype)
    peak = float(array.max(initial=0))
    white = guess_white(peak)
    if white is None:
        raise OptionError(
            f"The image's values reach {peak:g}, which fits neither 0-1 nor 0-255. "
            "Pass data_range= with the value of white."
        )
    return white


def store_levels(values: Array, white: float, out: Array) -> None:
    """Write float ``values``, which are used up, to ``out``: rescaled, clipped and rounded.

    Halves round up, as in MATLAB. NumPy's own rounding would send them to the even level.
    """
    target = white_of(out.dtype)
    if target != white:
        values *= target / white
    if out.dtype.kind == "u":
        values += 0.5
    out[...] = values.clip(0, target, out=values)


def to_depth(values: Array, white: float, dtype: DTypeLike) -> Array:
    """Return ``values``, in which ``white`` is white, as a plane of type ``dtype``."""
    if values.dtype == dtype and values.dtype.kind == "u" and white == white_of(dtype):
        return values
    out = np.empty(values.shape, dtype)
    source, target = values.reshape(-1), out.reshape(-1)
    for start in range(0, source.size, 1 << 17):
        part = slice(start, start + (1 << 17))
        store_levels(source[part].astype(np.float64), white, target[part])
    return out


def to_255(stored: Array) -> Array:
    """Return stored values as fresh float32 from 0 to 255."""
    values = stored.astype(np.float32, order="C")
    if stored.itemsize == 2:
        values /= np.float32(257)
    return values


def to_unit(stored: Array) -> Array:
    """Return stored values as fresh float32 from 0 to 1.

    Going by way of 0-255 gives the same bits as reading the same pairs from a classic file.
    """
    values = to_255(stored)
    values /= np.float32(255)
    return values
