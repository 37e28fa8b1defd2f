"""Telling the user something without stopping the work."""

import inspect
import warnings

from srdata.base.wording import printable
from srdata.errors import SRDataWarning


def warn(message: str) -> None:
    """Warn at the caller's line: the nearest one outside srdata, however deep we are."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("srdata."):
        level, frame = level + 1, frame.f_back
    warnings.warn(printable(message), SRDataWarning, stacklevel=level)


def add_note(error: BaseException, note: str) -> None:
    """``error.add_note``, which Python 3.10 lacks. The command line prints these."""
    vars(error).setdefault("__notes__", []).append(note)
