"""Scoring, enlarging and training at fractions, and with networks that take the scale."""

import json

import numpy as np
import pytest
import torch
from helpers import cli, panning, write_clip
from PIL import Image
from torch.nn.functional import grid_sample, interpolate

import srdata
from srdata import SRDataError


@pytest.fixture
def photos():
    return write_clip("photos", [panning(1, number, 101 + number, 110)[0] for number in range(3)])


def rounding(lr, scale):
    size = [round(side * scale) for side in lr.shape[2:]]
    return interpolate(lr.expand(1, 3, -1, -1), size, mode="bicubic")


def flooring(lr, scale):
    return interpolate(lr.expand(1, 3, -1, -1), scale_factor=scale, mode="bicubic")


def implicit(inp, coord, cell):
    places, inp = coord.flip(-1)[:, None], inp.expand(1, 3, -1, -1)
    return grid_sample(inp, places, "bicubic", "border", align_corners=False)[:, :, 0].mT


def test_bicubic_gives_the_reference_values(reference):
    rows = srdata.evaluate(reference / "Set5", scale=[1.5, 2.5, 3.5])
    assert [row.psnr for row in rows] == pytest.approx([36.82, 31.79, 29.31], abs=0.05)


def test_imresize_takes_a_size_and_a_batch(reference):
    hr, lr = (Image.open(reference / f"matlab/fractional/{n}.png") for n in ("HR", "x1.5"))
    ours = srdata.imresize(np.stack([np.asarray(hr)] * 2), size=(192, 192))
    assert np.abs(ours[1].astype(int) - np.asarray(lr))[2:-2, 2:-2].max() <= 1


def test_a_batch_of_tensors_is_resized_image_by_image():
    batch = torch.rand(2, 5, 20, 30)
    resized = srdata.imresize(batch, size=(10, 45))
    assert resized.shape == (2, 5, 10, 45) and resized[1].equal(
        srdata.imresize(batch[1], size=(10, 45))
    )
    wide = srdata.imresize(batch[0, 0].numpy()[:1].repeat(20, 0), 1.5)[0]
    assert np.allclose(srdata.imresize(batch[0, 0].numpy()[:1], size=(1, 45))[0], wide, atol=1e-6)


def test_a_score_follows_liifs_crop_and_border(photos):
    scores = []
    for number in range(3):
        hr = np.asarray(Image.open(f"photos/{number}.png"))
        small = [int(side / 2.5) for side in hr.shape[:2]]
        hr = hr[: round(small[0] * 2.5), : round(small[1] * 2.5)]
        lr = torch.tensor(srdata.imresize(hr, size=small)).permute(2, 0, 1)[None] / 255
        out = (rounding(lr, 2.5)[0].permute(1, 2, 0) * 255).round().clip(0, 255).numpy()
        errors = ((out - hr) @ [65.481, 128.553, 24.966] / 255)[3:-3, 3:-3]
        scores.append(10 * np.log10(255**2 / np.square(errors).mean()))
    stored = srdata.prepare(photos, preset="edsr", scale=[2, 2.5], eval=True).path
    for test_set in photos, stored:
        rows = srdata.evaluate(test_set, [rounding, implicit], scale="5/2")
        assert [row.psnr for row in rows[1:]] == pytest.approx([np.mean(scores)] * 2, abs=1e-3)


def test_a_network_that_cannot_give_liifs_size_is_scored_on_whole_blocks(photos):
    rows = srdata.evaluate(photos, [rounding, flooring], scale=1.5)
    tiled = srdata.evaluate(photos, rounding, scale=1.5, tile=15)
    assert "multiple of 3" in rows.notes[0]
    assert [rows[1].psnr, tiled[1].psnr] == pytest.approx([rows[2].psnr] * 2, abs=1e-3)


def test_saved_results_score_the_same_and_a_dict_has_a_model_for_each_scale(photos):
    models = {2: torch.nn.Upsample(scale_factor=2), 2.5: rounding}
    rows = srdata.evaluate(photos, models, name="mine", save_dir="out", protocol="basicsr")
    again = srdata.evaluate(photos, results_dir="out/mine", scale=[2, 2.5], protocol="basicsr")
    assert [row.scale for row in rows] == [2, 2, 2.5, 2.5]
    assert [row.psnr for row in again] == pytest.approx([row.psnr for row in rows])
    printed = cli("evaluate", photos, "--scale", "3/2", 6, "--json").stdout
    assert [row["scale"] for row in json.loads(printed)] == [1.5, 6]
    assert srdata.compare("photos/0.png", rounding, scale=1.5).scores[1].scale == 1.5


@pytest.mark.parametrize("model", [rounding, flooring, "bicubic"])
@pytest.mark.parametrize("scale", [1.5, 4 / 3])
def test_upscale_rounds_the_size_and_tiles_change_nothing(model, scale):
    image = np.dstack([panning(1, 0, 43, 59)[0], np.full((43, 59), 200, np.uint8)])
    whole, tiled = (srdata.upscale(image, model=model, scale=scale, tile=t) for t in (0, 7))
    assert whole.shape == (round(43 * scale), round(59 * scale), 4)
    assert np.abs(whole.astype(int) - tiled).max() <= 1
    plain = srdata.imresize(image, scale)[: len(whole), : whole.shape[1]]
    assert np.abs(whole.astype(int) - plain).mean() < 1


def test_a_map_keeps_its_place_and_its_holes_at_a_fraction():
    rasterio = pytest.importorskip("rasterio")
    values, place = (
        np.arange(43 * 59, dtype="f4").reshape(43, 59),
        rasterio.Affine(30, 0, 9, 0, -30, 7),
    )
    values[10:12, 20:22] = np.nan
    with rasterio.open("a.tif", "w", "GTiff", 59, 43, 1, "EPSG:32633", place, "float32") as file:
        file.write(values, 1)
    srdata.upscale("a.tif", "b.tif", model="bicubic", scale=1.5)
    with rasterio.open("b.tif") as file:
        assert (file.shape, file.res, file.xy(0, 0, offset="ul")) == ((64, 88), (20, 20), (9, 7))
        assert np.isnan(file.read(1)).sum() == np.isnan(file.read(1)[15:18, 30:33]).sum() == 9
    options = {"scale": 1.5, "range": "auto"}
    stored = srdata.prepare("a.tif", eval=True, preset="espcn", **options).path
    assert srdata.evaluate(stored)[0].psnr == pytest.approx(
        srdata.evaluate("a.tif", **options)[0].psnr
    )


class AnyScale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.seen = torch.nn.Conv2d(3, 3, 3, padding=1), set()

    def forward(self, lr, scale):
        self.seen |= {scale} if self.training else set()
        return interpolate(self.conv(lr), [round(side * scale) for side in lr.shape[2:]])


def test_train_gives_a_network_each_batchs_scale(photos):
    path = srdata.prepare(photos, preset="edsr", scale=[1.5, 2, 3], patch_size=12, stride=6).path
    run = srdata.train(path, model=(network := AnyScale()), steps=20, batch_size=2, holdout=0.4)
    assert network.seen == {1.5, 2, 3} and torch.load(run.last)["scales"] == [1.5, 2, 3]
    assert run.log[-1].psnr > 0
    with pytest.raises(SRDataError, match="Choose it with --scale"):
        srdata.train(
            path,
            scale=None,
            model=torch.nn.Sequential(
                torch.nn.Conv2d(3, 3, 1), torch.nn.Upsample(scale_factor=1.5)
            ),
            output_dir="b",
        )
    assert srdata.models.load(srdata.train(path, scale=3, steps=1, output_dir="c").last).scale == 3


def test_srcnn_trains_at_a_fraction_and_the_others_say_that_they_cannot(photos):
    run = srdata.train(
        srdata.prepare(photos, scale=1.5).path,
        steps=2,
        eval_file=srdata.prepare(scale=1.5, eval=True).path,
    )
    assert srdata.upscale(np.zeros((20, 31), np.uint8), weights=run.last).shape == (30, 46)
    with pytest.raises(SRDataError, match="only by whole numbers"):
        srdata.train(srdata.prepare(photos, scale=1.5, preset="espcn").path)


def test_a_self_ensemble_lines_up_on_sides_that_end_inside_a_block():
    picture = panning(1, 0, 51, 53)[0]
    plain, mean = (
        srdata.upscale(picture, model=rounding, scale=1.5, self_ensemble=each)
        for each in (False, True)
    )
    assert np.abs(plain.astype(int) - mean).max() <= 1


def test_a_network_that_rounds_down_takes_a_scale_that_floats_put_too_low(photos):
    assert 50 * 2.3 < 115 and len(srdata.evaluate(photos, flooring, scale=2.3)) == 2
    with pytest.raises(SRDataError, match="smaller than the blocks of 333"):
        srdata.evaluate(photos, flooring, scale=3.33)


def test_a_file_of_several_scales_and_a_chain_is_scored_on_a_folder(photos):
    options = {"preset": "edsr", "scale": [2, 3], "patch_size": 12, "degrade": "mild"}
    path = srdata.prepare(photos, **options).path
    (row,) = srdata.train(path, scale=2, steps=1, eval_file=write_clip("test", panning(1, 3))).log
    assert 15 < row.bicubic_psnr < srdata.evaluate("test", scale=2)[0].psnr
