"""All that can be known about a build from names and headers, before it begins."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from srdata.base.messages import bullets, count
from srdata.base.parallel import Progress, map_small, ordered_map
from srdata.building.build import Builder, Job
from srdata.building.given import fits, size_fault
from srdata.building.pairing import Gathered
from srdata.building.settling import settle
from srdata.building.shards import set_id, shard_of
from srdata.errors import SRDataError
from srdata.formats.read import BadSource, Header
from srdata.recipes.recipe import Recipe
from srdata.sources.pairing import Size, common_multiple, cut_to
from srdata.store.schema import Part

# A failed build decodes this much more, so that one run names most of a folder's bad files.
_LOOK_AHEAD_PIXELS = 200_000_000


@dataclass(frozen=True)
class Plan:
    """``jobs`` are this shard's alone."""

    jobs: list[Job]
    builder: Builder
    part: Part | None
    unpaired: list[str]  #: A line for each LR image that belongs to no HR image.
    passed_over: int
    warnings: list[str]

    def require_usable(self, threads: int, look_ahead: bool) -> None:
        bad = [f"{job.source.name}: {job.cause}" for job in self.jobs if job.cause] + self.unpaired
        if bad:
            raise bad_files_error(bad, self.jobs if look_ahead else [], self.builder, threads)


def make_plan(
    gathered: Gathered,
    builder: Builder,
    shard: tuple[int, int] | None,
    threads: int,
    *,
    may_deepen: bool,
    progress: Progress | None = None,
) -> Plan:
    """Read the headers, and ``settle`` the recipe by them. Only ``--range auto`` reads pixels."""
    scale, every, spare = builder.recipe.scales[0], gathered.jobs, gathered.spare
    measuring, warnings = builder.decoder.measuring, gathered.warnings
    if may_deepen or measuring.auto or measuring.keeps_bands:  # Shards must agree on the recipe.
        jobs = _read_headers(every, builder, threads)
        jobs, builder, doubts = settle(jobs, builder, may_deepen, threads, progress)
        warnings = warnings + doubts
        jobs = shard_of(jobs, shard)
    else:
        jobs = _read_headers(shard_of(every, shard), builder, threads)
    unpaired = [f"{source.name}: is an LR image with no HR image of its name." for source in spare]
    return Plan(
        jobs=jobs,
        builder=builder,
        part=Part(*shard, set_id(every, builder)) if shard else None,
        unpaired=unpaired,
        passed_over=gathered.passed_over,
        warnings=warnings + _about_cuts(jobs, scale) + unpaired,
    )


def _read_headers(jobs: list[Job], builder: Builder, threads: int) -> list[Job]:
    def read(job: Job) -> tuple[Job, list[Header]]:
        headers = []
        for source in job.files:
            try:
                headers.append(builder.decoder.header(source))
            except BadSource as error:
                return replace(job, cause=job.blame(error, source)), []
        return job if job.cause else replace(job, header=headers[0]), headers

    read_jobs, recipe = map_small(read, jobs, threads), builder.recipe
    pairs = [(_size(both[1]), _size(both[0])) for _, both in read_jobs if len(both) == 2]
    multiple = common_multiple(pairs, recipe.scales[0], fits)
    return [
        _fitted(job, headers, recipe, multiple) if len(headers) == 2 else job
        for job, headers in read_jobs
    ]


def _size(header: Header) -> Size:
    return header.height, header.width


def _fitted(job: Job, headers: list[Header], recipe: Recipe, multiple: int) -> Job:
    """Return a pair's job with the header of its HR as it will be cut, or with a cause."""
    hr, lr = headers
    if cause := size_fault(_size(lr), _size(hr), job.files[1].name, recipe, multiple):
        return replace(job, header=None, cause=cause)
    if lr.bands != hr.bands:
        cause = (
            f"has {count(hr.bands, 'band')}, and its LR image {job.files[1].name} has {lr.bands}. "
            "Choose those that both have with --bands."
        )
        return replace(job, header=None, cause=cause)
    height, width = cut_to(_size(hr), multiple)
    header = replace(hr, width=width, height=height, deep=hr.deep or lr.deep)
    return replace(job, header=header, multiple=multiple)


def _about_cuts(jobs: list[Job], scale: int) -> list[str]:
    multiples = {job.multiple for job in jobs if job.lr and not job.cause} - {scale}
    return [
        f"The LR images were made from HR cut to a multiple of {multiple}, so HR is cut likewise."
        for multiple in multiples
    ]


def bad_files_error(
    known: list[str], unread: Sequence[Job], builder: Builder, threads: int
) -> SRDataError:
    """Name the ``known`` bad files, and any more among the first of the ``unread`` jobs."""
    sound = [job for job in unread if not job.cause]
    totals = np.cumsum([job.pixels for job in sound], dtype=np.int64)
    within = int(np.searchsorted(totals, _LOOK_AHEAD_PIXELS))
    with closing(ordered_map(builder, sound[:within], threads, builder.weight)) as built:
        more = [f"{e.record['name']}: {e.record['cause']}" for e, _ in built if e.skipped]
    rest = len(sound) - within
    unchecked = f" The pixels of {count(rest, 'other file')} were not checked." if rest else ""
    return SRDataError(
        f"{count(len(known + more), 'file')} cannot be used."
        f" Fix or remove them, or pass --skip-bad to build without them.{unchecked}"
        f"{bullets(known + more)}"
    )
