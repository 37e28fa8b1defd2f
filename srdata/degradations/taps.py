"""The weights of each way to resize, edge to edge."""

import math

import numpy as np

from srdata.pixels.levels import Array
from srdata.pixels.resize import cubic, mirrored

_OPENCV_CUBIC = -0.75


def taps_for(inputs: Array, outputs: Array, method: str) -> tuple[Array, Array]:
    """Return the places to read and their weights, as (taps, pictures, outputs)."""
    inputs, step = inputs[:, None], (inputs / outputs)[:, None]
    centres = (np.arange(outputs.max()) + 0.5) * step - 0.5
    stretch = np.maximum(step, 1)
    reaches: dict[str, Array | int] = {
        "matlab": 2 * stretch,
        "bicubic": 2,
        "bilinear": 1,
        "area": (step + 1) / 2,
    }
    reach = reaches[method]
    taps = np.arange(math.ceil(2 * np.max(reach)))[:, None, None]
    places = np.floor(centres - reach).astype(np.int64) + 1 + taps
    distances = np.abs(places - centres)
    if method == "matlab":
        weights = cubic(distances / stretch)
    elif method == "bicubic":
        weights = cubic(distances, _OPENCV_CUBIC)
    else:  # For an area, this is how much of an input pixel the output pixel covers.
        weights = (reach - distances).clip(0, np.minimum(step, 1) if method == "area" else 1)
    places = mirrored(places, inputs) if method == "matlab" else places.clip(0, inputs - 1)
    return places, (weights / weights.sum(axis=0)).astype(np.float32)
