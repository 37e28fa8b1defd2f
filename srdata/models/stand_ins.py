"""Reading the tensors of a checkpoint that also holds objects, as Lightning's often do.

Such objects are settings: a ``Namespace``, a ``Path``, a NumPy number. torch's restricted loader is
given an empty stand-in under each of their names, so none of them is imported or run.
"""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, BinaryIO

import torch


class _Object:
    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _Dict:
    """The loader fills only the plain kinds of dict with items."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def load_without_objects(file: BinaryIO) -> Any:
    """Raise an error unless a state dict lies beside the objects. A pickled network is not one."""
    file.seek(0)
    names = torch.serialization.get_unsafe_globals_in_checkpoint(file)
    file.seek(0)
    stand_ins: list[Any] = [(_Dict if n.lower().endswith("dict") else _Object, n) for n in names]
    with torch.serialization.safe_globals(stand_ins):
        content = torch.load(file, map_location="cpu", weights_only=True)
    if not any(map(_is_state_dict, content.values())):
        raise ValueError("no state dict lies beside the objects")
    return content


def _is_state_dict(value: object) -> bool:
    items = list(value.values()) if isinstance(value, Mapping) else []
    return bool(items) and all(isinstance(item, torch.Tensor) for item in items)
