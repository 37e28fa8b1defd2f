"""Scores of deep data, bands, holes and frames."""

import csv
import json
import math
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from fields import (
    bicubic,
    by_hand,
    counts,
    errors,
    field,
    kelvin,
    mean_scores,
    resized,
    rmse,
    save_network,
    write_tiffs,
)
from helpers import cli, photo, put_image, resize_matrix
from PIL import Image

import srdata
from srdata.errors import OptionError, SRDataError, SRDataWarning


def scores(row):
    return pytest.approx((row.psnr, row.metrics["RMSE"]), rel=1e-4)


def nearest(batch):
    return torch.nn.functional.interpolate(batch, scale_factor=2)


def test_an_error_below_one_8_bit_level_is_scored_truly():
    images = write_tiffs("hr", [counts(0) // 8, counts(1) // 8])
    expected = mean_scores([errors(bicubic(each), each) for each in images], 60000)
    (row,) = result = srdata.evaluate("hr", scale=2, white_level=60000)
    assert expected[0] > 60 and expected == scores(row)
    assert "unrounded" in result.protocol and "0:60000 in hr" in result.protocol


def test_values_past_a_range_count_and_are_not_clipped():
    (image,) = write_tiffs("hr", [kelvin()])
    plain, blocks = srdata.evaluate("hr", nearest, scale=2, range="287:289")
    assert mean_scores([errors(bicubic(image), image)], 2) == scores(plain)
    lr = resized(image, 0.5)
    seen = lr.clip(287, 289)
    result = seen.repeat(2, axis=1).repeat(2, axis=2) + resized(lr - seen, 2)
    assert mean_scores([errors(result, image)], 2) == scores(blocks)


def test_a_result_is_clipped_to_a_white_level():
    (image,) = write_tiffs("hr", [(0.5 + field() / 2).astype(np.float32)])
    result = resized(resized(image, 0.5).clip(0, 1), 2).clip(0, 1)
    assert mean_scores([errors(result, image)], 1) == scores(srdata.evaluate("hr", scale=2)[0])


def test_the_rmse_of_y_is_that_of_the_weighted_mean_of_the_colours():
    image = kelvin(bands=3)
    tifffile.imwrite("a.tif", np.moveaxis(image, 0, 2), photometric="rgb")
    error = np.tensordot([0.299, 0.587, 0.114], errors(bicubic(image), image), 1)
    (row,) = srdata.evaluate("a.tif", scale=2, range=(280, 296))
    assert row.metrics == {"RMSE": pytest.approx(rmse(error), rel=1e-4)}


def test_photographs_have_no_rmse_even_beside_a_white_level(images):
    assert srdata.evaluate(images, scale=2, white_level=4095)[0].metrics == {}


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["srcnn", "espcn", "edsr"])
@pytest.mark.parametrize(
    ("make", "bands", "options"),
    [
        (counts, 1, {"white_level": 4095}),
        (kelvin, 1, {"range": "287:289"}),
        (kelvin, 1, {"range": "auto", "nodata": -9999}),
        (counts, 5, {"range": "auto", "bands": "4,2", "nodata": 0}),
        (counts, 5, {"color": "bands", "white_level": 3000}),
    ],
)
def test_a_folder_and_its_eval_file_score_alike(preset, make, bands, options):
    images = [make(number, 51, bands) for number in range(2)]
    if "nodata" in options:
        images[0][:, 20:23, 30:34] = options["nodata"]
    write_tiffs("hr", images)
    kept = {"color": "bands"} if bands > 1 else {}
    srdata.prepare("hr", "e.h5", eval=True, preset=preset, scale=2, **options | kept)
    of_folder = srdata.evaluate("hr", nearest, scale=2, **options)
    for given in ("e.h5", srdata.H5EvalDataset("e.h5")):
        for ours, theirs in zip(srdata.evaluate(given, nearest), of_folder, strict=True):
            assert (ours.psnr, ours.ssim) == pytest.approx((theirs.psnr, theirs.ssim), rel=1e-5)
            assert ours.metrics == pytest.approx(theirs.metrics, rel=1e-4)


def test_a_deep_file_of_version_1_is_unrounded_and_has_no_units():
    image = counts() * 4 + 20000
    write_tiffs("hr", [image, np.zeros_like(image)])
    srdata.prepare("hr", "e.h5", eval=True, scale=2)
    assert srdata.info("e.h5").format_version == 1
    (row,) = srdata.evaluate("e.h5")
    assert row.psnr == pytest.approx(mean_scores([errors(bicubic(image), image)], 65535)[0])
    assert row.metrics == {} and row.images == 1


@pytest.mark.parametrize("bands", [2, 4, 60])
def test_each_band_has_an_rmse_in_its_own_units(bands):
    gains = np.arange(1, bands + 1)[:, None, None]
    (image,) = write_tiffs("hr", [(field(0, 24, bands) * gains).astype(np.float32)])
    (row,) = srdata.evaluate("hr", scale=2, range=[(-gain, gain) for gain in gains.flat])
    error = errors(bicubic(image), image)
    each = {f"RMSE band {n + 1}": rmse(band) for n, band in enumerate(error)}
    assert row.metrics == pytest.approx({"RMSE": rmse(error), **each}, rel=1e-4)
    assert row.psnr == pytest.approx(-20 * math.log10(rmse(error / (2 * gains))))


def test_a_callable_is_tried_on_the_number_of_bands():
    write_tiffs("hr", [counts(bands=5)])
    five = torch.nn.Sequential(torch.nn.Upsample(scale_factor=2), torch.nn.Conv2d(5, 5, 1))
    one = torch.nn.Sequential(torch.nn.Upsample(scale_factor=2), torch.nn.Conv2d(1, 1, 1))
    for network in (five, one):
        torch.nn.init.dirac_(network[1].weight)
        torch.nn.init.zeros_(network[1].bias)
    rows = srdata.evaluate("hr", [five, one, nearest], scale=2, color="bands", range="0:3000")
    assert [row.psnr for row in rows[1:3]] == pytest.approx([rows[3].psnr] * 2)


def test_every_table_shows_the_rmse_where_there_is_one(images):
    (image,) = write_tiffs("hr", [counts()])
    error = rmse(errors(bicubic(image), image))
    line = ["evaluate", images, "hr", "--scale", 2, "--white-level", 4095]
    for style in ("text", "markdown", "latex", "csv"):
        for layout in ([], ["--pivot"], ["--per-image"]):
            output = cli(*line, "--format", style, *layout).stdout
            assert "RMSE" in output and f"{error:.4f}"[:5] in output
    table = list(csv.DictReader(cli(*line, "--format", "csv").stdout.splitlines()))
    assert table[0]["RMSE"] == "" and float(table[1]["RMSE"]) == pytest.approx(error)
    rows = json.loads(cli(*line, "--json", "--per-image").stdout)
    assert rows[1]["per_image"][0]["metrics"] == {"RMSE": pytest.approx(error)}


def test_images_in_different_units_have_no_mean_rmse():
    write_tiffs("hr", [counts(0) * 20, (0.5 + field(1) / 3).astype(np.float32)])
    assert srdata.evaluate("hr", scale=2)[0].metrics == {}


def test_scores_leave_out_exactly_what_was_resampled_from_a_hole():
    image = kelvin()
    holed = image.copy()
    holed[0, 20:23, 30] = np.nan
    write_tiffs("hr", [holed])
    reach = (resize_matrix(24, 48, 2) != 0).astype(int) @ (resize_matrix(48, 24, 0.5) != 0)
    counted = (reach @ np.isnan(holed[0]) @ reach.T == 0)[2:-2, 2:-2]
    blocks = resized(image, 0.5).repeat(2, axis=1).repeat(2, axis=2)
    rows = srdata.evaluate("hr", nearest, scale=2, range="280:296")
    for row, result in zip(rows, (bicubic(image), blocks), strict=True):
        assert mean_scores([errors(result, image)[:, counted]], 16) == scores(row)


def test_holes_in_an_8_bit_picture_are_left_out():
    picture = photo(64, 64).clip(1, 255)
    put_image("left/a.png", picture[:, :40])
    picture[:, 44:] = 0
    put_image("holed/a.png", picture)
    (row,) = srdata.evaluate("holed", scale=2, nodata=0)
    assert row.psnr == pytest.approx(srdata.evaluate("left", scale=2)[0].psnr, abs=0.3)


def test_blank_and_missing_frames_are_left_out_with_a_note():
    image = kelvin()
    sparse = image.copy()
    sparse[:, ::12, ::12] = np.nan
    frames = np.concatenate([np.full_like(image, 288), image, image * np.nan, sparse])
    np.save("a.npy", frames)
    options = {"scale": 2, "range": "280:296", "all_frames": True, "axes": "ZYX"}
    (row,) = result = srdata.evaluate("a.npy", **options)
    assert mean_scores([errors(bicubic(image), image)], 16) == scores(row)
    assert "blank" in result.notes[0] and "a[0].npy" in result.notes[0]
    assert "missing" in result.notes[1] and "a[2].npy, a[3].npy" in result.notes[1]
    with pytest.raises(SRDataError, match=r"Nothing is left to score.*blank"):
        srdata.evaluate("a.npy", include="a[0].npy", **options)


def test_a_checkpoint_says_how_to_read_the_folder():
    image = counts(bands=5)
    write_tiffs("hr", [image])
    network = save_network("a.pt", 2, range="0:3000,200:2800", bands="4,2", nodata=7)
    low, high = np.array([[0, 200], [3000, 2800]])[..., None, None]
    error = errors(by_hand(network, image[[3, 1]], low, high), image[[3, 1]])
    expected = {"RMSE": rmse(error), "RMSE band 4": rmse(error[0]), "RMSE band 2": rmse(error[1])}
    assert srdata.evaluate("hr", weights="a.pt")[1].metrics == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("given", ["file", "flag", "auto", "other network"])
def test_a_network_sees_its_own_range_whatever_that_of_the_set(given):
    (image,) = write_tiffs("hr", [kelvin()])
    network = save_network("a.pt", range="284:292")
    save_network("b.pt", range="200:400")
    srdata.prepare("hr", "e.h5", eval=True, scale=2, range="200:400")
    weights = ["b.pt", "a.pt"] if given == "other network" else "a.pt"
    stated = {"flag": "200:400", "auto": "auto"}.get(given)
    rows = srdata.evaluate("e.h5" if given == "file" else "hr", weights=weights, range=stated)
    error = errors(by_hand(network, image, 284, 292), image)
    assert mean_scores([error], 4 if given == "auto" else 200) == scores(rows[-1])


def test_a_network_of_y_sees_its_own_range_in_a_colour_image():
    tifffile.imwrite("a.tif", np.moveaxis(kelvin(bands=3), 0, 2), photometric="rgb")
    save_network("a.pt", range="284:292")
    own, other = (srdata.evaluate("a.tif", weights="a.pt", range=r)[1] for r in (None, "0:400"))
    assert own.metrics == pytest.approx(other.metrics, rel=1e-4)


def test_what_cannot_be_converted_or_applied_is_refused(eval_file):
    write_tiffs("hr", [counts(bands=3)])
    save_network("a.pt", 2, range="0:3000", bands="1,2")
    save_network("b.pt", 2, range="0:3000", bands="2,3")
    save_network("c.pt", range="0:3000")
    srdata.prepare("hr", "e.h5", eval=True, scale=2, range="0:3000", bands="2,3")
    with pytest.raises(OptionError, match="different --bands"):
        srdata.evaluate("hr", weights=["a.pt", "b.pt"])
    with pytest.raises(SRDataError, match="holds bands 2, 3"):
        srdata.evaluate("e.h5", weights="a.pt")
    with pytest.raises(OptionError, match="--nodata cannot apply"):
        srdata.evaluate("e.h5", nodata=0)
    write_tiffs("bright", [counts() * 20])
    srdata.prepare("bright", "bare.h5", eval=True, scale=2)
    with pytest.raises(SRDataError, match="units of this image are not known"):
        srdata.evaluate("bare.h5", weights="c.pt")


def test_data_in_other_units_than_the_networks_draws_a_warning():
    write_tiffs("hr", [kelvin() - 273])
    save_network("a.pt", range="284:292")
    for stated in (None, "10:20"):
        with pytest.warns(SRDataWarning, match="outside 284:292"):
            srdata.evaluate("hr", weights="a.pt", range=stated)


def test_given_lr_images_are_unrounded_and_their_holes_are_left_out():
    (image,) = write_tiffs("hr", [kelvin(bands=2)])
    (lr,) = write_tiffs("lr", [(resized(image, 0.5) + 0.01).astype(np.float32)])
    options = {"scale": 2, "lr_dir": "lr", "range": "287:289", "color": "bands"}
    error = errors(resized(lr, 2), image)
    assert mean_scores([error], 2) == scores(srdata.evaluate("hr", **options)[0])
    lr[:, :, 23] = np.nan  # Bicubic reads it for the last five columns.
    write_tiffs("lr", [lr])
    assert mean_scores([error[..., :-3]], 2) == scores(srdata.evaluate("hr", **options)[0])


@pytest.mark.parametrize(
    ("make", "bands", "options"),
    [
        (kelvin, 1, {"range": "284:292"}),
        (counts, 5, {"range": "0:3000", "bands": "3,1", "nodata": 0}),
    ],
)
def test_saved_results_have_the_units_and_type_of_the_input(make, bands, options):
    image = make(bands=bands)
    image[:, 5, 5] = options.get("nodata", np.nan)
    write_tiffs("hr", [image])
    first = srdata.evaluate("hr", nearest, scale=2, save_dir="out", **options)[1]
    saved = np.atleast_3d(tifffile.imread("out/nearest/hr/t0_x2.tif"))
    assert saved.dtype == image.dtype
    np.testing.assert_equal(saved[5, 5], image[: saved.shape[2], 5, 5])
    close = {"abs": 1e-3 if bands == 1 else 0.51}
    assert saved[40, 40, -1] == pytest.approx(resized(make(bands=bands), 0.5)[0, 20, 20], **close)
    again = srdata.evaluate("hr", scale=2, results_dir="out/nearest", **options)[1]
    assert again.psnr == pytest.approx(first.psnr, abs=1e-3)


@pytest.mark.parametrize("axes", ["ZYX", "CYX"])
def test_results_may_be_arrays_like_their_inputs_or_plain_images(axes):
    image = kelvin(bands=5)
    for folder, name, array in (("hr", "a", image), ("sr", "a_x2", image + np.float32(0.25))):
        write_tiffs(folder, [])
        np.save(f"{folder}/{name}.npy", array)
    options = {"all_frames": True} if axes == "ZYX" else {"color": "bands"}
    options |= {"scale": 2, "range": "284:292", "axes": axes}
    _, blocks, row = srdata.evaluate("hr", nearest, results_dir="sr", save_dir="out", **options)
    assert (20 * math.log10(8 / 0.25), 0.25) == scores(row)
    again = srdata.evaluate("hr", results_dir="out/nearest", **options)[1]
    assert (blocks.psnr, blocks.metrics["RMSE"]) == scores(again)


def test_results_in_other_units_or_with_more_holes_are_reported():
    (image,) = write_tiffs("hr", [kelvin()])
    write_tiffs("sr", [(image - 284) / 8])
    with pytest.warns(SRDataWarning, match="are in its units"):
        srdata.evaluate("hr", scale=2, range="284:292", results_dir="sr")
    image[0, 9, 9] = np.nan
    write_tiffs("sr", [image])
    with pytest.raises(SRDataError, match="is missing 1 pixel"):
        srdata.evaluate("hr", scale=2, range="284:292", results_dir="sr")


def test_an_infinite_mean_has_a_note():
    write_tiffs("sr", write_tiffs("hr", [kelvin()]))
    result = srdata.evaluate("hr", scale=2, range="284:292", results_dir="sr")
    assert result[1].psnr == math.inf and "exact on t0.tif" in result.notes[0]


def test_a_metric_gets_every_band_unrounded():
    (image,) = write_tiffs("hr", [kelvin(bands=4)])
    metric = {"MAE": lambda a, b: (a - b).abs().mean()}
    (row,) = srdata.evaluate("hr", scale=2, range="0:400", color="bands", metric=metric)
    expected = np.abs(errors(bicubic(image), image)).mean() / 400
    assert row.metrics["MAE"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("degrade", [None, [{"blur": {"sigma": 2}}]])
@pytest.mark.filterwarnings("ignore:.*not exact bicubic")
def test_a_dataset_of_patches_scores_as_the_eval_file_does(degrade):
    image = kelvin(side=128)
    image[0, 20:23, 30] = np.nan
    write_tiffs("hr", [image])
    options = {"scale": 2, "preset": "espcn", "range": "284:292", "degrade": degrade}
    srdata.prepare("hr", "p.h5", **options)
    (row,) = srdata.evaluate(srdata.H5PatchDataset("p.h5"))
    srdata.prepare("hr", "e.h5", eval=True, **options)
    assert (row.psnr, row.metrics["RMSE"]) == scores(srdata.evaluate("e.h5")[0])


@pytest.mark.parametrize("bands", [1, 2, 5])
def test_compare_draws_one_frame_of_any_bands(bands):
    frames = np.stack([kelvin(number, bands=bands) for number in range(2)])
    frames[1, :, 3, 3] = np.nan
    np.save("a.npy", frames)
    line = [
        "compare",
        "a.npy",
        "--scale",
        "2",
        "--range",
        "284:292",
        "--all-frames",
        "--axes",
        "ZCYX",
        "--color",
        "bands",
    ]
    assert "--include 'a[0].npy'" in cli(*line).stderr
    done = json.loads(cli(*line, "--include", "a[1].npy", "--json").stdout)
    assert done["rows"][0]["images"] == 1
    picture = np.asarray(Image.open(done["path"]).convert("RGB"))
    assert (picture == [255, 0, 255]).all(axis=2).any()


def test_saved_results_of_a_stack_with_a_blank_frame_can_be_scored_again():
    np.save("a.npy", np.concatenate([counts() * 0, counts()]))
    options = {"scale": 2, "range": "0:3000", "all_frames": True, "axes": "ZYX"}
    first = srdata.evaluate("a.npy", nearest, save_dir="out", **options)[1]
    again = srdata.evaluate("a.npy", results_dir="out/nearest", **options)[1]
    assert (first.psnr, first.metrics["RMSE"]) == scores(again)


def test_the_result_for_a_16_bit_colour_png_is_saved_with_16_bits():
    image = np.ascontiguousarray(np.moveaxis(counts(bands=3) * 20, 0, 2))
    Path("a.png").write_bytes(imagecodecs.png_encode(image))
    first = srdata.evaluate("a.png", nearest, scale=2, save_dir="out")[1]
    assert tifffile.imread("out/nearest/a/a_x2.tif").dtype == np.uint16
    again = srdata.evaluate("a.png", scale=2, results_dir="out/nearest")[1]
    assert (first.psnr, first.metrics["RMSE"]) == scores(again)
