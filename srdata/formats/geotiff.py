"""An image's place on the map: carrying it over through rasterio, and saying where it is lost."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from srdata.base.extras import import_extra
from srdata.formats.source import Source

#: The TIFF tags of which any one places an image: tie points, a matrix and a sensor model.
PLACING_TAGS = (33922, 34264, 50844)
#: Those, with the pixel size and the keys that name the coordinate system.
GEO_TAGS = (*PLACING_TAGS, 33550, 34735, 34736, 34737)
_TO_GEOTIFF = "Convert it to GeoTIFF first, as with gdal_translate."
PLACED_JPEG_2000 = f"is a JPEG 2000 whose place on the map is not kept. {_TO_GEOTIFF}"
HAS_A_MASK = (
    "has a mask, which is neither used nor kept. "
    "Mark the missing pixels with a no-data value instead."
)
_GEO_BOXES = (bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03"), b"gml.root-instance")
# GDAL also writes an .aux.xml that holds nothing but statistics.
_AUXILIARY = re.compile(rb"<(SRS|GeoTransform|GCPList|NoDataValue|Scale|Offset)\b")


def enlarged_places(source: Source, pages: Sequence[int], scale: int) -> list[bytes]:
    """Return a GeoTIFF of one pixel for each page, whose tags place that page once enlarged.

    ``pages`` are the offsets of their directories in the file.
    """
    rasterio = import_extra("rasterio", "formats", "Keeping a GeoTIFF's place on the map")
    places = []
    # GDAL gets a copy in memory, so that it takes no part of a name for an address or an archive.
    with rasterio.Env(GTIFF_REPORT_COMPD_CS=True), rasterio.MemoryFile(source.read()) as original:
        for offset in pages:
            with (
                rasterio.open(f"GTIFF_DIR:off:{offset}:{original.name}", driver="GTiff") as old,
                rasterio.MemoryFile() as tiny,
            ):
                place = _enlarged_place(rasterio, old, scale)
                with tiny.open("GTiff", 1, 1, 1, dtype="uint8", **place) as new:
                    # With this tag, GDAL would write control points a pixel out of place.
                    if old.tags().get("AREA_OR_POINT") == "Point" and "gcps" not in place:
                        new.update_tags(AREA_OR_POINT="Point")
                places.append(tiny.read())
    return places


def _enlarged_place(rasterio: Any, old: Any, scale: int) -> dict[str, Any]:
    """Return the keywords with which rasterio puts a larger image on the same ground."""
    points, their_crs = old.gcps
    place = {"crs": their_crs if points else old.crs}
    if points:
        point = rasterio.control.GroundControlPoint
        place["gcps"] = [point(p.row * scale, p.col * scale, p.x, p.y, p.z) for p in points]
    elif not (old.rpcs and old.transform.is_identity):
        a, b, c, d, e, f = old.transform[:6]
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


def side_file_losses(source: Source) -> list[str]:
    """Return a note for each file beside ``source`` that GDAL would use, and that we do not."""
    if source.member is not None:
        return []
    path, notes = Path(source.path), []
    ending = path.suffix[1:]
    worlds = f"{ending[:1]}{ending[-1:]}w", f"{ending}w", "wld"
    with suppress(OSError):  # A name may be too long.
        if Path(f"{path}.msk").is_file():
            notes.append(HAS_A_MASK)
        if any(path.with_suffix(f".{e}").is_file() for w in worlds for e in (w.lower(), w.upper())):
            notes.append(f"has a world file, so its place on the map is not kept. {_TO_GEOTIFF}")
        with open(f"{path}.aux.xml", "rb") as file:
            if _AUXILIARY.search(file.read(1 << 20)):
                notes.append(
                    "has an .aux.xml file, whose place on the map, no-data value or scaling is "
                    f"neither used nor kept. {_TO_GEOTIFF}"
                )
    return notes
