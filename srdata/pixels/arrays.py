"""Converting tensors to arrays, finding their channel axis, and writing very large planes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from srdata.pixels.levels import Array

_MOST_USUAL_CHANNELS = 4
_LARGEST_COPY = 1 << 28  # Bytes.
_ROWS = 256


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach")


def as_array(value: Any) -> Array:
    """Return an array or a tensor on any device as a NumPy array, without importing torch."""
    if is_tensor(value):
        value = value.detach().cpu()
        if value.is_floating_point() and value.element_size() < 4:
            value = value.float()
        value = value.numpy()
    return np.asarray(value)


def channels_come_last(shape: tuple[int, ...], tensor: bool) -> bool | None:
    """Return whether an image of three axes is (H, W, C), or None if that is ambiguous.

    If just one end of the shape is four or less, that end holds the channels. Otherwise tensors are
    channels-first and arrays channels-last, but the answer is None if both ends are over four and
    the unexpected one is the shortest axis.
    """
    first, middle, last = shape
    few_first, few_last = first <= _MOST_USUAL_CHANNELS, last <= _MOST_USUAL_CHANNELS
    if few_first != few_last:
        return few_last
    expected, other = (first, last) if tensor else (last, first)
    if not few_first and other < min(expected, middle):
        return None
    return not tensor


def contiguous_if_small(planes: Array) -> Array:
    """Return ``planes`` (C, H, W) in one piece of memory, unless they are very large."""
    return planes if planes.nbytes > _LARGEST_COPY else np.ascontiguousarray(planes)


def bytes_of(values: Array) -> Iterator[memoryview]:
    """Yield the bytes of a contiguous array, or of any planes (C, H, W), in C order."""
    if values.flags.c_contiguous or values.ndim != 3:
        yield values.reshape(-1).data
        return
    for plane in values:
        for top in range(0, len(plane), _ROWS):
            yield np.ascontiguousarray(plane[top : top + _ROWS]).reshape(-1).data
