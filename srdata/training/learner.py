"""The arithmetic of a training step."""

import copy
import math
from collections.abc import Sequence

import torch

from srdata.training.distributed import has_ranks

_WARM_UP_STEPS = 200
_DECAY_STEPS = 20_000
AVERAGE_EVERY = 8
#: Up to this step, the average is a copy that is taken at every step.
COPIED_STEPS = 20 * AVERAGE_EVERY


def cropped_to(output: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    top, left = ((output.shape[axis] - shape[axis]) // 2 for axis in (-2, -1))
    return output[..., top : top + shape[-2], left : left + shape[-1]]


class Learner:
    """Adam on the mean squared error, with a running average of the weights as the result.

    Neither the learning rate nor the average depends on when the run will stop. So a run can be
    stopped or extended anywhere, and still equals one that went straight through.

    Steps are numbered from 1. None reads from the device, so none waits for it.
    """

    def __init__(self, network: torch.nn.Module, learning_rate: float) -> None:
        self.network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]
        self.average = copy.deepcopy(self.network).requires_grad_(False)
        self._weights: list[torch.Tensor] = list(network.parameters())
        self._averaged: list[torch.Tensor] = list(self.average.parameters())
        self.optimizer = torch.optim.Adam(self._weights, eps=1e-10, fused=True)
        self.losses = torch.zeros((), device=self._weights[0].device)  #: Summed since the last row.
        self._learning_rate = learning_rate
        shared = has_ranks()
        self._forward = torch.nn.parallel.DistributedDataParallel(network) if shared else network

    def rate_at(self, step: int) -> float:
        schedule = min(1, step / _WARM_UP_STEPS) / math.sqrt(1 + step / _DECAY_STEPS)
        return self._learning_rate * schedule

    def share_at(self, step: int) -> float:
        """Return the newest weights' share in an average over about the last 5% of all steps."""
        return min(1.0, COPIED_STEPS / step)

    def take(self, step: int, lr: torch.Tensor, hr: torch.Tensor) -> None:
        self.descend(lr, hr, self.rate_at(step))
        if step % AVERAGE_EVERY == 0 or step < COPIED_STEPS:
            self.update_average(self.share_at(step))

    def descend(self, lr: torch.Tensor, hr: torch.Tensor, rate: float | torch.Tensor) -> None:
        self.optimizer.param_groups[0]["lr"] = rate
        loss = torch.nn.functional.mse_loss(cropped_to(self._forward(lr), hr.shape), hr)
        self.optimizer.zero_grad()
        torch.autograd.backward(loss)
        self.optimizer.step()
        self.losses += loss.detach()

    @torch.no_grad()
    def update_average(self, share: float | torch.Tensor) -> None:
        if isinstance(share, torch.Tensor):  # Passed as a number, it would be read from the device.
            torch._foreach_lerp_(self._averaged, self._weights, [share] * len(self._weights))
        else:
            torch._foreach_lerp_(self._averaged, self._weights, share)
