"""The images that another tool wrote: finding, reading and checking them for scoring."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from srdata.base.messages import bullets, count, few, warn
from srdata.errors import SRDataError
from srdata.formats.read import BadSource, Decoder
from srdata.formats.registry import has_array_suffix, stem_of
from srdata.formats.source import Source, file_and_frame
from srdata.formats.write import safe_stems
from srdata.pixels.alignment import (
    SWAPPED,
    has_red_and_blue_swapped,
    is_full_range,
    likeness,
    misalignment,
    to_grey_or_rgb,
)
from srdata.pixels.color import rgb_to_y
from srdata.pixels.geometry import Geometry, Size, cut_to
from srdata.pixels.image import Image, planes_of
from srdata.pixels.levels import Array, to_255, to_depth, white_of
from srdata.pixels.resize import imresize
from srdata.scoring.metrics import less_border
from srdata.scoring.pair import Pair
from srdata.scoring.testset import TestSet
from srdata.sources.find import find_sources
from srdata.sources.pairing import (
    common_multiple,
    find_partners,
    is_enlarged,
    is_for_other_scale,
    rank_as_result,
)
from srdata.sources.patterns import Link, own_words
from srdata.sources.warnings import Notes

_FAR_OFF = 25  # Levels of mean error, from which a result is compared as a picture.
# Another picture of the same contrast errs by the square root of two, and a flat one by one.
_WORSE_THAN_FLAT = 1.25


class Results:
    """One result for each image of a set. ``multiple`` is what their HR images were cut to."""

    def __init__(self, name: str, folder: str, test_set: TestSet) -> None:
        dataset, scale, decoder = test_set.name, test_set.scale, test_set.decoder
        sizes = [(entry.name, entry.size) for entry in test_set.entries]
        self.sources = _find_results(folder, test_set)
        self.name, self.folder, self._notes = name, folder, Notes()
        self._decoders = [
            _fitting_decoder(source, decoder, size)
            for source, (_, size) in zip(self.sources, sizes, strict=True)
        ]
        self._strangers: list[str] = []
        self._has_units = False
        headers = map(Decoder.header, self._decoders, self.sources)
        pairs = [(h.size, hr) for h, (_, hr) in zip(headers, sizes, strict=True)]
        self.multiple = common_multiple(pairs, scale, is_enlarged, least=scale)
        for source, (image, _), (size, hr) in zip(self.sources, sizes, pairs, strict=True):
            if not is_enlarged(size, hr, scale, self.multiple):
                raise _wrong_size(source, size, image, cut_to(hr, self.multiple), scale)
        if self.multiple not in (scale, Geometry.of(scale).hr):
            warn(
                f"The results in {folder} were made from {dataset} cut to a multiple of "
                f"{self.multiple}. Every row at x{scale} is scored on that cut, and so differs a "
                "little from tables that use the whole images."
            )

    @cached_property
    def is_rgb(self) -> bool:
        """Whether any result has colours. Grey and Y are often saved as three equal channels."""
        images = (
            decoder.read(source).flattened().data
            for decoder, source in zip(self._decoders, self.sources, strict=True)
            if decoder.header(source).color != "grey"
        )
        return any(len(planes) == 3 and (planes != planes[0]).any() for planes in images)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Warn, when the block ends, of what was odd about the results that it read."""
        with self._notes:
            yield
        if self._strangers:
            warn(
                f"Results in {self.folder} do not show the images that they are scored against: "
                f"{few(self._strangers)}. Check that they were made from this set"
                f"{', and are in its units' if self._has_units else ''}."
            )

    def read(self, place: int, pair: Pair, truth: Array, shave: int, as_y: bool) -> Array:
        """Return a result as planes of the size of ``truth``: RGB, Y, grey or bands.

        ``as_y`` says that only Y will be scored, even if ``truth`` is still RGB.
        """
        source, decoder = self.sources[place], self._decoders[place]
        if not pair.hr.measured:  # Any of 256 levels may be a result, even --nodata's.
            decoder = Decoder(replace(decoder.options, nodata=None))
        own = None
        if pair.has_own_range and pair.units:
            own = replace(decoder.options, range=pair.units.limits, each=False)
        image = decoder.read(source, own).flattened(exact=pair.hr.measured)
        self._notes.add(source.name, image.notes)
        if image.size != truth.shape[1:]:
            warn(
                f"Results larger than their cropped HR at x{pair.scale} were cut at the right and "
                "bottom. If they were stretched to that size, they are misaligned and score low."
            )
        image = image.cropped(*truth.shape[1:])
        inner = (None if m is None else less_border(m, shave) for m in (image.mask, pair.hr.mask))
        _require_no_new_holes(source, *inner)
        if pair.hr.measured:
            return self._measured(source, _result_levels(source, image, pair, truth), pair, truth)
        planes = self._photograph(source, image, pair, truth, as_y)
        return pair.in_every_band(planes) if len(truth) == 3 else planes

    def _measured(self, source: Source, planes: Array, pair: Pair, truth: Array) -> Array:
        ours = pair.recoloured(planes, "y") if len(truth) == 1 else planes
        if self.multiple != pair.scale and pair.hr.mask is None:
            pixels, luma = (to_grey_or_rgb(each.mean(axis=0)) for each in (ours, truth))
            _require_aligned(source, pixels, luma, pair.scale)
        if _is_far_off(ours, truth, pair.hr.mask):
            self._strangers.append(source.name)
            self._has_units = True
        return planes

    def _photograph(
        self, source: Source, image: Image, pair: Pair, truth: Array, as_y: bool
    ) -> Array:
        pixels = to_depth(image.pixels, white_of(image.data.dtype), np.uint8)
        luma = pair.recoloured(truth, "y")[0]
        if self.multiple != pair.scale:  # A border that was shaved off can give the same sizes.
            _require_aligned(source, pixels, luma, pair.scale)
        if not image.notes and _is_another_picture(pixels, luma):
            self._strangers.append(source.name)
        if has_red_and_blue_swapped(pixels, luma):
            warn(f"Results in {self.folder} have {SWAPPED}, and so score too low.")
        if not pair.grey and _is_y_three_times(pixels, luma):
            how = "are scored as Y" if as_y else "score too low as RGB"
            warn(f"Results in {self.folder} hold Y in three equal channels, and {how}.")
            pixels = pixels[..., 0] if as_y else pixels
        elif pixels.ndim == 2 and not pair.grey:
            pixels = self._grey_for_colour(source, pixels, luma, truth, as_y)
        return planes_of(pixels)

    def _grey_for_colour(
        self, source: Source, grey: Array, luma: Array, truth: Array, as_y: bool
    ) -> Array:
        """One channel is taken as Y, unless it is plainly a grey picture."""
        if not as_y and not (truth == truth[0]).all():
            raise SRDataError(
                f"{source.name} is grey, so it cannot be scored with --color rgb. Leave that out."
            )
        if as_y and not is_full_range(grey, luma):
            return grey
        warn(
            f"Results in {self.folder} are grey, from 0 to 255, but their ground truth is stored "
            "as RGB, whose Y runs from 16 to 235. They are scored as three equal channels."
        )
        return np.dstack([grey] * 3)


def require_consistent(by_set: Sequence[Sequence[Results]]) -> None:
    """Refuse a file that would serve twice, and folders that were made from different cuts."""
    uses = Counter(
        (r.name, r.folder, source) for test_set in by_set for r in test_set for source in r.sources
    )
    if reused := [
        (folder, source.name) for (_, folder, source), times in uses.items() if times > 1
    ]:
        names = [name for folder, name in reused if folder == reused[0][0]]
        raise SRDataError(
            f"{few(names)} in {reused[0][0]} would be scored more than once. Give one set and "
            "one --scale, or put the set's name and x2, x3 or x4 in the results' paths."
        )
    for test_set in by_set:
        if len({results.multiple for results in test_set}) > 1:
            cuts = few([f"{results.multiple} in {results.folder}" for results in test_set], 10)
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


def _require_aligned(source: Source, pixels: Array, luma: Array, scale: float) -> None:
    if not misalignment(
        luma, imresize(pixels, size=Geometry.of(scale).small_size(pixels.shape)), scale
    ).lines_up:
        raise SRDataError(
            f"{source.name} is smaller than its HR image, and does not start at its top left. "
            "A result must be the LR image enlarged, with no border removed."
        )


def _wrong_size(source: Source, size: Size, name: str, hr: Size, scale: float) -> SRDataError:
    return SRDataError(
        f"{source.name} is {size[1]}x{size[0]}, but {name} at x{scale} is {hr[1]}x{hr[0]}. "
        "A result must be the LR image enlarged, with no border removed."
    )


class NoResults(SRDataError):
    """A folder has nothing at all for one set at one scale."""


def _matches(test_set: TestSet, sources: list[Source]) -> list[list[Source]]:
    """Return the results for each image: a file of its own, or the same frame of a stack."""
    entries, decoder = test_set.entries, test_set.decoder
    matches: list[list[Source]] = [[] for _ in entries]
    own = [each.name for each in entries]
    inputs = [each.files[-1].name if each.files else each.name for each in entries]
    for names in dict.fromkeys(map(tuple, (inputs, own))):
        found = _files_for(names, range(len(names)), sources, test_set)
        matches = [
            old if len(old) == 1 else new or old for old, new in zip(matches, found, strict=True)
        ]
        places = list(map(file_and_frame, names))
        if any(frame is not None for _, frame in places) and not all(matches):
            files = {file: at for at, (file, _) in enumerate(places)}
            found = _files_for(list(files), list(files.values()), sources, test_set)
            stacks = {
                file: [frame for stack in each for frame in decoder.frames(stack)]
                for file, each in zip(files, found, strict=True)
            }
            matches = [
                old or [each for each in stacks[file] if each.frame == frame]
                for old, (file, frame) in zip(matches, places, strict=True)
            ]
    return matches


def _files_for(
    names: Sequence[str], entries: Sequence[int], sources: list[Source], test_set: TestSet
) -> list[list[Source]]:
    """Return the likeliest files for ``names``, which stand for those ``entries`` of the set."""
    scale, stems = test_set.scale, list(safe_stems(map(stem_of, names)))
    usable = [s for s in sources if not stem_of(s.name).endswith("_compare")] or sources
    for ending in (f"_x{scale}", ""):  # As --save-dir names them, and as upscale does.
        ours = {stem_of(s.name): s for s in usable if stem_of(s.name).endswith(ending)}
        is_ours = ours.keys() == {stem + ending for stem in stems} and len(ours) == len(stems)
        if is_ours and (ending or len(ours) == len(usable)):
            return [[ours[stem + ending]] for stem in stems]

    def show_the_same(link: Link) -> bool:
        with suppress(BadSource):
            result = test_set.decoder.read(sources[link.other]).flattened()
            truth = test_set.entries[entries[link.original]].load().hr
            return likeness(*(to_grey_or_rgb(each.pixels) for each in (result, truth))).same
        return False

    others = [source.name for source in sources]
    partners = find_partners(names, others, partial(rank_as_result, scale), show_the_same)
    return [[sources[at] for at in found.places] for found in partners]


def _find_results(folder: str, test_set: TestSet) -> list[Source]:
    dataset, scale, decoder = test_set.name, test_set.scale, test_set.decoder
    names = [entry.name for entry in test_set.entries]
    own = [os.path.join(folder, name) for name in safe_stems([dataset])]  # As --save-dir has it.
    if os.path.basename(dataset) == dataset:
        own.append(os.path.join(folder, dataset))
    arrays = decoder.options.measuring or any(has_array_suffix(name) for name in names)
    sources = find_sources(
        next(filter(os.path.isdir, reversed(own)), folder), arrays=arrays
    ).sources
    # The set's own files may lie among the results. They count only if nothing else does.
    its_own = {(file.path, file.member) for entry in test_set.entries for file in entry.files}
    others = [source for source in sources if (source.path, source.member) not in its_own]
    matches = _matches(test_set, others)
    if not any(matches) and len(others) < len(sources):
        matches = _matches(test_set, sources)
    if unclear := [
        f"{name}: {few([source.name for source in found]) or 'none'}"
        for name, found in zip(names, matches, strict=True)
        if len(found) != 1
    ]:
        one_of_a_set = (
            " For one image of a set, give the set and --include." if len(names) == 1 else ""
        )
        raise (SRDataError if any(matches) else NoResults)(
            f"{folder} must hold one result at x{scale} for each image of {dataset}, named after "
            f"it, as in bird.png or bird_x3.png.{one_of_a_set} These have none or several:"
            f"{bullets(unclear)}"
        )
    found = [source for (source,) in matches]
    last = os.path.basename(os.path.abspath(folder))
    added = (  # A scale in the image's own name says nothing of its result.
        " ".join(own_words(f"{last}/{source.name}", name))
        for source, name in zip(found, names, strict=True)
    )
    if scale > 1 and all(is_for_other_scale(words, scale) for words in added):
        raise NoResults(
            f"By its name, {folder} holds results for another scale than x{scale}. Give that "
            "--scale, or rename the folder."
        )
    return found


def _fitting_decoder(source: Source, decoder: Decoder, size: Size) -> Decoder:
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
    axes = min(headers, key=lambda each: math.dist(size, headers[each].size))
    measuring = replace(wanted, axes=axes)
    if headers[axes].bands == len(wanted.bands or ()):
        measuring = replace(measuring, bands=None, keeps_bands=True)
    return decoder if measuring == wanted else replace(decoder, options=measuring)


def _result_levels(source: Source, image: Image, pair: Pair, truth: Array) -> Array:
    """Return a result with the size of ``truth``, and with its bands or else as RGB."""
    bands, planes = len(truth), to_255(image.data)
    if len(planes) not in ((1, 3) if pair.grey else (bands, len(pair.truth_in_colour))):
        raise SRDataError(
            f"{source.name} has {count(len(planes), 'band')}, where {bands} of {pair.name} are "
            "scored. A result must have the bands of its input."
        )
    return pair.finished(planes.mean(axis=0, keepdims=True) if pair.grey else planes)


def _require_no_new_holes(source: Source, holes: Array | None, spoilt: Array | None) -> None:
    if holes is not None and (
        extra := np.count_nonzero(holes if spoilt is None else holes > spoilt)
    ):
        raise SRDataError(
            f"{source.name} is missing {count(int(extra), 'pixel')} that the other methods are "
            "scored on. Fill them in, or check that no result equals the --nodata value."
        )


def _is_far_off(planes: Array, truth: Array, spoilt: Array | None) -> bool:
    """Whether a result is well worse than a flat picture would be, as one in other units is."""
    counted = np.True_ if spoilt is None else ~spoilt
    errors = np.square(planes - truth).mean(where=counted)
    return bool(errors > _WORSE_THAN_FLAT**2 * truth.var(axis=(1, 2), where=counted).mean())
