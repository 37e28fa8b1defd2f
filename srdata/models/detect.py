"""Deciding which network a file holds, by the shapes of its layers, and what that assumes."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from srdata.base.messages import few, warn
from srdata.base.validation import PathLike, one_of
from srdata.errors import MissingExtraError, OptionError, SRDataError
from srdata.models.checkpoint import (
    State,
    Weights,
    damaged_checkpoint,
    left_out,
    prefix_splits,
    read_weights,
)
from srdata.models.networks import (
    ARCHITECTURES,
    Network,
    build,
    filters_of,
    require_same_task,
    require_scale,
)
from srdata.models.spandrel import Published, find_published

_ACTIVATIONS = {"srcnn": "ReLU", "srcnn-915": "ReLU", "fsrcnn": "PReLU", "espcn": "tanh"}
_RELU_ADVICE = "If it was trained with ReLU, give --arch espcn-relu."
_OWN_NETWORK_ADVICE = "For a network of your own, add --model path/net.py:Net."
# The kernel's side in a first layer, and the networks that begin so.
_FIRST_LAYERS = {9: ("srcnn", "srcnn-915"), 5: ("fsrcnn", "espcn")}
# Keys of tensors that training code saves beside a network, which are ignored. Any other extra
# tensor may be a further layer, and so rules out a match.
_TRAINING_EXTRAS = re.compile(
    r"loss|criterion|metric|psnr|ssim|lpips|vgg|percept|discrim|optim|total_(ops|params)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class FoundNetwork:
    """One of our architectures, found in a file.

    ``state`` holds its tensors under our names, and ``keys`` lists the file's names for them.
    """

    arch: str
    channels: int
    scale: float | None
    state: State
    keys: list[str]
    width: int

    @property
    def layers(self) -> list[str]:
        return [key.removesuffix(".weight") for key in self.keys if key.endswith(".weight")]

    def equals(self, other: "FoundNetwork") -> bool:
        pairs = zip(self.state.values(), other.state.values(), strict=True)
        return self.arch == other.arch and all(torch.equal(a, b.to(a)) for a, b in pairs)


@dataclass(frozen=True)
class Recognised:
    """The one network of ours that a file was decided to hold.

    ``warning`` is given when the network is built. ``note`` is printed only by the command line.
    """

    path: str
    arch: str
    scales: list[float]
    match: FoundNetwork
    warning: str = ""
    note: str = ""

    def network(self, scale: float | None) -> Network:
        known = self.scales
        if scale is None and not known and self.arch == "fsrcnn":
            raise OptionError(f"{self.path} does not record its scale. Give it with --scale.")
        if self.match.scale == 1 and not known and scale != 1:
            raise SRDataError(
                f"{self.path} has the layers of an ESPCN that does not enlarge. If it is one, as "
                f"for denoising, give --scale 1. {_OWN_NETWORK_ADVICE}"
            )
        if scale is not None and known and scale not in known:
            require_same_task(self.path, known, scale)
            if not self.arch.startswith("srcnn"):
                require_scale(self.path, known, scale)
            if not (scale % 1 and min(known) < scale < max(known)):
                trained = f"{self.path} was trained at scale {few(known)}"
                warn(f"{trained}, so it will do badly at {scale}.")
        if self.warning:
            warn(self.warning)
        scale = scale or next(iter(known), None)
        with torch.random.fork_rng(devices=[]):
            network = build(self.arch, scale, self.match.channels, self.match.width)
        network.load_state_dict(self.match.state)
        return network.eval()


def load(weights: PathLike, *, scale: float | None = None, arch: str | None = None) -> Network:
    """Return the network in a checkpoint or a state dict, on the CPU and in eval mode.

    A bare state dict is recognised by the shapes of its layers, and a warning says what that
    assumes. With the ``spandrel`` extra, any architecture that spandrel knows loads too.

    Args:
        weights: The path of the file.
        scale: Needed for a bare FSRCNN, whose shapes are the same at every scale, and for a bare
            ESPCN at scale 1.
        arch: Names the network, as for ``train``. An ESPCN that was trained with ReLU needs
            "espcn-relu".

    Returns:
        A network that has ``scale`` and ``channels``, and maps (N, C, H, W) in [0, 1] at any size.

    Examples:
        >>> import srdata, torch
        >>> run = srdata.train(srdata.prepare(scale=3, preset="espcn").path, steps=10)
        >>> srdata.models.load(run.last)(torch.rand(1, 1, 20, 20)).shape
        torch.Size([1, 1, 60, 60])
    """
    return recognise(read_weights(weights), arch).network(scale)


def recognise(weights: Weights, arch: str | None) -> Recognised | Published:
    if arch is not None:
        one_of("--arch", arch, ARCHITECTURES)
    if weights.fields and not weights.white:
        return _from_our_checkpoint(weights, arch)
    found = [] if weights.white else find_networks(weights.state)
    if not found and arch is None:
        return _published(weights)
    path, match = weights.path, _only_match(weights, found, arch)
    renamed = match.keys != list(match.state)
    remarks = [_assumptions(match)] if renamed and arch is None else []
    remarks += _remarks_on_unused(weights, match)
    note = ""
    if match.arch == "espcn" and arch is None and not renamed:
        note = f"{path} does not record its activation, so tanh is assumed. {_RELU_ADVICE}"
    warning = f"{path}: {' '.join(remarks)}" if remarks else ""
    # Layers that keep the size may be for upsampled inputs, so they do not show scale 1.
    scales = [match.scale] if match.scale and match.scale > 1 else []
    return Recognised(path, arch or match.arch, scales, match, warning, note)


def _published(weights: Weights) -> Published:
    keys = f"its keys are {few(list(weights.state))}. {_OWN_NETWORK_ADVICE}"
    if weights.white:
        keys = f"it was trained as {weights.fields['arch']}. {_OWN_NETWORK_ADVICE}"
    if weights.white == 255:  # spandrel would give it values from 0 to 1.
        raise SRDataError(f"{weights.path} works from 0 to 255, and {keys}")
    try:
        published = find_published(weights)
    except MissingExtraError as error:
        message = f"{weights.path} does not fit SRCNN, FSRCNN or ESPCN: {keys} {error}"
        raise MissingExtraError(message) from error
    if published is None:
        raise SRDataError(
            f"{weights.path} does not fit SRCNN, FSRCNN, ESPCN or any network that spandrel "
            f"knows: {keys}"
        )
    return published


def _from_our_checkpoint(weights: Weights, arch: str | None) -> Recognised:
    path, recorded, scales = weights.path, weights.fields["arch"], weights.scales
    found = [match for match in find_networks(weights.state) if _fits(recorded, match)]
    if not found or any(found[0].scale not in (None, scale) for scale in scales):
        raise damaged_checkpoint(
            path, f"its state_dict does not fit {recorded} at scale {few(scales)}"
        )
    if arch in (None, recorded):
        return Recognised(path, recorded, scales, found[0])
    warning = f"{path} was trained as {recorded}, so it will do badly as {arch}. Leave out --arch."
    return Recognised(path, str(arch), scales, _only_match(weights, found, arch), warning)


def _fits(arch: str, match: FoundNetwork) -> bool:
    return arch.removesuffix("-relu") == match.arch


def _only_match(weights: Weights, found: list[FoundNetwork], arch: str | None) -> FoundNetwork:
    path = weights.path
    if not found:
        raise SRDataError(
            f"{path} does not fit --arch {arch}: its keys are {few(list(weights.state))}. "
            f"Leave out --arch. {_OWN_NETWORK_ADVICE}"
        )
    fitting = [match for match in found if arch is None or _fits(arch, match)]
    if not fitting:
        raise SRDataError(
            f"{path} does not fit --arch {arch}: it holds {_listed(found)}. Leave out --arch."
        )
    fitting = [match for match in fitting if match.scale != 1] or fitting
    if len(fitting) > 1:
        differ = len({match.arch for match in fitting}) > 1
        raise SRDataError(
            f"{path} holds {len(fitting)} networks: {_listed(fitting)}. "
            f"{'Choose with --arch, or save' if differ else 'Save'} the one that you mean alone, "
            "with torch.save(network.state_dict(), path)."
        )
    return fitting[0]


def _listed(matches: list[FoundNetwork]) -> str:
    return few([f"{match.arch} from {match.layers[0]} to {match.layers[-1]}" for match in matches])


def _assumptions(match: FoundNetwork) -> str:
    colour = {1: "Y", 3: "RGB"}.get(match.channels, "input")
    return (
        f"By their shapes, the layers {few(match.layers, 15)} are taken as {match.arch}. That "
        f"assumes {_ACTIVATIONS[match.arch]} between them, zero padding, and {colour} from 0 to 1. "
        + (_RELU_ADVICE if match.arch == "espcn" else f"Give --arch {match.arch} to confirm it.")
    )


def _remarks_on_unused(weights: Weights, match: FoundNetwork) -> list[str]:
    remarks = []
    if unused := [key for key in weights.state if key not in match.keys]:
        remarks.append(left_out(unused))
    if others := [
        other for other in find_networks(weights.other_tensors) if not other.equals(match)
    ]:
        remarks.append(f"Left out {_listed(others)}. To use that, save it alone.")
    return remarks


def find_networks(state: State) -> list[FoundNetwork]:
    """Return each different network of ours whose layers are all the tensors under some prefix.

    So a few layers of a larger network do not match, even if their shapes do.
    """
    under: dict[str, State] = defaultdict(dict)
    for key, tensor in state.items():
        for prefix, rest in prefix_splits(key):
            if _is_dense_float(tensor) and not _TRAINING_EXTRAS.search(rest):
                under[prefix][key] = tensor
    found = [match for tensors in under.values() if (match := _match(tensors))]
    # A network with no prefix shows only once those beside it are taken away.
    taken = {key for match in found for key in match.keys}
    if bare := _match({key: tensor for key, tensor in under[""].items() if key not in taken}):
        found.append(bare)
    return [match for at, match in enumerate(found) if not any(map(match.equals, found[:at]))]


def _is_dense_float(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.layout == torch.strided and not tensor.is_meta


def _match(tensors: State) -> FoundNetwork | None:
    kernels = [t.shape for t in tensors.values() if t.ndim == 4 and t.numel()]
    if len(kernels) not in (3, 8):  # SRCNN and ESPCN have 3 convolutions, and FSRCNN has 8.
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
            return FoundNetwork(arch, channels, known, state, list(keys.values()), width)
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
    keys = (
        {name: name for name in ours} if set(ours) == set(theirs) else _pair_by_shape(ours, theirs)
    )
    if set(keys) != set(ours) or set(keys.values()) != set(theirs):
        return None
    for name, key in keys.items():
        shared_slope = name in _weights(ours, 1) and theirs[key].shape == (1,)
        if theirs[key].shape != ours[name].shape and not shared_slope:
            return None
    return {name: keys[name] for name in ours}


def _pair_by_shape(ours: State, theirs: State) -> dict[str, str]:
    """Map our keys to theirs by shape. FSRCNN has layers of one shape, which go by their order."""
    kernels: dict[str, str] = {}
    for name in _weights(ours, 4):
        alike = [key for key in _weights(theirs, 4) if theirs[key].shape == ours[name].shape]
        kernels[name] = next((key for key in _in_order(alike) if key not in kernels.values()), "")
    biases = {_bias_of(name): _bias_of(key) for name, key in kernels.items()}
    slopes = zip(_weights(ours, 1), _slopes(list(kernels.values()), theirs), strict=False)
    return kernels | biases | dict(slopes)


def _slopes(kernels: list[str], state: State) -> list[str]:
    """Return the PReLUs' keys: in the order of ``kernels`` if one follows each, or else sorted."""
    slopes = _weights(state, 1)
    following = dict(itertools.pairwise(key for key in state if key.endswith(".weight")))
    paired = [following.get(kernel, "") for kernel in kernels[:-1]]
    return paired if set(paired) == set(slopes) else _in_order(slopes)


def _in_order(keys: list[str]) -> list[str]:
    """Return keys in the order of their layers.

    That is the file's order, unless the keys differ only in numbers or the file was sorted as text.
    They are then sorted by their numbers, so that 2 comes before 10.
    """
    if len({re.sub(r"\d+", "", key) for key in keys}) > 1 and keys != sorted(keys):
        return keys
    return sorted(keys, key=lambda key: re.sub(r"\d+", lambda digits: digits[0].zfill(9), key))


def _weights(state: State, ndim: int) -> list[str]:
    return [key for key, tensor in state.items() if key.endswith(".weight") and tensor.ndim == ndim]


def _bias_of(key: str) -> str:
    return key.removesuffix("weight") + "bias"
