import gc
import io
import struct
import weakref
import zlib

import numpy as np
import pytest
from helpers import photo
from PIL import Image, PngImagePlugin

from srdata.formats.read import BadSource, Decoder
from srdata.formats.source import Source
from srdata.formats.unlocked import decode_unlocked, decodes_unlocked

NOISE = np.random.default_rng(0).integers(0, 256, (600, 700, 3), np.uint8)  # Over one block.


def chunk(kind, data=b""):
    body = kind + data
    return struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))


def png_of(pixels, chunk_size, between=b"", after=b""):
    height, width, _ = pixels.shape
    stream = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels), 1)
    parts = (stream[start : start + chunk_size] for start in range(0, len(stream), chunk_size))
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    body = b"".join(chunk(b"IDAT", part) + between for part in parts)
    return b"\x89PNG\r\n\x1a\n" + head + body + after + chunk(b"IEND")


def decoded(contents):
    return Decoder().read(Source("a.png", "a.png"), contents).pixels


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("PNG", "L"), ("PNG", "RGB"), ("PNG", "RGBA"), ("JPEG", "L"), ("JPEG", "RGB")],
)
def test_the_samples_are_pillows_own(kind, mode):
    file = io.BytesIO()
    Image.fromarray(photo(37, 53)).convert(mode).save(file, kind)
    expected = np.atleast_3d(Image.open(file))
    image = Image.open(file)
    assert decodes_unlocked(image)
    np.testing.assert_array_equal(decode_unlocked(image), expected)


@pytest.mark.parametrize("between", [b"", chunk(b"IDAT")], ids=["full", "some empty"])
@pytest.mark.parametrize("chunk_size", [1000, 8192, 1 << 20, 1 << 22])
def test_chunks_of_any_size_give_the_pixels_and_the_exif_after_them(chunk_size, between):
    exif = Image.Exif()
    exif[0x0112] = 3  # Upside down.
    contents = png_of(NOISE, chunk_size, between, after=chunk(b"eXIf", exif.tobytes()[6:]))
    np.testing.assert_array_equal(decoded(contents), NOISE[::-1, ::-1])


def test_small_chunks_reach_the_decoder_in_large_blocks(monkeypatch):
    blocks, make_decoder = [], Image._getdecoder

    class Counting:
        def __init__(self, *arguments):
            self.decoder = make_decoder(*arguments)

        def __getattr__(self, name):
            return getattr(self.decoder, name)

        def decode(self, block):
            blocks.append(len(block))
            return self.decoder.decode(block)

    monkeypatch.setattr(Image, "_getdecoder", Counting)
    decoded(png_of(NOISE, 8192))
    assert len(blocks) == 2


@pytest.mark.parametrize("past_a_chunk", [-100, -4, 0, 3, 8, 100])
def test_a_file_that_ends_early_is_refused(past_a_chunk):
    end = 8 + 25 + 5 * (8192 + 12) + past_a_chunk
    with pytest.raises(BadSource, match="damaged or truncated"):
        decoded(png_of(NOISE, 8192)[:end])


def test_the_image_is_freed_without_the_garbage_collector():
    image = PngImagePlugin.PngImageFile(io.BytesIO(png_of(NOISE, 8192)))
    alive = weakref.ref(image)
    gc.disable()
    try:
        decode_unlocked(image)
        del image
        assert alive() is None
    finally:
        gc.enable()
