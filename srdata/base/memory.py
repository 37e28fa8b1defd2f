"""Sizes of memory: as people type them, and what the machine has to spare."""

import ctypes
import math
import numbers
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from srdata.base.validation import whole_number
from srdata.errors import OptionError

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_GROUPS = Path("/sys/fs/cgroup")


def as_bytes(name: str, size: object) -> int:
    """Read a number of bytes, or text such as "4GB" (powers of 1000) or "512MiB" (of 1024)."""
    if isinstance(size, str) and (found := _SIZE.fullmatch(size)):
        power = " kmgt".index((found[2] or " ").lower())
        size = float(found[1]) * (1024 if found[3] else 1000) ** power
    if isinstance(size, bool) or not isinstance(size, numbers.Real) or not math.isfinite(size):
        raise OptionError(f"{name} takes a size such as 4GB or 500MB, not {size!r}.")
    return whole_number(name, round(float(size)), 1, 2**53)


def available_memory() -> float:
    """Return the bytes that files could be cached in, or infinity where that is not known."""
    limits = [math.inf]
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its size, then total and free memory.
        if ctypes.WinDLL("kernel32").GlobalMemoryStatusEx(status):
            limits.append(status[2])
    else:
        with suppress(ValueError, OSError):
            limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, KeyError):
        limits.append(1024 * _numbers(Path("/proc/meminfo"))["MemAvailable:"])
    with suppress(OSError):
        limits += _room_in_groups(Path("/proc/self/cgroup").read_text())
    return min(limits)


def _room_in_groups(membership: str) -> Iterator[int]:
    """Yield the bytes left in our cgroup and each above it, which limit containers and jobs."""
    for line in membership.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        limit, used = (
            ("memory.limit_in_bytes", "total_rss") if controllers else ("memory.max", "anon")
        )
        own = Path(path.lstrip("/"))
        for folder in (_GROUPS / controllers / group for group in (own, *own.parents)):
            with suppress(OSError, KeyError, ValueError):  # No such group here, or no limit.
                yield int((folder / limit).read_text()) - _numbers(folder / "memory.stat")[used]


def _numbers(path: Path) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, path.read_text().splitlines())}
