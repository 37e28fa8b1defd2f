"""Enlarging image files: every check first, and then one source at a time."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from srdata.base.notices import warn
from srdata.base.parallel import Progress
from srdata.base.wording import bullets, count, few
from srdata.errors import SRDataError
from srdata.images.decode import BadSource, Decoder
from srdata.images.find import find_sources
from srdata.images.picture import Picture
from srdata.images.reporting import Notes
from srdata.images.source import Source
from srdata.models.results import plan_outputs, require_holdable, require_replaceable, save_result
from srdata.models.tiles import enlarge
from srdata.pixels.enlarger import Enlarger
from srdata.pixels.levels import Array
from srdata.pixels.resample import imresize

_WAY_OUT = "Pass --skip-bad to go on without such images."


@dataclass(frozen=True)
class Job:
    """A source, the path of its result, and that of any comparison."""

    source: Source
    output: Path
    side: Path | None


def plan_jobs(
    images: str, output_path: str, format: str | None, compare: bool, force: bool
) -> list[Job]:
    """Bad sources get a job too, so that they are protected and do not shift the others' names."""
    found = find_sources(images)
    outputs = plan_outputs(found.sources, images, output_path, format)
    jobs = [
        Job(source, path, path.with_stem(f"{path.stem}_compare") if compare else None)
        for source, path in zip(found.sources, outputs, strict=True)
    ]
    sides = [job.side for job in jobs if job.side]
    if clash := set(sides) & set(outputs):
        raise SRDataError(f"--compare would overwrite {min(clash)}. Rename that input.")
    require_replaceable(outputs + sides, found.sources, force)
    for message in found.warnings:
        warn(message)
    return jobs


@dataclass
class Work:
    """``skipped`` gathers the name of each source that cannot be read, and the cause."""

    images: str
    network: Enlarger
    decoder: Decoder
    skip_bad: bool
    skipped: dict[str, str] = field(default_factory=dict)

    def do(self, jobs: list[Job], progress: Progress | None) -> list[Job]:
        """Return the jobs that were done."""
        jobs, done = [job for job in jobs if self._check(job)], []
        if self.skipped and not self.skip_bad:
            raise SRDataError(
                f"{self.images} has images that cannot be read. {_WAY_OUT}{bullets(self._causes)}"
            )
        with Notes(keeps_alpha=True) as notes:
            for place, job in enumerate(jobs, 1):
                if self._write(job, notes):
                    done.append(job)
                if progress:
                    progress(place, len(jobs))
        if not done:
            raise SRDataError(f"No image in {self.images} can be read:{bullets(self._causes)}")
        if self.skipped:
            warn(f"Skipped {count(len(self.skipped), 'image')}. {few(self._causes, 10)}")
        return done

    @property
    def _causes(self) -> list[str]:
        return [f"{name}: {cause}" for name, cause in self.skipped.items()]

    def _check(self, job: Job) -> bool:
        try:
            header = self.decoder.header(job.source)
        except BadSource as error:
            self.skipped[job.source.name] = error.args[1]
            return False
        width, height = header.width * self.network.scale, header.height * self.network.scale
        require_holdable(job.output, width, height)
        if job.side:
            require_holdable(job.side, 2 * width, height)
        return True

    def _write(self, job: Job, notes: Notes) -> bool:
        name, scale = job.source.name, self.network.scale
        try:
            picture = notes.picture(job.source, self.decoder)
            large = self._enlarge(name, picture)
            save_result(job.output, large)
            if job.side:
                save_result(job.side, _beside(imresize(picture.pixels, scale), large))
        except BadSource as error:
            if not self.skip_bad:
                raise BadSource(name, f"{error.args[1]} {_WAY_OUT}") from error
            self.skipped[name] = error.args[1]
            return False
        except MemoryError as error:
            raise SRDataError(
                f"There is not enough memory to enlarge {name} by {scale}. "
                "Lower --tile, or cut the image into pieces."
            ) from error
        return True

    def _enlarge(self, name: str, picture: Picture) -> Picture:
        try:
            return enlarge(picture, self.network)
        except SRDataError as error:
            raise SRDataError(f"{name}: {error}") from error


def _beside(plain: Array, large: Picture) -> Picture:
    alpha = None if large.alpha is None else np.hstack([large.alpha, large.alpha])
    return Picture(np.hstack([plain, large.pixels]), alpha, large.profile)
