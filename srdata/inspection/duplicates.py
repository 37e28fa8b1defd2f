"""Finding the picture that each image is a copy of, with a bounded amount of work for each."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from srdata.base.parallel import Progress
from srdata.pixels.alignment import laplacian
from srdata.pixels.grid import orient
from srdata.pixels.levels import Array, to_depth, white_of
from srdata.store.schema import encode, sha256

_THUMBNAIL = 32  # The size at which a perceptual hash looks at a picture.
_UNIT = 32767  # Detail is kept in 16 bits, to halve its memory.
_FREQUENCIES = np.arange(12)
_COSINES = np.cos(np.outer(_FREQUENCIES, np.arange(_THUMBNAIL) + 0.5) * np.pi / _THUMBNAIL)
# Weigh up high frequencies, or the low ones, which hold most of the energy, would decide alone.
_WEIGHTS = np.hypot(_FREQUENCIES[:, None], _FREQUENCIES)
_TRIANGLE = np.triu_indices(len(_FREQUENCIES))

_MOST_BITS_APART = 16
# Images with close hashes are only candidates, since skies and gradients share hashes by chance.
# A copy's fine detail must also correlate this well with its original's.
_LEAST_SIMILARITY = 0.65
# With more originals than this, random projection trees choose which ones an image is compared to.
_MOST_COMPARED_IN_FULL = 1024
_TREES, _LEAF = 8, 128
#: The indices of some images, and of the originals that each of them is compared with.
_Comparison: TypeAlias = tuple[Array, Array]


@dataclass(frozen=True, slots=True)
class Fingerprint:
    name: str
    size: tuple[int, int]
    digest: str
    detail: Array  #: (30, 30) int16. See ``details``.
    hashes: Array  #: (8 orientations, 64 bits).
    descriptor: Array  #: A short unit vector that is the same in every orientation.


def fingerprint(name: str, pixels: Array, imagehash: Any) -> Fingerprint:
    digest = sha256([encode(pixels.shape), np.ascontiguousarray(pixels)])
    image = Image.fromarray(to_depth(pixels, white_of(pixels.dtype), np.uint8)).convert("L")
    thumbnail = np.asarray(image.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.LANCZOS))
    views = (Image.fromarray(orient(thumbnail, orientation).copy()) for orientation in range(8))
    hashes = np.array([imagehash.phash(view).hash.reshape(-1) for view in views])
    detail = np.rint(_fine_detail(thumbnail) * _UNIT).astype(np.int16)
    return Fingerprint(name, image.size, digest, detail, hashes, _descriptor(thumbnail))


def details(items: list[Fingerprint]) -> Array:
    """Return each one's fine detail as a unit vector, or zeros if it has next to none."""
    return np.array([item.detail for item in items], np.float32) / _UNIT


def _descriptor(thumbnail: Array) -> Array:
    # A flip changes only the signs of a cosine transform, and a quarter turn also transposes it.
    strengths = np.abs(_COSINES @ thumbnail @ _COSINES.T) * _WEIGHTS
    descriptor = (strengths + strengths.T)[_TRIANGLE]
    return np.asarray(descriptor / max(float(np.linalg.norm(descriptor)), 1), np.float32)


def _fine_detail(thumbnail: Array) -> Array:
    fine = -laplacian(thumbnail.astype(np.float32))
    # The root keeps one strong edge, such as a shared frame or horizon, from outweighing the rest.
    fine = np.sign(fine) * np.sqrt(np.maximum(np.abs(fine) - 2, 0))
    fine -= fine.mean(axis=0, keepdims=True)
    fine -= fine.mean(axis=1, keepdims=True)
    length = np.linalg.norm(fine)
    return np.asarray(fine / length if length > 3 else np.zeros_like(fine))


class BestMatch(NamedTuple):
    original: int
    orientation: int
    similarity: float


def best_matches(
    images: list[Fingerprint], originals: list[Fingerprint] | None, progress: Progress | None
) -> dict[int, BestMatch]:
    """Map the place of each image that is a copy to its best match, in the order of the images.

    Without ``originals``, each image is matched among those before it.
    """
    earlier_only = originals is None
    originals = images if originals is None else originals
    if not images or not originals:
        return {}
    rounds = _rounds(images, originals, earlier_only)
    best: dict[int, BestMatch] = {}
    visits = 0
    for comparisons in rounds:
        for rows, columns in comparisons:
            allowed = columns < (rows[:, None] if earlier_only else len(originals))
            ours, theirs = [images[i] for i in rows], [originals[i] for i in columns]
            for row, column, similarity, orientation in _compare(ours, theirs, allowed):
                place = int(rows[row])
                if place not in best or similarity > best[place].similarity:
                    best[place] = BestMatch(int(columns[column]), orientation, similarity)
            visits += len(rows)
            if progress:
                progress(visits // len(rounds), len(images))
    return dict(sorted(best.items()))


def _rounds(
    images: list[Fingerprint], originals: list[Fingerprint], earlier_only: bool
) -> list[Iterator[_Comparison]]:
    """Choose which images are compared with which originals. Each round visits every image once."""
    rows, columns = np.arange(len(images)), np.arange(len(originals))
    if len(originals) <= _MOST_COMPARED_IN_FULL:
        return [_in_chunks(rows, columns)]
    ours, theirs = (np.array([item.descriptor for item in side]) for side in (images, originals))
    rounds = [
        _tree_leaves(ours, theirs, rows, columns, np.random.default_rng(seed))
        for seed in range(_TREES)
    ]
    # Also compare neighbours in the list, or a video's frames would fall into several groups.
    return [*rounds, _neighbours(rows)] if earlier_only else rounds


def _in_chunks(rows: Array, columns: Array) -> Iterator[_Comparison]:
    for start in range(0, len(rows), 2 * _LEAF):
        yield rows[start : start + 2 * _LEAF], columns


def _neighbours(rows: Array) -> Iterator[_Comparison]:
    for start in range(0, len(rows), _LEAF):
        yield rows[start : start + _LEAF], rows[max(start - _LEAF, 0) : start + _LEAF]


def _tree_leaves(
    ours: Array, theirs: Array, rows: Array, columns: Array, rng: np.random.Generator
) -> Iterator[_Comparison]:
    """Halve the originals along random directions, and send each image to its side.

    Halving by rank keeps a leaf small however alike they are, which buckets of hashes would not.
    """
    if len(columns) <= _LEAF or not len(rows):
        yield from _in_chunks(rows, columns)
        return
    direction = rng.standard_normal(theirs.shape[1], np.float32)
    positions = theirs[columns] @ direction
    order, half = np.argsort(positions), len(columns) // 2
    below = ours[rows] @ direction < positions[order[half - 1 : half + 1]].mean()
    yield from _tree_leaves(ours, theirs, rows[below], columns[order[:half]], rng)
    yield from _tree_leaves(ours, theirs, rows[~below], columns[order[half:]], rng)


def _compare(
    images: list[Fingerprint], originals: list[Fingerprint], allowed: Array
) -> Iterator[tuple[int, int, float, int]]:
    """Yield (image, original, similarity, orientation) for the best match in each orientation."""
    ours = np.array([item.hashes[0] for item in images], np.float32) * 2 - 1
    theirs = np.array([item.hashes for item in originals], np.float32) * 2 - 1
    # For bits of +1 and -1, a dot product is 64 less twice the Hamming distance.
    candidates = (ours @ theirs.transpose(1, 2, 0) >= 64 - 2 * _MOST_BITS_APART) & allowed
    rows, columns = (np.flatnonzero(candidates.any(axis=(0, axis))) for axis in (2, 1))
    if not len(rows):
        return
    our_detail = details([images[i] for i in rows]).reshape(len(rows), -1)
    their_detail = details([originals[i] for i in columns])
    for orientation in np.flatnonzero(candidates.any(axis=(1, 2))).tolist():
        scores = our_detail @ orient(their_detail, orientation).reshape(len(columns), -1).T
        scores *= candidates[orientation][rows][:, columns]
        best, similarity = scores.argmax(axis=1), scores.max(axis=1)
        alike = similarity >= _LEAST_SIMILARITY
        found = rows[alike].tolist(), columns[best[alike]].tolist(), similarity[alike].tolist()
        yield from zip(*found, repeat(orientation))
