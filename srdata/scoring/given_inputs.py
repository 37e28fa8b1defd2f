"""A test set whose LR images are given, and are matched and checked as ``prepare`` does."""

import os
from collections.abc import Iterator
from dataclasses import replace

from srdata.base.messages import bullets, warn
from srdata.building.pairing import Gathered, frame_by_frame, gather
from srdata.building.plan import Plan, make_plan
from srdata.building.worker import FAR_FROM_BLACK, Builder
from srdata.errors import SRDataError
from srdata.formats.read import Decoder
from srdata.pixels.levels import to_255
from srdata.recipes.presets import make_recipe
from srdata.scoring.case import Case
from srdata.scoring.posing import from_pictures
from srdata.scoring.reading import Reading
from srdata.sources.pairing import Size
from srdata.sources.reporting import summarise_notes


class PairedSet:
    scales: tuple[int, ...] = ()  #: Any for which there are LR images.

    def __init__(self, path: str, lr_dir: str, wanted: tuple[int, ...], reading: Reading) -> None:
        found = {scale: _gather(path, lr_dir, scale, reading) for scale in wanted}
        truth = list(dict.fromkeys(job.source for each in found.values() for job in each.jobs))
        self.decoder = reading.decoder_for(truth) if truth else reading.decoder
        decoder = replace(self.decoder, exact=False)
        self._plans = {s: _plan(path, lr_dir, s, each, decoder) for s, each in found.items()}
        headers = [job.header for plan in self._plans.values() for job in plan.jobs]
        self.band_counts = {header.bands for header in headers if header and header.bands}

    def missing_inputs(self, scale: int) -> str | None:
        return None

    def sizes(self, scale: int) -> list[tuple[str, Size]]:
        jobs = self._plans[scale].jobs
        return [(j.source.name, (j.header.height, j.header.width)) for j in jobs if j.header]

    def cases(self, scale: int) -> Iterator[Case]:
        plan, notes = self._plans[scale], []
        for job in plan.jobs:
            entry, planes = plan.builder(job)
            if entry.skipped:
                raise SRDataError(f"{job.source.name}: {entry.record['cause']}")
            notes += [(job.source.name, note) for note in entry.notes if note != FAR_FROM_BLACK]
            stored = to_255(planes[0]), to_255(planes[1])
            case = Case(job.source.name, scale, entry.record["grey"], None, stored)
            deep, measuring = job.header and job.header.deep, self.decoder.options
            if deep or measuring or "missing" in entry.record:
                hr, lr = map(self.decoder.picture, job.files)
                case = from_pictures(replace(case, source=job.source), lr, hr, measuring)
            yield case
        for message in summarise_notes(notes):
            warn(message)


def folder_for(dataset: str, lr_dir: str) -> str:
    """One folder serves several sets if it has a folder named after each."""
    own = os.path.join(lr_dir, dataset)
    return own if os.path.isdir(own) else lr_dir


def _gather(path: str, lr_dir: str, scale: int, reading: Reading) -> Gathered:
    gathered = gather([path], lr_dir, reading.files, reading.decoder, (scale,))
    if len(gathered.jobs) == 1:  # One image, as for a figure, leaves the others' LR images over.
        gathered = replace(gathered, spare=[])
    jobs = frame_by_frame(gathered, reading.decoder).jobs
    kept = set(reading.frames_among([job.source for job in jobs], path))
    return replace(gathered, jobs=[job for job in jobs if job.source in kept or job.cause])


def _plan(path: str, lr_dir: str, scale: int, gathered: Gathered, decoder: Decoder) -> Plan:
    """LR images that are enlarged already are tried if small ones do not fit."""
    color = "bands" if decoder.options.keeps_bands else "rgb"
    recipe, _ = make_recipe("edsr", scale, {"eval": True, "color": color}, paired=True)

    def planned(upsampled: bool) -> Plan:
        builder = Builder(replace(recipe, upsampled=upsampled, reading=decoder.options))
        return make_plan(gathered, builder, None, 1, may_deepen=False)

    plan = planned(upsampled=False)
    if _misfits(plan):
        plan = min(plan, planned(upsampled=True), key=_misfits)
    if bad := [f"{job.source.name}: {job.cause}" for job in plan.jobs if job.cause] + plan.unpaired:
        raise SRDataError(
            f"{lr_dir} must hold one LR image at x{scale} for each image of {path}. Fix these, or "
            f"choose the others with --include.{bullets(bad)}"
        )
    for message in plan.warnings:
        warn(message)
    return plan


def _misfits(plan: Plan) -> int:
    return sum(bool(job.cause) for job in plan.jobs)
