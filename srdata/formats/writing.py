"""Writing an array that has no metadata to keep, as ``.npy`` or TIFF."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from srdata.errors import OptionError
from srdata.formats.arrangement import Arrangement, Fill
from srdata.formats.marks import seal
from srdata.formats.tiff_writing import TIFF_SUFFIXES, plain_run, write_tiff
from srdata.pixels.levels import Array

_VALUES_AT_ONCE = 1 << 20


def write_array(
    file: BinaryIO, suffix: str, arrangement: Arrangement, dtype: np.dtype[Any], fill: Fill
) -> None:
    """Write and seal the frames that ``fill`` gives."""
    if suffix in TIFF_SUFFIXES:
        return write_tiff(file, [plain_run(arrangement, dtype, fill)])
    if suffix != ".npy":
        raise OptionError(f"This data cannot be written as {suffix}. Use .tif or .npy.")
    header = {
        "descr": dtype.str,
        "fortran_order": arrangement.fortran,
        "shape": arrangement.shape,
    }
    np.lib.format.write_array_header_1_0(file, header)
    write_blocks(file, arrangement.blocks(fill, dtype))
    seal(file, "NPY")


def write_blocks(file: BinaryIO, blocks: Iterable[Array]) -> None:
    """Write each in C order, without a whole copy of one that lies otherwise in memory."""
    for block in blocks:
        pieces: Any = np.nditer(
            block, ["external_loop", "buffered"], order="C", buffersize=_VALUES_AT_ONCE
        )
        for piece in pieces:
            file.write(piece.tobytes())
