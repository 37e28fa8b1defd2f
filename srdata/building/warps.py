"""Finding the warp between two pictures of one scene, with OpenCV.

A warp is a 3x3 matrix that takes the centre (x, y) of an LR pixel to its place on HR. Matching
features give a guess, and least squares on all the pixels make it exact. The pictures must then
agree, or the guess is dropped. Pictures here are grey float32, from 0 to 255.
"""

import math
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from srdata.base.extras import import_extra
from srdata.pixels.alignment import whole_shift
from srdata.pixels.geometry import Size
from srdata.pixels.levels import Array

_FEATURE_SIDES = (160, 512)  # Features are sought on pictures whose longer side is within these.
_MOST_SAMPLES, _MOST_STEPS, _SERIAL = 12_000, 12, 640
_COARSE, _FINE = 2.5, 1.0  # The blurs under which pictures are compared, in LR pixels.
_TILE = 16  # In LR pixels.
_LEAST_CORRELATION, _LEAST_AGREEING = 0.7, 0.6
_MOST_SHIFT = 0.6  # In LR pixels: a tile that is further off does not agree.
_MOST_UNLIKE = 0.1  # Of the detailed tiles. If more show other things, the fit leaves them out.
_FAINT = 2  # In levels: less detail may be mere noise.
_MOST_DOUBT = 0.25  # In LR pixels: how far the corners may be left open, as by a plain sky.
_MOST_STRETCH = 2  # Of one axis against the other.
_CLEARLY_BETTER = 0.85  # Perspective must leave at most this share of the difference.


@cache
def opencv() -> Any:
    return import_extra("cv2", "degrade", "--align or --match-color")


def zoom(across: float, down: float | None = None) -> Array:
    """Return the warp from a picture to one that is so many times as large, edge to edge."""
    down = down or across
    return np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])


def shift(right: float, down: float) -> Array:
    return np.array([[1, 0, right], [0, 1, down], [0, 0, 1.0]])


def moved(warp: Array, points: Array) -> Array:
    """Return where ``points`` (N, 2) go."""
    whole = np.column_stack([points, np.ones(len(points))]) @ warp.T
    return np.asarray(whole[:, :2] / whole[:, 2:])


def slopes_at(warp: Array, centre: Array) -> Array:
    """Return (2, 2): the steps on HR, as columns, for one LR pixel across and one down."""
    here, *next_to = moved(warp, centre + np.array([[0, 0], [1, 0], [0, 1]]))
    return np.asarray(np.transpose(next_to - here))


def slopes_in(warp: Array, size: tuple[int, ...]) -> Array:
    """Return them in the middle of an LR picture of ``size``."""
    return slopes_at(warp, np.array(size[::-1]) / 2)


def warped(picture: Array, warp: Array, size: Size, method: int) -> Array:
    cv2 = opencv()
    options = {"flags": method | cv2.WARP_INVERSE_MAP, "borderMode": cv2.BORDER_REFLECT}
    return np.asarray(cv2.warpPerspective(picture, warp, size[::-1], **options))


def covered(warp: Array, hr: Size, size: Size) -> Array:
    """Return which pixels of a picture of ``size`` lie wholly on HR."""
    y, x = np.ogrid[: size[0] + 1, : size[1] + 1]
    across, down, depth = (row[0] * (x - 0.5) + (row[1] * (y - 0.5) + row[2]) for row in warp)
    on = depth > 0
    for place, side in ((down, hr[0]), (across, hr[1])):
        on &= np.abs(place - (side - 1) / 2 * depth) <= (side / 2 + 0.5) * depth
    return np.asarray(on[:-1, :-1] & on[1:, :-1] & on[:-1, 1:] & on[1:, 1:])


def blurred(picture: Array, sigma: float) -> Array:
    cv2 = opencv()
    return np.asarray(cv2.GaussianBlur(picture, (0, 0), sigma, borderType=cv2.BORDER_REFLECT))


class AtLowResolution:
    """HR, ready to be drawn as LR would show it, for warps that are close to ``warp``."""

    def __init__(self, hr: Array, warp: Array, size: Size) -> None:
        cv2, self._size = opencv(), size
        steps = np.linalg.norm(slopes_in(warp, size), axis=0)
        # At twice LR's resolution a straight line between pixels is exact enough, and is quick.
        height, width = (
            min(s, round(2 * s / k)) for s, k in zip(hr.shape, steps[::-1], strict=False)
        )
        small = cv2.resize(hr, (max(width, 1), max(height, 1)), interpolation=cv2.INTER_AREA)
        across, down = small.shape[1] / hr.shape[1], small.shape[0] / hr.shape[0]
        self._to_small = zoom(across, down)
        sigmas = {"sigmaX": steps[0] * across / 2, "sigmaY": steps[1] * down / 2}
        self._small = cv2.GaussianBlur(small, (0, 0), **sigmas, borderType=cv2.BORDER_REFLECT)

    def __call__(self, warp: Array) -> Array:
        return warped(self._small, self._to_small @ warp, self._size, opencv().INTER_LINEAR)


class _Fit(NamedTuple):
    warp: Array
    difference: float  #: What is left where the picture has edges, in levels.
    doubt: float  #: The standard error at the furthest corner, in LR pixels.


def find_warp(hr: Array, lr: Array, scale: float, usable: Array) -> Array | None:
    """Return None unless the two surely line up. ``scale`` only suggests where to look first.

    ``usable`` says which pixels of LR are not missing.
    """
    size = lr.shape[0], lr.shape[1]
    for guess in _guesses(hr, lr, scale) if min(*size, *hr.shape) >= _TILE else ():
        if not _is_likely(guess, size):
            continue
        draw, on_hr = AtLowResolution(hr, guess, size), (hr.shape[0], hr.shape[1])
        try:
            warp, _, doubt = _exact(guess, draw, lr, on_hr, usable)
            tiles = Tiles.of(draw(warp), lr, usable & covered(warp, on_hr, size))
            if tiles.unlike.sum() > _MOST_UNLIKE * tiles.detailed.sum():  # They pull on the warp.
                alike = usable & ~_around(tiles.unlike, size)
                warp, _, doubt = _exact(warp, draw, lr, on_hr, alike)
                tiles = Tiles.of(draw(warp), lr, usable & covered(warp, on_hr, size))
        except np.linalg.LinAlgError:  # The warp ran away, or there is nothing to go by.
            continue
        if doubt < _MOST_DOUBT and _is_likely(warp, size) and tiles.mostly_agree:
            return np.asarray(warp / warp[2, 2])
    return None


def _exact(guess: Array, draw: AtLowResolution, lr: Array, hr: Size, usable: Array) -> _Fit:
    """Refine a guess on the ``usable`` pixels of LR, with perspective if that is clearly better."""
    refined = partial(_refined, draw=draw, lr=lr, hr=hr, usable=usable)
    rough = refined(guess, sigma=_COARSE, perspective=bool(guess[2, :2].any())).warp
    fit = refined(_affine_like(rough, (lr.shape[0], lr.shape[1])), sigma=_FINE, perspective=False)
    bent = refined(rough if rough[2, :2].any() else fit.warp, sigma=_FINE, perspective=True)
    return bent if bent.difference < _CLEARLY_BETTER * fit.difference else fit


def _guesses(hr: Array, lr: Array, scale: float) -> Iterator[Array]:
    """Take the two for the same view, and then for views at the scale. Last, seek only a shift."""
    cv2, (height, width) = opencv(), lr.shape
    factor = float(np.clip(max(lr.shape), *_FEATURE_SIDES)) / max(lr.shape)
    theirs = _features(lr, factor, factor)
    same_view = factor * width / hr.shape[1], factor * height / hr.shape[0]
    for across, down in dict.fromkeys([same_view, (factor / scale, factor / scale)]):
        ours = _features(hr, across, down)
        if min(len(theirs[0]), len(ours[0])) < 8:
            continue
        matches = cv2.BFMatcher().knnMatch(theirs[1], ours[1], k=2)
        pairs = [(a.queryIdx, a.trainIdx) for a, b in matches if a.distance < 0.8 * b.distance]
        if len(pairs) < 6:
            continue
        points = theirs[0][[a for a, _ in pairs]], ours[0][[b for _, b in pairs]]
        slack = {"method": cv2.RANSAC, "ransacReprojThreshold": 2 / math.sqrt(across * down)}
        flat, agreeing = cv2.estimateAffine2D(*points, **slack)
        bent, more = cv2.findHomography(*points, **slack)
        if flat is not None and bent is not None and more.sum() > 1.2 * agreeing.sum() + 4:
            yield bent
        if flat is not None:
            yield np.vstack([flat, [0, 0, 1]])
    small = cv2.resize(hr, (width, height), interpolation=cv2.INTER_AREA)
    down, right = whole_shift(lr, small)
    yield zoom(hr.shape[1] / width, hr.shape[0] / height) @ shift(-right, -down)


def _features(picture: Array, across: float, down: float) -> tuple[Array, Array]:
    """Return the places and descriptions of SIFT's features on a resized copy."""
    cv2, (height, width) = opencv(), picture.shape
    limit = min(1, 2 * _FEATURE_SIDES[1] / max(width * across, height * down))
    size = max(1, round(width * across * limit)), max(1, round(height * down * limit))
    method = cv2.INTER_AREA if size[0] < width else cv2.INTER_CUBIC
    small = cv2.resize(picture, size, interpolation=method)
    low, high = np.percentile(small[::2, ::2], [0.5, 99.5])
    levels = ((small - low) * (255 / max(high - low, 1))).clip(0, 255).astype(np.uint8)
    found, descriptions = cv2.SIFT_create(1500, contrastThreshold=0.02).detectAndCompute(
        levels, None
    )
    places = np.array([each.pt for each in found]).reshape(-1, 2)
    return moved(zoom(width / size[0], height / size[1]), places), descriptions


def _corners(size: Size) -> Array:
    return np.asarray(np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * size[::-1] - 0.5)


def _is_likely(warp: Array, size: Size) -> bool:
    """Whether it neither mirrors the picture, nor squashes it, nor folds it over the horizon."""
    if not np.isfinite(warp).all() or (_corners(size) @ warp[2, :2] + warp[2, 2] <= 0).any():
        return False
    slopes = slopes_in(warp, size)
    most, least = np.linalg.svd(slopes, compute_uv=False)
    return bool(np.linalg.det(slopes) > 0 and least > 0.1 and most < min(_MOST_STRETCH * least, 64))


def _affine_like(warp: Array, size: Size) -> Array:
    corners = np.column_stack([_corners(size), np.ones(4)])
    rows = np.linalg.lstsq(corners, moved(warp, corners[:, :2]), rcond=None)[0].T
    return np.vstack([rows, [0, 0, 1]])


def _refined(
    warp: Array,
    draw: AtLowResolution,
    lr: Array,
    hr: Size,
    usable: Array,
    sigma: float,
    perspective: bool,
) -> _Fit:
    """Take Gauss-Newton steps. Tones and blur are fitted too, and outliers count for little."""
    size, target, weights = (lr.shape[0], lr.shape[1]), blurred(lr, sigma), None
    step, margin = math.ceil(math.sqrt(lr.size / _MOST_SAMPLES) * sigma), math.ceil(2 * sigma) + 1
    cv2, square = opencv(), np.ones((2 * margin + 1,) * 2, np.uint8)
    inside = cv2.erode((covered(warp, hr, size) & usable).view(np.uint8), square, borderValue=0)
    rows, columns = (step * at for at in np.nonzero(inside[::step, ::step]))
    if len(rows) < 64:
        raise np.linalg.LinAlgError
    half = max(np.ptp(rows), np.ptp(columns)) / 2
    from_unit = shift(columns.mean(), rows.mean()) @ np.diag([half, half, 1])
    to_unit = np.diag([1 / half, 1 / half, 1]) @ shift(-columns.mean(), -rows.mean())
    x, y = (columns - columns.mean()) / half, (rows - rows.mean()) / half
    wanted, places = target[rows, columns], rows * size[1] + columns
    for _ in range(_MOST_STEPS):
        picture = blurred(draw(warp), sigma).ravel()
        here, left, right, above, below = (
            picture.take(places + by).astype(np.float64) for by in (0, -1, 1, -size[1], size[1])
        )
        tone, gain = (here - here.mean()) / (here.std() + 1e-6), wanted.std() / (here.std() + 1e-6)
        moves = _moves(x, y, gain * (right - left) / 2, gain * (below - above) / 2, perspective)
        tones = [np.ones_like(x), tone, tone**2, tone**3, x, y, x * tone, y * tone]
        design = np.array([*moves, *tones, left + right - 2 * here, above + below - 2 * here])
        edges = np.hypot(moves[2], moves[5])
        for _ in range(3 if weights is None else 1):
            fit, inverse, errors = least_squares(design, wanted, weights, 1e-6)
            usual = float(np.median(errors[edges >= np.median(edges)])) + 0.02
            weights = 1 / (1 + (errors / (4 * usual)) ** 2) ** 2
        change = np.append(fit[: len(moves)] / half, np.zeros(9 - len(moves))).reshape(3, 3)
        warp = warp @ from_unit @ (np.eye(3) + change) @ to_unit
        if np.abs(fit[: len(moves)]).sum() < 0.01 * sigma**2:
            break
    # Under the blur, many neighbouring errors are alike.
    alike = max(1, 4 * math.pi * sigma**2 / step**2)
    doubt = 1.5 * usual * math.sqrt(alike * abs(inverse.diagonal()[: len(moves)].sum()))
    return _Fit(warp, float(np.average(np.minimum(errors, 8 * usual), weights=edges + 1e-9)), doubt)


def least_squares(
    design: Array, wanted: Array, weights: Array | None, ridge: Array | float
) -> tuple[Array, Array, Array]:
    """Return the weights of the rows of ``design``, their covariance but for a factor, and errors.

    The products are small, so that BLAS starts no threads beside ours.
    """
    rows = np.vstack([design, wanted])
    weighted = rows if weights is None else rows * weights
    parts = (slice(at, at + _SERIAL) for at in range(0, len(wanted), _SERIAL))
    sums = np.sum([weighted[:, part] @ rows[:, part].T for part in parts], axis=0)
    inverse = np.linalg.inv(sums[:-1, :-1] + ridge * np.eye(len(design)))
    fit = inverse @ sums[:-1, -1]
    return fit, inverse, np.abs(wanted - np.einsum("i,in->n", fit, design))


def _moves(x: Array, y: Array, across: Array, down: Array, perspective: bool) -> list[Array]:
    """Return how the picture changes with each number of the warp, given its slopes."""
    moves = [across * x, across * y, across, down * x, down * y, down]
    outwards = across * x + down * y
    return [*moves, -outwards * x, -outwards * y] if perspective else moves


class Tiles(NamedTuple):
    """How two pictures compare in each square of ``_TILE`` pixels."""

    detailed: Array
    shifts: Array  #: In pixels. NaN where the two show different things, or nothing.
    is_faint: bool = True  #: Neither has any detail to speak of, as in a fade to black.

    @classmethod
    def of(cls, drawn: Array, lr: Array, inside: Array) -> "Tiles":
        tall, wide = (side // _TILE for side in lr.shape)

        def means(values: Array) -> Array:
            tiles = values[: tall * _TILE, : wide * _TILE].reshape(tall, _TILE, wide, _TILE)
            return np.asarray(tiles.mean(axis=(1, 3), dtype=np.float64))

        weight = inside.astype(np.float32)
        if not (whole := means(weight) > 0.5).any():
            return cls(whole, np.zeros(whole.shape))
        ours, theirs = ((blurred(p, _FINE) - blurred(p, 4 * _FINE)) * weight for p in (drawn, lr))
        products = (ours, ours), (theirs, theirs), (ours, theirs)
        power, other, shared = (means(a * b) + 1e-9 for a, b in products)
        usual, most = np.percentile(power[whole], [50, 98])
        down, across = np.gradient(ours)
        xx, xy, yy = (means(a * b) for a, b in ((across, across), (across, down), (down, down)))
        gain = power / np.maximum(shared, 1e-9)
        bx, by = (means(slope * theirs) * gain - means(slope * ours) for slope in (across, down))
        xx, yy = xx + 0.02 * (xx + yy), yy + 0.02 * (xx + yy)  # No shift shows along an edge.
        shifts = np.hypot(yy * bx - xy * by, xx * by - xy * bx) / (xx * yy - xy**2 + 1e-18)
        telling = whole & (power >= most / 25)
        shifts[~telling | (shared <= _LEAST_CORRELATION * np.sqrt(power * other))] = np.nan
        is_faint = max(most, np.percentile(other[whole], 98)) < _FAINT**2
        return cls(telling & (power >= usual), shifts, bool(is_faint))

    @property
    def mostly_agree(self) -> bool:
        shifts = self.shifts[self.detailed]
        return bool(len(shifts) and np.mean(shifts <= _MOST_SHIFT) >= _LEAST_AGREEING)

    @property
    def usual_shift(self) -> float:
        """Where the two show different things, they count as a whole tile apart."""
        shifts = np.nan_to_num(self.shifts[self.detailed], nan=_TILE)
        return 0 if self.is_faint else float(np.median(shifts))

    @property
    def unlike(self) -> Array:
        """The detailed tiles in which the two show different things."""
        return np.asarray(self.detailed & np.isnan(self.shifts))

    def displaced(self, size: Size) -> Array:
        """Return which pixels show the same thing in another place, as with parallax."""
        return _around((self.shifts > _MOST_SHIFT) & (not self.is_faint), size)


def _around(tiles: Array, size: Size) -> Array:
    """Return the pixels of ``tiles``, and half of the next, into which an object may reach."""
    pixels = np.zeros(size, bool)
    for top, left in np.argwhere(tiles) * _TILE - _TILE // 2:
        pixels[max(top, 0) : top + 2 * _TILE, max(left, 0) : left + 2 * _TILE] = True
    return pixels
