"""Reading pairs that are stored ready cut: the classic scripts' layout, and Caffe's."""

import json
import os
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import h5py
import numpy as np

from srdata.base.messages import count, few
from srdata.errors import SRDataError
from srdata.pixels.grid import turn_each
from srdata.pixels.levels import Array
from srdata.recipes.recipe import Recipe
from srdata.store import schema
from srdata.store.classic.detect import (
    AXES,
    as_chw,
    choose_axes,
    choose_keys,
    choose_range,
    parse_range,
)
from srdata.store.classic.writer import NOTE, add_to_checksums, format_checksum
from srdata.store.hdf5 import MappedFile, require_known_version, text_attribute
from srdata.store.reader import (
    OVERSHOOT,
    Extents,
    Jitter,
    Pair,
    Reader,
    Run,
    Shape,
    ValueRange,
    common_shape,
)

_SAMPLED_BYTES = 32 << 20
HELD_IN_MEMORY = 1 << 30


class StoredArray:
    """One HDF5 dataset: a view of the map if it is contiguous, or else read through HDF5."""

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


class ClassicReader(Reader):
    """Two arrays of patches, or two groups of whole images.

    Values that resizing left a little outside the range are served as they are, and not clipped.
    """

    def __init__(
        self,
        file: MappedFile,
        root: Any,
        keys: Sequence[str] | None,
        value_range: ValueRange | None,
    ) -> None:
        self.path, self.files, self.identity = file.path, [file], str(file.stamp)
        self._keys = choose_keys(file.path, root, keys)
        self.layout = "caffe" if self._keys == ("data", "label") else "classic"
        nodes = [file.member(root, key) for key in self._keys]
        self.whole_images = all(isinstance(node, h5py.Group) for node in nodes)
        self._names = self._image_names(*nodes) if self.whole_images else []
        if self.whole_images:
            self._images = [
                [StoredArray(file, file.member(n, k)) for n in nodes] for k in self._names
            ]
            stored = [(lr.shape, hr.shape) for lr, hr in self._images]
        else:
            self._arrays = lr, hr = [StoredArray(file, node) for node in nodes]
            stored = [(lr.shape[1:], hr.shape[1:])]
        stated = text_attribute(root, AXES) or ("CHW" if NOTE in root.attrs else None)
        self._axes = choose_axes(self.path, stored, stated)
        self._length = len(self._images) if self.whole_images else lr.shape[0]
        if not self.whole_images and hr.shape[0] != self._length:
            raise file.damaged(f"it has {self._length} inputs but {hr.shape[0]} labels")
        if not self._length:
            raise SRDataError(f"{self.path} holds no pairs. Build it again from some images.")
        shapes = [self.shapes(index) for index in range(len(self._axes))]
        self.lr_shape = common_shape([lr for lr, _ in shapes])
        self.hr_shape = common_shape([hr for _, hr in shapes])
        self._note = self._read_note(file, root)
        if self._note and not self._note_fits_values():
            self._note, self.recipe = {}, None
        self.is_ours = bool(self._note)
        self.has_checksums = bool(self._note) and value_range in (None, self._note["white"])
        if value_range is None and self._note:
            value_range = self._note["white"]
        if value_range is None:
            self._range = choose_range(self.path, self._sample(0), self._sample(1))
        else:
            self._range = parse_range(value_range)

    def _image_names(self, lr: Any, hr: Any) -> list[str]:
        if alone := sorted(set(lr) ^ set(hr)):
            raise self.files[0].damaged(f"only one of its two groups has {few(alone)}")
        return sorted(lr, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(30), name))

    def _read_note(self, file: MappedFile, root: Any) -> dict[str, Any]:
        """Return the attribute that srdata wrote in the file, or {} if none fits its arrays."""
        note = dict(json.loads(text_attribute(root, NOTE) or "{}"))
        if note:
            require_known_version(file, note["format_version"])
        if not note or tuple(note["keys"]) != self._keys:
            return {}
        if sum(Run(*run[:-1]).pairs for run in note["runs"]) != self._length:
            return {}  # Another tool has added or removed pairs since.
        self.recipe = Recipe.from_dict(note["recipe"]) if note["recipe"] else None
        return note

    def _note_fits_values(self) -> bool:
        """False if another tool has rescaled the arrays since srdata wrote them."""
        white = self._note["white"]
        self._range = 0, white
        peak = max(self.pair(index, white)[1].max() for index in (0, self._length // 2))
        if not (peak < white / 100 or peak > 16 * white):
            return True
        *run, checksum = next(run for run in self._note["runs"] if Run(*run[:-1]).pairs)
        sums = [0, 0]
        for batch in self.stream(0, Run(*run).pairs, white):
            sums = add_to_checksums(sums, batch)
        return bool(format_checksum(sums) == checksum)

    def _sample(self, side: int) -> Iterator[Array]:
        if self.whole_images:
            return (pair[side].read() for pair in self._images[:: max(1, self._length // 32)])
        return self._arrays[side].sample()

    def __len__(self) -> int:
        return self._length

    def shapes(self, index: int) -> tuple[Shape, Shape]:
        if self.whole_images:
            lr, hr = (as_chw(image.shape, self._axes[index]) for image in self._images[index])
        else:
            lr, hr = (as_chw(array.shape[1:], self._axes[0]) for array in self._arrays)
        return lr, hr

    def _convert(self, stored: Array, axes: str, white: int) -> Array:
        if axes != "CHW":
            stored = stored[:, None] if axes == "HW" else np.moveaxis(stored, 3, 1)
        values: Array = stored.astype(np.float64 if stored.itemsize == 8 else np.float32, order="C")
        black, top = self._range
        if black:
            values -= black
        if top - black != white:
            values /= (top - black) / white
        return values.astype(np.float32, copy=False)

    def pair(self, index: int, white: int = 1) -> Pair:
        if self.whole_images:
            self.files[0].require_same_size()
            axes = self._axes[index]
            lr, hr = (self._convert(part.read()[None], axes, white) for part in self._images[index])
        else:
            lr, hr = self.batch(np.array([index]), None, white)
        return lr[0], hr[0]

    def batch(self, indices: Array, jitter: Jitter | None = None, white: int = 1) -> Pair:
        lr, hr = (self._convert(array[indices], self._axes[0], white) for array in self._arrays)
        if jitter is not None and jitter.flips:
            for patches in (lr, hr):
                turn_each(patches, jitter.bits & 7)
        return lr, hr

    def accelerate(self) -> None:
        # A shuffled read of a chunked array unpacks a whole chunk for each patch.
        if not self.whole_images and sum(a.nbytes for a in self._arrays) <= HELD_IN_MEMORY:
            for array in self._arrays:
                array.hold()

    def extents(self, size: int) -> Extents:
        starts = [array.offset for array in self._arrays]
        if None in starts:
            raise SRDataError(
                f"{self.path} is chunked or compressed, so it cannot be read through a window of "
                "memory. Write a plain copy with `srdata export`, and read that."
            )
        each = np.array([array.nbytes // len(self) for array in self._arrays], np.int64)
        firsts = np.append(np.arange(0, len(self), max(1, size // each.sum())), len(self))
        return Extents(firsts, np.array(starts, np.int64) + firsts[:, None] * each)

    def runs(self) -> list[Run] | None:
        runs = [Run(*run[:-1]) for run in self._note.get("runs", ())]
        return runs if runs and all(run.name for run in runs) else None

    def names(self) -> list[str]:
        return super().names() if self.runs() else self._names

    def content_id(self) -> str:
        if self._note:
            return str(self._note["content_id"])
        halves = zip(*(map(_digest, batch) for batch in self.stream(0, len(self))), strict=True)
        return schema.sha256(digest for half in halves for digest in half)[:32]

    def details(self) -> dict[str, Any]:
        first = self._images[0][0] if self.whole_images else self._arrays[0]
        runs = self.runs()
        return {
            "dtype": first.dtype.name,
            "keys": list(self._keys),
            "axes": ("" if self.whole_images else "N") + self._axes[0],
            "value_range": list(self._range),
            "sources": len(runs) if runs else None,
            "skipped": self._note.get("skipped", []),
        }

    def problems(self) -> Iterator[str]:
        start = 0
        white = self._note.get("white", 1)
        for name, _, pairs, _, checksum in self._note.get("runs") or [
            (*Run("", "", len(self)), "")
        ]:
            sums, first = [0, 0], start
            faults: dict[str, list[int]] = {"NaN or infinite values": [], "values out of range": []}
            for batch in self.stream(start, start + pairs, white):
                sums = add_to_checksums(sums, batch)
                low = np.minimum(*(values.min(axis=(1, 2, 3)) for values in batch)) / white
                high = np.maximum(*(values.max(axis=(1, 2, 3)) for values in batch)) / white
                finite = np.isfinite(low) & np.isfinite(high)
                if self.recipe and not self.recipe.clips_inputs:  # Noise takes inputs anywhere.
                    low, high = (end(batch[1], axis=(1, 2, 3)) / white for end in (np.min, np.max))
                outside = finite & ((low < -OVERSHOOT) | (high > 1 + OVERSHOOT))
                for found, bad in zip(faults.values(), (~finite, outside), strict=True):
                    found.extend((first + np.flatnonzero(bad)).tolist())
                first += len(low)
            where = name or f"pairs {start} to {start + pairs - 1}"
            if self.has_checksums and checksum != format_checksum(sums):
                yield f"{where}: the pixels do not match their checksum."
            for fault, found in faults.items():
                if found:
                    yield f"{where}: {fault} in {count(len(found), 'pair')}: {few(found)}."
            start += pairs
        # HDF5 reads as zeros whatever an interrupted script had not yet written.
        last = range(max(0, len(self) - 2), len(self))
        if not self._note and not any(part.any() for index in last for part in self.pair(index)):
            yield "The last pairs are all zeros, as in a file that was never finished."


def _digest(values: Array) -> bytes:
    return schema.sha256([schema.encode(values.shape), values]).encode()
