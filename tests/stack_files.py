"""Opening the TIFF, .npy and NIfTI files that tests make."""

import numpy as np

from srdata.formats.options import ReadOptions
from srdata.formats.read import Decoder
from srdata.formats.source import Source


def values(*shape):
    return np.random.default_rng(0).integers(1, 4000, shape, np.uint16)


def stored(name, color=None, **options):
    """Return each frame that the options ask for, with every band as it is stored."""
    decoder = Decoder(ReadOptions.parse(options, color))
    return [decoder.stored(frame) for frame in decoder.frames(Source(name, name))]


def frames_of(name, **options):
    """Return every frame as (H, W, C)."""
    return [np.atleast_3d(image.pixels) for image in stored(name, all_frames=True, **options)]
