"""The options that read images as measurements: range, bands, holes and frames."""

import math
import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypedDict

from srdata.base.validation import MAX_BANDS, as_list, one_of, whole_number
from srdata.errors import OptionError
from srdata.formats.axes import parse_axes
from srdata.pixels.levels import Limits, Units

COLORS = ("y", "rgb", "bands")

#: "auto", "LOW:HIGH", a (low, high) pair, or a list with one of the last two for each band.
RangeLike: TypeAlias = str | Sequence[float] | Sequence[str | Sequence[float]]


class MeasuringOptions(TypedDict, total=False):
    """The flags that every command which reads scientific images takes."""

    range: RangeLike | None
    bands: int | str | Sequence[int] | None
    nodata: float | None
    all_frames: bool
    axes: str | None


@dataclass(frozen=True)
class Measuring:
    """``bands`` count from 1. If ``auto``, the range is still to be found from the images.

    If ``recalled``, the ``axes`` are a checkpoint's, and were given for other files.
    """

    range: tuple[Limits, ...] | None = None
    auto: bool = False
    keeps_bands: bool = False
    bands: tuple[int, ...] | None = None
    nodata: float | None = None
    all_frames: bool = False
    axes: str | None = None
    recalled: bool = False

    @classmethod
    def of(cls, options: MeasuringOptions, color: str | None = None) -> "Measuring":
        """Check ``options``. Without a ``color``, several ranges or ``bands`` keep the bands."""
        given, axes = options.get("range"), options.get("axes")
        auto = [word.lower() for word in as_list(given) if isinstance(word, str)] == ["auto"]
        limits, bands = None if auto else as_range(given), as_bands(options.get("bands"))
        per_band = limits is not None and len(limits) > 1
        _require_agreement(limits, bands, color)
        return cls(
            range=limits,
            auto=auto,
            keeps_bands=color == "bands" or (color is None and (per_band or bands is not None)),
            bands=bands,
            nodata=as_nodata(options.get("nodata")),
            all_frames=bool(options.get("all_frames")),
            axes=None if axes is None else parse_axes(axes),
        )

    def __bool__(self) -> bool:
        return self != NOT_MEASURING

    @property
    def ranged(self) -> bool:
        return self.auto or self.range is not None

    @property
    def units(self) -> Units | None:
        return None if self.range is None else Units(self.range)


NOT_MEASURING = Measuring()


def only_measuring(options: MeasuringOptions, function: str) -> MeasuringOptions:
    """Return a function's ``**options``, or refuse a misspelt one as Python would."""
    if unknown := sorted(set(options) - set(MeasuringOptions.__annotations__)):
        raise TypeError(f"{function}() got an unexpected keyword argument {unknown[0]!r}")
    return options


def require_one_scaling(white_level: float | None, ranged: bool) -> None:
    if white_level is not None and ranged:
        raise OptionError("--white-level and --range both say what is white. Give only --range.")


def as_range(given: Any) -> tuple[Limits, ...] | None:
    if given is None:
        return None
    items = as_list(given)
    if items and all(isinstance(item, numbers.Real) for item in items):
        items = [items]
    parts = [
        part
        for item in items
        for part in (item.strip(" ,").split(",") if isinstance(item, str) else [item])
    ]
    if not 1 <= len(parts) <= MAX_BANDS:
        raise OptionError(f"--range takes 1 to {MAX_BANDS} ranges, not {len(parts)}.")
    return tuple(_limits(part, given) for part in parts)


def _limits(part: Any, given: Any) -> Limits:
    ends = (
        part.replace("\N{MINUS SIGN}", "-").split(":") if isinstance(part, str) else as_list(part)
    )
    try:
        low, high = map(float, ends)
    except (TypeError, ValueError):
        shown = ",".join(map(str, given)) if isinstance(given, (list, tuple)) else given
        raise OptionError(
            f"--range takes auto or LOW:HIGH, as in 270:300.5, or one for each band, as in "
            f"0:3000,0:6000. It cannot read {shown!r}."
        ) from None
    if not (math.isfinite(high - low) and low < high):
        raise OptionError(f"--range needs a finite LOW below a finite HIGH, not {low:g}:{high:g}.")
    return low, high


def as_bands(given: Any) -> tuple[int, ...] | None:
    if given is None:
        return None
    if isinstance(given, str) and re.fullmatch(r"\s*\d+(\s*,\s*\d+)*\s*", given):
        given = [int(number) for number in given.split(",")]
    name = "Each of --bands, which count from 1,"
    bands = tuple(whole_number(name, number, 1) for number in as_list(given))
    if not 1 <= len(bands) <= MAX_BANDS:
        raise OptionError(f"--bands takes 1 to {MAX_BANDS} bands, not {len(bands)}.")
    return bands


def as_nodata(given: Any) -> float | None:
    """NaN and infinities are holes anyway."""
    if given is not None and (isinstance(given, bool) or not isinstance(given, numbers.Real)):
        raise OptionError(f"--nodata must be a number, such as -9999, not {given!r}.")
    return float(given) if given is not None and math.isfinite(given) else None


def _require_agreement(
    limits: tuple[Limits, ...] | None, bands: tuple[int, ...] | None, color: str | None
) -> None:
    ranges = len(limits or ())
    if bands and ranges > 1 and ranges != len(bands):
        raise OptionError(
            f"--range gives {ranges} ranges for the {len(bands)} of --bands. Give one for all, or "
            "one for each, in the same order."
        )
    if color is None or one_of("--color", color, COLORS) == "bands":
        return
    if bands and len(bands) not in (1, 3):
        raise OptionError(
            f"--color {color} needs 1 band as grey or 3 as red, green and blue, and --bands gives "
            f"{len(bands)}. Use --color bands."
        )
    if ranges not in (0, 1, 3 if color == "rgb" else 1):
        raise OptionError(
            f"--color {color} cannot keep {ranges} ranges apart. Give one, or use --color bands."
        )
