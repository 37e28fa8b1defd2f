"""The compiled twin of ``PatchIndex.find`` and the NumPy gather. It needs the ``fast`` extra.

Nothing here checks bounds: the reader has checked the index, and its callers the indices.
numba notices changes to this file alone, so touch it when a constant that it imports changes.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from srdata.levels import Array
from srdata.store.index import (
    ACROSS,
    CELLS,
    CROP_MASK,
    FIRST_RANK,
    FIRST_WORD,
    HEIGHT,
    HR_OFFSET,
    LR_OFFSET,
    WIDTH,
    X_SHIFT,
    Y_SHIFT,
)

F = TypeVar("F", bound=Callable[..., Any])


def _compiled(function: F) -> F:
    try:
        return cast(F, numba.njit(function, nogil=True, error_model="numpy", cache=True))
    except RuntimeError:  # There is nowhere to write the cache.
        return cast(F, numba.njit(function, nogil=True, error_model="numpy"))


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


@_compiled
def _cut(pixels: Array, first: int, height: int, width: int, walk: Array, out: Array) -> None:
    channels, size, _ = out.shape
    first += (walk[0] * width + walk[1]) * (size - 1)
    down, across = walk[2] * width + walk[3], walk[4] * width + walk[5]
    # Unsigned subscripts spare numba its test for negative ones, which stops vectorising.
    for channel in range(channels):
        for row in range(size):
            at = first + channel * height * width + row * down
            if across == 1:
                for column in range(size):
                    out[channel, row, column] = pixels[np.uint64(at + column)]
            else:
                for column in range(size):
                    out[channel, row, column] = pixels[np.uint64(at + column * across)]
    values = out.ravel()
    if pixels.itemsize == 2:
        for place in range(values.size):
            values[place] /= np.float32(257)
    for place in range(values.size):
        values[place] /= np.float32(255)


@_compiled
def gather(
    pixels: Array,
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
    lr: Array,
    hr: Array,
) -> None:
    stride, ratio, border, reach = geometry[0], geometry[1], geometry[2], geometry[3]
    patch = lr.shape[3]
    for sample in range(len(indices)):
        plane = _last_at_most(starts, indices[sample])
        row = table[plane]
        height, width = row[HEIGHT], row[WIDTH]
        turn, cell = divmod(indices[sample] - starts[plane], row[CELLS])
        if len(words):
            cell = _set_bit(words, ranks, row[FIRST_RANK] + cell) - 64 * row[FIRST_WORD]
        y, x = cell // row[ACROSS] * stride, cell % row[ACROSS] * stride
        if crop:
            y = _moved(y, height - patch, reach, bits[sample] >> Y_SHIFT)
            x = _moved(x, width - patch, reach, bits[sample] >> X_SHIFT)
        walk = walks[bits[sample] & 7 if flips else orientations[turn]]
        _cut(pixels, row[LR_OFFSET] + y * width + x, height, width, walk, lr[sample])
        first = row[HR_OFFSET] + (y * ratio + border) * width * ratio + x * ratio + border
        _cut(pixels, first, height * ratio, width * ratio, walk, hr[sample])
