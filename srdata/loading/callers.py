"""Who is calling, where a framework has no way to say so. The answers come from the stack."""

import inspect
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, takewhile
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch.utils.data import Subset

_TORCH_DATA = "torch.utils.data."
_FETCHERS = ("._utils.fetch", "srdata.loading.fetcher")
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


def call_site() -> list[object]:
    """Return a value that is equal for two reads under a loader only if a loop made both."""
    below = takewhile(lambda caller: not caller[0].endswith(_FETCHERS), _callers())
    return [_position(f.f_code, f.f_lasti) for name, f in below if not name.startswith("srdata.")]


@lru_cache(maxsize=256)
def _position(code: CodeType, offset: int) -> object:
    """From Python 3.11, one call's offset changes as its code warms up. Its columns do not."""
    if sys.version_info >= (3, 11):
        return code, next(islice(code.co_positions(), offset // 2, None))
    return code, offset


def is_lightning_scoring() -> bool:
    """Whether a Lightning ``Trainer`` is calling, for anything but ``predict``."""
    modules = [module for module, _ in _callers() if module.startswith(_LIGHTNING)]
    return bool(modules) and not any("predict" in module for module in modules)


def _callers() -> Iterator[tuple[str, FrameType]]:
    """Yield each running function, with the name of its module, from the innermost."""
    frame = inspect.currentframe()
    while frame and (frame := frame.f_back):
        yield frame.f_globals.get("__name__") or "", frame
