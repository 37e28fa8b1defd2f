"""``Decoder``: a source's header or pixels, with every failure turned into a ``BadSource``."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from srdata.base.messages import format_bytes
from srdata.errors import MissingExtraError, SRDataError, Unreadable
from srdata.formats.autorange import Survey, with_ranges
from srdata.formats.axes import require_one_axis_of_frames
from srdata.formats.image_file import ImageFile, damaged
from srdata.formats.libraries import strict_and_quiet
from srdata.formats.limits import METADATA_BYTES, SMALL_FILE, open_within_budget, require_few_pixels
from srdata.formats.normalize import chosen_bands, normalize, require_white, select_bands
from srdata.formats.options import ReadOptions
from srdata.formats.pillow import SEVERAL_FRAMES, open_pillow
from srdata.formats.registry import is_always_frames, open_file
from srdata.formats.source import Source, frames_of
from srdata.pixels.image import Header, Image, planes_of
from srdata.pixels.levels import Array, Units, to_depth

T = TypeVar("T")
_FILES_REMEMBERED = 4  # The HR and LR stacks being read, and those just before them.


class BadSource(SRDataError):
    """A source that cannot be read. Its arguments are the source's name and the cause."""

    def __str__(self) -> str:
        return ": ".join(self.args)


class _Remembered:
    """What was made of the last few files whose frames were read. A copy starts out empty."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files: OrderedDict[object, tuple[threading.RLock, dict[str, Any]]] = OrderedDict()

    def __reduce__(self) -> tuple[type["_Remembered"], tuple[()]]:
        return _Remembered, ()

    def get(self, source: Source, what: str, make: Callable[[], T]) -> T:
        """Return ``make()``, which is called once for all the frames of a file."""
        if source.frame is None:
            return make()
        key = source.path, source.member
        with self._lock:
            lock, made = self._files.setdefault(key, (threading.RLock(), {}))
            self._files.move_to_end(key)
            if len(self._files) > _FILES_REMEMBERED:
                self._files.popitem(last=False)
        with lock:
            if what not in made:
                made[what] = make()
            result: T = made[what]
        return result


@dataclass(frozen=True)
class Decoder:
    """Reads sources as its ``options`` say. Threads may share it."""

    options: ReadOptions = field(default_factory=ReadOptions)
    _remembered: _Remembered = field(
        default_factory=_Remembered, init=False, repr=False, compare=False
    )

    def open(self, source: Source) -> ImageFile:
        """Read the file's headers, and refuse it unless the source's frame can be decoded."""
        with blame(source):
            file = self._file(source)
            if source.frame is None and len(file.headers) > 1 and file.is_volume:
                raise Unreadable(
                    f"holds {len(file.headers):,} slices. "
                    "Pass --all-frames to take each as an image."
                )
            file.require_frame(source.frame or 0)
            header = file.headers[source.frame or 0]
            require_few_pixels(header.width, header.height, self.options.max_pixels)
            return file

    def frames(self, source: Source) -> list[Source]:
        """Return a source for each frame that is to be used, or the one given.

        A file that cannot be read is returned too, and fails when its header is asked for.
        """
        wanted = self.options.all_frames or self.options.clips or is_always_frames(source.name)
        if wanted and source.frame is None:
            with suppress(BadSource), blame(source):
                return frames_of(source, len(self._file(source).headers))
        return [source]

    def header(self, source: Source) -> Header:
        """Return the header, without decoding. With ``keeps_bands``, it counts those to be used."""
        header = self.open(source).headers[source.frame or 0]
        if source.window:
            header = replace(header, height=source.window.height, width=source.window.width)
        with blame(source):
            require_white(header, self.options)
            if self.options.keeps_bands:
                return replace(header, bands=len(chosen_bands(header, self.options)))
            return header

    def hashed(self, source: Source) -> tuple[str, Source]:
        """Return the whole file's SHA-256, and the source with its contents if they are small."""
        with blame(source):
            source = _in_memory(source)

            def digest() -> str:
                running = hashlib.sha256()
                for piece in source.pieces() if source.contents is None else [source.contents]:
                    running.update(piece)
                return running.hexdigest()

            return self._remembered.get(source, "sha256", digest), source

    def stored(self, source: Source) -> Image:
        """Return every band as it is stored."""
        with blame(source):
            file = self.open(_in_memory(source))
            image = file.read(source.frame or 0)
        if source.window:
            top, left, height, width = source.window
            image = image.cropped(height, width, top, left)
        if source.frame is None and len(file.headers) > 1:
            return replace(image, notes=(*image.notes, SEVERAL_FRAMES))
        return image

    def read(self, source: Source, options: ReadOptions | None = None) -> Image:
        """Return the image with its bands chosen, and its units, holes and alpha known.

        ``options`` are any that ``options_for`` gave for it.
        """
        options = options or self.options_for([source])[0]
        with blame(source):
            return normalize(self.stored(source), options)

    def options_for(self, sources: Sequence[Source]) -> list[ReadOptions]:
        """Return the options for an HR source and for any LR one, each with its own range."""
        options = self.options
        if options.each:
            hr, *lr = map(self._survey_of_file, sources)
            blank = replace(options, range=((0, 1),), each=False)
            options = with_ranges(options, hr, *lr) if hr else blank
        return [options, options.for_lr()][: len(sources)]

    def survey(self, source: Source) -> Survey | None:
        with blame(source):
            return Survey.of(select_bands(self.stored(source), self.options))

    def _survey_of_file(self, source: Source) -> Survey | None:
        def of_all_frames() -> Survey | None:
            count = 1 if source.frame is None else len(self.open(source).headers)
            frames = [replace(source, frame=n) for n in range(count)] if count > 1 else [source]
            surveys = list(filter(None, map(self.survey, frames)))
            return Survey.joined(surveys, self.options.keeps_bands) if surveys else None

        return self._remembered.get(source, "survey", of_all_frames)

    def read_as_classic(self, source: Source) -> Image:
        """Decode to 8-bit RGB as the classic scripts do, and note where that is a misreading."""
        image = self.read(source).flattened()
        if image.mask is not None:
            cause = "has missing pixels, which the classic scripts would use. Leave out --compat."
            raise BadSource(source.name, cause)
        right = np.broadcast_to(to_depth(image.data, image.opaque, np.uint8), (3, *image.size))

        def as_rgb(planes: Array, *notes: str) -> Image:
            return Image(planes, "rgb", Units.up_to(255), notes=(*image.notes, *notes))

        if image.deep and (image.color == "grey" or self.options.white_level):
            note = "is scaled to 8 bits. The classic scripts would misread it, so results differ."
            return as_rgb(right, note)
        pixels, max_pixels = right[0].size, self.options.max_pixels
        with blame(source), open_within_budget(source, pixels, max_pixels) as file:
            try:
                opened = open_pillow(file)
            except (OSError, Unreadable):  # Pillow cannot open it, so there is nothing to match.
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

    def _file(self, source: Source) -> ImageFile:
        file = self._remembered.get(source, "file", lambda: open_file(source, self.options))
        if self.options.all_frames or self.options.picks_bands or self.options.axes:
            file.require_complete()
        if self.options.clips:
            require_one_axis_of_frames(file)
        return file


def _in_memory(source: Source) -> Source:
    """Read a small file whole, once for both its hash and its pixels."""
    if source.frame is None and source.contents is None and source.size() <= SMALL_FILE:
        return replace(source, contents=source.read())
    return source


@contextmanager
def blame(source: Source) -> Iterator[None]:
    """Turn whatever goes wrong in the block into a ``BadSource``."""
    try:
        with strict_and_quiet:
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
            cause = str(damaged(str(error) or type(error).__name__))
        raise BadSource(source.name, cause) from error
