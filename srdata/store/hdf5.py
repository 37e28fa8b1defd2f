"""An HDF5 file opened once, as a read-only memory map.

HDF5 parses the map itself, so metadata and pixels always come from the same file even if the path
is rebuilt meanwhile, and no HDF5 file lock is ever taken.
"""

import io
import mmap
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import h5py
import numpy as np

from srdata.base.messages import lookalike_at
from srdata.base.validation import whole_number
from srdata.errors import SRDataError
from srdata.pixels.levels import Array
from srdata.store import schema

_REMEDY = "Copy it again, or rebuild it with `srdata prepare`."
_NEIGHBOURS = 2 << 20  # Reading one page can map others up to this many bytes away.


class Cursor(io.RawIOBase):
    """``seek`` and ``tell``, for the file objects that are given to h5py."""

    position = 0
    size = 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def tell(self) -> int:
        return self.position


class _MapCursor(Cursor):
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self.size = data, len(data)

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        data = self._data[self.position : self.position + len(target)]
        target[:] = data.ljust(len(target), b"\0")  # HDF5 expects zeros past the end.
        self.position += len(data)
        return len(data)


class MappedFile:
    """A file mapped into memory, read-only. ``path`` is kept as it was given, for messages."""

    def __init__(self, path: str) -> None:
        self.path = path
        if not os.path.isfile(path):
            cause = "is not a file" if os.path.exists(path) else "does not exist"
            raise SRDataError(f"{path} {cause}. Give an .h5 file; `srdata prepare` makes one.")
        try:
            self._descriptor = os.open(path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)
            self.stamp = self._stamp()
            self.size = self.stamp[0]
            if not self.size:
                raise self.damaged("it is empty")
            self._map = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
            self._bytes = np.frombuffer(self._map, np.uint8)
        except OSError as error:
            raise SRDataError(
                f"Cannot open {path}: {error.strerror}. Check its permissions and your limits."
            ) from error

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def changed(self) -> bool:
        """Whether it was written over in place. A new file renamed onto its path is no change."""
        return self._stamp() != self.stamp

    def require_same_size(self) -> None:
        """Call between reads. Reading a page that the file has lost kills the process by SIGBUS.

        The time of change is not compared, so that ``touch`` does not stop a long pass.
        """
        if self._stamp()[0] != self.size:
            raise SRDataError(
                f"{self.path} was rebuilt or changed while it was being read. Start again, and "
                "copy new data to another name."
            )

    def damaged(self, cause: str) -> SRDataError:
        return SRDataError(f"{self.path} is damaged or incomplete: {cause}. {_REMEDY}")

    def open_hdf5(self) -> Any:
        try:
            return h5py.File(_MapCursor(self._map), "r")
        except OSError as error:
            if "signature" in str(error):
                if mistaken := lookalike_at(self.path):
                    raise SRDataError(f"{self.path} {mistaken}") from error
                raise SRDataError(
                    f"{self.path} is not an HDF5 file, or was never finished. "
                    "Give a file that `srdata prepare` or a classic script wrote."
                ) from error
            raise

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Report any error that HDF5, JSON or NumPy raises in this block as a damaged file."""
        self.require_same_size()
        try:
            yield
        except SRDataError as error:
            self.require_same_size()
            if self.path in str(error):
                raise
            raise self.damaged(str(error).rstrip(".")) from error
        except Exception as error:
            self.require_same_size()
            cause = "it is truncated" if "truncated" in str(error) else repr(error)
            raise self.damaged(cause) from error

    def member(self, group: Any, key: str) -> Any:
        """Return ``group[key]``, unless its data would come from some other file."""
        node = group
        for name in key.strip("/").split("/"):
            link = node.get(name, getlink=True)
            if link is None:
                raise self.damaged(f"it has no `{key}`")
            node = node[name] if isinstance(link, h5py.HardLink) else None
            if node is None or (
                isinstance(node, h5py.Dataset) and (node.is_virtual or node.external)
            ):
                raise SRDataError(
                    f"{self.path} keeps `{key}` as a link, a virtual dataset or external storage, "
                    "which can read as zeros or from other files. Copy the data into one file."
                )
        return node

    def view(self, dataset: Any) -> Array | None:
        """Return ``dataset`` as a read-only array on the map, or None if it is not contiguous."""
        if dataset.size == 0:
            return np.empty(dataset.shape, dataset.dtype)
        if dataset.chunks:
            stored = dataset.id.get_num_chunks()
            whole = stored == np.prod(-(-np.array(dataset.shape) // dataset.chunks))
        else:
            whole = dataset.id.get_storage_size() == dataset.nbytes
        if not whole:
            raise self.damaged(f"part of `{dataset.name[1:]}` was never written")
        offset = dataset.id.get_offset()
        self._require_filters(dataset)
        # A type with a bit offset or padding has NumPy's size, but only HDF5 can read its bits.
        plain = dataset.id.get_type().equal(h5py.h5t.py_create(dataset.dtype))
        if offset is None or dataset.chunks or not plain:
            return None
        if offset + dataset.nbytes > self.size:
            raise self.damaged("it is truncated")
        return np.frombuffer(self._map, dataset.dtype, dataset.size, offset).reshape(dataset.shape)

    def _require_filters(self, dataset: Any) -> None:
        pipeline = dataset.id.get_create_plist()
        for number, _, _, name in map(pipeline.get_filter, range(pipeline.get_nfilters())):
            if not h5py.h5z.filter_avail(number):
                label = name.decode(errors="replace").partition(";")[0][:40] or "unnamed"
                raise SRDataError(
                    f"{self.path} is compressed with HDF5 filter {number} ({label}), which needs a "
                    "plugin. Run `pip install hdf5plugin`, and `import hdf5plugin` before opening "
                    "it; for a command, set HDF5_PLUGIN_PATH to `hdf5plugin.PLUGIN_PATH`."
                )

    def offset_of(self, array: Array) -> int | None:
        """Return the byte of the file at which ``array`` begins, or None if it lies elsewhere."""
        offset = array.ctypes.data - self._bytes.ctypes.data
        return offset if 0 <= offset < self.size else None

    def fetch(self, start: int, stop: int) -> None:
        """Bring these bytes into memory, reading in order. Other threads run meanwhile."""
        self.require_same_size()
        self._bytes[start : stop : mmap.PAGESIZE].max(initial=0)

    def release(self, start: int = 0, stop: int | None = None) -> None:
        """Give back the pages that were read, so that one pass over a large file stays small."""
        self.require_same_size()
        self.unmap(start - _NEIGHBOURS, self.size if stop is None else stop + _NEIGHBOURS)

    def map_in_small_pages(self) -> None:
        """Turn off huge pages, with which Linux may map 2 MB for each byte that is read."""
        if sys.platform == "linux":
            with suppress(AttributeError, OSError):  # The kernel may have no huge pages at all.
                self._map.madvise(mmap.MADV_NOHUGEPAGE)

    def unmap_around(self, start: int, stop: int) -> None:
        """Give back the neighbouring pages that the system mapped along with these bytes."""
        self.unmap(start - _NEIGHBOURS, start)
        self.unmap(stop, stop + _NEIGHBOURS)

    def unmap(self, start: int, stop: int) -> None:
        """Drop the whole pages between these bytes. They stay in the system's cache."""
        start = -(-max(0, start) // mmap.PAGESIZE) * mmap.PAGESIZE
        stop = self.size if stop >= self.size else stop // mmap.PAGESIZE * mmap.PAGESIZE
        if start < stop and sys.platform != "win32":
            self._map.madvise(mmap.MADV_DONTNEED, start, stop - start)


def text_attribute(root: Any, name: str) -> str:
    value = root.attrs.get(name, "")
    return value.decode() if isinstance(value, bytes) else str(value)


def require_known_version(file: MappedFile, version: object) -> None:
    if whole_number("its format version", version, 1) > schema.VERSION:
        raise SRDataError(
            f"{file.path} has format version {version}, newer than the {schema.VERSION} that this "
            "srdata reads. Upgrade srdata."
        )
