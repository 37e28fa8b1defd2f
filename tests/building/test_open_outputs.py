"""Outputs that something has open, which Windows neither replaces nor removes."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import cli
from systems import ON_WINDOWS

import srdata
from srdata import H5PatchDataset, SRDataError
from srdata.base import atomic, windows

OPEN = "is open in this or another program"


@pytest.fixture
def previous(patch_file):
    shutil.copy(patch_file, "out.h5")
    return patch_file.read_bytes()


@ON_WINDOWS
def test_an_open_dataset_is_named_before_any_work(images, previous):
    dataset, built = H5PatchDataset("out.h5"), []
    with pytest.raises(SRDataError, match=OPEN):
        srdata.prepare(images, "out.h5", progress=lambda *counts: built.append(counts))
    assert (built, os.listdir()) == ([], ["out.h5"])
    assert srdata.prepare(images, "out.h5", dry_run=True).dry_run
    assert srdata.prepare(images, "out.h5", with_aug=True, resume=True).resumed == 4
    dataset.itself = dataset  # Only the garbage collector can free it now.
    del dataset
    assert srdata.prepare(images, "out.h5", scale=2).replaced


@ON_WINDOWS
@pytest.mark.parametrize("layout", ["compact", "classic"])
@pytest.mark.parametrize("protected", [False, True])
def test_work_is_kept_if_the_output_is_opened_meanwhile(images, previous, layout, protected):
    datasets, options = [], {"layout": layout, "force": protected}
    mode = 0o444 if protected else 0o666
    os.chmod("out.h5", mode)
    with pytest.raises(SRDataError, match=OPEN) as caught:
        srdata.prepare(
            images,
            "out.h5",
            progress=lambda *_: datasets.append(H5PatchDataset("out.h5")),
            **options,
        )
    assert "--resume" in caught.value.__notes__[0]
    for resume in (True, False):  # A try that comes too soon loses nothing.
        with pytest.raises(SRDataError, match=OPEN):
            srdata.prepare(images, "out.h5", resume=resume, **options)
    assert (Path("out.h5").read_bytes(), os.stat("out.h5").st_mode & 0o777) == (previous, mode)
    datasets.clear()
    assert srdata.prepare(images, "out.h5", resume=True, **options).resumed == 4
    assert os.listdir() == ["out.h5"]
    srdata.prepare(images, "whole.h5", layout=layout)
    assert Path("out.h5").read_bytes() == Path("whole.h5").read_bytes()


@ON_WINDOWS
@pytest.mark.parametrize(
    "line",
    [
        "merge shard.h5 -o out.h5",
        "export shard.h5 -o out.h5",
        "preview shard.h5 -o out.png",
        "compare {}/img00.png --scale 2 -o out.png",
        "upscale {}/img00.png --model torch.nn:Upsample --scale 2 -o out.png",
    ],
)
def test_every_command_names_an_open_output(images, line):
    srdata.prepare(images, "shard.h5", shard="0/1")
    words = [word.format(images) for word in line.split()]
    assert cli(*words).exit_code == 0
    with open(words[-1], "rb"):
        result = cli(*words)
    assert (result.exit_code, OPEN in result.stderr) == (1, True)
    assert sorted(os.listdir()) == [words[-1], "shard.h5"]
    assert cli(*words).exit_code == 0


def test_a_file_that_is_open_for_a_moment_is_waited_for(monkeypatch):
    Path("out").write_bytes(b"old")
    with atomic.replacing("out") as file:
        file.write(b"new")
        scanner = open("out", "rb")  # noqa: SIM115
        monkeypatch.setattr(windows, "time", SimpleNamespace(sleep=lambda _: scanner.close()))
    scanner.close()
    assert (Path("out").read_bytes(), os.listdir()) == (b"new", ["out"])


@pytest.mark.parametrize("layout", ["compact", "classic"])
def test_a_build_that_fails_with_its_own_file_open_leaves_nothing(images, layout):
    with pytest.raises(SRDataError, match="dropped all"):
        srdata.prepare(images, "out.h5", min_std=250, layout=layout)
    assert os.listdir() == []


def test_a_drive_without_file_numbers_does_not_make_every_output_an_input(monkeypatch):
    Path("in").touch(), Path("out").touch()
    real = os.stat

    def unnumbered(*arguments, **options):
        mode, _, *rest = real(*arguments, **options)
        return os.stat_result((mode, 0, *rest))

    monkeypatch.setattr(os, "stat", unnumbered)
    atomic.require_not_input([Path("out")], ["in"])
    with pytest.raises(SRDataError, match="also an input"):
        atomic.require_not_input([Path("out")], ["in", "./out"])
