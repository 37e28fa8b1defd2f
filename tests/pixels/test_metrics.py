import math

import numpy as np
import pytest
import torch
from helpers import photo

from srdata import SRDataError, psnr, ssim
from srdata.pixels.metrics import band_errors, mean_ssim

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


@pytest.mark.parametrize("metric", [psnr, ssim])
@pytest.mark.parametrize("shape", [(2, 200, 24, 16), (1, 13, 16, 24), (3, 2, 16, 16)])
def test_a_batch_of_tensors_may_have_more_channels_than_columns(metric, shape):
    clean = np.random.default_rng(1).random(shape)
    noisy = np.pad(clean[..., 1:-1, 1:-1] + 0.1, ((0, 0), (0, 0), (1, 1), (1, 1)))
    planes = zip(noisy.reshape(-1, *shape[2:]), clean.reshape(-1, *shape[2:]), strict=True)
    expected = np.mean([metric(x, y, shave=1) for x, y in planes])
    assert metric(torch.tensor(noisy), torch.tensor(clean), shave=1) == pytest.approx(expected)


@pytest.mark.parametrize("metric", [psnr, ssim])
@pytest.mark.parametrize("filling", [np.nan, np.inf, -9999, 1e30])
def test_a_hole_in_one_band_scores_as_if_it_were_cut_off(metric, filling):
    image, reference = NOISY / 255, CLEAN / 255
    expected = metric(image[:, :20], reference[:, :20])
    reference[:, 20:, 1], image[:, 20:] = np.nan, filling
    assert metric(image, reference, skip_holes=True) == pytest.approx(expected, abs=1e-12)
    with pytest.raises(SRDataError, match="skip_holes=True"):
        metric(image, reference)
    image[0, 0] = np.nan
    with pytest.raises(SRDataError, match=r"no score\.$"):
        metric(image, reference, skip_holes=True)


@pytest.mark.parametrize("metric", [psnr, ssim])
def test_images_that_are_all_holes_have_no_score(metric):
    a, b = (torch.tensor(image).permute(2, 0, 1) / 255 for image in (NOISY, CLEAN))
    batches = torch.stack([a, a]), torch.stack([b * np.nan, b])
    assert metric(*batches, skip_holes=True) == pytest.approx(metric(a, b))
    with pytest.raises(SRDataError, match="nothing to score"):
        metric(a, b * np.nan, skip_holes=True)


def test_band_errors_keep_small_differences_between_large_values():
    rng = np.random.default_rng(2)
    reference = rng.normal(288, 2, (700, 400, 2)).astype(np.float32)
    image = reference + rng.normal(0, [0.001, 0.1], reference.shape).astype(np.float32)
    there = rng.random((700, 400)) > 0.1
    expected = np.square(image[there].astype(float) - reference[there]).mean(axis=0)
    reference[~there, 0], image[~there] = np.nan, np.nan
    assert band_errors(image, reference) == pytest.approx(expected, rel=1e-12)
    assert band_errors(image[..., 0], reference[..., 0]) == pytest.approx(expected[:1], rel=1e-12)
    assert np.isnan(band_errors(image, reference * np.nan)).all()


def test_mean_ssim_leaves_out_each_window_that_touches_a_hole():
    rng = np.random.default_rng(3)
    reference = rng.normal(288, 2, (14, 15, 40)).astype(np.float32)
    image = reference + rng.normal(0, 1, reference.shape).astype(np.float32)
    reference[1, 2, 7] = np.nan
    windows = [np.s_[y : y + 11, x : x + 11] for y, x in np.ndindex(4, 5) if y > 1 or x > 2]
    scores = [
        ssim(image[w][..., band], reference[w][..., band], data_range=12)
        for w in windows
        for band in range(40)
    ]
    assert mean_ssim(image, reference, 12) == pytest.approx(np.mean(scores), abs=1e-10)
    reference[7, 7] = np.nan
    assert math.isnan(mean_ssim(image, reference, 12))
    assert math.isnan(mean_ssim(image[:5], image[:5], 12))
