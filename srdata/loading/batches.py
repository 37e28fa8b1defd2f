"""Getting a gathered batch through ``default_collate`` without taking it apart and stacking it."""

from collections import UserList
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch.utils.data._utils.collate import collate, default_collate_fn_map

from srdata.errors import SRDataError

Sample: TypeAlias = tuple[torch.Tensor, torch.Tensor]


class _Marked(tuple[torch.Tensor, ...]):
    """torch picks the collate function by the type of ``batch[0]``, and this one picks ours."""

    __slots__ = ()


class Batch(UserList[Any]):
    """A list of ``(lr, hr)`` tuples, made only if anything but our collate asks for them."""

    stacked: list[torch.Tensor] | None = None

    def __init__(self, samples: Iterable[Any] | None = None) -> None:
        if samples is not None:
            self.data = list(samples)

    @classmethod
    def of(cls, lr: torch.Tensor, hr: torch.Tensor) -> "Batch":
        batch = cls()
        batch.stacked = [lr, hr]
        return batch

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        stacked, self.stacked = self.stacked or [], None
        return list(zip(*(tensor.unbind() for tensor in stacked), strict=True))

    def __len__(self) -> int:
        return len(self.stacked[0] if self.stacked else self.data)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data)

    def __getitem__(self, index: Any) -> Any:
        if self.stacked and type(index) is int and index == 0:
            return _Marked((self.stacked[0][0], self.stacked[1][0]))
        return self.data[index]

    def __copy__(self) -> list[Any]:  # type: ignore[override]
        return list(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)


def marked(sample: Any) -> Any:
    """Return a pair of whole images that, if it cannot be stacked, fails with our message."""
    plain = type(sample) is tuple and [*map(type, sample)] == [torch.Tensor] * 2
    return _Marked(sample) if plain and sample[1].ndim > 1 else sample


def _collate(batch: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    if isinstance(batch, Batch) and batch.stacked:
        return batch.stacked
    sizes = dict.fromkeys(f"{hr.shape[-1]}x{hr.shape[-2]}" for _, hr in batch)
    if len(sizes) > 1:
        raise SRDataError(
            f"Images of different sizes ({', '.join(sizes)}) cannot share a batch. Use "
            "batch_size=1, or centre-crop them with H5EvalDataset(file, crop=N)."
        )
    return collate([tuple(sample) for sample in batch], collate_fn_map=collate_fn_map)


default_collate_fn_map[_Marked] = _collate
