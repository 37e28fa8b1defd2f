"""Working ahead of the training step: cutting batches, and reading files into the cache.

A ``Cutter`` says how to cut pairs, and how many it likes at once. ``Prefetcher`` is the one loop
that runs it. The cutters for the CPU are here, and those for a GPU are in ``gpu``.
"""

import itertools
import math
import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch

from srdata.base.memory import available_memory
from srdata.base.messages import few, format_bytes, warn
from srdata.base.parallel import PIXELS_IN_FLIGHT, Workers, usable_cores
from srdata.errors import SRDataError
from srdata.loading.collate import Sample
from srdata.loading.pairs import Pairs
from srdata.loading.sampler import rank_and_world
from srdata.pixels.levels import Array
from srdata.store.hdf5 import MappedFile
from srdata.store.reader import Jitter

Cut = TypeVar("Cut")

# A training loop is slow if it spends this many times as long on a cut as making the cut took.
_SLOW_LOOP = 4
_MOST_THREADS = 8  # With more, cutting is limited by the speed of memory.

# Batches that are cut together share their memory, so one that is kept holds this much at most.
# A small cut stays in the CPU's cache, and a large one repays the cost of waking a thread.
_VALUES_IN_A_CUT, _VALUES_ON_A_THREAD = 1 << 19, 1 << 21
# With a shuffle window, the floats that are cut ahead may take an eighth of the window's size.
_WINDOW_BYTES_PER_VALUE_AHEAD = 32

_LABEL_VALUES_IN_A_CHAIN_CUT = 1 << 22
# A chain gets a thread for every so many values in a label. On smaller labels it runs mostly
# Python code, which threads only slow down.
_LABEL_VALUES_PER_THREAD = 12_000

_WORTH_WARMING, _WARMED_AT_ONCE = 32 << 20, 8 << 20  # In bytes.
_warmed: "weakref.WeakSet[MappedFile]" = weakref.WeakSet()
_warned_of: "weakref.WeakSet[MappedFile]" = weakref.WeakSet()


@dataclass(frozen=True)
class Pace:
    """How a cutter likes to be run. A cut is whole batches, or else a part of one batch."""

    pairs: int  #: The pairs in a cut.
    threads: int = 1  #: With 1, the training loop's own thread makes each cut when it is needed.
    ahead: int = 0  #: The most cuts that threads may have begun and the loop not yet taken.
    pairs_on_a_thread: int | None = None  #: Replaces ``pairs`` for the cuts that threads make.
    #: Whether threads rest while the training loop is slow, and so leave it their cores. While it
    #: is quick, its own thread takes a turn as one of them, and so seldom has to be woken.
    rests: bool = False


class Cutter(ABC, Generic[Cut]):
    """One way to turn indices into batches."""

    on_cpu: ClassVar[bool]  #: Whether its batches are on the CPU, or already on the device.

    @abstractmethod
    def pace(self, batch_size: int) -> Pace: ...

    @abstractmethod
    def cut(self, indices: Array, draws: Jitter | None) -> Cut:
        """Cut the pairs at ``indices`` of the file. ``draws`` holds the random bits of each.

        If the pace has threads, several calls may run at once, in any order.
        """

    @abstractmethod
    def batches(self, cuts: Sequence[Cut], batch_size: int) -> Iterator[Sample]:
        """Turn one cut, or the cuts of one batch, into batches, on the training loop's thread."""


class Prefetcher:
    """Runs a cutter ahead of the training loop, and yields its batches in order."""

    def __init__(self, cutter: Cutter[Any]) -> None:
        self.cutter = cutter
        self._cut_seconds = 0.0
        self._loop_is_quick = False
        #: The threads of a finished pass wait for the next, and end when this object is freed.
        self._idle: Workers | None = None

    def batches(self, indices: Array, draws: Jitter | None, batch_size: int) -> Iterator[Sample]:
        """Yield the pairs at ``indices``. Leaving the iterator early stops its threads."""
        pace, total = self.cutter.pace(batch_size), len(indices)
        ahead = pace.ahead if pace.threads > 1 else 0
        pairs_on_a_thread = pace.pairs_on_a_thread or pace.pairs
        taken = 0

        def cut(rows: slice) -> tuple[int, Any]:
            began = time.perf_counter()
            made = self.cutter.cut(indices[rows], draws and draws.of(rows))
            self._cut_seconds = time.perf_counter() - began
            return rows.stop, made

        def take(pairs: int) -> slice:
            nonlocal taken
            start, taken = taken, min(total, _end_of_cut(taken, pairs, batch_size))
            return slice(start, taken)

        cuts = []
        begun: deque[Callable[[], tuple[int, Any]]] = deque()
        turns = itertools.cycle(range(pace.threads))
        workers, self._idle = self._idle, None
        if not (workers and workers.has_threads):
            workers = Workers(max(1, pace.threads - pace.rests))
        try:
            while taken < total or begun:
                if self._loop_is_quick or not pace.rests:
                    while taken < total and len(begun) < ahead:
                        begin = partial if pace.rests and not next(turns) else workers.begin
                        begun.append(begin(cut, take(pairs_on_a_thread)))
                end, made = begun.popleft()() if begun else cut(take(pace.pairs))
                cuts.append(made)
                if end % batch_size == 0 or end == total:
                    handed_over = time.perf_counter()
                    yield from self.cutter.batches(cuts, batch_size)
                    loop_seconds = time.perf_counter() - handed_over
                    self._loop_is_quick = loop_seconds < _SLOW_LOOP * self._cut_seconds
                    cuts = []
        except BaseException:
            workers.close()
            raise
        self._idle = workers


def _end_of_cut(start: int, pairs: int, batch_size: int) -> int:
    """A cut that is smaller than a batch never crosses into the next batch."""
    if pairs >= batch_size:
        return start + pairs
    return min(start + pairs, (start // batch_size + 1) * batch_size)


def in_whole_batches(pairs: int, batch_size: int) -> int:
    """Round ``pairs`` down to whole batches, and give at least one batch."""
    return max(1, pairs // batch_size) * batch_size


class CpuCutter(Cutter[tuple[Array, ...]]):
    """Cuts stored pairs on the CPU, several batches at a time.

    Unless ``jobs`` is given, its threads rest while the training loop is slow: a training step on
    the CPU takes far longer than a cut, and needs every core for itself.
    """

    on_cpu = True

    def __init__(self, pairs: Pairs, jobs: int | None, window_bytes: int | None = None) -> None:
        self._pairs, self._jobs, self._window_bytes = pairs, jobs, window_bytes
        self._input_values, self._label_values = map(math.prod, pairs.reader.shapes(0))
        self._threads = jobs or threads_for_cutting()

    def pace(self, batch_size: int) -> Pace:
        values, values_ahead = self._input_values + self._label_values, PIXELS_IN_FLIGHT
        if self._window_bytes:
            values_ahead = min(values_ahead, self._window_bytes // _WINDOW_BYTES_PER_VALUE_AHEAD)
        largest_cut = max(_VALUES_ON_A_THREAD, batch_size * values)
        return Pace(
            pairs=in_whole_batches(_VALUES_IN_A_CUT // values, batch_size),
            threads=self._threads,
            ahead=min(2 * self._threads, values_ahead // largest_cut),
            pairs_on_a_thread=in_whole_batches(_VALUES_ON_A_THREAD // values, batch_size),
            rests=self._jobs is None,
        )

    def cut(self, indices: Array, draws: Jitter | None) -> tuple[Array, ...]:
        return self._pairs.reader.batch(indices, draws)

    def batches(self, cuts: Sequence[tuple[Array, ...]], batch_size: int) -> Iterator[Sample]:
        whole = cuts[0] if len(cuts) == 1 else list(map(np.concatenate, zip(*cuts, strict=True)))
        rows = [slice(at, at + batch_size) for at in range(0, len(whole[0]), batch_size)]
        each = (map(torch.from_numpy, map(array.__getitem__, rows)) for array in whole)
        return zip(*each, strict=True)


class CpuChainCutter(CpuCutter):
    """Makes inputs on the CPU. That is slow, so threads share the pairs of a large batch."""

    def __init__(self, pairs: Pairs, jobs: int | None) -> None:
        super().__init__(pairs, jobs)
        if (recipe := pairs.reader.recipe) and recipe.points and recipe.chain:  # It takes a crop.
            self._label_values = recipe.channels * recipe.grid.patch**2 // 4

    def pace(self, batch_size: int) -> Pace:
        values = self._label_values
        cuts = math.ceil(batch_size / max(1, _LABEL_VALUES_IN_A_CHAIN_CUT // values))
        pairs = math.ceil(batch_size / cuts)
        helpful_threads = max(1, values // _LABEL_VALUES_PER_THREAD)
        threads = self._jobs or min(_cores_of_this_rank(), helpful_threads)
        ahead = 2 * max(cuts, threads)  # Two batches at least.
        return Pace(pairs, threads, min(ahead, PIXELS_IN_FLIGHT // (pairs * values)))


def threads_for_cutting() -> int:
    return min(_MOST_THREADS, _cores_of_this_rank())


def _cores_of_this_rank() -> int:
    """Share the cores among this machine's ranks. Without LOCAL_WORLD_SIZE, that is every rank."""
    ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE") or rank_and_world()[1])
    return max(1, usable_cores() // ranks_here)


def warm_cache(files: Sequence[MappedFile], share: float, may_warn: bool) -> None:
    """Start to read large files into the system's cache, since a disk is slow at shuffled reads.

    If they do not fit, warn instead, unless the ``share`` of their pairs that is in use does fit.
    Each file is read once at most, and warned of once at most.
    """
    size = sum(file.size for file in set(files))
    if size < _WORTH_WARMING:
        return
    if size <= (room := available_memory()):
        cold = [file for file in dict.fromkeys(files) if file not in _warmed]
        _warmed.update(cold)
        threading.Thread(target=_warm, args=(list(map(weakref.ref, cold)),), daemon=True).start()
    elif may_warn and size * share > room and not _warned_of.issuperset(files):
        _warned_of.update(files)
        warn(
            f"{few([file.path for file in files], 3)} takes {format_bytes(size)}, and only "
            f"{format_bytes(room)} of memory is free, so shuffled reads will wait for the disk. "
            'Give PatchLoader memory="4GB", or train --memory 4GB, to read through a window.'
        )


def _warm(files: list["weakref.ref[MappedFile]"]) -> None:
    """Read each file in order. The references are weak, so that a file can be closed meanwhile."""
    with suppress(SRDataError):  # The file was cut short, which the next batch will report.
        for reference in files:
            start = 0
            while (file := reference()) is not None and start < file.size:
                file.fetch(start, start + _WARMED_AT_ONCE)
                start += _WARMED_AT_ONCE
                del file
