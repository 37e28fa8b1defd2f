"""Finding unreadable and small images, duplicates, and copies of test images."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from srdata.base.extras import import_extra
from srdata.base.notices import warn
from srdata.base.options import Paths, as_paths, whole_number
from srdata.base.parallel import Progress, ordered_map, usable_cores
from srdata.images.decode import MAX_PIXELS, BadSource, Decoder
from srdata.images.find import find_sources
from srdata.images.reporting import summarise_notes
from srdata.images.source import Source
from srdata.pixels.grid import orient
from srdata.pixels.levels import Array, to_depth, white_of
from srdata.store.schema import encode, sha256

_THUMBNAIL = 32  # The size at which a perceptual hash looks at a picture.
_MOST_BITS_APART = 16
# Hashes only nominate. Skies and gradients share them by chance; they do not share fine detail.
_LEAST_SIMILARITY = 0.65
_TRIMS = (1, 4, 12)  # Test sets often go round cropped to a multiple of their scales.
_TURNS = ("", "rotated 90", "rotated 180", "rotated 270")
_ORIENTATIONS = (*_TURNS, *(f"{turn} and flipped".removeprefix(" and ") for turn in _TURNS))


@dataclass(frozen=True)
class Leak:
    """``image`` is a copy of the test image ``against``. ``similarity`` runs up to 1."""

    image: str
    against: str
    how: str
    similarity: float


@dataclass(frozen=True)
class Audited:
    """``ok`` is False if there is a leak or an unreadable file. Duplicates come in groups."""

    ok: bool
    images: int
    unreadable: list[dict[str, str]]
    too_small: list[str]
    exact_duplicates: list[list[str]]
    near_duplicates: list[list[str]]
    leaks: list[Leak]

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True, slots=True)
class _Print:
    name: str
    size: tuple[int, int]
    digest: str
    thumbnail: Array
    hashes: Array  #: (8 orientations, 64 bits).


def audit(
    images_dir: Paths,
    *,
    against: Paths | None = None,
    min_size: int = 33,
    white_level: float | None = None,
    max_pixels: int = MAX_PIXELS,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Audited:
    """Audit the training images in ``images_dir``, and look for copies of those in ``against``.

    Copies are found when resized, recompressed, turned by quarter turns or flipped. Tilts and
    crops of more than a few pixels are not. An image is too small if a side is under ``min_size``.
    """
    imagehash = import_extra("imagehash", "audit", "srdata audit")
    min_size, threads = whole_number("--min-size", min_size, 1), usable_cores(jobs)
    decoder, found = Decoder(white_level, max_pixels), find_sources(images_dir)
    sources, warnings = list(found.sources), found.warnings
    for root in as_paths(against, "--against") if against else ():
        more = find_sources(root)
        inside = "" if more.sources[0].name == root.rsplit("/")[-1] else root.rstrip("/") + "/"
        sources += [Source(inside + s.name, s.path, s.member) for s in more.sources]
        warnings += more.warnings
    notes: list[tuple[str, str]] = []

    test_sources = set(sources[len(found.sources) :])

    def examine(source: Source) -> list[_Print] | BadSource:
        try:
            picture = decoder.picture(source)
        except BadSource as error:
            return BadSource(*error.args)  # Without the traceback, which holds the file's bytes.
        notes.extend((source.name, note) for note in picture.notes)
        pixels = picture.on_white()
        height, width = pixels.shape[:2]
        steps = _TRIMS if source in test_sources else (1,)
        sizes = dict.fromkeys((height - height % step, width - width % step) for step in steps)
        return [_fingerprint(source.name, pixels[:h, :w], imagehash) for h, w in sizes if h * w]

    results = []
    for result in ordered_map(examine, sources, threads, partial(_pixel_count, decoder)):
        results.append(result)
        if progress:
            progress(len(results), len(sources))
    for message in warnings + summarise_notes(sorted(notes)):
        warn(message)
    train, test = (
        [item for result in half if isinstance(result, list) for item in result]
        for half in (results[: len(found.sources)], results[len(found.sources) :])
    )
    bad = [{"name": r.args[0], "cause": r.args[1]} for r in results if isinstance(r, BadSource)]
    identical = defaultdict(list)
    for item in train:
        identical[item.digest].append(item)
    leaks = _leaks(train, test)
    return Audited(
        ok=not bad and not leaks,
        images=len(found.sources),
        unreadable=bad,
        too_small=[item.name for item in train if min(item.size) < min_size],
        exact_duplicates=[[i.name for i in same] for same in identical.values() if len(same) > 1],
        near_duplicates=_near_groups([same[0] for same in identical.values()]),
        leaks=leaks,
    )


def _pixel_count(decoder: Decoder, source: Source) -> int:
    try:
        header = decoder.header(source)
    except BadSource:  # Decoding it fails in the same way, and that is reported.
        return 0
    return header.width * header.height


def _fingerprint(name: str, pixels: Array, imagehash: Any) -> _Print:
    digest = sha256([encode(pixels.shape), np.ascontiguousarray(pixels)])
    image = Image.fromarray(to_depth(pixels, white_of(pixels.dtype), np.uint8)).convert("L")
    thumbnail = np.asarray(image.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.LANCZOS))
    views = (Image.fromarray(orient(thumbnail, way).copy()) for way in range(8))
    hashes = np.array([imagehash.phash(view).hash.reshape(-1) for view in views])
    return _Print(name, image.size, digest, thumbnail, hashes)


def _detail(thumbnails: Array) -> Array:
    """Return each thumbnail's fine detail as a unit vector, or zeros if it has next to none."""
    t = thumbnails.astype(np.float32)
    fine = (
        4 * t[:, 1:-1, 1:-1] - t[:, :-2, 1:-1] - t[:, 2:, 1:-1] - t[:, 1:-1, :-2] - t[:, 1:-1, 2:]
    )
    # The root keeps one strong edge, such as a shared frame or horizon, from outweighing the rest.
    fine = np.sign(fine) * np.sqrt(np.maximum(np.abs(fine) - 2, 0))
    fine -= fine.mean(axis=1, keepdims=True)
    fine -= fine.mean(axis=2, keepdims=True)
    length = np.sqrt(np.square(fine).sum(axis=(1, 2), keepdims=True))
    return np.asarray(fine * (length > 3) / np.maximum(length, 3))


def _matches(
    images: list[_Print], originals: list[_Print], earlier_only: bool
) -> Iterator[tuple[int, int, int, float]]:
    """Yield (image, original, orientation, similarity) for each image's best match."""
    if not images or not originals:
        return
    signs = np.array([item.hashes for item in originals], np.int8) * 2 - 1
    thumbnails = np.array([item.thumbnail for item in originals])
    for start in range(0, len(images), 1024):
        block = images[start : start + 1024]
        ours = np.array([item.hashes[0] for item in block], np.float32) * 2 - 1
        detail = _detail(np.array([item.thumbnail for item in block]))
        best = np.zeros((len(block), 3))
        for first in range(0, start + len(block) if earlier_only else len(originals), 512):
            # For bits of +1 and -1, a dot product is 64 less twice the Hamming distance.
            agreement = ours @ signs[first : first + 512].reshape(-1, 64).astype(np.float32).T
            close = np.flatnonzero(agreement >= 64 - 2 * _MOST_BITS_APART)
            rows, columns = np.divmod(close, agreement.shape[1])
            others, ways = first + columns // 8, columns % 8
            wanted = others < start + rows if earlier_only else others >= 0
            for way in range(8):
                picked = np.flatnonzero(wanted & (ways == way))
                for at in (picked[i : i + 4096] for i in range(0, len(picked), 4096)):
                    theirs = _detail(orient(thumbnails[others[at]], way))
                    scores = np.einsum("nij,nij->n", detail[rows[at]], theirs)
                    order = np.argsort(scores)
                    order = order[scores[order] > best[rows[at][order], 0]]
                    found = np.column_stack([scores, others[at], ways[at]])
                    best[rows[at][order]] = found[order]  # The highest is assigned last.
        for row in np.flatnonzero(best[:, 0] >= _LEAST_SIMILARITY).tolist():
            yield start + row, int(best[row, 1]), int(best[row, 2]), float(best[row, 0])


def _near_groups(items: list[_Print]) -> list[list[str]]:
    leaders: dict[int, int] = {}
    groups: dict[int, list[str]] = {}
    for image, original, _, _ in _matches(items, items, earlier_only=True):
        leaders[image] = leader = leaders.get(original, original)
        groups.setdefault(leader, [items[leader].name]).append(items[image].name)
    return list(groups.values())


def _leaks(train: list[_Print], test: list[_Print]) -> list[Leak]:
    by_digest = {item.digest: item for item in test}
    leaks = {
        place: Leak(item.name, by_digest[item.digest].name, "identical", 1.0)
        for place, item in enumerate(train)
        if item.digest in by_digest
    }
    for place, original, way, similarity in _matches(train, test, earlier_only=False):
        resized = sorted(train[place].size) != sorted(test[original].size)
        how = ", ".join(filter(None, ["resized" * resized, _ORIENTATIONS[way]])) or "re-encoded"
        leak = Leak(train[place].name, test[original].name, how, round(similarity, 3))
        leaks.setdefault(place, leak)
    return [leaks[place] for place in sorted(leaks)]
