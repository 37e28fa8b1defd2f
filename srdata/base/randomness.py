"""Random bits as a pure function of seed, epoch and index."""

from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Integers: TypeAlias = NDArray[Any]

# The step between the keys of repeats. No small multiple of it is near zero modulo 2**64, so one
# repeat's key plus an index never meets another's.
_FAR_APART = np.uint64(0xD1342543DE82EF95)
BATCH_DRAWS = 2**15


class Draws(NamedTuple):
    """Which random draw each pair of a batch gets. A field is one number, or one for each pair.

    ``repeat`` tells apart the times that a pair comes within one epoch. ``batch`` is a random
    number below ``BATCH_DRAWS`` that the pairs of a batch share.
    """

    epoch: int | _Integers
    repeat: int | _Integers = 0
    batch: int | _Integers = 0


def mix(values: _Integers) -> _Integers:
    """Scramble uint64 ``values`` with the SplitMix64 finaliser (Steele, Lea and Flood, 2014)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values


@lru_cache(maxsize=16)
def _seed_key(seed: int) -> _Integers:
    return mix(np.array([seed], np.uint64))


def random_bits(seed: int, draws: Draws, indices: _Integers) -> _Integers:
    """Return 63 bits, as int64, for each index."""
    key = mix(_seed_key(seed) + np.asarray(draws.epoch).astype(np.uint64))
    key = key + np.array(draws.repeat, np.uint64, ndmin=1) * _FAR_APART
    return (mix(key + indices.astype(np.uint64)) >> np.uint64(1)).view(np.int64)
