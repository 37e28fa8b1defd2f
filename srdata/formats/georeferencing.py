"""The GeoTIFF tags that keep an enlarged image in its place on the map."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from srdata.formats.tiff_writing import Tag
from srdata.pixels.levels import Array

_PIXEL_SCALE, _TIEPOINTS, _MATRIX, _RPC = 33550, 33922, 34264, 50844
_KEYS, _KEY_NUMBERS, _KEY_TEXT, _GDAL_METADATA = 34735, 34736, 34737, 42112
_RASTER_TYPE, _PIXEL_IS_POINT = 1025, 2
_RPC_OFFSETS, _RPC_SCALES = slice(2, 4), slice(7, 9)  # Of lines and samples.
_TEXT, _SHORT, _DOUBLE = 2, 3, 12
_STATISTIC = re.compile(rb'\s*<Item name="STATISTICS_[^>]*>[^<]*</Item>')
PLACING_TAGS = (_TIEPOINTS, _MATRIX, _RPC)
_NUMBER_TAGS = (_PIXEL_SCALE, *PLACING_TAGS, _KEY_NUMBERS)
GEO_TAGS = (*_NUMBER_TAGS, _KEYS, _KEY_TEXT, _GDAL_METADATA)


def is_georeferenced(page: Any) -> bool:
    return any(code in page.tags for code in PLACING_TAGS)


def geo_tags(page: Any, scale: int) -> list[Tag]:
    """Return the tags for tifffile's ``page`` with ``scale`` times the rows and columns."""
    values = {
        code: _raw_text(page, code)
        if code in (_KEY_TEXT, _GDAL_METADATA)
        else page.tags[code].value
        for code in GEO_TAGS
        if code in page.tags
    }
    return enlarged_geo_tags(values, scale)


def enlarged_geo_tags(values: Mapping[int, Any], scale: int) -> list[Tag]:
    """``values`` has each tag's numbers, or its text as bytes."""
    keys = [int(number) for number in np.ravel(values.get(_KEYS, ()))]
    entries = (keys[at : at + 4] for at in range(4, len(keys), 4))
    # Positions count from a pixel's corner, or with PixelIsPoint from its centre.
    origin = 0.5 if [_RASTER_TYPE, 0, 1, _PIXEL_IS_POINT] in entries else 0.0
    numbers = {
        code: np.array(values[code], np.float64).ravel() for code in _NUMBER_TAGS if code in values
    }
    _move(numbers, scale, origin)
    tags: list[Tag] = [(c, _DOUBLE, len(v), v.tolist(), False) for c, v in numbers.items()]
    if keys:
        tags.append((_KEYS, _SHORT, len(keys), keys, False))
    if _KEY_TEXT in values:
        tags.append((_KEY_TEXT, _TEXT, 0, values[_KEY_TEXT], False))
    if _GDAL_METADATA in values:
        still_true = _STATISTIC.sub(b"", values[_GDAL_METADATA])
        tags.append((_GDAL_METADATA, _TEXT, 0, still_true, False))
    return tags


def _move(numbers: dict[int, Array], scale: int, origin: float) -> None:
    """Change the tags' ``numbers`` in place. A new position p was at p / scale + shift."""
    shift = origin / scale - origin
    points = numbers.get(_TIEPOINTS, np.empty(0)).reshape(-1, 6)
    if _PIXEL_SCALE in numbers and len(points) == 1:
        # Many readers take the one tiepoint to be at 0, 0, so it stays and its place changes.
        step = numbers[_PIXEL_SCALE][:2] * (1, -1)
        points[0, 3:5] += (points[0, :2] / scale + shift - points[0, :2]) * step
    else:
        points[:, :2] = (points[:, :2] - shift) * scale
    if _PIXEL_SCALE in numbers:
        numbers[_PIXEL_SCALE][:2] /= scale
    if _MATRIX in numbers:
        matrix = numbers[_MATRIX].reshape(4, 4)
        matrix[:, 3] += shift * (matrix[:, 0] + matrix[:, 1])
        matrix[:, :2] /= scale
    if _RPC in numbers:  # These always count from the centre of a pixel.
        numbers[_RPC][_RPC_OFFSETS] = (numbers[_RPC][_RPC_OFFSETS] + 0.5) * scale - 0.5
        numbers[_RPC][_RPC_SCALES] *= scale


def _raw_text(page: Any, code: int) -> bytes:
    """tifffile trims and decodes text, but the keys point into it by bytes."""
    tag, file = page.tags[code], page.parent.filehandle
    file.seek(tag.valueoffset)
    return bytes(file.read(tag.count))
