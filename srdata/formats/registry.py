"""The table of formats. A file's first bytes choose its row, and no option ever does."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

from srdata.base.messages import lookalike
from srdata.errors import Unreadable
from srdata.formats.codecs import Avif, Heic, Jpeg2000
from srdata.formats.geotiff import Raster, side_files
from srdata.formats.image_file import Frames, ImageFile
from srdata.formats.netcdf import NetCdf, write_netcdf
from srdata.formats.nifti import Nifti, write_nifti
from srdata.formats.npy import Npy, write_npy
from srdata.formats.options import ReadOptions
from srdata.formats.pillow import Jpeg, Netpbm, Pfm, Picture, Png, write_picture
from srdata.formats.source import Source, split_name
from srdata.formats.video import Video, write_video

_HEAD = 512


@dataclass(frozen=True)
class Writer:
    """How a format is written, and what it can hold."""

    suffixes: str  #: Those that a result may have, with spaces between them.
    write: Callable[[BinaryIO, Frames], None]
    arrays: bool = False  #: It holds any type, and any number of bands and frames.
    deep: bool = False  #: It holds a picture of 16 bits.
    own_files_only: bool = False  #: A result takes its header from an input of this format.
    alpha: bool = True
    profile: bool = True
    lossless: bool = True
    max_side: int | None = None
    #: The most pixels, for a format that counts bytes in 32 bits. It does not limit measurements
    #: in a TIFF, which become BigTIFF.
    max_area: int | None = None


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: str  #: With spaces between them. A file with one of these is never passed over.
    signature: bytes | None  #: A regular expression for its first bytes.
    open: Callable[[Source, ReadOptions], ImageFile] | None  #: None if it is known, but not read.
    writer: Writer | None = None
    is_array: bool = False  #: Such files often hold labels, so beside pictures they are left out.
    always_frames: bool = False  #: All its frames are taken, even without --all-frames.
    side_files: bool = False  #: GDAL looks beside such a file for its place, mask or scale.
    convert_to: str = "PNG or TIFF"  #: The advice for a format that is not read.


def _open_tiff(source: Source, options: ReadOptions) -> ImageFile:
    from srdata.formats.tiff import open_tiff  # Importing it would slow every small build.

    return open_tiff(source, options)


def _write_tiff(file: BinaryIO, frames: Frames) -> None:
    from srdata.formats.tiff_writing import write_tiff

    write_tiff(file, frames)


def _video(suffixes: str, signature: bytes | None, written: str = "") -> Format:
    """``written`` is FFmpeg's name for the container, if a result may have the first suffix."""
    write, suffix = partial(write_video, written), suffixes.split()[0]
    writer = Writer(suffix, write, arrays=True, own_files_only=True, max_side=16_384)
    return Format(
        "video", suffixes, signature, Video, writer if written else None, True, always_frames=True
    )


FORMATS = (
    Format(
        "PNG",
        ".png .apng",
        rb"\x89PNG\r\n",
        Png,
        Writer(".png", partial(write_picture, "PNG", compress_level=3), deep=True),
        side_files=True,
    ),
    Format(
        "JPEG",
        ".jpg .jpeg .jpe .jfif .mpo",
        rb"\xff\xd8\xff",
        Jpeg,
        Writer(
            ".jpg .jpeg",
            partial(write_picture, "JPEG", quality=95, subsampling=0),
            alpha=False,
            lossless=False,
            max_side=65_500,
        ),
        side_files=True,
    ),
    Format(
        "TIFF",
        ".tif .tiff",
        rb"II[*+]\0|MM\0[*+]",
        _open_tiff,
        Writer(".tif .tiff", _write_tiff, arrays=True, max_area=1_000_000_000),
        side_files=True,
    ),
    Format(
        "WEBP",
        ".webp",
        rb"RIFF....WEBP",
        Picture,
        Writer(".webp", partial(write_picture, "WEBP", lossless=True), max_side=16_383),
    ),
    Format(
        "BMP",
        ".bmp .dib",
        rb"BM....\0\0\0\0",
        Picture,
        Writer(
            ".bmp",
            partial(write_picture, "BMP"),
            alpha=False,
            profile=False,
            max_area=1_400_000_000,
        ),
        side_files=True,
    ),
    Format("GIF", ".gif", rb"GIF8[79]a", Picture, side_files=True),
    Format("AVIF", ".avif", rb"....ftyp(avi[fs]|m[is]f1.{0,48}avif)", Avif),
    Format("HEIC", ".heic .heif .hif", rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1)", Heic),
    Format(
        "JPEG 2000",
        ".jp2 .j2k .j2c .jpx",
        rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
        Jpeg2000,
        side_files=True,
    ),
    Format("Netpbm", ".pbm .pgm .ppm .pnm", rb"P[1-6]\s+(#[^\n]*\n\s*)*\d+\s+\d+\s", Netpbm),
    Format("PFM", ".pfm", rb"P[Ff]\s+\d+\s+\d+\s", Pfm),
    Format("QOI", ".qoi", rb"qoif", Picture),
    Format("PCX", ".pcx", None, Picture),
    Format("TGA", ".tga", None, Picture),
    Format("NPY", ".npy", rb"\x93NUMPY", Npy, Writer(".npy", write_npy, arrays=True), True),
    Format(
        "NIfTI",
        ".nii",
        rb".{344}n\+1\0|....n\+2\0",
        Nifti,
        Writer(".nii", partial(write_nifti, packed=False), arrays=True, own_files_only=True),
        is_array=True,
    ),
    Format(
        "NIfTI",
        ".nii.gz",
        None,
        Nifti,
        Writer(".nii.gz", partial(write_nifti, packed=True), arrays=True, own_files_only=True),
        is_array=True,
    ),
    Format(
        "NetCDF",
        ".nc .nc4",
        rb"CDF[\x01\x02\x05]",  # NetCDF-4 starts as any HDF5 file does, so its name tells.
        NetCdf,
        Writer(".nc .nc4", write_netcdf, arrays=True, own_files_only=True),
        is_array=True,
        always_frames=True,
    ),
    _video(".mp4 .m4v .3gp", rb"....ftyp", "mp4"),
    _video(".mov", None, "mov"),
    _video(".mkv", rb"\x1a\x45\xdf\xa3", "matroska"),
    _video(".webm", None, "webm"),
    _video(".avi .mpg .mpeg .vob .ts .mts .m2ts .flv .wmv .ogv .y4m", rb"RIFF....AVI "),
    # Camera raw files often pass for a TIFF of their thumbnail, so only their names tell.
    Format("camera raw", ".arw .cr2 .cr3 .crw .dng .nef .nrw .orf .pef .raf .rw2", None, None),
    Format("camera raw", ".srw .3fr .iiq", None, None),
    Format("JPEG XL", ".jxl", rb"\xff\x0a|\0\0\0\x0cJXL ", None),
    Format("Photoshop", ".psd", rb"8BPS", None),
    Format("OpenEXR", ".exr", rb"v/1\x01", None),
    Format("Radiance HDR", ".hdr", None, None),
    Format("DICOM", ".dcm", None, None, convert_to="NIfTI, as with dcm2niix"),
    Format("FITS", ".fits", None, None, convert_to="TIFF or .npy"),
    Format("PAM", "", rb"P7\n", None),
)
_BY_SUFFIX = {suffix: row for row in FORMATS for suffix in row.suffixes.split()}
#: The name and the writer of the format for each suffix that a result may have.
WRITERS = {
    suffix: (row.name, row.writer)
    for row in FORMATS
    if row.writer
    for suffix in row.writer.suffixes.split()
}


def open_file(source: Source, options: ReadOptions) -> ImageFile:
    """Read the headers of ``source``, with the decoder for its first bytes or else for its name."""
    head = _head(source)
    if not head:
        raise Unreadable("the file is empty. Copy or download it again.")
    row = _by_signature(head)
    if row is None:
        # Under an image's name, only the name of its first member tells an .npz from a zip.
        if mistaken := lookalike(head, ".npz" if b".npy" in head[:128] else ""):
            raise Unreadable(mistaken)
        if head.lstrip().startswith(b"<"):
            raise Unreadable("not an image: it is a web page. Download it again.")
        named = _by_name(source.name)
        if not (named and (named.is_array or named.open is Netpbm)):
            return Picture(source, options)  # Pillow tries the formats that have no signature.
        row = named
    if row.open is None:
        raise Unreadable(
            f"is in the {row.name} format, which srdata does not read. Convert it to "
            f"{row.convert_to}."
        )
    file = row.open(source, options)
    beside = side_files(source) if row.side_files else []
    return Raster(file, source, beside, options) if beside or file.needs_gdal else file


def is_picture(source: Source) -> bool:
    """Whether its name or else its first bytes say that it is a picture that we read."""
    if has_picture_suffix(source.name):
        return True
    try:
        return _is_picture(_by_signature(_head(source)))
    except Exception:  # Each zip codec has its own errors, and nothing says this is an image.
        return False


def has_picture_suffix(name: str) -> bool:
    return _is_picture(_by_name(name))


def has_array_suffix(name: str) -> bool:
    row = _by_name(name)
    return row is not None and row.is_array


def has_video_suffix(name: str) -> bool:
    row = _by_name(name)
    return row is not None and row.open is Video


def is_always_frames(name: str) -> bool:
    row = _by_name(name)
    return row is not None and row.always_frames


def conversion_for(name: str) -> str:
    """Return what to convert a file to, whose format srdata does not read."""
    row = _by_name(name)
    return row.convert_to if row else Format.convert_to


def has_unread_suffix(name: str) -> bool:
    row = _by_name(name)
    return row is not None and row.open is None


def stem_of(name: str) -> str:
    """Return ``name`` without its suffix, if that is a format's that we read."""
    return split_name(name)[0] if has_picture_suffix(name) or has_array_suffix(name) else name


def _is_picture(row: Format | None) -> bool:
    return row is not None and row.open is not None and not row.is_array


def _by_name(name: str) -> Format | None:
    return _BY_SUFFIX.get(split_name(name)[1].lower())


def _by_signature(head: bytes) -> Format | None:
    matches = (row for row in FORMATS if row.signature and re.match(row.signature, head, re.DOTALL))
    return next(matches, None)


def _head(source: Source) -> bytes:
    with source.open() as file:
        return file.read(_HEAD)
