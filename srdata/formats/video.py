"""Video files, through PyAV: reading frames as a stream, and writing them with the sound."""

import math
import threading
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np

from srdata.base.extras import import_extra
from srdata.base.messages import warn
from srdata.errors import SRDataError, Unreadable
from srdata.formats.image_file import Frames, ImageFile, damaged, upright, upright_size
from srdata.formats.limits import require_few_pixels
from srdata.formats.options import ReadOptions
from srdata.formats.pillow import refuse_hdr
from srdata.formats.source import Source
from srdata.pixels.image import Header, Image, planes_of
from srdata.pixels.levels import Array

MOST_FRAMES = 1_000_000
# FFmpeg would also take a playlist, and fetch whatever that names.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,yuv4mpegpipe"
_MOST_WAITING = 64  # Frames that are kept for other threads, which will soon ask for them.
_MOST_REORDERED = 4  # The frames between the last few of a cut file may be among the lost.
_NO_TIME = -(2**63)
#: FFmpeg's numbers for the matrices, and the names by which PyAV converts with them.
_MATRICES = {1: "ITU709", 4: "FCC", 5: "ITU601", 6: "ITU601", 7: "SMPTE240M", 9: "BT2020"}
_BT709, _FULL_RANGE = 1, 2
# By default swscale rounds downwards, by over a level, and repeats each colour sample. These are
# BICUBIC, ACCURATE_RND, FULL_CHR_H_INT and FULL_CHR_H_INP, of which PyAV 17 names only the first.
_EXACTLY = 0x4 | 0x40000 | 0x2000 | 0x4000
_INTERLACED = "is interlaced, so whatever moves has combed edges. Deinterlace it first."

# A scene starts where a thumbnail changes by so many levels and far more than it just did, or where
# so large a share of its colours is new.
_LEAST_CHANGE, _SUDDEN, _NEW_COLOURS = 10, 2.5, 0.45
# Animation and raised frame rates show a picture up to so many times, within so many levels.
_MOST_SHOWINGS, _SAME_PICTURE = 4, 1.5


class Video(ImageFile):
    """Frames are decoded in order, so going back starts again from the first.

    Unlike other files, it stays open from the first frame that is read to the last.
    """

    suffix = ".mp4"
    extras = ("its frame rate and sound",)
    is_volume = True

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source, self._lock = source, threading.Lock()
        with _opened(self._source) as (container, stream):
            require_few_pixels(stream.width, stream.height, options.max_pixels)
            times, starts_midway, fault = _times_of_frames(container, stream)
        with _opened(self._source) as (container, stream):
            first = next(container.decode(stream), None)
        if first is None:
            raise damaged(fault or "it has no frame that can be decoded")
        refuse_hdr(first.color_trc)
        # A recording or a lossless cut may begin with frames that need earlier ones.
        late = 0 if first.pts is None or _NO_TIME in times else bisect_left(times, first.pts)
        self._starts_midway = starts_midway or late > 0
        self._times = times[late : -_MOST_REORDERED if fault else None]
        self._orientation, self._size = _orientation_of(first), (first.height, first.width)
        width, height = upright_size(first.width, first.height, self._orientation)
        dtype = np.dtype("u2" if first.format.components[0].bits > 8 else "u1")
        white = 65535 if dtype.itemsize > 1 else None
        count = len(self._times) + bool(fault)  # One frame stands for all that are lost.
        self.headers = [Header(width, height, 3, dtype, "rgb", white=white)] * count
        self._stream: Iterator[tuple[Any, bool]] = iter(())
        self._next = len(self._times)
        self._waiting: dict[int, tuple[Any, bool]] = {}
        self._failure = (len(self._times), fault) if fault else None

    def require_frame(self, frame: int) -> None:
        if self._failure and frame >= self._failure[0]:
            raise damaged(self._failure[1])

    def read(self, frame: int) -> Image:
        with self._lock:
            decoded, starts_scene = self._decoded(frame)
        if (decoded.height, decoded.width) != self._size:
            raise Unreadable("changes its size midway. Cut it there.")
        header = self.headers[frame]
        pixels = upright(np.moveaxis(_as_rgb(decoded, header.deep), 0, 2), self._orientation)
        notes = (_INTERLACED,) if decoded.interlaced_frame else ()
        image = Image.as_stored(planes_of(pixels), header, notes)
        return replace(image, starts_scene=starts_scene)

    def _decoded(self, frame: int) -> tuple[Any, bool]:
        if frame in self._waiting:
            return self._waiting.pop(frame)
        self.require_frame(frame)
        if frame < self._next:
            self._stream = _decode(self._source, strict=not self._starts_midway)
            self._next, self._waiting = 0, {}
        while self._next <= frame:
            try:
                self._waiting[self._next] = next(self._stream)
            except (StopIteration, _pyav().FFmpegError):
                self._failure = self._next, f"it cannot be decoded past frame {self._next:,}"
                raise damaged(self._failure[1]) from None
            self._waiting.pop(self._next - _MOST_WAITING, None)
            self._next += 1
        if self._next == len(self._times):
            self._stream = iter(())  # That closes the file.
        return self._waiting.pop(frame)

    def write_like(self, file: BinaryIO, kind: str, frames: Frames) -> None:
        """Write ``frames`` at this file's times, with its sound as it is."""
        av, header = _pyav(), frames.headers[0]
        with _opened(self._source) as (original, old), av.open(file, "w", kind) as container:
            new = _add_video_stream(container, kind, old, header, self._orientation)
            sound = _Sound(original, container, kind)
            has_times = _NO_TIME not in self._times
            unit = old.time_base if has_times else 1 / Fraction(old.guessed_rate or 25)
            new.time_base = new.codec_context.time_base = unit
            for index in range(len(frames.headers)):
                frame = _as_frame(frames.pixels(index), new.pix_fmt)
                frame.pts, frame.time_base = self._times[index] if has_times else index, unit
                sound.copy_until(frame.pts * unit)
                container.mux(new.encode(frame))
            container.mux(new.encode(None))
            sound.copy_until(math.inf)


def write_video(kind: str, file: BinaryIO, frames: Frames) -> None:
    assert isinstance(frames.original, Video)
    try:
        frames.original.write_like(file, kind, frames)
    except _pyav().FFmpegError as error:
        raise SRDataError(
            f"Cannot write the video ({error.strerror}). Write .mkv, or give a folder."
        ) from error


def _pyav() -> Any:
    return import_extra("av", "video", "Reading video")


@contextmanager
def _opened(source: Source) -> Iterator[tuple[Any, Any]]:
    av, options = _pyav(), {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    with source.open() as file:
        try:
            container = av.open(file, "r", container_options=options, metadata_errors="replace")
        except av.FFmpegError as error:
            raise damaged("its index is missing, or it is no video") from error
        with container:
            if (stream := container.streams.best("video")) is None or not stream.codec_context:
                raise Unreadable("has no pictures that can be decoded. Leave it out.")
            yield container, stream


def _times_of_frames(container: Any, stream: Any) -> tuple["array[int]", bool, str | None]:
    """Go through the packets without decoding them, as far as they are whole.

    Also return whether the file starts within a group of pictures, and why it ends too soon.
    """
    times, stored, end, fault = array("q"), array("q"), 0.0, None
    for packet in container.demux():
        if packet.pts is not None and packet.time_base:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream_index == stream.index and packet.size:
            stored.append(_NO_TIME if packet.pts is None else packet.pts)
            if packet.is_corrupt:
                fault = f"frame {len(stored):,} is incomplete"
                break
            if not packet.is_discard:  # An edit may start after the first frames that it needs.
                times.append(stored[-1])
            if len(times) > MOST_FRAMES:
                raise Unreadable(f"has over {MOST_FRAMES:,} frames. Cut it up.")
    promised, frame = (container.duration or 0) / 1e6, 1 / float(stream.guessed_rate or 25)
    if 0 < end < promised - max(0.1, 2 * frame) and len(stored) != stream.frames:
        fault = fault or f"it ends after {end:.2f} of {promised:.2f} seconds"
    starts_midway = any(_NO_TIME < time < stored[0] for time in stored)
    return array("q", sorted(times)), starts_midway, fault


def _orientation_of(frame: Any) -> int:
    """Return the frame's display matrix as an EXIF orientation, since it may mirror too."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d = np.frombuffer(matrix, np.int32, 5).tolist()
    if abs(a) >= abs(b):
        return ((1, 2), (4, 3))[d < 0][a < 0]
    return ((5, 6), (8, 7))[b < 0][c < 0]


def _decode(source: Source, strict: bool) -> Iterator[tuple[Any, bool]]:
    """Yield each frame, and whether a new scene starts with it. Stop at a damaged one.

    A ``strict`` decoder notices more damage, but takes a start within a group of pictures for some.
    """
    with _opened(source) as (container, stream):
        stream.thread_type = "AUTO"
        stream.codec_context.options = {"err_detect": "explode"} if strict else {}
        shrinker, before = _pyav().video.reformatter.VideoReformatter(), None
        changes = deque([1.5 * _LEAST_CHANGE], _MOST_SHOWINGS)  # The latest is first.
        for frame in container.decode(stream):
            if frame.is_corrupt:
                return
            small = shrinker.reformat(frame, 32, 18, "rgb24", interpolation="AREA", threads=1)
            now, starts_scene = small.to_ndarray().astype(np.int16), False
            if before is not None:
                earlier = next((each for each in changes if each > _SAME_PICTURE), 0)
                changes.appendleft(change := float(np.abs(now - before).mean()))
                is_sudden = change > max(_LEAST_CHANGE, _SUDDEN * earlier)
                is_new = change > 2 * _LEAST_CHANGE and _new_colours(before, now) > _NEW_COLOURS
                starts_scene = is_sudden or is_new
            before = now
            yield frame, starts_scene


def _new_colours(before: Array, now: Array) -> float:
    old, new = (np.bincount((each // 64 @ [16, 4, 1]).ravel(), None, 64) for each in (before, now))
    return float((new - old).clip(0).sum() / new.sum())


def _as_rgb(frame: Any, deep: bool) -> Array:
    """Return planes (3, H, W). Without a tag, players take HD for BT.709 and SD for BT.601."""
    usual = "ITU709" if frame.width >= 1280 or frame.height > 576 else "ITU601"
    is_full = frame.color_range == _FULL_RANGE or frame.format.name.startswith("yuvj")
    rgb = frame.reformat(
        format="gbrp16le" if deep else "gbrp",
        src_colorspace=_MATRICES.get(frame.colorspace, usual),
        src_color_range="JPEG" if is_full or frame.format.is_rgb else "MPEG",
        dst_color_range="JPEG",
        interpolation=_EXACTLY,
        threads=1,
    )
    rows = [np.frombuffer(plane, "<u2" if deep else "u1") for plane in rgb.planes]
    green, blue, red = (each.reshape(rgb.height, -1)[:, : rgb.width] for each in rows)
    return np.stack([red, green, blue])


def _add_video_stream(container: Any, kind: str, old: Any, header: Header, orientation: int) -> Any:
    """H.264, or VP9 for WebM, at a quality whose loss is hard to see."""
    codec = "libvpx-vp9" if kind == "webm" else "libx264"
    stream = container.add_stream(codec, old.guessed_rate or 25, {"crf": "14"})
    stream.height, stream.width, stream.bit_rate = *header.size, 0
    sampling = 444 if header.width % 2 or header.height % 2 else 420
    stream.pix_fmt = f"yuv{sampling}p{'10le' if header.deep else ''}"
    context, was = stream.codec_context, old.codec_context
    context.colorspace, context.color_range = _BT709, 1
    context.color_primaries, context.color_trc = was.color_primaries, was.color_trc
    if shape := old.sample_aspect_ratio:  # A DVD's pixels are not square.
        context.sample_aspect_ratio = 1 / shape if orientation > 4 else shape
    return stream


def _as_frame(pixels: Array, pix_fmt: str) -> Any:
    kind = "rgb24" if pixels.dtype == np.uint8 else "rgb48le"
    return (
        _pyav()
        .VideoFrame.from_ndarray(np.ascontiguousarray(pixels), kind)
        .reformat(
            format=pix_fmt,
            dst_colorspace="ITU709",
            src_color_range="JPEG",
            dst_color_range="MPEG",
            interpolation=_EXACTLY,
        )
    )


class _Sound:
    """Copies the packets of every sound track, in step with the frames."""

    def __init__(self, original: Any, container: Any, kind: str) -> None:
        every, self._container = list(original.streams.audio), container
        # Beside its ordinary sound, a phone may store spatial sound that FFmpeg does not know.
        tracks = [each for each in every if each.codec_context] or every
        try:
            self._copies = {old.index: container.add_stream_from_template(old) for old in tracks}
        except ValueError as error:
            way_out = "Give" if kind == "matroska" else "Write .mkv, or give"
            raise SRDataError(
                f"{kind} cannot hold this sound ({error}). {way_out} a folder for the frames."
            ) from error
        if len(tracks) < len(every):
            warn("A sound track in an unknown format is left out. The others are kept.")
        self._packets = (each for each in (original.demux(tracks) if tracks else ()) if each.size)
        self._reached = -math.inf

    def copy_until(self, seconds: float) -> None:
        while self._reached < seconds and (packet := next(self._packets, None)) is not None:
            self._reached = (packet.dts or 0) * packet.time_base
            packet.stream = self._copies[packet.stream_index]
            self._container.mux(packet)
