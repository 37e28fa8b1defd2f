"""Which draw a dataset gives a pair that is read by its index alone.

A ``PatchLoader`` owns its epoch, and says so through ``serving``. Without one, as under a
``DataLoader``, the epoch is the one that was set on the dataset. Until one is set, it is how often
the pair has been read, so that someone who never calls ``set_epoch`` still gets fresh crops.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from srdata.base.randomness import Draws
from srdata.loading.ranks import rank_and_world
from srdata.pixels.levels import Array

_MOST_COUNTERS = 1 << 22  # 8 MB: containers often allow little shared memory.
_NO_DRAWS = Draws(0)


@dataclass(frozen=True, eq=False)
class Choice:
    """One call of ``set_epoch``. Two calls differ even if they name the same epoch."""

    epoch: int


@dataclass(frozen=True)
class Serving:
    """A batch that is being read one sample at a time.

    ``repeats`` has, for each dataset that the loader knows of and each index in its file, the
    repeats that are due. A ``rehearsal`` reads as in ``epoch`` and leaves no trace.
    """

    epoch: int
    repeats: Mapping["Epochs", Mapping[int, deque[int]]] = field(default_factory=dict)
    rehearsal: bool = False


_serving: ContextVar[Serving | None] = ContextVar("serving", default=None)


@contextmanager
def serving(batch: Serving) -> Iterator[None]:
    """Tell every dataset that is read in this block, however it is wrapped, about ``batch``."""
    _serving.set(batch)
    try:
        yield
    finally:
        if _serving.get() is batch:
            stop_serving()


def is_serving() -> bool:
    return _serving.get() is not None


def stop_serving() -> None:
    _serving.set(None)


class Epochs:
    """It takes no shared memory until ``track`` says that the dataset has random draws."""

    def __init__(self) -> None:
        self.choice: Choice | None = None
        self.loaders_from_zero = 0
        self._shared: tuple[torch.Tensor, ...] = ()
        self._pairs = self._parents_rank = 0
        self._served_epoch: int | None = None
        self._served_repeats: Array | None = None

    @property
    def random(self) -> bool:
        return bool(self._shared)

    def track(self, pairs: int) -> None:
        if not self.random:
            epoch = torch.full((1,), self.choice.epoch if self.choice else -1, dtype=torch.int64)
            self._share(epoch, torch.zeros(min(pairs, _MOST_COUNTERS), dtype=torch.int16))
        self._pairs = pairs

    def _share(self, epoch: torch.Tensor, reads: torch.Tensor) -> None:
        """A DataLoader's workers must see both, persistent workers included."""
        self._shared = epoch.share_memory_(), reads.share_memory_()  # type: ignore[no-untyped-call]
        self._epoch, self._reads = epoch.numpy(), reads.numpy().view(np.uint16)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._shared, self.choice, self._pairs, rank_and_world()[0]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Epochs.__init__(self)
        shared, self.choice, self._pairs, self._parents_rank = state
        if shared:
            self._share(*shared)

    def set(self, epoch: int) -> None:
        self.choice, self._served_epoch = Choice(epoch), None
        if self.random:
            self._epoch[0] = epoch

    def draw(self, in_file: Array) -> Draws:
        """Return the draws for a read of these pairs."""
        if not self._shared:
            return _NO_DRAWS
        batch = _serving.get()
        if batch and batch.rehearsal:
            return Draws(batch.epoch)
        if batch and self in batch.repeats:
            due = (batch.repeats[self].get(index) for index in in_file.tolist())
            draws = Draws(batch.epoch, np.array([queue.popleft() if queue else 0 for queue in due]))
            self.note(in_file, batch.epoch, draws.repeat)
            return draws
        self._served_epoch = None
        if self._epoch[0] >= 0:
            return Draws(int(self._epoch[0]))
        counters = in_file % len(self._reads)
        reads = self._reads[counters]
        if batch:  # A wrapper hides us from the loader. After a resume, our counts lag its epoch.
            reads = np.maximum(reads, np.uint16(batch.epoch % 2**16))
        self._reads[counters] = reads + 1
        return Draws(reads, self._rank())

    def note(self, in_file: Array, epoch: int, repeats: int | Array) -> None:
        """Remember what a loader has just served, for ``latest``."""
        self._served_epoch = epoch
        if self._served_repeats is None and not isinstance(repeats, int) and repeats.any():
            self._served_repeats = np.zeros(self._pairs, np.uint32)
        if self._served_repeats is not None:
            self._served_repeats[in_file] = repeats

    def latest(self, in_file: Array) -> Draws:
        """Return the draws with which these pairs were last read."""
        if not self._shared:
            return _NO_DRAWS
        if self._served_epoch is not None:
            repeats = 0 if self._served_repeats is None else self._served_repeats[in_file]
            return Draws(self._served_epoch, repeats)
        if self._epoch[0] >= 0:
            return Draws(int(self._epoch[0]))
        return Draws(np.maximum(self._reads[in_file % len(self._reads)], 1) - 1, self._rank())

    def _rank(self) -> int:
        """Each rank counts its own reads, so without this they would draw the same crops."""
        rank, world = rank_and_world()
        # A spawned worker is in no process group, but its parent was.
        return self._parents_rank if world == 1 and get_worker_info() else rank
