"""From a cut pair to the sample that the user gets: their transform, and the pair's index."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch

from srdata.base.randomness import Draws, mix, random_bits
from srdata.errors import OptionError
from srdata.loading.batches import Batch, Sample
from srdata.pixels.levels import Array

#: Called as ``transform(lr, hr)``, with ``generator=`` as well if it requires that.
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

    @cached_property
    def takes_generator(self) -> bool:
        """One with a default has its own way to be random, which is left alone."""
        function = getattr(self.transform, "forward", self.transform)
        try:
            parameter = inspect.signature(function).parameters.get("generator")  # type: ignore[arg-type]
        except (TypeError, ValueError):  # No transform, or one written in C.
            return False
        return parameter is not None and parameter.default is parameter.empty

    def samples(self, cut: Sample, indices: Array, seeds: Array | None) -> Sequence[Any]:
        """``seeds`` are needed only if the transform ``takes_generator``."""
        if self.transform is None:
            return Batch.of(*self.stacked(cut, indices))
        rows = enumerate(zip(*(tensor.unbind() for tensor in cut), strict=True))
        return [self.sample(lr, hr, row, indices, seeds) for row, (lr, hr) in rows]

    def sample(
        self, lr: torch.Tensor, hr: torch.Tensor, row: int, indices: Array, seeds: Array | None
    ) -> Any:
        """Finish the pair whose index and seed are at ``row``."""
        if self.transform is None:
            sample = lr, hr
        elif seeds is None:
            sample = self.transform(lr, hr)
        else:
            generator = torch.Generator().manual_seed(int(seeds[row]))
            sample = self.transform(lr, hr, generator=generator)
        return _with_index(sample, int(indices[row])) if self.with_index else sample

    def seeds(self, seed: int, draws: Draws, in_file: Array) -> Array | None:
        """Return a seed for each pair's generator, unrelated to the bits that placed its crop."""
        if not self.takes_generator:
            return None
        return mix(random_bits(seed, draws, in_file).view(np.uint64))


def _with_index(sample: Any, index: int) -> Any:
    if isinstance(sample, Mapping):
        if "index" in sample:
            raise OptionError('The transform gives an "index" of its own. Leave out with_index.')
        return {**sample, "index": index}
    return (*sample, index) if isinstance(sample, (tuple, list)) else (sample, index)
