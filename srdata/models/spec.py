"""``ModelSpec``: the network that a user names, for ``train``, ``evaluate`` and ``upscale``."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from srdata.base.messages import warn
from srdata.base.validation import PathLike
from srdata.errors import OptionError
from srdata.loading.gpu import explaining_memory
from srdata.models.checkpoint import read_weights
from srdata.models.custom import OwnNetwork, from_factory
from srdata.models.detect import recognise
from srdata.models.model import Model, ModelLike, RunOptions
from srdata.models.networks import (
    ESPCN,
    FSRCNN,
    SRCNN,
    Network,
    build,
    needs_of,
    require_same_task,
    start_as_bicubic,
    width_for,
)
from srdata.models.ranges import beats_bicubic, from_0_to_255, gain_at_255
from srdata.models.runner import NO_ROOM, as_model, choose_device
from srdata.pixels.levels import Array
from srdata.recipes.recipe import Recipe

# A network seems to use another range of values if this share of its output lies this far outside
# 0 to 1. A sound one overshoots at sharp edges, but by less.
_SHARE_OF_PIXELS, _LARGE_OVERSHOOT = 0.1, 0.5


class ModelSpec:
    """One of five ways to name a network.

    - A callable ``model``.
    - A ``model`` that names the user's own class, as in "net.py:Net".
    - That, with ``weights`` to load into it.
    - ``weights`` alone, of a network that we or spandrel know. ``arch`` may say which of ours.
    - ``arch`` alone, for one of our networks that is still to be trained.
    """

    def __init__(
        self,
        model: ModelLike | None = None,
        weights: PathLike | None = None,
        *,
        arch: str | None = None,
        device: str = "auto",
        options: RunOptions | None = None,
    ) -> None:
        if model is not None and not (isinstance(model, str) or callable(model)):
            raise OptionError(
                f"model must be a callable or 'package.module:factory', not {model!r}."
            )
        if callable(model) and weights is not None:
            raise OptionError(
                "Give a callable model or weights, not both. Load them into it first."
            )
        if arch is not None and model is not None:
            raise OptionError("--arch names the network in --weights. Give those, and no --model.")
        self._model, self._arch, self._device = model, arch, device
        self._options = options or RunOptions()
        self._weights = None if weights is None else read_weights(weights)
        self._recognised = recognise(self._weights, arch) if self._weights and not model else None
        if self._options.frames is None and self.recipe:
            self._options = replace(self._options, frames=self.recipe.frames)
        self._warned = False
        #: Says that a trial found the network to work from 0 to 255, once one has.
        self.range_note: str | None = None

    @property
    def name(self) -> str:
        if self._weights:
            return Path(self._weights.path).stem
        if self._model is None or isinstance(self._model, str):
            return str(self._model or self._arch)
        return getattr(self._model, "__name__", type(self._model).__name__)

    @property
    def scales(self) -> list[float]:
        """The scales that it is known to be for."""
        if known := self._recognised or self._weights:
            return known.scales
        scale = needs_of(self._model).scale
        return [scale] if scale else []

    @property
    def any_scale(self) -> bool:
        """Whether its checkpoint says that its call takes the scale, and so serves others."""
        return bool(self._weights and self._weights.fields.get("any_scale"))

    @property
    def recipe(self) -> Recipe | None:
        """How the data that it was trained on was made, if its checkpoint says."""
        return self._weights.recipe if self._weights else None

    @property
    def note(self) -> str | None:
        """An assumption about the weights that is too likely to be right to deserve a warning."""
        notes = (self._recognised.note if self._recognised else None, self.range_note)
        return " ".join(filter(None, notes)) or None

    def for_training(self, scale: float, channels: int, seed: int) -> tuple[Network, bool]:
        """Return the network as training begins, and whether it has been trained before.

        The caller's random state is left alone.
        """
        require_same_task(self._weights.path if self._weights else self.name, self.scales, scale)
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(seed)  # torch.manual_seed would seed GPUs too.
            if self._model is None and self._options.model_range == 255:
                raise OptionError("--model-range is for a --model of your own. Leave it out.")
            if self._recognised:
                return self._recognised.network(scale), True
            if self._model is None:
                network = build(self.name, scale, channels, width_for(self.name, channels))
                start_as_bicubic(network)
                return network, False
            module, is_random = self._model, getattr(self._model, "training", True)
            if isinstance(module, str):
                module, is_random = from_factory(module, scale, self._weights)
            if not isinstance(module, torch.nn.Module):
                raise OptionError(f"Only an nn.Module can be trained, and {self.name} is not one.")
            found = as_model(module, self.name, scale, self._options, (channels, 1, 3))
            # With random weights, a trial may favour 255 merely since biases count for less there.
            is_shown = self._weights or self._options.model_range
            is_shown = is_shown or beats_bicubic(from_0_to_255(found))
            white = 255 if is_shown and self._works_to_255(found, module) else 1
            scaled = from_0_to_255(found) if white == 255 else found
            # One that adds texture or removes noise scores below bicubic, but not far below.
            trained = beats_bicubic(scaled) or (not is_random and beats_bicubic(scaled, by=-8))
        if isinstance(module, Network) and type(module) in (SRCNN, FSRCNN, ESPCN) and white == 1:
            return module, trained or bool(self._weights)
        return OwnNetwork(module, found, white), trained or bool(self._weights)

    def at(self, scale: float, channels: Iterable[int] = (1, 3)) -> Model:
        """Return the model for ``scale``. It is tried on each of ``channels`` until one fits."""
        require_same_task(self._weights.path if self._weights else self.name, self.scales, scale)
        network = self._model if callable(self._model) else self._build(scale)
        model, recipe = as_model(network, self.name, scale, self._options, channels), self.recipe
        if self._works_to_255(model, network):
            model = from_0_to_255(model)
        assert model.run is not None
        return replace(
            model.trained_on(recipe),
            run=self._with_range_warning(model.run),
            weights=self._weights.path if self._weights else None,
            origin=self.name,
        )

    def _works_to_255(self, model: Model, network: object) -> bool:
        recorded = self._weights and self._weights.white
        if needs_of(network).white or (self.recipe and not recorded):
            return False
        if recorded and self._options.model_range is None:
            return recorded == 255
        if self._options.model_range is not None:
            return self._options.model_range == 255
        if self._warned or not (gain := gain_at_255(model)):  # Random weights show nothing.
            return False
        self.range_note = (
            f"{self.name} is given values from 0 to 255, with which it did {gain:.1f} dB better on "
            "a small picture. --model-range 1 overrides this."
        )
        return True

    def _build(self, scale: float) -> Any:
        """Build the network from its weights or its factory, on the chosen device."""
        if self._recognised:
            built = self._recognised.network(scale)
        else:
            built, untrained = from_factory(str(self._model), scale, self._weights)
            if untrained:
                self._warn_once("has random weights, so its results mean nothing. Give --weights.")
        if isinstance(built, torch.nn.Module):
            device = choose_device(self._device)
            with explaining_memory(device, NO_ROOM):
                built = built.to(device)
        return built

    def _with_range_warning(self, run: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """Return ``run`` with a warning for outputs that lie far outside 0 to 1."""

        def watched(planes: Array) -> Array:
            out = run(planes)
            if (
                not self._warned
                and np.mean(np.abs(out - 0.5) > 0.5 + _LARGE_OVERSHOOT) > _SHARE_OF_PIXELS
            ):
                self._warn_once(
                    f"gave values from {out.min():.3g} to {out.max():.3g}, which are clipped to "
                    "0 and 1. If it works from 0 to 255, give --model-range 255. For any other "
                    "range, wrap it so that it takes and returns values from 0 to 1."
                )
            return out

        return watched

    def _warn_once(self, sign: str) -> None:
        """Give only the first warning. Random weights would also cause that about the range."""
        if not self._warned:
            self._warned = True
            warn(f"{self.name} {sign}")
