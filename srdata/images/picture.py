"""From a raster as stored to the picture that a person would see, or to scaled measurements."""

import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from srdata.images.bands import band_notes
from srdata.images.measuring import Measuring
from srdata.images.raster import CHANNELS, Raster, Unreadable
from srdata.images.scaling import alpha_of, choose_scaling
from srdata.images.values import Values
from srdata.pixels.alignment import grey_of
from srdata.pixels.levels import Array, Units, to_depth, white_of

SEVERAL_FRAMES = (
    "holds several frames; only the first is used. In a TIFF, --all-frames takes every one."
)


@dataclass(frozen=True)
class Picture:
    """Upright ``pixels``, grey (H, W), RGB or bands (H, W, C), with straight ``alpha``.

    They are uint8 or uint16, or exact: float32 from 0 to 255 that is not clipped. ``units`` says
    what their levels stand for, and ``clipped`` how many values lay past its limits. ``holes``
    (H, W) marks the missing pixels, if there are any, which have been filled in.
    ``darkest`` is the least value of deep data, as a share of a white that no range set.
    """

    pixels: Array
    alpha: Array | None = None
    profile: bytes | None = None
    notes: list[str] = field(default_factory=list)
    units: Units | None = None
    holes: Array | None = None
    clipped: int = 0
    darkest: float = 0

    def on_white(self) -> Array:
        """Return the pixels composited on white."""
        if self.alpha is None:
            return self.pixels
        white = white_of(self.pixels.dtype)
        alpha = self.alpha if self.pixels.ndim == 2 else self.alpha[..., None]
        if self.pixels.dtype.kind == "f":
            return np.asarray(white - (white - self.pixels) * (alpha / white), np.float32)
        out = np.empty(self.pixels.shape, self.pixels.dtype)
        for top in range(0, len(out), 64):
            rows = slice(top, top + 64)
            ink = (white - self.pixels[rows]) * alpha[rows].astype(np.uint32)
            out[rows] = white - (ink + white // 2) // white
        return out


def shown(pixels: Array) -> Array:
    """Return a picture's pixels as grey or RGB integers, in which to compare what they show."""
    pixels = pixels if pixels.shape[2:] == (3,) else grey_of(pixels)
    return to_depth(pixels, 255, np.uint16) if pixels.dtype.kind == "f" else pixels


def to_picture(
    raster: Raster, deep: bool, white_level: float | None, measuring: Measuring, exact: bool
) -> Picture:
    """Scale ``raster`` to 8 bits or, if it is ``deep`` or has a range, to 16 or ``exact`` floats.

    Values past a range are counted. Those past black or white are refused.
    """
    as_numbers = measuring.keeps_bands or measuring.bands is not None
    as_inks = raster.model == "cmyk" and not as_numbers
    if as_inks and measuring.ranged:
        raise Unreadable("is CMYK, whose inks have no range. Pass --color bands to keep them.")
    values = Values.of(raster, measuring)
    scaling = choose_scaling(raster, values, deep, white_level, measuring)
    notes = [SEVERAL_FRAMES] * raster.animated + scaling.notes
    dtype: type[np.generic] = np.uint8
    if deep or measuring.ranged:
        dtype = np.float32 if exact and not as_inks else np.uint16
    if as_numbers or measuring.ranged or values.holes is not None or dtype is np.float32:
        planes, clipped = values.as_levels(scaling.units, dtype)
        pixels = np.moveaxis(planes, 0, 2)
    else:
        colours = values.samples[..., : CHANNELS[raster.model]]
        pixels, clipped = to_depth(colours, scaling.units.limits[0][1], dtype), 0
    alpha, profile = None, None if as_numbers or as_inks else raster.profile
    if not as_numbers:
        if raster.inverted and not measuring.ranged:
            pixels = white_of(dtype) - pixels
        alpha = alpha_of(raster, values, scaling.units, dtype)
        if alpha is not None and not alpha.any():
            notes.append("is wholly transparent, so it reads as plain white.")
        if alpha is not None and raster.premultiplied:
            pixels = to_depth(pixels / np.maximum(alpha, 1)[..., None], 1, dtype)
        notes += band_notes(raster, pixels, alpha)
    if as_inks:
        pixels = _cmyk_to_rgb(pixels, raster.profile)
    pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    units, darkest = scaling.units, scaling.darkest
    return Picture(pixels, alpha, profile, notes, units, values.holes, clipped, darkest)


def _cmyk_to_rgb(inks: Array, profile: bytes | None) -> Array:
    white = white_of(inks.dtype)
    if not profile:
        paper = white - inks
        light = np.multiply(paper[..., :3], paper[..., 3:], dtype=f"u{2 * inks.itemsize}")
        return np.asarray((light + white // 2) // white, inks.dtype)
    from PIL import ImageCms

    image = Image.frombytes("CMYK", inks.shape[1::-1], to_depth(inks, white, np.uint8).tobytes())
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        rgb = ImageCms.profileToProfile(
            image, source, ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
    except (ImageCms.PyCMSError, OSError) as error:
        raise Unreadable(
            f"its CMYK profile cannot be used ({error}). Convert it to RGB in an image editor."
        ) from error
    return to_depth(np.asarray(rgb), 255, inks.dtype)
