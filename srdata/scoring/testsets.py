"""Test images, from a folder or an eval file, in the forms that methods take."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from srdata.base.notices import warn
from srdata.base.wording import few
from srdata.errors import OptionError, SRDataError
from srdata.images.choosing import Filter, ground_truth
from srdata.images.decode import Decoder
from srdata.images.find import find_sources
from srdata.images.listed_pairs import hr_alone
from srdata.images.reporting import Notes, readable
from srdata.images.sizes import Size, cut_to
from srdata.pixels.color import rgb_to_y
from srdata.pixels.enlarger import bicubic
from srdata.pixels.levels import Array, to_255, to_depth
from srdata.pixels.likeness import distance
from srdata.recipes.compat import NOT_COMPARABLE
from srdata.recipes.planes import make_planes
from srdata.recipes.presets import make_recipe
from srdata.recipes.recipe import Recipe
from srdata.store.opening import open_reader
from srdata.store.reader import Reader, Run, ValueRange

# In 8-bit levels. Rounding RGB and then Y gives about 0.4, and another kernel 0.6 or more.
_ROUNDING = 0.55


class Reading(NamedTuple):
    """How images are chosen and decoded, and how another tool's file is to be understood."""

    decoder: Decoder = Decoder()
    keys: Sequence[str] | None = None
    value_range: ValueRange | None = None
    chosen: Filter = Filter()


def recolour(planes: Array, color: str, grey_source: bool) -> Array:
    """Return 8-bit ``planes`` (C, H, W) as Y or RGB. A grey source's pixels are its Y."""
    if color == "rgb":
        return np.broadcast_to(planes, (3, *planes.shape[1:]))
    if len(planes) == 1:
        return planes
    if grey_source:
        return to_depth(planes.mean(axis=0, keepdims=True), 255, np.uint8)
    return rgb_to_y(np.moveaxis(planes, 0, 2))[None]


@dataclass(frozen=True)
class Case:
    """One test image at one scale: a ``picture``, or the ``stored`` LR and HR of a file."""

    name: str
    scale: int
    grey: bool
    picture: Array | None = None
    stored: tuple[Array, Array] | None = None
    plain: bool = False  #: The stored LR is just our bicubic of the stored HR.

    @property
    def native(self) -> str | None:
        """The one colour model that a file offers, or None if both are to be had."""
        return None if self.stored is None else "y" if len(self.stored[1]) == 1 else "rgb"

    def cut_to(self, multiple: int) -> "Case":
        """Return the case as it would be if HR had been cut to ``multiple`` at its far edges."""
        if self.stored is None:
            assert self.picture is not None
            height, width = cut_to((self.picture.shape[0], self.picture.shape[1]), multiple)
            return replace(self, picture=self.picture[:height, :width])
        lr, hr = self.stored
        height, width = cut_to((hr.shape[1], hr.shape[2]), multiple)
        ratio = hr.shape[1] // lr.shape[1]
        return replace(
            self, stored=(lr[:, : height // ratio, : width // ratio], hr[:, :height, :width])
        )

    def pair(self, color: str, upsampled: bool, dtype: str = "float32") -> tuple[Array, Array]:
        """Return LR and HR (C, H, W) from 0 to 255. What is made anew is ``dtype``."""
        if self.stored is None:
            assert self.picture is not None
            return self._made_from(self.picture, color, upsampled, dtype)
        if color == "rgb" and self.native == "y":
            raise SRDataError(
                f"{self.name} is stored as Y alone, and RGB is needed. "
                "Evaluate on the folder of images, or prepare the file with --color rgb."
            )
        lr, hr = self.stored
        stored_upsampled = lr.shape == hr.shape
        if self.plain and (color, upsampled) != (self.native, stored_upsampled):
            whole = all((plane == np.rint(plane)).all() for plane in hr)
            levels = to_depth(hr, 255, np.uint8 if whole else np.uint16)
            picture = levels[0] if self.grey or len(hr) == 1 else np.moveaxis(levels, 0, 2)
            return self._made_from(picture, color, upsampled, dtype)
        if stored_upsampled and not upsampled:
            raise SRDataError(
                f"{self.name} is stored already upsampled, and the model takes a small input. "
                "Prepare the eval file with the model's own --preset."
            )
        if upsampled and not stored_upsampled:
            lr = bicubic(lr, self.scale)
        lr = lr.astype(np.float32, copy=False).clip(0, 255)
        if color == self.native:
            return lr, hr
        luma = lr.mean(axis=0) if self.grey else rgb_to_y(np.moveaxis(lr, 0, 2), data_range=255)
        return luma[None], to_255(recolour(to_depth(hr, 255, np.uint8), "y", self.grey))

    def bicubic(self, color: str) -> tuple[Array, Array]:
        """Return LR enlarged by bicubic, and HR, in 8 bits."""
        lr, hr = self.pair(color, upsampled=True, dtype="uint8")
        return to_depth(lr, 255, np.uint8), to_depth(hr, 255, np.uint8)

    def _made_from(
        self, picture: Array, color: str, upsampled: bool, dtype: str
    ) -> tuple[Array, Array]:
        recipe, _ = make_recipe("srcnn", self.scale, {"eval": True, "color": color, "dtype": dtype})
        planes, _ = make_planes(picture, replace(recipe, upsampled=upsampled))
        if not planes:
            raise SRDataError(
                f"{self.name} is smaller than x{self.scale}. Lower --scale, or remove it."
            )
        return planes[0].lr, planes[0].hr


class FolderSet:
    scales: tuple[int, ...] = ()  #: Any.

    def __init__(self, path: str, wanted: tuple[int, ...], reading: Reading) -> None:
        self._decoder, self._notes = reading.decoder, Notes()
        found = reading.chosen.applied(
            hr_alone(find_sources(path, pairs=True), path, self._decoder), path
        )
        self._sources = {
            scale: readable(
                ground_truth(found, path, reading.chosen, self._decoder, scale), path, self._decoder
            )
            for scale in wanted
        }

    def sizes(self, scale: int) -> list[tuple[str, Size]]:
        """Return the name and the size of each HR image."""
        headers = {source.name: self._decoder.header(source) for source in self._sources[scale]}
        return [(name, (header.height, header.width)) for name, header in headers.items()]

    def cases(self, scale: int) -> Iterator[Case]:
        with self._notes:
            for source in self._sources[scale]:
                picture = self._notes.picture(source, self._decoder)
                yield Case(source.name, scale, picture.pixels.ndim == 2, picture.on_white())


class FileSet:
    def __init__(self, path: str, wanted: tuple[int, ...], reading: Reading) -> None:
        self._reader = reader = open_reader(
            path, reading.keys, reading.value_range, among_others=True
        )
        if not reader.whole_images:
            raise SRDataError(
                f"{path} holds training patches, not whole images. "
                "Evaluate on the folder of test images, or run `srdata prepare` with --eval."
            )
        if reading.chosen:
            raise OptionError(
                f"--include and --exclude choose among images, and {path} is a prepared file. "
                "Give them to `srdata prepare`, or evaluate on the folder."
            )
        if reader.part and reader.part.count > 1:
            raise SRDataError(f"{path} is one shard of a test set. Run `srdata merge` first.")
        reader.require_intact()
        recipe = reader.recipe
        if recipe is None or recipe.compat:
            origin = "was built with --compat" if recipe else "looks like a classic script's file"
            warn(f"{path} {origin}. {NOT_COMPARABLE} Evaluate on the images instead.")
        elif recipe.degraded or not _has_bicubic_lr(reader, recipe):
            warn(f"{path} has LR that is not exact bicubic, so bicubic tables do not apply to it.")
        self.scales = recipe.scales if recipe else self._foreign_scale(path, wanted)
        if wanted and not set(wanted) & set(self.scales):
            raise SRDataError(
                f"{path} was built at scale {few(self.scales)}, not {few(wanted)}. "
                "Prepare it at that scale, or evaluate on the folder of images."
            )
        self._names = reader.names()
        runs = reader.runs() or [Run("", "", len(reader))]
        self._grey = [run.grey for run in runs for _ in range(run.pairs)]
        self._scale_of = [self.scales[index % len(self.scales)] for index in range(len(reader))]
        if reader.planes is not None:
            self._scale_of = [reader.locate(index).scale for index in range(len(reader))]

    def _foreign_scale(self, path: str, wanted: tuple[int, ...]) -> tuple[int, ...]:
        shapes = [self._reader.shapes(index) for index in range(len(self._reader))]
        ratios = {hr[axis] / lr[axis] for lr, hr in shapes for axis in (1, 2)}
        if len(ratios) > 1 or min(ratios) % 1:
            raise SRDataError(
                f"{path} pairs images whose sizes differ by no one whole scale. "
                "Evaluate on the folder of images."
            )
        if ratios == {1} and len(wanted) != 1:
            raise OptionError(f"{path} does not record its scale. Give one --scale.")
        return wanted if ratios == {1} else (int(min(ratios)),)

    def _indices(self, scale: int) -> list[int]:
        return [index for index, value in enumerate(self._scale_of) if value == scale]

    def sizes(self, scale: int) -> list[tuple[str, Size]]:
        shapes = {index: self._reader.shapes(index)[1] for index in self._indices(scale)}
        return [(self._names[index], (shape[1], shape[2])) for index, shape in shapes.items()]

    def cases(self, scale: int) -> Iterator[Case]:
        recipe = self._reader.recipe
        plain = recipe is not None and not (recipe.degraded or recipe.paired or recipe.compat)
        for index in self._indices(scale):
            stored = self._reader.pair(index, 255)
            self._reader.files[0].release()
            yield Case(self._names[index], scale, self._grey[index], None, stored, plain)


def _has_bicubic_lr(reader: Reader, recipe: Recipe) -> bool:
    """Given LR images count if they are within rounding of ours, as MATLAB's own files are."""
    if not recipe.paired:  # Only a small Y input loses anything by being stored in 8 bits.
        return recipe.dtype != "uint8" or recipe.upsampled or recipe.color == "rgb"
    scale, distances = recipe.scales[0], []
    for index in range(len(reader)):
        lr, hr = reader.pair(index, 255)
        ours = bicubic(hr, 1 / scale).clip(0, 255)
        ours = bicubic(ours, scale).clip(0, 255) if recipe.upsampled else ours
        edge = min(4 * scale if recipe.upsampled else 2, min(lr.shape[1:]) // 4)
        inner = np.s_[:, edge : -edge or None, edge : -edge or None]  # Tools pad in their own ways.
        distances.append(distance(lr[inner], ours[inner]))
    return sum(distances) <= _ROUNDING * len(distances)


def open_set(path: str, scales: tuple[int, ...], reading: Reading) -> FolderSet | FileSet:
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            if file.read(4) == b"\x89HDF" or Path(path).suffix.lower() in (".h5", ".hdf5"):
                return FileSet(path, scales, reading)
    return FolderSet(path, scales, reading)
