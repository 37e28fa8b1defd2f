"""``check``: finding, on the CPU and before training, what would stop it hours in."""

import copy
import itertools
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate

from srdata.base.messages import bullets, count, few
from srdata.base.randomness import Draws
from srdata.base.validation import parameter_of, plain_scale, whole_number
from srdata.errors import OptionError, SRDataError
from srdata.loading.epochs import Serving, serving
from srdata.loading.loader import PatchLoader
from srdata.loading.pairs import Pairs
from srdata.loading.subsets import DatasetTree
from srdata.pixels.arrays import as_array
from srdata.pixels.levels import Array
from srdata.store.reader import Shape

_KEYS = (("lr", "hr"), ("lq", "gt"), ("input", "target"), ("data", "label"), ("inp", "gt"))
_CHUNK, _VALUES_IN_A_CHUNK = 256, 1 << 24
_MOST_DEGRADED = 256  # A live chain takes milliseconds for a sample, and all its pairs are alike.
_ON_CHANNELS = (
    " For RGB prepare with --color rgb; for Y, --color y. --color bands keeps every band, and "
    "--bands 4,3,2 chooses some."
)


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


class Survey:
    """The shapes, ranges and faults that ``check`` has seen so far.

    With ``holes``, NaN in a target marks a missing pixel, and is not a fault.
    """

    def __init__(self, tolerance: float, holes: bool = False) -> None:
        self._tolerance, self._holes = tolerance, holes
        self.shapes: defaultdict[tuple[Shape, Shape], list[int]] = defaultdict(list)
        self.examples: dict[tuple[Shape, Shape], tuple[Array, Array]] = {}
        self.failures: defaultdict[str, list[int]] = defaultdict(list)
        self.low, self.high = np.inf, -np.inf
        self._outside: list[int] = []
        self._not_finite: dict[str, list[int]] = {"inputs": [], "targets": []}

    @property
    def usual(self) -> tuple[Shape, Shape]:
        """The most common shapes of input and target."""
        return max(self.shapes, key=lambda shapes: len(self.shapes[shapes]))

    def add(self, indices: Array, lr: Array, hr: Array) -> None:
        shapes = lr.shape[1:], hr.shape[1:]
        self.shapes[shapes].extend(indices.tolist())
        if shapes not in self.examples and shapes == self.usual:
            self.examples = {shapes: (lr[:1], hr[:1])}
        inputs, targets = lr.reshape(len(lr), -1), hr.reshape(len(hr), -1)
        present = np.where(np.isnan(targets), 0, targets) if self._holes else targets
        for found, values in zip(self._not_finite.values(), (inputs, present), strict=True):
            found.extend(indices[~np.isfinite(values).all(axis=1)].tolist())
        if targets.size:
            low, high = np.fmin.reduce(targets, axis=1), np.fmax.reduce(targets, axis=1)
            outside = (low < -self._tolerance) | (high > 1 + self._tolerance)
            self._outside.extend(indices[outside].tolist())
            self.low = float(np.fmin(self.low, np.fmin.reduce(low)))
            self.high = float(np.fmax(self.high, np.fmax.reduce(high)))

    def problems(self, must_stack: bool) -> list[str]:
        found = [f"{_name_samples(indices)} {cause}" for cause, indices in self.failures.items()]
        if not self.shapes:
            return found or ["The dataset is empty. Check its path and its patch size."]
        if must_stack and len(self.shapes) > 1:
            usual = self.usual
            odd = [
                f"{_name_samples(i)}: {s[0]} to {s[1]}"
                for s, i in self.shapes.items()
                if s != usual
            ]
            found.append(
                f"Sizes differ, so batches cannot be stacked. Most pairs are {usual[0]} to "
                f"{usual[1]}, but not {few(odd, 10)}. Cut patches with `srdata prepare`, "
                "use H5EvalDataset(file, crop=N), or check a DataLoader with batch_size=1."
            )
        span = f"min {self.low:g}, max {self.high:g}"
        for name, indices in self._not_finite.items():
            if indices:
                found.append(
                    f"The {name} of {_name_samples(indices)} are not finite: they hold NaN or "
                    f"infinity (targets: {span}). Repair or remove them."
                )
        if self._outside:
            way_out = "Divide by 255" if 16 < self.high < 300 else "Rescale or clamp them"
            found.append(
                f"The targets of {_name_samples(self._outside)} lie outside [0, 1]: {span}. "
                f"{way_out}."
            )
        return found


def check(
    dataset_or_loader: Any,
    model: Callable[..., Any] | None = None,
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
    ours = _pairs_in(dataset)
    if limit is None:
        limit = _MOST_DEGRADED if any(each.live or each.any_scale for each in ours) else 1_000_000
    limit = whole_number("limit", limit, 1)
    recipes = (each.reader.recipe for each in ours if each.any_scale)
    for draw in range(max((len(r.scales) for r in recipes if r and not r.points), default=1)):
        survey = Survey(tolerance, _marks_holes(dataset))
        with _leaving_no_trace(draw):
            if collate:
                _read_batches(_samples(dataset, limit, survey), collate, batch_size or 1, survey)
            elif not _survey_whole_batches(dataset, limit, survey, draw):
                _read_samples(_samples(dataset, limit, survey), survey)
            problems = survey.problems(must_stack=batch_size != 1 and collate is None)
            if model is not None and survey.shapes:
                keywords = _keywords_for(model, ours[0], draw) if ours else {}
                problems += model_problems(model, *survey.examples[survey.usual], keywords)
        if problems:
            raise SRDataError(f"This would break training:{bullets(problems)}")
    samples = sum(map(len, survey.shapes.values()))
    return Checked(samples, *survey.usual, survey.low, survey.high)


def _keywords_for(model: object, pairs: Pairs, draw: int) -> dict[str, Any]:
    """Return what a network takes besides the first pair's input: its scale, or its points."""
    reader, first = pairs.reader, pairs.in_file(np.zeros(1, np.int64))
    jitter = pairs.jitter(first, Draws(0, 0, draw))
    if reader.recipe and reader.recipe.points:
        _, _, coord, cell = map(torch.from_numpy, reader.batch(first, jitter))
        return {"coord": coord, "cell": cell}
    if not (reader.recipe and parameter_of(model, "scale")):
        return {}
    is_stored = reader.planes is not None and not reader.whole_images
    scale = reader.scales(first, jitter).item() if is_stored or reader.any_scale else None
    return {"scale": plain_scale(scale or reader.recipe.scales[0])}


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
def _leaving_no_trace(draw: int) -> Iterator[None]:
    """Leave the dataset's crops and the global random generators as they were."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]), serving(Serving(epoch=0, dry_run=True, draw=draw)):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _is_indexed(dataset: Any) -> bool:
    sized = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    return sized and not isinstance(dataset, IterableDataset)


def _pairs_in(dataset: Any) -> list[Pairs]:
    with suppress(IndexError):  # A Subset's bad indices are reported as its samples are read.
        ours = DatasetTree(dataset).own_leaves().values() if _is_indexed(dataset) else []
        return [each.pairs for each in ours]
    return []


def _marks_holes(dataset: Any) -> bool:
    """Whether it reads an eval file whose labels are NaN where pixels are missing."""
    readers = [part for pairs in _pairs_in(dataset) for part in pairs.reader.members()]
    return any(reader.whole_images and reader.details().get("missing") for reader in readers)


def _spread(length: int, limit: int) -> Array:
    return np.linspace(0, length - 1, min(limit, length)).round().astype(np.int64)


def _survey_whole_batches(dataset: Any, limit: int, survey: Survey, draw: int) -> bool:
    """Read many pairs at a time, or return False if each sample must be read on its own."""
    if not _is_indexed(dataset):
        return False
    try:
        tree = DatasetTree(dataset)
    except IndexError:  # A Subset has bad indices. Reading each sample will report them.
        return False
    source = tree.cuttable_leaf()
    if source is None or source.finish.transform is not None:
        return False
    pairs, indices = source.pairs, _spread(len(dataset), limit)
    values = math.prod(pairs.reader.hr_shape or ())
    step = min(_CHUNK, max(1, _VALUES_IN_A_CHUNK // values))
    for start in range(0, len(indices), step):
        some = indices[start : start + step]
        in_file = pairs.in_file(tree.find(some)[1])
        lr, hr, *_ = pairs.reader.batch(in_file, pairs.jitter(in_file, Draws(0, 0, draw)))
        survey.add(some, lr, hr)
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
    """Run the user's ``collate`` on each batch.

    Shuffling would mix the batches, so each is also collated with a sample of the first good one.
    """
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


def _name_samples(indices: Sequence[int]) -> str:
    noun = "samples" if len(indices) > 1 else "sample"
    return f"{noun} {few(indices, 10)}"


def model_problems(
    model: Callable[..., Any], lr: Array, hr: Array, keywords: dict[str, Any]
) -> list[str]:
    """Run a copy of the model on ``lr``, and describe how its output fails to match ``hr``."""
    batch = torch.tensor(np.ascontiguousarray(lr))
    if isinstance(model, torch.nn.Module):
        if isinstance(model, (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)):
            model = model.module
        # weight_norm leaves a computed weight on each layer, which deepcopy refuses.
        values = (value for module in model.modules() for value in vars(module).values())
        computed = {id(v): v.detach().cpu() for v in values if torch.is_tensor(v) and not v.is_leaf}
        model = copy.deepcopy(model, computed).cpu().eval()
    try:
        with torch.no_grad():
            output = as_array(model(batch, **keywords))
    except Exception as error:
        hint = _ON_CHANNELS if "channel" in str(error) else ""
        return [f"The model fails on a {lr.dtype} input of shape {lr.shape}: {error}.{hint}"]
    if output.shape != hr.shape:
        return [
            f"The model turns {lr.shape[1:]} into {output.shape[1:]}, but the label is "
            f"{hr.shape[1:]}. {_remedy(lr.shape, output.shape, hr.shape)}"
        ]
    if np.isfinite(lr).all() and not np.isfinite(output).all():
        return ["The model gives NaN or infinity for a finite input. Check its weights."]
    return []


def _for_channels(wanted: int, held: int) -> str:
    if {wanted, held} == {1, 3}:
        return f"Prepare with --color {'rgb' if wanted == 3 else 'y'}"
    if wanted < held:
        return f"Prepare with --color bands and choose {count(wanted, 'band')} with --bands"
    return f"Prepare images of {wanted} bands with --color bands"


def _remedy(lr: Shape, output: Shape, label: Shape) -> str:
    """Return the options of ``prepare`` that would give labels of the output's shape."""
    if not len(lr) == len(output) == len(label) == 4:
        return "Both must be (C, H, W) for each sample."
    if output[1] != label[1]:
        return f"{_for_channels(output[1], label[1])}, or change its last layer."
    ratio = -(-output[-1] // lr[-1])
    lost = ratio * lr[-1] - output[-1]
    flags, aside = [], ""
    if ratio != -(-label[-1] // lr[-1]):
        small = f"--preset {'fsrcnn (or espcn)' if label[1] == 1 else 'edsr'} --scale {ratio}"
        flags.append("--preset srcnn (or vdsr)" if ratio == 1 else small)
        aside = " A network for denoising needs --scale 1 instead." if ratio == 1 else ""
    if lost % 2:
        return f"It loses {lost} pixels, which no even border matches. Check its padding."
    if lost or not flags:
        flags.append(f"--label-border {lost // 2}")
    if label[1] not in (1, 3):  # A preset alone would make them Y or RGB.
        flags.append("--color bands")
    padding = ", or pad its convolutions" if lost else ""
    return f"Prepare with {' '.join(flags)}{padding}.{aside}"
