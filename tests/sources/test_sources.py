import json
import os
import shutil
import struct
import zipfile
import zlib
from pathlib import Path

import pytest
from helpers import DATA, cli, photo, write_images
from PIL import Image
from systems import NEEDS_ANY_NAME, NEEDS_PIPES, NEEDS_SYMLINKS

import srdata
from srdata import SRDataError, SRDataWarning
from srdata.sources.find import find_sources


def names(*paths):
    return [source.name for source in find_sources(paths).sources]


def put(path, kind="PNG"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(photo(40, 40, len(str(path)))).save(path, kind)


def test_odd_names_are_found_in_code_point_order_and_the_rest_is_counted():
    odd = ["B.JPG", "a [1] b.png", "no_ending", "sub/z.dat", "照片.png"]
    for name in reversed(odd):
        put(f"in [x]/{name}")
    for name in (".hidden.png", "__MACOSX/._B.JPG", ".git/x.png"):
        put(f"in [x]/{name}")
    Path("in [x]/Thumbs.db").write_bytes(b"\xd0\xcf\x11\xe0")
    Path("in [x]/notes.txt").write_text("BMW and P1 cars")
    put("beside.png")
    assert names("in [x]") == sorted(odd)
    first = srdata.prepare("in [x]", "in [x]/out.h5")
    assert (first.sources, first.passed_over) == (5, 5)
    assert srdata.prepare("in [x]", "in [x]/out.h5").content_id == first.content_id


@NEEDS_SYMLINKS
@NEEDS_PIPES
def test_pipes_and_loops_of_links_are_passed_over():
    put("in/sub/a.png"), put("beside.png")
    os.mkfifo("in/pipe.png")
    os.symlink("..", "in/sub/loop")
    os.symlink("../..", "in/sub/outwards")
    os.symlink("self", "in/self")
    assert names("in") == ["sub/a.png"]
    assert srdata.prepare("in").passed_over == 2


@NEEDS_ANY_NAME
def test_a_name_that_is_not_unicode_is_found_in_its_order():
    odd = ["照片.png", os.fsdecode(b"\xff.png")]
    for name in odd:
        put(f"in/{name}")
    assert names("in") == odd
    assert srdata.prepare("in").sources == 2


@NEEDS_ANY_NAME
def test_a_name_that_is_not_unicode_can_be_printed():
    os.mkdir("in")
    Path(os.fsdecode(b"in/caf\xe9.png")).touch()
    result = cli("prepare", "--images-dir", "in")
    assert result.exit_code == 1
    assert "caf\\udce9.png: the file is empty" in result.stderr


def test_a_zip_gives_what_its_folder_gives(images):
    with zipfile.ZipFile("set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(images.iterdir(), reverse=True):
            archive.write(path, f"set/{path.name}")
            archive.writestr(f"__MACOSX/set/._{path.name}", b"fork")
        archive.writestr("set/README", "text")
    built = srdata.prepare("set.zip")
    assert (built.path, built.passed_over) == ("set_srcnn_x3.h5", 5)
    assert built.content_id == srdata.prepare(images).content_id
    Path("cut.zip").write_bytes(Path("set.zip").read_bytes()[:-200])
    with pytest.raises(SRDataError, match=r"cut\.zip is not a readable zip"):
        srdata.prepare("cut.zip")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_lists_are_read_as_people_save_them(encoding, newline):
    files = ["d/café.png", "d/b c.png", "d/a.png", "d/x,.png"]
    for name in files:
        put(f"set/{name}")
    lines = [
        "d/café.png",
        "",
        ' "d/b c.png" ',
        "# a note",
        "d\\a.png,",
        f"'{os.getcwd()}/set/d/x,.png'",
    ]
    Path("set/list.txt").write_bytes(newline.join(lines).encode(encoding))
    paths = [source.path for source in find_sources("set/list.txt").sources]
    assert paths == [os.path.realpath(f"set/{name}") for name in files]


@pytest.mark.parametrize(
    ("encoding", "listed"),
    [
        ("cp1252", ["café.png"]),
        ("cp1252", ["Müller.png", "Straße.png", "été/à.png"]),
        ("gb18030", ["照片.png", "图像.png", "训练/0001.png"]),
    ],
)
def test_a_list_that_is_not_unicode_is_refused_for_its_encoding(encoding, listed):
    for name in listed:
        put(name)
    Path("list.txt").write_bytes("\r\n".join(listed).encode(encoding))
    with pytest.raises(SRDataError, match=r"list\.txt.*encoding is not UTF-8\. Save it as UTF-8"):
        names("list.txt")


@pytest.mark.parametrize("start", [b"data/\0\0\0", b"\0\0\0\x18ftyp", b"7\0\0\xdc"])
def test_a_binary_file_is_not_taken_for_a_list(start):
    Path("set.bin").write_bytes(start + bytes(range(256)))
    with pytest.raises(SRDataError, match="not a folder, a zip, a tar, an image or a text list"):
        names("set.bin")


def test_several_paths_join_and_a_repeat_counts_once():
    put("a/x.png"), put("b/x.png"), put("single.png")
    assert names("b", "a", "single.png") == ["b/x.png", "a/x.png", "single.png"]
    with pytest.warns(SRDataWarning, match="more than once"):
        assert srdata.prepare(["a", "a/x.png"]).sources == 1


def test_camera_raw_is_passed_over_with_a_warning_not_read_as_its_thumbnail():
    put("in/a.png"), put("in/a.NEF", "TIFF")
    with pytest.warns(SRDataWarning, match=r"a\.NEF.*does not read"):
        assert srdata.prepare("in").sources == 1


@pytest.mark.parametrize("link", [False, pytest.param(True, marks=NEEDS_SYMLINKS)])
def test_every_bad_file_is_named_at_once_or_recorded_with_skip_bad(link):
    write_images("in", [(40, 40), (10, 10)])
    bad = ["float255.tif", "html.jpg", "trunc.jpg", "zero.png"]
    for name in bad:
        shutil.copy(DATA / "awkward/images" / name, "in")
    if link:
        os.symlink("gone", "in/link.png")
        bad.insert(2, "link.png")
    stopped = cli("prepare", "--images-dir", "in", "-o", "out.h5")
    assert stopped.exit_code == 1
    assert all(f"\n  {name}: " in stopped.stderr for name in bad)
    assert os.listdir() == ["in"]
    built = cli("prepare", "--images-dir", "in", "-o", "out.h5", "--skip-bad")
    assert "1 image smaller than a patch: img01.png" in built.stdout
    facts = json.loads(cli("info", "out.h5", "--json").stdout)
    assert [item["name"] for item in facts["skipped"]] == bad
    assert facts["pairs"] == 1
    assert srdata.verify("out.h5").ok


def test_a_missing_entry_of_a_list_is_a_bad_file():
    put("a.png")
    Path("list.txt").write_text("a.png\ngone\n")
    with pytest.raises(SRDataError, match="gone: cannot be opened"):
        srdata.prepare("list.txt")


def test_the_pixel_limit_refuses_from_the_header_even_in_a_zip(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1234)  # The calling program's own limit.

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 8, 0, 0, 0, 0))
    with zipfile.ZipFile("bomb.zip", "w") as archive:
        archive.writestr("huge.png", b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(SRDataError, match=r"huge\.png: 20000x20000.*250,000,000.*--max-pixels"):
        srdata.prepare("bomb.zip")
    foreseen = srdata.prepare("bomb.zip", max_pixels=4 * 10**8, dry_run=True)
    assert foreseen.pairs == ((19_998 - 33) // 14 + 1) ** 2
    assert Image.MAX_IMAGE_PIXELS == 1234
