"""Resizing each picture of a canvas to a size of its own, with the weights that the CPU uses.

It adds up taps. A matrix product would lose bits wherever a program has allowed TF32.
"""

from collections.abc import Sequence

import numpy as np

from srdata.degradations.drawing import Drawn
from srdata.degradations.on_device.canvas import Canvas, along, upload
from srdata.degradations.taps import taps_for


def resize(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    """All the ``steps`` have one method."""
    values, sizes = canvas.values, np.array([step.values["size"] for step in steps])
    for axis in (0, 1):
        taps = taps_for(canvas.sizes[:, axis], sizes[:, axis], steps[0].values["method"])
        places, weights = (upload(array, values.device) for array in taps)
        weights = weights[:, :, None, :, None] if axis == 0 else weights[:, :, None, None, :]
        total = along(values, places[0], axis) * weights[0]
        for tap in range(1, len(places)):
            total.addcmul_(along(values, places[tap], axis), weights[tap])
        values = total
    return Canvas(values, sizes)
