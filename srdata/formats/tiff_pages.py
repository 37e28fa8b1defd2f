"""A TIFF's pages through tifffile, read strictly: a file that is cut or broken is refused."""

import io
import math
import os
import re
import shutil
import struct
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

import numpy as np

from srdata.base.extras import import_extra
from srdata.base.messages import format_bytes
from srdata.errors import Unreadable
from srdata.formats.archives import PIECE
from srdata.formats.axes import require_real_numbers
from srdata.formats.geotiff import GDAL_METADATA_TAG, SCALING
from srdata.formats.image_file import damaged
from srdata.formats.libraries import strict_and_quiet
from srdata.formats.limits import (
    METADATA_BYTES,
    SMALL_FILE,
    require_few_values,
    require_small_tiles,
)
from srdata.formats.options import ReadOptions
from srdata.formats.source import Source
from srdata.pixels.levels import Array

NODATA_TAG = 42113  #: GDAL's.
ORIENTATION_TAG = 274
_XMP_TAG = 700
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, PALETTE, _MASK, _CMYK, YCBCR = range(7)  # Photometrics.
_JPEG = (6, 7, 33007, 34892)  # Compressions.
_BUILT_IN = (1, 8, 32773, 32946, 34925)  # None, Deflate, PackBits, Deflate again and LZMA.
_RAMP_STEP = 6  # Levels, on average, between neighbours in a table of colours.
_READ_AT_ONCE = 8 << 20
#: tifffile skips a tag whose value is out of reach. Without these, the rest would be misread.
_VITAL_TAGS = {258, 270, 273, 279, 324, 325, 339, 33550, 33922, 34264, 34735, NODATA_TAG, 50844}
#: These formats would have tifffile open other files, or work out pages instead of reading them.
_NOT_AS = {"is_mmstack": False, "is_ndtiff": False, "is_scanimage": False, "is_ndpi": False}


class NoDecoder(Unreadable):
    """tifffile cannot turn a page into pixels, though Pillow might."""


class _Borrowed(io.BufferedIOBase):
    """Stands for whichever file the calling thread has open."""

    def __init__(self) -> None:
        self.thread = threading.local()

    def read(self, size: int | None = -1) -> Any:
        return self.thread.file.read(size)

    def readinto(self, buffer: Any) -> Any:
        return self.thread.file.readinto(buffer)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> Any:
        return self.thread.file.seek(offset, whence)

    def tell(self) -> Any:
        return self.thread.file.tell()


class TiffPages:
    """``parsed`` is tifffile's view, which works only inside ``opened``."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.tifffile = import_extra("tifffile", "formats", "Reading this TIFF")
        self._source, self._max_values = source, options.max_values
        self._borrowed = _Borrowed()
        self._lock = threading.Lock()
        self.has_mask = False  #: Whether ``pictures`` has passed over a mask.
        self.scalings: set[tuple[str, ...]] = set()  #: The different ones that it has met.
        self.parsed: Any = None
        if source.member is not None and source.size() > METADATA_BYTES + 8 * options.max_values:
            raise Unreadable(
                f"at {format_bytes(source.size())} it is too large to read from an archive. "
                "Unpack that, or raise --max-pixels if you trust it."
            )

    @contextmanager
    def opened(self, often: bool = False) -> Iterator[None]:
        """Open it for this thread. A zip's member is kept in memory if it is wanted ``often``."""
        with self._seekable(often) as file, strict_and_quiet:
            self._borrowed.thread.file = file
            try:
                if self.parsed is None:
                    name = os.path.basename(self._source.name)
                    self.parsed = self.tifffile.TiffFile(self._borrowed, name=name, **_NOT_AS)
                yield
            except (self.tifffile.TiffFileError, struct.error) as error:
                raise damaged(error) from error
            finally:
                del self._borrowed.thread.file

    @contextmanager
    def _seekable(self, often: bool) -> Iterator[IO[bytes]]:
        with self._lock:
            if often and self._source.member is not None:
                self._source = replace(self._source, contents=self._source.read())
        if self._source.member is None or self._source.contents is not None:
            with self._source.open() as file:
                yield file
        else:  # Each step back in a member would unpack it again from its start.
            with self._source.open() as file, tempfile.SpooledTemporaryFile(SMALL_FILE) as copy:
                shutil.copyfileobj(file, copy, PIECE)
                copy.seek(0)
                yield copy

    def page_at(self, offset: int) -> Any:
        self.parsed.filehandle.seek(offset)
        return self.tifffile.TiffPage(self.parsed, 0)

    def pictures(self) -> Iterator[Any]:
        """Yield each page but the reduced copies and masks, and refuse one that is unreadable."""
        for page in self._pages():
            self.has_mask |= bool(page.is_mask)
            if not is_companion(page):
                self._require_readable(page)
                self.scalings.add(tuple(SCALING.findall(str(page.tags.valueof(GDAL_METADATA_TAG)))))
                yield page

    def _pages(self) -> Iterator[Any]:
        """Yield every page. Unlike tifffile, do not take a break in their chain for its end."""
        file, layout = self.parsed.filehandle, self.parsed.tiff
        if not self.parsed.pages:
            raise damaged("its directory of images is missing")
        offset = self.parsed.pages.first.offset
        seen: set[int] = set()
        while offset:
            if offset in seen or offset >= file.size:
                raise damaged(f"page {len(seen) + 1} is missing")
            seen.add(offset)
            page = self.page_at(offset)
            file.seek(offset)
            (entries,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
            table = file.read(entries * layout.tagsize)
            (offset,) = struct.unpack(layout.offsetformat, file.read(layout.offsetsize))
            codes = struct.iter_unpack(f"{layout.byteorder}H{layout.tagsize - 2}x", table)
            if any(code in _VITAL_TAGS and code not in page.tags for (code,) in codes):
                raise damaged(f"a tag of page {len(seen)} is missing")
            yield page

    def _require_readable(self, page: Any) -> None:
        if page.dtype is None or not isinstance(page.bitspersample, int):
            raise NoDecoder(
                f"has samples of {page.bitspersample} bits in a form that cannot be read. "
                "Save it again with integers or floats of one size."
            )
        require_real_numbers(page.dtype)
        packed = page.bitspersample not in (1, 8, 16, 32, 64)
        if page.compression not in _BUILT_IN or page.predictor > 2 or packed:
            import_extra("imagecodecs", "formats", "This TIFF's compression")
        if page.compression not in self.tifffile.TIFF.DECOMPRESSORS:
            raise NoDecoder(
                f"has TIFF compression {int(page.compression)}, which cannot be read. "
                "Save it again with Deflate, LZW or none."
            )
        is_known = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, PALETTE, _CMYK)
        if not (is_known or color_of(page) == "rgb"):
            raise NoDecoder(
                f"has TIFF colour model {int(page.photometric)}, such as Lab or YCbCr, which is "
                "read only from a plain picture of 8 bits. Uncompressed YCbCr also needs Pillow "
                "13. Save it again as RGB."
            )
        if not page.size:
            raise damaged("a page has no pixels")
        if page.is_tiled:
            require_few_values(page.chunks, max(self._max_values, METADATA_BYTES))
            tile, area = page.tilewidth * page.tilelength, page.imagewidth * page.imagelength
            require_small_tiles(tile, page.samplesperpixel * page.dtype.itemsize, area)
        if not len(page.dataoffsets) == len(page.databytecounts) >= math.prod(page.chunked):
            raise damaged("some strips or tiles are not listed")
        ends = (a + b for a, b in zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > self.parsed.filehandle.size and not self.parsed.is_lsm:
            raise damaged("it ends before its last value")

    def read_page(self, page: Any, nodata: float | None, out: Array) -> None:
        """Decode into the flat array ``out``. Blocks that a sparse file leaves out are holes."""
        if not all(page.dataoffsets) or not all(page.databytecounts):
            if nodata is None:
                raise Unreadable(
                    "has strips or tiles that were never written, and no no-data value for them. "
                    "If it is sparse on purpose, give it one; otherwise write it again."
                )
            page.keyframe.nodata = nodata
        shaped = out.reshape(page.keyframe.shaped)
        result = page.asarray(out=shaped, maxworkers=1, buffersize=_READ_AT_ONCE)
        if not np.may_share_memory(result, out):  # A codec may ignore ``out``.
            out[:] = result.ravel()

    def read_values(self, offset: int, out: Array) -> None:
        """Fill the flat array ``out`` with the bare values at ``offset``."""
        self.parsed.filehandle.seek(offset)
        stored = out.dtype.newbyteorder(self.parsed.byteorder)
        out[:] = np.frombuffer(self.parsed.filehandle.read(out.nbytes), stored)


def is_companion(page: Any) -> bool:
    """Whether a page is a reduced copy or a mask, and so not a frame."""
    return bool(page.is_reduced or page.is_mask or page.photometric == _MASK)


def color_of(page: Any) -> str:
    """Return what a page's first samples are, as a key of ``CHANNELS``. JPEG decodes to RGB."""
    is_jpeg = page.photometric == YCBCR and page.compression in _JPEG and page.planarconfig == 1
    if page.samplesperpixel >= 3 and (page.photometric == _RGB or is_jpeg):
        return "rgb"
    return "cmyk" if page.photometric == _CMYK and page.samplesperpixel >= 4 else "grey"


def is_from_a_microscope(description: object) -> bool:
    return re.search(r"\AImageJ=|<OME\b", str(description)) is not None


def palette_of(page: Any) -> Array | None:
    """Return a page's palette as uint8 (N, 3), or as (N, 1) if it is all grey."""
    if page.photometric != PALETTE or page.colormap is None or page.dtype.kind not in "bu":
        return None
    colours: Array = (page.colormap.T >> 8).astype(np.uint8)
    # A microscope's smooth ramp only tints the display. A picture's palette jumps about.
    is_ramp = np.abs(np.diff(colours.astype(int), axis=0)).mean() < _RAMP_STEP
    if is_ramp and is_from_a_microscope(page.parent.pages.first.description):
        return None
    return colours[:, :1] if (colours == colours[:, :1]).all() else colours


def orientation_of_page(page: Any) -> int:
    xmp = page.tags.valueof(_XMP_TAG, b"")
    found = re.search(
        rb'tiff:Orientation(?:="|>)([1-8])', xmp.encode() if isinstance(xmp, str) else xmp
    )
    return int(page.tags.valueof(ORIENTATION_TAG) or (found[1] if found else 1))


def nodata_in(text: Any) -> float | None:
    """Return the number in a page's ``NODATA_TAG``, which is text, or None if it has none."""
    if not text:
        return None
    try:
        return float(text.replace(",", "."))
    except (ValueError, AttributeError) as error:
        raise Unreadable(
            f"its no-data tag is {text!r}, which is not a number. Correct or remove the tag."
        ) from error
