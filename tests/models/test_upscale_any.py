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

    with pytest.raises(SRDataError, match=r"(?s)img00\.png: greedy fails.*--tile"):
        srdata.upscale(write_images("in", [(9, 9)]), "out", model=greedy, scale=2)


def test_a_network_of_unknown_reach_gets_overlapping_tiles():
    def blurring(batch):
        return nearest(F.avg_pool2d(batch, 21, 1, 10))

    def result(**choices):
        srdata.upscale("in/a.png", "a.png", model=blurring, scale=2, **choices)
        return pixels("a.png")

    put_image("in/a.png", photo(30, 300))
    assert np.abs(result() - result(tile=0)).max() <= 1
    assert np.abs(result(tile=20, tile_overlap=4) - result(tile=0)).max() > 10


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
    assert (result.outputs, result.comparisons) == (["rest/img02.png"], ["rest/img02_compare.png"])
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
