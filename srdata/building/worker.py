"""Building one source: the unit of work on a thread or on a cluster."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from srdata.building.lr_checks import (
    NOT_THE_SAME,
    SHRUNK,
    colour_fault,
    is_identical,
    is_upsampled,
    measure,
    size_fault,
)
from srdata.building.registration import Registration, shrunk
from srdata.errors import Unreadable
from srdata.formats.read import BadSource, Decoder
from srdata.formats.source import Source
from srdata.pixels.alignment import Misfit, to_grey_or_rgb
from srdata.pixels.geometry import Geometry, cut_to
from srdata.pixels.image import Header, Image
from srdata.pixels.levels import SLACK, Array
from srdata.recipes.planes import Holes, make_classic_planes, make_planes
from srdata.recipes.recipe import Recipe
from srdata.sources.clips import Frame
from srdata.store.compact.writer import Entry, describe_planes

Built: TypeAlias = tuple[Entry, list[Array]]

_FRAME_IS_OFF = (
    "does not line up with its LR frame under the warp of its clip, so no pair holds it. Check "
    "that the two are in step, and cut the clip where its framing changes."
)
_FRAMES_REGISTERED, _MOST_HOLES = 5, 0.5
_HOLES_AT_ANY_SCALE = "has missing pixels, so it needs a file for each scale. Give one --scale."
_HASHES = ("sha256", "lr_sha256")
_ROUNDED = "has more than 8 bits, which --dtype uint8 rounds away."
#: Worth a warning only if it is true of every source.
FAR_FROM_BLACK = (
    "has no value in the darker half of 0 to white, so a network would see little contrast. "
    "If these are measurements, pass --range auto in place of a white level."
)


@dataclass(frozen=True, slots=True)
class BuildJob:
    """A source with its header and any given LR image, or the ``cause`` that rules it out.

    HR's sides are cut to a multiple of ``multiple``, to fit ``lr``. ``inferred`` means that the
    pairing was guessed from the names, so the pair is refused unless both show one picture.
    """

    source: Source
    header: Header | None = None
    lr: Source | None = None
    cause: str | None = None
    multiple: float = 1
    inferred: bool = False
    frame: Frame | None = None  #: Its place in a clip, in a build of clips.
    registration: Registration | None = None  #: That which its clip shares.

    @property
    def pixels(self) -> int:
        return self.header.width * self.header.height if self.header else 0

    @property
    def files(self) -> list[Source]:
        return [self.source] if self.lr is None else [self.source, self.lr]

    def cause_of(self, error: BadSource, source: Source) -> str:
        """Word an ``error`` in ``source``, the HR or the LR image, as a cause for this job."""
        return str(error.args[1]) if source is self.source else f"its LR image {error}"


@dataclass(frozen=True)
class Builder:
    """Turns a job into its planes and its entry in the file. It is pickled to remote workers."""

    recipe: Recipe

    @cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.recipe.reading)

    def weight(self, job: BuildJob) -> int:
        """Return the memory that building ``job`` takes, counted in plain 8-bit source pixels."""
        recipe = self.recipe
        copies = len(recipe.scales) * (len(recipe.rotations) if recipe.compat else 1)
        area = sum(factor**2 for factor in recipe.factors) * copies * recipe.channels
        # The rest are bytes for each pixel of the source. A plain photograph takes about 12.
        stored = area * np.dtype(recipe.dtype).itemsize
        if recipe.upsampled:
            stored *= 2
        decoded = 24 if job.header and (job.header.deep or recipe.reading.ranged) else 10
        decoded = decoded * max(4, recipe.channels) // 4
        working = 16 if recipe.spans else 0
        if (recipe.chain and not recipe.live) or recipe.align or recipe.match_color:
            working += 40
        return int(job.pixels * (decoded + stored + working * recipe.channels) / 12)

    def __call__(self, job: BuildJob) -> Built:
        """Build a source. One that cannot be used gives an entry with a cause, and no pixels."""
        record: dict[str, Any] = {"name": job.source.name}
        try:
            if job.cause:
                raise Unreadable(job.cause)
            return self._build(job, record)
        except Unreadable as error:
            hashes = {name: record[name] for name in ("name", *_HASHES) if name in record}
            return Entry({**hashes, "cause": str(error)}), []

    def _build(self, job: BuildJob, record: dict[str, Any]) -> Built:
        images, notes, facts = [], list[str](), Counter[str]()
        for place, field in enumerate(_HASHES[: len(job.files)]):
            record[field], image = self._read(job, place)
            if place == 0:
                units, about_hr = image.units, self._notes(image)
                facts["starts_scene"] = image.starts_scene
            if self.recipe.any_scale and image.mask is not None:
                raise Unreadable(_HOLES_AT_ANY_SCALE)
            notes += image.notes
            facts.update(_counts(image, place == 0 or self.recipe.clips_inputs))
            image = image.flattened(exact=self._keeps_extremes)  # Frees the stored values.
            images.append(image)
        notes += about_hr
        (height, width), grey = images[0].size, len(images[0].data) == 1 or self.recipe.makes_grey
        record.update(height=height, width=width, grey=grey)
        misfit = None
        if job.lr:
            record["lr_name"] = job.lr.name
            images = self.lined_up(job, images[0], images[1], record, notes)
            facts["missing"] = facts["missing"] or _counts(images[1], False)["missing"]
            misfit = self._check_pair(job, images[0], images[1], notes)
        hr, lr = images[0].pixels, images[1].pixels if job.lr else None
        record.update({name: number for name, number in facts.items() if number})
        if units.bounded and (self.recipe.reading.measuring or facts["missing"]):
            record["white"] = units.limits[0][1]
        if self.recipe.reading.each:
            record["range"] = [list(limits) for limits in units.limits]
        if self.recipe.compat:
            planes = make_classic_planes(hr, self.recipe)
        else:
            holes = Holes.of([hr] if lr is None else [hr, lr], [image.mask for image in images])
            planes, drawn = make_planes(hr, self.recipe, lr, holes, job.frame)
            record.update(drawn)
        entry, arrays = describe_planes(record, planes, self.recipe, notes)
        return replace(entry, misfit=misfit and list(misfit)), arrays

    def _read(self, job: BuildJob, place: int) -> tuple[str, Image]:
        """Return the SHA-256 of one of the job's files, and its image."""
        try:
            digest, source = self.decoder.hashed(job.files[place])
            if self.recipe.compat:
                return digest, self.decoder.read_as_classic(source)
            return digest, self.decoder.read(source, self.decoder.options_for(job.files)[place])
        except BadSource as error:
            raise Unreadable(job.cause_of(error, job.files[place])) from error

    def register_clip(self, frames: Sequence[BuildJob]) -> Registration:
        """Return the one registration of a clip, found from a few of its ``frames``."""
        pairs = []
        for at in np.unique(np.linspace(0, len(frames) - 1, _FRAMES_REGISTERED).round()).tolist():
            with suppress(Unreadable):  # It is reported when its turn comes.
                hr, lr = (self._read(frames[int(at)], place)[1].flattened() for place in (0, 1))
                pairs.append(self._fitted(frames[int(at)], hr, lr, []))
        if not pairs:
            raise Unreadable("is in a clip whose frames cannot be read.")
        return Registration.of(pairs, self.recipe)

    def lined_up(
        self, job: BuildJob, hr: Image, lr: Image, record: dict[str, Any], notes: list[str]
    ) -> list[Image]:
        """Return a pair in levels as it is built. ``record`` and ``notes`` get what was done."""
        hr, lr = self._fitted(job, hr, lr, notes)
        if not (self.recipe.align or self.recipe.match_color):
            return [hr, lr]
        registration = job.registration or Registration.of([(hr, lr)], self.recipe)
        holes, record["registration"] = registration.compare(hr, lr)
        if not self.recipe.align:
            record["registration"]["holes"] = 0
        elif holes.mean() > _MOST_HOLES and not job.frame:
            raise Unreadable(
                f"differs from its LR image in {holes.mean():.0%} of what both show, even when "
                "they line up. Leave it out."
            )
        elif holes.mean() > _MOST_HOLES:
            holes[:] = record["registration"]["holes"] = 1
            notes.append(_FRAME_IS_OFF)
        hr, lr = registration.apply(hr, lr)
        if self.recipe.align and holes.any():
            lr = replace(lr, mask=holes if lr.mask is None else holes | lr.mask)
        notes += [SHRUNK] if registration.shrunk > 1 else []
        return [hr, lr]

    def _fitted(self, job: BuildJob, hr: Image, lr: Image, notes: list[str]) -> tuple[Image, Image]:
        """Unless they are to be aligned, return them with sizes that fit."""
        if self.recipe.align:
            return hr, lr
        scale = self.recipe.scales[0]
        if cause := size_fault(lr.size, hr.size, job.files[1].name, self.recipe, job.multiple):
            raise Unreadable(cause)
        if job.multiple != Geometry.of(scale).hr:
            hr = hr.cropped(*cut_to(hr.size, job.multiple))
        if is_upsampled(lr.size, hr.size, scale) and scale > 1 and not self.recipe.upsampled:
            notes.append(SHRUNK)
            lr = shrunk(lr, scale)
        return hr, lr

    @property
    def _keeps_extremes(self) -> bool:
        """Whether planes keep values outside their range, for scores to count."""
        recipe = self.recipe
        keeps = recipe.eval or recipe.unclipped
        return keeps and recipe.dtype == "float32" and recipe.reading.ranged

    def _notes(self, hr: Image) -> list[str]:
        notes = []
        if hr.deep and self.recipe.dtype == "uint8":
            notes.append(_ROUNDED)
        if hr.deep and hr.units.bounded and hr.span()[0] > hr.units.limits[0][1] / 2:
            notes.append(FAR_FROM_BLACK)
        return notes

    def _check_pair(self, job: BuildJob, hr: Image, lr: Image, notes: list[str]) -> Misfit:
        """Return how LR lies against HR, and add to ``notes`` any fault of this pair alone."""
        if lr.mask is not None and lr.mask.all():
            return Misfit()
        scale, name, fault = self.recipe.scales[0], job.files[1].name, None
        seen = to_grey_or_rgb(lr.pixels), to_grey_or_rgb(hr.pixels)
        misfit = measure(*seen, scale, is_aligned=self.recipe.align)
        if not misfit.same:
            fault = f"its LR image {name} {NOT_THE_SAME}. If it is another view, add --align."
            if job.inferred:
                raise Unreadable(fault)
        elif scale == 1 and is_identical(*seen):
            fault = f"its LR image {name} is identical to it, so there is nothing to restore."
        in_colour = self.recipe.color != "bands" and colour_fault(*seen, scale)
        notes += filter(None, [in_colour or fault])
        is_told = in_colour or self.recipe.match_color or self.recipe.reading.measuring
        return misfit._replace(color=0) if is_told else misfit

    def still_matches(self, job: BuildJob, record: dict[str, Any]) -> bool:
        """Whether an earlier build's ``record`` came from the files that ``job`` names now."""
        if record.get("name") != job.source.name:
            return False
        if job.cause or "cause" in record:
            return self(job)[0].record == record
        try:
            hashes = [self.decoder.hashed(source)[0] for source in job.files]
        except BadSource:
            return False
        return hashes == [record[field] for field in _HASHES if field in record]


def _counts(image: Image, is_clipped: bool) -> dict[str, int]:
    """Count the pixels that are missing, and the values that a ``--range`` clips."""
    is_clipped = is_clipped and not image.units.bounded
    return {
        "missing": 0 if image.mask is None else int(np.count_nonzero(image.mask)),
        "clipped": int(image.count_outside(SLACK).sum()) if is_clipped else 0,
    }
