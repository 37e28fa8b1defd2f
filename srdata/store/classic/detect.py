"""Working out the keys, axes and range of another tool's file, or saying how to give them."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from srdata.base.messages import few
from srdata.base.validation import MAX_BANDS, as_list, real_number
from srdata.errors import OptionError, SRDataError
from srdata.pixels.levels import Array, guess_white
from srdata.store.reader import OVERSHOOT, Shape, ValueRange

KNOWN_KEYS = (("lr", "hr"), ("data", "label"))
#: The root attribute in which a file may say where its channels are.
AXES = "axes"
_CHANNELS_AT = {"CHW": 0, "HWC": 2}
_NARROWEST = 5  # An axis with fewer entries holds channels rather than pixels.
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


def choose_axes(path: str, pairs: Sequence[tuple[Shape, Shape]], stated: str | None) -> list[str]:
    """Return "HW", "CHW" or "HWC" for the stored shapes of each pair.

    ``stated`` is the file's own ``axes`` attribute. It decides where the shapes fit both orders.
    """
    inputs = [lr for lr, _ in pairs if len(lr) == 3]
    constant = [axes for axes, at in _CHANNELS_AT.items() if len({lr[at] for lr in inputs}) == 1]
    return [_axes_of(path, lr, hr, stated, constant) for lr, hr in pairs]


def _axes_of(path: str, lr: Shape, hr: Shape, stated: str | None, constant: list[str]) -> str:
    options = [axes for axes in ("HW", *_CHANNELS_AT) if _could_be(axes, lr, hr)]
    if len(lr) == 4 and stated:
        raise SRDataError(
            f"{path} holds clips that were exported for another tool. srdata reads clips only from "
            "the file that prepare built."
        )
    if not options:
        raise SRDataError(
            f"{path} pairs shape {lr} with {hr}, which are not plainly images with the same 1 to "
            f"{MAX_BANDS} channels. Store them as (H, W) or (C, H, W). If these are the wrong "
            f"arrays: {_ASK_FOR_KEYS}"
        )
    # If input and label have one shape, both CHW and HWC may fit. Each sign then narrows the
    # options, unless it would leave none. The strongest sign is first.
    signs: list[Callable[[str], bool]] = [
        lambda axes: min(as_chw(lr, axes)[1:]) >= _NARROWEST,
        lambda axes: stated in (axes, "N" + axes),
        lambda axes: as_chw(lr, axes)[0] in (1, 3),
        lambda axes: axes in constant,
        lambda axes: as_chw(lr, axes)[1] == as_chw(lr, axes)[2],
    ]
    for sign in signs:
        options = list(filter(sign, options)) or options
    if len(options) > 1:
        raise SRDataError(
            f"{path} holds pairs of shape {lr}, whose channels could be first or last. Say which "
            f'in the file: open it with h5py.File(path, "r+"), and set its attrs["{AXES}"] to '
            '"CHW" or "HWC".'
        )
    return options[0]


def _could_be(axes: str, lr: Shape, hr: Shape) -> bool:
    if not len(lr) == len(hr) == len(axes) or 0 in lr + hr:
        return False
    channels = as_chw(lr, axes)[0]
    added, taller, wider = np.sign(np.subtract(as_chw(hr, axes), as_chw(lr, axes)))
    # If only the height or only the width differs, that axis more likely holds the channels.
    return not added and channels <= MAX_BANDS and bool(channels in (1, 3) or taller == wider)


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
    """Return the value of white, or None if it is unclear, and the range of values in words."""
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
