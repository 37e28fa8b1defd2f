"""Clean and degraded pictures of one size, and their PSNR by plain arithmetic."""

import numpy as np
from helpers import photo, put_image


def noisy(pixels, sigma=25, seed=0):
    return np.random.default_rng(seed).normal(pixels, sigma).round().clip(0, 255).astype(np.uint8)


def write_pairs(degrade=noisy, size=(97, 110), count=2):
    """Write the folders clean and noisy, and return each (degraded, clean) picture."""
    pairs = []
    for number in range(count):
        clean = photo(*size, number)
        pairs.append((degrade(clean), clean))
        put_image(f"noisy/{number}.png", pairs[-1][0])
        put_image(f"clean/{number}.png", clean)
    return pairs


def mean_psnr(pairs):
    errors = [np.mean((first.astype(float) - second) ** 2) for first, second in pairs]
    return np.mean(10 * np.log10(255**2 / np.array(errors)))
