"""Finding the picture that each image is a copy of, with a bounded amount of work for each."""

from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple, TypeAlias

import numpy as np

from srdata.base.parallel import Progress
from srdata.inspection.fingerprint import Fingerprint, details
from srdata.pixels.grid import orient
from srdata.pixels.levels import Array

_MOST_BITS_APART = 16
# Hashes only nominate. Skies and gradients share them by chance; they do not share fine detail.
_LEAST_SIMILARITY = 0.65
_MOST_COMPARED_IN_FULL = 1024
_TREES, _LEAF = 8, 128

#: The places of some images, and of the originals that each of them is compared with.
_Cell: TypeAlias = tuple[Array, Array]


class Match(NamedTuple):
    original: int
    orientation: int
    similarity: float


def best_matches(
    images: list[Fingerprint], originals: list[Fingerprint] | None, progress: Progress | None
) -> dict[int, Match]:
    """Map the place of each image that is a copy to its best match, in the order of the images.

    Without ``originals``, each image is matched among those before it.
    """
    earlier_only = originals is None
    originals = images if originals is None else originals
    if not images or not originals:
        return {}
    rounds = _rounds(images, originals, earlier_only)
    best: dict[int, Match] = {}
    visits = 0
    for cells in rounds:
        for rows, columns in cells:
            allowed = columns < (rows[:, None] if earlier_only else len(originals))
            ours, theirs = [images[i] for i in rows], [originals[i] for i in columns]
            for row, column, similarity, way in _compare(ours, theirs, allowed):
                place = int(rows[row])
                if place not in best or similarity > best[place].similarity:
                    best[place] = Match(int(columns[column]), way, similarity)
            visits += len(rows)
            if progress:
                progress(visits // len(rounds), len(images))
    return dict(sorted(best.items()))


def _rounds(
    images: list[Fingerprint], originals: list[Fingerprint], earlier_only: bool
) -> list[Iterator[_Cell]]:
    """Choose what is compared. A round puts each image in one cell."""
    rows, columns = np.arange(len(images)), np.arange(len(originals))
    if len(originals) <= _MOST_COMPARED_IN_FULL:
        return [_in_parts(rows, columns)]
    ours, theirs = (np.array([item.outline for item in side]) for side in (images, originals))
    rounds = [
        _leaves(ours, theirs, rows, columns, np.random.default_rng(seed)) for seed in range(_TREES)
    ]
    # Trees alone would cut a clip into several groups.
    return [*rounds, _neighbours(rows)] if earlier_only else rounds


def _in_parts(rows: Array, columns: Array) -> Iterator[_Cell]:
    for start in range(0, len(rows), 2 * _LEAF):
        yield rows[start : start + 2 * _LEAF], columns


def _neighbours(rows: Array) -> Iterator[_Cell]:
    for start in range(0, len(rows), _LEAF):
        yield rows[start : start + _LEAF], rows[max(start - _LEAF, 0) : start + _LEAF]


def _leaves(
    ours: Array, theirs: Array, rows: Array, columns: Array, rng: np.random.Generator
) -> Iterator[_Cell]:
    """Halve the originals along random directions, and send each image to its side.

    Halving by rank keeps a leaf small however alike they are, which buckets of hashes would not.
    """
    if len(columns) <= _LEAF or not len(rows):
        yield from _in_parts(rows, columns)
        return
    direction = rng.standard_normal(theirs.shape[1], np.float32)
    positions = theirs[columns] @ direction
    order, half = np.argsort(positions), len(columns) // 2
    below = ours[rows] @ direction < positions[order[half - 1 : half + 1]].mean()
    yield from _leaves(ours, theirs, rows[below], columns[order[:half]], rng)
    yield from _leaves(ours, theirs, rows[~below], columns[order[half:]], rng)


def _compare(
    images: list[Fingerprint], originals: list[Fingerprint], allowed: Array
) -> Iterator[tuple[int, int, float, int]]:
    """Yield (image, original, similarity, orientation) for the best match in each orientation."""
    ours = np.array([item.hashes[0] for item in images], np.float32) * 2 - 1
    theirs = np.array([item.hashes for item in originals], np.float32) * 2 - 1
    # For bits of +1 and -1, a dot product is 64 less twice the Hamming distance.
    nominated = (ours @ theirs.transpose(1, 2, 0) >= 64 - 2 * _MOST_BITS_APART) & allowed
    rows, columns = (np.flatnonzero(nominated.any(axis=(0, axis))) for axis in (2, 1))
    if not len(rows):
        return
    our_detail = details([images[i] for i in rows]).reshape(len(rows), -1)
    their_detail = details([originals[i] for i in columns])
    for way in np.flatnonzero(nominated.any(axis=(1, 2))).tolist():
        scores = our_detail @ orient(their_detail, way).reshape(len(columns), -1).T
        scores *= nominated[way][rows][:, columns]
        best, similarity = scores.argmax(axis=1), scores.max(axis=1)
        alike = similarity >= _LEAST_SIMILARITY
        found = rows[alike].tolist(), columns[best[alike]].tolist(), similarity[alike].tolist()
        yield from zip(*found, repeat(way))
