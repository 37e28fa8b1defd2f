"""SRCNN, FSRCNN and ESPCN. Each maps (N, C, H, W) in [0, 1], and pads to keep its size.

Layers have the names that the classic scripts use, so that state dicts pass both ways.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from srdata.base.messages import few
from srdata.base.validation import as_scale, one_of, whole_number
from srdata.errors import OptionError, SRDataError
from srdata.pixels.resize import imresize

ARCHITECTURES = ("srcnn", "srcnn-915", "fsrcnn", "espcn", "espcn-relu")


@dataclass(frozen=True)
class Needs:
    """What a network declares in its ``needs``. A field that is None is found by a trial call.

    ``upsampled`` means that the input is already enlarged. ``reach`` is how many input pixels on
    each side of an output pixel affect it. ``half`` is the 16-bit type that it can compute in, or
    None if there is none. Without ``tiles``, it draws on the whole picture.
    """

    channels: int | None = None
    scale: float | None = None
    upsampled: bool | None = None
    reach: int = 0
    half: str | None = "float16"
    tiles: bool = True
    white: int | None = None  #: 1, for a network that is known to work from 0 to 1.
    frames: int | None = None


def needs_of(model: object) -> Needs:
    needs = getattr(model, "needs", None)
    return needs if isinstance(needs, Needs) else Needs()


def require_scale(name: str, known: list[float], scale: float) -> None:
    """Refuse any other scale, for a network whose layers fix it."""
    require_same_task(name, known, scale)
    if scale not in known:
        raise SRDataError(f"{name} enlarges by {known[0]}, not by {scale}. Use --scale {known[0]}.")


def require_same_task(name: str, known: list[float], scale: float) -> None:
    """Refuse to enlarge with a model for scale 1, or the reverse. Its shapes may allow either."""
    if known == [1] and scale != 1:
        raise SRDataError(
            f"{name} is for scale 1, as in denoising, and cannot enlarge by {scale}. "
            f"Use it at --scale 1, or train a network at scale {scale}."
        )
    if scale == 1 and known and 1 not in known:
        raise SRDataError(
            f"{name} enlarges by {few(known)}, and is not for scale 1. "
            f"Use it at --scale {known[0]}, or train a network at scale 1."
        )


def _whole(scale: float | None, arch: str) -> int:
    if isinstance(scale, float) and scale % 1:
        raise OptionError(
            f"{arch} enlarges only by whole numbers, and not by {scale}. Use --preset srcnn, or a "
            "--model of your own."
        )
    return whole_number("scale", scale, 1)


def filters_of(arch: str, width: int = 1) -> tuple[int, int]:
    """Return the number of filters in the first layer, and in the narrowest."""
    wide, narrow = (56, 12) if arch == "fsrcnn" else (64, 32)
    return wide * width, narrow * width


def width_for(arch: str, channels: int) -> int:
    """Return the least width at which copying ``channels`` leaves a third of each layer free."""
    return math.ceil(1.5 * channels / filters_of(arch)[1])


def _conv(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)


class Network(nn.Module):
    """``scale`` is the enlargement that the weights are for. SRCNN's may be unknown.

    At scale 1 the output has the size of the input, as for denoising and deblurring. ``width``
    multiplies the filters of every hidden layer, to make room for many ``channels``.
    """

    upsampled = False  #: Whether the input is already enlarged by bicubic.
    frames: int | None = None  #: How many it takes, if it is for clips.
    any_scale = False  #: Whether its call takes the scale.
    label = "all"  #: Which of those it returns.
    arch: str  #: One of ``ARCHITECTURES``, or else the name of someone else's network.

    def __init__(self, scale: float | None, channels: int, width: int = 1) -> None:
        super().__init__()
        self.scale = None if scale is None and self.upsampled else as_scale(scale, "scale")
        self.channels = whole_number("channels", channels, 1)
        self.width = whole_number("width", width, 1)

    @property
    def bare(self) -> nn.Module:
        """The module whose state dict a checkpoint holds. Someone else's network is wrapped."""
        return self

    @property
    def needs(self) -> Needs:
        layers = (m for m in self.modules() if isinstance(m, (nn.Conv2d, nn.ConvTranspose2d)))
        reach = sum(layer.kernel_size[0] // 2 for layer in layers)
        return Needs(self.channels, self.scale, self.upsampled, reach)


class SRCNN(Network):
    """Three convolutions, whose input is the LR image enlarged by bicubic.

    Dong, Loy, He and Tang, "Image Super-Resolution Using Deep Convolutional Networks", 2016.

    Args:
        scale: The enlargement that the weights are for, if it is known. It changes no layer.
        channels: 1 for Y, 3 for RGB, or the number of bands.
        kernels: The sides of the three layers' filters: (9, 5, 5) or (9, 1, 5).
        width: Multiplies the filters of every hidden layer, to make room for many channels.

    Examples:
        >>> import srdata, torch
        >>> srdata.models.SRCNN()(torch.rand(2, 1, 33, 33)).shape
        torch.Size([2, 1, 33, 33])
    """

    upsampled = True

    def __init__(
        self,
        scale: float | None = None,
        *,
        channels: int = 1,
        kernels: Sequence[int] = (9, 5, 5),
        width: int = 1,
    ) -> None:
        super().__init__(scale, channels, width)
        wide, narrow = filters_of("srcnn", self.width)
        self.arch = "srcnn-915" if kernels[1] == 1 else "srcnn"
        self.conv1 = _conv(channels, wide, kernels[0])
        self.conv2 = _conv(wide, narrow, kernels[1])
        self.conv3 = _conv(narrow, channels, kernels[2])

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.conv3(self.conv2(self.conv1(image).relu()).relu())
        return output


class FSRCNN(Network):
    """The paper's FSRCNN(56, 12, 4), whose input is the small LR image.

    Dong, Loy and Tang, "Accelerating the Super-Resolution Convolutional Neural Network", 2016.

    Args:
        scale: How many times larger the output is.
        channels: 1 for Y, 3 for RGB, or the number of bands.
        width: Multiplies the filters of every hidden layer, to make room for many channels.

    Examples:
        >>> import srdata, torch
        >>> srdata.models.FSRCNN(3)(torch.rand(2, 1, 7, 7)).shape
        torch.Size([2, 1, 21, 21])
    """

    arch = "fsrcnn"

    def __init__(self, scale: int, *, channels: int = 1, width: int = 1) -> None:
        super().__init__(_whole(scale, "FSRCNN"), channels, width)
        wide, narrow = filters_of("fsrcnn", self.width)
        self.first_part = nn.Sequential(_conv(channels, wide, 5), nn.PReLU(wide))
        layers = [(wide, narrow, 1), *[(narrow, narrow, 3)] * 4, (narrow, wide, 1)]
        self.mid_part = nn.Sequential(
            *(module for layer in layers for module in (_conv(*layer), nn.PReLU(layer[1])))
        )
        self.last_part = nn.ConvTranspose2d(wide, channels, 9, scale, 4, output_padding=scale - 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.last_part(self.mid_part(self.first_part(image)))
        return output


class ESPCN(Network):
    """The efficient sub-pixel convolutional network, whose input is the small LR image.

    Shi et al., "Real-Time Single Image and Video Super-Resolution Using an Efficient Sub-Pixel
    Convolutional Neural Network", 2016.

    Args:
        scale: How many times larger the output is.
        channels: 1 for Y, 3 for RGB, or the number of bands.
        activation: "tanh" or "relu". The paper tries both.
        width: Multiplies the filters of every hidden layer, to make room for many channels.

    Examples:
        >>> import srdata, torch
        >>> srdata.models.ESPCN(3, channels=3)(torch.rand(2, 3, 17, 17)).shape
        torch.Size([2, 3, 51, 51])
    """

    def __init__(
        self, scale: int, *, channels: int = 1, activation: str = "tanh", width: int = 1
    ) -> None:
        super().__init__(_whole(scale, "ESPCN"), channels, width)
        wide, narrow = filters_of("espcn", self.width)
        kind = nn.Tanh if one_of("activation", activation, ("tanh", "relu")) == "tanh" else nn.ReLU
        self.arch = "espcn" if activation == "tanh" else "espcn-relu"
        self.first_part = nn.Sequential(
            _conv(channels, wide, 5), kind(), _conv(wide, narrow, 3), kind()
        )
        self.last_part = nn.Sequential(
            _conv(narrow, channels * scale**2, 3), nn.PixelShuffle(scale)
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.last_part(self.first_part(image))
        return output


def build(arch: str, scale: float | None, channels: int, width: int = 1) -> Network:
    if one_of("--arch", arch, ARCHITECTURES).startswith("srcnn"):
        kernels = (9, 1, 5) if arch == "srcnn-915" else (9, 5, 5)
        return SRCNN(scale, channels=channels, kernels=kernels, width=width)
    scale = _whole(scale, arch)
    if arch == "fsrcnn":
        return FSRCNN(scale, channels=channels, width=width)
    activation = "relu" if arch == "espcn-relu" else "tanh"
    return ESPCN(scale, channels=channels, activation=activation, width=width)


@torch.no_grad()
def start_as_bicubic(network: Network) -> None:
    """Initialise ``network`` so that it computes about what bicubic interpolation does.

    From the papers' random start, the first minutes of training go to learning to copy the picture.
    Here one filter of each hidden layer copies each channel, and the last layer interpolates those.
    The other filters are random, and start with no weight in the output. So no layer may have fewer
    filters than there are channels: see ``width_for``.
    """
    *hidden, last = (m for m in network.modules() if isinstance(m, (nn.Conv2d, nn.ConvTranspose2d)))
    carried = torch.arange(network.channels)
    # tanh is close to linear only near zero, so the copy is scaled down and centred on zero.
    saturates = any(isinstance(module, nn.Tanh) for module in network.modules())
    gain, centre = (0.4, 0.5) if saturates else (1.0, 0.0)
    for layer in hidden:
        assert layer.bias is not None
        nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(layer.bias)
        if layer is hidden[0]:  # With a mean of zero, they respond to detail and not brightness.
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
        _set_interpolation(last, channel, 1 if network.upsampled else int(network.scale or 1))
    last.weight /= gain


def _set_interpolation(last: nn.Conv2d | nn.ConvTranspose2d, channel: int, scale: int) -> None:
    """Set the last layer's weights for ``channel`` to the bicubic kernel, cut to their size."""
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
