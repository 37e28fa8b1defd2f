"""Telling which container a source is, and opening it."""

import gzip
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO, Literal

from srdata.formats.arrangement import Arrangement
from srdata.formats.flat import unpacked
from srdata.formats.nifti import HEADER_BYTES, NiftiStack, version_of
from srdata.formats.npy import NpyStack
from srdata.formats.options import ReadOptions
from srdata.formats.plain_tiff import write_page
from srdata.formats.raster import Raster, Unreadable
from srdata.formats.source import UNREAD_SUFFIXES, Source
from srdata.formats.stack import Stack
from srdata.formats.tiff import TiffStack
from srdata.formats.tiff_writing import TIFF_SUFFIXES, Tag
from srdata.formats.writing import write_array

_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")


def kind_of(source: Source) -> Literal["tiff", "npy", "nifti"] | None:
    """Go by the name, or else the first bytes. A PNG that is named .tif is still no TIFF."""
    name = source.name.lower()
    if name.endswith((".npy", ".nii", ".nii.gz")):
        return "npy" if name.endswith(".npy") else "nifti"
    if UNREAD_SUFFIXES.search(name):
        return None
    try:
        with unpacked(source) as file:
            head, gzipped = file.read(HEADER_BYTES[1]), isinstance(file, gzip.GzipFile)
    except Exception:  # Each zip codec has its own errors. Reading the file will report them.
        head, gzipped = b"", False
    if _TIFF.match(head) and not gzipped:
        return "tiff"
    if head.startswith(b"\x93NUMPY"):
        return "npy"
    if version_of(head):
        return "nifti"
    if name.endswith(TIFF_SUFFIXES) and not replace(source, name="").is_image():
        return "tiff"
    return None


def open_stack(source: Source, options: ReadOptions) -> Stack:
    """Read the headers of ``source``, and refuse what cannot be read as the ``options`` say."""
    kind = kind_of(source)
    if kind == "tiff":
        return TiffStack(source, options)
    if kind == "npy":
        return NpyStack(source, options)
    if kind == "nifti":
        return NiftiStack(source, options)
    raise Unreadable("is not a TIFF, .npy or NIfTI file. Convert it to one of these.")


def write_plain(file: BinaryIO, suffix: str, raster: Raster, tags: Sequence[Tag] = ()) -> None:
    """Write and seal one frame as .tif, with further ``tags``, or as .npy of (H, W[, C])."""
    if suffix.lower() in TIFF_SUFFIXES:
        return write_page(file, raster, tags)
    samples = raster.samples
    shape = samples.shape if samples.shape[2] > 1 else samples.shape[:2]
    arrangement = Arrangement(shape, "YXC"[: len(shape)])
    write_array(file, suffix.lower(), arrangement, samples.dtype, lambda _: samples)
