"""From the paths that the user gave to a job for each HR image, with its LR image if any."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from srdata.base.messages import count, few
from srdata.base.validation import Paths
from srdata.building.worker import Job
from srdata.errors import OptionError, SRDataError
from srdata.formats.read import BadSource, Decoder
from srdata.formats.source import Source
from srdata.pixels.alignment import likeness, shown
from srdata.sources.filters import Filter
from srdata.sources.find import Found, find_sources
from srdata.sources.ground_truth import find_truth, ground_truth
from srdata.sources.pairing import hr_first, infer_matches, is_for_other_scale, match_names

_LR_TAG = re.compile(r"(\A|[/_\-. ])(lr|lq)([/_\-. x]|\Z)|x\d\.\w+\Z", re.IGNORECASE)
_UNMATCHED = (
    "has no LR image of a matching name, such as NAME.png, NAMEx3.png or NAME_LR.png, or it has "
    "several. Leave out the wrong ones with --exclude."
)


@dataclass(frozen=True)
class Gathered:
    """``spare`` are the LR images that belong to no HR image. ``inputs`` are all the paths seen."""

    jobs: list[Job]
    spare: list[Source]
    inputs: list[str]
    passed_over: int
    warnings: list[str]


def gather(
    roots: list[str],
    lr_dir: Paths | None,
    chosen: Filter,
    decoder: Decoder,
    scales: tuple[int, ...],
) -> Gathered:
    where, scale = few(roots), scales[0] if len(scales) == 1 else None
    arrays = decoder.options.measuring
    everything = hr_first(find_sources(roots, pairs=True, arrays=arrays), where, decoder)
    found = chosen.applied(everything, where)
    inputs = [*roots, *(s.path for s in (*everything.sources, *everything.partners.values()))]
    if found.partners:
        if lr_dir is not None:
            raise OptionError(f"{where} lists the LR images already. Leave out --lr-dir.")
        jobs = [Job(source, lr=found.partners[source]) for source in found.sources]
        return Gathered(jobs, [], inputs, found.passed_over, found.warnings)
    if lr_dir is None:
        found = ground_truth(found, where, chosen, decoder, scale)
        return Gathered(
            list(map(Job, found.sources)), [], inputs, found.passed_over, found.warnings
        )
    given = find_sources(lr_dir, arrays=arrays)
    inputs += [source.path for source in given.sources]
    given = Filter(exclude=chosen.exclude).applied(given, "--lr-dir")
    highs, lows = _apart(found, given.sources, decoder, scales[0])
    found = ground_truth(replace(found, sources=highs), where, chosen, decoder, scale)
    jobs, spare, inferences = _pair(found.sources, lows, decoder, scales[0])
    # The LR images of what the user left out are not missed.
    warnings = found.warnings + given.warnings + inferences
    return Gathered(jobs, [] if chosen else spare, inputs, found.passed_over, warnings)


def frame_by_frame(gathered: Gathered, decoder: Decoder) -> Gathered:
    """Return ``gathered`` with a job for each frame of a stack, if the user asked for that."""
    if not decoder.options.all_frames:
        return gathered
    return replace(gathered, jobs=[each for job in gathered.jobs for each in _frames(job, decoder)])


def _frames(job: Job, decoder: Decoder) -> list[Job]:
    if job.cause:
        return [job]
    highs = decoder.frames(job.source)
    if job.lr is None:
        return list(map(Job, highs))
    lows = decoder.frames(job.lr)
    if len(lows) != len(highs):
        cause = (
            f"has {count(len(highs), 'frame')}, and its LR image {job.lr.name} has {len(lows):,}. "
            "Frames are paired one to one, and only their height and width are enlarged."
        )
        return [replace(job, lr=None, cause=cause)]
    # A blank slice shows nothing by which to confirm a match, so only whole files are held to it.
    inferred = job.inferred and len(highs) == 1
    return [Job(high, lr=low, inferred=inferred) for high, low in zip(highs, lows, strict=True)]


def _pair(
    highs: list[Source], lows: list[Source], decoder: Decoder, scale: int
) -> tuple[list[Job], list[Source], list[str]]:
    """Return the jobs, the LR images left over, and what was inferred."""
    named = _partners(match_names, highs, lows, scale)
    taken = set(named.values())
    rest = [s for s in highs if s not in named], [s for s in lows if s not in taken]
    inferred = _partners(infer_matches, *rest, scale) if all(rest) else {}
    if not _show_the_same(list(inferred.items()), decoder):
        inferred = {}
    partners = named | inferred
    jobs = [
        Job(high, lr=partners[high], inferred=high in inferred)
        if high in partners
        else Job(high, cause=_UNMATCHED)
        for high in highs
    ]
    taken = set(partners.values())
    spare = [s for s in lows if s not in taken and not is_for_other_scale(s.name, scale)]
    notes = [
        f"Inferred from their names which LR image goes with {count(len(inferred), 'HR image')}, "
        f"as {low.name} goes with {high.name}. Sizes and pictures are compared to confirm it."
        for high, low in islice(inferred.items(), 1)
    ]
    return jobs, spare, notes


def _partners(
    match: Callable[[list[str], list[str], int], dict[int, int]],
    highs: list[Source],
    lows: list[Source],
    scale: int,
) -> dict[Source, Source]:
    places = match([s.name for s in highs], [s.name for s in lows], scale)
    return {highs[high]: lows[low] for high, low in sorted(places.items())}


def _show_the_same(pairs: list[tuple[Source, Source]], decoder: Decoder) -> bool:
    """Whether any of a few pairs does. The build goes on to compare every one."""
    for pair in pairs[:: max(1, len(pairs) // 3)]:
        with suppress(BadSource):
            if likeness(*(shown(decoder.read(source).flattened().pixels) for source in pair)).same:
                return True
    return False


def _apart(
    found: Found, lows: list[Source], decoder: Decoder, scale: int
) -> tuple[list[Source], list[Source]]:
    """Tell HR from LR where one folder lies inside the other, or both are the same."""
    high, low = ({(s.path, s.member) for s in sources} for sources in (found.sources, lows))
    if high == low:
        low = {(s.path, s.member) for s in lows if _LR_TAG.search(s.name)}
        if not low or low == high:
            low = {(s.path, s.member) for s in find_truth(lows, decoder, scale).made}
        if not low:
            raise SRDataError(
                "--images-dir and --lr-dir hold the same files, and their names do not tell HR "
                "from LR. Put the LR images in a folder of their own, or name the HR images with "
                "a pattern, as in --include '*_big.png'."
            )
    elif high < low:
        low -= high
    return (
        [s for s in found.sources if (s.path, s.member) not in low],
        [s for s in lows if (s.path, s.member) in low],
    )
