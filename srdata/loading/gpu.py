"""Cutting batches on a GPU."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from itertools import starmap

import numpy as np
import torch

from srdata.base.parallel import ordered_map
from srdata.degradations.torch import make_pairs, upload
from srdata.errors import OptionError
from srdata.loading.collate import Sample
from srdata.loading.pairs import Pairs
from srdata.loading.prefetch import threads_for_cutting
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array
from srdata.store.compact.gather import Lines
from srdata.store.compact.planes import StoredPlanes
from srdata.store.concat import JoinedReader
from srdata.store.reader import Jitter, Pair, Reader, Shape

_UPLOAD_VALUES = 1 << 24

# A cut costs a GPU about the same whatever its size, so each makes many batches, which share it.
_VALUES_IN_A_RESIDENT_CUT = 1 << 24
_VALUES_IN_A_STREAMED_CUT = 1 << 23
_PAIRS_AT_ONCE, _LABEL_VALUES_AT_ONCE = 512, 1 << 25


def usable_device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise OptionError(f"The device {name!r} cannot be used ({cause}). Try 'cpu'.") from error
    return device


def room_on(device: torch.device) -> int:
    """Return the bytes that planes may take: half of what is free, leaving some for the model."""
    return torch.cuda.mem_get_info(device)[0] // 2 if device.type == "cuda" else 0


class DevicePlanes:
    """The planes are on the device. The CPU only says where each patch's lines begin."""

    def __init__(self, pairs: Pairs, parts: list[StoredPlanes], device: torch.device) -> None:
        self._reader, self._device = JoinedReader(pairs.reader.members()), device
        self._firsts = running_total(np.array([len(part.pixels) for part in parts])).tolist()
        dtype = carried(parts[0].pixels[:0].copy()).dtype
        self._pixels = torch.empty(self._firsts[-1], dtype=dtype, device=device)
        for part, first in zip(parts, self._firsts, strict=False):
            for start in range(0, len(part.pixels), _UPLOAD_VALUES):
                piece = carried(part.pixels[start : start + _UPLOAD_VALUES].copy())
                self._pixels[first + start : first + start + len(piece)] = piece
                part.file.release()
        self._finish = Finisher(device)
        self._steps = torch.arange(max(map(max, self._reader.shapes(0))), device=device)

    @classmethod
    def load(cls, pairs: Pairs, device: torch.device) -> "DevicePlanes | None":
        """Return None where the pairs must stream: they are not planes, or they do not fit."""
        parts = stored_planes(pairs.reader)
        if not 0 < sum(part.pixels.nbytes for part in parts) <= room_on(device):
            return None
        try:
            return cls(pairs, parts, device)
        except torch.cuda.OutOfMemoryError:
            return None

    def batches(self, indices: Array, jitter: Jitter | None, size: int) -> Iterator[Sample]:
        shapes = self._reader.shapes(0)
        for rows in cuts_of(len(indices), size, shapes, _VALUES_IN_A_RESIDENT_CUT):
            walks = self._walks(indices[rows], jitter and jitter.of(rows))
            yield from in_batches(map(self._cut, walks, shapes), size)

    def _walks(self, indices: Array, jitter: Jitter | None) -> Pair:
        if len(self._reader.readers) == 1:
            return self._reader.readers[0].walks(indices, jitter)
        walks = np.empty((2, len(indices), 4), np.int64)
        for owner, rows, local, share in self._reader.shares(indices, jitter):
            walks[:, rows] = self._reader.readers[owner].walks(local, share)
            walks[:, rows, 0] += self._firsts[owner]
        return walks[0], walks[1]

    def _cut(self, walks: Array, shape: Shape) -> torch.Tensor:
        """An index for each line takes a small part of the traffic of one for each pixel."""
        channels, size, _ = shape
        lines = Lines.of(walks, size)
        first, by_channel, by_line = upload(np.stack(lines[:3]), self._device)[..., None, None]
        starts = first + by_channel * self._steps[:channels, None] + by_line * self._steps[:size]
        patches = self._pixels.unfold(0, size, 1)[starts]
        return self._finish(patches, np.stack(lines[3:]))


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

        cuts = cuts_of(len(indices), size, shapes, _VALUES_IN_A_STREAMED_CUT)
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


def stored_planes(reader: Reader) -> list[StoredPlanes]:
    """Return each file's planes, or nothing unless all the files have planes of one type."""
    members = reader.members()
    parts = [member.planes for member in members if member.planes is not None]
    alike = len(parts) == len(members) and len({part.pixels.dtype for part in parts}) == 1
    return parts if alike and not reader.live else []


class Finisher:
    """From lines of stored pixels on a device to patches in [0, 1], with the CPU's very bits."""

    def __init__(self, device: torch.device) -> None:
        # CUDA divides by a Python number through its reciprocal, which changes the last bit.
        self._257, self._255 = torch.tensor([257.0, 255.0], dtype=torch.float32, device=device)[
            :, None
        ]

    def __call__(self, patches: torch.Tensor, turns: Array) -> torch.Tensor:
        """``turns`` (2, N) says which are mirrored, and which transposed."""
        if turns.any():
            mirrored, transposed = upload(turns, patches.device)[..., None, None, None]
            patches = torch.where(mirrored, patches.flip(3), patches)
            patches = torch.where(transposed, patches.mT, patches, out=torch.empty_like(patches))
        if patches.dtype == torch.int16:
            patches = (patches.int() & 0xFFFF) / self._257
        return torch.div(patches, self._255)


def carried(pixels: Array) -> torch.Tensor:
    """torch cannot index uint16, so those values travel as int16 and are mended after the cut."""
    return torch.from_numpy(pixels.view(np.int16) if pixels.dtype == np.uint16 else pixels)


def cuts_of(length: int, size: int, shapes: Sequence[Shape], values: int) -> list[slice]:
    """Divide pairs into runs of whole batches, with about ``values`` in each."""
    step = max(1, values // (size * sum(map(math.prod, shapes)))) * size
    return [slice(start, start + step) for start in range(0, length, step)]


def in_batches(sides: Iterable[torch.Tensor], size: int) -> Iterator[Sample]:
    """Unlike those of ``split``, one of these may be changed while autograd holds another."""
    lr, hr = (side.unsafe_split(size) for side in sides)
    return zip(lr, hr, strict=True)
