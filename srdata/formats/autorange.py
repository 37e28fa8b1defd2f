"""``--range auto``: limits for a whole set, which a few wild values do not move."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import NamedTuple

import numpy as np

from srdata.base.parallel import Progress, ordered_map
from srdata.errors import SRDataError
from srdata.formats.nodata import undeclared_holes
from srdata.formats.normalize import select_bands
from srdata.formats.read import BadSource, Decoder, blame
from srdata.formats.source import Source
from srdata.pixels.image import Image
from srdata.pixels.levels import Array, Limits

_TAIL = 0.001  # The share of values at each end that may lie anywhere.
_FENCE = 0.25  # How far past the rest those are still taken in, as a share of the rest's spread.
_SAMPLED_VALUES, _FEWEST_PIXELS = 1 << 23, 16
_GOLDEN = (math.sqrt(5) - 1) / 2  # Steps of it spread evenly, and fall in with no row's length.


class _Sample(NamedTuple):
    """Some ``values`` (C, N) of a source's ``pixels``, and each band's exact extremes."""

    values: Array
    pixels: int
    lows: Array
    highs: Array
    notes: list[str]


def with_range(
    decoder: Decoder,
    sources: Sequence[Source],
    per_band: bool,
    threads: int = 1,
    progress: Progress | None = None,
) -> tuple[Decoder, list[tuple[str, str]]]:
    """Return ``decoder`` with its ``auto`` range found from ``sources``, and (name, note)s.

    The result depends on the sources and their order alone, so every shard finds the same. Those
    that cannot be read are passed over here, and reported when they are used.
    """
    if not decoder.options.auto:
        return decoder, []
    budget = _SAMPLED_VALUES // max(1, len(sources))

    def sample(source: Source) -> _Sample | BadSource | None:
        try:
            with blame(source):
                return _sample(select_bands(decoder.stored(source), decoder.options), budget)
        except BadSource as error:
            return error

    results = []
    with closing(ordered_map(sample, sources, threads, lambda s: _weight(decoder, s))) as sampled:
        for result in sampled:
            results.append(result)
            if progress:
                progress(len(results), len(sources))
    samples = {s.name: r for s, r in zip(sources, results, strict=True) if isinstance(r, _Sample)}
    if not samples:
        cause = next((str(r) for r in results if r), "every pixel is missing. Check --nodata.")
        raise SRDataError(f"--range auto has no values to go by: {cause}")
    limits = _limits(list(samples.values()), per_band, decoder.options.keeps_bands)
    notes = [(name, note) for name, each in samples.items() for note in each.notes]
    return Decoder(replace(decoder.options, range=limits, auto=False)), notes


def range_of(images: Iterable[Image], count: int, per_band: bool) -> tuple[Limits, ...] | None:
    """Return the limits for ``count`` images in memory, or None if every pixel is missing."""
    samples = [_sample(image, _SAMPLED_VALUES // count) for image in images]
    present = [sample for sample in samples if sample]
    return _limits(present, per_band, False) if present else None


def _weight(decoder: Decoder, source: Source) -> int:
    try:
        header = decoder.header(source)
    except BadSource:
        return 0
    return header.width * header.height * max(1, header.bands // 3)


def _sample(image: Image, budget: int) -> _Sample | None:
    extremes = image.extremes()
    if extremes is None:
        return None
    bands, height, width = image.data.shape
    pixels = height * width - (0 if image.mask is None else np.count_nonzero(image.mask))
    count = min(pixels, max(_FEWEST_PIXELS, budget // bands))
    places = np.arange(count, dtype=np.int64)
    if count < pixels:
        places = np.sort(((places + 0.5) * _GOLDEN % 1 * pixels).astype(np.int64))
    taken, start = [], 0
    for piece in image.present():
        first, last = np.searchsorted(places, [start, start + piece.shape[1]])
        taken.append(piece[:, places[first:last] - start])
        start += piece.shape[1]
    return _Sample(np.hstack(taken), int(pixels), *extremes, undeclared_holes(image, None))


def _limits(samples: list[_Sample], per_band: bool, keeps_bands: bool) -> tuple[Limits, ...]:
    counts = [len(sample.values) for sample in samples]
    usual = max(sorted(set(counts)), key=counts.count)
    if keeps_bands:  # The others will be refused.
        samples = [sample for sample in samples if len(sample.values) == usual]
    elif not per_band or len(set(counts)) > 1:
        return (_band_limits(samples, slice(None)),)
    return tuple(_band_limits(samples, slice(band, band + 1)) for band in range(usual))


def _band_limits(samples: list[_Sample], bands: slice) -> Limits:
    parts = [sample.values[bands].reshape(-1) for sample in samples]
    values = np.concatenate(parts, dtype=np.float64)
    shares = [sample.pixels / len(part) for sample, part in zip(samples, parts, strict=True)]
    order = np.argsort(values, kind="stable")
    running = np.cumsum(np.repeat(shares, [len(part) for part in parts])[order])
    low, high = values[order[np.searchsorted(running, running[-1] * np.array([_TAIL, 1 - _TAIL]))]]
    least = min(float(sample.lows[bands].min()) for sample in samples)
    most = max(float(sample.highs[bands].max()) for sample in samples)
    fence = _FENCE * (high - low) if high > low else math.inf  # A sparse signal is all tail.
    return _rounded_outwards(max(least, float(low - fence)), min(most, float(high + fence)))


def _rounded_outwards(low: float, high: float) -> Limits:
    """Keep three digits of the width, so that the range is short enough to type."""
    high = high if high > low else low + max(1, abs(low))  # A constant band is all black.
    digit = math.floor(math.log10(high - low)) - 2
    ends = (
        Decimal(end).scaleb(-digit).to_integral_value(way).scaleb(digit)
        for end, way in ((low, ROUND_FLOOR), (high, ROUND_CEILING))
    )
    low, high = (float(end) + 0.0 for end in ends)  # Adding 0 turns -0 into 0.
    return low, high
