"""JPEG's losses in torch: 4:2:0 colour and quantised blocks, rounded where libjpeg rounds.

Only the transform differs. It is exact here, and in fixed point there.
"""

import io
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from PIL import Image

from srdata.degradations.drawing import Drawn
from srdata.degradations.noises import BRIGHTNESS
from srdata.degradations.on_device.canvas import Canvas, picked, upload
from srdata.pixels.levels import Array
from srdata.pixels.resize import mirrored

_RED, _GREEN, _BLUE = BRIGHTNESS
_CB, _CR = 2 * (1 - _BLUE), 2 * (1 - _RED)  # What B - Y and R - Y are divided by.
_HALF = 0.5 + 1e-4  # An exact half rounds up, even if floats put it a little short.


def jpeg(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    offsets = np.array([step.values["offset"] for step in steps])
    sizes, device = canvas.sizes + offsets, canvas.values.device
    tables = upload(np.stack([_tables(step.values["quality"]) for step in steps]), device)
    whole_blocks = -(-sizes.max(axis=0) // 16) * 16
    rows, columns = (
        mirrored(_held(whole_blocks[axis], sizes[:, axis]) - offsets[:, [axis]], size[:, None])
        for axis, size in enumerate(canvas.sizes.T)
    )
    pixels = picked(canvas.values, rows, columns).clamp_(0, 255).round_()
    if pixels.shape[1] == 1:
        pixels = _quantised(pixels, tables[:, 0])
    else:
        luma, chroma = _to_ycbcr(pixels)
        chroma = _doubled(_quantised(_halved(chroma, sizes), tables[:, 1]), sizes)
        pixels = _to_rgb(_quantised(luma, tables[:, 0]), chroma)
    return Canvas(Canvas(pixels, sizes).padded(-offsets, canvas.sizes.max(axis=0)), canvas.sizes)


@cache
def _tables(quality: int) -> Array:
    """Return libjpeg's steps for luma and for chroma (2, 8, 8), from a file that it writes."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG", quality=quality)
    tables = Image.open(file).quantization  # type: ignore[attr-defined]
    return np.array([tables[0], tables[1]], np.float32).reshape(2, 8, 8)


@cache
def _cosines(device: torch.device) -> torch.Tensor:
    """In doubles where the device has them, which neither TF32 nor autocast touches."""
    basis = np.cos(np.arange(8)[:, None] * (np.arange(8) + 0.5) * np.pi / 8) / 2
    basis[0] /= np.sqrt(2)
    return upload(basis.astype(np.float32 if device.type == "mps" else np.float64), device)


def _held(length: int, sizes: Array, first: int = 0) -> Array:
    """Return ``length`` places for each picture, in which its edge pixel goes on outwards."""
    return np.asarray(np.arange(first, first + length).clip(0, sizes[:, None] - 1))


def _to_ycbcr(rgb: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    red, green, blue = rgb.split(1, dim=1)  # type: ignore[no-untyped-call]
    luma = (red * _RED).add_(green, alpha=_GREEN).add_(blue, alpha=_BLUE)
    chroma = torch.cat([(blue - luma) / _CB, (red - luma) / _CR], dim=1)
    return luma.add_(_HALF).floor_(), chroma.add_(129 - _HALF).floor_()


def _to_rgb(luma: torch.Tensor, chroma: torch.Tensor) -> torch.Tensor:
    blue, red = (chroma[:, :1] - 128) * _CB, (chroma[:, 1:] - 128) * _CR
    green = (red * (-_RED / _GREEN)).sub_(blue, alpha=_BLUE / _GREEN)
    return torch.cat([red, green, blue], dim=1).add_(_HALF).floor_().add_(luma).clamp_(0, 255)


def _halved(chroma: torch.Tensor, sizes: Array) -> torch.Tensor:
    """Average in fours. libjpeg adds 1 and 2 by turns before it divides, to stay unbiased."""
    sums = chroma.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).sum(dim=(3, 5)).add_(1)  # type: ignore[no-untyped-call]
    sums[..., 1::2] += 1
    height, width = sums.shape[2:]
    columns = np.broadcast_to(np.arange(width), (len(sizes), width))
    return picked(sums.div_(4).floor_(), _held(height, (sizes[:, 0] + 1) // 2), columns)


def _doubled(chroma: torch.Tensor, sizes: Array) -> torch.Tensor:
    """Interpolate with weights of 3 and 1 each way, adding 8 and 7 by turns before dividing."""
    halves = (sizes + 1) // 2
    ringed = picked(chroma, *(_held(chroma.shape[2 + a] + 2, halves[:, a], -1) for a in (0, 1)))
    near = 3 * ringed[:, :, 1:-1]
    tall = torch.stack([near + ringed[:, :, :-2], near + ringed[:, :, 2:]], dim=3).flatten(2, 3)
    near = 3 * tall[..., 1:-1]
    wide = torch.stack([near + tall[..., :-2] + 8, near + tall[..., 2:] + 7], dim=4).flatten(3, 4)
    return wide.div_(16).floor_()


def _quantised(planes: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    basis, (count, channels, height, width) = _cosines(planes.device), planes.shape
    blocks = (planes - 128).to(basis.dtype).view(count, channels, height // 8, 8, width // 8, 8)
    steps = table[:, None, None, None]
    waves = _both_ways(blocks.transpose(3, 4), basis)
    # libjpeg first rounds to eighths, which moves each threshold by a sixteenth.
    waves = waves.abs().add_(1 / 16).div_(steps).add_(0.5).floor_().mul_(steps).copysign_(waves)
    pixels = _both_ways(waves, basis.T).transpose(3, 4).reshape(planes.shape).float()
    return pixels.add_(128 + _HALF).floor_().clamp_(0, 255)


def _both_ways(blocks: torch.Tensor, basis: torch.Tensor) -> torch.Tensor:
    """Multiplying on the right each time makes one large product, not one for each block."""
    return ((blocks @ basis.T).mT @ basis.T).mT
