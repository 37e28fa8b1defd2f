"""``PatchIndex.find``, the NumPy gather and ``resize``, compiled by the ``fast`` extra's numba.

Nothing here checks bounds: the reader has checked the file's table, and its callers the indices.
numba's cache notices changes to this file alone, so touch it when an imported constant changes.
"""

from collections.abc import Callable, Sequence
from functools import partial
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

_CACHE_LINE = 64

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


class _Vectors:
    """Writes the code of an intrinsic ``(pixels, at, step, out, to, pitch)``.

    That is in LLVM's terms, because LLVM leaves loops as short as a patch's row scalar.
    """

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self._builder, self._arguments = builder, arguments
        self._data = {
            at: context.make_array(signature.args[at])(context, builder, arguments[at]).data
            for at in (0, 3)
        }
        self._bits = signature.args[0].dtype.bitwidth

    def _address(self, array: int, line: int, kind: Any) -> Any:
        builder, (first, step) = self._builder, self._arguments[array + 1 : array + 3]
        index = builder.add(first, builder.mul(step, first.type(line)))
        return builder.bitcast(builder.gep(self._data[array], [index]), kind.as_pointer())

    def load(self, line: int, lanes: int) -> Any:
        kind = ir.FloatType() if self._bits == 32 else ir.IntType(self._bits)
        return self._builder.load(self._address(0, line, ir.VectorType(kind, lanes)), align=1)

    def chosen(self, first: Any, second: Any, lanes: Sequence[int]) -> Any:
        mask = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
        return self._builder.shuffle_vector(first, second, mask)

    def store(self, line: int, values: Any) -> None:
        """Store them as floats from 0 to 1."""
        builder, lanes = self._builder, values.type.count
        floats = ir.VectorType(ir.FloatType(), lanes)
        if self._bits < 32:
            values = builder.uitofp(values, floats)
        if self._bits == 8:
            parts = (builder.fmul(values, floats([part] * lanes)) for part in _PARTS_OF_A_LEVEL)
            values = builder.fadd(*parts)
        for divisor in {8: (), 16: (257.0, 255.0), 32: (255.0,)}[self._bits]:
            values = builder.fdiv(values, floats([divisor] * lanes))
        builder.store(values, self._address(3, line, floats), align=4)


def _intrinsic(write: Callable[[_Vectors], None]) -> Any:
    def typed(context: Any, pixels: Any, at: Any, step: Any, out: Any, to: Any, pitch: Any) -> Any:
        places = numba.int64, numba.int64
        return numba.void(pixels, *places, out, *places), lambda *given: write(_Vectors(*given))

    return intrinsic(typed)


def _line(lanes: Sequence[int], code: _Vectors) -> None:
    """Convert adjacent values, in the order of ``lanes``."""
    values = code.load(0, len(lanes))
    code.store(0, code.chosen(values, values, lanes))


def _square(side: int, code: _Vectors) -> None:
    """Convert a square, and transpose it. Each round interleaves the two halves of its lines."""
    lines, half = [code.load(line, side) for line in range(side)], side // 2
    mixed = [lane // 2 + lane % 2 * side for lane in range(2 * side)]
    for _ in range(half.bit_length()):
        pairs = zip(lines[:half], lines[half:], strict=True)
        lines = [code.chosen(*pair, mixed[at : at + side]) for pair in pairs for at in (0, side)]
    for line, values in enumerate(lines):
        code.store(line, values)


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


def _copier(lanes: int) -> Any:
    """Return a function that converts the inputs or the labels, of at least ``lanes`` a side.

    The last vector of a row overlaps the one before, so no pixel is left over. Most of the time
    would go to waiting for memory, so each row prefetches the same row of the next patch.

    A transposed patch is written in squares, an order that the CPU does not foresee. So its rows
    also prefetch the output, and each takes its share of the squares, to spread the waiting.
    """
    forwards, backwards = (_intrinsic(partial(_line, range(lanes)[::way])) for way in (1, -1))
    square = _intrinsic(partial(_square, lanes))

    def copy(pixels: Array, found: Array, out: Array) -> None:
        count, channels, size, _ = out.shape
        last, squares = size - lanes, -(-size // lanes)
        for sample in range(count):
            down, across, following = found[sample, 2], found[sample, 3], min(sample + 1, count - 1)
            for channel in range(channels):
                at = found[sample, 0] + channel * found[sample, 1]
                later = found[following, 4] + channel * found[following, 1]
                first, done = (sample * channels + channel) * size * size, 0
                for row in range(size):
                    for column in range(0, size, _CACHE_LINE):
                        _prefetch(pixels, later + column)
                    _prefetch(pixels, later + size - 1)
                    later += found[following, 5]
                    here, to = at + row * down, first + row * size
                    if across == 1:
                        for column in range(0, last, lanes):
                            forwards(pixels, here + column, 0, out, to + column, 0)
                        forwards(pixels, here + last, 0, out, to + last, 0)
                    elif across == -1:
                        for column in range(0, last, lanes):
                            backwards(pixels, here - column - lanes + 1, 0, out, to + column, 0)
                        backwards(pixels, here - size + 1, 0, out, to + last, 0)
                    else:
                        for column in range(0, size, _CACHE_LINE // 4):
                            _prefetch(out, to + lanes * size + column)
                        while done * size < (row + 1) * squares**2:
                            top, left = done // squares * lanes, done % squares * lanes
                            top, left = min(top, last), min(left, last)
                            if down < 0:  # Begin at the square's last row, which is stored first.
                                top += lanes - 1
                            here, to = at + top * down + left * across, first + top * size + left
                            square(pixels, here, across, out, to, down * size)
                            done += 1

    return numba.njit(copy)


_by_sixteen, _by_four, _by_one = map(_copier, (16, 4, 1))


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
) -> tuple[Array, Array]:
    """Return (N, 6) for the inputs, and the same for the labels.

    The six are the four numbers of ``PatchIndex.walks``, the offset of the patch's top left pixel,
    and the width of its plane.
    """
    stride, patch, half_stride, lr_zoom, hr_zoom, border = geometry[:6]
    found = np.empty((2, len(indices), 6), np.int64)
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
            found[label, sample, 0] = corner + (walks[way, 0] * pitch + walks[way, 1]) * (size - 1)
            found[label, sample, 1] = height * zoom * pitch
            found[label, sample, 2] = walks[way, 2] * pitch + walks[way, 3]
            found[label, sample, 3] = walks[way, 4] * pitch + walks[way, 5]
            found[label, sample, 4], found[label, sample, 5] = corner, pitch
    return found[0], found[1]


@_compiled
def gather(pixels: Array, inputs: Array, labels: Array, lr: Array, hr: Array) -> None:
    """Copy the patches that ``find`` gave into ``lr`` and ``hr``, as floats from 0 to 1."""
    for found, out in ((inputs, lr), (labels, hr)):
        if out.shape[3] >= 16:
            _by_sixteen(pixels, found, out)
        elif out.shape[3] >= 4:
            _by_four(pixels, found, out)
        else:
            _by_one(pixels, found, out)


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
