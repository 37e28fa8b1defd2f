"""From the paths that the user gave to a job for each HR image, with its LR image if any."""

import os
import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from srdata.base.messages import count, few
from srdata.base.validation import Paths, as_paths
from srdata.building.worker import BuildJob
from srdata.errors import OptionError, SRDataError
from srdata.formats.read import BadSource, Decoder
from srdata.formats.source import Source
from srdata.pixels.alignment import likeness, to_grey_or_rgb
from srdata.sources.clips import clip_order, frames_named
from srdata.sources.filters import Filter
from srdata.sources.find import FoundSources, find_sources, uniquely_named
from srdata.sources.ground_truth import find_truth, ground_truth
from srdata.sources.name_tags import PathWords
from srdata.sources.pairing import find_partners, hr_first, is_for_other_scale, rank_as_lr
from srdata.sources.patterns import Link

_LR_TAG = re.compile(r"(\A|[/_\-. ])(lr|lq)([/_\-. x]|\Z)|x\d\.\w+\Z", re.IGNORECASE)
_UNMATCHED = "has no LR image of a matching name, such as NAME.png, NAMEx3.png or NAME_LR.png."


@dataclass(frozen=True)
class FoundJobs:
    """A job for each HR image that was found.

    ``unpaired_lr`` are the LR images that belong to no HR image. ``inputs`` are all the paths that
    were seen, none of which the output may overwrite.
    """

    jobs: list[BuildJob]
    unpaired_lr: list[Source]
    inputs: list[str]
    passed_over: int
    warnings: list[str]


def find_jobs(
    roots: list[str],
    lr_dir: Paths | None,
    chosen: Filter,
    decoder: Decoder,
    scales: tuple[float, ...],
    align: bool = False,
) -> FoundJobs:
    """Find the HR images in ``roots``, and pair them with those in ``lr_dir`` if that is given.

    Pairs to ``align`` are not compared here, since registering them shows if they belong together.
    """
    where, scale = few(roots), scales[0] if len(scales) == 1 else None
    kinds = {"arrays": decoder.options.measuring, "videos": decoder.options.clips}
    everything = hr_first(find_sources(roots, pairs=True, **kinds), where, decoder)
    given = FoundSources() if lr_dir is None else find_sources(lr_dir, **kinds)
    found = chosen.applied(everything, where, also=given.sources)
    inputs = [*roots, *(s.path for s in (*everything.sources, *everything.partners.values()))]
    if found.partners:
        if lr_dir is not None:
            raise OptionError(f"{where} lists the LR images already. Leave out --lr-dir.")
        jobs = [BuildJob(source, lr=found.partners[source]) for source in found.sources]
        return FoundJobs(jobs, [], inputs, found.passed_over, found.warnings)
    if lr_dir is None:
        found = ground_truth(found, where, chosen, decoder, scale)
        return FoundJobs(
            list(map(BuildJob, found.sources)), [], inputs, found.passed_over, found.warnings
        )
    inputs += [source.path for source in given.sources]
    kept = Filter(exclude=chosen.exclude).applied(given, "--lr-dir").sources
    hr_sources, lr_sources = _separate_hr_and_lr(found, kept, decoder, scales[0])
    found = ground_truth(replace(found, sources=hr_sources), where, chosen, decoder, scale)
    warnings = found.warnings + given.warnings
    if len(found.sources) == len(lr_sources) == 1 and _is_named(lr_sources[0], lr_dir):
        jobs = [BuildJob(found.sources[0], lr=lr_sources[0])]
        return FoundJobs(jobs, [], inputs, found.passed_over, warnings)
    jobs, unpaired_lr, inferences = _pair(found.sources, lr_sources, decoder, scales[0], align)
    if chosen:  # LR images are left over because the patterns left out their HR images.
        unpaired_lr = []
    if decoder.options.clips:  # One folder often holds the LR of the training and the test clips.
        used = {posixpath.dirname(job.lr.name) for job in jobs if job.lr}
        unpaired_lr = [each for each in unpaired_lr if posixpath.dirname(each.name) in used]
    return FoundJobs(jobs, unpaired_lr, inputs, found.passed_over, warnings + inferences)


def _is_named(source: Source, given: Paths) -> bool:
    """Whether the user gave this very file, so that its name need not match another's."""
    named = map(os.path.realpath, as_paths(given, "--lr-dir"))
    return source.on_disk and os.path.realpath(source.path) in named


def frame_by_frame(found_jobs: FoundJobs, decoder: Decoder) -> FoundJobs:
    """Replace the job of each stack whose frames are all wanted by a job for each frame.

    If clips are wanted, their frames are also put in order.
    """
    jobs = [each for job in found_jobs.jobs for each in _frames(job, decoder)]
    if decoder.options.clips:
        frames = frames_named([job.source.name for job in jobs])
        jobs = [replace(jobs[place], frame=frames[place]) for place in clip_order(frames)]
    return replace(found_jobs, jobs=jobs)


def _frames(job: BuildJob, decoder: Decoder) -> list[BuildJob]:
    if job.cause:
        return [job]
    hr_sources = decoder.frames(job.source)
    if job.lr is None:
        return list(map(BuildJob, hr_sources))
    lr_sources = decoder.frames(job.lr)
    if len(lr_sources) != len(hr_sources):
        cause = (
            f"has {count(len(hr_sources), 'frame')}, and its LR image {job.lr.name} has "
            f"{len(lr_sources):,}. Frames are paired one to one, and only their height and width "
            "are enlarged."
        )
        return [replace(job, lr=None, cause=cause)]
    # An inferred pair must show one picture. A stack's frames are exempt, since some are blank.
    inferred = job.inferred and len(hr_sources) == 1
    return [
        BuildJob(high, lr=low, inferred=inferred)
        for high, low in zip(hr_sources, lr_sources, strict=True)
    ]


def _pair(
    hr_sources: list[Source], lr_sources: list[Source], decoder: Decoder, scale: float, align: bool
) -> tuple[list[BuildJob], list[Source], list[str]]:
    """Return the jobs, the LR images left over, and a warning if any pairing was inferred."""

    def show_the_same(link: Link) -> bool:
        with suppress(BadSource):
            pair = hr_sources[link.original], lr_sources[link.other]
            hr, lr = (to_grey_or_rgb(decoder.read(source).flattened().pixels) for source in pair)
            return likeness(hr, lr).same
        return False

    hr_names, lr_names = ([source.name for source in each] for each in (hr_sources, lr_sources))
    partners = find_partners(
        hr_names, lr_names, partial(rank_as_lr, scale), lambda link: align or show_the_same(link)
    )
    jobs, taken = [], set[int]()
    for hr, found in zip(hr_sources, partners, strict=True):
        taken.update(found.places)
        if found.rivals:
            cause = (
                f"has several kinds of LR image: {few([lr_names[at] for at in found.places])}. "
                "Leave out the wrong ones with --exclude."
            )
            jobs.append(BuildJob(hr, cause=cause))
        elif found.places:
            jobs += [
                BuildJob(hr, lr=lr_sources[at], inferred=found.inferred) for at in found.places
            ]
        else:
            jobs.append(BuildJob(hr, cause=_UNMATCHED))
    names = uniquely_named([job.source for job in jobs])  # An HR image may be in several pairs.
    jobs = [replace(job, source=source) for job, source in zip(jobs, names, strict=True)]
    unpaired_lr = [
        source
        for at, source in enumerate(lr_sources)
        if at not in taken and not is_for_other_scale(source.name, scale)
    ]
    inferred = [(job.source, job.lr) for job in jobs if job.inferred and job.lr]
    if not inferred:
        return jobs, unpaired_lr, []
    note = (
        f"Inferred {count(len(inferred), 'pair')} from the names, as that {inferred[0][1].name} "
        f"goes with {inferred[0][0].name}. Sizes and pictures are compared to confirm it."
    )
    return jobs, unpaired_lr, [note]


def _separate_hr_and_lr(
    found: FoundSources, lr_sources: list[Source], decoder: Decoder, scale: float
) -> tuple[list[Source], list[Source]]:
    """Tell HR from LR where one folder lies inside the other, or both are the same."""
    high, low = _files(found.sources), _files(lr_sources)
    if high == low:
        low = _files(s for s in lr_sources if _LR_TAG.search(s.name))
        if not low or low == high:
            derived = find_truth(lr_sources, decoder, scale).derived  # With HR for other scales.
            high -= _files(derived)
            low = _files(s for s in derived if PathWords.of(s.name).role_rank)
        if not low:
            raise SRDataError(
                "--images-dir and --lr-dir hold the same files, and their names do not tell HR "
                "from LR. Put the LR images in a folder of their own, or name the HR images with "
                "a pattern, as in --include '*_big.png'."
            )
    elif high < low:
        low -= high
    high -= low
    return (
        [s for s in found.sources if (s.path, s.member) in high],
        [s for s in lr_sources if (s.path, s.member) in low],
    )


def _files(sources: Iterable[Source]) -> set[tuple[str, int | None]]:
    return {(source.path, source.member) for source in sources}
