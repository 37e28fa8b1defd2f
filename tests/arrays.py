"""Photographs as arrays of measurements, in any units."""

from pathlib import Path

import numpy as np
from helpers import photo


def textured(height, width, low=270.0, high=300.0, number=0, bands=None):
    """Float32 values from ``low`` to ``high``: (H, W), or (H, W, bands)."""
    planes = [photo(height, width, number + band)[..., band % 3] for band in range(bands or 1)]
    levels = np.stack([(plane - plane.min()) / np.ptp(plane) for plane in planes], axis=2)
    values = low + levels * (high - low)
    return (values if bands else values[..., 0]).astype(np.float32)


def put_arrays(folder, *arrays):
    Path(folder).mkdir(exist_ok=True)
    for number, array in enumerate(arrays):
        np.save(f"{folder}/{number}.npy", array)
    return folder
