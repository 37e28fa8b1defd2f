"""Reading one member of a zip, through a handle of its own and in bounded memory."""

import io
import struct
import zipfile
from contextlib import ExitStack
from typing import IO, Any, cast

from srdata.images.raster import Unreadable

#: How much to ask of a member at once: zipfile's time is quadratic in this for some methods.
PIECE = 1 << 18

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_METHODS = {1: "Shrink", 6: "Implode", 9: "Deflate64", 12: "bzip2", 14: "LZMA", 93: "Zstandard"}
_METHODS |= {95: "XZ", 96: "WinZip's JPEG method", 98: "PPMd"}


class _Sipped(io.BufferedReader):
    """Gives little at a time. Except for Deflate, zipfile unpacks all that it is given at once."""

    def __init__(self, path: str, method: int) -> None:
        super().__init__(io.FileIO(path))
        self._sip = 32 if method == zipfile.ZIP_BZIP2 else 1024  # Either can unpack to 46 MB.

    def read(self, size: int | None = -1) -> bytes:
        return super().read(min(size or 0, self._sip))


def open_member(path: str, member: zipfile.ZipInfo) -> IO[bytes]:
    """``ZipFile.open`` shares one handle, whose position early Python 3.12 and 3.13 get wrong."""
    if member.flag_bits & 1:
        raise Unreadable("is encrypted. Unpack the zip with its password first.")
    method = member.compress_type
    plain = method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    with ExitStack() as on_failure:
        file: Any = io.FileIO(path) if plain else _Sipped(path, method)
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
