"""The cutters that make batches on a GPU, or on any other torch device.

A file's planes are kept on the device if they are small, and are otherwise streamed to it. A live
chain runs there too.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np
import torch

from srdata.base.messages import format_bytes
from srdata.base.parallel import PIXELS_IN_FLIGHT
from srdata.degradations.torch import make_pairs, upload
from srdata.errors import OptionError, SRDataError
from srdata.loading.collate import Sample
from srdata.loading.pairs import Pairs
from srdata.loading.prefetch import Cutter, Pace, in_whole_batches, threads_for_cutting
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array
from srdata.store.compact.gather import Lines
from srdata.store.compact.planes import StoredPlanes
from srdata.store.concat import JoinedReader
from srdata.store.reader import Jitter, Pair, Reader, Shape

_VALUES_IN_AN_UPLOAD = 1 << 24

# A cut costs a GPU about the same whatever its size, so each cut makes many batches.
_VALUES_IN_A_RESIDENT_CUT = 1 << 24
_VALUES_IN_A_STREAMED_CUT = 1 << 23
_PAIRS_IN_A_CHAIN_CUT, _LABEL_VALUES_IN_A_CHAIN_CUT = 512, 1 << 25


def usable_device(name: str | torch.device) -> torch.device:
    if cause := why_unusable(name):
        raise OptionError(f"The device {name!r} cannot be used ({cause}). Try 'cpu'.")
    return torch.device(name)


def why_unusable(name: str | torch.device) -> str | None:
    """Run one real operation, since torch also lists a GPU that it was not built for."""
    try:
        doubled = torch.ones(1, device=name) * 2
        if not doubled.is_meta:
            doubled.item()  # A GPU reports an error only when it is waited for.
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        return str(error).splitlines()[0].rstrip(".")
    return None


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an error of its own for it. cuDNN and cuBLAS say ALLOC_FAILED."""
    signs = ("out of memory", "allocate memory", "not enough memory", "alloc_failed")
    said = isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in signs)
    return said or isinstance(error, (MemoryError, torch.OutOfMemoryError))


@contextmanager
def explaining_memory(device: torch.device, way_out: str) -> Iterator[None]:
    """If ``device`` runs out of memory in the block, raise an error that gives the ``way_out``."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise SRDataError(f"The device {device} ran out of memory. {way_out}") from error


def room_on(device: torch.device) -> int:
    """Return the bytes that planes may take. The network has not run yet, and needs the rest."""
    return torch.cuda.mem_get_info(device)[0] // 10 if device.type == "cuda" else 0


def stored_planes(reader: Reader) -> list[StoredPlanes]:
    """Return each file's planes, or nothing unless all are of one type and served as stored."""
    members = reader.members()
    parts = [member.planes for member in members if member.planes is not None]
    alike = len(parts) == len(members) and len({part.pixels.dtype for part in parts}) == 1
    as_stored = not (reader.live or any(part.recipe.unclipped for part in parts))
    return parts if alike and as_stored else []


class ResidentCutter(Cutter[Sample]):
    """Keeps the planes on the device. The CPU only works out where each patch's lines begin."""

    on_cpu = False

    def __init__(self, pairs: Pairs, parts: list[StoredPlanes], device: torch.device) -> None:
        self._reader, self._device = JoinedReader(pairs.reader.members()), device
        self._shapes = self._reader.shapes(0)
        self._firsts = running_total(np.array([len(part.pixels) for part in parts])).tolist()
        dtype = _as_tensor(parts[0].pixels[:0].copy()).dtype
        self._pixels = torch.empty(self._firsts[-1], dtype=dtype, device=device)
        for part, first in zip(parts, self._firsts, strict=False):
            for start in range(0, len(part.pixels), _VALUES_IN_AN_UPLOAD):
                piece = _as_tensor(part.pixels[start : start + _VALUES_IN_AN_UPLOAD].copy())
                self._pixels[first + start : first + start + len(piece)] = piece
                part.file.release()
        self._convert = _PatchConverter(device)
        self._steps = torch.arange(max(map(max, self._shapes)), device=device)

    @classmethod
    def if_small(cls, pairs: Pairs, device: torch.device) -> "ResidentCutter | None":
        """Upload the planes, or return None if they would crowd out the network."""
        parts = stored_planes(pairs.reader)
        if sum(part.pixels.nbytes for part in parts) > room_on(device):
            return None
        try:
            return cls(pairs, parts, device)
        except torch.OutOfMemoryError:
            return None

    @classmethod
    def forced(cls, pairs: Pairs, device: torch.device) -> "ResidentCutter":
        parts = stored_planes(pairs.reader)
        size = format_bytes(sum(part.pixels.nbytes for part in parts))
        with explaining_memory(device, f"The planes take {size}. Leave out --resident."):
            return cls(pairs, parts, device)

    def pace(self, batch_size: int) -> Pace:
        values = sum(map(math.prod, self._shapes))
        return Pace(in_whole_batches(_VALUES_IN_A_RESIDENT_CUT // values, batch_size))

    def cut(self, indices: Array, draws: Jitter | None) -> Sample:
        lr, hr = map(self._patches, self._walks(indices, draws), self._shapes)
        return lr, hr

    def batches(self, cuts: Sequence[Sample], batch_size: int) -> Iterator[Sample]:
        (cut,) = cuts
        return _split(cut, batch_size)

    def _walks(self, indices: Array, draws: Jitter | None) -> Pair:
        """Return ``Reader.walks`` for the pixels of all the files, which lie end to end."""
        if len(self._reader.readers) == 1:
            return self._reader.readers[0].walks(indices, draws)
        walks = np.empty((2, len(indices), 4), np.int64)
        for owner, rows, local, share in self._reader.shares(indices, draws):
            walks[:, rows] = self._reader.readers[owner].walks(local, share)
            walks[:, rows, 0] += self._firsts[owner]
        return walks[0], walks[1]

    def _patches(self, walks: Array, shape: Shape) -> torch.Tensor:
        """Look up whole lines, which takes far less memory traffic than an index for each pixel."""
        channels, size, _ = shape
        lines = Lines.of(walks, size)
        first, by_channel, by_line = upload(np.stack(lines[:3]), self._device)[..., None, None]
        starts = first + by_channel * self._steps[:channels, None] + by_line * self._steps[:size]
        patches = self._pixels.unfold(0, size, 1)[starts]
        return self._convert(patches, np.stack(lines[3:]))


class _RawPatches(NamedTuple):
    """The inputs or the labels of a cut, on the CPU, as ``_PatchConverter`` takes them."""

    patches: torch.Tensor
    turns: Array


class StreamedCutter(Cutter[list[_RawPatches]]):
    """Threads cut stored pixels on the CPU, and the device turns them and converts them to floats.

    For an 8-bit file, that leaves a quarter as many bytes to cut, to pin and to send.
    """

    on_cpu = False

    def __init__(self, pairs: Pairs, device: torch.device, jobs: int | None) -> None:
        self._pairs, self._device, self._convert = pairs, device, _PatchConverter(device)
        self._threads = jobs or threads_for_cutting()
        self._pins = device.type == "cuda"
        # A new thread is on the first GPU, and pinning there would take some of that GPU's memory.
        self._own_gpu = torch.empty(0, device=device).device

    def pace(self, batch_size: int) -> Pace:
        values = sum(map(math.prod, self._pairs.reader.shapes(0)))
        pairs = in_whole_batches(_VALUES_IN_A_STREAMED_CUT // values, batch_size)
        ahead = min(4 * self._threads, PIXELS_IN_FLIGHT // (pairs * values))
        return Pace(pairs, self._threads, ahead)

    def cut(self, indices: Array, draws: Jitter | None) -> list[_RawPatches]:
        with torch.cuda.device(self._own_gpu) if self._pins else nullcontext():
            return [
                _RawPatches(patches.pin_memory() if self._pins else patches, turns)
                for patches, turns in self._stored(indices, draws)
            ]

    def batches(self, cuts: Sequence[list[_RawPatches]], batch_size: int) -> Iterator[Sample]:
        (cut,) = cuts
        # torch keeps a pinned block out of use until the copy from it has finished.
        sides = [
            self._convert(patches.to(self._device, non_blocking=self._pins), turns)
            for patches, turns in cut
        ]
        return _split(sides, batch_size)

    def _stored(self, indices: Array, draws: Jitter | None) -> Iterator[_RawPatches]:
        """Yield the inputs, and then the labels."""
        joined = JoinedReader(self._pairs.reader.members())
        parts, shares = stored_planes(joined), list(joined.shares(indices, draws))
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
            yield _RawPatches(_as_tensor(patches), turns)


class GpuChainCutter(Cutter[Sample]):
    """Runs a live chain on the device, for several batches at once.

    The CPU draws the chain's values, and cuts the part of the HR plane that each pair needs.
    """

    on_cpu = False

    def __init__(self, pairs: Pairs, device: torch.device) -> None:
        self._pairs, self._device = pairs, device

    def pace(self, batch_size: int) -> Pace:
        label_values = math.prod(self._pairs.reader.shapes(0)[1])
        pairs = min(_PAIRS_IN_A_CHAIN_CUT, _LABEL_VALUES_IN_A_CHAIN_CUT // label_values)
        return Pace(in_whole_batches(pairs, batch_size))

    def cut(self, indices: Array, draws: Jitter | None) -> Sample:
        joined, device = JoinedReader(self._pairs.reader.members()), self._device
        lr, hr = (
            torch.empty((len(indices), *shape), dtype=torch.float32, device=device)
            for shape in joined.shapes(0)
        )
        for owner, rows, local, share in joined.shares(indices, draws):
            reader, targets = joined.readers[owner], upload(rows, device)
            if reader.live and reader.recipe:
                made = make_pairs(reader.windows(local, share), reader.recipe.grid, device)
            else:
                made = [upload(side, device) for side in reader.batch(local, share)]
            lr[targets], hr[targets] = made
        return lr, hr

    def batches(self, cuts: Sequence[Sample], batch_size: int) -> Iterator[Sample]:
        (cut,) = cuts
        # Copy each batch, so that one which is kept or saved does not bring the whole cut along.
        return ((lr.clone(), hr.clone()) for lr, hr in _split(cut, batch_size))


class _PatchConverter:
    """Turns stored patches on a device and scales them to [0, 1], with the same bits as the CPU."""

    def __init__(self, device: torch.device) -> None:
        # CUDA divides by a Python number through its reciprocal, which changes the last bit.
        divisors = torch.tensor([[257.0], [255.0]], dtype=torch.float32, device=device)
        self._257, self._255 = divisors

    def __call__(self, patches: torch.Tensor, turns: Array) -> torch.Tensor:
        """``turns`` (2, N) says which patches to mirror, and which to transpose."""
        if turns.any():
            mirrored, transposed = upload(turns, patches.device)[..., None, None, None]
            patches = torch.where(mirrored, patches.flip(3), patches)
            patches = torch.where(transposed, patches.mT, patches, out=torch.empty_like(patches))
        if patches.dtype == torch.int16:
            patches = (patches.int() & 0xFFFF) / self._257
        return torch.div(patches, self._255)


def _as_tensor(pixels: Array) -> torch.Tensor:
    """torch cannot index uint16, so it travels as int16, which ``_PatchConverter`` undoes."""
    return torch.from_numpy(pixels.view(np.int16) if pixels.dtype == np.uint16 else pixels)


def _split(sides: Iterable[torch.Tensor], batch_size: int) -> Iterator[Sample]:
    """Split a cut's inputs and labels into batches that are views of them.

    With ``split``, changing one batch in place would make autograd refuse the others.
    """
    lr, hr = (side.unsafe_split(batch_size) for side in sides)
    return zip(lr, hr, strict=True)
