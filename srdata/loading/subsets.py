"""Seeing through ``Subset`` and ``ConcatDataset`` to the datasets inside them."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from srdata.loading.datasets import H5EvalDataset, Internals, internals
from srdata.loading.sampler import Group, earlier_equals
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array


class DatasetTree:
    """A dataset as a tree of Subsets and ConcatDatasets, through which indices are followed.

    ``leaves`` are the distinct datasets that samples come from, whether srdata's or not.
    """

    def __init__(self, dataset: Any) -> None:
        self.leaves: list[Any] = []
        self._length, self._may_repeat = len(dataset), False
        self._numbers: dict[int, int] = {}
        self._root = self._node(dataset)

    def _node(self, dataset: Any) -> "_Node":
        if _reads_as(dataset, ConcatDataset):
            return _ConcatNode([self._node(member) for member in dataset.datasets], dataset)
        if _reads_as(dataset, Subset) and _is_transparent(dataset.dataset):
            self._may_repeat = True
            return _SubsetNode(self._node(dataset.dataset), dataset)
        number = self._numbers.setdefault(id(dataset), len(self.leaves))
        if number == len(self.leaves):
            self.leaves.append(dataset)
        else:
            self._may_repeat = True
        leaf = _LeafNode(number, dataset)
        self._may_repeat |= leaf.lap is not None
        return leaf

    def own_leaves(self) -> dict[int, Internals]:
        """Return the leaves that are srdata's, by their number."""
        return {n: found for n, leaf in enumerate(self.leaves) if (found := internals(leaf))}

    @cached_property
    def whole_images(self) -> bool:
        """Whether every leaf serves test images."""
        return all(map(_holds_test_images, self.leaves))

    def cuttable_leaf(self) -> Internals | None:
        """Return the leaf if there is just one, and whole batches can be cut from it."""
        found = internals(self.leaves[0]) if len(self.leaves) == 1 else None
        return found if found and found.gathers else None

    def files(self) -> list[Group]:
        """Return the indices of each file that was joined, or each member of a ConcatDataset."""
        return self._root.files()

    def find(self, indices: Array) -> tuple[Array, Array]:
        """Return the leaf that serves each index, and the pair's index in that leaf."""
        return self._root.find(indices)

    @cached_property
    def repeats(self) -> Array | None:
        """For each index, how many earlier ones lead to the same pair. None if no pair repeats."""
        if not self._may_repeat or not self._length:
            return None
        leaves, local = self.find(np.arange(self._length, dtype=np.int64))
        repeats = earlier_equals(local * len(self.leaves) + leaves)
        return repeats if repeats.any() else None


def _holds_test_images(dataset: Any) -> bool:
    """Whether it is an ``H5EvalDataset``, or a user's wrapper that has one as an attribute."""
    held = [dataset, *getattr(dataset, "__dict__", {}).values()]
    while any(isinstance(each, Subset) for each in held):
        held = [each.dataset if isinstance(each, Subset) else each for each in held]
    return {isinstance(each, H5EvalDataset) for each in held if internals(each)} == {True}


def _reads_as(dataset: Any, kind: Any) -> bool:
    """Whether it is a ``kind``, and not a subclass that has its own ``__getitem__``."""
    return isinstance(dataset, kind) and type(dataset).__getitem__ is kind.__getitem__


def _is_transparent(dataset: Any) -> bool:
    """Whether the indices of a Subset of ``dataset`` can be followed into it.

    Another library's dataset may take keys that are not numbers, so its Subset counts as a leaf.
    """
    if _reads_as(dataset, Subset):
        return _is_transparent(dataset.dataset)
    return _reads_as(dataset, ConcatDataset) or internals(dataset) is not None


def _among(indices: Array, group: Group) -> Array:
    if isinstance(group, range):
        return (group.start <= indices) & (indices < group.stop)
    return np.isin(indices, group)


class _LeafNode:
    def __init__(self, number: int, dataset: Any) -> None:
        self._number, self._dataset = number, dataset
        ours = internals(dataset)
        #: A subclass may give a larger ``__len__``, to repeat its pairs. This is then their number.
        self.lap = ours.pairs.length if ours and len(dataset) > ours.pairs.length else None

    def files(self) -> list[Group]:
        ours, length = internals(self._dataset), len(self._dataset)
        return [*ours.pairs.files()] if ours and ours.pairs.length == length else [range(length)]

    def find(self, indices: Array) -> tuple[Array, Array]:
        return np.full(len(indices), self._number), indices % self.lap if self.lap else indices


class _SubsetNode:
    def __init__(self, whole: "_Node", subset: Any) -> None:
        indices, length = np.asarray(subset.indices, np.int64), len(subset.dataset)
        if (outside := (indices < -length) | (indices >= length)).any():
            raise IndexError(f"A Subset of {length:,} pairs asks for index {indices[outside][0]}.")
        self._whole, self._indices = whole, np.where(indices < 0, indices + length, indices)

    def files(self) -> list[Group]:
        return [np.flatnonzero(_among(self._indices, group)) for group in self._whole.files()]

    def find(self, indices: Array) -> tuple[Array, Array]:
        return self._whole.find(self._indices[indices])


class _ConcatNode:
    def __init__(self, members: list["_Node"], chain: Any) -> None:
        self._members = members
        self._starts = running_total(np.array([len(member) for member in chain.datasets]))

    def files(self) -> list[Group]:
        return [range(*ends) for ends in pairwise(self._starts.tolist())]

    def find(self, indices: Array) -> tuple[Array, Array]:
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        leaves, local = np.empty((2, len(indices)), np.int64)
        for owner in np.unique(owners).tolist():
            rows = owners == owner
            leaves[rows], local[rows] = self._members[owner].find(
                indices[rows] - self._starts[owner]
            )
        return leaves, local


_Node = _LeafNode | _SubsetNode | _ConcatNode
