"""Resizing each picture of a canvas to a size of its own, with the weights that the CPU uses.

It adds up taps. A matrix product would lose bits wherever a program has allowed TF32.
"""

import math
from collections.abc import Sequence

import numpy as np

from srdata.degradations.drawing import Drawn
from srdata.degradations.on_device.canvas import Canvas, along, upload
from srdata.pixels.levels import Array
from srdata.pixels.resample import cubic, mirrored

_OPENCV_CUBIC = -0.75


def resize(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    """All the ``steps`` have one method."""
    values, sizes = canvas.values, np.array([step.values["size"] for step in steps])
    for axis in (0, 1):
        taps = _taps(canvas.sizes[:, axis], sizes[:, axis], steps[0].values["method"])
        places, weights = (upload(array, values.device) for array in taps)
        weights = weights[:, :, None, :, None] if axis == 0 else weights[:, :, None, None, :]
        total = along(values, places[0], axis) * weights[0]
        for tap in range(1, len(places)):
            total.addcmul_(along(values, places[tap], axis), weights[tap])
        values = total
    return Canvas(values, sizes)


def _taps(inputs: Array, outputs: Array, method: str) -> tuple[Array, Array]:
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
