"""A source: one image file, on disk or in a zip, or one frame of it."""

import io
import os
import re
import struct
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import IO, Any, NamedTuple, cast

from srdata.formats.image_file import Unreadable

#: How much to ask of a member at once: zipfile's time is quadratic in this for some methods.
PIECE = 1 << 18

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_METHODS = {1: "Shrink", 6: "Implode", 9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard"}
_METHODS |= {95: "XZ", 96: "WinZip's JPEG method", 98: "PPMd"}

_FRAME = re.compile(r"\[(\d+)\](?=\.[^/\[]*\Z)")
_FRAME_IN_TEXT = re.compile(r"\[\d+\](?=\.\w)")


class _SmallReads(io.BufferedReader):
    """Gives little at a time. Except for Deflate, zipfile unpacks all that it is given at once."""

    def __init__(self, path: str, method: int) -> None:
        super().__init__(io.FileIO(path))
        self._most = 32 if method == zipfile.ZIP_BZIP2 else 1024  # Either can unpack to 46 MB.

    def read(self, size: int | None = -1) -> bytes:
        return super().read(min(size or 0, self._most))


def open_member(path: str, member: zipfile.ZipInfo) -> IO[bytes]:
    """``ZipFile.open`` shares one handle, whose position early Python 3.12 and 3.13 get wrong."""
    if member.flag_bits & 1:
        raise Unreadable("is encrypted. Unpack the zip with its password first.")
    method = member.compress_type
    plain = method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    with ExitStack() as on_failure:
        file: Any = io.FileIO(path) if plain else _SmallReads(path, method)
        on_failure.callback(file.close)
        file.seek(member.header_offset)
        signature, name_size, extra_size = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        if signature != b"PK\3\4":
            raise zipfile.BadZipFile("its header in the zip is missing")
        file.seek(name_size + extra_size, io.SEEK_CUR)
        try:
            stream = zipfile.ZipExtFile(file, "r", member, close_fileobj=True)
        except RuntimeError as error:  # An unknown method, or one that Python was built without.
            raise Unreadable(
                f"is packed with {_METHODS.get(method, f'zip method {method}')}, which this Python "
                "cannot unpack. Unpack the zip with 7-Zip or a like tool, and give the folder."
            ) from error
        stream.MAX_SEEK_READ = PIECE
        on_failure.pop_all()
    return cast(IO[bytes], stream)


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int


@dataclass(frozen=True, slots=True)
class Source:
    """``name`` is what reports and files call it; ``member`` is its place in the zip ``path``.

    ``frame`` is its place in the file, if that is a stack whose frames are each a source.
    """

    name: str
    path: str
    member: int | None = None
    frame: int | None = None
    window: Window | None = None  #: The part of it to use, if that is not all.
    #: The file's bytes, if they are in memory already.
    contents: bytes | None = field(default=None, compare=False, repr=False)

    @property
    def on_disk(self) -> bool:
        """Whether it is read straight from ``path``."""
        return self.member is None and self.contents is None

    def open(self) -> IO[bytes]:
        if self.contents is not None:
            return io.BytesIO(self.contents)
        if self.member is None:
            return open(self.path, "rb")
        return open_member(self.path, open_zip(self.path).infolist()[self.member])

    def pieces(self) -> Iterator[bytes]:
        with self.open() as file:
            while piece := file.read(PIECE):
                yield piece

    def read(self) -> bytes:
        if self.contents is not None:
            return self.contents
        if self.member is not None:  # One whole read unpacks up to 1 GB past the stated size.
            return b"".join(self.pieces())
        with self.open() as file:
            return file.read()

    def size(self) -> int:
        if self.contents is not None:
            return len(self.contents)
        if self.member is None:
            return os.path.getsize(self.path)
        return open_zip(self.path).infolist()[self.member].file_size


def open_zip(path: str) -> zipfile.ZipFile:
    """Return the zip's directory, read once. It is closed: ``Source.open`` reads the members."""
    status = os.stat(path)
    changed = status.st_ctime_ns, status.st_mtime_ns  # On Windows, the first is its creation.
    return _open_zip(path, (status.st_ino, status.st_size, *changed))


@lru_cache(maxsize=4)
def _open_zip(path: str, version: tuple[int, ...]) -> zipfile.ZipFile:
    with zipfile.ZipFile(path) as archive:
        return archive


def split_name(name: str) -> tuple[str, str]:
    """Return the stem and the suffix, of which ".nii.gz" is one."""
    return (name[:-7], name[-7:]) if name.lower().endswith(".nii.gz") else os.path.splitext(name)


def file_and_frame(name: str) -> tuple[str, int | None]:
    """Return the name of a frame's file and its place there. Any other name has no place."""
    found = _FRAME.search(name)
    return (_FRAME.sub("", name), int(found[1])) if found else (name, None)


def once_for_each_file(lines: Iterable[str]) -> list[str]:
    """Merge the lines that differ only in the numbers of the frames that they name."""
    alike = defaultdict(list)
    for line in lines:
        alike[_FRAME_IN_TEXT.sub("", line)].append(line)
    return [merged if len(each) > 1 else each[0] for merged, each in alike.items()]


def frames_of(source: Source, count: int) -> list[Source]:
    """Name the frames of a.tif as a[0].tif, a[1].tif and so on. A single one keeps its name."""
    if count == 1:
        return [source]
    stem, suffix = split_name(source.name)
    return [replace(source, name=f"{stem}[{frame}]{suffix}", frame=frame) for frame in range(count)]
