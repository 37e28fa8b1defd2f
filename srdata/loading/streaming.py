"""Sending a device the stored pixels of each batch, where its planes cannot be kept there."""

import math
from collections.abc import Iterator
from contextlib import closing, nullcontext
from itertools import starmap

import numpy as np
import torch

from srdata.base.parallel import ordered_map
from srdata.loading.batches import Sample
from srdata.loading.pairs import Pairs
from srdata.loading.ranks import threads_for_cutting
from srdata.loading.stored import Finisher, carried, cuts_of, in_batches, stored_planes
from srdata.pixels.levels import Array
from srdata.store.compact.lines import Lines
from srdata.store.joined import JoinedReader
from srdata.store.reader import Jitter

_VALUES_IN_A_CUT = 1 << 23


class StreamedPlanes:
    """Threads cut stored pixels ahead of the training step, and the device turns and converts them.

    For 8 bits that is a quarter of the bytes of floats, to cut, to pin and to send.
    """

    def __init__(self, pairs: Pairs, device: torch.device, jobs: int | None) -> None:
        self._pairs, self._device, self._finish = pairs, device, Finisher(device)
        self._jobs = jobs or threads_for_cutting()

    def batches(self, indices: Array, jitter: Jitter | None, size: int) -> Iterator[Sample]:
        pinned, shapes = self._device.type == "cuda", self._pairs.reader.shapes(0)
        # A new thread is on the first GPU, and pinning there would take some of its memory.
        own_gpu = torch.empty(0, device=self._device).device if pinned else -1

        def cut(rows: slice) -> list[tuple[torch.Tensor, Array]]:
            sides = self._stored(indices[rows], jitter and jitter.of(rows))
            with torch.cuda.device(own_gpu) if pinned else nullcontext():
                return [(p.pin_memory() if pinned else p, turns) for p, turns in sides]

        cuts = cuts_of(len(indices), size, shapes, _VALUES_IN_A_CUT)
        values = sum(map(math.prod, shapes))
        with closing(
            ordered_map(cut, cuts, self._jobs, lambda r: (r.stop - r.start) * values)
        ) as made:
            for sides in made:
                # torch keeps a pinned block out of use until the copy from it has finished.
                sent = ((p.to(self._device, non_blocking=pinned), turns) for p, turns in sides)
                yield from in_batches(starmap(self._finish, sent), size)

    def _stored(
        self, indices: Array, jitter: Jitter | None
    ) -> Iterator[tuple[torch.Tensor, Array]]:
        """Yield the lines of the inputs and then of the labels, with the turns that they need."""
        joined = JoinedReader(self._pairs.reader.members())
        parts, shares = stored_planes(joined), list(joined.shares(indices, jitter))
        walks = [joined.readers[owner].walks(local, share) for owner, _, local, share in shares]
        for side, shape in enumerate(joined.shapes(0)):
            patches = np.empty((len(indices), *shape), parts[0].pixels.dtype)
            turns = np.empty((2, len(indices)), bool)
            for (owner, rows, _, _), both in zip(shares, walks, strict=True):
                lines = Lines.of(both[side], shape[-1])
                cut, turns[:, rows] = lines.cut(parts[owner].pixels, shape), lines[3:]
                if len(shares) == 1:
                    patches = cut
                else:
                    patches[rows] = cut
            yield carried(patches), turns
