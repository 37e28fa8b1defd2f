"""PyTorch Datasets over files of pairs."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, SupportsIndex, TypeAlias, TypeVar

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Dataset, get_worker_info

from srdata.base.messages import warn
from srdata.base.randomness import BATCH_DRAWS, Draws, mix, random_bits
from srdata.base.validation import Paths, as_list, as_paths, as_scales, parameter_of, whole_number
from srdata.degradations.chain import ChainLike, Degradation, about_scale
from srdata.errors import OptionError, SRDataError
from srdata.loading.collate import Batch, Sample, with_size_check
from srdata.loading.epochs import Epochs, is_serving
from srdata.loading.pairs import Pairs, check_members, in_units
from srdata.loading.prefetch import warm_cache
from srdata.pixels.levels import Array
from srdata.recipes.presets import Scales
from srdata.store.handle import Handle, Request
from srdata.store.reader import Jitter, Location, Reader, ValueRange

#: Called as ``transform(lr, hr)``, with ``generator=`` as well if it requires that.
Transform: TypeAlias = Callable[..., Any]
Self = TypeVar("Self", bound="_PairDataset")


#: LIIF's names for an input, its label's pixels, and their coordinates and cells.
_POINT_KEYS = ("inp", "gt", "coord", "cell")


@dataclass(frozen=True)
class Finish:
    """The last steps from a cut pair to a sample: the user's transform, and adding any extras."""

    transform: Transform | None = None
    with_index: bool = False
    with_scale: bool = False
    as_points: bool = False

    def __post_init__(self) -> None:
        if self.transform is not None and not callable(self.transform):
            raise OptionError(f"transform must be a function of (lr, hr), not {self.transform!r}.")
        if self.transform is not None and self.as_points:
            raise OptionError("scale_range serves no (lr, hr) for a transform. Leave that out.")

    def extras(
        self, pairs: Pairs, indices: Array, in_file: Array, jitter: Jitter | None
    ) -> dict[str, Array]:
        """Return what is added to each sample, by name."""
        extras = {"scale": pairs.reader.scales(in_file, jitter)} if self.with_scale else {}
        return {**extras, "index": indices} if self.with_index else extras

    def stacked(self, cut: Sequence[torch.Tensor], extras: Mapping[str, Array]) -> Any:
        """Return a batch as it is served when there is no transform."""
        added = {name: torch.from_numpy(values.copy()) for name, values in extras.items()}
        return _extended(self._plain(cut), added)

    @cached_property
    def takes_generator(self) -> bool:
        """Whether the transform has a ``generator`` parameter with no default."""
        parameter = parameter_of(self.transform, "generator")
        return parameter is not None and parameter.default is parameter.empty

    def samples(
        self, cut: Sequence[torch.Tensor], extras: Mapping[str, Array], seeds: Array | None
    ) -> Sequence[Any]:
        """Return a cut's samples. ``seeds`` are needed only if the transform takes a generator."""
        if self.transform is None and not self.as_points:
            return Batch.of(*self.stacked(cut, extras))
        rows = enumerate(zip(*(tensor.unbind() for tensor in cut), strict=True))
        return [self.sample(pair, row, extras, seeds) for row, pair in rows]

    def sample(
        self,
        pair: Sequence[torch.Tensor],
        row: int,
        extras: Mapping[str, Array],
        seeds: Array | None,
    ) -> Any:
        """Return the sample for one pair, whose extras and seed are at ``row``."""
        if self.transform is None:
            sample = self._plain(pair)
        elif seeds is None:
            sample = self.transform(*pair)
        else:
            generator = torch.Generator().manual_seed(int(seeds[row]))
            sample = self.transform(*pair, generator=generator)
        return _extended(sample, {name: values[row].item() for name, values in extras.items()})

    def _plain(self, pair: Sequence[torch.Tensor]) -> Any:
        return dict(zip(_POINT_KEYS, pair, strict=True)) if self.as_points else tuple(pair)

    def seeds(self, seed: int, draws: Draws, in_file: Array) -> Array | None:
        """Return a seed for each pair's generator, unrelated to the bits that placed its crop."""
        if not self.takes_generator:
            return None
        return mix(random_bits(seed, draws, in_file).view(np.uint64))


def _extended(sample: Any, extras: Mapping[str, Any]) -> Any:
    if not extras:
        return sample
    if isinstance(sample, Mapping):
        for name in extras.keys() & sample.keys():
            raise OptionError(f'The transform gives its own "{name}". Leave out with_{name}.')
        return {**sample, **extras}
    return (*(sample if isinstance(sample, (tuple, list)) else [sample]), *extras.values())


class _PairDataset(Dataset[Sample]):
    """What training and evaluation datasets share.

    A dataset pickles as any object does. ``_pairs`` and ``_finish`` hold its arguments and its
    split, and ``_epochs`` its epoch. The open file is left out, and opened again on first use.
    """

    def __init__(self, h5_file: Paths, finish: Finish, pairs: Pairs) -> None:
        self.h5_file, self.transform, self._finish = h5_file, finish.transform, finish
        self._serve(pairs)
        check_members(pairs.reader)

    def _serve(self, pairs: Pairs) -> None:
        self._pairs, self._epochs = pairs, Epochs()
        self._track_epochs()

    def _track_epochs(self) -> None:
        """Start to count epochs if anything is random. Test images are the same in every epoch."""

    def __len__(self) -> int:
        return self._pairs.length

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.h5_file!r}, {self._pairs.length:,} pairs)"

    def __setattr__(self, name: str, value: Any) -> None:
        """Notice a new ``transform``.

        It is not a property, since a subclass may declare an attribute or a method of that name.
        """
        super().__setattr__(name, value)
        if name == "transform" and "_pairs" in vars(self):
            self._finish = dataclasses.replace(self._finish, transform=value)
            self._track_epochs()

    def split(self: Self, fraction: float, *, seed: int = 0) -> tuple[Self, Self]:
        """Return two datasets: ``fraction`` of the source images, and the rest.

        All of a source's patches and turns land on one side, as do byte-for-byte copies of it,
        and all the frames of a clip.
        ``random_split`` would put overlapping patches on both, and so inflate validation scores.

        Args:
            fraction: The share of the images for the first dataset, between 0 and 1.
            seed: Decides which images those are.

        Examples:
            >>> import srdata
            >>> dataset = srdata.H5PatchDataset(srdata.prepare(scale=3).path)
            >>> training, validation = dataset.split(0.8)
            >>> len(training) + len(validation) == len(dataset)
            True
        """
        halves = copy.copy(self), copy.copy(self)
        for half, pairs in zip(halves, self._pairs.split(fraction, seed), strict=True):
            half._serve(pairs)  # Fixing one half's epoch must not freeze the other.
        return halves

    def to_units(self, tensor: torch.Tensor) -> torch.Tensor:
        """Map a tensor from [0, 1] back to the data's own units.

        The file must record them, as one built with ``--range`` or ``--white-level`` does.

        Args:
            tensor: An input, a label or a prediction, as (C, H, W) or (N, C, H, W).

        Examples:
            >>> import numpy as np, srdata
            >>> np.save("kelvin.npy", np.linspace(286, 290, 3600).reshape(60, 60))
            >>> dataset = srdata.H5PatchDataset(srdata.prepare("kelvin.npy", range=(285, 291)).path)
            >>> lr, hr = dataset[0]
            >>> round(dataset.to_units(hr)[0, 0, 0].item(), 2)
            286.0
        """
        return in_units(self._pairs.reader, tensor)

    def locate(self, index: SupportsIndex) -> Location:
        """Return the source, position and augmentation of a pair, as it was last served.

        If a chain made its input, the result also has ``draws``: the steps that ran.

        Args:
            index: The pair's index in this dataset.

        Examples:
            >>> import srdata
            >>> dataset = srdata.H5PatchDataset(srdata.prepare(scale=3).path)
            >>> place = dataset.locate(1)
            >>> place.source, place.y, place.x
            ('brick.png', 0, 14)
        """
        in_file = self._pairs.in_file(self._pairs.checked([index]))
        jitter = self._pairs.jitter(in_file, self._epochs.latest(in_file))
        return self._pairs.reader.locate(int(in_file[0]), jitter)


class H5PatchDataset(_PairDataset):
    """Training pairs ``(lr, hr)``: fresh float32 tensors (C, H, W) in [0, 1], all of one shape.

    ``TrainDataset`` is another name for this class.

    Args:
        h5_file: A compact, classic or Caffe file. A list joins files, or the shards of a build.
        transform: Called as ``transform(lr, hr)``; its result is the sample. If it requires a
            ``generator``, it gets a ``torch.Generator`` that the seed, epoch and index decide.
        patch_size: Cut a compact file into patches of this many input pixels, as a rebuild would.
        stride: The distance between those patches, in input pixels.
        random_crop: Take each pair from a random place on its plane. By default, only files of the
            ``realesrgan``, ``edvr`` and ``basicvsr`` presets do.
        flips: Serve each pair in a random one of the eight orientations.
        frames: Serve clips of so many frames, as (T, C, H, W), or with 0 still images. By default,
            as the file was built.
        label: "all" for every frame of a clip, or "middle" for that one alone, as (C, H, W).
        interval: Take every so many frames of a clip.
        reverse: Serve half of the clips backwards, at random.
        scales: Serve each batch at one of these, such as [2, 3, 4], with inputs that are made from
            HR as it is read. By default, the file's own.
        scale_range: Serve each sample at its own scale, from (low, high), as LIIF's dict of
            ``inp``, ``coord``, ``cell`` and ``gt``.
        points: How many pixels of the label such a sample has. By default, as many as the input.
        degrade: A chain that makes each input afresh from HR, in place of a compact file's own
            inputs or chain: a built-in name, a path or a ``Degradation``.
        seed: With the epoch and the index, decides all that is random. See ``set_epoch``.
        with_scale: Serve ``(lr, hr, scale)``.
        with_index: Serve ``(lr, hr, index)``, where ``index`` is the one that ``locate`` takes.
        keys: In another tool's file, the names of the input and label arrays.
        value_range: In another tool's file, the value of white, or (black, white).

    Examples:
        >>> from torch.utils.data import DataLoader
        >>> import srdata
        >>> dataset = srdata.H5PatchDataset(srdata.prepare(scale=3).path)
        >>> lr, hr = next(iter(DataLoader(dataset, batch_size=16, shuffle=True)))
        >>> lr.shape
        torch.Size([16, 1, 33, 33])
    """

    _was_shuffled = False

    def __init__(
        self,
        h5_file: Paths,
        transform: Transform | None = None,
        *,
        patch_size: int | None = None,
        stride: int | None = None,
        random_crop: bool | None = None,
        flips: bool = False,
        frames: int | None = None,
        label: str | None = None,
        interval: int | None = None,
        reverse: bool = False,
        scales: Scales | None = None,
        scale_range: Sequence[float] | None = None,
        points: int | None = None,
        degrade: ChainLike | None = None,
        seed: int = 0,
        with_scale: bool = False,
        with_index: bool = False,
        keys: Sequence[str] | None = None,
        value_range: ValueRange | None = None,
    ) -> None:
        patch_size = None if patch_size is None else whole_number("patch_size", patch_size, 1)
        stride = None if stride is None else whole_number("stride", stride, 1)
        chain = None if degrade is None else Degradation.load(degrade)
        changes: dict[str, Any] = {
            "patch_size": patch_size,
            "stride": stride,
            "frames": frames,
            "label": label,
        }
        changes |= {"interval": interval, "reverse": bool(reverse) or None}
        changes = {name: value for name, value in changes.items() if value is not None}
        changes |= _scaling(scales, scale_range, points)
        request = Request(as_paths(h5_file, "h5_file"), False, keys, value_range, changes, chain)
        handle, seed = Handle.open(request), whole_number("seed", seed, 0)
        reader = handle.reader()
        if random_crop is None:
            random_crop = reader.built_to_crop() or scale_range is not None
        for message in about_scale(chain, reader.recipe.scales) if reader.recipe else ():
            warn(message)
        if (label or interval or reverse) and len(reader.shapes(0)[0]) == 3:
            raise OptionError("label, interval and reverse are for clips. Give frames too.")
        crops, varies = bool(random_crop), bool(reverse)
        pairs = Pairs(handle, len(reader), None, seed, crops, bool(flips), reader.live, varies)
        finish = Finish(transform, bool(with_index), bool(with_scale), scale_range is not None)
        super().__init__(h5_file, finish, dataclasses.replace(pairs, any_scale=reader.any_scale))
        for part in pairs.reader.members():
            if random_crop and part.planes is None:
                raise part.needs_planes("random_crop")
            if (
                flips
                and not part.any_scale
                and any(shape and shape[-2] != shape[-1] for shape in part.shapes(0))
            ):
                raise SRDataError(f"{part.path} has oblong patches, which flips=True cannot turn.")

    def set_epoch(self, epoch: int) -> None:
        """Fix the random crops, flips and degradations to those of ``epoch``, in every worker.

        Until this is first called, each pair is drawn afresh every time it is read. After it, a
        pair that a loader repeats within a pass is still fresh each time. It also makes ``epoch``
        the next pass of any ``PatchLoader`` over this dataset.

        Args:
            epoch: A whole number, from 0.

        Examples:
            >>> import srdata
            >>> dataset = srdata.H5PatchDataset(srdata.prepare(scale=3).path, random_crop=True)
            >>> dataset.set_epoch(4)
            >>> dataset[0][1].equal(dataset[0][1])
            True
        """
        self._epochs.set(whole_number("epoch", epoch, 0))

    def __getitem__(self, index: SupportsIndex) -> Sample:
        cut, extras, seeds = self._cut(self._pairs.checked([index]))
        pair = [torch.from_numpy(array[0]) for array in cut]
        sample: Sample = self._finish.sample(pair, 0, extras, seeds)
        return sample

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> Sequence[Sample]:
        if not _gathers(self):
            return [self[index] for index in indices]
        cut, extras, seeds = self._cut(checked := self._pairs.checked(indices))
        if not (self._was_shuffled or is_serving()) and (np.diff(checked) < 0).any():
            self._notice_shuffling()
        return self._finish.samples(list(map(torch.from_numpy, cut)), extras, seeds)

    def _notice_shuffling(self) -> None:
        """Start to read the file into the cache, now that a batch has come out of order.

        Of a DataLoader's workers, only the first does so. None of them warns of a file that is too
        large, since new workers would repeat the warning in every epoch.
        """
        self._was_shuffled, worker = True, get_worker_info()
        if worker is None or worker.id == 0:
            reader = self._pairs.reader
            warm_cache(reader.files, self._pairs.length / len(reader), worker is None)

    def _cut(self, indices: Array) -> tuple[tuple[Array, ...], dict[str, Array], Array | None]:
        """Return the inputs and the labels, their extras, and any seeds for the transform."""
        pairs, finish = self._pairs, self._finish
        in_file = pairs.in_file(indices)
        draws = self._epochs.draw(in_file)
        if pairs.any_scale:
            own = int(mix(random_bits(pairs.seed, draws, in_file).view(np.uint64))[0]) % BATCH_DRAWS
            draws = draws._replace(batch=self._epochs.batch_draw(in_file, own))
        jitter = pairs.jitter(in_file, draws)
        extras = finish.extras(pairs, indices, in_file, jitter)
        return pairs.reader.batch(in_file, jitter), extras, finish.seeds(pairs.seed, draws, in_file)

    def _track_epochs(self) -> None:
        if self._pairs.random or self._finish.takes_generator:
            self._epochs.track(len(self._pairs.reader), by_batch=self._pairs.any_scale)


def _scaling(scales: Scales | None, span: object, points: int | None) -> dict[str, Any]:
    """Return the changes to a recipe that a dataset's options for scales ask for."""
    if span is None:
        if points is not None:
            raise OptionError("points goes with scale_range, as in scale_range=(1, 4).")
        return {} if scales is None else {"scales": tuple(sorted(as_scales(scales, "scales")))}
    if scales is not None:
        raise OptionError("Give either scales or scale_range, and not both.")
    ends = as_scales(span, "Each end of scale_range")
    if len(as_list(span)) != 2 or ends[0] > ends[-1]:
        raise OptionError(f"scale_range must be (low, high), such as (1, 4), not {span!r}.")
    return {"scales": ends, "points": None if points is None else whole_number("points", points, 1)}


class H5EvalDataset(_PairDataset):
    """Whole test images ``(lr, hr)``: fresh float32 tensors (C, H, W) in [0, 1].

    Their sizes differ, so use ``batch_size=1``, or ``crop``. ``hr`` is NaN where a pixel is
    missing, or its input was made from one. ``EvalDataset`` is another name for this class.

    Args:
        h5_file: A file from ``prepare --eval`` or the classic scripts, or a list of them.
        transform: Called as ``transform(lr, hr)``; its result is the sample.
        crop: Take a centre square of this many input pixels, so that the images can be batched.
        with_index: Serve ``(lr, hr, index)``, where ``index`` is the one that ``locate`` takes.
        keys: In another tool's file, the names of the input and label arrays.
        value_range: In another tool's file, the value of white, or (black, white).

    Examples:
        >>> import srdata
        >>> images = srdata.H5EvalDataset(srdata.prepare(scale=3, preset="espcn", eval=True).path)
        >>> lr, hr = images[0]
        >>> lr.shape, hr.shape
        (torch.Size([1, 170, 170]), torch.Size([1, 510, 510]))
    """

    def __init__(
        self,
        h5_file: Paths,
        transform: Transform | None = None,
        *,
        crop: int | None = None,
        with_index: bool = False,
        keys: Sequence[str] | None = None,
        value_range: ValueRange | None = None,
    ) -> None:
        handle = Handle.open(Request(as_paths(h5_file, "h5_file"), True, keys, value_range))
        reader = handle.reader()
        super().__init__(h5_file, Finish(transform, bool(with_index)), Pairs(handle, len(reader)))
        self._crop = None if crop is None else whole_number("crop", crop, 1)
        if self._crop is not None and len(reader):
            side, index = min((min(reader.shapes(i)[0][1:]), i) for i in range(len(reader)))
            if side < self._crop:
                raise OptionError(
                    f"crop={crop} is larger than the input of {reader.names()[index]} in "
                    f"{reader.path}. Use crop={side} or less."
                )

    def __getitem__(self, index: SupportsIndex) -> Sample:
        indices = self._pairs.checked([index])
        in_file = self._pairs.in_file(indices)
        lr, hr = self._pairs.reader.pair(int(in_file[0]))
        if size := self._crop:
            if lr.shape[1] * (ratio := max(1, hr.shape[1] // lr.shape[1])) < hr.shape[1]:
                raise OptionError("At a fraction, test images are served whole. Leave out crop.")
            top, left = ((side - size) // 2 for side in lr.shape[1:])
            lr = lr[:, top : top + size, left : left + size].copy()
            hr = hr[:, top * ratio :, left * ratio :][:, : size * ratio, : size * ratio].copy()
        planes = torch.from_numpy(lr), torch.from_numpy(hr)
        seeds = self._finish.seeds(0, Draws(0), in_file)
        extras = self._finish.extras(self._pairs, indices, in_file, None)
        sample: Sample = self._finish.sample(planes, 0, extras, seeds)
        return sample

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[Sample]:
        return with_size_check([self[index] for index in indices])

    def __add__(self, other: Dataset[Sample]) -> ConcatDataset[Sample]:
        return _JoinedImages([self, other])


class _JoinedImages(ConcatDataset[Sample]):
    """``a + b`` for test images. It keeps the clear error for images of different sizes."""

    def __getitems__(self, indices: Sequence[int]) -> list[Sample]:
        return with_size_check([self[index] for index in indices])


TrainDataset = H5PatchDataset
EvalDataset = H5EvalDataset


class Internals(NamedTuple):
    """The parts of a dataset that the rest of ``loading`` works with.

    ``gathers`` is false for test images and for a subclass with its own ``__getitem__``, which must
    then be called for each sample.
    """

    pairs: Pairs
    epochs: Epochs
    finish: Finish
    gathers: bool


def internals(dataset: object) -> Internals | None:
    """Return the parts of an srdata dataset, or None for any other object."""
    if not isinstance(dataset, _PairDataset):
        return None
    return Internals(dataset._pairs, dataset._epochs, dataset._finish, _gathers(dataset))


def with_scales(dataset: H5PatchDataset) -> H5PatchDataset:
    """Return a copy whose samples end with their scale."""
    copied = copy.copy(dataset)
    copied._finish = dataclasses.replace(dataset._finish, with_scale=True, with_index=False)
    return copied


def reader_of(dataset: _PairDataset) -> Reader:
    return dataset._pairs.reader


def pairs_of(dataset: _PairDataset) -> Pairs:
    return dataset._pairs


def changes_pairs(dataset: _PairDataset) -> bool:
    """Whether a transform, a crop or a subclass stands between the file and the samples."""
    ours = type(dataset).__getitem__ in (H5PatchDataset.__getitem__, H5EvalDataset.__getitem__)
    cropped = isinstance(dataset, H5EvalDataset) and dataset._crop is not None
    return dataset.transform is not None or cropped or not ours


def _gathers(dataset: _PairDataset) -> bool:
    """Whether whole batches can be cut, which would bypass a subclass's own ``__getitem__``."""
    return type(dataset).__getitem__ is H5PatchDataset.__getitem__
