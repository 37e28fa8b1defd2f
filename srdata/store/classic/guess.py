"""Working out what another tool's file holds, and asking where that is not plain."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from srdata.base.options import as_list, real_number
from srdata.base.wording import few
from srdata.errors import OptionError, SRDataError
from srdata.pixels.levels import Array, guess_white
from srdata.store.reader import OVERSHOOT, Shape, ValueRange

KNOWN_KEYS = (("lr", "hr"), ("data", "label"))
_ASK_FOR_KEYS = 'Name the input and the label with keys=("lr", "hr"), or --keys lr,hr.'


def choose_keys(path: str, root: Any, keys: Sequence[str] | None) -> tuple[str, str]:
    found = f"Its keys are: {few(list(root), 20) or 'none'}."
    if keys is not None:
        names = as_list(keys)
        if len(names) != 2 or not all(isinstance(name, str) and name for name in names):
            raise OptionError(f"keys must be two names, the input's and the label's, not {keys!r}.")
        if missing := [name for name in names if name not in root]:
            raise SRDataError(f"{path} has no `{missing[0]}`. {found} {_ASK_FOR_KEYS}")
        return names[0], names[1]
    present = [pair for pair in KNOWN_KEYS if set(pair) <= set(root)]
    if len(present) == 1:
        return present[0]
    if present:
        raise SRDataError(f"{path} holds both lr/hr and data/label. {_ASK_FOR_KEYS}")
    raise SRDataError(
        f"{path} is not a dataset of pairs: it has neither lr/hr nor data/label. {found} "
        f"If two of these are pairs: {_ASK_FOR_KEYS}"
    )


def choose_axes(path: str, lr: Shape, hr: Shape) -> str:
    """Return "HW", "CHW" or "HWC" for one pair's stored shapes."""
    if len(lr) == len(hr) == 2:
        options = ["HW"]
    elif len(lr) == len(hr) == 3:
        places = (("CHW", 0), ("HWC", 2))
        options = [axes for axes, at in places if lr[at] == hr[at] and lr[at] in (1, 3)]
    else:
        options = []
    if len(options) == 2:  # Three pixels a side: only squareness can tell.
        options = [axes for axes in options if len(set(as_chw(lr, axes)[1:])) == 1]
    if len(options) != 1 or 0 in lr + hr:
        raise SRDataError(
            f"{path} pairs shape {lr} with {hr}, which are not plainly images of 1 or 3 channels. "
            f"Store them as (H, W). If these are the wrong arrays: {_ASK_FOR_KEYS}"
        )
    return options[0]


def as_chw(shape: Shape, axes: str) -> Shape:
    return {"HW": (1, *shape), "CHW": shape, "HWC": (*shape[2:], *shape[:2])}[axes]


def parse_range(value_range: ValueRange) -> tuple[float, float]:
    ends = [0, value_range] if isinstance(value_range, numbers.Real) else as_list(value_range)
    if len(ends) == 2:
        black, white = (real_number("value_range", end, -1e30, 1e30) for end in ends)
        if black < white:
            return black, white
    raise OptionError(f"value_range must be white or (black, white), not {value_range!r}.")


def choose_range(path: str, lr: Iterable[Array], hr: Iterable[Array]) -> tuple[float, float]:
    """Return (black, white) for samples of a file's inputs and labels."""
    (lr_white, lr_span), (hr_white, hr_span) = _guess(lr), _guess(hr)
    if lr_white is None or lr_white != hr_white:
        raise SRDataError(
            f"{path} has inputs from {lr_span} and labels from {hr_span}, which is not plainly "
            "0-1 or 0-255. Give the value of white, as in value_range=255 or --value-range 255, "
            "or black and white, as in value_range=(-1, 1)."
        )
    return 0.0, lr_white


def _guess(samples: Iterable[Array]) -> tuple[float | None, str]:
    low, high, octets = np.inf, -np.inf, False
    for sample in samples:
        octets = sample.dtype == np.uint8
        finite = sample if np.isfinite(sample).all() else sample[np.isfinite(sample)]
        if finite.size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    white = 255.0 if octets else guess_white(high) if high > 0 else None
    if white and not -OVERSHOOT * white <= low <= high <= (1 + 2 * OVERSHOOT) * white:
        white = None
    return white, f"{low:.4g} to {high:.4g}"
