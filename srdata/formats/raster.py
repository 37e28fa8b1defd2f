"""What each format's decoder hands over: samples as they were stored, and what they mean."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from srdata.pixels.levels import Array

#: The most text, profiles and other metadata that is read with one image.
METADATA_BYTES = 64 << 20


class Unreadable(Exception):
    """The cause and the way out, for a file that the caller will name."""


@dataclass(frozen=True)
class Raster:
    """``samples`` is (H, W, C): the channels of ``model``, then alpha if there is any."""

    samples: Array
    model: Literal["grey", "rgb", "cmyk"]
    white: int | None = None  #: As the file declares it, or None to go by the samples' type.
    premultiplied: bool = False
    inverted: bool = False  #: Zero is white.
    orientation: int = 1  #: The EXIF turn that is still to be applied.
    profile: bytes | None = None
    animated: bool = False
    bands: int = 0  #: How many the file holds, where that may be more than ``samples`` has.
    nodata: float | None = None  #: The value with which the file says that it marks holes.
    #: Whether the file marks the band after the colours as alpha. With None, any such band is.
    has_alpha: bool | None = None


@dataclass(frozen=True)
class Opened:
    """An image whose header has been read. ``width`` and ``height`` are upright."""

    width: int
    height: int
    deep: bool  #: More than 8 bits a sample.
    read: Callable[[], Raster]
    unscaled: str | None = None  #: The samples' type, if it is one with no natural white.
    bands: int = 0  #: How many ``read`` will give, or 0 if the header does not tell.


def upright(samples: Array, orientation: int) -> Array:
    """Return a view of ``samples`` (H, W, ...) with an EXIF turn applied."""
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return samples[::down, ::across]


def upright_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    return (height, width) if orientation in (5, 6, 7, 8) else (width, height)


def model_of(samples: Array) -> Literal["grey", "rgb"]:
    return "grey" if samples.shape[2] < 3 else "rgb"
