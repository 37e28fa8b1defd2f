"""From what a caller gave as ``model`` and ``weights`` to a network for each scale."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from srdata.base.validation import PathLike
from srdata.errors import OptionError
from srdata.models.checkpoint import read_weights
from srdata.models.detect import recognise
from srdata.models.doubts import Doubts
from srdata.models.factory import from_factory
from srdata.models.networks import needs_of, require_same_task
from srdata.models.runner import as_enlarger, choose_device
from srdata.pixels.enlarger import PLAINLY, Enlarger, Running
from srdata.recipes.recipe import Recipe


class ModelChoice:
    """A callable, a factory's name, weights, or a factory's name with weights.

    Weights alone must hold a network that spandrel knows, or one of ours, which ``arch`` may name.
    """

    def __init__(
        self,
        model: Callable[[Any], Any] | str | None,
        weights: PathLike | None,
        device: str,
        arch: str | None = None,
        running: Running = PLAINLY,
    ) -> None:
        if model is not None and not (isinstance(model, str) or callable(model)):
            raise OptionError(
                f"model must be a callable or 'package.module:factory', not {model!r}."
            )
        if callable(model) and weights is not None:
            raise OptionError(
                "Give a callable model or weights, not both. Load them into it first."
            )
        if arch is not None and (weights is None or model is not None):
            raise OptionError("--arch names the network in --weights. Give those, and no --model.")
        self._model, self._device, self._running = model, device, running
        self._weights = None if weights is None else read_weights(weights)
        self._recognised = recognise(self._weights, arch) if self._weights and not model else None
        self._doubts = Doubts(self.name)

    @property
    def name(self) -> str:
        if self._weights:
            return Path(self._weights.path).stem
        if isinstance(self._model, str):
            return self._model
        return getattr(self._model, "__name__", type(self._model).__name__)

    @property
    def scales(self) -> list[int]:
        """The scales that it is known to be for."""
        if known := self._recognised or self._weights:
            return known.scales
        scale = needs_of(self._model).scale
        return [scale] if scale else []

    @property
    def recipe(self) -> Recipe | None:
        """How the data that it was trained on was made, if its checkpoint says."""
        return self._weights.recipe if self._weights else None

    @property
    def note(self) -> str | None:
        """What is assumed of the weights, but is too likely to be right for a warning."""
        return (self._recognised.note or None) if self._recognised else None

    def at(self, scale: int, bands: Sequence[int] = ()) -> Enlarger:
        """``bands`` are the numbers of bands that it may be given, if they are not Y and RGB."""
        require_same_task(self._weights.path if self._weights else self.name, self.scales, scale)
        # A callable stays on its own device.
        network = self._model if callable(self._model) else self._build(scale)
        enlarger, recipe = as_enlarger(network, self.name, scale, self._running, bands), self.recipe
        return self._doubts.watching(replace(enlarger, units=recipe.units if recipe else None))

    def _build(self, scale: int) -> Any:
        if self._recognised:
            built = self._recognised.network(scale)
        else:
            built = from_factory(str(self._model), scale, self._weights, self._doubts)
        if isinstance(built, torch.nn.Module):
            built = built.to(choose_device(self._device))
        return built
