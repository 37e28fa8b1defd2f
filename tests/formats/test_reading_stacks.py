"""Frames come out as the field's own libraries wrote them, or are refused."""

import io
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
import torch
from helpers import photo
from PIL import Image
from stack_files import frames_of, stored, values

import srdata
from srdata.errors import OptionError, SRDataError
from srdata.formats.options import ReadOptions
from srdata.formats.read import Decoder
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
    assert [ReadOptions.parse({"axes": text}).axes for text in ("nhws", "TzCyx")] == [
        "ZYXC",
        "TZCYX",
    ]
    for text in ("", "YC", "YXY", "CYXS", "YXQ", 3):
        with pytest.raises(OptionError, match="--axes must"):
            ReadOptions.parse({"axes": text})


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.nii", "a.nii.gz"])
def test_every_order_of_axes_gives_the_same_frames(name):
    truth = values(3, 7, 6, 5)
    for order in permutations(range(4)):
        save(name, truth.transpose(order))
        axes = "".join("ZYXC"[at] for at in order)
        np.testing.assert_array_equal(frames_of(name, axes=axes), truth)


@pytest.mark.parametrize("name", ["a.npy", "a.nii"])
def test_several_frame_axes_count_in_c_order(name):
    array = values(7, 6, 2, 3)
    expected = [array[:, :, z, t, None] for z in range(2) for t in range(3)]
    np.testing.assert_array_equal(frames_of(save(name, array), axes="YXZT"), expected)


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "f2", ">f8", "i8"])
def test_an_array_keeps_its_type_in_either_order(dtype):
    array = np.asfortranarray(values(7, 6).astype(dtype))
    (frame,) = frames_of(save("a.npy", array), axes="ZYX")
    assert frame.dtype == np.dtype(dtype).newbyteorder("=")
    np.testing.assert_array_equal(frame[..., 0], array)


@pytest.mark.parametrize(
    ("shape", "asked", "expected"),
    [
        ((8, 9, 3), {}, (8, 9, 3, "rgb")),
        ((1, 8, 9, 1), {}, (8, 9, 1, "grey")),
        ((3, 8, 9), {"color": "bands"}, (8, 9, 3, "grey")),
        ((1, 8, 9, 4), {"color": "bands"}, (8, 9, 4, "grey")),
        ((3, 8, 9), {}, None),
        ((8, 9, 3), {"all_frames": True}, None),
        ((8, 9, 6), {"color": "bands"}, None),
        ((3, 9, 3), {"color": "bands"}, None),
        ((2, 8, 9, 3), {}, None),
        ((2, 8, 9, 3), {"axes": "YXC"}, None),
    ],
)
def test_an_array_needs_axes_unless_there_is_no_doubt(shape, asked, expected):
    save("a.npy", values(*shape))
    if expected is None:
        with pytest.raises(SRDataError, match=rf"shape \({shape[0]}, {shape[1]}.*--axes"):
            stored("a.npy", **asked)
    else:
        (image,) = stored("a.npy", **asked)
        assert (*image.size, len(image.data), image.header.color) == expected


@pytest.mark.parametrize("dtype", [object, complex, "u1,f4", "U3"])
def test_arrays_of_other_things_than_real_numbers_are_refused(dtype):
    with pytest.raises(SRDataError, match="only real numbers"):
        stored(save("a.npy", np.zeros((5, 5), dtype)))


def test_limits_are_checked_from_the_header():
    array = values(8, 9, 10)
    assert len(frames_of(save("a.nii", array), max_pixels=72)) == 10
    for name, most in (("a.nii", 71), ("a.nii.gz", 89)):
        with pytest.raises(SRDataError, match="--max-pixels"):
            frames_of(save(name, array), max_pixels=most)
    with pytest.raises(SRDataError, match="513 bands"):
        stored(save("a.npy", values(5, 5, 513)), axes="YXC")


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_slices_are_in_the_files_units(kind):
    image = kind(values(7, 6, 5) / 7 - 300, np.eye(4))
    image.set_data_dtype(np.int16)
    nibabel.save(image, "a.nii.gz")
    frames = np.dstack(frames_of("a.nii.gz"))
    assert frames.dtype == np.float32
    np.testing.assert_allclose(frames, nibabel.load("a.nii.gz").get_fdata(), rtol=1e-6)


def test_a_cifti_table_is_not_taken_for_a_picture():
    points = nibabel.cifti2.BrainModelAxis.from_mask(np.ones(8, bool), name="cortex_left")
    axes = nibabel.cifti2.SeriesAxis(0, 1, 6), points
    nibabel.Cifti2Image(np.ones((6, 8), np.float32), axes).to_filename("a.dtseries.nii")
    with pytest.raises(SRDataError, match="is CIFTI"):
        stored("a.dtseries.nii")


def test_a_nifti_series_asks_for_axes():
    with pytest.raises(SRDataError, match="--axes YXZT"):
        stored(save("a.nii", values(7, 6, 5, 2)))


@pytest.mark.parametrize(
    "options",
    [{"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}, {}, {"truncate": True}],
)
def test_a_tiff_that_names_its_axes_is_believed(options):
    array = values(2, 3, 5, 7, 6)
    tifffile.imwrite("a.tif", array, metadata={"axes": "TZCYX"}, byteorder=">", **options)
    expected = array.reshape(6, 5, 7, 6).transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(frames_of("a.tif", axes="YXZ"), expected)


@pytest.mark.parametrize("metadata", [None, {}])
def test_unnamed_pages_are_frames_unless_they_could_be_bands(metadata):
    array = values(5, 7, 6)
    with tifffile.TiffWriter("a.tif") as writer:
        for page in array:
            writer.write(page, metadata=metadata)
    np.testing.assert_array_equal(frames_of("a.tif"), array[..., None])
    with pytest.raises(SRDataError, match=r"--axes CYX.*--all-frames"):
        stored("a.tif", color="bands")
    (frame,) = frames_of("a.tif", color="bands", axes="CYX")
    np.testing.assert_array_equal(frame, np.dstack(array))


def test_bands_last_that_tifffile_stored_as_narrow_pages_are_not_taken_for_frames():
    with pytest.raises(SRDataError, match="--axes YXC"):
        stored(save("a.tif", values(30, 40, 6)))


def test_pages_may_differ_and_thumbnails_are_no_frames():
    grey, colour = values(7, 6), values(8, 9, 4).astype(np.uint8)
    with tifffile.TiffWriter("a.tif", shaped=False) as writer:
        writer.write(grey[:2, :2], subfiletype=1)
        writer.write(grey, extratags=[(42113, 2, 0, "nan")])
        writer.write(colour, photometric="rgb", extrasamples=[2], compression="lzw")
    first, second = stored("a.tif", all_frames=True)
    np.testing.assert_array_equal(first.pixels, grey)
    np.testing.assert_array_equal(second.pixels, colour)
    assert np.isnan(first.header.nodata)
    assert (first.header.color, first.header.has_alpha) == ("grey", False)
    assert (second.header.color, second.header.has_alpha) == ("rgb", True)


def test_imagecodecs_is_needed_only_for_its_compressions(monkeypatch):
    tifffile.imwrite("a.tif", values(7, 6), compression="zlib")
    tifffile.imwrite("b.tif", values(2, 7, 6), compression="lzw")
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    np.testing.assert_array_equal(frames_of("a.tif"), [values(7, 6, 1)])
    with pytest.raises(SRDataError, match="formats"):
        frames_of("b.tif")


def gdal_file(**profile):
    place = rasterio.Affine(10, 0, 0, 0, -10, 0)
    return rasterio.open("a.tif", "w", height=64, width=64, transform=place, **profile)


@pytest.mark.parametrize("nodata", [None, float(np.finfo("f4").min)])
def test_tiles_that_were_never_written_are_holes_or_refused(nodata):
    tiles = {"tiled": True, "blockxsize": 32, "blockysize": 32, "sparse_ok": True}
    with gdal_file(count=1, dtype="float32", nodata=nodata, **tiles) as file:
        file.write(np.ones((32, 32), "f4"), 1, window=((0, 32), (0, 32)))
    if nodata is None:
        with pytest.raises(SRDataError, match="never written"):
            stored("a.tif")
    else:
        (image,) = stored("a.tif")
        assert (image.pixels[0, 0], image.pixels[40, 40]) == (1, nodata)
        assert image.header.nodata == nodata


def test_an_odd_depth_sets_white_and_overviews_are_no_frames():
    with gdal_file(count=2, dtype="uint16", nbits=12) as file:
        file.write(values(2, 64, 64))
        file.build_overviews([2, 4])
    np.testing.assert_array_equal(frames_of("a.tif"), [np.dstack(values(2, 64, 64))])
    assert stored("a.tif")[0].header.white == 4095


def test_an_ome_file_of_a_set_gives_only_its_own_pages():
    xml = tifffile.OmeXml()
    xml.addimage("u2", (2, 7, 6), (2, 1, 1, 7, 6, 1), axes="ZYX")
    other = '<TiffData FirstZ="1" IFD="0"><UUID FileName="b.tif">urn:uuid:1</UUID></TiffData>'
    text = xml.tostring().replace("</Pixels>", other + "</Pixels>")
    tifffile.imwrite("a.tif", values(7, 6), description=text, metadata=None)
    tifffile.imwrite("b.tif", values(7, 6) + 1)
    np.testing.assert_array_equal(frames_of("a.tif"), [values(7, 6, 1)])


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
            frames = frames_of(name, axes="ZYX")
        except SRDataError:
            continue
        np.testing.assert_array_equal(frames, array[..., None])


def test_a_wrong_gzip_checksum_raises():
    contents = bytearray(Path(save("a.nii.gz", values(20, 20, 5))).read_bytes())
    contents[-6] ^= 1
    Path("a.nii.gz").write_bytes(contents)
    with pytest.raises(SRDataError, match="CRC"):
        frames_of("a.nii.gz")


@pytest.mark.parametrize("name", ["a.npy", "a.tif", "a.nii.gz"])
@pytest.mark.parametrize("zipped", [False, True])
def test_threads_read_a_stack_in_one_pass_and_leave_nothing_open(name, zipped, monkeypatch):
    array = values(200, 40, 40)
    source = Source(save(name, array), name)
    if zipped:
        with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(name)
        source = Source(name, "a.zip", 0)
    decoder = Decoder(ReadOptions(axes="ZYX", all_frames=True))
    sources, files, plain_open = decoder.frames(source), [], Source.open
    decoder.open(sources[0])
    monkeypatch.setattr(Source, "open", lambda s: files.append(file := plain_open(s)) or file)
    with ThreadPoolExecutor(4) as pool:
        frames = [image.pixels for image in pool.map(decoder.stored, sources)]
    np.testing.assert_array_equal(frames, array)
    if zipped or name.endswith(".gz"):
        assert sum(not isinstance(file, io.BytesIO) for file in files) == 1
    assert all(file.closed for file in files)


def test_the_first_bytes_choose_the_decoder_whatever_the_name():
    for name in ("a.npy", "a.tif", "a.nii"):
        Path(save(name, values(5, 6))).replace("named.png")
        np.testing.assert_array_equal(stored("named.png")[0].pixels, values(5, 6))
    Image.fromarray(values(5, 6)).save("png.tif", "PNG")
    np.testing.assert_array_equal(frames_of("png.tif"), [values(5, 6, 1)])


OLD_PILLOW = int(Image.__version__.split(".")[0]) < 13


def coded(kind, seed):
    image = Image.fromarray(photo(40, 48, seed))
    if kind == "grey palette":
        return image.convert("L").convert("P")
    return image.quantize(200) if kind == "palette" else image.convert(kind)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [{}, {"all_frames": True}, {"color": "bands"}, {"axes": "ZYX"}])
@pytest.mark.parametrize("kind", ["palette", "grey palette", "YCbCr", "1"])
@pytest.mark.parametrize("packing", [None, "tiff_lzw"])
def test_no_flag_changes_the_colours_of_a_tiff(kind, flags, packing):
    if (kind, packing) == ("YCbCr", None) and OLD_PILLOW:
        pytest.skip("needs Pillow 13")
    coded(kind, 0).save("a.tif", compression=packing)
    with Image.open("a.tif") as image:
        image.convert("L" if kind in ("grey palette", "1") else "RGB").save("a.png")
    options = {"eval": True, "color": "rgb"} | flags
    tiff, png = (srdata.prepare(f"a.{e}", f"{e}.h5", **options).path for e in ("tif", "png"))
    assert torch.equal(srdata.H5EvalDataset(tiff)[0][1], srdata.H5EvalDataset(png)[0][1])


@pytest.mark.parametrize("kind", ["palette", "grey palette"])
def test_each_page_of_a_palette_tiff_gives_its_own_colours(kind):
    pages = [coded(kind, seed) for seed in range(3)]
    pages[0].save("a.tif", save_all=True, append_images=pages[1:])
    expected = [np.atleast_3d(page.convert("RGB" if kind == "palette" else "L")) for page in pages]
    np.testing.assert_array_equal(frames_of("a.tif"), expected)
    srdata.upscale("a.tif", "b.tif", model="bicubic", scale=1, all_frames=True)
    np.testing.assert_array_equal(frames_of("b.tif"), expected)


def test_raw_ycbcr_is_right_or_refused():
    with open("a.tif", "wb") as file:
        coded("YCbCr", 0).save(file, "TIFF")
        file.write(bytes(4000))
    if OLD_PILLOW:  # It would read four bytes a pixel, and give scrambled colours.
        with pytest.raises(SRDataError, match="needs Pillow 13"):
            stored("a.tif")
    else:
        np.testing.assert_array_equal(frames_of("a.tif"), [coded("YCbCr", 0).convert("RGB")])


def test_pages_that_only_pillow_decodes_give_the_first_or_a_refusal():
    pages = [coded("YCbCr", seed) for seed in range(2)]
    pages[0].save("a.tif", save_all=True, append_images=pages[1:], compression="tiff_lzw")
    (first,) = stored("a.tif")
    assert np.abs(first.pixels.astype(int) - photo(40, 48, 0)).max() <= 3
    with pytest.raises(SRDataError, match="Save it again as RGB"):
        frames_of("a.tif")


@pytest.mark.parametrize("flags", [{}, {"range": (0, 255)}, {"all_frames": True}])
def test_white_is_zero_and_single_bits_read_as_they_look(flags):
    grey = photo(24, 24)[..., 0]
    tifffile.imwrite("inverted.tif", 255 - grey, photometric="miniswhite")
    Image.fromarray(grey > 100).save("bits.tif")
    for name, expected in (("inverted", grey / 255), ("bits", grey > 100)):
        path = srdata.prepare(f"{name}.tif", f"{name}.h5", eval=True, **flags).path
        np.testing.assert_allclose(srdata.H5EvalDataset(path)[0][1][0], expected, atol=1e-4)
