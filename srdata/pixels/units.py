"""What the levels from black to white stand for, in the data's own units."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from srdata.pixels.levels import Array

#: The values that become black and white.
Limits: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class Units:
    """``limits`` has one item for all bands, or one for each. Arrays are (..., C, H, W).

    No value can lie past limits that are ``bounded``, as those of a sensor or a type are.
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
