"""A network as the operations see it: a function of arrays, what it takes, and how it is run."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from srdata.base.validation import whole_number
from srdata.errors import OptionError, SRDataError
from srdata.pixels.color import RGB_PER_Y
from srdata.pixels.levels import Array, Units, to_depth
from srdata.pixels.resize import imresize
from srdata.pixels.tiling import tiles

LARGEST_WHOLE = 1 << 19  # Input pixels. The images of Set5, Set14 and BSD100 are smaller.
OVERLAP = 16
_PIECE = 192
_MOST_PADDING = 4096


@dataclass(frozen=True)
class Running:
    """The user's choices of how a network is run.

    ``pad_to`` mirrors the network's input at its right and bottom, up to a multiple of that.
    ``tile`` is the side of a tile in LR pixels, or 0 for none. The network also sees
    ``tile_overlap`` pixels on each side of it, whose output is dropped. ``self_ensemble`` averages
    the results for the eight flips and quarter turns, and ``half`` computes in 16 bits.
    """

    pad_to: int | None = None
    tile: int | None = None
    tile_overlap: int | None = None
    self_ensemble: bool = False
    half: bool = False

    def __post_init__(self) -> None:
        if self.pad_to is not None:
            whole_number("--pad-to", self.pad_to, 1, _MOST_PADDING)
        if self.tile is not None:
            whole_number("--tile", self.tile, 0)
        if self.tile_overlap is not None:
            whole_number("--tile-overlap", self.tile_overlap, 0)
            if not self.tile:
                raise OptionError("--tile-overlap needs tiles. Give their side, as in --tile 256.")
        for flag, value in (("--self-ensemble", self.self_ensemble), ("--half", self.half)):
            if not isinstance(value, (bool, np.bool_)):
                raise OptionError(f"{flag} must be True or False, not {value!r}.")

    def __bool__(self) -> bool:
        return self != Running()

    @property
    def overlap(self) -> int:
        return OVERLAP if self.tile_overlap is None else self.tile_overlap

    def in_words(self) -> list[str]:
        """Return a phrase for each choice that was made, to follow the word "with"."""
        phrases = {
            f"padding to a multiple of {self.pad_to}": self.pad_to is not None,
            f"tiles of {self.tile} with an overlap of {self.overlap}": bool(self.tile),
            "no tiles": self.tile == 0,
            "self-ensemble": self.self_ensemble,
            "half precision": self.half,
        }
        return [phrase for phrase, chosen in phrases.items() if chosen]


PLAINLY = Running()


@dataclass(frozen=True)
class Enlarger:
    """``run`` maps float32 (C, H, W) in [0, 1] to the same, ``scale`` times as large.

    If ``upsampled``, its input is already at that size. ``halo`` is how many LR pixels around an
    output pixel affect it, or 0 if that is unknown. ``units`` is what 0 and 1 stood for in
    training, if that is recorded.
    """

    name: str
    run: Callable[[Array], Array]
    scale: int
    channels: int
    upsampled: bool
    halo: int = 0
    running: Running = PLAINLY
    units: Units | None = None

    def __call__(self, planes: Array) -> Array:
        """Run on all of an input from 0 to 255, and return float64 on the same scale."""
        total = self._padded(planes)
        if not self.running.self_ensemble:
            return total
        total += self._padded(planes[..., ::-1])[..., ::-1]
        for turns in (1, 2, 3):
            turned = np.rot90(planes, turns, (1, 2))
            both = self._padded(turned) + self._padded(turned[..., ::-1])[..., ::-1]
            total += np.rot90(both, -turns, (1, 2))
        return total / 8

    def in_pieces(self, planes: Array, *, rounded: bool = False) -> Array:
        """Run in the tiles that ``running`` asks for.

        Failing that, a large input is cut up if the halo is known, since the result is the same.
        """
        _, height, width = planes.shape
        ratio, per_lr_pixel = self._ratio, self.scale // self._ratio
        if self.running.tile:
            side, halo = self.running.tile * per_lr_pixel, self.running.overlap * per_lr_pixel
        elif self.running.tile is None and self.halo and height * width > LARGEST_WHOLE:
            side, halo = _PIECE, self.halo * per_lr_pixel
        else:
            side, halo = max(height, width), 0
        shape = self.channels, height * ratio, width * ratio
        out = np.empty(shape, np.uint8 if rounded else np.float64)
        for tile in tiles(height, width, side, halo):
            piece = self(planes[tile.window])[tile.inner(ratio)]
            out[tile.place(ratio)] = to_depth(piece, 255, np.uint8) if rounded else piece
        return out

    def from_small(self, lr: Array) -> Array:
        return self(bicubic(lr, self.scale).clip(0, 255) if self.upsampled else lr)

    @property
    def _ratio(self) -> int:
        return 1 if self.upsampled else self.scale

    def _padded(self, planes: Array) -> Array:
        _, height, width = planes.shape
        if multiple := self.running.pad_to:
            more = (0, 0), (0, -height % multiple), (0, -width % multiple)
            planes = np.pad(planes, more, "reflect")
        return self._checked(planes)[:, : height * self._ratio, : width * self._ratio]

    def _checked(self, planes: Array) -> Array:
        out = self.run(np.ascontiguousarray(planes, np.float32) / np.float32(255))
        expected = (self.channels, planes.shape[1] * self._ratio, planes.shape[2] * self._ratio)
        if out.shape != expected:
            raise SRDataError(
                f"{self.name} turned an input of {planes.shape} into {out.shape}, not {expected}. "
                "Give --pad-to N, or wrap it so that it pads its input and crops its output."
            )
        if not np.isfinite(out).all():
            way_out = "Leave out --half" if self.running.half else "Check its weights"
            raise SRDataError(f"{self.name} gave NaN or infinite values. {way_out}.")
        return out.astype(np.float64) * 255


def bicubic(planes: Array, scale: float) -> Array:
    """Resize (C, H, W) as ``imresize`` does."""
    return np.stack([imresize(plane, scale) for plane in planes])


def with_luma(rgb: Array, old: Array, new: Array) -> Array:
    """Return ``rgb`` (3, H, W) with its Y moved from ``old`` to ``new`` and its chroma kept."""
    return np.asarray(rgb + (new - old) * RGB_PER_Y)
