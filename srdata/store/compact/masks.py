"""The masks that keep patches away from holes and from flat areas.

A *hole* is a missing pixel of a source. It *spoils* each input pixel that was made from it. A
*cell* is one position of the patch grid on a plane.
"""

from typing import Any, NamedTuple

import numpy as np

from srdata.pixels.levels import Array
from srdata.recipes.recipe import Recipe
from srdata.store import schema


class Spoilt(NamedTuple):
    """Which pixels of an input plane are spoilt: a bit each, lowest first, in whole-byte rows."""

    bits: Array
    width: int

    @staticmethod
    def byte_count(height: Any, width: Any) -> Any:
        """Return the bytes that a plane's mask takes in the file, padded to a multiple of 8."""
        return (height * ((width + 7) // 8) + 7) // 8 * 8

    @staticmethod
    def pack(mask: Array) -> Array:
        packed = np.packbits(mask, axis=1, bitorder="little").reshape(-1)
        return np.pad(packed, (0, -len(packed) % 8))

    @classmethod
    def at(cls, values: Array, height: int, width: int) -> "Spoilt":
        """Return the mask that is stored at the start of ``values``."""
        across = (width + 7) // 8
        return cls(values.view(np.uint8)[: height * across].reshape(height, across), width)

    def whole(self) -> Array:
        """Return the mask as booleans (H, W)."""
        return np.unpackbits(self.bits, axis=1, count=self.width, bitorder="little").view(bool)

    def clearance(self, y: int, x: int, side: int, most: int) -> int:
        """Return the widest unspoilt margin, up to ``most``, round the square at (y, x)."""
        top, first = max(y - most, 0), max(x - most, 0) // 8
        near = self.bits[top : y + side + most, first : (x + side + most + 7) // 8]
        if not near.any():
            return most
        rows, columns = np.nonzero(np.unpackbits(near, axis=1, bitorder="little"))
        rows, columns = rows + (top - y), columns + (8 * first - x)
        gaps = np.max([-1 - rows, rows - side, -1 - columns, columns - side], axis=0)
        return min(most, int(gaps.min()))


def cell_bits(
    recipe: Recipe, hr: Array, spoilt: Array | None, flat: bool = False
) -> tuple[bytes, int]:
    """Return a plane's part of ``kept``, and how many of its cells holes spoil.

    The first bitmap marks the cells to serve: those that are unspoilt and pass ``min_std``, or with
    ``flat``, that fail it. It is left out if the plane has no holes and there is no ``min_std``.
    With holes, a second marks the cells that lie too near one for a random crop to move them.
    """
    grid = recipe.grid
    served = grid.detailed(hr, recipe.min_std) != flat if recipe.min_std else None
    if spoilt is None or recipe.eval:
        return b"" if served is None else schema.pack_mask(served), 0
    clean = ~grid.touching(spoilt)
    bits = clean if served is None else clean & served, grid.touching(spoilt, grid.half_stride)
    return b"".join(map(schema.pack_mask, bits)), int(np.count_nonzero(~clean))


def bitmaps_of(recipe: Recipe, holed: Array) -> Array:
    """Return how many bitmaps ``cell_bits`` gives for each plane, from whether it has holes."""
    return np.where(holed & (not recipe.eval), 2, int(bool(recipe.min_std)))
