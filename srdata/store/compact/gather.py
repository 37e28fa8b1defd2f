"""Cutting a batch of patches out of stored planes."""

import os
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

from srdata.base.notices import warn
from srdata.pixels.grid import WALKS, turn_each
from srdata.pixels.levels import Array, to_255, to_unit
from srdata.store.compact.index import PatchIndex, Places
from srdata.store.compact.recycling import Recycler
from srdata.store.reader import Jitter, Pair

_NO_BITS = np.zeros(0, np.int64)


class Gatherer:
    """Cuts with NumPy until ``compile`` is called. The two paths give the same bits."""

    def __init__(self, pixels: Array, index: PatchIndex, channels: int) -> None:
        self.pixels, self.index, self.channels = pixels, index, channels
        self.lr_shape = (channels, index.grid.patch, index.grid.patch)
        self.hr_shape = (channels, index.grid.label, index.grid.label)
        self._inputs, self._labels = Recycler(self.lr_shape), Recycler(self.hr_shape)
        self._kernel: Callable[..., None] | None = None
        grid = index.grid
        geometry = np.array([grid.stride, grid.ratio, grid.border, index.reach], np.int64)
        tables = (index.starts, index.table, index.orientations, index.words, index.ranks)
        self._fixed = (pixels, *tables, WALKS, geometry)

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
        from srdata.store.compact.kernel import forget_cache, gather

        self._kernel, first = gather, np.zeros(1, np.int64)
        try:
            self(first)
        except Exception:  # A full disk or a kill can leave half a cache, which fails in many ways.
            forget_cache()
            self(first)

    def __call__(self, indices: Array, jitter: Jitter | None = None, white: int = 1) -> Pair:
        if self._kernel is None or white != 1:
            places = self.index.find(indices, jitter)
            convert = to_unit if white == 1 else to_255
            return convert(self._cut(places, False)), convert(self._cut(places, True))
        lr, hr = self._inputs.empty(len(indices)), self._labels.empty(len(indices))
        self._kernel(*self._fixed, indices, *(jitter or (_NO_BITS, False, False)), lr, hr)
        return lr, hr

    def _cut(self, places: Places, label: bool) -> Array:
        size = (self.hr_shape if label else self.lr_shape)[-1]
        upright = places._replace(orientation=np.zeros_like(places.orientation))
        first, channel, down, _ = self.index.walks(upright, label).T[..., None, None]
        starts = first + channel * np.arange(self.channels)[:, None] + down * np.arange(size)
        # Seen as one opaque item per possible row, whole rows are copied by a single lookup.
        pixels = self.pixels
        row = np.dtype((np.void, size * pixels.itemsize))
        rows: Array = np.ndarray(len(pixels) - size + 1, row, pixels, 0, pixels.strides)
        patches: Array = rows[starts].view(pixels.dtype).reshape(*starts.shape, size)
        turn_each(patches, places.orientation)
        return patches
