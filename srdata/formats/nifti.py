"""NIfTI-1 and NIfTI-2 in one file. nibabel interprets the header, and nothing is reoriented."""

import gzip
import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import IO, Any, BinaryIO, cast

import numpy as np

from srdata.base.extras import import_extra
from srdata.errors import SRDataError
from srdata.formats.arrangement import Arrangement, Fill
from srdata.formats.axes import (
    ambiguous,
    require_same_slices,
    settled_axes,
    with_ones,
    without_ones,
)
from srdata.formats.flat import FlatStack, require_real_numbers, unpacked
from srdata.formats.marks import seal
from srdata.formats.options import ReadOptions
from srdata.formats.raster import METADATA_BYTES, Raster
from srdata.formats.source import Source
from srdata.formats.volume import damaged
from srdata.formats.writing import write_blocks
from srdata.pixels.levels import Array, Storable

HEADER_BYTES = {1: 348, 2: 540}


def version_of(head: bytes) -> int | None:
    return 1 if head[344:348] == b"n+1\0" else 2 if head[4:8] == b"n+2\0" else None


class NiftiStack(FlatStack):
    def __init__(self, source: Source, options: ReadOptions) -> None:
        with unpacked(source) as file:
            self._header, offset = _read_header(file)
            gzipped = isinstance(file, gzip.GzipFile)
        self.suffix = ".nii.gz" if gzipped else ".nii"
        shape, stored = self._header.get_data_shape(), self._header.get_data_dtype()
        axes = _axes(shape, options)
        self._colours = len(stored.names or ())
        if self._colours:  # RGB and RGBA: the colours vary fastest.
            shape, axes, stored = (self._colours, *shape), "C" + axes, stored[0]
        require_real_numbers(stored)
        slope, intercept = self._header.get_slope_inter()
        plain = self._colours or slope is None or (slope, intercept) == (1, 0)
        self._scaling = None if plain else (slope, intercept)
        super().__init__(source, options, Arrangement(shape, axes, True), stored, offset, gzipped)
        if self._scaling and stored.kind != "f":
            self.storable = Storable.of(stored).scaled(*self._scaling, self._type_in_units())

    def raster(self, index: int) -> Raster:
        samples = self._samples(index)
        if self._scaling:
            slope, intercept = self._scaling
            samples = (samples * np.float64(slope) + intercept).astype(self._type_in_units())
        colour = self._colours == samples.shape[2]
        return Raster(
            samples,
            "rgb" if colour else "grey",
            animated=len(self.frames) > 1,
            bands=samples.shape[2],
            has_alpha=colour and self._colours == 4,
        )

    def _type_in_units(self) -> np.dtype[Any]:
        """Scaled values are float32, unless that would merge stored values that differ."""
        dtype = self._volume.dtype
        if self._scaling is None:
            return dtype
        slope, intercept = self._scaling
        return np.result_type(dtype, np.float32 if abs(intercept / slope) < 2**20 else np.float64)

    def _as_stored(self, samples: Array) -> Array:
        if self._scaling is None:
            return samples
        slope, intercept = self._scaling
        values = (samples.astype(np.float64) - intercept) / slope
        if self._stored.kind != "f":
            limits = np.iinfo(self._stored)
            highest = np.nextafter(limits.max + 1.0, 0)  # 64-bit limits round up as floats.
            values = np.clip(np.rint(values), limits.min, highest)
        return np.asarray(values, self._stored)

    def _write(
        self, file: BinaryIO, suffix: str, scale: int, fill: Fill, chosen: Sequence[int]
    ) -> None:
        if suffix not in (".nii", ".nii.gz"):
            return super()._write(file, suffix, scale, fill, chosen)
        arrangement = self._volume.arrangement.enlarged(scale, len(chosen))
        head = self._enlarged_header(arrangement, scale, chosen[0]).binaryblock
        with unpacked(self._source) as original:
            extensions = original.read(self._offset)[len(head) :]
        blocks = arrangement.blocks(lambda n: self._as_stored(fill(chosen[n])), self._stored)
        gzipped = suffix == ".nii.gz"
        with gzip.GzipFile("", "wb", 1, file, mtime=0) if gzipped else nullcontext(file) as stream:
            stream.write(head + extensions)
            write_blocks(cast(BinaryIO, stream), blocks)
        seal(file, "GZIP" if gzipped else "NIFTI")

    def _enlarged_header(self, arrangement: Arrangement, scale: int, first: int) -> Any:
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
        place: Any = self._volume.arrangement.key(first)[::-1][skip:]
        to_old = np.eye(4)  # From the new voxel indices to the old.
        for at, axis in enumerate(axes):
            if axis in "YX":
                header["pixdim"][at + 1] /= scale
            if at < 3 and axis in "YX":
                to_old[at, at], to_old[at, 3] = 1 / scale, (1 / scale - 1) / 2
            elif at < 3 and axis == "Z":
                to_old[at, 3] = place[at]
        if old["sform_code"]:
            header["srow_x"], header["srow_y"], header["srow_z"], _ = old.get_sform() @ to_old
        if old["qform_code"]:
            origin = (_qform(old) @ to_old)[:3, 3]
            header["qoffset_x"], header["qoffset_y"], header["qoffset_z"] = origin
        slices = old.get_dim_info()[2]
        if slices is not None and header["dim"][slices + 1] != old["dim"][slices + 1]:
            header["slice_code"] = header["slice_start"] = header["slice_end"] = 0
        return header


def _read_header(file: IO[bytes]) -> tuple[Any, int]:
    """Return the header, and where the values start. nibabel's own checks print, so are off."""
    nibabel = import_extra("nibabel", "nifti", "Reading NIfTI")
    head = file.read(HEADER_BYTES[2])
    version = version_of(head)
    if version is None or len(head) < HEADER_BYTES[version]:
        raise damaged("it has no whole NIfTI header")
    kind = nibabel.Nifti1Header if version == 1 else nibabel.Nifti2Header
    header = kind(head[: HEADER_BYTES[version]], check=False)
    offset = max(header.get_data_offset(), HEADER_BYTES[version] + 4)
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
