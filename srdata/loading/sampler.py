"""Which pairs a rank gets in an epoch, and in what order. Nothing here has any state.

An epoch is a row of *places*, one for each pair that it serves. ``Sampler`` shuffles the places and
shares them among the ranks, and ``Mixture`` says which index of the dataset fills each place. An
epoch that is longer than the dataset goes round it several times, and each round is a *lap*.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
import torch.distributed as dist

from srdata.base.messages import count
from srdata.base.randomness import BATCH_DRAWS, Draws, mix, random_bits
from srdata.base.validation import as_list, real_number
from srdata.errors import OptionError
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array

#: Some of a dataset's indices.
Group: TypeAlias = range | Array

_PAIRS_PLANNED_AT_ONCE = 1 << 17

#: Keys of a saved state. The first is there only with ``num_samples`` or ``weights``, and the
#: second only with ``memory``.
MIXED, WINDOWED = "num_samples_by_file", "memory"

# Up to this length, listing a whole permutation is quicker, and takes 32 MB at most.
_LONGEST_LISTED = 1 << 22
_ONE = np.uint64(1)


class BlockSpan(NamedTuple):
    """The part of a shuffle window's files that some pairs need in memory.

    ``blocks`` is the epoch's blocks in the order of reading, and they need ``first`` to ``last``.
    """

    blocks: Array
    first: int
    last: int


class WindowOrder(Protocol):
    """What a ``Sampler`` needs of a ``ShuffleWindow``."""

    @property
    def size(self) -> int: ...

    def moves(
        self, seed: int | None, epoch: int, world: int, places: range, skip: int
    ) -> Iterator[tuple[Array, Array, BlockSpan]]: ...


class Picks(NamedTuple):
    """Some indices of the dataset, the lap in which each comes, and the blocks that they need."""

    indices: Array
    laps: Array
    needs: BlockSpan | None = None
    key: int = 0  #: Stands for the seed, the epoch and the first batch, whatever the rank.

    def batch_draws(self, size: int) -> Array:
        """Return the draw of each batch of ``size``."""
        steps = self.key + np.arange(-(-len(self.indices) // size), dtype=np.int64)
        return random_bits(0, Draws(0), steps) % BATCH_DRAWS


@dataclass(frozen=True, eq=False)
class Mixture:
    """How many pairs an epoch takes from each group of indices, such as each joined file.

    Group ``i`` fills ``quotas[i]`` places. It does so in laps, so its pairs come equally often,
    give or take one time.
    """

    groups: Sequence[Group]
    quotas: Sequence[int]

    @classmethod
    def weighted(cls, groups: Sequence[Group], weights: Sequence[float], total: int) -> "Mixture":
        values = np.array([real_number("Each of weights", w, 0, 1e100) for w in as_list(weights)])
        if len(values) != len(groups) or not values.any():
            raise OptionError(
                f"weights needs a number for each file, not all zero. The dataset has "
                f"{count(len(groups), 'file')}, and weights has {count(len(values), 'number')}."
            )
        ends = np.rint(np.cumsum(values) / values.sum() * total).astype(np.int64)
        quotas = np.diff(ends, prepend=0).tolist()
        for place, (group, weight, quota) in enumerate(zip(groups, values, quotas, strict=True)):
            if weight and not len(group):
                raise OptionError(
                    f"weights[{place}] is {weight:g}, but the dataset has no pairs from that file. "
                    "Make it 0, or split the files another way."
                )
            if weight and not quota:
                raise OptionError(
                    f"weights[{place}] is too small to get any of an epoch's {total:,} pairs. "
                    "Raise it or num_samples."
                )
        return cls(groups, quotas)

    def __len__(self) -> int:
        return sum(self.quotas)

    def filling(self, seed: int | None, epoch: int) -> Callable[[Array], tuple[Array, Array]]:
        """Return a function from places in the epoch to the indices that fill them, and their laps.

        If a group's last lap is not full, ``seed`` chooses its pairs. None takes the first.
        """
        starts = running_total(np.array(self.quotas))
        orders = [
            permutation(len(group), seed, epoch, stream=number + 1)
            if seed is not None and quota and quota % len(group)
            else np.asarray
            for number, (group, quota) in enumerate(zip(self.groups, self.quotas, strict=True))
        ]

        def fill(places: Array) -> tuple[Array, Array]:
            if len(self.groups) == 1:
                return _in_laps(self.groups[0], orders[0], places)
            owners = np.searchsorted(starts, places, side="right") - 1
            indices, laps = np.empty((2, len(places)), np.int64)
            for owner in np.unique(owners).tolist():
                rows = owners == owner
                turns = places[rows] - starts[owner]
                indices[rows], laps[rows] = _in_laps(self.groups[owner], orders[owner], turns)
            return indices, laps

        return fill


def _in_laps(group: Group, order: Callable[[Array], Array], turns: Array) -> tuple[Array, Array]:
    """Return the index and the lap for each of a group's ``turns``, which count from 0."""
    laps = np.zeros(len(turns), np.int64)
    if turns.max() >= len(group):  # Dividing takes longer than cutting a small patch does.
        laps, turns = np.divmod(turns, len(group))
    members = order(turns)
    return members + group.start if isinstance(group, range) else group[members], laps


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
    window: WindowOrder | None = None

    def __len__(self) -> int:
        """Return the number of batches."""
        whole, rest = divmod(self._share, self.batch_size)
        return whole if self.drop_last or not rest else whole + 1

    @property
    def _share(self) -> int:
        """The number of places that this rank takes."""
        each, left_over = divmod(len(self.mixture), self.world)
        return each + 1 if self.serves_all and self.rank < left_over else each

    @property
    def samples(self) -> int:
        """The number of pairs in those batches."""
        return min(self._share, len(self) * self.batch_size)

    @property
    def shares_are_equal(self) -> bool:
        return not self.serves_all or len(self.mixture) % self.world == 0

    def with_equal_shares(self) -> "Sampler":
        """Repeat the epoch as few times as make the ranks' shares equal. No mean is changed."""
        laps = self.world // math.gcd(len(self.mixture), self.world)
        quotas = [quota * laps for quota in self.mixture.quotas]
        return replace(self, mixture=Mixture(self.mixture.groups, quotas), window=None)

    def settings(self) -> dict[str, Any]:
        """Return the settings that a saved state must share with the loader that resumes it."""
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
        key = int(shuffle_keys(self.seed, epoch, 0)[0]) // 2 + first_batch
        order = partial(self._sliding, self.window) if self.window else self._whole
        for picks in order(epoch, first_batch):
            yield picks._replace(key=key)
            key += len(picks.indices) // self.batch_size

    def _whole(self, epoch: int, first_batch: int) -> Iterator[Picks]:
        size, end = self.batch_size, self.samples
        order = permutation(len(self.mixture), self.seed, epoch) if self.shuffle else np.asarray
        fill = self.mixture.filling(self.seed if self.shuffle else None, epoch)
        step = max(1, _PAIRS_PLANNED_AT_ONCE // size) * size
        for start in range(first_batch * size, end, step):
            positions = np.arange(start, min(start + step, end), dtype=np.int64)
            yield Picks(*fill(order(positions * self.world + self.rank)))

    def _sliding(self, window: WindowOrder, epoch: int, first_batch: int) -> Iterator[Picks]:
        """Regroup the window's moves into whole batches. Pairs left over wait for the next move."""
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
                    waiting[0, :ready], waiting[1, :ready], BlockSpan(needs.blocks, first, last)
                )
                waiting, left, first = waiting[:, ready:], left - ready, needs.first


def permutation(length: int, seed: int, epoch: int, stream: int = 0) -> Callable[[Array], Array]:
    """Return a shuffle of ``range(length)``, as a function from positions to indices.

    Each ``stream`` is another shuffle for the same seed and epoch.
    """
    keys = shuffle_keys(seed, epoch, stream)
    if length <= _LONGEST_LISTED:
        return np.random.RandomState(keys.view(np.uint32)).permutation(length).astype(np.int64).take
    return partial(shuffled_positions, lengths=length, keys=keys)


def shuffle_keys(seed: int, epoch: int, stream: int) -> Array:
    return random_bits(seed, Draws(epoch, stream), np.arange(-6, 0)).view(np.uint64)


def shuffled_positions(
    positions: Array, lengths: int | Array, keys: Array, salts: int | Array = 0
) -> Array:
    """Return where each position goes in a shuffle of ``range(length)``, without listing it all.

    ``lengths`` and ``salts`` may have a value for each position, to do many shuffles in one call.
    """
    values = positions.astype(np.uint64)
    lengths, salts = (np.broadcast_to(x, values.shape).astype(np.uint64) for x in (lengths, salts))
    bits = np.frexp(lengths - _ONE)[1].astype(np.uint64)
    values = _scramble(values, bits, keys, salts)
    outside = np.flatnonzero(values >= lengths)
    # Scramble a value again until it is in range. This cycle walking keeps the map one to one.
    while len(outside):
        values[outside] = _scramble(values[outside], bits[outside], keys, salts[outside])
        outside = outside[values[outside] >= lengths[outside]]
    return values.view(np.int64)


def _scramble(values: Array, bits: Array, keys: Array, salts: Array) -> Array:
    """Permute the numbers of ``bits`` bits, with a Feistel network that has a round per key."""
    low = bits >> _ONE
    high = bits - low
    low_mask, high_mask = (_ONE << low) - _ONE, (_ONE << high) - _ONE
    for key in keys:
        right, left = values & low_mask, values >> low
        left ^= mix(right + key + salts) & high_mask
        values = right << high | left
        low, high, low_mask, high_mask = high, low, high_mask, low_mask
    return values


def earlier_equals(values: Array) -> Array:
    """Return, for each of ``values``, how many of those before it are equal to it."""
    order = np.argsort(values, kind="stable")
    ranked, counts = values[order], np.empty(len(values), np.int64)
    counts[order] = np.arange(len(values)) - np.searchsorted(ranked, ranked)
    return counts


def rank_and_world() -> tuple[int, int]:
    """Return this process's rank, and the number of ranks.

    Do not keep the result: Lightning starts its process group only after the loaders are made.
    """
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1
