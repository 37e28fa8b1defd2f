"""Text lists of paths, as editors, shells and spreadsheets save them."""

import json
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from encodings.aliases import aliases
from typing import NamedTuple
from urllib.parse import unquote

from srdata.errors import SRDataError

_QUOTES = "\"'\u2018\u2019\u201c\u201d"
_INVISIBLE = "\ufeff\x1a\u200b\u202a"
_NAMES_COMPARED = 20


class Listed(NamedTuple):
    """An entry of a list, and the file that it means, which may not exist."""

    entry: str
    path: str


def read_list(path: str) -> list[Listed]:
    """A relative entry is looked for beside the list, and then in the current folder."""
    folder = os.path.dirname(path)
    lines = [line for line in _lines(path) if _bare(line)]
    found = {line: _find(line, folder) for line in lines}
    if lost := [line for line in lines if not (found[line] or line.isascii() or line[0] == "#")]:
        found |= _find_by_bytes(lost, path)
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
    with suppress(UnicodeError):  # The same bytes, where the system's names are not UTF-8.
        yield os.fsdecode(bare.encode("utf-8", "surrogateescape"))


def _find_by_bytes(lines: list[str], path: str) -> dict[str, Listed | None]:
    """Find the files whose names these lines spell in a list that is not Unicode.

    A few short names cannot show their encoding, so none is guessed: the files that exist decide.
    """

    def find(line: str, codec: str) -> Listed | None:
        try:
            name = line.encode("utf-8", "surrogateescape").decode(codec)
        except (UnicodeError, LookupError):
            return None
        return None if name.isascii() else _find(name, os.path.dirname(path))

    codecs_by_files = defaultdict(list)
    for codec in sorted(set(aliases.values())):
        files = filter(None, (find(line, codec) for line in lines[:_NAMES_COMPARED]))
        codecs_by_files[frozenset(files)].append(codec)
    most = max(map(len, codecs_by_files))
    best, *rivals = (files for files in codecs_by_files if len(files) == most)
    if not best:
        return {}
    if rivals:
        either = " or ".join(sorted(listed.entry for listed in best ^ rivals[0])[:2])
        raise SRDataError(f"{path} is not Unicode, and may mean {either}. Save it as UTF-8.")
    codecs = codecs_by_files[best]
    return {line: next(filter(None, (find(line, c) for c in codecs)), None) for line in lines}
