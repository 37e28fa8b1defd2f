"""Saving our checkpoints, and safely reading the tensors in ours or anyone's."""

import math
import os
import pickle
import re
import warnings
import zipfile
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeAlias

import torch

from srdata.base.extras import import_extra
from srdata.base.messages import count, few, lookalike_at, warn
from srdata.base.validation import PathLike, as_scale
from srdata.errors import SRDataError
from srdata.formats.options import MEASURING
from srdata.models.model import MODEL_RANGES
from srdata.models.networks import ARCHITECTURES
from srdata.recipes.recipe import Recipe, needs_version_3

FORMAT = "srdata-checkpoint"
VERSION = 3  #: The newest that is read. A file gets the oldest that can describe it.
_WRAPPERS = ("state_dict", "model_state_dict", "params_ema", "params", "model")

State: TypeAlias = dict[str, torch.Tensor]
_DOS_FOLDER = 0x10
_SAVE_WEIGHTS = "torch.save(model.state_dict(), path)"


@dataclass(frozen=True)
class Weights:
    """A file's state dict, and any ``other_tensors`` that it holds under other keys.

    ``fields`` is the whole checkpoint if it is ours, and otherwise empty.
    """

    path: str
    state: State
    fields: dict[str, Any]
    other_tensors: State

    @property
    def scales(self) -> list[float]:
        """The scales that the file records, or that the layers of a classic ESPCN show."""
        if self.fields:
            return list(map(as_scale, self.fields["scales"]))
        first = self.state.get("first_part.0.weight")
        last = self.state.get("last_part.0.weight")
        if first is None or last is None or first.ndim != 4:
            return []
        scale = math.isqrt(len(last) // first.shape[1])  # ESPCN has scale**2 filters a channel.
        # Keeping the size does not show scale 1: a network for upsampled inputs does that too.
        return [scale] if scale > 1 else []

    @property
    def white(self) -> int | None:
        """The top of the network's values. We record it only for one that is not our own."""
        return self.fields.get("white")

    @property
    def recipe(self) -> Recipe | None:
        """The recipe of the training file, if the checkpoint is ours and the file had one."""
        recorded = self.fields.get("recipe")
        try:
            return None if recorded is None else Recipe.from_dict(recorded)
        except (SRDataError, TypeError, ValueError) as error:
            raise damaged_checkpoint(self.path, f"its recipe cannot be read ({error})") from error

    def load_into(self, module: torch.nn.Module) -> None:
        """Load the whole state dict, or else all that is under the prefix that ``module`` fits."""
        own, state, remark = module.state_dict(), self.state, ""
        parts = by_prefix(state).items()
        for wanted in (own, _unwrapped(own)):
            if fitting := {key: part for key, part in parts if _has_every_tensor(part, wanted)}:
                break
        if fitting and "" not in fitting:
            state = fitting[only_prefix(self.path, fitting)]
            remark = left_out(keys_outside(self.state, fitting))
        try:
            names = dict(zip(wanted, own, strict=True))
            module.load_state_dict({names.get(key, key): value for key, value in state.items()})
        except RuntimeError as error:
            raise SRDataError(
                f"{self.path} does not fit {type(module).__name__}. Check --model and --scale. "
                f"{' '.join(str(error).split())[:400]}"
            ) from error
        if remark:
            warn(f"{self.path}: {remark}")


def _has_every_tensor(state: State, wanted: Mapping[str, Any]) -> bool:
    """Whether ``state`` has each ``wanted`` tensor, in the right shape.

    Batch norm's counter may be missing, since torch supplies it for older files.
    """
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
        raise damaged_checkpoint(path, "state_dict holds no tensors")
    if not state:
        raise SRDataError(f"{path} holds no state dict. Save model.state_dict() instead.")
    other_tensors = _tensors(content) if wrapper and not fields else {}
    return Weights(path, _unwrapped(state), fields, other_tensors)


def _unwrapped(state: State) -> State:
    """Drop what DataParallel and torch.compile put in front of every key."""
    plain = {re.sub(r"\A(module\.|_orig_mod\.)+", "", key): value for key, value in state.items()}
    return plain if len(plain) == len(state) else state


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
    require_schema(path, fields, {"version": int})
    if fields["version"] > VERSION:
        raise SRDataError(f"{path} is from a newer srdata. Upgrade srdata to load it.")
    require_schema(path, fields, {"arch": str, "scales": [int | float], "state_dict": Mapping})
    for key, sound in (
        ("version", fields["version"] >= _version_for(fields)),
        ("arch", fields["arch"] in ARCHITECTURES or "white" in fields),
        ("white", fields.get("white", 1) in MODEL_RANGES),
        ("scales", bool(fields["scales"]) and all(1 <= s <= 10_000 for s in fields["scales"])),
    ):
        if not sound:
            raise damaged_checkpoint(path, f"{key} cannot be {fields[key]!r}")
    return fields


def _version_for(fields: dict[str, Any]) -> int:
    """Return the oldest version of the format that can describe a checkpoint.

    A reader of version 1 would take scale 1 or wide layers for damage, and would ignore a range.
    One of version 2 would take someone else's network, or a later field of the recipe, for damage.
    """
    recipe = fields.get("recipe")
    is_later = "white" in fields or any(scale % 1 for scale in fields["scales"])
    if is_later or (isinstance(recipe, Mapping) and needs_version_3(recipe)):
        return 3
    measured = isinstance(recipe, Mapping) and (
        recipe.get("color") == "bands" or any(map(recipe.get, MEASURING))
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


def prefix_splits(key: str) -> list[tuple[str, str]]:
    """Return each (prefix, rest) of a key: "a.b" gives ("", "a.b") and ("a.", "b")."""
    cuts = [0] + [dot.end() for dot in re.finditer(r"\.", key)]
    return [(key[:cut], key[cut:]) for cut in cuts]


def by_prefix(state: State) -> dict[str, State]:
    """Return the tensors under each prefix, without it. Outer prefixes come first, from ""."""
    under: dict[str, State] = defaultdict(dict)
    for key, tensor in state.items():
        for prefix, rest in prefix_splits(key):
            under[prefix][rest] = tensor
    return dict(under)


def only_prefix(path: str, candidates: dict[str, State]) -> str:
    """Return the first prefix. Raise an error unless the others hold copies of its tensors."""
    (prefix, first), *others = candidates.items()
    if not all(_equal(first, other) for _, other in others):
        raise SRDataError(
            f"{path} holds {len(candidates)} networks, under {few(list(candidates))} Save the one "
            "that you mean alone, with torch.save(network.state_dict(), path)."
        )
    return prefix


def keys_outside(state: State, prefixes: Iterable[str]) -> list[str]:
    starts = tuple(prefixes)
    return [key for key in state if not key.startswith(starts)]


def left_out(unused: list[str]) -> str:
    """Return a sentence that names the ``unused`` tensors, or "" if there are none."""
    return f"Left out {count(len(unused), 'other tensor')}: {few(unused, 3)}." if unused else ""


def _equal(first: State, second: State) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def load_intact(path: str) -> Any:
    """Return the tensors and plain values in ``path``. No code in it is run."""
    if _is_safetensors(path):
        return _load_safetensors(path)
    if damage := _zip_damage(path):
        raise _damaged(path, damage)
    try:
        with open(path, "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # About the pickle protocol of bad files.
            try:
                return torch.load(file, map_location="cpu", weights_only=True)
            except pickle.UnpicklingError:
                return load_without_objects(file)
    except Exception as error:
        raise SRDataError(f"{path} {_why_unreadable(path)}") from error


def _is_safetensors(path: str) -> bool:
    """Such a file starts with the length of a JSON header, in eight bytes, and then the header."""
    with open(path, "rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


def _load_safetensors(path: str) -> dict[str, torch.Tensor]:
    safetensors = import_extra("safetensors", "spandrel", f"Reading {path}")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}
    except safetensors.SafetensorError as error:
        raise _damaged(path, str(error)) from error


def _damaged(path: str, damage: str) -> SRDataError:
    return SRDataError(f"{path} is damaged ({damage}). Copy or download it again.")


def _zip_damage(path: str) -> str | None:
    """Return any fault in a checkpoint's zip. torch writes CRCs, but never checks them."""
    with open(path, "rb") as file:
        if file.read(4) != b"PK\x03\x04":  # The format before torch 1.6 has no checksums.
            return None
        try:
            with zipfile.ZipFile(file) as archive:
                records = archive.infolist()
                # torch would leave such a tensor's memory unfilled.
                if any(r.file_size and r.external_attr & _DOS_FOLDER for r in records):
                    return "a record is marked as a folder"
                has_checksums = any(record.CRC for record in records)  # They can be switched off.
                bad = archive.testzip() if has_checksums else None
        except Exception:  # zipfile raises almost anything on a damaged directory.
            return "its zip directory is broken or cut short"
    return bad and f"its record {bad} fails its checksum"


def _why_unreadable(path: str) -> str:
    convert = f"copy its arrays into a torch network, to save with {_SAVE_WEIGHTS}"
    return lookalike_at(path, convert) or (
        "is damaged, or holds more than plain weights. srdata does not unpickle code: "
        f"save it with {_SAVE_WEIGHTS}."
    )


def require_schema(path: str, value: object, schema: Any, key: str = "") -> None:
    """Refuse a checkpoint of ours unless ``value`` fits ``schema``.

    A schema is a type, a tensor of the right shape, a dict of schemas, or a list of one schema.
    """
    if isinstance(schema, dict) and isinstance(value, Mapping):
        for name, inner in schema.items():
            inner_key = f"{key}.{name}" if key else name
            if name not in value:
                raise damaged_checkpoint(path, f"it lacks the key {inner_key}")
            require_schema(path, value[name], inner, inner_key)
    elif isinstance(schema, list) and isinstance(value, (list, tuple)):
        for place, item in enumerate(value):
            require_schema(path, item, schema[0], f"{key}.{place}")
    elif isinstance(schema, torch.Tensor) and isinstance(value, torch.Tensor):
        if value.shape != schema.shape:
            raise damaged_checkpoint(
                path, f"{key} has shape {tuple(value.shape)}, not {tuple(schema.shape)}"
            )
    elif isinstance(schema, (dict, list, torch.Tensor)) or not isinstance(value, schema):
        raise damaged_checkpoint(path, f"{key} has the wrong type, {type(value).__name__}")


def damaged_checkpoint(path: str, cause: str) -> SRDataError:
    return SRDataError(
        f"{path} is a damaged or edited srdata checkpoint: {cause}. "
        "Use another copy, or train again."
    )


class _ObjectStub:
    """Stands in for a pickled object of any class, and discards its contents."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _DictStub:
    """Stands in for a subclass of dict. torch's loader will only fill dict and OrderedDict."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def load_without_objects(file: BinaryIO) -> Any:
    """Load a checkpoint that holds Python objects beside its state dict, without running them.

    Such objects are settings: a ``Namespace``, a ``Path``, a NumPy number. torch's restricted
    loader is given an empty stub under each of their names, so none of them is imported. A file
    with no state dict, such as a pickled network, raises an error.
    """
    file.seek(0)
    names = torch.serialization.get_unsafe_globals_in_checkpoint(file)
    file.seek(0)
    stand_ins: list[Any] = [
        (_DictStub if n.lower().endswith("dict") else _ObjectStub, n) for n in names
    ]
    with torch.serialization.safe_globals(stand_ins):
        content = torch.load(file, map_location="cpu", weights_only=True)
    if not any(map(_is_state_dict, content.values())):
        raise ValueError("no state dict lies beside the objects")
    return content


def _is_state_dict(value: object) -> bool:
    items = list(value.values()) if isinstance(value, Mapping) else []
    return bool(items) and all(isinstance(item, torch.Tensor) for item in items)
