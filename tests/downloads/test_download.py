import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import cli, wait_until
from served_sets import FILES, put_by_hand, serving

import srdata
from srdata import SRDataError, SRDataWarning
from srdata.downloads import cache, fetch

SET5 = {path: content for path, content in FILES.items() if path.startswith("Set5/")}


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds that were to be slept between attempts."""
    slept = []
    monkeypatch.setattr(fetch, "time", SimpleNamespace(sleep=slept.append))
    return slept


def kept(home):
    """Every file but the receipts."""
    paths = (path for path in home.rglob("*") if path.is_file() and path.suffix != ".checked")
    return {path.relative_to(home).as_posix(): path.read_bytes() for path in paths}


def test_the_list_gives_size_citation_and_terms_without_the_extra(sets_home, monkeypatch):
    monkeypatch.setitem(sys.modules, "requests", None)
    printed = cli("download").stdout
    assert "Set5 (1.7 MB, 5 images for testing)\n  cite   Bevilacqua" in printed
    assert "DIV2K-train (3.5 GB, 800 images" in printed
    assert printed.count("\n  cite ") == printed.count("\n  terms ") == 8
    assert [each["path"] for each in json.loads(cli("download", "--json").stdout)] == [None] * 8
    assert not sets_home.exists()


def test_the_catalogue_has_a_file_for_each_image_or_one_zip():
    for each in srdata.download():
        copy = cache.Copy(each.name)
        assert len({file.name for file in copy.files}) == (1 if copy.archive else each.images)
        assert all(len(f.sha256) == 64 and f.url.startswith("https://") for f in copy.files)


@pytest.mark.parametrize(
    ("system", "variable", "usual", "moved"),
    [
        ("linux", "XDG_CACHE_HOME", ".cache", "big"),
        ("win32", "LOCALAPPDATA", "AppData/Local", "big"),
        ("darwin", "XDG_CACHE_HOME", "Library/Caches", "Library/Caches"),
    ],
)
def test_sets_go_to_the_users_cache_unless_told(
    monkeypatch, tmp_path, system, variable, usual, moved
):
    monkeypatch.setattr(cache, "sys", SimpleNamespace(platform=system))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.setenv("SRDATA_HOME", "")
    monkeypatch.delenv(variable, raising=False)
    assert cache.home() == tmp_path / usual / "srdata"
    monkeypatch.setenv(variable, str(tmp_path / "big"))
    assert cache.home() == tmp_path / moved / "srdata"
    monkeypatch.setenv("SRDATA_HOME", "~/sets")
    assert cache.home() == tmp_path / "sets"


def test_sets_arrive_as_published_and_are_fetched_once(set_server, sets_home, capfd):
    sets = srdata.download(["set5", "T91", "DIV2K-valid", "Set5"])
    assert [(each.name, each.fetched, each.path) for each in sets] == [
        ("Set5", 3, str(sets_home / "Set5")),
        ("T91", 2, str(sets_home / "T91")),
        ("DIV2K-valid", 1, str(sets_home / "DIV2K-valid/DIV2K_valid_HR.zip")),
    ]
    assert kept(sets_home) == FILES
    assert capfd.readouterr() == ("", "")
    assert cli("download", "Set5").stdout.startswith("Already downloaded: Set5")
    assert set_server.asked == [f"/public/{path}" for path in FILES]


def test_files_get_the_permissions_of_any_new_file(set_server, sets_home):
    srdata.download("T91")
    Path("plain").touch()
    assert (sets_home / "T91/t2.bmp").stat().st_mode == os.stat("plain").st_mode


def test_progress_counts_the_bytes_that_are_lacking(set_server, sets_home):
    put_by_hand(sets_home, "Set5")
    (sets_home / "Set5/a.bmp").unlink()
    (sets_home / "Set5/b.bmp").unlink()
    told = []
    srdata.download("Set5", progress=lambda *numbers: told.append(numbers))
    total = len(SET5["Set5/a.bmp"]) + len(SET5["Set5/b.bmp"])
    assert len(told) > 2 and told == sorted(told) and told[-1] == (total, total)


def test_a_mirror_is_read_by_set_and_file(set_server):
    result = cli("download", "t91", "--mirror", f"{set_server.address}/lab/")
    assert result.stdout.startswith("Downloaded T91")
    assert set_server.asked == ["/lab/T91/t2.bmp", "/lab/T91/t10.bmp"]


def test_a_passing_fault_is_tried_again(set_server, sets_home):
    set_server.faults["Set5/b.bmp"] = ["cut", 503, "wrong"]
    srdata.download("Set5")
    assert kept(sets_home) == SET5


@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        (["wrong"] * 4, "SHA-256 differs"),
        (["long"] * 4, "SHA-256 differs"),
        (["no ranges, cut"] * 4, "the connection was cut"),
        ([(429, "3600")], "asks to wait 3,600 seconds"),
        ([404], "404 Not Found"),
    ],
)
def test_after_a_failure_the_set_has_only_finished_files(set_server, sets_home, faults, cause):
    set_server.faults["Set5/b.bmp"] = list(faults)
    result = cli("download", "Set5")
    assert result.exit_code == 1
    assert "/public/Set5/b.bmp: " in result.stderr and cause in result.stderr
    assert os.listdir(sets_home / "Set5") == ["a.bmp"]
    assert len(set_server.asked) == 1 + len(faults)
    assert srdata.download("Set5")[0].fetched == 2
    assert kept(sets_home) == SET5


def test_offline_the_error_says_where_files_go_by_hand(set_server, sets_home, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        mirror = f"http://me:secret@127.0.0.1:{deaf.getsockname()[1]}"
        message = cli("download", "Set5", "--mirror", mirror).stderr
    assert "cannot be reached" in message and "secret" not in message
    assert f"put 3 files (a.bmp, b.bmp, c.bmp) in {sets_home / 'Set5'} by hand" in message
    monkeypatch.setitem(sys.modules, "requests", None)
    for path, content in SET5.items():
        (sets_home / path).write_bytes(content)
    assert srdata.download("Set5")[0].path == str(sets_home / "Set5")


def test_ctrl_c_leaves_no_part_of_a_file(set_server, sets_home):
    def interrupt(done, total):
        if done > len(SET5["Set5/a.bmp"]):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        srdata.download("Set5", progress=interrupt)
    assert os.listdir(sets_home / "Set5") == ["a.bmp"]
    assert srdata.download("Set5")[0].fetched == 2
    assert set_server.starts == [0, 0, 65536, 0]


@pytest.mark.parametrize("fault", ["cut", "no length, cut"])
def test_a_file_that_is_cut_again_and_again_goes_on_from_each_cut(
    set_server, sets_home, monkeypatch, fault
):
    monkeypatch.setattr(fetch, "_PIECE", 1000)
    set_server.faults["Set5/b.bmp"] = [fault] * 6
    srdata.download("Set5")
    assert kept(sets_home) == SET5
    starts = set_server.starts[1:-1]
    assert len(starts) == 7 and starts == sorted(set(starts))


def test_a_part_with_wrong_bytes_is_fetched_again_whole(set_server, sets_home):
    set_server.faults["Set5/b.bmp"] = ["cut", "wrong"]
    srdata.download("Set5")
    assert kept(sets_home) == SET5
    assert [start > 0 for start in set_server.starts[1:-1]] == [False, True, False]


def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(set_server, pauses):
    soon = formatdate(time.time() + 25, usegmt=True)
    set_server.faults["Set5/b.bmp"] = [(429, "7"), (503, soon), (503, "later")]
    srdata.download("Set5")
    assert pauses[0] == 7 and 10 < pauses[1] <= 25 and pauses[2] == 3


def test_the_files_of_a_set_come_over_one_connection(set_server):
    srdata.download("Set5")
    assert (len(set_server.asked), len(set_server.clients)) == (3, 1)


def test_what_a_killed_run_left_is_cleared(set_server, sets_home):
    code = (
        "import os, pathlib, srdata, srdata.downloads.catalogue as catalogue\n"
        "catalogue.FILE_LIST = pathlib.Path('files.csv')\n"
        "srdata.download('Set5', progress=lambda done, _: done > 20_000 and os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert len(kept(sets_home)) > 1
    assert srdata.download("Set5")[0].fetched == 2
    assert kept(sets_home) == SET5


def test_a_second_run_waits_and_fetches_nothing_twice(set_server, sets_home):
    go_on = threading.Event()
    with warnings.catch_warnings(record=True) as heard, ThreadPoolExecutor(2) as pool:
        warnings.simplefilter("always", SRDataWarning)
        first = pool.submit(srdata.download, "Set5", progress=lambda *_: go_on.wait(60))
        wait_until(lambda: set_server.asked)
        second = pool.submit(srdata.download, "Set5")
        wait_until(lambda: heard or second.done())
        go_on.set()
        assert [run.result()[0].fetched for run in (first, second)] == [3, 0]
    assert "this one waits" in str(heard[0].message)
    assert (len(set_server.asked), kept(sets_home)) == (3, SET5)


def test_a_different_file_is_set_aside_not_overwritten(set_server, sets_home):
    put_by_hand(sets_home, "Set5")
    for mine in (b"first", b"second"):
        (sets_home / "Set5/c.bmp").write_bytes(mine)
        with pytest.warns(SRDataWarning, match="c.bmp was not the published file"):
            srdata.download("Set5")
    aside = {"Set5/.replaced/1/c.bmp": b"first", "Set5/.replaced/2/c.bmp": b"second"}
    assert kept(sets_home) == SET5 | aside


def test_a_downloaded_set_is_not_hashed_again(set_server, sets_home, monkeypatch):
    put_by_hand(sets_home, "T91")
    srdata.download(["Set5", "T91"])
    monkeypatch.setattr(cache, "sha256_of", lambda path: pytest.fail(f"{path} was hashed"))
    assert all(each.path for each in srdata.download(["Set5", "T91"]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Set5", "Set6"], "No set is called 'Set6'. Choose from T91, BSD200"),
        (["Set5", "--mirror", "some/folder"], "set SRDATA_HOME to it"),
    ],
)
def test_a_bad_request_is_refused_before_any_fetching(set_server, arguments, message):
    result = cli("download", *arguments)
    assert (result.exit_code, set_server.asked) == (2, [])
    assert message in result.stderr


def test_what_stops_a_download_from_starting_is_named(set_server, sets_home, monkeypatch):
    sets_home.touch()
    with pytest.raises(SRDataError, match="Set SRDATA_HOME to a folder that you can write in"):
        srdata.download("Set5")
    sets_home.unlink()
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    with pytest.raises(SRDataError, match="Not enough disk space"):
        srdata.download("Set5")
    monkeypatch.setitem(sys.modules, "requests", None)
    with pytest.raises(SRDataError, match="needs the `download` extra"):
        srdata.download("Set5")
    assert set_server.asked == []


def test_the_real_sets_have_the_catalogues_hashes(reference, sets_home):
    names = ["T91", "Set5", "Set14"]
    with serving() as server:
        for name in names:
            server.files |= {
                f"{name}/{p.name}": p.read_bytes() for p in (reference / name).iterdir()
            }
        sets = srdata.download(names, mirror=f"{server.address}/lab")
    assert [each.fetched for each in sets] == [91, 5, 14]
