"""Saving matplotlib's figures as PNG or PDF files.

Each file carries a mark in its metadata, so that a new figure replaces only an earlier one.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from srdata.base.atomic import require_plain_file, require_unprotected
from srdata.base.extras import import_extra
from srdata.base.windows import require_closed
from srdata.errors import OptionError, SRDataError

_MARK = "srdata figure"
_METADATA = {"png": {"Software": _MARK}, "pdf": {"Creator": _MARK, "CreationDate": None}}


def can_draw() -> bool:
    return find_spec("matplotlib") is not None


@contextmanager
def new_figure(purpose: str, **options: Any) -> Iterator[Any]:
    """Yield a figure that leaves pyplot's state alone. Draw it and save it within the block."""
    matplotlib = import_extra("matplotlib", "plot", purpose)
    figures = import_extra("matplotlib.figure", "plot", purpose)
    # Journals refuse matplotlib's usual Type 3 fonts, and TeX would read names as commands.
    with matplotlib.rc_context({"pdf.fonttype": 42, "text.usetex": False}):
        yield figures.Figure(**options)


def as_file(figure: Any, kind: str, dpi: int) -> bytes:
    """Return the bytes of ``figure`` as a file of ``kind``, "png" or "pdf"."""
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=dpi, bbox_inches="tight", metadata=_METADATA[kind])
    return file.getvalue()


def is_replaceable(path: Path) -> bool:
    """Whether ``path`` is free, an empty file, or one from ``as_file``."""
    if not path.is_file():
        return not path.exists()
    contents = path.read_bytes()
    marks = (f"Software\0{_MARK}", f"/Creator ({_MARK})")
    return not contents or any(mark.encode() in contents for mark in marks)


def require_writable(output: Path, force: bool) -> str:
    """Refuse an ``output`` that a figure may not replace. Return its kind, "png" or "pdf"."""
    kind = output.suffix.lower().removeprefix(".")
    if kind not in _METADATA:
        raise OptionError(f"The picture's name must end in .png or .pdf, not {output.name}.")
    require_plain_file(output)
    require_unprotected(output, force)
    if not (force or is_replaceable(output)):
        raise SRDataError(
            f"{output} is not an earlier figure. Choose another name, or pass --force."
        )
    require_closed(output)
    return kind
