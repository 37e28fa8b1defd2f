"""Initial weights with which a network begins as bicubic interpolation, or at scale 1 as a copy.

From the papers' random start, the first minutes of training go to learning to copy the picture.
Here one filter of each layer carries each channel through, and the rest start at random but silent.
So no layer may have fewer filters than there are channels: see ``width_for``.
"""

import numpy as np
import torch
from torch import nn

from srdata.models.networks import Network
from srdata.pixels.resize import imresize


@torch.no_grad()
def start_as_bicubic(network: Network) -> None:
    *hidden, last = (m for m in network.modules() if isinstance(m, (nn.Conv2d, nn.ConvTranspose2d)))
    carried = torch.arange(network.channels)
    # tanh is close to linear only near zero, so there the picture travels faint and centred.
    saturates = any(isinstance(module, nn.Tanh) for module in network.modules())
    gain, centre = (0.4, 0.5) if saturates else (1.0, 0.0)
    for layer in hidden:
        assert layer.bias is not None
        nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(layer.bias)
        if layer is hidden[0]:  # These see detail, not brightness.
            layer.weight -= layer.weight.mean(dim=(2, 3), keepdim=True)
        else:
            layer.weight[:, carried] = 0
        middle = layer.kernel_size[0] // 2
        layer.weight[carried] = 0
        layer.weight[carried, carried, middle, middle] = gain if layer is hidden[0] else 1.0
        layer.bias[carried] = -gain * centre if layer is hidden[0] else 0.0
    assert last.bias is not None
    nn.init.zeros_(last.weight)
    nn.init.constant_(last.bias, centre)
    for channel in range(network.channels):
        _set_interpolation(last, channel, 1 if network.upsampled else network.scale or 1)
    last.weight /= gain


def _set_interpolation(last: nn.Conv2d | nn.ConvTranspose2d, channel: int, scale: int) -> None:
    size = last.kernel_size[0]
    impulse = np.zeros((13, 1))
    impulse[6] = 1
    response = torch.from_numpy(imresize(impulse, scale)[:, 0]).float()
    if isinstance(last, nn.ConvTranspose2d):
        taps = response[6 * scale - size // 2 :][:size].clone()
        for phase in range(min(scale, size)):  # The kernel is cut short, so make each sum to 1.
            taps[phase::scale] /= taps[phase::scale].sum()
        last.weight[channel, channel] = torch.outer(taps, taps)
    else:
        phases = response.reshape(13, scale)[6 - size // 2 :][:size].flip(0).T
        phases = phases / phases.sum(dim=1, keepdim=True)
        kernels = torch.einsum("ay,bx->abyx", phases, phases).reshape(-1, size, size)
        last.weight[channel * scale**2 : (channel + 1) * scale**2, channel] = kernels
