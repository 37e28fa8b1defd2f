"""Cutting a batch of patches out of stored planes."""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from srdata.base.messages import warn
from srdata.pixels.grid import WALKS
from srdata.pixels.levels import Array, to_255, to_unit
from srdata.store.compact.index import PatchIndex
from srdata.store.compact.lines import Lines
from srdata.store.compact.recycling import Recycler
from srdata.store.reader import Jitter, Pair, Shape

_NO_BITS = np.zeros(0, np.int64)


class Gatherer:
    """Cuts with NumPy until ``compile`` is called. The two paths give the same bits."""

    def __init__(self, pixels: Array, index: PatchIndex, channels: int) -> None:
        self.pixels, self.index, self.channels = pixels, index, channels
        self.lr_shape = (channels, index.grid.patch, index.grid.patch)
        self.hr_shape = (channels, index.grid.label, index.grid.label)
        self._inputs, self._labels = Recycler(self.lr_shape), Recycler(self.hr_shape)
        self._kernel: ModuleType | None = None
        grid = index.grid
        geometry = np.array(
            [grid.stride, grid.ratio, grid.border, grid.half_stride, grid.patch], np.int64
        )
        tables = (index.starts, index.table, index.orientations, index.words, index.ranks)
        self._fixed = (*tables, WALKS, geometry)

    def compile(self) -> None:
        """Switch to the numba kernel, if it is installed, and load it before any worker forks."""
        if len(self.index) and not os.environ.get("SRDATA_NO_NUMBA"):
            try:
                self._load_kernel()
            except Exception as error:  # Such as a numba that does not fit this NumPy.
                self._kernel = None
                if not (isinstance(error, ImportError) and find_spec("numba") is None):
                    warn(f"numba is installed but fails ({error}), so batches are cut more slowly.")

    def _load_kernel(self) -> None:
        from srdata.store.compact import kernel

        self._kernel, first = kernel, np.zeros(1, np.int64)
        try:
            self(first)
        except Exception:  # A full disk or a kill can leave half a cache, which fails in many ways.
            kernel.forget_cache()
            self(first)

    def __call__(self, indices: Array, jitter: Jitter | None = None, white: int = 1) -> Pair:
        if self._kernel is None or white != 1:
            convert = to_unit if white == 1 else to_255
            lr, hr = (convert(self._cut(*side)) for side in self._sides(indices, jitter))
            return lr, hr
        lr, hr = self._inputs.empty(len(indices)), self._labels.empty(len(indices))
        self._kernel.gather(self.pixels, self._find(self._kernel, indices, jitter), lr, hr)
        return lr, hr

    def walks(self, indices: Array, jitter: Jitter | None) -> Pair:
        if self._kernel is not None:
            found = self._find(self._kernel, indices, jitter)
            return found[:, 0, :4], found[:, 1, :4]
        places = self.index.find(indices, jitter)
        return self.index.walks(places, label=False), self.index.walks(places, label=True)

    def _find(self, kernel: ModuleType, indices: Array, jitter: Jitter | None) -> Array:
        found: Array = kernel.find(*self._fixed, indices, *(jitter or (_NO_BITS, False, False)))
        return found

    def _sides(self, indices: Array, jitter: Jitter | None) -> Iterator[tuple[Array, Shape]]:
        return zip(self.walks(indices, jitter), (self.lr_shape, self.hr_shape), strict=True)

    def _cut(self, walks: Array, shape: Shape) -> Array:
        lines = Lines.of(walks, shape[-1])
        return lines.turned(lines.cut(self.pixels, shape))
