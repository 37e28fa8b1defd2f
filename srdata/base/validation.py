"""Checks on arguments. Each error names the option, the rule and the value."""

import inspect
import math
import numbers
import os
import re
from collections.abc import Collection, Iterable
from fractions import Fraction
from typing import Any, TypeAlias

from srdata.errors import OptionError

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike]

#: The most channels in an image. Imaging spectrometers have up to about 430.
MAX_BANDS = 512
_LARGEST_SCALE, _LARGEST_DENOMINATOR = 10_000, 100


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


def parameter_of(function: object, name: str) -> inspect.Parameter | None:
    """Return the parameter ``name`` of a function or of a module's ``forward``, if it has one."""
    try:
        return inspect.signature(getattr(function, "forward", function)).parameters.get(name)  # type: ignore[arg-type]
    except (TypeError, ValueError):  # It is no function, or is written in C.
        return None


def as_paths(paths: Paths, name: str) -> list[str]:
    """Return one path or several as a list of strings."""
    items = as_list(paths)
    if not items or not all(isinstance(p, (str, os.PathLike)) and os.fspath(p) for p in items):
        raise OptionError(f"{name} must be a path or a list of paths, not {paths!r}.")
    return [os.path.expanduser(path) for path in items]


class _Fractional(float):
    """A scale that is not whole. It prints with just enough digits to be read back."""

    def __repr__(self) -> str:
        return repr(round(float(self), 4))


def as_scale(value: object, name: str = "--scale") -> float:
    """Return a number, or text such as "3/2", as an int if it is whole, and else as a float."""
    try:
        is_number = isinstance(value, (numbers.Real, str)) and not isinstance(value, bool)
        text = str(value).strip() if is_number else ""
        given = Fraction(text) if re.fullmatch(r"[\d./]{1,30}", text) else Fraction(0)
    except (ValueError, ZeroDivisionError):
        given = Fraction(0)
    if not 1 <= given <= _LARGEST_SCALE:
        raise OptionError(
            f"{name} must be a number from 1 to {_LARGEST_SCALE:,}, such as 2, 1.5 or 3/2, "
            f"not {value!r}."
        )
    near = given.limit_denominator(_LARGEST_DENOMINATOR)
    if round(near, min(12, len(text.partition(".")[2]) or 12)) != round(given, 12):
        raise OptionError(
            f"{name} must be a fraction with a denominator of at most {_LARGEST_DENOMINATOR}, not "
            f"{value!r}. The nearest is {near}."
        )
    return int(near) if near.denominator == 1 else _Fractional(near)


def as_scales(values: object, name: str = "--scale") -> tuple[float, ...]:
    """Return one scale or several, in their order and without repeats."""
    return tuple(dict.fromkeys(as_scale(value, name) for value in as_list(values)))


def plain_scale(scale: float) -> float:
    """Return it as a built-in number, which any checkpoint can hold."""
    return int(scale) if scale % 1 == 0 else float(scale)
