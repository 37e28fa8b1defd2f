"""Cutting batches and reading files ahead of the training step."""

import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice

import numpy as np
import torch

from srdata.base.memory import available_memory
from srdata.base.messages import few, format_bytes, warn
from srdata.base.parallel import PIXELS_IN_FLIGHT, Workers, ordered_map, usable_cores
from srdata.errors import SRDataError
from srdata.loading.collate import Sample
from srdata.loading.pairs import Pairs
from srdata.loading.sampler import rank_and_world
from srdata.pixels.levels import Array
from srdata.store.hdf5 import MappedFile
from srdata.store.reader import Jitter, Pair

# Batches that are cut together share their memory, so one that is kept holds this much at most.
# A small cut stays in the CPU's cache, and a large one repays the cost of waking a thread.
_VALUES_IN_A_CUT, _VALUES_ON_A_THREAD = 1 << 19, 1 << 21
_BYTES_FOR_A_VALUE = 32  # Of a window, so that floats cut ahead take an eighth as much again.
_SLOW_READER = 4  # It takes this many times as long over a batch as cutting one does.
_MOST_CUTTERS = 8  # Beyond this, memory is the limit.
_VALUES_IN_A_TASK = 1 << 19
_VALUES_FOR_A_THREAD = 12_000  # Smaller labels are mostly Python's work, which threads only slow.
_WORTH_WARMING, _WARMED_AT_ONCE = 32 << 20, 8 << 20
_warmed: "weakref.WeakSet[MappedFile]" = weakref.WeakSet()
_advised: "weakref.WeakSet[MappedFile]" = weakref.WeakSet()


class OnCpu:
    """Unless ``jobs`` is given, threads work only while the batches' reader is waiting for them.

    A training step on the CPU takes far longer than a cut, and needs every core for itself.
    """

    def __init__(self, pairs: Pairs, jobs: int | None, memory: int | None) -> None:
        self._values_ahead = min(
            PIXELS_IN_FLIGHT, memory // _BYTES_FOR_A_VALUE if memory else math.inf
        )
        self._pairs, self._always = pairs, jobs is not None
        self._jobs = jobs or threads_for_cutting()
        self._values = sum(map(math.prod, pairs.reader.shapes(0)))
        self._cut_seconds, self._wanted = 0.0, self._always

    def batches(self, in_file: Array, jitter: Jitter | None, size: int) -> Iterator[Sample]:
        as_tensor = torch.from_numpy
        for lr, hr in self._cuts(in_file, jitter, size):
            for start in range(0, len(lr), size):
                yield as_tensor(lr[start : start + size]), as_tensor(hr[start : start + size])

    def _cuts(self, in_file: Array, jitter: Jitter | None, size: int) -> Iterator[Pair]:
        taken = 0

        def cut(rows: slice) -> Pair:
            began = time.perf_counter()
            pair = self._pairs.reader.batch(in_file[rows], jitter and jitter.of(rows))
            self._cut_seconds = time.perf_counter() - began
            return pair

        def take(values: int) -> slice:
            nonlocal taken
            start, taken = taken, taken + max(1, values // (size * self._values)) * size
            return slice(start, taken)

        largest = max(_VALUES_ON_A_THREAD, size * self._values)
        ahead = min(2 * self._jobs, int(self._values_ahead) // largest) if self._jobs > 1 else 0
        begun: deque[Callable[[], Pair]] = deque()
        pool = Workers(self._jobs)
        try:
            while taken < len(in_file) or begun:
                while self._wanted and taken < len(in_file) and len(begun) < ahead:
                    begun.append(pool.begin(cut, take(_VALUES_ON_A_THREAD)))
                pair = begun.popleft()() if begun else cut(take(_VALUES_IN_A_CUT))
                handed_over = time.perf_counter()
                yield pair
                away = time.perf_counter() - handed_over
                self._wanted = self._always or away < _SLOW_READER * self._cut_seconds
        finally:
            pool.close()


def cores_of_this_rank() -> int:
    """A launcher that does not say how many ranks are on this machine is taken to have them all."""
    here = int(os.environ.get("LOCAL_WORLD_SIZE") or rank_and_world()[1])
    return max(1, usable_cores() // here)


def threads_for_cutting() -> int:
    return min(_MOST_CUTTERS, cores_of_this_rank())


class OnThreads:
    """Threads take a few pairs each, and work a batch or two ahead of the training step."""

    def __init__(self, pairs: Pairs, jobs: int | None) -> None:
        self._pairs, self._jobs = pairs, jobs

    def batches(self, in_file: Array, jitter: Jitter | None, size: int) -> Iterator[Sample]:
        assert jitter is not None
        values = math.prod(self._pairs.reader.shapes(0)[1])
        step = min(size, max(1, _VALUES_IN_A_TASK // values))
        lengths = [min(size, len(in_file) - start) for start in range(0, len(in_file), size)]
        tasks = (
            slice(number * size + start, number * size + min(start + step, length))
            for number, length in enumerate(lengths)
            for start in range(0, length, step)
        )

        def make(rows: slice) -> Pair:
            return self._pairs.reader.batch(in_file[rows], jitter.of(rows))

        jobs = self._jobs or min(cores_of_this_rank(), max(1, values // _VALUES_FOR_A_THREAD))
        ahead = 2 * -(-size // step)
        with closing(ordered_map(make, tasks, jobs, lambda _: step * values, ahead)) as made:
            for length in lengths:
                lr, hr = map(np.concatenate, zip(*islice(made, -(-length // step)), strict=True))
                yield torch.from_numpy(lr), torch.from_numpy(hr)


def prepare_to_shuffle(files: Sequence[MappedFile], share: float, advise: bool) -> None:
    """Start to read large files into the cache, or else ``advise`` that they do not fit.

    ``share`` is how many of their pairs are in use. Either is done once for a file.
    """
    size = sum(file.size for file in set(files))
    if size < _WORTH_WARMING:
        return
    if size <= (room := available_memory()):
        cold = [file for file in dict.fromkeys(files) if file not in _warmed]
        _warmed.update(cold)
        threading.Thread(target=_warm, args=(list(map(weakref.ref, cold)),), daemon=True).start()
    elif advise and size * share > room and not _advised.issuperset(files):
        _advised.update(files)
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
