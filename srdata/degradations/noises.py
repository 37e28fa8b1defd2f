"""Noise as tables of quantiles, in 8-bit levels. Sixteen random bits pick a value.

A lookup is several times quicker than a sampler, and no library's next release can change it.
"""

from functools import cache
from statistics import NormalDist

import numpy as np

from srdata.pixels.levels import Array

#: The weights of R, G and B in the brightness that grey Poisson noise follows, and in JPEG's Y.
BRIGHTNESS = (0.299, 0.587, 0.114)

_PHOTONS_AT_WHITE = 256


@cache
def gaussian_table() -> Array:
    """Return 65,536 equally likely values with a deviation of one."""
    upper = np.array(list(map(NormalDist().inv_cdf, (np.arange(2**15, 2**16) + 0.5) / 2**16)))
    return np.concatenate([-upper[::-1], upper]).astype(np.float32)


@cache
def poisson_table() -> Array:
    """Return 256 equally likely errors of a photon count for each 8-bit level, end to end."""
    rates = np.arange(256)[:, None] * _PHOTONS_AT_WHITE / 255
    ratios = rates / np.arange(1, 2 * _PHOTONS_AT_WHITE)
    chances = np.cumprod(np.hstack([np.exp(-rates), ratios]), axis=1)
    quantiles = (np.arange(256) + 0.5) / 256
    counts = np.stack([np.searchsorted(below, quantiles) for below in chances.cumsum(axis=1)])
    return np.asarray((counts - rates) * (255 / _PHOTONS_AT_WHITE), np.float32).reshape(-1)


def random_words(seed: int, shape: tuple[int, ...]) -> Array:
    """Return uint16. NumPy promises that a bit generator's raw stream never changes."""
    count = int(np.prod(shape))
    return np.random.SFC64(seed).random_raw(-(-count // 4)).view(np.uint16)[:count].reshape(shape)
