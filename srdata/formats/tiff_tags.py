"""What the pages of an enlarged TIFF take over from the original's."""

from fractions import Fraction
from typing import Any, Literal

import numpy as np

from srdata.formats.georeferencing import geo_tags
from srdata.formats.orientation import xmp_orientation
from srdata.formats.tiff_writing import nodata_tags

_RGB, _PALETTE, _CMYK, _YCBCR = 2, 3, 5, 6
_ORIENTATION, _XMP, _PROFILE = 274, 700, 34675
_RESOLUTIONS, _RESOLUTION_UNIT = (282, 283), 296
_JPEG = (6, 7, 33007, 34892)
_MOST = 2**32 - 1


def model_of_page(page: Any) -> Literal["grey", "rgb", "cmyk"]:
    jpeg = page.photometric == _YCBCR and page.compression in _JPEG and page.planarconfig == 1
    if page.samplesperpixel >= 3 and (page.photometric == _RGB or jpeg):  # JPEG decodes to RGB.
        return "rgb"
    return "cmyk" if page.photometric == _CMYK and page.samplesperpixel >= 4 else "grey"


def orientation_of_page(page: Any) -> int:
    return int(page.tags.valueof(_ORIENTATION) or xmp_orientation(page.tags.valueof(_XMP, b"")))


def profile_of_page(page: Any) -> Any:
    return page.tags.valueof(_PROFILE)


def enlarged_options(page: Any, scale: int, nodata: float | None) -> dict[str, Any]:
    """Return the options with which tifffile writes a page like ``page``."""
    tags = [*geo_tags(page, scale), *nodata_tags(nodata)]
    if (orientation := orientation_of_page(page)) != 1:
        tags.append((_ORIENTATION, 3, 1, orientation, False))
    if profile := profile_of_page(page):
        tags.append((_PROFILE, 7, len(profile), profile, False))
    options = _colours(page) | _resolution(page, scale) | {"extratags": tags}
    if page.samplesperpixel > 1:
        options["planarconfig"] = "contig" if page.planarconfig == 1 else "separate"
    if page.imagedepth > 1:
        options["volumetric"] = True
    if page.compression != 1 and page.dtype.kind != "b":
        options |= {"compression": "zlib", "compressionargs": {"level": 1}}
        options["predictor"] = page.dtype.kind in "ui" and page.dtype.itemsize < 8
    return options


def _colours(page: Any) -> dict[str, Any]:
    model = model_of_page(page)
    if page.photometric == _PALETTE and page.colormap is not None and page.samplesperpixel == 1:
        colours = np.zeros((3, 256**page.dtype.itemsize), np.uint16)
        colours[:, : page.colormap.shape[1]] = page.colormap
        if page.dtype.kind == "u":
            return {"photometric": "palette", "colormap": colours}
    grey = "miniswhite" if page.photometric == 0 else "minisblack"
    photometric, own = {"grey": (grey, 1), "rgb": ("rgb", 3), "cmyk": ("separated", 4)}[model]
    further = page.samplesperpixel - own
    marked = [int(kind) for kind in page.extrasamples]
    return {"photometric": photometric, "extrasamples": (marked + [0] * further)[:further] or None}


def _resolution(page: Any, scale: int) -> dict[str, Any]:
    """Without a unit the tags give only a pixel's shape, except that ImageJ has its own unit."""
    ratios = [page.tags.valueof(code, (0, 0))[:2] for code in _RESOLUTIONS]
    if not all(all(ratio) for ratio in ratios):
        return {}
    unit = int(page.tags.valueof(_RESOLUTION_UNIT, 2))
    physical = unit != 1 or "\nunit=" in page.description or ratios != [(1, 1)] * 2
    enlarged = [Fraction(*ratio) * (scale if physical else 1) for ratio in ratios]
    return {"resolution": tuple(map(_rational, enlarged)), "resolutionunit": unit}


def _rational(value: Fraction) -> tuple[int, int]:
    """Return the nearest ratio of two 32-bit numbers."""
    near = value.limit_denominator(max(1, int(_MOST / (value + 1))))
    return min(near.numerator, _MOST), near.denominator
