"""The damage that video codecs and WebP do: encoding pictures in memory, and decoding them again.

Pictures are float32 (H, W, C), from 0 to 255, with one channel or three.
"""

import io
from bisect import bisect_left
from collections.abc import Sequence
from fractions import Fraction
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from srdata.base.extras import import_extra
from srdata.degradations.kernels import Values
from srdata.errors import SRDataError
from srdata.pixels.levels import Array, to_depth


class Codec(NamedTuple):
    """FFmpeg's names for the two halves, and the options with which a result repeats exactly."""

    encoder: str
    decoder: str
    worst: int  #: The highest crf.
    options: dict[str, str]
    has_crf: bool = True  #: Without it, the number is a fixed quantiser.


CODECS = {
    "h264": Codec("libx264", "h264", 51, {"x264-params": "cpu-independent=1"}),
    "vp9": Codec("libvpx-vp9", "vp9", 63, {"cpu-used": "4"}),
    "mpeg2": Codec("mpeg2video", "mpeg2video", 31, {}, has_crf=False),
    "mpeg4": Codec("mpeg4", "mpeg4", 31, {}, has_crf=False),
}
BLOCK = 16
_RATE = 25  # Frames a second.
_BITRATE_AREA = 256 * 256  # A bitrate is for so many HR pixels.
_LONGEST_SIDE = 8176  # MPEG-4's limit. The others are a little higher.

# BT.601 with the range of video, in which Y runs from 16 to 235.
_TO_YUV = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]])
_TO_YUV = (_TO_YUV / 255).astype(np.float32)
_TO_RGB, _ZERO = np.linalg.inv(_TO_YUV), np.array([16, 128, 128], np.float32)


def pyav() -> Any:
    return import_extra("av", "video", "A chain with a video step")


def through_video(
    pictures: Sequence[Array], values: Values, offset: tuple[int, int], hr_area: int
) -> list[Array]:
    """Encode the pictures together, as 4:2:0, with their first block begun ``offset`` earlier."""
    codec, padded = CODECS[values["codec"]], [_padded(picture, offset) for picture in pictures]
    encode = cache(partial(_encoded, codec, list(map(_to_yuv420, padded))))
    bits = values["bitrate"] * hr_area / _BITRATE_AREA

    def fits(quantiser: int) -> bool:
        return bool(8 * sum(packet.size for packet in encode(quantiser)) <= bits * len(padded))

    if not bits:
        packets = encode(min(values["crf"], codec.worst))
    elif codec.has_crf:
        packets = encode(None, bits)
    else:  # Their own control of the rate leaves the first frame as it is, however low the rate.
        packets = encode(bisect_left(range(codec.worst), True, 1, key=fits))
    decoder = pyav().CodecContext.create(codec.decoder, "r")
    decoder.thread_count = 1
    frames = [frame for packet in [*packets, None] for frame in decoder.decode(packet)]
    decoded = (_to_rgb(frame.to_ndarray()) for frame in frames)
    return [_like(old, new, offset) for old, new in zip(pictures, decoded, strict=True)]


def _encoded(codec: Codec, frames: list[Array], crf: int | None, bits: float = 0) -> list[Any]:
    """Return the packets for a ``crf``, or else for so many ``bits`` a frame."""
    av, options, packets = pyav(), dict(codec.options), []
    encoder = av.CodecContext.create(codec.encoder, "w")
    encoder.height, encoder.width = len(frames[0]) * 2 // 3, frames[0].shape[1]
    encoder.pix_fmt, encoder.thread_count = "yuv420p", 1
    encoder.framerate, encoder.time_base = Fraction(_RATE), Fraction(1, _RATE)
    if crf is None:
        encoder.bit_rate = max(1000, round(bits * _RATE))
    elif codec.has_crf:
        encoder.bit_rate, options["crf"] = 0, str(crf)
    else:
        encoder.qmin = encoder.qmax = max(1, crf)
    encoder.options = options
    for number, planes in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
        frame.pts = number
        packets += encoder.encode(frame)
    return [*packets, *encoder.encode(None)]


def through_webp(picture: Array, quality: int, offset: tuple[int, int]) -> Array:
    file, rgb = io.BytesIO(), to_depth(_padded(picture, offset), 255, np.uint8)
    Image.fromarray(rgb).save(file, "WEBP", quality=quality)
    with Image.open(file) as decoded:
        return _like(picture, np.asarray(decoded.convert("RGB"), np.float32), offset)


def _padded(picture: Array, offset: tuple[int, int]) -> Array:
    """Return it as RGB, mirrored out to whole blocks."""
    ends = [(at, -(at + side) % BLOCK) for at, side in zip(offset, picture.shape, strict=False)]
    padded = np.pad(picture.clip(0, 255), [*ends, (0, 0)], "symmetric")
    if max(padded.shape) > _LONGEST_SIDE:
        raise SRDataError(
            f"A codec takes at most {_LONGEST_SIDE:,} pixels a side, and the chain reaches "
            f"{max(padded.shape):,}. Crop the image, or leave out that step."
        )
    return np.broadcast_to(padded, (*padded.shape[:2], 3))


def _like(original: Array, rgb: Array, offset: tuple[int, int]) -> Array:
    """Cut ``rgb`` back, and give it the mean colour of the ``original``.

    8-bit YUV and a coarse quantiser move that by a level or two, which a network cannot undo.
    """
    (top, left), (height, width, channels) = offset, original.shape
    rgb = rgb[top : top + height, left : left + width]
    picture = rgb if channels == 3 else rgb.mean(axis=2, keepdims=True)
    error = (picture.clip(0, 255) - original.clip(0, 255)).mean(axis=0).mean(axis=0)
    return np.asarray((picture.clip(0, 255) - error).clip(0, 255), np.float32)


def _to_yuv420(rgb: Array) -> Array:
    """Return the three planes one under the other, as PyAV takes them."""
    cv2, (height, width) = opencv(), rgb.shape[:2]
    yuv = cv2.transform(np.ascontiguousarray(rgb), np.column_stack([_TO_YUV, _ZERO]))
    halved = cv2.resize(yuv, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
    planes = [plane.ravel() for plane in (yuv[..., 0], halved[..., 1], halved[..., 2])]
    return to_depth(np.concatenate(planes), 255, np.uint8).reshape(-1, width)


def _to_rgb(planes: Array) -> Array:
    cv2, height, width = opencv(), len(planes) * 2 // 3, planes.shape[1]
    planes = planes.astype(np.float32)
    chroma = planes[height:].reshape(2, height // 2, width // 2)
    yuv = cv2.merge([planes[:height], *(cv2.resize(each, (width, height)) for each in chroma)])
    return np.asarray(cv2.transform(yuv, np.column_stack([_TO_RGB, -_TO_RGB @ _ZERO])))


@cache
def opencv() -> Any:
    return import_extra("cv2", "degrade", "A chain of degradations")
