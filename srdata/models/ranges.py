"""Finding whether a network works from 0 to 1 or, as EDSR's code does, from 0 to 255.

Given 0 to 1, the second kind still returns a picture in about that range, but a poor one. So only
a score on a real picture tells them apart.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import PIL.Image

from srdata.errors import SRDataError
from srdata.models.model import Model
from srdata.models.runner import trial_side
from srdata.pixels.color import luma
from srdata.pixels.geometry import Geometry
from srdata.pixels.levels import Array
from srdata.pixels.resize import bicubic
from srdata.sources.find import sample_images

_TRAINED, _AS_GOOD, _BETTER, _FAR_BETTER = 0.2, 0.5, 2, 6  # In dB.
_LARGEST_SIDE = 768  # Past this, the trial could cost more than the job.
_NOISE = 25  # At scale 1, the picture gets noise of this sigma.


def from_0_to_255(model: Model) -> Model:
    """Return ``model`` wrapped so that it takes and returns values from 0 to 1."""
    run = model.run
    assert run is not None
    return replace(model, run=lambda planes: run(planes * np.float32(255)) / np.float32(255))


def beats_bicubic(model: Model, by: float = _TRAINED) -> bool:
    """Whether it does, on a small picture, which shows that it has been trained."""
    score = _scorer(model)
    return score(model.run) > score(None) + by


def gain_at_255(model: Model) -> float:
    """Return how many dB ``model`` gains from 0 to 255, or 0 unless that is clearly better."""
    score = _scorer(model)
    baseline, at_1 = score(None), score(model.run)
    if at_1 == -math.inf or (model.scale > 1 and at_1 >= baseline - _AS_GOOD):
        return 0
    at_255 = score(from_0_to_255(model).run)
    gain = at_255 - at_1
    # A network for 0 to 1 that adds texture or sharpens may do little to far larger values, and
    # so score higher on them. A modest gain therefore counts only if the network does its job.
    if model.scale == 1:
        return gain if min(gain, at_255 - baseline) >= _BETTER else 0
    does_its_job = at_255 >= baseline - _AS_GOOD
    return gain if gain >= (_BETTER if does_its_job else _FAR_BETTER) else 0


def _scorer(model: Model) -> Callable[[Callable[[Array], Array] | None], float]:
    """Return a function that gives a run's PSNR on a small picture, or for None bicubic's."""
    if (
        side := Geometry.of(model.scale).large(trial_side(model.options, model.scale))
    ) > _LARGEST_SIDE:
        return lambda run: -math.inf
    truth = _picture(model.channels, side)
    if model.scale == 1:
        small = truth + np.random.RandomState(0).normal(0, _NOISE, truth.shape)
    else:
        small = bicubic(truth, 1 / model.scale)
    small = small.clip(0, 255)
    plain = bicubic(small, model.scale).clip(0, 255)
    given = ((plain if model.upsampled else small) / 255).astype(np.float32)

    def score(run: Callable[[Array], Array] | None) -> float:
        try:
            result = plain if run is None else 255 * run(given.copy()).clip(0, 1)
        except SRDataError:
            return -math.inf
        error = float(np.square(result - truth).mean()) if result.shape == truth.shape else math.nan
        return -math.inf if math.isnan(error) else 10 * math.log10(255**2 / max(error, 1e-9))

    return score


def _picture(channels: int, side: int) -> Array:
    """Return a square of a photograph, from 0 to 255. It is mirrored if it is too small."""
    rgb = _photograph()
    rgb = np.pad(rgb, [(0, 0), *((0, max(0, side - n)) for n in rgb.shape[1:])], "symmetric")
    rgb = rgb[:, :side, :side].astype(np.float32)
    return rgb if channels == 3 else luma(rgb).repeat(channels, axis=0)


@cache
def _photograph() -> Array:
    with PIL.Image.open(sample_images("eval") / "astronaut.png") as image:
        return np.moveaxis(np.asarray(image), 2, 0)[:, 40:, 130:]  # The face comes first.
