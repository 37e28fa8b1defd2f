import logging
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import tifffile
from helpers import photo
from PIL import Image

from srdata import SRDataError
from srdata.formats.read import Decoder
from srdata.formats.source import Source


def decode(name):
    with suppress(SRDataError):
        Decoder().read(Source(name, name))


def test_log_lines_are_held_back_for_us_and_not_for_the_program(caplog):
    caplog.set_level(logging.DEBUG)
    bands = np.zeros((8, 8, 8), np.uint8)
    tifffile.imwrite("bands.tif", bands, photometric="rgb", extrasamples=[0] * 5)
    Path("cut.tif").write_bytes(b"II*\0\xff\xff\0\0" + bytes(20))
    decode("bands.tif")
    decode("cut.tif")
    assert not caplog.records
    tifffile.TiffFile("cut.tif").close()
    assert caplog.records


def test_pillows_warnings_are_held_back():
    Image.fromarray(photo(16, 16)).save("a.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\x09\0")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        before = list(warnings.filters)
        decode("a.jpg")
        assert warnings.filters == before
    assert not caught
