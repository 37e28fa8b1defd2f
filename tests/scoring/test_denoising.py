"""Gaussian noise at scale 1 is the papers' task: neither clipped nor rounded, and grey is not Y."""

import math

import numpy as np
import pytest
import torch
from helpers import TORCH_DEVICES, everything, joined, photo, put_image
from PIL import Image

import srdata
from srdata import H5EvalDataset, H5PatchDataset, PatchLoader, SRDataWarning
from srdata.loading import fetcher

SIGMA_50 = 20 * math.log10(255 / 50)
CHAIN = [{"noise": {"sigma": 50}}]
WAYS = pytest.mark.parametrize(
    "noise", [{"noise": 50}, {"degrade": CHAIN}], ids=["stored", "chain"]
)


@pytest.fixture(autouse=True)
def pictures(in_scratch_folder):
    for number in range(2):
        rgb = photo(200, 220, number)
        put_image(f"colour/{number}.png", rgb)
        put_image(f"grey/{number}.png", np.asarray(Image.fromarray(rgb).convert("L")))


def build(images="colour", **options):
    return srdata.prepare(images, f"{images}.h5", scale=1, **options).path


def smooth(channels, seen=None):
    def network(lr):
        assert lr.shape[1] == channels
        (seen if seen is not None else []).append(lr)
        return torch.nn.functional.avg_pool2d(lr, 3, 1, 1, count_include_pad=False)

    return network


def is_unclipped(lr, hr):
    noise = (lr - hr) * 255
    darkest = noise[hr < 0.1]
    rounded = torch.allclose(noise, noise.round(), atol=0.01)
    return abs(noise.std() - 50) < 0.5 and abs(darkest.mean()) < 3 and not rounded


@WAYS
@pytest.mark.parametrize("preset", ["srcnn", "edsr"])
@pytest.mark.parametrize("layout", ["compact", "classic"])
@pytest.mark.filterwarnings("ignore:--layout classic stores one draw")
def test_training_and_eval_files_hold_the_noise_as_it_was_drawn(noise, preset, layout):
    for whole, kind in ((False, H5PatchDataset), (True, H5EvalDataset)):
        path = build(preset=preset, eval=whole, layout=layout, **noise)
        assert is_unclipped(*everything(kind(path)))
        assert srdata.verify(path).ok


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_a_device_and_a_chain_on_tensors_leave_it_unclipped_too(device, monkeypatch):
    monkeypatch.setattr(fetcher, "CUTTING_DEVICES", (device,))
    dataset = H5PatchDataset(build(jpeg=50), degrade=CHAIN)
    lr, hr = joined(PatchLoader(dataset, 64, device=device))
    assert is_unclipped(lr, hr)
    assert is_unclipped(srdata.Degradation(CHAIN)(hr, 1), hr)


@WAYS
@pytest.mark.parametrize(("preset", "channels"), [("srcnn", 1), ("edsr", 3), ("edsr", 1)])
def test_the_input_scores_what_its_sigma_gives_and_the_network_sees_it_all(noise, preset, channels):
    seen = []
    rows = srdata.evaluate(build(preset=preset, eval=True, **noise), smooth(channels, seen))
    assert rows[0].psnr == pytest.approx(SIGMA_50, abs=0.06)
    assert seen[-1].min() < -0.3 and seen[-1].max() > 1.1


@WAYS
@pytest.mark.parametrize(("preset", "tolerance"), [("srcnn", 0), ("edsr", 0.1)])
def test_a_grey_denoiser_scores_the_same_on_colour_files_as_on_grey(noise, preset, tolerance):
    colour, grey = (
        srdata.evaluate(build(images, preset=preset, eval=True, **noise), smooth(1))[1].psnr
        for images in ("colour", "grey")
    )
    assert colour == pytest.approx(grey, abs=tolerance)


def test_deep_data_reaches_the_network_unclipped_and_its_result_is_not_given_the_excess():
    put_image("deep/a.png", np.asarray(Image.open("grey/0.png")) * np.uint16(256))
    put_image("shallow/a.png", np.asarray(Image.open("grey/0.png")))
    deep, shallow = (
        srdata.evaluate(build(images, eval=True, noise=50), smooth(1))
        for images in ("deep", "shallow")
    )
    assert [row.psnr for row in deep] == pytest.approx([row.psnr for row in shallow], abs=0.15)


@pytest.mark.parametrize(
    "options",
    [
        {"noise": 50, "clip_noise": True},
        {"degrade": CHAIN, "clip_noise": True},
        {"noise": 50, "jpeg": 90},
        {"degrade": [*CHAIN, {"round": {}}]},
    ],
)
def test_clipped_noise_on_y_stays_available(options):
    lr, hr = everything(H5PatchDataset(build(**options)))
    assert (lr.min(), lr.max()) == (0, 1) and hr.min() >= 16 / 255 - 1e-6


def test_what_cannot_hold_the_noise_says_so():
    with pytest.warns(SRDataWarning, match="uint8 cannot hold"):
        build(noise=50, dtype="uint8")
    with pytest.warns(SRDataWarning, match="PNG clips"):
        srdata.export(build(noise=50), "pictures", to="images")


@pytest.mark.slow
def test_dncnn_gets_its_papers_score_on_set12(reference):
    path = srdata.prepare(reference / "Set12", scale=1, noise=25, eval=True).path
    noisy, restored = srdata.evaluate(path, weights=reference / "published/DnCNN_25.pth")
    assert (noisy.psnr, restored.psnr) == pytest.approx((20.17, 30.43), abs=0.03)
