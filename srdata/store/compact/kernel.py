"""``PatchIndex.find``, the NumPy gather and ``resize``, compiled by the ``fast`` extra's numba.

Nothing here checks bounds: the reader has checked the file's table, and its callers the indices.
numba's cache notices changes to this file alone, so touch it when an imported constant changes.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from srdata.pixels.levels import Array
from srdata.pixels.resize import WEIGHT_BITS
from srdata.store.compact.index import (
    ACROSS,
    ANYWHERE,
    CELLS,
    CROP_MASK,
    FIRST_PINNED,
    FIRST_RANK,
    FIRST_WORD,
    HEIGHT,
    HR_OFFSET,
    LR_OFFSET,
    NONE,
    WIDTH,
    X_SHIFT,
    Y_SHIFT,
)

F = TypeVar("F", bound=Callable[..., Any])

_FLOATS_IN_A_LINE, _FLOATS_AHEAD = 16, 512  # A line of the CPU's cache, and how far to prefetch.

# For any byte x, x * a + x * b equals x / 255 to the last bit, and is much quicker to compute.
_PARTS_OF_A_LEVEL = (257 / 65536, float(np.float32(1 / 255 - 257 / 65536)))


def _compiled(function: F) -> F:
    try:
        return cast(F, numba.njit(function, nogil=True, error_model="numpy", cache=True))
    except RuntimeError:  # There is nowhere to write the cache.
        return cast(F, numba.njit(function, nogil=True, error_model="numpy"))


def forget_cache() -> None:
    """Empty the cache of each function here. numba never replaces one that it cannot read."""
    for function in (_last_at_most, _set_bit, _moved, find, gather, _shrink_rows, shrink):
        cast(Any, function).recompile()


@_compiled
def _last_at_most(values: Array, target: int) -> int:
    low, length = 0, len(values)
    while length > 1:
        half = length >> 1
        low += half * (values[low + half] <= target)
        length -= half
    return low


@_compiled
def _set_bit(words: Array, ranks: Array, rank: int) -> int:
    word = _last_at_most(ranks, rank)
    rank -= ranks[word]
    for bit in range(64):
        rank -= int(np.int64(words[word]) >> bit & 1)
        if rank < 0:
            break
    return 64 * word + bit


@_compiled
def _moved(at: int, last: int, reach: int, bits: int) -> int:
    low = at - reach if at > reach else 0
    high = at + reach if at + reach < last else last
    return low + (bits & CROP_MASK) % (high - low + 1)


def _converter(lanes: int, adjacent: bool) -> Any:
    """Return ``convert(pixels, at, step, out, to)``, which does ``lanes`` values as one vector.

    It is written in LLVM's terms because LLVM leaves loops as short as a patch's row scalar.
    """

    def typed(context: Any, pixels: Any, at: Any, step: Any, out: Any, to: Any) -> Any:
        stored = pixels.dtype.bitwidth

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            def address(array: int, index: Any) -> Any:
                view = context.make_array(signature.args[array])(context, builder, arguments[array])
                return builder.gep(view.data, [index])

            first, step = arguments[1:3]
            raw = ir.VectorType(context.get_data_type(pixels.dtype), lanes)
            floats = ir.VectorType(ir.FloatType(), lanes)
            if adjacent:
                values = builder.load(builder.bitcast(address(0, first), raw.as_pointer()), align=1)
            else:
                values = raw(None)
                for lane in map(first.type, range(lanes)):
                    value = builder.load(address(0, builder.add(first, builder.mul(step, lane))))
                    values = builder.insert_element(values, value, lane)
            if stored < 32:
                values = builder.uitofp(values, floats)
            if stored == 8:
                parts = (builder.fmul(values, floats([part] * lanes)) for part in _PARTS_OF_A_LEVEL)
                values = builder.fadd(*parts)
            for divisor in {8: (), 16: (257.0, 255.0), 32: (255.0,)}[stored]:
                values = builder.fdiv(values, floats([divisor] * lanes))
            target = builder.bitcast(address(3, arguments[4]), floats.as_pointer())
            builder.store(values, target, align=4)

        return numba.void(pixels, numba.int64, numba.int64, out, numba.int64), emit

    return intrinsic(typed)


def _prefetcher(context: Any, pixels: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(pixels)(context, builder, arguments[0]).data
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        builder.call(prefetch, [address, flag(0), flag(3), flag(1)])  # To read, soon, as data.

    return numba.void(pixels, numba.int64), emit


_prefetch = intrinsic(_prefetcher)
_eight, _four = _converter(8, adjacent=True), _converter(4, adjacent=True)
_four_apart, _one = _converter(4, adjacent=False), _converter(1, adjacent=False)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _convert_row(pixels: Array, at: int, across: int, size: int, out: Array, to: int) -> None:
    """Convert a row in vectors. The last overlaps the one before, so no pixel is left over."""
    if across == 1 and size >= 8:
        for column in range(0, size - 8, 8):
            _eight(pixels, at + column, 1, out, to + column)
        _eight(pixels, at + size - 8, 1, out, to + size - 8)
    elif across == 1 and size >= 4:
        _four(pixels, at, 1, out, to)
        _four(pixels, at + size - 4, 1, out, to + size - 4)
    elif size >= 4:
        for column in range(0, size - 4, 4):
            _four_apart(pixels, at + column * across, across, out, to + column)
        _four_apart(pixels, at + (size - 4) * across, across, out, to + size - 4)
    else:
        for column in range(size):
            _one(pixels, at + column * across, across, out, to + column)


@_compiled
def find(
    starts: Array,
    table: Array,
    orientations: Array,
    words: Array,
    ranks: Array,
    walks: Array,
    geometry: Array,
    indices: Array,
    bits: Array,
    crop: bool,
    flips: bool,
) -> Array:
    """Return (N, 2, 6), for the input and the label of each pair.

    The six are the four numbers of ``PatchIndex.walks``, the offset of the patch's top left pixel,
    and the width of its plane.
    """
    stride, patch, half_stride, lr_zoom, hr_zoom, border = geometry[:6]
    found = np.empty((len(indices), 2, 6), np.int64)
    for sample in range(len(indices)):
        plane = _last_at_most(starts, indices[sample])
        height, width = table[plane, HEIGHT], table[plane, WIDTH]
        turn, cell = divmod(indices[sample] - starts[plane], table[plane, CELLS])
        reach, pinned = ANYWHERE, table[plane, FIRST_PINNED]
        if table[plane, FIRST_WORD] != NONE:
            cell = _set_bit(words, ranks, table[plane, FIRST_RANK] + cell)
            cell -= 64 * table[plane, FIRST_WORD]
            stays = pinned != NONE and np.int64(words[pinned + cell // 64]) >> cell % 64 & 1 == 1
            reach = 0 if stays else half_stride
        y, x = cell // table[plane, ACROSS] * stride, cell % table[plane, ACROSS] * stride
        if crop:
            y = _moved(y, height - patch, reach, bits[sample] >> Y_SHIFT)
            x = _moved(x, width - patch, reach, bits[sample] >> X_SHIFT)
        way = bits[sample] & 7 if flips else orientations[turn]
        for label in range(2):
            zoom, margin = (hr_zoom, border) if label else (lr_zoom, 0)
            size, pitch = patch * zoom - 2 * margin, width * zoom
            corner = table[plane, HR_OFFSET if label else LR_OFFSET]
            corner += (y * zoom + margin) * pitch + x * zoom + margin
            found[sample, label, 0] = corner + (walks[way, 0] * pitch + walks[way, 1]) * (size - 1)
            found[sample, label, 1] = height * zoom * pitch
            found[sample, label, 2] = walks[way, 2] * pitch + walks[way, 3]
            found[sample, label, 3] = walks[way, 4] * pitch + walks[way, 5]
            found[sample, label, 4], found[sample, label, 5] = corner, pitch
    return found


@_compiled
def gather(pixels: Array, found: Array, lr: Array, hr: Array) -> None:
    """Copy the patches that ``find`` gave into ``lr`` and ``hr``, as floats from 0 to 1.

    Most of the time would go to waiting for memory. So while it copies a row, it prefetches the
    same row of the next patch, and the output a little further on.
    """
    channels = lr.shape[1]
    for sample in range(len(found)):
        following = sample + (sample + 1 < len(found))
        for label in range(2):
            out = hr if label else lr
            size, down, across = out.shape[3], found[sample, label, 2], found[sample, label, 3]
            to, pitch = sample * channels * size * size, found[following, label, 5]
            for channel in range(channels):
                at = found[sample, label, 0] + channel * found[sample, label, 1]
                later = found[following, label, 4] + channel * found[following, label, 1]
                for _ in range(size):
                    _prefetch(pixels, later)
                    _prefetch(pixels, later + size - 1)
                    for column in range(0, size, _FLOATS_IN_A_LINE):
                        _prefetch(out, to + column + _FLOATS_AHEAD)
                    _convert_row(pixels, at, across, size, out, to)
                    at, later, to = at + down, later + pitch, to + size


@_compiled
def _shrink_rows(plane: Array, positions: Array, weights: Array, transposed: Array) -> None:
    total = np.empty(plane.shape[1], np.int32)
    for output in range(len(positions)):
        total[:] = 1 << WEIGHT_BITS - 1
        for tap in range(positions.shape[1]):
            row, weight = plane[positions[output, tap]], weights[output, tap]
            for column in range(len(total)):
                total[column] += np.int32(weight * np.int32(row[column]))
        for column in range(len(total)):
            transposed[column, output] = min(max(total[column] >> WEIGHT_BITS, 0), 255)


@_compiled
def shrink(planes: Array, positions: Array, weights: Array) -> Array:
    """Return square 8-bit ``planes`` as ``imresize`` shrinks them, given ``integer_taps``."""
    side = len(positions)
    small = np.empty((len(planes), side, side), np.uint8)
    tall = np.empty((planes.shape[2], side), np.uint8)
    for channel in range(len(planes)):
        _shrink_rows(planes[channel], positions, weights, tall)
        _shrink_rows(tall, positions, weights, small[channel])
    return small
