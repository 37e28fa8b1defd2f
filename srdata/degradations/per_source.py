"""Blur, noise and JPEG artefacts, drawn for each source."""

import hashlib
import io
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from PIL import Image

from srdata.pixels.levels import Array, to_depth
from srdata.pixels.resample import blur

#: The lowest and highest value that a source may draw.
Span: TypeAlias = tuple[float, float]

SPAN_LIMITS = {"blur": (0, 50), "noise": (0, 255), "jpeg": (1, 100)}


class SourceDraw:
    """One source's draw from ``spans``, which has one for each degradation in use.

    The draw follows from the seed and the source's pixels, so it does not change with the source's
    name, its neighbours, or the machine that builds it.
    """

    def __init__(self, spans: Mapping[str, Span], seed: int, pixels: Array) -> None:
        self.drawn: dict[str, float] = {}
        if not spans:
            return
        digest = hashlib.sha256(f"{seed}:".encode())
        digest.update(np.ascontiguousarray(pixels).data)
        # NumPy promises that RandomState's streams never change; Generator's may.
        self._random = np.random.RandomState(np.frombuffer(digest.digest(), "<u4"))
        for name, share in zip(SPAN_LIMITS, self._random.random_sample(3).tolist(), strict=True):
            if span := spans.get(name):
                low, high = span
                if name == "jpeg":
                    self.drawn[name] = int(low + share * (high - low + 1))
                else:
                    self.drawn[name] = round(low + share * (high - low), 6)

    def before_shrinking(self, hr: Array, white: int) -> Array:
        sigma = self.drawn.get("blur")
        return blur(hr, sigma, white) if sigma else hr

    def after_shrinking(self, lr: Array, white: int) -> Array:
        if sigma := self.drawn.get("noise"):
            lr = (lr + self._random.normal(0, sigma * white / 255, lr.shape)).clip(0, white)
        if quality := self.drawn.get("jpeg"):
            pixels = np.moveaxis(to_depth(lr, white, np.uint8), 0, 2)
            encoded = io.BytesIO()
            image = Image.fromarray(pixels[..., 0] if len(lr) == 1 else pixels)
            image.save(encoded, "JPEG", quality=int(quality))
            decoded = np.atleast_3d(np.asarray(Image.open(encoded)))
            lr = np.moveaxis(decoded, 2, 0) * (white / 255)
        return lr
