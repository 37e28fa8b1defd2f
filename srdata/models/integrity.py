"""Reading a file of torch's or of safetensors', and refusing one that is damaged or incomplete."""

import pickle
import warnings
import zipfile
from collections.abc import Mapping
from typing import Any

import torch

from srdata.base.extras import import_extra
from srdata.base.messages import lookalike_at
from srdata.errors import SRDataError
from srdata.models.stand_ins import load_without_objects

_DOS_FOLDER = 0x10
_SAVE_WEIGHTS = "torch.save(model.state_dict(), path)"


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
    """torch writes a CRC for each record, and never reads it."""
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


def require_form(path: str, value: object, form: Any, key: str = "") -> None:
    """Refuse a checkpoint of ours unless ``value`` has the ``form``.

    A form is a type, a tensor of the right shape, a dict of forms, or a list of one form.
    """
    if isinstance(form, dict) and isinstance(value, Mapping):
        for name, inner in form.items():
            inner_key = f"{key}.{name}" if key else name
            if name not in value:
                raise broken(path, f"it lacks the key {inner_key}")
            require_form(path, value[name], inner, inner_key)
    elif isinstance(form, list) and isinstance(value, (list, tuple)):
        for place, item in enumerate(value):
            require_form(path, item, form[0], f"{key}.{place}")
    elif isinstance(form, torch.Tensor) and isinstance(value, torch.Tensor):
        if value.shape != form.shape:
            raise broken(path, f"{key} has shape {tuple(value.shape)}, not {tuple(form.shape)}")
    elif isinstance(form, (dict, list, torch.Tensor)) or not isinstance(value, form):
        raise broken(path, f"{key} has the wrong type, {type(value).__name__}")


def broken(path: str, cause: str) -> SRDataError:
    return SRDataError(
        f"{path} is a damaged or edited srdata checkpoint: {cause}. "
        "Use another copy, or train again."
    )
