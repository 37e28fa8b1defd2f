"""Which epoch a dataset is in, shared with its DataLoader workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from srdata.pixels.levels import Array

_MOST_COUNTERS = 1 << 22  # 8 MB: containers often allow little shared memory.


class Epochs:
    """The epoch that was set, or until one is, how often each pair has been read.

    Counting reads gives fresh crops to someone who never calls ``set_epoch``.
    """

    def __init__(self, pairs: int) -> None:
        epoch = torch.full((1,), -1, dtype=torch.int64)
        reads = torch.zeros(min(pairs, _MOST_COUNTERS), dtype=torch.int16)
        self.__setstate__((epoch, reads))

    def __getstate__(self) -> tuple[torch.Tensor, ...]:
        return self._shared

    def __setstate__(self, tensors: tuple[Any, ...]) -> None:
        self._shared = tuple(tensor.share_memory_() for tensor in tensors)
        self._epoch, self._reads = self._shared[0].numpy(), self._shared[1].numpy().view(np.uint16)
        self._served: int | None = None
        self._held = False
        self.loaders_from_zero = 0

    @property
    def chosen(self) -> int | None:
        return int(self._epoch[0]) if self._epoch[0] >= 0 else None

    def set(self, epoch: int) -> None:
        self._epoch[0], self._served = epoch, None

    @contextmanager
    def serving(self, epoch: int) -> Iterator[None]:
        """Read as in a loader's ``epoch``, without fixing the epoch for anyone else."""
        self._served, self._held = epoch, True
        try:
            yield
        finally:
            self._held = False

    def of(self, indices: Array, reading: bool) -> int | Array:
        """Return the epoch of this read, or if not ``reading``, that of the latest one."""
        if reading and not self._held:
            self._served = None
        if (epoch := self.chosen if self._served is None else self._served) is not None:
            return epoch
        counters = indices % len(self._reads)
        reads: Array = self._reads[counters]
        if not reading:
            return np.asarray(np.maximum(reads, 1) - 1)
        self._reads[counters] = reads + 1
        return reads
