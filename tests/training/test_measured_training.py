"""Training on data with a white level, a range or many bands."""

import h5py
import numpy as np
import pytest
import torch
from fields import bicubic, by_hand, counts, errors, kelvin, mean_scores, write_tiffs
from helpers import cli

import srdata
from srdata.errors import SRDataError, SRDataWarning
from srdata.models import load


def prepared(make, name="p.h5", bands=1, **options):
    write_tiffs("train", [make(number, 64, bands) for number in range(6)])
    srdata.prepare("train", name, **{"preset": "espcn", "scale": 2} | options)
    return write_tiffs("test", [make(number, 48, bands) for number in (10, 11)])


def true_scores(weights, images, low, high):
    network = load(weights)
    ours = [errors(by_hand(network, each, low, high), each) for each in images]
    plain = [errors(bicubic(each), each) for each in images]
    return pytest.approx([*mean_scores(ours, high - low), *mean_scores(plain, high - low)], 1e-4)


def logged(row):
    return [row.psnr, row.rmse, row.bicubic_psnr, row.bicubic_rmse]


def test_the_eval_folder_is_read_with_the_white_level_of_the_training_file(tmp_path):
    images = prepared(counts, white_level=4095)
    run = srdata.train("p.h5", eval_file="test", output_dir="run", steps=30, eval_every=10)
    assert logged(run.log[-1]) == true_scores(run.last, images, 0, 4095)
    best = max(run.log, key=lambda row: row.psnr)
    assert logged(best) == true_scores(run.best, images, 0, 4095)
    assert srdata.evaluate("test", weights=run.best)[1].psnr == pytest.approx(best.psnr)
    assert srdata.plot(tmp_path / "run/log.csv").curves[0].log == run.log


@pytest.mark.slow
def test_a_network_beats_bicubic_in_kelvin():
    images = prepared(kelvin, range="285:291")
    done = cli(
        "train", "p.h5", "--eval-file", "test", "-o", "run", "--steps", 200, "--eval-every", 200
    )
    assert done.exit_code == 0, done.output
    network = load("run/best.pt")
    _, ours = mean_scores([errors(by_hand(network, each, 285, 291), each) for each in images], 6)
    _, plain = mean_scores([errors(bicubic(each), each) for each in images], 6)
    assert ours < 0.85 * plain
    assert f"RMSE {ours:.4g} (bicubic {plain:.4g})" in done.stdout


def test_an_eval_file_with_another_range_is_converted():
    prepared(kelvin, range="285:291")
    srdata.prepare("test", "e.h5", eval=True, scale=2, range="200:400")
    of_folder, of_file = (
        srdata.train("p.h5", eval_file=given, output_dir=f"run_{given}", steps=3).log[-1]
        for given in ("test", "e.h5")
    )
    assert of_file.rmse == pytest.approx(of_folder.rmse, rel=1e-4)


def test_a_resumed_run_keeps_its_rmse():
    prepared(kelvin, range="auto")
    options = {"holdout": 0.3, "output_dir": "run", "eval_every": 2}
    first = srdata.train("p.h5", steps=2, **options).log
    assert first[0].rmse and srdata.train("p.h5", steps=4, resume=True, **options).log[:1] == first


def test_files_with_different_ranges_are_refused():
    prepared(kelvin, "a.h5", range="285:291")
    prepared(kelvin, "b.h5", range="280:300")
    with pytest.raises(SRDataError, match=r"285:291.*280:300"):
        srdata.train(["a.h5", "b.h5"], steps=1)


def test_files_that_differ_in_other_ways_pass_on_their_range():
    images = prepared(kelvin, "a.h5", range="285:291")
    prepared(kelvin, "b.h5", range="285:291", stride=9, nodata=-9999)
    run = srdata.train(["a.h5", "b.h5"], eval_file="test", steps=1)
    assert logged(run.log[-1]) == true_scores(run.last, images, 285, 291)
    assert srdata.evaluate("test", weights=run.last)[1].psnr == pytest.approx(run.log[-1].psnr)


def test_many_bands_train_and_score_unprompted():
    images = prepared(counts, bands=24, color="bands", range="0:3000")
    run = srdata.train("p.h5", eval_file="test", steps=2)
    assert logged(run.log[-1]) == true_scores(run.last, images, 0, 3000)
    assert len(srdata.evaluate("test", weights=run.last)[1].metrics) == 1 + 24


def test_a_wide_network_needs_a_reader_of_version_2():
    with h5py.File("a.h5", "w") as file:
        file["lr"], file["hr"] = (np.full((2, 24, n, n), 0.5) + np.eye(n) / 4 for n in (20, 40))
    assert torch.load(srdata.train("a.h5", steps=1).last)["version"] == 2


def test_a_run_says_which_images_it_cannot_score():
    images = prepared(kelvin, range="285:291")
    write_tiffs("test", [*images, images[0] * np.nan])
    with pytest.warns(SRDataWarning, match=r"Left out 1 image.*t2\.tif"):
        assert srdata.train("p.h5", eval_file="test", steps=1).log[-1].images == 2
