"""How many pairs an epoch takes from each part of a dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from srdata.base.messages import count
from srdata.base.validation import as_list, real_number
from srdata.errors import OptionError
from srdata.loading.order import permutation
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array

#: Some of a dataset's indices.
Group: TypeAlias = range | Array


@dataclass(frozen=True, eq=False)
class Mixture:
    """An epoch has a place for each pair that it serves: ``quotas[i]`` of them from ``groups[i]``.

    A group fills its places in laps, so its pairs come equally often, to within one.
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
        """Return a function from places to their indices and laps.

        ``seed`` chooses the pairs of a lap that is cut short. With None, they are the first.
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
    laps = np.zeros(len(turns), np.int64)
    if turns.max() >= len(group):  # Dividing takes longer than cutting a small patch does.
        laps, turns = np.divmod(turns, len(group))
    members = order(turns)
    return members + group.start if isinstance(group, range) else group[members], laps
