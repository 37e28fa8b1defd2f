"""``Degradation``: a chain of steps, the values that a sample draws from it, and running it."""

import os
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np

from srdata.base.parallel import ordered_map, usable_cores
from srdata.base.randomness import Draws, random_bits
from srdata.base.validation import MAX_BANDS, PathLike, as_scale, whole_number
from srdata.degradations import codecs, opencv, realesrgan
from srdata.degradations.config import GROUPS, Step, from_file, from_python, parse
from srdata.degradations.options import Written
from srdata.degradations.steps import STEPS, Drawn, Program, Uniform, make_program, with_ending
from srdata.errors import MissingExtraError, OptionError
from srdata.pixels.arrays import as_array, channels_come_last, is_tensor
from srdata.pixels.geometry import Geometry, cut_to
from srdata.pixels.levels import Array

Images = TypeVar("Images")

BUILT_IN = ("realesrgan", "bsrgan", "realbasicvsr", "mild", "denoise", "jpeg")
_CHANNELS_FIRST = "Put the channels before the height and width."
_OVERSHOOT = 0.25  # An image that was itself resized may lie this far outside [0, 1].


class Degradation:
    """A chain of steps that turn HR into LR, with their parameters drawn afresh for each sample.

    It needs the ``degrade`` extra.

    Args:
        steps: The list that a chain's YAML file holds. ``str`` gives that file back.

    Examples:
        >>> import srdata, torch
        >>> chain = srdata.Degradation([{"blur": {"sigma": [0.2, 3]}}, {"jpeg": {"quality": 60}}])
        >>> chain(torch.rand(2, 3, 64, 64), scale=4, seed=0).shape
        torch.Size([2, 3, 16, 16])
    """

    scale: int | None = None  #: That of the options file that it was read from, if that has one.

    def __init__(self, steps: Sequence[Mapping[str, Any]]) -> None:
        if isinstance(steps, (str, os.PathLike)):
            raise OptionError(f"For a name or a file, call Degradation.load({steps!r}).")
        self._steps = parse(steps if isinstance(steps, Written) else from_python(steps))

    @classmethod
    def load(cls, chain: "ChainLike") -> "Degradation":
        """Return a built-in chain, or the one in a file.

        Args:
            chain: "realesrgan", "bsrgan", "realbasicvsr", "mild", "denoise" or "jpeg", or the path
                of a YAML file of steps or of a trainer's options file.

        Examples:
            >>> import srdata
            >>> chain = srdata.Degradation.load("jpeg")
            >>> srdata.Degradation(chain.to_list()) == chain
            True
        """
        if isinstance(chain, Degradation):
            return chain
        if not isinstance(chain, (str, os.PathLike)):
            return cls(chain)
        written: Any = from_file(_path_of(chain))
        scale = None
        if realesrgan.is_options_file(written):
            written, scale = realesrgan.chain_of(written)
        loaded = cls(written)
        loaded.scale = scale
        return loaded

    def __call__(self, hr: Images, scale: float, seed: int = 0) -> Images:
        """Return the LR of ``hr``, a tensor on any device or an array.

        It lies in [0, 1], except that at scale 1 Gaussian noise alone is not clipped.

        Args:
            hr: Floats in [0, 1], as (N, C, H, W) or (C, H, W), with up to 512 channels. A chain
                with a jpeg step takes one or three.
            scale: How many times smaller LR is. It must divide H and W, as 1.5 does 96.
            seed: With an image's place in the batch, decides its draws. Change it at each step.

        Examples:
            >>> import srdata, torch
            >>> chain, hr = srdata.Degradation.load("mild"), torch.rand(3, 64, 64)
            >>> chain(hr, 2, seed=1).equal(chain(hr, 2, seed=1))
            True
        """
        lr: Images = self._run(hr, as_scale(scale), seed, label=False)
        return lr

    def label(self, hr: Images, seed: int = 0) -> Images:
        """Return what to train against: ``hr`` itself, unless the chain begins with ``sharpen``.

        Args:
            hr: The images that the chain is called on.
            seed: The seed of that call.

        Examples:
            >>> import srdata, torch
            >>> hr = torch.rand(3, 64, 64)
            >>> srdata.Degradation([{"sharpen": {}}]).label(hr).equal(hr)
            False
        """
        first = self._steps[0].name
        if first in GROUPS or not STEPS[first].changes_label:
            return hr
        label: Images = self._run(hr, 1, seed, label=True)
        return label

    def draws(self, seed: int = 0, index: int = 0) -> list[dict[str, dict[str, Any]]]:
        """Return the steps that a call runs on one image, with the values that they drew.

        Args:
            seed: The seed of the call.
            index: The image's place in the batch.

        Examples:
            >>> import srdata
            >>> steps = srdata.Degradation([{"noise": {"sigma": [5, 10]}}]).draws(seed=0)
            >>> 5 <= steps[0]["noise"]["sigma"] <= 10
            True
        """
        return [step.plain() for step in self._draw(seed, whole_number("index", index, 0))]

    def to_list(self) -> list[dict[str, Any]]:
        """Return the steps as plain lists and dicts, which the constructor takes.

        Examples:
            >>> import srdata
            >>> srdata.Degradation([{"jpeg": {"quality": 60}}]).to_list()
            [{'jpeg': {'quality': 60}}]
        """
        return [step.plain() for step in self._steps]

    def __str__(self) -> str:
        return "\n".join(_yaml_lines(self.to_list()))

    def __repr__(self) -> str:
        return f"Degradation({', '.join(step.name for step in self._steps)})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Degradation) and self._steps == other._steps

    def __hash__(self) -> int:
        return hash(self._steps)

    def __reduce__(self) -> tuple[Any, ...]:
        return Degradation, (self.to_list(),)

    def _draw(self, seed: int, index: int) -> list[Drawn]:
        bits = random_bits(whole_number("seed", seed, 0), Draws(0), np.array([index]))
        return draw_from(self, int(bits[0]))

    def _run(self, hr: Any, scale: float, seed: int, label: bool) -> Any:
        batch = _as_batch(hr, scale)
        require_channels(self, batch.shape[1])
        clips = not (scale == 1 and is_gaussian_noise(self))
        size, programs = (batch.shape[2], batch.shape[3]), []
        for index in range(len(batch)):
            steps = self._draw(seed, index)
            steps = [step for step in steps if step.type.changes_label] if label else steps
            ended = with_ending(steps, upsampled=False)
            programs.append(make_program(ended, size, scale, shift_blocks=False, clips=clips))
        shape = (*batch.shape[:2], *Geometry.of(scale).small_size(size))
        lr: Any
        if is_tensor(batch) and not batch.is_cpu and runs_on_a_gpu(self):
            from srdata.degradations.torch import degrade_images

            lr = degrade_images(batch, programs, shape)
        else:
            values = _on_cpu(as_array(batch), programs, shape)
            lr = batch.new_tensor(values) if is_tensor(batch) else values.astype(batch.dtype)
        return lr if hr.ndim == 4 else lr[0]


#: A built-in chain's name, a file's path, a list of steps, or a chain itself.
ChainLike: TypeAlias = PathLike | Sequence[Mapping[str, Any]] | Degradation


def draw_from(chain: Degradation, seed: int) -> list[Drawn]:
    """Return the steps that run on one sample, with their values. No device changes them."""
    # Python promises that the stream of Random.random never changes.
    return list(_draw_all(chain._steps, random.Random(seed).random))


def _draw_all(steps: Sequence[Step], uniform: Uniform) -> Iterator[Drawn]:
    for step in steps:
        if uniform() < step.p:
            yield from _draw_step(step, uniform)


def _draw_one(steps: Sequence[Step], uniform: Uniform) -> Iterator[Drawn]:
    left = uniform()
    for step in steps:
        if (left := left - step.p) < 0:
            return _draw_step(step, uniform)
    return iter(())


def _draw_shuffled(steps: Sequence[Step], uniform: Uniform) -> Iterator[Drawn]:
    """Those that resize keep their order among themselves, so that the last decides the size."""

    def resizes(step: Step) -> bool:
        return any(STEPS[inner.name].size for inner in _possible_steps([step]))

    in_order, shuffled = filter(resizes, steps), sorted(steps, key=lambda _: uniform())
    return _draw_all([next(in_order) if resizes(step) else step for step in shuffled], uniform)


_GROUPS = {"one_of": _draw_one, "all_of": _draw_all, "shuffle": _draw_shuffled}


def _draw_step(step: Step, uniform: Uniform) -> Iterator[Drawn]:
    if step.name in GROUPS:
        yield from _GROUPS[step.name](step.members, uniform)
        return
    kind = STEPS[step.name]
    values = dict(kind.defaults)
    for key, span in step.options:
        values[key] = kind.options[key].draw(span, uniform())
    if kind.draw:
        kind.draw(values, dict(step.options), uniform)
    span = dict(step.options)[kind.drifts] if kind.drifts and values["drift"] else (0, 0)
    yield Drawn(step.name, values, int(uniform() * 2**53), span=span)


def about_scale(chain: Degradation | None, scales: Sequence[float]) -> list[str]:
    """Return a warning if the chain comes from an options file for another scale."""
    if chain is None or chain.scale in (None, *scales):
        return []
    used = " and ".join(f"x{scale}" for scale in scales)
    return [f"The options file has scale {chain.scale}, but its damage is used here at {used}."]


def is_new_in_version_3(steps: object) -> bool:
    """Whether a stored chain has a word that a reader of format version 2 does not know."""
    words = "shuffle", "nearest", "triangle", "lanczos", "video", "webp", "drift"
    return any(word in str(steps) for word in words)


def runs_on_a_gpu(chain: Degradation) -> bool:
    return all(STEPS[step.name].torch for step in _possible_steps(chain._steps))


def require_libraries(chain: Degradation) -> None:
    """If one is missing, say so now and not later in a worker."""
    codecs.opencv()
    if any(step.name == "video" for step in _possible_steps(chain._steps)):
        codecs.pyav()


def require_channels(chain: Degradation, channels: int) -> None:
    """Refuse a chain that might draw a step which cannot take so many channels."""
    for name in (step.name for step in _possible_steps(chain._steps)):
        allowed = STEPS[name].channels
        if allowed and channels not in allowed:
            raise OptionError(
                f"The chain has a {name} step, which takes {' or '.join(map(str, allowed))} "
                f"channels, not {channels}. Use a chain without that step, or choose that many "
                "bands, as with --bands 4,3,2."
            )


def is_gaussian_noise(chain: Degradation) -> bool:
    """Whether, at scale 1, the chain adds Gaussian noise and does nothing else but blur first."""
    names = (
        step.name
        for step in _possible_steps(chain._steps)
        if step.name != "resize" or set(dict(step.options)["factor"]) != {1}
    )
    return set(dropwhile(lambda name: name == "blur", names)) == {"noise"}


def _possible_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield each step that has any chance of running, in groups too."""
    for step in steps:
        if step.p:
            yield from _possible_steps(step.members) if step.name in GROUPS else [step]


def built_in_name(chain: Degradation) -> str | None:
    """Return the name of the built-in chain with the same steps, if there is one.

    A file records a chain's steps and not its name, so that a copy of it builds the same bytes.
    """
    with suppress(MissingExtraError):
        return next((name for name in BUILT_IN if Degradation.load(name) == chain), None)
    return None


def _path_of(chain: PathLike) -> Path:
    """A built-in name wins over a file of that name, which can be given as ``./name``."""
    if chain in BUILT_IN:
        return Path(__file__).parent / "chains" / f"{chain}.yaml"
    if not os.path.lexists(path := os.path.expanduser(chain)):
        raise OptionError(
            f"{os.fspath(chain)!r} is neither a file nor a built-in chain. Give the path of a "
            f"YAML file, or one of {', '.join(BUILT_IN)}."
        )
    return Path(path)


def _as_batch(hr: Any, scale: float) -> Any:
    shape = tuple(getattr(hr, "shape", ()))
    if len(shape) not in (3, 4) or shape[-3] > MAX_BANDS or 0 in shape[-3:]:
        raise OptionError(
            f"A chain takes a tensor or an array (N, C, H, W) or (C, H, W), with 1 to {MAX_BANDS} "
            f"channels, not {shape or type(hr).__name__}. {_CHANNELS_FIRST}"
        )
    if _may_be_channels_last(shape[-3:], batch_of_tensors=is_tensor(hr) and len(shape) == 4):
        raise OptionError(
            f"A chain takes (N, C, H, W) or (C, H, W), and {shape} looks the other way round. "
            f"{_CHANNELS_FIRST} If they are there already, give a tensor (N, C, H, W)."
        )
    height, width = cut_to(shape[-2:], Geometry.of(scale).hr)
    if (height, width) != shape[-2:]:
        raise OptionError(
            f"HR is {shape[-2]} high and {shape[-1]} wide, which scale {scale} does not divide, so "
            f"LR could not line up with it. Crop it with hr[..., :{height}, :{width}]."
        )
    if not (hr.is_floating_point() if is_tensor(hr) else hr.dtype.kind == "f"):
        raise OptionError(f"A chain takes floats in [0, 1], not {hr.dtype}. Divide HR by white.")
    hr = hr.detach() if is_tensor(hr) else hr
    if len(hr) and not float(abs(hr - 0.5).max()) <= 0.5 + _OVERSHOOT:
        raise OptionError(
            f"A chain takes values in [0, 1], and these run from {float(hr.min()):g} to "
            f"{float(hr.max()):g}. Rescale HR, and normalise after degrading."
        )
    return hr if len(shape) == 4 else hr[None]


def _may_be_channels_last(shape: tuple[int, ...], batch_of_tensors: bool) -> bool:
    last = channels_come_last(shape, tensor=True)
    if batch_of_tensors or shape[0] <= 4:
        return last is True
    return last is not False or shape[0] == shape[1] != shape[2]


def _on_cpu(batch: Array, programs: list[Program], shape: tuple[int, ...]) -> Array:
    lr = np.empty(shape, np.float32)

    def fill(index: int) -> None:
        levels = np.multiply(batch[index], 255, dtype=np.float32)
        lr[index] = opencv.run(levels, programs[index])[0] / np.float32(255)

    list(ordered_map(fill, range(len(batch)), max(1, min(len(batch), usable_cores()))))
    return lr


def _yaml_lines(steps: list[dict[str, Any]], indent: str = "") -> Iterator[str]:
    for step in steps:
        name, body = next(iter(step.items()))
        if name in GROUPS:
            yield f"{indent}- {name}:"
            yield from _yaml_lines(body, indent + "    ")
            if "p" in step:
                yield f"{indent}  p: {step['p']}"
        else:
            yield f"{indent}- {name}: {body}".replace("'", "")
