"""The numbers that both runners share: convolution kernels, resizing weights and noise tables.

A lookup is several times quicker than a sampler, and no library's next release can change it.
"""

import math
from functools import cache
from statistics import NormalDist

import numpy as np

from srdata.degradations.drawing import Drawn
from srdata.pixels.levels import Array
from srdata.pixels.resize import cubic, gaussian_radius, mirrored

#: The Gaussian of Real-ESRGAN's unsharp mask.
UNSHARP = Drawn(
    "blur", {"sigma": 8, "size": 51, "shape": "gaussian", "beta": 1, "sigma2": -1, "angle": 0}
)

_NEGLIGIBLE = 1e-12  # Products of smaller weights would be subnormal, which is very slow.
_SHARPEST = 1e-3


#: Where kernels are cut when they run.
FULL_SIGMAS = 5
_OPENCV_CUBIC = -0.75
#: The weights of R, G and B in the brightness that grey Poisson noise follows, and in JPEG's Y.
BRIGHTNESS = (0.299, 0.587, 0.114)
_PHOTONS_AT_WHITE = 256


def radius_of(step: Drawn, sigmas: float = FULL_SIGMAS) -> int:
    """Return how far the kernel reaches. A bell is cut where a Gaussian is at ``sigmas``."""
    values = step.values
    sigma = max(values.get("sigma", 0), values.get("sigma2", 0))
    radius: int = values["size"] // 2 if values["size"] else gaussian_radius(sigma)
    if step.name == "sinc" or values["shape"] == "plateau":
        return radius
    return min(radius, math.floor(sigma * sigmas ** (1 / values["beta"])))


def is_separable(step: Drawn) -> bool:
    values = step.values
    return values.get("shape") == "gaussian" and values["beta"] == 1 and values["sigma2"] < 0


def kernel_of(step: Drawn) -> Array:
    radius = radius_of(step)
    offsets = np.arange(-radius, radius + 1.0)
    if step.name == "sinc":
        weights = _sinc(offsets, step.values["cutoff"] * math.pi)
    else:
        weights = _bell(offsets, step)
    weights[np.abs(weights) < _NEGLIGIBLE] = 0
    return np.asarray(weights / weights.sum(), np.float32)


def _bell(offsets: Array, step: Drawn) -> Array:
    """``sigma`` lies along ``angle``, in degrees counter-clockwise from a row."""
    values, x, y = step.values, offsets, -offsets[:, None]
    along = max(values["sigma"], _SHARPEST)
    across = along if values["sigma2"] < 0 else max(values["sigma2"], _SHARPEST)
    angle = math.radians(values["angle"])
    cos, sin = math.cos(angle), math.sin(angle)
    squared = (x * (cos / along) + y * (sin / along)) ** 2
    squared += (y * (cos / across) - x * (sin / across)) ** 2
    power = squared ** values["beta"]
    weights: Array = 1 / (1 + power) if values["shape"] == "plateau" else np.exp(-power / 2)
    return weights


def _sinc(offsets: Array, cutoff: float) -> Array:
    """Return the inverse Fourier transform of a disc, which is proportional to J1(ω r) / r.

    NumPy has no Bessel function, so the disc is summed in strips. Strips at equal angles make that
    sum exact to rounding once there are a few more of them than waves to follow.
    """
    strips = len(offsets) + 8
    angles = (np.arange(strips) + 0.5) * (math.pi / 2 / strips)
    at, half_length = cutoff * np.sin(angles), cutoff * np.cos(angles)
    along = half_length**2 * np.sinc(offsets[:, None] * half_length / math.pi)
    return np.asarray(np.einsum("ys,xs->yx", along, np.cos(offsets[:, None] * at)))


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
