"""Reading pairs from the planes of a compact file."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from srdata.base.validation import as_scale
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array, Units, to_float
from srdata.pixels.masks import repeated
from srdata.recipes.recipe import Recipe
from srdata.store import schema
from srdata.store.compact.clips import Clips, Timeline
from srdata.store.compact.gather import Gatherer
from srdata.store.compact.index import PatchIndex, Places
from srdata.store.compact.masks import bitmaps_of, cell_bits
from srdata.store.compact.planes import StoredPlanes
from srdata.store.reader import (
    ClipLocation,
    DegradedLocation,
    Extents,
    Jitter,
    Location,
    Pair,
    Reader,
    Run,
    Shape,
    common_shape,
)

_FIGURES = ("shift", "zoom", "turn", "color_change", "error")


class CompactReader(Reader):
    """Cuts ``planes`` into patches on the grid of ``recipe``. ``kept`` marks those to serve."""

    layout = "compact"
    recipe: Recipe
    planes: StoredPlanes

    def __init__(
        self, planes: StoredPlanes, recipe: Recipe, kept: Array | None, flat: bool = False
    ) -> None:
        """With no ``kept``, it is worked out. ``flat`` then serves what ``min_std`` drops."""
        self.planes, self.recipe, self.part = planes, recipe, planes.part
        self.path, self.files, self.identity = planes.file.path, [planes.file], planes.content_id
        self.whole_images = recipe.eval
        self.clips = Clips(planes)
        has_time = recipe.frames and not recipe.eval
        self._timeline = Timeline(planes, self.clips, recipe) if has_time else None
        serves = True if self._timeline is None else self._timeline.starts
        grid, orientations, holed = recipe.grid, recipe.orientations, planes.holed
        if kept is None or (self._timeline is not None and holed.any()):
            holed, kept = self._kept_cells(flat)
        bitmaps = bitmaps_of(recipe, holed)
        table, self.any_scale = planes.table, recipe.any_scale
        if recipe.any_scale:  # Its grid lies on HR.
            table, serves = table.copy(), serves & planes.of_first_scale
            table[:, [schema.LR_HEIGHT, schema.LR_WIDTH]] = table[:, schema.HR_HEIGHT :]
        self._index = PatchIndex(table, grid, orientations, kept, bitmaps, serves)
        if not self._index.marks_only_real_cells():
            raise planes.file.damaged("`kept` marks patches outside their planes")
        self._gather = Gatherer(planes.pixels, self._index, recipe.channels)
        shapes = [self.shapes(index) for index in range(len(self) if self.whole_images else 1)]
        self.lr_shape = common_shape([lr for lr, _ in shapes])
        self.hr_shape = common_shape([hr for _, hr in shapes])

    def _kept_cells(self, flat: bool) -> tuple[Array, Array]:
        """Return ``holed`` and ``kept``. A sample of a clip avoids the holes of all its frames."""
        planes, timeline, holed, parts = self.planes, self._timeline, self.planes.holed.copy(), []
        for row in range(len(planes) if self.recipe.min_std or holed.any() else 0):
            rows: Iterable[int] = [row]
            if timeline is not None:
                rows = timeline.rows(np.array([row]), None)[0] if timeline.starts[row] else []
            each = [mask for at in rows if (mask := self._spoilt(at)) is not None]
            holed[row], spoilt = bool(each), np.any(each, axis=0) if each else None
            parts.append(cell_bits(self.recipe, planes.pair(row)[1], spoilt, flat)[0])
        return holed, np.frombuffer(b"".join(parts), np.uint8)

    def _spoilt(self, row: int) -> Array | None:
        spoilt = self.planes.spoilt(row)
        return None if spoilt is None else spoilt.whole()

    def dropped_pairs(self) -> Reader | None:
        if not self.recipe.min_std:
            return None
        return type(self)(self.planes, self.recipe, None, flat=True) or None

    def __len__(self) -> int:
        return len(self.planes) if self.whole_images else len(self._index)

    def content_id(self) -> str:
        return self.identity

    def units(self) -> Units | None:
        """Return the recipe's units.

        A scientific file with no range gets 0 to its sources' white, if they all have the same.
        """
        if self.recipe.units or not (self.recipe.reading.measuring or self.planes.holed.any()):
            return self.recipe.units
        with self.planes.file.parsing():
            whites = {float(source["white"]) for source in self.planes.sources if "white" in source}
        return Units.up_to(whites.pop()) if len(whites) == 1 else None

    def shapes(self, index: int) -> tuple[Shape, Shape]:
        if not self.whole_images:
            return self.recipe.shapes
        lr, hr = self.planes.pair(index)
        return lr.shape, hr.shape

    def pair(self, index: int, white: int = 1) -> Pair:
        if self.whole_images:
            lr, hr = (to_float(plane, white) for plane in self.whole_pair(index))
            if white == 1 and self.recipe.reading.ranged:
                hr.clip(0, 1, out=hr)
            if (spoilt := self._spoilt(index)) is not None:
                hr[:, repeated(spoilt, hr.shape[1] / lr.shape[1])] = np.nan
            return lr, hr
        lr, hr = self.batch(np.array([index], np.int64), None, white)
        return lr[0], hr[0]

    def batch(
        self, indices: Array, jitter: Jitter | None = None, white: int = 1
    ) -> tuple[Array, ...]:
        if self._timeline is None:
            lr, hr = self._gather(indices, jitter, white)
        else:
            rows = self._timeline.rows(self._index.planes_of(indices), jitter)
            lr, hr = self._gather(indices, jitter, white, (rows, rows[:, self._labelled]))
            lr_shape, hr_shape = self.recipe.shapes
            lr, hr = lr.reshape(-1, *lr_shape), hr.reshape(-1, *hr_shape)
        if self.recipe.unclipped:  # One hot pixel would otherwise swamp the loss.
            hr.clip(0, white, out=hr)
        return lr, hr

    @property
    def _labelled(self) -> slice:
        """The frames of a sample that its label has."""
        middle = (self.recipe.frames or 1) // 2
        return slice(middle, middle + 1) if self.recipe.label == "middle" else slice(None)

    def walks(self, indices: Array, jitter: Jitter | None) -> Pair:
        return self._gather.walks(indices, jitter)

    def scales(self, indices: Array, jitter: Jitter | None) -> Array:
        return self.planes.scales(indices if self.whole_images else self._index.planes_of(indices))

    def whole_pairs(self) -> Iterator[tuple[int, float]]:
        rows = np.arange(len(self.planes))
        return enumerate(map(as_scale, self.planes.scales(rows).tolist()))

    def whole_pair(self, row: int, scale: float | None = None) -> Pair:
        self.planes.file.require_same_size()
        return self.planes.pair(row)

    def accelerate(self) -> None:
        if not self.whole_images:
            self._gather.compile()

    def _places(self, indices: Array, jitter: Jitter | None) -> Places:
        """Return each pair's row of ``planes``, and its place on the grid of ``_recipe_of``."""
        if self.whole_images:
            return Places(indices, *np.zeros((3, len(indices)), np.int64))
        return self._index.find(indices, jitter)

    def _recipe_of(self, indices: Array, jitter: Jitter | None) -> Recipe:
        """Return the recipe by which one batch is made."""
        return self.recipe

    def locate(self, index: int, jitter: Jitter | None = None) -> Location:
        indices = np.array([index], np.int64)
        row, y, x, turn = (int(values[0]) for values in self._places(indices, jitter))
        grid, (source, _, factor) = self._recipe_of(indices, jitter).grid, self.planes.origin(row)
        y, x = (grid.geometry.large(at) + grid.border for at in (y, x))
        scale = self.scales(indices, jitter).item()
        scale = scale if self.recipe.points else as_scale(scale)
        location = Location(source, y, x, scale, factor, turn % 4 * 90, turn >= 4)
        if self._timeline is not None:
            rows = self._timeline.rows(np.array([row], np.int64), jitter)[0].tolist()
            frames = tuple(self.planes.origin(each)[0] for each in rows)
            draws = self._draws(index, jitter) if self.recipe.chain else []
            return ClipLocation(**vars(location), draws=draws, frames=frames)
        if self.recipe.chain is None:
            return location
        return DegradedLocation(**vars(location), draws=self._draws(index, jitter))

    def _draws(self, index: int, jitter: Jitter | None) -> list[Any]:
        return self.planes.frozen_draws(index)

    def runs(self) -> list[Run]:
        rows = self.planes.first_rows
        firsts = rows if self.whole_images else self._index.starts[rows]
        counts = zip(self.planes.sources, np.diff(firsts).tolist(), strict=True)
        return [Run(s["name"], s["sha256"], pairs, bool(s.get("grey"))) for s, pairs in counts]

    def groups(self) -> list[str]:
        return self.clips.groups(bool(self.recipe.frames or self.planes.recipe.frames))

    def extents(self, size: int) -> Extents:
        offsets = self.planes.source_offsets()
        chosen = np.unique(offsets[:-1] // size, return_index=True)[1]
        chosen = np.append(chosen, len(offsets) - 1)
        return Extents(self._index.starts[self.planes.first_rows[chosen]], offsets[chosen, None])

    def _too_small(self) -> list[str]:
        """Return the sources on which no patch fits."""
        fits = np.ones(len(self.planes)) if self.whole_images else self._index.all_cells
        cells = np.diff(running_total(fits)[self.planes.first_rows])
        return [self.planes.sources[source]["name"] for source in np.flatnonzero(cells == 0)]

    def details(self) -> dict[str, Any]:
        planes, holes = self.planes, bool(self.planes.holed.any())
        for_holes = planes.total("spoilt_cells") * len(self.recipe.orientations) if holes else 0
        clips = {}
        if self._timeline is not None and holes:
            for_holes = self._index.dropped
        if self.recipe.frames:
            short = self.clips.too_short(self.recipe)
            clips = {"clips": len(self.clips.shots) - len(short), "too_short": short}
        return {
            **clips,
            "registration": self._registration(),
            "format_version": schema.version_for(planes.recipe, holes),
            "dtype": self.recipe.dtype,
            "sources": self.planes.source_count,
            "too_small": self._too_small(),
            "skipped": self.planes.skipped,
            "dropped": self._index.dropped - for_holes,
            "dropped_for_holes": for_holes,
            "missing": planes.total("missing") if holes else 0,
            "clipped": planes.total("clipped") if self.recipe.reading.ranged else 0,
            "part": asdict(self.part) if self.part else None,
        }

    def _registration(self) -> dict[str, Any] | None:
        """Return the median of each figure that was recorded for a pair, and the worst pair."""
        if not ((self.recipe.align or self.recipe.match_color) and self.planes.sources):
            return None
        with self.planes.file.parsing():
            each = {source["name"]: source["registration"] for source in self.planes.sources}
            worst = max(each, key=lambda name: each[name]["error"])
            medians = {k: float(np.median([v[k] for v in each.values()])) for k in _FIGURES}
            holes = float(np.mean([figures["holes"] for figures in each.values()]))
            return medians | {"holes": holes, "worst": worst, "worst_error": each[worst]["error"]}

    def problems(self) -> Iterator[str]:
        return self.planes.problems()
