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


@pytest.mark.parametrize("channels", [5, 8, 40])
def test_many_channels_are_last_in_arrays_and_first_in_tensors(channels):
    clean = np.full((30, 30, channels), 0.5)
    noisy = np.pad(clean[2:-2, 2:-2] + 0.05, ((2, 2), (2, 2), (0, 0)))
    first = [np.moveaxis(image, 2, 0) for image in (noisy, clean)]
    each_band = np.mean([ssim(*bands, shave=2) for bands in zip(*first, strict=True)])
    for pair in ((noisy, clean), [torch.tensor(image) for image in first]):
        assert psnr(*pair, shave=2) == pytest.approx(20 * math.log10(1 / 0.05))
        assert ssim(*pair, shave=2) == pytest.approx(each_band)


def test_ambiguous_axes_are_refused_where_they_matter():
    for image in (np.full((8, 30, 30), 0.5), torch.full((30, 30, 8), 0.5)):
        assert psnr(image + 0.1, image) == pytest.approx(20)
        with pytest.raises(SRDataError, match="which axis"):
            psnr(image + 0.1, image, shave=2)
        with pytest.raises(SRDataError, match="which axis"):
            ssim(image + 0.1, image)
    batch = np.full((2, 31, 16, 16), 0.5)
    framed = np.pad(batch[..., 1:-1, 1:-1] + 0.1, ((0, 0), (0, 0), (1, 1), (1, 1)))
    assert psnr(framed, batch, shave=1) == pytest.approx(20)
    with pytest.raises(SRDataError, match="which axis"):
        psnr(*np.full((2, 2, 30, 30, 8), 0.5), shave=1)


def test_a_large_image_scores_as_the_mean_of_its_parts():
    clean = np.tile(CLEAN[..., 0], (40, 20))
    noisy = np.tile(NOISY[..., 0], (40, 20))
    assert psnr(noisy, clean) == pytest.approx(psnr(NOISY[..., 0], CLEAN[..., 0]), abs=1e-10)
    # Windows repeat every 30 rows, and 1,180 rows hold 39 periods of them.
    assert ssim(noisy[:1180], clean[:1180]) == pytest.approx(
        ssim(noisy[:40], clean[:40]), abs=1e-10
    )
