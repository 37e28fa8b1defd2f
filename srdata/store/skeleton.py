"""Laying out an HDF5 file in memory, around arrays that plain file writes fill in.

The HDF5 library never touches the disk here. It can crash when a disk fills, and a file that it
left unfinished opens at full shape with zeros inside. A file written this way cannot be opened at
all until the last write, which is HDF5's superblock.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, BinaryIO

import h5py
import numpy as np
from h5py import h5d, h5f, h5fd, h5g, h5p, h5s, h5t
from numpy.typing import DTypeLike

from srdata.store.hdf5 import Cursor

_PAGE = 4096


class _SparseFile(Cursor):
    """A file in memory that stores only the pages which HDF5 touches."""

    def __init__(self) -> None:
        self._pages: defaultdict[int, bytearray] = defaultdict(lambda: bytearray(_PAGE))
        self.written: set[tuple[int, int]] = set()

    def _pieces(self, buffer: Any) -> Iterator[tuple[memoryview, memoryview]]:
        """Yield matching views of a page and of ``buffer``, and move the position past them."""
        rest = memoryview(buffer).cast("B")
        while rest:
            page, at = divmod(self.position, _PAGE)
            length = min(len(rest), _PAGE - at)
            yield memoryview(self._pages[page])[at : at + length], rest[:length]
            self.position += length
            rest = rest[length:]

    def readinto(self, buffer: Any) -> int:
        for ours, theirs in self._pieces(buffer):
            theirs[:] = ours
        return len(buffer)

    def write(self, buffer: Any) -> int:
        self.written.add((self.position, len(buffer)))
        for ours, theirs in self._pieces(buffer):
            ours[:] = theirs
        self.size = max(self.size, self.position)
        return len(buffer)

    def truncate(self, size: int | None = None) -> int:
        self.size = self.position if size is None else size
        return self.size


class Skeleton:
    """A file's HDF5 structure, which HDF5 1.8 reads, with checksummed headers and no times."""

    def __init__(self) -> None:
        self._sparse = _SparseFile()
        access = h5p.create(h5p.FILE_ACCESS)
        access.set_fileobj_driver(h5fd.fileobj_driver, self._sparse)
        access.set_libver_bounds(h5f.LIBVER_V18, h5f.LIBVER_V18)
        access.set_meta_block_size(_PAGE)
        access.set_alignment(1, 64)
        name = f"skeleton-{id(self)}".encode()
        creation = _timeless(h5p.FILE_CREATE)
        self._file = h5py.File(h5f.create(name, h5f.ACC_TRUNC, fcpl=creation, fapl=access))

    def __enter__(self) -> "Skeleton":
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    @property
    def size(self) -> int:
        """The whole file's length, once the ``with`` block has ended."""
        return self._sparse.size

    def set_attribute(self, name: str, value: str | int) -> None:
        # Variable-length strings would go to a heap that has no checksum.
        self._file.attrs[name] = np.bytes_(value) if isinstance(value, str) else np.int64(value)

    def add_group(self, name: str) -> None:
        h5g.create(self._file.id, name.encode(), gcpl=_timeless(h5p.GROUP_CREATE))

    def add_space(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> int:
        """Add a contiguous dataset and return the offset at which the caller must write it."""
        options = _timeless(h5p.DATASET_CREATE)
        options.set_alloc_time(h5d.ALLOC_TIME_EARLY)
        options.set_fill_time(h5d.FILL_TIME_NEVER)
        kind, space = h5t.py_create(np.dtype(dtype)), h5s.create_simple(shape)
        return int(h5d.create(self._file.id, name.encode(), kind, space, options).get_offset() or 0)

    def write_to(self, file: BinaryIO) -> None:
        """Complete ``file``, whose arrays are in place. The superblock goes last, after a sync."""
        file.truncate(self.size)
        for offset, length in sorted(self._sparse.written, reverse=True):
            if offset == 0:
                file.flush()
                os.fsync(file.fileno())
            data = bytearray(max(0, min(length, self.size - offset)))
            self._sparse.seek(offset)
            self._sparse.readinto(data)
            file.seek(offset)
            file.write(data)
        file.flush()


def _timeless(kind: Any) -> Any:
    """Return creation options that record no times, so that a rebuild gives the same bytes."""
    options = h5p.create(kind)
    options.set_obj_track_times(False)
    return options
