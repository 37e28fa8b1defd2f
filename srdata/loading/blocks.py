"""A dataset's files as blocks: runs of bytes that are read whole, each a source or a few."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from srdata.errors import OptionError
from srdata.loading.mixture import Group
from srdata.loading.nesting import Nest
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array
from srdata.store.mapped import MappedFile

_INDICES_AT_ONCE = 1 << 20


class Tenants(NamedTuple):
    """Some of a dataset's indices, in the order of their blocks, and how many each block holds."""

    members: Group
    counts: Array


class Blocks:
    """Blocks of about ``size`` bytes, numbered through all the files. ``sizes`` is in bytes."""

    def __init__(self, nest: Nest, size: int) -> None:
        ours = nest.ours()
        if len(ours) < len(nest.leaves) or any(x.pairs.reader.whole_images for x in ours.values()):
            raise OptionError(
                "memory needs to know where each pair lies, so it takes an H5PatchDataset, or a "
                "split, Subset or ConcatDataset of them. Put any other work in a transform."
            )
        self._nest, self._pairs = nest, [each.pairs for each in ours.values()]
        readers = [member for pairs in self._pairs for member in pairs.reader.members()]
        extents = [reader.extents(size) for reader in readers]
        self._offsets = [each.offsets for each in extents]
        self._first_blocks = running_total(np.array([len(each.firsts) - 1 for each in extents]))
        self._first_pairs = running_total(np.concatenate([np.diff(e.firsts) for e in extents]))
        self._leaf_starts = running_total(np.array([len(pairs.reader) for pairs in self._pairs]))
        self.sizes = np.concatenate([np.diff(each, axis=0).sum(axis=1) for each in self._offsets])

    def tenants(self, group: Group) -> Tenants:
        """A group that is in order already stays a range, and takes no memory."""
        counts, latest, in_order = np.zeros(len(self.sizes), np.int64), 0, True
        for blocks in self._holding(group):
            counts += np.bincount(blocks, minlength=len(counts))
            in_order = in_order and bool((np.diff(blocks, prepend=latest) >= 0).all())
            latest = blocks[-1]
        if not in_order:
            order = np.argsort(np.concatenate(list(self._holding(group))), kind="stable")
            group = _as_array(group)[order]
        return Tenants(group, counts)

    def _holding(self, group: Group) -> Iterator[Array]:
        for start in range(0, len(group), _INDICES_AT_ONCE):
            leaves, own = self._nest.find(_as_array(group[start : start + _INDICES_AT_ONCE]))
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
