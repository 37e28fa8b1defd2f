"""Writing TIFF, with all that the original's tags said still true of the enlarged pages."""

import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import groupby
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from srdata.base.extras import import_extra
from srdata.formats.axes import Arrangement, arrangement_for, frame_by_frame
from srdata.formats.geotiff import (
    GDAL_METADATA_TAG,
    GEO_TAGS,
    PLACING_TAGS,
    SCALING,
    Raster,
    enlarged_places,
)
from srdata.formats.image_file import Frames, turned_back
from srdata.formats.marks import blank_mark
from srdata.formats.pillow import write_picture
from srdata.formats.tiff import PROFILE_TAG, RESOLUTION_UNIT_TAG, Tiff
from srdata.formats.tiff_descriptions import descriptions, shaped_description
from srdata.formats.tiff_pages import NODATA_TAG, ORIENTATION_TAG, PALETTE, orientation_of_page
from srdata.pixels.geometry import Geometry
from srdata.pixels.image import CHANNELS, Header
from srdata.pixels.levels import Array

#: A tag as tifffile takes it: code, type, count, value, and whether only the first page has it.
_Tag: TypeAlias = tuple[int, int, int, Any, bool]

_CLASSIC_BYTES = 4_000_000_000  # Leaves room under 2**32 for data that deflate enlarges.
_STRIP_BYTES, _DIRECTORY_BYTES = 1 << 18, 4096
_TEXT, _SHORT, _BYTES = 2, 3, 7  # Types of tags.
_RESOLUTIONS = (282, 283)
_STATISTIC = re.compile(rb'\s*<Item name="STATISTICS_[^>]*>[^<]*</Item>')
_MASK_PAGE = 4
_LARGEST = 2**32 - 1


@dataclass(frozen=True)
class _PageRun:
    """Pages with the same tags: an array whose last ``page_dims`` axes are a page."""

    arrangement: Arrangement
    dtype: np.dtype[Any]
    page_dims: int
    frame: Callable[[int], Array]
    options: dict[str, Any]  #: For tifffile.

    @property
    def page_shape(self) -> tuple[int, ...]:
        return self.arrangement.shape[-self.page_dims :]

    @property
    def page_count(self) -> int:
        return math.prod(self.arrangement.shape[: -self.page_dims])

    @property
    def rows_a_strip(self) -> int:
        is_planar = self.options.get("planarconfig") == "separate"
        row = math.prod(self.page_shape[2 if is_planar else 1 :]) * self.dtype.itemsize
        return max(1, _STRIP_BYTES // row)

    def pages(self) -> Iterator[Array]:
        for block in self.arrangement.blocks(self.frame, self.dtype, self.page_dims):
            yield from block.reshape(-1, *self.page_shape)


def write_tiff(file: BinaryIO, frames: Frames) -> None:
    if isinstance(frames.original, Raster):
        frames = frames.original.as_stored(frames)
    if not isinstance(frames.original, Tiff) and _pillow_can_write(frames):
        return write_picture("TIFF", file, frames)
    tifffile = import_extra("tifffile", "formats", "Writing this TIFF")
    if isinstance(frames.original, Tiff):
        runs = _runs_like(frames.original, frames)
    else:
        runs = [_plain_run(frames)]
    if frames.placed_like:
        (place,) = enlarged_places(frames.placed_like, [None], frames.scale)
        runs[0].options["extratags"] += _placing_tags(tifffile, place)
    size = sum(
        run.page_count * (math.prod(run.page_shape) * run.dtype.itemsize + _DIRECTORY_BYTES)
        for run in runs
    )
    handle = tifffile.FileHandle(file, "wb", name="image")  # Else a descriptor is taken for a name.
    with tifffile.TiffWriter(handle, bigtiff=size > _CLASSIC_BYTES, ome=False) as writer:
        for run in runs:
            writer.write(
                run.pages(),
                shape=(run.page_count, *run.page_shape),
                dtype=run.dtype,
                rowsperstrip=run.rows_a_strip,
                metadata=None,
                **(blank_mark("TIFF") if run is runs[0] else {"software": False}),
                **run.options,
            )
        if frames.mask is not None:
            plain = {"metadata": None, "software": False, "compression": "zlib"}
            writer.write(~frames.mask, photometric="mask", subfiletype=_MASK_PAGE, **plain)


def _placing_tags(tifffile: Any, place: bytes) -> list[_Tag]:
    with tifffile.TiffFile(io.BytesIO(place)) as tiny:
        tags = tiny.pages.first.tags
        return [_copy(tags[code]) for code in GEO_TAGS if code in tags]


def _pillow_can_write(frames: Frames) -> bool:
    """Whether it is one plain picture, for which the ``formats`` extra need not be installed."""
    header = frames.headers[0]
    has_mode = header.dtype == "u1" or (header.bands == 1 and header.dtype in ("u2", "i4", "f4"))
    is_small = header.width * header.height * header.bands * header.dtype.itemsize < _CLASSIC_BYTES
    is_plain = header.is_plain_picture and header.nodata is None
    is_plain &= frames.placed_like is None and frames.mask is None
    return len(frames.headers) == 1 and has_mode and is_small and is_plain


def _plain_run(frames: Frames) -> _PageRun:
    """Return a page for each frame, whose samples are its bands."""
    header, arrangement = frames.headers[0], arrangement_for(frames, ".tif")
    counts = arrangement.sizes("Z") if arrangement.count > 1 else ()
    paged = frame_by_frame(counts, *header.size, header.bands)
    page_dims, options = len(paged.shape) - len(counts), _options(header, header.bands)
    if counts:
        names = "Z".rjust(len(counts), "T") + "YXS"[:page_dims]
        options["description"] = shaped_description(paged.shape, names, {})
    # tifffile writes single bits only for one sample.
    dtype = np.dtype(np.uint8) if header.dtype.kind == "b" and header.bands > 1 else header.dtype
    return _PageRun(paged, dtype, page_dims, frames.pixels, options)


def _runs_like(original: Tiff, frames: Frames) -> list[_PageRun]:
    """Return runs with the original's pages, axes and tags."""
    groups: list[list[int]] = []
    for part, group in groupby(range(len(frames.headers)), original.part_of):
        indices = list(group)
        groups += [[i] for i in indices] if original.has_separate_pages(part) else [indices]
    with original.pages.opened():
        pages = [original.page_of(indices[0]) for indices in groups]
        runs = [_run_like(original, frames, *each) for each in zip(groups, pages, strict=True)]
        placed = [at for at, page in enumerate(pages) if any(c in page.tags for c in PLACING_TAGS)]
        if original.palette(0, pages[0]) is None:
            series = [original.series[original.part_of(indices[0])] for indices in groups]
            parts = list(zip(series, (run.arrangement.shape for run in runs), strict=True))
            new_type = frames.headers[0].dtype if frames.retyped else None
            texts = descriptions(original.pages.parsed, parts, frames.scale, new_type)
            for run, text in zip(runs, texts, strict=True):
                run.options["description"] = text
    if placed and not frames.placed_like:
        places = enlarged_places(original.source, [pages[at].offset for at in placed], frames.scale)
        for at, place in zip(placed, places, strict=True):
            runs[at].options["extratags"] += _placing_tags(original.pages.tifffile, place)
    return runs


def _run_like(original: Tiff, frames: Frames, indices: Sequence[int], page: Any) -> _PageRun:
    part, orientation = original.part_of(indices[0]), orientation_of_page(page)
    header, arrangement = original.describe(part, page), original.volumes[part].arrangement
    given = frames.headers[indices[0]]  # A side file or the network may have changed these.
    if frames.retyped or header.nodata is None:
        header = replace(header, nodata=given.nodata)
    header = replace(header, dtype=given.dtype) if frames.retyped else header
    size = Geometry.of(frames.scale).large_size(arrangement.frame_shape)
    if original.palette(part, page) is None:
        arrangement = arrangement.resized(size[0], size[1], len(indices))
        page_dims, options = original.series[part].page_dims, _options(header, page.samplesperpixel)
        if len(page.extrasamples) == len(options["extrasamples"] or ()) > 0:
            options["extrasamples"] = page.extrasamples  # Any of them may be alpha.
        if page.samplesperpixel > 1 and page.planarconfig != 1:
            options["planarconfig"] = "separate"
        if page.imagedepth > 1:
            options["volumetric"] = True
        if page.photometric == PALETTE and page.colormap is not None and not frames.retyped:
            options |= {"photometric": "palette", "colormap": page.colormap}
    else:  # Colours have taken the place of the palette's indices.
        arrangement = frame_by_frame([len(indices)], size[0], size[1], header.bands)
        page_dims, options = len(arrangement.shape) - 1, _options(header, header.bands)
    options |= _resolution(page, frames.scale)
    if page.compression != 1 and header.dtype.kind != "b":
        options |= {"compression": "zlib", "compressionargs": {"level": 1}}
        options["predictor"] = header.dtype.kind in "ui" and header.dtype.itemsize < 8
    if orientation != 1:
        options["extratags"].append((ORIENTATION_TAG, _SHORT, 1, orientation, False))
    if GDAL_METADATA_TAG in page.tags:  # Band names, scales and units still hold.
        text = _STATISTIC.sub(b"", _copy(page.tags[GDAL_METADATA_TAG])[3])
        if frames.retyped:
            text = re.sub(SCALING.pattern.encode(), b"", text)
        options["extratags"].append((GDAL_METADATA_TAG, _TEXT, 0, text, False))

    def frame(number: int) -> Array:
        return turned_back(frames.pixels(indices[number]), orientation)

    return _PageRun(arrangement, header.dtype, page_dims, frame, options)


def _options(header: Header, samples: int) -> dict[str, Any]:
    """Return the options with which tifffile writes pages of so many ``samples`` a pixel."""
    grey = "miniswhite" if header.inverted else "minisblack"
    further = [0] * (samples - CHANNELS[header.color])
    if header.has_alpha:
        further[0] = 1 if header.premultiplied else 2
    tags: list[_Tag] = []
    if (nodata := header.nodata) is not None:
        text = str(int(nodata)) if abs(nodata) <= 2**64 and nodata % 1 == 0 else repr(float(nodata))
        tags.append((NODATA_TAG, _TEXT, 0, text, False))
    if header.profile:
        tags.append((PROFILE_TAG, _BYTES, len(header.profile), header.profile, False))
    return {
        "photometric": {"grey": grey, "rgb": "rgb", "cmyk": "separated"}[header.color],
        "extrasamples": further or None,
        "planarconfig": "contig" if samples > 1 else None,
        "extratags": tags,
    }


def _copy(tag: Any) -> _Tag:
    """tifffile trims and decodes text, but GeoTIFF's keys point into it by bytes."""
    if tag.dtype != _TEXT:
        return tag.code, int(tag.dtype), tag.count, tag.value, False
    file = tag.parent.filehandle
    file.seek(tag.valueoffset)
    return tag.code, _TEXT, 0, bytes(file.read(tag.count)), False


def _resolution(page: Any, scale: float) -> dict[str, Any]:
    """Without a unit the tags give only a pixel's shape, except that ImageJ has its own unit."""
    ratios = [page.tags.valueof(code, (0, 0))[:2] for code in _RESOLUTIONS]
    if not all(all(ratio) for ratio in ratios):
        return {}
    unit = int(page.tags.valueof(RESOLUTION_UNIT_TAG, 2))
    physical = unit != 1 or "\nunit=" in page.description or ratios != [(1, 1)] * 2
    enlarged = [
        Fraction(*ratio) * (Geometry.of(scale).ratio if physical else 1) for ratio in ratios
    ]
    return {"resolution": tuple(map(_rational, enlarged)), "resolutionunit": unit}


def _rational(value: Fraction) -> tuple[int, int]:
    """Return the nearest ratio of two 32-bit numbers."""
    near = value.limit_denominator(max(1, int(_LARGEST / (value + 1))))
    return min(near.numerator, _LARGEST), near.denominator
