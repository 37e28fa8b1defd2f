"""scripts/run.py and test.py, on a tiny project that installs without a package index."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from helpers import ROOT
from systems import NEEDS_SIGNALS

PROJECT = """
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import os, zipfile

def build_editable(folder, *settings, **more):
    name, info = "srdata_toolkit-1-py3-none-any.whl", "srdata_toolkit-1.dist-info/"
    extras = "".join(f"Provides-Extra: {x}\\n" for x in ("dev", "fast", "formats", "audit"))
    about = "Metadata-Version: 2.1\\nName: srdata-toolkit\\nVersion: 1\\n"
    programs = "[console_scripts]\\nsrdata=tell:main\\npytest=tell:main"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        wheel.writestr("_srdata_toolkit.pth", os.getcwd())
        wheel.writestr(info + "METADATA", about + extras)
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(info + "entry_points.txt", programs)
        wheel.writestr(info + "RECORD", "")
    return name
"""
PROGRAM = """
import json, os, sys

def main():
    name = os.path.basename(sys.argv[0]).removesuffix(".exe")
    print(json.dumps([name, os.getcwd(), sys.argv[1:]]), flush=True)
    sys.stdin.read()
    return 7
"""
WORDS = ["two words", "*", "", 'a"b', "$HOME", "%PATH%", "ends\\"]


def make_clone(folder):
    shutil.copytree(ROOT / "scripts", folder / "scripts")
    files = {"pyproject.toml": PROJECT, "backend.py": BACKEND, "tell.py": PROGRAM}
    for name, text in (files | {"constraints.txt": "", "constraints-dev.txt": ""}).items():
        (folder / name).write_text(text)
    return folder


def launch(script, *words):
    line = [sys.executable, script]
    environment = os.environ | {"PIP_NO_INDEX": "1"}
    return subprocess.run(
        [*line, *words], input="", capture_output=True, text=True, errors="replace", env=environment
    )


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = make_clone(tmp_path_factory.mktemp("launchers") / "Jos\xe9's clone [1]")
    first = launch(folder / "scripts/run.py")
    assert (first.returncode, "srdata[fast,formats,audit]" in first.stderr) == (7, True), first
    assert json.loads(first.stdout)[0] == "srdata"
    return folder


@pytest.mark.slow
def test_arguments_the_folder_and_the_status_pass_through(clone):
    done = launch(clone / "scripts/run.py", *WORDS)
    assert (done.returncode, done.stderr) == (7, "")
    assert json.loads(done.stdout) == ["srdata", os.getcwd(), WORDS]
    done = launch(clone / "scripts/test.py", *WORDS)
    assert (done.returncode, json.loads(done.stdout)) == (7, ["pytest", str(clone), WORDS])


def test_a_change_installs_again_and_keeps_the_development_tools(clone):
    launch(clone / "scripts/test.py")
    os.utime(clone / ".venv/installed-dev", (0, 0))
    assert "srdata[dev]" in launch(clone / "scripts/run.py").stderr
    assert launch(clone / "scripts/test.py").stderr == ""


@pytest.mark.slow
def test_a_failed_install_is_tried_again(clone):
    launch(clone / "scripts/test.py")
    (clone / "constraints-dev.txt").write_text("not a == = requirement")
    failed = launch(clone / "scripts/test.py")
    (clone / "constraints-dev.txt").write_text("")
    assert (failed.returncode, failed.stdout, "did not finish" in failed.stderr) == (1, "", True)
    assert launch(clone / "scripts/test.py").returncode == 7


@NEEDS_SIGNALS
def test_a_signal_to_the_script_reaches_the_program(clone):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, clone / "scripts/run.py"], **pipes) as process:
        assert process.stdout.readline()
        process.terminate()
        assert (process.wait(), process.stdout.read()) == (-signal.SIGTERM, b"")


@pytest.mark.parametrize("name", ["run.py", "test.py"])
def test_an_old_python_is_told_what_is_needed(name):
    code = "import runpy, sys; sys.version_info = (3, 9); runpy.run_path(sys.argv[1])"
    line = [sys.executable, "-c", code, ROOT / "scripts" / name]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith("srdata needs Python 3.10")) == (1, True)
