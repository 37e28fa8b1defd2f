"""Whether a model's output matches the label, and which option would make it."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from srdata.base.messages import count
from srdata.pixels.arrays import as_array
from srdata.pixels.levels import Array
from srdata.store.reader import Shape

_ON_CHANNELS = (
    " For RGB prepare with --color rgb; for Y, --color y. --color bands keeps every band, and "
    "--bands 4,3,2 chooses some."
)


def model_problems(model: Callable[[torch.Tensor], Any], lr: Array, hr: Array) -> list[str]:
    batch = torch.tensor(np.ascontiguousarray(lr))
    if isinstance(model, torch.nn.Module):
        if isinstance(model, (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)):
            model = model.module
        # weight_norm leaves a computed weight on each layer, which deepcopy refuses.
        values = (value for module in model.modules() for value in vars(module).values())
        computed = {id(v): v.detach().cpu() for v in values if torch.is_tensor(v) and not v.is_leaf}
        model = copy.deepcopy(model, computed).cpu().eval()
    try:
        with torch.no_grad():
            output = as_array(model(batch))
    except Exception as error:
        hint = _ON_CHANNELS * ("channel" in str(error))
        return [f"The model fails on a {lr.dtype} input of shape {lr.shape}: {error}.{hint}"]
    if output.shape != hr.shape:
        return [
            f"The model turns {lr.shape[1:]} into {output.shape[1:]}, but the label is "
            f"{hr.shape[1:]}. {_remedy(lr.shape, output.shape, hr.shape)}"
        ]
    if np.isfinite(lr).all() and not np.isfinite(output).all():
        return ["The model gives NaN or infinity for a finite input. Check its weights."]
    return []


def _for_channels(wanted: int, held: int) -> str:
    if {wanted, held} == {1, 3}:
        return f"Prepare with --color {'rgb' if wanted == 3 else 'y'}"
    if wanted < held:
        return f"Prepare with --color bands and choose {count(wanted, 'band')} with --bands"
    return f"Prepare images of {wanted} bands with --color bands"


def _remedy(lr: Shape, output: Shape, label: Shape) -> str:
    if not len(lr) == len(output) == len(label) == 4:
        return "Both must be (C, H, W) for each sample."
    if output[1] != label[1]:
        return f"{_for_channels(output[1], label[1])}, or change its last layer."
    ratio = -(-output[-1] // lr[-1])
    lost = ratio * lr[-1] - output[-1]
    flags, aside = [], ""
    if ratio != -(-label[-1] // lr[-1]):
        small = f"--preset {'fsrcnn (or espcn)' if label[1] == 1 else 'edsr'} --scale {ratio}"
        flags.append("--preset srcnn (or vdsr)" if ratio == 1 else small)
        aside = " A network for denoising needs --scale 1 instead." if ratio == 1 else ""
    if lost % 2:
        return f"It loses {lost} pixels, which no even border matches. Check its padding."
    if lost or not flags:
        flags.append(f"--label-border {lost // 2}")
    if label[1] not in (1, 3):  # A preset alone would make them Y or RGB.
        flags.append("--color bands")
    return f"Prepare with {' '.join(flags)}{', or pad its convolutions' * bool(lost)}.{aside}"
