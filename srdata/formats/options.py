"""``ReadOptions``: all that a user can say about how image files are read."""

import math
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias, TypedDict

from srdata.base.validation import (
    MAX_BANDS,
    as_list,
    one_of,
    real_number,
    whole_number,
)
from srdata.errors import OptionError
from srdata.pixels.levels import Limits, Units

COLORS = ("y", "rgb", "bands")
#: Above the 200-megapixel sensors of phones and the 150 of medium-format cameras.
MAX_PIXELS = 250_000_000
_VALUES_A_PIXEL = 8
_SYNONYMS = str.maketrans("HWSN", "YXCZ")
#: "auto", "each", "LOW:HIGH", a (low, high) pair, or one of the last two for each band.
RangeLike: TypeAlias = str | Sequence[float] | Sequence[str | Sequence[float]]


class ReadKeywords(TypedDict, total=False):
    """The keywords with which ``prepare``, ``audit``, ``evaluate`` and ``upscale`` read images."""

    white_level: float | None
    range: RangeLike | None
    lr_range: RangeLike | None
    variable: str | Sequence[str] | None
    bands: int | str | Sequence[int] | None
    nodata: float | None
    all_frames: bool
    axes: str | None
    max_pixels: int


#: The options that decide pixels. Files and checkpoints record them in their recipe.
RECORDED = tuple(name for name in ReadKeywords.__annotations__ if name != "max_pixels")
#: The recorded options that treat an image as measurements, and not as a picture.
MEASURING = tuple(name for name in RECORDED if name != "white_level")


@dataclass(frozen=True)
class ReadOptions:
    """The ``ReadKeywords`` once they are checked, and what follows from them."""

    white_level: float | None = None
    range: tuple[Limits, ...] | None = None
    lr_range: tuple[Limits, ...] | None = None  #: That of given LR images, if it is not ``range``.
    variable: tuple[str, ...] | None = None
    bands: tuple[int, ...] | None = None
    nodata: float | None = None
    all_frames: bool = False
    axes: str | None = None
    max_pixels: int = field(default=MAX_PIXELS, compare=False)
    #: ``--color bands``: every band is a channel, and none is taken for a colour or for alpha.
    keeps_bands: bool = False
    #: Clips are wanted, so videos count beside pictures, and every frame of a stack is taken.
    clips: bool = field(default=False, compare=False)
    #: ``--range auto`` was given, and the range has yet to be found from the images.
    auto: bool = field(default=False, compare=False)
    #: ``--range each``: every file has a range of its own.
    each: bool = False
    #: ``axes`` comes from a checkpoint, so a file whose own slices disagree with it is refused.
    inherited_axes: bool = field(default=False, compare=False)

    @classmethod
    def parse(cls, keywords: Mapping[str, Any], color: str | None = None) -> "ReadOptions":
        """Check the ``ReadKeywords`` among ``keywords``.

        Without a ``color``, giving ``bands``, several variables or several ranges means "bands".
        """
        given = {name: keywords[name] for name in _CHECKS if keywords.get(name) is not None}
        words = [word.lower() for word in as_list(given.get("range")) if isinstance(word, str)]
        auto, each = words == ["auto"], words == ["each"]
        if auto or each:
            del given["range"]
        checked = {name: _CHECKS[name](value) for name, value in given.items()}
        limits, bands = checked.get("range"), checked.get("bands")
        _require_agreement(limits, bands, color)
        if "white_level" in checked and (auto or each or limits):
            raise OptionError(
                "--white-level and --range both say what is white. Give only --range."
            )
        several = max(len(limits or ()), len(checked.get("variable", ()))) > 1
        names_bands = bands is not None or several
        keeps_bands = color == "bands" or (color is None and names_bands)
        return cls(**checked, keeps_bands=keeps_bands, auto=auto, each=each)

    def recorded(self) -> dict[str, Any]:
        """Return the options that decide pixels, as keywords."""
        keywords = {name: getattr(self, name) for name in RECORDED}
        return keywords | {"range": "each"} if self.each else keywords

    def for_lr(self) -> "ReadOptions":
        """Return the options with which a given LR image is read."""
        return replace(self, range=self.lr_range, lr_range=None) if self.lr_range else self

    @property
    def lr_units(self) -> Units | None:
        """Those of a given LR image, if they are not HR's."""
        return self.for_lr().units if self.lr_range else None

    @property
    def measuring(self) -> bool:
        """Whether any option for scientific images is in use. ``is_measured`` judges one file."""
        return self.ranged or self.keeps_bands or any(is_set(getattr(self, n)) for n in MEASURING)

    @property
    def ranged(self) -> bool:
        return self.auto or self.each or self.range is not None

    @property
    def picks_bands(self) -> bool:
        """Whether bands are taken by number, whatever the file says that they are."""
        return self.keeps_bands or self.bands is not None

    @property
    def units(self) -> Units | None:
        """What black and white stand for, if the user said."""
        if self.white_level:
            return Units.up_to(self.white_level)
        return None if self.range is None else Units(self.range)

    @property
    def max_values(self) -> int:
        """The most values of a stack that may be unpacked into memory at once."""
        return _VALUES_A_PIXEL * self.max_pixels


def is_set(option: object) -> bool:
    return option is not None and option is not False  # A --nodata of 0 is set.


def require_keywords(given: Mapping[str, Any], known: type, function: str) -> None:
    """Refuse a misspelt item of a function's ``**options``, as Python would refuse a keyword."""
    if unknown := sorted(set(given) - set(known.__annotations__)):
        raise TypeError(f"{function}() got an unexpected keyword argument {unknown[0]!r}")


def _as_range(given: Any) -> tuple[Limits, ...]:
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
            f"--range takes auto, each or LOW:HIGH, as in 270:300.5, or one for each band, as in "
            f"0:3000,0:6000. It cannot read {shown!r}."
        ) from None
    if not (math.isfinite(high - low) and low < high):
        raise OptionError(f"--range needs a finite LOW below a finite HIGH, not {low:g}:{high:g}.")
    return low, high


def _as_bands(given: Any) -> tuple[int, ...]:
    if isinstance(given, str) and re.fullmatch(r"\s*\d+(\s*,\s*\d+)*\s*", given):
        given = [int(number) for number in given.split(",")]
    name = "Each of --bands, which count from 1,"
    bands = tuple(whole_number(name, number, 1) for number in as_list(given))
    if not 1 <= len(bands) <= MAX_BANDS:
        raise OptionError(f"--bands takes 1 to {MAX_BANDS} bands, not {len(bands)}.")
    return bands


def _as_variables(given: Any) -> tuple[str, ...]:
    names = tuple(as_list(given))
    if not (0 < len(set(names)) == len(names) and all(isinstance(n, str) for n in names)):
        raise OptionError(f"--variable takes one or more different names, not {given!r}.")
    return names


def _as_nodata(given: Any) -> float | None:
    """NaN and infinities are holes anyway."""
    if isinstance(given, bool) or not isinstance(given, numbers.Real):
        raise OptionError(f"--nodata must be a number, such as -9999, not {given!r}.")
    return float(given) if math.isfinite(given) else None


def _as_axes(text: object) -> str:
    """Return ``--axes`` in the letters Y, X, C, Z and T."""
    axes = text.upper().translate(_SYNONYMS) if isinstance(text, str) else ""
    if not re.fullmatch("[YXCZT]+", axes) or not (
        axes.count("Y") == axes.count("X") == 1 >= axes.count("C")
    ):
        raise OptionError(
            "--axes must have a letter for each axis: Y and X once, C at most once for bands, "
            f"and Z or T for frames, as in YXC or ZCYX, not {text!r}."
        )
    return axes


#: Each takes an option that is set, from a user or from a file, and returns it as a plain value.
_CHECKS: dict[str, Callable[[Any], Any]] = {
    "white_level": partial(real_number, "--white-level", low=1e-9),
    "range": _as_range,
    "lr_range": _as_range,
    "variable": _as_variables,
    "bands": _as_bands,
    "nodata": _as_nodata,
    "all_frames": bool,
    "axes": _as_axes,
    "max_pixels": partial(whole_number, "--max-pixels", low=1),
}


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
