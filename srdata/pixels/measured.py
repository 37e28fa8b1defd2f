"""Enlarging measurements, whose levels may lie past black and white."""

import numpy as np

from srdata.base.messages import count
from srdata.errors import SRDataError
from srdata.pixels.enlarger import Enlarger, bicubic
from srdata.pixels.levels import Array


def enlarge_levels(model: Enlarger, lr: Array, plain: Array | None = None) -> Array:
    """Enlarge ``lr`` (C, H, W), in which black is 0 and white 255, to unclipped float64.

    The model sees its input clipped, as in training. What was cut off is enlarged by bicubic and
    added back, so that extremes survive. A model of one channel takes each band in turn.
    ``plain`` is ``lr`` already enlarged, for a model that takes that; by default it is bicubic.
    """
    if model.channels not in (1, len(lr)):
        raise SRDataError(
            f"{model.name} takes {count(model.channels, 'band')}, and the image has {len(lr)}. "
            f"Choose {model.channels} with --bands, or use a network for {len(lr)}."
        )
    given = np.asarray(plain if model.upsampled and plain is not None else lr, np.float64)
    if model.upsampled and plain is None:
        given = bicubic(given, model.scale)
    seen = given.clip(0, 255)
    groups = np.split(seen, len(seen) // model.channels)
    large = np.concatenate([model.in_pieces(group) for group in groups])
    excess = given - seen
    if excess.any():
        large += excess if model.upsampled else bicubic(excess, model.scale)
    return large
