"""Pictures of different sizes in one tensor, so that a device handles many with each operation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from srdata.pixels.levels import Array
from srdata.pixels.resize import mirrored


class Canvas(NamedTuple):
    """Each picture is the top left ``sizes`` (N, 2) of its ``values`` (N, C, H, W).

    What lies outside it is finite, and is never read into a picture.
    """

    values: torch.Tensor
    sizes: Array

    def padded(self, before: Array | int, shape: Sequence[int]) -> torch.Tensor:
        """Return ``shape`` of each picture mirrored outwards, from ``before`` above and left."""
        starts = np.broadcast_to(before, self.sizes.shape)
        rows, columns = (
            mirrored(np.arange(shape[axis]) - starts[:, [axis]], self.sizes[:, [axis]])
            for axis in (0, 1)
        )
        return picked(self.values, rows, columns)


def upload(array: Array, device: torch.device) -> torch.Tensor:
    # CUDA stages pageable memory before it returns, so there the array may be dropped at once.
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def along(values: torch.Tensor, places: torch.Tensor, axis: int) -> torch.Tensor:
    """Return each picture's own rows (``axis`` 0) or columns (1), at ``places`` (N, L)."""
    count, channels, height, width = values.shape
    if axis == 0:
        return values.gather(2, places[:, None, :, None].expand(count, channels, -1, width))
    return values.gather(3, places[:, None, None, :].expand(count, channels, height, -1))


def picked(values: torch.Tensor, rows: Array, columns: Array) -> torch.Tensor:
    for axis, places in enumerate((rows, columns)):
        values = along(values, upload(places.astype(np.int64), values.device), axis)
    return values


def each(numbers: Sequence[float], device: torch.device) -> torch.Tensor:
    """Return a number for each picture, as float32 (N, 1, 1, 1)."""
    return upload(np.array(numbers, np.float32).reshape(-1, 1, 1, 1), device)
