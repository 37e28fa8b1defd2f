"""Which pairs a rank gets in an epoch, and in what order. Nothing here has any state."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from srdata.loading.mixture import Mixture
from srdata.loading.order import permutation
from srdata.loading.sliding import Needs, Window
from srdata.pixels.levels import Array

_PAIRS_PLANNED_AT_ONCE = 1 << 17

#: The settings that only a sampler with ``num_samples`` or ``weights``, or with ``memory``, has.
MIXED, WINDOWED = "num_samples_by_file", "memory"


class Picks(NamedTuple):
    """Indices in the dataset. Where an epoch has one several times, each has another lap."""

    indices: Array
    laps: Array
    needs: Needs | None = None


@dataclass(frozen=True)
class Sampler:
    """Rank ``rank`` of ``world`` takes every ``world``th place of an epoch's order.

    Ranks that train must take equally many steps, so the last few places are left out. With
    ``serves_all``, for scoring, the first ranks take one more instead. With a ``window``, each rank
    takes one stretch of the order, so that it reads only the sources of that stretch.
    """

    pairs: int  #: The dataset's length.
    mixture: Mixture
    batch_size: int
    shuffle: bool
    drop_last: bool
    seed: int
    serves_all: bool = False
    rank: int = 0
    world: int = 1
    window: Window | None = None

    def __len__(self) -> int:
        """Return the number of batches."""
        whole, rest = divmod(self._share, self.batch_size)
        return whole if self.drop_last or not rest else whole + 1

    @property
    def _share(self) -> int:
        each, left_over = divmod(len(self.mixture), self.world)
        return each + 1 if self.serves_all and self.rank < left_over else each

    @property
    def samples(self) -> int:
        """The number of pairs in those batches."""
        return min(self._share, len(self) * self.batch_size)

    @property
    def shares_are_equal(self) -> bool:
        return not self.serves_all or len(self.mixture) % self.world == 0

    def settings(self) -> dict[str, Any]:
        """Return all that must be the same for a place in an epoch to mean the same."""
        plain = list(self.mixture.quotas) == [self.pairs]
        return {
            **({} if plain else {MIXED: list(self.mixture.quotas)}),
            **({WINDOWED: self.window.size} if self.window else {}),
            "pairs": self.pairs,
            "batch_size": self.batch_size,
            "shuffle": self.shuffle,
            "drop_last": self.drop_last,
            "seed": self.seed,
            "world_size": self.world,
        }

    def plans(self, epoch: int, first_batch: int) -> Iterator[Picks]:
        """Yield the pairs from ``first_batch`` on, many whole batches at a time."""
        if self.window:
            return self._sliding(self.window, epoch, first_batch)
        return self._whole(epoch, first_batch)

    def _whole(self, epoch: int, first_batch: int) -> Iterator[Picks]:
        size, end = self.batch_size, self.samples
        order = permutation(len(self.mixture), self.seed, epoch) if self.shuffle else np.asarray
        fill = self.mixture.filling(self.seed if self.shuffle else None, epoch)
        step = max(1, _PAIRS_PLANNED_AT_ONCE // size) * size
        for start in range(first_batch * size, end, step):
            positions = np.arange(start, min(start + step, end), dtype=np.int64)
            yield Picks(*fill(order(positions * self.world + self.rank)))

    def _sliding(self, window: Window, epoch: int, first_batch: int) -> Iterator[Picks]:
        seed, skip = self.seed if self.shuffle else None, first_batch * self.batch_size
        places = range(self.rank * self._share, (self.rank + 1) * self._share)
        left, waiting = self.samples - skip, np.zeros((2, 0), np.int64)
        first = last = 0
        for indices, laps, needs in window.moves(seed, epoch, self.world, places, skip):
            if left <= 0:
                return
            first, last = first if waiting.size else needs.first, max(last, needs.last)
            waiting = np.hstack([waiting, [indices, laps]])
            there = waiting.shape[1]
            if ready := left if there >= left else there - there % self.batch_size:
                yield Picks(
                    waiting[0, :ready], waiting[1, :ready], Needs(needs.blocks, first, last)
                )
                waiting, left, first = waiting[:, ready:], left - ready, needs.first
