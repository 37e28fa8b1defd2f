"""Enlarging all that an image holds: its chosen bands by the network, and the rest by bicubic."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from srdata.base.messages import count, few
from srdata.errors import SRDataError, Unreadable
from srdata.formats.nodata import undeclared_holes
from srdata.formats.normalize import as_displayed, chosen_bands, interpret, select_bands
from srdata.formats.options import ReadOptions
from srdata.inference.predict import BLEED, predict
from srdata.models.model import Model
from srdata.pixels.image import CHANNELS, Header, Image
from srdata.pixels.levels import Units
from srdata.pixels.masks import is_missing, nodata_values
from srdata.pixels.resize import BICUBIC_REACH, imresize

_MOST_OUTSIDE = 0.05  # Of a band's values.
_MARGIN = 0.1  # Of the range. Bicubic shrinking overshoots a sharp edge by less.
_LARGEST_UNTILED = 1 << 21  # Pixels: a little over 1920x1080.
_ANY_VALUES = Units(((0, 1),))  # Bicubic needs no range, and these units set no limits.


@dataclass(frozen=True)
class Upscaler:
    """A model, and how images are read for it."""

    model: Model
    options: ReadOptions
    #: The network was made for bands, so one band cannot stand in for its three as grey does.
    for_bands: bool = False
    #: That of the HR images that the network was trained on, if its inputs were not like them.
    result_type: np.dtype[Any] | None = None
    keeps_limits: bool = False  #: The range was given, and not found from these very images.

    @property
    def range_per_band(self) -> bool:
        """Whether ``--range auto`` is found for each band. Y mixes the colours, so it needs one."""
        return self.options.keeps_bands or self.model.channels > 1

    @property
    def seeks_range(self) -> bool:
        return (self.options.auto or self.options.each) and self.model.run is not None

    def options_for(self, header: Header) -> ReadOptions:
        """Plain bicubic takes deep data in any units, as if each image had a range of its own."""
        if self.model.run is None and header.deep and not self.options.units:
            return replace(self.options, auto=True, each=False)
        return self.options.for_lr()

    def read(self, stored: Image) -> Image:
        """Return what the network is given of ``stored``. Refuse what would be misread."""
        assert stored.header is not None
        options = self.options_for(stored.header)
        image = interpret(stored, options)
        image = replace(image, measured=True) if self.result_type is not None else image
        if not image.measured:  # A picture is enlarged as it looks, whatever its file's levels.
            white = Units.up_to(image.units.limits[0][1])
            image = as_displayed(replace(image, units=white)).to_levels()
        notes = [*image.notes, *self._about_other_bands(stored)]
        if self.model.run is None and options.auto:
            notes += undeclared_holes(image, None)
        elif self.model.run is not None and _lies_outside(image):
            notes.append(
                f"has over {_MOST_OUTSIDE:.0%} of a band's values outside the range {image.units}, "
                "where the result is no better than bicubic. If its units differ, give its own "
                "--range."
            )
        self._require_tiles_if_large(image)
        bands, channels = len(image.data), self.model.channels
        if channels not in (1, bands) and ((bands, channels) != (1, 3) or self.for_bands):
            raise Unreadable(
                f"gives {count(bands, 'band')}, and {self.model.name} takes {channels}. "
                f"Choose {channels} with --bands, or use a network for {bands}."
            )
        if self.model.run is None and not options.units:
            image = replace(image, units=_ANY_VALUES) if image.measured else image
        return replace(image, notes=tuple(notes))

    def enlarge(self, stored: Image, image: Image | None = None) -> Image:
        """Return ``stored`` enlarged, with any notes. ``image`` is what ``read`` made of it.

        Measurements come back as they were stored, with every band in its place. A picture comes
        back as ``to_levels`` gives it.
        """
        image = image or self.read(stored)
        if not image.measured:
            return self.enlarge_picture(image)
        self._require_markable(image)
        large = predict(
            image,
            self._tiled(image),
            dtype=self.result_type,
            units=self.options.units if self.options.lr_range else None,
            keeps_limits=self.keeps_limits,
        )
        assert stored.header is not None
        chosen, others = chosen_bands(stored.header, self.options), self._others(stored.header)
        if chosen == list(range(len(stored.data))):
            return replace(
                stored, data=large.data, nodata=image.nodata, notes=image.notes, measured=True
            )
        data = np.empty_like(stored.data, large.data.dtype, shape=(len(stored.data), *large.size))
        data[chosen] = large.data
        for band in {band for band in chosen if chosen.count(band) > 1}:  # As in --bands 1,1,1.
            mean = large.data[np.equal(chosen, band)].mean(axis=0, dtype=np.float64)
            data[band] = mean if data.dtype.kind == "f" else np.floor(mean + 0.5)
        for band in others:
            is_alpha = image.alpha is not None and band == len(chosen)
            units = Units.up_to(image.opaque) if is_alpha else _ANY_VALUES
            alone = replace(self.options, range=None, bands=(band + 1,))
            rest = replace(select_bands(stored, alone), units=units, measured=True)
            if is_alpha and stored.header.georeferenced:  # Only a hole may be wholly clear.
                rest = replace(rest, mask=rest.data[0] == 0, nodata=(0,))
            plain = predict(rest, self._tiled(rest).as_bicubic(), dtype=self.result_type)
            data[band] = plain.data[0]
        return replace(stored, data=data, nodata=image.nodata, notes=image.notes, measured=True)

    def enlarge_picture(self, image: Image) -> Image:
        """Enlarge the colours by the network, and any alpha by bicubic."""
        self._require_tiles_if_large(image)
        large = predict(image, self._tiled(image))
        if image.alpha is None:
            return large
        alpha = imresize(image.alpha, self.model.scale)[: large.size[0], : large.size[1]]
        return replace(large, alpha=alpha.clip(0, image.opaque).astype(alpha.dtype))

    def with_bicubic(self) -> "Upscaler":
        """Return the upscaler for the plain half of a comparison."""
        return replace(self, model=self.model.as_bicubic())

    def _require_markable(self, image: Image) -> None:
        """Refuse holes whose marks the result's type cannot hold."""
        if self.result_type is None or self.result_type.kind == "f" or image.mask is None:
            return
        marks = np.unique(image.data[is_missing(image.data, image.nodata)]).tolist()
        if len(nodata_values(self.result_type, *marks)) < len(marks):
            raise SRDataError(
                f"Its holes are marked with {few(marks)}, which a result of {self.result_type} "
                "cannot hold. Mark them with a value of that type, and give it as --nodata."
            )

    def _require_tiles_if_large(self, image: Image) -> None:
        model = self.model
        if (
            not model.takes_tiles
            and model.options.tile is None
            and image.data[0].size > _LARGEST_UNTILED
        ):
            raise Unreadable(
                f"has over {_LARGEST_UNTILED:,} pixels, and {model.name} is not meant for tiles. "
                "Give --tile 0 to run it whole, which takes much memory, or --tile 256, which may "
                "show seams."
            )

    def _tiled(self, image: Image) -> Model:
        """Return the model with the overlap that its tiles need.

        If we know how far the network sees, that is the overlap, unless the user asks for more.
        Otherwise it is the user's, or the default.
        """
        options = self.model.options
        bleeds = image.alpha is not None and not (image.header and image.header.georeferenced)
        overlap = self.model.halo + BICUBIC_REACH + (BLEED if bleeds else 0)
        if not self.model.halo or options.tile_overlap is not None:
            overlap = max(overlap, options.overlap)
        if not options.tile:
            return self.model
        return replace(self.model, options=replace(options, tile_overlap=overlap))

    def _others(self, header: Header) -> list[int]:
        chosen = chosen_bands(header, self.options)
        return [band for band in range(header.bands) if band not in chosen]

    def _about_other_bands(self, stored: Image) -> list[str]:
        header = stored.header
        assert header is not None
        others = [band + 1 for band in self._others(header)]
        if header.has_alpha and not self.options.picks_bands:
            others.remove(CHANNELS[header.color] + 1)
        if not others:
            return []
        rest = select_bands(stored, replace(self.options, range=None, bands=tuple(others)))
        undeclared_holes(rest, None)  # Bicubic would smear one in these too.
        if self.model.run is None:
            return []
        return [
            f"has {count(len(others), 'band')} that {self.model.name} does not take, "
            f"enlarged by bicubic: {few(others, 12)}. --bands chooses those that it takes."
        ]


def _lies_outside(image: Image) -> bool:
    if image.units.bounded:
        return False
    missing = 0 if image.mask is None else np.count_nonzero(image.mask)
    present = image.data[0].size - missing
    return bool(image.count_outside(_MARGIN).max() > _MOST_OUTSIDE * present)
