"""Reading a source's header or pixels, with every failure turned into a ``BadSource``."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import numpy as np

from srdata.base.options import as_white_level, whole_number
from srdata.base.wording import format_bytes
from srdata.errors import MissingExtraError, SRDataError
from srdata.images.damage import signs_of_damage
from srdata.images.libraries import strict_and_quiet
from srdata.images.picture import Picture, to_picture
from srdata.images.pillow import open_image, open_pillow
from srdata.images.raster import METADATA_BYTES, Opened, Unreadable
from srdata.images.ration import BYTES_A_PIXEL, OverRation, ration, rationed
from srdata.images.source import Source
from srdata.pixels.levels import to_depth

#: Above the 200-megapixel sensors of phones and the 150 of medium-format cameras.
MAX_PIXELS = 250_000_000


class BadSource(SRDataError):
    """A source that cannot be read. Its arguments are the source's name and the cause."""

    def __str__(self) -> str:
        return ": ".join(self.args)


@dataclass(frozen=True, slots=True)
class Header:
    """An image's upright size, and whether it has more than 8 bits a sample."""

    width: int
    height: int
    deep: bool


@dataclass(frozen=True)
class Decoder:
    """How sources are read. ``white_level`` is the value of white in 16-bit and float data."""

    white_level: float | None = None
    max_pixels: int = MAX_PIXELS

    def __post_init__(self) -> None:
        whole_number("--max-pixels", self.max_pixels, 1)
        as_white_level(self.white_level)

    def header(self, source: Source) -> Header:
        with _blame(source), self._opened(source) as (opened, _):
            return Header(opened.width, opened.height, opened.deep)

    def hashed(self, source: Source) -> tuple[str, bytes | None]:
        """Return the whole file's SHA-256, and its contents unless they dwarf the picture."""
        with _blame(source):
            contents = source.read() if self._fits_in_memory(source) else None
            digest = hashlib.sha256()
            for piece in source.pieces() if contents is None else [contents]:
                digest.update(piece)
            return digest.hexdigest(), contents

    def picture(self, source: Source, contents: bytes | None = None) -> Picture:
        """Decode ``source``, from its ``contents`` if the caller has them already."""
        with _blame(source):
            if contents is None and self._fits_in_memory(source):
                contents = source.read()
            with self._opened(source, contents) as (opened, file):
                raster, deep = opened.read(), opened.deep
                if contents is None:
                    file.seek(0)
                    contents = file.read(_in_proportion(opened.width * opened.height))
            del opened  # Frees the decoder's own copy of the pixels.
            picture = to_picture(raster, deep, self.white_level)
            picture.notes.extend(signs_of_damage(contents, picture.pixels))
            return picture

    def classic_picture(self, source: Source, contents: bytes | None) -> Picture:
        """Decode to 8-bit RGB as the classic scripts do, and note where that is a misreading."""
        picture = self.picture(source, contents)
        right = picture.on_white()
        grey, deep = right.ndim == 2, right.itemsize == 2
        right = np.atleast_3d(to_depth(right, np.iinfo(right.dtype).max, np.uint8))
        right = np.broadcast_to(right, (*right.shape[:2], 3))
        if deep and (grey or self.white_level):
            note = "is scaled to 8 bits. The classic scripts would misread it, so results differ."
            return Picture(right, notes=[*picture.notes, note])
        with _blame(source), self._opened(source, contents) as (_, file):
            try:
                image = open_pillow(file)
            except (OSError, OverRation):  # Pillow cannot open it, so there is nothing to match.
                return Picture(right, notes=picture.notes)
            image.load()
            image.info.pop("transparency", None)
            theirs = np.asarray(image.convert("RGB"))
        if theirs.shape == right.shape and np.abs(theirs.astype(np.int16) - right).max() <= 1:
            return Picture(theirs, notes=picture.notes)
        note = (
            "is misread, as in the classic scripts, which ignore orientation, transparency and "
            "profiles. Leave out --compat to read it as it looks."
        )
        return Picture(theirs, notes=[*picture.notes, note])

    def _fits_in_memory(self, source: Source) -> bool:
        size = source.size()
        if size <= _in_proportion(0):
            return True
        with self._opened(source) as (opened, _):
            return size <= _in_proportion(opened.width * opened.height)

    @contextmanager
    def _opened(
        self, source: Source, contents: bytes | None = None
    ) -> Iterator[tuple[Opened, IO[bytes]]]:
        """Yield the image and its file, which is rationed if it is large."""
        size = source.size() if contents is None else len(contents)
        # No image within the limit is this large, and a small zip can claim any size.
        if size > ration(self.max_pixels):
            raise Unreadable(
                f"at {format_bytes(size)} it is too large for an image within the limit "
                f"of {self.max_pixels:,} pixels. Raise --max-pixels if you trust it."
            )
        file = source.open() if contents is None else io.BytesIO(contents)
        with file, strict_and_quiet:
            if contents is not None or size <= _in_proportion(0):
                yield self._open(file), file
                return
            with rationed(file, size, self.max_pixels) as (view, allow):
                opened = self._open(view)
                allow(opened.width * opened.height)
                yield opened, view

    def _open(self, file: IO[bytes]) -> Opened:
        opened = open_image(file)
        if opened.width * opened.height > self.max_pixels:
            raise Unreadable(
                f"{opened.width}x{opened.height} is over the limit of {self.max_pixels:,} pixels. "
                "Raise --max-pixels if you trust it."
            )
        if opened.unscaled and self.white_level is None:
            sign = "unsigned" if opened.unscaled.startswith("u") else "signed"
            raise Unreadable(
                f"holds {sign} {opened.unscaled} data, which has no set white. If no value is "
                "negative, pass --white-level; otherwise convert it to unsigned 16-bit."
            )
        return opened


def _in_proportion(pixels: int) -> int:
    """Return the size up to which a file is simply read whole."""
    return (8 << 20) + BYTES_A_PIXEL * pixels


@contextmanager
def _blame(source: Source) -> Iterator[None]:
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
