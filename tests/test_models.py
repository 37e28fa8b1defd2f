import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import cli, photo
from PIL import Image, ImageCms

import srdata
from srdata import SRDataError, SRDataWarning, imresize, models
from srdata.models.networks import ARCHITECTURES, build
from srdata.models.start import start_as_bicubic


def classic_weights(arch, scale=3):
    """Return a state dict made from the published shapes, and that network as plain functions."""
    middle = [(12, 56, 1, 1), *[(12, 12, 3, 3)] * 4, (56, 12, 1, 1)]
    shapes = {
        "srcnn": {"conv1": (64, 1, 9, 9), "conv2": (32, 64, 5, 5), "conv3": (1, 32, 5, 5)},
        "srcnn-915": {"conv1": (64, 1, 9, 9), "conv2": (32, 64, 1, 1), "conv3": (1, 32, 5, 5)},
        "espcn": {
            "first_part.0": (64, 1, 5, 5),
            "first_part.2": (32, 64, 3, 3),
            "last_part.0": (scale**2, 32, 3, 3),
        },
        "fsrcnn": {
            "first_part.0": (56, 1, 5, 5),
            **{f"mid_part.{2 * n}": shape for n, shape in enumerate(middle)},
            "last_part": (56, 1, 9, 9),
        },
    }[arch]
    torch.manual_seed(0)
    state, slopes = {}, {}
    for name, shape in shapes.items():
        state[f"{name}.weight"] = torch.randn(shape) / np.prod(shape[1:]) ** 0.5 * 0.7
        state[f"{name}.bias"] = torch.rand(shape[name == "last_part"]) * 0.3
        if arch == "fsrcnn" and name != "last_part":
            part, number = name.split(".")
            slopes[name] = state[f"{part}.{int(number) + 1}.weight"] = torch.rand(shape[0])

    def forward(x):
        for place, (name, shape) in enumerate(shapes.items(), 1):
            weight, bias = state[f"{name}.weight"], state[f"{name}.bias"]
            if name == "last_part":
                return F.conv_transpose2d(x, weight, bias, scale, 4, scale - 1)
            x = F.conv2d(x, weight, bias, padding=shape[-1] // 2)
            if place < len(shapes):
                x = (
                    F.prelu(x, slopes[name])
                    if slopes
                    else x.tanh()
                    if arch == "espcn"
                    else x.relu()
                )
        return F.pixel_shuffle(x, scale) if arch == "espcn" else x

    return state, forward


@pytest.mark.parametrize("arch", ["srcnn", "srcnn-915", "espcn", "fsrcnn"])
@pytest.mark.parametrize("scale", [2, 4])
def test_classic_state_dicts_compute_what_their_scripts_do(arch, scale):
    state, forward = classic_weights(arch, scale)
    torch.save(state, "a.pth", _use_new_zipfile_serialization=False)
    batch = torch.rand(2, 1, 12, 15)
    torch.testing.assert_close(models.load("a.pth", scale=scale)(batch), forward(batch))


def test_weights_that_cannot_be_used_are_named():
    class Hook:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    for saved, scale, message in (
        (classic_weights("fsrcnn")[0], None, "--scale"),
        (classic_weights("espcn")[0], 2, "enlarges by 3, not by 2"),
        ({"head.weight": torch.ones(1)}, 2, "keys are head.weight"),
        ({"conv1.weight": torch.ones(8, 1, 3, 3)}, 2, "does not fit"),
        ([1, 2], 2, "no state dict"),
        (Hook(), 2, "does not unpickle code"),
    ):
        torch.save(saved, "a.pth")
        with pytest.raises(SRDataError, match=message):
            models.load("a.pth", scale=scale)
    assert not os.path.exists("ran")


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("channels", [1, 3])
def test_training_starts_close_to_bicubic(arch, channels):
    network = build(arch, 3, channels)
    start_as_bicubic(network)
    small = imresize(photo(90, 90)[..., :channels] / np.float32(255), 1 / 3).clip(0, 1)
    large = imresize(small, 3)
    given = torch.from_numpy(large if network.upsampled else small).permute(2, 0, 1)
    assert srdata.psnr(network(given[None])[0].permute(1, 2, 0), large, shave=9) > 38


@pytest.fixture
def identity():
    network = models.SRCNN()
    start_as_bicubic(network)
    torch.save(network.state_dict(), "identity.pth")
    return {"weights": "identity.pth", "scale": 3}


def pixels(path):
    with Image.open(path) as image:
        return np.asarray(image).astype(int)


@pytest.mark.parametrize("arch", ["srcnn", "espcn", "fsrcnn"])
def test_tiles_are_within_a_level_of_the_whole(arch):
    torch.save(classic_weights(arch)[0], "a.pth")
    Image.fromarray(photo(41, 50)).save("in.png")
    for tile in (0, 16):
        srdata.upscale("in.png", f"{tile}.png", weights="a.pth", scale=3, tile=tile)
    assert pixels("0.png").shape == (123, 150, 3)
    assert pixels("0.png").std() > 10
    assert np.abs(pixels("0.png") - pixels("16.png")).max() <= 1


def test_the_model_moves_y_and_leaves_chroma_to_bicubic(identity):
    state = torch.load("identity.pth", weights_only=True)
    state["conv3.bias"] += 10 / 255
    torch.save(state, "identity.pth")
    rgb = photo(30, 30) // 2 + 40
    Image.fromarray(rgb).save("in.png")
    srdata.upscale("in.png", "out.png", compare=True, **identity)
    assert np.abs(pixels("out.png") - imresize(rgb * 1.0, 3) - 10 * 255 / 219).max() < 0.51
    side_by_side = np.hstack([imresize(rgb, 3), pixels("out.png")])
    np.testing.assert_array_equal(pixels("out_compare.png"), side_by_side)


def test_the_result_is_upright_and_keeps_alpha_profile_and_depth(identity):
    rgba = np.dstack([photo(20, 30), photo(20, 30, 1)[..., 0] | 1])
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif[274] = 6
    os.mkdir("in")
    Image.fromarray(np.rot90(rgba)).save("in/a.png", icc_profile=profile, exif=exif)
    Image.fromarray(rgba[..., 0].astype(np.uint16) * 250).save("in/a.tif")
    assert srdata.upscale("in", "in/big", **identity).outputs == ["in/big/a.png", "in/big/a_2.png"]
    with pytest.raises(SRDataError, match="also an input"):
        srdata.upscale("in", "in/big", **identity)
    with Image.open("in/big/a.png") as image:
        assert (image.info["icc_profile"], image.getexif().get(274)) == (profile, None)
    assert np.abs(pixels("in/big/a.png") - imresize(rgba, 3)).mean() < 0.5
    assert np.abs(pixels("in/big/a_2.png") - imresize(rgba[..., 0] * 250.0, 3)).mean() < 10
    with pytest.warns(SRDataWarning, match="no transparency"):
        srdata.upscale("in/a.png", "a.jpg", **identity)


def test_an_input_is_never_overwritten(identity):
    Image.fromarray(photo(20, 20)).save("a_compare.png")
    before = Path("a_compare.png").read_bytes()
    os.symlink("a_compare.png", "link.png")
    for source, flags in (
        ("a_compare.png", "-o a_compare.png"),
        ("a_compare.png", "-o link.png"),
        ("a_compare.png", "-o a.png --compare"),
        ("a_compare.png", "-o ."),
        (".", "-o ."),
    ):
        result = cli("upscale", source, "--weights", "identity.pth", "--scale", 2, *flags.split())
        assert (result.exit_code, "input" in result.stderr) == (1, True)
    assert Path("a_compare.png").read_bytes() == before


def test_colours_hidden_by_transparency_leave_no_fringe(identity):
    Image.fromarray(np.pad(np.full((9, 9, 4), 255, np.uint8), ((9, 9), (9, 9), (0, 0)))).save(
        "a.png"
    )
    srdata.upscale("a.png", "out.png", tile=8, **identity)
    out = pixels("out.png")
    assert out[out[..., 3] > 0, :3].min() == 255
