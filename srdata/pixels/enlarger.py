"""A network as the operations see it: a function of arrays, and what it takes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from srdata.errors import SRDataError
from srdata.pixels.color import RGB_PER_Y
from srdata.pixels.levels import Array, to_depth
from srdata.pixels.resample import imresize
from srdata.pixels.tiling import tiles

LARGEST_WHOLE = 1 << 19  # Input pixels. The images of Set5, Set14 and BSD100 are smaller.
_PIECE = 192


@dataclass(frozen=True)
class Enlarger:
    """``run`` maps float32 (C, H, W) in [0, 1] to the same, ``scale`` times as large.

    If ``upsampled``, its input is already at that size. ``halo`` is how many LR pixels around an
    output pixel affect it.
    """

    name: str
    run: Callable[[Array], Array]
    scale: int
    channels: int
    upsampled: bool
    halo: int = 0

    def __call__(self, planes: Array) -> Array:
        """Run on an input from 0 to 255, and return float64 on the same scale."""
        out = self.run(np.ascontiguousarray(planes, np.float32) / np.float32(255))
        ratio = 1 if self.upsampled else self.scale
        expected = (self.channels, planes.shape[1] * ratio, planes.shape[2] * ratio)
        if out.shape != expected:
            raise SRDataError(
                f"{self.name} turned an input of {planes.shape} into {out.shape}, not {expected}. "
                "Wrap it so that it pads its input and crops its output."
            )
        if not np.isfinite(out).all():
            raise SRDataError(f"{self.name} gave NaN or infinite values. Check its weights.")
        return out.astype(np.float64) * 255

    def in_pieces(self, planes: Array, *, rounded: bool = False) -> Array:
        """Run on a large input a piece at a time, if the halo is known. The result is the same."""
        _, height, width = planes.shape
        ratio, halo = (1, self.halo * self.scale) if self.upsampled else (self.scale, self.halo)
        side = _PIECE if halo and height * width > LARGEST_WHOLE else max(height, width)
        shape = self.channels, height * ratio, width * ratio
        out = np.empty(shape, np.uint8 if rounded else np.float64)
        for tile in tiles(height, width, side, halo):
            piece = self(planes[tile.window])[tile.inner(ratio)]
            out[tile.place(ratio)] = to_depth(piece, 255, np.uint8) if rounded else piece
        return out

    def from_small(self, lr: Array) -> Array:
        return self(bicubic(lr, self.scale).clip(0, 255) if self.upsampled else lr)


def bicubic(planes: Array, scale: float) -> Array:
    """Resize (C, H, W) as ``imresize`` does."""
    return np.stack([imresize(plane, scale) for plane in planes])


def with_luma(rgb: Array, old: Array, new: Array) -> Array:
    """Return ``rgb`` (3, H, W) with its Y moved from ``old`` to ``new`` and its chroma kept."""
    return np.asarray(rgb + (new - old) * RGB_PER_Y)
