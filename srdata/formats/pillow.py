"""Pictures that Pillow decodes, with care in the places where it loses bits or misreads them."""

import io
import re
import struct
import sys
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any, BinaryIO

import numpy as np
import PIL.Image

from srdata.errors import Unreadable
from srdata.formats.image_file import Frames, ImageFile, upright, upright_size
from srdata.formats.limits import OverBudget, open_within_budget
from srdata.formats.marks import blank_mark
from srdata.formats.options import ReadOptions
from srdata.formats.source import Source
from srdata.pixels.image import Header, Image, planes_of
from srdata.pixels.levels import Array

SEVERAL_FRAMES = (
    "holds several frames; only the first is used. In a TIFF, --all-frames takes every one."
)
# Pillow also "opens" HDF5, MPEG and PostScript, the last by running Ghostscript. Common formats
# come first because trying any other imports every plugin.
_FORMATS = ("PNG", "BMP", "JPEG", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "QOI", "PCX")
_FORMATS_WITHOUT_SIGNATURE = ("DIB", "TGA")
_ORIENTATION = 0x0112
_HDR_CURVES = {16: "PQ", 18: "HLG"}  # Transfer characteristics, in ITU-T H.273.
_PNG_ORIENTATION_KEYS = (b"eXIf", b"XML:com.adobe.xmp", b"Raw profile type exif")
_PNG_TAIL = 1 << 16
_ZEROS = bytes(4096)  # What a crash or a broken download leaves in place of data.
_COLOUR_PFM = re.compile(rb"PF\s+([1-9]\d*)\s+([1-9]\d*)\s+(-?)[\d.eE+-]+ *\r?\s")


class Picture(ImageFile):
    """A file that counts as one frame. A subclass overrides ``describe`` and ``decode``."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source, self._max_pixels = source, options.max_pixels
        with open_within_budget(source, None, self._max_pixels) as file:
            self.headers = [self.describe(file)]

    def read(self, frame: int) -> Image:
        (header,) = self.headers
        pixels = header.width * header.height
        with open_within_budget(self._source, pixels, self._max_pixels) as file:
            decoded, is_animated = self.decode(file, header)
            notes = _signs_of_damage(file, decoded)
        if is_animated:
            notes.insert(0, SEVERAL_FRAMES)
        height, width = decoded.shape[:2]
        header = replace(header, width=width, height=height, dtype=decoded.dtype)
        return Image.as_stored(planes_of(decoded), header, tuple(notes))

    def describe(self, file: IO[bytes]) -> Header:
        image = open_pillow(file)
        return header_of(image, orientation_of(image))

    def decode(self, file: IO[bytes], header: Header) -> tuple[Array, bool]:
        """Return the upright pixels (H, W, C), and whether further frames follow."""
        image = open_pillow(file)
        is_animated = image.format != "MPO" and bool(getattr(image, "is_animated", False))
        return upright(pixels_of(image, file), orientation_of(image)), is_animated


class Png(Picture):
    def describe(self, file: IO[bytes]) -> Header:
        for curve in re.findall(rb"(?s)\0\0\0\x04cICP.(.)", file.read(4000)):
            refuse_hdr(curve[0])
        image = open_pillow(file)
        if self._source.member is None or self._source.contents:  # A zip would unpack it all.
            image.info.update(_late_metadata(file, self._source.size()))
        return header_of(image, orientation_of(image))


class Jpeg(Picture):
    def describe(self, file: IO[bytes]) -> Header:
        try:
            return super().describe(file)
        except Unreadable:
            for marker, start in _jpeg_segments(file):
                file.seek(start + 4)
                is_frame = marker >> 4 == 0xC and marker not in (0xC4, 0xC8, 0xCC)
                if is_frame and 8 < (bits := int.from_bytes(file.read(1), "big")) <= 16:
                    raise Unreadable(
                        f"is a {bits}-bit JPEG, which srdata does not read. "
                        "Convert it to 16-bit PNG or TIFF."
                    ) from None
            raise


class Netpbm(Picture):
    """Pillow cuts these to 8 bits, or stretches them to 16, so deep ones are parsed here."""

    def describe(self, file: IO[bytes]) -> Header:
        image = open_pillow(file)
        header, (codec, _, _, arguments) = header_of(image), image.tile[0]
        white = arguments[1] if codec.startswith("ppm") and image.mode != "1" else 0
        if white <= 255:
            return header
        # Most programs write 65535 whatever the data's depth, so it says no more than the type.
        return replace(header, dtype=np.dtype(np.uint16), white=None if white == 65535 else white)

    def decode(self, file: IO[bytes], header: Header) -> tuple[Array, bool]:
        if header.dtype != np.uint16:
            return super().decode(file, header)
        codec, _, offset, _ = open_pillow(file).tile[0]
        size = header.height * header.width * header.bands
        file.seek(offset)
        if codec == "ppm_plain":
            words = re.sub(rb"#[^\n]*", b"", file.read()).split()
            values = np.array(words[:size]).astype(np.int64)
        else:
            values = np.frombuffer(file.read(2 * size), ">u2")
        if values.size < size:
            raise OSError("image file is truncated")
        if not 0 <= values.min() <= values.max() <= header.natural_white:
            raise OSError(f"values beyond its own maximum of {header.natural_white}")
        return values.astype(np.uint16).reshape(*header.size, -1), False


class Pfm(Picture):
    """Pillow reads only grey ones. Rows run upwards, and a negative scale means little-endian."""

    def describe(self, file: IO[bytes]) -> Header:
        self._colour = _COLOUR_PFM.match(file.read(256))
        if self._colour is None:
            return super().describe(file)
        return Header(int(self._colour[1]), int(self._colour[2]), 3, np.dtype(np.float32), "rgb")

    def decode(self, file: IO[bytes], header: Header) -> tuple[Array, bool]:
        if self._colour is None:
            return super().decode(file, header)
        file.seek(self._colour.end())
        data = file.read(size := 12 * header.width * header.height)
        if len(data) < size:
            raise OSError("image file is truncated")
        values = np.frombuffer(data, "<f4" if self._colour[3] else ">f4")
        return values.astype(np.float32, copy=False).reshape(*header.size, 3)[::-1], False


def open_pillow(file: IO[bytes]) -> Any:
    """Open from a file object: by path, Pillow scrambles rotated, uncompressed grey TIFFs."""
    file.seek(0)
    try:
        return PIL.Image.open(file, formats=_FORMATS + _FORMATS_WITHOUT_SIGNATURE)
    except (PIL.UnidentifiedImageError, ValueError) as error:
        if "MAX_TEXT" in str(error):
            raise
        raise Unreadable(
            "not an image: it is damaged, or in an unknown format. "
            "Download it again, or convert it to PNG."
        ) from None


def header_of(image: Any, orientation: int = 1) -> Header:
    """Describe what ``pixels_of`` will give for a Pillow image, without decoding it."""
    mode = _mode_to_use(image)
    color = "cmyk" if mode == "CMYK" else "rgb" if mode.startswith("RGB") else "grey"
    has_alpha = mode[-1] in "Aa" or _transparent_key(image) is not None
    is_16_bit = mode.startswith("I") or _is_16_bit_colour(image)
    return Header(
        *upright_size(image.width, image.height, orientation),
        bands={"cmyk": 4, "rgb": 3, "grey": 1}[color] + has_alpha,
        dtype=np.dtype(np.float32 if mode == "F" else np.uint16 if is_16_bit else np.uint8),
        color=color,
        has_alpha=has_alpha,
        premultiplied=mode[-1] == "a",
        profile=image.info.get("icc_profile"),
    )


def pixels_of(image: Any, file: IO[bytes]) -> Array:
    """Decode a Pillow image that was opened from ``file``, as (H, W, C)."""
    mode, key = _mode_to_use(image), _transparent_key(image)
    if _is_16_bit_colour(image):
        pixels = _16_bit_colour(image, file)
    elif image.mode in ("P", "PA"):
        pixels = _to_array(image.convert("RGBA").convert(mode))
    else:
        pixels = _to_array(image if image.mode == mode else image.convert(mode))
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    if key is None:
        return pixels
    opaque = (pixels != np.array(key)).any(axis=2).astype(pixels.dtype)
    return np.dstack([pixels, opaque * np.iinfo(pixels.dtype).max])


def orientation_of(image: Any) -> int:
    """Return the EXIF orientation of a Pillow image, which takes it from XMP if need be."""
    try:
        # A PNG's own getexif would decode all the pixels first.
        value = PIL.Image.Image.getexif(image).get(_ORIENTATION, 1)
    except OverBudget:
        raise
    except Exception:  # Viewers, too, show a picture with damaged EXIF as it is stored.
        return 1
    return int(value) if value in range(1, 9) else 1


def rawmode_of(image: Any) -> str:
    """Return how the file lays out a pixel, in Pillow's words, such as "RGB;16B"."""
    arguments = image.tile[0][3] if image.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def refuse_hdr(curve: int) -> None:
    if curve in _HDR_CURVES:
        raise Unreadable(
            f"is an HDR picture on the {_HDR_CURVES[curve]} curve, which would read as "
            "washed out. Tone-map it to sRGB in an image editor, and save it as PNG."
        )


def write_picture(kind: str, file: BinaryIO, frames: Frames, **options: Any) -> None:
    """Write one frame in the format that Pillow calls ``kind``, for ``seal`` to mark as ours."""
    profile = frames.headers[0].profile
    save_image(file, frames.pixels(0), kind, icc_profile=profile, **options, **blank_mark(kind))


def save_image(file: BinaryIO, pixels: Array, kind: str = "PNG", **options: Any) -> None:
    """Write ``pixels`` (H, W, C). Pillow has no 16-bit colour, so that is always a PNG."""
    if pixels.itemsize == 2 and pixels.shape[2] > 1:
        return _save_16_bit_png(file, pixels, options)
    image = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.save(file, kind, **options)


def _save_16_bit_png(file: BinaryIO, pixels: Array, options: dict[str, Any]) -> None:
    """Pillow writes a tiny PNG with the metadata, and the pixels take the place of its own."""

    def write_chunk(kind: bytes, data: bytes) -> None:
        file.write(struct.pack(">I4s", len(data), kind) + data)
        file.write(struct.pack(">I", zlib.crc32(data, zlib.crc32(kind))))

    (height, width, bands), tiny = pixels.shape, io.BytesIO()
    PIL.Image.new("L" if bands == 2 else "RGB", (1, 1)).save(tiny, "PNG", **options)
    model = tiny.getvalue()
    file.write(model[:8])
    write_chunk(b"IHDR", struct.pack(">IIBB3x", width, height, 16, {2: 4, 3: 2, 4: 6}[bands]))
    file.write(model[33 : model.rindex(b"IDAT") - 4])
    packer, above = zlib.compressobj(3), np.zeros(1, np.uint8)
    for row in pixels:  # Filter 2 stores each byte's difference from the one above it.
        line = np.ascontiguousarray(row, ">u2").view(np.uint8)
        if packed := packer.compress(b"\2" + (line - above).tobytes()):
            write_chunk(b"IDAT", packed)
        above = line
    write_chunk(b"IDAT", packer.flush())
    write_chunk(b"IEND", b"")


def _mode_to_use(image: Any) -> str:
    """Return the Pillow mode in which the pixels are taken. A palette of greys is grey."""
    if image.mode in ("P", "PA"):
        swatch = PIL.Image.new("P", (1, 1))  # The image's own getpalette would decode it.
        if image.palette:
            swatch.putpalette(image.palette.palette, image.palette.rawmode or image.palette.mode)
        colours = np.array(swatch.getpalette() or [], np.uint8).reshape(-1, 3)
        mode = "L" if (colours == colours[:, :1]).all() else "RGB"
        return mode + "A" if image.has_transparency_data else mode
    if rawmode_of(image) == "LA;16B":
        return "LA"
    return {"1": "L", "YCbCr": "RGB", "LAB": "RGB", "RGBX": "RGB"}.get(image.mode, str(image.mode))


def _transparent_key(image: Any) -> Any:
    """Return the one grey or colour that a PNG or a GIF may declare to be transparent."""
    key = image.info.get("transparency")
    if key is None or image.mode in ("P", "PA", "LA", "RGBA", "CMYK"):
        return None
    levels = {"L;2": 3, "L;4": 15}.get(rawmode_of(image))  # Pillow stretches only the pixels.
    return key * 255 // levels if levels and key <= levels else key


def _is_16_bit_colour(image: Any) -> bool:
    is_colour = image.format in ("PNG", "TIFF") and image.mode.startswith("RGB")
    return is_colour and ";16" in rawmode_of(image)


def _16_bit_colour(image: Any, file: IO[bytes]) -> Array:
    """Pillow keeps each sample's high byte. Told the other byte order, it keeps the low one."""

    def unpacked_as(rawmode: str) -> Array:
        again = open_pillow(file)
        again.tile = [
            type(tile)(*tile[:3], rawmode if again.format == "PNG" else (rawmode, *tile.args[1:]))
            for tile in again.tile
        ]
        return _to_array(again)

    own = rawmode_of(image)
    is_little = own[-1] == "L" or (own[-1] == "N" and sys.byteorder == "little")
    pixels = _to_array(image).astype(np.uint16)
    if own == "LA;16B":  # Its four bytes, taken for RGBA, come through whole.
        return unpacked_as("RGBA").view(">u2")
    pixels <<= 8
    pixels |= unpacked_as(own[:-1] + ("B" if is_little else "L"))
    return pixels


def _to_array(image: PIL.Image.Image) -> Array:
    """Copy to (H, W, C) in strips: ``np.asarray`` makes two whole copies on the way."""
    image.load()
    rows = max(1, (1 << 18) // image.width)
    if rows >= image.height:
        return np.atleast_3d(np.asarray(image))
    first = np.asarray(image.crop((0, 0, image.width, 1)))
    out = np.empty((image.height, *first.shape[1:]), first.dtype)
    for top in range(0, image.height, rows):
        out[top : top + rows] = image.crop((0, top, image.width, min(image.height, top + rows)))
    return np.atleast_3d(out)


def _late_metadata(file: IO[bytes], size: int) -> dict[Any, Any]:
    """Return the EXIF and XMP that follow a PNG's pixels, which Pillow finds only by decoding."""
    file.seek(max(0, size - _PNG_TAIL))
    tail = file.read(_PNG_TAIL)
    if not any(key in tail for key in _PNG_ORIENTATION_KEYS):
        return {}
    chunks, start = [], 8
    while start + 8 <= size:
        file.seek(start)
        length, kind = struct.unpack(">I4s", head := file.read(8))
        if kind in (b"eXIf", b"iTXt", b"zTXt", b"tEXt"):
            chunks.append(head + file.read(length + 4))
        start = size if kind == b"IEND" else start + length + 12
    # Pillow parses them for us if they stand before the pixels of a PNG, so make a tiny one.
    tiny = io.BytesIO()
    PIL.Image.new("L", (1, 1)).save(tiny, "PNG")
    before, after = tiny.getvalue()[:33], tiny.getvalue()[33:]
    try:
        return dict(open_pillow(io.BytesIO(b"".join([before, *chunks, after]))).info)
    except (Unreadable, OSError):  # Decoding reports any damage.
        return {}


def _jpeg_segments(file: IO[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the marker and the place of each segment, up to the one that starts the pixels."""
    start, marker = 2, 0
    while marker != 0xDA:
        file.seek(start)
        head = file.read(4)
        if len(head) < 4 or head[0] != 0xFF:
            return
        yield (marker := head[1]), start
        start += 2 + int.from_bytes(head[2:], "big")


def _signs_of_damage(file: IO[bytes], pixels: Array) -> list[str]:
    """Look over a format that has no checksum, whose decoder carries on in silence."""
    file.seek(0)
    head, sign = file.read(12), None
    if head.startswith(b"\xff\xd8"):
        file.seek(max((start for _, start in _jpeg_segments(file)), default=0))
        data = file.read()
        if data.find(_ZEROS, 0, data.find(b"\xff\xd9")) >= 0:
            sign = "holds a long run of zero bytes"
        edges = pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]  # It may have been turned.
        if sum(bool((edge == 128).all()) for edge in edges) == 1:
            sign = "ends in the flat grey that stands for missing JPEG data"
    elif re.match(rb"(?s)qoif|RIFF....WEBP|....ftyp", head) and file.read().endswith(_ZEROS[:256]):
        sign = "ends in zero bytes"
    return [f"{sign}, so it may be damaged. Look at it."] if sign else []
