"""Turning folders, archives, images, lists and sets into sources, in one order everywhere."""

import os
import unicodedata
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from srdata.base.messages import count, few, lookalike_at
from srdata.base.validation import Paths, as_paths
from srdata.downloads.cache import Named, as_published, named_set, whole_copy
from srdata.errors import SRDataError
from srdata.formats.archives import LMDB_FILE, is_archive, open_archive, without_ending
from srdata.formats.registry import (
    conversion_for,
    has_array_suffix,
    has_unread_suffix,
    has_video_suffix,
    is_picture,
)
from srdata.formats.source import Source, split_name
from srdata.sources.clips import unique_names
from srdata.sources.lists import Listed, read_list

#: A file, two from one line of a list, or None for something that is passed over.
Candidate: TypeAlias = Source | tuple[Source, Source] | None


def _lookalike_hint(root: str) -> str:
    """Return a sentence about a file in ``root`` that is mistaken for an image, such as a .mat."""
    if not os.path.isdir(root):
        return ""
    for source in islice(_in_folder(root, ""), 100):
        if source and (mistaken := lookalike_at(source.path)):
            return f" {source.name} {mistaken}"
    return ""


def candidates(root: str, prefix: str) -> Iterator[Candidate]:
    """Yield each file under ``root``, with None for one that is hidden or not a plain file."""
    try:
        if os.path.isfile(os.path.join(root, LMDB_FILE)):
            yield from _in_archive(os.path.join(root, LMDB_FILE), prefix)
        elif os.path.isdir(root):
            yield from _in_folder(root, prefix)
        elif named := named_set(root):
            yield from _in_set(named, prefix)
        elif not os.path.exists(root):
            raise SRDataError(
                f"{root} does not exist. Check the spelling; the current folder is {os.getcwd()}."
            )
        elif not os.path.isfile(root):
            raise SRDataError(f"{root} is a pipe or a device. Save it as a file first.")
        elif _is_one_image(root):
            yield _on_disk(os.path.basename(root), root)
        elif mistaken := lookalike_at(root):
            raise SRDataError(f"{root} {mistaken}")
        elif is_archive(root):
            yield from _in_archive(root, prefix)
        else:
            yield from _in_list(root)
    except OSError as error:
        raise SRDataError(
            f"Cannot read {error.filename or root}: {error.strerror or error}. "
            "Fix its permissions or move it away."
        ) from error


def _is_one_image(path: str) -> bool:
    """A tar starts with its first member's name, which may look like any signature."""
    if without_ending(path) != path:
        return False
    return has_array_suffix(path) or has_unread_suffix(path) or is_picture(Source(path, path))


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
                        # Visit it before any link to it, so that its files get its own name.
                        pending.appendleft(place)
                    elif not Path(top).is_relative_to(place[0]):  # A link upwards is a loop.
                        pending.append(place)
                elif os.path.isfile(entry):
                    files.append(Source(inside + entry.name, entry.path))
                elif not os.path.exists(entry) and is_picture(Source(entry.name, entry.path)):
                    # A broken link to an image is kept, to be reported as a bad file.
                    files.append(Source(inside + entry.name, entry.path))
                else:
                    yield None
    yield from _in_order(files)


def _in_archive(root: str, prefix: str) -> Iterator[Source | None]:
    # Only the folder's links are followed, since an archive's own name may say what it is.
    path, files = _on_disk(root, root).path, []
    for number, member in enumerate(open_archive(path).members):
        if _is_hidden(member.name):
            yield None
        else:
            files.append(Source(prefix + member.name, path, number))
    yield from _in_order(files)


def _in_set(named: Named, prefix: str) -> Iterator[Source | None]:
    """Yield the published files of a downloaded set, and none that were put beside them."""
    copy = whole_copy(named.name)
    if copy.archive:
        sources = list(filter(None, _in_archive(str(copy.archive), prefix)))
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


@dataclass
class FoundSources:
    """The images, a count of what else was there, and anything that deserves a warning."""

    sources: list[Source] = field(default_factory=list)
    passed_over: int = 0
    warnings: list[str] = field(default_factory=list)
    #: Which of the given paths each source came from. Empty if only one was given.
    root_of: dict[Source, int] = field(default_factory=dict)
    #: For a list of pairs, the other image on each source's line.
    partners: dict[Source, Source] = field(default_factory=dict)

    def by_root(self) -> list[list[Source]]:
        groups = defaultdict(list)
        for source in self.sources:
            groups[self.root_of.get(source)].append(source)
        return list(groups.values())


def sample_images(split: str) -> Path:
    """Return the folder of bundled photographs for ``split``, "train" or "eval"."""
    package = Path(__file__).parents[1]
    installed = package / "sample_images" / split
    return installed if installed.is_dir() else package.parent / "sample_images" / split


def short_name(path: str) -> str:
    """Return what to call a set of images: its folder's name, or its file's without the ending."""
    path = as_published(path)
    name = Path(os.path.abspath(path)).name
    is_whole = without_ending(name) != name or os.path.isdir(path)
    return without_ending(name) if is_whole else split_name(name)[0]


def find_sources(
    paths: Paths, *, pairs: bool = False, arrays: bool = False, videos: bool = False
) -> FoundSources:
    """Return the images in ``paths``. Each path must hold at least one.

    A list of pairs is refused, unless the caller takes ``pairs``. Arrays beside other images may
    be labels or masks, so there they count only if the caller asks for ``arrays``. So it is with
    ``videos``.
    """
    roots = [as_published(path) for path in as_paths(paths, "The images")]
    found = FoundSources()
    seen: set[tuple[str, int | None]] = set()
    unread: list[str] = []
    repeated: list[str] = []
    numbers: list[int] = []
    partners: dict[int, Source] = {}
    for number, root in enumerate(roots):
        before = len(found.sources) + len(repeated)
        prefix = f"{Path(os.path.abspath(root)).name}/" if len(roots) > 1 else ""
        for source in _with_non_images_as_none(list(candidates(root, prefix)), arrays, videos):
            if isinstance(source, tuple):  # One HR image may be listed with several LR images.
                if not pairs:
                    raise SRDataError(f"{root} lists pairs. Here, give one folder or column of it.")
                partners[len(found.sources)] = source[1]
                found.sources.append(source[0])
                numbers.append(number)
            elif source is not None and has_unread_suffix(source.name):
                unread.append(source.name)
                found.passed_over += 1
            elif source is None:
                found.passed_over += 1
            elif (source.path, source.member) in seen:
                repeated.append(source.name)
            else:
                seen.add((source.path, source.member))
                found.sources.append(source)
                numbers.append(number)
        if len(found.sources) + len(repeated) == before:
            hint = _lookalike_hint(root)
            if unread:
                hint = (
                    f" srdata does not read {few(unread)}: convert to {conversion_for(unread[0])}."
                )
            raise SRDataError(
                f"No images found in {root} ({count(found.passed_over, 'other file')} passed "
                f"over). Give a folder, zip or list that holds images such as PNG or JPEG.{hint}"
            )
    if unread:
        found.warnings.append(
            f"Passed over {few(unread)}: srdata does not read this format. Convert to "
            f"{conversion_for(unread[0])}."
        )
    if repeated:
        found.warnings.append(f"Given more than once and used once: {few(repeated)}.")
    found.sources = uniquely_named(found.sources, numbers if videos and len(roots) > 1 else ())
    found.partners = {found.sources[place]: partner for place, partner in partners.items()}
    if len(roots) > 1:
        found.root_of = dict(zip(found.sources, numbers, strict=True))
    return found


def _with_non_images_as_none(files: list[Candidate], arrays: bool, videos: bool) -> list[Candidate]:
    """Replace each file that is not an image by None.

    A missing file stays, to be reported, as does an image in a format that srdata does not read.
    Arrays and videos stay if they are asked for, or if there are no other images.
    """

    def kept(file: Source) -> bool:
        unread = has_unread_suffix(file.name)
        return unread or not os.path.exists(file.path) or is_picture(file)

    images = [None if isinstance(file, Source) and not kept(file) else file for file in files]
    if not any(images):
        arrays, videos = True, videos or not any(_is_array(file) for file in files)
    return [
        file if (arrays and _is_array(file)) or (videos and _is_video(file)) else image
        for file, image in zip(files, images, strict=True)
    ]


def _is_array(file: Candidate) -> bool:
    return isinstance(file, Source) and has_array_suffix(file.name) and not _is_video(file)


def _is_video(file: Candidate) -> bool:
    return isinstance(file, Source) and has_video_suffix(file.name)


def uniquely_named(sources: list[Source], roots: Sequence[int] = ()) -> list[Source]:
    """Return the sources, with repeats of a name numbered. See ``unique_names``."""
    names = unique_names([source.name for source in sources], roots)
    return [
        source if name == source.name else replace(source, name=name)
        for source, name in zip(sources, names, strict=True)
    ]
