"""Checking a given LR image against its HR image: first their sizes, and then their pixels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from srdata.base.messages import count, few
from srdata.errors import Unreadable
from srdata.formats.geotiff import offset_on_ground
from srdata.formats.read import blame
from srdata.formats.source import Source, Window
from srdata.pixels.alignment import (
    BLOCKS,
    SWAPPED,
    Misfit,
    color_difference,
    differs_by_noise,
    has_opposite_hues,
    is_full_range,
    middles,
    misalignment,
)
from srdata.pixels.color import to_channels
from srdata.pixels.geometry import Geometry, Size, cut_to
from srdata.pixels.image import Header
from srdata.pixels.levels import Array, white_of
from srdata.pixels.resize import imresize
from srdata.recipes.recipe import Recipe
from srdata.sources.pairing import common_multiple, is_downscaled, is_enlarged

NOT_THE_SAME = "does not look like the same picture"
SHRUNK = (
    "its LR image is already enlarged to its size, so it was shrunk for a network of small inputs. "
    "For denoising or deblurring, give --scale 1 instead."
)
_MOST, _FAR = 0.5, 3  # A share of the pairs, and HR pixels.
_CAST, _STRONG_CAST = 4, 20  # In levels.
_COMPARED = 480  # HR pixels a side in which colours are compared.


def fits(lr: Size, hr: Size, scale: float, multiple: float) -> bool:
    return is_downscaled(lr, hr, scale, multiple) or is_enlarged(lr, hr, scale, multiple)


def on_shared_ground(
    sources: Sequence[Source], headers: Sequence[Header], recipe: Recipe
) -> tuple[Source, Source]:
    """Return an HR and an LR source of measurements, cut to the part that both cover.

    Two maps say where they lie. Other data is cut only if LR's last pixel reaches past HR's edge.
    """
    (hr, lr), (high, low), scale = sources, headers, recipe.scales[0]
    with blame(hr):
        placed = offset_on_ground(hr, lr) if high.georeferenced and low.georeferenced else None
        ratios = [each for each in (scale, 1) if placed and abs(placed[0] - each) < 1e-4 * each]
        if not (placed and ratios):
            overhang = scale * np.array(low.size) - high.size
            if scale % 1 or not (recipe.reading.measuring and np.abs(overhang).max() < scale):
                return hr, lr
            placed, ratios = (scale, 0, 0), [scale]
        geometry, offsets = Geometry.of(ratios[0]), placed[1:]
        firsts, starts = zip(*(_first_shared_edge(at, geometry) for at in offsets), strict=True)
        blocks = np.minimum(
            np.subtract(low.size, firsts) // geometry.lr,
            np.subtract(high.size, starts) // geometry.hr,
        )
        if blocks.min() < 1:
            raise Unreadable(f"shares no ground with its LR image {lr.name}. Check the pairing.")
    if not any(firsts + starts) and fits(low.size, high.size, scale, scale):
        return hr, lr
    large = Window(*starts, *(blocks * geometry.hr).tolist())
    small = Window(*firsts, *(blocks * geometry.lr).tolist())
    return replace(hr, window=large), replace(lr, window=small)


def _first_shared_edge(offset: float, geometry: Geometry) -> tuple[int, int]:
    """Return the first LR and HR pixels that begin together, if LR begins ``offset`` into HR.

    At a fraction, only one pixel of each LR block does.
    """
    ratio = float(geometry.ratio)
    inside = max(0, math.ceil((-0.5 - offset) / ratio))
    edges = {first: offset + first * ratio for first in range(inside, inside + geometry.lr)}
    first = min(edges, key=lambda at: abs(edges[at] - round(edges[at])))
    return first, math.floor(edges[first] + 0.5)


def size_fault(lr: Size, hr: Size, name: str, recipe: Recipe, multiple: float) -> str | None:
    """Return what is wrong with the size of the LR image ``name``, or None.

    The set's HR images were cut to a multiple of ``multiple`` before LR was made from them.
    """
    scale = recipe.scales[0]
    if fits(lr, hr, scale, multiple):
        return None
    height, width = Geometry.of(scale).small_size(cut_to(hr, multiple))
    own = common_multiple([(lr, hr)], scale, fits)
    way_out = (
        "Check --scale, and that neither image has lost a border. For real pairs, add --align."
    )
    if fits(lr, hr, scale, own):
        way_out += f" It would fit if cut to a multiple of {own}, which the other pairs are not."
    return (
        f"is {hr[1]}x{hr[0]}, so at x{scale} its LR image {name} should be {width}x{height}, "
        f"not {lr[1]}x{lr[0]}. {way_out}"
    )


def measure(lr: Array, hr: Array, scale: float, is_aligned: bool) -> Misfit:
    """A pair of one size is shrunk unless it is tiny, or noise would hide a shift."""
    by = scale if scale > 1 else 3 if min(hr.shape[:2]) >= 60 else 1
    height, width = cut_to(hr.shape[:2], Geometry.of(by).hr)
    small = imresize(lr[:height, :width], 1 / by) if is_upsampled(lr.shape, hr.shape, by) else lr
    misfit = Misfit() if is_aligned else misalignment(hr, small, by)
    if scale == 1:  # There another exposure may be the very thing to mend.
        return misfit._replace(same=misfit.same or differs_by_noise(hr, lr))
    down, right = round(misfit.down / by), round(misfit.right / by)
    small = _without_edge(small, down, right)
    hr = _without_edge(hr[:height, :width], -round(down * by), -round(right * by))
    return misfit._replace(color=color_difference(hr, small))


def _without_edge(pixels: Array, down: int, right: int) -> Array:
    """Leave out what a shift has brought in."""
    return pixels[max(down, 0) : min(down, 0) or None, max(right, 0) : min(right, 0) or None]


def is_upsampled(lr: Sequence[int], hr: Sequence[int], scale: float) -> bool:
    return lr[0] * Geometry.of(scale).ratio > hr[0]


def is_identical(lr: Array, hr: Array) -> bool:
    return np.array_equal(lr, hr) and bool(np.ptp(hr, axis=(0, 1)).any())


def about_misfits(misfits: Mapping[str, Misfit]) -> list[str]:
    """Return one warning for a set whose pairs, given by name, do not line up or match.

    Some pairs of any real set are a little off, so it takes most of them, or one that is far off.
    """
    same = {name: each for name, each in misfits.items() if each.same}
    if not same:
        return []
    shifts, casts = np.array([(each.furthest, each.color) for each in same.values()]).T
    is_moved = np.mean([not each.lines_up for each in same.values()]) > _MOST or shifts.max() > _FAR
    is_cast = np.median(casts) > _CAST or casts.max() > _STRONG_CAST
    if not (is_moved or is_cast):
        return []
    off = {
        name: each
        for name, each in same.items()
        if (is_moved and not each.lines_up) or (is_cast and each.color > _CAST)
    }
    _, right, down, zoom, turn, _, color = np.median(list(off.values()), axis=0)
    spread = max(math.hypot(each.right, each.down) for each in off.values())
    worst = sorted(off, key=lambda name: -(off[name].furthest if is_moved else off[name].color))
    flags = [flag for flag, is_due in (("--align", is_moved), ("--match-color", is_cast)) if is_due]
    kernel = " If you made LR, use a centred kernel." if is_moved else ""
    return [
        f"{len(off):,} of {count(len(same), 'pair')} do not match, most of all {few(worst, 3)}. "
        f"LR is typically shifted by x {right:+.1f}, y {down:+.1f} HR pixels (at most "
        f"{spread:.1f}), zoomed by {zoom - 1:+.1%} and turned by {abs(turn):.1f} degrees, and its "
        f"colours differ by {color:.1f} levels. A network would learn that. "
        f"Add {' and '.join(flags)}.{kernel}"
    ]


def colour_fault(lr: Array, hr: Array, scale: float) -> str | None:
    """Return what is wrong with the colours of ``lr``, or None.

    The message names no file, so that a folder of such images gives a single warning.
    """
    if hr.ndim == 2:
        return None
    geometry = Geometry.of(1 if is_upsampled(lr.shape, hr.shape, scale) else scale)
    size = geometry.small_size(cut_to(hr.shape[:2], Geometry.of(scale).hr))
    most = max(geometry.small(_COMPARED), BLOCKS)
    lr, hr = middles(lr[: size[0], : size[1]], hr, geometry, most)
    truth = to_channels(hr, "y")[0]
    if has_opposite_hues(lr, hr):
        return f"its LR image has {SWAPPED}. Save the LR images again."
    # Noise that was clipped at black or white narrows the range of a grey picture, as Y does.
    clipped = scale == 1 and (lr.min() == 0 or lr.max() == white_of(lr.dtype))
    if lr.ndim == 2 and not clipped and is_full_range(lr, truth) is False:
        return (
            "its LR image holds Y alone, from 16 to 235, but is read as a grey picture from 0 to "
            "255, and so comes out too pale. Save LR in colour, or HR as Y too."
        )
    return None
