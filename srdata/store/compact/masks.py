"""The pixels of a plane that holes spoil, and the cells of its grid that may be served."""

from typing import Any, NamedTuple

import numpy as np

from srdata.pixels.levels import Array
from srdata.recipes.recipe import Recipe
from srdata.store import schema


class Spoilt(NamedTuple):
    """A bit for each pixel of an input plane, lowest first. Each row begins a new byte."""

    bits: Array
    width: int

    @staticmethod
    def byte_count(height: Any, width: Any) -> Any:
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
        return np.unpackbits(self.bits, axis=1, count=self.width, bitorder="little").view(bool)

    def clearance(self, y: int, x: int, side: int, most: int) -> int:
        """Return by how much, up to ``most``, a square can grow all round and stay unspoilt."""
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

    If any cell may be left out, there is a bit for each that is served: the detailed ones, or else
    the ``flat``. With holes, bits follow for the cells that a random crop must not move.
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
