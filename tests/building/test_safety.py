"""Faults, made with real processes, signals and a real full disk."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import SAMPLES, cli, command, wait_until, write_images
from systems import NEEDS_MOUNT, NEEDS_SIGNALS, NEEDS_SYMLINKS, WINDOWS

import srdata
from srdata import SRDataError, SRDataWarning

STAGE = Path(".out.h5.partial")


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    folder = tmp_path_factory.mktemp("many")
    for number in range(60):
        shutil.copy(SAMPLES / "train/coffee.png", folder / f"{number:02d}.png")
    return folder, srdata.prepare(folder, folder / ".whole.h5", with_aug=True).path


@pytest.fixture
def previous(patch_file):
    shutil.copy(patch_file, "out.h5")
    return patch_file.read_bytes()


def frozen_build(folder):
    """Start a build, and stop it dead once it has finished a few sources."""
    arguments = command("prepare", "--images-dir", folder, "-o", "out.h5", "--with-aug", "-j", 1)
    process = subprocess.Popen(
        arguments,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background starts with Ctrl-C ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    journal = STAGE / "journal"
    wait_until(lambda: journal.exists() and journal.read_bytes().count(b"\n") > 3)
    process.send_signal(signal.SIGSTOP)
    return process


@pytest.mark.slow
@NEEDS_SIGNALS
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_keeps_the_previous_file_and_the_build_resumes(many, previous, name, status):
    process = frozen_build(many[0])
    process.send_signal(getattr(signal, name))
    process.send_signal(signal.SIGCONT)
    messages = process.communicate()[1]
    assert process.returncode == status
    assert "Traceback" not in messages
    assert ("--resume" in messages) == (status > 0)
    assert Path("out.h5").read_bytes() == previous
    assert not any(h5py.is_hdf5(path) for path in STAGE.iterdir())
    assert 3 <= srdata.prepare(many[0], "out.h5", with_aug=True, resume=True).resumed < 60
    assert Path("out.h5").read_bytes() == Path(many[1]).read_bytes()
    assert os.listdir() == ["out.h5"]


def waiting_build(folder):
    """Start a build that waits after its third source. It goes on, or dies, as it is told."""
    code = """
import os, sys, srdata
def wait(done, total):
    if done == 3 and input("waiting\\n") == "die":
        os.kill(os.getpid(), 9)
srdata.prepare(sys.argv[1], "out.h5", with_aug=True, progress=wait)
"""
    line = [sys.executable, "-c", code, folder]
    process = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "waiting\n"
    return process


@pytest.mark.parametrize("resume", [False, True])
def test_a_killed_run_needs_no_cleaning_up(images, patch_file, resume):
    waiting_build(images).communicate("die\n")
    assert (STAGE / "lock").exists()
    assert bool(srdata.prepare(images, "out.h5", with_aug=True, resume=resume).resumed) == resume
    assert Path("out.h5").read_bytes() == patch_file.read_bytes()
    assert os.listdir() == ["out.h5"]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--resume"]])
def test_a_second_run_at_one_path_is_refused_and_the_first_finishes(images, patch_file, flags):
    process = waiting_build(images)
    second = cli("prepare", "--images-dir", images, "-o", "out.h5", *flags)
    process.communicate("go on\n")
    assert (second.exit_code, process.returncode) == (1, 0)
    assert "Another run is writing" in second.stderr
    assert Path("out.h5").read_bytes() == patch_file.read_bytes()


def test_a_second_run_in_one_process_is_refused(images):
    def intrude(done, total):
        with pytest.raises(SRDataError, match="Another run"):
            srdata.prepare(images, "out.h5")

    srdata.prepare(images, "out.h5", progress=intrude)
    assert srdata.verify("out.h5").ok


def test_a_file_system_without_locks_still_works(images, monkeypatch):
    def no_locks(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("msvcrt.locking" if WINDOWS else "fcntl.lockf", no_locks)
    assert srdata.prepare(images, "out.h5").pairs
    STAGE.mkdir()
    (STAGE / "lock").touch()
    with pytest.raises(SRDataError, match="no locks"):
        srdata.prepare(images, "out.h5")


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user cannot mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.parametrize("layout", ["compact", "classic"])
@NEEDS_MOUNT
def test_a_full_disk_harms_nothing(small_disk, images, layout, monkeypatch):
    output = small_disk / "out.h5"
    srdata.prepare(images, output)
    before = output.read_bytes()
    with pytest.raises(SRDataError, match=r"Not enough disk space.*needs .* MB"):
        srdata.prepare(None, output, layout=layout)

    def fill(done, total):
        status = os.statvfs(small_disk)
        with open(small_disk / "hog", "ab") as hog:
            hog.write(bytes(status.f_bavail * status.f_frsize))

    monkeypatch.delattr(os, "posix_fallocate")  # As on a file system that cannot reserve.
    with pytest.raises(SRDataError, match="No space left"):
        srdata.prepare(images, output, layout=layout, stride=15, progress=fill)
    assert output.read_bytes() == before
    assert sorted(os.listdir(small_disk)) == ["hog", "out.h5"]


def test_only_a_dataset_is_replaced_without_force(images):
    Path("notes.txt").write_text("precious")
    with h5py.File("weights.h5", "w") as file:
        file["conv1"] = [1.0]
    for name in ("notes.txt", "weights.h5"):
        before = Path(name).read_bytes()
        with pytest.raises(SRDataError, match="--force"):
            srdata.prepare(images, name)
        assert Path(name).read_bytes() == before
        srdata.prepare(images, name, force=True, layout="classic")
        assert srdata.prepare(images, name).layout == "compact"


def test_force_replaces_neither_an_input_nor_a_folder():
    write_images("in", [(40, 40)])
    for output, message in (("in/img00.png", "also an input"), (".", "is a folder")):
        with pytest.raises(SRDataError, match=message):
            srdata.prepare("in", output, force=True)
    with pytest.raises(SRDataError, match="Cannot write"):
        srdata.prepare("in", "in/img00.png/out.h5")


@NEEDS_SYMLINKS
def test_an_output_keeps_its_link_and_its_permissions(images):
    srdata.prepare(images, "new/folder/real.h5")
    os.chmod("new/folder/real.h5", 0o640)
    os.symlink("new/folder/real.h5", "link.h5")
    built = srdata.prepare(images, "link.h5", scale=2)
    assert srdata.info("new/folder/real.h5").content_id == built.content_id
    assert os.stat("link.h5").st_mode & 0o777 == 0o640


def interrupt(folder, after, **options):
    def stop(done, total):
        if done > after:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        srdata.prepare(folder, "out.h5", progress=stop, **options)


def test_resume_decodes_only_what_is_left(images, monkeypatch):
    from srdata.formats.read import Decoder

    interrupt(images, 3, min_std=5)
    decoded, read = [], Decoder.read
    monkeypatch.setattr(Decoder, "read", lambda s, f, o: decoded.append(f.name) or read(s, f, o))
    assert srdata.prepare(images, "out.h5", min_std=5, resume=True).resumed == 3
    assert srdata.prepare(images, "out.h5", min_std=5, resume=True).resumed == 4
    assert decoded == ["img03.png"]
    srdata.prepare(images, "whole.h5", min_std=5)
    assert Path("out.h5").read_bytes() == Path("whole.h5").read_bytes()


def test_resume_refuses_a_changed_recipe_and_keeps_the_work(images):
    interrupt(images, 2)
    with pytest.raises(SRDataError, match=r"recipe has changed.*stride 9 against 14"):
        srdata.prepare(images, "out.h5", stride=9, resume=True)
    assert srdata.prepare(images, "out.h5", resume=True).resumed == 2


def test_resume_redoes_a_changed_source(images):
    shutil.copytree(images, "in")
    interrupt("in", 3)
    shutil.copy("in/img03.png", "in/img01.png")
    with pytest.warns(SRDataWarning, match=r"img01\.png: is new or changed"):
        resumed = srdata.prepare("in", "out.h5", resume=True)
    assert (resumed.resumed, resumed.content_id) == (1, srdata.prepare("in").content_id)
    shutil.copy("in/img00.png", "in/img02.png")
    assert srdata.prepare("in", "out.h5", resume=True).content_id == srdata.prepare("in").content_id


def test_resume_redoes_work_that_never_reached_the_disk(images):
    interrupt(images, 3)
    os.truncate(STAGE / "compact", os.path.getsize(STAGE / "compact") - 10)
    with open(STAGE / "journal", "ab") as journal:
        journal.write(b'{"half a li')
    assert srdata.prepare(images, "out.h5", resume=True).resumed == 2
    assert srdata.verify("out.h5").ok


def test_a_fresh_build_clears_what_an_interrupted_one_left(images):
    interrupt(images, 2)
    assert srdata.prepare(images, "out.h5", scale=2).resumed == 0
    assert os.listdir() == ["out.h5"]


def test_a_write_protected_output_needs_force(images, patch_file):
    shard = srdata.prepare(images, shard="0/1").path
    for line in (
        ["prepare", "--images-dir", images, "-o", "out.h5"],
        ["merge", shard, "-o", "out.h5"],
        ["export", patch_file, "-o", "out.h5"],
        ["preview", patch_file, "-o", "out.png"],
    ):
        assert cli(*line).exit_code == 0
        os.chmod(line[-1], 0o444)
        before = os.stat(line[-1]).st_ino
        assert "write-protected" in cli(*line).stderr
        assert os.stat(line[-1]).st_ino == before
        assert cli(*line, "--force").exit_code == 0
        assert os.stat(line[-1]).st_mode & 0o777 == 0o444
        os.chmod(line[-1], 0o644)
        os.remove(line[-1])


@pytest.mark.parametrize("command", ["prepare", "export"])
def test_another_tools_dataset_is_replaced_only_with_force(images, patch_file, command):
    def write(**options):
        given = images if command == "prepare" else patch_file
        return getattr(srdata, command)(given, "theirs.h5", **options)

    with h5py.File("theirs.h5", "w") as file:
        file["lr"], file["hr"] = np.random.default_rng(0).random((2, 4, 20, 20), np.float32)
    before = Path("theirs.h5").read_bytes()
    with pytest.raises(SRDataError, match=r"not a dataset that srdata built.*--force"):
        write()
    assert Path("theirs.h5").read_bytes() == before
    assert "another tool" in write(force=True).replaced
    assert write().replaced is None


def test_the_summary_says_when_a_file_of_other_images_is_replaced(images):
    srdata.export(srdata.prepare(images, "a.h5").path, "b.h5")
    other = write_images("other", [(50, 50)])  # Its image has the name of one of the first.
    assert "other images, such as img00.png" in srdata.prepare(other, "a.h5").replaced
    assert "other images, such as img00.png" in cli("export", "a.h5", "-o", "b.h5").stdout
