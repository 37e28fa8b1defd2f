"""The table of metrics: PSNR, SSIM, RMSE and the caller's own, and what each is given."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from srdata.base.validation import as_several
from srdata.errors import SRDataError
from srdata.pixels.arrays import as_array
from srdata.pixels.color import RGB_PER_Y
from srdata.pixels.levels import Array
from srdata.pixels.masks import widened
from srdata.pixels.metrics import Rules, band_errors, mean_ssim
from srdata.scoring.pair import Pair
from srdata.scoring.tables import RMSE

#: A function of (output, truth), a class of such, or the name of either as "module:function".
MetricLike: TypeAlias = Callable[..., Any] | str
Metrics: TypeAlias = MetricLike | Sequence[MetricLike] | Mapping[str, MetricLike]

SSIM_WINDOW = 11
_FLAT = 1e-4  # Levels. Resampling a constant in float32 strays by less.


@dataclass(frozen=True)
class Comparison:
    """One method's result for one pair, as the metrics get it."""

    pair: Pair
    #: (H, W, C) from 0 to 255, in the colour that is scored, less the border. ``truth`` is NaN
    #: wherever a hole has reached.
    result: Array
    truth: Array
    #: Returns the two as planes (C, H, W) of RGB or bands, with the truth in place of any hole.
    in_colour: Callable[[], tuple[Array, Array]]
    rules: Rules

    @cached_property
    def errors(self) -> Array:
        """Each band's mean squared error."""
        return band_errors(self.result, self.truth)


class Metric(NamedTuple):
    """``compute`` returns a value for each of its columns, which may be none."""

    name: str
    compute: Callable[[Comparison], dict[str, float]]
    higher_is_better: bool | None
    in_units: bool = False  #: Its values have no mean over images whose units differ.


def _psnr(compared: Comparison) -> dict[str, float]:
    error = compared.errors.mean()
    return {"psnr": 10 * math.log10(255**2 / error) if error else math.inf}


def _ssim(compared: Comparison) -> dict[str, float]:
    result, truth, clipped = compared.result, compared.truth, compared.rules.clipped_ssim
    if clipped and not compared.pair.deep:
        result, truth = np.rint(result), np.rint(truth)
    return {"ssim": mean_ssim(result, truth, 255, clipped)}


def _rmse(compared: Comparison) -> dict[str, float]:
    """An 8-bit photograph has no physical units, and nor has a Y that mixes several ranges."""
    pair, errors = compared.pair, compared.errors
    if pair.units is None or len(pair.units.limits) not in (1, len(errors)):
        return {}
    errors = errors * (pair.units.widths.reshape(-1) / 255) ** 2
    if len(errors) == 1 and not pair.grey:  # Y spans only 219 of the 255 levels.
        errors *= RGB_PER_Y**2
    found = {RMSE: math.sqrt(errors.mean())}
    if len(errors) > 1 and not pair.grey:
        numbers = pair.band_numbers if len(pair.band_numbers or ()) == len(errors) else None
        for number, error in zip(numbers or range(1, len(errors) + 1), errors, strict=True):
            found[f"{RMSE} band {number}"] = math.sqrt(error)
    return found


#: Every table has these. PSNR and SSIM share a column, as "30.39 / 0.8682". Others add their own.
METRICS = (
    Metric("psnr", _psnr, higher_is_better=True),
    Metric("ssim", _ssim, higher_is_better=True),
    Metric(RMSE, _rmse, higher_is_better=False, in_units=True),
)


def own_metrics(given: Metrics | None) -> list[Metric]:
    """Return a row for each of the caller's own metrics."""
    if isinstance(given, Mapping):
        return [_own(str(name), _function(each)) for name, each in given.items()]
    metrics: dict[str, Metric] = {}
    for each in as_several(given):
        name = each.rpartition(":")[2] if isinstance(each, str) else getattr(each, "__name__", None)
        name = name or type(each).__name__
        if name in (*metrics, *(metric.name for metric in METRICS)):
            name += f" ({len(metrics) + 1})"
        metrics[name] = _own(name, _function(each))
    return list(metrics.values())


def _own(name: str, function: Callable[..., Any]) -> Metric:
    higher = None  # torchmetrics has the first of these attributes, and pyiqa the second.
    for attribute, means_higher in (("higher_is_better", True), ("lower_better", False)):
        if higher is None and isinstance(value := getattr(function, attribute, None), bool):
            higher = value == means_higher
    return Metric(name, partial(_call, name, function), higher)


def _call(name: str, function: Callable[..., Any], compared: Comparison) -> dict[str, float]:
    from srdata.models.runner import call_with_images  # This imports torch.

    (output, truth), image = compared.in_colour(), compared.pair.name
    try:
        value = as_array(call_with_images(function, output, truth))
    except Exception as error:
        raise SRDataError(
            f"The metric {name} fails on {image} ({type(error).__name__}: {error}). It must take "
            f"the output and the truth, as two tensors (1, {len(truth)}, H, W) in [0, 1]."
        ) from error
    if value.size != 1 or value.dtype.kind not in "iuf" or np.isnan(value).any():
        shown = value.item() if value.size == 1 else f"an array of {value.shape}"
        raise SRDataError(f"The metric {name} gave {shown} on {image}, not one number.")
    return {name: float(value.item())}


def _function(given: MetricLike) -> Callable[..., Any]:
    from srdata.models.custom import named_function  # This imports torch.

    return named_function(given, "--metric")


def less_border(planes: Array, shave: int) -> Array:
    return planes[..., shave : -shave or None, shave : -shave or None]


def nothing_to_score(pair: Pair, baseline: Array, truth: Array, shave: int) -> str | None:
    """Say why every method would get no score or an infinite one, or return None."""
    if pair.is_photograph or min(truth.shape[1:]) - 2 * shave < SSIM_WINDOW:
        return None
    counted = np.ones(less_border(truth, shave).shape[1:], bool)
    if pair.hr.mask is not None:
        counted = ~less_border(pair.hr.mask, shave)
        if less_border(widened(~counted, SSIM_WINDOW // 2), SSIM_WINDOW // 2).all():
            return f"no {SSIM_WINDOW}x{SSIM_WINDOW} square is clear of missing pixels"
    for ours, theirs in zip(less_border(baseline, shave), less_border(truth, shave), strict=True):
        values = theirs[counted]
        if np.ptp(values) or np.abs(ours[counted] - float(values[0])).max() > _FLAT:
            return None
    return "blank, so any method is perfect"
