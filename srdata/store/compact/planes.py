"""The planes that a compact file stores, and the sources that they came from."""

import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from srdata.base.validation import whole_number
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array
from srdata.recipes.recipe import Recipe
from srdata.store import schema
from srdata.store.compact.masks import Spoilt, bitmaps_of
from srdata.store.compact.writer import Entry
from srdata.store.hdf5 import MappedFile, require_known_version, text_attribute
from srdata.store.schema import HR_HEIGHT, HR_OFFSET, HR_WIDTH, LR_HEIGHT, LR_OFFSET, LR_WIDTH

_SOURCE_FIELDS = ("name", "sha256", "checksum")
_NO_SUM = "the planes in its index do not add up to its pixels"


class StoredPlanes:
    """A compact file's arrays. Opening checks all the metadata, so no cut can leave ``pixels``.

    ``table`` has a row for each pair of an LR and an HR plane. ``recipe`` and ``kept`` are as the
    file was built, even if a reader re-cuts it. ``holed`` says which rows have a mask of holes.
    """

    def __init__(self, file: MappedFile, root: Any) -> None:
        self.file = file
        require_known_version(file, root.attrs.get("format_version"))
        self.content_id = text_attribute(root, "content_id")
        arrays = [self._array(root, name) for name in schema.METADATA]
        checksum = schema.sha256([self.content_id.encode(), *arrays])
        if text_attribute(root, "metadata_sha256") != checksum:
            raise file.damaged("its index and metadata do not match their checksum")
        table, self.kept, self._sources, manifest = arrays
        self.table = table.copy()  # A copy stays valid even if the file is written over.
        self._read_manifest(json.loads(manifest.tobytes()))
        self.pixels = self._array(root, "pixels")
        self._check_table()

    def __len__(self) -> int:
        return len(self.table)

    def _array(self, root: Any, name: str) -> Array:
        dataset = self.file.member(root, name)
        array = self.file.view(dataset) if dataset.dtype.kind in "uif" else None
        if array is None or not array.flags.aligned:
            array = np.asarray(dataset[()]) if name != "pixels" else None
        if array is None:
            raise self.file.damaged("`pixels` is not one plain array, perhaps after h5repack")
        return array

    def _read_manifest(self, fields: dict[str, Any]) -> None:
        self._stored_recipe = fields["recipe"]
        self.recipe = Recipe.from_dict(self._stored_recipe)
        self._scales = {code: scale for scale, code in schema.scale_codes(self.recipe).items()}
        self.skipped = [{**s, "name": s["name"], "cause": s["cause"]} for s in fields["skipped"]]
        self.source_count = whole_number("its source count", fields["sources"], 0, self.file.size)
        self.part = None if fields["part"] is None else schema.Part(**fields["part"])
        if self.part:
            shards = whole_number("shards", self.part.count, 1)
            whole_number("its shard", self.part.index, 0, shards - 1)

    def _check_table(self) -> None:
        table, recipe, damaged = self.table, self.recipe, self.file.damaged
        if self.pixels.ndim != 1 or self.pixels.dtype != recipe.dtype:
            raise damaged(f"`pixels` is not a flat array of {recipe.dtype}")
        if table.dtype != np.int64 or table.shape[1:] != (schema.COLUMNS,):
            raise damaged("`planes` has the wrong shape or type")
        lr_sides, hr_sides = table[:, [LR_HEIGHT, LR_WIDTH]], table[:, [HR_HEIGHT, HR_WIDTH]]
        sides = np.stack([lr_sides, hr_sides], axis=1)
        # Multiply as floats first: with damaged sizes, integers could overflow to a likely total.
        channels = np.array(recipe.stored_channels)
        if (sides < 1).any() or (sides.prod(2, float) * channels).sum() > len(self.pixels):
            raise damaged(_NO_SUM)
        sizes = sides.prod(axis=2) * channels
        # No column says that a row has a mask. It shows as a gap before the next row's pixels.
        self.holed = np.diff(table[:, LR_OFFSET], append=len(self.pixels)) != sizes.sum(axis=1)
        self._mask_bytes = Spoilt.byte_count(*lr_sides.T) * self.holed
        sizes[:, 1] += self._mask_bytes // self.pixels.itemsize
        offsets = running_total(sizes.reshape(-1))
        if offsets[-1] != len(self.pixels):
            raise damaged(_NO_SUM)
        owners, factors = table[:, schema.SOURCE], table[:, schema.FACTOR]
        if (
            (table[:, [LR_OFFSET, HR_OFFSET]].reshape(-1) != offsets[:-1]).any()
            or not np.isin(table[:, schema.SCALE], list(self._scales)).all()
            or not all(self._fit(code, scale) for code, scale in self._scales.items())
            or ((factors < 0) | (factors >= len(recipe.factors))).any()
            or ((owners < 0) | (owners >= self.source_count)).any()
            or (np.diff(owners) < 0).any()
        ):
            raise damaged("its index points outside its planes or sources")
        words = schema.mask_words(recipe.grid.cells(*lr_sides.T)) * bitmaps_of(recipe, self.holed)
        if self.kept.dtype != np.uint8 or self.kept.shape != (8 * words.sum(),):
            raise damaged("`kept` does not fit its planes")
        #: Where each source starts in the table, in ``pixels`` and in ``kept``, and then the end.
        self.first_rows = np.searchsorted(owners, np.arange(self.source_count + 1))
        self._first_values = offsets[::2][self.first_rows]
        self._first_kept = 8 * running_total(words)[self.first_rows]

    def _fit(self, code: int, scale: float) -> bool:
        """Whether each HR plane at one scale has the size of its LR plane, enlarged."""
        rows, geometry = self.table[:, schema.SCALE] == code, self.recipe.stored_geometry(scale)
        lr, hr = (self.table[rows, at : at + 2] for at in (LR_HEIGHT, HR_HEIGHT))
        in_blocks = self.recipe.eval or not (lr % geometry.lr).any()
        return in_blocks and bool((hr == geometry.large(lr)).all())

    def scales(self, rows: Array) -> Array:
        """Return the scale at which each of ``rows`` is stored."""
        codes, scales = self.table[rows, schema.SCALE], np.array(self.recipe.scales)
        return np.asarray(np.where(codes > 0, codes, scales[(-1 - codes).clip(0)]))

    @property
    def of_first_scale(self) -> Array:
        """Which rows are. They hold each HR plane once."""
        return np.asarray(self.table[:, schema.SCALE] == next(iter(self._scales)))

    @cached_property
    def sources(self) -> list[dict[str, Any]]:
        """The record of each source. It is parsed on first use, since training never needs it."""
        with self.file.parsing():
            sources = list(json.loads(self._sources.tobytes()))
            named = all(isinstance(s[field], str) for s in sources for field in _SOURCE_FIELDS)
        if not named or len(sources) != self.source_count:
            raise self.file.damaged("`sources` does not fit its index")
        return sources

    def pair(self, row: int) -> tuple[Array, Array]:
        """Return read-only views of one row's LR and HR planes. A live file's LR is empty."""
        values, (inputs, labels) = self.table[row].tolist(), self.recipe.stored_channels
        return self._plane(inputs, *values[LR_OFFSET:HR_OFFSET]), self._plane(
            labels, *values[HR_OFFSET:]
        )

    def _plane(self, channels: int, offset: int, height: int, width: int) -> Array:
        return self.pixels[offset : offset + channels * height * width].reshape(
            channels, height, width
        )

    def spoilt(self, row: int) -> Spoilt | None:
        """Return which pixels of one row's LR plane are spoilt by holes, or None if none are."""
        if not self.holed[row]:
            return None
        values = self.table[row].tolist()
        start = values[HR_OFFSET] + self.recipe.channels * values[HR_HEIGHT] * values[HR_WIDTH]
        return Spoilt.at(self.pixels[start:], values[LR_HEIGHT], values[LR_WIDTH])

    def total(self, count: str) -> int:
        """Add up a field of the sources' records, such as "missing". An absent one counts as 0."""
        with self.file.parsing():
            return sum(int(source.get(count, 0)) for source in self.sources)

    def frozen_draws(self, row: int) -> list[Any]:
        """Return what the chain of an eval file drew for one row."""
        source = self.table[row, schema.SOURCE]
        with self.file.parsing():
            return list(self.sources[source]["draws"][row - self.first_rows[source]])

    def source_offsets(self) -> Array:
        """Return the byte of the file at which each source's pixels begin, and then their end."""
        start = self.file.offset_of(self.pixels) or 0  # A shard may be empty.
        return np.asarray(start + self._first_values * self.pixels.itemsize)

    def origin(self, row: int) -> tuple[str, float, float]:
        """Return the source's name, the scale and the factor of one row."""
        source, scale, factor = self.table[row, :LR_OFFSET].tolist()
        return self.sources[source]["name"], self._scales[scale], self.recipe.factors[factor]

    def entries(self) -> Iterator[tuple[Entry, Array]]:
        """Yield each source as a writer takes it, with its pixels."""
        columns = [schema.SCALE, schema.FACTOR, LR_HEIGHT, LR_WIDTH, HR_HEIGHT, HR_WIDTH]
        for number, record in enumerate(self.sources):
            own = slice(*self.first_rows[number : number + 2])
            sizes = zip(
                self.table[own, columns].tolist(), self._mask_bytes[own].tolist(), strict=True
            )
            rows = [[*row, mask] if mask else row for row, mask in sizes]
            kept = self.kept[slice(*self._first_kept[number : number + 2])]
            pixels = self.pixels[slice(*self._first_values[number : number + 2])]
            yield Entry(record, rows, kept.tobytes().hex()), pixels
            self.file.release()

    def problems(self) -> Iterator[str]:
        for number, (entry, values) in enumerate(self.entries()):
            name = entry.record["name"]
            if not entry.matches(values):
                yield f"{name}: its pixels do not match their checksum."
            if values.dtype.kind == "f" and (fault := self._fault_in_floats(number)):
                yield f"{name}: {fault}"
        checksums = "".join(source["checksum"] for source in self.sources).encode(errors="replace")
        if schema.content_id(self._stored_recipe, self.table, checksums) != self.content_id:
            yield "content_id does not match the recipe and the checksums."

    def _fault_in_floats(self, source: int) -> str | None:
        """Describe any value of a source that is not finite, or is outside 0 to 255.

        Planes that the recipe leaves unclipped need only be finite.
        """
        recipe = self.recipe
        unclipped = (
            not recipe.clips_inputs,
            recipe.unclipped or (recipe.eval and recipe.reading.range),
        )
        for row in range(*self.first_rows[source : source + 2]):
            for plane, free in zip(self.pair(row), unclipped, strict=True):
                low, high = (plane.min(), plane.max()) if plane.size else (0, 0)
                if not (np.isfinite([low, high]).all() if free else 0 <= low <= high <= 255):
                    return f"has NaN or values outside 0-255 ({low} to {high})."
        return None
