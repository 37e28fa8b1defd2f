"""Files that hold many images: zips, tars and LMDB sets. Each is read in place, in any order."""

import bisect
import io
import os
import posixpath
import re
import struct
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from srdata.base.extras import import_extra
from srdata.base.messages import format_bytes
from srdata.errors import SRDataError, Unreadable

#: How much to ask of a member at once: zipfile's time is quadratic in this for some methods.
PIECE = 1 << 18

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_METHODS = {1: "Shrink", 6: "Implode", 9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard"}
_METHODS |= {95: "XZ", 96: "WinZip's JPEG method", 98: "PPMd"}

#: The file that holds an LMDB folder's data.
LMDB_FILE = "data.mdb"
_LMDB_LINE = re.compile(r"(?m)^(.+?)(\.\w+)(?: \(.*)?$")  # As in "baby.png (512,512,3) 1".
_ONE_LMDB_AT_A_TIME = threading.Lock()  # A process may not have one open twice.

_TAR_ENDING = re.compile(r"\.(tar(\.(gz|bz2|xz|zst))?|tgz|tbz2?|txz)\Z", re.IGNORECASE)
_UNSEEKABLE = {b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "Zstandard"}
_MOST_UNPACKED, _MOST_RATIO = 1 << 30, 100  # A gzipped tar may pass the first, by that ratio.
_MOST_BOOKMARKS = 2048  # Each takes about 40 kB.


class Member(NamedTuple):
    name: str  #: Its path inside, with forward slashes.
    size: int
    open: Callable[[], IO[bytes]]


class Archive:
    def __init__(self, members: list[Member]) -> None:
        self.members = members

    @cached_property
    def names(self) -> set[str]:
        return {member.name for member in self.members}


def is_archive(path: str) -> bool:
    return _kind_of(path) is not None


def without_ending(name: str) -> str:
    """Return the name of a tar, which may have two endings, or of an LMDB folder without them."""
    return _TAR_ENDING.sub("", name).removesuffix(".lmdb")


def open_archive(path: str) -> Archive:
    """Return its directory, which is read once. No file is left open."""
    status = os.stat(path)
    changed = status.st_ctime_ns, status.st_mtime_ns  # On Windows, the first is its creation.
    return _open_archive(path, (status.st_ino, status.st_size, *changed))


@lru_cache(maxsize=4)
def _open_archive(path: str, version: tuple[int, ...]) -> Archive:
    kind, members = _kind_of(path) or ("zip", _in_zip)
    try:
        return Archive(list(members(path)))
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        NotImplementedError,
        ValueError,
    ) as error:
        raise SRDataError(
            f"{path} is not a readable {kind} ({error}). If its download was cut short, "
            "get it again."
        ) from error


def _kind_of(path: str) -> tuple[str, Callable[[str], Iterator[Member]]] | None:
    with open(path, "rb") as file:
        head = file.read(262)
    if path.lower().endswith(".mdb"):
        return "LMDB set", _in_lmdb
    if head[257:] == b"ustar" or (_TAR_ENDING.search(path) and not head.startswith(b"PK\3\4")):
        return "tar", _in_tar
    return ("zip", _in_zip) if path.lower().endswith(".zip") or zipfile.is_zipfile(path) else None


def _in_zip(path: str) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    for member in members:
        name = member.filename
        # Info-ZIP and macOS write UTF-8 without setting its flag, and zipfile then assumes cp437.
        if not member.flag_bits & 0x800:
            name = member.orig_filename.encode("cp437").decode("utf-8", "surrogateescape")
        if not name.endswith(("/", "\\")):
            opener = partial(_open_zipped, path, member)
            yield Member(name.replace("\\", "/"), member.file_size, opener)


class _SmallReads(io.BufferedReader):
    """Gives little at a time. Except for Deflate, zipfile unpacks all that it is given at once."""

    def __init__(self, path: str, method: int) -> None:
        super().__init__(io.FileIO(path))
        self._most = 32 if method == zipfile.ZIP_BZIP2 else 1024  # Either can unpack to 46 MB.

    def read(self, size: int | None = -1) -> bytes:
        return super().read(min(size or 0, self._most))


def _open_zipped(path: str, member: zipfile.ZipInfo) -> IO[bytes]:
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


def _in_tar(path: str) -> Iterator[Member]:
    with open(path, "rb") as raw:
        head = raw.read(262)
    for start, method in _UNSEEKABLE.items():
        if head.startswith(start) and head[257:] != b"ustar":
            raise SRDataError(
                f"{path} is packed with {method}, which can only be read from its start. Unpack "
                "it to a .tar or a folder, and give that."
            )
    whole: Callable[[], io.RawIOBase] = partial(io.FileIO, path)
    if head.startswith(b"\x1f\x8b"):
        whole = partial(_Gunzipped, path, [_Bookmark(0, 0, zlib.decompressobj(31))])
    with (
        io.BufferedReader(whole()) as file,
        tarfile.open(None, "r:", file, encoding="utf-8") as tar,
    ):
        entries = tar.getmembers()
        if entries:  # tarfile takes a damaged header, or none, for the end.
            file.seek(entries[-1].offset_data + -(-entries[-1].size // 512) * 512)
            if not entries[-1].issparse() and file.read(512) != bytes(512):
                raise tarfile.ReadError(f"it breaks off after {entries[-1].name}")
        while file.read(PIECE):  # gzip's checksum comes last.
            pass
    by_name = {posixpath.normpath(entry.name).lstrip("/"): entry for entry in entries}
    for name, entry in by_name.items():
        if entry.islnk() or entry.issym():
            folder = posixpath.dirname(name) if entry.issym() else ""
            entry = by_name.get(posixpath.normpath(posixpath.join(folder, entry.linkname)), entry)
        if entry.isfile() or entry.islnk() or entry.issym():
            yield Member(name, entry.size, partial(_open_tarred, whole, entry))


def _open_tarred(whole: Callable[[], io.RawIOBase], entry: tarfile.TarInfo) -> IO[bytes]:
    if entry.issparse() or not entry.isfile():
        raise Unreadable("is a sparse file, or a link that leads out of the tar. Unpack the tar.")
    return io.BufferedReader(_Stretch(whole(), entry.offset_data, entry.size))


class _Seekable(io.RawIOBase):
    """A file that seeks by remembering ``position``."""

    position = size = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position


class _Stretch(_Seekable):
    """Part of a file, which it closes."""

    def __init__(self, file: io.RawIOBase, start: int, size: int) -> None:
        self._file, self._start, self.size = file, start, size

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self.position)
        wanted = memoryview(buffer)[: max(0, self.size - self.position)]
        self.position += (count := self._file.readinto(wanted) or 0)
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


class _Bookmark(NamedTuple):
    """A place in a gzip file, before and after unpacking, and zlib's state there."""

    unpacked: int
    packed: int
    state: Any


class _Gunzipped(_Seekable):
    """The contents of a gzip file, of which ``gzip`` would unpack all again at each seek back.

    The first reader leaves ``bookmarks`` as it goes, and later ones start from the nearest.
    """

    def __init__(self, path: str, bookmarks: list[_Bookmark]) -> None:
        self._file, self._bookmarks, self._is_first = (
            io.FileIO(path),
            bookmarks,
            len(bookmarks) == 1,
        )
        self._most = max(_MOST_UNPACKED, _MOST_RATIO * os.path.getsize(path))
        self._go_to(bookmarks[0])

    def _go_to(self, mark: _Bookmark) -> None:
        self._unpacked, self._packed, self._state = mark.unpacked, mark.packed, mark.state.copy()

    def readinto(self, buffer: Any) -> int:
        if self.position > self._most:
            raise SRDataError(
                f"{self._file.name!s} unpacks to over {format_bytes(self._most)}, which is too "
                "much for its size. If you trust it, unpack it and give the folder."
            )
        marks = self._bookmarks
        nearest = marks[bisect.bisect(marks, self.position, key=lambda mark: mark.unpacked) - 1]
        if not nearest.unpacked <= self._unpacked <= self.position:
            self._go_to(nearest)
        while self._unpacked < self.position and self._unpack(self.position - self._unpacked):
            pass
        data = self._unpack(len(buffer)) if len(buffer) else b""
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def _unpack(self, most: int) -> bytes:
        """Return the next bytes, or none at the end."""
        data = b""
        while not data:
            self._file.seek(self._packed)
            packed = self._file.read(1 << 15)
            if self._state.eof:  # Another gzip stream may follow.
                if not packed.startswith(b"\x1f\x8b"):
                    return b""
                self._state = zlib.decompressobj(31)
            data = self._state.decompress(packed, min(most, PIECE))
            if not (data or packed):
                raise tarfile.ReadError("it ends too soon")
            left = self._state.unused_data if self._state.eof else self._state.unconsumed_tail
            self._packed += len(packed) - len(left)
        self._unpacked += len(data)
        if self._is_first:
            self._leave_bookmark()
        return data

    def _leave_bookmark(self) -> None:
        marks = self._bookmarks
        if self._unpacked - marks[-1].unpacked >= max(PIECE, self._unpacked // _MOST_BOOKMARKS):
            marks.append(_Bookmark(self._unpacked, self._packed, self._state.copy()))
        if len(marks) > 2 * _MOST_BOOKMARKS:
            del marks[1::2]

    def close(self) -> None:
        self._file.close()
        super().close()


def _in_lmdb(path: str) -> Iterator[Member]:
    """A key is a name without its ending, which ``meta_info.txt`` has."""
    endings = {}
    with suppress(FileNotFoundError):
        listed = Path(path).with_name("meta_info.txt").read_text("utf-8-sig", "surrogateescape")
        endings = dict(_LMDB_LINE.findall(listed))
    with _transaction(path) as transaction:
        sizes = [(bytes(key), len(value)) for key, value in transaction.cursor()]
    for key, size in sizes:
        name = key.decode("utf-8", "surrogateescape")
        yield Member(name + endings.get(name, ""), size, partial(_open_value, path, key))


def _open_value(path: str, key: bytes) -> IO[bytes]:
    with _transaction(path) as transaction:
        return io.BytesIO(transaction.get(key))


@contextmanager
def _transaction(path: str) -> Iterator[Any]:
    lmdb = import_extra("lmdb", "lmdb", "Reading an LMDB set")
    options = {"subdir": False, "readonly": True, "lock": False, "readahead": False}
    try:
        with _ONE_LMDB_AT_A_TIME, lmdb.open(path, **options) as set_:
            # Reading past the end of a mapped file would kill the process.
            if (set_.info()["last_pgno"] + 1) * set_.stat()["psize"] > os.path.getsize(path):
                raise ValueError("it ends too soon")
            with set_.begin(buffers=True) as transaction:
                yield transaction
    except lmdb.Error as error:
        raise ValueError(str(error).removeprefix(f"{path}: ")) from error
