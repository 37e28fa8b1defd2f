"""Dividing planes (C, H, W) into tiles that each bring a halo of their neighbours' pixels."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from srdata.pixels.geometry import Geometry

Cut: TypeAlias = tuple[slice, slice, slice]


class Tile(NamedTuple):
    """A square of ``side`` at (y, x). One at the far edges may reach past them."""

    y: int
    x: int
    side: int
    halo: int

    @property
    def window(self) -> Cut:
        """The slices that cut the tile and its halo from the input."""
        rows, columns = (
            slice(max(0, at - self.halo), at + self.side + self.halo) for at in (self.y, self.x)
        )
        return slice(None), rows, columns

    def inner(self, ratio: float, margin: int = 0) -> Cut:
        """Return the slices that cut the tile from its ``window`` enlarged by ``ratio``.

        They keep ``margin`` pixels of the halo.
        """
        starts = (min(at, self.halo) for at in (self.y, self.x))
        large = Geometry.of(ratio).large
        rows, columns = (
            slice(large(max(0, at - margin)), large(at + self.side + margin)) for at in starts
        )
        return slice(None), rows, columns

    def place(self, ratio: float) -> Cut:
        """Return the slices at which the tile lies in the whole input enlarged by ``ratio``."""
        large = Geometry.of(ratio).large
        rows, columns = (slice(large(at), large(at + self.side)) for at in (self.y, self.x))
        return slice(None), rows, columns


def tiles(height: int, width: int, side: int, halo: int) -> Iterator[Tile]:
    for y in range(0, height, side):
        for x in range(0, width, side):
            yield Tile(y, x, side, halo)
