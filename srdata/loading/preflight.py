"""``check``: finding, on the CPU and before training, what would stop it hours in."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate

from srdata.base.messages import bullets, count
from srdata.base.randomness import Draws
from srdata.base.validation import whole_number
from srdata.errors import OptionError, SRDataError
from srdata.loading.epochs import Serving, serving
from srdata.loading.loader import PatchLoader
from srdata.loading.model_check import model_problems
from srdata.loading.nesting import Nest
from srdata.loading.pairs import Pairs
from srdata.loading.survey import Survey
from srdata.pixels.arrays import as_array
from srdata.pixels.levels import Array
from srdata.store.reader import Shape

_KEYS = (("lr", "hr"), ("lq", "gt"), ("input", "target"), ("data", "label"))
_CHUNK, _VALUES_IN_A_CHUNK = 256, 1 << 24
_MOST_DEGRADED = 256  # A live chain takes milliseconds for a sample, and all its pairs are alike.


@dataclass(frozen=True)
class Checked:
    """What a sound dataset holds. The shapes are those of most of its samples."""

    samples: int
    lr_shape: Shape
    hr_shape: Shape
    target_min: float
    target_max: float

    def __repr__(self) -> str:
        return (
            f"<Checked {count(self.samples, 'sample')}: LR {self.lr_shape}, HR {self.hr_shape}, "
            f"targets from {self.target_min:.3g} to {self.target_max:.3g}>"
        )


def check(
    dataset_or_loader: Any,
    model: Callable[[torch.Tensor], Any] | None = None,
    *,
    limit: int | None = None,
    tolerance: float = 0.0,
) -> Checked:
    """Look for the faults in a dataset that would spoil training, and name them all.

    They are sizes that would break batching, values that are not finite, targets outside [0, 1],
    and a model whose output does not match the label.

    Args:
        dataset_or_loader: Any dataset of ``(input, target)`` pairs, or a loader over one.
        model: A network to try. A copy of it runs on the CPU.
        limit: The most samples to read, spread evenly over the dataset. By default a million, or
            256 where a live chain makes them.
        tolerance: How far outside [0, 1] a target may lie.

    Returns:
        The number of samples read, their shapes, and the range of the targets.

    Raises:
        SRDataError: If there is any fault.

    Examples:
        >>> import srdata
        >>> dataset = srdata.H5PatchDataset(srdata.prepare(scale=3).path)
        >>> srdata.check(dataset, model=srdata.models.SRCNN()).hr_shape
        (1, 33, 33)
    """
    dataset, batch_size, collate = _unpack(dataset_or_loader)
    if isinstance(dataset, (str, bytes)) or not any(
        hasattr(dataset, method) for method in ("__getitem__", "__iter__")
    ):
        raise OptionError(f"check takes a dataset or a loader, not {dataset!r}.")
    survey = Survey(tolerance, _marks_holes(dataset))
    if limit is None:
        limit = _MOST_DEGRADED if any(pairs.live for pairs in _pairs_in(dataset)) else 1_000_000
    limit = whole_number("limit", limit, 1)
    with _leaving_no_trace():
        if collate:
            _read_batches(_samples(dataset, limit, survey), collate, batch_size or 1, survey)
        elif not _cut_batches(dataset, limit, survey):
            _read_samples(_samples(dataset, limit, survey), survey)
        problems = survey.problems(must_stack=batch_size != 1 and collate is None)
        if model is not None and survey.shapes:
            problems += model_problems(model, *survey.examples[survey.usual])
    if problems:
        raise SRDataError(f"This would break training:{bullets(problems)}")
    samples = sum(map(len, survey.shapes.values()))
    return Checked(samples, *survey.usual, survey.low, survey.high)


def _unpack(given: Any) -> tuple[Any, int | None, Any]:
    """Return the dataset, the batch size if there is a loader, and any collate of the user's."""
    if isinstance(given, PatchLoader):
        return given.dataset, given.batch_size, None
    if not isinstance(given, DataLoader):
        return given, None, None
    batch_size = getattr(given.batch_sampler, "batch_size", given.batch_size) or 1
    own = given.batch_sampler is not None and given.collate_fn is not default_collate
    return given.dataset, batch_size, given.collate_fn if own else None


@contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Use up neither a dataset's crops nor the generators that a transform may draw from."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]), serving(Serving(epoch=0, rehearsal=True)):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _is_indexed(dataset: Any) -> bool:
    sized = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    return sized and not isinstance(dataset, IterableDataset)


def _pairs_in(dataset: Any) -> list[Pairs]:
    with suppress(IndexError):  # A Subset's wrong indices are named later.
        ours = Nest(dataset).ours().values() if _is_indexed(dataset) else []
        return [each.pairs for each in ours]
    return []


def _marks_holes(dataset: Any) -> bool:
    """The truth of an eval file is NaN where its source had missing pixels."""
    readers = [part for pairs in _pairs_in(dataset) for part in pairs.reader.members()]
    return any(reader.whole_images and reader.details().get("missing") for reader in readers)


def _spread(length: int, limit: int) -> Array:
    return np.linspace(0, length - 1, min(limit, length)).round().astype(np.int64)


def _cut_batches(dataset: Any, limit: int, survey: Survey) -> bool:
    """Read many pairs at a time, or return False if ``dataset`` must be asked for each."""
    if not _is_indexed(dataset):
        return False
    try:
        nest = Nest(dataset)
    except IndexError:  # Asking for each sample names the ones that a Subset has wrong.
        return False
    source = nest.only()
    if source is None or source.finish.transform is not None:
        return False
    pairs, indices = source.pairs, _spread(len(dataset), limit)
    values = math.prod(pairs.reader.hr_shape or ())
    step = min(_CHUNK, max(1, _VALUES_IN_A_CHUNK // values))
    for start in range(0, len(indices), step):
        some = indices[start : start + step]
        in_file = pairs.in_file(nest.find(some)[1])
        survey.add(some, *pairs.reader.batch(in_file, pairs.jitter(in_file, Draws(0))))
    return True


def _samples(dataset: Any, limit: int, survey: Survey) -> Iterator[tuple[int, Any]]:
    """Yield (index, sample), and tell ``survey`` of what cannot be read."""
    if not _is_indexed(dataset):
        yield from enumerate(itertools.islice(dataset, limit))
        return
    for index in _spread(len(dataset), limit).tolist():
        try:
            sample = dataset[index]
        except Exception as error:
            survey.failures[f"could not be read ({type(error).__name__}: {error})."].append(index)
        else:
            yield index, sample


def _read_samples(samples: Iterator[tuple[int, Any]], survey: Survey) -> None:
    for index, sample in samples:
        try:
            lr, hr = _as_pair(sample)
        except Exception as error:
            survey.failures[str(error)].append(index)
        else:
            survey.add(np.array([index]), lr[None], hr[None])


def _read_batches(
    samples: Iterator[tuple[int, Any]], collate: Any, batch_size: int, survey: Survey
) -> None:
    """A shuffle would mix the batches, so each is also collated with the first sound sample."""
    first_sound: list[Any] = []
    while group := dict(itertools.islice(samples, batch_size)):
        batch = list(group.values())
        try:
            lr, hr = _as_pair(collate(list(batch)))
            if first_sound and batch_size > 1:
                collate(first_sound + batch[: batch_size - 1])
        except Exception as error:
            survey.failures[f"failed in collate_fn ({error})."].extend(group)
        else:
            first_sound = first_sound or batch[:1]
            survey.add(np.resize(list(group), len(hr)), lr, hr)


def _as_pair(sample: Any) -> tuple[Array, Array]:
    if isinstance(sample, Mapping):
        sample = next(([sample[k] for k in keys] for keys in _KEYS if set(keys) <= set(sample)), ())
    if isinstance(sample, (tuple, list)) and len(sample) >= 2:
        lr, hr = as_array(sample[0]), as_array(sample[1])
        if lr.dtype.kind in "buif" and hr.dtype.kind in "buif":
            return lr, hr
    raise TypeError(
        "gave no (input, target) pair of arrays or tensors. Return one for each sample."
    )
