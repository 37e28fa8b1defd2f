"""Three small super-resolution networks, and loading their weights or those of others.

Examples:
    >>> from srdata import models
    >>> sum(weights.numel() for weights in models.SRCNN().parameters())
    57281
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from srdata.models.detect import load
    from srdata.models.networks import ESPCN, FSRCNN, SRCNN

__all__ = ["ESPCN", "FSRCNN", "SRCNN", "load"]


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # These names import torch, which ``models.model`` does without.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'srdata.models' has no attribute {name!r}")
        module_name = "detect" if name == "load" else "networks"
        return getattr(importlib.import_module(f"srdata.models.{module_name}"), name)
