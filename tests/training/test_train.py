import csv
import json
import os
from pathlib import Path

import h5py
import pytest
import torch
from helpers import ON_TRAINING_IMAGES, SAMPLES, cli, everything, same, torchrun

import srdata
from srdata import SRDataError


@pytest.fixture(scope="module")
def small(images):
    return srdata.prepare(images, images.parent / "small.h5", preset="fsrcnn", stride=2).path


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"].values()


@pytest.mark.slow
def test_a_short_run_learns_and_its_checkpoint_scores_the_same():
    srdata.prepare(None, "a.h5", preset="espcn")
    srdata.prepare(SAMPLES / "eval", "test.h5", eval=True)
    result = json.loads(
        cli("train", "a.h5", "--eval-file", "test.h5", "--epochs", 20, "--json").stdout
    )
    assert (result["arch"], Path(result["last"])) == ("espcn", Path("runs/a_espcn/last.pt"))
    log = list(csv.DictReader(Path("runs/a_espcn/log.csv").read_text().splitlines()))
    assert [float(row["epoch"]) for row in log] == list(range(1, 21))
    plain, ours = srdata.evaluate("test.h5", weights=result["last"])
    assert ours.psnr == pytest.approx(float(log[-1]["psnr"]), abs=1e-3)
    assert ours.psnr > plain.psnr + 0.3
    best = srdata.evaluate(SAMPLES / "eval", weights=result["best"])[1].psnr
    assert best == pytest.approx(max(float(row["psnr"]) for row in log), abs=1e-3)
    saved = torch.load(result["last"], weights_only=True)
    assert (saved["arch"], saved["scale"], saved["recipe"]["preset"]) == ("espcn", 3, "espcn")


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["epoch", "time", "interrupt"])
def test_a_resumed_run_equals_an_unbroken_one(small, stop, monkeypatch):
    def interrupt(done, total):
        if done == 12:
            raise KeyboardInterrupt

    straight = srdata.train(small, output_dir="straight", epochs=3, seed=4)
    options = {"output_dir": "broken", "seed": 4}
    if stop == "interrupt":
        monkeypatch.setattr("srdata.training.train.SECONDS_BETWEEN_SAVES", 0)
        with pytest.raises(KeyboardInterrupt):
            srdata.train(small, epochs=3, progress=interrupt, **options)
    else:
        srdata.train(small, **options, **({"epochs": 1} if stop == "epoch" else {"minutes": 1e-6}))
    assert not same(weights("broken/last.pt"), weights(straight.last))
    resumed = srdata.train(small, epochs=3, resume=True, **options)
    assert same(weights(resumed.last), weights(straight.last))
    assert resumed.log[-1].loss == straight.log[-1].loss
    assert sorted(os.listdir("broken")) == ["curve.png", "last.pt", "log.csv"]


def test_an_earlier_run_is_neither_replaced_nor_resumed_on_other_terms(small):
    srdata.train(small, epochs=1)
    with pytest.raises(SRDataError, match=r"earlier run.*--resume.*--force"):
        srdata.train(small, epochs=1)
    with pytest.raises(SRDataError, match="its seed was 0"):
        srdata.train(small, resume=True, seed=1)
    os.mkdir("mine")
    Path("mine/best.pt").write_text("precious")
    with pytest.raises(SRDataError, match="earlier run"):
        srdata.train(small, output_dir="mine", resume=True)
    assert len(srdata.train(small, epochs=2, force=True).log) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "arch"),
    [
        ({"label_border": 6}, "srcnn"),
        ({"preset": "vdsr", "scale": [2, 3]}, "srcnn"),
        ({"preset": "edsr", "patch_size": 12}, "espcn"),
        ({"preset": "fsrcnn", "layout": "classic"}, "fsrcnn"),
    ],
)
@ON_TRAINING_IMAGES
def test_the_model_fits_the_file(images, recipe, arch):
    result = srdata.train(srdata.prepare(images, **recipe).path, eval_file=images, epochs=1)
    assert result.arch == arch
    assert result.log[0].psnr > result.log[0].bicubic_psnr - 2


def test_mistakes_stop_it_before_training(small, patch_file, images):
    with pytest.raises(SRDataError, match="--preset srcnn"):
        srdata.train(small, arch="srcnn")
    with pytest.raises(SRDataError, match="--preset fsrcnn"):
        srdata.train(patch_file, arch="espcn")
    with pytest.raises(SRDataError, match="built at scale 2"):
        srdata.train(small, eval_file=srdata.prepare(images, scale=2, eval=True).path)
    assert not os.path.exists("runs")
    with pytest.raises(SRDataError, match="diverged"):
        srdata.train(small, learning_rate=1e12)


SEVERAL_RUNS = """
import contextlib, glob, os, sys, time, srdata
for run in range(5):  # The last is refused, and its error is kept.
    time.sleep(0.5 * (os.environ["RANK"] == str(run % 2)))
    try:
        srdata.train(sys.argv[1], output_dir=f"run{run % 4}", steps=2, device="cpu")
    except srdata.SRDataError as error:
        refusal = error
assert "earlier run" in str(refusal)
for _ in range(100):  # Linux lists a thread for a moment after it has ended.
    time.sleep(0.1)
    with contextlib.suppress(OSError):
        if not any("gloo" in open(name).read() for name in glob.glob("/proc/self/task/*/comm")):
            sys.exit()
sys.exit("Gloo's threads are still running.")
"""


@pytest.mark.slow
def test_ranks_train_several_times_and_leave_no_thread_to_abort_their_exit(small):
    Path("runs.py").write_text(SEVERAL_RUNS)
    torchrun("runs.py", small)
    assert all(Path(f"run{run}/last.pt").exists() for run in range(4))


@pytest.mark.slow
def test_it_trains_and_resumes_under_torchrun(small):
    line = ["-m", "srdata", "train", small, "--holdout", 0.25, "-o", "two", "--device", "cpu"]
    assert torchrun(*line, "--minutes", 0.0001).count("The final fsrcnn") == 1
    torchrun(*line, "--epochs", 2, "--eval-every", 13, "--resume")
    training = torch.load("two/last.pt", weights_only=True)["training"]
    steps = 2 * -(-(len(srdata.H5PatchDataset(small).split(0.75)[0]) // 2) // 16)
    assert training["steps"] == steps
    assert [row["steps"] for row in training["log"]][-2:] == [(steps - 1) // 13 * 13, steps]


def test_another_tools_cropped_labels_need_their_scale(images):
    srdata.prepare(images, "a.h5", preset="fsrcnn", patch_size=11, label_border=7)
    lr, hr = everything(srdata.H5PatchDataset("a.h5"))
    with h5py.File("theirs.h5", "w") as file:
        file["x"], file["y"] = lr, hr
    line = ["train", "theirs.h5", "--keys", "x,y", "--epochs", 1, "-o", "run"]
    assert "does not record its scale" in cli(*line).stderr
    assert cli(*line, "--scale", 3).exit_code == 0
    assert srdata.models.load("run/last.pt").scale == 3


def test_joined_files_record_every_scale(images):
    files = [srdata.prepare(images, scale=scale).path for scale in (3, 2)]
    assert torch.load(srdata.train(files, epochs=1).last, weights_only=True)["scales"] == [2, 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    "key",
    [
        "arch",
        "training.settings",
        "training.settings.seed",
        "training.weights",
        "training.optimizer",
        "training.optimizer.state.3",
        "training.optimizer.state.0.exp_avg",
        "training.loader",
        "training.loader.epoch",
        "training.steps",
        "training.losses",
        "training.seconds",
        "training.log",
        "training.log.0.psnr",
    ],
)
def test_resume_names_a_missing_or_mistyped_key(small, key):
    last = srdata.train(small, output_dir="run", minutes=1e-6).last
    holder = saved = torch.load(last, weights_only=True)
    *parents, name = (int(part) if part.isdigit() else part for part in key.split("."))
    for parent in parents:
        holder = holder[parent]
    for spoil in (lambda: holder.update({name: torch.ones(2)}), lambda: holder.pop(name)):
        spoil()
        torch.save(saved, last)
        with pytest.raises(SRDataError, match=f"damaged or edited.* {key}"):
            srdata.train(small, output_dir="run", resume=True)


def test_each_epochs_score_says_how_many_images_it_covers(small, images):
    printed = cli("train", small, "--eval-file", images, "--epochs", 1, "-o", "run").stdout
    assert printed.splitlines()[0].endswith(") on 4 images")
    assert (
        Path("run/log.csv").read_text().startswith("epoch,steps,seconds,loss,psnr,bicubic_psnr\n")
    )
