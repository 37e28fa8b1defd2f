"""From samples as stored to the picture that a person would see, or to scaled measurements."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from srdata.base.messages import count
from srdata.formats.options import ReadOptions
from srdata.formats.raster import CHANNELS, Raster, Unreadable, upright
from srdata.pixels.alignment import grey_of
from srdata.pixels.levels import Array, Units, exactly, store_levels, to_depth, white_of
from srdata.pixels.masks import fill

_VALUES_IN_A_STRIP = 1 << 18
_USUAL_MARKS = (-99999, -32768, -32767, -9999, -9999.9, -999, -999.9, -999.99, -(2**31), 1 - 2**31)
_HUGE = 1e19  # Climate models use 1e20, netCDF 9.97e36, and GIS programs the largest float.
_LEAST_SHARE = 1e-3  # Of the pixels. Fewer may be hot pixels or stars that saturate.
GIVE_A_RANGE = "Pass --range auto, or --range LOW:HIGH with the values of black and white"
DOUBTFUL_ALPHA = "is taken for transparency, but looks like a picture of its own"
_NAMES = {"grey": "grey", "rgb": "red, green and blue", "cmyk": "CMYK"}
_ROWS = 48  # Enough to judge by, at a cost that does not grow with the height.
SEVERAL_FRAMES = (
    "holds several frames; only the first is used. In a TIFF, --all-frames takes every one."
)


@dataclass(frozen=True)
class Values:
    """``samples`` (H, W, C) are upright, and ``chosen`` are places on their last axis.

    ``holes`` (H, W) is true where any chosen band is missing, or is None if none is.
    """

    samples: Array
    chosen: list[int]
    holes: Array | None = None

    @classmethod
    def of(cls, raster: Raster, measuring: ReadOptions) -> "Values":
        samples = upright(raster.samples, raster.orientation)
        held = samples.shape[2] if measuring.keeps_bands else CHANNELS[raster.model]
        whole = cls(samples, chosen_bands(samples.shape[2] if measuring.bands else held, measuring))
        marks = marks_in(samples.dtype, raster.nodata, measuring.nodata)
        if not marks and samples.dtype.kind != "f":
            return whole
        holes = np.empty(samples.shape[:2], bool)
        for rows, strip in whole.strips():
            holes[rows] = is_missing(strip, marks).any(axis=0)
        return replace(whole, holes=holes) if holes.any() else whole

    def strips(self) -> Iterator[tuple[slice, Array]]:
        """Yield a few rows at a time, as fresh arrays (C, rows, W)."""
        height, width, _ = self.samples.shape
        step = max(1, _VALUES_IN_A_STRIP // (width * len(self.chosen)))
        for top in range(0, height, step):
            rows = slice(top, top + step)
            yield rows, np.stack([self.samples[rows, :, band] for band in self.chosen])

    def present(self) -> Iterator[Array]:
        """Yield the pixels that are not missing, in pieces (C, N) that are not empty."""
        for rows, strip in self.strips():
            flat = strip.reshape(len(strip), -1)
            if self.holes is not None and self.holes[rows].any():
                flat = flat.compress(~self.holes[rows].reshape(-1), axis=1)
            if flat.size:
                yield flat

    def extremes(self) -> tuple[Array, Array] | None:
        """Return each band's least and greatest value, or None if every pixel is missing."""
        ends = [(piece.min(axis=1), piece.max(axis=1)) for piece in self.present()]
        if not ends:
            return None
        lows, highs = zip(*ends, strict=True)
        return np.min(lows, axis=0), np.max(highs, axis=0)

    def as_levels(self, units: Units, dtype: type[np.generic]) -> tuple[Array, int]:
        """Return planes (C, H, W) with the holes filled, and how many values lie past ``units``.

        Integers are clipped and rounded. Floats run from 0 to 255, and are neither.
        """
        planes = np.empty((len(self.chosen), *self.samples.shape[:2]), dtype)
        white, outside = white_of(dtype), 0
        for rows, strip in self.strips():
            with np.errstate(over="ignore", invalid="ignore"):  # Holes may hold anything.
                levels = units.to_levels(strip, white)
            if self.holes is not None:
                np.copyto(levels, 0, where=self.holes[rows])
            slack = white / 131070  # Half a 16-bit level, for the rounding errors of float data.
            outside += int(np.count_nonzero((levels < -slack) | (levels > white + slack)))
            if planes.dtype.kind == "f":
                planes[:, rows] = levels
            else:
                store_levels(levels, white, planes[:, rows])
        if self.holes is not None:
            fill(planes, self.holes)
        return planes, outside


def chosen_bands(held: int, measuring: ReadOptions) -> list[int]:
    """Return the places of the bands to use, of the ``held`` that there are."""
    if measuring.bands and max(measuring.bands) > held:
        raise Unreadable(
            f"has {count(held, 'band')}, so --bands cannot take band {max(measuring.bands)}. "
            "They count from 1."
        )
    chosen = [band - 1 for band in measuring.bands] if measuring.bands else list(range(held))
    if measuring.range and len(measuring.range) not in (1, len(chosen)):
        raise Unreadable(
            f"gives {count(len(chosen), 'band')}, but the range is for {len(measuring.range)}. "
            "Give one --range for each band, or choose bands with --bands."
        )
    return chosen


def marks_in(dtype: np.dtype[np.generic], *marks: float | None) -> list[Array]:
    """Return the no-data values that an array of ``dtype`` can hold, in that type."""
    finite = [mark for mark in marks if mark is not None and np.isfinite(mark)]
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return [np.array(mark).astype(dtype) for mark in finite]
    if dtype.kind == "b":
        return [np.array(mark, dtype) for mark in finite if mark in (0, 1)]
    limits = np.iinfo(dtype.name)
    whole = (int(mark) for mark in finite if mark % 1 == 0)
    return [np.array(mark, dtype) for mark in whole if limits.min <= mark <= limits.max]


def is_missing(values: Array, marks: list[Array]) -> Array:
    """Return which ``values`` are NaN, infinite or one of ``marks_in`` their type."""
    missing: Array = ~np.isfinite(values)
    for mark in marks:
        missing |= values == mark
    return missing


def stray_notes(values: Values, units: Units | None) -> list[str]:
    """Look at each band's least and greatest value, where it lies outside ``units``.

    A usual mark of holes is refused if it stands apart from the rest. Any other value gets a note
    if many pixels have it, and it lies further from the rest than they spread.
    """
    extremes = values.extremes()
    if extremes is None:
        return []
    ends = np.stack(extremes, axis=1)  # (C, 2)
    doubtful = np.ones(ends.shape, bool)
    if units is not None:
        limits = np.array(units.limits)
        doubtful = (ends < limits[:, :1]) | (ends > limits[:, 1:])
    notes = [_judge(values, ends[:, side], doubtful[:, side]) for side in (0, 1)]
    return list(dict.fromkeys(filter(None, notes)))


def _judge(values: Values, ends: Array, doubtful: Array) -> str | None:
    if not doubtful.any():
        return None
    shares, lows, highs = _without(values, ends)
    for band in np.flatnonzero(doubtful):
        end, low, high = float(ends[band]), float(lows[band]), float(highs[band])
        gap, spread, word = max(low - end, end - high), high - low, exactly(ends[band])
        usual = abs(end) >= _HUGE or np.float32(end) in np.array(_USUAL_MARKS, np.float32)
        if usual and (shares[band] == 1 or gap > max(spread / 20, 10)):
            raise Unreadable(
                f"holds {word}, far from any other value. If that marks missing pixels, pass "
                f"--nodata {word}. If it is a measurement, give a --range that includes it."
            )
        if 0 < spread < gap and shares[band] >= _LEAST_SHARE:
            return (
                f"has many pixels of exactly {word}, far from any other value. If they are "
                f"missing, pass --nodata {word}."
            )
    return None


def _without(values: Values, ends: Array) -> tuple[Array, Array, Array]:
    """Return each band's share of pixels that equal its end, and the extremes of the others."""
    hits, total = np.zeros(len(ends)), 0
    lows, highs = np.full(len(ends), np.inf), np.full(len(ends), -np.inf)
    for piece in values.present():
        same = piece == ends[:, None]
        hits, total = hits + np.count_nonzero(same, axis=1), total + piece.shape[1]
        lows = np.minimum(lows, np.where(same, np.inf, piece).min(axis=1))
        highs = np.maximum(highs, np.where(same, -np.inf, piece).max(axis=1))
    return hits / total, lows, highs


class Scaling(NamedTuple):
    """``darkest`` is as in ``Picture``."""

    units: Units
    notes: list[str]
    darkest: float = 0


def choose_scaling(
    raster: Raster, values: Values, deep: bool, white_level: float | None, measuring: ReadOptions
) -> Scaling:
    if measuring.units:
        return Scaling(measuring.units, stray_notes(values, measuring.units))
    if measuring.auto:
        return Scaling(_own_range(values), [])
    natural, adjustable = _natural_white(raster), deep and raster.white is None
    if natural not in (1, 255, 65535, raster.white) and not white_level:
        raise Unreadable(no_set_white(raster.samples.dtype.name))
    white = white_level if adjustable and white_level else natural
    if not deep:
        return Scaling(Units.up_to(white), [])
    low, peak = _checked_extremes(values, white, adjustable)
    notes = []
    if adjustable and not white_level and white == 65535 and 0 < peak < 2**14:
        bits = next(bits for bits in (8, 10, 12, 14) if peak < 2**bits)
        notes.append(
            f"is 16-bit but no value exceeds {2**bits - 1}, so it reads as very dark. "
            f"If it holds {bits}-bit data, pass --white-level {2**bits - 1}, or else --range auto."
        )
    if raster.samples.dtype.kind == "f" and 0 < peak <= 1 < white / 4:
        notes.append(f"has no value above 1, so --white-level {white:g} makes it nearly black.")
    return Scaling(Units.up_to(white), notes, low / white)


def no_set_white(dtype: str) -> str:
    sign = "unsigned" if dtype.startswith("u") else "signed"
    return (
        f"holds {sign} {dtype} data, which has no set white. {GIVE_A_RANGE}, or --white-level if "
        "black is 0."
    )


def alpha_of(raster: Raster, values: Values, units: Units, dtype: type[np.generic]) -> Array | None:
    """Return the band after the colours as levels of ``dtype``, if it is alpha."""
    channels = CHANNELS[raster.model]
    if values.samples.shape[2] == channels or raster.has_alpha is False:
        return None
    alpha, natural = values.samples[..., channels], _natural_white(raster)
    white = units.limits[0][1] if units.bounded else natural
    low, peak = float(alpha.min()), float(alpha.max())
    if not _within(low, peak, max(natural, white)):
        raise Unreadable(
            f"its alpha runs from {low:g} to {peak:g}, and not from 0 to {max(natural, white):g}. "
            "Pass --white-level with the value of white, or --color bands if it is not alpha."
        )
    # Alpha may share the colours' white level or fill its type.
    return to_depth(alpha, white if natural < peak or 1 < peak <= white else natural, dtype)


def _natural_white(raster: Raster) -> int:
    dtype = raster.samples.dtype
    return raster.white or (1 if dtype.kind in "fb" else np.iinfo(dtype).max)


def _own_range(values: Values) -> Units:
    """Until the range of the whole set is found, this serves to compare what pictures show."""
    extremes = values.extremes()
    low, high = (float(extremes[0].min()), float(extremes[1].max())) if extremes else (0, 0)
    return Units(((low, high if high > low else low + max(1, abs(low))),))


def _within(low: float, high: float, white: float) -> bool:
    slack = white / 131070  # Half a 16-bit level, for the rounding errors of float data.
    return -slack <= low and high <= white + slack


def _checked_extremes(values: Values, white: float, adjustable: bool) -> tuple[float, float]:
    extremes = values.extremes()
    low, high = (float(extremes[0].min()), float(extremes[1].max())) if extremes else (0, 0)
    if _within(low, high, white):
        return low, high
    stray_notes(values, Units.up_to(white))  # Refuses a mark of holes, which needs other advice.
    if not _within(low, 0, white):
        raise Unreadable(f"holds negative values (from {low:g} to {high:g}). {GIVE_A_RANGE}.")
    way_out = f"{GIVE_A_RANGE}, or --white-level if black is 0" if adjustable else "Save it again"
    raise Unreadable(f"holds values up to {high:g}, beyond white at {white:g}. {way_out}.")


def band_notes(raster: Raster, pixels: Array, alpha: Array | None) -> list[str]:
    """Say which bands were left out or doubtfully used. Files of one kind get the same words."""
    notes = []
    colours = pixels.shape[2]
    used = colours + (alpha is not None)
    if raster.bands > used:
        verb = "is" if raster.bands == used + 1 else "are"
        notes.append(
            f"has {raster.bands} bands. It is read as {_NAMES[raster.model]} from "
            f"{_span(1, colours)}, and {_span(used + 1, raster.bands)} {verb} left out. "
            "Pass --color bands to keep them all, or --bands to choose."
        )
    if alpha is not None and _is_a_picture(alpha, pixels):
        notes.append(
            f"band {used} {DOUBTFUL_ALPHA}, such as near infrared. If it is, the colours come out "
            f"wrong: pass --color bands to keep it, or --bands to take {_span(1, colours)} alone."
        )
    return notes


def _span(first: int, last: int) -> str:
    return f"band {first}" if first == last else f"bands {first} to {last}"


def _is_a_picture(alpha: Array, pixels: Array) -> bool:
    """Transparency is mostly clear, opaque or smooth. A sensor's band has texture all over.

    The file's own mark says nothing: GDAL calls any fourth band alpha, and PNG has no other name.
    """
    step, white = -(-len(alpha) // _ROWS), white_of(alpha.dtype)
    band = alpha[::step]
    partial = (band > 0) & (band < 0.98 * white)
    inside = partial[:, 1:] & partial[:, :-1]  # Leaves out the soft edges of shapes.
    if inside.sum() <= max(0.2 * band.size, 2 * (band >= 0.98 * white).sum()):
        return False
    slopes = np.diff(band.astype(np.float32), axis=1)[inside]
    gaps = np.cumsum(~inside, axis=1) + np.arange(len(band))[:, None] * band.size
    rising, stretch = slopes[slopes != 0] > 0, gaps[inside][slopes != 0]
    turns = np.count_nonzero((rising[1:] != rising[:-1]) & (stretch[1:] == stretch[:-1]))
    if turns < max(0.03 * slopes.size, 3 * len(band)):  # A fade or a shadow turns once a row.
        return False
    colour_slopes = np.diff(pixels[::step].astype(np.float32), axis=1)[inside]
    if colour_slopes.any(axis=1).mean() < 0.2:  # Smoke or lettering, in flat colours.
        return False
    # The grain of a dithered fade is faint, and has nothing to do with the colours.
    varied = [channel for channel in colour_slopes.T if channel.std() > 0]
    follows = any(abs(np.corrcoef(slopes, channel)[0, 1]) > 0.25 for channel in varied)
    return follows or bool(slopes.std() > 1.5 * white / 255)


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
    raster: Raster, deep: bool, white_level: float | None, measuring: ReadOptions, exact: bool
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
