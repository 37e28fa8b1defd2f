"""Text lists of paths, as editors, shells and spreadsheets save them."""

import json
import os
import re
import unicodedata
from collections.abc import Iterator
from itertools import dropwhile, islice
from typing import NamedTuple
from urllib.parse import unquote

from srdata.errors import SRDataError
from srdata.formats.registry import has_picture_suffix

_QUOTES = "\"'\u2018\u2019\u201c\u201d"
_INVISIBLE = "\ufeff\x1a\u200b\u202a"
_SHAPE = re.compile(r"(?<!\s)\s*[(\[]\d+(, ?\d+){1,2}[)\]](\s+\d+)*\Z")  # " (480,640,3) 1"
_NUMBER = re.compile(r"[\s,;]\d+\Z")  # A last column of numbers.
_INDEX = re.compile(r"\A\d+[,;\t]")  # A first column of row numbers.
_BETWEEN = re.compile(r"[\s,;|]+")
_BEFORE_DRIVE = re.compile(r"\A/(?=[A-Za-z]:/)")  # The third slash of file:///C:/
_MOST_SPLITS = 64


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
    for line in filter(_stripped, _lines(path)):
        if found := _find(line, folder) or _without_numbers(line, folder):
            rows.append((found,))
        elif not line.startswith(
            ("#", "```", "sep=")
        ):  # Excel reads its separator from a line "sep=;".
            columns = _NUMBER.sub("", _INDEX.sub("", line))
            pair = _pair(columns, folder) or _pair(_without_trailing_columns(columns), folder)
            rows.append(pair or (_missing(_SHAPE.sub("", _stripped(line)), folder),))
    below_headings = list(dropwhile(_is_heading, rows))
    return below_headings if below_headings and len(below_headings[0]) == 2 else rows


def _missing(text: str, folder: str) -> Listed:
    return Listed(_stripped(text), os.path.join(folder, _stripped(text)))


def _without_numbers(line: str, folder: str) -> Listed | None:
    """Find a path that is followed by its shape or its count of frames, as in BasicSR's lists."""
    rest = _SHAPE.sub("", _stripped(line))
    found = _find(rest, folder)
    # Without a shape, numbers are cut only from an image's name: "clip 2" is not "clip".
    shorter = _NUMBER.sub("", rest)
    if not found and (rest != _stripped(line) or has_picture_suffix(_stripped(shorter))):
        found = _find(shorter, folder)
    return found


def _pair(line: str, folder: str) -> tuple[Listed, Listed] | None:
    """Split a line into two paths. A path may hold a space or a comma, so each split is tried."""
    half_missing = None
    for mark in islice(_BETWEEN.finditer(line), _MOST_SPLITS):
        sides = _SHAPE.sub("", line[: mark.start()]), _SHAPE.sub("", line[mark.end() :])
        if not all(map(_stripped, sides)):
            continue
        first, second = (_find(side, folder) for side in sides)
        if first and second:
            return first, second
        if all(has_picture_suffix(_stripped(side)) for side in sides):
            half_missing = first or _missing(sides[0], folder), second or _missing(sides[1], folder)
    return half_missing


def _without_trailing_columns(line: str) -> str:
    """Drop the columns after the last one that names an image."""
    columns = re.split(r"(?=[,;\t])", line, maxsplit=_MOST_SPLITS)
    while columns and not has_picture_suffix(_stripped(columns[-1])):
        columns.pop()
    return "".join(columns)


def _is_heading(row: tuple[Listed, ...]) -> bool:
    """Whether a row is a title or names columns, as ``HR,LR`` does, even if those are folders."""
    return not any(has_picture_suffix(entry) or os.path.isfile(path) for entry, path in row)


def _lines(path: str) -> Iterator[str]:
    not_text = SRDataError(
        f"{path} is not a folder, a zip, an image or a text list of paths. "
        "If it is another kind of archive, unpack it first."
    )
    with open(path, "rb") as file:
        encoding = json.detect_encoding(file.read(4))  # UTF-8, UTF-16 or UTF-32.
    try:
        with open(path, encoding=encoding) as text:
            while line := text.readline(1 << 16):
                if "\0" in line:
                    raise not_text
                yield line.strip().strip(_INVISIBLE).strip()
    except UnicodeDecodeError as error:
        if b"\0" in error.object:
            raise not_text from error
        raise SRDataError(
            f"{path} cannot be read as a list of paths, because its encoding is not UTF-8. "
            "Save it as UTF-8."
        ) from error


def _stripped(line: str) -> str:
    """Strip the quotes and empty columns that a spreadsheet adds."""
    return line.rstrip(",;\t ").strip(_QUOTES).strip()


def _find(line: str, folder: str) -> Listed | None:
    """Return the existing file that ``line`` names, in ``folder`` or in the current folder."""
    if not _stripped(line):
        return None
    for base in (folder, ""):
        for entry in _possible_paths(line):
            path = os.path.join(base, os.path.expanduser(entry))
            if os.path.exists(path):
                return Listed(entry, path)
    return None


def _possible_paths(line: str) -> Iterator[str]:
    """Yield the paths that ``line`` may stand for, the most literal first."""
    bare = _stripped(line)
    yield from (line, bare, bare.replace("\\", "/"))
    yield from (unicodedata.normalize("NFC", bare), unicodedata.normalize("NFD", bare))
    if bare.startswith("file://"):
        yield _BEFORE_DRIVE.sub("", unquote(bare.removeprefix("file://")))
    yield os.fsdecode(bare.encode())  # How Python spells a UTF-8 name if the locale is not UTF-8.
