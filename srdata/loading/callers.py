"""Which framework is calling, where it has no way to say so. Both answers come from the stack."""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from torch.utils.data import Subset

_TORCH_DATA = "torch.utils.data."
_LIGHTNING = ("lightning.pytorch.", "pytorch_lightning.")


class DataLoaderRead(NamedTuple):
    fetcher: object  #: A ``DataLoader`` makes a new one for each pass, in each worker.
    #: Lasts for as long as the outermost wrapper's call, in which it may read a pair several times.
    memo: dict[Any, Any]
    batch_memo: dict[str, int]  #: Lasts for as long as one batch is read.


def data_loader_read() -> DataLoaderRead | None:
    """Describe the read that a ``DataLoader`` is making, or return None if none is."""
    wrapper, memo = None, dict[Any, Any]()
    for module, frame in _callers():
        if module.startswith(_TORCH_DATA) and module.endswith("fetch"):
            if frame.f_code.co_name == "fetch":
                # A frame keeps further names that are put in its f_locals, as debuggers need.
                batch_memo = frame.f_locals.setdefault("__srdata_batch__", {})
                if wrapper and wrapper.f_code.co_flags & inspect.CO_GENERATOR:
                    wrapper = frame  # The call of an IterableDataset lasts for the whole pass.
                memo = wrapper.f_locals.setdefault("__srdata_reads__", memo) if wrapper else memo
                return DataLoaderRead(frame.f_locals["self"], memo, batch_memo)
        elif module.startswith(_TORCH_DATA):
            wrapper = wrapper if isinstance(frame.f_locals.get("self"), Subset) else frame
        elif not module.startswith("srdata."):
            wrapper = frame
    return None


def is_lightning_scoring() -> bool:
    """Whether a Lightning ``Trainer`` is calling, for anything but ``predict``."""
    modules = [module for module, _ in _callers() if module.startswith(_LIGHTNING)]
    return bool(modules) and not any("predict" in module for module in modules)


def _callers() -> Iterator[tuple[str, FrameType]]:
    """Yield each running function, with the name of its module, from the innermost."""
    frame = inspect.currentframe()
    while frame and (frame := frame.f_back):
        yield frame.f_globals.get("__name__") or "", frame
