"""Giving each HR image its LR image."""

import re

from srdata.building.build import Job
from srdata.errors import SRDataError
from srdata.images.find import Found
from srdata.images.match import is_for_other_scale, match_names
from srdata.images.source import Source

_LR_TAG = re.compile(r"(\A|[/_\-. ])(lr|lq)([/_\-. x]|\Z)|x\d\.\w+\Z", re.IGNORECASE)


def pair_sources(hr: Found, lr: Found | None, scale: int) -> tuple[list[Job], list[Source]]:
    """Return a job for each HR image, and the LR images that belong to none."""
    if lr is None:
        return [Job(source) for source in hr.sources], []
    highs, lows = _apart(hr.sources, lr.sources)
    matches = match_names([s.name for s in highs], [s.name for s in lows], scale)
    unmatched = "has no LR image of a matching name, such as NAME.png, NAMEx3.png or NAME_LR.png."
    jobs = [
        Job(source, lr=lows[matches[place]]) if place in matches else Job(source, cause=unmatched)
        for place, source in enumerate(highs)
    ]
    used = set(matches.values())
    spare = (source for place, source in enumerate(lows) if place not in used)
    return jobs, [source for source in spare if not is_for_other_scale(source.name, scale)]


def _apart(highs: list[Source], lows: list[Source]) -> tuple[list[Source], list[Source]]:
    """Tell HR from LR where one folder lies inside the other, or both are the same."""
    high, low = ({(s.path, s.member) for s in sources} for sources in (highs, lows))
    if high == low:
        low = {(s.path, s.member) for s in lows if _LR_TAG.search(s.name)}
        if not low or low == high:
            raise SRDataError(
                "--images-dir and --lr-dir hold the same files, and their names do not tell HR "
                "from LR. Put the LR images in a folder of their own, or end their names in _LR."
            )
    elif high < low:
        low -= high
    return (
        [s for s in highs if (s.path, s.member) not in low],
        [s for s in lows if (s.path, s.member) in low],
    )
