"""All that can be known about a build, or one shard of it, before it begins."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from srdata.base.messages import bullets, count
from srdata.base.parallel import Progress, map_small, ordered_map
from srdata.base.validation import whole_number
from srdata.building.jobs import FoundJobs
from srdata.building.lr_checks import fits, on_shared_ground, size_fault
from srdata.building.registration import LEAST_DETAIL
from srdata.building.warps import opencv
from srdata.building.worker import Builder, BuildJob
from srdata.degradations.chain import require_channels
from srdata.degradations.fixed import require_jpeg_channels
from srdata.errors import OptionError, SRDataError, Unreadable
from srdata.formats.read import BadSource
from srdata.formats.source import Source, once_for_each_file
from srdata.inspection.info import Info
from srdata.pixels.geometry import Geometry, cut_to
from srdata.pixels.image import Header
from srdata.recipes.planes import hr_sizes
from srdata.recipes.recipe import Recipe
from srdata.sources.clips import find_shots, too_short
from srdata.sources.pairing import common_multiple
from srdata.sources.ranges import settle_ranges
from srdata.store import schema
from srdata.store.reader import Shape, common_shape
from srdata.store.schema import Part

# After the first bad file, this many more pixels are decoded, so that the error names most of them.
_LOOK_AHEAD_PIXELS = 200_000_000
_RECORD_BYTES = 210  # About what a file records of a source, apart from its name.
_HDF5_BYTES = 2500  # About what the structure of an HDF5 file takes.


@dataclass(frozen=True)
class Plan:
    """What a build will do. In a sharded build, ``jobs`` are those of this shard alone."""

    jobs: list[BuildJob]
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
    found_jobs: FoundJobs,
    builder: Builder,
    shard: tuple[int, int] | None,
    threads: int,
    *,
    may_use_uint16: bool,
    progress: Progress | None = None,
) -> Plan:
    """Read the headers, and complete the recipe from them. Ranges and clips' warps need pixels."""
    scale, all_jobs, unpaired_lr = builder.recipe.scales[0], found_jobs.jobs, found_jobs.unpaired_lr
    reading, warnings = builder.recipe.reading, found_jobs.warnings
    if may_use_uint16 or reading.ranged or reading.keeps_bands:  # Shards must agree on the recipe.
        jobs = _read_headers(all_jobs, builder, threads)
        jobs, builder, range_warnings = complete_recipe(
            jobs, builder, may_use_uint16, threads, progress
        )
        warnings = warnings + range_warnings
        jobs = shard_of(jobs, shard)
    else:
        jobs = _read_headers(shard_of(all_jobs, shard), builder, threads)
    if builder.recipe.align or builder.recipe.match_color:
        opencv()
        clips = [list(frames) for _, frames in groupby(jobs, lambda j: j.frame and j.frame.clip)]
        each = ordered_map(
            partial(_registered, builder), clips, threads, lambda c: 10 * c[0].pixels
        )
        jobs = [job for frames in each for job in frames]
    unpaired = [
        f"{source.name}: is an LR image with no HR image of its name." for source in unpaired_lr
    ]
    return Plan(
        jobs=jobs,
        builder=builder,
        part=Part(*shard, set_id(all_jobs, builder)) if shard else None,
        unpaired=unpaired,
        passed_over=found_jobs.passed_over,
        warnings=warnings + _crop_warnings(jobs, scale) + unpaired,
    )


def _registered(builder: Builder, jobs: list[BuildJob]) -> list[BuildJob]:
    """Give the frames of a clip the one registration that they share."""
    usable = [job for job in jobs if job.frame and not job.cause]
    try:
        registration = builder.register_clip(usable) if usable else None
    except Unreadable as error:
        return [replace(job, header=None, cause=job.cause or str(error)) for job in jobs]
    return [replace(job, registration=registration) for job in jobs]


def _read_headers(jobs: list[BuildJob], builder: Builder, threads: int) -> list[BuildJob]:
    def read(job: BuildJob) -> tuple[BuildJob, list[Header]]:
        if job.cause:
            return job, []
        headers = []
        for source in job.files:
            try:
                headers.append(builder.decoder.header(source))
            except BadSource as error:
                return replace(job, cause=job.cause_of(error, source)), []
        if job.lr and not builder.recipe.align:
            try:
                hr, lr = on_shared_ground(job.files, headers, builder.recipe)
            except BadSource as error:
                return replace(job, cause=job.cause_of(error, job.source)), []
            if (hr, lr) != (job.source, job.lr):
                job, headers = (
                    replace(job, source=hr, lr=lr),
                    list(map(builder.decoder.header, (hr, lr))),
                )
        return replace(job, header=headers[0]), headers

    read_jobs, recipe = map_small(read, jobs, threads), builder.recipe
    pairs = [(both[1].size, both[0].size) for _, both in read_jobs if len(both) == 2]
    multiple = common_multiple(pairs, recipe.scales[0], fits)
    return [
        _with_checked_sizes(job, headers, recipe, multiple) if len(headers) == 2 else job
        for job, headers in read_jobs
    ]


def _with_checked_sizes(
    job: BuildJob, headers: list[Header], recipe: Recipe, multiple: float
) -> BuildJob:
    """Return a pair's job with the header of its HR as it will be cut, or with a cause."""
    hr, lr = headers
    if not recipe.align and (
        cause := size_fault(lr.size, hr.size, job.files[1].name, recipe, multiple)
    ):
        return replace(job, header=None, cause=cause)
    if recipe.reading.keeps_bands and lr.bands != hr.bands:
        cause = (
            f"has {count(hr.bands, 'band')}, and its LR image {job.files[1].name} has {lr.bands}. "
            "Choose those that both have with --bands."
        )
        return replace(job, header=None, cause=cause)
    height, width = cut_to(hr.size, multiple)
    if recipe.align:  # The most that the two can share.
        multiple, large = Geometry.of(recipe.scales[0]).hr, Geometry.of(recipe.scales[0]).large
        sides = zip(lr.size, hr.size, strict=True)
        height, width = (min(large(low), int(high / LEAST_DETAIL)) for low, high in sides)
    header = replace(hr, width=width, height=height, dtype=(lr if lr.deep else hr).dtype)
    return replace(job, header=header, multiple=multiple)


def _crop_warnings(jobs: list[BuildJob], scale: float) -> list[str]:
    multiples = {job.multiple for job in jobs if job.lr and not job.cause} - {Geometry.of(scale).hr}
    return [
        f"The LR images were made from HR cut to a multiple of {multiple}, so HR is cut likewise."
        for multiple in multiples
    ]


def bad_files_error(
    known: list[str], unread: Sequence[BuildJob], builder: Builder, threads: int
) -> SRDataError:
    """Name the ``known`` bad files, and any more among the first of the ``unread`` jobs."""
    usable = [job for job in unread if not job.cause]
    totals = np.cumsum([job.pixels for job in usable], dtype=np.int64)
    within = int(np.searchsorted(totals, _LOOK_AHEAD_PIXELS))
    with closing(ordered_map(builder, usable[:within], threads, builder.weight)) as built:
        more = [f"{e.record['name']}: {e.record['cause']}" for e, _ in built if e.skipped]
    causes, rest = once_for_each_file(known + more), len(usable) - within
    unchecked = f" The pixels of {count(rest, 'other file')} were not checked." if rest else ""
    return SRDataError(
        f"{count(len(causes), 'file')} cannot be used."
        f" Fix or remove them, or pass --skip-bad to build without them.{unchecked}"
        f"{bullets(causes)}"
    )


def complete_recipe(
    jobs: list[BuildJob],
    builder: Builder,
    may_use_uint16: bool,
    threads: int,
    progress: Progress | None,
) -> tuple[list[BuildJob], Builder, list[str]]:
    """Fill in what the recipe takes from the sources: its type, band count and ranges.

    ``jobs`` must be those of all shards, with their headers, so that every shard gets the same
    recipe. If ``may_use_uint16``, one source of over 8 bits makes the type uint16. Returns the
    jobs, a builder for the new recipe, and any warnings.
    """
    recipe, decoder = builder.recipe, builder.decoder
    if may_use_uint16 and (
        recipe.reading.ranged or any(job.header and job.header.deep for job in jobs)
    ):
        recipe = replace(recipe, dtype="uint16")
    counts = Counter(job.header.bands for job in jobs if job.header)
    if recipe.color == "bands" and counts:
        recipe = replace(recipe, band_count=counts.most_common(1)[0][0])
        jobs = [_with_bands(job, recipe.band_count) for job in jobs]
        _require_degradable(builder, recipe.band_count)
    usable = [job for job in jobs if not job.cause]
    if not (usable and recipe.reading.ranged):
        return jobs, Builder(recipe), []
    sources, inputs = [job.source for job in usable], [job.lr for job in usable if job.lr]
    reading, overflows, warnings = settle_ranges(
        recipe.reading,
        sources,
        recipe.color != "y",
        inputs=inputs,
        threads=threads,
        progress=progress,
    )
    recipe = replace(recipe, reading=reading)
    is_noisy = bool(recipe.noise or recipe.chain) and not recipe.denoising
    if (overflows or is_noisy) and (may_use_uint16 or recipe.dtype == "float32"):
        needs_floats = overflows or not recipe.live
        recipe = replace(recipe, unclipped=True, dtype="float32" if needs_floats else recipe.dtype)
    if inputs and not reading.each:
        hr, lr = map(decoder.header, usable[0].files)
        if reading.lr_range or lr.dtype != hr.dtype or lr.storable != hr.storable:
            recipe = replace(recipe, hr_type=hr.dtype.name)
    return jobs, Builder(recipe), list(warnings)


def _with_bands(job: BuildJob, usual: int) -> BuildJob:
    """Rule out a job whose number of bands is not the ``usual`` one."""
    if job.header is None or job.header.bands == usual:
        return job
    cause = (
        f"has {count(job.header.bands, 'band')}, where other images have {usual}. Choose those "
        "that all have with --bands, or leave it out with --exclude."
    )
    return replace(job, header=None, cause=cause)


def _require_degradable(builder: Builder, bands: int) -> None:
    if builder.recipe.chain:
        require_channels(builder.recipe.chain, bands)
    if builder.recipe.jpeg:
        require_jpeg_channels(bands)


def parse_shard(shard: str | Sequence[int]) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", shard.strip()) if isinstance(shard, str) else None
    values = [int(group) for group in match.groups()] if match else shard
    if not isinstance(values, (list, tuple)) or len(values) != 2:
        raise OptionError(f"--shard takes I/N, such as 0/8, not {shard!r}.")
    index, total = (whole_number("Each number in --shard", value, 0) for value in values)
    if index >= total:
        raise OptionError(f"--shard I/N counts from 0, so I must be below N, not {index}/{total}.")
    return index, total


def shard_of(jobs: list[BuildJob], shard: tuple[int, int] | None) -> list[BuildJob]:
    index, total = shard or (0, 1)

    def start_of(part: int) -> int:
        """A clip is not parted, or the samples that span the break would be lost."""
        at = part * len(jobs) // total
        while 0 < at < len(jobs) and (now := jobs[at].frame) and (last := jobs[at - 1].frame):
            if now.clip != last.clip:
                break
            at += 1
        return at

    return jobs[start_of(index) : start_of(index + 1)]


def set_id(jobs: list[BuildJob], builder: Builder) -> str:
    """Identify a build by its recipe, every name and size, and the contents of a few sources."""

    def facts(source: Source, read: bool) -> tuple[object, ...]:
        try:
            digest = builder.decoder.hashed(source)[0] if read else None
            return source.name, source.size(), digest
        except (BadSource, OSError):
            return (source.name,)

    step = max(1, len(jobs) // 16)
    files = [facts(s, place % step == 0) for place, job in enumerate(jobs) for s in job.files]
    return schema.sha256([schema.encode([builder.recipe.to_dict(), files])])[:32]


@dataclass(frozen=True)
class Estimate:
    """A file's pairs and size in bytes, worked out from its sources' headers.

    The count is exact, unless sources turn out bad, pairs are dropped or aligned, or a video
    has cuts.
    """

    pairs: int
    lr_shape: Shape | None
    hr_shape: Shape | None
    compact_size: int
    classic_size: int
    too_small: list[str]
    clips: int | None = None
    too_short: Sequence[str] = ()


def estimate(jobs: list[BuildJob], recipe: Recipe) -> Estimate:
    grid, channels = recipe.grid, recipe.channels
    copies = len(recipe.rotations) if recipe.compat else 1
    rows = [
        (place, *recipe.stored_geometry(scale).small_size((height, width)), height, width)
        for place, job in enumerate(jobs)
        if job.header
        for scale, _, height, width in hr_sizes(job.header.height, job.header.width, recipe)
    ]
    job_of_plane, heights, widths, tall, wide = np.array(rows, np.int64).reshape(-1, 5).T
    cells = np.ones_like(job_of_plane) if recipe.eval else grid.cells(heights, widths)
    begins, clips, short = np.ones(len(jobs), bool), None, []
    if recipe.frames:
        usable = [place for place, job in enumerate(jobs) if job.header]
        called = [jobs[place].source.name for place in usable]
        shots = find_shots(called, [job.header.size for job in jobs if job.header])
        for shot in shots:
            begins[[usable[at] for at in shot.places[::-1][: recipe.span - 1]]] = False
        short = too_short(shots, called, recipe.span)
        clips = len(shots) - len(short)
    pairs = int(cells[begins[job_of_plane]].sum()) * copies * len(recipe.orientations)
    inputs, labels = recipe.stored_channels
    values = int((heights * widths * inputs + tall * wide * labels).sum()) * copies
    shapes: tuple[Shape | None, Shape | None]
    if recipe.eval:
        lr, hr = (common_shape([(channels, *row[at : at + 2]) for row in rows]) for at in (1, 3))
        shapes = lr, hr
        classic_values = values + 100 * pairs
    else:
        shapes = recipe.shapes
        classic_values = pairs * sum(map(math.prod, recipe.shapes))
    bitmap_bytes = 8 * int(schema.mask_words(cells).sum()) if recipe.min_std else 0
    names = sum(len(source.name) + _RECORD_BYTES for job in jobs for source in job.files)
    index = 8 * schema.COLUMNS * len(rows) * copies + bitmap_bytes + names
    served = set(job_of_plane[cells > 0].tolist())
    return Estimate(
        pairs,
        shapes[0],
        shapes[1],
        compact_size=values * np.dtype(recipe.dtype).itemsize + index + _HDF5_BYTES,
        classic_size=4 * classic_values + names // 2 + _HDF5_BYTES,
        too_small=[j.source.name for p, j in enumerate(jobs) if j.header and p not in served],
        clips=clips,
        too_short=short,
    )


def estimated_info(
    output: Path, layout: str, recipe: Recipe, jobs: list[BuildJob], expected: Estimate
) -> Info:
    skipped = [{"name": job.source.name, "cause": job.cause} for job in jobs if job.cause]
    return Info(
        path=str(output),
        layout=layout,
        kind="images" if recipe.eval else "patches",
        pairs=expected.pairs,
        lr_shape=expected.lr_shape,
        hr_shape=expected.hr_shape,
        size=expected.classic_size if layout == "classic" else expected.compact_size,
        content_id=None,
        recipe=recipe.to_dict(),
        dtype="float32" if layout == "classic" else recipe.dtype,
        sources=len(jobs) - len(skipped),
        skipped=skipped,
        too_small=expected.too_small,
        clips=expected.clips,
        too_short=list(expected.too_short),
    )
