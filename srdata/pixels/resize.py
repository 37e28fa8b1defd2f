"""MATLAB's bicubic ``imresize``.

The kernel is Keys' cubic (IEEE Trans. ASSP 29(6), 1981) with a = -0.5, widened by 1 / scale when
shrinking. Borders are mirrored and the height is resized first.

At a scale p / q the weights repeat every p outputs, so one small banded matrix, multiplied along
the plane by BLAS, does a whole pass. BLAS adds in an order that depends on the CPU. To keep that
from flipping a rounding, ``resize`` holds weights and values to so few bits that every product and
partial sum is exact in float64.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from srdata.base.validation import as_list, real_number, whole_number
from srdata.errors import OptionError
from srdata.pixels.arrays import as_array, channels_come_last, is_tensor
from srdata.pixels.geometry import Size
from srdata.pixels.levels import Array, store_levels, white_of

#: When it enlarges, bicubic draws on this many pixels on each side.
BICUBIC_REACH = 2
WEIGHT_BITS = 21
_WEIGHT_STEP = 2.0**-WEIGHT_BITS
_LONGEST_PERIOD = 100
# Above this many multiply-adds OpenBLAS starts threads, which would compete with ours for cores.
_SERIAL_PRODUCT = 1 << 18
# Larger arrays fall out of the CPU's cache. Smaller ones take more NumPy calls, and threads queue
# for the GIL after every call.
_TILE_VALUES = 1 << 17
_WIDENED_VALUES = 1 << 18


class _BandedMatrix(NamedTuple):
    """Weights (outputs, inputs) that start at input ``first`` and repeat every ``step`` inputs."""

    weights: Array
    transposed: Array
    first: int
    step: int

    def for_bytes(self) -> "_BandedMatrix":
        """Return it in float32, which is twice as quick, if sums of 8-bit values are exact there.

        They are at the scales that are powers of two, whose weights have few bits.
        """
        if (self.weights * 2**15 % 1).any():
            return self
        narrow = self.weights.astype(np.float32)
        return self._replace(weights=narrow, transposed=narrow.T.copy())


def imresize(
    array: ArrayLike, scale: float | None = None, *, size: Sequence[int] | None = None
) -> Any:
    """Resize an image as MATLAB's bicubic ``imresize`` does, which is how papers make LR images.

    Args:
        array: An array (H, W), (H, W, C) or (N, H, W, C), or a tensor (C, H, W) or (N, C, H, W).
        scale: The factor, such as 1 / 3 to shrink. Each side becomes ``ceil(side * scale)``.
        size: In place of ``scale``, the result's (height, width).

    Returns:
        An array or a tensor of the same type. uint8 and uint16 are rounded and clipped after each
        pass. Floats are neither, so they can overshoot their range a little.

    Examples:
        >>> import numpy as np, srdata
        >>> srdata.imresize(np.full((6, 9), 7, np.uint8), 1 / 3).tolist()
        [[7, 7, 7], [7, 7, 7]]
    """
    image, tensor = as_array(array), is_tensor(array)
    target = _target(scale, size)
    shapes = "an array (H, W) or ([N,] H, W, C), or a tensor ([N,] C, H, W)"
    if image.ndim not in (2, 3, 4) or image.size == 0:
        raise OptionError(f"imresize takes {shapes}, not shape {image.shape}.")
    last = image.ndim == 2 or channels_come_last(image.shape[-3:], tensor)
    if image.ndim == 4 and tensor and last is None:
        last = False
    if last is None or not (last or tensor):
        raise OptionError(
            f"imresize takes {shapes}, and this {'tensor' if tensor else 'array'} of {image.shape} "
            "looks the other way round. Move its channels, or resize one channel at a time."
        )
    has_channels_last = last and image.ndim > 2
    planes = np.moveaxis(image, -1, -3) if has_channels_last else image
    out = bicubic(planes.reshape(-1, *planes.shape[-2:]), target)
    out = out.reshape(*planes.shape[:-2], *out.shape[1:])
    out = np.ascontiguousarray(np.moveaxis(out, -3, -1) if has_channels_last else out)
    return out if (last and image.ndim < 4) or not tensor else cast(Any, array).new_tensor(out)


def _target(scale: float | None, size: Sequence[int] | None) -> float | Size:
    if (scale is None) == (size is None):
        raise OptionError("imresize takes either a scale, or size=(height, width).")
    if size is None:
        return real_number("scale", scale, 1e-4, 1e4)
    if len(sides := as_list(size)) != 2:
        raise OptionError(f"size must be (height, width), not {size!r}.")
    height, width = (whole_number("Each side of size", side, 1, 1_000_000) for side in sides)
    return height, width


def bicubic(planes: Array, target: float | Size) -> Array:
    """Resize (C, H, W) as ``imresize`` does: by a factor, or edge to edge to a size."""
    integer = planes.dtype in (np.uint8, np.uint16)
    if not integer and planes.dtype.kind != "f":
        raise OptionError(
            f"imresize takes uint8, uint16 or float pixels, not {planes.dtype}. Use astype."
        )
    (height, width), ratio = planes.shape[1:], None
    if not isinstance(target, tuple):
        ratio = _as_ratio(target)
        target = math.ceil(height * ratio), math.ceil(width * ratio)
    elif target[1] * height < target[0] * width:  # MATLAB takes the side that shrinks more first.
        return bicubic(planes.swapaxes(1, 2), (target[1], target[0])).swapaxes(1, 2)
    if integer:
        return resize(
            planes, ratio, target, white_of(planes.dtype), planes.dtype, round_passes=True
        )
    out = [resize_by_taps(plane, ratio, target, None, False) for plane in planes]
    return np.stack(out).astype(planes.dtype, copy=False)


def resize(
    planes: Array,
    scale: float | Fraction | None,
    shape: Size,
    white: int,
    dtype: DTypeLike,
    *,
    round_passes: bool = False,
) -> Array:
    """Return the top-left ``shape`` of ``planes`` (C, H, W) resized, the same on every CPU.

    With no ``scale``, they are resized edge to edge. ``white`` is 255 or 65535. float64 output is
    left as computed; any other ``dtype`` is stored as ``store_levels`` does. ``round_passes``
    rounds after each pass, as MATLAB does for integers.
    """
    ratios = set(map(Fraction, shape, planes.shape[1:])) if scale is None else {_as_ratio(scale)}
    ratio = ratios.pop() if len(ratios) == 1 else None
    out = np.empty((len(planes), *shape), dtype)
    for plane, target in zip(planes, out, strict=True):
        if ratio and max(ratio.numerator, ratio.denominator) <= _LONGEST_PERIOD:
            matrix = _banded_matrix(ratio, round_passes and plane.dtype == np.uint8)
            _resize_by_matrix(plane, matrix, white, round_passes, target)
        else:
            values = resize_by_taps(plane, ratio, shape, white, round_passes)
            _finish(values, white, round_passes, target)
    return out


@lru_cache(maxsize=512)
def integer_taps(inputs: int, outputs: int) -> tuple[Array, Array]:
    """Return the pixels that ``resize`` reads for each output, and weights of WEIGHT_BITS."""
    positions, weights = _taps(Fraction(outputs, inputs), outputs, exact=True)
    return mirrored(positions, inputs), (weights / _WEIGHT_STEP).astype(np.int32)


def inputs_of(scale: float | Fraction, size: int, outputs: int) -> tuple[Array, Array]:
    """Return the start and the stop of the inputs that ``resize`` weighs for each output."""
    positions, weights = _taps(_as_ratio(scale), outputs, exact=False)
    positions, used = mirrored(positions, size), np.abs(weights) > _WEIGHT_STEP**2
    return np.where(used, positions, size).min(axis=1), np.where(used, positions, 0).max(axis=1) + 1


def gaussian_radius(sigma: float) -> int:
    return math.ceil(4 * sigma)


def blur(planes: Array, sigma: float, white: int) -> Array:
    """Return ``planes`` (C, H, W) under a Gaussian of ``sigma`` pixels, as float64."""
    radius = gaussian_radius(sigma)
    offsets = np.arange(-radius, radius + 1)
    kernel = _exact_weights(np.exp(-0.5 * (offsets[None] / sigma) ** 2))
    size = 16
    weights = np.zeros((size, size + 2 * radius))
    np.put_along_axis(weights, np.arange(size)[:, None] + offsets + radius, kernel, axis=1)
    matrix = _BandedMatrix(weights, weights.T.copy(), -radius, size)
    out = np.empty(planes.shape)
    for plane, target in zip(planes, out, strict=True):
        _resize_by_matrix(plane, matrix, white, False, target)
    return out


@lru_cache(maxsize=256)
def _as_ratio(scale: float | Fraction) -> Fraction:
    """Read 0.333... as 1/3 and 0.9 as 9/10."""
    near = Fraction(scale).limit_denominator(10_000)
    return near if math.isclose(near, scale, rel_tol=1e-12) else Fraction(scale)


def _taps(ratio: Fraction, outputs: int, exact: bool) -> tuple[Array, Array]:
    """Return the input positions and the weights (outputs, taps) of the first ``outputs``."""
    scale = float(ratio)
    squeeze = min(scale, 1.0)
    centres = (np.arange(outputs)[:, None] + 0.5) / scale - 0.5
    positions = np.floor(centres - 2 / squeeze) + 1 + np.arange(math.ceil(4 / squeeze))
    weights = cubic(np.abs(centres - positions) * squeeze)
    weights = _exact_weights(weights) if exact else weights / weights.sum(axis=1, keepdims=True)
    return positions.astype(np.int64), weights


def cubic(x: Array, a: float = -0.5) -> Array:
    """Return Keys' kernel at the distances ``x``."""
    inner = ((a + 2) * x - (a + 3)) * x * x + 1
    outer = ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return np.where(x <= 1, inner, np.where(x < 2, outer, 0))


def _exact_weights(weights: Array) -> Array:
    """Make each row multiples of ``_WEIGHT_STEP`` that add up to exactly 1."""
    running = np.cumsum(weights, axis=1)
    steps = np.rint(running / running[:, -1:] / _WEIGHT_STEP)
    return np.asarray(np.diff(steps, axis=1, prepend=0) * _WEIGHT_STEP)


@lru_cache(maxsize=64)
def _banded_matrix(ratio: Fraction, for_bytes: bool) -> _BandedMatrix:
    periods = math.ceil((8 if ratio < 1 else 24) / ratio.numerator)
    positions, taps = _taps(ratio, periods * ratio.numerator, exact=True)
    first = int(positions.min())
    weights = np.zeros((len(taps), int(positions.max()) - first + 1))
    np.put_along_axis(weights, positions - first, taps, axis=1)
    matrix = _BandedMatrix(weights, weights.T.copy(), first, periods * ratio.denominator)
    return matrix.for_bytes() if for_bytes else matrix


def mirrored(positions: Array, size: int | Array) -> Array:
    """Fold ``positions`` into a side of ``size``, whose edge pixels are repeated."""
    folded = positions % (2 * size)
    return np.where(folded < size, folded, 2 * size - 1 - folded)


def _limit_bits(values: Array, white: int) -> None:
    """Round in place to 29 bits of ``white``, so that sums of products are exact in float64.

    Of its 53 bits, the weights take 21, which leaves 3 for overshoot. Adding and then subtracting a
    large number does the rounding.
    """
    shift = 1.5 * 2.0**52 * (white + 1) * 2.0**-29
    values += shift
    values -= shift


def _round(values: Array, white: int) -> None:
    values += 0.5
    np.floor(values.clip(0, white, out=values), out=values)


def _finish(values: Array, white: int, round_passes: bool, out: Array) -> None:
    if round_passes:
        _round(values, white)
    if out.dtype == np.float64:
        out[...] = values
    else:
        store_levels(values, white, out)


def resize_by_taps(
    plane: Array,
    ratio: Fraction | None,
    shape: tuple[int, int],
    white: int | None,
    round_passes: bool,
) -> Array:
    """Resize one tap at a time.

    With no ``ratio``, each side has its own. With no ``white``, no weight or value loses any bits.
    """
    values = plane.astype(np.float64)
    for outputs in shape:
        if white is not None:
            _limit_bits(values, white)
        positions, weights = _taps(
            ratio or Fraction(outputs, len(values)), outputs, exact=white is not None
        )
        total = np.zeros((outputs, values.shape[1]))
        for rows, weight in zip(mirrored(positions, len(values)).T, weights.T, strict=True):
            total += values[rows] * weight[:, None]
        if white is not None and round_passes:
            _round(total, white)
        values = np.ascontiguousarray(total.T)
    return values


def _padded(plane: Array, before: int, height: int, width: int) -> Array:
    """Return (height, width) of ``plane`` mirrored outwards, from ``before`` above and left."""
    rows, columns = min(plane.shape[0], height - before), min(plane.shape[1], width - before)
    below, right = height - before - rows, width - before - columns
    if max(before, below) > rows or max(before, right) > columns:
        return np.pad(plane[:rows, :columns], ((before, below), (before, right)), "symmetric")
    out = np.empty((height, width), plane.dtype)  # The same, without np.pad's fixed cost.
    bottom, edge = before + rows, before + columns
    middle = out[before:bottom]
    middle[:, before:edge] = plane[:rows, :columns]
    middle[:, :before] = plane[:rows, :before][:, ::-1]
    middle[:, edge:] = plane[:rows, columns - right : columns][:, ::-1]
    out[:before] = middle[:before][::-1]
    out[bottom:] = middle[rows - below :][::-1]
    return out


def _resize_by_matrix(
    plane: Array, matrix: _BandedMatrix, white: int, round_passes: bool, out: Array
) -> None:
    size, span = matrix.weights.shape
    step, overlap = matrix.step, span - matrix.step
    down, across = -(-out.shape[0] // size), -(-out.shape[1] // size)
    padded = _padded(plane, -matrix.first, down * step + overlap, across * step + overlap)
    blocks = max(1, _TILE_VALUES // (size * max(size, step)))
    tile_across = min(across, blocks, max(1, _WIDENED_VALUES // step**2))
    tile_down = max(1, min(blocks // tile_across, _longest_product(matrix) // size))
    for i in range(0, down, tile_down):
        for j in range(0, across, tile_across):
            m, n = min(tile_down, down - i), min(tile_across, across - j)
            tile = padded[i * step : (i + m) * step + overlap, j * step : (j + n) * step + overlap]
            tall = _pass_down(tile, matrix, white)
            if round_passes:
                _round(tall, white)
            elif plane.dtype != np.uint8:
                _limit_bits(tall, white)
            target = out[i * size : (i + m) * size, j * size : (j + n) * size]
            values = _pass_across(tall, matrix, n)[: target.shape[0], : target.shape[1]]
            _finish(values, white, round_passes, target)


def _longest_product(matrix: _BandedMatrix) -> int:
    """Return the most lines that one product may take, for BLAS to stay on one thread."""
    return max(len(matrix.weights), _SERIAL_PRODUCT // matrix.weights.size)


def _pass_down(tile: Array, matrix: _BandedMatrix, white: int) -> Array:
    """Resize the height of ``tile``, which holds a whole number of the matrix's steps.

    Rows are widened to floats a group at a time. Each group is one call, in which BLAS takes the
    width in pieces. The result may have a few spare columns, to make the pieces equal.
    """
    (size, span), (height, width) = matrix.weights.shape, tile.shape
    steps = (height - span) // matrix.step + 1
    pieces = -(-width // _longest_product(matrix))
    piece = -(-width // pieces)
    group = min(steps, max(1, _WIDENED_VALUES // (matrix.step * width)))
    values = np.empty(((group - 1) * matrix.step + span, pieces * piece), matrix.weights.dtype)
    values[:, width:] = 0
    pitch, item = values.strides
    strides = (matrix.step * pitch, piece * item, pitch, item)
    windows = np.ndarray((group, pieces, span, piece), values.dtype, values, 0, strides)
    tall = np.empty((steps, size, pieces, piece), values.dtype)
    for first in range(0, steps, group):
        rows = tile[first * matrix.step :][: len(values)]
        values[: len(rows), :width] = rows
        if tile.dtype.kind == "f":
            _limit_bits(values[: len(rows)], white)
        target = tall[first : first + group].transpose(0, 2, 1, 3)
        np.matmul(matrix.weights, windows[: len(target)], out=target)
    return tall.reshape(steps * size, -1)


def _pass_across(tall: Array, matrix: _BandedMatrix, steps: int) -> Array:
    """Resize the first ``steps`` of the matrix's steps along each row of ``tall``."""
    size, span = matrix.weights.shape
    strides = (matrix.step * tall.itemsize, tall.strides[0], tall.itemsize)
    windows = np.ndarray((steps, len(tall), span), tall.dtype, tall, 0, strides)
    done = np.empty((len(tall), steps, size), tall.dtype)
    np.matmul(windows, matrix.transposed, out=done.transpose(1, 0, 2))
    return done.reshape(len(tall), -1)
