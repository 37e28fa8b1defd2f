"""A TIFF as a stack: GeoTIFF, ImageJ, OME, or plain pages."""

import bisect
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any, BinaryIO

from srdata.formats.arrangement import Arrangement, Fill
from srdata.formats.descriptions import descriptions
from srdata.formats.georeferencing import is_georeferenced
from srdata.formats.options import ReadOptions
from srdata.formats.raster import Raster, Unreadable
from srdata.formats.source import Source
from srdata.formats.stack import Frame, Stack
from srdata.formats.tiff_file import Tiff, nodata_of
from srdata.formats.tiff_series import Series, find_series, series_axes
from srdata.formats.tiff_tags import (
    enlarged_options,
    model_of_page,
    orientation_of_page,
    profile_of_page,
)
from srdata.formats.tiff_writing import TIFF_SUFFIXES, Run, write_tiff
from srdata.formats.volume import Volume, read_values
from srdata.pixels.levels import Array


class TiffStack(Stack):
    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.suffix = ".tiff" if source.name.lower().endswith(".tiff") else ".tif"
        self._tiff = Tiff(source, options.max_values)
        with self._tiff.opened():
            self._series = find_series(self._tiff)
            first = self._series[0].first
            self._nodata = nodata_of(first)
            self.georeferenced = is_georeferenced(first)
            turns = [orientation_of_page(series.first) for series in self._series]
        loose = len(self._series) > 1 and all(s.names == "YX" for s in self._series)
        if loose and self._series[0].kind == "pages" and options.axes == "CYX":
            raise Unreadable(
                "its pages differ in size or type, so they cannot be the bands that --axes CYX "
                "asks for. Pass --all-frames instead, or export the bands at one size."
            )
        self._volumes = [_volume(series, options) for series in self._series]
        self._starts = [0, *accumulate(volume.arrangement.count for volume in self._volumes)]
        self.frames = [
            frame
            for volume, turn in zip(self._volumes, turns, strict=True)
            for frame in [Frame(*volume.arrangement.frame_shape, volume.dtype, turn)]
            * volume.arrangement.count
        ]

    def raster(self, index: int) -> Raster:
        part = self._part_of(index)
        series, volume = self._series[part], self._volumes[part]
        with self._tiff.opened(often=len(self.frames) > 1) as file:

            def read_pages(numbers: Sequence[int], pages: Array) -> None:
                for number, out in zip(numbers, pages, strict=True):
                    if series.page:
                        page = series.page(number)
                        self._tiff.read_page(page, self._nodata_of(page.keyframe), out)
                    else:
                        stored = out.dtype.newbyteorder(self._tiff.parsed.byteorder)
                        offset = series.first.dataoffsets[0] + number * out.nbytes
                        read_values(file, offset, stored, out)

            samples = volume.frame(index - self._starts[part], read_pages)
            return self._described(samples, self._page_of(index))

    def _part_of(self, index: int) -> int:
        return bisect.bisect_right(self._starts, range(len(self.frames))[index]) - 1

    def _page_of(self, index: int) -> Any:
        """Return the page whose tags apply to a frame."""
        part = self._part_of(index)
        series = self._series[part]
        if series.page and self._has_separate_pages(part):
            return series.page(index - self._starts[part])
        return series.first

    def _has_separate_pages(self, part: int) -> bool:
        """Whether each frame is a page that nothing ties to the others, with tags of its own."""
        series, arrangement = self._series[part], self._volumes[part].arrangement
        a_page_each = arrangement.axes[0] == "Z" and arrangement.count == series.page_count
        return series.kind == "pages" and a_page_each

    def _nodata_of(self, page: Any) -> float | None:
        own = nodata_of(page)
        return self._nodata if own is None else own

    def _described(self, samples: Array, page: Any) -> Raster:
        bits, bands = page.bitspersample, samples.shape[2]
        whole_pixels = bands == page.samplesperpixel
        extras = [int(kind) for kind in page.extrasamples] if whole_pixels else []
        odd_depth = samples.dtype.kind in "bu" and bits not in (8, 16, 32, 64)
        return Raster(
            samples,
            model_of_page(page) if whole_pixels else "grey",
            white=2**bits - 1 if odd_depth else None,
            premultiplied=extras[:1] == [1],
            inverted=page.photometric == 0,
            orientation=orientation_of_page(page),
            profile=profile_of_page(page),
            animated=len(self.frames) > 1,
            bands=bands,
            nodata=self._nodata_of(page),
            has_alpha=extras[:1] in ([1], [2]),
        )

    def _arrangement(self, chosen: Sequence[int]) -> Arrangement:
        parts = {self._part_of(index) for index in chosen}
        arrangement = self._volumes[min(parts)].arrangement
        if len(parts) == 1:
            return arrangement
        axes = arrangement.axes.replace("Z", "")
        sizes = (
            n for n, axis in zip(arrangement.shape, arrangement.axes, strict=True) if axis != "Z"
        )
        return Arrangement((len(chosen), *sizes), "Z" + axes)

    def _write(
        self, file: BinaryIO, suffix: str, scale: int, fill: Fill, chosen: Sequence[int]
    ) -> None:
        if suffix not in TIFF_SUFFIXES:
            return super()._write(file, suffix, scale, fill, chosen)
        groups = list(self._groups(chosen))
        with self._tiff.opened():
            runs = [self._run(part, scale, fill, indices) for part, indices in groups]
            shapes = [run.arrangement.shape for run in runs]
            parts = list(zip((self._series[part] for part, _ in groups), shapes, strict=True))
            texts = descriptions(self._tiff.parsed, parts, scale)
        for run, text in zip(runs, texts, strict=True):
            run.options["description"] = text
        write_tiff(file, runs)

    def _groups(self, chosen: Sequence[int]) -> Iterator[tuple[int, list[int]]]:
        """Yield the frames that are written with one set of tags, after their part."""
        for part, indices in groupby(chosen, self._part_of):
            if self._has_separate_pages(part):
                yield from ((part, [index]) for index in indices)
            else:
                yield part, list(indices)

    def _run(self, part: int, scale: int, fill: Fill, indices: Sequence[int]) -> Run:
        series, volume, page = self._series[part], self._volumes[part], self._page_of(indices[0])
        arrangement = volume.arrangement.enlarged(scale, len(indices))
        options = enlarged_options(page, scale, self._nodata_of(page))
        return Run(arrangement, volume.dtype, series.page_dims, lambda n: fill(indices[n]), options)


def _volume(series: Series, options: ReadOptions) -> Volume:
    arrangement = Arrangement(series.shape, series_axes(series, options))
    return Volume(arrangement, series.first.dtype, series.page_dims, options.max_values)
