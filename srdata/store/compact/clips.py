"""The clips among a file's sources: the frames of each sample, and what a split keeps together."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property
from itertools import pairwise

import numpy as np

from srdata.base.randomness import mix
from srdata.pixels.levels import Array
from srdata.recipes.recipe import Recipe
from srdata.sources.clips import Frame, Shot, find_shots, frames_named, too_short, without_tile
from srdata.store import schema
from srdata.store.compact.planes import StoredPlanes
from srdata.store.reader import Jitter

_SHAPE = [schema.SCALE, schema.FACTOR, schema.LR_HEIGHT, schema.LR_WIDTH]
_PAIRS_COMPARED, _THUMBNAIL = 7, 16
# One less a correlation. Thumbnails of unrelated photographs seldom differ by under 0.6.
_MOST_DIFFERENCE, _NEARLY_SAME = 0.4, 0.03
_LONG_RUN, _NEARER = 8, 0.6  # In such a run, neighbours differ by under this share of distant ones.
_LAST_NUMBER, _ANY_NUMBER = re.compile(r"\d+(?=[^\d/]*\Z)"), re.compile(r"\d+(?=[^/]*\Z)")


class Clips:
    """Finds them from the sources' names and sizes, and the cuts that a build has recorded."""

    def __init__(self, planes: StoredPlanes) -> None:
        self._planes = planes
        self._thumbnails: dict[int, Array] = {}  # Several runs compare the same pictures.

    @cached_property
    def _names(self) -> list[str]:
        return [source["name"] for source in self._planes.sources]

    @cached_property
    def frames(self) -> list[Frame]:
        """Each source's place in its clip."""
        return frames_named(self._names)

    @cached_property
    def _sizes(self) -> list[bytes]:
        shapes, firsts = self._planes.table[:, _SHAPE], self._planes.first_rows.tolist()
        return [shapes[start:end].tobytes() for start, end in pairwise(firsts)]

    @cached_property
    def shots(self) -> list[Shot]:
        cuts = [bool(source.get("starts_scene")) for source in self._planes.sources]
        return find_shots(self._names, self._sizes, cuts)

    def too_short(self, recipe: Recipe) -> list[str]:
        return too_short(self.shots, self._names, recipe.span)

    def groups(self, are_clips: bool) -> list[str]:
        """Return a key for each source, which is the same for those that a split keeps together.

        Numbered photographs look like frames by their names, so unless they ``are_clips``, their
        pictures must be alike too. Maps of one region always are, so measurements are left apart.
        """
        sources, names = self._planes.sources, self._names
        together = _same(map(without_tile, names))  # The tiles of a picture overlap.
        together = together if len(together) > 1 else []
        if are_clips:
            together += _same(without_tile(frame.clip) for frame in self.frames)
        elif not self._planes.recipe.reading.measuring:
            together += self._alike_runs()
        return [sources[first]["sha256"] for first in _firsts(len(sources), together)]

    def _alike_runs(self) -> list[list[int]]:
        """Return the runs of numbered pictures that are frames of a video, or views of a scene."""
        clips = {self.frames[run[0]].clip: run for run in _same(f.clip for f in self.frames)}
        runs = [places for clip, places in self.shots if self._are_alike(places, clips[clip])]
        # Frames may also skip numbers, or have a further one, such as a time.
        runs += [run for run in self._named_alike(_LAST_NUMBER) if self._are_alike(run, run)]
        found = {place for run in runs for place in run}
        rest = filter(found.isdisjoint, self._named_alike(_ANY_NUMBER))
        return runs + [run for run in rest if self._are_alike(run, run)]

    def _named_alike(self, number: re.Pattern[str]) -> list[list[int]]:
        """Group the sources of one size whose names differ only in such numbers."""
        forms = (number.sub("#", name) for name in self._names)
        return _same(zip(forms, self._sizes, strict=True))

    def _are_alike(self, places: list[int], among: list[int]) -> bool:
        """Neighbours must be alike, and more so than others ``among`` them. Any two X-rays are."""
        if len(places) < 2 or (near := self._difference(places, 1)) > _MOST_DIFFERENCE:
            return False
        if near < _NEARLY_SAME or len(among) < _LONG_RUN:
            return True
        return near < _NEARER * self._difference(among, len(among) // 2)

    def _difference(self, places: list[int], apart: int) -> float:
        """Return 1 less the usual correlation of the pictures that are so far ``apart``."""
        rows, last = self._planes.first_rows, len(places) - 1 - apart
        tried = np.unique(np.linspace(0, last, _PAIRS_COMPARED).astype(np.int64))
        pairs = [(places[at], places[at + apart]) for at in tried]
        likeness = [
            self._thumbnail(rows[a]) @ self._thumbnail(rows[b])
            for a, b in pairs
            if rows[a] < rows[a + 1] and rows[b] < rows[b + 1]  # Small sources have no planes.
        ]
        return 1 - float(np.median(likeness or 0))

    def _thumbnail(self, row: int) -> Array:
        """Return it as a unit vector, less the mean of each row, since most skies are bright."""
        if row in self._thumbnails:
            return self._thumbnails[row]
        plane = self._planes.pair(row)[1]
        rows, columns = (
            np.arange(4 * _THUMBNAIL) * side // (4 * _THUMBNAIL) for side in plane.shape[1:]
        )
        picked = plane[:, rows[:, None], columns].mean(axis=0)
        small = picked.reshape(_THUMBNAIL, 4, _THUMBNAIL, 4).mean(axis=(1, 3))
        small -= small.mean(axis=1, keepdims=True)
        self._thumbnails[row] = small.ravel() / (np.linalg.norm(small) + 1e-6)
        return self._thumbnails[row]


def _same(keys: Iterable[Hashable]) -> list[list[int]]:
    """Return the places of each distinct key."""
    places = defaultdict(list)
    for place, key in enumerate(keys):
        places[key].append(place)
    return list(places.values())


def _firsts(count: int, together: list[list[int]]) -> list[int]:
    """Return, for each place, the first of those that any chain of the lists joins it to."""
    parents = list(range(count))

    def root(place: int) -> int:
        while parents[place] != place:
            parents[place] = parents[parents[place]]
            place = parents[place]
        return place

    for places in together:
        first, *others = sorted(set(map(root, places)))
        for each in others:
            parents[each] = first
    return list(map(root, range(count)))


class Timeline:
    """The rows of ``planes`` that make up a sample, given that of its first frame."""

    def __init__(self, planes: StoredPlanes, clips: Clips, recipe: Recipe) -> None:
        self._first_rows, self._owners = planes.first_rows, planes.table[:, schema.SOURCE]
        self._reverses = recipe.reverse
        self._steps = np.arange(0, recipe.span, recipe.interval, dtype=np.int64)
        self._order = np.array([place for shot in clips.shots for place in shot.places], np.int64)
        self._ranks = np.argsort(self._order)
        left = [left for shot in clips.shots for left in range(len(shot.places), 0, -1)]
        #: Whether each row has enough frames after it for a sample to start there.
        self.starts = (np.array(left, np.int64)[self._ranks] >= recipe.span)[self._owners]

    def rows(self, firsts: Array, jitter: Jitter | None) -> Array:
        """Return (N, frames). The frames of a shot have one size, and so their rows are alike."""
        owners = self._owners[firsts]
        sources = self._order[self._ranks[owners][:, None] + self._steps]
        rows = self._first_rows[sources] + (firsts - self._first_rows[owners])[:, None]
        if not self._reverses or jitter is None:
            return np.asarray(rows)
        backwards = mix(jitter.bits.view(np.uint64)) % np.uint64(2) == 1
        return np.asarray(np.where(backwards[:, None], rows[:, ::-1], rows))
