"""One parsed TIFF that outlives its open file, and reading its pages strictly."""

import io
import math
import os
import shutil
import struct
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from srdata.base.extras import import_extra
from srdata.base.messages import format_bytes
from srdata.formats.flat import require_real_numbers
from srdata.formats.libraries import strict_and_quiet
from srdata.formats.raster import METADATA_BYTES, Unreadable
from srdata.formats.source import PIECE, Source
from srdata.formats.tiff_pages import NODATA_TAG, nodata_in
from srdata.formats.volume import Once, damaged, require_within
from srdata.pixels.levels import Array

_BUILT_IN = (1, 8, 32773, 32946, 34925)  # None, Deflate, PackBits, Deflate again and LZMA.
_READ_AT_ONCE = 8 << 20
#: tifffile skips a tag whose value is out of reach. Without these, the rest would be misread.
_VITAL_TAGS = {258, 270, 273, 279, 324, 325, 339, 33550, 33922, 34264, 34735, NODATA_TAG, 50844}
#: These formats would have tifffile open other files, or work out pages instead of reading them.
_NOT_AS = {"is_mmstack": False, "is_ndtiff": False, "is_scanimage": False, "is_ndpi": False}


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


class Tiff:
    """``parsed`` is tifffile's view, which works only inside ``opened``."""

    def __init__(self, source: Source, max_values: int) -> None:
        self.tifffile = import_extra("tifffile", "formats", "Reading this TIFF")
        self._source, self._max_values = source, max_values
        self._borrowed = _Borrowed()
        self._contents: Once[bytes] = Once()
        self.parsed: Any = None
        if source.member is not None and source.size() > METADATA_BYTES + 8 * max_values:
            raise Unreadable(
                f"at {format_bytes(source.size())} it is too large to read from a zip. "
                "Unpack the zip, or raise --max-pixels if you trust it."
            )

    @contextmanager
    def opened(self, often: bool = False) -> Iterator[IO[bytes]]:
        """Open it for this thread. A zip's member is kept in memory if it is wanted ``often``."""
        with self._seekable(often) as file, strict_and_quiet:
            self._borrowed.thread.file = file
            try:
                if self.parsed is None:
                    name = os.path.basename(self._source.name)
                    self.parsed = self.tifffile.TiffFile(
                        self._borrowed, name=name, _multifile=False, **_NOT_AS
                    )
                yield file
            except (self.tifffile.TiffFileError, struct.error) as error:
                raise damaged(error) from error
            finally:
                del self._borrowed.thread.file

    @contextmanager
    def _seekable(self, often: bool) -> Iterator[IO[bytes]]:
        if self._source.member is None:
            with self._source.open() as file:
                yield file
        elif often:
            yield io.BytesIO(self._contents.get(self._source.read))
        else:  # Each step back in a member would unpack it again from its start.
            with self._source.open() as file, tempfile.SpooledTemporaryFile(METADATA_BYTES) as copy:
                shutil.copyfileobj(file, copy, PIECE)
                copy.seek(0)
                yield copy

    def page_at(self, offset: int) -> Any:
        self.parsed.filehandle.seek(offset)
        return self.tifffile.TiffPage(self.parsed, 0)

    def pages(self) -> Iterator[Any]:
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

    def require_readable(self, page: Any) -> None:
        if page.dtype is None or not isinstance(page.bitspersample, int):
            raise Unreadable(
                f"has samples of {page.bitspersample} bits in a form that cannot be read. "
                "Save it again with integers or floats of one size."
            )
        require_real_numbers(page.dtype)
        packed = page.bitspersample not in (1, 8, 16, 32, 64)
        if page.compression not in _BUILT_IN or page.predictor > 2 or packed:
            import_extra("imagecodecs", "formats", "This TIFF's compression")
        if page.compression not in self.tifffile.TIFF.DECOMPRESSORS:
            raise Unreadable(
                f"has TIFF compression {int(page.compression)}, which cannot be read. "
                "Save it again with Deflate, LZW or none."
            )
        if not page.size:
            raise damaged("a page has no pixels")
        if page.is_tiled:
            require_within(page.chunks, max(self._max_values, METADATA_BYTES))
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


def nodata_of(page: Any) -> float | None:
    return nodata_in(page.tags.valueof(NODATA_TAG))
