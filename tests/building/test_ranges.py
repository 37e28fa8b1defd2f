"""``--range`` maps any numbers to [0, 1], and the Datasets map them back."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from arrays import put_arrays, textured
from helpers import cli, slow_resize

import srdata
from srdata import H5EvalDataset, H5PatchDataset, SRDataError, SRDataWarning

WHOLE = {"preset": "fsrcnn", "scale": 2, "patch_size": 24}  # One pair covers a 48 x 48 image.


def limits(path):
    return srdata.info(path).recipe["range"]


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("float32", 270, 300),
        ("float64", -1e-7, 3e-7),
        ("float16", -2, 2),
        (">f4", -5, -1),
        ("int8", -100, 100),
        ("uint8", 20, 220),
        ("int16", -1024, 3071),
        ("uint16", 100, 3000),
        ("int32", -(10**9), 10**9),
        ("int64", 10**12, 10**12 + 5000),
    ],
)
def test_a_range_maps_any_type_to_0_and_1_and_back(dtype, low, high):
    image = (low + textured(48, 48, 0, 1).astype(float) * (high - low)).astype(dtype)
    result = srdata.prepare(put_arrays("in", image), "a.h5", range=(low, high), **WHOLE)
    dataset = H5PatchDataset("a.h5")
    lr, hr = dataset[0]
    expected = (image.astype(float) - low) / (high - low)
    np.testing.assert_allclose(hr[0], expected, atol=1e-5)
    np.testing.assert_allclose(lr[0], slow_resize(expected, 1 / 2).clip(0, 1), atol=2e-5)
    back = dataset.to_units(hr.double())[0]
    np.testing.assert_allclose(back, image.astype(float), rtol=0, atol=(high - low) * 1e-5)
    assert (result.clipped, limits("a.h5")) == (0, [[low, high]])


def test_each_band_has_its_own_range():
    image = textured(48, 48, 0, 1, bands=2) * [10, 4000] + [-5, 0]
    line = "prepare --images-dir in -o a.h5 --color bands --range -5:5,0:4000 --axes YXC"
    put_arrays("in", image)
    assert cli(*line.split(), "--scale", 2, "--patch-size", 48).exit_code == 0
    dataset = H5PatchDataset("a.h5")
    labels = dataset[0][1][None]
    np.testing.assert_allclose(
        labels[0].permute(1, 2, 0), textured(48, 48, 0, 1, bands=2), atol=1e-5
    )
    np.testing.assert_allclose(dataset.to_units(labels)[0].permute(1, 2, 0), image, atol=0.04)
    assert "-5:5,0:4000" in cli("info", "a.h5").stdout
    with pytest.raises(SRDataError, match="2, H, W"):
        dataset.to_units(labels[:, :1])


def test_values_past_the_range_are_clipped_and_counted():
    image = textured(48, 48)
    outside = int(((image < 275.01) | (image > 290.01)).sum())
    line = "prepare --images-dir in -o a.h5 --range 275.01:290.01 --json"
    put_arrays("in", image)
    assert json.loads(cli(*line.split()).stdout)["clipped"] == outside > 0
    assert f"{outside:,} values" in cli("info", "a.h5").stdout
    srdata.prepare("in", "eval.h5", range="275:290", eval=True)
    truth = H5EvalDataset("eval.h5")
    np.testing.assert_allclose(truth.to_units(truth[0][1])[0], image.clip(275, 290), atol=1e-4)


def test_auto_finds_one_range_for_the_set_and_none_for_each_image():
    cold, warm = textured(48, 48, 250, 260), textured(48, 48, 290, 300)
    srdata.prepare(put_arrays("in", cold, warm), "a.h5", range="auto", **WHOLE)
    ((low, high),) = limits("a.h5")
    assert cold.min() - 0.1 <= low <= cold.min() and warm.max() <= high <= warm.max() + 0.1
    dataset = H5PatchDataset("a.h5")
    assert dataset[0][1].max() < 0.25 < 0.75 < dataset[1][1].min()


def test_auto_is_not_moved_by_a_few_wild_values():
    image = textured(200, 200, 0, 100, bands=2) * [1, 50]
    image[5, 5], image[9, 9] = 1e6, -2e5
    options = {"range": "auto", "color": "bands", "axes": "YXC"}
    assert srdata.prepare(put_arrays("in", image), "a.h5", **options).clipped == 4
    for (low, high), white in zip(limits("a.h5"), (100, 5000), strict=True):
        assert -0.3 * white < low <= 0 and 0.9 * white < high < 1.3 * white


def test_shards_threads_and_workers_agree_on_an_auto_range():
    put_arrays("in", *(textured(48, 48, 10 * n, 10 * n + 5, n) for n in range(4)))
    whole = srdata.prepare("in", "whole.h5", range="auto", jobs=1)
    shards = [srdata.prepare("in", f"{n}.h5", range="auto", shard=(n, 3)).path for n in range(3)]
    assert [limits(shard) for shard in shards] == [limits("whole.h5")] * 3
    assert srdata.merge(shards, "merged.h5").content_id == whole.content_id
    with ThreadPoolExecutor(2) as pool:
        remote = srdata.prepare("in", "remote.h5", range="auto", executor=pool)
    typed = srdata.prepare("in", "typed.h5", range=limits("whole.h5"))
    assert remote.content_id == typed.content_id == whole.content_id


def test_files_of_different_ranges_are_not_joined_in_silence():
    put_arrays("in", textured(48, 48))
    files = [srdata.prepare("in", f"{high}.h5", range=(270, high)).path for high in (300, 310)]
    with pytest.warns(SRDataWarning, match="270:300.*270:310"):
        both = H5PatchDataset(files)
    with pytest.raises(SRDataError, match="no one range"):
        both.to_units(both[0][1])


def test_a_white_level_is_a_unit_too_and_a_photograph_has_none(patch_file):
    image = textured(48, 48, 0, 4095).astype(np.uint16)
    srdata.prepare(put_arrays("in", image), "a.h5", white_level=4095, **WHOLE)
    assert H5PatchDataset("a.h5").to_units(torch.tensor([0, 1.0])).tolist() == [0, 4095]
    with pytest.raises(SRDataError, match="--range"):
        H5PatchDataset(patch_file).to_units(torch.zeros(1))


@pytest.mark.parametrize(
    "image",
    [textured(48, 48), textured(48, 48, -1, 1), textured(48, 48, -900, 900).astype(np.int16)],
    ids=["large", "negative", "signed"],
)
def test_data_that_needs_a_range_is_told_so(image):
    with pytest.raises(SRDataError, match="--range auto"):
        srdata.prepare(put_arrays("in", image))


@pytest.mark.parametrize("given", ["300:270", "5", "1:nan", "a:b", "1:1", ""])
def test_a_range_that_makes_no_sense_is_bad_usage(given):
    result = cli("prepare", "--images-dir", put_arrays("in", textured(48, 48)), "--range", given)
    assert (result.exit_code, "range" in result.stderr) == (2, True)
