"""Planning the work on files, with every check that can be made before it starts."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from srdata.base.messages import warn
from srdata.errors import SRDataError
from srdata.formats.autorange import with_range
from srdata.formats.read import BadSource, Decoder, blame
from srdata.formats.source import Source
from srdata.inference.forms import Form
from srdata.inference.results import (
    Destination,
    comparison_for,
    require_holdable,
    require_replaceable,
)
from srdata.inference.scenes import open_scene
from srdata.inference.upscaler import Upscaler
from srdata.sources.find import find_sources


@dataclass(frozen=True)
class Job:
    """A source, and the paths of its result and of any comparison. A photograph has no ``form``."""

    source: Source
    output: Path
    side: Path | None
    form: Form | None

    @property
    def frames(self) -> int:
        return self.form.frames if self.form else 1


@dataclass
class Planner:
    """``bad`` gathers the name of each source that cannot be read, and the cause."""

    images: str
    upscaler: Upscaler
    bad: dict[str, str] = field(default_factory=dict)

    def jobs(self, output_path: str, format: str | None, compare: bool, force: bool) -> list[Job]:
        """Bad sources are named too, so that they are protected and do not shift other names."""
        found = find_sources(self.images, arrays=self.upscaler.options.measuring)
        destination = Destination.of(found.sources, self.images, output_path, format)
        as_numbers = destination.suffix in (".npy", ".nii", ".nii.gz")
        forms = [self._form(source, as_numbers) for source in found.sources]
        defaults = [form.default_suffix if form else ".png" for form in forms]
        outputs = destination.paths(found.sources, defaults)
        jobs = [
            Job(source, path, comparison_for(path) if compare else None, form)
            for source, path, form in zip(found.sources, outputs, forms, strict=True)
        ]
        sides = [job.side for job in jobs if job.side]
        if clash := set(sides) & set(outputs):
            raise SRDataError(f"--compare would overwrite {min(clash)}. Rename that input.")
        require_replaceable(outputs + sides, found.sources, force)
        for message in found.warnings:
            warn(message)
        return [job for job in jobs if job.source.name not in self.bad and self._check(job)]

    def _form(self, source: Source, as_numbers: bool) -> Form | None:
        """Return None for a photograph, or for a source that is then among the bad."""
        decoder = Decoder(self.upscaler.options)
        try:
            scene = open_scene(source, decoder, as_numbers, if_deep=self.upscaler.model.run is None)
            if scene is None:
                return None
            first = scene.raster(0)
            with blame(source):
                self.upscaler.read(scene.stored(first))
        except BadSource as error:
            self.bad[source.name] = error.args[1]
            return None
        return Form.of(scene, first, decoder.options.nodata)

    def _check(self, job: Job) -> bool:
        try:
            size = job.form or Decoder(self.upscaler.options).header(job.source)
        except BadSource as error:
            self.bad[job.source.name] = error.args[1]
            return False
        if job.form:
            job.form.require_fit(job.source.name, job.output)
        scale, measured = self.upscaler.model.scale, job.form is not None
        require_holdable(job.output, size.width * scale, size.height * scale, measured)
        if job.side:
            require_holdable(job.side, 2 * size.width * scale, size.height * scale, measured)
        return True


def with_found_range(upscaler: Upscaler, jobs: list[Job]) -> Upscaler:
    """Find any ``auto`` range from all the frames of all the sources."""
    decoder = Decoder(upscaler.options)
    if not (jobs and upscaler.seeks_range):
        return upscaler
    frames = [frame for job in jobs for frame in decoder.frames(job.source)]
    return replace(
        upscaler, options=with_range(decoder, frames, upscaler.range_per_band)[0].options
    )
