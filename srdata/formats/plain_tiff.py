"""One page of a TIFF, for which tifffile is not needed: some of its tags, and writing it."""

import struct
from collections.abc import Collection, Sequence
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np

from srdata.formats.marks import blank_mark, seal
from srdata.formats.raster import METADATA_BYTES, Raster
from srdata.formats.tiff_writing import CLASSIC_BYTES, STRIP_BYTES, Tag, nodata_tags
from srdata.pixels.image import CHANNELS

BITS, PHOTOMETRIC, DESCRIPTION, ORIENTATION = 258, 262, 270, 274
SAMPLES, EXTRA_SAMPLES, SAMPLE_FORMAT = 277, 338, 339
_WIDTH, _HEIGHT, _COMPRESSION, _OFFSETS, _ROWS, _COUNTS = 256, 257, 259, 273, 278, 279
_PLANAR, _SOFTWARE, _PROFILE = 284, 305, 34675
_TEXT, _SHORT, _LONG, _BYTES, _LONG8 = 2, 3, 4, 7, 16
_TYPES = {1: "u1", _TEXT: "u1", _SHORT: "u2", _LONG: "u4", _BYTES: "u1", 12: "f8", _LONG8: "u8"}
_PHOTOMETRICS = {"grey": 1, "rgb": 2, "cmyk": 5}
_SAMPLE_FORMATS = {"b": 1, "u": 1, "i": 2, "f": 3}


class _Layout(NamedTuple):
    """How a directory is packed: its number of entries, an entry, and a place in the file."""

    number: struct.Struct
    entry: struct.Struct
    pointer: struct.Struct

    @classmethod
    def of(cls, order: str, big: bool) -> "_Layout":
        formats = ("Q", "HHQ8s", "Q") if big else ("H", "HHI4s", "I")
        return cls(*(struct.Struct(order + each) for each in formats))


def first_tags(file: IO[bytes], codes: Collection[int]) -> dict[int, Any]:
    """Return those of ``codes`` that the first page has: text as bytes, numbers as a list."""
    head = file.read(16)
    order = "<" if head[:2] == b"II" else ">"
    number, entry, pointer = _Layout.of(order, b"+" in head[2:4])
    file.seek(pointer.unpack_from(head, pointer.size)[0])
    (entries,) = number.unpack(file.read(number.size))
    tags = {}
    for code, kind, length, data in entry.iter_unpack(file.read(min(entries, 0xFFFF) * entry.size)):
        if code not in codes or kind not in _TYPES or not length:
            continue
        dtype = np.dtype(order + _TYPES[kind])
        if (size := length * dtype.itemsize) > len(data):
            file.seek(pointer.unpack(data)[0])
            data = file.read(min(size, METADATA_BYTES))
        tags[code] = data[:size] if kind == _TEXT else np.frombuffer(data, dtype, length).tolist()
    return tags


def write_page(file: BinaryIO, raster: Raster, more: Sequence[Tag] = ()) -> None:
    """Write and seal ``raster``, uncompressed and with ``more`` tags."""
    samples = raster.samples
    big = samples.nbytes > CLASSIC_BYTES
    layout, wide = _Layout.of("<", big), _LONG8 if big else _LONG
    head = b"II+\0\x08\0\0\0" if big else b"II*\0"
    file.write(head + bytes(layout.pointer.size))
    rows, offsets, counts = max(1, STRIP_BYTES // samples[0].nbytes), [], []
    for top in range(0, len(samples), rows):
        strip = samples[top : top + rows].astype(samples.dtype.newbyteorder("<"))
        offsets.append(file.tell())
        counts.append(file.write(strip.tobytes()))
    tags = _describing(raster) | {code: (kind, value) for code, kind, _, value, _ in more}
    tags |= {_ROWS: (_LONG, [rows]), _OFFSETS: (wide, offsets), _COUNTS: (wide, counts)}
    directory = _write_directory(file, layout, tags)
    file.seek(len(head))
    file.write(layout.pointer.pack(directory))
    seal(file, "TIFF")


def _describing(raster: Raster) -> dict[int, tuple[int, Any]]:
    (height, width, bands), dtype = raster.samples.shape, raster.samples.dtype
    tags: dict[int, tuple[int, Any]] = {
        _WIDTH: (_LONG, [width]),
        _HEIGHT: (_LONG, [height]),
        BITS: (_SHORT, [8 * dtype.itemsize] * bands),
        _COMPRESSION: (_SHORT, [1]),
        PHOTOMETRIC: (_SHORT, [0 if raster.inverted else _PHOTOMETRICS[raster.model]]),
        SAMPLES: (_SHORT, [bands]),
        _PLANAR: (_SHORT, [1]),
        _SOFTWARE: (_TEXT, blank_mark("TIFF")["software"]),
        SAMPLE_FORMAT: (_SHORT, [_SAMPLE_FORMATS[dtype.kind]] * bands),
    }
    if further := bands - CHANNELS[raster.model]:
        alpha = 0 if raster.has_alpha is False else 1 if raster.premultiplied else 2
        tags[EXTRA_SAMPLES] = _SHORT, [alpha] + [0] * (further - 1)
    if raster.orientation != 1:
        tags[ORIENTATION] = _SHORT, [raster.orientation]
    if raster.profile:
        tags[_PROFILE] = _BYTES, list(raster.profile)
    return tags | {code: (kind, value) for code, kind, _, value, _ in nodata_tags(raster.nodata)}


def _write_directory(file: BinaryIO, layout: _Layout, tags: dict[int, tuple[int, Any]]) -> int:
    """Write the long values and then the entries, and return where those start."""
    entries = []
    for code, (kind, value) in sorted(tags.items()):
        if kind == _TEXT:
            text = value.encode() if isinstance(value, str) else value
            value = list(text.removesuffix(b"\0") + b"\0")
        data = np.array(value, "<" + _TYPES[kind]).tobytes()
        if len(data) > layout.pointer.size:
            data = layout.pointer.pack(_append(file, data))
        entries.append(layout.entry.pack(code, kind, len(value), data))
    last = bytes(layout.pointer.size)
    return _append(file, layout.number.pack(len(entries)) + b"".join(entries) + last)


def _append(file: BinaryIO, data: bytes) -> int:
    file.write(bytes(file.tell() % 2))  # TIFF wants even offsets.
    offset = file.tell()
    file.write(data)
    return offset
