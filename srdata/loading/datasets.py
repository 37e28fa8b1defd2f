"""PyTorch Datasets over files of pairs."""

import array
import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import numpy as np
import torch
from torch.utils.data import Dataset

from srdata.base.options import Paths, as_paths, real_number, whole_number
from srdata.errors import OptionError, SRDataError
from srdata.loading.batches import Batch, Sample, marked
from srdata.loading.epochs import Epochs
from srdata.loading.order import random_bits
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array
from srdata.store.handle import Handle, Request
from srdata.store.reader import Jitter, Location, ValueRange
from srdata.store.schema import sha256

Transform: TypeAlias = Callable[[torch.Tensor, torch.Tensor], Any]
Self = TypeVar("Self", bound="_PairDataset")


class _PairDataset(Dataset[Sample]):
    def __init__(self, h5_file: Paths, transform: Transform | None, request: Request) -> None:
        if transform is not None and not callable(transform):
            raise OptionError(f"transform must be a function of (lr, hr), not {transform!r}.")
        self.h5_file, self.transform = h5_file, transform
        self._handle = Handle.open(request)
        self._length = len(self._handle.reader())
        self._epochs: Epochs | None = None
        #: For a split: where each of its stretches starts in it, and in the whole file.
        self._stretches: tuple[Array, Array] | None = None

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.h5_file!r}, {self._length:,} pairs)"

    def _in_file(self, indices: Sequence[SupportsIndex] | Array) -> Array:
        """Check ``indices``, and return them as the reader counts."""
        if isinstance(indices, np.ndarray) and indices.dtype == np.int64 and indices.ndim == 1:
            values = indices.copy()
        else:
            try:
                values = np.frombuffer(array.array("q", indices), np.int64)  # type: ignore[type-var]
            except OverflowError:
                raise IndexError(f"An index is out of range for {self!r}.") from None
        if len(values) and int(values.view(np.uint64).max()) >= self._length:
            if (outside := (values < -self._length) | (values >= self._length)).any():
                raise IndexError(f"Index {values[outside][0]} is out of range for {self!r}.")
            values = values % self._length
        if self._stretches is None:
            return values
        here, there = self._stretches
        stretch = np.searchsorted(here, values, side="right") - 1
        return np.asarray(values - here[stretch] + there[stretch])

    def _transformed(self, lr: torch.Tensor, hr: torch.Tensor) -> Any:
        return (lr, hr) if self.transform is None else self.transform(lr, hr)

    def split(self: Self, fraction: float, *, seed: int = 0) -> tuple[Self, Self]:
        """Return two datasets: ``fraction`` of the source images, and the rest.

        All of a source's patches and turns land on one side, as do byte-for-byte copies of it.
        ``random_split`` would put overlapping patches on both, and so inflate validation scores.
        """
        if real_number("fraction", fraction, 0, 1) in (0, 1):
            raise OptionError(f"fraction must lie between 0 and 1, not {fraction!r}.")
        seed, reader = whole_number("seed", seed, 0), self._handle.reader()
        runs = reader.runs()
        if runs is None:
            raise SRDataError(
                f"{reader.path} does not record which image each pair came from, so it cannot be "
                "split by source. Build it again with `srdata prepare`."
            )
        counts = np.array([run.pairs for run in runs], np.int64)
        starts, ours = running_total(counts)[:-1], counts > 0
        if self._stretches is not None:
            ours &= np.isin(starts, self._stretches[1])
        images = {run.sha256 for run, used in zip(runs, ours, strict=True) if used}
        if len(images) < 2:
            raise SRDataError(
                f"{reader.path} has pairs from one image only, and a split needs two."
            )
        shuffled = sorted(images, key=lambda image: sha256([f"{seed}:{image}".encode()]))
        chosen = set(shuffled[: min(max(1, round(fraction * len(images))), len(images) - 1)])
        first = np.array([run.sha256 in chosen for run in runs])
        halves = copy.copy(self), copy.copy(self)
        for half, side in zip(halves, (ours & first, ours & ~first), strict=True):
            here = running_total(counts[side])
            half._length, half._stretches = int(here[-1]), (here[:-1], starts[side])
            if self._epochs is not None:  # Fixing one half's epoch must not freeze the other.
                half._epochs = Epochs(len(reader))
        return halves

    def locate(self, index: SupportsIndex) -> Location:
        """Return the source, position and augmentation of a pair, as it was last served."""
        indices = self._in_file([index])
        return self._handle.reader().locate(int(indices[0]), self._jitter(indices, reading=False))

    def _jitter(self, indices: Array, *, reading: bool = True) -> Jitter | None:
        return None


class H5PatchDataset(_PairDataset):
    """Training pairs ``(lr, hr)``: fresh float32 tensors (C, H, W) in [0, 1], all of one shape.

    Args:
        h5_file: A compact, classic or Caffe file. A list joins files, or the shards of a build.
        transform: Called as ``transform(lr, hr)``; its result is the sample.
        patch_size, stride: Re-cut a compact file, in input pixels, as a rebuild would.
        random_crop: Take each pair from a random place on its plane.
        flips: Serve each pair in a random one of the eight orientations.
        seed: With the epoch and the index, decides the crops and flips. See ``set_epoch``.
        keys, value_range: For another tool's file, the two arrays' names and the value of white.
    """

    def __init__(
        self,
        h5_file: Paths,
        transform: Transform | None = None,
        *,
        patch_size: int | None = None,
        stride: int | None = None,
        random_crop: bool = False,
        flips: bool = False,
        seed: int = 0,
        keys: Sequence[str] | None = None,
        value_range: ValueRange | None = None,
    ) -> None:
        patch_size = None if patch_size is None else whole_number("patch_size", patch_size, 1)
        stride = None if stride is None else whole_number("stride", stride, 1)
        request = Request(
            as_paths(h5_file, "h5_file"), False, keys, value_range, patch_size, stride
        )
        super().__init__(h5_file, transform, request)
        self._seed = whole_number("seed", seed, 0)
        self._random_crop, self._flips = bool(random_crop), bool(flips)
        self._epochs = Epochs(self._length) if random_crop or flips else None
        for part in self._handle.reader().members():
            if random_crop and part.planes is None:
                raise part.needs_planes("random_crop")
            if flips and any(shape and shape[1] != shape[2] for shape in part.shapes(0)):
                raise SRDataError(f"{part.path} has oblong patches, which flips=True cannot turn.")

    def set_epoch(self, epoch: int) -> None:
        """Fix the random crops and flips to those of ``epoch``, in every worker.

        Until this is first called, each pair is drawn afresh every time it is read.
        """
        epoch = whole_number("epoch", epoch, 0)
        if self._epochs is not None:
            self._epochs.set(epoch)

    def __getitem__(self, index: SupportsIndex) -> Sample:
        indices = self._in_file([index])
        lr, hr = self._handle.reader().batch(indices, self._jitter(indices))
        sample: Sample = self._transformed(torch.from_numpy(lr[0]), torch.from_numpy(hr[0]))
        return sample

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> Sequence[Sample]:
        if self._overridden():
            return [self[index] for index in indices]
        values = self._in_file(indices)
        lr, hr = self._handle.reader().batch(values, self._jitter(values))
        batch = Batch.of(torch.from_numpy(lr), torch.from_numpy(hr))
        return batch if self.transform is None else [self.transform(*pair) for pair in batch]

    def _overridden(self) -> bool:
        """Whether a subclass has its own ``__getitem__``, which gathering would bypass."""
        return type(self).__getitem__ is not H5PatchDataset.__getitem__

    def _jitter(
        self, indices: Array, *, reading: bool = True, epoch: int | None = None
    ) -> Jitter | None:
        if self._epochs is None:
            return None
        epochs = self._epochs.of(indices, reading) if epoch is None else epoch
        return Jitter(random_bits(self._seed, epochs, indices), self._random_crop, self._flips)


class H5EvalDataset(_PairDataset):
    """Whole test images ``(lr, hr)``: fresh float32 tensors (C, H, W) in [0, 1].

    Their sizes differ, so use ``batch_size=1``, or ``crop`` to take a centre square of that many
    input pixels. The other arguments are those of ``H5PatchDataset``.
    """

    def __init__(
        self,
        h5_file: Paths,
        transform: Transform | None = None,
        *,
        crop: int | None = None,
        keys: Sequence[str] | None = None,
        value_range: ValueRange | None = None,
    ) -> None:
        request = Request(as_paths(h5_file, "h5_file"), True, keys, value_range)
        super().__init__(h5_file, transform, request)
        self._crop = None if crop is None else whole_number("crop", crop, 1)
        reader = self._handle.reader()
        if self._crop is not None and len(reader):
            side, index = min((min(reader.shapes(i)[0][1:]), i) for i in range(len(reader)))
            if side < self._crop:
                raise OptionError(
                    f"crop={crop} is larger than the input of {reader.names()[index]} in "
                    f"{reader.path}. Use crop={side} or less."
                )

    def __getitem__(self, index: SupportsIndex) -> Sample:
        lr, hr = self._handle.reader().pair(int(self._in_file([operator.index(index)])[0]))
        if size := self._crop:
            ratio = max(1, hr.shape[1] // lr.shape[1])
            top, left = ((side - size) // 2 for side in lr.shape[1:])
            lr = lr[:, top : top + size, left : left + size].copy()
            hr = hr[:, top * ratio :, left * ratio :][:, : size * ratio, : size * ratio].copy()
        sample: Sample = marked(self._transformed(torch.from_numpy(lr), torch.from_numpy(hr)))
        return sample


TrainDataset = H5PatchDataset
EvalDataset = H5EvalDataset
