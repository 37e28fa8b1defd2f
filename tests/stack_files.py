"""Opening the TIFF, .npy and NIfTI files that tests make."""

import numpy as np

from srdata.formats.opening import open_stack
from srdata.formats.options import ReadOptions
from srdata.formats.source import Source


def values(*shape):
    return np.random.default_rng(0).integers(1, 4000, shape, np.uint16)


def opened(source, axes=None, all_frames=False, keeps_bands=False, max_values=10**9):
    source = Source(source, source) if isinstance(source, str) else source
    return open_stack(
        source,
        ReadOptions(
            axes=axes, all_frames=all_frames, keeps_bands=keeps_bands, max_pixels=max_values // 8
        ),
    )


def frames_of(stack):
    return [stack.raster(index).samples for index in range(len(stack.frames))]
