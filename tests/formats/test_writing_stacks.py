"""Enlarged files are checked with the libraries that their users would open them with."""

import gzip
import zlib
from itertools import permutations
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasterio.transform import Affine, RPCTransformer
from stack_files import frames_of, stored, values

import srdata
from srdata.errors import SRDataError
from srdata.formats import tiff_writing
from srdata.formats.image_file import Frames
from srdata.formats.options import ReadOptions
from srdata.formats.read import Decoder
from srdata.formats.source import Source
from srdata.formats.write import save
from srdata.pixels.image import Header, Image


def repeated(array, scale, axes=(0, 1)):
    return array.repeat(scale, axes[0]).repeat(scale, axes[1])


def enlarge(name, scale=2, suffix=None, count=None, **options):
    """Write the first ``count`` frames, or all, with each pixel repeated."""
    decoder, calls = Decoder(ReadOptions.parse({"all_frames": True, **options})), []
    frames = decoder.frames(Source(name, name))[:count]

    def pixels(index):
        calls.append(index)
        return repeated(np.atleast_3d(decoder.stored(frames[index]).pixels), scale)

    original = decoder.open(frames[0])
    path = Path("out" + (suffix or original.suffix))
    save(path, Frames.enlarging(original, scale, len(frames), pixels))
    assert sorted(calls) == list(range(len(frames)))
    return str(path)


def save_nifti(name, array):
    nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), name)


def load_nifti(name):
    return np.asarray(nibabel.load(name, mmap=False).dataobj)


CONTAINERS = {
    "a.npy": (np.save, np.load),
    "f.npy": (lambda name, array: np.save(name, np.asfortranarray(array, ">f4")), np.load),
    "a.tif": (lambda *both: tifffile.imwrite(*both, photometric="minisblack"), tifffile.imread),
    "a.nii": (save_nifti, load_nifti),
    "a.nii.gz": (save_nifti, load_nifti),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("letters", ["ZYXC", "TZYX"])
def test_the_result_has_the_inputs_axes_and_type(name, letters):
    write, load = CONTAINERS[name]
    write(name, values(3, 7, 6, 5))
    array = load(name)
    for axes in map("".join, permutations(letters)):
        expected = repeated(array, 2, (axes.index("Y"), axes.index("X")))
        np.testing.assert_array_equal(load(enlarge(name, axes=axes)), expected, strict=True)
        first = expected[tuple(slice(1 if axis in "TZ" else None) for axis in axes)]
        np.testing.assert_array_equal(load(enlarge(name, axes=axes, count=1)), first)


@pytest.mark.parametrize("name", CONTAINERS)
def test_another_suffix_gives_another_container(name):
    array = values(7, 6, 5)
    CONTAINERS[name][0](name, array)
    expected = repeated(array, 2)
    np.testing.assert_array_equal(np.load(enlarge(name, suffix=".npy", axes="YXZ")), expected)
    frames = frames_of(enlarge(name, suffix=".tif", axes="YXZ"), axes="YXZ")
    np.testing.assert_array_equal(np.dstack(frames), expected)


def test_pages_of_different_sizes_fit_a_tiff_but_no_array():
    pages = [values(7, 6), values(5, 9).astype(np.float32)]
    for page in pages:
        tifffile.imwrite("a.tif", page, append=True)
    with tifffile.TiffFile(enlarge("a.tif")) as result:
        for ours, page in zip(result.pages, pages, strict=True):
            np.testing.assert_array_equal(ours.asarray(), repeated(page, 2), strict=True)
    with pytest.raises(SRDataError, match="different sizes"):
        enlarge("a.tif", suffix=".npy")


def write_scene(point=False, **profile):
    scene = values(4, 20, 30).astype(np.int16)
    shape = {"count": 4, "height": 20, "width": 30, "dtype": "int16"}
    with rasterio.open("a.tif", "w", **shape, crs="EPSG:32633", **profile) as file:
        file.update_tags(AREA_OR_POINT="Point" if point else "Area")
        file.write(scene)
        file.set_band_description(2, "grün")
        file.update_tags(1, STATISTICS_MEAN=3, WAVELENGTH=490)
        file.scales = [0.5] * 4
    return scene


@pytest.mark.parametrize("point", [False, True])
@pytest.mark.parametrize("shear", [0, 2])
@pytest.mark.parametrize("layout", [{}, {"interleave": "band", "compress": "lzw", "tiled": True}])
def test_a_geotiff_keeps_its_place_and_its_bands(point, shear, layout):
    transform = Affine(30, shear, 500_000, -shear, -20, 4_000_000)
    scene = write_scene(point, transform=transform, nodata=-9999, **layout)
    header = stored("a.tif")[0].header
    assert header.georeferenced
    with rasterio.open("a.tif") as old, rasterio.open(enlarge("a.tif", 3)) as new:
        corners = np.array([[0, 0, 20], [0, 30, 30]])
        places = new.xy(*3 * corners, offset="ul"), old.xy(*corners, offset="ul")
        np.testing.assert_allclose(*places, rtol=0, atol=1e-6)
        np.testing.assert_allclose(new.res, np.divide(old.res, 3))
        np.testing.assert_array_equal(new.read(), repeated(scene, 3, (1, 2)), strict=True)
        for name in ("crs", "nodata", "descriptions", "scales", "interleaving", "colorinterp"):
            assert getattr(new, name) == getattr(old, name)
        assert new.tags()["AREA_OR_POINT"] == ("Point" if point else "Area")
        assert new.tags(1) == {"WAVELENGTH": "490"}


def test_each_page_keeps_its_own_place():
    for east in (100, 900):
        write_scene(transform=Affine(30, 0, east, 0, -30, 0), append_subdataset=east == 900)
    enlarge("a.tif")
    for page, east in ((1, 100), (2, 900)):
        with rasterio.open(f"GTIFF_DIR:{page}:out.tif") as new:
            assert new.transform == Affine(15, 0, east, 0, -15, 0)


@pytest.mark.parametrize("point", [False, True])
def test_control_points_stay_on_the_same_ground(point):
    places = [(0, 0), (20, 0), (4.5, 30)]
    write_scene(point, gcps=[GroundControlPoint(r, c, 100 + c, 50 - r) for r, c in places])
    with rasterio.open("a.tif") as old, rasterio.open(enlarge("a.tif", 3)) as new:
        expected = [(3 * p.row, 3 * p.col, p.x, p.y) for p in old.gcps[0]]
        np.testing.assert_allclose(
            [(p.row, p.col, p.x, p.y) for p in new.gcps[0]], expected, atol=1e-9
        )
        assert new.gcps[1] == old.gcps[1]


def test_a_sensor_model_finds_the_same_ground():
    one, terms = np.eye(20)[0].tolist(), np.eye(20).tolist()
    lines = {"line_off": 9, "line_scale": 10, "line_num_coeff": terms[2], "line_den_coeff": one}
    samples = {"samp_off": 14, "samp_scale": 15, "samp_num_coeff": terms[1], "samp_den_coeff": one}
    ground = {"lat_off": 50, "lat_scale": 1, "long_off": 8, "long_scale": 1}
    write_scene(rpcs=RPC(height_off=0, height_scale=1, **lines, **samples, **ground))
    places = []
    for name in ("a.tif", enlarge("a.tif", 3)):
        with rasterio.open(name) as file, RPCTransformer(file.rpcs) as model:
            places.append(model.rowcol(8.3, 49.6, op=float))
    np.testing.assert_allclose(places[1], np.multiply(places[0], 3))


@pytest.mark.parametrize("count", [None, 1])
@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_microscopes_pixel_size_is_divided(kind, count):
    array = values(2, 3, 2, 7, 6)
    metadata = {"unit": "um", "spacing": 2.0} if kind == "imagej" else {"PhysicalSizeX": 0.5}
    metadata["axes"] = "TZCYX"
    tifffile.imwrite("a.tif", array, resolution=(2, 4), metadata=metadata, **{kind: True})
    with tifffile.TiffFile(enlarge("a.tif", count=count)) as result:
        (series,) = result.series
        assert (series.kind, series.axes) == (kind, "CYX" if count else "TZCYX")
        expected = repeated(array, 2, (3, 4))
        np.testing.assert_array_equal(series.asarray(), expected[0, 0] if count else expected)
        assert result.pages.first.resolution == (4, 8)
        if kind == "ome":
            assert 'PhysicalSizeX="0.25"' in result.ome_metadata
        else:
            assert result.imagej_metadata["spacing"] == 2
            assert series.dataoffset  # ImageJ reads uncompressed pages as one run.


@pytest.mark.parametrize("count", [None, 1])
def test_each_image_of_an_ome_file_is_kept(count):
    arrays = [values(2, 7, 6), values(2, 5, 9)]
    with tifffile.TiffWriter("a.tif", ome=True) as writer:
        for array in arrays:
            writer.write(array, metadata={"axes": "ZYX"})
    planes = [repeated(plane, 2) for array in arrays for plane in array]
    with tifffile.TiffFile(enlarge("a.tif", count=count)) as result:
        assert {series.kind for series in result.series} == {"ome"}
        ours = [page.asarray() for series in result.series for page in series]
    for plane, index in zip(ours, range(count or 4), strict=True):
        np.testing.assert_array_equal(plane, planes[index])


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((16, 16, 4), {"photometric": "rgb", "extrasamples": [2]}),
        ((16, 16, 4), {"photometric": "rgb", "extrasamples": [0]}),
        ((16, 16, 4), {"photometric": "separated"}),
        ((1, 16, 3), {"photometric": "rgb", "compression": "lzw"}),
        ((16, 16, 3), {"photometric": "rgb", "compression": "jpeg"}),
        ((2, 3, 16, 16), {"photometric": "rgb", "planarconfig": "separate"}),
        ((16, 16), {"photometric": "miniswhite", "extratags": [(274, 3, 1, 6)]}),
        ((16, 16), {"colormap": values(3, 256)}),
        ((5, 16, 16), {"volumetric": True, "tile": (16, 16)}),
    ],
)
def test_a_tiff_keeps_what_its_samples_mean(shape, options):
    tifffile.imwrite("a.tif", values(*shape).astype(np.uint8), **options)
    old, new = frames_of("a.tif"), frames_of(enlarge("a.tif"))
    np.testing.assert_array_equal(new, repeated(np.array(old), 2, (1, 2)))
    old, new = (stored(name)[0].header for name in ("a.tif", "out.tif"))
    for name in ("color", "has_alpha", "inverted"):
        assert getattr(new, name) == getattr(old, name)


def test_alpha_stays_marked_among_further_bands():
    marks = {"photometric": "minisblack", "planarconfig": "contig", "extrasamples": (0, 0, 2)}
    tifffile.imwrite("a.tif", values(16, 16, 4), **marks)
    with tifffile.TiffFile(enlarge("a.tif")) as result:
        assert result.pages.first.extrasamples == (0, 0, 2)


def test_a_large_result_is_a_bigtiff(monkeypatch):
    monkeypatch.setattr(tiff_writing, "_CLASSIC_BYTES", 100_000)
    tifffile.imwrite("a.tif", values(100, 100))
    for scale in (2, 3):
        with tifffile.TiffFile(enlarge("a.tif", scale)) as result:
            assert result.is_bigtiff == (scale == 3)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize(("axes", "factors"), [(None, (3, 3, 1)), ("YZX", (3, 1, 3))])
def test_a_volume_stays_in_place_with_its_stored_values(kind, axes, factors):
    affine = np.array([[0, -2, 0, 90], [1.5, 0, 0, -120], [0, 0, -4, 7], [0, 0, 0, 1]])
    image = kind(values(7, 6, 5) / 7 - 300, affine)
    image.set_qform(affine, 1)
    image.set_data_dtype(np.int16)
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"kept"))
    nibabel.save(image, "a.nii.gz")
    old, new = nibabel.load("a.nii.gz"), nibabel.load(enlarge("a.nii.gz", 3, axes=axes))
    for corner in (0, 1):
        was, now = ([*(np.multiply(i.shape, corner) - 0.5), 1] for i in (old, new))
        for matrix in (new.get_sform(), new.get_qform()):
            np.testing.assert_allclose(matrix @ now, affine @ was, atol=1e-4)
    np.testing.assert_allclose(new.header.get_zooms(), np.divide((1.5, 2, 4), factors))
    stored = np.kron(old.dataobj.get_unscaled(), np.ones(factors, np.int16))
    np.testing.assert_array_equal(new.dataobj.get_unscaled(), stored, strict=True)
    assert (new.dataobj.slope, new.dataobj.inter) == (old.dataobj.slope, old.dataobj.inter)
    assert new.header.extensions == old.header.extensions
    assert b"srdata" not in gzip.decompress(Path("out.nii.gz").read_bytes())


def test_a_colour_volume_stays_one():
    colours = values(7, 6, 5, 3).astype(np.uint8)
    array = colours.view([(name, "u1") for name in "RGB"])[..., 0]
    save_nifti("a.nii", array)
    np.testing.assert_array_equal(frames_of("a.nii")[2], colours[:, :, 2])
    np.testing.assert_array_equal(load_nifti(enlarge("a.nii")), repeated(array, 2))


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", "i8"])
@pytest.mark.parametrize("bands", [1, 3, 4, 13])
def test_a_plain_array_comes_back_from_either_container(dtype, bands):
    planes = values(bands, 7, 6).astype(dtype)
    image = Image.as_stored(planes, Header(6, 7, bands, planes.dtype, nodata=0))
    for suffix, load in ((".npy", np.load), (".tif", tifffile.imread)):
        save(Path(f"a{suffix}"), Frames.of(image))
        np.testing.assert_array_equal(load(f"a{suffix}"), image.pixels)
    header = stored("a.tif")[0].header
    assert (header.bands, header.nodata, header.has_alpha) == (bands, 0, False)


@pytest.mark.parametrize("name", ["a.npy", "f.npy", "a.nii", "a.nii.gz"])
def test_an_array_is_written_as_its_own_library_would_with_nothing_after_it(name):
    write, load = CONTAINERS[name]
    write(name, values(7, 6))
    (result,) = srdata.upscale(name, "out", model="bicubic", scale=2).outputs
    ours = Path(result).read_bytes()
    if name.endswith(".npy"):
        np.save("again.npy", load(result))
        assert ours == Path("again.npy").read_bytes()
    else:
        if name.endswith(".gz"):
            unpacker = zlib.decompressobj(wbits=31)
            ours = unpacker.decompress(ours)
            assert not unpacker.unused_data
        assert len(ours) == 352 + load(result).nbytes
    with pytest.raises(SRDataError, match="--force"):
        srdata.upscale(name, "out", model="bicubic", scale=3)
    srdata.upscale(name, "out", model="bicubic", scale=3, force=True)
    assert load(result).shape == (21, 18)
