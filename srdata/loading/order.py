"""Randomness as a pure function of seed, epoch and index: shuffles and per-pair draws."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from srdata.pixels.levels import Array

# Up to here a whole permutation is quicker, and takes 32 MB at most.
_LISTED = 1 << 22
_FAR_APART = np.uint64(0xD1342543DE82EF95)  # No small multiple of it is near zero, modulo 2**64.


class Draws(NamedTuple):
    """Which random draw each pair of a batch gets. A field is one number, or one for each pair.

    ``repeat`` tells apart the times that a pair comes within one epoch.
    """

    epoch: int | Array
    repeat: int | Array = 0


def mix(values: Array) -> Array:
    """Scramble uint64 ``values`` with the SplitMix64 finaliser (Steele, Lea and Flood, 2014)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values


@lru_cache(maxsize=16)
def _seed_key(seed: int) -> Array:
    return mix(np.array([seed], np.uint64))


def random_bits(seed: int, draws: Draws, indices: Array) -> Array:
    """Return 63 bits, as int64, for each index."""
    key = mix(_seed_key(seed) + np.asarray(draws.epoch).astype(np.uint64))
    key = key + np.array(draws.repeat, np.uint64, ndmin=1) * _FAR_APART
    return (mix(key + indices.astype(np.uint64)) >> np.uint64(1)).view(np.int64)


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
