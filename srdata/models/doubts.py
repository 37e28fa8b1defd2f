"""Signs that a network's results mean nothing: random weights, or the wrong range of values."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from srdata.base.messages import warn
from srdata.pixels.enlarger import Enlarger
from srdata.pixels.levels import Array

# A sound network overshoots at sharp edges, but by less than this and on few pixels.
_FAR, _SHARE = 0.5, 0.1


def is_untrained(model: object, build: Callable[[], Any]) -> bool:
    """Whether most of its parameters come out differently when it is built again.

    So a factory that loads its own weights passes, however it loads them, and so do fixed filters.
    """
    if not isinstance(model, torch.nn.Module) or not (ours := list(model.parameters())):
        return False
    if any(map(torch.nn.parameter.is_lazy, ours)):
        return True
    with torch.random.fork_rng(devices=[]):
        pairs = zip(ours, build().parameters(), strict=False)
    drawn = sum(first.numel() for first, second in pairs if not torch.equal(first, second))
    return 2 * drawn > sum(parameter.numel() for parameter in ours)


class Doubts:
    """Warns once, over all the scales and images that one network is run on."""

    def __init__(self, name: str) -> None:
        self._name, self._warned = name, False

    def untrained(self) -> None:
        self._warn("has random weights, so its results mean nothing. Give --weights.")

    def watching(self, enlarger: Enlarger) -> Enlarger:
        def run(planes: Array) -> Array:
            out = enlarger.run(planes)
            if not self._warned and np.mean(np.abs(out - 0.5) > 0.5 + _FAR) > _SHARE:
                self._warn(
                    f"gave values from {out.min():.3g} to {out.max():.3g}, which are clipped to "
                    "0 and 1. If it works from 0 to 255 or from -1 to 1, wrap it so that it "
                    "takes and returns values from 0 to 1."
                )
            return out

        return replace(enlarger, run=run)

    def _warn(self, sign: str) -> None:
        """Random weights explain a wrong range, so the first sign is the only one told."""
        if not self._warned:
            self._warned = True
            warn(f"{self._name} {sign}")
