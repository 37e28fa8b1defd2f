"""Opening any file of pairs, with the reader that suits its layout and its recipe."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from srdata.base.messages import few, lookalike_at
from srdata.degradations.chain import Degradation, require_channels
from srdata.errors import OptionError, SRDataError
from srdata.pixels.levels import Array
from srdata.recipes.recipe import Recipe
from srdata.store import schema
from srdata.store.classic.detect import KNOWN_KEYS
from srdata.store.classic.reader import ClassicReader
from srdata.store.compact.live import LiveReader
from srdata.store.compact.planes import StoredPlanes
from srdata.store.compact.reader import CompactReader
from srdata.store.compact.scaled import PointReader, ScaledReader
from srdata.store.hdf5 import MappedFile, text_attribute
from srdata.store.reader import Reader, ValueRange


def open_reader(
    path: str | os.PathLike[str],
    keys: Sequence[str] | None = None,
    value_range: ValueRange | None = None,
    *,
    among_others: bool = False,
) -> Reader:
    """Return a reader for a compact, classic or Caffe file.

    ``keys`` and ``value_range`` describe another tool's file, so a compact file refuses them. If it
    is ``among_others`` in a list, it ignores them, since they may be meant for one of the others.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise OptionError(f"The file must be given as a path, not {path!r}.")
    file = MappedFile(os.path.expanduser(path))
    with file.parsing(), file.open_hdf5() as root:
        if text_attribute(root, "format") == schema.FORMAT:
            if (keys is None and value_range is None) or among_others:
                planes = StoredPlanes(file, root)
                return _compact_reader(planes, planes.recipe, planes.kept)
            raise OptionError(
                f"{file.path} is a compact file, which describes itself. "
                "Leave out keys and value_range."
            )
        if "pixels" in root and "planes" in root:
            raise file.damaged("its `format` attribute is wrong")
        # MATLAB's -v7.3 files are HDF5, and open if they hold arrays that are known or named.
        if keys is None and not any(set(known) <= set(root) for known in KNOWN_KEYS):
            _refuse_matlab(file, root)
        return ClassicReader(file, root, keys, value_range)


def _compact_reader(planes: StoredPlanes, recipe: Recipe, kept: Array | None) -> Reader:
    if recipe.any_scale:
        return (PointReader if recipe.points else ScaledReader)(planes, recipe, kept)
    return (LiveReader if recipe.live else CompactReader)(planes, recipe, kept)


def as_built(reader: Reader) -> Reader:
    """Return the pairs that the file's own recipe gives, whatever has been changed since."""
    planes = reader.planes
    return reader if planes is None else CompactReader(planes, planes.recipe, planes.kept)


def with_chain(reader: Reader, chain: Degradation | None, seed: int | None = None) -> Reader:
    """Return a reader of the same HR patches, whose inputs ``chain`` makes with ``seed``."""
    if reader.planes is None:
        raise reader.needs_planes("a chain to degrade")
    built = reader.planes.recipe
    if built.eval:
        raise SRDataError(
            f"{reader.path} holds whole images, whose inputs are fixed. "
            "Build it again with `srdata prepare --eval --degrade`."
        )
    if chain:
        require_channels(chain, built.channels)
    recipe = replace(built, blur=None, noise=None, jpeg=None, paired=False)
    recipe = replace(recipe, chain=chain or built.chain, seed=built.seed if seed is None else seed)
    if recipe.chain != built.chain:
        recipe = replace(recipe, denoising=recipe.can_be_denoising, unclipped=built.reading.ranged)
    return _compact_reader(reader.planes, recipe, reader.planes.kept)


def with_changes(reader: Reader, changes: Mapping[str, Any]) -> Reader:
    """Return the pairs that a rebuild would give with these fields of the recipe changed."""
    planes, recipe = reader.planes, reader.recipe
    if planes is None or recipe is None:
        named = [name for name in ("scales", "frames") if name in changes]
        raise reader.needs_planes(few(named) or "patch_size or stride")
    if "scales" in changes:
        if recipe.paired or recipe.spans or planes.holed.any():
            held = "missing pixels" if planes.holed.any() else "inputs that are not plain bicubic"
            raise SRDataError(
                f"{reader.path} has {held}, so it serves only its own scale. Build a file for "
                "each scale."
            )
        changes = {**changes, "any_scale": True}
        if changes.get("points", 0) is None:
            changes["points"] = changes.get("patch_size", recipe.patch_size) ** 2
        elif 1 in changes["scales"] and not (recipe.chain or "points" in changes):
            raise OptionError("At scale 1 each input would equal its label. Leave it out.")
    recipe = replace(recipe, **changes)
    if not recipe.frames:
        recipe = replace(recipe, interval=1, label="all", reverse=False)
    if recipe == reader.recipe:
        return reader
    return _compact_reader(planes, recipe, None)


def _refuse_matlab(file: MappedFile, root: Any) -> None:
    if lookalike_at(file.path):
        raise SRDataError(
            f"{file.path} is a MATLAB .mat file with the variables {few(list(root), 20)}. If two "
            "of them are arrays of patches, name them with --keys. Otherwise save its images as "
            "PNG with imwrite, and run `srdata prepare`."
        )


def is_ours(path: str | os.PathLike[str]) -> bool:
    """Whether srdata wrote ``path``, even in a newer version, and nobody has added to it."""
    try:
        file = MappedFile(os.fspath(path))
        with file.parsing(), file.open_hdf5() as root:
            if text_attribute(root, "format") == schema.FORMAT:
                return True
            if not any(set(keys) == set(root) for keys in KNOWN_KEYS):
                return False
            return ClassicReader(file, root, None, 1).is_ours
    except SRDataError:
        return False
