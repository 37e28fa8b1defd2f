"""Scoring methods on test sets, one image at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from statistics import fmean
from typing import NamedTuple

import numpy as np

from srdata.base.parallel import Progress
from srdata.base.wording import few
from srdata.errors import OptionError, SRDataError
from srdata.pixels.enlarger import Enlarger, with_luma
from srdata.pixels.levels import Array, to_depth
from srdata.pixels.metrics import psnr, ssim
from srdata.scoring.case import Case
from srdata.scoring.evaluation import Evaluation
from srdata.scoring.halves import GivenSet
from srdata.scoring.methods import Entrant, Folder
from srdata.scoring.metrics import Metric
from srdata.scoring.protocols import POINTER, Protocol
from srdata.scoring.results import NoResults, Results, require_consistent
from srdata.scoring.rows import ImageScore, Row, baseline_name
from srdata.scoring.tasks import Task, open_tasks
from srdata.scoring.testsets import Reading


class Output(NamedTuple):
    """What a method made of image ``place`` of a task, as 8-bit planes: RGB, or else Y or grey."""

    task: Task
    place: int
    case: Case
    method: str
    planes: Array

    def in_colour(self) -> Array:
        if self.method == baseline_name(self.case.scale) and self.case.native != "y":
            return self.case.bicubic("rgb")[0]
        return self.case.in_colour(self.planes)


class Scorer:
    """Opens and checks the sets once; ``score`` may then be called many times."""

    def __init__(
        self,
        sets: Sequence[GivenSet],
        scales: tuple[int, ...],
        reading: Reading,
        protocol: Protocol | None = None,
        metrics: Sequence[Metric] = (),
    ) -> None:
        self._protocol, self._metrics = protocol or Protocol(), metrics
        self._reading, self.tasks = reading, open_tasks(sets, scales, reading)

    @property
    def scales(self) -> list[int]:
        return list(dict.fromkeys(task.scale for task in self.tasks))

    def score(self, model_for: Callable[[int], Enlarger]) -> Evaluation:
        self.require_inputs()
        return self.score_all({scale: [model_for(scale)] for scale in self.scales})

    def require_inputs(self) -> None:
        for task in self.tasks:
            if cause := task.images.missing_inputs(task.scale):
                raise SRDataError(cause)

    def score_all(
        self,
        entrants: Mapping[int, Sequence[Entrant]],
        progress: Progress | None = None,
        keep: Callable[[Output], None] | None = None,
    ) -> Evaluation:
        """``keep`` is shown every output, the baseline's too."""
        rows, hides_colour, has_rgb = [], False, False
        total, done = sum(len(task.sizes) for task in self.tasks), 0
        by_task, gaps = self._with_results(entrants)
        for task, methods in zip(self.tasks, by_task, strict=True):
            scores: defaultdict[str, list[ImageScore]] = defaultdict(list)
            with ExitStack() as notes:
                folders = [each for each in methods if isinstance(each, Results)]
                for folder in folders:
                    notes.enter_context(folder.notes)
                for place, case in enumerate(task.images.cases(task.scale)):
                    if folders and folders[0].multiple != case.scale:
                        case = case.cut_to(folders[0].multiple)
                    for output, truth in self._outputs(task, place, case, methods):
                        scores[output.method].append(self._compare(output, truth))
                        has_rgb |= len(output.planes) == 3 and case.scale > 1
                        if keep:
                            keep(output)
                    hides_colour |= case.scale == 1 and case.native != "y" and not case.grey
                    done += 1
                    if progress:
                        progress(done, total)
            rows += [self._mean(task, method, each) for method, each in scores.items()]
        return self._evaluation(rows, gaps, hides_colour, has_rgb)

    def _evaluation(
        self, rows: list[Row], notes: list[str], hides_colour: bool, has_rgb: bool
    ) -> Evaluation:
        protocol, words = self._protocol, [self._protocol.in_words(self.scales)]
        if hides_colour and protocol.color == "y":  # Colour denoising is scored on RGB by custom.
            words.append("Y leaves out errors of colour; to count them, score with --color rgb.")
        if self._reading.lr_dirs:
            words.append("The inputs are the given LR images.")
        if self._metrics:
            words.append(
                f"{few([m.name for m in self._metrics], 99)}: on 8-bit RGB, less the same border."
            )
        if has_rgb and protocol.output_color == "y" and not protocol.chosen:
            notes = [*notes, POINTER]
        higher = {metric.name: metric.higher_is_better for metric in self._metrics}
        return Evaluation(rows, " ".join(words), notes, higher)

    def _with_results(
        self, entrants: Mapping[int, Sequence[Entrant]]
    ) -> tuple[list[list[Enlarger | Results]], list[str]]:
        """Return each task's methods, with each folder's files found and checked, and any notes.

        Among several methods, a folder is left out where it has nothing, if it serves elsewhere.
        """
        methods: list[list[Enlarger | Results]] = [[] for _ in self.tasks]
        absent: list[tuple[str, NoResults]] = []
        notes = []
        for task, found in zip(self.tasks, methods, strict=True):
            for each in entrants[task.scale]:
                try:
                    found.append(self._opened(each, task))
                except NoResults as error:
                    absent.append((each.name, error))
                    notes.append(f"{each.name} has no results for {task.name} at x{task.scale}.")
        scored = {method.name for found in methods for method in found}
        for name, fault in absent:
            if name not in scored or len(scored) < 2:
                raise fault
        require_consistent([[m for m in each if isinstance(m, Results)] for each in methods])
        return methods, notes

    def _opened(self, entrant: Entrant, task: Task) -> Enlarger | Results:
        if not isinstance(entrant, Folder):
            return entrant
        return Results(*entrant, task.name, task.sizes, task.scale, self._reading.decoder)

    def _outputs(
        self, task: Task, place: int, given: Case, methods: Sequence[Enlarger | Results]
    ) -> Iterator[tuple[Output, Array]]:
        case = self._protocol.posed(given)
        plain, truth = case.bicubic(self._protocol.output_color)
        if not task.images.missing_inputs(task.scale):
            yield Output(task, place, case, baseline_name(case.scale), plain), truth
        del plain
        for method in methods:
            if isinstance(method, Results):
                planes = method.read(place, given, truth)
            else:
                try:
                    planes = self._run(method, case)
                except SRDataError as error:
                    raise SRDataError(f"{case.name} of {task.name}: {error}") from error
            yield Output(task, place, case, method.name, planes), truth

    def _run(self, model: Enlarger, case: Case) -> Array:
        color = "rgb" if model.channels == 3 else "y"
        if color == "y" and self._protocol.output_color == "rgb" and not case.grey:
            luma = model.in_pieces(case.pair(color, model.upsampled)[0])
            output = with_luma(case.pair("rgb", True)[0], case.pair("y", True)[0], luma)
            return to_depth(output, 255, np.uint8)
        return model.in_pieces(case.pair(color, model.upsampled)[0], rounded=True)

    def _compare(self, output: Output, truth: Array) -> ImageScore:
        protocol, case = self._protocol, output.case
        shave = protocol.border(case.scale)
        ours, theirs = (protocol.scored(planes, case)[None] for planes in (output.planes, truth))
        try:
            values = [f(ours, theirs, data_range=255, shave=shave) for f in (psnr, ssim)]
        except OptionError as error:
            flag = "--scale or --shave" if protocol.shave is None else "--shave"
            way_out = f"Lower {flag}, or remove it." if shave else "Remove it."
            raise SRDataError(f"{case.name}: {error} {way_out}") from error
        return ImageScore(case.name, values[0], values[1], self._own_metrics(output, shave))

    def _own_metrics(self, output: Output, shave: int) -> dict[str, float]:
        if not self._metrics:
            return {}
        if output.case.native == "y" and not output.case.grey:
            raise SRDataError(
                f"{output.task.name} is stored as Y alone, and --metric needs RGB. Evaluate on the "
                "folder of images, or prepare the file with --color rgb."
            )
        inner = np.s_[:, shave : -shave or None, shave : -shave or None]
        ours, truth = output.in_colour()[inner], output.case.truth_in_colour()[inner]
        return {metric.name: metric(ours, truth, output.case.name) for metric in self._metrics}

    def _mean(self, task: Task, method: str, scores: list[ImageScore]) -> Row:
        means = fmean(s.psnr for s in scores), fmean(s.ssim for s in scores)
        others = {m.name: fmean(s.metrics[m.name] for s in scores) for m in self._metrics}
        return Row(task.name, task.scale, method, *means, scores, others)
