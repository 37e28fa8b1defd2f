"""From a cut pair to the sample that the user gets: their transform, and the pair's index."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from srdata.errors import OptionError
from srdata.loading.batches import Batch, Sample
from srdata.pixels.levels import Array

#: Called as ``transform(lr, hr)``, with ``generator=`` as well if it has such a parameter.
Transform: TypeAlias = Callable[..., Any]


@dataclass(frozen=True)
class Finish:
    transform: Transform | None = None
    with_index: bool = False

    def __post_init__(self) -> None:
        if self.transform is not None and not callable(self.transform):
            raise OptionError(f"transform must be a function of (lr, hr), not {self.transform!r}.")

    def stacked(self, cut: Sample, indices: Array) -> tuple[torch.Tensor, ...]:
        """Return a batch as it is served when there is no transform."""
        return (*cut, torch.from_numpy(indices.copy())) if self.with_index else cut

    def samples(self, cut: Sample, indices: Array) -> Sequence[Any]:
        if self.transform is None:
            return Batch.of(*self.stacked(cut, indices))
        rows = zip(*(tensor.unbind() for tensor in cut), indices.tolist(), strict=True)
        return [self.sample(*row) for row in rows]

    def sample(self, lr: torch.Tensor, hr: torch.Tensor, index: int) -> Any:
        sample = (lr, hr) if self.transform is None else self.transform(lr, hr)
        return _with_index(sample, index) if self.with_index else sample


def _with_index(sample: Any, index: int) -> Any:
    if isinstance(sample, Mapping):
        return {**sample, "index": index}
    return (*sample, index) if type(sample) in (tuple, list) else (sample, index)
