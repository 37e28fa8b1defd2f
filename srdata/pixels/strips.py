"""Handing on a very large plane that was cut from a larger one, without a second copy of it."""

from collections.abc import Iterator

import numpy as np

from srdata.pixels.levels import Array

_LARGEST_COPY = 1 << 28  # Bytes.
_ROWS = 256


def gathered(planes: Array) -> Array:
    """Return ``planes`` (C, H, W) in one piece of memory, unless they are very large."""
    return planes if planes.nbytes > _LARGEST_COPY else np.ascontiguousarray(planes)


def bytes_of(values: Array) -> Iterator[memoryview]:
    """Yield the bytes of an array that is in one piece, or of ``gathered`` planes, in order."""
    if values.flags.c_contiguous or values.ndim != 3:
        yield values.reshape(-1).data
        return
    for plane in values:
        for top in range(0, len(plane), _ROWS):
            yield np.ascontiguousarray(plane[top : top + _ROWS]).reshape(-1).data
