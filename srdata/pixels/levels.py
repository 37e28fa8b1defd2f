"""What black and white stand for in an array, and moving values from one type to another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from srdata.base.validation import real_number
from srdata.errors import OptionError

Array: TypeAlias = NDArray[Any]

#: The stored value of white. Planes held as floats run from 0 to 255.
WHITE = {"uint8": 255, "uint16": 65535, "float32": 255}
#: Half a 16-bit level, as a share of the range. Float data may stray so far by rounding alone.
SLACK = 1 / 131070
_WHITE_BY_SIZE = {np.dtype(name).itemsize: white for name, white in WHITE.items()}
#: The values that become black and white.
Limits: TypeAlias = tuple[float, float]
# A float is kept this many times its precision away from a no-data value, since GDAL reads whatever
# is very near that value as missing.
_CLEARANCE = 16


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
    """Write float ``values`` to ``out``: rescaled, clipped and rounded. It overwrites ``values``.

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


def to_255(stored: Array, out: Array | None = None) -> Array:
    """Return stored values as float32 from 0 to 255, in ``out`` or else in a fresh array."""
    values = np.empty(stored.shape, np.float32) if out is None else out
    values[...] = stored
    if stored.itemsize == 2:
        values /= np.float32(257)
    return values


def to_float(stored: Array, white: int, out: Array | None = None) -> Array:
    """Return stored values as float32 from 0 to ``white``, which is 1 or 255.

    Going by way of 0-255 gives the same bits as reading the same pairs from a classic file.
    """
    values = to_255(stored, out)
    if white == 1:
        values /= np.float32(255)
    return values


@dataclass(frozen=True)
class Units:
    """The values that stand for black and white. Arrays are (..., C, H, W).

    ``limits`` has one (black, white) for all bands, or one for each. ``bounded`` means that no
    value can lie outside them, as with the limits of a sensor or of a type.
    """

    limits: tuple[Limits, ...]
    bounded: bool = False

    @classmethod
    def up_to(cls, white: float) -> "Units":
        return cls(((0.0, float(white)),), bounded=True)

    @property
    def lows(self) -> Array:
        return np.array([low for low, _ in self.limits])[:, None, None]

    @property
    def widths(self) -> Array:
        return np.array([high - low for low, high in self.limits])[:, None, None]

    def to_levels(self, values: Array, white: float = 255) -> Array:
        """Return ``values`` as float64 from 0 to ``white``, neither clipped nor rounded."""
        levels: Array = np.subtract(values, self.lows, dtype=np.float64)
        levels *= white / self.widths
        return levels

    def from_levels(self, levels: Array, white: float = 255) -> Array:
        """Undo ``to_levels``."""
        values: Array = np.multiply(levels, self.widths / white, dtype=np.float64)
        values += self.lows
        return values

    def __str__(self) -> str:
        """Return the limits as ``--range`` takes them, to the last digit."""
        return ",".join(f"{exactly(low)}:{exactly(high)}" for low, high in self.limits)


def exactly(value: float) -> str:
    """Return the shortest text that reads back as ``value`` in its own type."""
    return str(value).removesuffix(".0")


@dataclass(frozen=True)
class Storable:
    """The values that a file or an array can hold.

    They have the type ``dtype``, and run from ``low`` to ``high``. Unless ``step`` is 0, they lie
    a whole number of steps from ``origin``.
    """

    dtype: np.dtype[Any]
    low: float
    high: float
    step: float = 0
    origin: float = 0

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> "Storable":
        dtype = dtype.newbyteorder("=")
        if dtype.kind == "f":
            return cls(dtype, float(np.finfo(dtype).min), float(np.finfo(dtype).max))
        if dtype.kind == "b":
            return cls(dtype, 0, 1, 1)
        limits = np.iinfo(dtype)
        highest = np.floor(np.nextafter(limits.max + 1.0, 0))  # 64-bit limits round up as floats.
        return cls(dtype, float(limits.min), float(highest), 1)

    def scaled(self, slope: float, intercept: float, dtype: np.dtype[Any]) -> "Storable":
        """Return the values that these become in a file that scales and offsets them."""
        low, high = sorted(end * slope + intercept for end in (self.low, self.high))
        return Storable(dtype, low, high, self.step * abs(slope), intercept)

    def within(self, low: float, high: float) -> "Storable":
        return replace(self, low=max(self.low, low), high=min(self.high, high))

    def nearest(self, values: Array, marks: Sequence[float]) -> Array:
        """Round to storable values, halves up, avoiding the no-data values ``marks``."""
        near = values.clip(self.low, self.high)
        if (self.step, self.origin) == (1, 0):
            np.floor(np.add(near, 0.5, out=near), out=near)
        elif self.step:
            near = np.floor((near - self.origin) / self.step + 0.5) * self.step + self.origin
        for mark in marks:
            gap = self._gap(mark)
            landed = np.abs(near - mark) < gap / 2
            if landed.any():
                below, above = (self._beside(mark, way, marks) for way in (-gap, gap))
                down = (values[landed] < mark) & (below >= self.low) | (above > self.high)
                near[landed] = np.where(down, below, above)
        return near.astype(self.dtype)

    def _gap(self, mark: float) -> float:
        """Return the least distance at which a value is told apart from the no-data ``mark``."""
        floats = np.finfo(self.dtype if self.dtype.kind == "f" else np.float64)
        return max(self.step, _CLEARANCE * float(floats.eps) * abs(mark), float(floats.tiny))

    @staticmethod
    def _beside(mark: float, way: float, marks: Sequence[float]) -> float:
        value = mark + way
        return value + way if value in marks else value
