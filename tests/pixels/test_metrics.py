import math

import numpy as np
import pytest
import torch
from helpers import photo

from srdata import SRDataError, psnr, ssim

CLEAN = photo(30, 26)
NOISY = (CLEAN + np.random.default_rng(0).normal(0, 9, CLEAN.shape)).clip(0, 255).astype(np.uint8)


def test_psnr_follows_its_formula():
    flat = np.full((9, 9), 100, np.uint8)
    assert psnr(flat + 5, flat) == pytest.approx(20 * math.log10(255 / 5))
    assert psnr(flat, flat) == math.inf
    framed = np.pad(flat[2:-2, 2:-2], 2)
    assert psnr(framed, flat, shave=2) == math.inf > psnr(framed, flat, shave=1)


def test_ssim_equals_a_loop_over_windows():
    x, y = CLEAN[..., 0].astype(float), NOISY[..., 0].astype(float)
    weights = np.exp(-np.square(np.indices((11, 11)) - 5).sum(axis=0) / 4.5)
    weights /= weights.sum()
    values = []
    for top, left in np.ndindex(20, 16):
        a, b = (plane[top : top + 11, left : left + 11] for plane in (x, y))
        mean_a, mean_b = (weights * a).sum(), (weights * b).sum()
        a, b = a - mean_a, b - mean_b
        light = (2 * mean_a * mean_b + 6.5025) / (mean_a**2 + mean_b**2 + 6.5025)
        shape = (2 * (weights * a * b).sum() + 58.5225) / (
            (weights * (a**2 + b**2)).sum() + 58.5225
        )
        values.append(light * shape)
    assert ssim(x, y) == pytest.approx(np.mean(values), abs=1e-10)


@pytest.mark.parametrize("metric", [psnr, ssim])
def test_arrays_tensors_and_batches_score_alike(metric):
    expected = metric(NOISY, CLEAN, shave=2)
    a, b = (torch.tensor(image).permute(2, 0, 1) / 255 for image in (NOISY, CLEAN))
    assert metric(a.requires_grad_(), b, shave=2) == pytest.approx(expected)
    assert metric(torch.stack([a, b]), torch.stack([b, a]), shave=2) == pytest.approx(expected)
    assert metric(NOISY * 1.0, CLEAN, shave=2) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("image", "reference"),
    [
        (NOISY / 255, CLEAN),
        (NOISY, CLEAN / 255),
        (NOISY[1:], CLEAN),
        (NOISY * 1.0, CLEAN / 255),
        (NOISY + np.inf, CLEAN),
    ],
)
def test_mixed_scales_and_shapes_are_refused(image, reference):
    with pytest.raises(SRDataError):
        psnr(image, reference)
