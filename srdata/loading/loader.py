"""``PatchLoader``: batches straight from the file, with no worker processes."""

import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, Subset, default_collate

from srdata.base.notices import warn
from srdata.base.options import whole_number
from srdata.errors import OptionError, SRDataError
from srdata.loading.batches import Batch, Sample
from srdata.loading.datasets import H5PatchDataset
from srdata.loading.device import DevicePlanes, usable_device
from srdata.loading.epochs import Epochs
from srdata.loading.ranks import rank_and_world
from srdata.loading.sampler import Sampler
from srdata.pixels.levels import Array
from srdata.store.reader import Jitter


class PatchLoader:
    """Iterate over ``(lr, hr)`` batches (N, C, H, W). No batch is ever written to again.

    Args:
        dataset: An ``H5PatchDataset``, or a split or ``Subset`` of one. Any other map-style dataset
            works too, one sample at a time.
        batch_size, shuffle, drop_last: As in ``DataLoader``.
        seed: With the epoch, decides the order. Every rank must give the same.
        device: Where batches arrive. On CUDA the planes are kept there if they fit.
        pin_memory: Put CPU batches in page-locked memory, where there is a CUDA device.

    Each pass is a new epoch. Under ``torchrun``, ranks get disjoint shares of equal length, which
    leaves out up to ``world_size - 1`` pairs an epoch.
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
        pin_memory: bool = False,
    ) -> None:
        if isinstance(dataset, (str, os.PathLike)) or not hasattr(dataset, "__len__"):
            raise OptionError(f"PatchLoader takes a dataset, as in H5PatchDataset({dataset!r}).")
        self.dataset, self._pairs = dataset, len(dataset)
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self._shuffle, self._drop_last = bool(shuffle), bool(drop_last)
        self._seed = whole_number("seed", seed, 0)
        self._device = usable_device("cpu" if device is None else device)
        streams = self._device.type == "cuda"
        self._pin = streams or (pin_memory and torch.cuda.is_available())
        self._epoch = self._served = 0
        self._begun = False
        self._base, self._chosen = unwrap(dataset)
        self._epochs = self._base._epochs if isinstance(self._base, H5PatchDataset) else None
        self._told, self._followed = False, -1
        self._planes = None
        if gathers(self._base) and self._base.transform is None:
            self._planes = DevicePlanes.load(self._base._handle.reader(), self._device)

    def __len__(self) -> int:
        return len(self._sampler())

    def _sampler(self) -> Sampler:
        options = self.batch_size, self._shuffle, self._drop_last, self._seed
        return Sampler(self._pairs, *options, *rank_and_world())

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that of ``epoch``. A loaded place in that same epoch is kept."""
        self._told = True
        if whole_number("epoch", epoch, 0) != self._epoch or self._begun:
            self._start(int(epoch))

    def _start(self, epoch: int) -> None:
        self._epoch, self._served, self._begun = epoch, 0, False

    def state_dict(self) -> dict[str, int]:
        """Return the place after the last batch served, as plain numbers."""
        return {"epoch": self._epoch, "batches": self._served, **self._settings()}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from ``state``, with its seed."""
        settings = self._settings()
        if missing := {"epoch", "batches", *settings} - set(state):
            raise SRDataError(f"This is not a PatchLoader's state: it lacks {sorted(missing)}.")
        for name, value in settings.items():
            if name != "seed" and state[name] != value:
                raise SRDataError(
                    f"The state was saved with {name}={state[name]}, and this loader has {value}. "
                    "Make them the same, or start the epoch again with set_epoch."
                )
        self._seed = whole_number("seed", state["seed"], 0)
        self._served = whole_number("batches", state["batches"], 0, len(self))
        self._epoch, self._begun = whole_number("epoch", state["epoch"], 0), False
        self._told = True

    def _settings(self) -> dict[str, int]:
        return {
            "pairs": self._pairs,
            "batch_size": self.batch_size,
            "shuffle": self._shuffle,
            "drop_last": self._drop_last,
            "seed": self._seed,
            "world_size": self._sampler().world,
        }

    def __iter__(self) -> Iterator[Sample]:
        if self._begun:  # The last pass was abandoned.
            self._start(self._epoch + 1)
        if self._epochs is not None and not self._told:
            self._follow(self._epochs)
        self._begun = True
        return self._pass(self._epoch, self._served)

    def _follow(self, epochs: Epochs) -> None:
        """Take up an epoch that was set on the dataset, or see if crops are being repeated."""
        if epochs.chosen is not None and epochs.chosen != self._followed:
            self._followed = epochs.chosen
            self._start(epochs.chosen)
        elif self._epoch == 0:
            epochs.loaders_from_zero += 1
            if epochs.loaders_from_zero == 3:
                warn(
                    "Each new PatchLoader starts at epoch 0, with the same crops as the last. "
                    "Keep one loader for all epochs, or call set_epoch."
                )

    def _pass(self, epoch: int, served: int) -> Iterator[Sample]:
        for indices in self._sampler().plans(epoch, served):
            if self._chosen is not None:
                indices = self._chosen[indices]
            for batch in self._batches(indices, epoch):
                served += 1
                if self._epoch == epoch:
                    self._served = served
                yield batch
        if self._epoch == epoch:
            self._start(epoch + 1)

    def _batches(self, indices: Array, epoch: int) -> Iterator[Sample]:
        base, size = self._base, self.batch_size
        in_epoch = partial(self._epochs.serving, epoch) if self._epochs else nullcontext
        if not gathers(base):
            for start in range(0, len(indices), size):
                with in_epoch():
                    samples = [base[index] for index in indices[start : start + size].tolist()]
                yield self._deliver(default_collate(samples))
            return
        indices = base._in_file(indices)
        with in_epoch():
            jitter = base._jitter(indices)
        if self._planes is not None:
            yield from self._planes.batches(indices, jitter, size)
            return
        moved = self._pin or self._device.type != "cpu"
        for start in range(0, len(indices), size):
            rows = slice(start, start + size)
            share = jitter and Jitter(jitter.bits[rows], jitter.crop, jitter.flips)
            lr, hr = base._handle.reader().batch(indices[rows], share)
            batch = torch.from_numpy(lr), torch.from_numpy(hr)
            if base.transform is not None:
                batch = default_collate([base.transform(*pair) for pair in Batch.of(*batch)])
            yield self._deliver(batch) if moved or base.transform else batch

    def _deliver(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            # torch keeps a pinned block out of use until the copy from it has finished.
            value = value.pin_memory() if self._pin and value.is_cpu else value
            return value.to(self._device, non_blocking=self._pin)
        if isinstance(value, dict):
            return {key: self._deliver(item) for key, item in value.items()}
        return tuple(map(self._deliver, value)) if type(value) in (list, tuple) else value


def unwrap(dataset: Any) -> tuple[Any, Array | None]:
    """Return the dataset under any ``Subset``s, and the indices in it that they choose."""
    chosen = None
    while type(dataset) is Subset:
        indices = np.asarray(dataset.indices, np.int64)
        dataset, chosen = dataset.dataset, indices if chosen is None else indices[chosen]
    return dataset, chosen


def gathers(dataset: Any) -> bool:
    """Whether whole batches can be read from ``dataset``'s file without asking it for samples."""
    return isinstance(dataset, H5PatchDataset) and not dataset._overridden()
