"""Finding our networks among a file's tensors by their shapes, whatever the layers are called."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import torch

from srdata.models.networks import build, filters_of

State: TypeAlias = dict[str, torch.Tensor]

# The kernel's side in a first layer, and the networks that begin so.
_FIRST_LAYERS = {9: ("srcnn", "srcnn-915"), 5: ("fsrcnn", "espcn")}
# What training code keeps beside the layers. Any other tensor there may be a further layer.
_APPARATUS = re.compile(
    r"loss|criterion|metric|psnr|ssim|lpips|vgg|percept|discrim|optim|total_(ops|params)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Match:
    """A network in a file. ``state`` has our names, and ``keys`` are the file's for the same."""

    arch: str
    channels: int
    scale: int | None
    state: State
    keys: list[str]
    width: int

    @property
    def layers(self) -> list[str]:
        return [key.removesuffix(".weight") for key in self.keys if key.endswith(".weight")]

    def equals(self, other: "Match") -> bool:
        pairs = zip(self.state.values(), other.state.values(), strict=True)
        return self.arch == other.arch and all(torch.equal(a, b.to(a)) for a, b in pairs)


def find_networks(state: State) -> list[Match]:
    """Return each different network that is all there is under some prefix.

    A few of a larger network's layers are no match, though their shapes may be.
    """
    under: dict[str, State] = defaultdict(dict)
    for key, tensor in state.items():
        dense = tensor.is_floating_point() and tensor.layout == torch.strided and not tensor.is_meta
        for cut in (0, *(dot.end() for dot in re.finditer(r"\.", key))):
            if dense and not _APPARATUS.search(key[cut:]):
                under[key[:cut]][key] = tensor
    found = [match for tensors in under.values() if (match := _match(tensors))]
    # A network with no prefix shows only once those beside it are taken away.
    taken = {key for match in found for key in match.keys}
    if bare := _match({key: tensor for key, tensor in under[""].items() if key not in taken}):
        found.append(bare)
    return [match for at, match in enumerate(found) if not any(map(match.equals, found[:at]))]


def _match(tensors: State) -> Match | None:
    kernels = [t.shape for t in tensors.values() if t.ndim == 4 and t.numel()]
    if len(kernels) not in (3, 8):  # Every other group is dismissed without building a network.
        return None
    for arch, channels, width in _candidates(kernels):
        last = filters_of(arch, width)[1], 3, 3
        shuffled = max((shape[0] for shape in kernels if shape[1:] == last), default=0)
        scale = max(1, math.isqrt(shuffled // channels))
        with torch.random.fork_rng(devices=[]):
            ours = build(arch, scale, channels, width).state_dict()
        if keys := _keys_for(ours, tensors):
            state = {name: tensors[key].expand_as(ours[name]) for name, key in keys.items()}
            known = scale if arch == "espcn" else None
            return Match(arch, channels, known, state, list(keys.values()), width)
    return None


def _candidates(kernels: list[torch.Size]) -> Iterator[tuple[str, int, int]]:
    """Yield the architecture, channels and width of each network whose first layers are there."""
    for filters, channels, side, _ in kernels:
        for arch in _FIRST_LAYERS.get(side, ()):
            width = filters // filters_of(arch)[0]
            wide, narrow = filters_of(arch, width)
            if filters == wide and any(shape[:2] == (narrow, wide) for shape in kernels):
                yield arch, channels, width


def _keys_for(ours: State, theirs: State) -> dict[str, str] | None:
    """Return their key for each of ours, or None unless every tensor has its place."""
    keys = {name: name for name in ours} if set(ours) == set(theirs) else _paired(ours, theirs)
    if set(keys) != set(ours) or set(keys.values()) != set(theirs):
        return None
    for name, key in keys.items():
        shared_slope = name in _weights(ours, 1) and theirs[key].shape == (1,)
        if theirs[key].shape != ours[name].shape and not shared_slope:
            return None
    return {name: keys[name] for name in ours}


def _paired(ours: State, theirs: State) -> dict[str, str]:
    """Pair layers of the same shape. Only FSRCNN repeats one, and there the order decides."""
    kernels: dict[str, str] = {}
    for name in _weights(ours, 4):
        alike = [key for key in _weights(theirs, 4) if theirs[key].shape == ours[name].shape]
        kernels[name] = next((key for key in _in_order(alike) if key not in kernels.values()), "")
    biases = {_bias_of(name): _bias_of(key) for name, key in kernels.items()}
    slopes = zip(_weights(ours, 1), _slopes(list(kernels.values()), theirs), strict=False)
    return kernels | biases | dict(slopes)


def _slopes(kernels: list[str], state: State) -> list[str]:
    """Return the PReLUs in the order of ``kernels`` if one follows each, or else in their own."""
    slopes = _weights(state, 1)
    following = dict(itertools.pairwise(key for key in state if key.endswith(".weight")))
    paired = [following.get(kernel, "") for kernel in kernels[:-1]]
    return paired if set(paired) == set(slopes) else _in_order(slopes)


def _in_order(keys: list[str]) -> list[str]:
    """Go by the numbers in the names if only those differ, or if the file is sorted as text."""
    if len({re.sub(r"\d+", "", key) for key in keys}) > 1 and keys != sorted(keys):
        return keys
    return sorted(keys, key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(9), key))


def _weights(state: State, ndim: int) -> list[str]:
    return [key for key, tensor in state.items() if key.endswith(".weight") and tensor.ndim == ndim]


def _bias_of(key: str) -> str:
    return key.removesuffix("weight") + "bias"
