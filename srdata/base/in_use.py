"""Windows neither replaces nor removes a file that is open, or one that is read-only."""

import ctypes
import gc
import os
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from srdata.base.spawning import if_run_again
from srdata.errors import SRDataError

T = TypeVar("T")

# Virus scanners and the search index open each new file for a moment.
_PAUSES = [0.01, 0.04, 0.15, 0.3, 0.5, 1.0] if sys.platform == "win32" else []
_DELETE, _SHARE_NOTHING, _OPEN_EXISTING, _SHARING_VIOLATION = 0x10000, 0, 3, 32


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
        _unprotect(new)  # It may be built on, or removed.
        raise


def remove_file(path: Path) -> None:
    """Remove the file, if it is there."""
    _change(path, lambda: path.unlink(missing_ok=True))


def _change(path: Path, action: Callable[[], None]) -> None:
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
