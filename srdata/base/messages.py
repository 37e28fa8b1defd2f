"""Warnings, and parts of messages: counts, lists, sizes, and what an unusable file holds."""

import inspect
import os
import re
import warnings
from collections.abc import Iterable, Sequence

from srdata.errors import SRDataWarning

# Controls, line separators, marks that reverse the direction of text, and bytes that are not UTF-8.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_AS_IMAGES = "save each image in a .npy file of its own with numpy.save"


def printable(text: object) -> str:
    """Return ``text`` as one line that cannot act on a terminal: a newline becomes ``\\n``."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def few(items: Sequence[object], limit: int = 5) -> str:
    """Join the first few ``items`` and count the rest."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(printable, items[:limit])) + more


def bullets(lines: Iterable[str]) -> str:
    return "".join(f"\n  {printable(line)}" for line in lines)


def format_bytes(size: float) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size:.0f} bytes"


def warn(message: str) -> None:
    """Warn at the caller's line: the nearest one outside srdata, however deep we are."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("srdata."):
        level, frame = level + 1, frame.f_back
    warnings.warn(printable(message), SRDataWarning, stacklevel=level)


def add_note(error: BaseException, note: str) -> None:
    """``error.add_note``, which Python 3.10 lacks. The command line prints these."""
    vars(error).setdefault("__notes__", []).append(note)


def lookalike(start: bytes, name: str = "", convert: str = _AS_IMAGES) -> str | None:
    """Recognise a file that is often given by mistake: a Git LFS pointer, or MATLAB or NumPy data.

    ``start`` is its first 128 bytes. Returns the rest of a sentence that begins with the file's
    name, or None. ``convert`` is the advice on what to do with its arrays.
    """
    if start.removeprefix(b"\xef\xbb\xbf").startswith(_LFS_POINTER):
        return (
            "is a Git LFS pointer, not the file itself. Run `git lfs install` and `git lfs pull` "
            "in its repository, or download the real file."
        )
    if start.startswith(b"MATLAB "):
        kind, load = "MATLAB .mat file", "scipy.io.loadmat"
    elif start.startswith(b"\x93NUMPY") and convert == _AS_IMAGES:
        return (
            "is a NumPy .npy array. If it holds an image, give it to `srdata prepare "
            "--images-dir`, under a name that ends in .npy."
        )
    elif start.startswith(b"\x93NUMPY"):
        kind, load = "NumPy .npy array", "numpy.load"
    elif start.startswith(b"PK") and name.lower().endswith(".npz"):
        kind, load = "NumPy .npz archive", "numpy.load"
    else:
        return None
    return f"is a {kind}, which srdata cannot use here. Open it with {load}, and {convert}."


def lookalike_at(path: str | os.PathLike[str], convert: str = _AS_IMAGES) -> str | None:
    """``lookalike`` for the file at ``path``."""
    try:
        with open(path, "rb") as file:
            return lookalike(file.read(128), os.fspath(path), convert)
    except OSError:
        return None
