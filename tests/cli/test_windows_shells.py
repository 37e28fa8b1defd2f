"""cmd.exe and PowerShell expand no wildcards, and Windows gives a pipe a legacy code page."""

import csv
import json
import os
import subprocess
from pathlib import Path

import pytest
from helpers import cli, command, photo, put_image, write_images
from systems import ON_WINDOWS

import srdata
from srdata.cli import main
from srdata.cli.windows_shell import expand_like_a_shell
from srdata.errors import OptionError

NAME = "caf\xe9 照片"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("merge p*.h5 -o all.h5", "merge p1.h5 p2.h5 -o all.h5"),
        ("merge --force p?.h5 --", "merge --force p1.h5 p2.h5 --"),
        ("merge -- p?.h5", "merge -- p1.h5 p2.h5"),
        ("merge [x]*.h5 none*.h5", "merge [x]1.h5 none*.h5"),
        ("merge 'p*.h5' 'quoted'", "merge p*.h5 'quoted'"),
        ("merge p1.h5 -o p*.h5", "merge p1.h5 -o p*.h5"),
        ("prepare --include * --exclude=p*", "prepare --include * --exclude p*"),
        ("prepare --include '*' --exclude='p*'", "prepare --include * --exclude p*"),
        ("evaluate --weights p*.h5", "evaluate --weights p1.h5 --weights p2.h5"),
        ("evaluate --name p* --name $HOME --name ~", "evaluate --name p* --name $HOME --name ~"),
        ("train ~/a.h5 --output-dir ~/run", "train home/a.h5 --output-dir home/run"),
        ("train a.h5 --eval-file p1* --steps", "train a.h5 --eval-file p1.h5 --steps"),
    ],
)
def test_only_the_paths_of_inputs_are_expanded(typed, meant, monkeypatch):
    for name in ("p2.h5", "p1.h5", "[x]1.h5", "x1.h5", "'quoted'"):
        Path(name).touch()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, "home")
    name, *words = typed.split()
    assert [name, *expand_like_a_shell(words, main.get_command(None, name))] == meant.split()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--eval-file", "*.h5"], "takes one path, and .* matches 2"),
        (['my data" --steps 5'], "backslash before the closing quote"),
    ],
)
def test_a_path_that_cannot_be_meant_is_explained(words, message):
    Path("a.h5").touch(), Path("b.h5").touch()
    with pytest.raises(OptionError, match=message):
        expand_like_a_shell(words, main.get_command(None, "train"))


def run(*words, **environment):
    done = subprocess.run(command(*words), capture_output=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_pattern_is_not_matched_with_the_current_folder():
    write_images("in", [(40, 40)] * 3)
    Path("img00.png").touch()
    printed = run("prepare", "--images-dir", "in", "--include", "img*", "--json")
    assert json.loads(printed)["sources"] == 3


@ON_WINDOWS
def test_wildcards_and_single_quotes_work_as_in_the_docs(images):
    for shard in ("0/2", "1/2"):
        run("prepare", "--images-dir", images, "--include", "'*'", "--shard", shard)
    assert json.loads(run("merge", "*.part-*.h5", "-o", "a.h5", "--json"))["sources"] == 4


@pytest.mark.slow
@pytest.mark.parametrize("page", ["cp1252", "cp437", "cp932", "ascii"])
def test_a_legacy_code_page_loses_no_name(page):
    put_image(f"{NAME}/{NAME}.png", photo(60, 60))
    summary = run("prepare", "--images-dir", NAME, PYTHONIOENCODING=page)
    names = {}
    exec(summary.decode("utf-8" if page == "ascii" else page).splitlines()[-1].strip(), names)
    assert names["dataset"].h5_file == f"{NAME}_srcnn_x3.h5"
    scoring = ("evaluate", NAME, "--scale", 2, "--per-image")
    assert json.loads(run(*scoring, "--json", PYTHONIOENCODING=page))[0]["dataset"] == NAME
    table = run(*scoring, "--format", "csv", PYTHONIOENCODING=page)
    assert b"\r" not in table
    assert f"{NAME}.png" in list(csv.reader(table.decode().splitlines()))[1]


@pytest.mark.parametrize("style", ["markdown", "latex"])
def test_a_table_for_another_program_is_utf_8(style):
    put_image(f"{NAME}/a.png", photo(60, 60))
    table = run("evaluate", NAME, "--scale", 2, "--format", style, PYTHONIOENCODING="cp1252")
    assert NAME in table.decode()


def test_all_help_fits_every_code_page():
    for words in ([], *([name] for name in main.list_commands(None))):
        assert cli(*words, "--help").stdout.isascii(), words


def test_a_network_is_named_by_its_whole_path(images):
    """On Windows it holds a second colon, after the drive."""
    Path("my nets.v2").mkdir()
    file = Path("my nets.v2/net.py").resolve()
    file.write_text("from torch.nn import Upsample as Net\n")
    _, ours, same = srdata.evaluate(images, scale=2, model=[f"{file}:Net", "torch.nn:Upsample"])
    assert ours.psnr == same.psnr
    with pytest.raises(OptionError, match=r"takes path/net\.py:Net"):
        srdata.evaluate(images, scale=2, model=r"C:\nets\net.py")


def test_a_list_may_hold_the_addresses_that_a_file_manager_copies():
    put_image("my photos/a.png", photo(40, 40))
    Path("list.txt").write_text(Path("my photos/a.png").resolve().as_uri())
    assert srdata.prepare("list.txt").sources == 1
