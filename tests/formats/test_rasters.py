"""A raster means what GDAL says that it means, so rasterio gives the expected values."""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import torch
from fields import field
from helpers import photo, put_image
from rasterio import Affine

import srdata
from srdata import H5EvalDataset, SRDataError

PLACE = Affine(10, 0, 5e5, 0, -10, 4e6)
RGB = photo(64, 72).transpose(2, 0, 1).clip(1)
VALID = np.arange(72) < np.arange(64)[:, None] + 20
BICUBIC = {"model": "bicubic", "scale": 2}


def save(path, planes, transform=PLACE, mask=None, scaling=None, **profile):
    Path(path).parent.mkdir(exist_ok=True)
    count, height, width = planes.shape
    about = width, height, count, "EPSG:32633", transform, planes.dtype
    with rasterio.open(path, "w", "GTiff", *about, **profile) as file:
        file.write(planes)
        if mask is not None:
            file.write_mask(mask)
        if scaling:
            file.scales, file.offsets = [scaling[0]] * count, [scaling[1]] * count
    return path


def with_holes(kind):
    if kind == "alpha":
        alpha = VALID * np.where(np.arange(72) % 9 < 3, 1, 255).astype(np.uint8)
        return save("a.tif", np.vstack([RGB, [alpha]]), photometric="rgb", alpha="yes")
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=kind == "internal"):
        return save("a.tif", RGB, mask=VALID)


@pytest.mark.parametrize("kind", ["internal", "side file", "alpha"])
def test_a_mask_is_holes_in_pairs_scores_and_results(kind):
    path, marked = with_holes(kind), save("marked.tif", RGB * VALID, nodata=0)
    assert srdata.prepare(path, scale=2, preset="espcn").missing == (~VALID).sum()
    masked, expected = srdata.evaluate([path, marked], scale=2, color="rgb")
    assert masked.psnr == expected.psnr
    srdata.upscale(path, "out.tif", **BICUBIC)
    with rasterio.open("out.tif") as file:
        np.testing.assert_array_equal(file.dataset_mask() > 0, VALID.repeat(2, 0).repeat(2, 1))
        assert file.transform == Affine(5, 0, 5e5, 0, -5, 4e6)


def test_alpha_is_holes_after_bands_that_are_not_called_colours():
    planes = np.vstack([RGB, [VALID * np.uint8(255)]]).astype(np.uint16)
    with rasterio.open(save("a.tif", planes, photometric="minisblack"), "r+") as file:
        file.colorinterp = [*file.colorinterp[:3], rasterio.enums.ColorInterp.alpha]
    built = srdata.prepare("a.tif", eval=True, bands=(1, 2, 3), range="auto")
    assert built.missing == (~VALID).sum()


def test_one_dark_band_of_a_picture_is_no_hole_but_one_of_deep_data_is():
    planes = RGB * VALID
    planes[0, 40, 10] = 0
    with rasterio.open(save("a.tif", planes, nodata=0)) as file:
        holes = (file.dataset_mask() == 0).sum()
    assert srdata.prepare("a.tif", eval=True, color="rgb").missing == holes
    save("b.tif", planes.astype(np.uint16) * 200, nodata=0)
    assert srdata.prepare("b.tif", eval=True, color="bands").missing == holes + 1


def test_lercs_own_mask_is_holes():
    heights = np.where(VALID, RGB[:1].astype(np.float32), np.nan)
    path = save("a.tif", heights, nodata=np.nan, compress="lerc")
    assert srdata.prepare(path, eval=True, range=(0, 255)).missing == (~VALID).sum()


def test_scale_and_offset_are_applied_and_a_result_is_packed_again():
    packed = np.where(VALID[:, :64], 9000 * field(0, 64), -32768).astype(np.int16)
    save("packed.tif", packed, nodata=-32768, scaling=(0.001, 290))
    save("plain.tif", np.where(packed == -32768, np.nan, packed * 0.001 + 290).astype(np.float32))
    ours, theirs = srdata.evaluate(["packed.tif", "plain.tif"], scale=2, range="auto")
    assert ours.metrics == pytest.approx(theirs.metrics)
    for name in ("packed", "plain"):
        srdata.upscale(f"{name}.tif", f"{name}_x2.tif", **BICUBIC)
    with rasterio.open("packed_x2.tif") as new, rasterio.open("plain_x2.tif") as plain:
        assert (new.dtypes, new.scales, new.offsets) == (("int16",), (0.001,), (290,))
        kelvin = new.read(masked=True).astype(float).filled(np.nan) * 0.001 + 290
        np.testing.assert_allclose(kelvin, plain.read(), atol=6e-4)


def test_what_side_files_say_is_used_and_goes_into_the_result():
    put_image("in/a.png", photo(40, 40)[..., 0])
    Path("in/a.pgw").write_text("10\n0\n0\n-10\n505\n795\n")
    band = '<PAMRasterBand band="1"><Scale>0.5</Scale><Offset>3</Offset></PAMRasterBand>'
    Path("in/a.png.aux.xml").write_text(f"<PAMDataset><SRS>EPSG:32633</SRS>{band}</PAMDataset>")
    nearest = {"model": torch.nn.Upsample(scale_factor=2), "scale": 2, "range": "auto"}
    srdata.upscale("in", "out", **nearest)
    with rasterio.open("out/a.tif") as file:
        assert (file.crs, file.transform) == ("EPSG:32633", Affine(5, 0, 500, 0, -5, 800))
        np.testing.assert_allclose(file.read(1)[::2, ::2], photo(40, 40)[..., 0] / 2 + 3, atol=1e-3)
    srdata.evaluate("in", save_dir="kept", **nearest)
    with rasterio.open("kept/Upsample/in/a_x2.tif") as file:
        assert (file.crs, file.transform) == ("EPSG:32633", Affine(10, 0, 500, 0, -10, 800))
    with zipfile.ZipFile("in.zip", "w") as archive:
        for path in Path("in").iterdir():
            archive.write(path)
    with pytest.raises(SRDataError, match=r"goes with a\.pgw.*Unpack"):
        srdata.prepare("in.zip")


def test_two_maps_are_paired_by_the_ground_that_they_share():
    ground = (25000 + 20000 * field(0, 120)).astype(np.uint16)
    small = srdata.imresize(ground[0], 1 / 2)[None]
    save("hr/a.tif", ground[:, 10:99, :90], Affine(10, 0, 0, 0, -10, -100))
    save("lr/a.tif", small[:, :, 4:], Affine(20, 0, 80, 0, -20, 0))
    options = {"lr_dir": "lr", "scale": 2, "preset": "espcn", "eval": True}
    lr, hr = H5EvalDataset(srdata.prepare("hr", **options).path)[0]
    np.testing.assert_allclose(hr * 65535, ground[:, 10:98, 8:90], atol=0.01)
    np.testing.assert_allclose(lr * 65535, small[:, 5:49, 4:45], atol=0.01)
    save("lr/a.tif", small, Affine(20, 0, 8000, 0, -20, 0))
    with pytest.raises(SRDataError, match="shares no ground"):
        srdata.prepare("hr", **options)


@pytest.mark.parametrize("corner", [0, 1])
def test_maps_are_paired_by_their_ground_at_a_fraction(corner):
    ground = (25000 + 20000 * field(0, 120)).astype(np.uint16)
    small = srdata.imresize(ground[0], 2 / 3)[None]
    save("hr/a.tif", ground[:, 4:100, :90], Affine(20, 0, 0, 0, -20, -80))
    save("lr/a.tif", small[:, :, 2 + corner :], Affine(30, 0, 60 + 30 * corner, 0, -30, 0))
    built = srdata.prepare("hr", lr_dir="lr", scale=1.5, preset="espcn", eval=True)
    (lr, hr), block = H5EvalDataset(built.path)[0], 1 + corner
    np.testing.assert_allclose(hr * 65535, ground[:, 6:99, 3 * block : 90], atol=0.01)
    np.testing.assert_allclose(lr * 65535, small[:, 4:66, 2 * block : 60], atol=0.01)


@pytest.mark.parametrize("tint", [0, 40], ids=["grey", "colours"])
def test_the_no_data_index_of_a_palette_is_holes(tint):
    with rasterio.open(
        save("a.tif", RGB[:1] * VALID, nodata=0, photometric="palette"), "r+"
    ) as file:
        file.write_colormap(1, {n: (255 - n, 255 - n, max(0, 255 - n - tint)) for n in range(256)})
    assert srdata.prepare("a.tif", scale=2, preset="espcn").missing == (~VALID).sum()
    srdata.upscale("a.tif", "out.tif", **BICUBIC)
    with rasterio.open("out.tif") as file:
        np.testing.assert_array_equal(file.dataset_mask() > 0, VALID.repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize(
    ("dtype", "held", "tag"), [("u1", 0, 0), ("f4", np.finfo("f4").min, -3.40282e38)]
)
def test_each_band_of_a_scene_keeps_the_holes_that_gdal_gives_it(dtype, held, tag):
    planes = np.vstack([RGB, RGB[:2]]).astype(dtype)
    planes[4, ~VALID] = held
    srdata.upscale(save("a.tif", planes, nodata=tag), "out.tif", **BICUBIC)
    with rasterio.open("a.tif") as old, rasterio.open("out.tif") as new:
        assert (old.read_masks() == 0).sum() == (~VALID).sum()
        np.testing.assert_array_equal(new.read_masks(), old.read_masks().repeat(2, 1).repeat(2, 2))


@pytest.mark.parametrize("names", [("a.bmp", "a.bpw"), ("a.gif", "a.gfw")])
def test_a_world_file_places_a_bmp_and_a_gif(names):
    put_image(f"in/{names[0]}", RGB[0])
    Path("in", names[1]).write_text("10\n0\n0\n-10\n500005\n3999995\n")
    with rasterio.open(srdata.upscale("in", "out", **BICUBIC).outputs[0]) as file:
        assert file.transform == Affine(5, 0, 5e5, 0, -5, 4e6)


def test_a_last_lr_pixel_that_overhangs_is_cut_off():
    ground = (5000 + 4000 * field(0, 100)).astype(np.uint16)[0]
    put_image("hr/a.png", ground[:99, :99]), put_image("lr/a.png", srdata.imresize(ground, 1 / 2))
    built = srdata.prepare("hr", lr_dir="lr", scale=2, preset="espcn", eval=True, range="auto")
    assert (built.lr_shape, built.hr_shape) == ((1, 49, 49), (1, 98, 98))


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("absent", [["rasterio"], ["rasterio", "tifffile"]])
def test_without_the_extra_such_a_file_is_refused(monkeypatch, absent, scaled):
    path = save("a.tif", RGB, scaling=(2, 0)) if scaled else with_holes("internal")
    for name in absent:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(SRDataError, match="needs the `formats` extra"):
        srdata.prepare(path)


def test_a_display_table_is_not_colour_and_imagejs_pixel_size_is_kept():
    grey, table = RGB[1], np.zeros((3, 256), np.uint16)
    table[1] = np.arange(256) * 256
    about = {"description": "ImageJ=1.53c\nunit=micron\n", "resolution": (4, 4), "metadata": None}
    Path("in").mkdir()
    tifffile.imwrite("in/green.tif", grey, photometric="palette", colormap=table, **about)
    tifffile.imwrite("in/grey.tif", grey, **about)
    green, plain = srdata.evaluate("in", scale=2, include="*")[0].per_image
    assert green.psnr == plain.psnr
    for path in srdata.upscale("in", "out", **BICUBIC).outputs:
        with tifffile.TiffFile(path) as tiff:
            assert (tiff.asarray().shape, tiff.pages[0].resolution) == ((128, 144), (8, 8))


def test_an_ome_tiff_that_claims_endless_pages_is_refused_at_once():
    tifffile.imwrite("a.ome.tif", RGB[0], ome=True)
    text = tifffile.tiffcomment("a.ome.tif").replace('SizeZ="1"', 'SizeZ="100000000"')
    tifffile.tiffcomment("a.ome.tif", text)
    with pytest.raises(SRDataError, match="lists 100,000,000 pages"):
        srdata.prepare("a.ome.tif")


def test_dicom_is_to_be_converted_to_nifti():
    Path("in").mkdir()
    Path("in/a.dcm").write_bytes(bytes(128) + b"DICM")
    with pytest.raises(SRDataError, match="convert to NIfTI"):
        srdata.prepare("in")
