"""Reading TIFF: a plain 8-bit picture with Pillow, and everything else with tifffile.

Where tifffile is not installed, or lacks the codec, Pillow still gives the first page if it reads
that rightly.
"""

import bisect
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import IO, Any

import numpy as np
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from srdata.errors import MissingExtraError, Unreadable
from srdata.formats.axes import Arrangement, ArrayFile, Key, Volume
from srdata.formats.geotiff import GDAL_METADATA_TAG, PLACING_TAGS, SCALING
from srdata.formats.image_file import ImageFile, upright, upright_size
from srdata.formats.limits import require_small_tiles
from srdata.formats.options import ReadOptions
from srdata.formats.pillow import (
    Picture,
    header_of,
    open_pillow,
    orientation_of,
    pixels_of,
    rawmode_of,
)
from srdata.formats.source import Source
from srdata.formats.tiff_pages import (
    NODATA_TAG,
    PALETTE,
    YCBCR,
    NoDecoder,
    TiffPages,
    color_of,
    is_from_a_microscope,
    nodata_in,
    orientation_of_page,
    palette_of,
)
from srdata.formats.tiff_series import Series, find_series, series_axes
from srdata.pixels.image import Header, Image, planes_of
from srdata.pixels.levels import Array

PROFILE_TAG, RESOLUTION_UNIT_TAG = 34675, 296
_NEW_SUBFILE_TYPE, _SUBFILE_TYPE, _WIDTH, _HEIGHT, _BITS = 254, 255, 256, 257, 258
_PHOTOMETRIC, _DESCRIPTION, _SAMPLES, _PLANAR = 262, 270, 277, 284
_TILE_WIDTH, _TILE_HEIGHT, _SAMPLE_FORMAT = 322, 323, 339
_COMPRESSION, _LERC = 259, 34887
_EXTRA_SAMPLES = 338
_REDUCED, _MASK = 1, 4  # Flags in _NEW_SUBFILE_TYPE.
_CENTIMETRE = 3  # An inch is the default unit, and seldom means anything.
_MOST_OVERVIEWS = 256  # More than any pyramid has, and an end to a chain of pages that loops.


def open_tiff(source: Source, options: ReadOptions) -> ImageFile:
    first = None
    with suppress(Unreadable, ValueError):  # Then tifffile reads it, or says what is wrong.
        first = FirstPage(source, options)
    if first and first.is_plain:
        return first
    try:
        return Tiff(source, options)
    except (MissingExtraError, NoDecoder) as error:
        if first is None:
            raise
        if not first.is_whole:
            first.incomplete = error
        return first


class FirstPage(Picture):
    """The first page, as Pillow reads it."""

    is_whole: bool  #: The file has no other frame or band, no place on the map and no holes.
    is_plain: bool  #: It is whole, has up to 8 bits, and has no other page or metadata to keep.

    def describe(self, file: IO[bytes]) -> Header:
        image = open_pillow(file)
        tags = image.tag_v2
        bits, samples = max(tags.get(_BITS, (1,))), tags.get(_SAMPLES, 1)
        if _is_companion(tags) or _pillow_misreads(image, bits):
            raise Unreadable("Pillow cannot read this TIFF rightly.")
        tile = tags.get(_TILE_WIDTH, 0) * tags.get(_TILE_HEIGHT, 0)
        require_small_tiles(tile, samples * bits // 8, image.width * image.height)
        header, signed = header_of(image), tags.get(_SAMPLE_FORMAT, (1,))[0] == 2
        if signed or image.mode == "I":
            header = replace(header, dtype=np.dtype(f"{'' if signed else 'u'}int{bits}"))
        # Pillow turns the pixels by EXIF or XMP, but its size allows only for EXIF.
        width, height = upright_size(tags[_WIDTH], tags[_HEIGHT], orientation_of(image))
        further = list(_further_pages(file)) if image.is_animated else []
        self._has_frames = 0 in further
        self.needs_gdal = _MASK in further or _needs_gdal(tags.get)
        meaning = _meaning(tags.get)
        is_map = meaning["georeferenced"] or tags.get(NODATA_TAG) is not None
        self.is_whole = not (self._has_frames or is_map or samples > header.bands)
        is_ordinary = bits <= 8 and not (signed or image.is_animated or _extras(tags.get))
        self.is_plain = self.is_whole and is_ordinary
        return replace(
            header,
            width=width,
            height=height,
            bands=max(samples, header.bands),
            white=4095 if bits == 12 else None,
            inverted=tags.get(_PHOTOMETRIC) == 0 and bits > 8,  # Pillow inverts the others itself.
            nodata=None if image.mode == "P" else nodata_in(tags.get(NODATA_TAG)),
            **meaning,
        )

    def decode(self, file: IO[bytes], header: Header) -> tuple[Array, bool]:
        pixels = pixels_of(open_pillow(file), file)  # Pillow turns a TIFF upright itself.
        return pixels.astype(header.dtype, copy=False), self._has_frames


class Tiff(ArrayFile):
    """Every page, as tifffile reads it: GeoTIFF, ImageJ, OME or plain."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.suffix = ".tiff" if source.name.lower().endswith(".tiff") else ".tif"
        self.source, self.pages = source, TiffPages(source, options)
        with self.pages.opened():
            self.series = find_series(self.pages)
            first = self.series[0].first
            is_loose = len(self.series) > 1 and all(s.names == "YX" for s in self.series)
            if is_loose and self.series[0].kind == "pages" and options.axes == "CYX":
                raise Unreadable(
                    "its pages differ in size or type, so they cannot be the bands that --axes CYX "
                    "asks for. Pass --all-frames instead, or export the bands at one size."
                )
            self._nodata = nodata_in(first.tags.valueof(NODATA_TAG))
            self.volumes = [
                Volume(Arrangement(s.shape, series_axes(s, options)), s.page_dims, options)
                for s in self.series
            ]
            counts = [volume.arrangement.count for volume in self.volumes]
            self._starts = [0, *accumulate(counts)]
            self.headers = headers = list[Header]()
            for part, series in enumerate(self.series):
                headers += [self.describe(part, series.first)] * counts[part]
            self.extras = _extras(first.tags.valueof)
            if len(self.series) == 1 and self.palette(0, first) is None:
                self.arrangement = self.volumes[0].arrangement
            self.needs_gdal = self.pages.has_mask or _needs_gdal(first.tags.valueof)
            self.pages_are_alike = len(self.series) == len(self.pages.scalings) == 1

    def read(self, frame: int) -> Image:
        part = self.part_of(frame)
        with self.pages.opened(often=len(self.headers) > 1):
            select = partial(self._select, self.series[part])
            pixels = self.volumes[part].frame(frame - self._starts[part], select)
            page = self.page_of(frame)
            if (palette := self.palette(part, page)) is not None:
                pixels = np.dstack([palette.take(pixels[..., 0], axis=0), pixels[..., 1:]])
            pixels = upright(pixels, orientation_of_page(page))
            return Image.as_stored(planes_of(pixels), self.describe(part, page))

    def part_of(self, frame: int) -> int:
        """Return the number of the series that holds a frame."""
        return bisect.bisect_right(self._starts, frame) - 1

    def page_of(self, frame: int) -> Any:
        """Return the page whose tags apply to a frame."""
        part = self.part_of(frame)
        series = self.series[part]
        if series.page and self.has_separate_pages(part):
            return series.page(frame - self._starts[part])
        return series.first

    def has_separate_pages(self, part: int) -> bool:
        """Whether each frame is a page that nothing ties to the others, with tags of its own."""
        series, arrangement = self.series[part], self.volumes[part].arrangement
        a_page_each = arrangement.axes[0] == "Z" and arrangement.count == series.page_count
        return series.kind == "pages" and a_page_each

    def palette(self, part: int, page: Any) -> Array | None:
        """Return the colours that the page's values stand for. Pages used as bands have none."""
        bands = self.volumes[part].arrangement.frame_shape[2]
        return palette_of(page) if bands == page.samplesperpixel else None

    def describe(self, part: int, page: Any) -> Header:
        height, width, bands = self.volumes[part].arrangement.frame_shape
        dtype, bits = page.dtype.newbyteorder("="), page.bitspersample
        whole_pixels = bands == page.samplesperpixel  # Otherwise, the bands are pages.
        color = color_of(page) if whole_pixels else "grey"
        further = [int(kind) for kind in page.extrasamples] if whole_pixels else []
        if (color, bands, further) == ("rgb", 4, []):  # Old writers leave alpha unmarked.
            further = [2]
        header = Header(
            *upright_size(width, height, orientation_of_page(page)),
            bands=bands,
            dtype=dtype,
            color=color,
            has_alpha=further[:1] in ([1], [2]),
            white=2**bits - 1 if dtype.kind in "bu" and bits not in (8, 16, 32, 64) else None,
            nodata=self._nodata_of(page),
            inverted=page.photometric == 0,
            premultiplied=further[:1] == [1],
            profile=page.tags.valueof(PROFILE_TAG),
            **_meaning(page.tags.valueof),
        )
        if (palette := self.palette(part, page)) is None:
            return header
        return replace(
            header,
            bands=bands - 1 + palette.shape[1],
            dtype=palette.dtype,
            color="rgb" if palette.shape[1] == 3 else "grey",
            white=None,
            nodata=None,
        )

    def _nodata_of(self, page: Any) -> float | None:
        own = nodata_in(page.tags.valueof(NODATA_TAG))
        return self._nodata if own is None else own

    def _select(self, series: Series, key: Key) -> Array:
        """Return ``array[key]`` for a series, reading only the pages that it needs."""
        outer = len(series.shape) - series.page_dims
        numbers = np.zeros((), np.int64)
        for size, part in zip(series.shape[:outer], key[:outer], strict=True):
            chosen: Any = np.arange(size) if isinstance(part, slice) else part
            numbers = np.add.outer(numbers * size, chosen)
        page_shape = series.shape[outer:]
        values = np.empty((numbers.size, math.prod(page_shape)), series.first.dtype)
        for number, out in zip(numbers.ravel().tolist(), values, strict=True):
            if series.page:
                page = series.page(number)
                self.pages.read_page(page, self._nodata_of(page.keyframe), out)
            else:
                self.pages.read_values(series.first.dataoffsets[0] + number * out.nbytes, out)
        return values.reshape(*numbers.shape, *page_shape)[(..., *key[outer:])]


def _meaning(tag: Callable[[int], Any]) -> dict[str, Any]:
    """Return what a page's tags add to its ``Header``. ``tag(code)`` is None for a missing one."""
    georeferenced = any(tag(code) is not None for code in PLACING_TAGS)
    measured = (
        georeferenced or tag(NODATA_TAG) is not None or is_from_a_microscope(tag(_DESCRIPTION))
    )
    return {"georeferenced": georeferenced, "measured": measured}


def _needs_gdal(tag: Callable[[int], Any]) -> bool:
    """LERC keeps its holes in a mask of its own, and a map's alpha may follow other bands."""
    has_late_alpha = _meaning(tag)["georeferenced"] and any((tag(_EXTRA_SAMPLES) or ())[1:])
    is_scaled = SCALING.search(str(tag(GDAL_METADATA_TAG)))
    has_clear_index = tag(_PHOTOMETRIC) == PALETTE and tag(NODATA_TAG) is not None
    has_clear_index &= not is_from_a_microscope(tag(_DESCRIPTION))
    return bool(tag(_COMPRESSION) == _LERC or has_late_alpha or has_clear_index or is_scaled)


def _extras(tag: Callable[[int], Any]) -> list[str]:
    """Return what a page has that a result keeps only as a TIFF."""
    held = {
        "its place on the map": _meaning(tag)["georeferenced"],
        "its no-data tag": tag(NODATA_TAG) is not None,
        "its microscope's metadata": is_from_a_microscope(tag(_DESCRIPTION)),
        "its pixel size": tag(RESOLUTION_UNIT_TAG) == _CENTIMETRE,
    }
    return [extra for extra, is_there in held.items() if is_there]


def _pillow_misreads(image: Any, bits: int) -> bool:
    """Whether Pillow opens this page, and then returns noise, 8 bits or a display's colours."""
    tags, compression = image.tag_v2, image.info["compression"]
    is_whole_colour = image.mode in ("RGB", "CMYK") and tags.get(_SAMPLES) == len(image.mode)
    return bool(
        (tags.get(_PLANAR) == 2 and not (bits == 8 and is_whole_colour))
        or (bits > 8 and (image.mode == "CMYK" or rawmode_of(image).startswith("RGBa")))
        or (image.mode in ("I", "F") and tags.prefix == b"MM" and compression != "raw")
        or compression == "webp"
        or (compression == "raw" and tags.get(_PHOTOMETRIC) == YCBCR and image.mode == "RGB")
        or (image.mode == "P" and is_from_a_microscope(tags.get(_DESCRIPTION)))
    )


def _is_companion(tags: Any) -> bool:
    """Whether a page is a reduced copy or a mask, and so not a frame."""
    flagged = tags.get(_NEW_SUBFILE_TYPE, 0) & (_REDUCED | _MASK)
    return bool(flagged) or tags.get(_SUBFILE_TYPE) == 2 or tags.get(_PHOTOMETRIC) == 4


def _further_pages(file: IO[bytes]) -> Iterator[int]:
    """Yield what each page after the first is, up to the next frame: _REDUCED, _MASK, or 0."""
    file.seek(0)
    head = file.read(16)
    tags = ImageFileDirectory_v2(head if b"+" in head[2:4] else head[:8])
    with suppress(OSError, struct.error, OverflowError):  # No further page can be read.
        for number in range(_MOST_OVERVIEWS):
            if not tags.next:
                break
            file.seek(tags.next)
            tags.load(file)
            if number and _WIDTH in tags:
                if not _is_companion(tags):
                    yield 0
                    return
                is_mask = tags.get(_NEW_SUBFILE_TYPE, 0) & _MASK or tags.get(_PHOTOMETRIC) == 4
                yield _MASK if is_mask else _REDUCED
