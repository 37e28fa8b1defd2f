"""Text lists of paths, as editors, shells and spreadsheets save them."""

import codecs
import contextlib
import os
import re
import unicodedata
from collections.abc import Iterator
from urllib.parse import unquote

from srdata.errors import SRDataError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_QUOTES = "\"'\u2018\u2019\u201c\u201d"


def read_list(path: str) -> list[tuple[str, str]]:
    """Return each entry of the list at ``path`` and the file that it means, which may not exist.

    A relative entry is looked for beside the list, and then in the current folder.
    """
    folder = os.path.dirname(path)
    entries = []
    for line in re.split(r"[\r\n]+", _read_text(path)):
        line = line.strip().strip("\ufeff\x1a\u200b\u202a").strip()
        bare = line.rstrip(",;\t ").strip(_QUOTES).strip()
        if not bare:
            continue
        places = (
            (entry, os.path.join(base, os.path.expanduser(entry)))
            for base in (folder, "")
            for entry in _spellings(line, bare)
        )
        found = next((place for place in places if os.path.exists(place[1])), None)
        if found or not line.startswith("#"):
            entries.append(found or (bare, os.path.join(folder, bare)))
    return entries


def _spellings(line: str, bare: str) -> Iterator[str]:
    yield from (line, bare, bare.replace("\\", "/"))
    yield from (unicodedata.normalize("NFC", bare), unicodedata.normalize("NFD", bare))
    if bare.startswith("file://"):
        yield unquote(bare.removeprefix("file://"))
    raw = bare.encode("utf-8", "surrogateescape")
    for decode in (os.fsdecode, lambda b: b.decode("cp1252"), lambda b: b.decode("gb18030")):
        with contextlib.suppress(UnicodeError):
            yield decode(raw)


def _read_text(path: str) -> str:
    with open(path, "rb") as file:
        data = file.read(4096)
        encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
        if encoding or b"\0" not in data:
            data += file.read()
    text = data.decode(encoding or "utf-8", "replace" if encoding else "surrogateescape")
    if "\0" in text:
        raise SRDataError(
            f"{path} is not a folder, a zip, an image or a text list of paths. "
            "If it is another kind of archive, unpack it first."
        )
    return text
