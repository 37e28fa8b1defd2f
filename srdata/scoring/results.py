"""The images that another tool wrote, read and checked for scoring."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from srdata.base.messages import few, warn
from srdata.errors import SRDataError
from srdata.formats.normalize import shown
from srdata.formats.read import Decoder
from srdata.formats.source import Source
from srdata.pixels.alignment import (
    SWAPPED,
    has_red_and_blue_swapped,
    is_full_range,
    likeness,
    misalignment,
)
from srdata.pixels.color import rgb_to_y
from srdata.pixels.levels import Array, to_depth, white_of
from srdata.pixels.resize import imresize
from srdata.scoring.case import Case, recolour
from srdata.scoring.measured import Measured
from srdata.scoring.measured_results import (
    fitting_decoder,
    is_far_off,
    require_no_new_holes,
    result_levels,
)
from srdata.scoring.result_files import find_results
from srdata.scoring.scores import less_border
from srdata.sources.pairing import Size, common_multiple, cut_to, is_enlarged
from srdata.sources.reporting import Notes

_FAR_OFF = 25  # Levels of mean error, from which a result is compared as a picture.


class Results:
    """One result for each image of a set. ``multiple`` is what their HR images were cut to."""

    def __init__(
        self,
        name: str,
        folder: str,
        dataset: str,
        sizes: Sequence[tuple[str, Size]],
        scale: int,
        decoder: Decoder,
    ) -> None:
        self.sources = find_results(folder, dataset, [image for image, _ in sizes], scale, decoder)
        self.name, self.folder, self._notes = name, folder, Notes()
        self._decoders = [
            fitting_decoder(source, decoder, size)
            for source, (_, size) in zip(self.sources, sizes, strict=True)
        ]
        self._strangers: list[str] = []
        self._has_units = False
        headers = map(Decoder.header, self._decoders, self.sources)
        pairs = [((h.height, h.width), hr) for h, (_, hr) in zip(headers, sizes, strict=True)]
        self.multiple = common_multiple(pairs, scale, is_enlarged)
        for source, (image, _), (size, hr) in zip(self.sources, sizes, pairs, strict=True):
            if not is_enlarged(size, hr, scale, self.multiple):
                raise _wrong_size(source, size, image, cut_to(hr, self.multiple), scale)
        if self.multiple != scale:
            warn(
                f"The results in {folder} were made from {dataset} cut to a multiple of "
                f"{self.multiple}. Every row at x{scale} is scored on that cut, and so differs a "
                "little from tables that use the whole images."
            )

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Warn, when the block ends, of what was odd about the results that it read."""
        with self._notes:
            yield
        if self._strangers:
            warn(
                f"Results in {self.folder} do not show the images that they are scored against: "
                f"{few(self._strangers)}. Check that they were made from this set"
                f"{', and are in its units' * self._has_units}."
            )

    def read(self, place: int, case: Case, truth: Array, shave: int) -> Array:
        """Return a result as planes of the size of ``truth``: RGB, Y, grey or bands."""
        source, decoder = self.sources[place], self._decoders[place]
        if not isinstance(case, Measured):  # Any of 256 levels may be a result, even --nodata's.
            plainly = replace(decoder.options, nodata=None)
            decoder = replace(decoder, options=plainly, exact=False)
        picture, (height, width) = self._notes.picture(source, decoder), truth.shape[1:]
        if picture.pixels.shape[:2] != (height, width):
            warn(
                f"Results larger than their cropped HR at x{case.scale} were cut at the right and "
                "bottom. If they were stretched to that size, they are misaligned and score low."
            )
        masks = (picture.holes, case.spoilt)
        inner = (None if m is None else less_border(m[:height, :width], shave) for m in masks)
        require_no_new_holes(source, *inner)
        if isinstance(case, Measured):
            return self._measured(source, result_levels(source, picture, case, truth), case, truth)
        return self._photograph(source, picture.on_white(), bool(picture.notes), case, truth)

    def _measured(self, source: Source, planes: Array, case: Measured, truth: Array) -> Array:
        ours = case.recoloured(planes, "y") if len(truth) == 1 else planes
        if self.multiple != case.scale and case.spoilt is None:
            pixels, luma = (shown(each.mean(axis=0)) for each in (ours, truth))
            _require_aligned(source, pixels, luma, case.scale)
        if is_far_off(ours, truth, case.spoilt):
            self._strangers.append(source.name)
            self._has_units = True
        return planes

    def _photograph(
        self, source: Source, pixels: Array, explained: bool, case: Case, truth: Array
    ) -> Array:
        height, width = truth.shape[1:]
        pixels = to_depth(pixels[:height, :width], white_of(pixels.dtype), np.uint8)
        luma = recolour(truth, "y", case.grey)[0]
        if self.multiple != case.scale:  # A border that was shaved off can give the same sizes.
            _require_aligned(source, pixels, luma, case.scale)
        if not explained and _is_another_picture(pixels, luma):
            self._strangers.append(source.name)
        if has_red_and_blue_swapped(pixels, luma):
            warn(f"Results in {self.folder} have {SWAPPED}, and so score too low.")
        if not case.grey and _is_y_three_times(pixels, luma):
            how = "are scored as Y" if len(truth) == 1 else "score too low as RGB"
            warn(f"Results in {self.folder} hold Y in three equal channels, and {how}.")
            pixels = pixels[..., 0] if len(truth) == 1 else pixels
        elif pixels.ndim == 2 and not case.grey:
            pixels = self._grey_for_colour(source, pixels, luma, truth)
        return np.moveaxis(np.atleast_3d(pixels), 2, 0)

    def _grey_for_colour(self, source: Source, grey: Array, luma: Array, truth: Array) -> Array:
        """One channel is taken as Y, unless it is plainly a grey picture."""
        if len(truth) == 3 and not (truth == truth[0]).all():
            raise SRDataError(
                f"{source.name} is grey, so it cannot be scored with --color rgb or --protocol "
                "basicsr. Leave those out."
            )
        if len(truth) == 1 and not is_full_range(grey, luma):
            return grey
        warn(
            f"Results in {self.folder} are grey, from 0 to 255, but their ground truth is stored "
            "as RGB, whose Y runs from 16 to 235. They are scored as three equal channels."
        )
        return np.dstack([grey] * 3)


def require_consistent(by_task: Sequence[Sequence[Results]]) -> None:
    """Refuse a file that would serve twice, and folders that were made from different cuts."""
    uses = Counter(
        (r.name, r.folder, source) for task in by_task for r in task for source in r.sources
    )
    if reused := [
        (folder, source.name) for (_, folder, source), times in uses.items() if times > 1
    ]:
        names = [name for folder, name in reused if folder == reused[0][0]]
        raise SRDataError(
            f"{few(names)} in {reused[0][0]} would be scored more than once. Give one set and "
            "one --scale, or put the set's name and x2, x3 or x4 in the results' paths."
        )
    for task in by_task:
        if len({results.multiple for results in task}) > 1:
            cuts = few([f"{results.multiple} in {results.folder}" for results in task], 10)
            raise SRDataError(
                f"The results were made from HR cut to different multiples ({cuts}), so they show "
                "different pixels. Score them in separate tables."
            )


def _is_another_picture(pixels: Array, luma: Array) -> bool:
    errors = rgb_to_y(pixels[::4, ::4]).astype(float) - luma[::4, ::4]
    return bool(np.abs(errors).mean() > _FAR_OFF) and not likeness(pixels, luma).same


def _is_y_three_times(pixels: Array, luma: Array) -> bool:
    if pixels.ndim == 2 or (pixels != pixels[..., :1]).any():
        return False
    return is_full_range(pixels[..., 0], luma) is False


def _require_aligned(source: Source, pixels: Array, luma: Array, scale: int) -> None:
    if misalignment(luma, imresize(pixels, 1 / scale), scale):
        raise SRDataError(
            f"{source.name} is smaller than its HR image, and does not start at its top left. "
            "A result must be the LR image enlarged, with no border removed."
        )


def _wrong_size(source: Source, size: Size, name: str, hr: Size, scale: int) -> SRDataError:
    return SRDataError(
        f"{source.name} is {size[1]}x{size[0]}, but {name} at x{scale} is {hr[1]}x{hr[0]}. "
        "A result must be the LR image enlarged, with no border removed."
    )
