"""The caller's own metrics, each of which adds a column."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from srdata.base.validation import as_several
from srdata.errors import OptionError, SRDataError
from srdata.pixels.arrays import as_array
from srdata.pixels.levels import Array

#: A function of (output, truth), a class of such, or the name of either as "module:function".
MetricLike: TypeAlias = Callable[..., Any] | str
Metrics: TypeAlias = MetricLike | Sequence[MetricLike] | Mapping[str, MetricLike]


@dataclass(frozen=True)
class Metric:
    name: str
    function: Callable[..., Any]

    @property
    def higher_is_better(self) -> bool | None:
        """torchmetrics has the first of these attributes, and pyiqa the second."""
        for attribute, means_higher in (("higher_is_better", True), ("lower_better", False)):
            if isinstance(value := getattr(self.function, attribute, None), bool):
                return value == means_higher
        return None

    def __call__(self, output: Array, truth: Array, image: str) -> float:
        """Both are planes from 0 to 255. The function gets fresh tensors, on its own device."""
        from srdata.models.runner import call_with_images  # This imports torch.

        try:
            value = as_array(call_with_images(self.function, output, truth))
        except Exception as error:
            raise SRDataError(
                f"The metric {self.name} fails on {image} ({type(error).__name__}: {error}). It "
                f"must take the output and the truth, as two tensors (1, {len(truth)}, H, W) in "
                "[0, 1]."
            ) from error
        if value.size != 1 or value.dtype.kind not in "iuf" or np.isnan(value).any():
            shown = value.item() if value.size == 1 else f"an array of {value.shape}"
            raise SRDataError(f"The metric {self.name} gave {shown} on {image}, not one number.")
        return float(value.item())


def choose_metrics(given: Metrics | None) -> list[Metric]:
    if isinstance(given, Mapping):
        return [Metric(str(name), _function(each)) for name, each in given.items()]
    metrics: dict[str, Metric] = {}
    for each in as_several(given):
        name = each.rpartition(":")[2] if isinstance(each, str) else getattr(each, "__name__", None)
        name = name or type(each).__name__
        name += f" ({len(metrics) + 1})" * (name in (*metrics, "psnr", "ssim"))
        metrics[name] = Metric(name, _function(each))
    return list(metrics.values())


def _function(given: MetricLike) -> Callable[..., Any]:
    from srdata.models.factory import named_object  # This imports torch.

    found = named_object(given, "--metric") if isinstance(given, str) else given
    if isinstance(found, type):
        try:
            found = found()
        except Exception as error:
            raise SRDataError(
                f"Cannot build the metric {found.__name__} with no arguments "
                f"({type(error).__name__}: {error}). Build it in a module of your own."
            ) from error
    if not callable(found):
        raise OptionError(f"--metric takes module:function, or a function, not {given!r}.")
    return found
