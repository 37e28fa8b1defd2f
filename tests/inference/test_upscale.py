import os
from pathlib import Path

import numpy as np
import pytest
import torch
from classic_networks import classic_weights
from helpers import cli, photo, put_image, write_images
from PIL import Image, ImageCms
from systems import NEEDS_SYMLINKS

import srdata
from srdata import SRDataError, SRDataWarning, imresize, models
from srdata.models.networks import start_as_bicubic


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
    srdata.upscale("in.png", "out.png", compare=True, model_range=1, **identity)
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
    outputs = srdata.upscale("in", "in/big", **identity).outputs
    assert outputs == [os.path.normpath(f"in/big/{name}.png") for name in ("a", "a_2")]
    with pytest.raises(SRDataError, match="also an input"):
        srdata.upscale("in", "in/big", **identity)
    with Image.open("in/big/a.png") as image:
        assert (image.info["icc_profile"], image.getexif().get(274)) == (profile, None)
    assert np.abs(pixels("in/big/a.png") - imresize(rgba, 3)).mean() < 0.5
    assert np.abs(pixels("in/big/a_2.png") - imresize(rgba[..., 0] * 250.0, 3)).mean() < 10
    with pytest.warns(SRDataWarning, match="no transparency"):
        srdata.upscale("in/a.png", "a.jpg", **identity)


@pytest.mark.parametrize("link", [os.link, pytest.param(os.symlink, marks=NEEDS_SYMLINKS)])
def test_an_input_is_never_overwritten(identity, link):
    Image.fromarray(photo(20, 20)).save("a_compare.png")
    before = Path("a_compare.png").read_bytes()
    link("a_compare.png", "link.png")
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


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("name", ["out", "out_compare"])
def test_only_unchanged_results_are_replaced_without_force(identity, suffix, name):
    def run(**options):
        return srdata.upscale("in.png", f"out.{suffix}", compare=True, **identity, **options)

    path = Path(f"{name}.{suffix}")
    Image.fromarray(photo(20, 20)).save("in.png")
    Image.fromarray(photo(20, 20, 1)).save(path)
    before = path.read_bytes()
    with pytest.raises(SRDataError, match=f"overwrite {path}.*--force"):
        run()
    assert (path.read_bytes(), len(os.listdir())) == (before, 3)
    run(force=True)
    run()
    assert np.abs(pixels(f"out.{suffix}") - imresize(photo(20, 20), 3)).mean() < 2
    edited = bytearray(path.read_bytes())  # As by an editor that keeps the metadata.
    edited[len(edited) // 2] ^= 1
    path.write_bytes(edited)
    with pytest.raises(SRDataError, match="--force"):
        run()


def test_a_folder_is_checked_before_any_work_and_protected_files_need_force(identity):
    line = ["upscale", write_images("in", [(20, 20)] * 2), "-o", "out", "--scale", 2]
    line += ["--weights", "identity.pth"]
    os.mkdir("out")
    Path("out/img01.png").touch()
    assert cli(*line).exit_code == 0
    os.remove("out/img00.png")
    os.chmod("out/img01.png", 0o444)
    assert "img01.png is write-protected" in cli(*line).stderr
    assert os.listdir("out") == ["img01.png"]
    assert cli(*line, "--force").exit_code == 0
    assert "also an input" in cli(*line, "--force", "-o", "in").stderr


@pytest.mark.parametrize(
    ("size", "flags", "message"),
    [
        ((32751, 1), "-o a.jpg --scale 2", "65,502x2 pixels, and JPEG holds at most 65,500"),
        ((1, 32751), "-o a.jpg --scale 2", "2x65,502 pixels"),
        ((8192, 1), "-o a.webp --scale 2", "at most 16,383"),
        ((4096, 1), "-o a.webp --scale 2 --compare", "a_compare.webp would be 16,384x2"),
        ((400, 400), "-o a.bmp --scale 100", "limit for BMP"),
        ((400, 400), "-o a.tif --scale 100", "limit for TIFF"),
        ((700, 700), "-o a.png --scale 100", "lower --scale"),
        ((20, 20), "-o a.png --scale 1000", "a factor, not a size"),
    ],
)
def test_a_result_that_is_too_large_is_refused_before_the_work(identity, size, flags, message):
    Image.new("RGB", size).save("in.png")
    assert message in cli("upscale", "in.png", "--weights", "identity.pth", *flags.split()).stderr
    assert sorted(os.listdir()) == ["identity.pth", "in.png"]


def test_the_widest_jpeg_is_written(identity):
    Image.new("L", (32750, 1)).save("in.png")
    srdata.upscale("in.png", "a.jpg", weights="identity.pth", scale=2)
    assert pixels("a.jpg").shape == (2, 65500)


def test_what_is_odd_about_a_whole_folder_is_said_once(identity):
    for name in "abc":
        put_image(f"in/{name}.png", photo(20, 20)[..., 0].astype(np.uint16) * 16)
    with pytest.warns(SRDataWarning, match=r"a\.png, b\.png, c\.png: is 16-bit") as caught:
        srdata.upscale("in", "out", **identity)
    assert len(caught) == 1
