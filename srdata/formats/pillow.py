"""Decoding with Pillow, around the places where it loses bits or misreads them."""

import re
import sys
from dataclasses import replace
from typing import IO, Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from srdata.formats import extra_formats
from srdata.formats.colour_tags import has_cmyk_profile, is_marked_grey, refuse_hdr
from srdata.formats.netpbm import netpbm_white, open_colour_pfm, read_netpbm
from srdata.formats.orientation import add_late_metadata, orientation_of
from srdata.formats.raster import Opened, Raster, Unreadable, model_of, upright_size
from srdata.formats.ration import OverRation, require_modest_blocks
from srdata.formats.tiff_pages import NODATA_TAG, has_further_frames, nodata_in
from srdata.formats.unlocked import decode_unlocked, decodes_unlocked
from srdata.formats.unopened import why_unopened
from srdata.pixels.levels import Array

# Pillow also "opens" HDF5, MPEG and PostScript, the last by running Ghostscript. Common formats
# come first because trying any other imports every plugin.
_FORMATS = ("PNG", "BMP", "JPEG", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "QOI", "PCX")
_WIDTH, _HEIGHT, _TILE_WIDTH, _TILE_HEIGHT = 256, 257, 322, 323
_SUBFILE_TYPE, _BITS, _PHOTOMETRIC, _SAMPLES, _PLANAR, _SAMPLE_FORMAT = 254, 258, 262, 277, 284, 339


def open_pillow(file: IO[bytes]) -> Any:
    """Open from a file object: by path, Pillow scrambles rotated, uncompressed grey TIFFs."""
    file.seek(0)
    return Image.open(file, formats=(*_FORMATS, "DIB", "TGA"))


def open_image(file: IO[bytes]) -> Opened:
    """Read the header of ``file`` with Pillow, or with the library that reads it rightly."""
    head = file.read(4000)  # Within zipfile's buffer, so going back unpacks nothing twice.
    if not head:
        raise Unreadable("the file is empty. Copy or download it again.")
    if head[4:8] in (b"ftyp", b"jP  "):
        head += file.read(1 << 20)
    if head[4:8] == b"ftyp" or head.startswith(b"\x89PNG"):
        refuse_hdr(head)
    if re.match(rb"....ftyp(hei|hev|m[is]f1)", head, re.DOTALL) and b"avif" not in head[:64]:
        return extra_formats.open_heif(file)
    if pfm := open_colour_pfm(file, head):
        return pfm
    try:
        image = open_pillow(file)
        if image.format == "TIFF":
            return _open_tiff(file, image)
    except (UnidentifiedImageError, ValueError, OverRation) as error:
        if head[:2] in (b"II", b"MM"):  # Unlike Pillow, tifffile leaves large tags unread.
            return extra_formats.open_tiff(file)
        if isinstance(error, OverRation) or "MAX_TEXT" in str(error):
            raise
        raise Unreadable(why_unopened(file, head)) from None
    if image.format == "PNG":
        add_late_metadata(file, image)
    size = upright_size(image.width, image.height, orientation_of(image))
    if image.format in ("AVIF", "JPEG2000"):
        if image.mode != "CMYK" and has_cmyk_profile(head):
            raise Unreadable(
                "is a JPEG 2000 with a CMYK profile, which srdata does not read. Convert it to "
                "RGB in an image editor."
            )
        # Pillow cuts deep samples down to 8 bits, and takes grey with many bands for damage.
        depth = extra_formats.declared_depth(file, image.format)
        if depth.bits > 8 or depth.signed or (image.mode[:3] == "RGB" and is_marked_grey(head)):
            cmyk = image.mode == "CMYK"
            turn = orientation_of(image)
            return extra_formats.open_with_codec(file, image.format, depth, size, turn, cmyk)
    if image.format == "PPM" and netpbm_white(image) > 255:
        return Opened(*size, True, lambda: read_netpbm(file, image))
    deep_grey = image.mode == "F" or image.mode.startswith("I")
    is_deep = deep_grey or _is_16_bit_colour(image)
    return Opened(*size, is_deep, lambda: _read(file, image), bands=_plain_bands(image))


def _plain_bands(image: Any) -> int:
    """Return 0 where a palette or a transparent colour leaves it to be seen by decoding."""
    if image.format not in ("PNG", "JPEG") or image.mode == "P" or "transparency" in image.info:
        return 0
    return 2 if _rawmode(image) == "LA;16B" else len(image.getbands())


def _open_tiff(file: IO[bytes], image: Any) -> Opened:
    tags = image.tag_v2
    if tags.get(_SUBFILE_TYPE, 0) & 1:
        raise Unreadable("its first page is only a thumbnail. Export the full picture as PNG.")
    bits, signed = max(tags.get(_BITS, (1,))), tags.get(_SAMPLE_FORMAT, (1,))[0] == 2
    photometric, compression = tags.get(_PHOTOMETRIC), image.info["compression"]
    if (
        (tags.get(_PLANAR) == 2 and not (bits == 8 and image.mode in ("RGB", "CMYK")))
        or (bits > 8 and image.mode == "CMYK")
        or (bits > 8 and _rawmode(image).startswith("RGBa"))
        or (image.mode in ("I", "F") and tags.prefix == b"MM" and compression != "raw")
        or compression == "webp"
    ):  # Pillow takes all these, and returns noise or 8 bits.
        return extra_formats.open_tiff(file)
    tile = tags.get(_TILE_WIDTH, 0) * tags.get(_TILE_HEIGHT, 0)
    require_modest_blocks(tile * tags.get(_SAMPLES, 1) * bits // 8, image.width * image.height)
    nodata = None if image.mode == "P" else nodata_in(tags.get(NODATA_TAG))
    unscaled = f"{'' if signed else 'u'}int{bits}" if signed or image.mode == "I" else None

    def read() -> Raster:
        raster = _read(file, image)
        return replace(
            raster,
            samples=raster.samples.astype(unscaled) if unscaled else raster.samples,
            white=4095 if bits == 12 else None,
            inverted=photometric == 0 and bits > 8,  # Pillow inverts up to 8 bits itself.
            animated=raster.animated and has_further_frames(file),
            bands=tags.get(_SAMPLES, 1),
            nodata=nodata,
        )

    # Pillow turns the pixels by EXIF or XMP, but its size allows only for EXIF.
    size = upright_size(tags[_WIDTH], tags[_HEIGHT], orientation_of(image))
    return Opened(*size, bits > 8 or signed, read, unscaled)


def _rawmode(image: Any) -> str:
    arguments = image.tile[0][3] if image.tile else ""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _is_16_bit_colour(image: Any) -> bool:
    return image.format in ("PNG", "TIFF") and image.mode[:3] == "RGB" and ";16" in _rawmode(image)


def _read(file: IO[bytes], image: Any) -> Raster:
    animated = image.format != "MPO" and bool(getattr(image, "is_animated", False))
    rawmode = _rawmode(image)
    if _is_16_bit_colour(image):
        samples = _read_16_bit_colour(file, image, rawmode)
    else:
        samples = _samples(image)
    key = image.info.get("transparency")
    if key is not None and image.mode not in ("P", "PA") and samples.shape[2] in (1, 3):
        levels = {"L;2": 3, "L;4": 15}.get(rawmode)
        key = key * 255 // levels if levels and key <= levels else key
        opaque = (samples != np.array(key)).any(axis=2).astype(samples.dtype)
        samples = np.dstack([samples, opaque * np.iinfo(samples.dtype).max])
    image._exif = None  # A PNG can keep its EXIF after the pixels, where the header did not see it.
    return Raster(
        samples,
        "cmyk" if image.mode == "CMYK" else model_of(samples),
        premultiplied=image.mode in ("La", "RGBa"),
        orientation=1 if image.format == "TIFF" else orientation_of(image),  # Pillow turns TIFFs.
        profile=image.info.get("icc_profile"),
        animated=animated,
    )


def _samples(image: Any) -> Array:
    if decodes_unlocked(image):
        return decode_unlocked(image)
    image.load()
    if image.mode in ("P", "PA"):
        palette = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
        model = "L" if (palette == palette[:, :1]).all() else "RGB"
        transparent = image.has_transparency_data
        image = image.convert("RGBA").convert(model + "A" if transparent else model)
    elif image.mode in ("1", "YCbCr", "LAB", "RGBX"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return np.atleast_3d(_to_array(image))


def _to_array(image: Image.Image) -> Array:
    """Copy in strips: ``np.asarray`` makes two whole copies on the way."""
    rows = max(1, (1 << 18) // image.width)
    if rows >= image.height:
        return np.asarray(image)
    first = np.asarray(image.crop((0, 0, image.width, 1)))
    out = np.empty((image.height, *first.shape[1:]), first.dtype)
    for top in range(0, image.height, rows):
        out[top : top + rows] = image.crop((0, top, image.width, min(image.height, top + rows)))
    return out


def _read_16_bit_colour(file: IO[bytes], image: Any, rawmode: str) -> Array:
    """Pillow keeps each sample's high byte. Told the other byte order, it keeps the low one."""

    def unpack(target: Any, mode: str) -> Array:
        target.tile = [
            tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
            for tile in target.tile
        ]
        return _samples(target)

    if rawmode == "LA;16B":
        return unpack(image, "RGBA").view(">u2")
    little = rawmode[-1] == "L" or (rawmode[-1] == "N" and sys.byteorder == "little")
    samples = _samples(image).astype(np.uint16)
    samples <<= 8
    samples |= unpack(open_pillow(file), rawmode[:-1] + ("B" if little else "L"))
    return samples
