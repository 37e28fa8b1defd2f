"""Finding unreadable, small and flawed images, duplicates, and copies of test images."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from srdata.base.extras import import_extra
from srdata.base.messages import count, warn
from srdata.base.parallel import Progress, ordered_map, usable_cores
from srdata.base.validation import PathLike, Paths, as_paths, whole_number
from srdata.formats.options import (
    ReadKeywords,
    ReadOptions,
    require_keywords,
)
from srdata.formats.read import BadSource, Decoder
from srdata.formats.source import Source
from srdata.inspection.artifacts import Artifacts, find_artifacts
from srdata.inspection.blur import is_blurry
from srdata.inspection.duplicates import Fingerprint, best_matches, fingerprint
from srdata.pixels.alignment import to_grey_or_rgb
from srdata.sources.find import FoundSources, find_sources
from srdata.sources.lists import require_listable, write_list
from srdata.sources.ranges import settle_ranges
from srdata.sources.warnings import summarise_notes

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Copies of test sets are often cropped to a multiple of their scales, so such crops are sought too.
_TRIMS = (1, 4, 12)
# In the order in which ``orient`` numbers them.
_ORIENTATIONS = (
    "",
    "rotated 90",
    "rotated 180",
    "rotated 270",
    "flipped",
    "rotated 90 and flipped",
    "rotated 180 and flipped",
    "rotated 270 and flipped",
)


@dataclass(frozen=True)
class Leak:
    """``image`` is a copy of the test image ``against``. ``similarity`` runs up to 1."""

    image: str
    against: str
    how: str
    similarity: float


@dataclass(frozen=True)
class Audited:
    """``ok`` is False if there is a leak or an unreadable file. Duplicates come in groups.

    ``enlarged`` names the images that were made from smaller ones, ``blocky`` those that show
    JPEG's blocks, and ``blurry`` those that are out of focus or shaken. ``kept`` names the images
    that have no finding, with only the largest of each group of copies.
    """

    ok: bool
    images: int
    unreadable: list[dict[str, str]]
    too_small: list[str]
    exact_duplicates: list[list[str]]
    near_duplicates: list[list[str]]
    leaks: list[Leak]
    enlarged: list[str] = field(default_factory=list)
    blocky: list[str] = field(default_factory=list)
    blurry: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lists = {name: found for name, found in vars(self).items() if isinstance(found, list)}
        del lists["kept"]
        findings = [f", {name}: {len(found):,}" for name, found in lists.items() if found]
        verdict = "ok" if self.ok else "not ok"
        return f"<Audited {count(self.images, 'image')}: {verdict}{''.join(findings)}>"


def audit(
    images_dir: Paths,
    *,
    against: Paths | None = None,
    min_size: int = 33,
    keep: PathLike | None = None,
    force: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
    color: str | None = None,
    **options: Unpack[ReadKeywords],
) -> Audited:
    """Find bad, enlarged, blocky and blurry images, duplicates, and copies of test images.

    It needs the ``audit`` extra. Copies are found when resized, recompressed, turned by quarter
    turns or flipped. Tilts and crops of more than a few pixels are not.

    Args:
        images_dir: The training images, in any form that ``prepare`` takes.
        against: Test images, whose copies among the training images are leaks.
        min_size: Report images with a side shorter than this.
        keep: Write a list of the ``kept`` images to this file, which ``prepare`` takes.
        force: Replace a file there that is not an earlier list, or that has been edited.
        jobs: The number of threads. By default, one for each usable core.
        progress: Called as ``progress(done, total)``, in images. It starts again for each step:
            reading, finding leaks and finding duplicates.
        color: "bands" compares all the bands of scientific images, by their mean.
        **options: How images are read, with the keywords of ``prepare`` from ``white_level`` on,
            such as ``range``, ``bands`` and ``nodata``.

    Returns:
        A list of images for each kind of finding, and ``ok``.

    Examples:
        >>> import shutil, srdata
        >>> _ = srdata.export(srdata.prepare(preset="edsr", eval=True).path, "test", to="images")
        >>> _ = shutil.copytree("test/HR", "train")
        >>> result = srdata.audit("train", against="test/HR")
        >>> result.ok, len(result.leaks)
        (False, 2)
    """
    imagehash = import_extra("imagehash", "audit", "srdata audit")
    min_size, threads = whole_number("--min-size", min_size, 1), usable_cores(jobs)
    require_keywords(options, ReadKeywords, "audit")
    decoder = Decoder(ReadOptions.parse(options, color))
    found = _every_frame(images_dir, decoder)
    if keep is not None:
        keep = Path(keep).expanduser()
        require_listable(keep, found.sources, force)
    sources, warnings = list(found.sources), found.warnings
    for root in as_paths(against, "--against") if against else ():
        more = _every_frame(root, decoder)
        path = root.replace(os.sep, "/")
        inside = "" if more.sources[0].name == path.rsplit("/")[-1] else path.rstrip("/") + "/"
        sources += [replace(s, name=inside + s.name) for s in more.sources]
        warnings += more.warnings
    settled = settle_ranges(decoder.options, sources, False, for_a_network=False, threads=threads)
    decoder, notes = Decoder(settled.options), list[tuple[str, str]]()
    warnings += settled.warnings
    artifacts: dict[Source, Artifacts] = {}
    blurry, coloured = set[Source](), set[Source]()
    train_sources = set(found.sources)
    test_sources = set(sources[len(found.sources) :])

    def examine(source: Source) -> list[Fingerprint] | BadSource:
        try:
            image = decoder.read(source)
        except BadSource as error:
            return BadSource(*error.args)  # Without the traceback, which holds the file's bytes.
        notes.extend((source.name, note) for note in image.notes)
        pixels = to_grey_or_rgb(image.flattened().pixels)
        if source in train_sources:
            artifacts[source] = find_artifacts(pixels)
            if not artifacts[source].enlarged and is_blurry(pixels):
                blurry.add(source)
            if pixels.ndim == 3 and np.ptp(pixels[::8, ::8], axis=2).any():
                coloured.add(source)
        height, width = pixels.shape[:2]
        steps = _TRIMS if source in test_sources else (1,)
        sizes = dict.fromkeys((height - height % step, width - width % step) for step in steps)
        return [fingerprint(source.name, pixels[:h, :w], imagehash) for h, w in sizes if h * w]

    results = []
    for result in ordered_map(examine, sources, threads, partial(_pixel_count, decoder)):
        results.append(result)
        if progress:
            progress(len(results), len(sources))
    for message in warnings + summarise_notes(sorted(set(notes))):
        warn(message)
    train, test = (
        [item for result in half if isinstance(result, list) for item in result]
        for half in (results[: len(found.sources)], results[len(found.sources) :])
    )
    bad = [{"name": r.args[0], "cause": r.args[1]} for r in results if isinstance(r, BadSource)]
    identical = defaultdict(list)
    for item in train:
        identical[item.digest].append(item)
    leaks = _leaks(train, test, progress)
    audited = Audited(
        ok=not bad and not leaks,
        images=len(found.sources),
        unreadable=bad,
        too_small=[item.name for item in train if min(item.size) < min_size],
        exact_duplicates=[[i.name for i in same] for same in identical.values() if len(same) > 1],
        near_duplicates=_near_groups([same[0] for same in identical.values()], progress),
        leaks=leaks,
        enlarged=[s.name for s in found.sources if s in artifacts and artifacts[s].enlarged],
        blocky=[s.name for s in found.sources if s in artifacts and artifacts[s].blocky],
        blurry=[s.name for s in found.sources if s in blurry],
    )
    sizes = {item.name: item.size for item in train}
    kept = _kept(audited, sizes, found.sources, artifacts, coloured)
    if keep is not None:
        write_list(keep, kept)
    return replace(audited, kept=[source.name for source in kept])


def _kept(
    found: Audited,
    sizes: dict[str, tuple[int, int]],
    sources: list[Source],
    artifacts: dict[Source, Artifacts],
    coloured: set[Source],
) -> list[Source]:
    """``sizes`` has each image that could be read. A copy of a leak is a leak too."""
    first_copy = {name: group[0] for group in found.exact_duplicates for name in group}
    first_alike = {name: group[0] for group in found.near_duplicates for name in group}
    groups = defaultdict(list)
    for source in sources:
        name = first_copy.get(source.name, source.name)
        groups[first_alike.get(name, name)].append(source)
    leaked = {leak.image for leak in found.leaks}
    sound = set(sizes).difference(found.too_small, found.enlarged, found.blocky, found.blurry)

    def worth(source: Source) -> tuple[int, bool, float]:
        return math.prod(sizes[source.name]), source in coloured, -artifacts[source].blocking

    chosen = {
        max((source for source in group if source.name in sound), key=worth, default=None)
        for group in groups.values()
        if leaked.isdisjoint(source.name for source in group)
    }
    return [source for source in sources if source in chosen]


def _every_frame(paths: Paths, decoder: Decoder) -> FoundSources:
    found = find_sources(paths, arrays=decoder.options.measuring)
    return replace(found, sources=[each for file in found.sources for each in decoder.frames(file)])


def _pixel_count(decoder: Decoder, source: Source) -> int:
    try:
        header = decoder.header(source)
    except BadSource:  # Decoding it fails in the same way, and that is reported.
        return 0
    return header.width * header.height


def _near_groups(items: list[Fingerprint], progress: Progress | None) -> list[list[str]]:
    first_of_group: dict[int, int] = {}
    groups: dict[int, list[str]] = {}
    for image, (original, _, _) in best_matches(items, None, progress).items():
        first_of_group[image] = first = first_of_group.get(original, original)
        groups.setdefault(first, [items[first].name]).append(items[image].name)
    return list(groups.values())


def _leaks(
    train: list[Fingerprint], test: list[Fingerprint], progress: Progress | None
) -> list[Leak]:
    by_digest = {item.digest: item for item in test}
    leaks = {
        place: Leak(item.name, by_digest[item.digest].name, "identical", 1.0)
        for place, item in enumerate(train)
        if item.digest in by_digest
    }
    for place, (original, orientation, similarity) in best_matches(train, test, progress).items():
        changes = []
        if sorted(train[place].size) != sorted(test[original].size):
            changes.append("resized")
        if orientation:
            changes.append(_ORIENTATIONS[orientation])
        how = ", ".join(changes) or "re-encoded"
        leak = Leak(train[place].name, test[original].name, how, round(similarity, 3))
        leaks.setdefault(place, leak)
    return [leaks[place] for place in sorted(leaks)]
