"""What Pillow cannot read in full, through the libraries of the ``formats`` extra."""

import math
from typing import IO, Any, Literal, NamedTuple

import numpy as np

from srdata.base.extras import import_extra
from srdata.formats.orientation import xmp_orientation
from srdata.formats.raster import Opened, Raster, Unreadable, model_of, upright_size
from srdata.formats.ration import require_modest_blocks
from srdata.formats.tiff_pages import NODATA_TAG, has_further_frames, nodata_in

_TIFF_MODELS: dict[int, tuple[Literal["grey", "rgb", "cmyk"], int]] = {
    0: ("grey", 1),
    1: ("grey", 1),
    2: ("rgb", 3),
    5: ("cmyk", 4),
}


def open_tiff(file: IO[bytes]) -> Opened:
    purpose = "Pillow cannot read this TIFF rightly. Unless it is damaged, it"
    tifffile = import_extra("tifffile", "formats", purpose)
    import_extra("imagecodecs", "formats", purpose)
    file.seek(0)
    tiff = tifffile.TiffFile(file, name="image")
    if not tiff.pages or not tiff.pages.first.dataoffsets:
        raise OSError("its directory of images is missing")
    page = tiff.pages.first
    model, channels = _TIFF_MODELS.get(int(page.photometric), ("grey", 0))
    extras = [int(kind) for kind in page.extrasamples]
    alpha = extras[:1] in ([1], [2])
    if (
        not channels
        or page.dtype is None
        or page.dtype.kind not in "buif"
        or page.imagedepth > 1
        or page.is_reduced
    ):
        raise Unreadable(
            f"a TIFF of {page.samplesperpixel} {page.dtype} samples a pixel that is not a plain "
            "grey, RGB or CMYK picture. Pass --color bands to keep its bands as they are, or "
            "--all-frames if it is a volume."
        )
    block = max(page.nbytes, math.prod(page.chunks) * page.dtype.itemsize)
    require_modest_blocks(block, page.imagewidth * page.imagelength)
    orientation = int(page.tags.valueof(274) or xmp_orientation(page.tags.valueof(700, b"")))
    kind, bits = page.dtype.kind, page.bitspersample

    def read() -> Raster:
        ends = [a + b for a, b in zip(page.dataoffsets, page.databytecounts, strict=True)]
        if max(ends) > tiff.filehandle.size:
            raise OSError("image file is truncated")
        samples = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate, H, W, interleaved)
        samples = np.moveaxis(samples, 0, -1).reshape(*samples.shape[1:3], -1)
        return Raster(
            samples[..., : channels + alpha],
            model,
            white=2**bits - 1 if kind in "bu" and bits not in (8, 16, 32, 64) else None,
            premultiplied=extras[:1] == [1],
            inverted=page.photometric == 0,
            orientation=orientation,
            profile=page.tags.valueof(34675),
            animated=has_further_frames(file),
            bands=page.samplesperpixel,
            nodata=nodata_in(page.tags.valueof(NODATA_TAG)),
        )

    unscaled = page.dtype.name if kind == "i" or (kind == "u" and bits in (32, 64)) else None
    size = upright_size(page.imagewidth, page.imagelength, orientation)
    return Opened(*size, bits > 8 or kind == "i", read, unscaled)


def open_heif(file: IO[bytes]) -> Opened:
    pillow_heif = import_extra("pillow_heif", "formats", "HEIC")
    file.seek(0)
    heif = pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    bits = heif.info["bit_depth"]

    def read() -> Raster:
        samples = np.atleast_3d(np.array(heif))  # libheif has turned it upright.
        return Raster(
            samples,
            model_of(samples),
            white=2**bits - 1,
            premultiplied=heif.premultiplied_alpha,
            profile=heif.info.get("icc_profile"),
            animated=len(heif) > 1,
        )

    return Opened(heif.size[0], heif.size[1], bits > 8, read)


class Depth(NamedTuple):
    bits: int
    signed: bool


def open_with_codec(
    file: IO[bytes], kind: str, depth: Depth, size: tuple[int, int], orientation: int, cmyk: bool
) -> Opened:
    """Open an AVIF or JPEG 2000 that Pillow would not read in full."""
    bits, signed = depth
    is_deep = bits > 8 or signed
    purpose = f"{kind} of {bits} bits" if is_deep else f"{kind} of several grey bands"
    codecs: Any = import_extra("imagecodecs", "formats", purpose)

    def read() -> Raster:
        file.seek(0)
        data = file.read()
        samples = codecs.avif_decode(data) if kind == "AVIF" else codecs.jpeg2k_decode(data)
        animated = samples.ndim == 4 or (samples.ndim == 3 and samples.shape[2] > 4)
        samples = np.atleast_3d(samples[0] if animated else samples)
        white = None if signed or bits in (8, 16) else 2**bits - 1
        model: Literal["grey", "rgb", "cmyk"] = "cmyk" if cmyk else model_of(samples)
        return Raster(samples, model, white, orientation=orientation, animated=animated)

    return Opened(*size, is_deep, read, f"int{bits}" if signed else None)


def declared_depth(file: IO[bytes], kind: str) -> Depth:
    file.seek(0)
    head = file.read(1 << 20)
    if kind == "AVIF":
        at = head.find(b"av1C")
        flags = head[at + 6] if at >= 0 else 0
        return Depth(8 if not flags & 0x40 else 12 if flags & 0x20 else 10, False)
    at = head.find(b"\xff\x4f\xff\x51")
    depth = head[at + 42] if at >= 0 else 7
    return Depth((depth & 0x7F) + 1, bool(depth & 0x80))
