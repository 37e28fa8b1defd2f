"""Text lists of paths, as editors, shells and spreadsheets save them."""

import json
import os
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from srdata.errors import SRDataError

_QUOTES = "\"'\u2018\u2019\u201c\u201d"
_INVISIBLE = "\ufeff\x1a\u200b\u202a"
# How Western and Chinese Windows write a name in a plain text file. Such lists have always opened.
_WINDOWS_NAMES = ("cp1252", "gb18030")


class Listed(NamedTuple):
    """An entry of a list, and the file that it means, which may not exist."""

    entry: str
    path: str


def read_list(path: str) -> list[Listed]:
    """A relative entry is looked for beside the list, and then in the current folder."""
    folder = os.path.dirname(path)
    lines = [line for line in _lines(path) if _bare(line)]
    found = {line: _find(line, folder) for line in lines}
    return [
        found[line] or Listed(_bare(line), os.path.join(folder, _bare(line)))
        for line in lines
        if found[line] or not line.startswith("#")
    ]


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
    for base in (folder, ""):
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
        yield unquote(bare.removeprefix("file://"))
    for spelling in (sys.getfilesystemencoding(), *_WINDOWS_NAMES):
        with suppress(UnicodeError):
            yield bare.encode("utf-8", "surrogateescape").decode(spelling, "surrogateescape")
