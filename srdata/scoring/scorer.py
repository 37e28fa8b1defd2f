"""Scoring methods on test sets under the papers' protocol."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from srdata.base.options import one_of, whole_number
from srdata.base.parallel import Progress
from srdata.base.wording import few
from srdata.errors import OptionError, SRDataError
from srdata.images.find import short_name
from srdata.pixels.enlarger import Enlarger, with_luma
from srdata.pixels.levels import Array, to_depth
from srdata.pixels.metrics import psnr, ssim
from srdata.recipes.recipe import COLORS
from srdata.scoring.case import Case, recolour
from srdata.scoring.results import Results
from srdata.scoring.testsets import FileSet, FolderSet, Reading, open_set


@dataclass(frozen=True)
class ImageScore:
    image: str
    psnr: float
    ssim: float


@dataclass(frozen=True)
class Row:
    """One method on one set at one scale. ``psnr``, in dB, and ``ssim`` are means over images."""

    dataset: str
    scale: int
    method: str
    psnr: float
    ssim: float
    per_image: list[ImageScore]

    @property
    def images(self) -> int:
        return len(self.per_image)


@dataclass(frozen=True)
class Evaluation:
    """The rows, bicubic first for each set and scale, and their protocol in words."""

    rows: list[Row]
    protocol: str

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Row:
        return self.rows[index]


class Scorer:
    """Opens and checks the sets once; ``score`` may then be called many times."""

    def __init__(
        self,
        paths: Sequence[str],
        scales: tuple[int, ...],
        reading: Reading,
        color: str = "y",
        shave: int | None = None,
    ) -> None:
        self._color = one_of("--color", color, COLORS)
        self._shave = None if shave is None else whole_number("--shave", shave, 0)
        self._decoder = reading.decoder
        short = [short_name(path) for path in paths]
        self._tasks: list[tuple[str, FolderSet | FileSet, int]] = []
        for path, name in zip(paths, short, strict=True):
            images = open_set(path, scales, reading)
            chosen = [s for s in scales if s in (images.scales or scales)] or images.scales
            if not chosen:
                raise OptionError(f"{path} holds plain images, so give --scale, as in --scale 3.")
            self._tasks += [(name if short.count(name) == 1 else path, images, s) for s in chosen]

    def score(
        self,
        model_for: Callable[[int], Enlarger] | None = None,
        results_dir: str | None = None,
        progress: Progress | None = None,
    ) -> Evaluation:
        models = {scale: model_for(scale) for _, _, scale in self._tasks} if model_for else {}
        results = self._find_results(results_dir) if results_dir else [None] * len(self._tasks)
        total, done = sum(len(images.sizes(scale)) for _, images, scale in self._tasks), 0
        rows = []
        for (dataset, images, scale), theirs in zip(self._tasks, results, strict=True):
            scores = defaultdict(list)
            with theirs.notes if theirs else nullcontext():
                for place, case in enumerate(images.cases(scale)):
                    for method, score in self._scores(case, models.get(scale), theirs, place):
                        scores[method].append(score)
                    done += 1
                    if progress:
                        progress(done, total)
            for method, each in scores.items():
                means = fmean(s.psnr for s in each), fmean(s.ssim for s in each)
                rows.append(Row(dataset, scale, method, *means, each))
        border = "as many pixels as the scale" if self._shave is None else f"{self._shave} pixels"
        protocol = (
            f"PSNR (dB) / SSIM on {'Y (BT.601)' if self._color == 'y' else 'RGB'}, rounded to "
            f"8 bits, less {border} on each side, averaged over images. "
            "SSIM: 11x11 Gaussian window, sigma 1.5."
        )
        return Evaluation(rows, protocol)

    def _find_results(self, folder: str) -> Sequence[Results | None]:
        results = [
            Results(folder, dataset, images.sizes(scale), scale, self._decoder)
            for dataset, images, scale in self._tasks
        ]
        uses = Counter(source for each in results for source in each.sources)
        if reused := [source.name for source, times in uses.items() if times > 1]:
            raise SRDataError(
                f"{few(reused)} in {folder} would be scored more than once. Give one set and "
                "one --scale, or put the set's name and x2, x3 or x4 in the results' paths."
            )
        return results

    def _scores(
        self, case: Case, model: Enlarger | None, results: Results | None, place: int
    ) -> Iterator[tuple[str, ImageScore]]:
        if results and results.multiple != case.scale:
            case = case.cut_to(results.multiple)
        plain, truth = case.bicubic(self._color)
        yield "bicubic", self._compare(case, plain, truth)
        del plain
        methods = ["bicubic"]
        if model:
            methods.append(_unused(model.name, methods))
            yield methods[-1], self._compare(case, self._run(model, case), truth)
        if results:
            output = results.read(place, case, truth, self._color)
            yield _unused(results.name, methods), self._compare(case, output, truth)

    def _run(self, model: Enlarger, case: Case) -> Array:
        color = "rgb" if model.channels == 3 else "y"
        if color == "y" and self._color == "rgb" and not case.grey:
            luma = model.in_pieces(case.pair(color, model.upsampled)[0])
            output = with_luma(case.pair("rgb", True)[0], case.pair("y", True)[0], luma)
            return to_depth(output, 255, np.uint8)
        output = model.in_pieces(case.pair(color, model.upsampled)[0], rounded=True)
        return recolour(output, self._color, case.grey)

    def _compare(self, case: Case, output: Array, truth: Array) -> ImageScore:
        shave = case.scale if self._shave is None else self._shave
        try:
            values = [f(output[None], truth[None], shave=shave) for f in (psnr, ssim)]
        except OptionError as error:
            flag = "--scale or --shave" if self._shave is None else "--shave"
            raise SRDataError(f"{case.name}: {error} Lower {flag}, or remove it.") from error
        return ImageScore(case.name, *values)


def _unused(name: str, taken: list[str]) -> str:
    return f"{name} (2)" if name in taken else name
