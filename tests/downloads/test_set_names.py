"""A set's name in the place of a folder. The sets are put there by hand, without the extra."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from helpers import cli, write_images
from served_sets import FILES, put_by_hand
from systems import NEEDS_SYMLINKS

import srdata
from srdata import SRDataError


@pytest.fixture
def by_hand(set_server, sets_home, monkeypatch):
    monkeypatch.setitem(sys.modules, "requests", None)
    for name in ("Set5", "T91", "DIV2K-valid"):
        put_by_hand(sets_home, name)
    yield sets_home
    assert set_server.asked == []


def scored(path):
    (row,) = srdata.evaluate(path, scale=2)
    return row.dataset, row.images


@pytest.mark.parametrize(
    ("typed", "places", "output"),
    [
        (["T91"], ["T91"], "T91_srcnn_x3.h5"),
        (["t91/", "SET5"], ["T91", "Set5"], "T91_srcnn_x3.h5"),
        (["div2k-valid"], ["DIV2K-valid/DIV2K_valid_HR.zip"], "DIV2K-valid_srcnn_x3.h5"),
    ],
)
def test_a_name_builds_what_its_folder_does(by_hand, typed, places, output):
    ours = srdata.prepare(typed)
    theirs = srdata.prepare([by_hand / place for place in places], "by_path.h5")
    assert (ours.path, ours.content_id) == (output, theirs.content_id)


def test_tables_spell_the_name_as_papers_do(by_hand):
    assert [scored("set5"), scored("DIV2K-valid")] == [("Set5", 3), ("DIV2K-valid", 2)]


@pytest.mark.slow
def test_the_other_commands_take_a_name(by_hand):
    shutil.copytree(by_hand / "Set5", "mine")
    leaks = srdata.audit("mine", against="Set5").leaks
    assert [leak.against for leak in leaks] == ["Set5/a.bmp", "Set5/b.bmp", "Set5/c.bmp"]
    with pytest.warns(srdata.SRDataWarning, match="2 of the 2 images in T91"):
        trained = srdata.train(srdata.prepare("T91").path, eval_file="T91", epochs=1)
    assert trained.best
    assert cli("upscale", "T91", "-o", "big", "--weights", trained.best).exit_code == 0
    assert sorted(os.listdir("big")) == ["t10.png", "t2.png"]
    assert srdata.prepare("big", lr_dir="T91", eval=True).pairs == 2


def test_one_image_of_a_set_is_named_as_in_a_folder(by_hand):
    assert [scored("Set5/c.bmp"), scored("DIV2K-valid/0802.bmp")] == [("c", 1), ("0802", 1)]
    with pytest.raises(SRDataError, match=r"Set5 has no image d\.bmp\. It has a\.bmp, b\.bmp"):
        scored("Set5/d.bmp")


def test_other_files_in_a_sets_folder_do_not_count(by_hand):
    write_images(by_hand / "Set5", [(40, 40)])
    assert scored("Set5") == ("Set5", 3)


def test_a_path_that_exists_wins(by_hand):
    write_images("Set5", [(40, 40)])
    assert scored("Set5") == ("Set5", 1)
    for path in ("Set5/a.bmp", "./DIV2K-valid"):
        with pytest.raises(SRDataError, match="does not exist"):
            scored(path)


@NEEDS_SYMLINKS
def test_a_broken_link_is_not_swapped_for_the_set(by_hand):
    Path("T91").symlink_to("unplugged")
    with pytest.raises(SRDataError, match="does not exist"):
        scored("T91")


def test_a_slip_of_case_never_swaps_the_users_folder_for_the_set(by_hand):
    write_images("Set5", [(40, 40)])
    if Path("set5").exists():  # Windows and macOS ignore case.
        assert scored("set5")[1] == 1
    else:
        with pytest.raises(SRDataError, match="set5 does not exist"):
            scored("set5")


def test_a_missing_set_gives_the_command_to_run(sets_home):
    result = cli("evaluate", "urban100", "--scale", 2)
    assert result.exit_code == 1
    assert "Run `srdata download Urban100` to get it (135.6 MB)." in result.stderr
    assert not sets_home.exists()


@pytest.mark.parametrize("change", ["removed", "cut", "one byte"])
def test_a_set_is_refused_unless_whole(by_hand, change):
    srdata.download("Set5")
    path, content = by_hand / "Set5/b.bmp", FILES["Set5/b.bmp"]
    later = path.stat().st_mtime + 1
    path.write_bytes(content[:-1] + (b"" if change == "cut" else bytes([content[-1] ^ 1])))
    os.utime(path, (later, later))
    if change == "removed":
        path.unlink()
    with pytest.raises(SRDataError, match=r"not whole.*: b\.bmp\. Run `srdata download Set5`"):
        scored("Set5")


def test_set5_by_name_scores_what_papers_report(reference, sets_home):
    shutil.copytree(reference / "Set5", sets_home / "Set5")
    (row,) = srdata.evaluate("Set5", scale=3)
    assert (round(row.psnr, 2), round(row.ssim, 4)) == (30.39, 0.8682)
