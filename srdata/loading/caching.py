"""Getting a file into the system's cache in order, since a disk is slow at shuffled reads."""

import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress

from srdata.base.memory import available_memory
from srdata.base.messages import few, format_bytes, warn
from srdata.errors import SRDataError
from srdata.store.mapped import MappedFile

_WORTH_WARMING, _WARMED_AT_ONCE = 32 << 20, 8 << 20

_warmed: "weakref.WeakSet[MappedFile]" = weakref.WeakSet()
_advised: "weakref.WeakSet[MappedFile]" = weakref.WeakSet()


def prepare_to_shuffle(files: Sequence[MappedFile], share: float, advise: bool) -> None:
    """Start to read large files into the cache, or else ``advise`` that they do not fit.

    ``share`` is how many of their pairs are in use. Either is done once for a file.
    """
    size = sum(file.size for file in set(files))
    if size < _WORTH_WARMING:
        return
    if size <= (room := available_memory()):
        cold = [file for file in dict.fromkeys(files) if file not in _warmed]
        _warmed.update(cold)
        threading.Thread(target=_warm, args=(list(map(weakref.ref, cold)),), daemon=True).start()
    elif advise and size * share > room and not _advised.issuperset(files):
        _advised.update(files)
        warn(
            f"{few([file.path for file in files], 3)} takes {format_bytes(size)}, and only "
            f"{format_bytes(room)} of memory is free, so shuffled reads will wait for the disk. "
            'Give PatchLoader memory="4GB", or train --memory 4GB, to read through a window.'
        )


def _warm(files: list["weakref.ref[MappedFile]"]) -> None:
    """Read each file in order. The references are weak, so that a file can be closed meanwhile."""
    with suppress(SRDataError):  # The file was cut short, which the next batch will report.
        for reference in files:
            start = 0
            while (file := reference()) is not None and start < file.size:
                file.fetch(start, start + _WARMED_AT_ONCE)
                start += _WARMED_AT_ONCE
                del file
