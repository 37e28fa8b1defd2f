"""NIfTI-1 and NIfTI-2 in one file, through nibabel. Nothing is reoriented."""

import gzip
import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, Any, BinaryIO, cast

import numpy as np

from srdata.base.extras import import_extra
from srdata.errors import SRDataError, Unreadable
from srdata.formats.axes import (
    Arrangement,
    ArrayFile,
    Key,
    Volume,
    ambiguous,
    arrangement_for,
    require_real_numbers,
    require_same_slices,
    settled_axes,
    with_ones,
    without_ones,
)
from srdata.formats.image_file import Frames, damaged
from srdata.formats.limits import METADATA_BYTES
from srdata.formats.options import ReadOptions
from srdata.formats.source import Source
from srdata.pixels.image import Header, Image, planes_of
from srdata.pixels.levels import Array, Storable

_HEADER_BYTES = {1: 348, 2: 540}
_CIFTI_INTENTS = range(3000, 3100)


class Nifti(ArrayFile):
    extras = ("its affine and voxel size",)
    is_volume = True

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._source, self._nibabel = source, import_extra("nibabel", "nifti", "Reading NIfTI")
        with _unpacked(source) as file:
            self._header, self._offset = _read_header(self._nibabel, file)
            is_gzip = isinstance(file, gzip.GzipFile)
        self.suffix = ".nii.gz" if is_gzip else ".nii"
        shape, stored = self._header.get_data_shape(), self._header.get_data_dtype()
        axes = _axes(shape, options)
        self._colours = len(stored.names or ())
        if self._colours:  # RGB and RGBA: the colours vary fastest.
            shape, axes, stored = (self._colours, *shape), "C" + axes, stored[0]
        require_real_numbers(stored)
        if not is_gzip and source.size() < self._offset + math.prod(shape) * stored.itemsize:
            raise damaged("it ends before its last value")
        slope, intercept = self._header.get_slope_inter()
        is_plain = self._colours or slope is None or (slope, intercept) == (1, 0)
        self._stored, self._scaling = stored, None if is_plain else (slope, intercept)
        self.arrangement = arrangement = Arrangement(shape, axes, fortran=True)
        # Packed data can only be read from its start.
        self._is_packed = is_gzip or source.member is not None
        page_dims = len(shape) if self._is_packed else arrangement.page_dims
        self._volume = Volume(arrangement, page_dims, options)
        self.headers = [self._describe(*arrangement.frame_shape)] * arrangement.count

    def read(self, frame: int) -> Image:
        header, pixels = self.headers[frame], self._volume.frame(frame, self._select)
        if self._scaling:
            slope, intercept = self._scaling
            pixels = (pixels * np.float64(slope) + intercept).astype(header.dtype)
        return Image.as_stored(planes_of(pixels), header)

    def write_like(self, file: BinaryIO, frames: Frames) -> None:
        """Write ``frames`` with this file's header, extensions and stored type."""
        arrangement = arrangement_for(frames, self.suffix)
        header, dtype = self._enlarged_header(arrangement, frames.scale), self._stored
        if frames.retyped:
            header.set_data_dtype(frames.headers[0].dtype)
            header["scl_slope"], header["scl_inter"] = 1, 0
            header["cal_min"] = header["cal_max"] = 0
            dtype = header.get_data_dtype()

        def stored(index: int) -> Array:
            pixels = frames.pixels(index)
            return pixels if frames.retyped else self._as_stored(pixels)

        with _unpacked(self._source) as original:
            file.write(header.binaryblock + original.read(self._offset)[len(header.binaryblock) :])
        arrangement.write(file, stored, dtype)

    def _describe(self, height: int, width: int, bands: int) -> Header:
        dtype, storable = self._stored.newbyteorder("="), None
        if self._scaling:  # Scaled values are float32, unless that would merge some that differ.
            slope, intercept = self._scaling
            dtype = np.result_type(dtype, "f4" if abs(intercept / slope) < 2**20 else "f8")
            if self._stored.kind != "f":
                storable = Storable.of(self._stored).scaled(slope, intercept, dtype)
        color = "rgb" if self._colours == bands else "grey"
        has_alpha = self._colours == bands == 4
        return Header(
            width, height, bands, dtype, color, has_alpha, measured=True, storable=storable
        )

    def _select(self, key: Key) -> Array:
        """Return the stored values, before any scaling."""
        layout = self._volume.arrangement.shape, self._stored, self._offset
        with _unpacked(self._source) as file:
            values = self._nibabel.arrayproxy.ArrayProxy(file, layout, mmap=False)[key]
            if self._is_packed:  # The checksum is compared on reaching the end.
                file.read(METADATA_BYTES)
        return np.asarray(values, self._stored.newbyteorder("="))

    def _as_stored(self, samples: Array) -> Array:
        if self._scaling is None:
            return samples
        slope, intercept = self._scaling
        values = (samples.astype(np.float64) - intercept) / slope
        return Storable.of(self._stored).nearest(values, ()).astype(self._stored, copy=False)

    def _enlarged_header(self, arrangement: Arrangement, scale: float) -> Any:
        """Return a header that keeps the outer edges of the volume where they were."""
        old, skip = self._header, bool(self._colours)
        header = type(old)(old.binaryblock, check=False)
        shape, axes = arrangement.shape[skip:], arrangement.axes[skip:]
        if max(shape) > (most := np.iinfo(header["dim"].dtype).max):
            raise SRDataError(
                f"The result would have the shape {shape}, and this NIfTI holds at most "
                f"{most:,} a side. Write .tif or .npy instead."
            )
        header["dim"][1 : len(shape) + 1] = shape
        header["vox_offset"] = self._offset
        to_old = np.eye(4)  # From the new voxel indices to the old.
        for at, axis in enumerate(axes):
            if axis in "YX":
                header["pixdim"][at + 1] /= scale
            if at < 3 and axis in "YX":
                to_old[at, at], to_old[at, 3] = 1 / scale, (1 / scale - 1) / 2
        if old["sform_code"]:
            header["srow_x"], header["srow_y"], header["srow_z"], _ = old.get_sform() @ to_old
        if old["qform_code"]:
            origin = (_qform(old) @ to_old)[:3, 3]
            header["qoffset_x"], header["qoffset_y"], header["qoffset_z"] = origin
        slices = old.get_dim_info()[2]
        if slices is not None and header["dim"][slices + 1] != old["dim"][slices + 1]:
            header["slice_code"] = header["slice_start"] = header["slice_end"] = 0
        return header


def write_nifti(file: BinaryIO, frames: Frames, *, packed: bool) -> None:
    """Only the frames of a NIfTI file can be written, since no other has its header."""
    assert isinstance(frames.original, Nifti)
    with gzip.GzipFile("", "wb", 1, file, mtime=0) if packed else nullcontext(file) as stream:
        frames.original.write_like(cast(BinaryIO, stream), frames)


@contextmanager
def _unpacked(source: Source) -> Iterator[IO[bytes]]:
    """Yield the contents of ``source``, through gzip if that is how it starts."""
    with source.open() as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        with gzip.GzipFile(fileobj=file) if is_gzip else nullcontext(file) as stream:
            yield cast(IO[bytes], stream)


def _read_header(nibabel: Any, file: IO[bytes]) -> tuple[Any, int]:
    """Return the header, and where the values start. nibabel's own checks print, so are off."""
    head = file.read(_HEADER_BYTES[2])
    version = 1 if head[344:348] == b"n+1\0" else 2 if head[4:8] == b"n+2\0" else None
    if version is None or len(head) < _HEADER_BYTES[version]:
        raise damaged("it has no whole NIfTI header")
    kind = nibabel.Nifti1Header if version == 1 else nibabel.Nifti2Header
    header = kind(head[: _HEADER_BYTES[version]], check=False)
    if int(header["intent_code"]) in _CIFTI_INTENTS:
        raise Unreadable(
            "is CIFTI, a table of values at points of the brain, and not a picture. Leave it out."
        )
    offset = max(header.get_data_offset(), _HEADER_BYTES[version] + 4)
    if offset > METADATA_BYTES:
        raise damaged(f"its header claims {offset:,} bytes")
    return header, offset


def _qform(header: Any) -> Array:
    """nibabel refuses what its checks would have mended: a qfac of 0, and negative voxel sizes."""
    mended = type(header)(header.binaryblock, check=False)
    mended["pixdim"] = np.abs(header["pixdim"])
    mended["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    return np.asarray(mended.get_qform())


def _axes(shape: tuple[int, ...], options: ReadOptions) -> str:
    if settled := settled_axes(shape, options.axes):
        own = "YX".ljust(len(without_ones(shape)), "Z")
        return require_same_slices(settled, with_ones(shape, own), options)
    if math.prod(shape[3:]) == 1:
        return with_ones(shape, "YXZ")
    dims = len(without_ones(shape))
    frames = "YXZ" + "T" * (dims - 3)
    raise ambiguous(
        shape,
        f"--axes {frames} with --all-frames to take every slice, or --axes {frames[:-1]}C to take "
        "the last axis as bands",
    )
