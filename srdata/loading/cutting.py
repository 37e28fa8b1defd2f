"""Cutting batches on the CPU: several with each call, and on threads when those would help."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator

import torch

from srdata.base.parallel import PIXELS_IN_FLIGHT, Workers
from srdata.loading.batches import Sample
from srdata.loading.pairs import Pairs
from srdata.loading.ranks import threads_for_cutting
from srdata.pixels.levels import Array
from srdata.store.reader import Jitter, Pair

# Batches that are cut together share their memory, so one that is kept holds this much at most.
# A small cut stays in the CPU's cache, and a large one repays the cost of waking a thread.
_VALUES_IN_A_CUT, _VALUES_ON_A_THREAD = 1 << 19, 1 << 21
_BYTES_FOR_A_VALUE = 32  # Of a window, so that floats cut ahead take an eighth as much again.
_SLOW_READER = 4  # It takes this many times as long over a batch as cutting one does.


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
