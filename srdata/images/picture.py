"""From a raster as stored to the picture that a person would see."""

import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from srdata.images.bands import band_notes
from srdata.images.raster import Raster, Unreadable
from srdata.pixels.levels import Array, to_depth, white_of

_CHANNELS = {"grey": 1, "rgb": 3, "cmyk": 4}


@dataclass(frozen=True)
class Picture:
    """Upright uint8 or uint16 ``pixels``, grey (H, W) or RGB (H, W, 3), with straight ``alpha``."""

    pixels: Array
    alpha: Array | None = None
    profile: bytes | None = None
    notes: list[str] = field(default_factory=list)

    def on_white(self) -> Array:
        """Return the pixels composited on white."""
        if self.alpha is None:
            return self.pixels
        white = white_of(self.pixels.dtype)
        out = np.empty(self.pixels.shape, self.pixels.dtype)
        for top in range(0, len(out), 64):
            rows = slice(top, top + 64)
            alpha = self.alpha[rows].astype(np.uint32)
            ink = (white - self.pixels[rows]) * (alpha if out.ndim == 2 else alpha[..., None])
            out[rows] = white - (ink + white // 2) // white
        return out


def to_picture(raster: Raster, deep: bool, white_level: float | None) -> Picture:
    """Scale ``raster`` to 8 or, if ``deep``, 16 bits. Values out of range are refused."""
    notes = ["holds several frames; only the first is used."] if raster.animated else []
    samples = _upright(raster.samples, raster.orientation)
    channels = _CHANNELS[raster.model]
    dtype = np.uint16 if deep else np.uint8
    pixels = samples[..., :channels]
    natural = raster.white or (1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max)
    adjustable = deep and raster.white is None
    if natural not in (1, 255, 65535, raster.white) and not white_level:
        raise Unreadable(f"holds {samples.dtype} data, which has no set white. Pass --white-level.")
    white = white_level if adjustable and white_level else natural
    if deep:
        peak = _checked_peak(pixels, white, adjustable)
        if adjustable and not white_level and white == 65535 and 0 < peak < 2**14:
            bits = next(bits for bits in (8, 10, 12, 14) if peak < 2**bits)
            notes.append(
                f"is 16-bit but no value exceeds {2**bits - 1}, so it reads as very dark. "
                f"If it holds {bits}-bit data, pass --white-level {2**bits - 1}."
            )
        if samples.dtype.kind == "f" and 0 < peak <= 1 < white / 4:
            notes.append(f"has no value above 1, so --white-level {white:g} makes it nearly black.")
    pixels = to_depth(pixels, white, dtype)
    if raster.inverted:
        pixels = white_of(dtype) - pixels
    alpha = None
    if samples.shape[2] > channels:
        alpha = samples[..., channels]
        peak = _checked_peak(alpha, max(natural, white), adjustable)
        # Alpha may share the colours' white level or fill its type.
        alpha = to_depth(alpha, white if natural < peak or 1 < peak <= white else natural, dtype)
        if peak == 0:
            notes.append("is wholly transparent, so it reads as plain white.")
        if raster.premultiplied:
            pixels = to_depth(pixels / np.maximum(alpha, 1)[..., None], 1, dtype)
    notes += band_notes(raster, pixels, alpha)
    if raster.model == "cmyk":
        return Picture(_cmyk_to_rgb(pixels, raster.profile), alpha, None, notes)
    return Picture(pixels[..., 0] if channels == 1 else pixels, alpha, raster.profile, notes)


def _upright(samples: Array, orientation: int) -> Array:
    if orientation in (5, 6, 7, 8):
        samples = samples.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return samples[::down, ::across]


def _checked_peak(values: Array, white: float, adjustable: bool) -> float:
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise Unreadable("holds NaN or infinite values. Replace them and save it again.")
    slack = white / 131070  # Half a 16-bit level, for the rounding errors of float data.
    if low < -slack:
        raise Unreadable(
            f"holds negative values (from {low:g} to {high:g}). Shift or clip them to start at 0."
        )
    if high > white + slack:
        way_out = "Pass --white-level with the value of white" if adjustable else "Save it again"
        raise Unreadable(f"holds values up to {high:g}, beyond white at {white:g}. {way_out}.")
    return high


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
