"""Marks for tests of what only some systems have."""

import sys

import pytest

WINDOWS = sys.platform == "win32"


def _posix(feature):
    return pytest.mark.skipif(WINDOWS, reason=f"needs POSIX {feature}")


NEEDS_FORK = _posix("fork")
NEEDS_SIGNALS = _posix("signals")
NEEDS_SYMLINKS = _posix("symbolic links")
NEEDS_PIPES = _posix("named pipes")
NEEDS_PTY = _posix("pseudo-terminals")
NEEDS_MOUNT = _posix("mounts")
NEEDS_ANY_NAME = _posix("file names, which may hold any byte")
NEEDS_CHANGING_OPEN_FILES = _posix("replacing or cutting of an open file")
NEEDS_PROC = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

ON_WINDOWS = pytest.mark.skipif(not WINDOWS, reason="needs Windows")
