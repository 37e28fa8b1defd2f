"""Enlarging image files, one source at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from srdata.base.messages import bullets, count, few, warn
from srdata.base.parallel import Progress
from srdata.errors import SRDataError
from srdata.formats.read import BadSource, Decoder, blame
from srdata.inference.jobs import Job, with_found_range
from srdata.inference.losses import losses
from srdata.inference.measured import naming, write_scene
from srdata.inference.results import save_result
from srdata.inference.scenes import open_scene
from srdata.inference.upscaler import Upscaler
from srdata.pixels.image import planes_of
from srdata.pixels.resize import imresize
from srdata.sources.reporting import Notes

_WAY_OUT = "Pass --skip-bad to go on without such images."


@dataclass
class Work:
    """``skipped`` gathers the name of each source that cannot be read, and the cause."""

    images: str
    upscaler: Upscaler
    skip_bad: bool
    skipped: dict[str, str] = field(default_factory=dict)

    def do(self, jobs: list[Job], progress: Progress | None) -> list[Job]:
        """Return the jobs that were done. ``progress`` counts frames."""
        if self.skipped and not self.skip_bad:
            raise SRDataError(
                f"{self.images} has images that cannot be read. {_WAY_OUT}{bullets(self._causes)}"
            )
        self.upscaler = with_found_range(self.upscaler, jobs)
        total, before, done = sum(job.frames for job in jobs), 0, []

        def reached(frames: int) -> None:
            if progress:
                progress(before + frames, total)

        with Notes() as notes:
            for job in jobs:
                if self._write(job, notes, reached):
                    done.append(job)
                reached(job.frames)
                before += job.frames
        if not done:
            raise SRDataError(f"No image in {self.images} can be read:{bullets(self._causes)}")
        if self.skipped:
            warn(f"Skipped {count(len(self.skipped), 'image')}. {few(self._causes, 10)}")
        return done

    @property
    def _causes(self) -> list[str]:
        return [f"{name}: {cause}" for name, cause in self.skipped.items()]

    def _write(self, job: Job, notes: Notes, reached: Callable[[int], None]) -> bool:
        name, decoder = job.source.name, Decoder(self.upscaler.options)
        try:
            if job.form and (scene := open_scene(job.source, decoder, as_numbers=True)):
                found = write_scene(scene, self.upscaler, job.output, job.side, reached)
                notes.add(name, found + job.form.losses(job.output))
            else:
                self._write_photograph(job, decoder, notes)
            with blame(job.source):
                notes.add(name, losses(job.source))
        except BadSource as error:
            if not self.skip_bad:
                raise BadSource(name, f"{error.args[1]} {_WAY_OUT}") from error
            self.skipped[name] = error.args[1]
            return False
        except MemoryError as error:
            raise SRDataError(
                f"There is not enough memory to enlarge {name} by {self.upscaler.model.scale}. "
                "Lower --tile, or cut the image into pieces."
            ) from error
        return True

    def _write_photograph(self, job: Job, decoder: Decoder, notes: Notes) -> None:
        stored = decoder.stored(job.source)
        with blame(job.source):
            image = self.upscaler.read(stored)
        notes.add(job.source.name, image.notes)
        with naming(job.source.name):
            large = self.upscaler.enlarge_picture(image)
        save_result(job.output, large)
        if job.side:
            plain = planes_of(imresize(image.pixels, self.upscaler.model.scale))
            alpha = None if large.alpha is None else np.hstack([large.alpha, large.alpha])
            save_result(job.side, replace(large, data=np.dstack([plain, large.data]), alpha=alpha))
