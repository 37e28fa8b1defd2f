"""The text in which an enlarged TIFF names its axes and its pixel size."""

import json
import math
import re
import sys
from collections.abc import Sequence
from typing import Any
from xml.dom import minidom

import numpy as np

from srdata.formats.tiff_series import Series

#: A series, and its shape once enlarged.
Enlarged = tuple[Series, tuple[int, ...]]
_OME_TYPES = {"float32": "float", "float64": "double", "bool": "bit"}


def descriptions(
    parsed: Any, parts: Sequence[Enlarged], scale: float, dtype: np.dtype[Any] | None
) -> list[bytes | None]:
    """Return the description of the first page of each part. ``dtype`` is any new type."""
    kind = parts[0][0].kind
    if kind == "pages":
        return [None] * len(parts)
    if kind == "imagej":
        text = parsed.pages.first.description
        if dtype is not None:  # The limits of the display, and any calibration, no longer hold.
            text = re.sub(r"(?m)^(min|max|cf|c\d|vunit)=.*\n?", "", text)
        return [_imagej(text, parts[0], scale).encode()]
    if kind == "ome" and (xml := _ome(parsed, parts, scale, dtype)):
        return [xml, *[None] * (len(parts) - 1)]
    return [_shaped(series, shape).encode() for series, shape in parts]


def shaped_description(shape: Sequence[int], names: str | None, more: dict[str, Any]) -> str:
    """Return tifffile's own way to record an array's shape."""
    return json.dumps(more | {"shape": list(shape)} | ({"axes": names} if names else {}))


def _shaped(series: Series, shape: tuple[int, ...]) -> str:
    unnamed = series.kind == "shaped" and "Q" in series.names
    return shaped_description(shape, None if unnamed else series.names, series.metadata)


def _page_count(part: Enlarged) -> int:
    series, shape = part
    return math.prod(shape[: -series.page_dims])


def _imagej(description: str, part: Enlarged, scale: float) -> str:
    series, shape = part
    sizes = dict(zip(series.names, shape, strict=True))
    pairs = (line.partition("=") for line in description.splitlines())
    entries: dict[str, object] = {key: value for key, sign, value in pairs if sign}
    counts = {"slices": "Z", "frames": "T", "channels": "C"}
    entries |= {key: sizes[name] for key, name in counts.items() if name in sizes}
    entries["images"] = _page_count(part)
    for key in entries.keys() & {"xorigin", "yorigin"}:  # They are in pixels.
        entries[key] = float(str(entries[key])) * scale
    return "".join(f"{key}={value}\n" for key, value in entries.items())


def _ome(
    parsed: Any, parts: Sequence[Enlarged], scale: float, dtype: np.dtype[Any] | None
) -> bytes | None:
    """Return the file's own XML, edited, or None if its images cannot be matched to its pages."""
    document = minidom.parseString(parsed.ome_metadata)
    images = _named(document, "Image")
    if len(images) != len(parsed.series):
        return None
    kept, first_page = [images[series.number] for series, _ in parts], 0
    for image, part in zip(kept, parts, strict=True):
        _edit_image(image, part, scale, first_page)
        first_page += _page_count(part)
        for pixels in _named(image, "Pixels") if dtype is not None else ():
            pixels.setAttribute("Type", _OME_TYPES.get(str(dtype), str(dtype)))
            pixels.setAttribute("SignificantBits", str(8 * np.dtype(dtype).itemsize))
    left_out = [image for image in images if image not in kept]
    # Regions are drawn in pixels, and a plate lists every image.
    outdated = ["ROI", "ROIRef", *(["Plate", "Screen", "ImageRef"] if left_out else [])]
    _remove([*left_out, *(node for name in outdated for node in _named(document, name))])
    if document.documentElement and document.documentElement.hasAttribute("UUID"):
        document.documentElement.removeAttribute("UUID")
    return document.toxml("UTF-8")


def _edit_image(image: Any, part: Enlarged, scale: float, first_page: int) -> None:
    (series, shape), (pixels,) = part, _named(image, "Pixels")
    sizes = dict(zip(series.names, shape, strict=True))
    changed = "YX"
    if _page_count(part) != series.page_count:
        changed += "ZT"
        _remove([*_named(pixels, "Plane"), *_named(image, "AnnotationRef")])
    for name in changed:
        pixels.setAttribute(f"Size{name}", str(sizes.get(name, 1)))
    for name in ("PhysicalSizeX", "PhysicalSizeY"):
        if pixels.hasAttribute(name):
            pixels.setAttribute(name, repr(float(pixels.getAttribute(name)) / scale))
    if pixels.hasAttribute("BigEndian"):
        pixels.setAttribute("BigEndian", str(sys.byteorder == "big").lower())
    old = _named(pixels, "TiffData")
    new = image.ownerDocument.createElementNS(old[0].namespaceURI, old[0].tagName)
    new.setAttribute("IFD", str(first_page))
    new.setAttribute("PlaneCount", str(_page_count(part)))
    pixels.insertBefore(new, old[0])
    _remove(old)


def _named(parent: Any, name: str) -> list[Any]:
    return list(parent.getElementsByTagNameNS("*", name))


def _remove(nodes: Sequence[Any]) -> None:
    for node in nodes:
        node.parentNode.removeChild(node)
