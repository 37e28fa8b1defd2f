"""Files that hold one array: which of its axes are rows, columns, bands and frames."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from srdata.base.validation import MAX_BANDS
from srdata.errors import Unreadable
from srdata.formats.image_file import Frames, ImageFile
from srdata.formats.limits import require_few_values
from srdata.formats.options import ReadOptions
from srdata.pixels.levels import Array

Key: TypeAlias = tuple[int | slice, ...]
_FEW = 4  # An axis this short is not the side of an image.
_VALUES_WRITTEN_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class Arrangement:
    """``axes`` has a letter for each entry of ``shape``: Y, X, C for bands or Z for frames.

    Several axes of bands, or of frames, count as one in C order. With ``fortran``, the first axis
    varies fastest in the file, and otherwise the last.
    """

    shape: tuple[int, ...]
    axes: str
    fortran: bool = False

    def sizes(self, letter: str) -> tuple[int, ...]:
        return tuple(n for n, axis in zip(self.shape, self.axes, strict=True) if axis == letter)

    @property
    def count(self) -> int:
        """The number of frames."""
        return math.prod(self.sizes("Z"))

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        return self.sizes("Y")[0], self.sizes("X")[0], math.prod(self.sizes("C"))

    @property
    def page_dims(self) -> int:
        """How many axes vary faster in the file than its outer bands and frames."""
        return len((self.axes[::-1] if self.fortran else self.axes).lstrip("ZC"))

    def interleaves(self, dims: int) -> bool:
        """Whether one of the ``dims`` axes that vary fastest runs from frame to frame."""
        axes = list(zip(self.shape, self.axes, strict=True))
        fastest = axes[:dims] if self.fortran else axes[len(axes) - dims :]
        return any(letter == "Z" and size > 1 for size, letter in fastest)

    def key(self, index: int) -> Key:
        """Return what selects a frame from the array."""
        place = iter(np.unravel_index(index, self.sizes("Z")))
        return tuple(int(next(place)) if axis == "Z" else slice(None) for axis in self.axes)

    def as_frame(self, selected: Array) -> Array:
        """Return (H, W, C) from what ``key`` selects."""
        return selected.transpose(self._order()).reshape(self.frame_shape)

    def as_selected(self, frame: Array) -> Array:
        """The inverse of ``as_frame``."""
        split = frame.reshape(*self.frame_shape[:2], *self.sizes("C"))
        return split.transpose(np.argsort(self._order()))

    def resized(self, height: int, width: int, count: int) -> "Arrangement":
        """Return that of larger frames. If they are not all, they lie along the last frame axis."""
        shape = list(self.shape)
        for at, axis in enumerate(self.axes):
            if axis in "YX":
                shape[at] = height if axis == "Y" else width
            elif axis == "Z" and count != self.count:
                shape[at] = count if at == self.axes.rindex("Z") else 1
        return replace(self, shape=tuple(shape))

    def blocks(
        self, frame: Callable[[int], Array], dtype: np.dtype[Any], dims: int = 0
    ) -> Iterator[Array]:
        """Yield the array in the file's order, in blocks of at least its ``dims`` fastest axes.

        Each ``frame`` is asked for once. If the file interleaves them, they are all held.
        """
        order: Any = "F" if self.fortran else "C"
        inside_frames = len((self.axes[::-1] if self.fortran else self.axes).lstrip("Z"))
        if self.interleaves(max(dims, inside_frames)):
            whole = np.empty(self.shape, dtype, order)
            for index in range(self.count):
                whole[self.key(index)] = self.as_selected(frame(index))
            yield whole
            return
        for index in np.arange(self.count).reshape(self.sizes("Z")).ravel(order).tolist():
            yield self.as_selected(frame(index)).astype(dtype, copy=False)

    def write(self, file: BinaryIO, frame: Callable[[int], Array], dtype: np.dtype[Any]) -> None:
        """Write the array's bare values, without a second copy of any frame."""
        for block in self.blocks(frame, dtype):
            pieces: Any = np.nditer(
                block,
                ["external_loop", "buffered"],
                order="F" if self.fortran else "C",
                buffersize=_VALUES_WRITTEN_AT_ONCE,
            )
            for piece in pieces:
                file.write(piece.tobytes())

    def _order(self) -> list[int]:
        letters = self.axes.replace("Z", "")
        return sorted(range(len(letters)), key=lambda at: "YXC".index(letters[at]))


class Volume:
    """Takes frames from an array whose ``page_dims`` fastest axes can only be read together.

    If frames share such pages, the whole array is read once and kept, and they are read-only.
    """

    def __init__(self, arrangement: Arrangement, page_dims: int, options: ReadOptions) -> None:
        self.arrangement, self._is_kept = arrangement, arrangement.interleaves(page_dims)
        self._lock = threading.Lock()
        self._whole: Array | None = None
        bands = arrangement.frame_shape[2]
        if bands > MAX_BANDS:
            raise Unreadable(
                f"has {bands:,} bands in its shape {arrangement.shape}, over the limit of "
                f"{MAX_BANDS}. If they are frames, say so with --axes; otherwise export fewer."
            )
        at_once = arrangement.shape if self._is_kept else arrangement.frame_shape
        require_few_values(at_once, options.max_values)

    def frame(self, index: int, read: Callable[[Key], Array]) -> Array:
        """Return a frame (H, W, C). ``read(key)`` returns ``array[key]`` from the file."""
        key = self.arrangement.key(index)
        if not self._is_kept:
            return self.arrangement.as_frame(read(key))
        with self._lock:
            if self._whole is None:
                self._whole = read(tuple(slice(None) for _ in key))
                self._whole.flags.writeable = False
        return self.arrangement.as_frame(self._whole[key])


class ArrayFile(ImageFile):
    """A file that may arrange its frames as one array. A result keeps the same axes."""

    arrangement: Arrangement | None = None


def require_one_axis_of_frames(file: ImageFile) -> None:
    """Refuse to take both the times and the levels of a stack for the frames of one clip."""
    arrangement = file.arrangement if isinstance(file, ArrayFile) else None
    counts = [str(n) for n in arrangement.sizes("Z") if n > 1] if arrangement else []
    if len(counts) > 1:
        raise Unreadable(
            f"has {'x'.join(counts)} frames, and a clip runs along only one axis. Save each clip "
            "as a file of its own, or take the frames as still images."
        )


def arrangement_for(frames: Frames, suffix: str) -> Arrangement:
    """Return how one array is to hold ``frames``: as their original does, or else as ZYXC."""
    header, count, original = frames.common_header(suffix), len(frames.headers), frames.original
    if isinstance(original, ArrayFile) and original.arrangement:
        return original.arrangement.resized(*header.size, count)
    return frame_by_frame((count,) if count > 1 else (), *header.size, header.bands)


def frame_by_frame(counts: Sequence[int], height: int, width: int, bands: int) -> Arrangement:
    """Return the arrangement with axes of frames first, and with any bands last."""
    frame = (height, width, bands) if bands > 1 else (height, width)
    return Arrangement((*counts, *frame), "Z" * len(counts) + "YXC"[: len(frame)])


def require_real_numbers(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "buif" or dtype.itemsize > 8:
        raise Unreadable(
            f"holds {dtype} data, and only real numbers of up to 64 bits are read. "
            "Save the part that you want, such as the magnitude, as integers or floats."
        )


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
    """Return ``axes``, unless a checkpoint gave them and they cut across the file's own slices."""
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
