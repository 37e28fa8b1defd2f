"""Surviving a mapped file that is cut short while it is being read, as ``cp`` does to it.

Touching a page that the file no longer has raises SIGBUS, which kills the process. Python's own
handlers run too late to help. So a C-level handler puts zeros in the map's place and notes it, the
read goes on, and the reader then raises an error in place of serving the zeros.
"""

import ctypes
import mmap
import os
import signal
import sys
import weakref

import numpy as np

_MAP_FIXED = 0x10
_MOST_RESCUES = 1024
_SIGACTION_BYTES = 256  # More than the struct takes on any system.


class Guard:
    """Watches one map. ``tripped`` says that reads of it may have given zeros."""

    def __init__(self, data: mmap.mmap, descriptor: int) -> None:
        self.tripped, self._rescues = False, 0
        self._data = data  # Held, so that its address stays its own.
        self._descriptor = descriptor
        self._address = np.frombuffer(data, np.uint8).ctypes.data
        self._written = os.fstat(descriptor).st_mtime_ns
        _guards.add(self)
        _install()

    def _rescue(self) -> bool:
        status = os.fstat(self._descriptor)
        if (status.st_size, status.st_mtime_ns) == (len(self._data), self._written):
            return False
        # Another thread may have faulted on this map at the same moment, but only a few can.
        self._rescues += 1
        if self._rescues > _MOST_RESCUES:
            return False
        self.tripped = True
        if sys.platform != "win32":
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
            start, length = ctypes.c_void_p(self._address), ctypes.c_size_t(len(self._data))
            _libc().mmap(start, length, mmap.PROT_READ, flags, -1, ctypes.c_long(0))
        return True


_guards: "weakref.WeakSet[Guard]" = weakref.WeakSet()
_before = ctypes.create_string_buffer(_SIGACTION_BYTES)


def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@ctypes.CFUNCTYPE(None, ctypes.c_int)  # type: ignore[untyped-decorator]
def _on_bus_error(number: int) -> None:
    """Returning repeats the read. If the fault is not ours, it then goes to the earlier handler."""
    rescued = [guard._rescue() for guard in list(_guards)]
    if not any(rescued):
        _libc().sigaction(number, _before, None)
        signal.raise_signal(number)


def _install() -> None:
    """Run for each file, since a DataLoader worker puts in a handler of its own as it starts."""
    if sys.platform == "win32":  # There, a mapped file cannot be cut short.
        return
    libc, current = _libc(), ctypes.create_string_buffer(_SIGACTION_BYTES)
    libc.signal.restype = ctypes.c_void_p
    libc.sigaction(signal.SIGBUS, None, current)
    if (
        libc.signal(signal.SIGBUS, _on_bus_error)
        != ctypes.cast(_on_bus_error, ctypes.c_void_p).value
    ):
        _before.raw = current.raw
