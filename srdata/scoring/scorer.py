"""Scoring methods on test sets, one image at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from itertools import repeat, tee
from statistics import fmean
from typing import NamedTuple

import numpy as np

from srdata.base.messages import few
from srdata.base.parallel import Progress
from srdata.errors import SRDataError
from srdata.inference.clips import FrameToEnlarge, frame_models
from srdata.models.model import Model
from srdata.pixels.geometry import Geometry, cut_to
from srdata.pixels.levels import Array
from srdata.scoring.footnotes import Footnotes
from srdata.scoring.methods import Folder, Method
from srdata.scoring.metrics import (
    METRICS,
    SSIM_WINDOW,
    Comparison,
    Metric,
    less_border,
    nothing_to_score,
)
from srdata.scoring.pair import Pair
from srdata.scoring.protocols import Protocol
from srdata.scoring.results import NoResults, Results, require_consistent
from srdata.scoring.tables import ClipScore, Evaluation, ImageScore, Row, baseline_name
from srdata.scoring.testset import GivenSet, SetRequest, TestSet, open_sets
from srdata.sources.clips import Frame, clip_order, frames_named


class Output(NamedTuple):
    """What a method made of image ``place`` of a set, from 0 to 255: RGB, Y, grey or bands."""

    test_set: TestSet
    place: int
    pair: Pair
    method: str
    planes: Array

    def in_colour(self) -> Array:
        color = self.pair.hr.color
        if self.method == baseline_name(self.pair.scale) and color != "y":
            return self.pair.baseline("bands" if color == "bands" else "rgb")[0]
        return self.pair.in_colour(self.planes)


class Scorer:
    """Opens and checks the sets once. ``score`` may then be called many times."""

    def __init__(
        self,
        sets: Sequence[GivenSet],
        request: SetRequest,
        protocol: Protocol,
        own_metrics: Sequence[Metric] = (),
    ) -> None:
        self._request, self._own_metrics = request, own_metrics
        self.protocol = protocol  #: The first call of ``score`` fills in its defaults.
        self._columns: dict[str, Metric] = {}  #: The metric that gave each further column.
        self.sets = open_sets(sets, request)

    @property
    def scales(self) -> list[float]:
        return list(dict.fromkeys(test_set.scale for test_set in self.sets))

    @property
    def band_counts(self) -> list[int]:
        """How many bands the images have, in the sets whose bands are kept."""
        return sorted({bands for test_set in self.sets for bands in test_set.band_counts})

    def require_inputs(self) -> None:
        for test_set in self.sets:
            if test_set.missing_inputs:
                raise SRDataError(test_set.missing_inputs)

    def score(
        self,
        by_scale: Mapping[float, Sequence[Method]],
        progress: Progress | None = None,
        keep: Callable[[Output], None] | None = None,
    ) -> Evaluation:
        """Score the baseline and each scale's methods. ``keep`` is shown every output."""
        total, done = sum(len(test_set.entries) for test_set in self.sets), 0
        by_set, gaps = self._with_results(by_scale)
        are_rgb = [method.is_rgb for methods in by_set for method in methods]
        if any(isinstance(each, Model) and each.frames for methods in by_set for each in methods):
            self.protocol = replace(self.protocol, clips=True)
        self.protocol = self.protocol.for_methods(are_rgb, self.sets)
        rows, footnotes = [], Footnotes(self.protocol)
        for test_set, methods in zip(self.sets, by_set, strict=True):
            scores: defaultdict[str, list[ImageScore]] = defaultdict(list)
            with ExitStack() as notes:
                folders = [each for each in methods if isinstance(each, Results)]
                for folder in folders:
                    notes.enter_context(folder.reporting())
                multiple = self._multiple(test_set, methods, folders)
                if multiple != test_set.scale and test_set.scale % 1:
                    gaps.append(
                        f"At x{test_set.scale}, {test_set.name} was cut to a multiple of "
                        f"{multiple} in place of LIIF's crop, so that every result lines up."
                    )
                for place, pair, ready in self._posed(test_set, methods, multiple):
                    outputs = self._outputs(test_set, place, pair, ready, footnotes, keep)
                    for output, truth in outputs:
                        scores[output.method].append(self._image_score(output, truth))
                        if keep:
                            keep(output)
                    done += 1
                    if progress:
                        progress(done, total)
            if not scores and (causes := " ".join(footnotes.left_out(test_set))):
                raise SRDataError(f"Nothing is left to score. {causes} Use other images.")
            one_unit = footnotes.has_one_unit(test_set)
            rows += [self._row(test_set, name, each, one_unit) for name, each in scores.items()]
        return self._evaluation(rows, gaps, footnotes)

    def _multiple(
        self, test_set: TestSet, methods: Sequence[Model | Results], folders: Sequence[Results]
    ) -> float:
        """Return the multiple to which HR is cut, so that every method's result lines up."""
        scale, block = test_set.scale, Geometry.of(test_set.scale).hr
        strict = [
            each.name for each in methods if isinstance(each, Model) and each.needs_whole_blocks
        ]
        if not folders:
            return block if strict or self.protocol.clips else scale
        multiple = folders[0].multiple
        is_ragged = any(cut_to(e.size, multiple) != cut_to(e.size, block) for e in test_set.entries)
        if strict and multiple == scale and is_ragged:
            raise SRDataError(
                f"At x{scale}, {strict[0]} needs HR cut to a multiple of {block}, and the results "
                f"in {folders[0].folder} have LIIF's crop. Score them in separate tables."
            )
        return multiple

    def _posed(
        self, test_set: TestSet, methods: Sequence[Model | Results], multiple: float
    ) -> Iterator[tuple[int, Pair, list[Model | Results]]]:
        """Yield each pair with its place, and each method as it is to run on that pair."""
        frames = _frames_of(test_set) if self.protocol.clips else []
        places = clip_order(frames) if frames else range(len(test_set.entries))
        pairs: Iterator[Pair] = (
            each if multiple == each.scale else each.cut_to(multiple)
            for each in test_set.pairs(places)
        )

        def to_enlarge(ahead: Iterator[Pair]) -> Iterator[FrameToEnlarge]:
            for place, given in zip(places, ahead, strict=True):
                task = self.protocol.task(given)
                enlarge = partial(
                    self.protocol.posed(task).enlarged, color=self.protocol.output_color(task)
                )
                yield FrameToEnlarge(frames[place], given.hr.starts_scene, enlarge)

        def for_each_pair(method: Model | Results) -> Iterator[Model | Results]:
            nonlocal pairs
            if not (isinstance(method, Model) and method.frames):
                return repeat(method)
            pairs, ahead = tee(pairs)
            return frame_models(to_enlarge(ahead), method)

        ready = list(map(for_each_pair, methods))
        for place, pair in zip(places, pairs, strict=True):
            yield place, pair, [next(each) for each in ready]

    def _evaluation(self, rows: list[Row], gaps: list[str], footnotes: Footnotes) -> Evaluation:
        words = footnotes.in_words(self.scales, rows)
        if self._request.lr_dirs:
            words.append("The inputs are the given LR images.")
        changes = {"aligned": self._request.align, "matched in colour": self._request.match_color}
        if done := [change for change, is_done in changes.items() if is_done]:
            words.append(f"HR was {' and '.join(done)} with LR.")
        if self._own_metrics:
            names = few([metric.name for metric in self._own_metrics], 99)
            words.append(f"{names}: {footnotes.metrics_in_words()}.")
        higher = {
            name: self._columns[name].higher_is_better for row in rows for name in row.metrics
        }
        return Evaluation(rows, " ".join(words), gaps + footnotes.notes(rows), higher)

    def _with_results(
        self, by_scale: Mapping[float, Sequence[Method]]
    ) -> tuple[list[list[Model | Results]], list[str]]:
        """Return each set's methods, with each folder's files found and checked, and any notes.

        Among several methods, a folder that has results for some sets is left out of the others.
        """
        methods: list[list[Model | Results]] = [[] for _ in self.sets]
        absent: list[tuple[str, NoResults]] = []
        notes = []
        for test_set, found in zip(self.sets, methods, strict=True):
            for each in by_scale[test_set.scale]:
                try:
                    found.append(Results(*each, test_set) if isinstance(each, Folder) else each)
                except NoResults as error:
                    absent.append((each.name, error))
                    notes.append(
                        f"{each.name} has no results for {test_set.name} at x{test_set.scale}."
                    )
        scored = {method.name for found in methods for method in found}
        for name, fault in absent:
            if name not in scored or len(scored) < 2:
                raise fault
        require_consistent([[m for m in each if isinstance(m, Results)] for each in methods])
        return methods, notes

    def _outputs(
        self,
        test_set: TestSet,
        place: int,
        given: Pair,
        methods: Sequence[Model | Results],
        footnotes: Footnotes,
        keep: Callable[[Output], None] | None,
    ) -> Iterator[tuple[Output, Array]]:
        """Yield the baseline's output and each method's, with the truth to compare it to."""
        protocol, given = self.protocol, self.protocol.task(given)
        pair, color = protocol.posed(given), protocol.output_color(given)
        baseline, truth = pair.baseline(color)
        if cause := nothing_to_score(pair, baseline, truth, protocol.border(pair.scale)):
            footnotes.leave_out(test_set, pair, cause)
            for model in methods:  # A folder of results must be whole, to be scored again.
                if keep and isinstance(model, Model):
                    keep(Output(test_set, place, pair, model.name, pair.enlarged(model, color)))
            return
        if not test_set.missing_inputs:
            yield Output(test_set, place, pair, baseline_name(pair.scale), baseline), truth
        del baseline
        for method in methods:
            if isinstance(method, Results):
                as_y = protocol.color_of(given) == "y"
                planes = method.read(place, given, truth, protocol.border(pair.scale), as_y)
            else:
                try:
                    planes = pair.enlarged(method, color)
                except SRDataError as error:
                    raise SRDataError(f"{pair.name} of {test_set.name}: {error}") from error
            yield Output(test_set, place, pair, method.name, planes), truth
        footnotes.scored(test_set, given)

    def _image_score(self, output: Output, truth: Array) -> ImageScore:
        compared = self._comparison(output, truth)
        psnr, ssim, *others = (*METRICS, *self._own_metrics)
        further: dict[str, float] = {}
        for metric in others:
            values = metric.compute(compared)
            self._columns |= dict.fromkeys(values, metric)
            further |= values
        return ImageScore(
            output.pair.name, **psnr.compute(compared), **ssim.compute(compared), metrics=further
        )

    def _comparison(self, output: Output, truth: Array) -> Comparison:
        protocol, pair = self.protocol, output.pair
        shave, (height, width) = protocol.border(pair.scale), truth.shape[1:]
        if min(height, width) - 2 * shave < SSIM_WINDOW:
            flag = "--scale or --shave" if protocol.shave is None else "--shave"
            raise SRDataError(
                f"{pair.name}: An image of {width}x{height} less {shave} pixels on each side is "
                f"too small to score: {SSIM_WINDOW} pixels must remain. "
                + (f"Lower {flag}, or remove it." if shave else "Remove it.")
            )
        result, truth = (protocol.scored(planes, pair) for planes in (output.planes, truth))
        if pair.hr.mask is not None:
            truth = np.where(pair.hr.mask, np.float32("nan"), truth)
        result, truth = (np.moveaxis(less_border(each, shave), 0, 2) for each in (result, truth))
        in_colour = cache(partial(_in_colour, output, shave))
        return Comparison(pair, result, truth, in_colour, protocol.rules)

    def _row(self, test_set: TestSet, method: str, scores: list[ImageScore], one_unit: bool) -> Row:
        """Errors in different units have no mean, and nor has a band that some images lack."""
        names = [name for name in scores[0].metrics if all(name in s.metrics for s in scores)]
        names = [name for name in names if one_unit or not self._columns[name].in_units]

        def means(some: Sequence[ImageScore]) -> tuple[float, float, dict[str, float]]:
            others = {name: fmean(s.metrics[name] for s in some) for name in names}
            return fmean(s.psnr for s in some), fmean(s.ssim for s in some), others

        if self.protocol.clips:
            frames = zip(test_set.entries, _frames_of(test_set), strict=True)
            clip_of, by_clip = {entry.name: at.clip for entry, at in frames}, defaultdict(list)
            for score in scores:
                by_clip[clip_of[score.image]].append(score)
            scores = [ClipScore(clip, *means(some), len(some)) for clip, some in by_clip.items()]
        psnr, ssim, others = means(scores)
        return Row(test_set.name, test_set.scale, method, psnr, ssim, scores, others)


def _frames_of(test_set: TestSet) -> list[Frame]:
    return frames_named([entry.name for entry in test_set.entries])


def _in_colour(output: Output, shave: int) -> tuple[Array, Array]:
    """Return the whole result and the truth as a caller's own metric takes them."""
    pair = output.pair
    if pair.hr.color == "y" and not pair.grey:
        raise SRDataError(
            f"{output.test_set.name} is stored as Y alone, and --metric needs RGB. Evaluate on the "
            "folder of images, or prepare the file with --color rgb."
        )
    result, truth = output.in_colour(), pair.truth_in_colour
    if pair.hr.mask is not None:
        result = np.where(pair.hr.mask, truth, result)
    return less_border(pair.limited(result), shave), less_border(pair.limited(truth), shave)
