"""Running a network in true float32, whatever shortcuts torch has been allowed, or in 16 bits."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

_DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu")
_EXACT = ("ieee", "none")


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn off TF32, bfloat16 products and autocast, and put the settings back afterwards.

    cuDNN uses TF32 by default, which moves a score by about 0.001 dB.
    """
    operations = _operations()
    with ExitStack() as undo:
        for operation in operations:  # Undone last, since the older switches write to these too.
            undo.callback(_put_back, operation, operation.fp32_precision)
        _turn_off_older_switches(undo)
        for operation in operations:
            if operation.fp32_precision not in _EXACT:
                operation.fp32_precision = "ieee"
        for kind in filter(torch.is_autocast_enabled, _DEVICE_TYPES):
            undo.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def half_precision(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Use autocast, which leaves the caller's weights as they are.

    A plain function gets its input on the CPU, and may move it to a GPU itself.
    """
    kinds = {device.type, "cuda"} if torch.cuda.is_available() else {device.type}
    with ExitStack() as undo:
        for kind in kinds:
            undo.enter_context(torch.autocast(kind, dtype))
        yield


def _operations() -> list[Any]:
    """Return each holder of an ``fp32_precision``. Before torch 2.9 there are none."""
    backends: Any = torch.backends
    if not hasattr(backends, "fp32_precision"):
        return []
    on_cuda = [backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul]
    return [*on_cuda, backends.mkldnn.conv, backends.mkldnn.rnn, backends.mkldnn.matmul]


def _turn_off_older_switches(undo: ExitStack) -> None:
    """torch refuses to read an older switch that disagrees with ``fp32_precision``.

    A network may read one, so they are kept in step. One that cannot be read now is left alone.
    """
    with suppress(RuntimeError):
        if torch.backends.cudnn.allow_tf32:
            torch.backends.cudnn.allow_tf32 = False
            undo.callback(setattr, torch.backends.cudnn, "allow_tf32", True)
    with suppress(RuntimeError):
        if (products := torch.get_float32_matmul_precision()) != "highest":
            torch.set_float32_matmul_precision("highest")
            undo.callback(torch.set_float32_matmul_precision, products)


def _put_back(operation: Any, precision: str) -> None:
    """Try "none" first, with which an operation goes on following its backend's setting."""
    for value in ("none", precision):
        if operation.fp32_precision != precision:
            operation.fp32_precision = value
