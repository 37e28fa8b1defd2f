"""The PSNR, SSIM and RMSE of one result, over the pixels that count."""

import math

import numpy as np

from srdata.errors import OptionError
from srdata.pixels.color import RGB_PER_Y
from srdata.pixels.levels import Array
from srdata.pixels.masks import widened
from srdata.pixels.metrics import band_errors, mean_ssim, psnr, ssim
from srdata.scoring.case import Case
from srdata.scoring.tables import RMSE, ImageScore

_WINDOW = 11  # SSIM's.
_FLAT = 1e-4  # Levels. Resampling a constant in float32 strays by less.

BLANK = "blank, so any method is perfect"
ALL_HOLES = f"no {_WINDOW}x{_WINDOW} square is clear of missing pixels"


def less_border(planes: Array, shave: int) -> Array:
    return planes[..., shave : -shave or None, shave : -shave or None]


def nothing_to_score(case: Case, plain: Array, truth: Array, shave: int) -> str | None:
    """Say why every method would get no score or an infinite one, given the baseline's result."""
    if case.is_photograph or min(truth.shape[1:]) - 2 * shave < _WINDOW:
        return None
    counted = np.ones(less_border(truth, shave).shape[1:], bool)
    if case.spoilt is not None:
        counted = ~less_border(case.spoilt, shave)
        if less_border(widened(~counted, _WINDOW // 2), _WINDOW // 2).all():
            return ALL_HOLES
    for ours, theirs in zip(less_border(plain, shave), less_border(truth, shave), strict=True):
        values = theirs[counted]
        if np.ptp(values) or np.abs(ours[counted] - float(values[0])).max() > _FLAT:
            return None
    return BLANK


def score(case: Case, ours: Array, truth: Array, shave: int) -> ImageScore:
    """Both are (C, H, W), on the scale of 0 to 255."""
    if case.is_photograph:
        values = [f(ours[None], truth[None], data_range=255, shave=shave) for f in (psnr, ssim)]
        return ImageScore(case.name, values[0], values[1])
    _, height, width = truth.shape
    if min(height, width) - 2 * shave < _WINDOW:
        raise OptionError(
            f"An image of {width}x{height} less {shave} pixels on each side is too small to score: "
            f"{_WINDOW} pixels must remain."
        )
    if case.spoilt is not None:
        truth = np.where(case.spoilt, np.float32("nan"), truth)
    ours, truth = (np.moveaxis(less_border(planes, shave), 0, 2) for planes in (ours, truth))
    errors = band_errors(ours, truth)
    decibels = 10 * math.log10(255**2 / errors.mean()) if errors.any() else math.inf
    return ImageScore(case.name, decibels, mean_ssim(ours, truth, 255), _in_units(case, errors))


def _in_units(case: Case, errors: Array) -> dict[str, float]:
    """Take each band's mean squared error in levels. A Y of several ranges has no units."""
    if case.units is None or len(case.units.limits) not in (1, len(errors)):
        return {}
    errors = errors * (case.units.widths.reshape(-1) / 255) ** 2
    if len(errors) == 1 and not case.grey:  # Y spans only 219 of the 255 levels.
        errors *= RGB_PER_Y**2
    found = {RMSE: math.sqrt(errors.mean())}
    if len(errors) > 1 and not case.grey:
        numbers = case.numbers if len(case.numbers or ()) == len(errors) else None
        for number, error in zip(numbers or range(1, len(errors) + 1), errors, strict=True):
            found[f"{RMSE} band {number}"] = math.sqrt(error)
    return found
