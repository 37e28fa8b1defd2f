"""How test images are chosen and decoded: as the user says, or else as the networks' were."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from srdata.base.messages import few, warn
from srdata.errors import OptionError, SRDataError
from srdata.formats.autorange import with_range
from srdata.formats.options import MEASURING, ReadKeywords, ReadOptions, is_set
from srdata.formats.read import Decoder
from srdata.formats.source import Source
from srdata.recipes.recipe import Recipe, reading_like
from srdata.scoring.frames import file_and_frame
from srdata.sources.reporting import summarise_notes
from srdata.sources.selection import Filter, matching
from srdata.store.reader import Reader, ValueRange

_OF_THE_SOURCES = ("bands", "nodata", "all_frames", "axes")


class Reading(NamedTuple):
    """How images are chosen and decoded, and how another tool's file is to be understood.

    ``scale_stated`` is False if the scale comes from a model or a training file, not from the user.
    ``for_tables`` is False in training, where degraded inputs are no cause for a warning.
    ``stated`` and ``color`` are what the user said, where ``decoder`` also follows the networks.
    """

    decoder: Decoder = Decoder()
    keys: Sequence[str] | None = None
    value_range: ValueRange | None = None
    chosen: Filter = Filter()
    scale_stated: bool = True
    for_tables: bool = True
    lr_dirs: Sequence[str] = ()
    stated: ReadOptions = ReadOptions()
    color: str | None = None

    @property
    def files(self) -> Filter:
        """``chosen``, in which the name of a frame stands for its file."""
        if not self.decoder.options.all_frames:
            return self.chosen
        return replace(
            self.chosen, include=tuple(file_and_frame(p)[0] for p in self.chosen.include)
        )

    def frames_among(self, sources: list[Source], where: str) -> list[Source]:
        """Return the frames that ``--include`` names, as in a[3].tif, or all if it names none."""
        if self.files == self.chosen:
            return sources
        kept: set[Source] = set()
        for pattern, of_files in zip(self.chosen.include, self.files.include, strict=True):
            if pattern != of_files:
                kept.update(matching(pattern.replace("[", "[[]"), sources))
            else:
                files = [replace(s, name=file_and_frame(s.name)[0]) for s in sources]
                taken = set(matching(pattern, files))
                kept.update(s for s, file in zip(sources, files, strict=True) if file in taken)
        if not kept:
            raise SRDataError(f"--include names no frame of {where}, such as {sources[-1].name}.")
        return [source for source in sources if source in kept]

    def decoder_for(self, sources: Sequence[Source]) -> Decoder:
        """Return the exact decoder of a set. ``--range auto`` finds what ``prepare`` would."""
        per_band = self.decoder.options.keeps_bands or self.color == "rgb"
        decoder, notes = with_range(self.decoder, sources, per_band)
        for message in summarise_notes(notes):
            warn(message)
        return replace(decoder, exact=True)

    def decoder_beside(self, reader: Reader) -> Decoder:
        """Return how results are read for a file, whose own options nothing can change now."""
        recipe, ours = reader.recipe, self.decoder.options
        built = recipe.reading if recipe else ReadOptions()
        flags = [
            f"--{name.replace('_', '-')}"
            for name in MEASURING
            if is_set(value := getattr(self.stated, name)) and value != getattr(built, name)
        ] + ["--range"] * (self.stated.auto and not built.ranged)
        if flags:
            raise OptionError(
                f"{reader.path} was built with other options, so {few(flags)} cannot apply to it. "
                "Give that to `srdata prepare`, or evaluate on the folder of images."
            )
        if ours.bands and built.bands not in (None, ours.bands):
            raise SRDataError(
                f"{reader.path} holds bands {few(built.bands or (), 20)}, and the network was "
                f"trained on {few(ours.bands, 20)}. Prepare it with the same --bands."
            )
        units, as_bands = reader.units(), built.keeps_bands or ours.keeps_bands
        white = units.limits[0][1] if units and units.bounded else None
        white = None if built.ranged else white or ours.white_level
        return Decoder(
            replace(built, white_level=white, max_pixels=ours.max_pixels, keeps_bands=as_bands),
            exact=True,
        )


def decoder_of_networks(
    recipes: Mapping[str, Recipe],
    options: ReadKeywords,
    color: str | None,
) -> Decoder:
    """``recipes`` are those of the checkpoints. One table needs one reading of the images.

    The first range sets the scale of every row. Each network still sees the data in its own.
    """
    if not recipes:
        return Decoder(reading_like(None, options, color))
    shared = {}
    for name in _OF_THE_SOURCES:
        values = {label: getattr(recipe.reading, name) for label, recipe in recipes.items()}
        said = {k: value for k, value in values.items() if is_set(value)}
        if len(set(said.values())) > 1 and options.get(name) is None:
            each = few([f"{value} for {label}" for label, value in said.items()])
            raise OptionError(
                f"The networks were trained with different --{name}: {each}. Score them in "
                f"separate tables, or give one --{name} for all."
            )
        shared[name] = next(iter((said or values).values()))
    lead = max(recipes.values(), key=lambda r: (r.reading.ranged, r.reading.white_level or 0))
    as_bands = any(recipe.color == "bands" for recipe in recipes.values())
    lead = replace(
        lead, reading=replace(lead.reading, **shared), color="bands" if as_bands else lead.color
    )
    return Decoder(reading_like(lead, options, color))
