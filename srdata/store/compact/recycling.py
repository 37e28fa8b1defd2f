"""Reusing the memory of batches that nothing refers to any more."""

import math
import mmap
import weakref
from collections import defaultdict, deque

import numpy as np

from srdata.pixels.levels import Array

# From here malloc may hand freed memory back to the system, and faulting it in again for each batch
# costs more than cutting the batch does.
_SMALLEST, _LARGEST = 1 << 17, 1 << 27
_KEPT_BYTES = 1 << 27


class Recycler:
    """Makes uninitialised float32 batches of patches of one ``shape``."""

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
        # The block is no array, so every view and tensor keeps `batch` itself alive.
        weakref.finalize(batch, _keep, free, block).atexit = False
        return batch


def _keep(free: deque[mmap.mmap], block: mmap.mmap) -> None:
    """Threads that work ahead need several blocks, but a freed list of batches must not stay."""
    if len(free) < max(2, _KEPT_BYTES // len(block)):
        free.append(block)
