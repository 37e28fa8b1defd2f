"""Test sets: a folder of images, or an eval file."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from srdata.base.messages import few, warn
from srdata.errors import OptionError, SRDataError
from srdata.pixels.alignment import distance
from srdata.pixels.enlarger import bicubic
from srdata.pixels.levels import Array, to_255
from srdata.recipes.compat import NOT_COMPARABLE
from srdata.recipes.recipe import Recipe
from srdata.scoring.case import Case
from srdata.scoring.posing import StoredCases, from_picture
from srdata.scoring.reading import Reading
from srdata.sources.find import find_sources
from srdata.sources.pairing import Size, hr_alone
from srdata.sources.reporting import Notes, readable
from srdata.sources.selection import ground_truth
from srdata.store.opening import open_reader
from srdata.store.reader import Reader, Run

# In 8-bit levels. Rounding RGB and then Y gives about 0.4, and another kernel 0.6 or more.
_ROUNDING = 0.55


class FolderSet:
    scales: tuple[int, ...] = ()  #: Any.

    def __init__(self, path: str, wanted: tuple[int, ...], reading: Reading) -> None:
        self._path, self._notes = path, Notes()
        decoder, files = reading.decoder, reading.files
        found = find_sources(path, pairs=True, arrays=decoder.options.measuring)
        found = files.applied(hr_alone(found, path, decoder), path)
        self._sources = {}
        for scale in wanted:
            truth = ground_truth(found, path, files, decoder, scale)
            frames = [frame for source in truth.sources for frame in decoder.frames(source)]
            truth = replace(truth, sources=reading.frames_among(frames, path))
            self._sources[scale] = readable(truth, path, decoder)
        every = list(dict.fromkeys(each for part in self._sources.values() for each in part))
        self.decoder = reading.decoder_for(every) if every else decoder
        banded = every if decoder.options.keeps_bands else []
        self.band_counts = {self.decoder.header(source).bands for source in banded}

    def missing_inputs(self, scale: int) -> str | None:
        """Say why there are no inputs at ``scale``, or return None if there are."""
        if scale > 1:
            return None
        return (
            f"{self._path} gives ground truth alone, so at scale 1 each input would equal its "
            "label. Build a file with `srdata prepare --eval --scale 1` and either --lr-dir or "
            "--degrade, and give that instead."
        )

    def sizes(self, scale: int) -> list[tuple[str, Size]]:
        """Return the name and the size of each HR image."""
        headers = {source.name: self.decoder.header(source) for source in self._sources[scale]}
        return [(name, (header.height, header.width)) for name, header in headers.items()]

    def hashes(self, scale: int) -> list[tuple[str, str]]:
        """Return the name of each HR image, and the SHA-256 of its file."""
        return [(source.name, self.decoder.hashed(source)[0]) for source in self._sources[scale]]

    def cases(self, scale: int) -> Iterator[Case]:
        with self._notes:
            for source in self._sources[scale]:
                picture = self._notes.picture(source, self.decoder)
                yield from_picture(source, scale, picture, self.decoder.options)


class FileSet:
    """``only`` holds the hashes of the sources to score, if they are not all."""

    def __init__(
        self, path: str, wanted: tuple[int, ...], reading: Reading, only: set[str] | None = None
    ) -> None:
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
        self.decoder = reading.decoder_beside(reader)
        self._cases = StoredCases(reader, reading.decoder.options.keeps_bands)
        self.band_counts = self._cases.band_counts
        recipe = reader.recipe
        has_tables = (1,) not in (wanted, recipe and recipe.scales)
        if has_tables and (reading.for_tables or not (recipe and recipe.chain)):
            _warn_unless_comparable(path, reader)
        # Pairs of one size may be upsampled, so only the user can say that they are at scale 1.
        usable = wanted if reading.scale_stated or wanted != (1,) else ()
        self.scales = recipe.scales if recipe else self._foreign_scale(path, usable)
        if wanted and not set(wanted) & set(self.scales):
            other = (
                "with --lr-dir or --degrade"
                if wanted == (1,)
                else "or evaluate on the folder of images"
            )
            raise SRDataError(
                f"{path} was built at scale {few(self.scales)}, not {few(wanted)}. "
                f"Prepare it at that scale, {other}."
            )
        self._names = reader.names()
        runs = reader.runs() or [Run("", "", len(reader))]
        self._grey = [run.grey for run in runs for _ in range(run.pairs)]
        self._sources = [number for number, run in enumerate(runs) for _ in range(run.pairs)]
        self._hashes, self._only = [run.sha256 for run in runs for _ in range(run.pairs)], only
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

    def missing_inputs(self, scale: int) -> str | None:
        return None

    def _indices(self, scale: int) -> list[int]:
        indices = [index for index, value in enumerate(self._scale_of) if value == scale]
        return [i for i in indices if self._only is None or self._hashes[i] in self._only]

    def hashes(self, scale: int) -> list[tuple[str, str]]:
        return [(self._names[index], self._hashes[index]) for index in self._indices(scale)]

    def sizes(self, scale: int) -> list[tuple[str, Size]]:
        shapes = {index: self._reader.shapes(index)[1] for index in self._indices(scale)}
        return [(self._names[index], (shape[1], shape[2])) for index, shape in shapes.items()]

    def cases(self, scale: int) -> Iterator[Case]:
        recipe = self._reader.recipe
        plain = recipe is not None and not (recipe.degraded or recipe.paired or recipe.compat)
        for index in self._indices(scale):
            lr, hr, spoilt = _filled_pair(self._reader, index)
            self._reader.files[0].release()
            case = Case(self._names[index], scale, self._grey[index], None, (lr, hr), plain)
            yield self._cases.case(case, self._sources[index], spoilt)


def _filled_pair(reader: Reader, index: int) -> tuple[Array, Array, Array | None]:
    """Return LR, HR with no NaN, and which pixels of LR holes spoil, if any do."""
    lr, hr = reader.pair(index, 255)
    missing = np.isnan(hr[0])
    if reader.planes is None or not missing.any():
        return lr, hr, None
    ratio = hr.shape[1] // lr.shape[1]
    return lr, to_255(reader.whole_pair(index)[1]), missing[::ratio, ::ratio]


def _warn_unless_comparable(path: str, reader: Reader) -> None:
    recipe = reader.recipe
    if recipe is None or recipe.compat:
        origin = "was built with --compat" if recipe else "looks like a classic script's file"
        warn(f"{path} {origin}. {NOT_COMPARABLE} Evaluate on the images instead.")
    elif recipe.degraded or not _has_bicubic_lr(reader, recipe):
        warn(f"{path} has LR that is not exact bicubic, so bicubic tables do not apply to it.")


def _has_bicubic_lr(reader: Reader, recipe: Recipe) -> bool:
    """Given LR images count if they are within rounding of ours, as MATLAB's own files are."""
    if not recipe.paired:  # Only a small Y input loses anything by being stored in 8 bits.
        return recipe.dtype != "uint8" or recipe.upsampled or recipe.color != "y"
    scale, distances = recipe.scales[0], []
    for index in range(len(reader)):
        lr, hr, _ = _filled_pair(reader, index)
        ours = bicubic(hr, 1 / scale).clip(0, 255)
        ours = bicubic(ours, scale).clip(0, 255) if recipe.upsampled else ours
        edge = min(4 * scale if recipe.upsampled else 2, min(lr.shape[1:]) // 4)
        inner = np.s_[:, edge : -edge or None, edge : -edge or None]  # Tools pad in their own ways.
        distances.append(distance(lr[inner], ours[inner]))
    return sum(distances) <= _ROUNDING * len(distances)


def open_set(path: str, scales: tuple[int, ...], reading: Reading) -> FolderSet | FileSet:
    return (FileSet if is_prepared(path) else FolderSet)(path, scales, reading)


def has_clean_inputs(path: str) -> bool:
    """Whether the inputs of a test set are known to be plain bicubic."""
    if not is_prepared(path):
        return True
    recipe = open_reader(path).recipe
    return recipe is not None and not (recipe.degraded or recipe.paired)


def is_prepared(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"\x89HDF" or Path(path).suffix.lower() in (".h5", ".hdf5")
