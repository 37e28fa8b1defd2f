"""Telling files of measurements from photographs, and reading and writing them as stored."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

from srdata.errors import MissingExtraError
from srdata.formats import plain_tiff as tiff
from srdata.formats.georeferencing import GEO_TAGS, PLACING_TAGS, enlarged_geo_tags
from srdata.formats.libraries import strict_and_quiet
from srdata.formats.normalize import is_measured
from srdata.formats.opening import kind_of, open_stack, write_plain
from srdata.formats.options import ReadOptions
from srdata.formats.raster import Raster, Unreadable, upright
from srdata.formats.read import Decoder, as_stored, blame, open_frame
from srdata.formats.source import Source
from srdata.formats.stack import Stack
from srdata.formats.tiff_pages import NODATA_TAG
from srdata.inference.losses import is_placed_jpeg_2000
from srdata.pixels.image import Image

_RESOLUTION_UNIT, _CENTIMETRE = 296, 3  # An inch is the default, and seldom means anything.
_TAGS = {*GEO_TAGS, NODATA_TAG, tiff.PHOTOMETRIC, tiff.DESCRIPTION, tiff.ORIENTATION}
_TAGS |= {tiff.BITS, tiff.SAMPLES, tiff.EXTRA_SAMPLES, tiff.SAMPLE_FORMAT, _RESOLUTION_UNIT}
_COLOURS = {0: 1, 1: 1, 2: 3, 3: 1, 5: 4, 6: 3}  # For each of TIFF's photometric interpretations.
_CODED = ([3], [6], [8])  # A palette, YCbCr and Lab, which Pillow turns into RGB.
_MICROSCOPE = re.compile(rb"\AImageJ=|<OME\b")
_PFM = re.compile(rb"P[Ff]\s")


@dataclass(frozen=True)
class Scene:
    """A file of measurements, with ``count`` frames to enlarge and its first page's ``tags``.

    Without a ``stack`` it is one upright frame, which Pillow reads.
    """

    source: Source
    stack: Stack | None
    count: int
    tags: dict[int, Any]
    read: Callable[[int], Raster]

    @property
    def suffix(self) -> str:
        """That of the format which keeps all that it holds."""
        return self.stack.suffix if self.stack else ".tif"

    @property
    def extras(self) -> list[str]:
        """What only a file of its own ``suffix`` keeps."""
        held = {
            "its place on the map": any(code in self.tags for code in PLACING_TAGS),
            "its no-data tag": NODATA_TAG in self.tags,
            "its microscope's metadata": self.stack is not None and _is_from_microscope(self.tags),
            "its pixel size": self.stack is not None and _is_calibrated(self.tags),
            "its affine and voxel size": self.suffix.startswith(".nii"),
        }
        return [extra for extra, there in held.items() if there]

    def raster(self, index: int) -> Raster:
        with blame(self.source), strict_and_quiet:
            return self.read(index)

    def stored(self, raster: Raster) -> Image:
        image = as_stored(raster)
        assert image.header is not None
        header = replace(
            image.header,
            bands=len(image.data),
            measured=True,
            georeferenced=any(code in self.tags for code in PLACING_TAGS),
            storable=self.stack.storable if self.stack else None,
        )
        return replace(image, header=header, notes=image.notes if self.count == 1 else ())

    def write(
        self, file: BinaryIO, suffix: str, scale: int, large: Callable[[int], Raster]
    ) -> None:
        """Write each frame as ``large`` returns it, to a TIFF, .npy or NIfTI file."""
        if self.stack:
            frames = range(self.count)
            self.stack.write_enlarged(file, scale, lambda i: large(i).samples, suffix, frames)
        else:
            write_plain(file, suffix, large(0), enlarged_geo_tags(self.tags, scale))


def open_scene(
    source: Source, decoder: Decoder, as_numbers: bool, if_deep: bool = False
) -> Scene | None:
    """Return None for an ordinary photograph, unless it is wanted ``as_numbers``.

    With ``if_deep`` or a white level, nothing of more than 8 bits is taken for a photograph.
    """
    wanted = decoder.options
    with blame(source):
        kind = kind_of(source)
        tags = _tags_of(source) if kind == "tiff" else {}
        by_pages = wanted.keeps_bands or wanted.all_frames or wanted.axes is not None
        as_stack = kind is not None and (kind != "tiff" or by_pages or wanted.bands is not None)
        if not (as_numbers or as_stack or _holds_measurements(source, tags, decoder, if_deep)):
            return None
        lacking = None
        if as_stack or (kind and tags.get(tiff.PHOTOMETRIC) not in _CODED):
            try:
                return _from_stack(source, decoder, tags)
            except MissingExtraError as error:
                if kind != "tiff":
                    raise
                lacking = error
        # An open range lets through the types that have no set white.
        with Decoder(ReadOptions(max_pixels=wanted.max_pixels, auto=True))._opened(source) as (
            o,
            _,
        ):
            raster = o.read()
        if lacking and (raster.bands > raster.samples.shape[2] or (raster.animated and by_pages)):
            raise lacking
        turned = tags.get(tiff.ORIENTATION, [1]) != [1]
        if turned and any(code in tags for code in PLACING_TAGS):
            raise lacking or Unreadable("is a turned GeoTIFF of coded colours. Save it as RGB.")
        if tags.get(tiff.EXTRA_SAMPLES, [2])[0] == 0:
            raster = replace(raster, has_alpha=False)
        raster = replace(raster, samples=upright(raster.samples, raster.orientation), orientation=1)
        return Scene(source, None, 1, tags, lambda _: raster)


def _from_stack(source: Source, decoder: Decoder, tags: dict[int, Any]) -> Scene:
    wanted = decoder.options
    with strict_and_quiet:
        stack = open_stack(source, wanted)
    count = len(stack.frames) if wanted.all_frames else 1
    for index in range(count):
        decoder.require_modest(open_frame(stack, index if wanted.all_frames else None))
    return Scene(source, stack, count, tags, stack.raster)


def _tags_of(source: Source) -> dict[int, Any]:
    with suppress(Exception), source.open() as file:  # Decoding will say what the damage is.
        return tiff.first_tags(file, _TAGS)
    return {}


def _holds_measurements(
    source: Source, tags: dict[int, Any], decoder: Decoder, if_deep: bool
) -> bool:
    wanted = decoder.options
    if wanted.measuring and is_measured(decoder.header(source), wanted):
        return True
    if any(code in tags for code in (*PLACING_TAGS, NODATA_TAG)) or _has_further_bands(tags):
        return True
    if tags.get(tiff.SAMPLE_FORMAT, [1])[0] in (2, 3) or tags.get(tiff.BITS, [8])[0] > 16:
        return True
    with source.open() as file:
        if _PFM.match(file.read(3)) or is_placed_jpeg_2000(source):
            return True
    return (if_deep or decoder.options.white_level is not None) and decoder.header(source).deep


def _has_further_bands(tags: dict[int, Any]) -> bool:
    colours = _COLOURS.get(tags.get(tiff.PHOTOMETRIC, [-1])[0])
    alpha = tags.get(tiff.EXTRA_SAMPLES, [2])[0] != 0
    return colours is not None and tags.get(tiff.SAMPLES, [1])[0] > colours + alpha


def _is_calibrated(tags: dict[int, Any]) -> bool:
    return bool(tags.get(_RESOLUTION_UNIT) == [_CENTIMETRE])


def _is_from_microscope(tags: dict[int, Any]) -> bool:
    text = tags.get(tiff.DESCRIPTION)
    return isinstance(text, bytes) and _MICROSCOPE.search(text) is not None
