"""What ``check`` has seen of a dataset, and the faults in it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from srdata.base.messages import few
from srdata.pixels.levels import Array
from srdata.store.reader import Shape


class Survey:
    """If ``holes`` are expected, NaN in a target marks one, and is no fault."""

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
