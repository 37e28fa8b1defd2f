"""Keeping planes on a torch device, and cutting batches there."""

from collections.abc import Iterator

import numpy as np
import torch

from srdata.errors import OptionError
from srdata.loading.batches import Sample
from srdata.pixels.levels import Array
from srdata.store.compact.planes import StoredPlanes
from srdata.store.joined import JoinedReader
from srdata.store.reader import Jitter, Reader

_UPLOAD_VALUES = 1 << 24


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
    """The CPU finds the patches of many batches at once; the device reads and converts them."""

    def __init__(self, reader: JoinedReader, parts: list[StoredPlanes], device: torch.device):
        self._reader, self._device = reader, device
        self._deep = parts[0].pixels.itemsize == 2
        # torch cannot index uint16, so those values travel as int16 and are mended after the cut.
        dtype = np.dtype(np.int16) if self._deep else parts[0].pixels.dtype
        self._firsts = np.cumsum([0] + [len(part.pixels) for part in parts]).tolist()
        self._pixels = torch.empty(
            self._firsts[-1], dtype=getattr(torch, dtype.name), device=device
        )
        for part, first in zip(parts, self._firsts, strict=False):
            for start in range(0, len(part.pixels), _UPLOAD_VALUES):
                piece = torch.from_numpy(
                    part.pixels[start : start + _UPLOAD_VALUES].view(dtype).copy()
                )
                self._pixels[first + start : first + start + len(piece)] = piece
                part.file.release()
        # CUDA divides by a Python number through its reciprocal, which changes the last bit.
        self._257, self._255 = torch.tensor([257.0, 255.0], dtype=torch.float32, device=device)
        self._steps = [
            [torch.arange(side, device=device) for side in shape] for shape in reader.shapes(0)
        ]

    @classmethod
    def load(cls, reader: Reader, device: torch.device) -> "DevicePlanes | None":
        """Return None where the pairs must stream: they are not planes, or they do not fit."""
        joined = JoinedReader(reader.members())
        parts = [part.planes for part in joined.readers if part.planes is not None]
        if (
            len(parts) < len(joined.readers)
            or len({part.pixels.dtype for part in parts}) > 1
            or not 0 < sum(part.pixels.nbytes for part in parts) <= room_on(device)
        ):
            return None
        try:
            return cls(joined, parts, device)
        except torch.cuda.OutOfMemoryError:
            return None

    def batches(self, indices: Array, jitter: Jitter | None, size: int) -> Iterator[Sample]:
        walks = np.empty((2, len(indices), 4), np.int64)
        for owner, rows, local, share in self._reader.shares(indices, jitter):
            walks[:, rows] = self._reader.readers[owner].walks(local, share)
            walks[:, rows, 0] += self._firsts[owner]
        uploaded = torch.from_numpy(walks).to(self._device)
        for start in range(0, len(indices), size):
            lr, hr = uploaded[:, start : start + size]
            yield self._cut(lr, *self._steps[0]), self._cut(hr, *self._steps[1])

    def _cut(
        self, walks: torch.Tensor, channels: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor
    ) -> torch.Tensor:
        first, channel, down, across = walks[:, :, None, None, None].unbind(1)
        starts = first + channel * channels[:, None, None] + down * rows[:, None]
        values = self._pixels[starts + across * columns]
        if self._deep:
            values = (values.int() & 0xFFFF).float() / self._257
        return torch.div(values.float(), self._255)
