"""Stored pixels on their way to a torch device, and from there to batches."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from srdata.degradations.torch import upload
from srdata.loading.batches import Sample
from srdata.pixels.levels import Array
from srdata.store.compact.planes import StoredPlanes
from srdata.store.reader import Reader, Shape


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
