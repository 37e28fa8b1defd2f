import os
import re
import struct
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers import photo, put_image
from systems import NEEDS_PROC

from srdata import SRDataError
from srdata.formats.read import Decoder
from srdata.formats.source import Source, open_zip
from srdata.sources.find import find_sources

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
MEMBERS = [np.random.default_rng(seed).bytes(20_000) for seed in range(8)]


def write_zip(method=zipfile.ZIP_STORED):
    with zipfile.ZipFile("a.zip", "w", method) as archive:
        for number, contents in enumerate(MEMBERS):
            archive.writestr(f"{number}.png", contents)
    return [Source(f"{n}.png", os.path.abspath("a.zip"), n) for n in range(len(MEMBERS))]


@pytest.mark.parametrize("method", METHODS)
def test_threads_read_and_seek_without_disturbing_each_other(method):
    def read(source):
        with source.open() as file:
            file.seek(15_000)
            late = file.read(100)
            file.seek(7)
            return late, file.read(100), source.read()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(read, write_zip(method) * 3))
    assert results == [(data[15_000:15_100], data[7:107], data) for data in MEMBERS] * 3


@NEEDS_PROC
def test_each_open_member_has_its_own_handle_and_none_is_left():
    def handles():
        return sum(link.resolve().name == "a.zip" for link in Path("/proc/self/fd").iterdir())

    first, second, *_ = write_zip()
    with first.open(), second.open():
        assert handles() == 2
    assert handles() == 0


def test_a_zip_that_is_written_over_at_the_same_size_is_read_again():
    for second, name in enumerate(("one.png", "two.png")):
        with zipfile.ZipFile("a.zip", "w") as archive:
            archive.writestr(name, b"")
        os.utime("a.zip", (second, second))
        assert open_zip("a.zip").namelist() == [name]


def test_the_directory_is_read_once(monkeypatch):
    sources, opened, real = write_zip(), [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda path: opened.append(path) or real(path))
    sources[0].read()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(Source.read, sources)) == MEMBERS
    assert len(opened) == 1


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        (10, 9, "is packed with Deflate64.*Unpack"),
        (10, 98, "is packed with PPMd"),
        (10, 77, "is packed with zip method 77"),
        (8, 1, "is encrypted"),
        (16, 0, "is damaged.*CRC"),
        (42, 5, "is damaged.*header"),
    ],
)
def test_a_member_that_cannot_be_unpacked_gets_its_true_cause(field, value, cause):
    source = write_zip()[0]
    data = bytearray(Path("a.zip").read_bytes())
    struct.pack_into("<H", data, re.search(b"PK\1\2", data).start() + field, value)
    Path("a.zip").write_bytes(data)
    with pytest.raises(SRDataError, match=cause):
        Decoder().read(source)


@pytest.mark.parametrize("flagged", [True, False], ids=["flagged", "as Info-ZIP and macOS write"])
def test_utf8_names_are_those_of_the_folder_in_its_order(flagged):
    with zipfile.ZipFile("a.zip", "w") as archive:
        for name in ("照片.png", "Ж.png", "é.png", "z.png"):
            put_image(f"set/{name}", photo(40, 40, ord(name[0]) % 7))
            archive.write(f"set/{name}", name)
    if not flagged:
        data = bytearray(Path("a.zip").read_bytes())
        for signature, flags in ((b"PK\1\2", 8), (b"PK\3\4", 6)):
            for header in re.finditer(signature, bytes(data)):
                struct.pack_into("<H", data, header.start() + flags, 0)
        Path("a.zip").write_bytes(data)
    zipped, plain = (
        [(s.name, s.read()) for s in find_sources(p).sources] for p in ("a.zip", "set")
    )
    assert zipped == plain
