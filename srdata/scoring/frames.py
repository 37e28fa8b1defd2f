"""The names of a stack's frames, such as a[3].tif."""

import re

_FRAME = re.compile(r"\[(\d+)\](?=\.[^/\[]*\Z)")


def file_and_frame(name: str) -> tuple[str, int | None]:
    """Return the name of a frame's file and its place there. Any other name has no place."""
    found = _FRAME.search(name)
    return (_FRAME.sub("", name), int(found[1])) if found else (name, None)
