"""Making a real pair line up: HR is warped and recoloured, and LR is only cropped."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from srdata.building import warps
from srdata.building.warps import (
    AtLowResolution,
    Tiles,
    blurred,
    covered,
    opencv,
    shift,
    warped,
    zoom,
)
from srdata.errors import Unreadable
from srdata.formats.source import Window
from srdata.pixels import masks
from srdata.pixels.color import BRIGHTNESS
from srdata.pixels.geometry import Geometry, cut_to
from srdata.pixels.image import Image
from srdata.pixels.levels import Array, to_255, to_depth
from srdata.pixels.resize import bicubic
from srdata.recipes.recipe import Recipe

#: HR may be enlarged by the inverse of this. Past that, labels would be too soft to learn from.
LEAST_DETAIL = 0.75
_SAME_SIZE = 1.2  # With fewer HR pixels than this to one of its own, LR is already enlarged.
_ALIASES = 1.1  # A warp that shrinks by more needs a filter first.
_LONGEST_SIDE = 32_000  # OpenCV's limit is a little higher.
_BLACK, _EVEN = 24, 4  # In levels: a bar is darker than the first, and varies by under the second.
_COLOUR_SAMPLES, _RIDGE, _STIFFER = 6000, 1e-5, 1e4
_PIECES = 16  # Of a tone curve, each of which is straight.
_CLIPPED = 0.02  # A share of pixels at black or white that is enough to matter.
# Pictures disagree where they differ by more than so many levels, times their usual difference,
# and what a shift of so many LR pixels would cause.
_LEAST_LEVELS, _TIMES_USUAL, _ALLOWED_SHIFT = 6, 3, 0.5
_LIGHTING = 16  # Levels by which wide areas may differ further, as under a passing cloud.
_NO_WARP = (
    "cannot be registered with its LR image, since too little in the two lines up. Check the "
    "pairing, or leave it out."
)


class _SideBySide(NamedTuple):
    """HR as LR would show it, and LR, both cropped and from 0 to 255."""

    hr: Array
    lr: Array
    missing: Array  #: In either of them.


@dataclass(frozen=True, eq=False)
class Registration:
    """How to make one pair, or every frame of a clip, line up.

    ``crop`` is the part of LR that HR shows too, and ``warp`` takes LR's pixels to HR. Both are for
    LR after it is ``shrunk``, if it came enlarged. ``ratio`` is that of the pair which results.
    ``color`` has a row for each channel, as ``_recoloured`` takes them.
    """

    warp: Array
    crop: Window
    ratio: float
    shrunk: float = 1
    color: Array | None = None

    @classmethod
    def of(cls, pairs: Sequence[tuple[Image, Image]], recipe: Recipe) -> "Registration":
        """Find it from one (hr, lr) pair in levels, or from a few frames of a clip."""
        found, faults = [], []
        for hr, lr in pairs:
            try:
                found.append(((hr, lr), (_aligned if recipe.align else _as_it_is)(hr, lr, recipe)))
            except Unreadable as fault:
                faults.append(fault)
        if not found:
            raise faults[0]
        # A dark frame has false bars, so the crop is that of a frame which shows much.
        typical = np.median([each.warp for _, each in found], axis=0)
        corners = np.array([[0, 0], pairs[0][1].size[::-1]])

        def rank(each: Registration) -> tuple[bool, int, float]:
            off = np.abs(warps.moved(each.warp, corners) - warps.moved(typical, corners)).max()
            return bool(off > 1), -each.crop.height * each.crop.width, float(off)

        chosen = min((each for _, each in found), key=rank)
        drawn = [chosen._side_by_side(*pair) for pair, _ in found] if recipe.match_color else []
        return replace(chosen, color=_fit_color(drawn).round(6)) if drawn else chosen

    def apply(self, hr: Image, lr: Image) -> tuple[Image, Image]:
        """Return HR and LR as they line up, in their own types."""
        lr, geometry = self._cropped(lr), Geometry.of(self.ratio)
        size, data, mask = geometry.large_size(lr.size), hr.data, hr.mask
        warp = self._from_crop @ np.linalg.inv(zoom(self.ratio))
        if np.allclose(warp, np.eye(3), atol=1e-6):
            hr = hr.cropped(*size)
            planes, mask = to_255(hr.data), hr.mask
        else:
            steps = np.linalg.norm(warps.slopes_in(warp, size), axis=0)
            if mask is not None:
                wide = masks.widened(mask, 4 * math.ceil(steps.max())).view(np.uint8)
                mask = warped(wide, warp, size, opencv().INTER_NEAREST).view(bool)
            if steps.max() > _ALIASES:
                height, width = (
                    round(n / max(k, 1)) for n, k in zip(hr.size, steps[::-1], strict=True)
                )
                data = bicubic(data, (height, width))
                warp = zoom(width / hr.size[1], height / hr.size[0]) @ warp
            lanczos = opencv().INTER_LANCZOS4
            planes = np.stack([warped(to_255(plane), warp, size, lanczos) for plane in data])
        planes = planes if self.color is None else _recoloured(planes, self.color)
        planes = planes if data.dtype.kind == "f" else to_depth(planes, 255, data.dtype)
        return replace(hr, data=planes, mask=mask), lr

    def compare(self, hr: Image, lr: Image) -> tuple[Array, dict[str, Any]]:
        """Return where the cropped LR still disagrees with HR, and what a file records of it."""
        ours, theirs, missing = drawn = self._side_by_side(hr, lr)
        color = _fit_color([drawn]) if self.color is None else self.color
        matched = _recoloured(ours, color)
        shown = matched.clip(0, 255)
        holes, tiles = _disagreeing(shown, np.where(missing, shown, theirs))
        centre = np.array(self.crop[:1:-1]) / 2 - 0.5
        slopes = warps.slopes_at(self._from_crop, centre)
        middle = np.array([lr.size[::-1]]) / self.shrunk / 2 - 0.5
        right, down = warps.moved(self.warp, middle)[0] - (np.array(hr.size[::-1]) - 1) / 2
        figures = {
            "shift": math.hypot(right, down),
            "zoom": self.ratio / math.sqrt(np.linalg.det(slopes)),
            "turn": math.degrees(math.atan2(slopes[1, 0] - slopes[0, 1], slopes.trace())),
            "color_change": np.abs(matched - ours).mean(),
            "error": tiles.usual_shift * self.ratio,
            "holes": holes.mean(),
        }
        record = {"warp": self.warp.tolist(), "crop": list(self.crop), "shrunk": self.shrunk}
        record["color"] = None if self.color is None else self.color.tolist()
        return holes, record | {name: round(float(value), 4) for name, value in figures.items()}

    @property
    def _from_crop(self) -> Array:
        return self.warp @ shift(self.crop.left, self.crop.top)

    def _cropped(self, lr: Image) -> Image:
        top, left, height, width = self.crop
        return shrunk(lr, self.shrunk).cropped(height, width, top, left)

    def _side_by_side(self, hr: Image, lr: Image) -> _SideBySide:
        lr, warp = self._cropped(lr), self._from_crop
        high, low = (to_255(each.data) for each in (hr, lr))
        if len(high) != len(low):
            high, low = _grey(hr)[None], _grey(lr)[None]
        missing = np.zeros(lr.size, bool) if lr.mask is None else lr.mask
        if hr.mask is not None:
            missing = missing | (AtLowResolution(hr.mask.astype("f4"), warp, lr.size)(warp) > 0)
        drawn = [AtLowResolution(plane, warp, lr.size)(warp) for plane in high]
        return _SideBySide(np.stack(drawn), low, missing)


def shrunk(lr: Image, scale: float) -> Image:
    """Return an LR image that came enlarged at its own size again."""
    if scale == 1:
        return lr
    geometry = Geometry.of(scale)
    lr = lr.cropped(*cut_to(lr.size, geometry.hr))
    size = geometry.small_size(lr.size)
    mask = None if lr.mask is None else masks.resized(lr.mask, 1 / geometry.ratio, size)
    return replace(lr, data=bicubic(lr.data, size), mask=mask)


def _as_it_is(hr: Image, lr: Image, recipe: Recipe) -> Registration:
    """For a pair whose sizes have been found to fit."""
    scale = recipe.scales[0]
    ratio = scale if Geometry.of(scale).large(lr.size[0]) <= hr.size[0] else 1
    size = lr.size if ratio == scale else cut_to(lr.size, Geometry.of(scale).hr)
    return Registration(zoom(ratio), Window(0, 0, *size), ratio)


def _aligned(hr: Image, lr: Image, recipe: Recipe) -> Registration:
    """Overexposure moves edges, so an LR image that has it is registered again with HR to match."""
    found = _found(hr, lr, recipe)
    high, low = ((to_255(each.data[:, ::3, ::3]) > 254).mean() for each in (hr, lr))
    if low - high < _CLIPPED or len(hr.data) != len(lr.data):
        return found
    color = _fit_color([found._side_by_side(hr, lr)])
    return _found(replace(hr, data=_recoloured(to_255(hr.data), color).clip(0, 255)), lr, recipe)


def _found(hr: Image, lr: Image, recipe: Recipe) -> Registration:
    scale, greys = recipe.scales[0], (_grey(hr), _grey(lr))
    if max(*hr.size, *lr.size) > _LONGEST_SIDE:
        raise Unreadable(f"has a side of over {_LONGEST_SIDE:,} pixels, too long to warp. Cut it.")
    (high, on_hr), (low, on_lr) = map(_without_bars, greys)
    # An LR image as large as HR is seldom as sharp, and is registered sooner if it is shrunk.
    size = Geometry.of(scale).small_size(low.shape) if low.size * 2 > high.size else low.shape
    small = opencv().resize(
        low, (max(size[1], 1), max(size[0], 1)), interpolation=opencv().INTER_AREA
    )
    to_low = zoom(low.shape[1] / small.shape[1], low.shape[0] / small.shape[0])
    usable = np.ones(lr.size, bool) if lr.mask is None else ~lr.mask
    usable = usable[on_lr[1] :, on_lr[0] :][: low.shape[0], : low.shape[1]]
    nearest = {"dsize": small.shape[::-1], "interpolation": opencv().INTER_NEAREST}
    warp = warps.find_warp(high, small, scale, opencv().resize(usable.view("u1"), **nearest) > 0)
    if warp is not None:
        warp = warp @ np.linalg.inv(to_low)
    if small.shape != low.shape and (warp is None or _detail(warp, low.shape) >= _SAME_SIZE):
        warp = warps.find_warp(high, low, scale, usable)
    if warp is None:
        raise Unreadable(_NO_WARP)
    detail, by, ratio = _detail(warp, low.shape), 1.0, scale
    on_both = np.pad(covered(warp, high.shape, low.shape), [(at, 0) for at in on_lr[::-1]])
    warp = shift(*on_hr) @ warp @ np.linalg.inv(shift(*on_lr))
    if detail < min(_SAME_SIZE, (1 + scale) / 2) and scale > 1:
        by, ratio = (1, 1) if recipe.upsampled else (scale, scale)
        height, width = cut_to(lr.size, Geometry.of(by).hr)  # As ``shrunk`` cuts it.
        on_both, warp = ~masks.pooled(~on_both[:height, :width], by), warp @ zoom(by)
    if detail * by < LEAST_DETAIL * ratio:
        raise Unreadable(
            f"has only {detail:.2f} pixels across for each of its LR image's, so labels at "
            f"x{scale} would be blurred. Lower --scale, or check which is HR."
        )
    top, left, height, width = _largest_rectangle(on_both)
    block = Geometry.of(scale).lr if ratio == scale else Geometry.of(scale).hr
    if not all(size := cut_to((height, width), block)):
        raise Unreadable(_NO_WARP)
    return Registration((warp / warp[2, 2]).round(10), Window(top, left, *size), ratio, by)


def _detail(warp: Array, size: tuple[int, ...]) -> float:
    """Return how many pixels across HR has for each of LR's."""
    return math.sqrt(np.linalg.det(warps.slopes_in(warp, size)))


def _grey(image: Image) -> Array:
    shares = BRIGHTNESS if image.color == "rgb" else [1 / len(image.data)] * len(image.data)
    return np.asarray(
        sum(np.float32(k) * to_255(p) for k, p in zip(shares, image.data, strict=True))
    )


def _without_bars(grey: Array) -> tuple[Array, tuple[int, int]]:
    """Return the picture within any black bars, less their rims, and its (left, top)."""
    ends = []
    for lines in (grey[:, ::4], grey[::4].T):
        side, rim = len(lines), 2 + len(lines) // 500
        shown = np.flatnonzero(~_are_bars(lines if _are_bars(lines[[0, -1]]).any() else lines[:0]))
        first, end = (int(shown[0]), int(shown[-1]) + 1) if len(shown) > side // 4 else (0, side)
        ends.append(slice(first + rim * (first > 0), end - rim * (end < side)))
    return np.ascontiguousarray(grey[ends[0], ends[1]]), (ends[1].start, ends[0].start)


def _are_bars(lines: Array) -> Array:
    """Percentiles pass over a subtitle in a bar."""
    lower, middle, upper = np.percentile(lines, [2, 50, 70], axis=1)
    return np.asarray((middle <= _BLACK) & (upper - lower <= _EVEN))


def _largest_rectangle(inside: Array) -> tuple[int, int, int, int]:
    """Return the top, left, height and width of the largest one within a convex mask."""
    lefts = np.where(inside.any(axis=1), inside.argmax(axis=1), inside.shape[1])
    rights, best = inside.shape[1] - inside[:, ::-1].argmax(axis=1), (0, 0, 0, 0)
    for top in np.flatnonzero(inside.any(axis=1)).tolist():
        starts = np.maximum.accumulate(lefts[top:])
        widths = np.minimum.accumulate(rights[top:]) - starts
        last = int((widths * np.arange(1, len(widths) + 1)).argmax())
        if (last + 1) * widths[last] > best[2] * best[3]:
            best = top, int(starts[last]), last + 1, int(widths[last])
    return best


def _others(planes: Array, channel: int) -> list[Array]:
    """Return how the other colours differ from one, which is what is mixed into it."""
    others = [at for at in range(3) if at != channel and len(planes) == 3]
    return [planes[at] - planes[channel] for at in others]


def _recoloured(planes: Array, color: Array) -> Array:
    """A row of ``color`` has a tone curve at even steps, and then the weights of ``_others``."""
    out = np.empty_like(planes)
    for channel in range(len(planes)):
        curve, mix = np.split(color[channel % len(color)].astype(np.float32), [_PIECES + 1])
        slopes = np.diff(curve) * _PIECES
        starts = 255 * (curve[:-1] - slopes * np.arange(_PIECES, dtype=np.float32) / _PIECES)
        for top in range(0, planes.shape[1], 64):
            strip = planes[:, top : top + 64]
            piece = (strip[channel] * np.float32(_PIECES / 255)).astype(np.intp)
            toned = (
                starts.take(piece, mode="clip") + slopes.take(piece, mode="clip") * strip[channel]
            )
            mixed = zip(mix, _others(strip, channel), strict=False)
            out[channel, top : top + 64] = sum((weight * other for weight, other in mixed), toned)
    return out


def _fit_color(pairs: Sequence[_SideBySide]) -> Array:
    """Fit it to blurred pictures, allowing for LR's blur, which would pass for less contrast.

    A curve never falls, and past the tones that the picture has it goes straight on.
    """

    def samples(pictures: Iterable[Array], sigma: float) -> Array:
        """Return some blurred pixels of all the ``pictures``, with a row for each channel."""
        parts = []
        for planes in pictures:
            step = math.ceil(math.sqrt(planes[0].size * len(pairs) / _COLOUR_SAMPLES))
            parts.append([blurred(plane, sigma)[::step, ::step].ravel() / 255 for plane in planes])
        return np.hstack(parts)

    def bends(tones: Array) -> Array:
        return np.vstack([np.ones_like(tones), (tones - knots[:-1, None]).clip(0)])

    highs, lows, missing = zip(*pairs, strict=True)
    near_holes = samples((mask[None].astype(np.float32) for mask in missing), 2)[0] > 0
    present = ~near_holes | near_holes.all()
    ours, softer, theirs = (
        samples(side, sigma)[:, present].astype(np.float64)
        for side, sigma in ((highs, 2), (highs, 3), (lows, 2))
    )
    # Where LR was cut off at white or at black, it only bounds the true value.
    cut_off = ([np.float32(255) * (sign * (lr - 127.5) > 125) for lr in lows] for sign in (1, -1))
    is_over, is_under = (samples(each, 2)[:, present] > _CLIPPED for each in cut_off)
    rows, knots = [], np.linspace(0, 1, _PIECES + 1)
    for channel, (own, wanted) in enumerate(zip(ours, theirs, strict=True)):
        design = np.vstack([bends(own), *_others(ours, channel), own - softer[channel]])
        # What the picture does not settle stays as it is, most of all the bends and the mixing.
        ridge = np.array([1e-12, _RIDGE / 10] + [_RIDGE] * (len(design) - 3) + [1e-9]) * len(own)
        weights = np.where(is_over[channel] | is_under[channel], 1e-3, 1)
        # A curve that could bend at once would follow an object that only one picture has.
        stiff = np.concatenate([ridge[:2], _STIFFER * ridge[2:-1], ridge[-1:]])
        for penalty in [stiff] * 3 + [ridge] * 4:
            fit, _, errors = warps.least_squares(design, wanted - own, weights, penalty)
            weights = 1 / (1 + (errors / (4 * np.median(errors) + 0.002)) ** 2) ** 2
            beyond = own + np.einsum("i,in->n", fit, design) - wanted
            weights[np.where(beyond > 0, is_over[channel], is_under[channel])] = 1e-6
        curve = np.maximum.accumulate(knots + fit[: _PIECES + 1] @ bends(knots))
        rows.append(np.append(curve, fit[_PIECES + 1 : -1]))
    return np.array(rows)


def _disagreeing(ours: Array, theirs: Array) -> tuple[Array, Tiles]:
    """Return where two pictures (C, H, W) differ by more than noise, blur and lighting explain."""
    grey, other = ours.mean(axis=0), theirs.mean(axis=0)
    marked = _differing(grey, other, 1, _LEAST_LEVELS)
    if len(ours) == 3:  # Cameras and codecs keep colours far less sharp than brightness.
        for at in (0, 2):
            marked |= _differing(ours[at] - grey, theirs[at] - other, 3, 2 * _LEAST_LEVELS)
    tiles = Tiles.of(_as_soft_as(grey, other), other, ~marked)
    if not (tiles.mostly_agree or tiles.is_faint):
        return np.ones_like(marked), tiles
    marked |= tiles.displaced(marked.shape)
    # Close up what is marked, since a moving thing may match in places, and add a margin.
    cv2, square = opencv(), np.ones((9, 9), np.uint8)
    closed = cv2.morphologyEx(marked.view(np.uint8), cv2.MORPH_CLOSE, square)
    return np.asarray(cv2.dilate(closed, square[:5, :5]), bool), tiles


def _as_soft_as(plane: Array, wanted: Array) -> Array:
    some = np.s_[:: 1 + plane.size // _COLOUR_SAMPLES]
    bends = np.array([plane - blurred(plane, by) for by in (1, 2.5)]).reshape(2, -1)
    blur = warps.least_squares(
        bends[:, some].astype(float), (wanted - plane).ravel()[some], None, 1
    )
    return np.asarray(
        plane + (blur[0][:, None] * bends).sum(axis=0).reshape(plane.shape), np.float32
    )


def _differing(plane: Array, wanted: Array, sigma: float, least: float) -> Array:
    soft, some = blurred(plane, sigma), np.s_[:: 1 + plane.size // _COLOUR_SAMPLES]
    rest = blurred(wanted, sigma)
    rest -= _as_soft_as(soft, rest)
    rest -= blurred(rest, 6).clip(-_LIGHTING, _LIGHTING)
    size = np.sqrt(blurred(rest**2, 1.5))
    edges = np.sqrt(blurred(np.square(np.gradient(soft)).sum(axis=0), 2))
    allowed = least + _TIMES_USUAL * np.percentile(size.ravel()[some], 25)
    return np.asarray(size > allowed + _ALLOWED_SHIFT * sigma * edges)
