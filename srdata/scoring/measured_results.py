"""Reading another tool's results for measurements, on the scale of their ground truth."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from srdata.base.messages import count
from srdata.errors import SRDataError
from srdata.formats.normalize import Picture
from srdata.formats.read import BadSource, Decoder
from srdata.formats.source import Source
from srdata.pixels.levels import Array, to_255
from srdata.scoring.measured import Measured
from srdata.sources.pairing import Size

# Another picture of the same contrast errs by the square root of two, and a flat one by one.
_FAR_OFF = 1.25


def fitting_decoder(source: Source, decoder: Decoder, size: Size) -> Decoder:
    """Return how to read a result, which may have the axes of its input or those of a plain image.

    One with as many bands as were chosen holds those, in the order in which they were chosen.
    """
    wanted, headers = decoder.options, {}
    for axes in dict.fromkeys([wanted.axes, None]) if wanted.axes or wanted.bands else ():
        every = replace(wanted, axes=axes, bands=None, keeps_bands=True, range=None, auto=True)
        with suppress(BadSource):
            headers[axes] = Decoder(replace(every, white_level=None)).header(source)
    if not headers:
        return decoder
    axes = min(
        headers, key=lambda each: math.dist(size, (headers[each].height, headers[each].width))
    )
    measuring = replace(wanted, axes=axes)
    if headers[axes].bands == len(wanted.bands or ()):
        measuring = replace(measuring, bands=None, keeps_bands=True)
    return decoder if measuring == wanted else replace(decoder, options=measuring)


def result_levels(source: Source, picture: Picture, case: Measured, truth: Array) -> Array:
    """Return a result with the size of ``truth``, and with its bands or else as RGB."""
    bands, height, width = truth.shape
    planes = to_255(np.moveaxis(np.atleast_3d(picture.on_white())[:height, :width], 2, 0))
    if len(planes) not in ((1, 3) if case.grey else (bands, len(case.truth_in_colour()))):
        raise SRDataError(
            f"{source.name} has {count(len(planes), 'band')}, where {bands} of {case.name} are "
            "scored. A result must have the bands of its input."
        )
    return case.finished(planes.mean(axis=0, keepdims=True) if case.grey else planes)


def require_no_new_holes(source: Source, holes: Array | None, spoilt: Array | None) -> None:
    if holes is not None and (
        extra := np.count_nonzero(holes if spoilt is None else holes > spoilt)
    ):
        raise SRDataError(
            f"{source.name} is missing {count(int(extra), 'pixel')} that the other methods are "
            "scored on. Fill them in, or check that no result equals the --nodata value."
        )


def is_far_off(planes: Array, truth: Array, spoilt: Array | None) -> bool:
    """Whether a result is well worse than a flat picture would be, as one in other units is."""
    counted = np.True_ if spoilt is None else ~spoilt
    errors = np.square(planes - truth).mean(where=counted)
    return bool(errors > _FAR_OFF**2 * truth.var(axis=(1, 2), where=counted).mean())
