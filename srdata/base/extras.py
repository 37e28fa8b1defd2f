"""Importing the libraries that only an extra installs."""

import importlib
from typing import Any

from srdata.errors import MissingExtraError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import ``module``, or say which extra provides it, or why the installed copy fails."""
    try:
        return importlib.import_module(module)
    except Exception as error:  # A library built for another NumPy raises almost anything.
        if not (isinstance(error, ModuleNotFoundError) and error.name == module):
            raise MissingExtraError(
                f"{purpose} needs {module}, which is installed but fails to import "
                f"({type(error).__name__}: {error}). Repair or upgrade the package at fault."
            ) from error
        from importlib.metadata import distributions

        # If srdata is installed, pip adds the extra to that copy, even one from a clone.
        if any(distributions(name="srdata-toolkit")):
            way_out = f'Run `pip install "srdata-toolkit[{extra}]"`.'
        else:
            way_out = f"""Run `pip install ".[{extra}]"` in srdata's source folder."""
        raise MissingExtraError(
            f"{purpose} needs the `{extra}` extra ({module} could not be imported). {way_out}"
        ) from error
