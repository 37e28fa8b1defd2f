import os
import sys
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import torch
from helpers import cli, photo, put_image
from measured_networks import bands_of, blocks, brighter, brighter_checkpoint, field, twice
from PIL import Image
from rasterio.transform import Affine

import srdata
from srdata import SRDataError, SRDataWarning
from srdata.models.networks import Needs

BICUBIC = {"model": "bicubic", "scale": 2}
PLACE = Affine(10, 0, 500_000, 0, -10, 4_000_000)
FINER = Affine(5, 0, 500_000, 0, -5, 4_000_000)


def save_map(path, planes, driver="GTiff", **options):
    os.makedirs(Path(path).parent, exist_ok=True)
    count, height, width = planes.shape
    with rasterio.open(
        path, "w", driver, width, height, count, "EPSG:32633", PLACE, planes.dtype, **options
    ) as file:
        file.write(planes)


@pytest.fixture
def no_tifffile(monkeypatch):
    monkeypatch.setitem(sys.modules, "tifffile", None)


def test_a_checkpoint_says_how_a_geotiff_is_read():
    planes = bands_of(5, -500, 700).astype("i2")
    save_map("clean/a.tif", planes)
    options = {"color": "bands", "bands": (4, 1), "range": "-1000:1000,-2000:2000"}
    weights = brighter_checkpoint("clean", nodata=-9999, **options)
    holed = planes.copy()
    holed[1, :2, :2] = -9999
    save_map("in/a.tif", holed, compress="deflate")
    result = cli("upscale", "in", "-o", "out", "--weights", weights, "--compare")
    assert "by bicubic: 2, 3, 5" in result.stderr and "-1000:1000,-2000:2000" in result.stdout
    with rasterio.open("out/a.tif") as file:
        large = file.read()
        assert (file.crs, file.transform) == ("EPSG:32633", FINER)
    expected = twice(planes) + np.array([400, 0, 0, 200, 0])[:, None, None]
    np.testing.assert_allclose(large[:, 8:], expected[:, 8:], atol=0.51)
    np.testing.assert_array_equal(large == -9999, blocks(holed == -9999))
    left, right = np.split(tifffile.imread("out/a_compare.tif").transpose(2, 0, 1), 2, axis=2)
    np.testing.assert_allclose(left[:, 8:], twice(planes)[:, 8:], atol=0.51)
    np.testing.assert_array_equal(right, large, strict=True)


def test_a_checkpoints_white_level_keeps_the_units_and_spares_8_bits():
    deep, shallow = field(100, 3000).astype("u2"), field(20, 200).astype("u1")
    put_image("in/deep.png", deep)
    weights = brighter_checkpoint("in", white_level=4000)
    put_image("in/shallow.png", shallow)
    outputs = srdata.upscale("in", "out", weights=weights).outputs
    for image, path, gain in zip((deep, shallow), outputs, (400, 25.5), strict=True):
        with Image.open(path) as large:
            np.testing.assert_allclose(large, twice(image) + gain, atol=0.51)
        np.testing.assert_allclose(
            srdata.upscale(image, weights=weights), twice(image) + gain, 0, 0.51
        )


@pytest.mark.parametrize(("dtype", "bands"), [("f4", 1), ("i2", 1), ("u1", 3), ("u2", 3)])
def test_a_geotiff_keeps_its_place_type_and_tag(dtype, bands):
    planes = np.full((bands, 9, 11), 50, dtype)
    planes[slice(None) if dtype == "u1" else -1, 2:5, 3] = 7  # In 8 bits, a hole needs all bands.
    colours = {"photometric": "rgb"} if bands == 3 else {}
    save_map("in/a.tif", planes, nodata=7, compress="lzw", **colours)
    srdata.upscale("in", "out", range=(0, 100), bands=range(1, bands + 1), **brighter())
    with rasterio.open("out/a.tif") as file:
        assert (file.crs, file.transform) == ("EPSG:32633", FINER)
        assert file.nodata == 7
        expected = blocks(np.where(planes == 7, 7, 60).astype(dtype))
        np.testing.assert_allclose(file.read(), expected, atol=1e-4, strict=True)


@pytest.mark.parametrize("missing", ["tifffile", "rasterio"])
@pytest.mark.parametrize("bands", [1, 5])
def test_a_geotiff_names_the_extra_that_it_needs(bands, missing, monkeypatch):
    save_map("a.tif", bands_of(bands, 0, 1).astype("f4"))
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(SRDataError, match=f"`formats` extra.*{missing}"):
        srdata.upscale("a.tif", "b.tif", **BICUBIC)
    assert os.listdir() == ["a.tif"]


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_a_plain_grey_tiff_needs_no_extra(dtype, no_tifffile):
    image = field(20, 200).astype(dtype)
    Image.fromarray(image).save("a.tif")
    srdata.upscale("a.tif", "b.tif", **BICUBIC)
    with Image.open("b.tif") as large:
        np.testing.assert_allclose(large, twice(image), atol=0.51)


def test_a_palette_is_enlarged_as_colours_and_keeps_its_place():
    save_map("a.tif", (field(-1, 1)[None] > 0).astype("u1"), photometric="palette")
    with rasterio.open("a.tif", "r+") as file:
        file.write_colormap(1, {0: (200, 50, 50), 1: (50, 50, 200)})
    srdata.upscale("a.tif", "b.tif", **BICUBIC)
    with rasterio.open("b.tif") as file:
        assert file.transform == FINER
        np.testing.assert_allclose(
            file.read(1), twice(np.where(field(-1, 1) > 0, 50, 200)), 0, 0.51
        )


def test_each_file_comes_back_whole_in_its_own_container():
    volume, affine = bands_of(5, -300, 900).astype("i2"), np.diag([2.0, 3, 4, 1])
    os.mkdir("in")
    np.save("in/a.npy", volume.transpose(1, 2, 0))
    nibabel.save(nibabel.Nifti1Image(volume.transpose(1, 2, 0), affine), "in/b.nii.gz")
    tifffile.imwrite("in/c.tif", volume, imagej=True, metadata={"axes": "ZYX"})
    steps = []
    options = {"all_frames": True, "axes": "YXZ", "range": "auto", **brighter()}
    result = srdata.upscale("in", "out", progress=lambda *step: steps.append(step), **options)
    assert (result.outputs, result.range) == (
        [os.path.join("out", name) for name in ("a.npy", "b.nii.gz", "c.tif")],
        ((-300, 900),),
    )
    assert steps == [(done, 15) for done in range(1, 16)]
    scan = nibabel.load("out/b.nii.gz")
    np.testing.assert_allclose(scan.affine @ [0.5, 0.5, 1, 1], affine @ [0, 0, 1, 1])
    assert scan.header.get_zooms() == (1, 1.5, 4)
    pages = tifffile.imread("out/c.tif").transpose(1, 2, 0)
    for large in (np.load("out/a.npy"), np.asarray(scan.dataobj), pages):
        assert large.dtype == "i2"
        np.testing.assert_allclose(large.transpose(2, 0, 1), twice(volume) + 120, atol=0.51)


def test_without_all_frames_a_tiff_gives_its_first_page_and_says_so():
    tifffile.imwrite("a.tif", bands_of(5, 0, 9).astype("f4"))
    with pytest.warns(SRDataWarning, match="--all-frames"):
        srdata.upscale("a.tif", "b.npy", **BICUBIC)
    np.testing.assert_allclose(np.load("b.npy").squeeze(), twice(field(0, 9)), atol=1e-5)


@pytest.mark.parametrize(
    ("shape", "dtype", "flags", "message"),
    [
        ((9, 9), "f4", "-o a.png", "1 band of float32"),
        ((9, 9, 3), "u2", "-o out --format webp", "3 bands of uint16"),
        ((9, 9, 4), "u1", "-o a.png --axes YXC", "4 bands other than"),
        ((2, 9, 9), "u1", "-o a.png --axes ZYX --all-frames", "2 frames"),
        ((9, 9), "u1", "-o a.jpg --nodata 0", "a no-data value"),
        ((9, 9), "u1", "-o a.nii.gz", "no NIfTI header"),
    ],
)
def test_a_format_that_cannot_hold_the_result_is_refused(shape, dtype, flags, message):
    np.save("a.npy", np.ones(shape, dtype))
    error = cli("upscale", "a.npy", "--model", "bicubic", "--scale", 2, *flags.split()).stderr
    assert message in error and "Write .npy instead" in error
    assert os.listdir() == ["a.npy"]


def test_what_is_lost_is_said():
    planes = photo(32, 32).transpose(2, 0, 1)
    save_map("in/map.tif", planes, nodata=0)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open("in/map.tif", "r+") as file:
        file.write_mask(planes[0] > 100)
    for name in ("counted", "world"):
        put_image(f"in/{name}.png", photo(9, 9))
    Path("in/world.pgw").write_text("2\n0\n0\n-2\n5\n7\n")
    Path("in/counted.png.aux.xml").write_text("<PAMDataset><Histograms/></PAMDataset>")
    save_map("in/wavelet.jp2", planes, "JP2OpenJPEG", reversible="yes", quality=100)
    Path("in/wavelet.jp2.aux.xml").unlink(missing_ok=True)
    with pytest.warns(SRDataWarning) as caught:
        srdata.upscale("in", "out", format="png", **BICUBIC)
    assert sorted(str(warning.message).split(" as .png")[0] for warning in caught) == [
        "map.tif: loses its place on the map and its no-data tag and its mask",
        "wavelet.jp2, world.png: loses its place on the map",
    ]


def test_colours_hidden_in_an_orthophoto_leave_no_fringe():
    planes = np.pad(np.full((4, 9, 9), 255, "u1"), ((0, 0), (5, 5), (5, 5)))
    save_map("a.tif", planes, photometric="rgb", alpha="yes")
    srdata.upscale("a.tif", "b.tif", **brighter(3))
    with rasterio.open("b.tif") as file:
        np.testing.assert_array_equal(file.read(), blocks(planes))


def test_a_tiff_and_a_png_keep_16_bits_of_colour():
    deep = (photo(20, 24).astype("u2") * 257) | 1
    tifffile.imwrite("a.tif", deep, photometric="rgb")
    nearest = {"model": torch.nn.Upsample(scale_factor=2), "scale": 2}
    nearest["model"].needs = Needs(3)
    srdata.upscale("a.tif", "b.tif", **nearest)
    np.testing.assert_array_equal(tifffile.imread("b.tif"), deep.repeat(2, 0).repeat(2, 1))
    srdata.upscale("a.tif", "b.png", **nearest)
    written = imagecodecs.png_decode(Path("b.png").read_bytes())
    np.testing.assert_array_equal(written, deep.repeat(2, 0).repeat(2, 1))
    srdata.upscale("a.tif", "b.png", **nearest)  # It bears our mark, so it is replaced.


def test_a_calibrated_tiff_keeps_its_pixel_size_in_a_folder():
    os.mkdir("in")
    counts = field(100, 3000).astype("u2")
    tifffile.imwrite("in/a.tif", counts, resolution=(1e4, 1e4), resolutionunit="CENTIMETER")
    (result,) = srdata.upscale("in", "out", **BICUBIC).outputs
    with tifffile.TiffFile(result) as file:
        assert file.pages[0].resolution == (2e4, 2e4)
