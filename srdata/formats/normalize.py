"""Deciding what a file's stored bands mean: its colours, black and white, alpha and holes.

``Image.flattened`` then puts any transparency on white.
"""

import io
from dataclasses import replace
from functools import reduce

import numpy as np
import PIL.Image

from srdata.base.messages import count
from srdata.errors import Unreadable
from srdata.formats.nodata import undeclared_holes
from srdata.formats.options import ReadOptions
from srdata.pixels.image import CHANNELS, Header, Image, planes_of
from srdata.pixels.levels import SLACK, Array, Units, to_depth, white_of
from srdata.pixels.masks import is_missing, nodata_values

_GIVE_A_RANGE = "Pass --range auto, or --range LOW:HIGH with the values of black and white"
_COLOUR_NAMES = {"grey": "grey", "rgb": "red, green and blue", "cmyk": "CMYK"}
_ROWS = 48  # Enough to judge alpha by, at a cost that does not grow with the height.


def normalize(stored: Image, options: ReadOptions) -> Image:
    """Return an image as it is trained on and scored, given every band as it is stored."""
    image = interpret(stored, options)
    if options.picks_bands:
        return image
    _require_only_colours(stored, image)
    if image.alpha is not None and _header_of(image).georeferenced:
        image = replace(image, alpha=None)  # It has become the mask.
    if image.alpha is not None and not image.alpha.any():
        note = "is wholly transparent, so it reads as plain white."
        image = replace(image, notes=(*image.notes, note))
    return as_displayed(image)


def interpret(stored: Image, options: ReadOptions) -> Image:
    """Return the bands that ``options`` choose, with their units, holes and alpha.

    Every command reads through this. A value past black or white is refused, unless there is a
    range.
    """
    header, image = _header_of(stored), select_bands(stored, options)
    units, notes = _units(image, header, options)
    image = replace(image, units=units, notes=(*stored.notes, *notes))
    if header.has_alpha and not options.picks_bands:
        alpha = stored.data[CHANNELS[header.color]]
        image = replace(image, alpha=alpha, opaque=_opaque(alpha, header, units))
    return image


def select_bands(stored: Image, options: ReadOptions) -> Image:
    """Return the bands that ``options`` choose, with their holes marked."""
    header = _header_of(stored)
    chosen = chosen_bands(replace(header, bands=len(stored.data)), options)
    in_order = chosen == list(range(chosen[0], chosen[0] + len(chosen)))
    image = replace(
        stored,
        data=stored.data[chosen[0] : chosen[-1] + 1] if in_order else stored.data[chosen],
        color="bands" if options.keeps_bands else {1: "grey", 3: "rgb"}.get(len(chosen), "bands"),
        nodata=nodata_values(stored.data.dtype, header.nodata, options.nodata),
        measured=is_measured(header, options),
    )
    holes = [_marked(image, options), stored.mask, _off_the_map(stored, options)]
    found = [mask for mask in holes if mask is not None and mask.any()]
    return replace(image, mask=reduce(np.logical_or, found) if found else None)


def _marked(image: Image, options: ReadOptions) -> Array | None:
    """Return the pixels at which any band holds NaN or a no-data value."""
    header, marks = _header_of(image), image.nodata
    if _has_a_colour_for_nodata(header):
        marks = nodata_values(image.data.dtype, options.nodata)
    if not marks and image.data.dtype.kind != "f":
        return None
    mask = np.empty(image.size, bool)
    for rows, strip in image.strips():
        mask[rows] = is_missing(strip, marks).any(axis=0)
    return mask


def _has_a_colour_for_nodata(header: Header) -> bool:
    """In an 8-bit picture one band is often 0 or 255, so a hole needs all of them, as in GDAL."""
    return header.nodata is not None and header.color != "grey" and not header.deep


def _off_the_map(stored: Image, options: ReadOptions) -> Array | None:
    """Return the holes that a file marks for all its bands at once: by a colour, or by alpha."""
    header = _header_of(stored)
    if header.georeferenced and header.has_alpha:
        alpha = stored.data[CHANNELS[header.color]]
        clear: Array = alpha == 0
        # GDAL calls any fourth band alpha, so one that is taken as a band must look like a mask.
        if not options.picks_bands or np.mean(clear | (alpha == alpha.max())) > 0.9:
            if _has_a_colour_for_nodata(header):
                clear |= (stored.data[: CHANNELS[header.color]] == header.nodata).all(axis=0)
            return clear
    if _has_a_colour_for_nodata(header):
        return np.asarray((stored.data == header.nodata).all(axis=0))
    return None


def chosen_bands(header: Header, options: ReadOptions) -> list[int]:
    """Return the places of the bands to use, counting from 0."""
    if options.bands and max(options.bands) > header.bands:
        raise Unreadable(
            f"has {count(header.bands, 'band')}, so --bands cannot take band "
            f"{max(options.bands)}. They count from 1."
        )
    if options.bands:
        chosen = [band - 1 for band in options.bands]
    else:
        chosen = list(range(header.bands if options.keeps_bands else CHANNELS[header.color]))
    if options.range and len(options.range) not in (1, len(chosen)):
        raise Unreadable(
            f"gives {count(len(chosen), 'band')}, but the range is for {len(options.range)}. "
            "Give one --range for each band, or choose bands with --bands."
        )
    return chosen


def is_measured(header: Header, options: ReadOptions) -> bool:
    """Whether the file or the user says that the values are measurements, and not shades.

    The range that an integer type has anyway, such as 0:255 for 8 bits, says nothing.
    """
    own_range = header.dtype.kind == "u" and options.range == ((0, header.natural_white),)
    is_picture_type = header.dtype.kind in "bu" and header.dtype.itemsize <= 2
    return (
        header.measured
        or not is_picture_type
        or header.bands > CHANNELS[header.color] + header.has_alpha
        or options.picks_bands
        or options.nodata is not None
        or (options.ranged and not own_range)
        or (header.deep and options.white_level is not None)
    )


def require_white(header: Header, options: ReadOptions) -> None:
    """Refuse a type that has no natural white, unless the user gives one."""
    kind, size = header.dtype.kind, header.dtype.itemsize
    if (kind == "i" or (kind == "u" and size > 2)) and not (options.white_level or options.ranged):
        raise Unreadable(
            f"holds {'signed' if kind == 'i' else 'unsigned'} {header.dtype.name} data, which has "
            f"no set white. {_GIVE_A_RANGE}, or --white-level if black is 0."
        )


def as_displayed(image: Image) -> Image:
    """Return grey or RGB as a viewer shows it: not inverted, premultiplied or in CMYK inks."""
    header = _header_of(image)
    if header.color == "cmyk" and not image.units.bounded:
        raise Unreadable("is CMYK, whose inks have no range. Pass --color bands to keep them.")
    if header.inverted and image.units.bounded:
        image = image if image.deep else image.to_levels()
        white = image.units.limits[0][1]
        in_own_type = image.data.dtype.kind == "u" and white in (255, 65535)
        dtype = image.data.dtype if in_own_type else np.dtype(np.float64)
        image = replace(image, data=np.subtract(dtype.type(white), image.data, dtype=dtype.type))
    if header.premultiplied and image.alpha is not None:
        levels = image.to_levels()
        assert levels.alpha is not None
        straight = to_depth(levels.data / np.maximum(levels.alpha, 1), 1, levels.data.dtype)
        if levels.units != image.units:
            straight = image.units.from_levels(straight, levels.opaque)
        image = replace(image, data=straight, nodata=())
    if header.color == "cmyk":
        image = image.to_levels()
        rgb = planes_of(_cmyk_to_rgb(image.pixels, header.profile))
        image = replace(image, data=rgb, color="rgb", header=replace(header, profile=None))
    return image


def _header_of(image: Image) -> Header:
    assert image.header is not None, "The image was not read from a file."
    return image.header


def _units(image: Image, header: Header, options: ReadOptions) -> tuple[Units, list[str]]:
    """Return the values of black and white, and any doubts about them."""
    require_white(header, options)
    if options.range:
        return Units(options.range), undeclared_holes(image, Units(options.range))
    if options.ranged:
        # The set's range is not known yet. Pairing files compares pictures, and any range will do.
        low, high = image.span()
        return Units(((low, high if high > low else low + max(1, abs(low))),)), []
    if not header.deep:
        return Units.up_to(header.natural_white), []
    adjustable = header.white is None
    white = options.white_level if adjustable and options.white_level else header.natural_white
    peak, notes = _checked_peak(image, white, adjustable), []
    if adjustable and not options.white_level and white == 65535 and 0 < peak < 2**14:
        bits = next(bits for bits in (8, 10, 12, 14) if peak < 2**bits)
        notes.append(
            f"is 16-bit but no value exceeds {2**bits - 1}, so it reads as very dark. "
            f"If it holds {bits}-bit data, pass --white-level {2**bits - 1}, or else --range auto."
        )
    if header.dtype.kind == "f" and 0 < peak <= 1 < white / 4:
        notes.append(f"has no value above 1, so --white-level {white:g} makes it nearly black.")
    return Units.up_to(white), notes


def _within(low: float, high: float, white: float) -> bool:
    return -white * SLACK <= low and high <= white + white * SLACK


def _checked_peak(image: Image, white: float, adjustable: bool) -> float:
    low, high = image.span()
    if _within(low, high, white):
        return high
    undeclared_holes(image, Units.up_to(white))  # Refuses a mark of holes, with better advice.
    if not _within(low, 0, white):
        raise Unreadable(f"holds negative values (from {low:g} to {high:g}). {_GIVE_A_RANGE}.")
    way_out = f"{_GIVE_A_RANGE}, or --white-level if black is 0" if adjustable else "Save it again"
    raise Unreadable(f"holds values up to {high:g}, beyond white at {white:g}. {way_out}.")


def _opaque(alpha: Array, header: Header, units: Units) -> float:
    """Return the alpha of an opaque pixel. It may be the colours' white, or the top of its type."""
    natural = header.natural_white
    white = units.limits[0][1] if units.bounded or header.dtype.kind == "f" else natural
    low, peak = float(alpha.min()), float(alpha.max())
    if not _within(low, peak, max(natural, white)):
        raise Unreadable(
            f"its alpha runs from {low:g} to {peak:g}, and not from 0 to {max(natural, white):g}. "
            "Pass --white-level with the value of white, or --color bands if it is not alpha."
        )
    return white if natural < peak or 1 < peak <= white else natural


def _require_only_colours(stored: Image, image: Image) -> None:
    """Refuse to drop a band, or to take one for transparency. Constant padding may go."""
    header, alpha, colours = _header_of(image), image.alpha, len(image.data)
    used = colours if alpha is None else colours + 1
    way_out = (
        "Pass --color bands to keep every band, or choose some with --bands, as in "
        f"--bands {','.join(map(str, range(1, colours + 1)))}."
    )
    if header.bands > len(stored.data) or any(map(np.ptp, stored.data[used:])):
        raise Unreadable(
            f"has {header.bands} bands, and only {_span(1, colours)} would be read, as "
            f"{_COLOUR_NAMES[header.color]}. {way_out}"
        )
    if alpha is not None and not header.premultiplied and _alpha_looks_like_a_band(image, alpha):
        raise Unreadable(
            f"band {used} is marked as transparency, but looks like a picture of its own, such as "
            f"near infrared. {way_out}"
        )


def _span(first: int, last: int) -> str:
    return f"band {first}" if first == last else f"bands {first} to {last}"


def _alpha_looks_like_a_band(image: Image, alpha: Array) -> bool:
    """Transparency is mostly clear, opaque or smooth. A sensor's band has texture all over.

    The file's own mark says nothing: GDAL calls any fourth band alpha, and PNG has no other name.
    """
    step = -(-len(alpha) // _ROWS)
    rows = replace(image, data=image.data[:, ::step], alpha=alpha[::step], mask=None)
    rows = replace(rows, data=np.nan_to_num(rows.data)).to_levels()
    assert rows.alpha is not None
    band, white = rows.alpha, rows.opaque
    partial = (band > 0) & (band < 0.98 * white)
    inside = partial[:, 1:] & partial[:, :-1]  # Leaves out the soft edges of shapes.
    if inside.sum() <= max(0.2 * band.size, 2 * (band >= 0.98 * white).sum()):
        return False
    slopes = np.diff(band.astype(np.float32), axis=1)[inside]
    # Number each unbroken run of partly clear pixels, and count where alpha turns within a run.
    runs = np.cumsum(~inside, axis=1) + np.arange(len(band))[:, None] * band.size
    rising, run = slopes[slopes != 0] > 0, runs[inside][slopes != 0]
    turns = np.count_nonzero((rising[1:] != rising[:-1]) & (run[1:] == run[:-1]))
    if turns < max(0.03 * slopes.size, 3 * len(band)):  # A fade or a shadow turns once a row.
        return False
    colour_slopes = np.diff(np.atleast_3d(rows.pixels).astype(np.float32), axis=1)[inside]
    if colour_slopes.any(axis=1).mean() < 0.2:  # Smoke or lettering, in flat colours.
        return False
    # The grain of a dithered fade is faint, and has nothing to do with the colours.
    varied = [channel for channel in colour_slopes.T if channel.std() > 0]
    follows = any(abs(np.corrcoef(slopes, channel)[0, 1]) > 0.25 for channel in varied)
    return follows or bool(slopes.std() > 1.5 * white / 255)


def _cmyk_to_rgb(inks: Array, profile: bytes | None) -> Array:
    white = white_of(inks.dtype)
    if not profile:
        paper = white - inks
        light = np.multiply(paper[..., :3], paper[..., 3:], dtype=f"u{2 * inks.itemsize}")
        return np.asarray((light + white // 2) // white, inks.dtype)
    from PIL import ImageCms

    image = PIL.Image.frombytes(
        "CMYK", inks.shape[1::-1], to_depth(inks, white, np.uint8).tobytes()
    )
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
