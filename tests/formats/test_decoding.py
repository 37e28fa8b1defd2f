import csv
import io
import struct
import sys
import zlib
from contextlib import nullcontext
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import DATA, photo
from PIL import Image, ImageCms, ImageFile, PngImagePlugin

import srdata
from srdata import H5EvalDataset, SRDataError, SRDataWarning
from srdata.formats.options import ReadOptions
from srdata.formats.read import Decoder
from srdata.formats.source import Source

AWKWARD = DATA / "awkward"
CASES = dict(list(csv.reader((AWKWARD / "cases.csv").read_text().splitlines()))[1:])
RGB = photo(24, 36)
DEEP = (RGB.astype(np.uint16) * 256 + np.arange(36, dtype=np.uint16)[:, None] * 7).astype(np.uint16)


def read(path, **options):
    """Return the picture from 0 to 255, having checked that its header told the truth."""
    source, decoder = Source(str(path), str(path)), Decoder(ReadOptions.parse(options))
    header, pixels = decoder.header(source), decoder.read(source).flattened().pixels
    assert (header.height, header.width, header.deep) == (*pixels.shape[:2], pixels.itemsize == 2)
    return pixels / (257 if header.deep else 1)


def close(actual, expected, levels=0.004):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=levels)


def png_chunk(body):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


@pytest.fixture
def no_extra(monkeypatch):
    for module in ("tifffile", "imagecodecs", "pillow_heif"):
        monkeypatch.setitem(sys.modules, module, None)


def check_case(name):
    behaviour, path = CASES[name], AWKWARD / "images" / name
    if behaviour == "refuse":
        with pytest.raises(SRDataError, match=name):
            srdata.prepare(path, eval=True)
        return
    if behaviour == "holes":
        missing = ~np.isfinite(np.asarray(Image.open(path)))
        assert srdata.prepare(path, "out.h5", eval=True).missing == missing.sum() > 0
        truth = H5EvalDataset("out.h5")[0][1][0].numpy()
        assert np.isnan(truth[missing[: truth.shape[0], : truth.shape[1]]]).all()
        return
    with pytest.warns(SRDataWarning, match=name) if "warn" in behaviour else nullcontext():
        srdata.prepare(path, "out.h5", eval=True)
    if "white-level" in behaviour:
        srdata.prepare(path, "out.h5", eval=True, white_level=4095)
    with np.load(AWKWARD / "expected.npz") as pictures:
        expected = pictures[name]
    if expected.ndim == 3:
        expected = 16 + expected @ [65.481, 128.553, 24.966] / 255
    error = np.abs(H5EvalDataset("out.h5")[0][1][0].numpy() * 255 - expected)
    if name.lower().endswith(("jpg", "avif", "heic")):
        assert error.mean() < 1.5
    else:
        assert error.max() < (0.01 if "16" in name or "12" in name or "float" in name else 0.9)


@pytest.mark.parametrize("name", CASES)
def test_awkward_images_behave_as_listed(name):
    check_case(name)


@pytest.mark.parametrize("name", CASES)
def test_without_the_extra_it_is_named_and_nothing_is_misread(name, no_extra):
    if "extra" in CASES[name]:
        with pytest.raises(SRDataError, match=rf"{name}.*`formats` extra"):
            srdata.prepare(AWKWARD / "images" / name)
    else:
        check_case(name)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "kind", ["png", "webp", "tif", "grey.tif", "lzw.tif", "float.tif", "16.tif"]
)
def test_every_orientation_comes_out_upright(kind, orientation):
    upright = RGB[..., 0] if kind == "grey.tif" else RGB
    turn = Image.Transpose
    undo = [None, turn.FLIP_LEFT_RIGHT, turn.ROTATE_180, turn.FLIP_TOP_BOTTOM, turn.TRANSPOSE]
    undo = [*undo, turn.ROTATE_90, turn.TRANSVERSE, turn.ROTATE_270][orientation - 1]
    image = Image.fromarray(upright)
    image = image if undo is None else image.transpose(undo)
    if kind.endswith("tif"):
        values = np.asarray(image)
        values = {"float.tif": values / 255, "16.tif": values * np.uint16(257)}.get(kind, values)
        packing = "lzw" if kind == "lzw.tif" else None
        tags = [(274, "H", 1, orientation)]
        model = "rgb" if values.ndim == 3 else "minisblack"
        tifffile.imwrite(
            f"a.{kind}", values, photometric=model, compression=packing, extratags=tags
        )
    else:
        exif = Image.Exif()
        exif[274] = orientation
        image.save(f"a.{kind}", exif=exif, lossless=True)
    close(read(f"a.{kind}"), upright)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    "layout", [{}, {"compression": "zlib", "predictor": True}, {"tile": (16, 16)}]
)
@pytest.mark.parametrize("dtype", ["u1", "u2", "f2", "f4", "f8"])
@pytest.mark.parametrize("model", ["minisblack", "miniswhite", "rgb", "planar"])
def test_tiffs_of_every_type_and_packing_are_read_at_full_depth(order, layout, dtype, model):
    expected = (RGB if dtype == "u1" else DEEP / 257)[..., 0 if "minis" in model else slice(3)]
    values = (255.0 - expected if model == "miniswhite" else expected) / 255
    values = (values * np.iinfo(dtype).max).round() if "u" in dtype else values
    options = {"photometric": model}
    if model == "planar":
        values, options = np.moveaxis(values, 2, 0), {"photometric": "rgb", "planarconfig": 2}
    tifffile.imwrite("a.tif", values.astype(dtype), byteorder=order, **layout, **options)
    close(read("a.tif"), expected, 0.07 if dtype == "f2" else 0.004)


@pytest.mark.parametrize("channels", [[0], [0, 1], [0, 1, 2], [0, 1, 2, 1]])
def test_sixteen_bit_pngs_keep_every_bit_without_the_extra(channels, request):
    values = DEEP[..., channels].copy()
    if len(channels) % 2 == 0:
        values[..., -1] = np.linspace(1, 65535, values.shape[1])
    Path("a.png").write_bytes(imagecodecs.png_encode(values))
    request.getfixturevalue("no_extra")
    expected = values / 257
    if len(channels) % 2 == 0:
        expected = 255 - (255 - expected[..., :-1]) * expected[..., -1:] / 255
    close(read("a.png"), expected.squeeze())


@pytest.mark.parametrize("white", [100, 255, 1023, 65535])
@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
def test_netpbm_is_scaled_by_its_own_white(magic, white):
    values = (DEEP / 65535 * white).round().astype(int)[..., 0 if magic in "P2 P5" else slice(3)]
    text = " ".join(map(str, values.ravel())).encode()
    body = text if magic in "P2 P3" else values.astype(">u2" if white > 255 else "u1").tobytes()
    Path("a.pnm").write_bytes(f"{magic}\n# note\n36 24\n{white}\n".encode() + body)
    close(read("a.pnm"), values / white * 255, 0.004 if white > 255 else 0.5)


def test_deep_avif_jpeg_2000_and_heic_keep_their_depth():
    ten = DEEP >> 6
    Path("a.avif").write_bytes(imagecodecs.avif_encode(ten, level=100, bitspersample=10))
    Path("a.jp2").write_bytes(imagecodecs.jpeg2k_encode(ten, level=0, bitspersample=10))
    Path("b.jp2").write_bytes(imagecodecs.jpeg2k_encode(DEEP[..., 0].copy(), level=0))
    for name in ("a.avif", "a.jp2"):
        close(read(name), ten / 1023 * 255)
    close(read("b.jp2"), DEEP[..., 0] / 257)
    heif = pillow_heif.from_bytes("RGB;16", (36, 24), DEEP.tobytes())
    heif.save("a.heic", quality=-1, chroma=444, matrix_coefficients=0)
    close(read("a.heic"), DEEP / 257, 0.3)


def test_a_jpeg_2000_of_three_bands_that_is_marked_grey_is_not_damaged():
    data = imagecodecs.jpeg2k_encode(RGB, level=0, codecformat="jp2", mct=False)
    at = data.index(b"colr") + 4
    Path("a.jp2").write_bytes(data[:at] + b"\1\0\0\0\0\0\x11" + data[at + 7 :])
    close(read("a.jp2"), RGB)


def test_a_turned_heic_is_turned_once():
    exif = Image.Exif()
    exif[274] = 6
    stored = Image.fromarray(np.rot90(photo(64, 96)))
    pillow_heif.from_pillow(stored).save("a.heic", quality=95, exif=exif.tobytes())
    assert np.abs(read("a.heic") - photo(64, 96)).mean() < 3


def test_transparency_of_every_kind_is_composited_on_white():
    fade = np.broadcast_to(np.linspace(0, 255, RGB.shape[1]).astype(np.uint8), RGB.shape[:2])
    alpha = fade[..., None] / 255
    Image.fromarray(np.dstack([RGB[..., 0], fade])).save("la.png")
    close(read("la.png"), (RGB[..., :1] * alpha + 255 * (1 - alpha))[..., 0], 0.5)
    for values in (RGB, RGB[..., 0], DEEP[..., 0]):
        key = values[3, 3]
        Image.fromarray(values).save(
            "key.png", transparency=tuple(key.tolist()) if key.ndim else int(key)
        )
        hidden = np.atleast_3d(values == key).all(axis=2)
        expected = values / (257 if values.itemsize == 2 else 1)
        expected[hidden] = 255
        close(read("key.png"), expected)
    for dtype, white in (("u1", 255), ("u2", 65535), ("f4", 1)):
        values = np.dstack([RGB / 255 * alpha, alpha]) * white + (0.5 if white > 1 else 0)
        tifffile.imwrite("a.tif", values.astype(dtype), photometric="rgb", extrasamples=[1])
        close(read("a.tif"), RGB * alpha + 255 * (1 - alpha), 1.6)


def test_a_key_in_a_two_bit_png_is_transparent():
    header = b"IHDR" + struct.pack(">IIBBBBB", 4, 1, 2, 0, 0, 0, 0)
    chunks = [header, b"tRNS\0\1", b"IDAT" + zlib.compress(b"\0\x1b"), b"IEND"]
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(png_chunk, chunks)))
    assert read("a.png").tolist() == [[0, 255, 170, 255]]


def test_a_grey_palette_is_grey_and_rgb_profiles_are_left_alone():
    Image.fromarray(RGB[..., 0]).convert("P").save("grey.png")
    close(read("grey.png"), RGB[..., 0])
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(RGB).save("a.png", icc_profile=profile)
    close(read("a.png"), RGB)


def grey_press_profile():
    """A CMYK profile in which only black ink counts, and no ink gives L* = 50."""
    ramp = bytes(range(256))
    table = b"".join(bytes([0 if corner % 2 else 128, 128, 128]) for corner in range(16))
    matrix = struct.pack(">9i", *(65536 * np.eye(3, dtype=int)).ravel())
    lut = b"mft1\0\0\0\0\4\3\2\0" + matrix + ramp * 4 + table + ramp * 3
    header = (
        struct.pack(">I4xI", 144 + len(lut), 0x02100000) + b"prtrCMYKLab " + bytes(12) + b"acsp"
    )
    header = header.ljust(68, b"\0") + struct.pack(">3i", 63190, 65536, 54061)
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, b"A2B0", 144, len(lut)) + lut


def test_cmyk_goes_through_its_profile_if_it_has_one():
    cyan = Image.new("CMYK", (8, 8), (255, 0, 0, 0))
    cyan.save("plain.tif")
    cyan.save("press.tif", icc_profile=grey_press_profile())
    cyan.save("broken.tif", icc_profile=b"not a profile")
    tifffile.imwrite("deep.tif", np.asarray(cyan) * np.uint16(257), photometric="separated")
    assert read("plain.tif")[0, 0].tolist() == read("deep.tif")[0, 0].tolist() == [0, 255, 255]
    close(read("press.tif")[0, 0], [119] * 3, 2)  # sRGB's level for L* = 50.
    with pytest.raises(SRDataError, match="CMYK profile"):
        read("broken.tif")


@pytest.mark.parametrize(
    ("values", "white_level", "message"),
    [
        (np.int16([[5, 900]]), None, "signed int16.*--white-level"),
        (np.int8([[-5, 90]]), 127, "negative"),
        (np.int32([[-5, 900]]), 1000, "negative"),
        (np.uint32([[5, 900]]), None, "unsigned.*--white-level"),
        (np.float32([[-0.2, 0.5]]), None, "negative"),
        (np.uint16([[0, 5000]]), 4095, "up to 5000.*--white-level"),
        (np.complex64([[0, 1]]), None, "only real numbers"),
    ],
)
def test_values_with_no_clear_meaning_are_refused(values, white_level, message):
    tifffile.imwrite("a.tif", values)
    with pytest.raises(SRDataError, match=rf"a\.tif: .*{message}"):
        read("a.tif", white_level=white_level)


def test_a_white_level_scales_deep_data_alike_and_leaves_eight_bits_alone():
    for dtype in ("i2", "u2", "u4", "f4"):
        tifffile.imwrite("a.tif", np.array([[0, 200, 400]], dtype))
        close(read("a.tif", white_level=1000), [[0, 51, 102]])
    Image.fromarray(RGB).save("a.png")
    close(read("a.png", white_level=1000), RGB)


def test_one_deep_source_makes_the_file_deep():
    Image.fromarray(RGB[..., 0]).save("a.png")
    Image.fromarray(DEEP[..., 0]).save("b.png")
    assert srdata.prepare(["a.png", "b.png"], "out.h5", patch_size=24).dtype == "uint16"
    (_, shallow), (_, deep) = srdata.H5PatchDataset("out.h5")
    close(shallow[0] * 255, RGB[:, :24, 0], 1e-4)
    close(deep[0] * 65535, DEEP[:, :24, 0], 0.02)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF"])
def test_a_truncated_file_is_refused_even_if_the_program_allows_them(kind, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    whole = io.BytesIO()
    Image.fromarray(photo(90, 90)).save(whole, kind)
    Path("a.img").write_bytes(whole.getvalue()[: whole.tell() * 3 // 4])
    with pytest.raises(SRDataError, match=r"a\.img: .*damaged"):
        read("a.img")
    assert ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("name", ["a.pgm", "a.png", "a.tif"])
def test_twelve_bits_in_a_sixteen_bit_file_warn_in_any_format(name):
    Image.fromarray(DEEP[..., 0] >> 4).save(name)
    with pytest.warns(SRDataWarning, match="--white-level 4095"):
        srdata.prepare(name, eval=True)
    close(read(name, white_level=4095), (DEEP[..., 0] >> 4) / 4095 * 255)


def test_a_white_level_that_blackens_unit_floats_warns():
    with pytest.warns(SRDataWarning, match="nearly black"):
        srdata.prepare(AWKWARD / "images/float01.tif", white_level=255)


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        ("JPEG", lambda data: data[:4000] + bytes(4096) + data[8096:]),
        ("JPEG", lambda data: data[: len(data) // 2] + b"\xff\xd9"),
        ("WEBP", lambda data: data[: len(data) // 2].ljust(len(data), b"\0")),
    ],
)
def test_damage_that_still_decodes_draws_a_warning(kind, damage):
    whole = io.BytesIO()
    Image.fromarray(photo(300, 300)).save(whole, kind, quality=90)
    Path("a.jpg").write_bytes(whole.getvalue())
    assert not srdata.prepare("a.jpg").warnings
    Path("a.jpg").write_bytes(damage(whole.getvalue()))
    with pytest.warns(SRDataWarning, match="may be damaged"):
        srdata.prepare("a.jpg")


def notes_on(path):
    return list(Decoder().read(Source(path, path)).notes)


@pytest.mark.parametrize("layout", [{}, {"bigtiff": True}, {"byteorder": ">"}])
@pytest.mark.parametrize("values", [RGB, np.float32(RGB / 255)], ids=["pillow", "tifffile"])
@pytest.mark.parametrize("second_picture", [False, True])
def test_overviews_and_masks_are_not_frames_but_pages_are(layout, values, second_picture):
    with tifffile.TiffWriter("a.tif", **layout) as tiff:
        tiff.write(values, photometric="rgb")
        tiff.write(np.ones((24, 36), bool), photometric="mask", subfiletype=4)
        tiff.write(values[::2, ::2], photometric="rgb", subfiletype=1)
        if second_picture:
            tiff.write(values[::2, ::2], photometric="rgb", subfiletype=2)
    close(read("a.tif"), RGB)
    assert ["--all-frames" in note for note in notes_on("a.tif")] == [True] * second_picture


@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(257)])
def test_cmyk_jpeg_2000_is_ink_and_not_transparency(gain):
    inks = np.dstack([255 - RGB, np.full((24, 36), 51, np.uint8)]) * gain
    data = imagecodecs.jpeg2k_encode(inks, level=0, codecformat="jp2", mct=False)
    at = data.index(b"colr") + 4
    Path("a.jp2").write_bytes(data[:at] + b"\1\0\0\0\0\0\x0c" + data[at + 7 :])
    close(read("a.jp2"), RGB * 0.8, 0.5)

    colour = b"\3\0\0" + grey_press_profile()
    data = bytearray(data[:at] + colour + data[at + 7 :])
    for box in (at - 8, data.index(b"jp2h") - 4):
        (size,) = struct.unpack_from(">I", data, box)
        struct.pack_into(">I", data, box, size + len(colour) - 7)
    Path("b.jp2").write_bytes(data)
    with pytest.raises(SRDataError, match="CMYK profile"):
        read("b.jp2")


@pytest.mark.skipif(sys.version_info < (3, 11), reason="its imagecodecs cannot tag an AVIF")
@pytest.mark.parametrize(("curve", "name"), [(16, "PQ"), (18, "HLG"), (13, None)])
def test_hdr_is_refused_by_the_name_of_its_curve(curve, name):
    tags = {"primaries": 9, "transfer": curve}
    Path("8.avif").write_bytes(imagecodecs.avif_encode(RGB, **tags))
    Path("10.avif").write_bytes(imagecodecs.avif_encode(DEEP >> 6, bitspersample=10, **tags))
    heif = pillow_heif.from_bytes("RGB;16", (36, 24), DEEP.tobytes())
    heif.save("a.heic", color_primaries=9, transfer_characteristics=curve)
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([9, curve, 0, 1]))
    Image.fromarray(RGB).save("a.png", pnginfo=chunks)
    for path in ("8.avif", "10.avif", "a.heic", "a.png"):
        with pytest.raises(SRDataError, match=f"HDR.*{name}") if name else nullcontext():
            read(path)


@pytest.mark.parametrize("main", [0, 1])
def test_only_the_main_picture_of_a_heic_decides_whether_it_is_hdr(main):
    heif = pillow_heif.from_pillow(Image.fromarray(photo(64, 64)))
    heif.add_from_pillow(Image.fromarray(photo(64, 64, 1)))
    for image, curve in zip(heif, (16, 13), strict=True):
        image.info["nclx_profile"] = {
            "color_primaries": 1,
            "transfer_characteristics": curve,
            "matrix_coefficients": 6,
            "full_range_flag": 1,
        }
    heif.save("a.heic", primary_index=main)
    with nullcontext() if main else pytest.raises(SRDataError, match="HDR"):
        read("a.heic")


XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'


@pytest.mark.parametrize("packing", [None, "zlib"])
@pytest.mark.parametrize("values", [RGB, RGB * np.uint16(257), np.float32(RGB / 255)])
def test_a_tiff_is_turned_by_its_xmp(values, packing):
    tags = [(700, "B", len(XMP), XMP)]
    tifffile.imwrite(
        "a.tif", np.rot90(values), photometric="rgb", compression=packing, extratags=tags
    )
    close(read("a.tif"), RGB)


@pytest.mark.parametrize("name", ["a.jpg", "a.webp", "a.avif"])
def test_other_formats_are_turned_by_their_xmp(name):
    Image.fromarray(np.rot90(RGB)).save(name, xmp=XMP, quality=95)
    assert np.abs(read(name) - RGB).mean() < 4


@pytest.mark.parametrize(
    "body",
    [
        b"iTXtXML:com.adobe.xmp\0\0\0\0\0" + XMP,
        b"eXIfII*\0" + struct.pack("<IHHHIII", 8, 1, 274, 3, 1, 6, 0),
    ],
    ids=["xmp", "exif"],
)
@pytest.mark.parametrize("place", [33, -12], ids=["before the pixels", "after them"])
@pytest.mark.parametrize("upright", [RGB, photo(400, 500)], ids=["small", "large"])
def test_a_png_is_turned_wherever_its_orientation_is(body, place, upright):
    data = imagecodecs.png_encode(np.rot90(upright).copy(), level=0)
    Path("a.png").write_bytes(data[:place] + png_chunk(body) + data[place:])
    close(read("a.png"), upright)


@pytest.mark.slow
@pytest.mark.parametrize("start", [b"zTXtnote\0\0", b"iTXtnote\0\1\0\0\0", b"iCCPname\0\0"])
@pytest.mark.parametrize("place", [33, -12])
def test_a_png_may_hold_megabytes_of_metadata_up_to_a_limit(start, place):
    data = imagecodecs.png_encode(RGB)
    for name, size in (("a.png", 3 << 20), ("b.png", 65 << 20)):
        chunk = png_chunk(start + zlib.compress(b"a" * size, 1))
        Path(name).write_bytes(data[:place] + chunk + data[place:])
    close(read("a.png"), RGB)
    with pytest.raises(SRDataError, match=r"over 67\.1 MB of text or colour profile"):
        read("b.png")
    assert PngImagePlugin.MAX_TEXT_CHUNK == 1 << 20


@pytest.mark.parametrize(("scale", "dtype"), [("-1.0", "<f4"), ("1.000000", ">f4")])
@pytest.mark.parametrize(("magic", "values"), [("PF", DEEP), ("Pf", DEEP[..., 0])])
def test_pfm_is_read_from_the_bottom_row_up(magic, values, scale, dtype, no_extra):
    data = f"{magic}\n36 24\n{scale}\n".encode() + (values[::-1] / 65535).astype(dtype).tobytes()
    Path("a.pfm").write_bytes(data)
    close(read("a.pfm"), values / 257)
    Path("a.pfm").write_bytes(data[:-8])
    with pytest.raises(SRDataError, match="truncated"):
        read("a.pfm")


def saved(save):
    file = io.BytesIO()
    save(file, RGB)
    return file.getvalue()


NOT_READ = {
    "12-bit JPEG": lambda: imagecodecs.jpeg8_encode(DEEP >> 4, bitspersample=12),
    "of 6 bands": lambda: imagecodecs.jpeg2k_encode(np.dstack([DEEP, DEEP]), planar=False),
    "JPEG XL": lambda: imagecodecs.jpegxl_encode(RGB),
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "MATLAB .mat": lambda: b"MATLAB 5.0 MAT-file".ljust(200),
    "NumPy .npz": lambda: saved(np.savez),
}


@pytest.mark.parametrize("cause", NOT_READ)
def test_a_sound_file_that_is_not_read_is_not_called_damaged(cause):
    Path("a.jpg").write_bytes(NOT_READ[cause]())
    with pytest.raises(SRDataError, match=rf"a\.jpg: is .*{cause}") as caught:
        srdata.prepare("a.jpg")
    assert "damaged" not in str(caught.value)
