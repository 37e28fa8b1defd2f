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
from srdata.pixels.enlarger import Enlarger, with_luma
from srdata.pixels.levels import Array, to_depth
from srdata.pixels.metrics import psnr, ssim
from srdata.recipes.recipe import COLORS
from srdata.scoring.case import Case, recolour
from srdata.scoring.halves import GivenSet, HalfSet, open_given, set_names
from srdata.scoring.results import Results
from srdata.scoring.testsets import FileSet, FolderSet, Reading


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
    """The rows, the baseline first for each set and scale, and their protocol in words."""

    rows: list[Row]
    protocol: str

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Row:
        return self.rows[index]


def baseline_name(scale: int) -> str:
    """Name the row that shows what a method has to beat."""
    return "input" if scale == 1 else "bicubic"


class Scorer:
    """Opens and checks the sets once; ``score`` may then be called many times."""

    def __init__(
        self,
        paths: Sequence[GivenSet],
        scales: tuple[int, ...],
        reading: Reading,
        color: str = "y",
        shave: int | None = None,
    ) -> None:
        self._color = one_of("--color", color, COLORS)
        self._shave = None if shave is None else whole_number("--shave", shave, 0)
        self._decoder = reading.decoder
        self._tasks: list[tuple[str, FolderSet | FileSet | HalfSet, int]] = []
        for path, name in zip(paths, set_names(paths), strict=True):
            images = open_given(path, scales, reading)
            chosen = [s for s in scales if s in (images.scales or scales)] or images.scales
            if not chosen:
                raise OptionError(f"{path} holds plain images, so give --scale, as in --scale 3.")
            self._tasks += [(name, images, s) for s in chosen]

    def score(
        self,
        model_for: Callable[[int], Enlarger] | None = None,
        results_dir: str | None = None,
        progress: Progress | None = None,
    ) -> Evaluation:
        for _, images, scale in self._tasks:
            if (cause := images.missing_inputs(scale)) and (model_for or not results_dir):
                raise SRDataError(cause)
        models = {scale: model_for(scale) for _, _, scale in self._tasks} if model_for else {}
        results = self._find_results(results_dir) if results_dir else [None] * len(self._tasks)
        total, done = sum(len(images.sizes(scale)) for _, images, scale in self._tasks), 0
        rows, hides_colour = [], False
        for (dataset, images, scale), theirs in zip(self._tasks, results, strict=True):
            scores, model = defaultdict(list), models.get(scale)
            has_inputs = not images.missing_inputs(scale)
            with theirs.notes if theirs else nullcontext():
                for place, case in enumerate(images.cases(scale)):
                    for method, score in self._scores(case, has_inputs, model, theirs, place):
                        scores[method].append(score)
                    hides_colour |= self._hides_colour(case)
                    done += 1
                    if progress:
                        progress(done, total)
            for method, each in scores.items():
                means = fmean(s.psnr for s in each), fmean(s.ssim for s in each)
                rows.append(Row(dataset, scale, method, *means, each))
        return Evaluation(rows, self._protocol(hides_colour))

    def _hides_colour(self, case: Case) -> bool:
        """Super-resolution is scored on Y by custom, but colour denoising on RGB."""
        return case.scale == 1 and self._color == "y" and case.native != "y" and not case.grey

    def _protocol(self, hides_colour: bool) -> str:
        scales = {scale for _, _, scale in self._tasks}
        if self._shave is not None:
            border = f"less {self._shave} pixels on each side"
        elif scales == {1}:
            border = "with no border left out"
        else:
            border = "less as many pixels as the scale on each side"
            border += " (none at x1)" * (1 in scales)
        return (
            f"PSNR (dB) / SSIM on {'Y (BT.601)' if self._color == 'y' else 'RGB'}, rounded to "
            f"8 bits, {border}, averaged over images. SSIM: 11x11 Gaussian window, sigma 1.5."
            + " Y leaves out errors of colour; to count them, score with --color rgb."
            * hides_colour
        )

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
        self,
        case: Case,
        has_input: bool,
        model: Enlarger | None,
        results: Results | None,
        place: int,
    ) -> Iterator[tuple[str, ImageScore]]:
        if results and results.multiple != case.scale:
            case = case.cut_to(results.multiple)
        plain, truth = case.bicubic(self._color)
        methods = []
        if has_input:
            methods.append(baseline_name(case.scale))
            yield methods[-1], self._compare(case, plain, truth)
        del plain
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
        usual = 0 if case.scale == 1 else case.scale  # Papers on denoising leave out no border.
        shave = usual if self._shave is None else self._shave
        try:
            values = [f(output[None], truth[None], shave=shave) for f in (psnr, ssim)]
        except OptionError as error:
            flag = "--scale or --shave" if self._shave is None else "--shave"
            way_out = f"Lower {flag}, or remove it." if shave else "Remove it."
            raise SRDataError(f"{case.name}: {error} {way_out}") from error
        return ImageScore(case.name, *values)


def _unused(name: str, taken: list[str]) -> str:
    return f"{name} (2)" if name in taken else name
