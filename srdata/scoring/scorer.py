"""Scoring methods on test sets, one image at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from srdata.base.messages import few
from srdata.base.parallel import Progress
from srdata.errors import OptionError, SRDataError
from srdata.pixels.enlarger import Enlarger
from srdata.pixels.levels import Array
from srdata.scoring.account import Account
from srdata.scoring.case import Case
from srdata.scoring.halves import GivenSet
from srdata.scoring.methods import Entrant, Folder
from srdata.scoring.metrics import Metric
from srdata.scoring.protocols import Protocol
from srdata.scoring.reading import Reading
from srdata.scoring.result_files import NoResults
from srdata.scoring.results import Results, require_consistent
from srdata.scoring.scores import less_border, nothing_to_score, score
from srdata.scoring.tables import Evaluation, ImageScore, Row, baseline_name
from srdata.scoring.tasks import Task, open_tasks


class Output(NamedTuple):
    """What a method made of image ``place`` of a task, from 0 to 255: RGB, Y, grey or bands."""

    task: Task
    place: int
    case: Case
    method: str
    planes: Array

    def in_colour(self) -> Array:
        if self.method == baseline_name(self.case.scale) and self.case.native != "y":
            return self.case.bicubic("bands" if self.case.native == "bands" else "rgb")[0]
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

    @property
    def band_counts(self) -> list[int]:
        """How many bands the images have, in the sets whose bands are kept."""
        return sorted({bands for task in self.tasks for bands in task.images.band_counts})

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
        rows, account = [], Account(self._protocol)
        total, done = sum(len(task.sizes) for task in self.tasks), 0
        by_task, gaps = self._with_results(entrants)
        for task, methods in zip(self.tasks, by_task, strict=True):
            scores: defaultdict[str, list[ImageScore]] = defaultdict(list)
            with ExitStack() as notes:
                folders = [each for each in methods if isinstance(each, Results)]
                for folder in folders:
                    notes.enter_context(folder.reporting())
                for place, case in enumerate(task.images.cases(task.scale)):
                    if folders and folders[0].multiple != case.scale:
                        case = case.cut_to(folders[0].multiple)
                    for output, truth in self._outputs(task, place, case, methods, account, keep):
                        scores[output.method].append(self._compare(output, truth))
                        if keep:
                            keep(output)
                    done += 1
                    if progress:
                        progress(done, total)
            if not scores and (causes := " ".join(account.left_out(task))):
                raise SRDataError(f"Nothing is left to score. {causes} Use other images.")
            one_unit = account.has_one_unit(task)
            rows += [self._mean(task, method, each, one_unit) for method, each in scores.items()]
        return self._evaluation(rows, gaps, account)

    def _evaluation(self, rows: list[Row], gaps: list[str], account: Account) -> Evaluation:
        words = account.in_words(self.scales, rows)
        if self._reading.lr_dirs:
            words.append("The inputs are the given LR images.")
        if self._metrics:
            names = few([metric.name for metric in self._metrics], 99)
            words.append(f"{names}: {account.metrics_in_words()}.")
        higher: dict[str, bool | None] = {name: False for row in rows for name in row.metrics}
        higher |= {metric.name: metric.higher_is_better for metric in self._metrics}
        return Evaluation(rows, " ".join(words), gaps + account.notes(rows), higher)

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
        return Results(*entrant, task.name, task.sizes, task.scale, task.images.decoder)

    def _outputs(
        self,
        task: Task,
        place: int,
        given: Case,
        methods: Sequence[Enlarger | Results],
        account: Account,
        keep: Callable[[Output], None] | None,
    ) -> Iterator[tuple[Output, Array]]:
        protocol = self._protocol
        case, color = protocol.posed(given), protocol.output_color(given)
        plain, truth = case.bicubic(color)
        if cause := nothing_to_score(case, plain, truth, protocol.border(case.scale)):
            account.leave_out(task, case, cause)
            for model in methods:  # A folder of results must be whole, to be scored again.
                if keep and isinstance(model, Enlarger):
                    keep(Output(task, place, case, model.name, case.enlarged(model, color)))
            return
        if not task.images.missing_inputs(task.scale):
            yield Output(task, place, case, baseline_name(case.scale), plain), truth
        del plain
        has_rgb = False
        for method in methods:
            if isinstance(method, Results):
                planes = method.read(place, given, truth, protocol.border(case.scale))
            else:
                try:
                    planes = case.enlarged(method, color)
                except SRDataError as error:
                    raise SRDataError(f"{case.name} of {task.name}: {error}") from error
            has_rgb |= len(planes) == 3
            yield Output(task, place, case, method.name, planes), truth
        account.scored(task, given, has_rgb and color == "y")

    def _compare(self, output: Output, truth: Array) -> ImageScore:
        protocol, case = self._protocol, output.case
        shave = protocol.border(case.scale)
        ours, theirs = (protocol.scored(planes, case) for planes in (output.planes, truth))
        try:
            found = score(case, ours, theirs, shave)
        except OptionError as error:
            flag = "--scale or --shave" if protocol.shave is None else "--shave"
            way_out = f"Lower {flag}, or remove it." if shave else "Remove it."
            raise SRDataError(f"{case.name}: {error} {way_out}") from error
        return replace(found, metrics=found.metrics | self._own_metrics(output, shave))

    def _own_metrics(self, output: Output, shave: int) -> dict[str, float]:
        if not self._metrics:
            return {}
        case = output.case
        if case.native == "y" and not case.grey:
            raise SRDataError(
                f"{output.task.name} is stored as Y alone, and --metric needs RGB. Evaluate on the "
                "folder of images, or prepare the file with --color rgb."
            )
        ours, truth = output.in_colour(), case.truth_in_colour()
        if case.spoilt is not None:  # A metric takes whole images.
            ours = np.where(case.spoilt, truth, ours)
        ours, truth = (less_border(planes, shave).clip(0, 255) for planes in (ours, truth))
        return {metric.name: metric(ours, truth, case.name) for metric in self._metrics}

    def _mean(self, task: Task, method: str, scores: list[ImageScore], one_unit: bool) -> Row:
        """Errors in different units have no mean, and nor has a band that some images lack."""
        own = [metric.name for metric in self._metrics]
        names = [n for n in scores[0].metrics if all(n in each.metrics for each in scores)]
        names = names if one_unit else own
        means = fmean(s.psnr for s in scores), fmean(s.ssim for s in scores)
        others = {name: fmean(s.metrics[name] for s in scores) for name in names}
        return Row(task.name, task.scale, method, *means, scores, others)
