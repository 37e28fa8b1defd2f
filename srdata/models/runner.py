"""Running any torch callable on arrays: its device, its precision and the input that it takes."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from srdata.base.messages import bullets, few, warn
from srdata.base.validation import parameter_of, plain_scale
from srdata.errors import SRDataError
from srdata.loading.gpu import is_out_of_memory, usable_device, why_unusable
from srdata.models.model import Model, RunOptions
from srdata.models.networks import needs_of
from srdata.pixels.arrays import as_array
from srdata.pixels.geometry import Geometry, Size
from srdata.pixels.levels import Array, to_float

_TRIAL_SIDE = 48
_USUAL_FRAMES = (5, 7, 3, 9, 15)
_QUERY, _POINTS_AT_ONCE = ("coord", "cell"), 1 << 17
_PADDING_ADVICE = "If its input's sides must divide by N, give --pad-to N."
NO_ROOM = "Close other programs that use its memory, or choose another --device."
_DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu")
_EXACT = ("ieee", "none")


class _NetworkError(SRDataError):
    """Its arguments are the network's name, the shape of the input, and what it raised."""

    @property
    def summary(self) -> str:
        name, shape, error = self.args
        return f"{name} fails on a tensor {shape}: {type(error).__name__}: {error}"

    def __str__(self) -> str:
        if is_out_of_memory(self.args[2]):
            return (
                f"{self.args[0]} ran out of memory on a tensor {self.args[1]}. "
                "Use tiles or smaller ones, as in --tile 128."
            )
        return f"{self.summary}\n{_PADDING_ADVICE}"


def choose_device(name: str | torch.device) -> torch.device:
    if name != "auto":
        return usable_device(name)
    device = fastest_device()
    if int(os.environ.get("WORLD_SIZE") or 1) > 1:  # Ranks cannot be on different kinds of device.
        return usable_device(str(device))
    if cause := why_unusable(device):
        warn(f"Running on the CPU, since torch cannot use {device} ({cause}).")
        return torch.device("cpu")
    return device


def fastest_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def trial_side(options: RunOptions, scale: float) -> int:
    multiple = math.lcm(options.pad_to or 1, Geometry.of(scale).lr)
    return math.ceil(_TRIAL_SIDE / multiple) * multiple


def as_model(
    model: Callable[..., Any],
    name: str,
    scale: float,
    options: RunOptions,
    channels: Iterable[int] = (1, 3),
) -> Model:
    """Wrap a torch callable as a ``Model``, finding what input it takes by trial calls.

    It runs on the device of its parameters, and its train or eval mode is restored after each call.
    Unless it says how many channels it takes, it is tried on each of ``channels`` in turn. If it
    takes no single frame, it is tried on clips.
    """
    like, needs, failures = _first_weight(model), needs_of(model), []
    half = _half_type(name, needs.half) if options.half else None
    call, geometry = at_scale(model, scale), Geometry.of(scale)

    def run(planes: Array) -> Array:
        halved = half_precision(like.device, half) if half else nullcontext()
        try:
            batch = torch.from_numpy(planes)[None].to(like.device, like.dtype)
            with torch.no_grad(), full_precision(), halved, _evaluating(model):
                output = as_array(call(batch))
        except Exception as error:
            raise _NetworkError(name, (1, *planes.shape), error) from error
        return output[0] if output.ndim >= 4 else output

    side = trial_side(options, scale)
    halo = math.ceil(needs.reach / scale) if needs.upsampled else needs.reach  # In LR pixels.
    tried: list[int] = []
    to_try = iter([needs.channels] if needs.channels else channels)

    def shape_for(*leading: int, size: Size = (side, side)) -> tuple[int, ...] | str:
        """Return the shape of the result, or why there is none."""
        try:
            return run(np.full((*leading, *size), 0.5, np.float32)).shape
        except _NetworkError as failure:
            if is_out_of_memory(failure.args[2]):
                raise SRDataError(f"{name} does not fit on {like.device}. {NO_ROOM}") from failure
            return failure.summary

    def each_bands() -> Iterator[int]:
        """Finding a further one may be slow, so only those that are needed are asked for."""
        yield from list(tried)
        for bands in to_try:
            if bands not in tried:
                tried.append(bands)
                yield bands

    def model_for(frames: int | None, bands: int, shape: tuple[int, ...] | str) -> Model | None:
        """Return the model that would give a result of ``shape``, if any would."""
        upsampled = shape[-1:] == (side,)
        large = side if upsampled else geometry.large(side)
        picture = bands, large, large
        found = Model(name, run, scale, bands, upsampled, halo, options, needs.tiles)
        if frames and shape in (picture, (1, *picture), (frames, *picture)):
            label = "all" if shape == (frames, *picture) else "middle"
            whole = label == "all" and shape_for(frames + 1, bands) == (frames + 1, *picture)
            on_clips = partial(_run_on_clip, run, frames, whole)
            return replace(found, run=on_clips, frames=frames, label=label, whole_shots=whole)
        if shape == picture and found.geometry.lr > 1:
            odd = _awkward_size(geometry, side)
            rounds = shape_for(bands, size=odd) == (bands, *geometry.large_size(odd))
            return replace(found, takes_any_side=rounds)
        return found if shape == picture else None

    stated = needs.frames or options.frames
    for frames in (stated, None, *_USUAL_FRAMES) if stated else (None, *_USUAL_FRAMES):
        for bands in each_bands():
            shape = shape_for(frames, bands) if frames else shape_for(bands)
            if found := model_for(frames, bands, shape):
                return found
            if frames in (None, stated):
                given = (*([frames] if frames else []), bands, side, side)
                failures.append(
                    shape if isinstance(shape, str) else f"{name} turns {given} into {shape}."
                )
    larger = f" or to {scale} times that" if scale > 1 else ""
    kinds = "Y or RGB" if set(tried) <= {1, 3} else f"with C = {few(tried)}"
    raise SRDataError(
        f"{name} must map a tensor (1, C, H, W), {kinds}, to the same size{larger}. "
        f"Check --scale and its padding. {_PADDING_ADVICE} If it takes clips of T frames, give "
        f"--frames T.{bullets(failures)}"
    )


def takes_any_scale(model: object) -> bool:
    """Whether its call takes the scale, or as LIIF's does the places at which to give pixels."""
    return bool(parameter_of(model, "scale")) or all(parameter_of(model, n) for n in _QUERY)


def at_scale(model: Callable[..., Any], scale: float) -> Callable[[torch.Tensor], Any]:
    """Return ``model`` as a function of the input alone."""
    if all(parameter_of(model, name) for name in _QUERY):
        return partial(_every_pixel, model, Geometry.of(scale))
    if not parameter_of(model, "scale"):
        return model
    # torch rounds a size down, and in floats 50 * 2.3 is just under 115.
    is_under = scale < Geometry.of(scale).ratio
    return partial(model, scale=math.nextafter(scale, math.inf) if is_under else plain_scale(scale))


def _every_pixel(model: Callable[..., Any], geometry: Geometry, lr: torch.Tensor) -> torch.Tensor:
    size = geometry.large_size(lr.shape[-2:])
    centres = ((2 * torch.arange(side, device=lr.device) + 1) / side - 1 for side in size)
    coords = torch.cartesian_prod(*centres).to(lr.dtype).expand(len(lr), -1, -1)
    cell = lr.new_tensor([2 / side for side in size])
    parts = [
        model(lr, coord=coord.contiguous(), cell=cell.expand_as(coord).contiguous())
        for coord in coords.split(_POINTS_AT_ONCE, dim=1)  # type: ignore[no-untyped-call]
    ]
    return torch.cat(parts, dim=1).mT.reshape(len(lr), -1, *size)


def _awkward_size(geometry: Geometry, side: int) -> Size:
    """Return the sides past ``side`` whose enlargements are rounded furthest up, and down."""
    sides = range(side, side + 2 * geometry.lr)
    errors = {each: geometry.large(each) - each * geometry.ratio for each in sides}
    return max(errors, key=errors.__getitem__), min(errors, key=errors.__getitem__)


def _run_on_clip(run: Callable[[Array], Array], frames: int, whole: bool, planes: Array) -> Array:
    output = run(planes if planes.ndim == 4 else np.stack([planes] * frames))
    return output if output.ndim == 3 or (whole and planes.ndim == 4) else output[len(output) // 2]


def call_with_images(function: Callable[..., Any], *images: Array) -> Any:
    """Give planes of 0-255 to ``function`` as tensors (1, C, H, W) in [0, 1], on its own device."""
    like = _first_weight(function)
    tensors = [torch.from_numpy(to_float(planes, 1))[None].to(like.device) for planes in images]
    with torch.no_grad(), full_precision(), _evaluating(function):
        return function(*tensors)


def _first_weight(model: object) -> torch.Tensor:
    """Return a float tensor that has the device and type of ``model``, or else of the CPU."""
    tensors = [model.parameters(), model.buffers()] if isinstance(model, torch.nn.Module) else []
    return next((t for t in itertools.chain(*tensors) if t.is_floating_point()), torch.empty(0))


def _half_type(name: str, half: str | None) -> torch.dtype:
    if half is None:
        raise SRDataError(f"{name} is not known to work in 16 bits. Leave out --half.")
    if half == "float16":
        return torch.float16
    warn(
        f"{name} is not known to work in float16, so --half uses the coarser bfloat16. "
        "Leave out --half for a score that you will report."
    )
    return torch.bfloat16


@contextmanager
def _evaluating(model: object) -> Iterator[None]:
    """Put ``model`` in eval mode for the block.

    This calls ``eval`` and ``train``, and does not just set the flag, since some networks fuse
    their weights in those methods.
    """
    if not isinstance(model, torch.nn.Module):
        yield
        return
    modes = [(module, module.training) for module in model.modules()]
    with suppress(NotImplementedError):  # A module from torch.export has only one mode.
        model.eval()
    try:
        yield
    finally:
        # Parents come first, so a layer that was frozen inside a training network stays frozen.
        for module, training in modes:
            if module.training != training:
                module.train(training)


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn off TF32, bfloat16 products and autocast, and put the settings back afterwards.

    cuDNN uses TF32 by default, which moves a score by about 0.001 dB.
    """
    operations = _precision_settings()
    with ExitStack() as undo:
        for operation in operations:  # Undone last, since the older switches write to these too.
            undo.callback(_restore_precision, operation, operation.fp32_precision)
        _turn_off_older_switches(undo)
        for operation in operations:
            if operation.fp32_precision not in _EXACT:
                operation.fp32_precision = "ieee"
        for kind in filter(torch.is_autocast_enabled, _DEVICE_TYPES):
            undo.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def half_precision(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Use autocast, which leaves the caller's weights as they are.

    A plain function gets its input on the CPU, and may move it to a GPU itself.
    """
    kinds = {device.type, "cuda"} if torch.cuda.is_available() else {device.type}
    with ExitStack() as undo:
        for kind in kinds:
            undo.enter_context(torch.autocast(kind, dtype))
        yield


def _precision_settings() -> list[Any]:
    """Return each holder of an ``fp32_precision``. Before torch 2.9 there are none."""
    backends: Any = torch.backends
    if not hasattr(backends, "fp32_precision"):
        return []
    on_cuda = [backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul]
    return [*on_cuda, backends.mkldnn.conv, backends.mkldnn.rnn, backends.mkldnn.matmul]


def _turn_off_older_switches(undo: ExitStack) -> None:
    """Turn off TF32 through ``allow_tf32`` and ``set_float32_matmul_precision`` too.

    A network may read these, and torch raises an error if they disagree with ``fp32_precision``.
    One that cannot be read now is left alone.
    """
    with suppress(RuntimeError):
        if torch.backends.cudnn.allow_tf32:
            torch.backends.cudnn.allow_tf32 = False
            undo.callback(setattr, torch.backends.cudnn, "allow_tf32", True)
    with suppress(RuntimeError):
        if (products := torch.get_float32_matmul_precision()) != "highest":
            torch.set_float32_matmul_precision("highest")
            undo.callback(torch.set_float32_matmul_precision, products)


def _restore_precision(operation: Any, precision: str) -> None:
    """Restore ``precision``. Try "none" first, which goes on following the backend's setting."""
    for value in ("none", precision):
        if operation.fp32_precision != precision:
            operation.fp32_precision = value
