"""Reading pairs whose inputs a chain makes from the HR planes, afresh for each draw."""

from typing import Any

import numpy as np

from srdata.base.randomness import Draws, random_bits
from srdata.base.validation import as_scale
from srdata.degradations.chain import draw_from
from srdata.degradations.steps import Drawn
from srdata.degradations.window import Window, pairs_of_clip
from srdata.pixels.levels import Array, to_255, to_unit
from srdata.recipes.planes import frozen_pair
from srdata.recipes.recipe import Recipe
from srdata.sources.clips import Frame
from srdata.store import schema
from srdata.store.compact.index import Places
from srdata.store.compact.planes import StoredPlanes
from srdata.store.compact.reader import CompactReader
from srdata.store.reader import Jitter, Pair

_CHAIN_STREAM = Draws(0, 1)  # Keeps a chain's draws apart from the crop's and the transform's.


class LiveReader(CompactReader):
    """Runs the chain for each pair. With no jitter, it draws as for seed 0 in epoch 0."""

    def __init__(
        self, planes: StoredPlanes, recipe: Recipe, kept: Array | None, flat: bool = False
    ) -> None:
        super().__init__(planes, recipe, kept, flat)
        self.live = recipe.live

    def content_id(self) -> str:
        built, chain = self.planes.recipe, self.recipe.to_dict().get("chain")
        if (self.recipe.chain, self.recipe.seed) == (built.chain, built.seed):
            return self.identity
        return schema.sha256([schema.encode([self.identity, chain, self.recipe.seed])])[:32]

    def batch(
        self, indices: Array, jitter: Jitter | None = None, white: int = 1
    ) -> tuple[Array, ...]:
        recipe, convert = self._recipe_of(indices, jitter), to_unit if white == 1 else to_255
        lr, hr = (np.empty((len(indices), *shape), np.float32) for shape in recipe.shapes)
        firsts, *places = self._places(indices, jitter)
        clips = firsts[:, None] if self._timeline is None else self._timeline.rows(firsts, jitter)
        drawn = self._drawn(indices, jitter)
        for at, place in enumerate(np.transpose(places).tolist()):
            pairs = self._pairs(clips[at].tolist(), place, recipe, drawn[at])
            inputs, labels = zip(*pairs, strict=True)
            for frames, sample in ((inputs, lr[at]), (labels[self._labelled], hr[at])):
                for frame, out in zip(frames, sample.reshape(-1, *frames[0].shape), strict=True):
                    convert(frame, out)
        return lr, hr

    def _recipe_of(self, indices: Array, jitter: Jitter | None) -> Recipe:
        """Return the recipe by which one batch is made."""
        return self.recipe

    def _places(self, indices: Array, jitter: Jitter | None) -> Places:
        return self._index.find(indices, jitter)

    def _pairs(
        self, rows: list[int], place: list[int], recipe: Recipe, drawn: list[Drawn]
    ) -> list[Pair]:
        """Return the pair at one place on each of a sample's planes."""
        return pairs_of_clip([self._window(row, place, recipe, drawn) for row in rows], recipe.grid)

    def windows(self, indices: Array, jitter: Jitter | None) -> list[Window]:
        rows, *places = (values.tolist() for values in self._places(indices, jitter))
        return [
            self._window(row, place, self.recipe, drawn)
            for row, drawn, *place in zip(rows, self._drawn(indices, jitter), *places, strict=True)
        ]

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
