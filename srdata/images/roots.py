"""The files under one path that the user gave: a folder, a zip, an image, a list or a set."""

import os
import unicodedata
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from srdata.base.messages import few, lookalike_at
from srdata.downloads.naming import Named, named_set, whole_copy
from srdata.errors import SRDataError
from srdata.images.listing import Listed, read_list
from srdata.images.source import Source, open_zip

#: A file, two from one line of a list, or None for something that is passed over.
Candidate: TypeAlias = Source | tuple[Source, Source] | None


def first_lookalike(root: str) -> str:
    """Say what a folder with no images holds, if that is arrays."""
    for source in islice(_in_folder(root, "") if os.path.isdir(root) else (), 100):
        if source and (mistaken := lookalike_at(source.path)):
            return f" {source.name} {mistaken}"
    return ""


def candidates(root: str, prefix: str) -> Iterator[Candidate]:
    """Yield each file under ``root``, with None for one that is hidden or not a plain file."""
    try:
        if os.path.isdir(root):
            yield from _in_folder(root, prefix)
        elif named := named_set(root):
            yield from _in_set(named, prefix)
        elif not os.path.exists(root):
            raise SRDataError(
                f"{root} does not exist. Check the spelling; the current folder is {os.getcwd()}."
            )
        elif not os.path.isfile(root):
            raise SRDataError(f"{root} is a pipe or a device. Save it as a file first.")
        elif (single := _on_disk(os.path.basename(root), root)).is_image() or single.is_array():
            yield single
        elif mistaken := lookalike_at(root):
            raise SRDataError(f"{root} {mistaken}")
        elif root.lower().endswith(".zip") or zipfile.is_zipfile(root):
            yield from _in_zip(root, prefix)
        else:
            yield from _in_list(root)
    except OSError as error:
        raise SRDataError(
            f"Cannot read {error.filename or root}: {error.strerror or error}. "
            "Fix its permissions or move it away."
        ) from error


def _on_disk(name: str, path: str) -> Source:
    folder, base = os.path.split(path)
    return Source(name, os.path.join(os.path.realpath(folder), base))


def _is_hidden(name: str) -> bool:
    parts = [part for part in name.split("/") if part not in (".", "..")]
    return any(part.startswith(".") or part in ("__MACOSX", "@eaDir") for part in parts)


def _in_order(sources: Iterable[Source]) -> list[Source]:
    # macOS stores names decomposed, so the same folder would sort differently there.
    return sorted(sources, key=lambda s: (unicodedata.normalize("NFC", s.name), s.name))


def _in_folder(root: str, prefix: str) -> Iterator[Source | None]:
    files = []
    visited = set()
    top = os.path.realpath(root)
    pending = deque([(top, prefix)])
    while pending:
        folder, inside = pending.popleft()
        if folder in visited:
            continue
        visited.add(folder)
        with os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                if _is_hidden(entry.name):
                    yield None
                elif os.path.isdir(entry):
                    place = os.path.realpath(entry), f"{inside}{entry.name}/"
                    if not entry.is_symlink():
                        pending.appendleft(place)  # A folder's own name wins over a link's.
                    elif not Path(top).is_relative_to(place[0]):  # A link upwards is a loop.
                        pending.append(place)
                elif os.path.isfile(entry):
                    files.append(Source(inside + entry.name, entry.path))
                elif not os.path.exists(entry) and Source(entry.name, entry.path).is_image():
                    files.append(Source(inside + entry.name, entry.path))  # A broken link is bad.
                else:
                    yield None
    yield from _in_order(files)


def _in_zip(root: str, prefix: str) -> Iterator[Source | None]:
    path = os.path.realpath(root)
    try:
        members = open_zip(path).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise SRDataError(
            f"{root} is not a readable zip ({error}). If its download was cut short, get it again."
        ) from error
    files = []
    for number, member in enumerate(members):
        name = member.filename
        if not member.flag_bits & 0x800:  # Unflagged names are the bytes of the maker's system.
            name = member.orig_filename.encode("cp437").decode("utf-8", "surrogateescape")
        name = name.replace("\\", "/")
        if name.endswith("/"):
            continue
        if _is_hidden(name):
            yield None
        else:
            files.append(Source(prefix + name, path, number))
    yield from _in_order(files)


def _in_set(named: Named, prefix: str) -> Iterator[Source | None]:
    """Only the published files count, whatever else has been put beside them."""
    copy = whole_copy(named.name)
    if copy.archive:
        sources = list(filter(None, _in_zip(str(copy.archive), prefix)))
    else:
        paths = (copy.folder / file.name for file in copy.files)
        sources = _in_order(_on_disk(prefix + path.name, str(path)) for path in paths)
    if not named.image:
        yield from sources
        return
    by_name = {os.path.basename(source.name): source for source in sources}
    if named.image not in by_name:
        raise SRDataError(
            f"The set {named.name} has no image {named.image}. It has {few(list(by_name), 14)}."
        )
    yield replace(by_name[named.image], name=named.image)


def _in_list(root: str) -> Iterator[Candidate]:
    rows = read_list(root)
    entries = [listed for row in rows for listed in row]
    if entries and not any(os.path.exists(path) for _, path in entries):
        raise SRDataError(
            f"{root} was read as a list of paths, but none of them exists (the first is "
            f"{entries[0][0][:200]!r}). Give one path a line, or an HR and an LR path. If they "
            "are relative, put the list in the folder that they start from, or run srdata there."
        )
    if len(entries) > len(rows):
        yield from _listed_pairs(root, rows)
        return
    for entry, path in entries:
        name = _listed_name(entry)
        if os.path.isdir(path):
            yield from _in_folder(path, f"{name}/" if name else "")
        elif _is_hidden(os.path.basename(path)) or (
            os.path.exists(path) and not os.path.isfile(path)
        ):
            yield None
        else:
            yield _on_disk(name, path)


def _listed_name(entry: str) -> str:
    return os.path.basename(entry) if os.path.isabs(entry) else Path(entry).as_posix()


def _listed_pairs(root: str, rows: list[tuple[Listed, ...]]) -> Iterator[Candidate]:
    for row in rows:
        if len(row) != 2 or any(os.path.isdir(path) for _, path in row):
            raise SRDataError(
                f"{root} lists pairs, but the line with {row[0].entry[:200]!r} is not two image "
                "files. Give an HR and an LR image on every line."
            )
        first, second = (_on_disk(_listed_name(entry), path) for entry, path in row)
        yield first, second
