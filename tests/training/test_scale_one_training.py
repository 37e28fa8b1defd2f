import csv
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from helpers import ON_TRAINING_IMAGES, cli, slow_luma
from noisy_pairs import mean_psnr, write_pairs

import srdata
from srdata import SRDataError, models


def prepare(path, **options):
    return srdata.prepare("clean", path, lr_dir="noisy", scale=1, **options).path


@pytest.fixture
def input_psnr():
    pairs = write_pairs(size=(50, 60))
    prepare("test.h5", preset="edsr", eval=True)
    return mean_psnr((slow_luma(given), slow_luma(clean)) for given, clean in pairs)


def test_a_short_run_beats_the_input_and_says_so(input_psnr):
    prepare("a.h5", preset="espcn", stride=4)
    flags = ["a.h5", "--eval-file", "test.h5", "-o", "run", "--batch-size", 4]
    assert f"(input {input_psnr:.2f})" in cli("train", *flags, "--epochs", 1).stdout
    cli("train", *flags, "--epochs", 3, "--resume")
    log = list(csv.DictReader(Path("run/log.csv").read_text().splitlines()))
    assert [row["baseline"] for row in log] == ["input"] * 3
    assert float(log[-1]["bicubic_psnr"]) == pytest.approx(input_psnr, abs=1e-3)
    assert float(log[-1]["psnr"]) > input_psnr + 2


@pytest.mark.slow
@ON_TRAINING_IMAGES
@pytest.mark.parametrize("preset", ["srcnn", "espcn"])
@pytest.mark.parametrize("arch", ["srcnn", "fsrcnn", "espcn"])
def test_any_network_fits_any_preset(input_psnr, preset, arch):
    path = prepare("a.h5", preset=preset, label_border=2)
    run = srdata.train(path, arch=arch, eval_file="test.h5", epochs=1)
    assert run.log[0].psnr == pytest.approx(input_psnr, abs=0.5)  # It starts as a copy.
    assert models.load(run.last)(torch.rand(1, 1, 9, 11)).shape == (1, 1, 9, 11)


def test_a_folder_is_refused_as_eval_file_before_the_run_starts(input_psnr):
    with pytest.raises(SRDataError, match="were given, and are not bicubic"):
        srdata.train(prepare("a.h5"), eval_file="clean", output_dir="run")
    assert not Path("run").exists()


def test_another_tools_file_is_at_scale_one_only_when_the_user_says_so(input_psnr):
    with h5py.File("theirs.h5", "w") as file:
        file["lr"], file["hr"] = np.random.default_rng(0).random((2, 4, 20, 20), np.float32)
    with pytest.raises(SRDataError, match="does not record its scale"):
        srdata.train("theirs.h5", eval_file="test.h5")
    run = srdata.train("theirs.h5", scale=1, arch="espcn", epochs=1)
    assert models.load(run.last).scale == 1


def test_only_srcnn_serves_scale_one_among_others(images):
    path = srdata.prepare(images, "a.h5", scale=[1, 2], preset="vdsr", noise=10).path
    with pytest.raises(SRDataError, match="Choose it with --scale"):
        srdata.train(path, arch="espcn")
    last = srdata.train(path, epochs=1).last
    assert [models.load(last, scale=scale).scale for scale in (1, 2)] == [1, 2]


def test_check_points_a_network_that_keeps_the_size_to_scale_one(images):
    dataset = srdata.H5PatchDataset(srdata.prepare(images, scale=2, preset="espcn").path)
    with pytest.raises(SRDataError, match="denoising needs --scale 1"):
        srdata.check(dataset, models.ESPCN(1))
