"""Running many programs at once with torch, on any device. Tests hold it to the OpenCV runner.

An operation costs a GPU about the same whatever its size, so the pictures whose next step is of one
kind take it together. Each step's function takes a ``Canvas`` and a ``Drawn`` step for each picture
on it, and returns the new canvas.
"""

import io
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import pad

from srdata.degradations.kernels import (
    UNSHARP,
    gaussian_table,
    poisson_table,
    taps_for,
)
from srdata.degradations.steps import Drawn, Program, is_clipped
from srdata.degradations.window import Window
from srdata.pixels.color import BRIGHTNESS
from srdata.pixels.grid import WALKS, PatchGrid
from srdata.pixels.levels import Array, white_of
from srdata.pixels.resize import mirrored

_RED, _GREEN, _BLUE = BRIGHTNESS
_CB, _CR = 2 * (1 - _BLUE), 2 * (1 - _RED)  # What B - Y and R - Y are divided by.
_HALF = 0.5 + 1e-4  # An exact half rounds up, even if floats put it a little short.

#: The most values on a canvas: about 50 patches of 256 pixels, with their margins.
VALUES_AT_ONCE = 3 << 23
# A GPU plans an FFT anew for each size and each number of pictures, so there are few of either.
_FFT_COUNTS = (2, 16)


class Canvas(NamedTuple):
    """Pictures of different sizes in one float32 tensor (N, C, H, W), from 0 to 255.

    Each lies at the top left of its ``values``, with the height and width in ``sizes`` (N, 2). The
    padding around it must stay finite, and must never affect the picture.
    """

    values: torch.Tensor
    sizes: Array

    def padded(self, before: Array | int, shape: Sequence[int]) -> torch.Tensor:
        """Pad each picture to ``shape`` by mirroring, with ``before`` pixels above and left."""
        starts = np.broadcast_to(before, self.sizes.shape)
        rows, columns = (
            mirrored(np.arange(shape[axis]) - starts[:, [axis]], self.sizes[:, [axis]])
            for axis in (0, 1)
        )
        return picked(self.values, rows, columns)


_Runner: TypeAlias = Callable[[Canvas, Sequence[Drawn]], Canvas]


def upload(array: Array, device: torch.device) -> torch.Tensor:
    # CUDA copies unpinned memory to a buffer before it returns, so the array may be freed at once.
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def along(values: torch.Tensor, places: torch.Tensor, axis: int) -> torch.Tensor:
    """Return each picture's own rows (``axis`` 0) or columns (1), at ``places`` (N, L)."""
    count, channels, height, width = values.shape
    if axis == 0:
        return values.gather(2, places[:, None, :, None].expand(count, channels, -1, width))
    return values.gather(3, places[:, None, None, :].expand(count, channels, height, -1))


def picked(values: torch.Tensor, rows: Array, columns: Array) -> torch.Tensor:
    """Return each picture's own ``rows`` (N, H) and ``columns`` (N, W)."""
    for axis, places in enumerate((rows, columns)):
        values = along(values, upload(places.astype(np.int64), values.device), axis)
    return values


def each(numbers: Sequence[float], device: torch.device) -> torch.Tensor:
    """Return a number for each picture, as float32 (N, 1, 1, 1)."""
    return upload(np.array(numbers, np.float32).reshape(-1, 1, 1, 1), device)


def make_pairs(
    windows: Sequence[Window], grid: PatchGrid, device: torch.device
) -> list[torch.Tensor]:
    """Return the inputs and the labels (N, C, H, W) in [0, 1], as ``Window.pair`` makes them."""
    shapes = np.array([window.pixels.shape for window in windows])
    loads = list(canvas_loads(shapes[:, 1:], shapes[0, 0], [window.program for window in windows]))
    made = [_one_load([windows[row] for row in rows], grid, device) for rows in loads]
    places = upload(np.argsort(np.concatenate(loads)), device)
    return [torch.cat(side)[places] for side in zip(*made, strict=True)]


def _one_load(
    windows: Sequence[Window], grid: PatchGrid, device: torch.device
) -> list[torch.Tensor]:
    programs, dtype = [window.program for window in windows], windows[0].pixels.dtype
    lr, hr = run(_canvas(windows, device), programs)
    turns = np.array([window.orientation for window in windows])
    lr = _cut(lr, np.array([window.input_at for window in windows]), grid.patch, turns)
    hr = _cut(hr, np.array([window.label_at for window in windows]), grid.label, turns)
    return [_to_unit(lr, dtype if is_clipped(*programs) else np.dtype("f4")), _to_unit(hr, dtype)]


def _canvas(windows: Sequence[Window], device: torch.device) -> Canvas:
    """Upload the windows in their stored type, which for 8 bits is a quarter of float32."""
    sizes = np.array([window.pixels.shape[1:] for window in windows])
    dtype, channels = windows[0].pixels.dtype, len(windows[0].pixels)
    shape, pinned = (len(windows), channels, *sizes.max(axis=0).tolist()), device.type == "cuda"
    # torch does little with uint16, so it travels as int16 and is masked back on the device.
    carrier = torch.int16 if dtype == np.uint16 else getattr(torch, dtype.name)
    staged = torch.zeros(shape, dtype=carrier, device="cpu", pin_memory=pinned)
    for target, window in zip(staged.numpy().view(dtype), windows, strict=True):
        target[:, : window.pixels.shape[1], : window.pixels.shape[2]] = window.pixels
    values = staged.to(device, non_blocking=pinned)
    if dtype == np.uint16:
        return Canvas((values.int() & 0xFFFF).float() / 257, sizes)
    return Canvas(values.float(), sizes)


def _cut(values: torch.Tensor, at: Array, side: int, orientations: Array) -> torch.Tensor:
    """Cut a square from each picture, with its top left ``at`` (N, 2), and turn it."""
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
    """Yield the indices of the pictures for each canvas: as many of like size as fit on it."""
    values = np.array(list(map(_largest, sizes.tolist(), programs)), np.int64).reshape(-1, 2)
    values = values.prod(axis=1) * channels
    left = np.argsort(-values, kind="stable")
    while len(left):
        load, left = np.split(left, [max(1, VALUES_AT_ONCE // values[left[0]])])
        yield load


def _largest(size: Sequence[int], program: Program) -> tuple[int, int]:
    """Return the greatest height and width that a picture of ``size`` has during ``program``."""
    sizes = [size, *(step.size for step in program if step.type.size)]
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
        runner: _Runner = globals()[str(steps[0].type.torch)]
        after, sizes[rows] = runner(Canvas(before, sizes[rows]), steps)
        _corner(values, after.shape[2:]).index_copy_(0, chosen, after)
        if steps[0].type.changes_label:
            labels = labels.clone()
            _corner(labels, after.shape[2:]).index_copy_(0, chosen, after)
    inputs = _corner(values, sizes.max(axis=0))
    return inputs.clamp_(0, 255) if is_clipped(*programs) else inputs, labels


def _corner(values: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    return values[:, :, : shape[0], : shape[1]]


def _rounds(programs: Sequence[Program]) -> Iterator[tuple[Array, list[Drawn]]]:
    """Yield the pictures that take a step together, and their steps. The most common goes first."""
    waiting: dict[tuple[object, object], list[int]] = defaultdict(list)
    queues = list(map(deque, programs))
    rows: Sequence[int] = range(len(queues))
    while True:
        for row in rows:
            if queues[row]:
                waiting[_batch_key(queues[row][0])].append(row)
        if not waiting:
            return
        rows = waiting.pop(max(waiting, key=lambda kind: len(waiting[kind])))
        yield np.array(rows, np.int64), [queues[row].popleft() for row in rows]


def _batch_key(step: Drawn) -> tuple[object, object]:
    """Steps with equal keys run in one call, as ``blur`` and ``sinc`` do."""
    kind = step.type
    return kind.torch, step.values[kind.batch_by] if kind.batch_by else None


def convolve(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    kernels = [step.kernel() for step in steps]
    side, (height, width) = max(map(len, kernels)), canvas.values.shape[2:]
    stacked = np.zeros((len(kernels), 1, side, side), np.float32)
    for target, kernel in zip(stacked, kernels, strict=True):
        start = (side - len(kernel)) // 2
        target[:, start : side - start, start : side - start] = kernel
    shape = [_fft_side(n + side - 1) for n in (height, width)]
    weights = pad(upload(stacked, canvas.values.device), (0, shape[1] - side, 0, shape[0] - side))
    # Each kernel goes through the FFT as a last channel of its picture.
    padded = canvas.padded(side // 2, shape)
    planes = torch.cat([padded, weights.expand(len(padded), -1, -1, -1)], dim=1)
    parts = []
    for some in planes.split(_FFT_COUNTS[-1]):  # type: ignore[no-untyped-call]
        count = next(each for each in _FFT_COUNTS if each >= len(some))
        spectra = torch.fft.rfft2(pad(some, (0, 0, 0, 0, 0, 0, 0, count - len(some))))
        values = torch.fft.irfft2(spectra[:, :-1] * spectra[:, -1:], shape)
        parts.append(_corner(values[: len(some), :, side - 1 :, side - 1 :], (height, width)))
    return canvas._replace(values=torch.cat(parts))


def _fft_side(least: int) -> int:
    """Round up to 4, 5 or 6 times a power of two, from 32."""
    unit = 1 << max(3, (least - 1).bit_length() - 3)
    return next(times * unit for times in (4, 5, 6, 8) if times * unit >= least)


def resize(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    """Resize each picture to its own size. All the ``steps`` have one method.

    It adds up weighted taps, because a matrix product loses bits if the caller has allowed TF32.
    """
    values, sizes = canvas.values, np.array([step.size for step in steps])
    for axis in (0, 1):
        taps = taps_for(canvas.sizes[:, axis], sizes[:, axis], steps[0].values["method"])
        places, weights = (upload(array, values.device) for array in taps)
        weights = weights[:, :, None, :, None] if axis == 0 else weights[:, :, None, None, :]
        total = along(values, places[0], axis) * weights[0]
        for tap in range(1, len(places)):
            total.addcmul_(along(values, places[tap], axis), weights[tap])
        values = total
    return Canvas(values, sizes)


def gaussian_noise(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    noise = _table(gaussian_table, canvas.values.device)[_random(canvas, steps, 1 << 16)]
    return _add_noise(canvas, noise, steps, "sigma")


def poisson_noise(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    light = canvas.values
    if light.shape[1] == 3:
        brightness = (light * _table(_brightness, light.device)).sum(dim=1, keepdim=True)
        light = torch.where(_greys(steps, light.device), brightness, light)
    elif light.shape[1] > 1:
        light = torch.where(_greys(steps, light.device), light.mean(dim=1, keepdim=True), light)
    words = light.clamp(0, 255).round_().int() * 256 + _random(canvas, steps, 256)
    noise = _table(poisson_table, light.device)[words]
    return _add_noise(canvas, noise, steps, "strength")


def _brightness() -> Array:
    return np.array(BRIGHTNESS, np.float32).reshape(3, 1, 1)


@cache
def _table(make: Callable[[], Array], device: torch.device) -> torch.Tensor:
    return upload(make(), device)


def _greys(steps: Sequence[Drawn], device: torch.device) -> torch.Tensor:
    return each([step.values["grey"] for step in steps], device) > 0


def _random(canvas: Canvas, steps: Sequence[Drawn], below: int) -> torch.Tensor:
    """Return random integers, drawn for each picture alone so that the batch has no effect."""
    words = torch.zeros_like(canvas.values, dtype=torch.int32)
    generator = torch.Generator(words.device)
    for row, (step, (height, width)) in enumerate(zip(steps, canvas.sizes.tolist(), strict=True)):
        # On MPS, torch has left a strided view unfilled, so fill a new tensor and copy that.
        drawn = words.new_empty((words.shape[1], height, width))
        drawn.random_(below, generator=generator.manual_seed(step.seed))
        words[row, :, :height, :width] = drawn
    return torch.where(_greys(steps, words.device), words[:, :1], words)


def _add_noise(canvas: Canvas, noise: torch.Tensor, steps: Sequence[Drawn], by: str) -> Canvas:
    values = noise.mul_(each([step.values[by] for step in steps], noise.device)).add_(canvas.values)
    return canvas._replace(values=values.clamp_(0, 255) if steps[0].clips else values)


def round_to_bits(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    level = each([255 / (2 ** step.values["bits"] - 1) for step in steps], canvas.values.device)
    return canvas._replace(values=canvas.values.clamp(0, 255).div_(level).round_().mul_(level))


def sharpen(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    def softened(values: torch.Tensor) -> torch.Tensor:
        return convolve(canvas._replace(values=values), [Drawn("blur", UNSHARP)]).values

    picture = canvas.values
    amount, threshold = (
        each([step.values[key] for step in steps], picture.device)
        for key in ("amount", "threshold")
    )
    detail = picture - softened(picture)
    sharp = (picture + amount * detail).clamp_(0, 255)
    mask = softened((detail.abs() > threshold).float())
    return canvas._replace(values=picture.lerp(sharp, mask).clamp_(0, 255))


def jpeg(canvas: Canvas, steps: Sequence[Drawn]) -> Canvas:
    """Imitate libjpeg's losses: 4:2:0 colour and quantised blocks, rounded where libjpeg rounds.

    Only the cosine transform differs. It is exact here, and in fixed point in libjpeg.
    """
    offsets = np.array([step.offset for step in steps])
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
    """Return the quantisation tables for luma and chroma (2, 8, 8), read from a real JPEG."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "JPEG", quality=quality)
    tables = Image.open(file).quantization  # type: ignore[attr-defined]
    return np.array([tables[0], tables[1]], np.float32).reshape(2, 8, 8)


@cache
def _cosines(device: torch.device) -> torch.Tensor:
    """Return the DCT matrix, in doubles if the device has them: TF32 and autocast spare those."""
    basis = np.cos(np.arange(8)[:, None] * (np.arange(8) + 0.5) * np.pi / 8) / 2
    basis[0] /= np.sqrt(2)
    return upload(basis.astype(np.float32 if device.type == "mps" else np.float64), device)


def _held(length: int, sizes: Array, first: int = 0) -> Array:
    """Return ``length`` indices for each picture, which repeat its edge pixel past the edge."""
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
    """Average 2x2 pixels. To round without bias, libjpeg adds 1 and 2 in alternate columns."""
    sums = chroma.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).sum(dim=(3, 5)).add_(1)  # type: ignore[no-untyped-call]
    sums[..., 1::2] += 1
    height, width = sums.shape[2:]
    columns = np.broadcast_to(np.arange(width), (len(sizes), width))
    return picked(sums.div_(4).floor_(), _held(height, (sizes[:, 0] + 1) // 2), columns)


def _doubled(chroma: torch.Tensor, sizes: Array) -> torch.Tensor:
    """Enlarge twice as libjpeg does: weights of 3 and 1, adding 8 and 7 in alternate columns."""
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
    pixels = _both_ways(waves, basis.T.contiguous()).transpose(3, 4).reshape(planes.shape).float()
    return pixels.add_(128 + _HALF).floor_().clamp_(0, 255)


def _both_ways(blocks: torch.Tensor, basis: torch.Tensor) -> torch.Tensor:
    """Return ``basis @ blocks @ basis.T``, as one large product and not one for each block."""
    return (blocks.reshape(-1, 64) @ torch.kron(basis, basis).T).view(blocks.shape)
