"""The test pairs in an HDF5 file: an eval file, or the whole images behind training patches."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from srdata.base.messages import warn
from srdata.errors import OptionError, SRDataError
from srdata.formats.options import ReadOptions
from srdata.formats.registry import has_array_suffix
from srdata.pixels.alignment import distance
from srdata.pixels.geometry import Geometry, cut_to
from srdata.pixels.image import Image
from srdata.pixels.levels import Array, Units, to_255
from srdata.pixels.masks import repeated
from srdata.pixels.resize import bicubic
from srdata.recipes.planes import NOT_COMPARABLE, Holes, make_planes
from srdata.recipes.recipe import Recipe
from srdata.scoring.metrics import less_border
from srdata.scoring.pair import LEVELS, Pair, TestImage, reached_by
from srdata.store import schema
from srdata.store.reader import Reader, Run

# In 8-bit levels. Rounding RGB and then Y gives about 0.4, and another kernel 0.6 or more.
_ROUNDING = 0.55
_OTHER_LIBRARY = 2  # In levels. The classic scripts stay under 1, and a blur of one pixel passes 2.
_SAMPLES = 12
_EIGHT_BITS = Units.up_to(255)


class StoredPairs:
    """Lists and reads the pairs of one file. With ``keeps_bands``, RGB is taken as three bands."""

    def __init__(self, reader: Reader, keeps_bands: bool) -> None:
        self._reader, self._recipe = reader, reader.recipe
        self._runs = reader.runs() or [Run("", "", len(reader))]
        self._reading = reader.recipe.reading if reader.recipe else ReadOptions()
        channels = reader.shapes(0)[1][-3] if len(reader) else 1
        self._keeps_bands = keeps_bands or channels not in (1, 3) or self._reading.keeps_bands
        #: How many bands the images have, if those are kept.
        self.band_counts = {channels} if self._keeps_bands and len(reader) else set()

    def whole_images(
        self, scales: tuple[float, ...], only: set[str] | None
    ) -> dict[float, list[TestImage]]:
        """Return an eval file's images by scale. ``only`` holds the hashes of those to keep."""
        reader, entries = self._reader, {scale: list[TestImage]() for scale in scales}
        sources = [number for number, run in enumerate(self._runs) for _ in range(run.pairs)]
        for index, (name, source) in enumerate(zip(reader.names(), sources, strict=True)):
            scale = scales[index % len(scales)]
            if reader.planes is not None:
                scale = reader.locate(index).scale
            if only is None or self._runs[source].sha256 in only:
                load = partial(self._whole_image, name, scale, source, index)
                entries[scale].append(self._entry(name, reader.shapes(index)[1], source, load))
        return entries

    def behind_patches(self, only: set[str]) -> dict[float, list[TestImage]]:
        """Return, by scale, each source whose hash is in ``only``: whole, and not augmented."""
        planes, recipe = self._reader.planes, self._recipe
        assert planes is not None and recipe is not None
        runs = enumerate(self._runs)
        chosen = {n for n, run in runs if (run.pairs or recipe.frames) and run.sha256 in only}
        for source, (entry, pixels) in enumerate(planes.entries()):
            if source in chosen and not entry.matches(pixels):
                raise planes.file.damaged(f"{entry.record['name']} fails its checksum")
        largest, rows = recipe.factors.index(max(recipe.factors)), dict[tuple[float, int], int]()
        for row, scale in self._reader.whole_pairs():
            source, factor = planes.table[row, [schema.SOURCE, schema.FACTOR]].tolist()
            if source in chosen and factor == largest:
                rows.setdefault((scale, source), row)  # With --compat, later rows are rotations.
        entries = defaultdict(list)
        for (scale, source), row in rows.items():
            name, load = self._runs[source].name, partial(self._whole_plane, scale, source, row)
            entries[scale].append(self._entry(name, planes.pair(row)[1].shape, source, load))
        return entries

    def _entry(
        self, name: str, shape: tuple[int, ...], source: int, load: Callable[[], Pair]
    ) -> TestImage:
        return TestImage(name, (shape[1], shape[2]), lambda: self._runs[source].sha256, load)

    def _whole_image(self, name: str, scale: float, source: int, index: int) -> Pair:
        lr, hr, spoilt = _filled_pair(self._reader, index)
        self._reader.files[0].release()
        return self._pair(name, scale, source, lr, hr, spoilt)

    def _whole_plane(self, scale: float, source: int, row: int) -> Pair:
        """A live chain gives each plane the same input every time."""
        planes, recipe = self._reader.planes, self._recipe
        assert planes is not None and recipe is not None
        lr, hr = self._reader.whole_pair(row, scale)
        alone = replace(recipe.at(scale), factors=(1.0,))
        if self._lr_is_bicubic and (recipe.color, recipe.dtype) == ("y", "uint8"):
            # A training file rounds LR to 8 bits, where an eval file and a folder do not.
            lr = make_planes(hr[0], replace(alone, dtype="float32"), is_cut=True)[0][0].lr
        marked = planes.spoilt(row)
        spoilt = None if marked is None else marked.whole()
        if spoilt is not None and recipe.live:
            # A live file marks the holes alone, but on a whole image its chain reaches further.
            stored = Image(planes.pair(row)[1], recipe.color, LEVELS)
            holes = Holes(repeated(spoilt, alone.grid.ratio))
            spoilt = make_planes(stored.pixels, replace(alone, eval=True), holes=holes)[0][0].spoilt
        pair = self._pair(self._runs[source].name, scale, source, to_255(lr), to_255(hr), spoilt)
        planes.file.release(*self._source_offsets[source : source + 2].tolist())
        return pair

    def _pair(
        self, name: str, scale: float, source: int, lr: Array, hr: Array, spoilt: Array | None
    ) -> Pair:
        """``spoilt`` marks the pixels of ``lr`` that lie over a hole or draw on one."""
        deep, units = self._depth(hr, source)
        grey = self._runs[source].grey
        is_luma = len(hr) == 1 and not grey and self._recipe is not None
        keeps_bands = self._keeps_bands and not is_luma
        grey, measured = grey or (keeps_bands and len(hr) == 1), deep or keeps_bands
        color = "bands" if keeps_bands else "rgb" if len(hr) == 3 else "y"
        given: Image | None = Image(lr, color, LEVELS)
        if measured and self._lr_is_bicubic:  # The stored input was clipped, so make it again.
            given, hr = None, hr[:1] if grey else hr
        if measured and grey and len(hr) == 1 and not keeps_bands:
            color = "grey"
        mask = None if spoilt is None else reached_by(spoilt, (hr.shape[1], hr.shape[2]))
        planes = self._reader.planes
        starts_scene = planes is not None and "starts_scene" in planes.sources[source]
        has_units = deep or replace(self._reading, keeps_bands=keeps_bands).measuring
        pair = Pair(
            name,
            scale,
            Image(hr, color, LEVELS, mask, measured=measured, starts_scene=starts_scene),
            given,
            grey=grey,
            deep=deep,
            units=units if has_units else None,
            lr_units=self._reading.lr_units,
            has_own_range=self._reading.each,
            lr_is_bicubic=self._lr_is_bicubic,
            denoising=self._recipe is not None and self._recipe.denoising,
            band_numbers=self._reading.bands,
        )
        return pair.cut_to(Geometry.of(scale).hr) if measured and scale % 1 else pair

    def _depth(self, hr: Array, source: int) -> tuple[bool, Units | None]:
        """Return whether a source had more than 8 bits, and its units.

        Where a file does not record that, levels between the 8-bit ones show it.
        """
        recipe, planes = self._recipe, self._reader.planes
        if recipe is None and self._keeps_bands:  # Not a classic script's file, then.
            return True, None
        if recipe is None or recipe.compat:
            return False, _EIGHT_BITS
        if self._reading.each:
            limits = planes.sources[source]["range"] if planes else None
            return True, limits and Units(tuple(map(tuple, limits)))
        if self._reading.range:
            return True, recipe.units
        white = planes.sources[source].get("white") if planes and self._reading.measuring else None
        if white not in (None, 255):
            return True, Units.up_to(white)
        if _has_fractions(hr) or (not np.ptp(hr) and self._holds_deep_data):
            return True, self._reader.units()
        return False, _EIGHT_BITS

    @cached_property
    def _holds_deep_data(self) -> bool:
        """A blank image shows nothing of its depth, so it is taken to be like the others."""
        reader = self._reader
        if reader.whole_images:
            return any(_has_fractions(reader.pair(i, 255)[1]) for i in range(len(reader)))
        return self._recipe is not None and self._recipe.dtype == "uint16"

    @cached_property
    def _source_offsets(self) -> Array:
        assert self._reader.planes is not None
        return self._reader.planes.source_offsets()

    @property
    def _lr_is_bicubic(self) -> bool:
        recipe = self._recipe
        return recipe is not None and not (recipe.degraded or recipe.paired or recipe.compat)


def _has_fractions(planes: Array) -> bool:
    return any((plane > np.floor(plane)).any() for plane in planes)


def foreign_scale(reader: Reader, stated: tuple[float, ...]) -> tuple[float, ...]:
    """Return the scale of another tool's file, from its shapes or else as ``stated``."""
    shapes = [reader.shapes(index) for index in range(len(reader))]
    ratios = {hr[axis] / lr[axis] for lr, hr in shapes for axis in (1, 2)}
    if len(ratios) > 1 or min(ratios) % 1:
        raise SRDataError(
            f"{reader.path} pairs images whose sizes differ by no one whole scale. "
            "Evaluate on the folder of images."
        )
    if ratios == {1} and len(stated) != 1:
        raise OptionError(f"{reader.path} does not record its scale. Give one --scale.")
    return stated if ratios == {1} else (int(min(ratios)),)


def _filled_pair(reader: Reader, index: int) -> tuple[Array, Array, Array | None]:
    """Return LR, HR with no NaN, and which pixels of LR holes spoil, if any do."""
    lr, hr = reader.pair(index, 255)
    missing = np.isnan(hr[0])
    if reader.planes is None or not missing.any():
        return lr, hr, None
    spoilt = reader.planes.spoilt(index)
    return lr, to_255(reader.whole_pair(index)[1]), spoilt.whole() if spoilt else None


def warn_unless_comparable(reader: Reader) -> None:
    path, recipe = reader.path, reader.recipe
    if recipe is None or recipe.compat:
        origin = "was built with --compat" if recipe else "looks like a classic script's file"
        warn(f"{path} {origin}. {NOT_COMPARABLE} Evaluate on the images instead.")
    elif recipe.degraded or not _is_exact_bicubic(reader, recipe):
        warn(f"{path} has LR that is not exact bicubic, so bicubic tables do not apply to it.")


def _is_exact_bicubic(reader: Reader, recipe: Recipe) -> bool:
    if recipe.paired:
        return given_lr_is_bicubic(reader, recipe)
    # Only a small Y input loses anything by being stored in 8 bits.
    return recipe.dtype != "uint8" or recipe.upsampled or recipe.color != "y"


def given_lr_is_bicubic(reader: Reader, recipe: Recipe) -> bool:
    """Whether given LR images are within rounding of ours, as MATLAB's own files are."""
    scale, distances = recipe.scales[0], []
    for lr, hr in _some_whole_pairs(reader):
        if hr.shape[1] != recipe.grid.geometry.large(lr.shape[1]):
            return False  # It is a patch whose label lost a border.
        ours = bicubic(hr, 1 / scale).clip(0, 255)
        ours = bicubic(ours, scale).clip(0, 255) if recipe.upsampled else ours
        distances.append(_inner_distance(lr, ours, math.ceil(4 * scale) if recipe.upsampled else 2))
    return sum(distances) <= _ROUNDING * len(distances)


def foreign_lr_is_degraded(reader: Reader, scale: float) -> bool:
    """Whether another tool's inputs are further from bicubic than any library's bicubic is."""
    distances = []
    for lr, hr in _some_whole_pairs(reader):
        if lr.shape[1] >= hr.shape[1]:  # Such a file may mix several scales, as VDSR's do.
            distances.append(min(_off_bicubic(lr, hr, each) for each in {scale, 2, 3, 4}))
        elif hr.shape[1:] == Geometry.of(scale).large_size(lr.shape[1:]):
            distances.append(_inner_distance(lr, bicubic(hr, 1 / scale)))
    return bool(distances and np.median(distances) > _OTHER_LIBRARY)


def _off_bicubic(lr: Array, hr: Array, scale: float) -> float:
    """Compare an upsampled input after shrinking it, since a patch may begin inside a block."""
    height, width = cut_to(hr.shape[1:], Geometry.of(scale).hr)
    if min(height, width) < 3 * scale:
        return 0
    border = (lr.shape[1] - hr.shape[1]) // 2
    ours = bicubic(bicubic(hr[:, :height, :width], 1 / scale), scale)
    theirs = lr[:, border : border + height, border : border + width]
    return _inner_distance(bicubic(theirs, 1 / scale), bicubic(ours, 1 / scale))


def _inner_distance(one: Array, other: Array, edge: int = 2) -> float:
    """Leave out the edge, since tools pad in their own ways."""
    edge = min(edge, min(one.shape[1:]) // 4)
    return distance(less_border(one, edge), less_border(other, edge))


def _some_whole_pairs(reader: Reader) -> Iterator[tuple[Array, Array]]:
    """Yield every pair of an eval file, or a few from all over a training file, from 0 to 255."""
    if reader.whole_images:
        yield from (_filled_pair(reader, index)[:2] for index in range(len(reader)))
        return
    total = len(reader) if reader.planes is None else len(reader.planes)
    for at in range(0, total, math.ceil(total / _SAMPLES) or 1):
        lr, hr = reader.pair(at, 255) if reader.planes is None else reader.whole_pair(at)
        yield to_255(lr), to_255(hr)


def is_prepared(path: str) -> bool:
    if has_array_suffix(path) or not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"\x89HDF" or Path(path).suffix.lower() in (".h5", ".hdf5")
