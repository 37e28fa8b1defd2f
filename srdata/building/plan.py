"""All that can be known about a build from names and headers, before any pixel is decoded."""

import math
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from srdata.base.options import whole_number
from srdata.base.parallel import map_small, ordered_map
from srdata.base.wording import bullets, count
from srdata.building.build import Builder, Job, size_mismatch
from srdata.errors import OptionError, SRDataError
from srdata.images.decode import BadSource, Decoder
from srdata.images.find import Found
from srdata.images.match import is_for_other_scale, match_names
from srdata.images.source import Source
from srdata.recipes.planes import hr_sizes
from srdata.recipes.recipe import Recipe
from srdata.store import schema
from srdata.store.reader import Shape, common_shape

# A failed build decodes this much more, so that one run names most of a folder's bad files.
_LOOK_AHEAD_PIXELS = 200_000_000
_LR_TAG = re.compile(r"(\A|[/_\-. ])(lr|lq)([/_\-. x]|\Z)|x\d\.\w+\Z", re.IGNORECASE)


@dataclass(frozen=True)
class Estimate:
    """Exact, unless sources turn out bad or ``--min-std`` drops pairs. Sizes are in bytes."""

    pairs: int
    lr_shape: Shape | None
    hr_shape: Shape | None
    compact_size: int
    classic_size: int
    too_small: list[str]


def parse_shard(shard: str | Sequence[int]) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", shard.strip()) if isinstance(shard, str) else None
    values = [int(group) for group in match.groups()] if match else shard
    if not isinstance(values, (list, tuple)) or len(values) != 2:
        raise OptionError(f"--shard takes I/N, such as 0/8, not {shard!r}.")
    index, total = (whole_number("Each number in --shard", value, 0) for value in values)
    if index >= total:
        raise OptionError(f"--shard I/N counts from 0, so I must be below N, not {index}/{total}.")
    return index, total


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


def read_headers(jobs: list[Job], decoder: Decoder, scale: int, threads: int) -> list[Job]:
    def read(job: Job) -> Job:
        headers = []
        for source in job.files:
            try:
                headers.append(decoder.header(source))
            except BadSource as error:
                return replace(job, cause=job.blame(error, source))
        cause = job.cause
        if job.lr:
            hr, lr = ((header.height, header.width) for header in headers)
            cause = size_mismatch(hr, lr, job.lr, scale)
            headers[0] = replace(headers[0], deep=headers[0].deep or headers[1].deep)
        return Job(job.source, None if cause else headers[0], job.lr, cause)

    return map_small(read, jobs, threads)


def shard_of(jobs: list[Job], index: int, total: int) -> list[Job]:
    return jobs[index * len(jobs) // total : (index + 1) * len(jobs) // total]


def set_id(jobs: list[Job], builder: Builder) -> str:
    """Identify a build by its recipe, every name and size, and the contents of a few sources."""

    def facts(source: Source, read: bool) -> tuple[object, ...]:
        try:
            digest = schema.sha256([builder.decoder.contents(source)]) if read else None
            return source.name, source.size(), digest
        except (BadSource, OSError):
            return (source.name,)

    step = max(1, len(jobs) // 16)
    files = [facts(s, place % step == 0) for place, job in enumerate(jobs) for s in job.files]
    return schema.sha256([schema.encode([builder.recipe.to_dict(), files])])[:32]


def bad_files_error(
    known: list[str], unread: Sequence[Job], builder: Builder, threads: int
) -> SRDataError:
    """Name the ``known`` bad files, and any more among the first of the ``unread`` jobs."""
    sound = [job for job in unread if not job.cause]
    within = int(np.searchsorted(np.cumsum([job.pixels for job in sound]), _LOOK_AHEAD_PIXELS))
    with closing(ordered_map(builder, sound[:within], threads, builder.weight)) as built:
        more = [f"{e.record['name']}: {e.record['cause']}" for e, _ in built if e.skipped]
    rest = len(sound) - within
    unchecked = f" The pixels of {count(rest, 'other file')} were not checked." if rest else ""
    return SRDataError(
        f"{count(len(known + more), 'file')} cannot be used:{bullets(known + more)}\n"
        f"Fix or remove them, or pass --skip-bad to build without them.{unchecked}"
    )


def estimate(jobs: list[Job], recipe: Recipe) -> Estimate:
    grid, channels = recipe.grid, recipe.channels
    copies = len(recipe.rotations) if recipe.compat else 1
    rows = [
        (place, height // grid.ratio, width // grid.ratio)
        for place, job in enumerate(jobs)
        if job.header
        for _, _, height, width in hr_sizes(job.header.height, job.header.width, recipe)
    ]
    owners, heights, widths = np.array(rows, np.int64).reshape(-1, 3).T
    cells = np.ones_like(owners) if recipe.eval else grid.cells(heights, widths)
    pairs = int(cells.sum()) * copies * len(recipe.orientations)
    values = int((heights * widths).sum()) * (1 + grid.ratio**2) * channels * copies
    shapes: tuple[Shape | None, Shape | None]
    if recipe.eval:
        lr = common_shape([(channels, height, width) for _, height, width in rows])
        shapes = lr, lr and (channels, lr[1] * grid.ratio, lr[2] * grid.ratio)
        cut = values + 100 * pairs
    else:
        shapes = patches = (channels, grid.patch, grid.patch), (channels, grid.label, grid.label)
        cut = pairs * sum(map(math.prod, patches))
    kept = 8 * int(schema.mask_words(cells).sum()) if recipe.min_std else 0
    names = sum(len(source.name) + 210 for job in jobs for source in job.files)
    index = 8 * schema.COLUMNS * len(rows) * copies + kept + names
    served = set(owners[cells > 0].tolist())
    return Estimate(
        pairs,
        *shapes,
        compact_size=values * np.dtype(recipe.dtype).itemsize + index + 2500,
        classic_size=4 * cut + names // 2 + 2500,
        too_small=[j.source.name for p, j in enumerate(jobs) if j.header and p not in served],
    )
