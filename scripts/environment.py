"""What run.py and test.py share: making .venv, and starting a program from it."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

ROOT = Path(os.path.abspath(__file__)).parents[1]
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if sys.platform == "win32" else "bin")
_SUFFIX = ".exe" if sys.platform == "win32" else ""


def install(extras: str) -> None:
    """Make .venv and install srdata there with ``extras``, unless that is done."""
    constraints = "constraints.txt"
    # dev holds every extra. Once it is installed, keep to its constraints: the other file pins a
    # different torch, which would break torchvision.
    if extras == "dev" or (VENV / "installed-dev").exists():
        extras, constraints = "dev", "constraints-dev.txt"
    stamp = VENV / f"installed-{extras}"
    changed = max((ROOT / name).stat().st_mtime_ns for name in ("pyproject.toml", constraints))
    if stamp.exists() and stamp.stat().st_mtime_ns > changed:
        return
    note = f"Installing srdata[{extras}] in {VENV}. The first time takes a few minutes."
    print(note, file=sys.stderr, flush=True)
    if not os.path.exists(_program("pip")):
        _step(sys.executable, "-m", "venv", str(VENV))
    pip = (_program("python"), "-m", "pip", "install", "--quiet")
    _step(*pip, "--constraint", constraints, "--editable", f".[{extras}]")
    # One test trains with BasicSR, which needs nothing more than dev has. Its own requirements
    # would put a second OpenCV over ours, and its setup fails from Python 3.13 on.
    if "basicsr" in (ROOT / constraints).read_text() and sys.version_info < (3, 13):
        _step(
            *pip, "--no-deps", "--no-build-isolation", "--use-pep517", "-c", constraints, "basicsr"
        )
    # pip notes the checkout's path in UTF-8, and Python before 3.13 reads it in Windows' code page.
    for pointer in VENV.glob("Lib/site-packages/*srdata_toolkit.pth"):
        pointer.write_bytes(b"../../..\n")
    stamp.touch()


def start(name: str, arguments: list[str]) -> NoReturn:
    """Become the program ``name``, so that signals reach it and its exit status is ours."""
    line = [_program(name), *arguments]
    if sys.platform != "win32":
        os.execv(line[0], line)
    # Windows has no exec. Ctrl-C reaches the program too, and we wait while it tidies up.
    signal.signal(signal.SIGINT, lambda number, frame: None)
    sys.exit(subprocess.call(line))


def _program(name: str) -> str:
    return str(PROGRAMS / f"{name}{_SUFFIX}")


def _step(*line: str) -> None:
    """Run a step of the install. It prints to stderr, since srdata's own output may be piped."""
    try:
        status = subprocess.call(line, cwd=ROOT, stdout=sys.stderr)
    except KeyboardInterrupt:
        status = 130
    if status:
        print("The install did not finish. Run this again to go on with it.", file=sys.stderr)
        sys.exit(status)
