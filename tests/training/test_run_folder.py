import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from helpers import ON_TRAINING_IMAGES, cli, command, same, torchrun, wait_until
from systems import NEEDS_SYMLINKS, ON_WINDOWS

import srdata
from srdata import SRDataError

pytestmark = ON_TRAINING_IMAGES

FILES = ["best.pt", "curve.png", "last.pt", "log.csv"]
EACH_RANK = """
import os, sys, srdata
try:
    srdata.train(sys.argv[1], output_dir="run", force=True, device="cpu")
except srdata.SRDataError as error:
    with open("rank" + os.environ["RANK"], "w") as file:
        file.write(str(error))
"""


@pytest.fixture(scope="module")
def pairs(images):
    return srdata.prepare(images, images.parent / "few.h5", preset="espcn").path


@pytest.fixture
def train(pairs, images):
    def run(**options):
        defaults = {"eval_file": images, "output_dir": "run", "epochs": 1}
        return srdata.train(pairs, **defaults | options)

    return run


def contents():
    return {name: Path("run", name).read_bytes() for name in FILES if Path("run", name).exists()}


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"].values()


@pytest.mark.slow
def test_a_live_run_holds_its_folder_and_a_killed_one_does_not(pairs, train):
    Path("ranks.py").write_text(EACH_RANK)
    line = command("train", pairs, "-o", "run", "--minutes", 10, "--device", "cpu")
    with subprocess.Popen(line, stdout=subprocess.DEVNULL) as first:
        try:
            wait_until(Path("run/last.pt").exists, 300)
            for flag in ("--force", "--resume"):
                assert "Another run is writing" in cli("train", pairs, "-o", "run", flag).stderr
            torchrun("ranks.py", pairs)
        finally:
            first.kill()
    assert all("Another run" in Path(f"rank{rank}").read_text() for rank in (0, 1))
    train(force=True)
    assert sorted(os.listdir("run")) == FILES


@pytest.mark.parametrize("path", ["run/../run", pytest.param("link", marks=NEEDS_SYMLINKS)])
def test_a_run_in_the_same_process_is_kept_out_by_any_path(train, path):
    def second(row):
        if path == "link":
            os.symlink("run", "link")
        with pytest.raises(SRDataError, match="Another run"):
            train(output_dir=path, force=True)

    train(on_epoch=second)


def test_force_keeps_the_earlier_run_until_it_saves_and_never_mixes_them(train, monkeypatch):
    def interrupt(done, total):
        raise KeyboardInterrupt

    def watched(*paths, replace=os.replace):
        replace(*paths)
        seen.append({old[name] == now for name, now in contents().items()})

    train()
    old, seen = contents(), []
    with pytest.raises(KeyboardInterrupt) as caught:
        train(force=True, seed=1, progress=interrupt)
    assert "still holds the earlier run" in caught.value.__notes__[0]
    assert contents() == old
    monkeypatch.setattr(os, "replace", watched)
    train(force=True, seed=1)
    assert seen == [{False}] * len(FILES)
    train(force=True, eval_file=None)
    assert not os.path.exists("run/best.pt")


@pytest.mark.slow
@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("name", ["last.pt", "best.pt"])
def test_resume_finishes_a_run_stopped_between_its_first_files(train, monkeypatch, name, force):
    def interrupted(source, target, replace=os.replace):
        replace(source, target)
        if Path(target).name == name:
            raise KeyboardInterrupt

    straight = train(output_dir="straight")
    if force:
        train(seed=1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as caught:
        patch.setattr(os, "replace", interrupted)
        train(force=force)
    assert "Add --resume" in caught.value.__notes__[0]
    assert same(weights(train(resume=True).best), weights(straight.best))
    assert len(Path("run/log.csv").read_text().splitlines()) == 2


def test_resume_is_not_advised_without_a_last_checkpoint(train):
    os.remove(train().last)
    with pytest.raises(SRDataError, match=r"no last\.pt.*--force") as caught:
        train(resume=True)
    assert "--resume" not in str(caught.value)


def test_a_write_protected_file_needs_force(train):
    os.chmod(train().best, 0o444)
    with pytest.raises(SRDataError, match=r"best\.pt is write-protected"):
        train(resume=True, epochs=2)
    assert len(train(resume=True, epochs=2, force=True).log) == 2


@ON_WINDOWS
@pytest.mark.parametrize("name", ["log.csv", "curve.png"])
def test_a_log_or_a_curve_that_is_being_looked_at_does_not_stop_the_run(train, name, monkeypatch):
    def look(row):
        if row.epoch == 2:
            viewer.enter_context(Path("run", name).open("rb"))  # noqa: SIM115
        if row.epoch == 4:
            viewer.close()

    monkeypatch.setattr("srdata.training.train.SECONDS_BETWEEN_PICTURES", 0)
    with ExitStack() as viewer, pytest.warns(srdata.SRDataWarning, match="Training goes") as told:
        train(epochs=5, on_epoch=look)
    assert sum("Training goes on" in str(each.message) for each in told) == 1
    assert len(Path("run/log.csv").read_text().splitlines()) == 6
    assert b"epoch=5" in Path("run/curve.png").read_bytes()


@ON_WINDOWS
@pytest.mark.parametrize("name", ["last.pt", "best.pt", "log.csv"])
def test_an_earlier_run_stays_whole_if_one_of_its_files_is_open(train, name):
    def open_it(done, total):
        other.enter_context(Path("run", name).open("rb"))  # noqa: SIM115

    train()
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    with ExitStack() as other:
        with pytest.raises(SRDataError, match=f"{name}: it is open"):
            train(force=True, progress=open_it)
        with pytest.raises(SRDataError, match=f"{name}: it is open"):
            train(force=True, progress=lambda *_: pytest.fail("It began to train."))
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before
