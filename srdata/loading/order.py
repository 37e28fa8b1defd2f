"""Shuffles, as a pure function of seed and epoch."""

from collections.abc import Callable
from functools import partial

import numpy as np

from srdata.base.randomness import Draws, mix, random_bits
from srdata.pixels.levels import Array

# Up to here a whole permutation is quicker, and takes 32 MB at most.
_LISTED = 1 << 22
_ONE = np.uint64(1)


def permutation(length: int, seed: int, epoch: int, stream: int = 0) -> Callable[[Array], Array]:
    """Return a shuffle of ``range(length)``, as a function from positions to indices.

    Each ``stream`` is another shuffle for the same seed and epoch.
    """
    keys = keys_for(seed, epoch, stream)
    if length <= _LISTED:
        return np.random.RandomState(keys.view(np.uint32)).permutation(length).astype(np.int64).take
    return partial(scattered, lengths=length, keys=keys)


def keys_for(seed: int, epoch: int, stream: int) -> Array:
    return random_bits(seed, Draws(epoch, stream), np.arange(-6, 0)).view(np.uint64)


def scattered(positions: Array, lengths: int | Array, keys: Array, salts: int | Array = 0) -> Array:
    """Shuffle without a list. Each position may be in a shuffle of its own length and salt."""
    values = positions.astype(np.uint64)
    lengths, salts = (np.broadcast_to(x, values.shape).astype(np.uint64) for x in (lengths, salts))
    bits = np.frexp(lengths - _ONE)[1].astype(np.uint64)
    values = _scramble(values, bits, keys, salts)
    outside = np.flatnonzero(values >= lengths)
    while len(outside):  # Following a cycle until it comes back in range keeps it one to one.
        values[outside] = _scramble(values[outside], bits[outside], keys, salts[outside])
        outside = outside[values[outside] >= lengths[outside]]
    return values.view(np.int64)


def _scramble(values: Array, bits: Array, keys: Array, salts: Array) -> Array:
    """A Feistel network: one to one on ``bits`` bits, whatever ``mix`` does."""
    low = bits >> _ONE
    high = bits - low
    low_mask, high_mask = (_ONE << low) - _ONE, (_ONE << high) - _ONE
    for key in keys:
        right, left = values & low_mask, values >> low
        left ^= mix(right + key + salts) & high_mask
        values = right << high | left
        low, high, low_mask, high_mask = high, low, high_mask, low_mask
    return values
