"""A dataset as a test set: either half of a ``split``, or the whole.

Whoever gives a dataset has imported torch already. For paths alone, nothing here imports it.
"""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np

from srdata.base.messages import few, warn
from srdata.base.validation import PathLike, as_list, as_paths
from srdata.errors import OptionError, SRDataError
from srdata.pixels.levels import Array, to_255
from srdata.pixels.masks import repeated
from srdata.recipes.compat import NOT_COMPARABLE
from srdata.recipes.planes import Holes, make_planes
from srdata.scoring.case import Case
from srdata.scoring.posing import StoredCases
from srdata.scoring.reading import Reading
from srdata.scoring.testsets import FileSet, FolderSet, open_set
from srdata.sources.find import short_name
from srdata.sources.pairing import Size
from srdata.store import schema
from srdata.store.reader import Reader

if TYPE_CHECKING:
    from srdata.loading.datasets import H5EvalDataset, H5PatchDataset

PairDataset: TypeAlias = "H5PatchDataset | H5EvalDataset"
GivenSet: TypeAlias = "str | PairDataset"
Sets: TypeAlias = "PathLike | PairDataset | Iterable[PathLike | PairDataset]"


class HalfSet:
    """The whole images of the sources that give ``dataset`` its pairs."""

    def __init__(self, dataset: PairDataset, wanted: tuple[int, ...], reading: Reading) -> None:
        from srdata.loading.datasets import changes_pairs, pairs_of

        pairs, self.name = pairs_of(dataset), _name(dataset)
        reader, request = pairs.reader, pairs.handle.request
        if reading.chosen:
            raise OptionError(
                f"include and exclude choose among images, and {self.name} is a dataset. "
                "Give them to `prepare`, or evaluate on the folder."
            )
        if changes_pairs(dataset):
            warn(
                f"{self.name} is scored on whole images as its file has them, without its "
                "transform, crop or own __getitem__. Give a plain dataset, or the file's path."
            )
        self._parts: list[FileSet | WholePlanes]
        if reader.whole_images:
            reading = reading._replace(keys=request.keys, value_range=request.value_range)
            only = None if pairs.stretches is None else pairs.sources()
            self._parts = [FileSet(path, wanted, reading, only) for path in request.paths]
        else:
            sources = pairs.sources()
            self._parts = [WholePlanes(member, sources, reading) for member in reader.members()]
        self.decoder = self._parts[0].decoder
        self.band_counts = {bands for part in self._parts for bands in part.band_counts}
        offered = sorted({scale for part in self._parts for scale in part.scales})
        self.scales = tuple(scale for scale in offered if self.sizes(scale))
        if wanted and not set(wanted) & set(self.scales):
            raise SRDataError(
                f"{self.name} was built at scale {few(self.scales)}, not {few(wanted)}. "
                "Prepare it at that scale."
            )

    def missing_inputs(self, scale: int) -> str | None:
        return None

    def sizes(self, scale: int) -> list[tuple[str, Size]]:
        return [size for part in self._parts for size in part.sizes(scale)]

    def hashes(self, scale: int) -> list[tuple[str, str]]:
        return [each for part in self._parts for each in part.hashes(scale)]

    def cases(self, scale: int) -> Iterator[Case]:
        for part in self._parts:
            yield from part.cases(scale)


class WholePlanes:
    """Some sources of one file of patches, each once at each scale and not augmented.

    ``only`` holds their hashes. A live chain gives each the same input every time.
    """

    def __init__(self, reader: Reader, only: set[str], reading: Reading) -> None:
        if reader.planes is None or reader.recipe is None:
            raise reader.needs_planes("scoring whole images")
        self._reader, self._planes, self._recipe = reader, reader.planes, reader.recipe
        self._runs, self.scales = reader.runs() or [], reader.recipe.scales
        self.decoder = reading.decoder_beside(reader)
        self._cases = StoredCases(reader, reading.decoder.options.keeps_bands)
        self.band_counts = self._cases.band_counts
        self._offsets = reader.planes.source_offsets()
        chosen = {n for n, run in enumerate(self._runs) if run.pairs and run.sha256 in only}
        self._require_intact(chosen)
        largest = self._recipe.factors.index(max(self._recipe.factors))
        #: The row of each source, by scale. With --compat, later rows are its rotations.
        self._rows: dict[int, dict[int, int]] = {}
        origins = self._planes.table[:, [schema.SOURCE, schema.SCALE, schema.FACTOR]].tolist()
        for row, (source, scale, factor) in enumerate(origins):
            if source in chosen and factor == largest:
                self._rows.setdefault(scale, {}).setdefault(source, row)
        self._warn_unless_comparable(reading.for_tables)

    def _require_intact(self, sources: set[int]) -> None:
        for source, (entry, pixels) in enumerate(self._planes.entries()):
            if source in sources and schema.sha256([pixels]) != entry.record["checksum"]:
                raise self._planes.file.damaged(f"{entry.record['name']} fails its checksum")

    def _warn_unless_comparable(self, for_tables: bool) -> None:
        path, recipe = self._reader.path, self._recipe
        if recipe.compat:
            warn(f"{path} was built with --compat. {NOT_COMPARABLE}")
        if for_tables and recipe.degraded and recipe.scales != (1,):
            warn(f"{path} has LR that is not exact bicubic, so bicubic tables do not apply to it.")
        if for_tables and max(recipe.factors) < 1:
            warn(
                f"{path} holds no image at its full size, so each is scored as shrunk by "
                f"{max(recipe.factors):g}. Add 1 to --aug-factors."
            )

    def sizes(self, scale: int) -> list[tuple[str, Size]]:
        rows = self._rows.get(scale, {})
        shapes = {source: self._planes.pair(row)[1].shape for source, row in rows.items()}
        return [(self._runs[source].name, (hr[1], hr[2])) for source, hr in shapes.items()]

    def hashes(self, scale: int) -> list[tuple[str, str]]:
        runs = [self._runs[source] for source in self._rows.get(scale, {})]
        return [(run.name, run.sha256) for run in runs]

    def cases(self, scale: int) -> Iterator[Case]:
        recipe = self._recipe
        plain = not (recipe.degraded or recipe.paired or recipe.compat)
        for source, row in self._rows.get(scale, {}).items():
            lr, hr = self._reader.whole_pair(row)
            if plain and (recipe.color, recipe.dtype) == ("y", "uint8"):
                lr = self._unrounded_input(hr, scale)
            stored, run = (to_255(lr), to_255(hr)), self._runs[source]
            spoilt = self._spoilt(row, scale)
            self._planes.file.release(*self._offsets[source : source + 2].tolist())
            case = Case(run.name, scale, run.grey, None, stored, plain)
            yield self._cases.case(case, source, spoilt)

    def _spoilt(self, row: int, scale: int) -> Array | None:
        """A live file marks the holes alone, but run on a whole image its chain reaches further."""
        marked = self._planes.spoilt(row)
        if marked is None or not self._recipe.live:
            return None if marked is None else marked.whole()
        frozen = replace(self._recipe, eval=True, scales=(scale,), factors=(1.0,))
        stored = self._planes.pair(row)[1]
        pixels = stored[0] if len(stored) == 1 else np.moveaxis(stored, 0, 2)
        holes = Holes(repeated(marked.whole(), frozen.grid.ratio))
        return make_planes(pixels, frozen, holes=holes)[0][0].spoilt

    def _unrounded_input(self, hr: Array, scale: int) -> Array:
        """A training file rounds LR to 8 bits, where an eval file and a folder do not."""
        recipe = replace(self._recipe, scales=(scale,), factors=(1.0,), dtype="float32")
        planes, _ = make_planes(hr[0], recipe)
        return planes[0].lr


def is_dataset(given: object) -> TypeGuard[PairDataset]:
    """No dataset of ours can exist before its module is imported."""
    datasets = sys.modules.get("srdata.loading.datasets")
    return datasets is not None and datasets.inside(given) is not None


def as_sets(sets: object, name: str) -> list[GivenSet]:
    """Return one path or dataset, or several, as a list."""
    items = [sets] if is_dataset(sets) else as_list(sets)
    if not items or not all(isinstance(x, (str, os.PathLike)) or is_dataset(x) for x in items):
        raise OptionError(
            f"{name} must be a path, an H5PatchDataset, an H5EvalDataset or a half from their "
            f"`split`, not {sets!r}."
        )
    return [as_paths(x, name)[0] if isinstance(x, (str, os.PathLike)) else x for x in items]


def open_given(
    given: GivenSet, scales: tuple[int, ...], reading: Reading
) -> FolderSet | FileSet | HalfSet:
    if isinstance(given, str):
        return open_set(given, scales, reading)
    return HalfSet(given, scales, reading)


def set_names(sets: Sequence[GivenSet]) -> list[str]:
    """Where short names clash, a path stands for itself and a dataset gets a number."""
    short = [short_name(given) if isinstance(given, str) else _name(given) for given in sets]
    names, seen = [], Counter[str]()
    for given, name in zip(sets, short, strict=True):
        seen[name] += 1
        if short.count(name) > 1:
            name = given if isinstance(given, str) else f"{name} #{seen[name]}"
        names.append(name)
    return names


def _name(dataset: PairDataset) -> str:
    from srdata.loading.datasets import pairs_of

    pairs = pairs_of(dataset)
    name = few([short_name(path) for path in pairs.handle.request.paths], 2)
    if pairs.stretches is None:
        return name
    whole = replace(pairs, length=len(pairs.reader), stretches=None)
    return f"{name} ({len(pairs.sources())} of {len(whole.sources())})"
