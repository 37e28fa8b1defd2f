"""Saving our checkpoints, and reading the tensors in ours or anyone's."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import torch

from srdata.base.messages import warn
from srdata.base.validation import PathLike
from srdata.errors import SRDataError
from srdata.formats.options import MeasuringOptions
from srdata.models.integrity import broken, load_intact, require_form
from srdata.models.networks import ARCHITECTURES
from srdata.models.prefixes import by_prefix, left_out, only_prefix
from srdata.models.shapes import State
from srdata.recipes.recipe import Recipe

FORMAT = "srdata-checkpoint"
VERSION = 2  #: The newest that is read. A file gets the oldest that can describe it.
_WRAPPERS = ("state_dict", "model_state_dict", "params_ema", "params", "model")


@dataclass(frozen=True)
class Weights:
    """A file's state dict, and the tensors ``beside`` it under other keys.

    ``fields`` is the whole checkpoint if it is ours, and otherwise empty.
    """

    path: str
    state: State
    fields: dict[str, Any]
    beside: State

    @property
    def scales(self) -> list[int]:
        """The scales that the file records, or that the layers of a classic ESPCN show."""
        if self.fields:
            return list(self.fields["scales"])
        shuffled = self.state.get("last_part.0.weight"), self.state.get("first_part.0.weight")
        if shuffled[0] is not None and shuffled[1] is not None and shuffled[1].ndim == 4:
            scale = math.isqrt(len(shuffled[0]) // shuffled[1].shape[1])
            return (
                [scale] if scale > 1 else []
            )  # A network for upsampled inputs keeps the size too.
        return []

    @property
    def recipe(self) -> Recipe | None:
        """That of the training file, if the checkpoint is ours and the file had one."""
        recorded = self.fields.get("recipe")
        try:
            return None if recorded is None else Recipe.from_dict(recorded)
        except (SRDataError, TypeError, ValueError) as error:
            raise broken(self.path, f"its recipe cannot be read ({error})") from error

    def load_into(self, module: torch.nn.Module) -> None:
        """Load the whole state dict, or else all that is under the prefix that ``module`` fits."""
        wanted, state, remark = module.state_dict(), self.state, ""
        fitting = {key: part for key, part in by_prefix(state).items() if _fills(part, wanted)}
        if fitting and "" not in fitting:
            state = fitting[only_prefix(self.path, fitting)]
            remark = left_out(self.state, list(fitting))
        try:
            module.load_state_dict(state)
        except RuntimeError as error:
            raise SRDataError(
                f"{self.path} does not fit {type(module).__name__}. Check --model and --scale. "
                f"{' '.join(str(error).split())[:400]}"
            ) from error
        if remark:
            warn(f"{self.path}: {remark}")


def _fills(state: State, wanted: Mapping[str, Any]) -> bool:
    """Batch norm's counter may be missing, since torch supplies it for older files."""
    return all(
        key in state and (torch.nn.parameter.is_lazy(tensor) or state[key].shape == tensor.shape)
        for key, tensor in wanted.items()
        if isinstance(tensor, torch.Tensor) and not key.endswith("num_batches_tracked")
    )


def read_weights(path: PathLike) -> Weights:
    path = os.path.expanduser(path)
    if not os.path.isfile(path):
        raise SRDataError(f"{path} is not a file. Give a checkpoint, such as last.pt from a run.")
    loaded = load_intact(path)
    content = dict(loaded) if isinstance(loaded, Mapping) else {}
    fields = _checked_fields(path, dict(content)) if content.get("format") == FORMAT else {}
    wrapper = next((key for key in _WRAPPERS if isinstance(content.get(key), Mapping)), None)
    state = _tensors(content.pop(wrapper) if wrapper else content)
    if fields and not state:
        raise broken(path, "state_dict holds no tensors")
    if not state:
        raise SRDataError(f"{path} holds no state dict. Save model.state_dict() instead.")
    # DataParallel and torch.compile put these in front of every key.
    plain = {re.sub(r"\A(module\.|_orig_mod\.)+", "", key): value for key, value in state.items()}
    beside = _tensors(content) if wrapper and not fields else {}
    return Weights(path, plain if len(plain) == len(state) else state, fields, beside)


def _tensors(content: Mapping[Any, Any], depth: int = 3) -> State:
    """Return the tensors in nested dicts, with the keys that lead to each joined by dots."""
    found = {}
    for key, value in content.items():
        if isinstance(value, torch.Tensor):
            found[str(key)] = value
        elif isinstance(value, Mapping) and depth:
            found |= {f"{key}.{name}": item for name, item in _tensors(value, depth - 1).items()}
    return found


def _checked_fields(path: str, fields: dict[str, Any]) -> dict[str, Any]:
    require_form(path, fields, {"version": int})
    if fields["version"] > VERSION:
        raise SRDataError(f"{path} is from a newer srdata. Upgrade srdata to load it.")
    require_form(path, fields, {"arch": str, "scales": [int], "state_dict": Mapping})
    for key, sound in (
        ("version", fields["version"] >= _version_for(fields)),
        ("arch", fields["arch"] in ARCHITECTURES),
        ("scales", min(fields["scales"], default=0) >= 1),
    ):
        if not sound:
            raise broken(path, f"{key} cannot be {fields[key]!r}")
    return fields


def _version_for(fields: dict[str, Any]) -> int:
    """A reader of version 1 would take scale 1 or wide layers for damage, and ignore a range."""
    recipe = fields.get("recipe")
    measured = isinstance(recipe, Mapping) and (
        recipe.get("color") == "bands" or any(map(recipe.get, MeasuringOptions.__annotations__))
    )
    return 2 if 1 in fields["scales"] or measured or "width" in fields else 1


def write_checkpoint(file: BinaryIO, path: PathLike, fields: dict[str, Any]) -> None:
    """``fields`` holds only tensors and plain values, so that ``weights_only=True`` loads it."""
    version = _version_for(fields)
    try:
        torch.save({"format": FORMAT, "version": version, **fields}, file)
    except RuntimeError as error:  # How torch reports a full disk.
        raise SRDataError(f"Cannot write {path} ({error}). Free some disk space.") from error
    file.flush()
