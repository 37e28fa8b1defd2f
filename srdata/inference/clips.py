"""Giving a network of clips each frame's neighbours, while ``predict`` still sees one frame.

Each frame goes through ``predict`` twice. The first time, a stand-in for the network notes what it
is given: each tile, in each orientation. The real network then runs on those, stacked over time,
and the second time a stand-in hands back its results. So tiles, Y and ranges work as for a picture.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count, groupby, islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from srdata.models.model import Model
from srdata.pixels.levels import Array
from srdata.sources.clips import Frame

#: A network of whole shots gets a longer one in parts. These limits hold a clip of REDS.
MOST_FRAMES, _MOST_VALUES = 100, 300_000_000


class FrameToEnlarge(NamedTuple):
    place: Frame
    starts_scene: bool
    enlarge: Callable[[Model], object]  #: Does with a model all that will be done with it later.


def frame_models(frames: Iterable[FrameToEnlarge], model: Model) -> Iterator[Model]:
    """Yield a model for each frame, which may be used once, and only for that frame."""
    for _, shot in groupby(_noted_inputs(frames, model), itemgetter(0)):
        inputs = map(itemgetter(1), shot)
        for outputs in _by_shot(inputs, model) if model.whole_shots else _by_window(inputs, model):
            yield _handing_back(outputs, model)


def window_around(frame: int, frames: int, length: int) -> list[int]:
    """Past an end of a shot of ``length``, EDVR takes those beyond the window's other end."""
    half, last = frames // 2, length - 1
    places = (
        frame + half - at if at < 0 else frame - half - (at - last) if at > last else at
        for at in range(frame - half, frame - half + frames)
    )
    return [min(max(at, 0), last) for at in places]


def _noted_inputs(
    frames: Iterable[FrameToEnlarge], model: Model
) -> Iterator[tuple[int, list[Array]]]:
    """Yield the number of each frame's shot, and all that the network would be given of it."""
    shot, inputs, following = 0, list[Array](), None

    def note(planes: Array) -> Array:
        inputs.append(planes)
        return np.zeros((len(planes), *model.geometry.large_size(planes.shape[1:])), np.float32)

    for place, starts_scene, enlarge in frames:
        shapes, inputs = [each.shape for each in inputs], []
        enlarge(replace(model, run=note))
        shot += starts_scene or place != following or shapes != [each.shape for each in inputs]
        following = place.clip, place.number + 1
        yield shot, inputs


def _by_window(shot: Iterator[list[Array]], model: Model) -> Iterator[Iterable[Array]]:
    assert model.run is not None and model.frames is not None
    held, length = dict[int, list[Array]](), 0
    for frame in count():
        for inputs in islice(shot, frame + model.frames - length):
            held[length], length = inputs, length + 1
        held.pop(frame - model.frames, None)
        if frame == length:
            return
        window = [held[at] for at in window_around(frame, model.frames, length)]
        yield map(model.run, map(np.stack, zip(*window, strict=True)))


def _by_shot(shot: Iterator[list[Array]], model: Model) -> Iterator[Iterable[Array]]:
    assert model.run is not None and model.frames is not None
    for first in shot:
        values = int(sum(each.size for each in first) * model.geometry.ratio**2)
        part = [first, *islice(shot, min(MOST_FRAMES, max(2, _MOST_VALUES // max(values, 1))) - 1)]
        stacked = zip(*(part if len(part) > 1 else part * 2), strict=True)  # Flow needs two.
        outputs = [model.run(np.stack(inputs)) for inputs in stacked]
        yield from ([output[frame] for output in outputs] for frame in range(len(part)))


def _handing_back(outputs: Iterable[Array], model: Model) -> Model:
    left = iter(outputs)
    return replace(model, run=lambda planes: next(left))
