"""From the paths that the user gave to a job for each HR image, with its LR image if any."""

import re
from dataclasses import dataclass, replace

from srdata.base.options import Paths
from srdata.base.wording import few
from srdata.building.build import Job
from srdata.errors import SRDataError
from srdata.images.choosing import Filter, ground_truth
from srdata.images.decode import Decoder
from srdata.images.find import Found, find_sources
from srdata.images.match import is_for_other_scale, match_names
from srdata.images.source import Source
from srdata.images.truth import find_truth

_LR_TAG = re.compile(r"(\A|[/_\-. ])(lr|lq)([/_\-. x]|\Z)|x\d\.\w+\Z", re.IGNORECASE)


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
    everything = find_sources(roots)
    found = chosen.applied(everything, where)
    inputs = [*roots, *(source.path for source in everything.sources)]
    if lr_dir is None:
        found = ground_truth(found, where, chosen, decoder, scale)
        return Gathered(
            list(map(Job, found.sources)), [], inputs, found.passed_over, found.warnings
        )
    given = find_sources(lr_dir)
    inputs += [source.path for source in given.sources]
    given = Filter(exclude=chosen.exclude).applied(given, "--lr-dir")
    highs, lows = _apart(found, given.sources, decoder, scales[0])
    found = ground_truth(replace(found, sources=highs), where, chosen, decoder, scale)
    jobs, spare = _pair(found.sources, lows, scales[0])
    # The LR images of what the user left out are not missed.
    warnings = found.warnings + given.warnings
    return Gathered(jobs, [] if chosen else spare, inputs, found.passed_over, warnings)


def _pair(highs: list[Source], lows: list[Source], scale: int) -> tuple[list[Job], list[Source]]:
    matches = match_names([s.name for s in highs], [s.name for s in lows], scale)
    unmatched = "has no LR image of a matching name, such as NAME.png, NAMEx3.png or NAME_LR.png."
    jobs = [
        Job(source, lr=lows[matches[place]]) if place in matches else Job(source, cause=unmatched)
        for place, source in enumerate(highs)
    ]
    used = set(matches.values())
    spare = (source for place, source in enumerate(lows) if place not in used)
    return jobs, [source for source in spare if not is_for_other_scale(source.name, scale)]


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
