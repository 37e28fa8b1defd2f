"""Frames come out as the field's own libraries wrote them, or are refused."""

import gzip
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations
from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from stack_files import frames_of, opened, values

from srdata.errors import MissingExtraError, OptionError
from srdata.formats.axes import parse_axes
from srdata.formats.opening import kind_of
from srdata.formats.raster import Unreadable
from srdata.formats.source import Source


def save(name, array):
    if name.endswith(".npy"):
        np.save(name, array)
    elif name.endswith(".tif"):
        tifffile.imwrite(name, array, photometric="minisblack")
    else:
        nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), name)
    return name


def test_axes_take_synonyms_in_any_case():
    assert [parse_axes(text) for text in ("nhws", "TzCyx")] == ["ZYXC", "TZCYX"]
    for text in ("", "YC", "YXY", "CYXS", "YXQ", 3):
        with pytest.raises(OptionError, match="--axes must"):
            parse_axes(text)


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.nii", "a.nii.gz"])
def test_every_order_of_axes_gives_the_same_frames(name):
    truth = values(3, 7, 6, 5)
    for order in permutations(range(4)):
        save(name, truth.transpose(order))
        stack = opened(name, axes="".join("ZYXC"[at] for at in order))
        np.testing.assert_array_equal(frames_of(stack), truth)


@pytest.mark.parametrize("name", ["a.npy", "a.nii"])
def test_several_frame_axes_count_in_c_order(name):
    array = values(7, 6, 2, 3)
    expected = [array[:, :, z, t, None] for z in range(2) for t in range(3)]
    np.testing.assert_array_equal(frames_of(opened(save(name, array), axes="YXZT")), expected)


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "f2", ">f8", "i8"])
def test_an_array_keeps_its_type_in_either_order(dtype):
    array = np.asfortranarray(values(7, 6).astype(dtype))
    (frame,) = frames_of(opened(save("a.npy", array), axes="ZYX"))
    assert frame.dtype == np.dtype(dtype).newbyteorder("=")
    np.testing.assert_array_equal(frame[..., 0], array)


@pytest.mark.parametrize(
    ("shape", "asked", "expected"),
    [
        ((8, 9, 3), {}, (8, 9, 3, "rgb")),
        ((1, 8, 9, 1), {}, (8, 9, 1, "grey")),
        ((3, 8, 9), {"keeps_bands": True}, (8, 9, 3, "grey")),
        ((1, 8, 9, 4), {"keeps_bands": True}, (8, 9, 4, "grey")),
        ((3, 8, 9), {}, None),
        ((8, 9, 3), {"all_frames": True}, None),
        ((8, 9, 6), {"keeps_bands": True}, None),
        ((3, 9, 3), {"keeps_bands": True}, None),
        ((2, 8, 9, 3), {}, None),
        ((2, 8, 9, 3), {"axes": "YXC"}, None),
    ],
)
def test_an_array_needs_axes_unless_there_is_no_doubt(shape, asked, expected):
    save("a.npy", values(*shape))
    if expected is None:
        with pytest.raises(Unreadable, match=rf"shape \({shape[0]}, {shape[1]}.*--axes"):
            opened("a.npy", **asked)
    else:
        raster = opened("a.npy", **asked).raster(0)
        assert (*raster.samples.shape, raster.model) == expected


@pytest.mark.parametrize("dtype", [object, complex, "u1,f4", "U3"])
def test_arrays_of_other_things_than_real_numbers_are_refused(dtype):
    with pytest.raises(Unreadable, match="only real numbers"):
        opened(save("a.npy", np.zeros((5, 5), dtype)))


def test_limits_are_checked_from_the_header():
    array = values(8, 9, 10)
    assert len(opened(save("a.nii", array), max_values=72).frames) == 10
    for name, most in (("a.nii", 71), ("a.nii.gz", 719)):
        with pytest.raises(Unreadable, match="--max-pixels"):
            opened(save(name, array), max_values=most)
    with pytest.raises(Unreadable, match="513 bands"):
        opened(save("a.npy", values(5, 5, 513)), axes="YXC")


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_slices_are_in_the_files_units(kind):
    image = kind(values(7, 6, 5) / 7 - 300, np.eye(4))
    image.set_data_dtype(np.int16)
    nibabel.save(image, "a.nii.gz")
    stack = opened("a.nii.gz")
    frames = np.dstack(frames_of(stack))
    assert frames.dtype == stack.frames[0].dtype == np.float32
    np.testing.assert_allclose(frames, nibabel.load("a.nii.gz").get_fdata(), rtol=1e-6)


def test_a_nifti_series_asks_for_axes():
    with pytest.raises(Unreadable, match="--axes YXZT"):
        opened(save("a.nii", values(7, 6, 5, 2)))


@pytest.mark.parametrize(
    "options",
    [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}, {}, {"truncate": True}],
)
def test_a_tiff_that_names_its_axes_is_believed(options):
    array = values(2, 3, 5, 7, 6)
    tifffile.imwrite("a.tif", array, metadata={"axes": "TZCYX"}, byteorder=">", **options)
    expected = array.reshape(6, 5, 7, 6).transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(frames_of(opened("a.tif", axes="YXZ")), expected)


@pytest.mark.parametrize("metadata", [None, {}])
def test_unnamed_pages_are_frames_unless_they_could_be_bands(metadata):
    array = values(5, 7, 6)
    with tifffile.TiffWriter("a.tif") as writer:
        for page in array:
            writer.write(page, metadata=metadata)
    np.testing.assert_array_equal(frames_of(opened("a.tif")), array[..., None])
    with pytest.raises(Unreadable, match=r"--axes CYX.*--all-frames"):
        opened("a.tif", keeps_bands=True)
    (frame,) = frames_of(opened("a.tif", keeps_bands=True, axes="CYX"))
    np.testing.assert_array_equal(frame, np.dstack(array))


def test_bands_last_that_tifffile_stored_as_narrow_pages_are_not_taken_for_frames():
    with pytest.raises(Unreadable, match="--axes YXC"):
        opened(save("a.tif", values(30, 40, 6)))


def test_pages_may_differ_and_thumbnails_and_masks_are_no_frames():
    grey, colour = values(7, 6), values(8, 9, 4).astype(np.uint8)
    with tifffile.TiffWriter("a.tif", shaped=False) as writer:
        writer.write(grey[:2, :2], subfiletype=1)
        writer.write(grey, extratags=[(42113, 2, 0, "nan")])
        writer.write(grey > 9, subfiletype=4, photometric="mask")
        writer.write(colour, photometric="rgb", extrasamples=[2], compression="lzw")
    stack = opened("a.tif")
    first, second = (stack.raster(index) for index in range(len(stack.frames)))
    np.testing.assert_array_equal(first.samples[..., 0], grey)
    np.testing.assert_array_equal(second.samples, colour)
    assert np.isnan(first.nodata)
    assert [(r.model, r.has_alpha) for r in (first, second)] == [("grey", False), ("rgb", True)]


def test_imagecodecs_is_needed_only_for_its_compressions(monkeypatch):
    tifffile.imwrite("a.tif", values(7, 6), compression="zlib")
    tifffile.imwrite("b.tif", values(7, 6), compression="lzw")
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    np.testing.assert_array_equal(frames_of(opened("a.tif")), [values(7, 6, 1)])
    with pytest.raises(MissingExtraError, match="formats"):
        opened("b.tif")


def gdal_file(**profile):
    place = rasterio.Affine(10, 0, 0, 0, -10, 0)
    return rasterio.open("a.tif", "w", height=64, width=64, transform=place, **profile)


@pytest.mark.parametrize("nodata", [None, float(np.finfo("f4").min)])
def test_tiles_that_were_never_written_are_holes_or_refused(nodata):
    tiles = {"tiled": True, "blockxsize": 32, "blockysize": 32, "sparse_ok": True}
    with gdal_file(count=1, dtype="float32", nodata=nodata, **tiles) as file:
        file.write(np.ones((32, 32), "f4"), 1, window=((0, 32), (0, 32)))
    if nodata is None:
        with pytest.raises(Unreadable, match="never written"):
            opened("a.tif").raster(0)
    else:
        raster = opened("a.tif").raster(0)
        assert (raster.samples[0, 0], raster.samples[40, 40], raster.nodata) == (1, nodata, nodata)


def test_an_odd_depth_sets_white_and_overviews_are_no_frames():
    with gdal_file(count=2, dtype="uint16", nbits=12) as file:
        file.write(values(2, 64, 64))
        file.build_overviews([2, 4])
    stack = opened("a.tif")
    np.testing.assert_array_equal(frames_of(stack), [np.dstack(values(2, 64, 64))])
    assert stack.raster(0).white == 4095


def test_an_ome_file_of_a_set_gives_only_its_own_pages():
    xml = tifffile.OmeXml()
    xml.addimage("u2", (2, 7, 6), (2, 1, 1, 7, 6, 1), axes="ZYX")
    other = '<TiffData FirstZ="1" IFD="0"><UUID FileName="b.tif">urn:uuid:1</UUID></TiffData>'
    text = xml.tostring().replace("</Pixels>", other + "</Pixels>")
    tifffile.imwrite("a.tif", values(7, 6), description=text, metadata=None)
    tifffile.imwrite("b.tif", values(7, 6) + 1)
    np.testing.assert_array_equal(frames_of(opened("a.tif")), [values(7, 6, 1)])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.npy", None),
        ("a.nii", None),
        ("a.nii.gz", None),
        ("a.tif", {"metadata": None}),
        ("a.tif", {"compression": "zlib", "tile": (16, 16)}),
        ("a.tif", {"ome": True}),
        ("a.tif", {"imagej": True, "truncate": True}),
    ],
)
def test_a_file_cut_anywhere_raises_or_is_still_whole(name, options):
    array = values(5, 20, 18)
    if options is None:
        save(name, array)
    else:
        tifffile.imwrite(name, array, **{"metadata": {"axes": "ZYX"}} | options)
    contents = Path(name).read_bytes()
    for size in range(0, len(contents), 97):
        Path(name).write_bytes(contents[:size])
        try:
            frames = frames_of(opened(name, axes="ZYX"))
        except (Unreadable, EOFError):
            continue
        np.testing.assert_array_equal(frames, array[..., None])


def test_a_wrong_gzip_checksum_raises():
    contents = bytearray(Path(save("a.nii.gz", values(20, 20, 5))).read_bytes())
    contents[-6] ^= 1
    Path("a.nii.gz").write_bytes(contents)
    with pytest.raises(gzip.BadGzipFile):
        opened("a.nii.gz").raster(0)


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.nii.gz"])
@pytest.mark.parametrize("zipped", [False, True])
def test_threads_read_a_stack_in_one_pass_and_leave_nothing_open(name, zipped, monkeypatch):
    array = values(200, 40, 40)
    source = Source(save(name, array), name)
    if zipped:
        with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(name)
        source = Source(name, "a.zip", 0)
    stack, files, plain_open = opened(source, axes="ZYX"), [], Source.open
    monkeypatch.setattr(Source, "open", lambda s: files.append(file := plain_open(s)) or file)
    with ThreadPoolExecutor(4) as pool:
        frames = [raster.samples for raster in pool.map(stack.raster, range(200))]
    np.testing.assert_array_equal(frames, array[..., None])
    assert len(files) == (1 if zipped or name.endswith(".gz") else 200)
    assert all(file.closed for file in files)


def test_the_kind_is_told_by_name_or_content():
    for name, kind in (("a.npy", "npy"), ("a.tif", "tiff"), ("a.nii.gz", "nifti")):
        assert kind_of(Source(save(name, values(5, 6)), name)) == kind
        assert kind_of(Source("nameless", name)) == kind
    Image.new("L", (4, 4)).save("png.tif", "PNG")
    assert kind_of(Source("png.tif", "png.tif")) is None
