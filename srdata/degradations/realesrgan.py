"""Reading the chain out of a Real-ESRGAN options file (Wang et al. 2021)."""

import re
from typing import Any

from srdata.base.messages import few, warn
from srdata.degradations.options import Amount, Chance, Choice, Written, plain_number
from srdata.degradations.steps import STEPS

_METHODS = ["area", "bilinear", "bicubic"]
_SIZES = [7, 21]  # Real-ESRGAN draws a kernel's size from these, whatever blur_kernel_size says.
_FAMILIES = ("", "generalized_", "plateau_")
_KERNELS = Choice(tuple(family + kind for family in _FAMILIES for kind in ("iso", "aniso")))
_SHARPENING = ("gt_usm", "l1_gt_usm", "percep_gt_usm", "gan_gt_usm")
_ABOUT_DEGRADING = re.compile("blur|kernel|sinc|resize|noise|poisson|jpeg|beta[gp]|_order|degrad")
_WAY_OUT = "For Real-ESRGAN's own, use the chain named realesrgan."


def is_options_file(written: Written) -> bool:
    marks = {"model_type", "datasets", "resize_prob", "jpeg_range", "kernel_list"}
    return isinstance(written.value, dict) and bool(marks & set(written.value))


def chain_of(written: Written) -> list[Any]:
    """Return the steps that Real-ESRGAN's trainer would run, as lists and dicts."""
    options = _Options(written)
    ending = [
        {"resize": {"factor": 1, "of": "lr", "method": _METHODS}},
        {"sinc": {"cutoff": [0.333333, 1], "size": _SIZES, "p": options.chance("final_sinc_prob")}},
    ]
    last_jpeg = {"jpeg": {"quality": options.span("jpeg_range2", "jpeg", "quality")}}
    sharpening: list[Any] = [{"sharpen": {}}] if options.sharpens() else []
    steps: list[Any] = [
        *sharpening,
        {"one_of": _blurs(options, "")},
        _resize(options, "", "hr"),
        _noise(options, ""),
        {"jpeg": {"quality": options.span("jpeg_range", "jpeg", "quality")}},
        {"one_of": _blurs(options, "2"), "p": options.chance("second_blur_prob")},
        _resize(options, "2", "lr"),
        _noise(options, "2"),
        {"one_of": [{"all_of": [*ending, last_jpeg]}, {"all_of": [last_jpeg, *ending]}]},
        {"round": {}},
    ]
    options.warn_of_unread()
    return steps


class _Options:
    """The settings at the top of the file, and those under ``datasets: train``."""

    def __init__(self, written: Written) -> None:
        self._written, top = written, _fields(written)
        self._values = top | _fields(_fields(top.get("datasets")).get("train"))
        self._unread = set(self._values) - {"blur_kernel_size", "blur_kernel_size2"}
        in_use = self._values.get("high_order_degradation")
        if in_use and not self.chance("high_order_degradation"):
            raise in_use.error(f"this file turns its degradations off. {_WAY_OUT}")
        if not any(map(_ABOUT_DEGRADING.search, self._values)):
            raise written.error(f"this options file has no settings for degradations. {_WAY_OUT}")

    def __getitem__(self, key: str) -> Written:
        if key not in self._values:
            raise self._written.error(
                f"this Real-ESRGAN options file has no `{key}`. Add it, as their training options "
                "have it, or write the chain as a list of steps."
            )
        self._unread.discard(key)
        return self._values[key]

    def chance(self, key: str) -> float:
        return Chance().read(key, self[key])

    def span(self, key: str, step: str, option: str) -> list[float]:
        kind = STEPS[step].options[option]
        assert isinstance(kind, Amount)
        return list(kind.read(key, self[key]))

    def shares(self, key: str, how_many: int) -> list[float]:
        """Return weights as probabilities."""
        weights = [item.number for item in self[key].items]
        if len(weights) != how_many or not all(0 <= w < 1e9 for w in weights) or not any(weights):
            raise self[key].error(f"{key} takes {how_many} weights from 0 up, not {self[key]}.")
        return [weight / sum(weights) for weight in weights]

    def sharpens(self) -> bool:
        return any(self.chance(key) for key in _SHARPENING if key in self._values)

    def warn_of_unread(self) -> None:
        if unread := sorted(filter(_ABOUT_DEGRADING.search, self._unread)):
            place = self._values[unread[0]].place
            warn(f"{place}: Real-ESRGAN has no {few(unread)}, so the chain is made without.")


def _fields(written: Written | None) -> dict[str, Written]:
    return written.value if written and isinstance(written.value, dict) else {}


def _tidy(value: float) -> float:
    return plain_number(round(value, 6))


def _blurs(options: _Options, turn: str) -> list[Any]:
    """Return the kernels of one round. ``turn`` ends its keys: "" for the first, or "2"."""
    sinc = options.chance(f"sinc_prob{turn}")
    names = _KERNELS.read(f"kernel_list{turn}", options[f"kernel_list{turn}"])
    shares = dict.fromkeys(_KERNELS.choices, 0.0)
    for name, share in zip(names, options.shares(f"kernel_prob{turn}", len(names)), strict=True):
        shares[name] += share * (1 - sinc)
    sigma = options.span(f"blur_sigma{turn}", "blur", "sigma")
    usual = {"sigma": sigma, "size": _SIZES}
    generalised, plateau = (options.span(f"beta{x}_range{turn}", "blur", "beta") for x in "gp")
    forms: tuple[list[dict[str, Any]], ...] = (
        [{}],
        [{"beta": side} for side in _either_side_of_one(generalised)],
        [{"shape": "plateau", "beta": side} for side in _either_side_of_one(plateau)],
    )
    steps: list[Any] = [
        {"sinc": {"cutoff": [0.333333, 1], "size": [7, 11], "p": _tidy(sinc * 3 / 8)}},
        {"sinc": {"cutoff": [0.2, 1], "size": [13, 21], "p": _tidy(sinc * 5 / 8)}},
    ]
    for family, sides in zip(_FAMILIES, forms, strict=True):
        oblong = shares[f"{family}aniso"] if sigma[0] < sigma[1] else 0
        if total := shares[f"{family}iso"] + shares[f"{family}aniso"]:
            chances = {"anisotropic": _tidy(oblong / total), "p": _tidy(total / len(sides))}
            steps += [{"blur": usual | side | chances} for side in sides]
    return steps


def _either_side_of_one(span: list[float]) -> list[list[float]]:
    """Split a range at 1. Real-ESRGAN first picks a side, and then draws within it."""
    return [sorted([end, 1]) for end in span]


def _resize(options: _Options, turn: str, of: str) -> dict[str, Any]:
    down, up = _either_side_of_one(options.span(f"resize_range{turn}", "resize", "factor"))
    ways = zip((up, down, 1), options.shares(f"resize_prob{turn}", 3), strict=True)
    resizes = [{"factor": f, "of": of, "method": _METHODS, "p": _tidy(p)} for f, p in ways]
    return {"one_of": [{"resize": resize} for resize in resizes]}


def _noise(options: _Options, turn: str) -> dict[str, Any]:
    grey, p = (options.chance(f"{kind}_noise_prob{turn}") for kind in ("gray", "gaussian"))
    sigma = options.span(f"noise_range{turn}", "noise", "sigma")
    strength = options.span(f"poisson_scale_range{turn}", "poisson", "strength")
    return {
        "one_of": [
            {"noise": {"sigma": sigma, "grey": grey, "p": p}},
            {"poisson": {"strength": strength, "grey": grey, "p": _tidy(1 - p)}},
        ]
    }
