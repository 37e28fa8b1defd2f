"""Reading pairs whose inputs a chain makes from the HR planes, afresh for each draw."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from srdata.base.randomness import Draws, random_bits
from srdata.base.validation import as_scale
from srdata.degradations.chain import draw_from
from srdata.degradations.steps import Drawn
from srdata.degradations.window import Window, pairs_of_clip
from srdata.pixels.levels import Array, to_float
from srdata.recipes.planes import frozen_pair
from srdata.recipes.recipe import Recipe
from srdata.sources.clips import Frame
from srdata.store import schema
from srdata.store.compact.gather import BufferPool
from srdata.store.compact.planes import StoredPlanes
from srdata.store.compact.reader import CompactReader
from srdata.store.reader import Jitter, Pair

_CHAIN_STREAM = Draws(0, 1)  # Keeps a chain's draws apart from the crop's and the transform's.
# A picture pushes Python out of the CPU's cache, so planning a sample just after running the last
# is several times slower than planning samples in a row. Each plan may hold a copy of its window.
_PLANNED_AT_ONCE = 16


class LiveReader(CompactReader):
    """Runs the chain for each pair. With no jitter, it draws as for seed 0 in epoch 0."""

    def __init__(
        self, planes: StoredPlanes, recipe: Recipe, kept: Array | None, flat: bool = False
    ) -> None:
        super().__init__(planes, recipe, kept, flat)
        self.live, self._pool = recipe.live, BufferPool.shared()

    def content_id(self) -> str:
        built, chain = self.planes.recipe, self.recipe.to_dict().get("chain")
        if (self.recipe.chain, self.recipe.seed) == (built.chain, built.seed):
            return self.identity
        return schema.sha256([schema.encode([self.identity, chain, self.recipe.seed])])[:32]

    def batch(
        self, indices: Array, jitter: Jitter | None = None, white: int = 1
    ) -> tuple[Array, ...]:
        recipe = self._recipe_of(indices, jitter)
        lr, hr = (self._pool.empty((len(indices), *shape)) for shape in recipe.shapes)
        for at, pairs in enumerate(self._pairs(indices, jitter, recipe)):
            inputs, labels = zip(*pairs, strict=True)
            for frames, sample in ((inputs, lr[at]), (labels[self._labelled], hr[at])):
                for frame, out in zip(frames, sample.reshape(-1, *frames[0].shape), strict=True):
                    to_float(frame, white, out)
        return lr, hr

    def _samples(self, indices: Array, jitter: Jitter | None) -> list[tuple[list[int], list[int]]]:
        """Return each sample's rows of ``planes``, one for each frame, and its place on them."""
        firsts, *places = self._places(indices, jitter)
        clips = firsts[:, None] if self._timeline is None else self._timeline.rows(firsts, jitter)
        return list(zip(clips.tolist(), np.transpose(places).tolist(), strict=True))

    def _pairs(self, indices: Array, jitter: Jitter | None, recipe: Recipe) -> Iterator[list[Pair]]:
        """Yield the pairs of each sample's frames."""
        samples = list(
            zip(self._samples(indices, jitter), self._drawn(indices, jitter), strict=True)
        )
        for start in range(0, len(samples), _PLANNED_AT_ONCE):
            plans = [
                [self._window(row, place, recipe, drawn) for row in rows]
                for (rows, place), drawn in samples[start : start + _PLANNED_AT_ONCE]
            ]
            yield from (pairs_of_clip(windows, recipe.grid) for windows in plans)

    def windows(self, indices: Array, jitter: Jitter | None) -> list[Window]:
        samples = zip(self._samples(indices, jitter), self._drawn(indices, jitter), strict=True)
        return [self._window(row, place, self.recipe, drawn) for ((row,), place), drawn in samples]

    def _window(self, row: int, place: list[int], recipe: Recipe, drawn: list[Drawn]) -> Window:
        hr, spoilt = self.planes.pair(row)[1], self.planes.spoilt(row)
        clearance = None if spoilt is None else spoilt.clearance
        scale, clips = self._scale(row, recipe), recipe.clips_inputs
        window = Window.around(hr, place, recipe.grid, scale, drawn, clearance, clips)
        window = window._replace(plain_label=recipe.plain_label)
        if self.planes.recipe.unclipped and hr.dtype.kind == "f":
            return window._replace(pixels=window.pixels.clip(0, 255))
        return window

    def whole_pair(self, row: int, scale: float | None = None) -> Pair:
        self.planes.file.require_same_size()
        hr, recipe = self.planes.pair(row)[1], self.recipe
        return frozen_pair(hr, self._scale(row, recipe), recipe, self._frame(row))[:2]

    def accelerate(self) -> None:
        """There is nothing to compile: making an input takes far longer than the cut."""

    def _frame(self, row: int) -> Frame | None:
        source = self.planes.table[row, schema.SOURCE]
        return self.clips.frames[source] if self.recipe.frames else None

    def _scale(self, row: int, recipe: Recipe) -> float:
        if len(recipe.scales) == 1:
            return recipe.scales[0]
        return as_scale(self.planes.scales(np.array([row])).item())

    def _bits(self, indices: Array, jitter: Jitter | None) -> Array:
        return random_bits(0, Draws(0), indices) if jitter is None else jitter.bits

    def _drawn(self, indices: Array, jitter: Jitter | None) -> list[list[Drawn]]:
        if self.recipe.chain is None:
            return [[] for _ in indices]
        seeds = random_bits(self.recipe.seed, _CHAIN_STREAM, self._bits(indices, jitter))
        return [draw_from(self.recipe.chain, seed) for seed in seeds.tolist()]

    def _draws(self, index: int, jitter: Jitter | None) -> list[Any]:
        return [step.plain() for step in self._drawn(np.array([index], np.int64), jitter)[0]]
