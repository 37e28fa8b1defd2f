"""Cutting a batch of patches out of stored planes."""

import math
import mmap
import os
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple

import numpy as np

from srdata.base.messages import warn
from srdata.pixels.grid import WALKS
from srdata.pixels.levels import Array, to_255, to_unit
from srdata.store.compact.index import PatchIndex
from srdata.store.reader import Jitter, Pair, Shape

_NO_BITS = np.zeros(0, np.int64)


# The sizes of batch, in bytes, whose memory is reused. malloc may hand a block this large back to
# the system, and faulting it in again for each batch costs more than cutting the batch does.
_SMALLEST, _LARGEST = 1 << 17, 1 << 27
_KEPT_BYTES = 1 << 27


class Gatherer:
    """Cuts with NumPy, or with the numba kernel after ``compile``. Both give the same bits."""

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
        except Exception:  # numba's cache may be half written, after a full disk or a kill.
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


class Lines(NamedTuple):
    """Patches as lines of adjacent stored pixels, which are quick to copy in any orientation.

    Each field has a value for each patch. Its first line begins at ``first``. Its channels lie
    ``by_channel`` pixels apart, and its lines ``by_line``. Once it is copied, each line is reversed
    if the patch is ``mirrored``, and then rows and columns are swapped if it is ``transposed``.
    """

    first: Array
    by_channel: Array
    by_line: Array
    mirrored: Array
    transposed: Array

    @classmethod
    def of(cls, walks: Array, size: int) -> "Lines":
        """``walks`` are as ``Reader.walks`` gives them."""
        first, by_channel, down, across = walks.T
        transposed = np.abs(across) != 1
        by_line, along = np.where(transposed, across, down), np.where(transposed, down, across)
        mirrored = along < 0
        return cls(first - mirrored * (size - 1), by_channel, by_line, mirrored, transposed)

    def cut(self, pixels: Array, shape: tuple[int, ...]) -> Array:
        """Return the lines (N, C, size, size), as they are stored."""
        channels, size, _ = shape
        first, by_channel, by_line = (values[:, None, None] for values in self[:3])
        starts: Array = (
            first + by_channel * np.arange(channels)[:, None] + by_line * np.arange(size)
        )
        # Seen as one opaque item per possible line, whole lines are copied by a single lookup.
        line = np.dtype((np.void, size * pixels.itemsize))
        every: Array = np.ndarray(len(pixels) - size + 1, line, pixels, 0, pixels.strides)
        return np.asarray(every[starts].view(pixels.dtype).reshape(*starts.shape, size))

    def turned(self, patches: Array) -> Array:
        """Mirror and transpose the ``patches`` that ``cut`` gave, in place."""
        if self.mirrored.any():
            patches[self.mirrored] = patches[self.mirrored, :, :, ::-1]
        if self.transposed.any():
            patches[self.transposed] = patches[self.transposed].swapaxes(2, 3)
        return patches


class Recycler:
    """Makes empty float32 batches of one patch ``shape``, reusing the memory of freed ones."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._bytes = shape, 4 * math.prod(shape)
        self._free: defaultdict[int, deque[mmap.mmap]] = defaultdict(deque)

    def empty(self, count: int) -> Array:
        size = count * self._bytes
        if not _SMALLEST <= size <= _LARGEST:
            return np.empty((count, *self._shape), np.float32)
        length = 1 << (size - 1).bit_length()  # Pages that are never written take no memory.
        free = self._free[length]
        try:
            block = free.pop()
        except IndexError:
            block = mmap.mmap(-1, length, access=mmap.ACCESS_COPY)  # Private, also after a fork.
        batch: Array = np.ndarray((count, *self._shape), np.float32, block)
        # Every view and tensor of `batch` keeps it alive, so this runs only when all are gone.
        weakref.finalize(batch, _keep, free, block).atexit = False
        return batch


def _keep(free: deque[mmap.mmap], block: mmap.mmap) -> None:
    """Keep a freed block for reuse, up to a limit. Threads that work ahead need several."""
    if len(free) < max(2, _KEPT_BYTES // len(block)):
        free.append(block)
