"""A set's name in the place of a path: ``Set5``, or ``Set5/bird_GT.bmp`` for one image."""

import os
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from srdata.base.messages import few, format_bytes
from srdata.downloads.cache import Copy
from srdata.downloads.catalogue import known_name
from srdata.errors import SRDataError


class Named(NamedTuple):
    """``image`` is empty if the whole set is meant."""

    name: str
    image: str


def named_set(path: str) -> Named | None:
    """Return the set that ``path`` stands for. Whatever the user has under that name wins."""
    typed, _, image = path.replace(os.sep, "/").partition("/")
    name = known_name(typed)
    if name is None or os.path.lexists(typed) or (typed != name and _is_here_in_any_case(name)):
        return None
    return Named(name, image)


def _is_here_in_any_case(name: str) -> bool:
    """Beside a folder ``Set5``, ``set5`` is a slip for that folder, which may hold other images."""
    with suppress(OSError):
        return any(known_name(entry) == name for entry in os.listdir())
    return False


def as_published(path: str) -> str:
    """Return ``path``, with a set's name in it spelt as papers spell it."""
    named = named_set(path)
    return path if named is None else PurePath(*named).as_posix()


def whole_copy(name: str) -> Copy:
    """Return this machine's copy of a set, or say how to get one. It never uses the network."""
    copy = Copy(name)
    lacking = [file.name for file in copy.lacking()]
    if not lacking:
        return copy
    if any(os.path.lexists(copy.folder / file.name) for file in copy.files):
        raise SRDataError(
            f"The set {name} in {copy.folder} is not whole. Missing, or not as published: "
            f"{few(lacking)}. Run `srdata download {name}` to complete it."
        )
    raise SRDataError(
        f"{name} does not exist in the current folder, and the set of that name is not in "
        f"{copy.folder}. Run `srdata download {name}` to get it ({format_bytes(copy.size)})."
    )
