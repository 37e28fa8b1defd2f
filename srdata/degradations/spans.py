"""Ranges and the draws from them, for degradations that are stored and for those that are live."""

import hashlib
from typing import TypeAlias

import numpy as np

from srdata.pixels.levels import Array

#: The lowest and highest value that may be drawn.
Span: TypeAlias = tuple[float, float]

SPAN_LIMITS = {"blur": (0, 50), "noise": (0, 255), "jpeg": (1, 100)}


def within(span: Span, share: float, step: int = 0) -> float:
    """Return the value that lies ``share`` of the way along ``span``.

    With a ``step``, it is one of the whole numbers that far apart, each as likely as the next.
    """
    low, high = span
    if step:
        return int(low) + step * int(share * ((high - low) // step + 1))
    return round(low + share * (high - low), 6)


def digest_of(seed: int, pixels: Array) -> bytes:
    """Return randomness that no name, neighbour or machine changes: only the seed and pixels do."""
    digest = hashlib.sha256(f"{seed}:".encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.digest()
