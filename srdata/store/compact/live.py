"""Reading pairs whose inputs a chain makes from the HR planes, afresh for each draw."""

from dataclasses import replace
from typing import Any

import numpy as np

from srdata.base.randomness import Draws, random_bits
from srdata.degradations.chain import Degradation, draw_from, require_channels
from srdata.degradations.steps import Drawn
from srdata.degradations.window import Window, pairs_of_clip
from srdata.errors import SRDataError
from srdata.pixels.levels import Array, to_255, to_unit
from srdata.recipes.planes import frozen_pair
from srdata.store import schema
from srdata.store.compact.reader import CompactReader
from srdata.store.reader import Jitter, Pair, Reader

_CHAIN_STREAM = Draws(0, 1)  # Keeps a chain's draws apart from the crop's and the transform's.


class LiveReader(CompactReader):
    """Runs the chain for each pair. With no jitter, it draws as for seed 0 in epoch 0."""

    live = True

    def content_id(self) -> str:
        built, chain = self.planes.recipe, self.recipe.to_dict()["chain"]
        if (self.recipe.chain, self.recipe.seed) == (built.chain, built.seed):
            return self.identity
        return schema.sha256([schema.encode([self.identity, chain, self.recipe.seed])])[:32]

    def batch(self, indices: Array, jitter: Jitter | None = None, white: int = 1) -> Pair:
        lr, hr = (np.empty((len(indices), *shape), np.float32) for shape in self.shapes(0))
        convert = to_unit if white == 1 else to_255
        if self._timeline is None:
            for row, window in enumerate(self.windows(indices, jitter)):
                lr[row], hr[row] = map(convert, window.pair(self.recipe.grid))
            return lr, hr
        firsts, *places = self._index.find(indices, jitter)
        clips, drawn = self._timeline.rows(firsts, jitter).tolist(), self._drawn(indices, jitter)
        for at, place in enumerate(np.transpose(places).tolist()):
            windows = [self._window(row, place, drawn[at]) for row in clips[at]]
            inputs, labels = zip(*pairs_of_clip(windows, self.recipe.grid), strict=True)
            lr[at], hr[at] = convert(np.stack(inputs)), convert(np.stack(labels[self._labelled]))
        return lr, hr

    def windows(self, indices: Array, jitter: Jitter | None) -> list[Window]:
        rows, *places = (values.tolist() for values in self._index.find(indices, jitter))
        return [
            self._window(row, place, drawn)
            for row, drawn, *place in zip(rows, self._drawn(indices, jitter), *places, strict=True)
        ]

    def _window(self, row: int, place: list[int], drawn: list[Drawn]) -> Window:
        hr, spoilt = self.planes.pair(row)[1], self.planes.spoilt(row)
        clearance = None if spoilt is None else spoilt.clearance
        grid, clips = self.recipe.grid, self.recipe.clips_inputs
        window = Window.around(hr, place, grid, self._scale(row), drawn, clearance, clips)
        window = window._replace(plain_label=self.recipe.plain_label)
        if self.planes.recipe.unclipped and hr.dtype.kind == "f":
            return window._replace(pixels=window.pixels.clip(0, 255))
        return window

    def whole_pair(self, row: int) -> Pair:
        self.planes.file.require_same_size()
        source = self.planes.table[row, schema.SOURCE]
        frame = self.clips.frames[source] if self.recipe.frames else None
        return frozen_pair(self.planes.pair(row)[1], self._scale(row), self.recipe, frame)[:2]

    def accelerate(self) -> None:
        """There is nothing to compile: the chain takes far longer than the cut."""

    def _scale(self, row: int) -> int:
        return int(self.planes.table[row, schema.SCALE])

    def _drawn(self, indices: Array, jitter: Jitter | None) -> list[list[Drawn]]:
        assert self.recipe.chain is not None
        bits = random_bits(0, Draws(0), indices) if jitter is None else jitter.bits
        seeds = random_bits(self.recipe.seed, _CHAIN_STREAM, bits)
        return [draw_from(self.recipe.chain, seed) for seed in seeds.tolist()]

    def _draws(self, index: int, jitter: Jitter | None) -> list[Any]:
        return [step.plain() for step in self._drawn(np.array([index], np.int64), jitter)[0]]


def with_chain(reader: Reader, chain: Degradation | None, seed: int | None = None) -> Reader:
    """Return a reader of the same HR patches, whose inputs ``chain`` makes with ``seed``."""
    if reader.planes is None:
        raise reader.needs_planes("a chain to degrade")
    built = reader.planes.recipe
    if built.eval:
        raise SRDataError(
            f"{reader.path} holds whole images, whose inputs are fixed. "
            "Build it again with `srdata prepare --eval --degrade`."
        )
    if chain:
        require_channels(chain, built.channels)
    recipe = replace(built, blur=None, noise=None, jpeg=None, paired=False)
    recipe = replace(recipe, chain=chain or built.chain, seed=built.seed if seed is None else seed)
    if recipe.chain != built.chain:
        recipe = replace(recipe, denoising=recipe.can_be_denoising, unclipped=built.reading.ranged)
    return LiveReader(reader.planes, recipe, reader.planes.kept)
