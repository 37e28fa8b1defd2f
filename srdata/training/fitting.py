"""Choosing the scale and the network that fit a file of pairs."""

import torch

from srdata.base.memory import available_memory
from srdata.base.messages import few
from srdata.base.validation import as_scale, real_number
from srdata.errors import OptionError
from srdata.loading.check import check
from srdata.loading.datasets import H5PatchDataset
from srdata.models.networks import Network
from srdata.scoring.testset import GivenSet, SetRequest, open_set
from srdata.store.reader import OVERSHOOT, Reader
from srdata.training.learner import cropped_to

_CHECKED_FROM_DISK = 16  # Checking every pair of a set beyond memory would take an epoch.


def choose_scales(
    reader: Reader, scale: int | None, eval_set: "GivenSet | None"
) -> tuple[int, ...]:
    parts = reader.members()
    recorded = tuple(sorted({s for part in parts if part.recipe for s in part.recipe.scales}))
    if recorded:
        if scale is not None and (scale,) != recorded:
            raise OptionError(f"{reader.path} is at scale {few(recorded)}. Leave out --scale.")
        return recorded
    if scale is not None:
        return (as_scale(scale),)
    lr, hr = reader.shapes(0)
    if hr[1] > lr[1] and hr[1] % lr[1] == 0:  # Any other label is upsampled or has lost a border.
        return (hr[1] // lr[1],)
    known = (
        () if eval_set is None else tuple(each.scale for each in open_set(eval_set, SetRequest()))
    )
    if known and 1 not in known:  # Pairs of one size are as likely to be upsampled as to be x1.
        return known[:1]
    raise OptionError(f"{reader.path} does not record its scale. Give it with --scale.")


def choose_arch(reader: Reader) -> str:
    if _is_upsampled(reader):
        return "srcnn"
    if reader.recipe:
        return "fsrcnn" if reader.recipe.preset == "fsrcnn" else "espcn"
    lr, _ = reader.shapes(0)
    return "fsrcnn" if lr[1] < 17 else "espcn"


def choose_rate(learning_rate: float | None, channels: int) -> float:
    """Bands are alike, so Adam's steps on their weights add up, and RGB's rate would overshoot."""
    if learning_rate is None:
        return 1e-3 * min(1, 3 / channels)
    return real_number("--learning-rate", learning_rate, 1e-12)


def require_fit(
    network: Network,
    scales: tuple[int, ...],
    dataset: H5PatchDataset,
    reader: Reader,
    window: int | None,
) -> None:
    """Run ``check`` on the network as the loss will see it."""
    lr, hr = reader.shapes(0)
    if network.scale == 1 and len(scales) > 1 and not network.upsampled:
        raise OptionError(
            f"{reader.path} holds scales {few(scales)}, and {type(network).__name__} serves only "
            "one. Use --arch srcnn, or a file with one scale."
        )

    def less_its_border(batch: torch.Tensor) -> torch.Tensor:
        return cropped_to(network(batch), hr)

    # Cropping would hide that the network takes the wrong kind of input.
    right_input = network.upsampled == _is_upsampled(reader)
    if network.scale == 1:  # A small input and an upsampled one are then the same.
        right_input = hr[1] <= lr[1]
    fits = sum(file.size for file in reader.files) <= (window or available_memory())
    check(
        dataset,
        less_its_border if right_input else network,
        tolerance=OVERSHOOT,
        limit=None if fits else _CHECKED_FROM_DISK,
    )
    for file in [] if fits else reader.files:
        file.release()


def _is_upsampled(reader: Reader) -> bool:
    lr, hr = reader.shapes(0)
    return reader.recipe.upsampled if reader.recipe else hr[1] <= lr[1]
