"""Patches as lines of stored pixels, which are quick to copy, and the turning that is then left."""

from typing import NamedTuple

import numpy as np

from srdata.pixels.levels import Array


class Lines(NamedTuple):
    """Each field has a value for each patch.

    Its lines begin at ``first``, ``by_channel`` and ``by_line`` pixels apart. It is finished by
    reversing each line if it is ``mirrored``, and then swapping rows for columns if ``transposed``.
    """

    first: Array
    by_channel: Array
    by_line: Array
    mirrored: Array
    transposed: Array

    @classmethod
    def of(cls, walks: Array, size: int) -> "Lines":
        """``walks`` are as ``Reader.walks`` gives them."""
        first, by_channel, down, across = walks.T
        transposed = np.abs(across) != 1
        by_line, along = np.where(transposed, across, down), np.where(transposed, down, across)
        mirrored = along < 0
        return cls(first - mirrored * (size - 1), by_channel, by_line, mirrored, transposed)

    def cut(self, pixels: Array, shape: tuple[int, ...]) -> Array:
        """Return the lines (N, C, size, size), as they are stored."""
        channels, size, _ = shape
        first, by_channel, by_line = (values[:, None, None] for values in self[:3])
        starts: Array = (
            first + by_channel * np.arange(channels)[:, None] + by_line * np.arange(size)
        )
        # Seen as one opaque item per possible line, whole lines are copied by a single lookup.
        line = np.dtype((np.void, size * pixels.itemsize))
        every: Array = np.ndarray(len(pixels) - size + 1, line, pixels, 0, pixels.strides)
        return np.asarray(every[starts].view(pixels.dtype).reshape(*starts.shape, size))

    def turned(self, patches: Array) -> Array:
        """Finish ``patches`` in place."""
        if self.mirrored.any():
            patches[self.mirrored] = patches[self.mirrored, :, :, ::-1]
        if self.transposed.any():
            patches[self.transposed] = patches[self.transposed].swapaxes(2, 3)
        return patches
