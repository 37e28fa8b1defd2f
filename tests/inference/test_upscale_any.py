import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import cli, photo, put_image, write_images
from PIL import Image

import srdata
from srdata import SRDataError, SRDataWarning

NET = """
import torch
class Net(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.conv, self.scale = torch.nn.Conv2d(3, 3, 1, bias=False), scale
    def forward(self, image):
        image.unflatten(2, (-1, 8)).unflatten(4, (-1, 8))  # As window attention does.
        return torch.nn.functional.interpolate(self.conv(image), scale_factor=self.scale)
"""


def nearest(batch):
    assert batch.shape[1] == 3
    return F.interpolate(batch, scale_factor=2)


def doubled(image):
    return image.repeat(2, axis=0).repeat(2, axis=1)


def pixels(path):
    with Image.open(path) as image:
        return np.asarray(image).astype(int)


def test_the_command_runs_a_users_network_and_names_the_image_that_fails():
    write_images("in", [(16, 16), (21, 30)])
    Path("net.py").write_text(NET)
    torch.save({"model.conv.weight": torch.eye(3).flip(0)[..., None, None]}, "a.pth")
    line = ["upscale", "in", "-o", "out", "--model", "net.py:Net", "--weights", "a.pth"]
    assert "--scale" in cli(*line).stderr
    failed = cli(*line, "--scale", 2).stderr
    assert failed.startswith("Error: img01.png: a fails on") and "--pad-to" in failed
    flags = "--scale 2 --pad-to 8 --tile 12 --tile-overlap 3 --self-ensemble --half"
    assert cli(*line, *flags.split()).stderr == ""
    np.testing.assert_array_equal(pixels("out/img01.png"), doubled(photo(21, 30, 1))[..., ::-1])
    assert "Give --weights, --model" in cli(*line[:4]).stderr


def test_running_out_of_memory_points_to_tiles():
    def greedy(batch):
        return nearest(batch) if batch.shape[2] == 48 else torch.empty(2**60, dtype=torch.uint8)

    with pytest.raises(SRDataError, match=r"(?s)img00\.png: greedy ran out of memory.*--tile"):
        srdata.upscale(write_images("in", [(9, 9)]), "out", model=greedy, scale=2)


def test_a_network_of_unknown_reach_gets_overlapping_tiles():
    def blurring(batch):
        return nearest(F.avg_pool2d(batch, 21, 1, 10))

    def result(**choices):
        srdata.upscale("in/a.png", "a.png", model=blurring, scale=2, **choices)
        return pixels("a.png")

    put_image("in/a.png", photo(30, 300))
    assert np.abs(result() - result(tile=0)).max() <= 1
    assert np.abs(result(tile_overlap=2) - result(tile=0)).max() > 5


def test_skip_bad_names_what_it_leaves_out_and_never_overwrites_it():
    def run(output="out", **options):
        return srdata.upscale("in", output, model=nearest, scale=2, **options)

    write_images("in", [(40, 40)] * 3)
    Path("in/img01.png").write_bytes(Path("in/img01.png").read_bytes()[:900])
    with pytest.raises(SRDataError, match=r"img01\.png.*--skip-bad"):
        run()
    Path("in/img00.png").write_text("not an image")
    with pytest.raises(SRDataError, match=r"(?s)--skip-bad.*img00\.png"):
        run()
    with pytest.warns(SRDataWarning, match=r"Skipped 2 images\. img00\.png.*img01\.png"):
        result = run("rest", skip_bad=True, compare=True)
    assert result.outputs == [os.path.join("rest", "img02.png")]
    assert result.comparisons == [os.path.join("rest", "img02_compare.png")]
    assert (list(result.skipped), len(os.listdir("rest"))) == (["img00.png", "img01.png"], 2)
    Path("in/img02.png").rename("in/img00.bmp")
    with pytest.raises(SRDataError, match="also an input"):
        run("in", skip_bad=True, force=True)
    os.remove("in/img00.bmp")
    with pytest.raises(SRDataError, match="No image in in can be read"):
        run(skip_bad=True)


@pytest.mark.parametrize(("name", "kind"), [("jpg", "JPEG"), ("WEBP", "WEBP"), (".tiff", "TIFF")])
def test_a_folder_is_written_in_the_chosen_format(name, kind):
    write_images("in", [(20, 20)])
    flags = ["--model", "torch.nn:Identity", "--scale", 2, "--format", name]
    (output,) = json.loads(cli("upscale", "in", "-o", "out", "--json", *flags).stdout)["outputs"]
    with Image.open(output) as image:
        assert (image.format, image.size) == (kind, (40, 40))
    assert "not a name for" in cli("upscale", "in/img00.png", "-o", "a.png", *flags).stderr
    assert "one of png" in cli("upscale", "in", "-o", "out", *flags, "--format", "gif").stderr


@pytest.mark.parametrize("channels", [None, 1, 3])
@pytest.mark.parametrize(
    ("dtype", "white", "level"),
    [
        ("u1", 255, None),
        ("u2", 65535, None),
        ("u2", 4095, 4095),
        ("f4", 1, None),
        ("f8", 255, None),
    ],
)
def test_an_array_comes_back_with_its_axes_type_and_range(channels, dtype, white, level):
    image = photo(9, 14)[..., 0] if channels is None else photo(9, 14)[..., :channels]
    image = (image * (0.999 * white / 255)).astype(dtype)
    before = image.copy()
    large = srdata.upscale(image, model=nearest, scale=2, white_level=level)
    np.testing.assert_allclose(large, doubled(before), atol=1e-6 * white, strict=True)
    np.testing.assert_array_equal(image, before)


@pytest.mark.parametrize("shape", [(3, 9, 14), (2, 3, 9, 14), (2, 1, 3, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tensor_comes_back_as_a_tensor(shape, dtype):
    tensor = torch.rand(shape, dtype=dtype, requires_grad=True)
    expected = tensor.repeat_interleave(2, -1).repeat_interleave(2, -2)
    torch.testing.assert_close(srdata.upscale(tensor, model=nearest, scale=2), expected)


def test_an_array_with_alpha_gives_what_its_file_does():
    rgba = np.dstack([photo(20, 30), photo(20, 30, 1)[..., 0] & 0x80])
    put_image("in/a.png", rgba)
    srdata.upscale("in/a.png", "a.png", model=nearest, scale=2)
    np.testing.assert_array_equal(srdata.upscale(rgba, model=nearest, scale=2), pixels("a.png"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.linspace(-1, 1, 64).reshape(8, 8)], "from -1 to 1"),
        ([np.full((8, 8), 4000.0)], "white_level="),
        ([np.ma.masked_equal(np.eye(8), 1)], "filled"),
        ([np.ones((8, 8), complex)], "real numbers"),
        ([np.ones((8, 8), int)], "not int"),
        ([np.ones((8, 8, 8))], "not shape"),
        ([np.ones((8, 8)), "a.png"], "Leave out output_path"),
        ([Image.new("L", (8, 8))], "not Image"),
        (["a.png"], "Give an output_path"),
    ],
)
def test_an_input_that_would_be_misread_is_refused(arguments, message):
    with pytest.raises(SRDataError, match=message):
        srdata.upscale(*arguments, model=nearest, scale=2)
