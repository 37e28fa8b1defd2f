"""Writing runs of equal pages to one TIFF."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from srdata.base.extras import import_extra
from srdata.formats.arrangement import Arrangement, Fill
from srdata.formats.marks import blank_mark, seal
from srdata.formats.tiff_pages import NODATA_TAG
from srdata.pixels.levels import Array

TIFF_SUFFIXES = (".tif", ".tiff")

#: A tag as tifffile takes it: code, type, count, value, and whether only the first page has it.
Tag = tuple[int, int, int, Any, bool]

CLASSIC_BYTES = 4_000_000_000  # Leaves room under 2**32 for data that deflate enlarges.
STRIP_BYTES = 1 << 18
_DIRECTORY_BYTES = 4096


@dataclass(frozen=True)
class Run:
    """An array whose last ``page_dims`` axes are a page, with ``options`` for tifffile."""

    arrangement: Arrangement
    dtype: np.dtype[Any]
    page_dims: int
    fill: Fill
    options: dict[str, Any]

    @property
    def page_shape(self) -> tuple[int, ...]:
        return self.arrangement.shape[-self.page_dims :]

    @property
    def page_count(self) -> int:
        return math.prod(self.arrangement.shape[: -self.page_dims])

    def pages(self) -> Iterator[Array]:
        for block in self.arrangement.blocks(self.fill, self.dtype, self.page_dims):
            yield from block.reshape(-1, *self.page_shape)


def write_tiff(file: BinaryIO, runs: Sequence[Run]) -> None:
    tifffile = import_extra("tifffile", "formats", "Writing this TIFF")
    size = sum(
        run.page_count * (math.prod(run.page_shape) * run.dtype.itemsize + _DIRECTORY_BYTES)
        for run in runs
    )
    handle = tifffile.FileHandle(file, "wb", name="image")  # Else a descriptor is taken for a name.
    with tifffile.TiffWriter(handle, bigtiff=size > CLASSIC_BYTES, ome=False) as writer:
        for run in runs:
            writer.write(
                run.pages(),
                shape=(run.page_count, *run.page_shape),
                dtype=run.dtype,
                rowsperstrip=_rows_a_strip(run),
                metadata=None,
                **(blank_mark("TIFF") if run is runs[0] else {"software": False}),
                **run.options,
            )
    seal(file, "TIFF")


def _rows_a_strip(run: Run) -> int:
    planar = run.options.get("planarconfig") == "separate"
    row = math.prod(run.page_shape[1 + planar :]) * run.dtype.itemsize
    return max(1, STRIP_BYTES // row)


def plain_run(arrangement: Arrangement, dtype: np.dtype[Any], fill: Fill) -> Run:
    """Return a page for each frame, whose samples are its bands."""
    height, width, bands = arrangement.frame_shape
    frames = arrangement.sizes("Z") if arrangement.count > 1 else ()
    page = (height, width, bands) if bands > 1 else (height, width)
    shape, names = (*frames, *page), "YXS"[: len(page)]
    colour = bands == 3 and arrangement.axes.rstrip("Z").endswith("C")
    options = {
        "photometric": "rgb" if colour else "minisblack",
        "planarconfig": "contig" if bands > 1 else None,
    }
    if frames:
        options["description"] = shaped_description(shape, "Z".rjust(len(frames), "T") + names, {})
    if dtype.kind == "b" and bands > 1:  # tifffile writes single bits only for one sample.
        dtype = np.dtype(np.uint8)
    paged = Arrangement(shape, "Z" * len(frames) + "YXC"[: len(page)])
    return Run(paged, dtype, len(page), fill, options)


def nodata_tags(nodata: float | None) -> list[Tag]:
    if nodata is None:
        return []
    text = str(int(nodata)) if abs(nodata) <= 2**64 and nodata % 1 == 0 else repr(float(nodata))
    return [(NODATA_TAG, 2, 0, text, False)]


def shaped_description(shape: Sequence[int], names: str | None, more: dict[str, Any]) -> str:
    """Return tifffile's own way to record an array's shape."""
    return json.dumps(more | {"shape": list(shape)} | ({"axes": names} if names else {}))
