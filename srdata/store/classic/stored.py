"""One array of a classic file."""

import os
import weakref
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np

from srdata.errors import SRDataError
from srdata.pixels.levels import Array
from srdata.store.mapped import MappedFile

_SAMPLED_BYTES = 32 << 20


class StoredArray:
    """One dataset: a view of the map if it is contiguous, and otherwise read through HDF5."""

    def __init__(self, file: MappedFile, dataset: Any) -> None:
        if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "uif":
            raise SRDataError(
                f"{file.path} has no array of numbers at `{dataset.name[1:]}`. "
                "Name the input and the label with keys= or --keys."
            )
        self.shape, self.dtype, self.nbytes = tuple(dataset.shape), dataset.dtype, dataset.nbytes
        self._file, self._name, self._array = file, dataset.name, file.view(dataset)
        #: Where it begins in the file, if it is contiguous.
        self.offset = None if self._array is None else file.offset_of(self._array)
        self._handles: dict[int, Any] = {}

    def read(self) -> Array:
        """Return the whole array. One that is chunked is unpacked, and not kept."""
        if self._array is not None:
            return self._array
        with self._file.parsing(), self._file.open_hdf5() as root:
            return np.asarray(root[self._name][()])

    def hold(self) -> None:
        """Keep the array unpacked in memory."""
        self._array = self.read()

    def __getitem__(self, indices: Array) -> Array:
        if self._array is not None:
            return np.asarray(self._array[indices])
        with self._file.parsing():
            if os.getpid() not in self._handles:  # A handle does not survive a fork.
                root = self._file.open_hdf5()
                weakref.finalize(self, root.close)
                self._handles[os.getpid()] = root[self._name]
            dataset = self._handles[os.getpid()]
            if len(indices) and (np.diff(indices) == 1).all():
                return np.asarray(dataset[indices[0] : indices[-1] + 1])
            return np.stack([dataset[index] for index in indices.tolist()])

    def sample(self) -> Iterator[Array]:
        """Yield everything, or for a large array 32 stretches spread through it."""
        total = self.shape[0]
        stretch = max(1, _SAMPLED_BYTES // 32 * total // self.nbytes)
        for start in range(0, total, max(stretch, total // 32)):
            yield self[np.arange(start, min(total, start + stretch))]
            self._file.release()
