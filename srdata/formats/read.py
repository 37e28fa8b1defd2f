"""Reading a source's header or pixels, with every failure turned into a ``BadSource``."""

import hashlib
import io
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any, TypeVar

import numpy as np

from srdata.base.messages import format_bytes
from srdata.errors import MissingExtraError, SRDataError
from srdata.formats.damage import signs_of_damage
from srdata.formats.libraries import strict_and_quiet
from srdata.formats.normalize import chosen_bands, normalize, require_white
from srdata.formats.opening import kind_of, open_stack
from srdata.formats.options import ReadOptions
from srdata.formats.pillow import open_image, open_pillow
from srdata.formats.raster import METADATA_BYTES, Opened, Raster, Unreadable, upright, upright_size
from srdata.formats.ration import BYTES_A_PIXEL, OverRation, ration, rationed
from srdata.formats.source import Source, frames_of
from srdata.formats.stack import Stack
from srdata.pixels.image import CHANNELS, Header, Image, planes_of
from srdata.pixels.levels import Array, Units, to_depth

SEVERAL_FRAMES = (
    "holds several frames; only the first is used. In a TIFF, --all-frames takes every one."
)
T = TypeVar("T")

_FILES_REMEMBERED = 4  # The HR and LR stacks being read, and those just before them.


class Remembered:
    """What was made of the last few files whose frames were read. A copy starts out empty."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files: OrderedDict[object, tuple[threading.Lock, dict[str, Any]]] = OrderedDict()

    def __reduce__(self) -> tuple[type["Remembered"], tuple[()]]:
        return Remembered, ()

    def get(self, source: Source, what: str, make: Callable[[], T]) -> T:
        """Return ``make()``, which is called once for all the frames of a file."""
        if source.frame is None:
            return make()
        key = source.path, source.member
        with self._lock:
            lock, made = self._files.setdefault(key, (threading.Lock(), {}))
            self._files.move_to_end(key)
            if len(self._files) > _FILES_REMEMBERED:
                self._files.popitem(last=False)
        with lock:
            if what not in made:
                made[what] = make()
            result: T = made[what]
        return result


def open_frame(stack: Stack, number: int | None) -> Opened:
    """With no ``number``, a TIFF gives its first page and any other stack must have only one."""
    several = number is None and len(stack.frames) > 1
    if several and not stack.suffix.startswith(".tif"):
        raise Unreadable(
            f"holds {len(stack.frames):,} slices. Pass --all-frames to take each as an image."
        )
    frame = stack.frames[number or 0]
    size = upright_size(frame.width, frame.height, frame.orientation)

    def read() -> Raster:
        return replace(stack.raster(number or 0), animated=several)

    kind, width = frame.dtype.kind, frame.dtype.itemsize
    unscaled = frame.dtype.name if kind == "i" or (kind == "u" and width > 2) else None
    return Opened(*size, width > 1 or kind == "i", read, unscaled, frame.bands)


class BadSource(SRDataError):
    """A source that cannot be read. Its arguments are the source's name and the cause."""

    def __str__(self) -> str:
        return ": ".join(self.args)


@dataclass(frozen=True)
class Decoder:
    """Reads sources as its ``options`` say. Threads may share it."""

    options: ReadOptions = field(default_factory=ReadOptions)
    _remembered: Remembered = field(
        default_factory=Remembered, init=False, repr=False, compare=False
    )

    def frames(self, source: Source) -> list[Source]:
        """Return a source for each frame of a stack under ``all_frames``, or else the one given.

        A file that cannot be read is returned too, and fails when its header is asked for.
        """
        with suppress(BadSource):
            if self.options.all_frames and (stack := self.stack(source)):
                return frames_of(source, len(stack.frames))
        return [source]

    def stack(self, source: Source) -> Stack | None:
        """Open an array or a volume, or a TIFF if the options concern its bands or its pages."""
        wanted = self.options
        bands = wanted.keeps_bands or wanted.bands is not None
        if not (bands or wanted.all_frames or wanted.axes or source.is_array()):
            return None

        def opened() -> Stack | None:
            return open_stack(source, self.options) if kind_of(source) else None

        with blame(source), strict_and_quiet:
            return self._remembered.get(source, "stack", opened)

    def header(self, source: Source) -> Header:
        """Return the header, without decoding. With ``keeps_bands``, it counts those to be used."""
        with blame(source), self._opened(source) as (opened, _):
            header = _header_of(opened)
            if self.options.keeps_bands:
                header = replace(header, bands=opened.bands or opened.read().samples.shape[2])
                header = replace(header, bands=len(chosen_bands(header, self.options)))
            return header

    def hashed(self, source: Source) -> tuple[str, bytes | None]:
        """Return the whole file's SHA-256, and its contents if they are worth holding."""
        with blame(source):
            contents = source.read() if self._is_read_whole(source) else None

            def digest() -> str:
                running = hashlib.sha256()
                for piece in source.pieces() if contents is None else [contents]:
                    running.update(piece)
                return running.hexdigest()

            return self._remembered.get(source, "sha256", digest), contents

    def stored(self, source: Source, contents: bytes | None = None) -> Image:
        """Return every band as it is stored. The caller may have the file's ``contents``."""
        with blame(source):
            if contents is None and self._is_read_whole(source):
                contents = source.read()
            with self._opened(source, contents) as (opened, file):
                image = as_stored(opened.read())
                if contents is None:
                    file.seek(0)
                    contents = file.read(_in_proportion(opened.width * opened.height))
            if image.data.dtype.kind == "u" and len(image.data) in (1, 3, 4):
                damage = signs_of_damage(contents, image.pixels)
                image = replace(image, notes=(*image.notes, *damage))
            return image

    def read(self, source: Source, contents: bytes | None = None) -> Image:
        """Return the image with its bands chosen, and its units, holes and alpha known."""
        with blame(source):
            return normalize(self.stored(source, contents), self.options)

    def read_as_classic(self, source: Source, contents: bytes | None) -> Image:
        """Decode to 8-bit RGB as the classic scripts do, and note where that is a misreading."""
        image = self.read(source, contents).flattened()
        if image.mask is not None:
            cause = "has missing pixels, which the classic scripts would use. Leave out --compat."
            raise BadSource(source.name, cause)
        right = np.broadcast_to(to_depth(image.data, image.opaque, np.uint8), (3, *image.size))

        def as_rgb(planes: Array, *notes: str) -> Image:
            return Image(planes, "rgb", Units.up_to(255), notes=(*image.notes, *notes))

        if image.deep and (image.color == "grey" or self.options.white_level):
            note = "is scaled to 8 bits. The classic scripts would misread it, so results differ."
            return as_rgb(right, note)
        with blame(source), self._opened(source, contents) as (_, file):
            try:
                opened = open_pillow(file)
            except (OSError, OverRation):  # Pillow cannot open it, so there is nothing to match.
                return as_rgb(right)
            opened.load()
            opened.info.pop("transparency", None)
            theirs = planes_of(np.asarray(opened.convert("RGB")))
        if theirs.shape == right.shape and np.abs(theirs.astype(np.int16) - right).max() <= 1:
            return as_rgb(theirs)
        note = (
            "is misread, as in the classic scripts, which ignore orientation, transparency and "
            "profiles. Leave out --compat to read it as it looks."
        )
        return as_rgb(theirs, note)

    def _is_read_whole(self, source: Source) -> bool:
        """Stacks read what they need for themselves, and a file may dwarf its picture."""
        if self.stack(source):
            return False
        size = source.size()
        if size <= _in_proportion(0):
            return True
        with self._opened(source) as (opened, _):
            return size <= _in_proportion(opened.width * opened.height)

    @contextmanager
    def _opened(
        self, source: Source, contents: bytes | None = None
    ) -> Iterator[tuple[Opened, IO[bytes]]]:
        """Yield the image and its file, which is rationed if it is large. A stack has none."""
        if stack := self.stack(source):
            with strict_and_quiet:
                yield self._checked(open_frame(stack, source.frame)), io.BytesIO()
            return
        size = source.size() if contents is None else len(contents)
        # No image within the limit is this large, and a small zip can claim any size.
        if size > ration(self.options.max_pixels):
            raise Unreadable(
                f"at {format_bytes(size)} it is too large for an image within the limit "
                f"of {self.options.max_pixels:,} pixels. Raise --max-pixels if you trust it."
            )
        file = source.open() if contents is None else io.BytesIO(contents)
        with file, strict_and_quiet:
            if contents is not None or size <= _in_proportion(0):
                yield self._checked(open_image(file)), file
                return
            with rationed(file, size, self.options.max_pixels) as (view, allow):
                opened = self._checked(open_image(view))
                allow(opened.width * opened.height)
                yield opened, view

    def require_modest(self, opened: Opened) -> None:
        if opened.width * opened.height > self.options.max_pixels:
            raise Unreadable(
                f"{opened.width}x{opened.height} is over the limit of "
                f"{self.options.max_pixels:,} pixels. Raise --max-pixels if you trust it."
            )

    def _checked(self, opened: Opened) -> Opened:
        self.require_modest(opened)
        require_white(_header_of(opened), self.options)
        return opened


def _header_of(opened: Opened) -> Header:
    dtype = opened.unscaled or ("uint16" if opened.deep else "uint8")
    dtype = dtype if dtype[-1] == "8" or dtype[-2:] in ("16", "32", "64") else "int16"
    return Header(opened.width, opened.height, opened.bands, np.dtype(dtype))


def as_stored(raster: Raster) -> Image:
    height, width, bands = raster.samples.shape
    header = Header(
        *upright_size(width, height, raster.orientation),
        bands=max(bands, raster.bands),
        dtype=raster.samples.dtype,
        color=raster.model,
        has_alpha=raster.has_alpha is not False and bands > CHANNELS[raster.model],
        white=raster.white,
        nodata=raster.nodata,
        orientation=raster.orientation,
        inverted=raster.inverted,
        premultiplied=raster.premultiplied,
        profile=raster.profile,
    )
    data = planes_of(upright(raster.samples, raster.orientation))
    return Image.as_stored(data, header, (SEVERAL_FRAMES,) if raster.animated else ())


def _in_proportion(pixels: int) -> int:
    """Return the size up to which a file is simply read whole."""
    return (8 << 20) + BYTES_A_PIXEL * pixels


@contextmanager
def blame(source: Source) -> Iterator[None]:
    """Turn whatever goes wrong in the block into a ``BadSource``."""
    try:
        yield
    except (BadSource, MemoryError):
        raise
    except (Unreadable, MissingExtraError) as error:
        raise BadSource(source.name, str(error)) from error
    except Exception as error:  # Decoders raise almost anything on damaged input.
        if isinstance(error, OSError) and error.strerror:
            cause = f"cannot be opened ({error.strerror}). Check its path and permissions."
        elif "MAX_TEXT" in str(error):  # Pillow's name for the limit that we set.
            cause = (
                f"holds over {format_bytes(METADATA_BYTES)} of text or colour profile. "
                "Save it again without its metadata."
            )
        else:
            detail = str(error) or type(error).__name__
            cause = f"is damaged or truncated ({detail}). Copy or download it again."
        raise BadSource(source.name, cause) from error
