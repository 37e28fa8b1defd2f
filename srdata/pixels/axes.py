"""A caller's image as an array, and which of its axes holds the channels."""

from typing import Any

import numpy as np

from srdata.pixels.levels import Array

_MOST_USUAL_CHANNELS = 4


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

    Tensors are channels-first and arrays channels-last. A shape says otherwise plainly if only its
    other end could be grey, RGB or RGBA, and ambiguously if that end is merely its shortest axis.
    """
    first, middle, last = shape
    few_first, few_last = first <= _MOST_USUAL_CHANNELS, last <= _MOST_USUAL_CHANNELS
    if few_first != few_last:
        return few_last
    expected, other = (first, last) if tensor else (last, first)
    if not few_first and other < min(expected, middle):
        return None
    return not tensor
