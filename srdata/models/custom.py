"""A user's own network or metric: importing it by name, and wrapping it to be trained."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from srdata.base.validation import plain_scale
from srdata.errors import OptionError, SRDataError
from srdata.models.checkpoint import Weights
from srdata.models.model import Model
from srdata.models.networks import Needs, Network
from srdata.models.runner import at_scale, takes_any_scale

_SCALE_PARAMETERS = ("scale", "scale_factor", "upscale", "upscale_factor")
_FILE_MODULE = "_network_file"


class OwnNetwork(Network):
    """A user's ``module``, which works from 0 to ``white``, with what a trial found of it."""

    def __init__(self, module: torch.nn.Module, found: Model, white: int) -> None:
        super().__init__(found.scale, found.channels)
        self.model, self.white = module, white
        self.arch, self.upsampled = type(module).__name__, found.upsampled
        self.frames, self.label = found.frames, found.label
        self.any_scale = takes_any_scale(module)

    @property
    def bare(self) -> torch.nn.Module:
        return self.model

    @property
    def needs(self) -> Needs:
        return Needs(self.channels, self.scale, self.upsampled, white=1, frames=self.frames)

    def forward(self, image: torch.Tensor, scale: float | None = None) -> torch.Tensor:
        output = at_scale(self.model, scale or self.scale or 1)(image * self.white)
        # In training, some networks return further outputs after the picture.
        picture: torch.Tensor = output[0] if isinstance(output, (tuple, list)) else output
        return picture / self.white


def from_factory(spec: str, scale: float, weights: Weights | None) -> tuple[Any, bool]:
    """Call ``path/net.py:Net`` or ``package.module:factory``, with the scale if it takes one.

    Return the network, and whether its weights are random.
    """
    module_name, attribute = _parts(spec, "--model takes path/net.py:Net or package.module:factory")
    try:
        with _imported(module_name) as module:
            build = _at_scale(attrgetter(attribute)(module), scale)
            model = build()
            untrained = not weights and _is_untrained(model, build)
    except (Exception, SystemExit) as error:  # A script may parse our arguments, and exit.
        raise SRDataError(
            f"Cannot build {spec} ({type(error).__name__}: {error}). It must be importable from "
            "the current folder, and take no arguments or only `scale`."
        ) from error
    if not callable(model) or (weights and not isinstance(model, torch.nn.Module)):
        raise SRDataError(f"{spec} returned {type(model).__name__}. It must return an nn.Module.")
    if weights:
        weights.load_into(model)
    return model, untrained


def named_function(given: object, flag: str) -> Callable[..., Any]:
    """Return a function that is given or named. A class is built with no arguments."""
    found: object = _named_object(given, flag) if isinstance(given, str) else given
    if isinstance(found, type):
        try:
            found = found()
        except Exception as error:
            raise SRDataError(
                f"Cannot build the {flag[2:]} {found.__name__} with no arguments "
                f"({type(error).__name__}: {error}). Build it in a module of your own."
            ) from error
    if not callable(found):
        raise OptionError(f"{flag} takes module:function, or a function, not {given!r}.")
    return found


def _named_object(spec: str, flag: str) -> Any:
    """Return what ``path/file.py:name`` or ``package.module:name`` names."""
    module_name, attribute = _parts(spec, f"{flag} takes path/file.py:function or module:function")
    try:
        with _imported(module_name) as module:
            return attrgetter(attribute)(module)
    except (Exception, SystemExit) as error:
        raise SRDataError(
            f"Cannot load {spec} ({type(error).__name__}: {error}). It must be importable from "
            "the current folder."
        ) from error


def _parts(spec: str, rule: str) -> tuple[str, str]:
    module_name, _, attribute = spec.rpartition(":")
    if not module_name or not attribute or attribute[0] in "/\\":  # The colon may be a drive's.
        raise OptionError(f"{rule}, not {spec!r}.")
    if _names_a_file(module_name) and not os.path.isfile(os.path.expanduser(module_name)):
        raise SRDataError(f"Cannot build {spec}: {module_name} is not a file. Check its path.")
    return module_name, attribute


def _at_scale(factory: Callable[..., Any], scale: float) -> Callable[[], Any]:
    parameters = inspect.signature(factory).parameters
    name = next((name for name in _SCALE_PARAMETERS if name in parameters), None)
    return partial(factory, **{name: plain_scale(scale)}) if name else factory


def _names_a_file(module_name: str) -> bool:
    """Whether ``x.py`` is a file's path, and not the module ``py`` of the package ``x``."""
    return module_name.endswith(".py") and not os.path.isfile(
        module_name.replace(".", os.sep) + ".py"
    )


@contextmanager
def _imported(module_name: str) -> Iterator[ModuleType]:
    with _on_sys_path(os.getcwd()):
        if _names_a_file(module_name):
            path = Path(module_name).expanduser().resolve()
            with _on_sys_path(str(path.parent)), _unimporting(path.parent):
                yield _run_file(path)
        else:
            yield importlib.import_module(module_name)


def _run_file(path: Path) -> ModuleType:
    """Import it as a package over its folder, so that ``from .blocks import`` works too."""
    spec = importlib.util.spec_from_file_location(
        _FILE_MODULE, path, submodule_search_locations=[str(path.parent)]
    )
    assert spec and spec.loader
    module = sys.modules[_FILE_MODULE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def _on_sys_path(folder: str) -> Iterator[None]:
    sys.path.insert(0, folder)
    try:
        yield
    finally:
        sys.path.remove(folder)


@contextmanager
def _unimporting(folder: Path) -> Iterator[None]:
    """Drop the modules that the block imports from ``folder``.

    Otherwise a second network, with a ``blocks.py`` of its own, would get the first one's.
    """
    before = set(sys.modules)
    try:
        yield
    finally:
        fresh = set(sys.modules) - before
        local = {name for name in fresh if "." not in name and _lies_in(folder, name)}
        for name in fresh:
            if name.partition(".")[0] in {_FILE_MODULE, *local}:
                del sys.modules[name]


def _lies_in(folder: Path, name: str) -> bool:
    spec = getattr(sys.modules[name], "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin]) if spec else []
    return any(place and Path(place).parent == folder for place in places)


def _is_untrained(model: object, build: Callable[[], Any]) -> bool:
    """Whether most of the model's parameters come out differently when it is built again.

    Those of a factory that loads its own weights do not, and nor do fixed filters.
    """
    if not isinstance(model, torch.nn.Module) or not (ours := list(model.parameters())):
        return False
    if any(map(torch.nn.parameter.is_lazy, ours)):
        return True
    with torch.random.fork_rng(devices=[]):
        pairs = zip(ours, build().parameters(), strict=False)
    drawn = sum(first.numel() for first, second in pairs if not torch.equal(first, second))
    return 2 * drawn > sum(parameter.numel() for parameter in ours)
