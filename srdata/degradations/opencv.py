"""Running a program on one picture with OpenCV, which releases the GIL, so threads run at once.

Each step's function takes a picture and the ``Drawn`` step, and returns the new picture. A picture
is float32 (H, W, C), from 0 to 255. Borders are mirrored, as in ``imresize``.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from srdata.degradations.codecs import opencv, through_video, through_webp
from srdata.degradations.kernels import (
    UNSHARP,
    gaussian_table,
    poisson_table,
    random_words,
    taps_for,
)
from srdata.degradations.steps import Drawn, Program, is_clipped
from srdata.errors import SRDataError
from srdata.pixels.color import BRIGHTNESS
from srdata.pixels.levels import Array, to_255
from srdata.pixels.resize import resize as resize_exactly

_Runner: TypeAlias = Callable[[Array, Drawn], Any]

# For a wider kernel, filter2D uses an FFT in doubles, which is four times slower than in floats.
_WIDEST_DIRECT_KERNEL = 11
_LONGEST_JPEG_SIDE = 65_500
_BY_PILLOW = {"triangle": Image.Resampling.BILINEAR, "lanczos": Image.Resampling.LANCZOS}
_MOST_CHANNELS = 4  # Some of OpenCV's functions, such as its resize by area, take no more.


def run(hr: Array, program: Program) -> tuple[Array, Array | None]:
    """Return the input that ``program`` makes of the plane ``hr``, and the label if that changed.

    Both are float32 (C, H, W), from 0 to 255.
    """
    return run_on_clip([hr], program)[0]


def run_on_clip(frames: Sequence[Array], program: Program) -> list[tuple[Array, Array | None]]:
    """``run`` for each of the ``frames``, which have one size. A codec gets them together."""
    pictures = [to_255(_merged(list(hr))) for hr in frames]
    labels: list[Array | None] = [None] * len(frames)
    for step in program:
        runner = globals()[step.type.opencv]
        if step.type.takes_clips:
            pictures = runner(pictures, step)
        else:
            steps = step.over(len(frames)) if len(frames) > 1 else [step]
            pictures = [np.atleast_3d(runner(*each)) for each in zip(pictures, steps, strict=True)]
        if step.type.changes_label:
            labels = [picture.transpose(2, 0, 1).copy() for picture in pictures]
    pictures = list(map(_clipped, pictures)) if is_clipped(program) else pictures
    return [(lr.transpose(2, 0, 1), label) for lr, label in zip(pictures, labels, strict=True)]


def _merged(planes: list[Array]) -> Array:
    if len(planes) > _MOST_CHANNELS:
        return np.dstack(planes)
    return np.atleast_3d(opencv().merge(planes))


def _few_channels_at_once(function: _Runner) -> _Runner:
    """Let a step that treats each channel alone take more channels than OpenCV does."""

    @wraps(function)
    def in_groups(picture: Array, step: Drawn) -> Any:
        if picture.shape[2] <= _MOST_CHANNELS:
            return function(picture, step)
        groups = np.split(picture, range(_MOST_CHANNELS, picture.shape[2], _MOST_CHANNELS), axis=2)
        return np.dstack([function(np.ascontiguousarray(group), step) for group in groups])

    return in_groups


def _clipped(picture: Array) -> Array:
    return picture.clip(0, 255, out=picture)


def _rows(picture: Array) -> Array:
    """View a picture as (H, W * C), since OpenCV 5 takes no array of over 128 channels."""
    return picture.reshape(len(picture), -1)


def _bytes(picture: Array) -> Array:
    return np.reshape(opencv().convertScaleAbs(_rows(picture.clip(0, 255))), picture.shape)


def blur(picture: Array, step: Drawn) -> Any:
    """A round Gaussian is separable, so two passes along a line replace the square kernel."""
    values = step.values
    if values["shape"] == "gaussian" and values["beta"] == 1 and values["sigma2"] < 0:
        return _convolve_separably(picture, step)
    return convolve(picture, step)


@_few_channels_at_once
def _convolve_separably(picture: Array, step: Drawn) -> Any:
    cv2, taps = opencv(), step.kernel().sum(axis=0)
    return cv2.sepFilter2D(picture, -1, taps, taps, borderType=cv2.BORDER_REFLECT)


@_few_channels_at_once
def convolve(picture: Array, step: Drawn) -> Any:
    cv2, kernel = opencv(), step.kernel()
    if len(kernel) <= _WIDEST_DIRECT_KERNEL:
        return cv2.filter2D(picture, -1, kernel, borderType=cv2.BORDER_REFLECT)
    return _convolve_by_fft(picture, kernel)


def _convolve_by_fft(picture: Array, kernel: Array) -> Any:
    cv2, side = opencv(), len(kernel)
    height, width, radius = *picture.shape[:2], side // 2
    tall, wide = (cv2.getOptimalDFTSize(length + 2 * radius) for length in (height, width))
    borders = radius, tall - height - radius, radius, wide - width - radius
    weights = np.zeros((tall, wide), np.float32)
    weights[:side, :side] = kernel / (tall * wide)
    response, planes = cv2.dft(weights, nonzeroRows=side), []
    for plane in cv2.split(cv2.copyMakeBorder(picture, *borders, cv2.BORDER_REFLECT)):
        spectrum = cv2.mulSpectrums(cv2.dft(plane), response, 0, conjB=True)
        planes.append(cv2.idft(spectrum, flags=cv2.DFT_REAL_OUTPUT)[:height, :width])
    return cv2.merge(planes)


@_few_channels_at_once
def resize(picture: Array, step: Drawn) -> Any:
    cv2, (height, width), method = opencv(), step.size, step.values["method"]
    if method == "matlab":
        planes = resize_exactly(picture.transpose(2, 0, 1), None, (height, width), 255, np.float64)
        return planes.transpose(1, 2, 0).astype(np.float32, order="C")
    if method in _BY_PILLOW:
        images = (Image.fromarray(plane) for plane in cv2.split(picture))
        return _merged([np.asarray(i.resize((width, height), _BY_PILLOW[method])) for i in images])
    enlarges = height > picture.shape[0] or width > picture.shape[1]
    if method == "nearest" or (method == "area" and enlarges):
        return _resize_by_taps(picture, (height, width), method)
    flag = {"area": cv2.INTER_AREA, "bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}
    return cv2.resize(picture, (width, height), interpolation=flag[method])


def _resize_by_taps(picture: Array, size: tuple[int, int], method: str) -> Array:
    """OpenCV reads some rows one pixel too early, as INTER_AREA does from 72 to 80."""
    for axis, outputs in enumerate(size):
        places, weights = taps_for(np.array([picture.shape[axis]]), np.array([outputs]), method)
        # A weight is repeated along the whole of a row, since NumPy is slow on runs of three.
        weights = weights[:, 0].repeat(picture.shape[2], axis=1) if axis else weights[:, 0, :, None]
        parts = (_rows(picture.take(at, axis, mode="wrap")) for at in places[:, 0])
        total = reduce(operator.iadd, map(operator.imul, parts, weights))
        picture = total.reshape(len(total), -1, picture.shape[2])
    return picture


def gaussian_noise(picture: Array, step: Drawn) -> Array:
    shape = (*picture.shape[:2], 1) if step.values["grey"] else picture.shape
    words = random_words(step.seed, shape)
    noisy = _add_noise(picture, gaussian_table(), words, step.values["sigma"])
    return _clipped(noisy) if step.clips else noisy


def poisson_noise(picture: Array, step: Drawn) -> Array:
    light = picture
    if step.values["grey"] and picture.shape[2] == 3:
        light = opencv().transform(picture, np.array([BRIGHTNESS]))
    elif step.values["grey"] and picture.shape[2] > 1:
        light = picture.mean(axis=2, keepdims=True)
    levels = _bytes(light)
    words = random_words(step.seed, levels.shape) >> 8
    words |= np.left_shift(levels, 8, dtype=np.uint16)
    noisy = _add_noise(picture, poisson_table(), words, step.values["strength"])
    return _clipped(noisy) if step.clips else noisy


def _add_noise(picture: Array, table: Array, words: Array, strength: float) -> Array:
    cv2, noise = opencv(), table.take(words, mode="wrap")  # No index wraps, but this is quickest.
    if noise.shape != picture.shape:
        noise = _merged([noise] * picture.shape[2])
    return np.reshape(cv2.scaleAdd(_rows(noise), strength, _rows(picture)), picture.shape)


def jpeg(picture: Array, step: Drawn) -> Array:
    cv2, (top, left), colour = opencv(), step.offset, picture.shape[2] == 3
    pixels = cv2.copyMakeBorder(_bytes(picture), top, 0, left, 0, cv2.BORDER_REFLECT)
    if max(pixels.shape) > _LONGEST_JPEG_SIDE:
        raise SRDataError(
            f"A JPEG has at most {_LONGEST_JPEG_SIDE:,} pixels a side, and the chain reaches "
            f"{max(pixels.shape):,}. Crop the image, or leave out the jpeg step."
        )
    pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if colour else pixels
    _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, step.values["quality"]])
    pixels = cv2.imdecode(encoded, cv2.IMREAD_UNCHANGED)
    pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if colour else pixels
    return to_255(pixels[top:, left:])


def webp(picture: Array, step: Drawn) -> Array:
    return through_webp(picture, step.values["quality"], step.offset)


def video(pictures: list[Array], step: Drawn) -> list[Array]:
    return through_video(pictures, step.values, step.offset, step.size[0] * step.size[1])


def round_to_bits(picture: Array, step: Drawn) -> Array:
    level = np.float32(255 / (2 ** step.values["bits"] - 1))
    return np.asarray(np.rint(_clipped(picture) / level) * level)


def sharpen(picture: Array, step: Drawn) -> Array:
    soften = Drawn("blur", UNSHARP)
    detail = picture - np.atleast_3d(blur(picture, soften))
    edges = (np.abs(detail) > step.values["threshold"]).astype(np.float32)
    sharp = _clipped(picture + np.float32(step.values["amount"]) * detail)
    return _clipped(picture + np.atleast_3d(blur(edges, soften)) * (sharp - picture))
