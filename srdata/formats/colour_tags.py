"""What a header says of its colours, where the decoders do not pass that on."""

import re
import struct
from collections.abc import Iterator

from srdata.formats.raster import Unreadable

_HDR_CURVES = {16: "PQ", 18: "HLG"}  # Transfer characteristics, in ITU-T H.273.


def refuse_hdr(head: bytes) -> None:
    """Refuse an AVIF, HEIC or PNG whose values are on an HDR curve, given its first bytes."""
    if head.startswith(b"\x89PNG"):
        curves = [found[0] for found in re.findall(rb"(?s)\0\0\0\x04cICP.(.)", head)]
    else:
        curves = [_curve(colour) for colour in _main_colours(head)]
    for curve in curves:
        if curve in _HDR_CURVES:
            raise Unreadable(
                f"is an HDR picture on the {_HDR_CURVES[curve]} curve, which would read as "
                "washed out. Tone-map it to sRGB in an image editor, and save it as PNG."
            )


def has_cmyk_profile(head: bytes) -> bool:
    """Whether a JPEG 2000 file says that it is CMYK through an ICC profile alone."""
    return _jpeg_2000_colour(head)[19:23] == b"CMYK"


def is_marked_grey(head: bytes) -> bool:
    """Whether a JPEG 2000 file says that it is grey, as GDAL does for any bands without colours."""
    return _jpeg_2000_colour(head) == b"\1\0\0\0\0\0\x11"


def _jpeg_2000_colour(head: bytes) -> bytes:
    return dict(_boxes(dict(_boxes(head)).get(b"jp2h", b""))).get(b"colr", b"")


def _boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and contents of each box, as AVIF, HEIC and JPEG 2000 lay them out."""
    start = 0
    while start + 8 <= len(data):
        size, kind = struct.unpack_from(">I4s", data, start)
        if size < 8:  # It is the last, or gigabytes long.
            return
        yield kind, data[start + 8 : start + size]
        start += size


def _main_colours(head: bytes) -> list[bytes]:
    """Return the main picture's ``colr`` boxes. A gain map's may be HDR when these are not."""
    meta = dict(_boxes(dict(_boxes(head)).get(b"meta", b"")[4:]))
    holder = dict(_boxes(meta.get(b"iprp", b"")))
    properties = enumerate(_boxes(holder.get(b"ipco", b"")), 1)
    colours = {place: contents for place, (kind, contents) in properties if kind == b"colr"}
    if not colours:
        return []
    main = int.from_bytes(meta.get(b"pitm", b"")[4:], "big")
    own = [colours[place] for place in _places(holder.get(b"ipma", b""), main) if place in colours]
    return own or [colours[min(colours)]]  # A grid may leave it to its tiles.


def _places(ipma: bytes, item: int) -> list[int]:
    """Return the numbers of ``item``'s properties. The top bit of each marks it as essential."""
    id_size, width = (4 if ipma[0] else 2), (2 if ipma[3] & 1 else 1)
    at = 8
    while at + id_size < len(ipma):
        start = at + id_size + 1
        end = start + ipma[start - 1] * width
        if int.from_bytes(ipma[at : at + id_size], "big") == item:
            numbers = (int.from_bytes(ipma[i : i + width], "big") for i in range(start, end, width))
            return [number % (1 << 8 * width - 1) for number in numbers]
        at = end
    return []


def _curve(colour: bytes) -> int:
    if colour.startswith(b"nclx"):
        return int.from_bytes(colour[6:8], "big")
    in_profile = re.search(rb"(?s)cicp\0\0\0\0.(.)", colour)
    return in_profile[1][0] if in_profile else 0
