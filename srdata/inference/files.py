"""Enlarging image files: planning with every check that can be made first, and then the work."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from srdata.base.messages import bullets, count, few, warn
from srdata.base.parallel import Progress
from srdata.errors import OptionError, SRDataError
from srdata.formats.image_file import Frames
from srdata.formats.normalize import is_measured, require_white
from srdata.formats.read import BadSource, Decoder, blame
from srdata.formats.registry import WRITERS, has_array_suffix, has_video_suffix
from srdata.formats.source import Source, split_name
from srdata.formats.write import save, save_picture, suffix_of, what_does_not_fit
from srdata.inference.clips import FrameToEnlarge, frame_models
from srdata.inference.outputs import (
    Destination,
    comparison_for,
    require_holdable,
    require_replaceable,
)
from srdata.inference.upscaler import Upscaler
from srdata.models.model import Model
from srdata.pixels.geometry import Geometry
from srdata.pixels.image import Header, Image
from srdata.pixels.levels import Array, Units
from srdata.pixels.masks import nodata_values
from srdata.pixels.resize import bicubic
from srdata.sources.clips import clip_order, frames_named
from srdata.sources.find import find_sources
from srdata.sources.ranges import require_no_slivers, settle_ranges
from srdata.sources.warnings import Notes

_WAY_OUT = "Pass --skip-bad to go on without such images."


@dataclass(frozen=True)
class _Input:
    """What is known of a source before the work."""

    frames: list[Source]
    header: Header  #: That of its first frame. ``measured`` says how it will be enlarged.
    own_suffix: str  #: As ``ImageFile.suffix``.
    extras: list[str]  #: As ``ImageFile.extras``.

    @property
    def default_suffix(self) -> str:
        """PNG, unless that would lose something of measurements."""
        may_be_png = self.own_suffix.startswith(".tif") and not self.extras
        loses_nothing = may_be_png and not what_does_not_fit(".png", self.header, len(self.frames))
        return ".png" if loses_nothing or not self.header.measured else self.own_suffix

    def require_fit(self, name: str, path: Path) -> None:
        if not self.header.measured:
            return
        suffix = suffix_of(path)
        what = what_does_not_fit(suffix, self.header, len(self.frames))
        name_of_format, writer = WRITERS[suffix]
        if writer.own_files_only and name_of_format != WRITERS[self.own_suffix][0]:
            what = f"no {name_of_format} header"
        if what:
            raise OptionError(
                f"{name} has {what}, which upscale cannot write to {suffix}. Write "
                f"{self.own_suffix} instead, or give a folder and no --format."
            )

    def losses(self, path: Path) -> list[str]:
        same_format = WRITERS[suffix_of(path)][0] == WRITERS[self.own_suffix][0]
        if same_format or not (self.extras and self.header.measured):
            return []
        lost = " and ".join(self.extras)
        return [f"loses {lost} as {suffix_of(path)}. Write {self.own_suffix} to lose nothing."]


@dataclass(frozen=True)
class UpscaleJob:
    source: Source
    input: _Input
    output: Path
    comparison: Path | None


@dataclass
class FileUpscaler:
    """Enlarges the files at ``images``. ``skipped`` gathers each unreadable name, and the cause."""

    images: str
    upscaler: Upscaler
    skip_bad: bool
    trained_on: Units | None  #: The range, if it is a checkpoint's and not the user's.
    skipped: dict[str, str] = field(default_factory=dict)

    def plan(self, output: str, format: str | None, compare: bool, force: bool) -> list[UpscaleJob]:
        """An unreadable source still counts as an input, and still takes up an output's name."""
        options = self.upscaler.options
        found = find_sources(self.images, arrays=options.measuring, videos=options.clips)
        destination = Destination.of(found.sources, self.images, output, format)
        decoder, asked = Decoder(options), f"a{destination.suffix}"
        if not (destination.is_file or has_video_suffix(asked)):
            found.sources = [each for file in found.sources for each in _stills_of(file, decoder)]
        inputs = [self._inspect(decoder, each, has_array_suffix(asked)) for each in found.sources]
        defaults = [each.default_suffix if each else ".png" for each in inputs]
        outputs = destination.paths(found.sources, defaults)
        comparisons = [comparison_for(path) for path in outputs] if compare else []
        if clash := set(comparisons) & set(outputs):
            raise SRDataError(f"--compare would overwrite {min(clash)}. Rename that input.")
        require_replaceable(outputs + comparisons, found.sources, force)
        for message in found.warnings:
            warn(message)
        jobs = [
            UpscaleJob(source, each, path, comparison_for(path) if compare else None)
            for source, each, path in zip(found.sources, inputs, outputs, strict=True)
            if each
        ]
        for job in jobs:
            job.input.require_fit(job.source.name, job.output)
            header = job.input.header
            height, width = Geometry.of(self.upscaler.model.scale).large_size(header.size)
            require_holdable(job.output, width, height, header.measured)
            if job.comparison:
                require_holdable(job.comparison, 2 * width, height, header.measured)
        if self.skipped and not self.skip_bad:
            raise SRDataError(
                f"{self.images} has images that cannot be read. {_WAY_OUT}{bullets(self._causes)}"
            )
        return jobs

    def run(self, jobs: list[UpscaleJob], progress: Progress | None) -> list[UpscaleJob]:
        """Return the jobs that were done. ``progress`` counts frames."""
        frames = [frame for job in jobs for frame in job.input.frames]
        if self.trained_on:
            require_no_slivers(Decoder(self.upscaler.options), frames, self.trained_on)
        if self.upscaler.seeks_range:
            settled = settle_ranges(self.upscaler.options, frames, self.upscaler.range_per_band)
            self.upscaler = replace(self.upscaler, options=settled.options)
        before, done, decoder = 0, [], Decoder(self.upscaler.options)
        if self.upscaler.model.frames:
            order = clip_order(frames_named([job.input.frames[0].name for job in jobs]))
            jobs = [jobs[place] for place in order]
        model_for = self._models(jobs)

        def reached(finished: int) -> None:
            if progress:
                progress(before + finished, len(frames))

        with Notes() as notes:
            for job in jobs:
                with self._skipping_if_bad(job.source.name):
                    notes.add(job.source.name, self._write(decoder, job, model_for, reached))
                    done.append(job)
                reached(len(job.input.frames))
                before += len(job.input.frames)
        if not done:
            raise SRDataError(f"No image in {self.images} can be read:{bullets(self._causes)}")
        if self.skipped:
            warn(f"Skipped {count(len(self.skipped), 'image')}. {few(self._causes, 10)}")
        return done

    @property
    def _causes(self) -> list[str]:
        return [f"{name}: {cause}" for name, cause in self.skipped.items()]

    def _inspect(self, decoder: Decoder, source: Source, as_numbers: bool) -> _Input | None:
        """Return None for a source that cannot be read, which is then among the skipped."""
        try:
            frames = decoder.frames(source)
            for frame in frames:  # Each has its size checked.
                file = decoder.open(frame)
            header = file.headers[0]
            options = self.upscaler.options_for(header)
            retyped = self.upscaler.result_type is not None
            measured = as_numbers or retyped or len(frames) > 1 or is_measured(header, options)
            with blame(source):
                require_white(header, options)
                if measured:  # Its values, too, may be refused.
                    file.require_complete()
                    self.upscaler.read(_as_measured(decoder.stored(frames[0])))
        except BadSource as error:
            self.skipped[source.name] = error.args[1]
            return None
        marks = nodata_values(header.dtype, header.nodata, options.nodata)
        header = replace(header, measured=measured, nodata=marks[0] if marks else None)
        if self.upscaler.result_type is not None:
            header = replace(header, dtype=self.upscaler.result_type)
        return _Input(frames, header, file.suffix, list(file.extras))

    def _read(
        self, decoder: Decoder, job: UpscaleJob, frame: Source
    ) -> tuple[Upscaler, Image, Image]:
        """Return a frame's upscaler, the frame as it is stored, and what the network is given."""
        upscaler = self.upscaler
        if upscaler.seeks_range:  # Only a range for each file is still to be found.
            upscaler = replace(upscaler, options=decoder.options_for(job.input.frames[:1])[0])
        stored = decoder.stored(frame)
        stored = _as_measured(stored) if job.input.header.measured else stored
        with blame(job.source):
            return upscaler, stored, upscaler.read(stored)

    def _models(self, jobs: list[UpscaleJob]) -> Callable[[Source], Model]:
        """Return a function that gives each frame's model. One for clips must be asked in order."""
        model = self.upscaler.model
        if not model.frames:
            return lambda frame: model
        every = [(job, frame) for job in jobs for frame in job.input.frames]
        read: deque[Source] = deque()

        def to_enlarge() -> Iterator[FrameToEnlarge]:
            ahead = Decoder(self.upscaler.options)
            places = frames_named([frame.name for _, frame in every])
            for (job, frame), place in zip(every, places, strict=True):
                with suppress(BadSource):  # It is reported when its turn comes.
                    upscaler, stored, image = self._read(ahead, job, frame)
                    read.append(frame)
                    enlarge = partial(_enlarged, upscaler, stored, image)
                    yield FrameToEnlarge(place, stored.starts_scene, enlarge)

        models = frame_models(to_enlarge(), model)

        def model_for(frame: Source) -> Model:
            for each in models:
                if read.popleft() == frame:
                    return each
            raise SRDataError("Its frames are not stored in the order of time. Write a .npy file.")

        return model_for

    def _write(
        self,
        decoder: Decoder,
        job: UpscaleJob,
        model_for: Callable[[Source], Model],
        reached: Callable[[int], None],
    ) -> list[str]:
        """Write the result, and any comparison of its middle frame. Return notes on the source."""
        frames, notes = job.input.frames, list[str]()
        file, started, compared = decoder.open(frames[0]), 0, None

        def enlarged(index: int) -> Image:
            nonlocal started, compared
            if started:
                reached(started)
            started += 1
            upscaler, stored, image = self._read(decoder, job, frames[index])
            with _naming(job.source.name):
                large = _enlarged(upscaler, stored, image, model_for(frames[index]))
            notes.extend(large.notes)
            if job.comparison and index == len(frames) // 2:
                compared = _beside_bicubic(upscaler, stored, image, large)
            return large

        def pixels(index: int) -> Array:
            return np.atleast_3d(enlarged(index).pixels)

        if job.input.header.measured:
            scale, dtype = self.upscaler.model.scale, self.upscaler.result_type
            large = Frames.enlarging(file, scale, len(frames), pixels, dtype)
            save(job.output, replace(large, in_other_units=bool(self.upscaler.options.lr_range)))
        else:
            save_picture(job.output, enlarged(0))
        if job.comparison and compared and compared.measured:
            save(job.comparison, Frames.of(compared))
        elif job.comparison and compared:
            save_picture(job.comparison, compared)
        return [*notes, *job.input.losses(job.output)]

    @contextmanager
    def _skipping_if_bad(self, name: str) -> Iterator[None]:
        try:
            yield
        except BadSource as error:
            if not self.skip_bad:
                raise BadSource(name, f"{error.args[1]} {_WAY_OUT}") from error
            self.skipped[name] = error.args[1]
        except MemoryError as error:
            raise SRDataError(
                f"There is not enough memory to enlarge {name} by {self.upscaler.model.scale}. "
                "Lower --tile, or cut the image into pieces."
            ) from error


def _stills_of(source: Source, decoder: Decoder) -> list[Source]:
    """Return a video's frames under names that sort, or any other source as it is."""
    stem, suffix = split_name(source.name)
    frames = decoder.frames(source) if has_video_suffix(source.name) else [source]
    if len(frames) == 1:
        return frames
    return [replace(frame, name=f"{stem}_{frame.frame:08}{suffix}") for frame in frames]


def _enlarged(upscaler: Upscaler, stored: Image, image: Image, model: Model) -> Image:
    return replace(upscaler, model=model).enlarge(stored, image)


def _beside_bicubic(upscaler: Upscaler, stored: Image, image: Image, large: Image) -> Image:
    if large.measured:
        plain = upscaler.with_bicubic().enlarge(stored).data
    else:
        plain = bicubic(image.data, upscaler.model.scale)[:, : large.size[0], : large.size[1]]
    alpha = None if large.alpha is None else np.hstack([large.alpha, large.alpha])
    return replace(large, data=np.dstack([plain, large.data]), alpha=alpha)


def _as_measured(stored: Image) -> Image:
    assert stored.header is not None
    return replace(stored, header=replace(stored.header, measured=True))


@contextmanager
def _naming(source: str) -> Iterator[None]:
    """Say on which source a network failed."""
    try:
        yield
    except SRDataError as error:
        raise SRDataError(f"{source}: {error}") from error
