"""Text lists of paths, as editors, shells and spreadsheets save them."""

import json
import os
import re
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from srdata.errors import SRDataError
from srdata.formats.source import IMAGE_SUFFIXES

_QUOTES = "\"'\u2018\u2019\u201c\u201d"
_INVISIBLE = "\ufeff\x1a\u200b\u202a"
# How Western and Chinese Windows write a name in a plain text file. Such lists have always opened.
_WINDOWS_NAMES = ("cp1252", "gb18030")
_SHAPE = re.compile(r"(?<!\s)\s*[(\[]\d+(, ?\d+){1,2}[)\]](\s+\d+)*\Z")
_NUMBER = re.compile(r"[\s,;]\d+\Z")
_INDEX = re.compile(r"\A\d+[,;\t]")
_BETWEEN = re.compile(r"[\s,;|]+")
_BEFORE_DRIVE = re.compile(r"\A/(?=[A-Za-z]:/)")
_MOST_MARKS = 64


class Listed(NamedTuple):
    """An entry of a list, and the file that it means, which may not exist."""

    entry: str
    path: str


def read_list(path: str) -> list[tuple[Listed, ...]]:
    """Return the one or two entries on each line.

    A relative entry is looked for beside the list, and then in the current folder.
    """
    folder = os.path.dirname(path)
    rows: list[tuple[Listed, ...]] = []
    for line in filter(_bare, _lines(path)):
        if found := _find(line, folder) or _without_numbers(line, folder):
            rows.append((found,))
        elif not line.startswith("#"):
            pair = _pair(_NUMBER.sub("", _INDEX.sub("", line)), folder)
            rows.append(pair or (_missing(_SHAPE.sub("", _bare(line)), folder),))
    if len(rows) > 1 and len(rows[1]) == 2 and _is_heading(rows[0]):
        del rows[0]
    return rows


def _missing(text: str, folder: str) -> Listed:
    return Listed(_bare(text), os.path.join(folder, _bare(text)))


def _without_numbers(line: str, folder: str) -> Listed | None:
    """BasicSR follows a path with its shape, and a clip with its number of frames as well."""
    rest = _SHAPE.sub("", _bare(line))
    found = _find(rest, folder)
    # Without a shape, numbers are cut only from an image's name: "clip 2" is not "clip".
    shorter = _NUMBER.sub("", rest)
    if not found and (rest != _bare(line) or IMAGE_SUFFIXES.search(_bare(shorter))):
        found = _find(shorter, folder)
    return found


def _pair(line: str, folder: str) -> tuple[Listed, Listed] | None:
    """Paths may hold the marks that part them, so each mark is tried until both sides exist."""
    half_missing = None
    for mark in islice(_BETWEEN.finditer(line), _MOST_MARKS):
        sides = _SHAPE.sub("", line[: mark.start()]), _SHAPE.sub("", line[mark.end() :])
        if not all(map(_bare, sides)):
            continue
        first, second = (_find(side, folder) for side in sides)
        if first and second:
            return first, second
        if all(IMAGE_SUFFIXES.search(_bare(side)) for side in sides):
            half_missing = first or _missing(sides[0], folder), second or _missing(sides[1], folder)
    return half_missing


def _is_heading(row: tuple[Listed, ...]) -> bool:
    """Whether a row above pairs only names its columns. ``HR,LR`` may name two folders, too."""
    return not any(IMAGE_SUFFIXES.search(entry) or os.path.isfile(path) for entry, path in row)


def _lines(path: str) -> Iterator[str]:
    """Bytes that are not Unicode are kept as they are, as Python keeps them in file names."""
    not_text = SRDataError(
        f"{path} is not a folder, a zip, an image or a text list of paths. "
        "If it is another kind of archive, unpack it first."
    )
    with open(path, "rb") as file:
        start = file.read(4)
    try:
        with open(path, encoding=json.detect_encoding(start), errors="surrogateescape") as text:
            while line := text.readline(1 << 16):
                if "\0" in line:
                    raise not_text
                yield line.strip().strip(_INVISIBLE).strip()
    except UnicodeError as error:
        raise not_text from error


def _bare(line: str) -> str:
    return line.rstrip(",;\t ").strip(_QUOTES).strip()


def _find(line: str, folder: str) -> Listed | None:
    for base in (folder, "") if _bare(line) else ():
        for entry in _spellings(line):
            path = os.path.join(base, os.path.expanduser(entry))
            if os.path.exists(path):
                return Listed(entry, path)
    return None


def _spellings(line: str) -> Iterator[str]:
    bare = _bare(line)
    yield from (line, bare, bare.replace("\\", "/"))
    yield from (unicodedata.normalize("NFC", bare), unicodedata.normalize("NFD", bare))
    if bare.startswith("file://"):
        yield _BEFORE_DRIVE.sub("", unquote(bare.removeprefix("file://")))
    for spelling in (sys.getfilesystemencoding(), *_WINDOWS_NAMES):
        with suppress(UnicodeError):
            yield bare.encode("utf-8", "surrogateescape").decode(spelling, "surrogateescape")
