"""Cutting a batch of patches out of stored planes."""

import math
import mmap
import os
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from types import ModuleType
from typing import NamedTuple

import numpy as np

from srdata.base.messages import warn
from srdata.pixels.grid import WALKS
from srdata.pixels.levels import Array, to_float, white_of
from srdata.pixels.resize import integer_taps, resize
from srdata.store.compact.index import HR_OFFSET, LR_OFFSET, PatchIndex
from srdata.store.reader import Jitter, Pair, Shape

_NO_JITTER = Jitter(np.zeros(0, np.int64), crop=False, flips=False)


# The sizes of batch, in bytes, whose memory is reused. malloc may hand a block this large back to
# the system, and faulting it in again for each batch costs more than cutting the batch does.
_SMALLEST, _LARGEST = 1 << 17, 1 << 28
_KEPT_BYTES, _FEWEST_KEPT = 1 << 28, 4


class Gatherer:
    """Cuts with NumPy, or with the numba kernel after ``compile``. Both give the same bits."""

    def __init__(self, pixels: Array, index: PatchIndex, channels: int) -> None:
        self.pixels, self.index, self.channels = pixels, index, channels
        self.lr_shape = (channels, index.grid.patch, index.grid.patch)
        self.hr_shape = (channels, index.grid.label, index.grid.label)
        self._pool = BufferPool.shared()
        self._kernel: ModuleType | None = None
        grid = index.grid
        in_blocks = index.stride, index.patch, index.reach
        geometry = np.array([*in_blocks, grid.geometry.lr, grid.geometry.hr, grid.border], np.int64)
        tables = (index.starts, index.table, index.orientations, index.words, index.ranks)
        self._fixed = (*tables, WALKS, geometry)

    def compile(self, trial: Callable[[], object] | None = None) -> None:
        """Switch to the numba kernel, if it is installed, and load it before any worker forks.

        ``trial`` runs what is to be loaded, which by default is one cut.
        """
        if len(self.index) and not os.environ.get("SRDATA_NO_NUMBA"):
            try:
                self._load_kernel(trial or partial(self, np.zeros(1, np.int64)))
            except Exception as error:  # Such as a numba that does not fit this NumPy.
                self._kernel = None
                if not (isinstance(error, ImportError) and find_spec("numba") is None):
                    warn(f"numba is installed but fails ({error}), so batches are cut more slowly.")

    def _load_kernel(self, trial: Callable[[], object]) -> None:
        from srdata.store.compact import kernel

        self._kernel = kernel
        try:
            trial()
        except Exception:  # numba's cache may be half written, after a full disk or a kill.
            kernel.forget_cache()
            trial()

    def shrunk(self, square: Array, side: int, is_rgb: bool) -> Array:
        """Return a ``square`` of HR shrunk to ``side``. As in a build, RGB is rounded each pass."""
        if self._kernel is not None and is_rgb and square.dtype == np.uint8:
            taps = integer_taps(square.shape[1], side)
            small: Array = self._kernel.shrink(np.ascontiguousarray(square), *taps)
            return small
        white, rounds = white_of(square.dtype), is_rgb and square.dtype.kind == "u"
        return resize(square, None, (side, side), white, square.dtype, round_passes=rounds)

    def __call__(
        self,
        indices: Array,
        jitter: Jitter | None = None,
        white: int = 1,
        rows: tuple[Array, Array] | None = None,
    ) -> Pair:
        """Return the inputs and the labels (N, C, H, W).

        For clips, ``rows`` holds the planes (N, T) of the inputs and those of the labels. Each pair
        is cut from the same place on all of its planes, which gives (N * T, C, H, W).
        """
        lr, hr = self._find(indices, jitter)
        if rows is not None:
            firsts = self.index.planes_of(indices)
            lr = _on_planes(lr, self.index.table[:, LR_OFFSET], firsts, rows[0])
            hr = _on_planes(hr, self.index.table[:, HR_OFFSET], firsts, rows[1])
        if self._kernel is None or white != 1:
            return self._cut(lr, self.lr_shape, white), self._cut(hr, self.hr_shape, white)
        pair = (
            self._pool.empty((len(lr), *self.lr_shape)),
            self._pool.empty((len(hr), *self.hr_shape)),
        )
        self._kernel.gather(self.pixels, lr, hr, *pair)
        return pair

    def walks(self, indices: Array, jitter: Jitter | None) -> Pair:
        lr, hr = self._find(indices, jitter)
        return lr[:, :4], hr[:, :4]

    def _find(self, indices: Array, jitter: Jitter | None) -> Pair:
        """Return the walks of the inputs and of the labels. The kernel's have two more columns."""
        if self._kernel is not None:
            found: Pair = self._kernel.find(*self._fixed, indices, *(jitter or _NO_JITTER)[:3])
            return found
        places = self.index.find(indices, jitter)
        return self.index.walks(places, label=False), self.index.walks(places, label=True)

    def _cut(self, walks: Array, shape: Shape, white: int) -> Array:
        lines = Lines.of(walks[:, :4], shape[-1])
        return to_float(lines.turned(lines.cut(self.pixels, shape)), white)


def _on_planes(walks: Array, offsets: Array, firsts: Array, rows: Array) -> Array:
    """Repeat each walk for its ``rows``. Its first pixel, and any corner, move to that plane."""
    each = walks.repeat(rows.shape[1], axis=0)
    each[:, ::4] += (offsets[rows] - offsets[firsts, None]).reshape(-1, 1)
    return each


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


class BufferPool:
    """Makes empty float32 batches, reusing the memory of freed ones. Threads may share it.

    It looks for freed batches when it needs one. A finalizer could tell it sooner, but Python
    drops a Ctrl-C that arrives inside a finalizer.
    """

    _in_use: Callable[[], "BufferPool | None"] = staticmethod(lambda: None)

    def __init__(self) -> None:
        #: Each block, with a weak reference to the batch that was last made in it.
        self._blocks: deque[tuple[mmap.mmap, weakref.ref[Array]]] = deque()

    @classmethod
    def shared(cls) -> "BufferPool":
        """Return the one pool of all open files, which is freed with the last of them."""
        pool = cls._in_use() or cls()
        cls._in_use = weakref.ref(pool)
        return pool

    def empty(self, shape: tuple[int, ...]) -> Array:
        size = 4 * math.prod(shape)
        if not _SMALLEST <= size <= _LARGEST:
            return np.empty(shape, np.float32)
        length = 1 << (size - 1).bit_length()  # Pages that are never written take no memory.
        block = self._freed(length) or self._new(length)
        batch: Array = np.ndarray(shape, np.float32, block)
        # Every view and tensor of `batch` keeps it alive, so the reference dies with the last.
        self._blocks.append((block, weakref.ref(batch)))
        return batch

    def _freed(self, length: int) -> mmap.mmap | None:
        """Take out a free block. Each is popped to be looked at, so no two threads get one."""
        with suppress(IndexError):
            for _ in range(len(self._blocks)):
                block, batch = entry = self._blocks.popleft()
                if len(block) == length and batch() is None:
                    return block
                self._blocks.append(entry)
        return None

    def _new(self, length: int) -> mmap.mmap:
        """Forget old blocks to make room. One that is in use lives on with its batch."""
        kept = sum(len(block) for block, _ in self._blocks.copy())
        with suppress(IndexError):
            while kept + length > _KEPT_BYTES and len(self._blocks) >= _FEWEST_KEPT:
                kept -= len(self._blocks.popleft()[0])
        return mmap.mmap(-1, length, access=mmap.ACCESS_COPY)  # Private, also after a fork.
