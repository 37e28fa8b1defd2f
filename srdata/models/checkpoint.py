"""Saving weights, and loading ours or the classic scripts' bare state dicts."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from srdata.base.notices import warn
from srdata.base.options import PathLike
from srdata.base.staging import replacing
from srdata.base.wording import few
from srdata.errors import OptionError, SRDataError
from srdata.models.integrity import broken, load_intact, require_form
from srdata.models.networks import ARCHITECTURES, Network, build

FORMAT, VERSION = "srdata-checkpoint", 1
_WRAPPERS = ("state_dict", "model_state_dict", "params_ema", "params", "model")


@dataclass(frozen=True)
class Weights:
    """A file's tensors. ``fields`` is the whole checkpoint if it is ours, and otherwise empty."""

    path: str
    state: dict[str, torch.Tensor]
    fields: dict[str, Any]

    @property
    def scales(self) -> list[int]:
        """The scales that the weights are known to be for."""
        if self.fields:
            return list(self.fields["scales"])
        shuffled = self.state.get("last_part.0.weight"), self.state.get("first_part.0.weight")
        if shuffled[0] is not None and shuffled[1] is not None and shuffled[1].ndim == 4:
            return [math.isqrt(len(shuffled[0]) // shuffled[1].shape[1])]
        return []

    def network(self, scale: int | None) -> Network:
        arch, first = self._recognise()
        known = self.scales
        if scale is None and not known and arch == "fsrcnn":
            raise OptionError(f"{self.path} does not record its scale. Give it with --scale.")
        if scale is not None and known and scale not in known:
            if not arch.startswith("srcnn"):
                raise SRDataError(
                    f"{self.path} enlarges by {known[0]}, not by {scale}. Use --scale {known[0]}."
                )
            warn(f"{self.path} was trained at scale {few(known)}, so it will do badly at {scale}.")
        with torch.random.fork_rng(devices=[]):
            network = build(arch, scale or next(iter(known), None), first.shape[1])
        self.load_into(network)
        return network.eval()

    def load_into(self, module: torch.nn.Module) -> None:
        try:
            module.load_state_dict(self.state)
        except RuntimeError as error:
            raise SRDataError(
                f"{self.path} does not fit {type(module).__name__}. For a network of your own, "
                f"give --model package.module:factory. {' '.join(str(error).split())[:400]}"
            ) from error

    def _recognise(self) -> tuple[str, torch.Tensor]:
        state = self.state
        first = state.get("conv1.weight", state.get("first_part.0.weight"))
        if first is not None and first.ndim == 4:
            if self.fields:
                return self.fields["arch"], first
            if "conv2.weight" in state:
                return "srcnn-915" if state["conv2.weight"].shape[-1] == 1 else "srcnn", first
            return "fsrcnn" if "mid_part.0.weight" in state else "espcn", first
        raise SRDataError(
            f"{self.path} is not SRCNN, FSRCNN or ESPCN: its keys are {few(list(state))}. "
            "For a network of your own, give --model package.module:factory."
        )


def read_weights(path: PathLike) -> Weights:
    path = os.path.expanduser(path)
    if not os.path.isfile(path):
        raise SRDataError(f"{path} is not a file. Give a checkpoint, such as last.pt from a run.")
    loaded = load_intact(path)
    fields = {}
    if isinstance(loaded, Mapping):
        if loaded.get("format") == FORMAT:
            fields = _checked_fields(path, dict(loaded))
        loaded = next((loaded[k] for k in _WRAPPERS if isinstance(loaded.get(k), Mapping)), loaded)
    if not isinstance(loaded, Mapping) or not all(map(torch.is_tensor, loaded.values())):
        raise SRDataError(f"{path} holds no state dict. Save model.state_dict() instead.")
    # DataParallel and torch.compile put these in front of every key.
    state = {re.sub(r"\A(module\.|_orig_mod\.)+", "", str(k)): v for k, v in loaded.items()}
    return Weights(path, state, fields)


def _checked_fields(path: str, fields: dict[str, Any]) -> dict[str, Any]:
    require_form(path, fields, {"version": int})
    if fields["version"] > VERSION:
        raise SRDataError(f"{path} is from a newer srdata. Upgrade srdata to load it.")
    require_form(path, fields, {"arch": str, "scales": [int], "state_dict": Mapping})
    for key, sound in (
        ("version", fields["version"] == VERSION),
        ("arch", fields["arch"] in ARCHITECTURES),
        ("scales", min(fields["scales"], default=0) >= 2),
    ):
        if not sound:
            raise broken(path, f"{key} cannot be {fields[key]!r}")
    return fields


def load(weights: PathLike, *, scale: int | None = None) -> Network:
    """Return the network in a checkpoint or a classic state dict, on the CPU and in eval mode.

    A bare FSRCNN state dict needs ``scale``: its shapes are the same at every scale.
    """
    return read_weights(weights).network(scale)


def save_checkpoint(path: PathLike, fields: dict[str, Any]) -> None:
    """``fields`` holds only tensors and plain values, so that ``weights_only=True`` loads it."""
    with replacing(path) as file:
        try:
            torch.save({"format": FORMAT, "version": VERSION, **fields}, file)
        except RuntimeError as error:  # How torch reports a full disk.
            raise SRDataError(f"Cannot write {path} ({error}). Free some disk space.") from error
