"""Deciding what each axis of an array is, from ``--axes`` or where there is no doubt."""

from collections.abc import Sequence

from srdata.formats.options import ReadOptions
from srdata.formats.raster import Unreadable

_FEW = 4  # An axis this short is not the side of an image.


def without_ones(shape: Sequence[int]) -> tuple[int, ...]:
    """Return ``shape`` without the axes of one entry, as long as two axes remain."""
    return tuple(shape[at] for at in _real_axes(shape))


def with_ones(shape: Sequence[int], letters: str) -> str:
    """Extend the ``letters`` for ``without_ones(shape)`` to all of ``shape``."""
    named = dict(zip(_real_axes(shape), letters, strict=True))
    return "".join(named.get(at, "Z") for at in range(len(shape)))


def settled_axes(shape: Sequence[int], axes: str | None) -> str | None:
    """Return the axes of a flat array or those that the user gave, and otherwise None."""
    if len(shape) < 2 or min(shape) < 1:
        raise Unreadable(
            f"holds an array of shape {tuple(shape)}, which is not an image. "
            "Save it with rows and columns, or leave it out."
        )
    letters, dims = (axes or "").replace("T", "Z"), len(without_ones(shape))
    if len(letters) == len(shape) > 2:
        return letters
    if dims == 2:
        return with_ones(shape, "YX")
    if len(letters) == dims:
        return with_ones(shape, letters)
    if axes:
        raise Unreadable(
            f"has the shape {tuple(shape)}, which --axes {axes} does not fit. "
            f"Give one letter for each axis: {_choices(dims)}."
        )
    return None


def require_same_slices(axes: str, own: str, options: ReadOptions) -> str:
    """Return ``axes``, unless they were recalled and cut across the file's ``own`` slices."""
    if options.inherited_axes and [a in "YX" for a in axes] != [a in "YX" for a in own]:
        raise Unreadable(
            f"has its rows and columns on other axes than the training data had. Pass --axes {own} "
            f"to take its own slices, or --axes {options.axes} to cut it as the training data was."
        )
    return axes


def array_axes(shape: Sequence[int], options: ReadOptions) -> str:
    """Return the axes of an array that names none."""
    if settled := settled_axes(shape, options.axes):
        return settled
    sizes = without_ones(shape)
    if len(sizes) == 3 and not options.all_frames:
        first, middle, last = sizes
        if last == 3 and min(first, middle) > _FEW:
            return with_ones(shape, "YXC")
        if options.picks_bands and (first <= _FEW) != (last <= _FEW):
            return with_ones(shape, "CYX" if first <= _FEW else "YXC")
    raise ambiguous(shape)


def ambiguous(shape: Sequence[int], choices: str | None = None) -> Unreadable:
    return Unreadable(
        f"has the shape {tuple(shape)}, and does not say which axes are rows (Y), columns (X), "
        f"bands (C) and frames (Z, T). Pass {choices or _choices(len(without_ones(shape)))}."
    )


def _choices(dims: int) -> str:
    if dims == 3:
        return "--axes YXC or CYX for bands, or --axes ZYX or YXZ with --all-frames"
    frames = "T" * (dims - 4) + "Z"
    return f"--axes {frames}YXC, {frames}CYX, T{frames}YX or the like, with --all-frames"


def _real_axes(shape: Sequence[int]) -> list[int]:
    ones = [at for at, size in enumerate(shape) if size == 1]
    dropped = ones[: max(0, len(shape) - 2)]
    return [at for at in range(len(shape)) if at not in dropped]
