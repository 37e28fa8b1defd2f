"""PSNR and SSIM, and the conventions by which papers compute them."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from srdata.base.validation import as_scale, one_of, whole_number
from srdata.errors import OptionError
from srdata.pixels.arrays import as_array, channels_come_last, is_tensor
from srdata.pixels.color import rgb_to_y
from srdata.pixels.image import planes_of
from srdata.pixels.levels import Array, data_range_of, to_depth

_WINDOW = np.exp(-((np.arange(11) - 5) ** 2) / (2 * 1.5**2))
_WINDOW /= _WINDOW.sum()
_STRIP_VALUES = 1 << 18
_ALL_HOLES = "The holes in the reference leave nothing to score."


class Rules(NamedTuple):
    """All that differs between the protocols."""

    #: Methods take and give 8-bit RGB, grey is three equal channels, and Y is then not rounded.
    rgb_first: bool = False
    has_border: bool = True  #: As many pixels as the scale are left out on each side.
    #: SSIM rounds Y after all, and clips its contrast and structure term at zero.
    clipped_ssim: bool = False

    def border(self, scale: float) -> int:
        """Denoising, at scale 1, leaves none out."""
        return math.ceil(scale) if self.has_border and scale > 1 else 0


PROTOCOLS = {
    "srcnn": Rules(),
    "basicsr": Rules(rgb_first=True),
    "pyiqa": Rules(rgb_first=True, has_border=False, clipped_ssim=True),
}


def psnr(
    image: Any,
    reference: Any,
    *,
    protocol: str | None = None,
    scale: float | None = None,
    color: str | None = None,
    data_range: float | None = None,
    shave: int | None = None,
    skip_holes: bool = False,
) -> float:
    """Return the peak signal-to-noise ratio, 10 log10(data_range^2 / MSE), in dB.

    Higher is better, and equal images give infinity. With a ``protocol``, the score is the one that
    ``evaluate`` gives an 8-bit picture. Without one, nothing is rounded or converted to Y.

    Args:
        image: An image (H, W), an array (H, W, C), a tensor (C, H, W), or a batch (N, C, H, W),
            which gives the mean over its images. There may be any number of channels, and up to
            four are recognised at either end.
        reference: The ground truth, of the same shape.
        protocol: "srcnn", "basicsr" or "pyiqa". It decides the rounding, the Y and the border.
        scale: How many times the image was enlarged, which a protocol's border depends on.
        color: What a protocol scores: "y", the default, or "rgb".
        data_range: The value of white. By default it is 255 for uint8, 65535 for uint16, and 1 or
            255 for floats, going by the largest value in ``reference``.
        shave: Pixels to leave out on each side. By default the protocol's, or none.
        skip_holes: Leave out every pixel that is NaN in any channel of ``reference``, whatever
            ``image`` holds there, and any image of a batch that has no pixel left.

    Examples:
        >>> import numpy as np, srdata
        >>> round(srdata.psnr(np.zeros((4, 4)), np.full((4, 4), 0.1)), 6)
        20.0
    """
    asked = _Asked(protocol, scale, color, data_range, shave, skip_holes)
    a, b, white = asked.batches(image, reference, smallest=1)
    errors = [fmean(_mean_squares(x, y, skip_holes)) for x, y in zip(a, b, strict=True)]
    scores = [10 * math.log10(white**2 / e) if e else math.inf for e in errors]
    return float(np.mean(_without_nan(scores)))


def ssim(
    image: Any,
    reference: Any,
    *,
    protocol: str | None = None,
    scale: float | None = None,
    color: str | None = None,
    data_range: float | None = None,
    shave: int | None = None,
    skip_holes: bool = False,
) -> float:
    """Return the structural similarity (SSIM) of Wang, Bovik, Sheikh and Simoncelli, 2004.

    Higher is better, and equal images give 1. The window is an 11x11 Gaussian of sigma 1.5, over
    the valid region, with no downsampling. Channels and images are averaged.

    Args:
        image: An image or a batch, in any shape that ``psnr`` takes.
        reference: The ground truth, of the same shape.
        protocol: As in ``psnr``.
        scale: As in ``psnr``.
        color: As in ``psnr``.
        data_range: The value of white, with the same default as in ``psnr``.
        shave: Pixels to leave out on each side. By default the protocol's, or none.
        skip_holes: Leave out every window that touches a NaN in ``reference``.

    Examples:
        >>> import numpy as np, srdata
        >>> image = np.random.default_rng(0).random((32, 32))
        >>> round(srdata.ssim(image, image), 6), srdata.ssim(image / 2, image) < 0.7
        (1.0, True)
    """
    asked = _Asked(protocol, scale, color, data_range, shave, skip_holes)
    a, b, white = asked.batches(image, reference, len(_WINDOW))
    clipped = protocol is not None and PROTOCOLS[protocol].clipped_ssim
    if clipped:
        a, b = np.rint(a), np.rint(b)
    each = (_similarities(x, y, white, skip_holes, clipped) for x, y in zip(a, b, strict=True))
    return fmean(_without_nan([score for scores in each for score in scores]))


def unrounded_y(rgb: Array) -> Array:
    """Return the Y (1, H, W) of planes (3, H, W) from 0 to 255, in float32 as BasicSR has it."""
    return rgb_to_y(np.moveaxis(rgb, 0, 2).astype(np.float32), data_range=255)[None]


class _Asked(NamedTuple):
    """The options of ``psnr`` and ``ssim``."""

    protocol: str | None
    scale: float | None
    color: str | None
    data_range: float | None
    shave: int | None
    skip_holes: bool

    def batches(self, image: Any, reference: Any, smallest: int) -> tuple[Array, Array, float]:
        """Return the two batches (N, C, H, W) as they are compared, and their white."""
        if self.protocol is None:
            if self.scale is not None or self.color is not None:
                raise OptionError('scale and color belong to a protocol, as in protocol="basicsr".')
            return _as_batches(image, reference, self, self.shave or 0, smallest)
        rules, shave = PROTOCOLS[one_of("protocol", self.protocol, PROTOCOLS)], self.shave
        if shave is None:
            if self.scale is None and rules.has_border:
                raise OptionError(f"The {self.protocol} protocol needs the scale, as in scale=2.")
            shave = rules.border(as_scale(self.scale or 1))
        a, b, white = _as_batches(image, reference, self, shave, smallest)
        holes = np.isnan(b).any(axis=1, keepdims=True)
        a, b = (self._scored(np.nan_to_num(each), white, rules) for each in (a, b))
        return a, np.where(holes, np.float32("nan"), b) if holes.any() else b, 255

    def _scored(self, batch: Array, white: float, rules: Rules) -> Array:
        levels, channels = to_depth(batch, white, np.uint8), batch.shape[1]
        if channels != 3 and (channels != 1 or rules.rgb_first):
            raise OptionError(
                f"The {self.protocol} protocol scores RGB, and these images have {channels} "
                'channel(s). For Y, use protocol="srcnn". For grey, repeat it three times.'
            )
        if one_of("color", self.color or "y", ("y", "rgb")) == "rgb" or channels == 1:
            return levels
        if rules.rgb_first:
            return np.stack([unrounded_y(rgb) for rgb in levels])
        return np.stack([rgb_to_y(np.moveaxis(rgb, 0, 2))[None] for rgb in levels])


def band_errors(image: Array, reference: Array) -> Array:
    """Return each band's mean squared error, as float64, for arrays (H, W) or (H, W, C).

    A pixel that is NaN in any band of ``reference`` is left out. With none left, all are NaN.
    """
    return np.array(_mean_squares(planes_of(image), planes_of(reference), skip_holes=True))


def mean_ssim(image: Array, reference: Array, white: float, clipped: bool = False) -> float:
    """Return the SSIM of arrays (H, W) or (H, W, C), or NaN if every window touches a hole."""
    if min(reference.shape[:2]) < len(_WINDOW):
        return math.nan
    return fmean(_similarities(planes_of(image), planes_of(reference), white, True, clipped))


def _without_nan(scores: list[float]) -> list[float]:
    scored = [score for score in scores if not math.isnan(score)]
    if not scored:
        raise OptionError(_ALL_HOLES)
    return scored


class _Strip(NamedTuple):
    """A few rows of two images (C, H, W), and the holes among them if there are any."""

    image: Array
    reference: Array
    holes: Array | None

    def bands(self) -> Iterator[tuple[Array, Array]]:
        """Yield each band of both as float64, with zero in the holes."""
        for x, y in zip(self.image, self.reference, strict=True):
            a, b = x.astype(np.float64), y.astype(np.float64)
            if self.holes is not None:
                a[self.holes] = b[self.holes] = 0
            yield a, b


def _strips(x: Array, y: Array, skip_holes: bool, overlap: int = 0) -> Iterator[_Strip]:
    """Yield both images a few rows at a time, so that no whole copy is made."""
    _, height, width = x.shape
    rows = max(_STRIP_VALUES // width, 4 * overlap, 1)
    for top in range(0, height - overlap, rows):
        a, b = (each[:, top : top + rows + overlap] for each in (x, y))
        holes = np.isnan(b.min(axis=0)) if skip_holes else None
        yield _Strip(a, b, holes if holes is not None and holes.any() else None)


def _mean_squares(x: Array, y: Array, skip_holes: bool) -> list[float]:
    sums, count = [], 0
    for strip in _strips(x, y, skip_holes):
        sums.append([np.square(a - b).sum() for a, b in strip.bands()])
        count += strip.image[0].size if strip.holes is None else int((~strip.holes).sum())
    return _band_means(sums, count)


def _similarities(x: Array, y: Array, white: float, skip_holes: bool, clipped: bool) -> list[float]:
    overlap = len(_WINDOW) - 1
    sums, count = [], 0
    for strip in _strips(x, y, skip_holes, overlap):
        maps = (_similarity(a / white, b / white, clipped) for a, b in strip.bands())
        if strip.holes is None:
            count += math.prod(side - overlap for side in strip.image.shape[1:])
        else:
            whole = _smooth(strip.holes.astype(np.float64)) == 0
            maps = (each[whole] for each in maps)
            count += int(whole.sum())
        sums.append([each.sum() for each in maps])
    return _band_means(sums, count)


def _band_means(sums_by_strip: list[list[float]], count: int) -> list[float]:
    bands = zip(*sums_by_strip, strict=True)
    return [math.fsum(sums) / count if count else math.nan for sums in bands]


def _similarity(x: Array, y: Array, clipped: bool) -> Array:
    mean_x, mean_y = _smooth(x), _smooth(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    covariance, variances = _smooth(x * y) - product, _smooth(x * x + y * y) - squares
    c1, c2 = 0.01**2, 0.03**2
    structure = 2 * covariance + c2
    if clipped:
        structure.clip(0, None, out=structure)
    similarity = (2 * product + c1) * structure / ((squares + c1) * (variances + c2))
    return np.asarray(similarity)


def _smooth(plane: Array) -> Array:
    for axis in (0, 1):
        plane = np.lib.stride_tricks.sliding_window_view(plane, len(_WINDOW), axis) @ _WINDOW
    return plane


def _as_batches(
    image: Any, reference: Any, asked: _Asked, shave: int, smallest: int
) -> tuple[Array, Array, float]:
    a, b = as_array(image), as_array(reference)
    if a.shape != b.shape or not 2 <= a.ndim <= 4 or a.size == 0:
        raise OptionError(
            f"The images have shapes {a.shape} and {b.shape}. They must share one shape: "
            "(H, W), (H, W, C), (C, H, W) or (N, C, H, W)."
        )
    has_holes = asked.skip_holes and bool(np.isnan(b.min()))
    axes_matter = bool(shave or asked.protocol) or smallest > 1 or has_holes
    if _channels_last(image, reference, a.shape, axes_matter):
        a, b = np.moveaxis(a, -1, -3), np.moveaxis(b, -1, -3)
    a, b = (np.expand_dims(each, tuple(range(4 - each.ndim))) for each in (a, b))
    white = _white(a, b, asked.data_range, has_holes)
    height, width = a.shape[-2:]
    if min(height, width) - 2 * whole_number("shave", shave, 0) < smallest:
        raise OptionError(
            f"An image of {width}x{height} less {shave} pixels on each side is too small to score: "
            f"{smallest} pixels must remain."
        )
    rows, columns = slice(shave, height - shave), slice(shave, width - shave)
    return a[..., rows, columns], b[..., rows, columns], white


def _white(a: Array, b: Array, data_range: float | None, has_holes: bool) -> float:
    """Return the value of white in two batches, which must be finite and on one scale."""
    present = ~np.isnan(b.min(axis=1, keepdims=True)) if has_holes else np.True_
    if not present.any():
        raise OptionError(_ALL_HOLES)
    ends_a, ends_b = _min_and_max(a, present), _min_and_max(b, present)
    if not np.isfinite([*ends_a, *ends_b]).all():
        hint = " If NaN marks holes in the reference, pass skip_holes=True."
        raise OptionError(
            "An image holds NaN or infinite values, so it has no score."
            + (hint if np.isnan(ends_b).any() else "")
        )
    white = data_range_of(ends_b, data_range)
    if data_range is not None:
        return white
    if a.dtype.kind == "u" and data_range_of(ends_a, None) != white:
        raise OptionError(f"The image is {a.dtype} but white is {white:g} in the reference.")
    peak, counted = ends_a[1], present if has_holes else True
    if a.dtype.kind == "f":
        too_dark = 0 < peak <= 2 and b.mean(where=counted) > 2  # 0-1 against 0-255.
        too_bright = white == 1 and a.mean(where=counted) > 16  # 0-255 against 0-1.
        if too_dark or too_bright:
            raise OptionError(
                f"The image reaches {peak:g} but white is {white:g} in the reference. "
                "Put both on one scale, or pass data_range=."
            )
    return white


def _min_and_max(batch: Array, present: Array | np.bool_) -> Array:
    """Return the least and the greatest value of the ``present`` pixels, in their own type."""
    if present.all():
        return np.array([batch.min(), batch.max()])
    image, _, row, column = np.unravel_index(present.argmax(), present.shape)
    first = batch[image, 0, row, column]
    return np.array([end(batch, where=present, initial=first) for end in (np.min, np.max)])


def _channels_last(image: Any, reference: Any, shape: tuple[int, ...], matters: bool) -> bool:
    """Whether ``shape`` ends in its channels. If unclear, raise an error when that ``matters``."""
    if len(shape) == 2:
        return False
    if len(shape) == 4 and is_tensor(image) and is_tensor(reference):
        return bool(channels_come_last(shape[1:], tensor=True))
    # A batch of arrays is (N, C, H, W), as a batch of tensors is.
    first = (len(shape) == 4 or is_tensor(each) for each in (image, reference))
    answers = {channels_come_last(shape[-3:], tensor) for tensor in first}
    answers.discard(None)
    if len(answers) != 1 and matters:
        raise OptionError(
            f"It is not plain which axis of {shape} holds the channels. Give tensors as (C, H, W) "
            "and arrays as (H, W, C). To settle it, give two tensors (N, C, H, W)."
        )
    return answers == {True}
