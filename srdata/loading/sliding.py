"""The order of an epoch that slides a window of memory over its blocks. It has no state.

The blocks are shuffled and laid end to end, and time is how many bytes the window has moved. A
block's pairs come evenly over the time that it is wholly inside. Spacing them evenly, and not at
random, puts nearly every block of the window into every batch that has room.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from srdata.base.messages import format_bytes
from srdata.base.randomness import mix
from srdata.errors import OptionError
from srdata.loading.blocks import Blocks, Tenants
from srdata.loading.mixture import Mixture
from srdata.loading.nesting import Nest
from srdata.loading.order import keys_for, permutation, scattered
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array

_LARGEST_BLOCK, _BLOCKS_IN_A_WINDOW = 16 << 20, 64  # For joining small sources into one read.
_MOVES_IN_A_WINDOW, _PAIRS_IN_A_MOVE = 16, 1 << 15
_SHORTEST_STAY = 0.5  # In windows. An epoch's outermost blocks would otherwise have no time inside.
_USUAL_VISITS, _BYTES_FOR_A_VISIT = 1 << 16, 1000  # So that the order is small beside the window.
_STREAM = 1 << 32  # Beyond those of a mixture.

#: The columns of an epoch's visits, each to one block, which serves its turns from START to STOP.
GROUP, BLOCK, FIRST_MEMBER, MEMBERS, LAP, SALT, START, STOP = range(8)


class Needs(NamedTuple):
    """Of the epoch's ``blocks``, some pairs need those up to ``last`` and none before ``first``."""

    blocks: Array
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class Window:
    size: int
    blocks: Blocks
    groups: Sequence[Tenants]
    quotas: Sequence[int]

    @classmethod
    def over(cls, nest: Nest, mixture: Mixture, size: int) -> "Window":
        blocks = Blocks(nest, max(1, min(_LARGEST_BLOCK, size // _BLOCKS_IN_A_WINDOW)))
        groups = [blocks.tenants(group) for group in mixture.groups]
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
    ) -> Iterator[tuple[Array, Array, Needs]]:
        """Yield the indices and laps of a rank's ``places`` in the epoch, less the first ``skip``.

        With no ``seed``, blocks and their pairs come in the order of the files.
        """
        visits = _share(self._visits(seed, epoch, world), places)
        if not len(visits):
            return
        keys = None if seed is None else keys_for(seed, epoch, _STREAM)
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
            needs = Needs(visits[:, BLOCK], first, int(rows.max()))
            yield self._indices(visits[rows], turns, keys), visits[rows, LAP], needs

    def _visits(self, seed: int | None, epoch: int, world: int) -> Array:
        tables = [self._visits_of(group, seed, epoch, world) for group in range(len(self.groups))]
        visits = np.concatenate(tables)
        visits[:, SALT] = mix(np.arange(len(visits), dtype=np.uint64)).view(np.int64)
        visits = visits[visits[:, STOP] > 0]
        return visits[_shuffled(len(visits), seed, epoch, _STREAM)]

    def _visits_of(self, group: int, seed: int | None, epoch: int, world: int) -> Array:
        """Return a visit to each block for each lap, the last of which may be cut short."""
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
        if rest and seed is not None:  # Read few blocks for it, but enough to fill every window.
            enough = int(np.searchsorted(np.cumsum(self.blocks.sizes[blocks]), self.size * world))
            ends = np.rint(ends * (rest / max(rest, ends[min(enough, len(ends) - 1)])))
        visits[laps * len(blocks) :, STOP] = np.diff(np.minimum(ends, rest), prepend=0)
        return visits

    def _indices(self, visits: Array, turns: Array, keys: Array | None) -> Array:
        turns = turns + visits[:, START]
        if keys is not None:
            turns = scattered(turns, visits[:, MEMBERS], keys, visits[:, SALT])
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
    """Return the visits that serve ``places``. Only the first and last are another rank's too."""
    before = running_total(visits[:, STOP])[:-1]
    start, stop = (np.clip(end - before, 0, visits[:, STOP]) for end in (places.start, places.stop))
    visits[:, START], visits[:, STOP] = start, stop
    return np.asarray(visits[start < stop])


class _Clock:
    """When each turn of each visit comes."""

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
        """Yield the first visit of each move, and the turns that each had done before and after."""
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
        share = (now - self._enter[rows]) / (self._leave[rows] - self._enter[rows])
        part, whole = np.modf(share.clip(0, 1) * self._turns[rows])
        return np.asarray(whole + (self._jitter(rows, whole) < part), np.int64)

    def _jitter(self, rows: Array | slice, turns: Array) -> Array:
        """Return where in its own stretch of time each turn falls, from 0 to 1."""
        return np.asarray(
            (mix(self._salts[rows] + turns.astype(np.uint64)) >> np.uint64(11)) / 2**53
        )
