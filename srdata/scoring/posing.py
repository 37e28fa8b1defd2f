"""Making a case of a decoded picture, or of the planes that a file stores."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from srdata.errors import SRDataError
from srdata.formats.normalize import Picture
from srdata.formats.options import ReadOptions
from srdata.formats.source import Source
from srdata.pixels import masks as holes
from srdata.pixels.levels import Array, Units, to_255
from srdata.recipes.recipe import Recipe
from srdata.scoring.case import Case
from srdata.scoring.measured import Measured
from srdata.sources.pairing import cut_to
from srdata.store.reader import Reader

_EIGHT_BITS = Units.up_to(255)


def from_picture(source: Source, scale: int, picture: Picture, measuring: ReadOptions) -> Case:
    """``picture`` is from an exact decoder, so it is deep if it is not uint8."""
    pixels = picture.on_white()
    case = Case(source.name, scale, pixels.ndim == 2, pixels, source=source)
    deep, size = pixels.dtype != np.uint8, cut_to((pixels.shape[0], pixels.shape[1]), scale)
    if not all(size):
        raise SRDataError(f"{source.name} is smaller than x{scale}. Lower --scale, or remove it.")
    if deep or measuring.keeps_bands:
        levels = pixels if pixels.dtype == np.float32 else to_255(pixels)
        case = replace(case, picture=np.atleast_3d(levels)[: size[0], : size[1]])
    if picture.holes is not None:
        missing = picture.holes[: size[0], : size[1]]
        small = holes.resized(missing, Fraction(1, scale), (size[0] // scale, size[1] // scale))
        case = replace(case, spoilt=_reached(small, size) if scale > 1 else missing)
    return _described(case, deep, picture.units, measuring)


def from_pictures(case: Case, lr: Picture, hr: Picture, measuring: ReadOptions) -> Case:
    """Complete ``case``, which holds the two as a build stores them: clipped, and with no holes."""
    assert case.stored is not None
    small, size = ((plane.shape[1], plane.shape[2]) for plane in case.stored)
    deep = hr.pixels.dtype != np.uint8
    if deep or measuring.keeps_bands:
        given, truth = _planes(lr, small), _planes(hr, size)
        given = given.mean(axis=0, keepdims=True) if case.grey else given
        case = replace(case, stored=(np.broadcast_to(given, (len(truth), *small)), truth))
    if lr.holes is not None or hr.holes is not None:
        ratio = size[0] // small[0]
        spoilt = _missing(lr, small) | holes.pooled(_missing(hr, size), ratio)
        case = replace(case, spoilt=_reached(spoilt, size))
    return _described(case, deep, hr.units, measuring)


def _planes(picture: Picture, size: tuple[int, int]) -> Array:
    return to_255(np.moveaxis(np.atleast_3d(picture.on_white())[: size[0], : size[1]], 2, 0))


def _missing(picture: Picture, size: tuple[int, int]) -> Array:
    return np.zeros(size, bool) if picture.holes is None else picture.holes[: size[0], : size[1]]


class StoredCases:
    """Says what the pairs of one file are. With ``as_bands``, RGB is taken as three bands."""

    def __init__(self, reader: Reader, as_bands: bool) -> None:
        self._reader, self._recipe = reader, reader.recipe
        self._measuring = reader.recipe.measuring if reader.recipe else ReadOptions()
        many = len(reader) > 0 and reader.shapes(0)[1][0] not in (1, 3)
        self._as_bands = as_bands or many or self._measuring.keeps_bands
        self._deep: bool | None = None

    @property
    def band_counts(self) -> set[int]:
        reader = self._reader
        return {reader.shapes(0)[1][0]} if self._as_bands and len(reader) else set()

    def case(self, case: Case, source: int, spoilt: Array | None) -> Case:
        """``spoilt`` marks the pixels of the stored input that lie over a hole or draw on one."""
        assert case.stored is not None
        hr = case.stored[1]
        deep, units = self._depth(hr, source)
        is_y = len(hr) == 1 and not case.grey and self._recipe is not None
        measuring = replace(self._measuring, keeps_bands=self._as_bands and not is_y)
        if measuring.keeps_bands and len(hr) == 1:
            case = replace(case, grey=True)
        if spoilt is not None:
            case = replace(case, spoilt=_reached(spoilt, (hr.shape[1], hr.shape[2])))
        if (deep or measuring.keeps_bands) and case.plain:  # A stored input has been clipped.
            truth = np.moveaxis(hr[:1] if case.grey else hr, 0, 2)
            case = replace(case, picture=truth, stored=None)
        return _described(case, deep, units, measuring)

    def _depth(self, hr: Array, source: int) -> tuple[bool, Units | None]:
        """Where a file does not record a source's depth, levels between 8-bit ones show it."""
        recipe, planes = self._recipe, self._reader.planes
        if recipe is None and self._as_bands:  # Not a classic script's file, then.
            return True, None
        if recipe is None or recipe.compat:
            return False, _EIGHT_BITS
        if recipe.range:
            return True, recipe.units
        white = planes.sources[source].get("white") if planes and recipe.measuring else None
        if white not in (None, 255):
            return True, Units.up_to(white)
        if _has_fractions(hr) or (not np.ptp(hr) and self._holds_deep_data(recipe)):
            return True, self._reader.units()
        return False, _EIGHT_BITS

    def _holds_deep_data(self, recipe: Recipe) -> bool:
        """A blank image shows nothing of its depth, so the others speak for it."""
        if self._deep is None:
            reader = self._reader
            if reader.whole_images:
                self._deep = any(_has_fractions(reader.pair(i, 255)[1]) for i in range(len(reader)))
            else:
                self._deep = recipe.dtype == "uint16"
        return self._deep


def _has_fractions(planes: Array) -> bool:
    return any((plane > np.floor(plane)).any() for plane in planes)


def _reached(spoilt: Array, size: tuple[int, int]) -> Array:
    """Return the pixels at the truth's ``size`` in which bicubic draws on a spoilt input."""
    ratio = size[0] // len(spoilt)
    return spoilt if ratio == 1 else holes.resized(spoilt, ratio, size)


def _described(case: Case, deep: bool, units: Units | None, measuring: ReadOptions) -> Case:
    """The levels of an ordinary photograph are no units."""
    units = units if deep or measuring else None
    case = replace(case, deep=deep, units=units, numbers=measuring.bands)
    if deep or measuring.keeps_bands:
        return Measured(**vars(case), keeps_bands=measuring.keeps_bands)
    return case
