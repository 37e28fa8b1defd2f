"""Shuffling a set that is larger than memory, through a window that slides over its files.

The files are divided into *blocks*: runs of bytes that are read whole, each one source or a few.
An epoch shuffles the blocks, lays them end to end, and slides the window along them. Time is the
number of bytes that the window has moved, and one step of it is a *move*.

A *visit* is one stay of a block in the window, and each pair that it serves is a *turn*. The turns
are spread evenly over the time that the block is wholly inside. Spacing them evenly, and not at
random, puts pairs from nearly every block of the window into each batch that is large enough.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from srdata.base.messages import format_bytes
from srdata.base.parallel import Workers
from srdata.base.randomness import mix
from srdata.errors import OptionError
from srdata.loading.sampler import (
    BlockSpan,
    Group,
    Mixture,
    Picks,
    permutation,
    shuffle_keys,
    shuffled_positions,
)
from srdata.loading.subsets import DatasetTree
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array
from srdata.store.hdf5 import MappedFile

_INDICES_AT_ONCE = 1 << 20

# Small sources are joined into blocks of a 64th of the window, or of 16 MB if that is less.
_LARGEST_BLOCK, _BLOCKS_IN_A_WINDOW = 16 << 20, 64
_MOVES_IN_A_WINDOW, _PAIRS_IN_A_MOVE = 16, 1 << 15

# The least time that a block stays, as a fraction of the window. Without it, the first and last
# blocks of an epoch would be inside for only an instant.
_SHORTEST_STAY = 0.5

# An epoch may have this many visits, or one for every so many bytes of the window. That keeps the
# table of visits small beside the window.
_USUAL_VISITS, _BYTES_FOR_A_VISIT = 1 << 16, 1000

_STREAM = 1 << 32  # The first random stream that is used here. A Mixture uses the low ones.

#: The columns of the table of visits. A visit is to one BLOCK, for one GROUP of the mixture and one
#: LAP. The block holds MEMBERS of the group's indices, from FIRST_MEMBER on. SALT decides their
#: order, and this rank serves turns START to STOP of it.
GROUP, BLOCK, FIRST_MEMBER, MEMBERS, LAP, SALT, START, STOP = range(8)

# Blocks are read until memory holds _HELD windows, and at least _AHEAD of a window past those in
# use. The second limit applies at an epoch's ends, where blocks stay longer.
_HELD, _AHEAD = 1.25, 1 / 16
_READERS = 3  # A solid-state disk needs several requests at once to reach its speed.


class BlockMembers(NamedTuple):
    """A group's indices, sorted by the block that holds them, and how many each block holds."""

    members: Group
    counts: Array


class Blocks:
    """Blocks of about ``size`` bytes, numbered through all the files. ``sizes`` is in bytes."""

    def __init__(self, tree: DatasetTree, size: int) -> None:
        ours = tree.own_leaves()
        if len(ours) < len(tree.leaves) or any(x.pairs.reader.whole_images for x in ours.values()):
            raise OptionError(
                "memory needs to know where each pair lies, so it takes an H5PatchDataset, or a "
                "split, Subset or ConcatDataset of them. Put any other work in a transform."
            )
        self._tree, self._pairs = tree, [each.pairs for each in ours.values()]
        readers = [member for pairs in self._pairs for member in pairs.reader.members()]
        extents = [reader.extents(size) for reader in readers]
        self._offsets = [each.offsets for each in extents]
        self._first_blocks = running_total(np.array([len(each.firsts) - 1 for each in extents]))
        self._first_pairs = running_total(np.concatenate([np.diff(e.firsts) for e in extents]))
        self._leaf_starts = running_total(np.array([len(pairs.reader) for pairs in self._pairs]))
        self.sizes = np.concatenate([np.diff(each, axis=0).sum(axis=1) for each in self._offsets])

    def members_of(self, group: Group) -> BlockMembers:
        """Sort ``group`` by block. A range that is sorted already stays one, to save memory."""
        counts, latest, in_order = np.zeros(len(self.sizes), np.int64), 0, True
        for blocks in self._holding(group):
            counts += np.bincount(blocks, minlength=len(counts))
            in_order = in_order and bool((np.diff(blocks, prepend=latest) >= 0).all())
            latest = blocks[-1]
        if not in_order:
            order = np.argsort(np.concatenate(list(self._holding(group))), kind="stable")
            group = _as_array(group)[order]
        return BlockMembers(group, counts)

    def _holding(self, group: Group) -> Iterator[Array]:
        """Yield the block of each index in ``group``, a million indices at a time."""
        for start in range(0, len(group), _INDICES_AT_ONCE):
            leaves, own = self._tree.find(_as_array(group[start : start + _INDICES_AT_ONCE]))
            places = self._leaf_starts[leaves]
            for leaf, pairs in enumerate(self._pairs):
                places[leaves == leaf] += pairs.in_file(own[leaves == leaf])
            yield np.searchsorted(self._first_pairs, places, side="right") - 1

    def files(self) -> list[MappedFile]:
        return [file for pairs in self._pairs for file in pairs.reader.files]

    def place(self, block: int) -> tuple[int, list[list[int]]]:
        """Return which of ``files`` holds a block, and the start and stop of each part of it."""
        file = int(np.searchsorted(self._first_blocks, block, side="right")) - 1
        row = block - self._first_blocks[file]
        return file, self._offsets[file][row : row + 2].T.tolist()


def _as_array(group: Group) -> Array:
    return np.arange(group.start, group.stop, dtype=np.int64) if isinstance(group, range) else group


@dataclass(frozen=True, eq=False)
class ShuffleWindow:
    """The order of each epoch, for a window of ``size`` bytes. It has no state."""

    size: int
    blocks: Blocks
    groups: Sequence[BlockMembers]
    quotas: Sequence[int]

    @classmethod
    def over(cls, tree: DatasetTree, mixture: Mixture, size: int) -> "ShuffleWindow":
        blocks = Blocks(tree, max(1, min(_LARGEST_BLOCK, size // _BLOCKS_IN_A_WINDOW)))
        groups = [blocks.members_of(group) for group in mixture.groups]
        largest = max(int(blocks.sizes[group.counts > 0].max(initial=0)) for group in groups)
        if size < 2 * largest:
            raise OptionError(
                f"memory is {format_bytes(size)}, but one source takes {format_bytes(largest)} and "
                f"a window must hold two. {format_bytes(30 * largest)} would shuffle well."
            )
        visits = sum(
            quota / len(group.members) * np.count_nonzero(group.counts)
            for group, quota in zip(groups, mixture.quotas, strict=True)
            if quota
        )
        if visits > (most := max(_USUAL_VISITS, size // _BYTES_FOR_A_VISIT)):
            raise OptionError(
                f"With this memory, an epoch may read sources {most:,} times, and this one "
                f"would {visits:,.0f} times. Lower num_samples, or raise memory."
            )
        return cls(size, blocks, groups, mixture.quotas)

    def moves(
        self, seed: int | None, epoch: int, world: int, places: range, skip: int
    ) -> Iterator[tuple[Array, Array, BlockSpan]]:
        """Yield the indices, laps and blocks of each move, for a rank's ``places`` in the epoch.

        The first ``skip`` pairs are left out. With no ``seed``, all come in the order of the files.
        """
        visits = _share(self._visits(seed, epoch, world), places)
        if not len(visits):
            return
        keys = None if seed is None else shuffle_keys(seed, epoch, _STREAM)
        clock = _Clock(visits, self.blocks.sizes[visits[:, BLOCK]], self.size, keys)
        for first, begun, done in clock.ticks():
            counts = done - begun
            if skip >= counts.sum():
                skip -= int(counts.sum())
                continue
            rows = np.repeat(np.arange(first, first + len(counts)), counts)
            turns = np.arange(len(rows)) + np.repeat(begun - running_total(counts)[:-1], counts)
            order = np.argsort(clock.times(rows, turns), kind="stable")[skip:]
            rows, turns, skip = rows[order], turns[order], 0
            needs = BlockSpan(visits[:, BLOCK], first, int(rows.max()))
            yield self._indices(visits[rows], turns, keys), visits[rows, LAP], needs

    def _visits(self, seed: int | None, epoch: int, world: int) -> Array:
        """Return the table of the epoch's visits, in the order in which they are read."""
        tables = [self._visits_of(group, seed, epoch, world) for group in range(len(self.groups))]
        visits = np.concatenate(tables)
        visits[:, SALT] = mix(np.arange(len(visits), dtype=np.uint64)).view(np.int64)
        visits = visits[visits[:, STOP] > 0]
        return visits[_shuffled(len(visits), seed, epoch, _STREAM)]

    def _visits_of(self, group: int, seed: int | None, epoch: int, world: int) -> Array:
        """Return a visit to each block of a group for each lap. The last lap may be partial."""
        members, counts = self.groups[group]
        laps, rest = divmod(self.quotas[group], max(1, len(members)))
        blocks = np.flatnonzero(counts)
        blocks = blocks[_shuffled(len(blocks), seed, epoch, _STREAM + 1 + group)]
        lap = np.zeros((len(blocks), 8), np.int64)
        lap[:, GROUP], lap[:, BLOCK] = group, blocks
        lap[:, FIRST_MEMBER] = running_total(counts)[blocks]
        lap[:, MEMBERS] = lap[:, STOP] = counts[blocks]
        visits = np.tile(lap, (laps + 1, 1))
        visits[:, LAP] = np.arange(laps + 1).repeat(len(blocks))
        ends = np.cumsum(counts[blocks])
        if rest and seed is not None:
            # Take the partial lap from few blocks, but from enough to fill every rank's window.
            enough = int(np.searchsorted(np.cumsum(self.blocks.sizes[blocks]), self.size * world))
            ends = np.rint(ends * (rest / max(rest, ends[min(enough, len(ends) - 1)])))
        visits[laps * len(blocks) :, STOP] = np.diff(np.minimum(ends, rest), prepend=0)
        return visits

    def _indices(self, visits: Array, turns: Array, keys: Array | None) -> Array:
        """Return the dataset's index for each turn. ``visits`` has a row for each turn."""
        turns = turns + visits[:, START]
        if keys is not None:
            turns = shuffled_positions(turns, visits[:, MEMBERS], keys, visits[:, SALT])
        indices = turns + visits[:, FIRST_MEMBER]
        for number, (members, _) in enumerate(self.groups):
            rows = visits[:, GROUP] == number
            own = indices[rows]
            indices[rows] = own + members.start if isinstance(members, range) else members[own]
        return indices


def _shuffled(length: int, seed: int | None, epoch: int, stream: int) -> Array:
    places = np.arange(length, dtype=np.int64)
    return places if seed is None else permutation(length, seed, epoch, stream)(places)


def _share(visits: Array, places: range) -> Array:
    """Return the visits that serve a rank's ``places``. The first and last may be cut short."""
    before = running_total(visits[:, STOP])[:-1]
    start, stop = (np.clip(end - before, 0, visits[:, STOP]) for end in (places.start, places.stop))
    visits[:, START], visits[:, STOP] = start, stop
    return np.asarray(visits[start < stop])


class _Clock:
    """The time at which each turn of each visit comes, in bytes that the window has moved."""

    def __init__(self, visits: Array, sizes: Array, window: int, keys: Array | None) -> None:
        self._turns, self._window = visits[:, STOP] - visits[:, START], window
        self._salts = visits[:, SALT].view(np.uint64) ^ (np.uint64(0) if keys is None else keys[0])
        edges = running_total(sizes).astype(np.float64)
        end = edges[-1] - window
        stay = min(window * _SHORTEST_STAY, end / 4)
        if keys is None:
            self._enter, self._leave = edges[:-1], edges[1:]
        elif end <= 0:
            self._enter, self._leave = np.zeros(len(sizes)), np.full(len(sizes), float(window))
        else:
            self._enter = (edges[1:] - window).clip(0, end - stay)
            self._leave = edges[:-1].clip(stay, end)

    def ticks(self) -> Iterator[tuple[int, Array, Array]]:
        """Yield, for each move, the first visit that is in the window, and two arrays.

        They count the turns that each visit from there on has served, before and after the move.
        """
        start, span = self._enter[0], self._leave[-1] - self._enter[0]
        step = min(self._window / _MOVES_IN_A_WINDOW, span * _PAIRS_IN_A_MOVE / self._turns.sum())
        done = np.zeros_like(self._turns)
        for move in range(int(span / step) + 2):
            before, now = start + move * step, start + (move + 1) * step
            first = int(np.searchsorted(self._leave, before, side="right"))
            rows = slice(first, int(np.searchsorted(self._enter, now)))
            begun, done[rows] = done[rows].copy(), self._done_by(now, rows)
            yield first, begun, done[rows]

    def times(self, rows: Array, turns: Array) -> Array:
        share = (turns + self._jitter(rows, turns)) / self._turns[rows]
        return np.asarray(self._enter[rows] + share * (self._leave[rows] - self._enter[rows]))

    def _done_by(self, now: float, rows: slice) -> Array:
        """Return how many turns each of these visits has served by the time ``now``."""
        share = (now - self._enter[rows]) / (self._leave[rows] - self._enter[rows])
        part, whole = np.modf(share.clip(0, 1) * self._turns[rows])
        return np.asarray(whole + (self._jitter(rows, whole) < part), np.int64)

    def _jitter(self, rows: Array | slice, turns: Array) -> Array:
        """Return a random fraction for each turn, which places it within its slot of time."""
        return np.asarray(
            (mix(self._salts[rows] + turns.astype(np.uint64)) >> np.uint64(11)) / 2**53
        )


def through_window(plans: Iterator[Picks], window: ShuffleWindow) -> Iterator[Picks]:
    """Yield each plan once its blocks are in memory, and release the blocks that are finished."""
    blocks, files = window.blocks, window.blocks.files()
    held: deque[tuple[int, Callable[[], None]]] = deque()

    def fetch(block: int) -> None:
        file, parts = blocks.place(block)
        for start, stop in parts:
            files[file].fetch(start, stop)
            files[file].unmap_around(start, stop)

    def release(block: int) -> None:
        file, parts = blocks.place(block)
        for start, stop in parts:
            files[file].release(start, stop)

    for file in files:
        file.map_in_small_pages()
    pool, ends = Workers(_READERS), None
    try:
        for picks in plans:
            assert picks.needs is not None
            order, first, last = picks.needs
            ends = np.cumsum(blocks.sizes[order]) if ends is None else ends
            asked = held[-1][0] + 1 if held else 0
            while held and held[0][0] < first:
                release(order[held.popleft()[0]])
            behind = ends[first] - blocks.sizes[order[first]]
            room = max(behind + _HELD * window.size, ends[last] + _AHEAD * window.size)
            wanted = range(max(asked, first), max(last + 1, int(np.searchsorted(ends, room))))
            held.extend((place, pool.begin(fetch, order[place])) for place in wanted)
            for place, fetched in held:
                if place <= last:
                    fetched()
            yield picks
    finally:
        pool.close()
        for file in files:
            file.unmap(0, file.size)
