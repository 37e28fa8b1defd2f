"""Shuffles, as a pure function of seed and epoch."""

from collections.abc import Callable

import numpy as np

from srdata.base.randomness import Draws, mix, random_bits
from srdata.pixels.levels import Array

# Up to here a whole permutation is quicker, and takes 32 MB at most.
_LISTED = 1 << 22


def permutation(length: int, seed: int, epoch: int, stream: int = 0) -> Callable[[Array], Array]:
    """Return a shuffle of ``range(length)``, as a function from positions to indices.

    Each ``stream`` is another shuffle for the same seed and epoch.
    """
    keys = random_bits(seed, Draws(epoch, stream), np.arange(-6, 0)).view(np.uint64)
    if length <= _LISTED:
        return np.random.RandomState(keys.view(np.uint32)).permutation(length).astype(np.int64).take
    bits = (length - 1).bit_length()

    def scramble(values: Array) -> Array:
        """A Feistel network: one to one on ``bits`` bits, whatever ``mix`` does."""
        low = bits // 2
        for key in keys:
            right, left = values & np.uint64(2**low - 1), values >> np.uint64(low)
            left ^= mix(right + key) & np.uint64(2 ** (bits - low) - 1)
            values = right << np.uint64(bits - low) | left
            low = bits - low
        return values

    def shuffle(positions: Array) -> Array:
        values = scramble(positions.astype(np.uint64))
        outside = np.flatnonzero(values >= length)
        while len(outside):  # Following a cycle until it comes back in range keeps it one to one.
            values[outside] = scramble(values[outside])
            outside = outside[values[outside] >= length]
        return values.view(np.int64)

    return shuffle
