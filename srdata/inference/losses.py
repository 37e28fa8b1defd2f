"""What a source has, in it or beside it, that no enlarged file takes over."""

import re
import struct
from contextlib import suppress
from itertools import islice
from pathlib import Path

from srdata.formats.source import Source
from srdata.formats.tiff_pages import pages

_HEAD = 1 << 20
_JPEG_2000 = b"\0\0\0\x0cjP  "
_GEO_BOXES = (bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03"), b"gml.root-instance")
#: GDAL also writes an .aux.xml that holds nothing but statistics.
_AUXILIARY = re.compile(rb"<(SRS|GeoTransform|GCPList|NoDataValue|Scale|Offset)\b")
_SUBFILE_TYPE, _MASK, _MOST_PAGES = 254, 4, 32
_TO_GEOTIFF = "Convert it to GeoTIFF first, as with gdal_translate."
_TO_NODATA = "Mark the missing pixels with a no-data value instead."


def losses(source: Source) -> list[str]:
    """Return a note for each thing that is lost. Files of one kind get the same words."""
    notes = []
    if is_placed_jpeg_2000(source):
        notes.append(f"is a JPEG 2000 whose place on the map is not kept. {_TO_GEOTIFF}")
    if _has_mask_page(source) or _beside(source, Path(source.path).name + ".msk"):
        notes.append(f"has a mask, which is neither used nor kept. {_TO_NODATA}")
    path = Path(source.path)
    ending = path.suffix[1:]
    worlds = f"{ending[:1]}{ending[-1:]}w", f"{ending}w", "wld"
    if any(_beside(source, f"{path.stem}.{e}") for w in worlds for e in (w.lower(), w.upper())):
        notes.append(f"has a world file, so its place on the map is not kept. {_TO_GEOTIFF}")
    if auxiliary := _beside(source, f"{path.name}.aux.xml"):
        with suppress(OSError), open(auxiliary, "rb") as file:
            if _AUXILIARY.search(file.read(_HEAD)):
                notes.append(
                    "has an .aux.xml file, whose place on the map, no-data value or scaling is "
                    f"neither used nor kept. {_TO_GEOTIFF}"
                )
    return notes


def is_placed_jpeg_2000(source: Source) -> bool:
    with source.open() as file:
        head = file.read(_HEAD) if file.read(len(_JPEG_2000)) == _JPEG_2000 else b""
    return any(box in head for box in _GEO_BOXES)


def _has_mask_page(source: Source) -> bool:
    with source.open() as file, suppress(struct.error, OverflowError, ValueError):
        if file.read(2) in (b"II", b"MM"):
            return any(p.get(_SUBFILE_TYPE, 0) & _MASK for p in islice(pages(file), _MOST_PAGES))
    return False


def _beside(source: Source, name: str) -> Path | None:
    path = Path(source.path).with_name(name)
    with suppress(OSError):  # The name may be too long.
        if source.member is None and path.is_file():
            return path
    return None
