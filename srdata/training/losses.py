"""The losses that ``train`` can minimise."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch.nn.functional import l1_loss, mse_loss

from srdata.errors import OptionError, SRDataError
from srdata.models.custom import named_function

#: Maps an output and its label, both (N, C, H, W), to one number.
Loss: TypeAlias = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def charbonnier(output: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
    """L1 with its corner rounded off, by the epsilon of 0.001 of Lai et al. 2017."""
    return ((output - label).square() + 1e-6).sqrt().mean()


LOSSES: dict[str, Loss] = {"mse": mse_loss, "l1": l1_loss, "charbonnier": charbonnier}


def loss_function(given: str | Loss) -> tuple[Loss, str]:
    """Return the loss, and what a checkpoint calls it. That never says where its code is."""
    if isinstance(given, str) and given in LOSSES:
        return LOSSES[given], given
    if isinstance(given, str) and ":" not in given:
        raise OptionError(f"--loss takes {', '.join(LOSSES)} or module:function, not {given!r}.")
    function = named_function(given, "--loss")
    name = getattr(function, "__name__", type(function).__name__)

    def checked(output: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        if isinstance(function, torch.nn.Module):
            function.to(output.device)
        loss = function(output, label)
        if not (isinstance(loss, torch.Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise SRDataError(
                f"The loss {name} must return a tensor of one number, with a gradient. Work in "
                "torch, and end with .mean()."
            )
        return loss.squeeze()

    return checked, name
