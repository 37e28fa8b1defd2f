"""The pages of a TIFF, from their directories alone, so that it works for either decoder."""

import struct
from collections.abc import Iterator
from itertools import islice
from typing import IO, Any

from srdata.formats.raster import Unreadable

NODATA_TAG = 42113  #: GDAL's.

_NEW_SUBFILE_TYPE, _SUBFILE_TYPE, _PHOTOMETRIC = 254, 255, 262
_REDUCED, _MASK = 1, 4
_INTEGERS = {3: "H", 4: "I", 16: "Q"}
_MOST_PAGES = 256  # More than any pyramid has, and an end to a chain that loops.


def pages(file: IO[bytes]) -> Iterator[dict[int, int]]:
    """Yield each page's tags that hold one integer. A broken chain raises ``struct.error``."""
    file.seek(0)
    head = file.read(16)
    order, big = "<" if head[:2] == b"II" else ">", b"+" in head[2:4]
    layouts = ("Q", "HHQ8s", "Q") if big else ("H", "HHI4s", "I")
    count, entry, pointer = (struct.Struct(order + layout) for layout in layouts)
    (offset,) = pointer.unpack_from(head, pointer.size)
    while offset:
        file.seek(offset)
        (entries,) = count.unpack(file.read(count.size))
        table = file.read(min(entries, 0xFFFF) * entry.size)
        after = file.read(pointer.size)
        yield {
            tag: struct.unpack_from(order + _INTEGERS[kind], value)[0]
            for tag, kind, length, value in entry.iter_unpack(table)
            if length == 1 and kind in _INTEGERS
        }
        (offset,) = pointer.unpack(after)


def has_further_frames(file: IO[bytes]) -> bool:
    """Whether a later page is a picture of its own, and not a reduced copy or a mask."""
    try:
        return not all(map(_is_companion, islice(pages(file), 1, _MOST_PAGES)))
    except (struct.error, OverflowError, ValueError):  # No further page can be read.
        return False


def _is_companion(tags: dict[int, int]) -> bool:
    flagged = tags.get(_NEW_SUBFILE_TYPE, 0) & (_REDUCED | _MASK)
    return bool(flagged) or tags.get(_SUBFILE_TYPE) == 2 or tags.get(_PHOTOMETRIC) == 4


def nodata_in(text: Any) -> float | None:
    """Return the number in a page's ``NODATA_TAG``, which is text, or None if it has none."""
    if not text:
        return None
    try:
        return float(text.replace(",", "."))
    except (ValueError, AttributeError) as error:
        raise Unreadable(
            f"its no-data tag is {text!r}, which is not a number. Correct or remove the tag."
        ) from error
