"""The numbers that both runners share: convolution kernels, resizing weights and noise tables."""

import math
from functools import cache
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np

from srdata.pixels.levels import Array
from srdata.pixels.resize import cubic, gaussian_radius, mirrored

#: The value that each of a step's options has for one sample.
Values: TypeAlias = dict[str, Any]

#: The blur in Real-ESRGAN's unsharp mask.
UNSHARP = {"sigma": 8, "size": 51, "shape": "gaussian", "beta": 1, "sigma2": -1, "angle": 0}

#: A Gaussian kernel is cut off at this many sigmas, if its size does not end it sooner.
FULL_SIGMAS = 5

#: Each method's radius in pixels, and whether it antialiases: widens as the picture shrinks.
RESIZE_KERNELS = {
    "matlab": (2, True),
    "area": (1, False),
    "bilinear": (1, False),
    "bicubic": (2, False),
    "nearest": (1, False),
    "triangle": (1, True),
    "lanczos": (3, True),
}

_NEGLIGIBLE = 1e-12  # Products of smaller weights would be subnormal, which is very slow.
_SMALLEST_SIGMA = 1e-3
_OPENCV_CUBIC = -0.75  # The parameter of the cubic kernel in OpenCV and torch. MATLAB's is -0.5.
_PHOTONS_AT_WHITE = 256


def blur_radius(values: Values, sigmas: float = FULL_SIGMAS) -> int:
    """Return a blur kernel's radius: half its size, or less if its weights fade out sooner.

    A weight has faded once it is as small as a Gaussian's at ``sigmas``. A plateau's never are.
    """
    sigma = max(values["sigma"], values["sigma2"])
    radius: int = values["size"] // 2 if values["size"] else gaussian_radius(sigma)
    if values["shape"] == "plateau":
        return radius
    return min(radius, math.floor(sigma * sigmas ** (1 / values["beta"])))


def blur_kernel(values: Values) -> Array:
    """``sigma`` lies along ``angle``, in degrees counter-clockwise from a row."""
    offsets = _offsets(blur_radius(values))
    x, y = offsets, -offsets[:, None]
    along = max(values["sigma"], _SMALLEST_SIGMA)
    across = along if values["sigma2"] < 0 else max(values["sigma2"], _SMALLEST_SIGMA)
    angle = math.radians(values["angle"])
    cos, sin = math.cos(angle), math.sin(angle)
    squared = (x * (cos / along) + y * (sin / along)) ** 2
    squared += (y * (cos / across) - x * (sin / across)) ** 2
    power = squared ** values["beta"]
    return _normalised(1 / (1 + power) if values["shape"] == "plateau" else np.exp(-power / 2))


def sinc_kernel(values: Values) -> Array:
    """Return the inverse Fourier transform of a disc, which is proportional to J1(ω r) / r.

    NumPy has no Bessel function, so the disc is integrated in strips. With strips at equal angles,
    a few more of them than the kernel has pixels in a row make the sum exact to rounding.
    """
    offsets, cutoff = _offsets(values["size"] // 2), values["cutoff"] * math.pi
    strips = len(offsets) + 8
    angles = (np.arange(strips) + 0.5) * (math.pi / 2 / strips)
    at, half_length = cutoff * np.sin(angles), cutoff * np.cos(angles)
    along = half_length**2 * np.sinc(offsets[:, None] * half_length / math.pi)
    return _normalised(np.einsum("ys,xs->yx", along, np.cos(offsets[:, None] * at)))


def _offsets(radius: int) -> Array:
    return np.arange(-radius, radius + 1.0)


def _normalised(weights: Array) -> Array:
    weights[np.abs(weights) < _NEGLIGIBLE] = 0
    return np.asarray(weights / weights.sum(), np.float32)


def taps_for(inputs: Array, outputs: Array, method: str) -> tuple[Array, Array]:
    """Return the pixels that a resize reads and their weights, each as (taps, pictures, outputs).

    ``inputs`` and ``outputs`` hold each picture's length along one axis, before and after.
    """
    inputs, step = inputs[:, None], (inputs / outputs)[:, None]
    if method == "nearest":
        nearest = (2 * np.arange(outputs.max()) + 1) * inputs // (2 * outputs[:, None])
        return nearest.clip(0, inputs - 1)[None], np.ones((1, *nearest.shape), np.float32)
    centres = (np.arange(outputs.max()) + 0.5) * step - 0.5
    radius, antialiases = RESIZE_KERNELS[method]
    stretch = np.maximum(step, 1) if antialiases else 1
    reach = (step + 1) / 2 if method == "area" else radius * stretch
    taps = np.arange(math.ceil(2 * np.max(reach)))[:, None, None]
    places = np.floor(centres - reach).astype(np.int64) + 1 + taps
    distances = np.abs(places - centres)
    if method == "matlab":
        weights = cubic(distances / stretch)
    elif method == "bicubic":
        weights = cubic(distances, _OPENCV_CUBIC)
    elif antialiases:  # As in Pillow, pixels past the edge have no weight.
        x = distances / stretch
        weights = 1 - x if method == "triangle" else np.sinc(x) * np.sinc(x / radius)
        is_padding = np.arange(outputs.max()) >= outputs[:, None]
        weights *= (x < radius) & ((places >= 0) & (places < inputs) | is_padding)
    else:  # For an area, this is how much of an input pixel the output pixel covers.
        weights = (reach - distances).clip(0, np.minimum(step, 1) if method == "area" else 1)
    places = mirrored(places, inputs) if method == "matlab" else places.clip(0, inputs - 1)
    return places, (weights / weights.sum(axis=0)).astype(np.float32)


@cache
def gaussian_table() -> Array:
    """Return 65,536 equally likely values with a deviation of one, for 16 random bits to index.

    A look-up is several times quicker than a sampler, and no library's next release can change it.
    """
    upper = np.array(list(map(NormalDist().inv_cdf, (np.arange(2**15, 2**16) + 0.5) / 2**16)))
    return np.concatenate([-upper[::-1], upper]).astype(np.float32)


@cache
def poisson_table() -> Array:
    """Return the noise of counting photons, in 8-bit levels.

    Each level has 256 equally likely values, so the index is the level * 256 + 8 random bits.
    """
    rates = np.arange(256)[:, None] * _PHOTONS_AT_WHITE / 255
    ratios = rates / np.arange(1, 2 * _PHOTONS_AT_WHITE)
    chances = np.cumprod(np.hstack([np.exp(-rates), ratios]), axis=1)
    quantiles = (np.arange(256) + 0.5) / 256
    counts = np.stack([np.searchsorted(below, quantiles) for below in chances.cumsum(axis=1)])
    return np.asarray((counts - rates) * (255 / _PHOTONS_AT_WHITE), np.float32).reshape(-1)


def random_words(seed: int, shape: tuple[int, ...]) -> Array:
    """Return random uint16. NumPy promises that a bit generator's raw stream never changes."""
    count = math.prod(shape)
    return np.random.SFC64(seed).random_raw(-(-count // 4)).view(np.uint16)[:count].reshape(shape)
