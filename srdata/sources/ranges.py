"""Surveying a set's sources to settle its ranges, and to notice files of another gain."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from srdata.base.messages import few
from srdata.base.parallel import Progress, ordered_map
from srdata.errors import SRDataError
from srdata.formats.autorange import Survey, pooled, with_ranges
from srdata.formats.options import ReadOptions
from srdata.formats.read import BadSource, Decoder
from srdata.formats.source import Source, file_and_frame
from srdata.pixels.levels import Units
from srdata.sources.warnings import summarise_notes

#: A network's own biases swamp a file that spans less than this share of its range.
SLIVER = 0.01
_MANY = 0.1  # The share of a set's files that may be slivers, as dry days among rain maps are.


class Settled(NamedTuple):
    options: ReadOptions
    overflows: bool = False  #: Some values lie outside the ranges, and must not be clipped.
    warnings: Sequence[str] = ()


def settle_ranges(
    options: ReadOptions,
    sources: Sequence[Source],
    per_band: bool,
    *,
    inputs: Sequence[Source] = (),
    for_a_network: bool = True,
    threads: int = 1,
    progress: Progress | None = None,
) -> Settled:
    """Find an ``auto`` range from ``sources``, and one for the given ``inputs`` if they need it.

    The result depends on the sources alone, so every shard finds the same. Those that cannot be
    read are passed over here, and reported when they are used.
    """
    if not (sources and (options.auto or (options.range and inputs))):
        return Settled(options, overflows=options.each)
    decoder = Decoder(options)
    found = _surveys(decoder, [*sources, *inputs], threads, progress)
    hr, lr = ({s: found[s] for s in each if s in found} for each in (sources, inputs))
    if not hr and options.auto:
        decoder.survey(sources[0])  # If it cannot be read, this says why.
        raise SRDataError("--range auto has no values to go by: all are missing. Check --nodata.")
    if not hr:
        return Settled(options)
    whole = pooled(list(hr.values()), options, per_band)
    given = pooled(list(lr.values()), options, len(whole.lows) > 1) if lr else None
    settled = with_ranges(options, whole, given)
    overflows = options.auto and whole.has_hot_pixels
    if given and (limits := settled.for_lr().range):
        overflows |= given.has_hot_pixels or not given.lies_in(limits)
    if options.auto and for_a_network:
        _require_one_gain(hr, settled)
    notes = [(s.name, note) for s, each in found.items() for note in each.notes if options.auto]
    return Settled(settled, overflows, summarise_notes(notes))


def _require_one_gain(surveys: Mapping[Source, Survey], options: ReadOptions) -> None:
    assert options.units is not None
    shares = _shares(surveys, options.units)
    slivers = [name for name, share in shares.items() if share < SLIVER]
    if slivers and len(slivers) >= _MANY * len(shares):
        raise SRDataError(
            f"The files differ too much for one range: {few(slivers)} span under {SLIVER:.0%} of "
            f"{options.units}. If each file has its own gain, as scans do, give --range each. If "
            f"they share their units, give --range {options.units}."
        )


def require_no_slivers(decoder: Decoder, sources: Sequence[Source], trained_on: Units) -> None:
    require_fit_for(trained_on, _surveys(decoder, sources))


def require_fit_for(trained_on: Units, surveys: Mapping[Source, Survey]) -> None:
    """Refuse files that fill hardly any of the range that a network was ``trained_on``."""
    shares = _shares(surveys, trained_on)
    if slivers := [name for name, share in shares.items() if share < SLIVER]:
        raise SRDataError(
            f"The values of {few(slivers)} span under {SLIVER:.0%} of {trained_on}, the range that "
            "the network was trained on, so its result would be wrong. If they have another gain, "
            f"give --range each. If they are in the same units, give --range {trained_on}."
        )


def _shares(surveys: Mapping[Source, Survey], units: Units) -> dict[str, float]:
    """Return how much of the range each file spans. A constant one shows no gain, so has none."""
    files, bands = defaultdict(list), len(units.limits)
    for source, survey in surveys.items():
        if bands in (1, len(survey.lows)):
            name = source.name if source.frame is None else file_and_frame(source.name)[0]
            files[name].append(survey)
    shares = {name: Survey.joined(each, bands > 1).share_of(units) for name, each in files.items()}
    return {name: share for name, share in shares.items() if share}


def _surveys(
    decoder: Decoder, sources: Sequence[Source], threads: int = 1, progress: Progress | None = None
) -> dict[Source, Survey]:
    def survey(source: Source) -> Survey | None:
        with suppress(BadSource):
            return decoder.survey(source)
        return None

    def weight(source: Source) -> int:
        with suppress(BadSource):
            header = decoder.header(source)
            return header.width * header.height * max(1, header.bands // 3)
        return 0

    found = {}
    with closing(ordered_map(survey, sources, threads, weight)) as surveyed:
        for done, (source, result) in enumerate(zip(sources, surveyed, strict=True), 1):
            if result:
                found[source] = result
            if progress:
                progress(done, len(sources))
    return found
