"""Reading the compact layout."""

import copy
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from srdata.base.options import whole_number
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array, to_255, to_unit
from srdata.recipes.recipe import Recipe
from srdata.store import schema
from srdata.store.compact.gather import Gatherer
from srdata.store.compact.index import PatchIndex
from srdata.store.compact.writer import Entry
from srdata.store.mapped import MappedFile, require_known_version, text_attribute
from srdata.store.reader import Jitter, Location, Pair, Reader, Run, Shape, common_shape
from srdata.store.schema import HR_HEIGHT, HR_OFFSET, HR_WIDTH, LR_HEIGHT, LR_OFFSET, LR_WIDTH

_SOURCE_FIELDS = ("name", "sha256", "checksum")


class CompactReader(Reader):
    """Opening checks all the metadata, so that no gather can leave ``pixels``."""

    layout = "compact"
    recipe: Recipe

    def __init__(self, file: MappedFile, root: Any) -> None:
        self.path, self.files, self._file = file.path, [file], file
        require_known_version(file, root.attrs.get("format_version"))
        self.identity = text_attribute(root, "content_id")
        arrays = [self._array(root, name) for name in schema.METADATA]
        if text_attribute(root, "metadata_sha256") != schema.sha256(
            [self.identity.encode(), *arrays]
        ):
            raise file.damaged("its index and metadata do not match their checksum")
        planes, self.kept, self._sources, manifest = arrays
        self.planes = planes.copy()  # Writing over the file must not move a checked index.
        fields = json.loads(manifest.tobytes())
        self.recipe = Recipe.from_dict(fields["recipe"])
        self.skipped = [{**s, "name": s["name"], "cause": s["cause"]} for s in fields["skipped"]]
        self.source_count = whole_number("its source count", fields["sources"], 0, file.size)
        if fields["part"] is not None:
            self.part = part = schema.Part(**fields["part"])
            whole_number("its shard", part.index, 0, whole_number("shards", part.count, 1) - 1)
        self.whole_images = self.recipe.eval
        self.pixels = self._array(root, "pixels")
        self._check_planes()
        self._lay_grid()

    def _array(self, root: Any, name: str) -> Array:
        dataset = self._file.member(root, name)
        array = self._file.view(dataset) if dataset.dtype.kind in "uif" else None
        if array is None or not array.flags.aligned:
            array = np.asarray(dataset[()]) if name != "pixels" else None
        if array is None:
            raise self._file.damaged("`pixels` is not one plain array, perhaps after h5repack")
        return array

    def _check_planes(self) -> None:
        planes, recipe, damaged = self.planes, self.recipe, self._file.damaged
        if self.pixels.ndim != 1 or self.pixels.dtype != recipe.dtype:
            raise damaged(f"`pixels` is not a flat array of {recipe.dtype}")
        if planes.dtype != np.int64 or planes.shape[1:] != (schema.COLUMNS,):
            raise damaged("`planes` has the wrong shape or type")
        lr_sides, hr_sides = planes[:, [LR_HEIGHT, LR_WIDTH]], planes[:, [HR_HEIGHT, HR_WIDTH]]
        sides = np.stack([lr_sides, hr_sides], axis=1)
        # Floats first: integer products of forged sides could wrap round to a plausible total.
        if (sides < 1).any() or sides.prod(2, float).sum() * recipe.channels != len(self.pixels):
            raise damaged("the planes in its index do not add up to its pixels")
        offsets = running_total(sides.prod(axis=2).reshape(-1) * recipe.channels)
        owners, factors = planes[:, schema.SOURCE], planes[:, schema.FACTOR]
        if (
            (planes[:, [LR_OFFSET, HR_OFFSET]].reshape(-1) != offsets[:-1]).any()
            or (hr_sides != lr_sides * recipe.grid.ratio).any()
            or not np.isin(planes[:, schema.SCALE], recipe.scales).all()
            or ((factors < 0) | (factors >= len(recipe.factors))).any()
            or ((owners < 0) | (owners >= self.source_count)).any()
            or (np.diff(owners) < 0).any()
        ):
            raise damaged("its index points outside its planes or sources")
        #: Each source's first plane and first value in ``pixels``, and then the ends.
        self.first_planes = np.searchsorted(owners, np.arange(self.source_count + 1))
        self.first_values = offsets[::2][self.first_planes]
        cells = recipe.grid.cells(*lr_sides.T) * bool(recipe.min_std)
        if self.kept.dtype != np.uint8 or self.kept.shape != (8 * schema.mask_words(cells).sum(),):
            raise damaged("`kept` does not fit its planes")

    def _lay_grid(self) -> None:
        recipe = self.recipe
        kept = self.kept if recipe.min_std else None
        self.index = PatchIndex(self.planes, recipe.grid, recipe.orientations, kept)
        if kept is not None and not self.index.marks_only_real_cells():
            raise self._file.damaged("`kept` marks patches outside their planes")
        self.gather = Gatherer(self.pixels, self.index, recipe.channels)
        if self.whole_images:
            shapes = [self.shapes(index) for index in range(len(self))]
            self.lr_shape = common_shape([lr for lr, _ in shapes])
            self.hr_shape = common_shape([hr for _, hr in shapes])
        else:
            self.lr_shape, self.hr_shape = self.gather.lr_shape, self.gather.hr_shape

    def recut(self, patch_size: int | None, stride: int | None) -> "CompactReader":
        """Return the pairs that a rebuild with another patch size or stride would give."""
        recipe = replace(
            self.recipe,
            patch_size=self.recipe.patch_size if patch_size is None else patch_size,
            stride=self.recipe.stride if stride is None else stride,
        )
        if recipe == self.recipe:
            return self
        return self._with(recipe, flat=False)

    def flat_patches(self) -> "CompactReader":
        """Return the pairs that ``--min-std`` dropped."""
        return self._with(self.recipe, flat=True)

    def _with(self, recipe: Recipe, flat: bool) -> "CompactReader":
        other = copy.copy(self)
        other.recipe = recipe
        if recipe.min_std:
            labels = (self.stored(plane)[1] for plane in range(len(self.planes)))
            masks = (recipe.grid.detailed(hr, recipe.min_std) != flat for hr in labels)
            other.kept = np.frombuffer(b"".join(map(schema.pack_mask, masks)), np.uint8)
        other._lay_grid()
        return other

    @cached_property
    def sources(self) -> list[dict[str, Any]]:
        """Parsed on first use: a training job never needs them."""
        with self._file.parsing():
            sources = list(json.loads(self._sources.tobytes()))
            named = all(isinstance(s[field], str) for s in sources for field in _SOURCE_FIELDS)
        if not named or len(sources) != self.source_count:
            raise self._file.damaged("`sources` does not fit its index")
        return sources

    def __len__(self) -> int:
        return len(self.planes) if self.whole_images else len(self.index)

    def content_id(self) -> str:
        return self.identity

    def shapes(self, index: int) -> tuple[Shape, Shape]:
        if not self.whole_images:
            return self.gather.lr_shape, self.gather.hr_shape
        lr, hr = self.stored(index)
        return lr.shape, hr.shape

    def stored(self, plane: int) -> Pair:
        """Return read-only views of one row's LR and HR planes."""
        row, channels = self.planes[plane].tolist(), self.recipe.channels
        lr, hr = (
            self.pixels[offset : offset + channels * height * width].reshape(-1, height, width)
            for offset, height, width in (row[LR_OFFSET:HR_OFFSET], row[HR_OFFSET:])
        )
        return lr, hr

    def entries(self) -> Iterator[tuple[Entry, Array]]:
        """Yield each source as a writer takes it."""
        first_words = running_total(schema.mask_words(self.index.all_cells))[self.first_planes]
        columns = [schema.SCALE, schema.FACTOR, LR_HEIGHT, LR_WIDTH, HR_HEIGHT, HR_WIDTH]
        for number, record in enumerate(self.sources):
            rows = self.planes[self.first_planes[number] : self.first_planes[number + 1], columns]
            kept = self.kept[8 * first_words[number] : 8 * first_words[number + 1]]
            yield Entry(record, rows.tolist(), kept.tobytes().hex()), self.source_pixels(number)
            self._file.release()

    def source_pixels(self, source: int) -> Array:
        return self.pixels[self.first_values[source] : self.first_values[source + 1]]

    def pair(self, index: int, white: int = 1) -> Pair:
        if self.whole_images:
            lr, hr = map(to_unit if white == 1 else to_255, self.stored(index))
            return lr, hr
        lr, hr = self.gather(np.array([index], np.int64), None, white)
        return lr[0], hr[0]

    def batch(self, indices: Array, jitter: Jitter | None = None, white: int = 1) -> Pair:
        return self.gather(indices, jitter, white)

    def accelerate(self) -> None:
        if not self.whole_images:
            self.gather.compile()

    def locate(self, index: int, jitter: Jitter | None = None) -> Location:
        plane, y, x, orientation = index, 0, 0, 0
        if not self.whole_images:
            places = self.index.find(np.array([index], np.int64), jitter)
            plane, y, x, orientation = (int(values[0]) for values in places)
        source, scale, factor = self.planes[plane, :LR_OFFSET].tolist()
        grid = self.recipe.grid
        return Location(
            source=self.sources[source]["name"],
            y=y * grid.ratio + grid.border,
            x=x * grid.ratio + grid.border,
            scale=scale,
            factor=self.recipe.factors[factor],
            rotation=orientation % 4 * 90,
            flipped=orientation >= 4,
        )

    def runs(self) -> list[Run]:
        firsts = self.first_planes if self.whole_images else self.index.starts[self.first_planes]
        counts = zip(self.sources, np.diff(firsts).tolist(), strict=True)
        return [Run(s["name"], s["sha256"], pairs, bool(s.get("grey"))) for s, pairs in counts]

    def too_small(self) -> list[str]:
        """Return the sources on which no patch fits."""
        fits = np.ones(len(self.planes)) if self.whole_images else self.index.all_cells
        cells = np.diff(running_total(fits)[self.first_planes])
        return [self.sources[source]["name"] for source in np.flatnonzero(cells == 0)]

    def details(self) -> dict[str, Any]:
        return {
            "format_version": schema.VERSION,
            "dtype": self.recipe.dtype,
            "sources": self.source_count,
            "too_small": self.too_small(),
            "skipped": self.skipped,
            "dropped": self.index.dropped,
            "part": asdict(self.part) if self.part else None,
        }

    def problems(self) -> Iterator[str]:
        for number, source in enumerate(self.sources):
            values = self.source_pixels(number)
            if schema.sha256([values]) != source["checksum"]:
                yield f"{source['name']}: its pixels do not match their checksum."
            if values.dtype.kind == "f" and values.size:
                low, high = values.min(), values.max()
                if not 0 <= low <= high <= 255:
                    yield f"{source['name']}: has NaN or values outside 0-255 ({low} to {high})."
            self._file.release()
        checksums = "".join(source["checksum"] for source in self.sources).encode(errors="replace")
        if schema.content_id(self.recipe, self.planes, checksums) != self.identity:
            yield "content_id does not match the recipe and the checksums."
