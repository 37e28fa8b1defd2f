"""Getting a batch through torch's ``default_collate`` without splitting and stacking it again.

A dataset cuts a whole batch at once, but ``__getitems__`` must return a list of samples. ``Batch``
passes for that list, and hands its tensors to the collate function that is registered here.
"""

from collections import UserList
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch.utils.data import default_collate

# torch documents this table as the way to extend default_collate, and exports it only from here.
from torch.utils.data._utils.collate import default_collate_fn_map

from srdata.errors import SRDataError

Sample: TypeAlias = tuple[torch.Tensor, torch.Tensor]


class _MarkedSample(tuple[Any, ...]):
    """A sample that makes torch call ``_collate``: it goes by the type of ``batch[0]``."""

    __slots__ = ()


class Batch(UserList[Any]):
    """A list of ``(lr, hr)`` tuples that is held as ``stacked`` tensors.

    It is split into tuples only when something other than ``_collate`` reads it, such as a user's
    ``collate_fn``.
    """

    stacked: list[torch.Tensor] | None = None

    def __init__(self, samples: Iterable[Any] | None = None) -> None:
        if samples is not None:
            self.data = list(samples)

    @classmethod
    def of(cls, *stacked: torch.Tensor) -> "Batch":
        """``stacked`` is the inputs, the labels, and perhaps the scales and the indices."""
        batch = cls()
        batch.stacked = list(stacked)
        return batch

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        stacked, self.stacked = self.stacked or [], None
        return list(zip(*map(_rows, stacked), strict=True))

    def __len__(self) -> int:
        return len(self.stacked[0] if self.stacked else self.data)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data)

    def __getitem__(self, index: Any) -> Any:
        if self.stacked and type(index) is int and index == 0:
            return _MarkedSample(t[0] if t.ndim > 1 else t[0].item() for t in self.stacked)
        return self.data[index]

    def __copy__(self) -> list[Any]:  # type: ignore[override]
        return list(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)


def _rows(stacked: torch.Tensor) -> Sequence[Any]:
    return stacked.unbind() if stacked.ndim > 1 else stacked.tolist()


def with_size_check(images: list[Any]) -> list[Any]:
    """Mark whole images of different sizes, so that stacking them fails with a clear message.

    Images of one size stay plain tuples, which ``torch.load`` accepts.
    """
    if len(_sizes(images)) < 2:
        return images
    return [_MarkedSample(images[0]), *images[1:]]


def _sizes(samples: Sequence[Any]) -> list[str]:
    """Return the distinct sizes of the labels, among samples of the form ``(lr, hr, ...)``."""
    labels = (s[1] for s in samples if type(s) in (tuple, _MarkedSample) and len(s) > 1)
    planes = (label for label in labels if torch.is_tensor(label) and label.ndim > 1)
    return list(dict.fromkeys(f"{hr.shape[-1]}x{hr.shape[-2]}" for hr in planes))


def _collate(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    if isinstance(batch, Batch) and batch.stacked:
        return batch.stacked
    if len(sizes := _sizes(batch)) > 1:
        raise SRDataError(
            f"Images of different sizes ({', '.join(sizes)}) cannot share a batch. Use "
            "batch_size=1, or centre-crop them with H5EvalDataset(file, crop=N)."
        )
    return default_collate([tuple(sample) for sample in batch])


default_collate_fn_map[_MarkedSample] = _collate
