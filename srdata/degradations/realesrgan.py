"""Reading the chain out of a trainer's options file, by the keys of Real-ESRGAN (Wang et al. 2021).

Projects put those keys in different sections, so a key counts wherever it lies, except in a section
for validation or testing. Any other key beside them that speaks of damage is refused.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from srdata.base.messages import few
from srdata.degradations.config import from_python
from srdata.degradations.options import Amount, Chance, Choice, Written, plain_number
from srdata.degradations.steps import STEPS

_FAMILIES = ("", "generalized_", "plateau_")
_KERNELS = Choice(tuple(family + kind for family in _FAMILIES for kind in ("iso", "aniso")))
_ROUNDS = ("", "2", "3")  # What ends the keys of each round.
_SHARPENING = ("gt_usm", "l1_gt_usm", "percep_gt_usm", "gan_gt_usm", "use_sharp", "use_sharpener")
_SCALES = ("scale", "sf", "stage2_scale")
_WAY_OUT = "For Real-ESRGAN's own, use the chain named realesrgan."

#: A section that has one of these keys holds settings for degradations.
_MARKS = re.compile(r"(resize_prob|jpeg_range|noise_range|kernel_list|blur_prob|sinc_prob)2?")
_NOT_FOR_TRAINING = re.compile(r"(val|valid|validation|test|eval)(?![a-z]).*", re.IGNORECASE)
_ABOUT_DAMAGE = re.compile(
    r"blur|kernel|sinc|resize|noise|poisson|jpe?g|webp|compress|codec|beta[gp]|_order|degrad"
    r"|usm|sharp|downsampl|_prob\d?$"
)
#: These match it, and do no damage by themselves.
_HARMLESS = re.compile(r"blur_kernel_size2?|.*_debug(_limit)?|lq_usm_radius_range|aug_prob")

#: The values of the keys that a file may leave out.
_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("blur_prob", "jpeg_prob", "jpeg_prob2", "second_order_prob"), 1),
    **dict.fromkeys(("kernel_range", "kernel_range2", "final_kernel_range"), (7, 21)),
    **{f"resize_mode_list{turn}": ("area", "bilinear", "bicubic") for turn in _ROUNDS},
    "no_degradation_prob": 0,
}
# traiNNer-redux has others, and it antialiases its bilinear and bicubic resizes.
_REDUX_DEFAULTS: dict[str, Any] = {
    **{
        f"{key}{turn}": value
        for turn in ("", "2")
        for key, value in {
            **dict.fromkeys(
                ("blur_prob", "sinc_prob", "gaussian_noise_prob", "gray_noise_prob"), 0
            ),
            **{"noise_range": 0, "poisson_scale_range": 0, "jpeg_range": (75, 95)},
            **{"kernel_list": _KERNELS.choices, "kernel_prob": (45, 25, 12, 3, 12, 3)},
            **{"betag_range": (0.5, 4), "betap_range": (1, 2)},
        }.items()
    },
    **{"blur_sigma": (0.2, 2), "resize_prob": (2, 7, 1), "resize_range": (0.4, 1.5)},
    **{"blur_sigma2": (0.2, 1), "resize_prob2": (3, 4, 3), "resize_range2": (0.6, 1.2)},
    "final_sinc_prob": 0,
    **dict.fromkeys(("kernel_range", "kernel_range2", "final_kernel_range"), (5, 17)),
    **{
        f"resize_mode_list{t}": ("bilinear", "bicubic", "nearest-exact", "lanczos") for t in _ROUNDS
    },
}
_METHODS = {name: name for name in ("area", "bilinear", "bicubic", "nearest", "lanczos")}
_METHODS["nearest-exact"] = "nearest"
_REDUX_METHODS = _METHODS | {"bilinear": "triangle", "bicubic": "matlab"}


def is_options_file(written: Written) -> bool:
    """A chain is a list, and a single step that lacks its dash is a mistake in one."""
    return isinstance(written.value, dict) and not set(written.value) <= set(STEPS)


def chain_of(written: Written) -> tuple[list[Any], int | None]:
    """Return the steps that the file's trainer would run, as lists and dicts, and its scale."""
    options = _Options(written)
    first = [
        _blur(options, "", "blur_prob"),
        *_resize(options, "", "hr"),
        _noise(options, ""),
        _jpeg(options, ""),
    ]
    second = [
        _blur(options, "2", "blur_prob2" if "blur_prob2" in options else "second_blur_prob"),
        *_resize(options, "2", "lr"),
        _noise(options, "2"),
    ]
    to_lr = _resizes(options, "3", 1, "lr", 1)
    size, chance = options.sizes("final_kernel_range"), options.chance("final_sinc_prob")
    ending = [
        to_lr[0] if len(to_lr) == 1 else {"one_of": to_lr},
        {"sinc": {"cutoff": [0.333333, 1], "size": size, "p": chance}},
    ]
    last_jpeg = _jpeg(options, "2")
    damage = [
        *first,
        *_sometimes(second, options.chance("second_order_prob")),
        {"one_of": [{"all_of": [*ending, last_jpeg]}, {"all_of": [last_jpeg, *ending]}]},
    ]
    steps: list[Any] = [
        *([{"sharpen": {}}] if options.sharpens() else []),
        *_sometimes(damage, _tidy(1 - options.chance("no_degradation_prob"))),
        {"round": {}},
    ]
    options.require_all_read()
    return steps, options.scale


class _Options:
    """A file's settings by their keys, whatever their sections."""

    def __init__(self, written: Written) -> None:
        self._written, self._found = written, defaultdict[str, list[Written]](list)
        self._unread: set[str] = set()
        sections = [fields for fields in _sections(written) if any(map(_MARKS.fullmatch, fields))]
        if not sections:
            raise written.error(f"this options file has no settings for degradations. {_WAY_OUT}")
        for fields in _sections(written):
            is_beside = fields in sections or fields is written.value
            for key, value in fields.items():
                if not isinstance(value.value, dict) and (is_beside or key not in _SCALES):
                    self._found[key] += value.each_time()
                    self._unread |= {key} if is_beside else set()
        self._defaults = dict(_DEFAULTS)
        if "high_order_degradation" in self and not self.chance("high_order_degradation"):
            raise self["high_order_degradation"].error(
                f"this file turns its degradations off. {_WAY_OUT}"
            )
        theirs = {"blur_prob", "blur_prob2", "resize_mode_list", "high_order_degradation"}
        self.is_redux = bool(theirs & set(self._found)) and "second_blur_prob" not in self
        self._defaults |= _REDUX_DEFAULTS if self.is_redux else {}
        if "second_order_prob" in self._found and "blur_kernel_size2" in self:
            # Only ResShift has that key. Its kernels stay under a size that the others ignore.
            for key, turn in (
                ("kernel_range", ""),
                ("kernel_range2", "2"),
                ("final_kernel_range", "2"),
            ):
                self._defaults[key] = 3, self.sizes(f"blur_kernel_size{turn}")[1] - 2

    def __contains__(self, key: str) -> bool:
        return key in self._found or key in self._defaults

    def __getitem__(self, key: str) -> Written:
        if key not in self:
            raise self._written.error(
                f"this options file has no `{key}`. Add it, as Real-ESRGAN's training options "
                "have it, or write the chain as a list of steps."
            )
        self._unread.discard(key)
        first, *others = self._found.get(key) or [from_python(self._defaults[key])]
        for other in others:
            if other.meaning != first.meaning:
                raise other.error(f"{key} is {other} here, and {first} at {first.place}. Keep one.")
        return first

    def chance(self, key: str) -> float:
        return Chance().read(key, self[key])

    def span(self, key: str, step: str, option: str) -> list[float]:
        kind = STEPS[step].options[option]
        assert isinstance(kind, Amount)
        return list(kind.read(key, self[key]))

    def sizes(self, key: str) -> list[float]:
        return self.span(key, "blur", "size")

    def shares(self, key: str, how_many: int) -> list[float]:
        """Return weights as probabilities."""
        weights = [item.number for item in self[key].items]
        if len(weights) != how_many or not all(0 <= w < 1e9 for w in weights) or not any(weights):
            raise self[key].error(f"{key} takes {how_many} weights from 0 up, not {self[key]}.")
        return [weight / sum(weights) for weight in weights]

    def methods(self, turn: str) -> dict[float, list[str]]:
        """Return a round's methods of resizing, grouped by the chance that each of them has."""
        key, weights = f"resize_mode_list{turn}", f"resize_mode_prob{turn}"
        ours = _REDUX_METHODS if self.is_redux else _METHODS
        names = Choice(tuple(ours)).read(key, self[key])
        equal = [1 / len(names)] * len(names)
        shares = self.shares(weights, len(names)) if weights in self else equal
        groups = defaultdict(list)
        for name, share in zip(names, shares, strict=True):
            groups[share].append(ours[name])
        return groups

    def sharpens(self) -> bool:
        return bool([key for key in _SHARPENING if key in self and self.chance(key)])

    @property
    def scale(self) -> int | None:
        key = next((key for key in _SCALES if key in self), None)
        if key and not (self[key].number >= 1 and self[key].number % 1 == 0):
            raise self[key].error(f"{key} takes one whole number, not {self[key]}.")
        return int(self[key].number) if key else None

    def pass_over(self, *keys: str) -> None:
        self._unread -= set(keys)

    def require_all_read(self) -> None:
        """A key that is switched off does no damage, whatever it is."""
        unread = [
            key
            for key in sorted(self._unread)
            if _ABOUT_DAMAGE.search(key) and not _HARMLESS.fullmatch(key)
            if not all(value.is_empty or value.meaning in (0, []) for value in self._found[key])
        ]
        if unread:
            raise self._found[unread[0]][0].error(
                f"srdata cannot follow {few(unread)}, so its damage would not be this file's. "
                "Remove that, or write the chain as a list of steps."
            )


def _sections(written: Written) -> Iterator[dict[str, Written]]:
    """Yield every mapping in the file that is not for validation or testing."""
    if isinstance(written.value, dict):
        yield written.value
        inner = [v for key, v in written.value.items() if not _NOT_FOR_TRAINING.fullmatch(key)]
    else:
        inner = written.value if isinstance(written.value, list) else []
    for value in inner:
        for each in value.each_time():
            yield from _sections(each)


def _tidy(value: float) -> float:
    return plain_number(round(value, 6))


def _sometimes(steps: list[Any], chance: float) -> list[Any]:
    return steps if chance == 1 else [{"all_of": steps, "p": chance}]


def _blur(options: _Options, turn: str, chance: str) -> dict[str, Any]:
    """Return the kernels of one round, of which one runs with the probability that is named."""
    sinc, sizes = options.chance(f"sinc_prob{turn}"), options.sizes(f"kernel_range{turn}")
    names = _KERNELS.read(f"kernel_list{turn}", options[f"kernel_list{turn}"])
    shares = dict.fromkeys(_KERNELS.choices, 0.0)
    for name, share in zip(names, options.shares(f"kernel_prob{turn}", len(names)), strict=True):
        shares[name] += share * (1 - sinc)
    sigma = options.span(f"blur_sigma{turn}", "blur", "sigma")
    usual = {"sigma": sigma, "size": sizes}
    generalised, plateau = (options.span(f"beta{x}_range{turn}", "blur", "beta") for x in "gp")
    forms: tuple[list[dict[str, Any]], ...] = (
        [{}],
        [{"beta": side} for side in _either_side_of_one(generalised)],
        [{"shape": "plateau", "beta": side} for side in _either_side_of_one(plateau)],
    )
    steps: list[Any] = []
    smallest, largest = sizes
    for cutoff, low, high in (
        (0.333333, smallest, min(largest, 11)),
        (0.2, max(smallest, 13), largest),
    ):
        if low <= high:
            share = _tidy(sinc * (high - low + 2) / (largest - smallest + 2))
            steps.append({"sinc": {"cutoff": [cutoff, 1], "size": [low, high], "p": share}})
    for family, sides in zip(_FAMILIES, forms, strict=True):
        oblong = shares[f"{family}aniso"] if sigma[0] < sigma[1] else 0
        if total := shares[f"{family}iso"] + shares[f"{family}aniso"]:
            chances = {"anisotropic": _tidy(oblong / total), "p": _tidy(total / len(sides))}
            steps += [{"blur": usual | side | chances} for side in sides]
    return {"one_of": steps, "p": options.chance(chance)}


def _either_side_of_one(span: list[float]) -> list[list[float]]:
    """Split a range at 1. Real-ESRGAN first picks a side, and then draws within it."""
    return [sorted([end, 1]) for end in span]


def _resize(options: _Options, turn: str, of: str) -> list[Any]:
    ways = options.shares(f"resize_prob{turn}", 3)
    if options.is_redux:  # To keep the size is there to do nothing, and not to go to LR's.
        ways.pop()
    if not any(ways):
        options.pass_over(*(f"resize_{key}{turn}" for key in ("range", "mode_list", "mode_prob")))
        return []
    down, up = _either_side_of_one(options.span(f"resize_range{turn}", "resize", "factor"))
    each = (_resizes(options, turn, f, of, p) for f, p in zip((up, down, 1), ways, strict=False))
    return [{"one_of": [resize for resizes in each for resize in resizes]}]


def _resizes(options: _Options, turn: str, factor: Any, of: str, chance: float) -> list[Any]:
    """Return members for a ``one_of``, whose probabilities add up to ``chance``."""
    return [
        {
            "resize": {
                "factor": factor,
                "of": of,
                "method": names,
                "p": _tidy(chance * p * len(names)),
            }
        }
        for p, names in options.methods(turn).items()
    ]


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


def _jpeg(options: _Options, turn: str) -> dict[str, Any]:
    quality = options.span(f"jpeg_range{turn}", "jpeg", "quality")
    return {"jpeg": {"quality": quality, "p": options.chance(f"jpeg_prob{turn}")}}
