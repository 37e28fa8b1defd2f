"""Opening any file of pairs, with the reader that suits its layout."""

import os
from collections.abc import Sequence
from typing import Any

from srdata.base.messages import few, lookalike_at
from srdata.errors import OptionError, SRDataError
from srdata.store import schema
from srdata.store.classic.detect import KNOWN_KEYS
from srdata.store.classic.reader import ClassicReader
from srdata.store.compact.live import LiveReader
from srdata.store.compact.planes import StoredPlanes
from srdata.store.compact.reader import CompactReader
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
                kind = LiveReader if planes.recipe.live else CompactReader
                return kind(planes, planes.recipe, planes.kept)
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
