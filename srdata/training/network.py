"""The network that a run trains: choosing it, its scale and its rate, and checking that it fits."""

import copy
import math
from typing import Any

import torch

from srdata.base.memory import available_memory
from srdata.base.messages import count, few
from srdata.base.validation import as_scale, plain_scale
from srdata.errors import OptionError, SRDataError
from srdata.loading.check import check
from srdata.loading.datasets import H5PatchDataset
from srdata.models.networks import Network
from srdata.recipes.recipe import Recipe
from srdata.scoring.testset import GivenSet, SetRequest, open_set
from srdata.store.reader import OVERSHOOT, Reader
from srdata.training.trainer import cropped_to

# How many pairs are checked in a set that is larger than memory. All would take an epoch.
_CHECKED_FROM_DISK = 16
_SMALL_NETWORK = 100_000  # Weights.
_FINE_TUNING = 20  # By this much the rate is lowered for a network that is already trained.


def choose_scales(
    reader: Reader, scale: float | None, eval_set: "GivenSet | None", known: list[float]
) -> tuple[float, ...]:
    """Return the scales that the file records, or else those that anything else shows.

    The network is ``known`` to be for some scales, or for none.
    """
    parts = reader.members()
    recorded = tuple(sorted({s for part in parts if part.recipe for s in part.recipe.scales}))
    if recorded:
        if scale is not None and (as_scale(scale),) != recorded:
            raise OptionError(f"{reader.path} is at scale {few(recorded)}. Leave out --scale.")
        return recorded
    if scale is not None:
        return (as_scale(scale),)
    lr, hr = reader.shapes(0)
    # The shapes do not show the scale if the input is upsampled, or the label has lost a border.
    if hr[-1] > lr[-1] and hr[-1] % lr[-1] == 0:
        return (hr[-1] // lr[-1],)
    if eval_set is not None:
        tested = tuple(each.scale for each in open_set(eval_set, SetRequest()))
        # A test set whose pairs have one size opens as x1, but may hold upsampled inputs.
        if tested and 1 not in tested:
            return tested[:1]
    if known:
        return (known[0],)
    raise OptionError(f"{reader.path} does not record its scale. Give it with --scale.")


def choose_arch(reader: Reader) -> str:
    if _is_upsampled(reader):
        return "srcnn"
    if reader.recipe:
        return "fsrcnn" if reader.recipe.preset == "fsrcnn" else "espcn"
    lr, _ = reader.shapes(0)
    return "fsrcnn" if lr[-1] < 17 else "espcn"


def frames_of(reader: Reader) -> int | None:
    lr, _ = reader.shapes(0)
    return lr[0] if len(lr) > 3 else None


def changes_for(
    network: Network, reader: Reader, scales: tuple[float, ...], is_fixed: bool
) -> dict[str, Any]:
    """Return the dataset's options that give the frames and scales which the network takes."""
    frames, label = frames_of(reader), "all" if len(reader.shapes(0)[1]) > 3 else "middle"
    if is_fixed and frames != network.frames:
        raise OptionError(
            f"{network.arch} takes {count(network.frames or 1, 'frame')} at a time. Leave out "
            "--frames, or give a --model that takes (N, T, C, H, W)."
        )
    # Upsampled pairs of several scales would otherwise share a batch.
    is_mixed = network.any_scale and len(scales) > 1 and not reader.any_scale
    changes: dict[str, Any] = {"scales": scales} if is_mixed else {}
    if network.frames is None:
        return changes | ({"frames": 0} if frames else {})
    wanted = {"frames": network.frames, "label": network.label}
    return changes | ({} if wanted == {"frames": frames, "label": label} else wanted)


def choose_rate(network: Network, trained: bool) -> float:
    """Return the default learning rate.

    Bands are correlated, so Adam's steps on their weights add up, and RGB's rate would overshoot.
    A large network needs a lower rate too: the papers use 0.0001 or 0.0002.
    """
    rate = 1e-3 * min(1, 3 / network.channels)
    if network.bare is not network:
        weights = sum(weight.numel() for weight in network.parameters())
        rate *= float(f"{max(0.1, math.sqrt(_SMALL_NETWORK / max(weights, _SMALL_NETWORK))):.1g}")
    return rate / _FINE_TUNING if trained else rate


def described(network: Network, scales: tuple[float, ...], recipe: Recipe | None) -> dict[str, Any]:
    """Return what a checkpoint says of the network, besides its weights."""
    fields: dict[str, Any] = {"arch": network.arch, "scales": list(map(plain_scale, scales))}
    fields["scale"] = fields["scales"][0]
    if network.any_scale:
        fields["any_scale"] = True
    fields["recipe"] = recipe.to_dict() if recipe else None
    if network.width > 1:
        fields["width"] = network.width
    if network.bare is not network:
        fields["white"] = getattr(network, "white", 1)
    return fields


def check_network(
    network: Network,
    scales: tuple[float, ...],
    dataset: H5PatchDataset,
    reader: Reader,
    window: int | None,
) -> None:
    """Run ``check`` on the network, with its output cropped to the label as it is for the loss."""
    lr, hr = reader.shapes(0)
    serves_one = not (network.upsampled or network.any_scale)
    if len(scales) > 1 and serves_one and (network.scale == 1 or reader.any_scale):
        raise OptionError(
            f"{reader.path} holds scales {few(scales)}, and {network.arch} serves only one. "
            "Choose it with --scale, or give a --model whose call takes `scale`."
        )
    if not any(weight.requires_grad for weight in network.parameters()):
        raise OptionError(
            f"{network.arch} has no weights that require a gradient, so cannot learn."
        )
    if network.channels != lr[-3]:
        color = {1: "y", 3: "rgb"}.get(network.channels, "bands")
        raise SRDataError(
            f"{network.arch} takes {count(network.channels, 'channel')}, and {reader.path} has "
            f"{lr[-3]}. Build the file with --color {color}."
        )
    network = copy.deepcopy(network).cpu().eval()  # A trial must not change its statistics.

    def cropped_network(batch: torch.Tensor, scale: float = scales[0]) -> torch.Tensor:
        label = reader.recipe.at(scale).shapes[1] if reader.any_scale and reader.recipe else hr
        return cropped_to(network(batch, scale) if network.any_scale else network(batch), label)

    # Cropping would hide that the network takes the wrong kind of input.
    right_input = network.upsampled == _is_upsampled(reader)
    if network.scale == 1:  # A small input and an upsampled one are then the same.
        right_input = hr[-1] <= lr[-1]
    fits_in_memory = sum(file.size for file in reader.files) <= (window or available_memory())
    check(
        dataset,
        cropped_network if right_input else network,
        tolerance=OVERSHOOT,
        limit=None if fits_in_memory else _CHECKED_FROM_DISK,
    )
    if not fits_in_memory:
        for file in reader.files:
            file.release()


def _is_upsampled(reader: Reader) -> bool:
    lr, hr = reader.shapes(0)
    return reader.recipe.upsampled if reader.recipe else hr[-1] <= lr[-1]
