"""Building one source: the unit of work on a thread or on a cluster."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from srdata.building.lr_checks import colour_fault, content_fault, size_fault
from srdata.formats.read import BadSource, Decoder
from srdata.formats.source import Source
from srdata.pixels.alignment import to_grey_or_rgb
from srdata.pixels.geometry import Geometry, cut_to
from srdata.pixels.image import Header, Image
from srdata.pixels.levels import SLACK, Array
from srdata.recipes.planes import Holes, make_classic_planes, make_planes
from srdata.recipes.recipe import Recipe
from srdata.sources.clips import Frame
from srdata.store.compact.writer import Entry, describe_planes

Built: TypeAlias = tuple[Entry, list[Array]]

_HOLES_IN_A_CLIP = "has missing pixels, which a clip cannot have. Leave out --frames."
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
        if recipe.chain and not recipe.live:
            working += 40
        return int(job.pixels * (decoded + stored + working * recipe.channels) / 12)

    def __call__(self, job: BuildJob) -> Built:
        """Build a source. One that cannot be used gives an entry with a cause, and no pixels."""
        record: dict[str, Any] = {"name": job.source.name}
        if job.cause:
            return Entry({**record, "cause": job.cause}), []
        images, notes, facts = [], list[str](), Counter[str]()
        for place, (source, field) in enumerate(zip(job.files, _HASHES, strict=False)):
            try:
                record[field], image = self._read(job, place)
            except BadSource as error:
                return Entry({**record, "cause": job.cause_of(error, source)}), []
            if source is job.source:
                units, about_hr = image.units, self._notes(image)
                facts["starts_scene"] = image.starts_scene
            if job.frame and image.mask is not None and not self.recipe.eval:
                return Entry({**record, "cause": _HOLES_IN_A_CLIP}), []
            if self.recipe.any_scale and image.mask is not None:
                return Entry({**record, "cause": _HOLES_AT_ANY_SCALE}), []
            notes += image.notes
            facts.update(_counts(image, source is job.source or self.recipe.clips_inputs))
            image = image.flattened(exact=self._keeps_extremes)  # Frees the stored values.
            images.append(image)
        notes += about_hr
        hr, lr = images[0].pixels, images[1].pixels if job.lr else None
        record.update(
            height=hr.shape[0], width=hr.shape[1], grey=hr.ndim == 2 or self.recipe.makes_grey
        )
        if job.lr and lr is not None:
            cause, hr, pair_notes = self._check_pair(job, job.lr.name, lr, hr)
            if cause:
                return Entry({**record, "cause": cause}), []
            record["lr_name"] = job.lr.name
            notes += pair_notes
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
        return describe_planes(record, planes, self.recipe, notes)

    def _read(self, job: BuildJob, place: int) -> tuple[str, Image]:
        """Return the SHA-256 of one of the job's files, and its image."""
        digest, source = self.decoder.hashed(job.files[place])
        if self.recipe.compat:
            return digest, self.decoder.read_as_classic(source)
        options = self.decoder.options_for(job.files)[place]
        return digest, self.decoder.read(source, options)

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

    def _check_pair(
        self, job: BuildJob, name: str, lr: Array, hr: Array
    ) -> tuple[str | None, Array, list[str]]:
        """Return any cause that rules the pair out, HR cut to fit ``lr``, and any warnings."""
        scale = self.recipe.scales[0]
        sizes = (lr.shape[0], lr.shape[1]), (hr.shape[0], hr.shape[1])
        if cause := size_fault(*sizes, name, self.recipe, job.multiple):
            return cause, hr, []
        if job.multiple != Geometry.of(scale).hr:
            height, width = cut_to(sizes[1], job.multiple)
            hr = hr[:height, :width]
        seen = to_grey_or_rgb(lr), to_grey_or_rgb(hr)
        fault, another_picture = content_fault(*seen, scale)
        fault = fault and f"its LR image {name} {fault}"
        if another_picture and job.inferred:
            return fault, hr, []
        if self.recipe.color != "bands":
            fault = colour_fault(*seen, scale) or fault
        return None, hr, [fault] if fault else []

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
