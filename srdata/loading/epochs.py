"""Which epoch a dataset or a loader is in, and so which random crops it draws.

A ``PatchLoader`` keeps its epoch in a ``Place``. When it must read a dataset one sample at a time,
it passes the epoch on through ``serving``, since ``__getitem__`` takes only an index.

A ``DataLoader`` knows nothing of epochs, so a dataset keeps its own in ``Epochs``. That is the one
given to ``set_epoch``. Until then, a pair's epoch is the number of times that it has been read, so
that someone who never calls ``set_epoch`` still gets fresh crops. After it, ``Repeats`` keeps the
crops fresh if the sampler repeats its indices.
"""

import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch.utils.data import get_worker_info

from srdata.base.messages import few, warn
from srdata.base.randomness import Draws
from srdata.base.validation import whole_number
from srdata.loading.callers import call_site, data_loader_read
from srdata.loading.sampler import earlier_equals, rank_and_world
from srdata.pixels.levels import Array

_MOST_COUNTERS = 1 << 22  # 8 MB: containers often allow little shared memory.
_NO_DRAWS = Draws(0)
_MOST_REPEATS = 2**16 - 1  # A repeat's number fits in a counter.
_BETWEEN_RANKS = 40_501  # That over the golden ratio, which keeps the ranks' numbers far apart.

T = TypeVar("T")
# A trainer may go through a short loader several times in one of its epochs. Each further pass adds
# this to the epoch. Adding 1 would serve the very batches that the trainer's next epoch gets.
_EXTRA_PASS = 1 << 32


@dataclass(frozen=True, eq=False)
class EpochChoice:
    """One call of ``set_epoch``. It is compared by identity, so a loader notices each call."""

    epoch: int


@dataclass(frozen=True)
class Serving:
    """What a loader tells its datasets about a batch that it reads one sample at a time.

    A pair may come several times in an epoch, with a new crop for each repeat. ``repeats`` maps a
    dataset, and then an index in its file, to the repeat numbers that this batch will read.
    A ``dry_run`` draws the crops of ``epoch`` and is not counted as a read. ``draw`` is the batch's
    own, as in ``Draws``. ``pass_`` stands for the loader's pass, and ``memo`` is as a
    ``DataLoaderRead``'s.
    """

    epoch: int
    repeats: Mapping["Epochs", Mapping[int, deque[int]]] = field(default_factory=dict)
    dry_run: bool = False
    draw: int = 0
    pass_: object = None
    memo: dict[Any, Any] = field(default_factory=dict)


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


def _has_repeats(indices: Array) -> bool:
    return len(set(indices.tolist())) < len(indices)


class Repeats:
    """Numbers the reads that one process makes in one pass of a loader.

    Every read is number 0 until some pair comes twice, so a pass that serves each pair once draws
    the same in any order and in any worker. From then on the sampler is known to repeat, and each
    read gets a number of its own, which other workers and ranks do not use.
    """

    def __init__(self, epoch: int, pairs: int, rank: int) -> None:
        self.epoch, worker = epoch, get_worker_info()
        self._seen: Array | None = np.zeros(pairs, bool)
        self._step = worker.num_workers if worker else 1
        self._next = rank * _BETWEEN_RANKS + (worker.id if worker else 0)

    def of(self, in_file: Array) -> int | Array:
        if self._seen is not None and not (_has_repeats(in_file) or self._seen[in_file].any()):
            self._seen[in_file] = True
            return 0
        first, self._seen = self._next, None
        self._next += self._step * len(in_file)
        return np.arange(first, self._next, self._step, dtype=np.int64) % _MOST_REPEATS + 1


class Epochs:
    """A dataset's epoch, and how often each pair has been read, shared with its workers.

    Once the epoch is set, a pair's counter holds the repeat with which it was last read instead.

    It takes no shared memory until ``track`` is called, for a dataset that draws at random.
    """

    def __init__(self) -> None:
        self.choice: EpochChoice | None = None
        self.loaders_from_zero = 0
        self._shared: tuple[torch.Tensor, ...] = ()
        self._pairs = self._parents_rank = 0
        self._served_epoch: int | None = None
        self._served_repeats: Array | None = None
        self._passes = weakref.WeakKeyDictionary[object, Repeats]()

    @property
    def random(self) -> bool:
        """Whether the dataset draws anything at random."""
        return bool(self._shared)

    def track(self, pairs: int, by_batch: bool) -> None:
        """Start to keep the epoch, which is -1 until it is set, and to count reads."""
        if not self.random:
            epoch = torch.full((1,), self.choice.epoch if self.choice else -1, dtype=torch.int64)
            lengths = min(pairs, _MOST_COUNTERS), min(pairs, _MOST_COUNTERS) if by_batch else 1
            self._share(epoch, *(torch.zeros(length, dtype=torch.int16) for length in lengths))
        self._pairs = pairs

    def _share(self, *tensors: torch.Tensor) -> None:
        """Put them in shared memory, where even a DataLoader's persistent workers see changes."""
        self._shared = tuple(tensor.share_memory_() for tensor in tensors)  # type: ignore[no-untyped-call]
        self._epoch, reads, self._batch_draws = (tensor.numpy() for tensor in tensors)
        self._reads = reads.view(np.uint16)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._shared, self.choice, self._pairs, rank_and_world()[0]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Epochs.__init__(self)
        shared, self.choice, self._pairs, self._parents_rank = state
        if shared:
            self._share(*shared)

    def set(self, epoch: int) -> None:
        self.choice, self._served_epoch = EpochChoice(epoch), None
        if self.random:
            self._epoch[0], self._reads[:] = epoch, 0

    def draw(self, in_file: Array) -> Draws:
        """Return the draws for a read of these pairs, and count the read if no epoch is set."""
        if not self._shared:
            return _NO_DRAWS
        batch = _serving.get()
        if batch and batch.dry_run:
            return Draws(batch.epoch)
        read = data_loader_read()
        memo = read.memo if read else batch.memo if batch else {}
        # A wrapper may read a sample twice, for its input and for its label. That is one read.
        draws, sites = memo.get(key := (self, in_file.tobytes()), (None, []))
        site = call_site() if (read or batch) and len(in_file) == 1 else []
        # With no epoch set, a loop that reads it again from the same line wants another crop.
        if draws is None or (self._epoch[0] < 0 and site in sites):
            pass_ = batch.pass_ if batch else read and read.fetcher
            draws, sites = memo[key] = self._fresh(in_file, batch, pass_), []
        sites.append(site)
        return cast(Draws, draws)

    def _fresh(self, in_file: Array, batch: Serving | None, pass_: object) -> Draws:
        if batch and self in batch.repeats:
            due = (batch.repeats[self].get(index) for index in in_file.tolist())
            draws = Draws(batch.epoch, np.array([queue.popleft() if queue else 0 for queue in due]))
            self.note(in_file, batch.epoch, draws.repeat)
            return draws
        self._served_epoch, counters = None, in_file % len(self._reads)
        if (epoch := int(self._epoch[0])) >= 0:
            self._reads[counters] = repeats = self._repeats(in_file, epoch, pass_) if pass_ else 0
            return Draws(epoch, repeats)
        reads = self._reads[counters]
        if batch:
            # A loader is reading through a user's wrapper. If it was resumed, the counts started
            # from zero again, so bring them up to its epoch.
            reads = np.maximum(reads, np.uint16(batch.epoch % 2**16))
        if _has_repeats(in_file):
            reads = reads + earlier_equals(in_file).astype(np.uint16)
        self._reads[counters] = reads + 1  # Of a pair that comes twice, the last count stays.
        return Draws(reads, self._rank())

    def batch_draw(self, in_file: Array, own: int) -> int:
        """Return the draw of the batch that is being read, which is its first read's ``own``."""
        if batch := _serving.get():
            own = batch.draw
        elif read := data_loader_read():  # Through a wrapper, it reads one sample at a time.
            own = read.batch_memo.setdefault("draw", own)
        if not (batch and batch.dry_run):
            self.note_batch(in_file, own)
        return own

    def note_batch(self, in_file: Array, draw: int) -> None:
        self._batch_draws[in_file % len(self._batch_draws)] = draw

    def _repeats(self, in_file: Array, epoch: int, pass_: object) -> int | Array:
        repeats = self._passes.get(pass_)
        if repeats is None or repeats.epoch != epoch:
            repeats = self._passes[pass_] = Repeats(epoch, self._pairs, self._rank())
        return repeats.of(in_file)

    def note(self, in_file: Array, epoch: int, repeats: int | Array) -> None:
        """Remember the draws that a loader has just served, so that ``latest`` can give them."""
        self._served_epoch = epoch
        if self._served_repeats is None and not isinstance(repeats, int) and repeats.any():
            self._served_repeats = np.zeros(self._pairs, np.uint32)
        if self._served_repeats is not None:
            self._served_repeats[in_file] = repeats

    def latest(self, in_file: Array) -> Draws:
        """Return the draws with which these pairs were last read."""
        if not self._shared:
            return _NO_DRAWS
        batch = self._batch_draws[in_file % len(self._batch_draws)]
        if self._served_epoch is not None:
            repeats = 0 if self._served_repeats is None else self._served_repeats[in_file]
            return Draws(self._served_epoch, repeats, batch)
        counters = self._reads[in_file % len(self._reads)]
        if self._epoch[0] >= 0:
            return Draws(int(self._epoch[0]), counters, batch)
        return Draws(np.maximum(counters, 1) - 1, self._rank(), batch)

    def _rank(self) -> int:
        """Return the rank, to mix into the draws. Ranks count reads alike, and would crop alike."""
        rank, world = rank_and_world()
        # A spawned worker is in no process group, but its parent was.
        return self._parents_rank if world == 1 and get_worker_info() else rank


class Place:
    """Where a loader is: its epoch, and how many batches of that epoch it has served.

    The latest ``set_epoch``, on the loader or on any of its ``datasets``, chooses the next pass.
    With none since the last pass, it is the epoch after that one.
    """

    def __init__(self, datasets: Sequence[Epochs]) -> None:
        self._datasets = datasets
        self._seen: list[EpochChoice | None] = [None] * len(datasets)
        self._epoch = self._served = 0
        self._begun = False  # A pass has started, and has not reached its end.
        self._told = False  # An epoch has been chosen at least once.
        self._loaded = False  # A state was loaded, and no pass has used it yet.
        self._step = 1

    def now(self) -> tuple[int, int]:
        """Return the epoch, and the number of its batches that have been served."""
        if not self._begun:
            self._follow_datasets()
        return self._epoch, self._served

    def choose(self, epoch: int) -> None:
        """Make the next pass start ``epoch``, or resume it if a state of that epoch was loaded."""
        epoch = whole_number("epoch", epoch, 0)
        if not (self._loaded and epoch in (self._epoch, self._epoch % _EXTRA_PASS)):
            self._epoch, self._served, self._loaded = epoch, 0, False
        self._begun, self._told = False, True
        self._seen = [dataset.choice for dataset in self._datasets]

    def follow_trainer(self, epoch: int) -> None:
        """Choose ``epoch`` on behalf of a trainer, such as Lightning, that names every epoch."""
        self._step = _EXTRA_PASS
        self.choose(epoch)

    def load(self, epoch: int, served: int) -> None:
        self._epoch, self._served, self._loaded = epoch, served, True
        self.choose(epoch)

    def begin(self) -> tuple[int, int]:
        """Return the epoch and the first batch of a pass that starts now."""
        self._follow_datasets()
        if self._begun:  # The last pass was not read to its end, as under Lightning.
            self._epoch, self._served = self._epoch + self._step, 0
        elif self._epoch == 0 and not self._told:
            self._notice_new_loaders()
        self._begun, self._loaded = True, False
        return self._epoch, self._served

    def counting(self, batches: Iterator[T], epoch: int, served: int) -> Iterator[T]:
        """Yield ``batches`` and count them. After the last, move on to the next epoch."""
        for count, batch in enumerate(batches, served + 1):
            if self._epoch == epoch:
                self._served = count
            yield batch
        if self._epoch == epoch:
            self._epoch, self._served, self._begun = epoch + self._step, 0, False

    def _follow_datasets(self) -> None:
        """Take up any ``set_epoch`` that was called on a dataset since the last look."""
        choices = zip((dataset.choice for dataset in self._datasets), self._seen, strict=True)
        epochs = sorted({now.epoch for now, before in choices if now and now is not before})
        if len(epochs) > 1:
            warn(
                f"The datasets of one PatchLoader were set to epochs {few(epochs)}. It serves one "
                f"epoch at a time, and takes {epochs[-1]}. Call set_epoch on the loader instead."
            )
        if epochs:
            self.choose(epochs[-1])

    def _notice_new_loaders(self) -> None:
        """Warn at the third loader that starts a dataset at epoch 0 without being told to."""
        random = [dataset for dataset in self._datasets if dataset.random]
        for dataset in random:
            dataset.loaders_from_zero += 1
        if any(dataset.loaders_from_zero == 3 for dataset in random):
            warn(
                "Each new PatchLoader starts at epoch 0, with the same crops as the last. "
                "Keep one loader for all epochs, or call set_epoch."
            )
