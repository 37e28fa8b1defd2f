"""Importing the libraries that only an extra installs."""

import importlib
from typing import Any

from srdata.errors import MissingExtraError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import ``module``, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        from importlib.metadata import distributions

        # By name, pip adds the extra to the copy that is installed, wherever that came from.
        if any(distributions(name="srdata-toolkit")):
            way_out = f"Run `pip install 'srdata-toolkit[{extra}]'`."
        else:
            way_out = f"Run `pip install '.[{extra}]'` in srdata's source folder."
        raise MissingExtraError(
            f"{purpose} needs the `{extra}` extra ({module} could not be imported). {way_out}"
        ) from error
