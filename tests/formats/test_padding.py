import hashlib
import io
import os
import struct
import tracemalloc
import zipfile
from contextlib import contextmanager
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import photo
from PIL import Image

from srdata import SRDataError
from srdata.formats import limits
from srdata.formats.read import Decoder
from srdata.formats.source import Source

RGB = photo(48, 48)
PADDING = 40 << 20


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    """Lets megabytes of padding stand for gigabytes."""
    monkeypatch.setattr(limits, "METADATA_BYTES", 9 << 20)
    monkeypatch.setattr(limits, "SMALL_FILE", 8 << 20)


@contextmanager
def memory_under(limit):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


def encoded(kind, **options):
    file, image = io.BytesIO(), Image.fromarray(RGB)
    if kind == "HEIC":
        pillow_heif.from_pillow(image).save(file)
    elif kind == "deep JPEG2000":
        file.write(imagecodecs.jpeg2k_encode(RGB * np.uint16(257)))
    elif kind == "float TIFF":
        tifffile.imwrite(file, np.float32(RGB / 255), photometric="rgb")
    elif kind == "LZW TIFF":
        image.save(file, "TIFF", compression="tiff_lzw")
    else:
        image.save(file, kind, **options)
    return file.getvalue()


def stored(data, method=None):
    if method is None:
        Path("a.img").write_bytes(data)
        return Source("a.img", "a.img")
    with zipfile.ZipFile("a.zip", "w", method, compresslevel=1) as archive:
        archive.writestr("a.img", data)
    return Source("a.img", os.path.abspath("a.zip"), 0)


KINDS = ["PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "QOI", "HEIC"]
KINDS += ["TGA", "deep JPEG2000", "float TIFF", "LZW TIFF"]
CASES = [(kind, method) for kind in KINDS for method in (None, zipfile.ZIP_DEFLATED)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "method"), [*CASES, ("PNG", zipfile.ZIP_BZIP2), ("PNG", zipfile.ZIP_LZMA)]
)
def test_padding_after_the_picture_is_hashed_but_not_held(kind, method):
    decoder, data = Decoder(), encoded(kind)
    expected = decoder.read(stored(data)).pixels
    data += bytes(PADDING)
    source = stored(data, method)
    with memory_under(PADDING):
        assert decoder.header(source).width == 48
        digest, source = decoder.hashed(source)
        assert np.array_equal(decoder.read(source).pixels, expected)
    assert digest == hashlib.sha256(data).hexdigest()


def padded_inside(kind):
    if kind == "JPEG segments":
        data = encoded("JPEG")
        return data[:2] + (b"\xff\xe5\xff\xff" + bytes(65533)) * (PADDING >> 16) + data[2:]
    if kind == "JPEG gap":
        data = encoded("JPEG")
        return data[:20] + bytes(PADDING) + data[20:]
    if kind == "AVIF":
        return encoded("AVIF", xmp=bytes(PADDING))
    data, place = encoded("PNG"), 33 if kind == "PNG before" else -12
    return data[:place] + struct.pack(">I4s", PADDING, b"prVt") + bytes(PADDING + 4) + data[place:]


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("kind", ["PNG before", "PNG after", "JPEG segments", "JPEG gap", "AVIF"])
def test_padding_that_the_decoder_would_hold_is_refused(kind, method):
    source = stored(padded_inside(kind), method)
    with memory_under(PADDING), pytest.raises(SRDataError, match="too large for its picture"):
        Decoder().read(source)


def test_a_member_that_understates_its_size_is_not_unpacked():
    data = encoded("PNG")
    source = stored(data + bytes(PADDING), zipfile.ZIP_DEFLATED)
    archive = bytearray(Path("a.zip").read_bytes())
    struct.pack_into("<I", archive, archive.rindex(b"PK\1\2") + 24, len(data))
    Path("a.zip").write_bytes(archive)
    with memory_under(PADDING // 4), pytest.raises(SRDataError, match="CRC"):
        Decoder().read(source)


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, zipfile.ZIP_STORED])
@pytest.mark.parametrize("kind", ["TIFF", "packed TIFF", "PNG"])
def test_long_stacks_and_animations_give_their_first_frame(kind, method):
    frames = np.random.default_rng(0).integers(0, 256, (230, 128, 128, 3), np.uint8)
    file = io.BytesIO()
    if "TIFF" in kind:
        tifffile.imwrite(file, frames, compression="packbits" if "packed" in kind else None)
    else:
        first, *rest = map(Image.fromarray, frames)
        quickly = {"compress_level": 0}
        first.save(file, kind, save_all=True, append_images=rest, **quickly)
    assert file.tell() > limits.budget(128 * 128)
    source = stored(file.getvalue(), method)
    for picture in (Decoder().read(source), Decoder().read_as_classic(source)):
        assert np.array_equal(picture.pixels, frames[0])
        assert [note.split(".")[0] for note in picture.notes] == [
            "holds several frames; only the first is used"
        ]


def test_a_tiff_with_large_layers_in_a_tag_is_read():
    tifffile.imwrite("a.tif", RGB, extratags=[(37724, 7, PADDING, bytes(PADDING))])
    with memory_under(PADDING):
        assert np.array_equal(Decoder().read(Source("a.tif", "a.tif")).pixels, RGB)


@pytest.mark.parametrize("values", [RGB, np.float32(RGB / 255)])
def test_tiles_far_larger_than_the_picture_are_refused(values):
    tifffile.imwrite("a.tif", values, photometric="rgb", tile=(2048, 2048), compression="zlib")
    with pytest.raises(SRDataError, match="tiles unpack to"):
        Decoder().header(Source("a.tif", "a.tif"))
