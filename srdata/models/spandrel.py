"""The published architectures that spandrel knows: SwinIR, ESRGAN, HAT and many more."""

import inspect
import warnings
from dataclasses import dataclass
from typing import Any, cast

import torch

from srdata.base.extras import import_extra
from srdata.base.messages import warn
from srdata.errors import SRDataError
from srdata.models.checkpoint import State, Weights, by_prefix, keys_outside, left_out, only_prefix
from srdata.models.networks import Needs, Network, require_scale

_DEEPEST_PREFIX = 3


class PublishedNetwork(Network):
    """Pads its input to the sizes that ``model`` needs, and clips its output to [0, 1].

    It gives gradients only in training mode. ``model`` is the bare network.
    """

    def __init__(self, descriptor: Any) -> None:
        super().__init__(descriptor.scale, descriptor.input_channels)
        self.model, self._descriptor = descriptor.model, descriptor
        self.arch = descriptor.architecture.id

    @property
    def bare(self) -> torch.nn.Module:
        model: torch.nn.Module = self.model
        return model

    @property
    def needs(self) -> Needs:
        allowed = (
            ("float16", self._descriptor.supports_half),
            ("bfloat16", self._descriptor.supports_bfloat16),
        )
        half = next((name for name, works in allowed if works), None)
        tiles = self._descriptor.tiling.name == "SUPPORTED"
        return Needs(self.channels, self.scale, upsampled=False, half=half, tiles=tiles, white=1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        image = image.clone()  # Some networks, such as RCAN, scale their input in place.
        if not self.training:
            output: torch.Tensor = self._descriptor(image)
            return output.clone()  # A tensor from inference mode cannot be changed in place.
        # Only spandrel's call knows each network's inputs and padding, so use it without its
        # inference mode. It would put every layer in eval mode if it saw the outermost training,
        # and it clips in place an output that the gradient may need.
        call, self.model.training = inspect.unwrap(type(self._descriptor).__call__), False
        try:
            with self.model.register_forward_hook(_copied):
                return cast(torch.Tensor, call(self._descriptor, image))
        finally:
            self.model.training = True


def _copied(module: torch.nn.Module, inputs: object, output: object) -> object:
    return output.clone() if isinstance(output, torch.Tensor) else output


@dataclass(frozen=True)
class Published:
    """A file's network as spandrel built it. It has the same interface as ``detect.Recognised``."""

    path: str
    descriptor: Any
    warning: str

    @property
    def scales(self) -> list[float]:
        return [self.descriptor.scale]

    @property
    def note(self) -> str:
        name, scale = self.descriptor.architecture.name, self.descriptor.scale
        return f"spandrel takes {self.path} as {name} x{scale}."

    def network(self, scale: float | None) -> Network:
        if scale is not None:
            require_scale(self.path, self.scales, scale)
        if self.warning:
            warn(self.warning)
        return PublishedNetwork(self.descriptor).eval()


def find_published(weights: Weights) -> Published | None:
    """Return the network that spandrel recognises in ``weights``, or None.

    spandrel is given tensors and never the path, from which it might run TorchScript.
    """
    parts, found = by_prefix(weights.state), dict[str, Any]()
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")  # They are about spandrel's code, not about the user's.
        spandrel = import_extra("spandrel", "spandrel", "Loading SwinIR, ESRGAN and the like")
        for prefix, state in parts.items():
            outermost = prefix.count(".") <= _DEEPEST_PREFIX and not prefix.startswith(tuple(found))
            if outermost and (descriptor := _built(spandrel, state)):
                found[prefix] = descriptor
    if not found:
        return None
    descriptor = found[only_prefix(weights.path, {prefix: parts[prefix] for prefix in found})]
    _require_picture_to_picture(weights.path, descriptor)
    remark = left_out(keys_outside(weights.state, found))
    warning = f"{weights.path}: {remark}" if remark else ""
    return Published(weights.path, descriptor, warning)


def _built(spandrel: Any, state: State) -> Any:
    try:
        return spandrel.ModelLoader().load_from_state_dict(dict(state))
    except MemoryError:
        raise
    except Exception:  # spandrel guesses from a few keys, and may raise anything if it is wrong.
        return None


def _require_picture_to_picture(path: str, descriptor: Any) -> None:
    channels = descriptor.input_channels, descriptor.output_channels
    if descriptor.purpose == "Inpainting":
        cause = "fills holes, and needs a mask"
    elif channels not in ((1, 1), (3, 3)):
        cause = f"turns {channels[0]} channels into {channels[1]}"
    else:
        return
    raise SRDataError(
        f"{path} holds {descriptor.architecture.name}, which {cause}. "
        "Give weights that turn grey into grey, or RGB into RGB."
    )
