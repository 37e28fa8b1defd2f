"""What GDAL makes of a raster, through rasterio: its holes, its units and its place on the map."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from srdata.base.extras import import_extra
from srdata.errors import Unreadable
from srdata.formats.archives import open_archive
from srdata.formats.image_file import Frames, ImageFile
from srdata.formats.libraries import strict_and_quiet
from srdata.formats.options import ReadOptions
from srdata.formats.source import Source
from srdata.pixels.image import Image
from srdata.pixels.levels import Array, Storable
from srdata.pixels.masks import is_missing, nodata_values, repeated

#: The TIFF tags of which any one places an image: tie points, a matrix and a sensor model.
PLACING_TAGS = (33922, 34264, 50844)
#: Those, with the pixel size and the keys that name the coordinate system.
GEO_TAGS = (*PLACING_TAGS, 33550, 34735, 34736, 34737)
GDAL_METADATA_TAG = 42112
#: An item of that tag which gives a band's scale or offset.
SCALING = re.compile(r'<Item [^>]*role="(?:scale|offset)"[^>]*>[^<]*</Item>')
_GEO_BOXES = (bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03"), b"gml.root-instance")
# GDAL also writes an .aux.xml that holds nothing but statistics.
_AUXILIARY = re.compile(rb'<(SRS|GeoTransform|GCPList|NoDataValue|Scale|Offset)\b|domain="RPC"')
_DRIVERS = {
    b"\x89P": "PNG",
    b"\xff\xd8": "JPEG",
    b"II": "GTiff",
    b"MM": "GTiff",
    b"BM": "BMP",
    b"GI": "GIF",
}


class Raster(ImageFile):
    """A file whose pixels ``plain`` decodes, with the meaning that GDAL gives them."""

    def __init__(
        self, plain: ImageFile, source: Source, beside: list[str], options: ReadOptions
    ) -> None:
        self._plain, self._source, self.incomplete = plain, source, plain.incomplete
        stored = plain.headers[0]
        if beside and source.member is not None:
            raise Unreadable(
                f"goes with {beside[0]}, which is not read in an archive. Unpack that."
            )
        with _opened(source) as dataset:
            flags = {flag.name for flag in dataset.mask_flag_enums[0]}
            in_pixels = {"nodata", "alpha"} if stored.has_alpha else {"nodata"}
            self._has_mask = "per_dataset" in flags and not flags & in_pixels
            # A palette's no-data value is an index, which is gone once its colours are looked up.
            is_indexed = dataset.colorinterp[0].name == "palette" and stored.nodata is None
            self._has_mask |= is_indexed and "nodata" in flags and not stored.has_alpha
            self._is_lerc = "LERC" in dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", "")
            self._scales, self._offsets = np.array([dataset.scales, dataset.offsets])
            placed = bool(dataset.gcps[0] or dataset.rpcs or not dataset.transform.is_identity)
            same_bands = dataset.count == stored.bands  # A palette has become three.
            nodata = dataset.nodata if same_bands and not is_indexed else stored.nodata
        self._is_scaled = same_bands and bool((self._scales != 1).any() or self._offsets.any())
        self._marks = nodata_values(stored.dtype, nodata, options.nodata)
        self._is_side_scaled = self._is_scaled and any(name.endswith(".xml") for name in beside)
        self._is_placed_by_gdal = placed and bool(beside or not stored.georeferenced)
        self._stored = replace(stored, nodata=nodata, georeferenced=placed, measured=True)
        header = self._stored
        if self._is_scaled:  # Scaled values are float32, unless that would merge some that differ.
            is_fine = (np.abs(self._offsets) > 2**20 * np.abs(self._scales)).any()
            dtype = np.result_type(stored.dtype, "f8" if is_fine else "f4")
            header = replace(header, dtype=dtype, nodata=None, white=None)
        self.headers = [header] * len(plain.headers)
        is_of_first_page = self._has_mask or self._is_lerc or beside or not plain.pages_are_alike
        if len(plain.headers) > 1 and is_of_first_page and options.all_frames:
            raise Unreadable(
                "has several pages, and a mask, a scale or a side file that holds only for the "
                "first. Save each page as a GeoTIFF of its own."
            )
        held = {"its place on the map": placed, "its mask": self._has_mask}
        self.extras = list(dict.fromkeys([*plain.extras, *(key for key in held if held[key])]))

    def read(self, frame: int) -> Image:
        header, image = self.headers[frame], self._plain.read(frame)
        data = image.data
        if self._is_lerc and data.dtype.kind == "f":  # Only GDAL puts NaN in its holes.
            with _opened(self._source) as dataset:
                data = dataset.read()
        if self._is_scaled:
            stored, data = data, np.empty(data.shape, header.dtype)
            for band, (scale, offset) in enumerate(zip(self._scales, self._offsets, strict=True)):
                holes = is_missing(stored[band], self._marks)
                data[band] = np.where(holes, np.nan, stored[band] * scale + offset)
        return replace(Image.as_stored(data, header, image.notes), mask=self._mask())

    def as_stored(self, frames: Frames) -> Frames:
        """Return enlarged frames as the plain file would hold them, with its mask and place."""
        mask, (height, width) = self._mask(), frames.headers[0].size
        frames = replace(
            frames,
            original=self._plain,
            placed_like=self._source if self._is_placed_by_gdal else None,
            mask=None if mask is None else repeated(mask, frames.scale)[:height, :width],
        )
        if frames.retyped or not self._is_scaled:
            return frames
        if self._is_side_scaled:  # The result has no side file to hold the scale.
            return replace(frames, retyped=True)

        def packed(index: int) -> Array:
            values = (frames.pixels(index) - self._offsets) / self._scales
            holes = np.isnan(values)
            stored = Storable.of(self._stored.dtype).nearest(np.nan_to_num(values), self._marks)
            if holes.any():
                stored[holes] = self._marks[0] if self._marks else np.nan
            return stored

        height, width = frames.headers[0].size
        header = replace(self._stored, height=height, width=width)
        return replace(frames, headers=[header] * len(frames.headers), pixels=packed)

    def _mask(self) -> Array | None:
        if not self._has_mask:
            return None
        with _opened(self._source) as dataset:
            mask: Array = dataset.read_masks(1) == 0
        if mask.shape != self._stored.size:
            raise Unreadable("has a mask, and is stored turned. Save it again upright.")
        return mask


def side_files(source: Source) -> list[str]:
    """Return the names of the files beside ``source`` from which GDAL would take a meaning."""
    path = source.path
    exists: Callable[[str], bool] = os.path.isfile
    if source.member is not None:
        archive = open_archive(source.path)
        path, exists = archive.members[source.member].name, archive.names.__contains__
    stem, suffix = os.path.splitext(path)
    endings = [f".{suffix[1:2]}{suffix[-1:]}w", f"{suffix}w", ".wld"]
    if suffix.lower().startswith(".tif"):
        endings += [".rpb", "_rpc.txt"]
    names = [stem + case(ending) for ending in endings for case in (str.lower, str.upper)]
    names += [f"{path}.msk", f"{path}.aux.xml"]
    found = list(filter(exists, names))
    for name in found if source.member is None else ():
        with open(name, "rb") as file:
            head = file.read(1 << 20)
        if name.endswith(".aux.xml") and not _AUXILIARY.search(head):
            found.pop()
        if name.endswith(".msk") and head[:2] not in (b"II", b"MM"):  # GDAL would open any kind.
            raise Unreadable(f"has a mask {os.path.basename(name)} that is no TIFF. Remove it.")
    return [os.path.basename(name) for name in found]


@contextmanager
def _opened(source: Source, page: int | None = None) -> Iterator[Any]:
    """Open it with rasterio. ``page`` is the offset of a TIFF's directory, if not the first's."""
    rasterio = import_extra("rasterio", "formats", "A raster's mask, scale or place on the map")
    with source.open() as file:
        driver = _DRIVERS.get(file.read(2), "JP2OpenJPEG")
    settings = {"GTIFF_REPORT_COMPD_CS": True, "GDAL_DISABLE_READDIR_ON_OPEN": True}
    with ExitStack() as stack:
        stack.enter_context(strict_and_quiet)
        stack.enter_context(rasterio.Env(**settings))
        if source.member is None and page is None:
            name: Any = Path(source.path)  # rasterio takes no part of a Path for an address.
        else:
            name = stack.enter_context(rasterio.MemoryFile(source.read())).name
            name = name if page is None else f"GTIFF_DIR:off:{page}:{name}"
        yield stack.enter_context(rasterio.open(name, driver=driver))


def offset_on_ground(hr: Source, lr: Source) -> tuple[float, float, float] | None:
    """Return how many HR pixels an LR pixel is wide, and the HR row and column of LR's corner.

    It is None unless the two share a coordinate system and their axes.
    """
    with _opened(hr) as high, _opened(lr) as low:
        if high.crs != low.crs or high.transform.is_identity or low.transform.is_identity:
            return None
        matrices = (np.reshape(tuple(each.transform), (3, 3)) for each in (high, low))
    (across, shear, column), (turn, down, row), _ = np.linalg.solve(*matrices).round(6)
    if not np.allclose([across, down, shear, turn], [across, across, 0, 0], atol=1e-4):
        return None
    return float(across), float(row), float(column)


def enlarged_places(source: Source, pages: Sequence[int | None], scale: float) -> list[bytes]:
    """Return a GeoTIFF of one pixel for each page, whose tags place that page once enlarged."""
    rasterio, places = import_extra("rasterio", "formats", "Keeping a place on the map"), []
    for page in pages:
        with _opened(source, page) as old, rasterio.MemoryFile() as tiny:
            place = _enlarged_place(rasterio, old, scale, *(source.window or (0, 0))[:2])
            with tiny.open("GTiff", 1, 1, 1, dtype="uint8", **place) as new:
                # With this tag, GDAL would write control points a pixel out of place.
                if old.tags().get("AREA_OR_POINT") == "Point" and "gcps" not in place:
                    new.update_tags(AREA_OR_POINT="Point")
            places.append(tiny.read())
    return places


def _enlarged_place(rasterio: Any, old: Any, scale: float, top: int, left: int) -> dict[str, Any]:
    """Return the keywords that put a larger image on the same ground, from ``top`` and ``left``."""
    points, their_crs = old.gcps
    place = {"crs": their_crs if points else old.crs}
    if points:
        point = rasterio.control.GroundControlPoint
        place["gcps"] = [point(p.row * scale, p.col * scale, p.x, p.y, p.z) for p in points]
    elif not (old.rpcs and old.transform.is_identity):
        a, b, c, d, e, f = old.transform[:6]
        c, f = c + a * left + b * top, f + d * left + e * top
        place["transform"] = rasterio.Affine(a / scale, b / scale, c, d / scale, e / scale, f)
    if model := old.rpcs:  # A sensor model counts from the centre of a pixel.
        model.line_off = (model.line_off + 0.5) * scale - 0.5
        model.samp_off = (model.samp_off + 0.5) * scale - 0.5
        model.line_scale *= scale
        model.samp_scale *= scale
        place["rpcs"] = model
    return place


def is_placed_jpeg_2000(head: bytes) -> bool:
    return any(box in head for box in _GEO_BOXES)
