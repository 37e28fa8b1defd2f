"""Enlarging image files, one source at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from srdata.base.messages import bullets, count, few, warn
from srdata.base.parallel import Progress
from srdata.errors import SRDataError
from srdata.formats.normalize import Picture
from srdata.formats.read import BadSource, blame
from srdata.inference.jobs import Job, with_found_range
from srdata.inference.losses import losses
from srdata.inference.measured import write_scene
from srdata.inference.results import save_result
from srdata.inference.scenes import open_scene
from srdata.inference.tiles import enlarge, naming
from srdata.inference.values import Method
from srdata.pixels.levels import Array
from srdata.pixels.resize import imresize
from srdata.sources.reporting import Notes

_WAY_OUT = "Pass --skip-bad to go on without such images."


@dataclass
class Work:
    """``skipped`` gathers the name of each source that cannot be read, and the cause."""

    images: str
    method: Method
    skip_bad: bool
    skipped: dict[str, str] = field(default_factory=dict)

    def do(self, jobs: list[Job], progress: Progress | None) -> list[Job]:
        """Return the jobs that were done. ``progress`` counts frames."""
        if self.skipped and not self.skip_bad:
            raise SRDataError(
                f"{self.images} has images that cannot be read. {_WAY_OUT}{bullets(self._causes)}"
            )
        self.method = with_found_range(self.method, jobs)
        total, before, done = sum(job.frames for job in jobs), 0, []

        def reached(frames: int) -> None:
            if progress:
                progress(before + frames, total)

        with Notes(keeps_alpha=True) as notes:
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
        name, decoder = job.source.name, self.method.decoder
        try:
            if job.form and (scene := open_scene(job.source, decoder, as_numbers=True)):
                found = write_scene(scene, self.method, job.output, job.side, reached)
                notes.add(job.source, found + job.form.losses(job.output))
            else:
                self._write_photograph(job, notes.picture(job.source, decoder))
            with blame(job.source):
                notes.add(job.source, losses(job.source))
        except BadSource as error:
            if not self.skip_bad:
                raise BadSource(name, f"{error.args[1]} {_WAY_OUT}") from error
            self.skipped[name] = error.args[1]
            return False
        except MemoryError as error:
            raise SRDataError(
                f"There is not enough memory to enlarge {name} by {self.method.network.scale}. "
                "Lower --tile, or cut the image into pieces."
            ) from error
        return True

    def _write_photograph(self, job: Job, picture: Picture) -> None:
        """Its pixels are grey or RGB, so ``imresize`` is in no doubt about their axes."""
        network = self.method.network
        with naming(job.source.name):
            large = enlarge(picture, network)
        save_result(job.output, large)
        if job.side:
            save_result(job.side, _beside(imresize(picture.pixels, network.scale), large))


def _beside(plain: Array, large: Picture) -> Picture:
    alpha = None if large.alpha is None else np.hstack([large.alpha, large.alpha])
    return Picture(np.hstack([plain, large.pixels]), alpha, large.profile)
