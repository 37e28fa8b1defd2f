"""The Netpbm files that Pillow cuts to 8 bits or does not open."""

import re
from typing import IO, Any

import numpy as np

from srdata.formats.raster import Opened, Raster, model_of

_COLOUR_PFM = re.compile(rb"PF\s+([1-9]\d*)\s+([1-9]\d*)\s+(-?)[\d.eE+-]+ *\r?\s")


def open_colour_pfm(file: IO[bytes], head: bytes) -> Opened | None:
    """Rows run upwards, and the sign of the scale gives the byte order."""
    header = _COLOUR_PFM.match(head)
    if header is None:
        return None
    width, height = int(header[1]), int(header[2])

    def read() -> Raster:
        file.seek(header.end())
        data = file.read(12 * width * height)
        if len(data) < 12 * width * height:
            raise OSError("image file is truncated")
        samples = np.frombuffer(data, "<f4" if header[3] else ">f4")
        return Raster(samples.reshape(height, width, 3)[::-1], "rgb")

    return Opened(width, height, True, read)


def netpbm_white(image: Any) -> int:
    codec, _, _, arguments = image.tile[0]
    if codec.startswith("ppm") and image.mode != "1":
        return int(arguments[1])
    return 65535 if image.mode == "I" else 0


def read_netpbm(file: IO[bytes], image: Any) -> Raster:
    codec, _, offset, _ = image.tile[0]
    shape = (image.height, image.width, 3 if image.mode == "RGB" else 1)
    size = shape[0] * shape[1] * shape[2]
    file.seek(offset)
    if codec == "ppm_plain":
        samples = np.array(re.sub(rb"#[^\n]*", b"", file.read()).split()[:size]).astype(np.int64)
    else:
        samples = np.frombuffer(file.read(2 * size), ">u2")
    if samples.size < size:
        raise OSError("image file is truncated")
    samples, white = samples.reshape(shape), netpbm_white(image)
    if not 0 <= samples.min() <= samples.max() <= white:
        raise OSError(f"values beyond its own maximum of {white}")
    # Most programs write 65535 whatever the data's depth, so it says no more than the type does.
    return Raster(samples.astype(np.uint16), model_of(samples), None if white == 65535 else white)
