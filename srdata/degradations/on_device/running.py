"""Running many programs at once with torch, on any device. ``cpu`` is the reference.

Each operation costs a GPU about the same whatever its size, so the pictures whose next step is of
one kind take it together.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain

import numpy as np
import torch

from srdata.degradations.drawing import Drawn
from srdata.degradations.kernels import UNSHARP, kernel_of
from srdata.degradations.noises import BRIGHTNESS, gaussian_table, poisson_table
from srdata.degradations.on_device.canvas import Canvas, each, upload
from srdata.degradations.on_device.jpeg import jpeg
from srdata.degradations.on_device.resizing import resize
from srdata.degradations.program import Program
from srdata.pixels.levels import Array

#: The most values on a canvas: about 50 patches of 256 pixels, with their margins.
VALUES_AT_ONCE = 3 << 23

_TRANSFORM_STEP = 32  # Few sizes, since a transform is planned anew for each.


def degrade_images(
    images: torch.Tensor, programs: Sequence[Program], shape: Sequence[int]
) -> torch.Tensor:
    """Return the LR of ``images`` (N, C, H, W) in [0, 1], which has ``shape``."""
    lr, sizes = images.new_empty(shape), np.tile(images.shape[2:], (len(images), 1))
    for rows in canvas_loads(sizes, shape[1], programs):
        chosen = upload(rows, images.device)
        canvas = Canvas(images[chosen].float() * 255, sizes[rows])
        done, _ = run(canvas, [programs[row] for row in rows])
        lr[chosen] = (_corner(done, shape[2:]) / 255).to(lr.dtype)
    return lr


def canvas_loads(sizes: Array, channels: int, programs: Sequence[Program]) -> Iterator[Array]:
    """Yield the pictures that are to share a canvas: as many of like size as it has room for."""
    values = np.array(list(map(_largest, sizes.tolist(), programs)), np.int64).reshape(-1, 2)
    values = values.prod(axis=1) * channels
    left = np.argsort(-values, kind="stable")
    while len(left):
        load, left = np.split(left, [max(1, VALUES_AT_ONCE // values[left[0]])])
        yield load


def _largest(size: Sequence[int], program: Program) -> tuple[int, int]:
    sizes = [size, *(step.values["size"] for step in program if step.name == "resize")]
    return max(size[0] for size in sizes), max(size[1] for size in sizes)


@torch.no_grad()
def run(hr: Canvas, programs: Sequence[Program]) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the canvases of the inputs and of the labels. All are float32, from 0 to 255."""
    height, width = _largest(hr.values.shape[2:], list(chain.from_iterable(programs)))
    values = hr.values.new_zeros((*hr.values.shape[:2], height, width))
    _corner(values, hr.values.shape[2:]).copy_(hr.values)
    labels, sizes = hr.values, hr.sizes.copy()
    for rows, steps in _rounds(programs):
        chosen = upload(rows, values.device)
        before = _corner(values, sizes[rows].max(axis=0)).index_select(0, chosen)
        after, sizes[rows] = _STEPS[steps[0].name](Canvas(before, sizes[rows]), steps)
        _corner(values, after.shape[2:]).index_copy_(0, chosen, after)
        if steps[0].name == "sharpen":
            labels = labels.clone()
            _corner(labels, after.shape[2:]).index_copy_(0, chosen, after)
    return _corner(values, sizes.max(axis=0)).clamp_(0, 255), labels


def _corner(values: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    return values[:, :, : shape[0], : shape[1]]


def _rounds(programs: Sequence[Program]) -> Iterator[tuple[Array, list[Drawn]]]:
    """Yield the pictures that take a step together, and their steps. The most common goes first."""
    waiting: dict[tuple[str, str], list[int]] = defaultdict(list)
    queues = list(map(deque, programs))
    rows: Sequence[int] = range(len(queues))
    while True:
        for row in rows:
            if queues[row]:
                name, values, _ = queues[row][0]
                waiting["blur" if name == "sinc" else name, values.get("method", "")].append(row)
        if not waiting:
            return
        rows = waiting.pop(max(waiting, key=lambda kind: len(waiting[kind])))
        yield np.array(rows, np.int64), [queues[row].popleft() for row in rows]


def _filter(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    kernels = list(map(kernel_of, steps))
    side, (height, width) = max(map(len, kernels)), canvas.values.shape[2:]
    stacked = np.zeros((len(kernels), 1, side, side), np.float32)
    for target, kernel in zip(stacked, kernels, strict=True):
        start = (side - len(kernel)) // 2
        target[:, start : side - start, start : side - start] = kernel
    shape = [-(-(n + side - 1) // _TRANSFORM_STEP) * _TRANSFORM_STEP for n in (height, width)]
    spectrum = torch.fft.rfft2(canvas.padded(side // 2, shape))
    spectrum *= torch.fft.rfft2(upload(stacked, spectrum.device), shape)
    values = torch.fft.irfft2(spectrum, shape)[:, :, side - 1 :, side - 1 :]
    return canvas._replace(values=_corner(values, (height, width)))


def _noise(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    noise = _table(gaussian_table, canvas.values.device)[_random(canvas, steps, 1 << 16)]
    return _add(canvas, noise, [step.values["sigma"] for step in steps])


def _poisson(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    light = canvas.values
    if light.shape[1] == 3:
        brightness = (light * _table(_brightness, light.device)).sum(dim=1, keepdim=True)
        light = torch.where(_greys(steps, light.device), brightness, light)
    elif light.shape[1] > 1:
        light = torch.where(_greys(steps, light.device), light.mean(dim=1, keepdim=True), light)
    words = light.clamp(0, 255).round_().int() * 256 + _random(canvas, steps, 256)
    noise = _table(poisson_table, light.device)[words]
    return _add(canvas, noise, [step.values["strength"] for step in steps])


def _brightness() -> Array:
    return np.array(BRIGHTNESS, np.float32).reshape(3, 1, 1)


@cache
def _table(make: Callable[[], Array], device: torch.device) -> torch.Tensor:
    return upload(make(), device)


def _greys(steps: Sequence[Drawn], device: torch.device) -> torch.Tensor:
    return each([step.values["grey"] for step in steps], device) > 0


def _random(canvas: Canvas, steps: Sequence[Drawn], below: int) -> torch.Tensor:
    """Each picture has its own seed and fills its own size, so its neighbours change nothing."""
    words = torch.zeros_like(canvas.values, dtype=torch.int32)
    generator = torch.Generator(words.device)
    for row, (step, (height, width)) in enumerate(zip(steps, canvas.sizes.tolist(), strict=True)):
        words[row, :, :height, :width].random_(below, generator=generator.manual_seed(step.seed))
    return torch.where(_greys(steps, words.device), words[:, :1], words)


def _add(canvas: Canvas, noise: torch.Tensor, strengths: Sequence[float]) -> Canvas:
    values = noise.mul_(each(strengths, noise.device)).add_(canvas.values)
    return canvas._replace(values=values.clamp_(0, 255))


def _round(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    level = each([255 / (2 ** step.values["bits"] - 1) for step in steps], canvas.values.device)
    return canvas._replace(values=canvas.values.clamp(0, 255).div_(level).round_().mul_(level))


def _sharpen(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    def softened(values: torch.Tensor) -> torch.Tensor:
        return _filter(canvas._replace(values=values), [UNSHARP]).values

    picture = canvas.values
    amount, threshold = (
        each([step.values[key] for step in steps], picture.device)
        for key in ("amount", "threshold")
    )
    detail = picture - softened(picture)
    sharp = (picture + amount * detail).clamp_(0, 255)
    mask = softened((detail.abs() > threshold).float())
    return canvas._replace(values=picture.lerp(sharp, mask).clamp_(0, 255))


_STEPS: dict[str, Callable[[Canvas, Sequence[Drawn]], Canvas]] = {
    "blur": _filter,
    "sinc": _filter,
    "resize": resize,
    "noise": _noise,
    "poisson": _poisson,
    "jpeg": jpeg,
    "round": _round,
    "sharpen": _sharpen,
}
