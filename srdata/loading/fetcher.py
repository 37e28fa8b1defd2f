"""Turning a sampler's indices, in a given epoch, into batches on a device."""

import copy
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from srdata.base.randomness import Draws
from srdata.degradations.chain import runs_on_a_gpu
from srdata.loading.collate import with_size_check
from srdata.loading.datasets import Internals
from srdata.loading.epochs import Serving, serving
from srdata.loading.gpu import GpuChainCutter, ResidentCutter, StreamedCutter, stored_planes
from srdata.loading.pairs import Pairs
from srdata.loading.prefetch import CpuChainCutter, CpuCutter, Cutter, Prefetcher, warm_cache
from srdata.loading.sampler import Picks
from srdata.loading.shuffle_window import ShuffleWindow, through_window
from srdata.loading.subsets import DatasetTree
from srdata.pixels.levels import Array

#: The kinds of device on which a loader makes its batches. For the others, the CPU does.
CUTTING_DEVICES = ("cuda",)


class _Pass:
    """Stands for one pass, for as long as it lasts."""


class Fetcher:
    """Cuts whole batches where it can, and otherwise reads ``dataset`` one sample at a time."""

    def __init__(
        self,
        dataset: Any,
        tree: DatasetTree,
        device: torch.device,
        resident: bool | None,
        pin_memory: bool,
        jobs: int | None,
        window: ShuffleWindow | None,
    ) -> None:
        self._dataset, self._tree, self._device, self._jobs = dataset, tree, device, jobs
        self._pin = device.type == "cuda" or (pin_memory and torch.cuda.is_available())
        self._moves = self._pin or device.type != "cpu"
        self._window, self._resident, self._has_shuffled = window, resident, False
        self._prefetchers: dict[bool, Prefetcher] = {}
        self._pass = _Pass()

    def read_ahead(self, plans: Iterator[Picks], shuffled: bool) -> Iterator[Picks]:
        """Begin a pass. Return ``plans``, and start to read from the disk what they will need."""
        self._pass = _Pass()
        if self._window:
            return through_window(plans, self._window)
        source = self._tree.cuttable_leaf()
        resident = source and isinstance(self._prefetcher(source).cutter, ResidentCutter)
        if shuffled and not (self._has_shuffled or resident):
            self._has_shuffled = True
            readers = [ours.pairs.reader for ours in self._tree.own_leaves().values()]
            share = min(1, len(self._dataset) / max(1, sum(map(len, readers))))
            files = [file for reader in readers for file in reader.files]
            warm_cache(files, share, may_warn=not self._tree.whole_images)
        return plans

    def batches(self, picks: Picks, epoch: int, size: int) -> Iterator[Any]:
        if source := self._tree.cuttable_leaf():
            return self._cut(source, picks, epoch, size)
        return self._read_samples(picks, epoch, size)

    def _read_samples(self, picks: Picks, epoch: int, size: int) -> Iterator[Any]:
        for some, batch in self.index_batches(picks, epoch, size):
            samples = []
            with serving(batch):
                for index in some:
                    samples.append(self._dataset[index])
                    batch.memo.clear()
            yield self.collate(with_size_check(samples) if self._tree.whole_images else samples)

    def index_batches(
        self, picks: Picks, epoch: int, size: int
    ) -> Iterator[tuple[list[int], Serving]]:
        """Yield each batch's indices, with the epoch and repeats that its datasets must draw."""
        random = {
            number: ours for number, ours in self._tree.own_leaves().items() if ours.epochs.random
        }
        indices = picks.indices
        leaves, own = self._tree.find(indices)
        in_file = own.copy()
        for number, ours in random.items():
            in_file[leaves == number] = ours.pairs.in_file(own[leaves == number])
        repeats = np.broadcast_to(self._repeats(picks) if random else 0, len(indices))
        reads = list(zip(leaves.tolist(), in_file.tolist(), repeats.tolist(), strict=True))
        draws = picks.batch_draws(size).tolist()
        for start, draw in zip(range(0, len(indices), size), draws, strict=True):
            due: dict[int, dict[int, deque[int]]] = {n: defaultdict(deque) for n in random}
            for leaf, index, repeat in reads[start : start + size]:
                if leaf in due:
                    due[leaf][index].append(repeat)
            queues = {random[leaf].epochs: due[leaf] for leaf in due}
            batch = Serving(epoch, queues, draw=draw, pass_=self._pass)
            yield indices[start : start + size].tolist(), batch

    def _repeats(self, picks: Picks) -> int | Array:
        """Return, for each pick, a number that tells it from other picks of the same pair.

        A pair comes again if the epoch goes round the dataset twice, or the dataset holds it twice.
        """
        if self._tree.repeats is None:
            return picks.laps if picks.laps.any() else 0
        return np.asarray(picks.laps * self._most_repeats + self._tree.repeats[picks.indices])

    @cached_property
    def _most_repeats(self) -> int:
        return 1 if self._tree.repeats is None else int(self._tree.repeats.max()) + 1

    def _cut(self, source: Internals, picks: Picks, epoch: int, size: int) -> Iterator[Any]:
        """Cut whole batches, then apply any transform, add any index, and move them."""
        pairs, epochs, finish = source.pairs, source.epochs, source.finish
        own = self._tree.find(picks.indices)[1]
        in_file, random = pairs.in_file(own), epochs.random
        repeats = self._repeats(picks) if random else 0
        shared = picks.batch_draws(size).repeat(size)[: len(own)] if pairs.any_scale else 0
        jitter = pairs.jitter(in_file, Draws(epoch, repeats, shared))
        extras = finish.extras(pairs, own, in_file, jitter)
        prefetcher = self._prefetcher(source)
        cuts = prefetcher.batches(in_file, jitter, size)
        moves = self._moves and (bool(extras) or prefetcher.cutter.on_cpu)
        if not (random or extras or moves) and finish.transform is None:
            yield from cuts
            return
        for start, cut in zip(range(0, len(own), size), cuts, strict=True):
            rows = slice(start, start + size)
            if random:
                epochs.note(in_file[rows], epoch, _of(repeats, rows))
            if not isinstance(shared, int):
                epochs.note_batch(in_file[rows], shared[start])
            its = {name: values[rows] for name, values in extras.items()}
            if finish.transform is not None:
                seeds = finish.seeds(pairs.seed, Draws(epoch, _of(repeats, rows)), in_file[rows])
                yield self.collate(finish.samples(cut, its, seeds))
            elif moves:
                yield self._move(finish.stacked(cut, its))
            else:
                yield finish.stacked(cut, its)

    def _prefetcher(self, source: Internals) -> Prefetcher:
        """Make it at the first batch, by when a trainer has chosen this rank's device.

        A transform takes tensors on the CPU, so with a transform nothing is cut on the device.
        """
        on_device = self._device.type in CUTTING_DEVICES and source.finish.transform is None
        if on_device not in self._prefetchers:
            self._prefetchers[on_device] = Prefetcher(self._new_cutter(source.pairs, on_device))
        return self._prefetchers[on_device]

    def _new_cutter(self, pairs: Pairs, on_device: bool) -> Cutter[Any]:
        recipes = [member.recipe for member in pairs.reader.members() if member.recipe]
        if pairs.any_scale:
            return CpuChainCutter(pairs, self._jobs)
        if any(each.frames or (each.chain and not runs_on_a_gpu(each.chain)) for each in recipes):
            on_device = False
        if pairs.live and on_device:
            return GpuChainCutter(pairs, self._device)
        if pairs.live:
            return CpuChainCutter(pairs, self._jobs)
        if not (on_device and stored_planes(pairs.reader)):
            return CpuCutter(pairs, self._jobs, self._window.size if self._window else None)
        if self._resident:
            return ResidentCutter.forced(pairs, self._device)
        may_stay = self._resident is None and not self._window
        resident = ResidentCutter.if_small(pairs, self._device) if may_stay else None
        return resident or StreamedCutter(pairs, self._device, self._jobs)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cutters, which may hold planes on a GPU. A copy makes its own."""
        return {**vars(self), "_prefetchers": {}, "_has_shuffled": False}

    def collate(self, samples: Sequence[Any]) -> Any:
        return self._move(default_collate(samples))  # type: ignore[arg-type]

    def _move(self, value: Any) -> Any:
        """Return ``value`` with every tensor in it on the device, however deeply it is nested."""
        if isinstance(value, torch.Tensor):
            # torch keeps a pinned block out of use until the copy from it has finished.
            value = value.pin_memory() if self._pin and value.is_cpu else value
            return value.to(self._device, non_blocking=self._pin)
        if isinstance(value, tuple) and hasattr(value, "_fields"):  # A named tuple.
            return type(value)(*map(self._move, value))
        if isinstance(value, (tuple, list, deque)):  # default_collate turns tuples into lists.
            return tuple(map(self._move, value))
        if isinstance(value, Mapping):
            keeps_type = type(value) in (OrderedDict, defaultdict)
            moved: Any = copy.copy(value) if keeps_type else {}
            moved.update({key: self._move(item) for key, item in value.items()})
            return moved
        return value


def _of(repeats: int | Array, rows: slice) -> int | Array:
    return repeats if isinstance(repeats, int) else repeats[rows]
