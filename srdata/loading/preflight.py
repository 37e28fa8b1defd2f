"""``check``: finding, on the CPU and before training, what would stop it hours in."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate

from srdata.base.options import whole_number
from srdata.base.wording import bullets, few
from srdata.errors import OptionError, SRDataError
from srdata.loading.loader import PatchLoader
from srdata.loading.nesting import Nest
from srdata.loading.order import Draws
from srdata.pixels.levels import Array
from srdata.pixels.metrics import as_array
from srdata.store.reader import Shape

_KEYS = (("lr", "hr"), ("lq", "gt"), ("input", "target"), ("data", "label"))
_CHUNK = 256


@dataclass(frozen=True)
class Checked:
    """What a sound dataset holds. The shapes are those of most of its samples."""

    samples: int
    lr_shape: Shape
    hr_shape: Shape
    target_min: float
    target_max: float


def check(
    dataset_or_loader: Any,
    model: Callable[[torch.Tensor], Any] | None = None,
    *,
    limit: int = 1_000_000,
    tolerance: float = 0.0,
) -> Checked:
    """Read any dataset of ``(input, target)`` pairs, and raise ``SRDataError`` naming every fault.

    It looks for sizes that would break collation, non-finite values, targets outside [0, 1] by more
    than ``tolerance``, and a ``model`` whose output does not match the label. A copy of the model
    runs on the CPU. At most ``limit`` samples are read, spread evenly over the dataset.
    """
    dataset, batch_size, collate = dataset_or_loader, None, None
    if isinstance(dataset, (DataLoader, PatchLoader)):
        sampler = getattr(dataset, "batch_sampler", None)
        batch_size = getattr(sampler, "batch_size", dataset.batch_size) or 1
        if sampler is not None and getattr(dataset, "collate_fn", None) is not default_collate:
            collate = getattr(dataset, "collate_fn", None)
        dataset = dataset.dataset
    if isinstance(dataset, (str, bytes)) or not any(
        hasattr(dataset, method) for method in ("__getitem__", "__iter__")
    ):
        raise OptionError(f"check takes a dataset or a loader, not {dataset!r}.")
    survey = _Survey(tolerance)
    with torch.random.fork_rng(devices=[]):
        limit = whole_number("limit", limit, 1)
        for indices, lr, hr in _read(dataset, limit, collate, batch_size or 1, survey):
            survey.add(indices, lr, hr)
        problems = survey.problems(must_stack=batch_size != 1 and collate is None)
        if model is not None and survey.shapes:
            problems += _model_problems(model, *survey.examples[survey.usual])
    if problems:
        raise SRDataError(f"This would break training:{bullets(problems)}")
    samples = sum(map(len, survey.shapes.values()))
    return Checked(samples, *survey.usual, survey.low, survey.high)


class _Survey:
    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self.shapes: defaultdict[tuple[Shape, Shape], list[int]] = defaultdict(list)
        self.examples: dict[tuple[Shape, Shape], tuple[Array, Array]] = {}
        self.failures: defaultdict[str, list[int]] = defaultdict(list)
        self.low, self.high = np.inf, -np.inf
        self._outside: list[int] = []
        self._not_finite: dict[str, list[int]] = {"inputs": [], "targets": []}

    @property
    def usual(self) -> tuple[Shape, Shape]:
        return max(self.shapes, key=lambda shapes: len(self.shapes[shapes]))

    def add(self, indices: Array, lr: Array, hr: Array) -> None:
        shapes = lr.shape[1:], hr.shape[1:]
        self.shapes[shapes].extend(indices.tolist())
        if shapes not in self.examples and shapes == self.usual:
            self.examples = {shapes: (lr[:1], hr[:1])}
        inputs, targets = lr.reshape(len(lr), -1), hr.reshape(len(hr), -1)
        for found, values in zip(self._not_finite.values(), (inputs, targets), strict=True):
            found.extend(indices[~np.isfinite(values).all(axis=1)].tolist())
        if targets.size:
            low, high = np.fmin.reduce(targets, axis=1), np.fmax.reduce(targets, axis=1)
            outside = (low < -self._tolerance) | (high > 1 + self._tolerance)
            self._outside.extend(indices[outside].tolist())
            self.low = float(np.fmin(self.low, np.fmin.reduce(low)))
            self.high = float(np.fmax(self.high, np.fmax.reduce(high)))

    def problems(self, must_stack: bool) -> list[str]:
        found = [f"{_samples(indices)} {cause}" for cause, indices in self.failures.items()]
        if not self.shapes:
            return found or ["The dataset is empty. Check its path and its patch size."]
        if must_stack and len(self.shapes) > 1:
            usual = self.usual
            odd = [f"{_samples(i)}: {s[0]} to {s[1]}" for s, i in self.shapes.items() if s != usual]
            found.append(
                f"Sizes differ, so batches cannot be stacked. Most pairs are {usual[0]} to "
                f"{usual[1]}, but not {few(odd, 10)}. Cut patches with `srdata prepare`, "
                "use H5EvalDataset(file, crop=N), or check a DataLoader with batch_size=1."
            )
        span = f"min {self.low:g}, max {self.high:g}"
        for name, indices in self._not_finite.items():
            if indices:
                found.append(
                    f"The {name} of {_samples(indices)} are not finite: they hold NaN or infinity "
                    f"(targets: {span}). Repair or remove them."
                )
        if self._outside:
            way_out = "Divide by 255" if 16 < self.high < 300 else "Rescale or clamp them"
            found.append(
                f"The targets of {_samples(self._outside)} lie outside [0, 1]: {span}. {way_out}."
            )
        return found


def _samples(indices: Sequence[int]) -> str:
    return f"sample{'s' * (len(indices) > 1)} {few(indices, 10)}"


def _read(
    dataset: Any, limit: int, collate: Any, batch_size: int, survey: _Survey
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield (indices, inputs, targets) stacked, and tell ``survey`` of what cannot be read."""
    sized = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if isinstance(dataset, IterableDataset) or not sized:
        samples: Iterator[tuple[int, Any]] = enumerate(itertools.islice(dataset, limit))
    else:
        indices = (
            np.linspace(0, len(dataset) - 1, min(limit, len(dataset))).round().astype(np.int64)
        )
        nest = Nest(dataset)
        source = nest.only()
        if source and source.transform is None and collate is None:
            pairs = source.pairs
            for start in range(0, len(indices), _CHUNK):
                some = indices[start : start + _CHUNK]
                in_file = pairs.in_file(nest.find(some)[1])
                lr, hr = pairs.reader.batch(in_file, pairs.jitter(in_file, Draws(0)))
                yield some, lr, hr
            return
        samples = _fetched(dataset, indices.tolist(), survey)
    previous: list[Any] = []
    while group := dict(itertools.islice(samples, batch_size if collate else 1)):
        try:
            if collate:
                lr, hr = _as_pair(collate(list(group.values())))
                if previous and batch_size > 1:  # A shuffle would mix the batches.
                    collate([previous[0], *list(group.values())[: batch_size - 1]])
                previous = previous or list(group.values())
            else:
                lr, hr = (values[None] for values in _as_pair(*group.values()))
        except Exception as error:
            cause = f"failed in collate_fn ({error})." if collate else str(error)
            survey.failures[cause].extend(group)
        else:
            yield np.resize(list(group), len(hr)), lr, hr


def _fetched(dataset: Any, indices: list[int], survey: _Survey) -> Iterator[tuple[int, Any]]:
    for index in indices:
        try:
            sample = dataset[index]
        except Exception as error:
            survey.failures[f"could not be read ({type(error).__name__}: {error})."].append(index)
        else:
            yield index, sample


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


def _model_problems(model: Callable[[torch.Tensor], Any], lr: Array, hr: Array) -> list[str]:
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
            output = as_array(model(batch))
    except Exception as error:
        hint = " For RGB prepare with --color rgb; for Y, --color y." * ("channel" in str(error))
        return [f"The model fails on a {lr.dtype} input of shape {lr.shape}: {error}.{hint}"]
    if output.shape != hr.shape:
        return [
            f"The model turns {lr.shape[1:]} into {output.shape[1:]}, but the label is "
            f"{hr.shape[1:]}. {_remedy(lr.shape, output.shape, hr.shape)}"
        ]
    if np.isfinite(lr).all() and not np.isfinite(output).all():
        return ["The model gives NaN or infinity for a finite input. Check its weights."]
    return []


def _remedy(lr: Shape, output: Shape, label: Shape) -> str:
    if not len(lr) == len(output) == len(label) == 4:
        return "Both must be (C, H, W) for each sample."
    if output[1] != label[1]:
        return f"Prepare with --color {'rgb' if output[1] == 3 else 'y'}, or change its last layer."
    ratio = -(-output[-1] // lr[-1])
    lost = ratio * lr[-1] - output[-1]
    flags = []
    if ratio != -(-label[-1] // lr[-1]):
        small = f"--preset {'edsr' if label[1] == 3 else 'fsrcnn (or espcn)'} --scale {ratio}"
        flags.append("--preset srcnn (or vdsr)" if ratio == 1 else small)
    if lost % 2:
        return f"It loses {lost} pixels, which no even border matches. Check its padding."
    if lost or not flags:
        flags.append(f"--label-border {lost // 2}")
    return f"Prepare with {' '.join(flags)}{', or pad its convolutions' * bool(lost)}."
