"""HEIC, and the AVIF and JPEG 2000 that Pillow cannot read in full, through the ``formats`` extra.

All three are made of nested boxes. No decoder passes on what those say of depth and colour, so the
few boxes that matter are read here.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from srdata.base.extras import import_extra
from srdata.errors import Unreadable
from srdata.formats.geotiff import is_placed_jpeg_2000
from srdata.formats.image_file import upright
from srdata.formats.pillow import Picture, open_pillow, orientation_of, refuse_hdr
from srdata.pixels.image import CHANNELS, Header
from srdata.pixels.levels import Array

_HEAD = 1 << 20
_MARKED_GREY = b"\1\0\0\0\0\0\x11"  # GDAL gives this colour space to any bands without colours.


class Heic(Picture):
    def describe(self, file: IO[bytes]) -> Header:
        _refuse_hdr(file.read(_HEAD))
        heif = _open_heif(file)
        color = "rgb" if heif.mode.startswith("RGB") else "grey"
        header = Header(
            width=heif.size[0],
            height=heif.size[1],
            bands=CHANNELS[color] + heif.has_alpha,
            dtype=np.dtype(np.uint8),
            color=color,
            has_alpha=heif.has_alpha,
            premultiplied=heif.premultiplied_alpha,
            profile=heif.info.get("icc_profile"),
        )
        return _with_depth(header, heif.info["bit_depth"], signed=False)

    def decode(self, file: IO[bytes], header: Header) -> tuple[Array, bool]:
        heif = _open_heif(file)
        return np.atleast_3d(np.array(heif)), len(heif) > 1  # libheif has turned it upright.


class Avif(Picture):
    def describe(self, file: IO[bytes]) -> Header:
        head = file.read(_HEAD)
        _refuse_hdr(head)
        header, at = super().describe(file), head.find(b"av1C")
        flags = head[at + 6] if at >= 0 else 0
        if not flags & 0x40:
            return header
        bits = 12 if flags & 0x20 else 10
        self._codecs = import_extra("imagecodecs", "formats", f"AVIF of {bits} bits")
        return _with_depth(header, bits, signed=False)

    def decode(self, file: IO[bytes], header: Header) -> tuple[Array, bool]:
        if not header.deep:
            return super().decode(file, header)
        orientation = orientation_of(open_pillow(file))
        file.seek(0)
        pixels = self._codecs.avif_decode(file.read())
        is_animated = pixels.ndim == 4 or (pixels.ndim == 3 and pixels.shape[2] > 4)
        pixels = np.atleast_3d(pixels[0] if is_animated else pixels)
        return upright(_in_colours(pixels, header), orientation), is_animated


class Jpeg2000(Picture):
    _codecs: Any = None  # imagecodecs, if Pillow will not do.

    def describe(self, file: IO[bytes]) -> Header:
        head = file.read(_HEAD)
        at = head.find(b"\xff\x4f\xff\x51")  # The code stream, which starts with its sizes.
        bands, depth = struct.unpack_from(">HB", head, at + 40) if at >= 0 else (0, 7)
        if bands > 4:
            raise Unreadable(
                f"is a JPEG 2000 of {bands} bands. Convert it to TIFF, and pass --color bands."
            )
        header = super().describe(file)
        colour = dict(_boxes(dict(_boxes(head)).get(b"jp2h", b""))).get(b"colr", b"")
        if header.color != "cmyk" and colour[19:23] == b"CMYK":
            raise Unreadable(
                "is a JPEG 2000 with a CMYK profile, which srdata does not read. Convert it to "
                "RGB in an image editor."
            )
        self.needs_gdal = is_placed_jpeg_2000(head)
        bits, signed = (depth & 0x7F) + 1, bool(depth & 0x80)
        # Pillow cuts deep samples down to 8 bits, and takes grey with many bands for damage.
        if bits > 8 or signed or (header.color == "rgb" and colour == _MARKED_GREY):
            what = f"{bits} bits" if bits > 8 or signed else "several grey bands"
            self._codecs = import_extra("imagecodecs", "formats", f"JPEG 2000 of {what}")
            return _with_depth(header, bits, signed)
        return header

    def decode(self, file: IO[bytes], header: Header) -> tuple[Array, bool]:
        if self._codecs is None:
            return super().decode(file, header)
        return np.atleast_3d(self._codecs.jpeg2k_decode(file.read())), False


def _open_heif(file: IO[bytes]) -> Any:
    pillow_heif = import_extra("pillow_heif", "formats", "HEIC")
    file.seek(0)
    return pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)


def _with_depth(header: Header, bits: int, signed: bool) -> Header:
    size = 1 if bits <= 8 else 2 if bits <= 16 else 4
    white = None if signed or bits == 8 * size else 2**bits - 1
    return replace(header, dtype=np.dtype(f"{'i' if signed else 'u'}{size}"), white=white)


def _in_colours(pixels: Array, header: Header) -> Array:
    """Older versions of Pillow call a grey AVIF RGB, and imagecodecs gives its one channel."""
    if pixels.shape[2] >= header.bands:
        return pixels
    return pixels[..., [0, 0, 0, 1][: header.bands]]


def _refuse_hdr(head: bytes) -> None:
    for colour in _main_colours(head):
        if colour.startswith(b"nclx"):
            refuse_hdr(int.from_bytes(colour[6:8], "big"))
        elif in_profile := re.search(rb"(?s)cicp\0\0\0\0.(.)", colour):
            refuse_hdr(in_profile[1][0])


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
