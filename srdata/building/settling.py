"""The parts of a recipe that the sources decide: the type, the number of bands and the range."""

from collections import Counter
from dataclasses import replace

from srdata.base.messages import count
from srdata.base.parallel import Progress
from srdata.building.build import Builder, Job
from srdata.degradations.degradation import require_channels
from srdata.degradations.per_source import require_jpeg_channels
from srdata.formats.autorange import with_range
from srdata.sources.reporting import summarise_notes


def settle(
    jobs: list[Job], builder: Builder, may_deepen: bool, threads: int, progress: Progress | None
) -> tuple[list[Job], Builder, list[str]]:
    """Take every job of the build, with its header, so that all shards come to the same.

    If ``may_deepen``, one deep source makes the recipe uint16. Also returns any warnings.
    """
    recipe, decoder = builder.recipe, builder.decoder
    if may_deepen and any(job.header and job.header.deep for job in jobs):
        recipe = replace(recipe, dtype="uint16")
    counts = Counter(job.header.bands for job in jobs if job.header)
    if recipe.color == "bands" and counts:
        recipe = replace(recipe, band_count=counts.most_common(1)[0][0])
        jobs = [_with_bands(job, recipe.band_count) for job in jobs]
        _require_degradable(builder, recipe.band_count)
    sources = [job.source for job in jobs if not job.cause]
    if not sources:
        return jobs, replace(builder, recipe=recipe), []
    decoder, notes = with_range(decoder, sources, recipe.color != "y", threads, progress)
    recipe = replace(recipe, range=decoder.measuring.range)
    return jobs, Builder(recipe, decoder), summarise_notes(notes)


def _with_bands(job: Job, usual: int) -> Job:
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
