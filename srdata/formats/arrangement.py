"""Which axes of an array are rows, columns, bands and frames, and moving frames in and out."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from srdata.pixels.levels import Array

Fill = Callable[[int], Array]
Key = tuple[int | slice, ...]


@dataclass(frozen=True)
class Arrangement:
    """``axes`` has a letter for each entry of ``shape``: Y, X, C for bands or Z for frames.

    Several axes of bands, or of frames, count as one in C order. With ``fortran``, the file
    holds the transpose of the array.
    """

    shape: tuple[int, ...]
    axes: str
    fortran: bool = False

    def sizes(self, letter: str) -> tuple[int, ...]:
        return tuple(n for n, axis in zip(self.shape, self.axes, strict=True) if axis == letter)

    @property
    def count(self) -> int:
        return math.prod(self.sizes("Z"))

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        return self.sizes("Y")[0], self.sizes("X")[0], math.prod(self.sizes("C"))

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.shape[::-1] if self.fortran else self.shape

    @property
    def stored_axes(self) -> str:
        return self.axes[::-1] if self.fortran else self.axes

    def has_frames_from(self, axis: int) -> bool:
        """Whether the frames differ along the stored ``axis`` or a later one."""
        later = zip(self.stored_shape[axis:], self.stored_axes[axis:], strict=True)
        return any(letter == "Z" and size > 1 for size, letter in later)

    def key(self, index: int) -> Key:
        """Return what selects a frame from the stored array."""
        place = iter(np.unravel_index(index, self.sizes("Z")))
        key = tuple(int(next(place)) if axis == "Z" else slice(None) for axis in self.axes)
        return key[::-1] if self.fortran else key

    def as_frame(self, selected: Array) -> Array:
        """Return (H, W, C) from what ``key`` selects."""
        turned = (selected.T if self.fortran else selected).transpose(self._order())
        return turned.reshape(self.frame_shape)

    def as_stored(self, frame: Array) -> Array:
        """The inverse of ``as_frame``."""
        split = frame.reshape(*self.frame_shape[:2], *self.sizes("C"))
        turned = split.transpose(np.argsort(self._order()))
        return turned.T if self.fortran else turned

    def enlarged(self, scale: int, count: int) -> "Arrangement":
        """Return that of ``count`` enlarged frames. A selection lies along the last frame axis."""
        shape = list(self.shape)
        for at, axis in enumerate(self.axes):
            if axis in "YX":
                shape[at] *= scale
            elif axis == "Z" and count != self.count:
                shape[at] = count if at == self.axes.rindex("Z") else 1
        return replace(self, shape=tuple(shape))

    def blocks(self, fill: Fill, dtype: np.dtype[np.generic], dims: int = 0) -> Iterator[Array]:
        """Yield the stored array in order, in blocks of at least its last ``dims`` axes.

        Each frame is asked for once. Unless the file has them one by one, they are all held.
        """
        outer = len(self.axes) - len(self.stored_axes.lstrip("Z"))
        if self.has_frames_from(min(outer, len(self.axes) - dims)):
            whole = np.empty(self.stored_shape, dtype)
            for index in range(self.count):
                whole[self.key(index)] = self.as_stored(fill(index))
            yield whole
            return
        numbers = np.arange(self.count).reshape(self.sizes("Z"))
        for index in numbers.ravel("F" if self.fortran else "C").tolist():
            yield self.as_stored(fill(index)).astype(dtype, copy=False)

    def _order(self) -> list[int]:
        letters = self.axes.replace("Z", "")
        return sorted(range(len(letters)), key=lambda at: "YXC".index(letters[at]))
