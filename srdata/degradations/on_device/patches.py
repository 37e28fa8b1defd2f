"""From windows on the CPU to finished pairs on a device."""

from collections.abc import Sequence

import numpy as np
import torch

from srdata.degradations.on_device.canvas import Canvas, each, picked, upload
from srdata.degradations.on_device.running import canvas_loads, run
from srdata.degradations.window import Window
from srdata.pixels.grid import WALKS, Grid
from srdata.pixels.levels import Array, white_of


def make_pairs(windows: Sequence[Window], grid: Grid, device: torch.device) -> list[torch.Tensor]:
    """Return the inputs and the labels (N, C, H, W) in [0, 1], as ``Window.pair`` makes them."""
    shapes = np.array([window.pixels.shape for window in windows])
    loads = list(canvas_loads(shapes[:, 1:], shapes[0, 0], [window.program for window in windows]))
    made = [_one_load([windows[row] for row in rows], grid, device) for rows in loads]
    places = upload(np.argsort(np.concatenate(loads)), device)
    return [torch.cat(side)[places] for side in zip(*made, strict=True)]


def _one_load(windows: Sequence[Window], grid: Grid, device: torch.device) -> list[torch.Tensor]:
    lr, hr = run(_canvas(windows, device), [window.program for window in windows])
    turns = np.array([window.orientation for window in windows])
    lr = _cut(lr, np.array([window.input_at for window in windows]), grid.patch, turns)
    hr = _cut(hr, np.array([window.label_at for window in windows]), grid.label, turns)
    return [_to_unit(side, windows[0].pixels.dtype) for side in (lr, hr)]


def _canvas(windows: Sequence[Window], device: torch.device) -> Canvas:
    """Pixels travel in their stored type, which for 8 bits is a quarter of the bytes."""
    sizes = np.array([window.pixels.shape[1:] for window in windows])
    dtype, channels = windows[0].pixels.dtype, len(windows[0].pixels)
    shape, pinned = (len(windows), channels, *sizes.max(axis=0).tolist()), device.type == "cuda"
    # torch does little with uint16, so those values go as int16 and are mended on arrival.
    carrier = torch.int16 if dtype == np.uint16 else getattr(torch, dtype.name)
    staged = torch.zeros(shape, dtype=carrier, device="cpu", pin_memory=pinned)
    for target, window in zip(staged.numpy().view(dtype), windows, strict=True):
        target[:, : window.pixels.shape[1], : window.pixels.shape[2]] = window.pixels
    values = staged.to(device, non_blocking=pinned)
    if dtype == np.uint16:
        return Canvas((values.int() & 0xFFFF).float() / 257, sizes)
    return Canvas(values.float(), sizes)


def _cut(values: torch.Tensor, at: Array, side: int, orientations: Array) -> torch.Tensor:
    corner, down, across = WALKS[orientations].reshape(-1, 3, 2).transpose(1, 0, 2)
    places = (at + corner * (side - 1))[..., None] + (down + across)[..., None] * np.arange(side)
    patches = picked(values, places[:, 0], places[:, 1])
    return torch.where(each(down[:, 1].tolist(), values.device) != 0, patches.mT, patches)


def _to_unit(values: torch.Tensor, dtype: np.dtype[np.generic]) -> torch.Tensor:
    """Round to the stored levels and divide as the CPU does, so that labels keep their bits."""
    # CUDA divides by a Python number through its reciprocal, which changes the last bit.
    per_level, white = each([white_of(dtype) // 255, 255], values.device)
    if dtype.kind == "u":
        values = (values * per_level).add_(0.5).floor_().div_(per_level)
    return torch.div(values, white)
