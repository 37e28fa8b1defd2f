"""What differs on Windows: forbidden names, files that are open, and spawned workers."""

import ctypes
import gc
import inspect
import os
import re
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePath
from typing import TypeVar

from srdata.errors import OptionError, SRDataError

FORBIDDEN = re.compile(r'[\x00-\x1f/\\:*?"<>|]')
#: Windows takes these for devices, whatever their ending.
DEVICES = re.compile(
    r"(con|conin\$|conout\$|prn|aux|nul|(com|lpt)[\d\xb9\xb2\xb3]) *(\.|\Z)", re.IGNORECASE
)

T = TypeVar("T")
# Seconds between tries. Virus scanners and the search index open each new file for a moment.
_PAUSES = [0.01, 0.04, 0.15, 0.3, 0.5, 1.0] if sys.platform == "win32" else []
_DELETE, _SHARE_NOTHING, _OPEN_EXISTING, _SHARING_VIOLATION = 0x10000, 0, 3, 32
GUARD = 'put the script\'s work under `if __name__ == "__main__":`'


def fault_on_windows(name: str) -> str | None:
    """Return why Windows cannot have a file of this name, or None if it can."""
    if found := FORBIDDEN.search(name):
        return f"Windows does not allow {found[0]!r} in a name"
    if found := DEVICES.match(name):
        return f"Windows keeps the name {found[1]} for a device"
    if name.endswith((".", " ")) and name != "..":
        return "Windows drops a dot or a space from the end of a name"
    return None


def require_allowed(path: PurePath) -> None:
    """On Windows, refuse a forbidden name. Some would silently go to a device or a stream."""
    if sys.platform == "win32":
        for name in path.parts[bool(path.anchor) :]:
            if fault := fault_on_windows(name):
                raise OptionError(f"Cannot write {path}: {fault}. Choose another name.")


class InUseError(SRDataError):
    """The file to be replaced is open."""


def is_open(path: Path) -> bool:
    """Whether any process has the file open, on a system where that stops its replacement."""
    if sys.platform == "win32" and os.path.isfile(path):
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateFileW.restype = ctypes.c_ssize_t
        handle = kernel.CreateFileW(
            str(path), _DELETE, _SHARE_NOTHING, None, _OPEN_EXISTING, 0, None
        )
        if handle == -1:
            return ctypes.get_last_error() == _SHARING_VIOLATION
        kernel.CloseHandle(ctypes.c_ssize_t(handle))
    return False


def require_closed(path: Path) -> None:
    """On Windows, wait two seconds for the file to be closed, and then refuse it."""
    for pause in _PAUSES:
        if not is_open(path):
            return
        _wait(pause)
    _refuse_if_open(path)


def patiently(action: Callable[[], T]) -> T:
    """Call ``action``. On Windows, try again for two seconds while it is denied."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action()
        _wait(pause)
    return action()


def replace_file(new: Path, old: Path) -> None:
    try:
        _change(old, lambda: os.replace(new, old))
    except BaseException:
        _unprotect(new)  # A later run must be able to resume it or remove it.
        raise


def remove_file(path: Path) -> None:
    """Remove the file, if it is there."""
    _change(path, lambda: path.unlink(missing_ok=True))


def _change(path: Path, action: Callable[[], None]) -> None:
    """Run an ``action`` that replaces or removes ``path``, even if the file is read-only."""
    was_protected = _unprotect(path)
    try:
        patiently(action)
    except OSError:
        if was_protected:
            os.chmod(path, stat.S_IREAD)
        _refuse_if_open(path)
        raise


def _unprotect(path: Path) -> bool:
    """Clear Windows' read-only flag, and return whether it was set."""
    if sys.platform == "win32":
        with suppress(OSError):
            if not os.stat(path).st_mode & stat.S_IWRITE:
                os.chmod(path, stat.S_IWRITE)
                return True
    return False


def _wait(seconds: float) -> None:
    if seconds == _PAUSES[0]:
        gc.collect()  # A dataset that was dropped keeps its file until it is collected.
    time.sleep(seconds)


def _refuse_if_open(path: Path) -> None:
    if is_open(path):
        raise InUseError(
            f"Cannot replace {path}: it is open in this or another program, and Windows does not "
            "replace an open file. Close it there (for a Dataset, `del` it and its loaders, or "
            f"restart the notebook), or choose another path.{if_run_again()}"
        )


def if_run_again() -> str:
    """Return advice to add to an error, if a spawned worker is rerunning an unguarded script."""
    frame = inspect.currentframe()
    while frame:
        if (frame.f_code.co_name, frame.f_globals.get("__name__")) == ("<module>", "__mp_main__"):
            return f" This is a worker process, which runs your script again as it starts: {GUARD}."
        frame = frame.f_back
    return ""
