"""What every format implements: ``ImageFile`` to read, and a function that writes ``Frames``."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from srdata.errors import SRDataError, Unreadable
from srdata.formats.source import Source
from srdata.pixels.geometry import Geometry
from srdata.pixels.image import Header, Image
from srdata.pixels.levels import Array


def damaged(detail: object) -> Unreadable:
    return Unreadable(f"is damaged or truncated ({detail}). Copy or download it again.")


class ImageFile(ABC):
    """A file whose headers have been read. It holds nothing open, and threads may share it."""

    headers: Sequence[Header]  #: One for each frame.
    suffix = ".tif"  #: That of the format which can hold all that this file does.
    #: What only a result with that ``suffix`` keeps, such as "its place on the map".
    extras: Sequence[str] = ()
    #: It has a mask, a scale or a place on the map that only GDAL reads rightly.
    needs_gdal = False
    pages_are_alike = True  #: In size, type, scale and offset.
    is_volume = False  #: Its frames are slices, so the first alone cannot stand for the file.
    #: Set if only a part of the file can be read. It is raised when the rest is needed.
    incomplete: Exception | None = None

    @abstractmethod
    def read(self, frame: int) -> Image:
        """Return every band of a frame as it is stored, turned upright."""

    def require_frame(self, frame: int) -> None:  # noqa: B027
        """Refuse a frame that is known to be lost, without decoding those before it."""

    def require_complete(self) -> None:
        if self.incomplete:
            raise self.incomplete


@dataclass(frozen=True)
class Frames:
    """What is to be written. A writer asks for each frame once, so few need be in memory."""

    headers: Sequence[Header]
    pixels: Callable[[int], Array]  #: Returns a frame as (H, W, C).
    original: ImageFile | None = None  #: The file that they enlarge, whose metadata is kept.
    scale: float = 1
    retyped: bool = False  #: They are not stored in the original's type, or with its scale.
    in_other_units: bool = False  #: What the original says of its units no longer holds.
    placed_like: Source | None = None  #: A map whose ground they cover, as GDAL places it.
    mask: Array | None = None  #: The holes of a single frame, if its values do not mark them.

    @classmethod
    def of(cls, image: Image) -> "Frames":
        """Return one frame. An image that is not as stored gets its alpha back as a last band."""
        header, pixels = image.header, np.atleast_3d(image.pixels)
        if image.alpha is not None:
            pixels = np.dstack([pixels, image.alpha])
        height, width, bands = pixels.shape
        if header is None or image.color != "bands":
            color = "rgb" if len(image.data) == 3 else "grey"
            profile = header.profile if header else None
            header = Header(0, 0, 0, pixels.dtype, color, image.alpha is not None, profile=profile)
        header = replace(header, width=width, height=height, bands=bands, dtype=pixels.dtype)
        return cls([header], lambda _: pixels)

    @classmethod
    def enlarging(
        cls,
        original: ImageFile,
        scale: float,
        count: int,
        pixels: Callable[[int], Array],
        dtype: np.dtype[Any] | None = None,
    ) -> "Frames":
        """Return the first ``count`` frames of ``original``, ``scale`` times as wide and high."""
        large = Geometry.of(scale).large
        headers = [
            replace(header, width=large(header.width), height=large(header.height), measured=True)
            for header in original.headers[:count]
        ]
        if dtype is not None:
            headers = [replace(each, dtype=dtype, white=None, storable=None) for each in headers]
        return cls(headers, pixels, original, scale, retyped=dtype is not None)

    def common_header(self, suffix: str) -> Header:
        """Return the header of all the frames, for a format that holds them as one array."""
        if len({(header.size, header.bands, header.dtype) for header in self.headers}) > 1:
            raise SRDataError(
                f"Frames of different sizes or types do not fit one {suffix} file. "
                "Write .tif instead."
            )
        return self.headers[0]


def upright(pixels: Array, orientation: int) -> Array:
    """Return a view of ``pixels`` (H, W, ...) with an EXIF orientation applied."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::down, ::across]


def turned_back(pixels: Array, orientation: int) -> Array:
    """The inverse of ``upright``."""
    return upright(pixels, {6: 8, 8: 6}.get(orientation, orientation))


def upright_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    return (height, width) if orientation in (5, 6, 7, 8) else (width, height)
