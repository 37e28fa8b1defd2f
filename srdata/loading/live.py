"""Making batches with a live chain: on threads, or on the device that they are for."""

import math
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

import numpy as np
import torch

from srdata.base.parallel import ordered_map
from srdata.degradations.torch import make_pairs, upload
from srdata.loading.batches import Sample
from srdata.loading.pairs import Pairs
from srdata.loading.ranks import cores_of_this_rank
from srdata.pixels.levels import Array
from srdata.store.joined import JoinedReader
from srdata.store.reader import Jitter, Pair

_VALUES_IN_A_TASK = 1 << 19
_VALUES_FOR_A_THREAD = 12_000  # Smaller labels are mostly Python's work, which threads only slow.
_PAIRS_AT_ONCE, _LABEL_VALUES_AT_ONCE = 512, 1 << 25


class OnThreads:
    """Threads take a few pairs each, and work a batch or two ahead of the training step."""

    def __init__(self, pairs: Pairs, jobs: int | None) -> None:
        self._pairs, self._jobs = pairs, jobs

    def batches(self, in_file: Array, jitter: Jitter | None, size: int) -> Iterator[Sample]:
        assert jitter is not None
        values = math.prod(self._pairs.reader.shapes(0)[1])
        step = min(size, max(1, _VALUES_IN_A_TASK // values))
        lengths = [min(size, len(in_file) - start) for start in range(0, len(in_file), size)]
        tasks = (
            slice(number * size + start, number * size + min(start + step, length))
            for number, length in enumerate(lengths)
            for start in range(0, length, step)
        )

        def make(rows: slice) -> Pair:
            return self._pairs.reader.batch(in_file[rows], jitter.of(rows))

        jobs = self._jobs or min(cores_of_this_rank(), max(1, values // _VALUES_FOR_A_THREAD))
        ahead = 2 * -(-size // step)
        with closing(ordered_map(make, tasks, jobs, lambda _: step * values, ahead)) as made:
            for length in lengths:
                lr, hr = map(np.concatenate, zip(*islice(made, -(-length // step)), strict=True))
                yield torch.from_numpy(lr), torch.from_numpy(hr)


class OnDevice:
    """The CPU draws, and cuts windows. The device degrades those of several batches at once."""

    def __init__(self, pairs: Pairs, device: torch.device) -> None:
        self._pairs, self._device = pairs, device

    def batches(self, in_file: Array, jitter: Jitter | None, size: int) -> Iterator[Sample]:
        assert jitter is not None
        values = math.prod(self._pairs.reader.shapes(0)[1])
        step = max(1, min(_PAIRS_AT_ONCE, _LABEL_VALUES_AT_ONCE // values) // size) * size
        for start in range(0, len(in_file), step):
            rows = slice(start, start + step)
            lr, hr = self._make(in_file[rows], jitter.of(rows))
            # Copies, so that a batch which is kept or saved does not bring the others along.
            for first, second in zip(lr.split(size), hr.split(size), strict=True):  # type: ignore[no-untyped-call]
                yield first.clone(), second.clone()

    def _make(self, in_file: Array, jitter: Jitter) -> Sample:
        joined, device = JoinedReader(self._pairs.reader.members()), self._device
        lr, hr = (
            torch.empty((len(in_file), *shape), dtype=torch.float32, device=device)
            for shape in joined.shapes(0)
        )
        for owner, places, local, share in joined.shares(in_file, jitter):
            reader, targets = joined.readers[owner], upload(places, device)
            if reader.live and reader.recipe:
                made = make_pairs(reader.windows(local, share), reader.recipe.grid, device)
            else:
                made = [upload(side, device) for side in reader.batch(local, share)]
            lr[targets], hr[targets] = made
        return lr, hr
