from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import photo
from PIL import Image, ImageDraw, ImageFilter

from srdata import SRDataError
from srdata.formats.options import ReadOptions
from srdata.formats.read import Decoder
from srdata.formats.source import Source

RGB = photo(96, 128)
INFRARED = 40 + RGB[..., 1] // 2


def picture(path, **options):
    return Decoder(ReadOptions.parse(options)).read(Source(path, path))


def write(path, bands, model="rgb", extra=2, planar=False, **options):
    extras = [extra] + [0] * (bands.shape[2] - (4 if model == "rgb" else 2))
    bands, order = (np.moveaxis(bands, 2, 0), "separate") if planar else (bands, "contig")
    tifffile.imwrite(
        path, bands, photometric=model, planarconfig=order, extrasamples=extras, **options
    )


@pytest.mark.parametrize("kind", ["tif", "planar.tif", "png"])
@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257), np.uint16(8)])
@pytest.mark.parametrize("border", [0, 70])
def test_infrared_marked_as_alpha_is_refused(kind, gain, border):
    bands = np.dstack([RGB, INFRARED]) * gain
    bands[:, :border] = 0  # Where a tile has no data.
    if kind == "png":
        Path("a.png").write_bytes(imagecodecs.png_encode(bands))
    else:
        write(f"a.{kind}", bands, planar=kind != "tif")
    with pytest.raises(SRDataError, match=r"band 4 is marked as transparency.*--color bands"):
        picture(f"a.{kind}")
    assert np.array_equal(picture(f"a.{kind}", bands=[1, 2, 3, 4]).pixels, bands)


def transparencies():
    shape = Image.new("L", (128, 96))
    ImageDraw.Draw(shape).ellipse((30, 20, 95, 75), 255)
    lettering = Image.new("L", (128, 96))
    ImageDraw.Draw(lettering).text((2, 2), "super resolution for all\n" * 7, 255)
    soft = np.asarray(shape.filter(ImageFilter.GaussianBlur(12)))
    fade = np.tile(np.linspace(2, 253, 128), (96, 1))
    return {
        "opaque": np.full((96, 128), 255),
        "half": np.full((96, 128), 128),
        "cut-out": np.asarray(shape.filter(ImageFilter.GaussianBlur(1))),
        "lettering": np.asarray(lettering),
        "vignette": soft,
        "shadow": np.maximum(shape, np.roll(soft, 9, (0, 1)) // 2),
        "fade": fade,
        "soft stripes": np.tile([0, 60, 120, 180, 255, 180, 120, 60], (96, 16)),
        "dithered fade": fade + np.random.default_rng(0).integers(-1, 2, fade.shape),
    }


@pytest.mark.parametrize("name", transparencies())
def test_ordinary_transparency_draws_no_note(name):
    write("a.tif", np.dstack([RGB, transparencies()[name].astype(np.uint8)]))
    assert picture("a.tif").notes == ()


def test_smoke_of_one_colour_draws_no_note():
    write("a.tif", np.dstack([np.full_like(RGB, 90), INFRARED]))
    assert picture("a.tif").notes == ()


@pytest.mark.parametrize("options", [{}, {"planar": True}])
@pytest.mark.parametrize("packing", [None, "lzw"])
@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257)])
@pytest.mark.parametrize(
    ("model", "count"), [("rgb", 4), ("rgb", 8), ("minisblack", 2), ("minisblack", 4)]
)
def test_no_band_is_left_out_unasked(model, count, gain, packing, options):
    bands = np.dstack([RGB, 255 - RGB, RGB // 2])[..., :count] * gain
    write("a.tif", bands, model, extra=0, compression=packing, **options)
    with pytest.raises(SRDataError, match=rf"has {count} bands, and only.*--color bands.*--bands"):
        picture("a.tif")
    assert np.array_equal(picture("a.tif", bands=range(1, count + 1)).pixels, bands)


def test_a_band_of_padding_is_left_out_in_silence():
    write("a.tif", np.dstack([RGB, np.full_like(INFRARED, 255)]), extra=0)
    assert np.array_equal(picture("a.tif").pixels, RGB) and picture("a.tif").notes == ()
