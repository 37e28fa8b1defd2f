"""Files that are read as stacks of frames, and what is kept of them from one frame to the next."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from srdata.images.names import split_name
from srdata.images.raster import Opened, Raster, Unreadable, upright_size
from srdata.images.source import Source
from srdata.images.stacks.stack import Stack

T = TypeVar("T")

_FILES_REMEMBERED = 4  # The HR and LR stacks being read, and those just before them.


class Remembered:
    """What was made of the last few files whose frames were read. A copy starts out empty."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files: OrderedDict[object, tuple[threading.Lock, dict[str, Any]]] = OrderedDict()

    def __reduce__(self) -> tuple[type["Remembered"], tuple[()]]:
        return Remembered, ()

    def get(self, source: Source, what: str, make: Callable[[], T]) -> T:
        """Return ``make()``, which is called once for all the frames of a file."""
        if source.frame is None:
            return make()
        key = source.path, source.member
        with self._lock:
            lock, made = self._files.setdefault(key, (threading.Lock(), {}))
            self._files.move_to_end(key)
            if len(self._files) > _FILES_REMEMBERED:
                self._files.popitem(last=False)
        with lock:
            if what not in made:
                made[what] = make()
            result: T = made[what]
        return result


def frames_of(source: Source, count: int) -> list[Source]:
    """Name the frames of a.tif as a[0].tif, a[1].tif and so on. A single one keeps its name."""
    if count == 1:
        return [source]
    stem, suffix = split_name(source.name)
    return [replace(source, name=f"{stem}[{frame}]{suffix}", frame=frame) for frame in range(count)]


def open_frame(stack: Stack, number: int | None) -> Opened:
    """With no ``number``, a TIFF gives its first page and any other stack must have only one."""
    several = number is None and len(stack.frames) > 1
    if several and not stack.suffix.startswith(".tif"):
        raise Unreadable(
            f"holds {len(stack.frames):,} slices. Pass --all-frames to take each as an image."
        )
    frame = stack.frames[number or 0]
    size = upright_size(frame.width, frame.height, frame.orientation)

    def read() -> Raster:
        return replace(stack.raster(number or 0), animated=several)

    kind, width = frame.dtype.kind, frame.dtype.itemsize
    unscaled = frame.dtype.name if kind == "i" or (kind == "u" and width > 2) else None
    return Opened(*size, width > 1 or kind == "i", read, unscaled, frame.bands)
