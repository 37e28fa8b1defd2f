"""Reading frames from an array that a file holds as equal pages, each page once."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import IO, Any, Generic, TypeVar

import numpy as np

from srdata.base.validation import MAX_BANDS
from srdata.formats.arrangement import Arrangement
from srdata.formats.raster import Unreadable
from srdata.formats.source import PIECE
from srdata.pixels.levels import Array

T = TypeVar("T")


class Once(Generic[T]):
    """A value that the first thread to want it makes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._made: list[T] = []

    def get(self, make: Callable[[], T]) -> T:
        with self._lock:
            if not self._made:
                self._made.append(make())
            return self._made[0]


#: Fills each row of an array, (pages, values), with the page of that number.
ReadPages = Callable[[Sequence[int], Array], None]


class Volume:
    """A page is the last ``page_dims`` stored axes.

    If frames share pages, all are read at once and kept, and then they are read-only.
    """

    def __init__(
        self, arrangement: Arrangement, dtype: np.dtype[Any], page_dims: int, max_values: int
    ) -> None:
        self.arrangement, self.dtype = arrangement, dtype
        self._outer = len(arrangement.shape) - page_dims
        self._shared = arrangement.has_frames_from(self._outer)
        self._whole: Once[Array] = Once()
        bands = arrangement.frame_shape[2]
        if bands > MAX_BANDS:
            raise Unreadable(
                f"has {bands:,} bands in its shape {arrangement.shape}, over the limit of "
                f"{MAX_BANDS}. If they are frames, say so with --axes; otherwise export fewer."
            )
        at_once = arrangement.shape if self._shared else arrangement.frame_shape
        require_within(at_once, max_values)

    def frame(self, index: int, read: ReadPages) -> Array:
        key = self.arrangement.key(index)
        if self._shared:
            whole = self._whole.get(lambda: self._pages((slice(None),) * self._outer, read))
            whole.flags.writeable = False
            return self.arrangement.as_frame(whole[key])
        pages = self._pages(key[: self._outer], read)
        return self.arrangement.as_frame(pages[(..., *key[self._outer :])])

    def _pages(self, key: tuple[int | slice, ...], read: ReadPages) -> Array:
        shape = self.arrangement.stored_shape
        outer, page = shape[: self._outer], shape[self._outer :]
        numbers = np.zeros((), np.int64)
        for size, part in zip(outer, key, strict=True):
            if isinstance(part, slice):
                numbers = np.add.outer(numbers * size, np.arange(size))
            else:
                numbers = numbers * size + part
        pages = np.empty((numbers.size, math.prod(page)), self.dtype)
        read(numbers.ravel().tolist(), pages)
        return pages.reshape(*numbers.shape, *page)


def require_within(shape: Sequence[int], max_values: int) -> None:
    if math.prod(shape) > max_values:
        raise Unreadable(
            f"needs {' x '.join(map(str, shape))} values in memory at once, over the limit of "
            f"{max_values:,}. Raise --max-pixels if you trust it."
        )


def damaged(detail: object) -> Unreadable:
    return Unreadable(f"is damaged or truncated ({detail}). Copy or download it again.")


def read_values(file: IO[bytes], offset: int, stored: np.dtype[Any], out: Array) -> None:
    """Fill the flat array ``out``, in pieces, so that a decompressor makes no second copy."""
    file.seek(offset)
    view = out.view(np.uint8).data
    for at in range(0, len(view), PIECE):
        part = view[at : at + PIECE]
        piece = file.read(len(part))
        if len(piece) < len(part):
            raise damaged("it ends before its last value")
        part[:] = piece
    if not stored.isnative:
        out.byteswap(inplace=True)
