"""The kernels of the ``blur``, ``sinc`` and ``sharpen`` steps. Each is square and sums to one."""

import math

import numpy as np

from srdata.degradations.drawing import Drawn
from srdata.pixels.levels import Array
from srdata.pixels.resize import gaussian_radius

#: The Gaussian of Real-ESRGAN's unsharp mask.
UNSHARP = Drawn(
    "blur", {"sigma": 8, "size": 51, "shape": "gaussian", "beta": 1, "sigma2": -1, "angle": 0}
)

_NEGLIGIBLE = 1e-12  # Products of smaller weights would be subnormal, which is very slow.
_SHARPEST = 1e-3


#: Where kernels are cut when they run.
FULL_SIGMAS = 5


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
