"""SRCNN, FSRCNN and ESPCN. Each maps (N, C, H, W) in [0, 1], and pads to keep its size.

Layers have the names that the classic scripts use, so that state dicts pass both ways.
"""

from collections.abc import Sequence

import torch
from torch import nn

from srdata.base.options import one_of, whole_number
from srdata.models.needs import Needs


def _conv(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)


class Network(nn.Module):
    """``scale`` is the enlargement that the weights are for. SRCNN's may be unknown.

    At scale 1 the output has the size of the input, as for denoising and deblurring.
    """

    upsampled = False  #: Whether the input is already enlarged by bicubic.

    def __init__(self, scale: int | None, channels: int) -> None:
        super().__init__()
        self.scale = None if scale is None and self.upsampled else whole_number("scale", scale, 1)
        self.channels = whole_number("channels", channels, 1)

    @property
    def needs(self) -> Needs:
        layers = (m for m in self.modules() if isinstance(m, (nn.Conv2d, nn.ConvTranspose2d)))
        reach = sum(layer.kernel_size[0] // 2 for layer in layers)
        return Needs(self.channels, self.scale, self.upsampled, reach)


class SRCNN(Network):
    """Dong, Loy, He and Tang, "Image Super-Resolution Using Deep Convolutional Networks", 2016.

    The input is the LR image enlarged by bicubic. ``kernels`` is (9, 5, 5) or (9, 1, 5).
    """

    upsampled = True

    def __init__(
        self,
        scale: int | None = None,
        *,
        channels: int = 1,
        kernels: Sequence[int] = (9, 5, 5),
    ) -> None:
        super().__init__(scale, channels)
        self.conv1 = _conv(channels, 64, kernels[0])
        self.conv2 = _conv(64, 32, kernels[1])
        self.conv3 = _conv(32, channels, kernels[2])

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.conv3(self.conv2(self.conv1(image).relu()).relu())
        return output


class FSRCNN(Network):
    """Dong, Loy and Tang, "Accelerating the Super-Resolution Convolutional Neural Network", 2016.

    This is the paper's FSRCNN(56, 12, 4). The input is the small LR image.
    """

    def __init__(self, scale: int, *, channels: int = 1) -> None:
        super().__init__(scale, channels)
        self.first_part = nn.Sequential(_conv(channels, 56, 5), nn.PReLU(56))
        layers = [(56, 12, 1), *[(12, 12, 3)] * 4, (12, 56, 1)]
        self.mid_part = nn.Sequential(
            *(module for layer in layers for module in (_conv(*layer), nn.PReLU(layer[1])))
        )
        self.last_part = nn.ConvTranspose2d(56, channels, 9, scale, 4, output_padding=scale - 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.last_part(self.mid_part(self.first_part(image)))
        return output


class ESPCN(Network):
    """Shi et al., "Real-Time Single Image and Video Super-Resolution Using an Efficient Sub-Pixel
    Convolutional Neural Network", 2016.

    The input is the small LR image. ``activation`` is "tanh" or "relu"; the paper tries both.
    """

    def __init__(self, scale: int, *, channels: int = 1, activation: str = "tanh") -> None:
        super().__init__(scale, channels)
        kind = nn.Tanh if one_of("activation", activation, ("tanh", "relu")) == "tanh" else nn.ReLU
        self.first_part = nn.Sequential(_conv(channels, 64, 5), kind(), _conv(64, 32, 3), kind())
        self.last_part = nn.Sequential(_conv(32, channels * scale**2, 3), nn.PixelShuffle(scale))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.last_part(self.first_part(image))
        return output


ARCHITECTURES = ("srcnn", "srcnn-915", "fsrcnn", "espcn", "espcn-relu")


def build(arch: str, scale: int | None, channels: int) -> Network:
    if one_of("--arch", arch, ARCHITECTURES).startswith("srcnn"):
        return SRCNN(scale, channels=channels, kernels=(9, 1 if arch == "srcnn-915" else 5, 5))
    scale = whole_number("scale", scale, 1)
    if arch == "fsrcnn":
        return FSRCNN(scale, channels=channels)
    return ESPCN(scale, channels=channels, activation="relu" if arch == "espcn-relu" else "tanh")
