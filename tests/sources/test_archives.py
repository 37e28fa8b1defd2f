import gzip
import io
import os
import re
import struct
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lmdb
import numpy as np
import pytest
from helpers import photo, put_image
from systems import NEEDS_PROC

import srdata
from srdata import SRDataError
from srdata.formats import archives
from srdata.formats.read import Decoder
from srdata.formats.source import Source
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
        assert archives.open_archive("a.zip").names == {name}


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


def photos(folder="BM3D", shrink=1):
    for seed, name in enumerate(["b.png", "a.v2.png", "c d.png"]):
        put_image(f"{folder}/{name}", photo(60 + 6 * seed, 72)[::shrink, ::shrink])
    return Path(folder)


def packed(folder, ending):
    path, files = f"{folder}{ending}", sorted(folder.rglob("*.png"))
    if ending != ".lmdb":
        with tarfile.open(path, "w:gz" if ending.endswith("gz") else "w") as tar:
            tar.add(folder)
        return path
    names = [file.relative_to(folder).as_posix() for file in files]
    with lmdb.open(path) as set_, set_.begin(write=True) as transaction:
        transaction.put(b"length", b"3")
        for name, file in zip(names, files, strict=True):
            transaction.put(name[:-4].encode(), file.read_bytes())
    Path(path, "meta_info.txt").write_text("".join(f"{name} (60,72,3) 1\n" for name in names))
    return path


@pytest.mark.parametrize("ending", [".tar", ".tar.gz", ".tgz", ".lmdb"])
def test_a_tar_or_an_lmdb_set_works_as_its_folder_does(ending):
    folder = photos()
    path = packed(folder, ending)
    built = srdata.prepare(path, scale=2)
    assert built.path == "BM3D_srcnn_x2.h5"
    assert built.content_id == srdata.prepare(folder, "f.h5", scale=2).content_id
    ours, theirs = srdata.evaluate([path, folder], scale=2)
    assert ours.psnr == theirs.psnr
    assert len(srdata.upscale(path, "large", model="bicubic", scale=2).outputs) == 3


def test_two_lmdb_sets_are_paired_and_need_neither_a_list_nor_a_lock():
    high = packed(photos(), ".lmdb")
    srdata.export(srdata.prepare(high, scale=2, preset="edsr", eval=True).path, "out", to="images")
    low = packed(Path("out/LR"), ".lmdb")
    os.remove(f"{high}/lock.mdb")
    assert srdata.prepare(high, "p.h5", lr_dir=low, scale=2, eval=True).pairs == 3
    os.remove(f"{low}/meta_info.txt")
    assert len(find_sources(low).sources) == 3 and not os.path.exists(f"{high}/lock.mdb")


def test_a_gzipped_tar_is_read_from_the_nearest_bookmark(monkeypatch):
    monkeypatch.setattr(archives, "PIECE", 4096)
    monkeypatch.setattr(archives, "_MOST_BOOKMARKS", 8)
    with tarfile.open("a.tar", "w") as tar:
        for number, contents in enumerate(MEMBERS):
            entry = tarfile.TarInfo(f"./{number}.png")
            entry.size = len(contents)
            tar.addfile(entry, io.BytesIO(contents))
        link = tarfile.TarInfo("8.png")
        link.type, link.linkname = tarfile.LNKTYPE, "./0.png"
        tar.addfile(link)
    whole = Path("a.tar").read_bytes()
    Path("a.tgz").write_bytes(gzip.compress(whole[:50_000]) + gzip.compress(whole[50_000:]))
    sources = find_sources("a.tgz").sources
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(Source.read, sources[::-1])) == [MEMBERS[0], *MEMBERS[::-1]]
    unpacked, real = [], archives._Gunzipped._unpack
    monkeypatch.setattr(
        archives._Gunzipped, "_unpack", lambda *a: unpacked.append(real(*a)) or unpacked[-1]
    )
    assert sources[7].read() == MEMBERS[7] and sum(map(len, unpacked)) < len(whole) / 3


@pytest.mark.parametrize("ending", [".tar", ".tar.gz", ".lmdb"])
def test_an_archive_that_is_cut_short_is_refused_wherever_the_cut_is(ending):
    path = packed(photos(), ending)
    file = Path(path, "data.mdb") if ending == ".lmdb" else Path(path)
    whole = file.read_bytes()
    for size in range(512, len(whole.rstrip(b"\0")), 512):
        file.write_bytes(whole[:size])
        with pytest.raises(SRDataError, match=r"not a readable .* get it again"):
            find_sources(path)


def test_what_cannot_be_read_in_place_is_refused_with_the_way_out(monkeypatch):
    with tarfile.open("a.tar.xz", "w:xz") as tar:
        tar.add(folder := photos())
    with pytest.raises(SRDataError, match=r"packed with xz.* to a \.tar"):
        find_sources("a.tar.xz")
    huge = tarfile.TarInfo("a.png")
    huge.size = 10**12
    Path("bomb.tgz").write_bytes(gzip.compress(huge.tobuf() + bytes(10**5)))
    with pytest.raises(SRDataError, match=r"unpacks to over 1\.1 GB"):
        find_sources("bomb.tgz")
    path = packed(folder, ".lmdb")
    monkeypatch.setitem(sys.modules, "lmdb", None)
    with pytest.raises(SRDataError, match="`lmdb` extra"):
        find_sources(path)
