"""Building a user's own network from its name."""

import importlib
import inspect
import os
import pkgutil
import sys
from operator import attrgetter
from typing import Any

import torch

from srdata.errors import OptionError, SRDataError
from srdata.models.checkpoint import Weights

_SCALE_PARAMETERS = ("scale", "scale_factor", "upscale", "upscale_factor")


def from_factory(spec: str, scale: int, weights: Weights | None) -> Any:
    """Call ``package.module:factory``, with the scale if it has a parameter for it."""
    module_name, _, attribute = spec.partition(":")
    if not module_name or not attribute:
        raise OptionError(f"--model takes package.module:factory, not {spec!r}.")
    folder = os.getcwd()
    sys.path.insert(0, folder)
    try:
        if all(part.isidentifier() for part in module_name.split(".")):
            factory = pkgutil.resolve_name(spec)
        else:  # resolve_name refuses files such as my-net.py and 01_net.py, which do import.
            factory = attrgetter(attribute)(importlib.import_module(module_name))
        parameters = inspect.signature(factory).parameters
        name = next((name for name in _SCALE_PARAMETERS if name in parameters), None)
        model = factory(**{name: scale}) if name else factory()
    except Exception as error:
        raise SRDataError(
            f"Cannot build {spec} ({type(error).__name__}: {error}). It must be importable from "
            "the current folder, and take no arguments or only `scale`."
        ) from error
    finally:
        sys.path.remove(folder)
    if not callable(model) or (weights and not isinstance(model, torch.nn.Module)):
        raise SRDataError(f"{spec} returned {type(model).__name__}. It must return an nn.Module.")
    if weights:
        weights.load_into(model)
    return model
