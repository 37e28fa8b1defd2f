"""Grouping a TIFF's pages into arrays, and naming their axes."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from srdata.base.validation import MAX_BANDS
from srdata.errors import Unreadable
from srdata.formats.axes import ambiguous, require_same_slices, settled_axes, without_ones
from srdata.formats.image_file import damaged
from srdata.formats.options import ReadOptions
from srdata.formats.tiff_pages import TiffPages, is_companion, orientation_of_page, palette_of

_DESCRIBED = ("ome", "imagej", "lsm", "stk", "fluoview")
_LETTERS = {"Y": "Y", "X": "X", "C": "C", "S": "C", "E": "C"}  # E is wavelength.
_UNNAMED = {"Q", "I"}
_NARROW = 16  # Pages no wider than this may be rows of pixels, by their bands.


@dataclass(frozen=True)
class Series:
    """An array of ``shape`` whose pages are like ``first``. ``names`` are tifffile's letters."""

    shape: tuple[int, ...]
    names: str
    first: Any
    #: Finds a page by its number. It is None if all follow the first, without directories.
    page: Callable[[int], Any] | None
    kind: str = "pages"
    metadata: dict[str, Any] = field(default_factory=dict)  #: What else tifffile recorded.
    number: int = 0  #: Its place among the images that a microscope describes.

    @property
    def page_dims(self) -> int:
        return _page_dims(self.shape, self.first)

    @property
    def page_count(self) -> int:
        return math.prod(self.shape[: -self.page_dims])


@dataclass(frozen=True, slots=True)
class _PageEntry:
    """What is kept of each page. Pages that are alike share one ``like``."""

    offset: int
    like: Any
    description: str | None


def find_series(tiff: TiffPages) -> list[Series]:
    listed = list(_listed(tiff))
    if not listed:
        raise Unreadable(
            "holds only a thumbnail or a mask that can be read. Export the image as a plain TIFF."
        )
    described = [] if tiff.parsed.is_shaped else _described(tiff, len(listed))
    all_series = described or _shaped(tiff, listed) or _unnamed(tiff, listed)
    for series in all_series:
        end = series.first.dataoffsets[0] + math.prod(series.shape) * series.first.dtype.itemsize
        if series.page is None and (end > tiff.parsed.filehandle.size or not series.first.is_final):
            raise damaged("it ends before its last value")
    return all_series


def series_axes(series: Series, options: ReadOptions) -> str:
    """Return the axes as the file names them, or else as the ``options`` say."""
    shape, names = series.shape, series.names
    believed = "".join(_LETTERS.get(name, "Z") for name in names)
    if not any(name in _UNNAMED and size > 1 for name, size in zip(names, shape, strict=True)):
        return believed
    if "C" in believed and len(options.axes or "") == len(without_ones(shape)) - 1:
        at = believed.index("C")  # The user need not name the samples of a pixel.
        axes = settled_axes(shape[:at] + shape[at + 1 :], options.axes) or ""
        return axes[:at] + "C" + axes[at:]
    if options.axes:
        axes = settled_axes(shape, options.axes) or believed
        # Any array can be saved with its shape, so its pages need not be its slices.
        return axes if series.kind == "shaped" else require_same_slices(axes, believed, options)
    if "C" in believed:
        return believed
    if series.kind == "shaped" and shape[-1] <= _NARROW and shape[-1] < min(shape[-3:-1]):
        raise ambiguous(shape)
    if options.picks_bands and not options.all_frames:
        if len(without_ones(shape)) > 3:
            raise ambiguous(shape)
        bands_last = " (YXC if the last axis is)" if series.kind == "shaped" else ""
        raise ambiguous(
            shape,
            f"--axes CYX if its pages are bands{bands_last}, or --all-frames if they are frames",
        )
    return believed


def _listed(tiff: TiffPages) -> Iterator[_PageEntry]:
    kinds: dict[tuple[Any, ...], Any] = {}
    for page in tiff.pictures():
        palette = palette_of(page)
        kind = (
            (page.shaped, page.dtype, page.bitspersample, orientation_of_page(page)),
            (page.photometric, page.extrasamples, None if palette is None else palette.shape),
        )
        yield _PageEntry(page.offset, kinds.setdefault(kind, page), page.shaped_description)


def _described(tiff: TiffPages, pages: int) -> list[Series]:
    """Return what tifffile makes of a microscope's metadata, but with no page made up."""
    parsed, found = tiff.parsed, []
    if not any(getattr(parsed, f"is_{kind}") for kind in _DESCRIBED) or _names_other_files(parsed):
        return []
    if (declared := _declared_pages(parsed)) > pages:  # tifffile would list them all.
        raise _short_of(declared)
    for number, series in enumerate(parsed.series):
        first = series.keyframe
        if series.kind not in _DESCRIBED or is_companion(first):
            continue
        shape, names = _squeezed(series.shape, series.axes)
        if not _page_dims(shape, first):
            return []
        wanted = math.prod(shape) // first.size
        if series.is_truncated:
            found.append(Series(shape, names, first, None, series.kind, number=number))
            continue
        held = [page for page in series if page is not None] if wanted <= pages else []
        if len(held) < wanted:
            raise _short_of(wanted)
        found.append(Series(shape, names, first, held.__getitem__, series.kind, number=number))
    if not found and (wanted := (parsed.imagej_metadata or {}).get("images", 1)) > pages:
        raise _short_of(wanted)
    return found


def _names_other_files(parsed: Any) -> bool:
    """Whether it is one OME-TIFF of a set. tifffile would open the others, or make up zeros."""
    if not parsed.is_ome:
        return False
    try:
        root = ElementTree.fromstring(parsed.ome_metadata)
    except ElementTree.ParseError:  # tifffile, too, then goes by the pages alone.
        return False
    own_uuid, own_name = root.get("UUID"), parsed.filename.lower()
    return any(
        link.text != own_uuid if own_uuid else link.get("FileName", "").lower() != own_name
        for link in root.iterfind(".//{*}TiffData/{*}UUID")
    )


def _declared_pages(parsed: Any) -> int:
    """Return at least how many pages an OME-TIFF's description claims for its largest image."""
    if not parsed.is_ome:
        return 0
    counts, samples = [0], parsed.pages.first.samplesperpixel
    with suppress(ElementTree.ParseError, ValueError):
        for pixels in ElementTree.fromstring(parsed.ome_metadata).iterfind(".//{*}Pixels"):
            planes = math.prod(int(pixels.get(f"Size{axis}", 1)) for axis in "ZCT")
            channels = pixels.iterfind("{*}Channel")
            most = max([samples, *(int(each.get("SamplesPerPixel", 1)) for each in channels)])
            counts.append(planes // min(most, MAX_BANDS))
            counts += [int(data.get("PlaneCount", 0)) for data in pixels.iterfind("{*}TiffData")]
    return max(counts)


def _short_of(pages: int) -> Unreadable:
    return Unreadable(
        f"its description lists {pages:,} pages, and some are missing. Copy or download it again, "
        "or if it was cut from a stack on purpose, save it without the description."
    )


def _shaped(tiff: TiffPages, listed: Sequence[_PageEntry]) -> list[Series]:
    """Return the arrays that tifffile wrote. Its own search is quadratic in their number."""
    found, at = [], 0
    while at < len(listed):
        first, metadata = tiff.page_at(listed[at].offset), _metadata(listed[at].description)
        shape = tuple(metadata.pop("shape", ()))
        dims = _page_dims(shape, first)
        if not dims:  # Other programs copy the description to files that it does not fit.
            return []
        names = str(metadata.get("axes", "")).upper()
        if len(names) != len(shape) or not names.count("Y") == names.count("X") == 1:
            names = "Q" * len(shape)
        if "Y" not in names:
            shape = (*shape[:-dims], *first.shape)
            names = first.axes.rjust(len(shape), "Q")
        truncated = metadata.pop("truncated", False)
        count = 1 if truncated else math.prod(shape) // first.size
        run = listed[at : at + count]
        if len(run) < count or any(page.like is not run[0].like for page in run):
            return []
        page = None if truncated else _finder(tiff, run)
        found.append(Series(shape, names, run[0].like, page, "shaped", metadata))
        at += count
    page_by_page = len(found) > 1 and all(s.shape == s.first.shape for s in found)
    return [] if page_by_page else found


def _metadata(description: str | None) -> dict[str, Any]:
    try:
        return dict(json.loads(description or "{}"))
    except ValueError:
        return {}


def _unnamed(tiff: TiffPages, listed: Sequence[_PageEntry]) -> list[Series]:
    """Return one array if the pages are alike, and otherwise one for each."""
    first = listed[0].like
    if len(listed) > 1 and all(page.like is first for page in listed):
        return [Series((len(listed), *first.shape), "I" + first.axes, first, _finder(tiff, listed))]
    return [Series(p.like.shape, p.like.axes, p.like, _finder(tiff, [p])) for p in listed]


def _finder(tiff: TiffPages, run: Sequence[_PageEntry]) -> Callable[[int], Any]:
    return lambda number: tiff.page_at(run[number].offset)


def _squeezed(shape: Sequence[int], names: str) -> tuple[tuple[int, ...], str]:
    kept = [at for at, name in enumerate(names) if shape[at] > 1 or name in "YX"]
    return tuple(shape[at] for at in kept), "".join(names[at] for at in kept)


def _page_dims(shape: Sequence[int], page: Any) -> int:
    """Return how many of the last axes of ``shape`` make up ``page``, or 0 if none do."""
    sides = [size for size in page.shape if size != 1]
    for dims in range(len(page.shape), len(shape) + 1):
        if [size for size in shape[-dims:] if size != 1] == sides:
            return dims
    return 0
