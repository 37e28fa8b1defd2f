"""Scoring at scale 1. Any warning that a test does not expect fails it."""

import h5py
import numpy as np
import pytest
from helpers import cli, slow_luma
from noisy_pairs import mean_psnr, write_pairs

import srdata
from srdata import SRDataError, evaluate, models
from srdata.recipes.presets import PRESETS


@pytest.fixture
def pairs():
    pairs = write_pairs()
    srdata.prepare("clean", "rgb.h5", lr_dir="noisy", scale=1, preset="edsr", eval=True)
    return pairs


def lumas(pairs):
    return [(slow_luma(given), slow_luma(clean)) for given, clean in pairs]


@pytest.mark.parametrize("preset", PRESETS)
def test_the_baseline_is_the_whole_input(pairs, preset):
    srdata.prepare("clean", "a.h5", lr_dir="noisy", scale=1, preset=preset, eval=True)
    result = evaluate("a.h5", lambda batch: batch)
    assert [(row.method, row.scale) for row in result] == [("input", 1), ("<lambda>", 1)]
    assert [row.psnr for row in result] == pytest.approx([mean_psnr(lumas(pairs))] * 2, abs=1e-3)
    assert "with no border left out" in result.protocol
    assert ("--color rgb" in result.protocol) == (preset in PRESETS[PRESETS.index("edsr") :])


def test_colour_and_shave_apply(pairs):
    result = evaluate("rgb.h5", color="rgb", shave=4)
    inner = [(given[4:-4, 4:-4], clean[4:-4, 4:-4]) for given, clean in pairs]
    assert result[0].psnr == pytest.approx(mean_psnr(inner))
    assert "on RGB, rounded to 8 bits, less 4 pixels on each side" in result.protocol
    assert "--color rgb" not in result.protocol


def test_each_scale_in_one_table_has_its_own_baseline_and_border(pairs, eval_file):
    result = evaluate(["rgb.h5", eval_file])
    assert [(row.method, row.scale) for row in result] == [("input", 1), ("bicubic", 3)]
    assert "as many pixels as the scale on each side (none at x1)" in result.protocol


@pytest.mark.parametrize(
    "flags", ["", "2", "--results-dir noisy --model torch.nn:Identity", "--model torch.nn:Identity"]
)
def test_a_folder_has_no_inputs(pairs, flags):
    result = cli("evaluate", "clean", "--scale", 1, *flags.split())
    assert result.exit_code
    assert "prepare --eval --scale 1` and either --lr-dir or --degrade" in result.stderr


@pytest.mark.parametrize(("source", "methods"), [("clean", []), ("rgb.h5", ["input"])])
def test_results_have_a_baseline_only_where_there_are_inputs(pairs, source, methods):
    result = evaluate(source, scale=1, results_dir="noisy", color="rgb")
    assert [row.method for row in result] == [*methods, "noisy"]
    assert result[-1].psnr == pytest.approx(mean_psnr(pairs))


def test_a_network_is_refused_on_data_for_the_other_task(pairs, eval_file):
    with pytest.raises(SRDataError, match=r"built at scale 3, not 1.*--lr-dir"):
        evaluate(eval_file, models.SRCNN(1))
    with pytest.raises(SRDataError, match="built at scale 1, not 3"):
        evaluate("rgb.h5", models.SRCNN(3))
    with pytest.raises(SRDataError, match="cannot enlarge by 3"):
        evaluate(eval_file, models.SRCNN(1), scale=3)


def test_another_tools_file_is_at_scale_one_only_when_the_user_says_so(pairs):
    with h5py.File("theirs.h5", "w") as file:
        for number, (given, clean) in enumerate(lumas(pairs)):
            file[f"lr/{number}"], file[f"hr/{number}"] = np.float32(given), np.float32(clean)
    (row,) = evaluate("theirs.h5", scale=1)
    assert (row.method, row.psnr) == ("input", pytest.approx(mean_psnr(lumas(pairs))))
    with pytest.raises(SRDataError, match="does not record its scale"):
        evaluate("theirs.h5", models.SRCNN(1))
