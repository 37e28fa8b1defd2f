"""Which framework is calling, where it has no way to say so. Both answers come from the stack."""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

_TORCH_DATA = "torch.utils.data."
_LIGHTNING = ("lightning.pytorch.", "pytorch_lightning.")


class DataLoaderRead(NamedTuple):
    fetcher: object  #: A ``DataLoader`` makes a new one for each pass, in each worker.
    through_own_code: bool  #: A class of the user's stands between it and the dataset.


def data_loader_read() -> DataLoaderRead | None:
    """Describe the read that a ``DataLoader`` is making, or return None if none is."""
    through_own_code = False
    for module, frame in _callers():
        if not module.startswith(("srdata.", _TORCH_DATA)):
            through_own_code = True
        elif frame.f_code.co_name == "fetch" and module.startswith(_TORCH_DATA):
            return DataLoaderRead(frame.f_locals["self"], through_own_code)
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
