"""Telling the user something without stopping the work."""

import warnings

from srdata.errors import SRDataWarning


def warn(message: str) -> None:
    warnings.warn(message, SRDataWarning, stacklevel=3)


def add_note(error: BaseException, note: str) -> None:
    """``error.add_note``, which Python 3.10 lacks. The command line prints these."""
    vars(error).setdefault("__notes__", []).append(note)
