"""Enlarging measurements, so that their type, bands, units and holes come back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from srdata.base.messages import count, few
from srdata.formats.normalize import Values, choose_scaling, is_missing, marks_in, stray_notes
from srdata.formats.raster import CHANNELS, Raster, Unreadable
from srdata.formats.read import Decoder
from srdata.formats.storable import Storable
from srdata.inference.tiles import margin_of
from srdata.pixels.color import rgb_to_y
from srdata.pixels.enlarger import Enlarger, bicubic, with_luma
from srdata.pixels.levels import Array, Units
from srdata.pixels.masks import fill, repeated
from srdata.pixels.measured import enlarge_levels
from srdata.pixels.tiling import tiles

_MOST_OUTSIDE = 0.05  # Of a band's values. --range auto leaves out a tenth of a percent.
_MARGIN = 0.1  # Of the range. Bicubic shrinking overshoots a sharp edge by less.


class Group(NamedTuple):
    """Places of bands that are enlarged together, and their black and white if they have any."""

    bands: list[int]
    units: Units | None = None
    by_network: bool = False


@dataclass(frozen=True)
class Method:
    """If ``plain``, bicubic takes the network's place, and no range is needed.

    A network that is not ``for_bands`` takes grey for RGB.
    """

    network: Enlarger
    decoder: Decoder
    plain: bool = False
    for_bands: bool = False

    @property
    def range_per_band(self) -> bool:
        """Luma mixes the colours, so it needs one range for all."""
        return self.decoder.options.keeps_bands or self.network.channels > 1

    @property
    def seeks_range(self) -> bool:
        return self.decoder.options.auto and not self.plain

    def plan(self, raster: Raster) -> tuple[list[Group], list[str]]:
        """Return how each band is enlarged, and any notes. Refuse what would be misread."""
        values = Values.of(raster, self.decoder.options)
        units, notes = self._units(raster, values)
        others = [band for band in range(raster.samples.shape[2]) if band not in values.chosen]
        if others:  # An unmarked hole would be smeared in these too.
            rest = replace(self.decoder.options, range=None, bands=tuple(b + 1 for b in others))
            stray_notes(Values.of(raster, rest), None)
        unseen = [band + 1 for band in others if band != self._alpha(raster)]
        if unseen and not self.plain:
            notes.append(
                f"has {count(len(unseen), 'band')} that {self.network.name} does not take, "
                f"enlarged by bicubic: {few(unseen, 12)}. --bands chooses those that it takes."
            )
        if units and not (units.bounded or self.plain) and _lies_outside(values, units):
            notes.append(
                f"has over {_MOST_OUTSIDE:.0%} of a band's values outside the range {units}, where "
                "the result is no better than bicubic. If its units differ, give its own --range."
            )
        return self._groups(values.chosen, units) + [Group([band]) for band in others], notes

    def enlarge(
        self,
        raster: Raster,
        groups: Sequence[Group],
        storable: Storable | None = None,
        out: Array | None = None,
    ) -> Array:
        """Return the samples (H, W, C) enlarged as they are stored, a tile at a time."""
        samples, scale = raster.samples, self.network.scale
        storable = storable or Storable.of(samples.dtype)
        height, width, bands = samples.shape
        if out is None:
            out = np.empty_like(
                samples, storable.dtype, shape=(height * scale, width * scale, bands)
            )
        source, target = np.moveaxis(samples, 2, 0), np.moveaxis(out, 2, 0)
        marks = marks_in(samples.dtype, raster.nodata, self.decoder.options.nodata)
        alpha, side = self._alpha(raster), self.network.running.tile or max(height, width)
        for tile in tiles(height, width, side, margin_of(self.network, False)):
            window, inner = source[tile.window], tile.inner(1)
            for group in groups:
                given = window[group.bands]
                missing = is_missing(given, marks)
                if alpha is not None:
                    missing |= window[alpha] == 0
                large = self._enlarge_window(given, missing, group)[tile.inner(scale)]
                limits = storable
                if group.units and group.units.bounded:
                    limits = storable.within(*group.units.limits[0])
                for band in set(group.bands):  # A band may be chosen twice.
                    at = np.flatnonzero(np.array(group.bands) == band)
                    stored = limits.nearest(large[at].mean(axis=0), [float(m) for m in marks])
                    if (holes := missing[inner][at[0]]).any():
                        markers = repeated(given[inner][at[0]], scale)
                        np.copyto(stored, markers, where=repeated(holes, scale))
                    target[tile.place(scale)][band] = stored
        return out

    def _units(self, raster: Raster, values: Values) -> tuple[Units | None, list[str]]:
        white_level, measuring = self.decoder.options.white_level, self.decoder.options
        if self.plain and white_level is None and measuring.range is None:
            return None, stray_notes(values, None)
        dtype = raster.samples.dtype
        deep = dtype.itemsize > 1 or dtype.kind == "i"
        scaling = choose_scaling(raster, values, deep, white_level, measuring)
        return scaling.units, scaling.notes

    def _groups(self, chosen: list[int], units: Units | None) -> list[Group]:
        channels = self.network.channels
        luma = channels == 1 and len(chosen) == 3 and not self.decoder.options.keeps_bands
        if self.plain or (channels == 1 and not luma):
            return [
                Group([band], units and _of_band(units, at), not self.plain)
                for at, band in enumerate(chosen)
            ]
        if channels == 3 and len(chosen) == 1 and not self.for_bands:
            chosen = chosen * 3
        if len(chosen) != channels and not luma:
            raise Unreadable(
                f"gives {count(len(chosen), 'band')}, and {self.network.name} takes {channels}. "
                f"Choose {channels} with --bands, or use a network for {len(chosen)}."
            )
        return [Group(chosen, units, True)]

    def _alpha(self, raster: Raster) -> int | None:
        """Return the place of the band that is transparency, if one is."""
        measuring, place = self.decoder.options, CHANNELS[raster.model]
        as_numbers = measuring.keeps_bands or measuring.bands is not None
        marked = raster.has_alpha is not False and place < raster.samples.shape[2]
        return place if marked and not as_numbers else None

    def _enlarge_window(self, given: Array, missing: Array, group: Group) -> Array:
        values, scale = _filled(given, missing), self.network.scale
        incomplete = np.asarray(missing.any(axis=0))
        if not (group.by_network and group.units) or incomplete.all():
            return bicubic(values, scale)
        # The window is a tile already.
        whole = replace(self.network.running, tile=0, tile_overlap=None)
        network, levels = replace(self.network, running=whole), group.units.to_levels(values)
        run = enlarge_levels if len(levels) == network.channels else _enlarge_luma
        large = group.units.from_levels(run(network, levels))
        if (missing != incomplete).any():  # It would draw on a band's made-up values for the rest.
            np.copyto(large, bicubic(values, scale), where=repeated(incomplete, scale))
        return large


def _of_band(units: Units, at: int) -> Units:
    return units if len(units.limits) == 1 else replace(units, limits=(units.limits[at],))


def _lies_outside(values: Values, units: Units) -> bool:
    outside, total = np.zeros(len(values.chosen)), 0
    for piece in values.present():
        levels = units.to_levels(piece[:, None], 1)
        outside += np.count_nonzero(np.abs(levels - 0.5) > 0.5 + _MARGIN, axis=(1, 2))
        total += piece.shape[1]
    return bool(outside.max() > _MOST_OUTSIDE * total)


def _filled(given: Array, missing: Array) -> Array:
    """Return float64 in which each band's holes are filled from that band."""
    values = np.where(missing, 0, given).astype(np.float64)
    for plane, holes in zip(values, missing, strict=True):
        if holes.any() and not holes.all():
            mean = plane[~holes].mean()  # The depths of a wide hole are filled with 0.
            plane -= mean
            fill(plane[None], holes)
            plane += mean
    return values


def _enlarge_luma(network: Enlarger, levels: Array) -> Array:
    rgb = bicubic(levels, network.scale)
    small, plain = (rgb_to_y(np.moveaxis(p, 0, 2), data_range=255)[None] for p in (levels, rgb))
    return with_luma(rgb, plain, enlarge_levels(network, small, plain))
