"""Text lists of paths, as editors, shells and spreadsheets save them, and as we do."""

import json
import os
import re
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from srdata.base.atomic import replacing, require_not_input, require_plain_file, require_unprotected
from srdata.errors import SRDataError
from srdata.formats.registry import has_array_suffix, has_picture_suffix
from srdata.formats.source import Source
from srdata.sources.name_tags import PathWords

_QUOTES = "\"'\u2018\u2019\u201c\u201d"
_INVISIBLE = "\ufeff\x1a\u200b\u202a"
_SHAPE = re.compile(r"(?<!\s)\s*[(\[]\d+(, ?\d+){1,2}[)\]](\s+\d+)*\Z")  # " (480,640,3) 1"
_NUMBER = re.compile(r"[\s,;]\d+\Z")  # A last column of numbers.
_BETWEEN = re.compile(r"[\s,;|]+")
_BEFORE_DRIVE = re.compile(r"\A/(?=[A-Za-z]:/)")  # The third slash of file:///C:/
_MOST_SPLITS = 64
_NO_PICTURES = frozenset({"mask", "masks", "depth"})
_BESIDE_LISTS = ("sequences", "target", "train_sharp", "GT")  # As in Vimeo-90K, REDS and Vid4.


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
        elif not line.startswith(("#", "```", "sep=")):  # Excel reads a separator from "sep=;".
            rows.append(_pair(line, folder) or (_missing(_SHAPE.sub("", _stripped(line)), folder),))
    below_headings = list(dropwhile(_is_heading, rows))
    return below_headings if below_headings and len(below_headings[0]) == 2 else rows


def require_listable(output: Path, sources: Sequence[Source], force: bool) -> None:
    """Refuse sources that have no paths, and an ``output`` that is not ours to replace."""
    if inside := [s.name for s in sources if s.member is not None or s.frame is not None]:
        raise SRDataError(
            f"A list holds paths of files, so it cannot name {inside[0]}, which is in an archive "
            "or a stack. Unpack that first."
        )
    require_not_input([output], [source.path for source in sources])
    require_plain_file(output)
    require_unprotected(output, force)
    earlier = output.read_bytes() if output.exists() and not force else b""
    if earlier and earlier != _signed(earlier.partition(b"\n")[2]):
        raise SRDataError(
            f"{output} is not a list that srdata wrote, or it has been edited. Choose another "
            "name, or pass --force."
        )


def write_list(output: Path, sources: Sequence[Source]) -> None:
    """Files under the list's own folder get relative paths, so the two can move together."""
    folder, lines = Path(os.path.realpath(output.parent)), []
    for path in (Path(source.path) for source in sources):
        line = (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()
        is_plain = line.isprintable() and line == line.strip() and line[0] != "~"
        lines.append(f"{line if is_plain else path.as_uri()}\n")
    with replacing(output) as file:
        file.write(_signed("".join(lines).encode()))


def _signed(lines: bytes) -> bytes:
    return b"# Kept by srdata audit (%08x)\n%b" % (zlib.crc32(lines), lines)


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
    """Return the two paths on a line, which may have further columns."""
    marks = list(islice(_BETWEEN.finditer(line), _MOST_SPLITS))
    images = list(_images_among(line, marks, folder))
    if len(images) > 2:  # Beside a mask or a depth map, tags may tell the pair.
        words = {each: PathWords.of(each.entry.replace("\\", "/")) for each in images}
        tagged = [each for each in images if words[each].role]
        pictures = [each for each in images if not _NO_PICTURES.intersection(words[each].all)]
        images = next((each for each in (tagged, pictures) if len(each) == 2), images)
    if len(images) > 1:
        return images[0], images[1]
    for mark in marks:  # Their names may have no ending.
        first, second = (_find(side, folder) for side in (line[: mark.start()], line[mark.end() :]))
        if first and second:
            return first, second
    return None


def _images_among(line: str, marks: list[re.Match[str]], folder: str) -> Iterator[Listed]:
    """Yield each image that a line names. A path with a space or a comma spans several marks."""
    starts = [0]
    for end, following in [*(mark.span() for mark in marks), (len(line), len(line))]:
        texts = [line[start:end] for start in starts]
        if has_picture_suffix(_stripped(texts[-1])) or has_array_suffix(_stripped(texts[-1])):
            found = filter(None, (_find(text, folder) for text in texts))
            yield next(found, None) or _missing(texts[0], folder)
            starts = []
        starts.append(following)


def _is_heading(row: tuple[Listed, ...]) -> bool:
    """Whether a row is a title or names columns, as ``HR,LR`` does, even if those are folders."""
    return not any(has_picture_suffix(entry) or os.path.isfile(path) for entry, path in row)


def _lines(path: str) -> Iterator[str]:
    not_text = SRDataError(
        f"{path} is not a folder, a zip, a tar, an image or a text list of paths. "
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
    for base in (folder, "", *(os.path.join(folder, each) for each in _BESIDE_LISTS)):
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
        yield _BEFORE_DRIVE.sub("", unquote(bare.removeprefix("file://"), errors="surrogateescape"))
    yield os.fsdecode(bare.encode())  # How Python spells a UTF-8 name if the locale is not UTF-8.
