import numpy as np
import pytest
import torch
from helpers import cli, photo, put_image
from PIL import Image

import srdata
from srdata import SRDataError, SRDataWarning, imresize

BASICSR = {"protocol": "basicsr", "scale": 2}


def nearest(lr):
    return lr.repeat_interleave(2, 2).repeat_interleave(2, 3)


def rgb_nearest(lr):
    return nearest(lr.expand(1, 3, -1, -1))  # One channel would give three, so it gets RGB.


def by_hand(output, hr):
    """PSNR on the unrounded Y of two 8-bit RGB images, less two pixels a side."""
    error = ((output.astype(float) - hr) @ [65.481, 128.553, 24.966] / 255)[2:-2, 2:-2]
    return 10 * np.log10(255**2 / (error**2).mean())


@pytest.mark.parametrize("source", ["folder", "small.h5", "upsampled.h5"])
def test_basicsr_rounds_rgb_and_leaves_y_unrounded(source):
    put_image("folder/a.png", photo(61, 80))
    srdata.prepare("folder", "small.h5", scale=2, eval=True, preset="edsr")
    srdata.prepare("folder", "upsampled.h5", scale=2, eval=True, color="rgb")
    hr = photo(60, 80)
    lr = imresize(hr, 0.5)
    plain, ours = result = srdata.evaluate(source, rgb_nearest, **BASICSR)
    assert plain.psnr == pytest.approx(by_hand(imresize(lr, 2), hr), abs=1e-3)
    assert ours.psnr == pytest.approx(by_hand(lr.repeat(2, 0).repeat(2, 1), hr), abs=1e-4)
    assert "unrounded" in result.protocol and "Protocol: basicsr" in result.to_latex()


def test_a_y_network_is_scored_through_rgb():
    put_image("in/a.png", photo(60, 80) // 2 + 64)
    today, rgb = (srdata.evaluate("in", model, **BASICSR)[1] for model in (nearest, rgb_nearest))
    assert today.psnr == pytest.approx(rgb.psnr, abs=0.05)


def test_a_grey_image_counts_as_three_equal_channels():
    grey = photo(60, 80)[..., 1]
    put_image("in/a.png", grey)
    put_image("theirs/a.png", np.roll(grey, 1, axis=0))
    old, new = (
        srdata.evaluate("in", rgb_nearest, scale=2, results_dir="theirs", protocol=protocol)
        for protocol in ("srcnn", "basicsr")
    )
    gains = [after.psnr - before.psnr for before, after in zip(old, new, strict=True)]
    assert gains == pytest.approx([20 * np.log10(255 / 219)] * 3, abs=0.05)


def test_results_without_colour_are_not_scored_as_rgb_in_silence():
    put_image("in/a.png", photo(60, 80))
    luma = srdata.rgb_to_y(photo(60, 80))
    put_image("y/a.png", luma)
    put_image("yyy/a.png", np.dstack([luma] * 3))
    with pytest.raises(SRDataError, match="--protocol basicsr"):
        srdata.evaluate("in", results_dir="y", **BASICSR)
    with pytest.warns(SRDataWarning, match="score too low as RGB"):
        srdata.evaluate("in", results_dir="yyy", **BASICSR)


def test_only_an_rgb_method_with_no_protocol_draws_the_pointer(images):
    put_image("in/a.png", photo(60, 80))
    put_image("theirs/a.png", photo(60, 80) // 2 * 2)
    pointed = cli("evaluate", "in", "--scale", 2, "--results-dir", "theirs")
    assert pointed.stderr.count("\n") == pointed.stderr.count("--protocol basicsr") == 1
    assert "Protocol: srcnn" in pointed.stdout
    assert srdata.evaluate("in", rgb_nearest, scale=2).notes
    assert not srdata.evaluate("in", nearest, scale=2).notes
    assert not srdata.evaluate("in", scale=2).notes
    for options in ({"protocol": "srcnn"}, {"protocol": "basicsr"}, {"color": "rgb"}):
        assert not srdata.evaluate("in", rgb_nearest, scale=2, **options).notes


@pytest.mark.slow
@pytest.mark.parametrize(
    "protocol, rcan, dctlsa",
    [
        ("basicsr", "32.63 / 0.9002", "38.25 / 0.9614"),
        ("srcnn", "32.61 / 0.8991", "38.16 / 0.9603"),
    ],
)
def test_published_methods_score_what_their_papers_say(reference, protocol, rcan, dctlsa):
    results = reference / "published/RCAN_Set5_x4"
    assert (
        rcan
        in srdata.evaluate(
            reference / "Set5", scale=4, results_dir=results, protocol=protocol
        ).to_text()
    )
    weights = reference / "published/DCTLSA_x2.pt"
    assert (
        dctlsa in srdata.evaluate(reference / "Set5", weights=weights, protocol=protocol).to_text()
    )


def test_given_lr_images_are_the_inputs_at_each_scale_and_for_each_set():
    hr, seen = photo(60, 84), []
    for dataset in ("one", "two"):
        put_image(f"{dataset}/a.png", hr)
        for scale in (2, 3):
            lr = np.asarray(Image.fromarray(hr).reduce(scale))
            put_image(f"lr/{dataset}/X{scale}/ax{scale}.png", lr)
    lr = np.asarray(Image.fromarray(hr).reduce(2))
    result = srdata.evaluate(
        "one", lambda x: seen.append(x) or rgb_nearest(x), lr_dir="lr", **BASICSR
    )
    assert torch.equal(seen[-1][0], torch.tensor(lr).permute(2, 0, 1) / 255)
    assert result[0].psnr == pytest.approx(by_hand(imresize(lr, 2), hr), abs=1e-3)
    assert "given LR images" in result.protocol
    both = srdata.evaluate(["one", "two"], scale=[2, 3], lr_dir="lr", protocol="basicsr")
    assert [row.psnr for row in both[2:]] == [result[0].psnr, both[1].psnr]


def test_given_lr_images_that_do_not_fit_are_named(eval_file):
    put_image("hr/a.png", photo(60, 84))
    put_image("hr/b.png", photo(60, 84, 1))
    put_image("lr/a.png", imresize(photo(60, 84), 0.5))
    with pytest.raises(SRDataError, match=r"b\.png: has no LR image"):
        srdata.evaluate("hr", scale=2, lr_dir="lr")
    with pytest.raises(SRDataError, match="should be 28x20"):
        srdata.evaluate("hr", scale=3, lr_dir="lr", include="a*")
    with pytest.raises(SRDataError, match="holds its own inputs"):
        srdata.evaluate(eval_file, lr_dir="lr")


def test_noisy_images_are_inputs_at_scale_one():
    noise = np.random.default_rng(0).integers(-1, 1, (40, 40, 3), endpoint=True) * 10
    clean = photo(40, 40) // 2 + 64
    put_image("clean/a.png", clean)
    put_image("noisy/a.png", (clean + noise).astype(np.uint8))
    (row,) = srdata.evaluate("clean", scale=1, lr_dir="noisy", color="rgb")
    assert (row.method, row.psnr) == (
        "input",
        pytest.approx(10 * np.log10(255**2 / (noise**2).mean())),
    )
