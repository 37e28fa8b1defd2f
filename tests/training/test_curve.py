import os
import sys
from pathlib import Path

import pytest
from helpers import cli

import srdata
from srdata import SRDataWarning


@pytest.fixture
def quick_pictures():
    """Here they are really drawn."""


@pytest.fixture
def train(patch_file, monkeypatch):
    monkeypatch.setattr("srdata.training.train.SECONDS_BETWEEN_PICTURES", 0)
    defaults = {"output_dir": "run", "steps": 2, "eval_every": 1, "batch_size": 2}
    return lambda **options: srdata.train(patch_file, **defaults | options)


@pytest.mark.slow
def test_a_run_draws_its_log_as_it_goes_and_shows_it_in_a_notebook(train):
    there = []
    result = train(holdout=0.25, on_epoch=lambda row: there.append(os.path.exists("run/curve.png")))
    assert there == [False, True]
    srdata.plot("run", "from_log.png", names="srcnn")
    assert Path("run/curve.png").read_bytes() == Path("from_log.png").read_bytes()
    assert result._repr_png_() == Path("from_log.png").read_bytes()
    assert srdata.plot(result).curves == srdata.plot("run").curves
    last = os.path.join("run", "last.pt")
    assert repr(result).startswith(f"<Trained {last!r}: srcnn, 2 steps, loss 0.")


def test_without_the_extra_a_run_trains_and_the_command_names_it(train, patch_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    result = train()
    assert (len(result.log), result._repr_png_()) == (2, None)
    assert cli("train", patch_file, "--steps", 1).stderr.count("`plot` extra") == 1
    assert sorted(os.listdir("run")) == ["last.pt", "log.csv"]


def test_a_users_own_picture_of_that_name_is_kept(train):
    train(steps=1)
    Path("run/curve.png").write_text("precious")
    with pytest.warns(SRDataWarning, match="is left as it is"):
        train(steps=1, force=True)
    assert Path("run/curve.png").read_text() == "precious"
