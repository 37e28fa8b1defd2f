"""The clips among a file's sources: the frames of each sample, and what a split keeps together."""

import re
from collections import Counter, defaultdict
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
_LEAST_LIKENESS = 0.6  # Thumbnails of unrelated photographs seldom correlate by over 0.4.


class Clips:
    """Finds them from the sources' names and sizes, and the cuts that a build has recorded."""

    def __init__(self, planes: StoredPlanes) -> None:
        self._planes = planes

    @cached_property
    def _names(self) -> list[str]:
        return [source["name"] for source in self._planes.sources]

    @cached_property
    def frames(self) -> list[Frame]:
        """Each source's place in its clip."""
        return frames_named(self._names)

    @cached_property
    def shots(self) -> list[Shot]:
        shapes, firsts = self._planes.table[:, _SHAPE], self._planes.first_rows.tolist()
        sizes = [shapes[start:end].tobytes() for start, end in pairwise(firsts)]
        cuts = [bool(source.get("starts_scene")) for source in self._planes.sources]
        return find_shots(self._names, sizes, cuts)

    def too_short(self, recipe: Recipe) -> list[str]:
        return too_short(self.shots, self._names, recipe.span)

    def groups(self, are_clips: bool) -> list[str]:
        """Return a key for each source, which is the same for those that a split keeps together.

        Numbered photographs look like frames by their names, so unless they ``are_clips``, their
        pictures must be alike too. Maps of one region always are, so measurements are left apart.
        """
        keys, firsts = self._pictures(), dict[str, str]()
        may_be_clips = not self._planes.recipe.reading.measuring
        for clip, places in self.shots if are_clips else self._runs():
            if are_clips or (may_be_clips and self._are_alike(places)):
                for place in places:
                    keys[place] = firsts.setdefault(without_tile(clip), keys[place])
        return keys

    def _pictures(self) -> list[str]:
        """Return each source's hash. The tiles of a picture overlap, so they share the first's."""
        hashes = [source["sha256"] for source in self._planes.sources]
        wholes, firsts = list(map(without_tile, self._names)), dict[str, str]()
        keys = [firsts.setdefault(*each) for each in zip(wholes, hashes, strict=True)]
        return keys if len(firsts) > 1 else hashes

    def _runs(self) -> list[Shot]:
        """Return the shots, with lone frames joined up: those of a video may skip numbers."""
        lengths, lone = Counter(frame.clip for frame in self.frames), defaultdict(list)
        for clip, (place, *rest) in self.shots:
            folder, _, base = self._names[place].rpartition("/")
            if not rest:
                pattern = f"{folder}/{re.sub('[0-9]+', '#', base)}"
                lone[clip if lengths[clip] > 1 else pattern].append(place)
        return [*self.shots, *map(Shot._make, lone.items())]

    def _are_alike(self, places: list[int]) -> bool:
        rows = self._planes.first_rows
        places = [place for place in places if rows[place] < rows[place + 1]]
        if len(places) < 2:  # The others are too small to have planes.
            return False
        tried = np.unique(np.linspace(0, len(places) - 2, _PAIRS_COMPARED).astype(np.int64))
        pairs = ([self._thumbnail(rows[source]) for source in places[at : at + 2]] for at in tried)
        return bool(np.median([first @ second for first, second in pairs]) > _LEAST_LIKENESS)

    def _thumbnail(self, row: int) -> Array:
        """Return it as a unit vector, less the mean of each row, since most skies are bright."""
        plane = self._planes.pair(row)[1]
        rows, columns = (
            np.arange(4 * _THUMBNAIL) * side // (4 * _THUMBNAIL) for side in plane.shape[1:]
        )
        picked = plane[:, rows[:, None], columns].mean(axis=0)
        small = picked.reshape(_THUMBNAIL, 4, _THUMBNAIL, 4).mean(axis=(1, 3))
        small -= small.mean(axis=1, keepdims=True)
        return np.asarray(small.ravel() / (np.linalg.norm(small) + 1e-6))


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
