"""Each step against its formula or another library, with OpenCV and with the code for a GPU."""

import io

import numpy as np
import pytest
import torch
from helpers import NEEDS_CUDA, decibels, photo, slow_resize
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.special import j1

import srdata
from srdata import Degradation, SRDataError
from srdata.degradations.chain import draw_from
from srdata.degradations.steps import make_program, with_ending
from srdata.degradations.torch import degrade_images, make_pairs
from srdata.degradations.window import Window
from srdata.pixels.grid import PatchGrid

PHOTO = torch.tensor(photo(96, 120).transpose(2, 0, 1) / 255).float()[None]


@pytest.fixture(params=["opencv", "torch", pytest.param("cuda", marks=NEEDS_CUDA)])
def degrade(request, monkeypatch):
    def with_torch(batch, programs, shape):
        return degrade_images(torch.from_numpy(batch), programs, shape).numpy()

    if request.param == "torch":
        monkeypatch.setattr("srdata.degradations.chain._on_cpu", with_torch)
    device = "cuda" if request.param == "cuda" else "cpu"

    def run(steps, hr, scale=1, seed=0):
        hr = torch.as_tensor(hr, dtype=torch.float32, device=device)
        return Degradation.load(steps)(hr, scale, seed).cpu().numpy()

    return run


def formula(name, values, offsets):
    x, y = np.meshgrid(offsets, -offsets)
    if name == "sinc":
        cutoff, r = values["cutoff"] * np.pi, np.hypot(x, y)
        ring = cutoff * j1(cutoff * r) / (2 * np.pi * np.maximum(r, 1e-9))
        return np.where(r == 0, cutoff**2 / (4 * np.pi), ring)
    angle, sigmas = np.radians(values.get("angle", 0)), [values["sigma"]] * 2
    sigmas[1] = values.get("sigma2", sigmas[0])
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    inverse, at = np.linalg.inv(turn @ np.diag(sigmas) ** 2 @ turn.T), np.stack([x, y], axis=-1)
    q = (at @ inverse * at).sum(axis=-1) ** values.get("beta", 1)
    return 1 / (1 + q) if values.get("shape") == "plateau" else np.exp(-q / 2)


@pytest.mark.parametrize(
    "step",
    [
        {"blur": {"sigma": [0.2, 3], "size": [7, 21]}},
        {"blur": {"sigma": [0.2, 3], "size": [7, 21], "anisotropic": True}},
        {"blur": {"sigma": [0.2, 3], "size": [7, 21], "beta": [0.5, 4], "anisotropic": 0.5}},
        {"blur": {"sigma": [0.2, 3], "size": [7, 21], "beta": [1, 2], "shape": "plateau"}},
        {"blur": {"sigma": [0.2, 3], "size": [7, 21], "shape": "plateau", "anisotropic": 1}},
        {"sinc": {"cutoff": [0.2, 1], "size": [7, 21]}},
    ],
)
def test_the_image_of_a_point_is_the_kernels_formula(degrade, step):
    points = np.full((12, 1, 41, 41), 0.3)
    points[..., 20, 20] = 0.8
    for index, image in enumerate(degrade([step], points)):
        ((name, values),) = Degradation([step]).draws(0, index)[0].items()
        radius = values.get("size", 21) // 2
        kernel = np.pad(formula(name, values, np.arange(-radius, radius + 1)), 20 - radius)
        np.testing.assert_allclose((image[0] - 0.3) / 0.5, kernel / kernel.sum(), atol=1e-5)


@pytest.mark.parametrize("sigma", [0, 0.7, 3, 40])
def test_a_blur_mirrors_borders_and_is_followed_by_matlabs_resize(degrade, sigma):
    blurred = gaussian_filter(PHOTO[0].numpy().astype(float), (0, sigma, sigma))
    expected = np.stack([slow_resize(plane, 1 / 3) for plane in blurred]).clip(0, 1)
    np.testing.assert_allclose(
        degrade([{"blur": {"sigma": sigma}}], PHOTO, 3)[0], expected, atol=1e-4
    )


@pytest.mark.parametrize("method", ["area", "bilinear", "bicubic"])
def test_a_resize_is_torchs_without_antialiasing(degrade, method):
    expected = torch.nn.functional.interpolate(PHOTO, (24, 30), mode=method).clamp(0, 1)
    lr = degrade([{"resize": {"factor": 1, "of": "lr", "method": method}}], PHOTO, 4)
    np.testing.assert_allclose(lr, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["matlab", "area", "bilinear", "bicubic"])
@pytest.mark.parametrize("scale", [1, 3, 4])
def test_resizes_by_any_factor_leave_lr_within_a_tenth_of_a_pixel(degrade, method, scale):
    chain = [{"resize": {"factor": f, "method": method}} for f in ([0.15, 1.5], [0.2, 0.5])]
    ramps = np.stack(np.meshgrid(np.arange(132.0), np.arange(108.0)))[:, None] / 200 + 0.1
    clean = degrade([{"resize": {"factor": 1}}], ramps, scale)
    for seed in range(10):
        drift = (degrade(chain, ramps, scale, seed) - clean).mean(axis=(1, 2, 3)) * 200
        assert np.abs(drift).max() < 0.1


@pytest.mark.parametrize("factor", [0.3, 0.5, 1.25])
@pytest.mark.parametrize("method", ["nearest", "triangle", "lanczos"])
def test_other_methods_equal_those_of_torch_and_pillow(degrade, method, factor):
    def resized(images, size):
        if method == "lanczos":
            planes = [Image.fromarray(plane.numpy()) for plane in images[0]]
            return torch.tensor(np.stack([p.resize(size[::-1], Image.LANCZOS) for p in planes]))[
                None
            ]
        if method == "nearest":
            return torch.nn.functional.interpolate(images, size, mode="nearest-exact")
        return torch.nn.functional.interpolate(images, size, mode="bilinear", antialias=True)

    hr = PHOTO[..., :80, :]
    expected = resized(resized(hr, (round(80 * factor), round(120 * factor))), (40, 60))
    steps = [{"resize": {"factor": f, "method": method}} for f in (factor, 0.5)]
    np.testing.assert_allclose(degrade(steps, hr, 2), expected.clamp(0, 1), atol=1e-5)


@pytest.mark.parametrize("small, large", [(72, 80), (36, 40), (54, 84), (20, 52), (31, 32)])
def test_area_averages_what_each_pixel_covers_down_and_up(degrade, small, large):
    def covering(inputs, outputs):
        return np.eye(inputs).repeat(outputs, axis=0).reshape(outputs, inputs, inputs).mean(axis=1)

    hr = np.random.default_rng(0).random((1, large, large))
    there_and_back = covering(small, large) @ covering(large, small)
    steps = [{"resize": {"factor": factor, "method": "area"}} for factor in (small / large, 1)]
    expected = there_and_back @ hr @ there_and_back.T
    np.testing.assert_allclose(degrade(steps, hr), expected, atol=1e-5)


@pytest.mark.parametrize("grey", [False, True])
def test_gaussian_noise_has_its_variance(degrade, grey):
    noisy = degrade([{"noise": {"sigma": 20, "grey": grey}}], np.full((3, 200, 200), 0.5))
    noise = (noisy.reshape(3, -1) - 0.5) * 255
    assert noise.mean() == pytest.approx(0, abs=0.3)
    assert noise.var() == pytest.approx(400, rel=0.02)
    assert (noise**4).mean() / noise.var() ** 2 == pytest.approx(3, abs=0.1)
    assert np.corrcoef(noise)[0, 1] == pytest.approx(int(grey), abs=0.02)
    assert np.corrcoef(noise[0, 1:], noise[0, :-1])[0, 1] == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize("grey", [False, True])
def test_poisson_noise_has_the_variance_of_a_count_of_256_at_white(degrade, grey):
    colour = np.array([20, 100, 180]) / 255
    flat = np.tile(colour[:, None, None], (1, 200, 200))
    noise = degrade([{"poisson": {"strength": 0.8, "grey": grey}}], flat) - flat
    light = np.full(3, colour @ [0.299, 0.587, 0.114]) if grey else colour
    np.testing.assert_allclose(noise.var(axis=(1, 2)), 0.8**2 * light / 256, rtol=0.03)
    np.testing.assert_allclose(noise.mean(axis=(1, 2)), 0, atol=1e-3)


def test_poisson_noise_counts_whole_photons_in_the_dark(degrade):
    counts = degrade([{"poisson": {"strength": 1}}], np.full((1, 200, 200), 1 / 255)) * 256
    np.testing.assert_allclose(counts, counts.round(), atol=1e-3)
    assert (counts < 0.5).mean() == pytest.approx(np.exp(-1), abs=0.015)


def test_noise_is_clipped_before_the_next_step(degrade):
    steps = [{"noise": {"sigma": 50}}, {"blur": {"sigma": 5}}]
    half_normal = 50 / 255 / np.sqrt(2 * np.pi)
    assert degrade(steps, np.zeros((1, 200, 200))).mean() == pytest.approx(half_normal, rel=0.03)


@pytest.mark.parametrize("quality", [10, 30, 50, 75, 95, 100])
@pytest.mark.parametrize("size", [(128, 160), (123, 150), (134, 141)])
@pytest.mark.parametrize("colour", [True, False])
def test_jpeg_is_pillows(degrade, request, quality, size, colour):
    pixels, file = photo(*size) if colour else photo(*size)[..., 1], io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    hr, expected = (np.atleast_3d(p).transpose(2, 0, 1) / 255 for p in (pixels, Image.open(file)))
    least = 100 if "opencv" in request.node.name else 45
    assert decibels(degrade([{"jpeg": {"quality": quality}}], hr), expected) > least


def test_round_leaves_the_levels_of_its_bits(degrade):
    np.testing.assert_allclose(
        degrade([{"round": {"bits": 3}}], PHOTO), (PHOTO * 7).round() / 7, atol=1e-6
    )


def test_sharpening_is_the_papers_unsharp_mask_and_changes_the_label(degrade):
    def soft(image):
        return gaussian_filter(image, (0, 0, 8, 8), radius=(0, 0, 25, 25))

    hr = PHOTO.numpy().astype(float)
    detail = hr - soft(hr)
    mask = soft((np.abs(detail) > 10 / 255).astype(float))
    expected = mask * (hr + detail / 2).clip(0, 1) + (1 - mask) * hr
    np.testing.assert_allclose(degrade(["sharpen"], PHOTO), expected, atol=5e-4)
    chain = Degradation(["sharpen", {"noise": {"sigma": 50}}])
    np.testing.assert_allclose(chain.label(PHOTO), expected, atol=5e-4)
    assert Degradation.load("realesrgan").label(PHOTO) is PHOTO


def test_an_image_gets_the_same_draws_whatever_follows_it_in_the_batch(degrade):
    batch = PHOTO.expand(6, -1, -1, -1)
    many, few = degrade("realesrgan", batch, 4), degrade("realesrgan", batch[:2], 4)
    assert decibels(many[:2], few) > 45
    assert decibels(many[0], many[1]) < 35 > decibels(many, degrade("realesrgan", batch, 4, seed=1))
    np.testing.assert_allclose(many * 255, (many * 255).round(), atol=1e-4)


@pytest.mark.slow
def test_the_chain_has_the_percentiles_of_the_authors_code(degrade, reference):
    images = [np.asarray(Image.open(p).convert("RGB")) for p in sorted(reference.glob("Set14/*"))]
    images = [image[:256, :256] for image in images if min(image.shape[:2]) >= 256]
    hr, clean = (
        np.stack(each).transpose(0, 3, 1, 2) / 255
        for each in (images, [srdata.imresize(image, 1 / 4) for image in images])
    )
    lr = np.stack([degrade("realesrgan", hr, 4, seed) for seed in range(40)])
    psnr = -10 * np.log10(((lr - clean) ** 2).mean(axis=(2, 3, 4)))
    roughness = np.abs(np.diff(lr)).mean(axis=(2, 3, 4)) / np.abs(np.diff(clean)).mean(
        axis=(1, 2, 3)
    )
    assert np.percentile(psnr, [10, 50, 90]) == pytest.approx([19.7, 22.7, 26.8], abs=0.6)
    assert np.percentile(roughness, [10, 50, 90]) == pytest.approx([0.54, 0.81, 1.32], abs=0.06)


@pytest.mark.parametrize("size", [(4, 4), (4, 36), (12, 8)])
@pytest.mark.parametrize("channels", [1, 3])
def test_images_smaller_than_the_kernels_work(degrade, size, channels):
    lr = degrade("realesrgan", PHOTO[:, :channels, : size[0], : size[1]].expand(20, -1, -1, -1), 4)
    assert lr.shape == (20, channels, size[0] // 4, size[1] // 4)
    assert 0 <= lr.min() < lr.max() <= 1


def test_the_result_is_of_the_kind_that_was_given_which_is_left_alone():
    chain, hr = Degradation.load("mild"), PHOTO.clone().requires_grad_()
    lr = chain(hr, 2)
    assert torch.equal(hr, PHOTO)
    assert torch.equal(chain(hr[0], 2), lr[0])
    assert chain(PHOTO.bfloat16(), 2).dtype == torch.bfloat16
    assert chain(PHOTO[:0], 2).shape == (0, 3, 48, 60)
    np.testing.assert_array_equal(
        chain(PHOTO.numpy().astype(float), 2), lr.double().numpy(), strict=True
    )


@pytest.mark.parametrize(
    "hr, message",
    [
        (PHOTO * 255, r"values in \[0, 1\]"),
        (PHOTO * 2 - 1, "normalise after"),
        (PHOTO * torch.nan, "nan"),
        ((PHOTO * 255).byte(), "Divide HR by white"),
        (PHOTO.permute(0, 2, 3, 1), "channels before"),
        (PHOTO[..., :119], r"hr\[\.\.\., :96, :116\]"),
    ],
)
def test_images_that_would_give_a_wrong_result_are_refused(hr, message):
    with pytest.raises(SRDataError, match=message):
        Degradation.load("mild")(hr, 4)


def bands(channels):
    return np.random.default_rng(channels).uniform(0.3, 0.7, (1, channels, 36, 30))


@pytest.mark.slow
@pytest.mark.parametrize("channels", [2, 4, 13, 200, 512])
@pytest.mark.parametrize(
    "steps",
    [
        [{"blur": {"sigma": 1}}, {"blur": {"sigma": [1, 2], "size": 7, "anisotropic": True}}],
        [{"sharpen": {}}, {"sinc": {"cutoff": 0.5}}],
        [{"resize": {"factor": factor, "method": "area"}} for factor in (0.7, 1.3, 0.65)],
        [{"resize": {"factor": f, "method": m}} for f, m in ((0.7, "bilinear"), (1.2, "bicubic"))],
    ],
)
def test_each_of_many_bands_is_blurred_and_resized_as_if_alone(degrade, channels, steps):
    hr = bands(channels)
    lr = degrade(steps, hr, 2)
    for band in {0, 1, channels // 2, channels - 1}:
        alone = Degradation(steps)(hr[:, [band]].astype(np.float32), 2)
        np.testing.assert_allclose(lr[:, [band]], alone, atol=1e-4)


@pytest.mark.parametrize("channels", [2, 4, 13, 200, 512])
@pytest.mark.parametrize("grey", [False, True])
def test_noise_on_many_bands_is_one_field_only_if_grey(degrade, channels, grey):
    levels = np.linspace(0.2, 0.7, channels)
    hr = np.broadcast_to(levels[None, :, None, None], (1, channels, 64, 64)).copy()
    light = np.full(channels, 0.45) if grey else levels
    for step, deviations in (
        ({"noise": {"sigma": 5, "grey": grey}}, 5 / 255),
        ({"poisson": {"strength": 1, "grey": grey}}, np.sqrt(light / 256)),
    ):
        noise = (degrade([step], hr) - hr).reshape(channels, -1)
        np.testing.assert_allclose(noise.std(axis=1), deviations, rtol=0.06)
        assert np.corrcoef(noise[0], noise[-1])[0, 1] == pytest.approx(int(grey), abs=0.07)


def test_a_chain_that_might_draw_a_jpeg_is_refused_for_other_bands():
    nested = [{"one_of": [{"noise": {"sigma": 1}}, {"jpeg": {"quality": 50}}], "p": 0.01}]
    with pytest.raises(SRDataError, match=r"jpeg step.*not 4.*--bands"):
        Degradation(nested)(torch.tensor(bands(4)), 2)


@pytest.mark.parametrize("shape", [(32, 32, 3), (2, 32, 32, 13), (32, 32, 200), (513, 8, 8)])
def test_channels_that_are_not_plainly_first_are_refused(shape):
    with pytest.raises(SRDataError, match="channels before the height"):
        Degradation([{"noise": {"sigma": 1}}])(np.zeros(shape), 1)


@pytest.mark.parametrize("channels", [2, 13, 200])
def test_patches_of_many_bands_are_the_same_with_opencv_and_torch(channels):
    plane = (bands(channels)[0] * 65535).astype(np.uint16)
    chain = Degradation([{"blur": {"sigma": 1}}, {"resize": {"factor": 0.7, "method": "area"}}])
    grid = PatchGrid(patch=8, stride=8, ratio=2)
    windows = [Window.around(plane, (2, 3, turn), grid, 2, draw_from(chain, 0)) for turn in (0, 5)]
    for row, made in enumerate(zip(*make_pairs(windows, grid, torch.device("cpu")), strict=True)):
        for side, expected in zip(made, windows[row].pair(grid), strict=True):
            np.testing.assert_allclose(side, expected / 65535, atol=1e-4)


def shapes_given_to(operations, chain, batches):
    """Return the input shapes of each call of those of torch's operations, in the GPU's code."""
    chain, random = Degradation.load(chain), np.random.default_rng(0)
    with torch.profiler.profile(record_shapes=True) as profile:
        for count in batches:
            drawn = [
                draw_from(chain, seed) for seed in random.integers(1 << 30, size=count).tolist()
            ]
            programs = [
                make_program(with_ending(each, False), (96, 96), 2, shift_blocks=True, clips=True)
                for each in drawn
            ]
            degrade_images(PHOTO[..., :96].expand(count, -1, -1, -1), programs, (count, 3, 48, 48))
    return [str(each.input_shapes[0]) for each in profile.events() if each.name in operations]


def test_on_a_gpu_jpeg_is_a_few_large_products():
    chain = [{"jpeg": {"quality": [30, 90]}}]
    assert not shapes_given_to(["aten::bmm"], chain, [8])
    assert 0 < len(shapes_given_to(["aten::mm"], chain, [8])) <= 8


def test_on_a_gpu_a_blur_plans_few_ffts_however_many_pictures_draw_it():
    chain = [{"blur": {"sigma": [1, 3]}}]
    assert 0 < len(set(shapes_given_to(["aten::fft_rfft2"], chain, range(1, 13)))) <= 4
