"""Checks on arguments. Each error names the option, the rule and the value."""

import math
import numbers
import os
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

from srdata.errors import OptionError

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike]

#: The most channels in an image. Imaging spectrometers have up to about 430.
MAX_BANDS = 512


def whole_number(name: str, value: object, low: int, high: int = 2**63 - 1) -> int:
    """Return ``value`` as an int if it is a whole number from ``low`` to ``high``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < low:
        raise OptionError(f"{name} must be a whole number of at least {low}, not {value!r}.")
    if int(value) > high:
        raise OptionError(f"{name} must be at most {high:,}, not {value!r}.")
    return int(value)


def real_number(name: str, value: object, low: float, high: float = math.inf) -> float:
    """Return ``value`` as a float if it is finite and from ``low`` to ``high``."""
    number = float(value) if isinstance(value, numbers.Real) else math.nan
    if not (math.isfinite(number) and low <= number <= high):
        rule = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise OptionError(f"{name} must be a number {rule}, not {value!r}.")
    return number


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value


def as_list(value: object) -> list[Any]:
    """Return the items of ``value``. A string, a path or a number is one item."""
    many = isinstance(value, Iterable) and not isinstance(value, (str, bytes))
    return list(value) if many else [value]  # type: ignore[call-overload]


def as_several(value: object) -> list[Any]:
    """Like ``as_list``, but None is empty, and only a list or a tuple counts as several.

    A network such as ``nn.Sequential`` is iterable, yet is one value.
    """
    if value is None:
        return []
    return list(value) if isinstance(value, (list, tuple)) else [value]


def as_paths(paths: Paths, name: str) -> list[str]:
    """Return one path or several as a list of strings."""
    items = as_list(paths)
    if not items or not all(isinstance(p, (str, os.PathLike)) and os.fspath(p) for p in items):
        raise OptionError(f"{name} must be a path or a list of paths, not {paths!r}.")
    return [os.path.expanduser(path) for path in items]


def as_scale(value: object) -> int:
    return whole_number("--scale", value, 1, 10_000)
