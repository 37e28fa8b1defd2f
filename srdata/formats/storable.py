"""The values that a file or an array can hold, and bringing computed ones to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from srdata.pixels.levels import Array

_CLEARANCE = 16  # Times a float's precision. GDAL takes what is very near a mark for the mark.


@dataclass(frozen=True)
class Storable:
    """Values of ``dtype`` from ``low`` to ``high``, in any ``step``s from ``origin``."""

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
        """Return what integers stand for, in a file that multiplies them and adds to them."""
        low, high = sorted(end * slope + intercept for end in (self.low, self.high))
        return Storable(dtype, low, high, self.step * abs(slope), intercept)

    def within(self, low: float, high: float) -> "Storable":
        return replace(self, low=max(self.low, low), high=min(self.high, high))

    def nearest(self, values: Array, marks: Sequence[float]) -> Array:
        """Return the nearest values that are none of the ``marks`` of holes. Halves round up."""
        near = values.clip(self.low, self.high)
        if self.step:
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
        floats = np.finfo(self.dtype if self.dtype.kind == "f" else np.float64)
        return max(self.step, _CLEARANCE * float(floats.eps) * abs(mark), float(floats.tiny))

    @staticmethod
    def _beside(mark: float, way: float, marks: Sequence[float]) -> float:
        value = mark + way
        return value + way if value in marks else value
