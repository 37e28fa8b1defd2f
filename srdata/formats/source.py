"""A source: one image file, on disk or in an archive, or one frame of it."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import IO, NamedTuple

from srdata.formats.archives import PIECE, open_archive

_FRAME = re.compile(r"\[(\d+)\](?=\.[^/\[]*\Z)")
_FRAME_IN_TEXT = re.compile(r"\[\d+\](?=\.\w)")


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int


@dataclass(frozen=True, slots=True)
class Source:
    """Reports and files call it ``name``. ``member`` is its place in the archive ``path``.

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
        return open_archive(self.path).members[self.member].open()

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
        return open_archive(self.path).members[self.member].size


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
