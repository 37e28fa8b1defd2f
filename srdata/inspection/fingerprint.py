"""What an audit keeps of a picture in order to recognise its copies."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from srdata.pixels.grid import orient
from srdata.pixels.levels import Array, to_depth, white_of
from srdata.store.schema import encode, sha256

_THUMBNAIL = 32  # The size at which a perceptual hash looks at a picture.
_UNIT = 32767  # Detail is kept in 16 bits, to halve its memory.
_FREQUENCIES = np.arange(12)
_COSINES = np.cos(np.outer(_FREQUENCIES, np.arange(_THUMBNAIL) + 0.5) * np.pi / _THUMBNAIL)
# Coarse shapes hold most of a photograph's energy, and would otherwise be all that counted.
_WEIGHTS = np.hypot(_FREQUENCIES[:, None], _FREQUENCIES)
_TRIANGLE = np.triu_indices(len(_FREQUENCIES))


@dataclass(frozen=True, slots=True)
class Fingerprint:
    name: str
    size: tuple[int, int]
    digest: str
    detail: Array  #: (30, 30) int16. See ``details``.
    hashes: Array  #: (8 orientations, 64 bits).
    outline: Array  #: A short unit vector that is the same in every orientation.


def fingerprint(name: str, pixels: Array, imagehash: Any) -> Fingerprint:
    digest = sha256([encode(pixels.shape), np.ascontiguousarray(pixels)])
    image = Image.fromarray(to_depth(pixels, white_of(pixels.dtype), np.uint8)).convert("L")
    thumbnail = np.asarray(image.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.LANCZOS))
    views = (Image.fromarray(orient(thumbnail, way).copy()) for way in range(8))
    hashes = np.array([imagehash.phash(view).hash.reshape(-1) for view in views])
    detail = np.rint(_fine_detail(thumbnail) * _UNIT).astype(np.int16)
    return Fingerprint(name, image.size, digest, detail, hashes, _outline(thumbnail))


def details(items: list[Fingerprint]) -> Array:
    """Return each one's fine detail as a unit vector, or zeros if it has next to none."""
    return np.array([item.detail for item in items], np.float32) / _UNIT


def _outline(thumbnail: Array) -> Array:
    # A flip changes only the signs of a cosine transform, and a quarter turn also transposes it.
    strengths = np.abs(_COSINES @ thumbnail @ _COSINES.T) * _WEIGHTS
    outline = (strengths + strengths.T)[_TRIANGLE]
    return np.asarray(outline / max(float(np.linalg.norm(outline)), 1), np.float32)


def _fine_detail(thumbnail: Array) -> Array:
    t = thumbnail.astype(np.float32)
    fine = 4 * t[1:-1, 1:-1] - t[:-2, 1:-1] - t[2:, 1:-1] - t[1:-1, :-2] - t[1:-1, 2:]
    # The root keeps one strong edge, such as a shared frame or horizon, from outweighing the rest.
    fine = np.sign(fine) * np.sqrt(np.maximum(np.abs(fine) - 2, 0))
    fine -= fine.mean(axis=0, keepdims=True)
    fine -= fine.mean(axis=1, keepdims=True)
    length = np.linalg.norm(fine)
    return np.asarray(fine / length if length > 3 else np.zeros_like(fine))
