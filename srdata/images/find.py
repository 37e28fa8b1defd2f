"""Turning folders, zips, images and lists into sources, in one order on every system."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from srdata.base.messages import count, few
from srdata.base.validation import Paths, as_paths
from srdata.downloads.naming import as_published
from srdata.errors import SRDataError
from srdata.images.names import split_name
from srdata.images.roots import Candidate, candidates, first_lookalike
from srdata.images.source import UNREAD_SUFFIXES, Source


@dataclass
class Found:
    """The images, a count of what else was there, and anything that deserves a warning."""

    sources: list[Source] = field(default_factory=list)
    passed_over: int = 0
    warnings: list[str] = field(default_factory=list)
    root_of: dict[Source, int] = field(default_factory=dict)  #: Empty if there is one root.
    partners: dict[Source, Source] = field(default_factory=dict)  #: From a list of pairs.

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
    return (
        Path(os.path.abspath(path)).name if os.path.isdir(path) else split_name(Path(path).name)[0]
    )


def find_sources(paths: Paths, *, pairs: bool = False, arrays: bool = False) -> Found:
    """Return the images in ``paths``. Each path must hold at least one.

    A list of pairs is refused, unless the caller takes ``pairs``. Arrays beside other images may
    be labels or masks, so there they count only if the caller asks for ``arrays``.
    """
    roots = [as_published(path) for path in as_paths(paths, "The images")]
    found = Found()
    seen: set[tuple[str, int | None]] = set()
    unread: list[str] = []
    repeated: list[str] = []
    numbers: list[int] = []
    partners: dict[int, Source] = {}
    for number, root in enumerate(roots):
        before = len(found.sources) + len(repeated)
        prefix = f"{Path(os.path.abspath(root)).name}/" if len(roots) > 1 else ""
        for source in _with_non_images_as_none(list(candidates(root, prefix)), arrays):
            if isinstance(source, tuple):  # One HR image may be listed with several LR images.
                if not pairs:
                    raise SRDataError(f"{root} lists pairs. Here, give one folder or column of it.")
                partners[len(found.sources)] = source[1]
                found.sources.append(source[0])
                numbers.append(number)
            elif source is not None and UNREAD_SUFFIXES.search(source.name):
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
            hint = f" srdata does not read {few(unread)}: convert to PNG." if unread else ""
            hint = hint or first_lookalike(root)
            raise SRDataError(
                f"No images found in {root} ({count(found.passed_over, 'other file')} passed "
                f"over). Give a folder, zip or list that holds images such as PNG or JPEG.{hint}"
            )
    if unread:
        found.warnings.append(
            f"Passed over {few(unread)}: srdata does not read this format. Convert to PNG or TIFF."
        )
    if repeated:
        found.warnings.append(f"Given more than once and used once: {few(repeated)}.")
    found.sources = list(uniquely_named(found.sources))
    found.partners = {found.sources[place]: partner for place, partner in partners.items()}
    if len(roots) > 1:
        found.root_of = dict(zip(found.sources, numbers, strict=True))
    return found


def _with_non_images_as_none(files: list[Candidate], arrays: bool) -> list[Candidate]:
    """A missing file stays, to be reported, as does one of a format that is not read."""

    def kept(file: Source) -> bool:
        unread = UNREAD_SUFFIXES.search(file.name) is not None
        return unread or not os.path.exists(file.path) or file.is_image()

    images = [None if isinstance(file, Source) and not kept(file) else file for file in files]
    if any(images) and not arrays:
        return images
    return [
        file if isinstance(file, Source) and file.is_array() else image
        for file, image in zip(files, images, strict=True)
    ]


def uniquely_named(sources: list[Source]) -> Iterator[Source]:
    uses: Counter[str] = Counter()
    for source in sources:
        name = source.name
        while name in uses:
            uses[source.name] += 1
            stem, suffix = split_name(source.name)
            name = f"{stem}~{uses[source.name]}{suffix}"
        uses[name] = 1
        yield source if name == source.name else replace(source, name=name)
