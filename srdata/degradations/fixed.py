"""``--blur``, ``--noise`` and ``--jpeg``: drawn once for each source, and stored in the file.

These do not run as a chain, because files are rebuilt from their seeds with this very arithmetic.
"""

import hashlib
import io
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from PIL import Image

from srdata.errors import OptionError
from srdata.pixels.levels import Array, to_depth
from srdata.pixels.resize import blur

#: The lowest and highest value that may be drawn.
Span: TypeAlias = tuple[float, float]

#: What each may be set to. A source draws its values in this order.
SPAN_LIMITS = {"blur": (0, 50), "noise": (0, 255), "jpeg": (1, 100)}
#: A JPEG is grey or RGB. Every other step takes any number of channels.
JPEG_CHANNELS = (1, 3)


def within(span: Span, share: float, step: int = 0) -> float:
    """Return the value that lies ``share`` of the way along ``span``.

    With a ``step``, it is one of the whole numbers that far apart, each as likely as the next.
    """
    low, high = span
    if step:
        return int(low) + step * int(share * ((high - low) // step + 1))
    return round(low + share * (high - low), 6)


def digest_of(seed: int, pixels: Array) -> bytes:
    """Return a source's own seed, which depends on its pixels and not on its name or position."""
    digest = hashlib.sha256(f"{seed}:".encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.digest()


class SourceDraw:
    """The values that one source draws. ``spans`` has a range for each degradation in use."""

    def __init__(self, spans: Mapping[str, Span], seed: int, pixels: Array) -> None:
        self.drawn: dict[str, float] = {}
        if not spans:
            return
        # NumPy promises that RandomState's streams never change; Generator's may.
        self._random = np.random.RandomState(np.frombuffer(digest_of(seed, pixels), "<u4"))
        for name, share in zip(SPAN_LIMITS, self._random.random_sample(3).tolist(), strict=True):
            if span := spans.get(name):
                self.drawn[name] = within(span, share, step=1 if name == "jpeg" else 0)

    def before_shrinking(self, hr: Array, white: int) -> Array:
        sigma = self.drawn.get("blur")
        return blur(hr, sigma, white) if sigma else hr

    def after_shrinking(self, lr: Array, white: int, clips: bool) -> Array:
        if sigma := self.drawn.get("noise"):
            lr = lr + self._random.normal(0, sigma * white / 255, lr.shape)
            lr = lr.clip(0, white) if clips else lr
        if quality := self.drawn.get("jpeg"):
            require_jpeg_channels(len(lr))
            pixels = np.moveaxis(to_depth(lr, white, np.uint8), 0, 2)
            encoded = io.BytesIO()
            image = Image.fromarray(pixels[..., 0] if len(lr) == 1 else pixels)
            image.save(encoded, "JPEG", quality=int(quality))
            decoded = np.atleast_3d(np.asarray(Image.open(encoded)))
            lr = np.moveaxis(decoded, 2, 0) * (white / 255)
        return lr


def require_jpeg_channels(channels: int) -> None:
    if channels not in JPEG_CHANNELS:
        raise OptionError(
            f"A JPEG holds 1 or 3 channels, not {channels}. Leave out --jpeg, or choose one band "
            "or three, as with --bands 4,3,2."
        )
