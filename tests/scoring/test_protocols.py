import numpy as np
import pytest
import torch
from helpers import cli, everything, photo, put_image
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
    with pytest.raises(SRDataError, match="--color rgb"):
        srdata.evaluate("in", results_dir="y", color="rgb", scale=2)
    with pytest.warns(SRDataWarning, match="score too low as RGB"):
        srdata.evaluate("in", results_dir="yyy", color="rgb", scale=2)


def test_the_default_is_basicsr_if_any_method_is_rgb():
    put_image("in/a.png", photo(60, 80))
    put_image("theirs/a.png", photo(60, 80) // 2 * 2)
    assert "Protocol: basicsr" in cli("evaluate", "in", "--scale=2", "--results-dir=theirs").stdout
    for models, name in ((None, "srcnn"), (nearest, "srcnn"), ([nearest, rgb_nearest], "basicsr")):
        named = srdata.evaluate("in", models, scale=2, protocol=name)
        assert srdata.evaluate("in", models, scale=2) == named


def test_the_default_stays_srcnn_for_a_set_that_basicsr_cannot_score():
    put_image("in/a.png", photo(60, 80))
    put_image("theirs/a.png", photo(60, 80) // 2 * 2)
    put_image("deep/a.png", photo(60, 80)[..., 0].astype(np.uint16) * 250)
    only_y = srdata.prepare("in", scale=2, eval=True).path
    assert "Protocol: srcnn" in srdata.evaluate(only_y, results_dir="theirs").protocol
    assert "Protocol: srcnn" in srdata.evaluate("deep", rgb_nearest, scale=2).protocol
    put_image("deep/b.png", photo(60, 80))  # Which image comes first does not matter.
    assert "Protocol: basicsr" in srdata.evaluate("deep", rgb_nearest, scale=2).protocol


def test_a_y_networks_saved_results_can_join_a_table_of_rgb_methods():
    put_image("in/a.png", photo(60, 80))
    srdata.evaluate("in", nearest, scale=2, save_dir="kept")
    rows = srdata.evaluate("in", [nearest, rgb_nearest], results_dir="kept/nearest", scale=2)
    assert rows[3].psnr == pytest.approx(rows[1].psnr, abs=0.05)  # Its Y was rounded.


def test_a_method_below_its_baseline_draws_a_remark():
    put_image("in/a.png", photo(60, 80))
    put_image("good/a.png", photo(60, 80) // 2 * 2)
    (note,) = srdata.evaluate("in", rgb_nearest, results_dir="good", scale=2).notes
    assert note.startswith("rgb_nearest scores below the bicubic row on in at x2.")


@pytest.mark.parametrize("protocol", ["srcnn", "basicsr", "pyiqa"])
@pytest.mark.parametrize("color", [None, "rgb"])
def test_psnr_and_ssim_of_a_batch_equal_evaluate(protocol, color):
    def overshooting(lr):
        return rgb_nearest(lr) * 1.21 - 0.1

    for number in range(3):
        put_image(f"in/{number}.png", photo(60, 80, number))
    path = srdata.prepare("in", scale=2, preset="edsr", eval=True).path
    lr, hr = everything(srdata.H5EvalDataset(path))
    out = torch.cat([overshooting(each[None]) for each in lr])
    options = {"protocol": protocol, "scale": 2, "color": color}
    row = srdata.evaluate("in", overshooting, model_range=1, **options)[1]
    assert srdata.psnr(out, hr, **options) == pytest.approx(row.psnr, abs=1e-9)
    assert srdata.ssim(out, hr, **options) == pytest.approx(row.ssim, abs=1e-9)
    arrays = (each[0].permute(1, 2, 0).numpy() * 255.0 for each in (out.double(), hr))
    assert srdata.psnr(*arrays, **options) == pytest.approx(row.per_image[0].psnr, abs=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"protocol": "srcnn"}, "needs the scale"), ({"scale": 2}, "a protocol"), (BASICSR, "For Y")],
)
def test_psnr_does_not_guess_what_a_protocol_lacks(options, message):
    with pytest.raises(SRDataError, match=message):
        srdata.psnr(torch.rand(1, 20, 20), torch.rand(1, 20, 20), **options)


def test_pyiqa_gives_osediffs_published_scores(reference):
    folder = reference / "real_pairs/realsr"
    row = srdata.evaluate(folder / "HR", results_dir=folder / "OSEDiff", scale=4, protocol="pyiqa")[
        1
    ]
    assert (row.psnr, row.ssim) == pytest.approx((23.4328, 0.6334), abs=5e-5)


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
