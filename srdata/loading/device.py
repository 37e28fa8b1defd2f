"""Keeping planes on a torch device, and cutting batches there."""

from collections.abc import Iterator

import numpy as np
import torch

from srdata.degradations.torch import upload
from srdata.errors import OptionError
from srdata.loading.batches import Sample
from srdata.loading.pairs import Pairs
from srdata.loading.stored import Finisher, carried, cuts_of, in_batches, stored_planes
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array
from srdata.store.compact.lines import Lines
from srdata.store.compact.planes import StoredPlanes
from srdata.store.joined import JoinedReader
from srdata.store.reader import Jitter, Pair, Shape

_UPLOAD_VALUES = 1 << 24

# A cut costs a GPU about the same whatever its size, so each makes many batches, which share it.
_VALUES_IN_A_CUT = 1 << 24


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
        for rows in cuts_of(len(indices), size, shapes, _VALUES_IN_A_CUT):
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
