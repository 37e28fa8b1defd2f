"""Reading pairs at any scale, by making each input from the HR plane as it is read.

Their grid lies on HR, and a cell has the size of the largest scale's label. A smaller label lies
anywhere in its cell, or with random crops anywhere on its plane.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from srdata.base.randomness import Draws, random_bits
from srdata.degradations.steps import Drawn, make_program, with_ending
from srdata.degradations.window import Window, mirrored_square
from srdata.pixels.geometry import Geometry, cut_to
from srdata.pixels.grid import WALKS, PatchGrid, orient
from srdata.pixels.levels import Array, to_float
from srdata.pixels.resize import BICUBIC_REACH
from srdata.recipes.planes import bicubic_input, make_planes
from srdata.recipes.recipe import Recipe
from srdata.store.compact import index
from srdata.store.compact.index import Places
from srdata.store.compact.live import LiveReader
from srdata.store.reader import Jitter, Pair, Shape

_SCALE_STREAM, _POINT_STREAM = Draws(0, 2), Draws(0, 3)  # Apart from the crop's and the chain's.


class ScaledReader(LiveReader):
    """Serves each batch at one of the recipe's scales. Its ``shapes`` are those at the largest."""

    @cached_property
    def _at(self) -> dict[float, Recipe]:
        return {scale: self.recipe.at(scale) for scale in self.recipe.scales}

    def scales(self, indices: Array, jitter: Jitter | None) -> Array:
        """A pair that is in no batch is at the scale that its index picks."""
        picks = indices if jitter is None or jitter.batch is None else jitter.batch
        return np.asarray(np.array(self.recipe.scales)[picks % len(self.recipe.scales)])

    def _recipe_of(self, indices: Array, jitter: Jitter | None) -> Recipe:
        return self._at[self.scales(indices, jitter)[0]]

    def _places(self, indices: Array, jitter: Jitter | None) -> Places:
        recipe = self._recipe_of(indices, jitter)
        geometry, block = recipe.grid.geometry, Geometry.of(recipe.scales[0]).hr
        side = geometry.large(recipe.patch_size)
        plane, y, x, turns = self._within_cells(indices, jitter, side, geometry.hr, block)
        return Places(plane, geometry.small(y), geometry.small(x), turns)

    def _within_cells(
        self, indices: Array, jitter: Jitter | None, side: Array | int, step: int, block: int
    ) -> Places:
        """Place labels of ``side`` at multiples of ``step``, on planes that are cut to blocks."""
        plane, *corner, orientation = self._index.find(indices, jitter)
        rows, bits = self._index.table[plane], self._bits(indices, jitter)
        anywhere = (rows[:, index.FIRST_WORD] == index.NONE) & bool(jitter and jitter.crop)
        axes = (index.HEIGHT, index.Y_SHIFT), (index.WIDTH, index.X_SHIFT)
        for axis, (column, shift) in enumerate(axes):
            end = rows[:, column] // block * block
            stop = np.where(anywhere, end, np.minimum(corner[axis] + self._index.grid.patch, end))
            last = (stop - side) // step
            first = np.where(anywhere, 0, np.minimum(corner[axis] // step, last))
            corner[axis] = (first + (bits >> shift & index.CROP_MASK) % (last - first + 1)) * step
        return Places(plane, corner[0], corner[1], orientation)

    def _pairs(self, indices: Array, jitter: Jitter | None, recipe: Recipe) -> Iterator[list[Pair]]:
        if recipe.chain:
            return super()._pairs(indices, jitter, recipe)
        return (
            [self._bicubic_pair(self.planes.pair(row)[1], place, recipe) for row in rows]
            for rows, place in self._samples(indices, jitter)
        )

    def _bicubic_pair(self, hr: Array, place: list[int], recipe: Recipe) -> Pair:
        """Shrink the patch with all that bicubic reads around it, which gives a build's values."""
        (scale,), grid, (*corner, turn) = recipe.scales, recipe.grid, place
        geometry, stored = Geometry.of(scale), grid.geometry
        margin = geometry.in_hr_blocks(BICUBIC_REACH * scale * (2 if recipe.upsampled else 1))
        (y, x), (height, width) = map(stored.large, corner), cut_to(hr.shape[1:], geometry.hr)
        top, left = (at % geometry.hr + margin for at in (y, x))
        side = geometry.in_hr_blocks(max(top, left) + stored.large(grid.patch)) + margin
        window = _in_range(mirrored_square(hr[:, :height, :width], y - top, x - left, side))
        if recipe.upsampled:
            lr = bicubic_input(window, recipe)
        else:
            lr = self._gather.shrunk(window, geometry.small(side), recipe.color == "rgb")
        lr = lr[:, stored.small(top) :, stored.small(left) :][:, : grid.patch, : grid.patch]
        label = window[:, top + grid.border :, left + grid.border :][:, : grid.label, : grid.label]
        return orient(lr, turn), orient(label, turn)

    def accelerate(self) -> None:
        if not self.live:
            self._gather.compile(lambda: self.batch(np.zeros(1, np.int64)))

    def whole_pairs(self) -> Iterator[tuple[int, float]]:
        rows = np.flatnonzero(self.planes.of_first_scale).tolist()
        return ((row, scale) for row in rows for scale in self.recipe.scales)

    def whole_pair(self, row: int, scale: float | None = None) -> Pair:
        self.planes.file.require_same_size()
        recipe, hr = self._at[scale or max(self.recipe.scales)], self.planes.pair(row)[1]
        pixels = hr[0] if len(hr) == 1 else np.moveaxis(hr, 0, 2)
        recipe = replace(recipe, eval=True, factors=(1,))
        (planes,), _ = make_planes(pixels, recipe, frame=self._frame(row))
        return planes.lr, planes.hr


class PointReader(ScaledReader):
    """Serves LIIF's samples, each at its own scale: an input, and some pixels of its label.

    ``batch`` returns the inputs, the pixels (N, points, C), and their coordinates and cells.
    """

    def shapes(self, index: int) -> tuple[Shape, Shape]:
        channels, patch = self.recipe.channels, self.recipe.patch_size
        return (channels, patch, patch), (self.recipe.points or 0, channels)

    def _sides(self, indices: Array, jitter: Jitter | None) -> Array:
        low, high = self.recipe.scales[0], self.recipe.scales[-1]
        share = random_bits(0, _SCALE_STREAM, self._bits(indices, jitter)) / 2.0**63
        return np.rint((low + share * (high - low)) * self.recipe.patch_size).astype(np.int64)

    def scales(self, indices: Array, jitter: Jitter | None) -> Array:
        return self._sides(indices, jitter) / self.recipe.patch_size

    def _recipe_of(self, indices: Array, jitter: Jitter | None) -> Recipe:
        return self.recipe

    def _places(self, indices: Array, jitter: Jitter | None) -> Places:
        return self._within_cells(indices, jitter, self._sides(indices, jitter), 1, 1)

    def batch(
        self, indices: Array, jitter: Jitter | None = None, white: int = 1
    ) -> tuple[Array, ...]:
        _, (count, channels) = shapes = self.shapes(0)
        sides = self._sides(indices, jitter)
        places = self._within_cells(indices, jitter, sides, 1, 1)
        lr, values = (np.empty((len(indices), *shape), np.float32) for shape in shapes)
        coord, cell = (np.empty((len(indices), count, 2), np.float32) for _ in range(2))
        keys = random_bits(0, _POINT_STREAM, self._bits(indices, jitter))
        samples = zip(*(each.tolist() for each in (*places, sides, keys)), strict=True)
        for at, (drawn, sample) in enumerate(
            zip(self._drawn(indices, jitter), samples, strict=True)
        ):
            row, y, x, turn, side, key = sample
            crop = _in_range(self.planes.pair(row)[1][:, y : y + side, x : x + side])
            small, label = self._shrunk(crop, drawn)
            to_float(orient(small, turn), white, lr[at])
            chosen = _distinct(side * side, count, key)
            coord[at, :, 0] = rows = chosen // side
            coord[at, :, 1] = columns = chosen - rows * side
            corner, down, across = (WALKS[turn].reshape(3, 2) @ (side, 1)).tolist()
            upright = rows * down + (columns * across + corner * (side - 1))
            values[at] = to_float(label.reshape(channels, -1).take(upright, axis=1), white).T
        each = sides.astype(np.float32)[:, None, None]
        coord, cell[...] = (2 * coord + 1) / each - 1, 2 / each
        return lr, values, coord, cell

    def _shrunk(self, crop: Array, drawn: list[Drawn]) -> Pair:
        """Return the input and the label, which as in LIIF are made from the crop alone."""
        recipe, side = self.recipe, crop.shape[1]
        if recipe.chain is None:
            return self._gather.shrunk(crop, recipe.patch_size, recipe.color == "rgb"), crop
        scale, steps = side / recipe.patch_size, with_ending(drawn, upsampled=False)
        size, clips = (side, side), recipe.clips_inputs
        program = make_program(steps, size, scale, shift_blocks=True, clips=clips)
        return Window(crop, program, (0, 0), (0, 0), 0).pair(PatchGrid(recipe.patch_size, 1, scale))


def _in_range(pixels: Array) -> Array:
    """Return a copy. Floats may have been stored with values past black and white."""
    return pixels.clip(0, 255) if pixels.dtype.kind == "f" else pixels.copy()


def _distinct(total: int, count: int, key: int) -> Any:
    """Return ``count`` different numbers below ``total``, which 63 random bits choose.

    Shuffling them all would take longer than the rest of a sample. So they come from a random
    stretch of one fixed shuffle, with random bits flipped, which keeps them different.
    """
    length = 1 << (total - 1).bit_length()
    start, flipped = divmod(key % length**2, length)
    some = _shuffle(length)[start : start + length]
    for stretch in (count * length // total * 9 // 8 + 16, length):
        numbers = some[:stretch] ^ flipped
        if len(numbers := numbers.compress(numbers < total)) >= count:
            break
    return numbers[:count]


@cache
def _shuffle(length: int) -> Array:
    """Return it twice over, so that a stretch may begin anywhere."""
    return np.tile(np.random.RandomState(0).permutation(length).astype(np.int32), 2)
