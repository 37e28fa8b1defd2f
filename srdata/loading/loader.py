"""``PatchLoader``: batches straight from the file, with no worker processes."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch.utils.data import Dataset, SequentialSampler

from srdata.base.memory import as_bytes
from srdata.base.messages import count
from srdata.base.validation import whole_number
from srdata.errors import OptionError, SRDataError
from srdata.loading.callers import is_lightning_scoring
from srdata.loading.collate import Sample
from srdata.loading.epochs import Place, serving, stop_serving
from srdata.loading.fetcher import Fetcher
from srdata.loading.gpu import usable_device
from srdata.loading.sampler import MIXED, WINDOWED, Mixture, Sampler, rank_and_world
from srdata.loading.shuffle_window import ShuffleWindow
from srdata.loading.subsets import DatasetTree


class EpochSampler(SequentialSampler):
    """A loader's ``sampler``, on which Lightning calls ``set_epoch``.

    Iterating over it gives the epoch's indices, and does not move the loader on. It is a
    ``SequentialSampler`` because Lightning's ``overfit_batches`` tries to replace any other kind.
    """

    def __init__(self, place: Place, sampler: Callable[[], Sampler]) -> None:
        self._place, self._sampler = place, sampler

    def set_epoch(self, epoch: int) -> None:
        self._place.follow_trainer(epoch)

    def __len__(self) -> int:
        return self._sampler().samples

    def __iter__(self) -> Iterator[int]:
        epoch, _ = self._place.now()
        for picks in self._sampler().plans(epoch, 0):
            yield from picks.indices.tolist()


@dataclass(frozen=True)
class EpochBatches:
    """A loader's ``batch_sampler``: one pass, as lists of indices.

    Accelerate's ``skip_first_batches`` gives it to a ``DataLoader`` with no workers. Accelerate
    skips from the start of the epoch, so this starts there too, even if a state was loaded.
    """

    place: Place
    current: Callable[[], Sampler]
    fetcher: Fetcher

    @property
    def batch_size(self) -> int:
        return self.current().batch_size

    def __len__(self) -> int:
        return len(self.current())

    def __iter__(self) -> Iterator[list[int]]:
        (epoch, _), sampler = self.place.begin(), self.current()
        plans = self.fetcher.read_ahead(sampler.plans(epoch, 0), sampler.shuffle)
        batches = (
            b for plan in plans for b in self.fetcher.index_batches(plan, epoch, self.batch_size)
        )
        for indices, batch in self.place.counting(batches, epoch, 0):
            with serving(batch):  # The loader's collate_fn ends this, once the batch is read.
                yield indices


class PatchLoader:
    """Iterate over ``(lr, hr)`` batches (N, C, H, W), quickly and without worker processes.

    Each pass is a new epoch, and no batch is ever written to again. Ranks get disjoint shares of
    equal length, which leaves out up to ``world_size - 1`` pairs an epoch. Of an ``H5EvalDataset``
    they get every image once, or under Lightning equally often.

    Args:
        dataset: An ``H5PatchDataset``, or a split or ``Subset`` of one. Any other map-style dataset
            works too, one sample at a time.
        batch_size: The pairs in a batch.
        shuffle: Take the pairs in a new random order in each epoch.
        drop_last: Leave out a last batch that is not full.
        seed: With the epoch, decides the order. Every rank must give the same.
        device: Where batches arrive.
        resident: Whether to keep the file's planes on a CUDA device, which is quicker than sending
            each patch. By default they are kept if they take under a tenth of its free memory.
        pin_memory: Put CPU batches in page-locked memory, where there is a CUDA device.
        num_samples: The pairs in an epoch, over all ranks. By default, the dataset's length.
        weights: Each file's share of those pairs, for a dataset that joins several.
        distributed: False gives this process every pair, whatever its rank.
        jobs: Threads that make batches ahead. By default, as many of this rank's cores as help.
        memory: For a set too large to cache, a size such as "4GB". Sources are read in order
            through a window of that size on each rank, and pairs are shuffled across it.

    Examples:
        >>> import srdata
        >>> dataset = srdata.H5PatchDataset(srdata.prepare(scale=3).path)
        >>> loader = srdata.PatchLoader(dataset, batch_size=64, shuffle=True)
        >>> sum(len(lr) for lr, hr in loader) == len(dataset)
        True
    """

    def __init__(
        self,
        dataset: Dataset[Any],
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        seed: int = 0,
        device: str | torch.device | None = None,
        resident: bool | None = None,
        pin_memory: bool = False,
        num_samples: int | None = None,
        weights: Sequence[float] | None = None,
        distributed: bool = True,
        jobs: int | None = None,
        memory: str | int | None = None,
    ) -> None:
        if isinstance(dataset, (str, os.PathLike)) or not hasattr(dataset, "__len__"):
            raise OptionError(f"PatchLoader takes a dataset, as in H5PatchDataset({dataset!r}).")
        self.dataset, self.batch_size = dataset, whole_number("batch_size", batch_size, 1)
        seed, tree = whole_number("seed", seed, 0), DatasetTree(dataset)
        target = usable_device("cpu" if device is None else device)
        mixture = _mixture(tree, len(dataset), num_samples, weights)
        window = (
            None
            if memory is None
            else ShuffleWindow.over(tree, mixture, as_bytes("memory", memory))
        )
        self._order = Sampler(
            pairs=len(dataset),
            mixture=mixture,
            window=window,
            batch_size=self.batch_size,
            shuffle=bool(shuffle),
            drop_last=bool(drop_last),
            seed=seed,
            serves_all=tree.whole_images and not drop_last,
        )
        jobs = None if jobs is None else whole_number("jobs", jobs, 1, 1024)
        self._distributed = bool(distributed)
        self._place = Place([ours.epochs for ours in tree.own_leaves().values()])
        self._fetcher = Fetcher(dataset, tree, target, resident, pin_memory, jobs, window)

    def _sampler(self) -> Sampler:
        rank, world = rank_and_world() if self._distributed else (0, 1)
        sampler = replace(self._order, batch_size=self.batch_size, rank=rank, world=world)
        # Lightning's sync_dist rounds the ranks' mean count down, so unequal shares inflate a mean.
        if not sampler.shares_are_equal and is_lightning_scoring():
            return sampler.with_equal_shares()
        return sampler

    def __len__(self) -> int:
        return len(self._sampler())

    def __repr__(self) -> str:
        order = "shuffled" if self._order.shuffle else "in order"
        return (
            f"<{type(self).__name__} of {count(self._order.pairs, 'pair')}: "
            f"batches of {self.batch_size:,}, {order}>"
        )

    def __iter__(self) -> Iterator[Sample]:
        # As a generator, this runs only at the first batch. Lightning calls ``iter`` before it
        # says which epoch comes.
        (epoch, served), sampler = self._place.begin(), self._sampler()
        plans = self._fetcher.read_ahead(sampler.plans(epoch, served), sampler.shuffle)
        batches = (self._fetcher.batches(plan, epoch, sampler.batch_size) for plan in plans)
        yield from self._place.counting(chain.from_iterable(batches), epoch, served)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that of ``epoch``. A loaded place in that same epoch is kept.

        Args:
            epoch: A whole number, from 0.

        Examples:
            >>> import srdata
            >>> dataset = srdata.H5PatchDataset(srdata.prepare(scale=3).path)
            >>> loader = srdata.PatchLoader(dataset, batch_size=64, shuffle=True)
            >>> first, _ = next(iter(loader))
            >>> loader.set_epoch(0)
            >>> first.equal(next(iter(loader))[0])
            True
        """
        self._place.choose(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch served, as plain numbers to save in a checkpoint.

        Examples:
            >>> import torch
            >>> import srdata
            >>> dataset = srdata.H5PatchDataset(srdata.prepare(scale=3).path)
            >>> loader = srdata.PatchLoader(dataset, batch_size=64, shuffle=True)
            >>> batch = next(iter(loader))
            >>> torch.save({"loader": loader.state_dict()}, "checkpoint.pt")
        """
        epoch, served = self._place.now()
        return {"epoch": epoch, "batches": served, **self._sampler().settings()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from ``state``, with its seed.

        Args:
            state: What ``state_dict`` returned.

        Examples:
            >>> import srdata
            >>> dataset = srdata.H5PatchDataset(srdata.prepare(scale=3).path)
            >>> loader = srdata.PatchLoader(dataset, batch_size=64, shuffle=True)
            >>> batch = next(iter(loader))
            >>> resumed = srdata.PatchLoader(dataset, batch_size=64, shuffle=True)
            >>> resumed.load_state_dict(loader.state_dict())
            >>> sum(1 for batch in resumed) == len(loader) - 1
            True
        """
        settings = self._sampler().settings()
        if missing := {"epoch", "batches", *settings} - {MIXED, WINDOWED, *state}:
            raise SRDataError(f"This is not a PatchLoader's state: it lacks {sorted(missing)}.")
        for name in (*settings, MIXED, WINDOWED):
            then, now = state.get(name), settings.get(name)
            if name != "seed" and then != now:
                raise SRDataError(
                    f"The state was saved with {name}={then}, and this loader has {now}. "
                    "Make them the same, or start the epoch again with set_epoch."
                )
        seed, epoch = (whole_number(name, state[name], 0) for name in ("seed", "epoch"))
        longest = len(replace(self._sampler(), rank=0))  # The state may be another rank's.
        self._place.load(epoch, whole_number("batches", state["batches"], 0, longest))
        self._order = replace(self._order, seed=seed)

    def __getstate__(self) -> dict[str, Any]:
        """Give a copy its own place in the epoch.

        ``sampler`` and ``batch_sampler`` refer to this loader's place, so the copy makes new ones.
        """
        ours = (EpochSampler, EpochBatches)
        state = {name: value for name, value in vars(self).items() if not isinstance(value, ours)}
        return {**state, "_place": copy.copy(self._place)}

    # The rest is what Lightning and Accelerate look for on a DataLoader. A program may set
    # these itself, so they are not read-only.

    prefetch_factor = None

    @cached_property
    def sampler(self) -> EpochSampler:
        return EpochSampler(self._place, self._sampler)

    @cached_property
    def batch_sampler(self) -> EpochBatches:
        return EpochBatches(self._place, self._sampler, self._fetcher)

    @cached_property
    def generator(self) -> torch.Generator:
        """Without one, a DataLoader made from this loader would draw from the global generator."""
        return torch.Generator()

    def collate_fn(self, samples: Sequence[Any]) -> Any:
        stop_serving()
        return self._fetcher.collate(samples)


def _mixture(
    tree: DatasetTree, pairs: int, num_samples: int | None, weights: Sequence[float] | None
) -> Mixture:
    total = pairs if num_samples is None else whole_number("num_samples", num_samples, 1, 2**48)
    if weights is not None:
        return Mixture.weighted(tree.files(), weights, total)
    if total and not pairs:
        raise OptionError(f"num_samples is {total:,}, but the dataset is empty. Check its indices.")
    return Mixture([range(pairs)], [total])
