"""``Image``, the one class for decoded pixels, and ``Header``, what a file says about them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from srdata.pixels.levels import Array, Storable, Units, store_levels, to_depth, white_of
from srdata.pixels.masks import fill

#: How many of a file's first bands each colour model takes.
CHANNELS = {"grey": 1, "rgb": 3, "cmyk": 4}
_VALUES_IN_A_STRIP = 1 << 18


@dataclass(frozen=True, slots=True)
class Header:
    """What a file says about one frame. ``width`` and ``height`` are those of the upright image."""

    width: int
    height: int
    bands: int
    dtype: np.dtype[Any]
    color: str = "grey"  #: What the first bands are: a key of ``CHANNELS``.
    has_alpha: bool = False  #: Whether the band after the colours is transparency.
    white: int | None = None  #: As the file declares it, or None to go by ``dtype``.
    nodata: float | None = None  #: The value with which the file marks missing pixels.
    inverted: bool = False  #: Zero is white.
    premultiplied: bool = False  #: The colours have been multiplied by alpha.
    profile: bytes | None = None  #: The ICC colour profile.
    #: The format or the tags show that the values are measurements, and not a picture's shades.
    measured: bool = False
    georeferenced: bool = False
    #: The values that the file can hold, where those are fewer than ``dtype`` has.
    storable: Storable | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def deep(self) -> bool:
        """Whether a value needs more than 8 unsigned bits."""
        return self.dtype.itemsize > 1 or self.dtype.kind == "i"

    @property
    def is_plain_picture(self) -> bool:
        """Whether its bands are just grey or RGB and any alpha, as image libraries take them."""
        is_coded = self.color == "cmyk" or self.inverted or self.premultiplied
        return not is_coded and self.bands == CHANNELS[self.color] + self.has_alpha

    @property
    def natural_white(self) -> int:
        """The value of white if the user gives none."""
        return self.white or (1 if self.dtype.kind in "fb" else int(np.iinfo(self.dtype).max))


@dataclass(frozen=True)
class Image:
    """Upright pixels, and what they mean. A photograph is an image whose units are 0:255."""

    data: Array  #: (C, H, W), of any real type. It is often a view, so do not write to it.
    color: str  #: "grey", "y", "rgb" or "bands".
    units: Units  #: The values of ``data`` that are black and white.
    mask: Array | None = None  #: (H, W), true where any band is missing. None if none is.
    alpha: Array | None = None  #: (H, W), from 0 for clear to ``opaque``.
    opaque: float = 255
    nodata: tuple[float, ...] = ()  #: Values of ``data`` that mark holes, as NaN always does.
    #: Measurements keep whatever lies past black and white. A picture is clipped to them.
    measured: bool = False
    header: Header | None = None  #: That of the file which it was read from.
    notes: tuple[str, ...] = ()  #: What was odd about that file, for a warning.
    starts_scene: bool = False  #: It is the frame of a video that follows a cut.

    @classmethod
    def as_stored(cls, data: Array, header: Header, notes: tuple[str, ...] = ()) -> "Image":
        """Return every band of a frame, with none yet taken for a colour or for alpha."""
        units = Units.up_to(header.natural_white)
        return cls(data, "bands", units, measured=header.measured, header=header, notes=notes)

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width."""
        return self.data.shape[1], self.data.shape[2]

    @property
    def deep(self) -> bool:
        """Whether 8 bits cannot hold its levels. They cannot for any data with a ``--range``."""
        return self.data.itemsize > 1 or self.data.dtype.kind == "i" or not self.units.bounded

    def cropped(self, height: int, width: int, top: int = 0, left: int = 0) -> "Image":
        """Return a view of a part, which by default is the top left corner."""
        part = np.s_[..., top : top + height, left : left + width]
        mask, alpha = (a if a is None else a[part] for a in (self.mask, self.alpha))
        return replace(self, data=self.data[part], mask=mask, alpha=alpha)

    def strips(self) -> Iterator[tuple[slice, Array]]:
        """Yield a few rows at a time, so that no step needs a copy of the whole image."""
        bands, height, width = self.data.shape
        step = max(1, _VALUES_IN_A_STRIP // (width * bands))
        for top in range(0, height, step):
            rows = slice(top, top + step)
            yield rows, np.ascontiguousarray(self.data[:, rows])

    def present(self) -> Iterator[Array]:
        """Yield the pixels that are not missing, in pieces (C, N) that are not empty."""
        for rows, strip in self.strips():
            flat = strip.reshape(len(strip), -1)
            if self.mask is not None and self.mask[rows].any():
                flat = flat.compress(~self.mask[rows].reshape(-1), axis=1)
            if flat.size:
                yield flat

    def extremes(self) -> tuple[Array, Array] | None:
        """Return each band's least and greatest value, or None if every pixel is missing."""
        ends = [(piece.min(axis=1), piece.max(axis=1)) for piece in self.present()]
        if not ends:
            return None
        lows, highs = zip(*ends, strict=True)
        return np.min(lows, axis=0), np.max(highs, axis=0)

    def span(self) -> tuple[float, float]:
        """Return the least and the greatest value of all bands, or zeros if all are missing."""
        extremes = self.extremes()
        return (float(extremes[0].min()), float(extremes[1].max())) if extremes else (0, 0)

    def count_outside(self, margin: float) -> Array:
        """Count each band's values that lie past black or white by over ``margin`` of the range."""
        outside = np.zeros(len(self.data), np.int64)
        for piece in self.present():
            levels = self.units.to_levels(piece[:, None], 1)
            outside += np.count_nonzero((levels < -margin) | (levels > 1 + margin), axis=(1, 2))
        return outside

    def to_levels(self, *, exact: bool = False) -> "Image":
        """Return the image with black at 0, white at the top of its type, and its holes filled.

        The type is uint8, or for deep data uint16. With ``exact``, deep data becomes float32 from
        0 to 255 instead, and is neither rounded nor clipped. ``mask`` still marks the holes.
        """
        dtype = np.dtype(np.uint8 if not self.deep else np.float32 if exact else np.uint16)
        white = white_of(dtype)
        units = Units(((0.0, float(white)),), self.units.bounded)
        if (self.data.dtype, self.units) == (dtype, units) and self.mask is None:
            data = self.data  # A photograph is in levels already.
        else:
            data = self._levels(dtype)
        alpha = None if self.alpha is None else to_depth(self.alpha, self.opaque, dtype)
        return replace(self, data=data, units=units, alpha=alpha, opaque=white, nodata=())

    def _levels(self, dtype: np.dtype[Any]) -> Array:
        planes, white = np.empty(self.data.shape, dtype), white_of(dtype)
        for rows, strip in self.strips():
            with np.errstate(over="ignore", invalid="ignore"):  # Holes may hold anything.
                levels = self.units.to_levels(strip, white)
            if self.mask is not None:
                np.copyto(levels, 0, where=self.mask[rows])
            if dtype.kind == "f":
                planes[:, rows] = levels
            else:
                store_levels(levels, white, planes[:, rows])
        if self.mask is not None:
            fill(planes, self.mask)
        return planes

    def flattened(self, *, exact: bool = False) -> "Image":
        """Return ``to_levels``, with any transparency composited on white."""
        image = self.to_levels(exact=exact)
        levels, alpha, white = image.data, image.alpha, white_of(image.data.dtype)
        if alpha is None:
            return image
        out = np.empty_like(levels)
        for top in range(0, len(alpha), 64):
            rows = slice(top, top + 64)
            if out.dtype.kind == "f":
                out[:, rows] = white - (white - levels[:, rows]) * (alpha[rows] / white)
            else:
                ink = (white - levels[:, rows]) * alpha[rows].astype(np.uint32)
                out[:, rows] = white - (ink + white // 2) // white
        return replace(image, data=out, alpha=None)

    @property
    def pixels(self) -> Array:
        """A view of ``data`` as image libraries have it: (H, W) for one band, or (H, W, C)."""
        return self.data[0] if len(self.data) == 1 else np.moveaxis(self.data, 0, 2)


def planes_of(pixels: Array) -> Array:
    """Return a view (C, H, W) of ``pixels`` (H, W) or (H, W, C)."""
    return np.moveaxis(np.atleast_3d(pixels), 2, 0)
