"""The errors and warnings that srdata raises, and the checks on arguments that raise them."""

import importlib
import math
import numbers
import warnings
from collections.abc import Collection, Iterable, Sequence
from typing import Any


class SRDataError(Exception):
    """Bad data or a bad request. The message names the thing, the cause and the way out."""


class OptionError(SRDataError, ValueError):
    """An argument that breaks a rule. The command line exits with 2 on these."""


class MissingExtraError(SRDataError):
    """An optional dependency is not installed."""


class SRDataWarning(UserWarning):
    """The work went on, but its result may not be what was meant."""


def warn(message: str) -> None:
    warnings.warn(message, SRDataWarning, stacklevel=3)


def add_note(error: BaseException, note: str) -> None:
    """``error.add_note``, which Python 3.10 lacks. The command line prints these."""
    vars(error).setdefault("__notes__", []).append(note)


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import ``module``, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        from importlib.metadata import distributions

        # By name, pip adds the extra to the copy that is installed, wherever that came from.
        if any(distributions(name="srdata-toolkit")):
            way_out = f"Run `pip install 'srdata-toolkit[{extra}]'`."
        else:
            way_out = f"Run `pip install '.[{extra}]'` in srdata's source folder."
        raise MissingExtraError(
            f"{purpose} needs the `{extra}` extra ({module} could not be imported). {way_out}"
        ) from error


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


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def few(items: Sequence[object], limit: int = 5) -> str:
    """Join the first few ``items`` and count the rest."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more


def bullets(lines: Iterable[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)


def format_bytes(size: float) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size:.0f} bytes"
