"""``TestSet``, and opening one from a folder, a folder with LR images, a file or a dataset.

Whoever gives a dataset has imported torch already. For paths alone, nothing here imports it.
"""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np

from srdata.base.messages import bullets, count, few, warn
from srdata.base.validation import PathLike, as_list, as_paths
from srdata.building.jobs import FoundJobs, find_jobs, frame_by_frame
from srdata.building.lr_checks import about_misfits, is_upsampled
from srdata.building.plan import Plan, make_plan
from srdata.building.worker import FAR_FROM_BLACK, Builder, BuildJob
from srdata.errors import OptionError, SRDataError
from srdata.formats.options import MEASURING, ReadOptions, is_set
from srdata.formats.read import Decoder
from srdata.formats.source import Source, once_for_each_file
from srdata.pixels.alignment import Misfit
from srdata.pixels.image import Image
from srdata.pixels.levels import Units, to_255
from srdata.recipes.planes import NOT_COMPARABLE
from srdata.recipes.presets import NEEDS_GIVEN_LR, RecipeOptions, make_recipe
from srdata.recipes.recipe import Recipe
from srdata.scoring.pair import LEVELS, Pair, TestImage, reached_by
from srdata.scoring.stored import StoredPairs, foreign_scale, is_prepared, warn_unless_comparable
from srdata.sources.clips import frames_named
from srdata.sources.filters import Filter
from srdata.sources.find import FoundSources, find_sources, short_name
from srdata.sources.ground_truth import ground_truth
from srdata.sources.ranges import SLIVER, require_no_slivers, settle_ranges
from srdata.sources.warnings import Notes, require_readable
from srdata.store.compact.masks import Spoilt
from srdata.store.open import open_reader
from srdata.store.reader import Reader, ValueRange

if TYPE_CHECKING:
    from srdata.loading.datasets import H5EvalDataset, H5PatchDataset

PairDataset: TypeAlias = "H5PatchDataset | H5EvalDataset"
GivenSet: TypeAlias = "str | PairDataset"
Sets: TypeAlias = "PathLike | PairDataset | Iterable[PathLike | PairDataset]"


@dataclass(frozen=True, eq=False)
class TestSet:
    """The pairs of one set at one scale."""

    name: str
    scale: float
    entries: list[TestImage]
    decoder: Decoder  #: Reads another tool's results as the ground truth was read.
    band_counts: set[int]  #: Empty unless its bands are kept.
    missing_inputs: str | None = None  #: Why it has no LR images, if it has none.
    notes: Notes = field(default_factory=Notes)  #: Shared by its scales, so each is told once.

    def pairs(self, places: Iterable[int]) -> Iterator[Pair]:
        """Read the pairs at ``places`` of ``entries``, one at a time."""
        misfits = {}
        with self.notes:
            for place in places:
                pair = self.entries[place].load()
                self.notes.add(pair.name, pair.hr.notes)
                misfits[pair.name] = pair.misfit
                yield pair
            self.notes.add(self.name, about_misfits(misfits))


@dataclass(frozen=True)
class SetRequest:
    """What the caller asks of every set."""

    scales: tuple[float, ...] = ()  #: Empty for those of each file.
    #: How images are read: as the user ``stated``, or else as the networks' own were.
    reading: ReadOptions = field(default_factory=ReadOptions)
    stated: ReadOptions = field(default_factory=ReadOptions)
    color: str | None = None
    chosen: Filter = field(default_factory=Filter)
    lr_dirs: Sequence[str] = ()
    align: bool = False
    match_color: bool = False
    keys: Sequence[str] | None = None
    value_range: ValueRange | None = None
    scale_stated: bool = True  #: False if the scales come from a model or a training file.
    for_tables: bool = True  #: False in training, where degraded inputs deserve no warning.
    #: How a folder's images are degraded, or why they cannot be. None stands for plain bicubic.
    damage: Recipe | str | None = None
    #: The range in which networks will see the data, unless the user has vouched for another.
    trained_on: Units | None = None

    @property
    def files(self) -> Filter:
        """``chosen``, in which the name of a frame stands for its file."""
        return self.chosen.of_files() if self.reading.all_frames else self.chosen

    def frames_among(self, sources: list[Source], where: str) -> list[Source]:
        return self.chosen.frames_among(sources, where) if self.reading.all_frames else sources


def open_sets(sets: Sequence[GivenSet], request: SetRequest) -> list[TestSet]:
    """Open and check each set, at each of its scales."""
    lr_dirs = request.lr_dirs
    if len(lr_dirs) not in (0, 1, len(sets)):
        raise OptionError(
            f"--lr-dir was given {count(len(lr_dirs), 'time')}, for "
            f"{count(len(sets), 'set')}. Give it once for each set, in the same order."
        )
    opened = []
    for place, (given, name) in enumerate(zip(sets, set_names(sets), strict=True)):
        by_scale = open_set(given, request, lr_dirs[place % len(lr_dirs)] if lr_dirs else None)
        if not by_scale:
            raise OptionError(f"{given} has no scale of its own, so give --scale, as in --scale 3.")
        opened += [replace(each, name=name) for each in by_scale]
    return opened


def open_set(given: GivenSet, request: SetRequest, lr_dir: str | None = None) -> list[TestSet]:
    """Return one set at each of its scales. A folder has none but those that are asked for."""
    is_folder = isinstance(given, str) and not is_prepared(given)
    if lr_dir is not None and not is_folder:
        raise OptionError(f"{given} holds its own inputs. Leave out --lr-dir, or give HR images.")
    registers = request.align or request.match_color
    if registers and not is_folder:
        raise OptionError(
            f"{given} holds its own inputs. Give --align or --match-color to prepare."
        )
    if not isinstance(given, str):
        return _from_dataset(given, request)
    if not is_folder:
        return _from_eval_file(given, request)
    if lr_dir is not None:
        own = os.path.join(lr_dir, short_name(given))  # It may hold a folder for each set.
        return _from_pairs(given, own if os.path.isdir(own) else lr_dir, request)
    reading = request.reading
    found = find_sources(given, pairs=True, arrays=reading.measuring, videos=reading.clips)
    if registers and not found.partners:
        raise OptionError(NEEDS_GIVEN_LR)
    return (
        _from_pairs(given, None, request) if found.partners else _from_folder(given, found, request)
    )


def _from_folder(path: str, found: FoundSources, request: SetRequest) -> list[TestSet]:
    decoder = Decoder(request.reading)
    found = request.files.applied(found, path)
    by_scale = {}
    for scale in request.scales:
        truth = ground_truth(found, path, request.files, decoder, scale)
        frames = [frame for source in truth.sources for frame in decoder.frames(source)]
        truth = replace(truth, sources=request.frames_among(frames, path))
        by_scale[scale] = require_readable(truth, path, decoder)
    every = list(dict.fromkeys(source for sources in by_scale.values() for source in sources))
    decoder = _with_found_range(decoder, every, request)
    headers = {source: decoder.header(source) for source in every}
    bands = {each.bands for each in headers.values()} if request.reading.keeps_bands else set()

    names = [source.name for source in every] if request.reading.clips else []
    in_clips = dict(zip(every, frames_named(names), strict=False))

    def load(source: Source, scale: float) -> Pair:
        image = decoder.read(source)
        pair = Pair.of(source, scale, image, decoder.options)
        if not isinstance(request.damage, Recipe):
            return pair
        return pair.degraded(image, request.damage, in_clips.get(source))

    def entry(source: Source, scale: float) -> TestImage:
        size, loaded = headers[source].size, partial(load, source, scale)
        return TestImage(source.name, size, lambda: decoder.hashed(source)[0], loaded, (source,))

    no_inputs = (
        f"{path} gives ground truth alone, so at scale 1 each input would equal its label. Build "
        "a file with `srdata prepare --eval --scale 1` and either --lr-dir or --degrade, and give "
        "that instead."
    )
    notes, sets = Notes(), []
    for scale, sources in by_scale.items():
        entries, missing = [entry(s, scale) for s in sources], None
        if not isinstance(request.damage, Recipe):
            missing = request.damage or (no_inputs if scale == 1 else None)
        sets.append(TestSet(path, scale, entries, decoder, bands, missing, notes))
    return sets


def _with_found_range(
    decoder: Decoder, sources: list[Source], request: SetRequest, inputs: Sequence[Source] = ()
) -> Decoder:
    """``--range auto`` finds the limits that ``prepare`` would."""
    if request.trained_on:
        require_no_slivers(decoder, sources, request.trained_on)
    per_band = request.reading.keeps_bands or request.color == "rgb"
    settled = settle_ranges(decoder.options, sources, per_band, inputs=inputs)
    given, found = decoder.options, settled.options.lr_units
    if request.trained_on and given.range and found and not given.lr_range:
        raise SRDataError(
            f"The LR images seem to be in other units than HR, and the network was trained on "
            f"inputs in HR's range, {given.units}. If they are, give --lr-range {found}, here and "
            f"to upscale. If they are not, give --lr-range {given.units}."
        )
    for message in settled.warnings:
        warn(message)
    return Decoder(settled.options)


def _from_pairs(path: str, lr_dir: str | None, request: SetRequest) -> list[TestSet]:
    """Match and check the LR images as ``prepare`` does. With no ``lr_dir``, ``path`` has them."""
    found = {scale: _gather(path, lr_dir, scale, request) for scale in request.scales}
    truth = list(dict.fromkeys(job.source for each in found.values() for job in each.jobs))
    inputs = [job.lr for each in found.values() for job in each.jobs if job.lr]
    decoder, sets = _with_found_range(Decoder(request.reading), truth, request, inputs), []

    def entry(job: BuildJob, plan: Plan) -> TestImage:
        assert job.header is not None
        source, load = job.source, partial(_given_pair, job, plan.builder)
        return TestImage(
            source.name, job.header.size, lambda: decoder.hashed(source)[0], load, job.files
        )

    for scale, gathered in found.items():
        plan = _plan(path, lr_dir or path, scale, gathered, decoder.options, request)
        bands = {plan.builder.recipe.band_count} if request.reading.keeps_bands else set()
        sets.append(TestSet(path, scale, [entry(job, plan) for job in plan.jobs], decoder, bands))
    return sets


def _gather(path: str, lr_dir: str | None, scale: float, request: SetRequest) -> FoundJobs:
    decoder = Decoder(request.reading)
    gathered = find_jobs([path], lr_dir, request.files, decoder, (scale,), request.align)
    if len(gathered.jobs) == 1:  # One image, as for a figure, leaves the others' LR images over.
        gathered = replace(gathered, unpaired_lr=[])
    jobs = frame_by_frame(gathered, decoder).jobs
    kept = set(request.frames_among([job.source for job in jobs], path))
    return replace(gathered, jobs=[job for job in jobs if job.source in kept or job.cause])


def _plan(
    path: str,
    lr_dir: str,
    scale: float,
    gathered: FoundJobs,
    options: ReadOptions,
    request: SetRequest,
) -> Plan:
    """LR images that are enlarged already stay so, unless they are to be aligned."""
    asked: RecipeOptions = {
        "eval": True,
        "align": request.align,
        "match_color": request.match_color,
    }
    asked["color"] = "bands" if options.keeps_bands else "rgb"
    recipe = replace(make_recipe("edsr", scale, asked, paired=True)[0], reading=options)
    plan = make_plan(gathered, Builder(recipe), None, 1, may_use_uint16=False)
    pairs = ((job.lr, job.header.size) for job in plan.jobs if job.lr and job.header)
    header = plan.builder.decoder.header
    if not request.align and any(is_upsampled(header(lr).size, hr, scale) for lr, hr in pairs):
        plan = replace(plan, builder=Builder(replace(plan.builder.recipe, upsampled=True)))
    if bad := [f"{job.source.name}: {job.cause}" for job in plan.jobs if job.cause] + plan.unpaired:
        raise SRDataError(
            f"{lr_dir} must hold one LR image at x{scale} for each image of {path}. Fix these, or "
            f"choose the others with --include.{bullets(once_for_each_file(bad))}"
        )
    for message in plan.warnings:
        warn(message)
    return plan


def _given_pair(job: BuildJob, builder: Builder) -> Pair:
    """Build the pair as an eval file would hold it, which checks that LR shows HR's picture."""
    entry, planes = builder(job)
    if entry.skipped:
        raise SRDataError(f"{job.source.name}: {entry.record['cause']}")
    options, notes = builder.recipe.reading, tuple(n for n in entry.notes if n != FAR_FROM_BLACK)
    lr = Image(to_255(planes[0]), "rgb", LEVELS)
    hr = Image(
        to_255(planes[1]), "rgb", LEVELS, notes=notes, starts_scene="starts_scene" in entry.record
    )
    if len(planes) > 2:
        hr = replace(hr, mask=reached_by(Spoilt.at(planes[2], *lr.size).whole(), hr.size))
    pair = Pair(
        job.source.name,
        builder.recipe.scales[0],
        hr,
        lr,
        grey=entry.record["grey"],
        source=job.source,
        misfit=Misfit._make(entry.misfit or Misfit()),
    )
    if not ((job.header and job.header.deep) or options.measuring):
        return pair
    # The built planes are clipped, so measurements are read again as they are.
    high, low = map(builder.decoder.read, job.files, builder.decoder.options_for(job.files))
    units = high.units if high.deep or options.measuring else None
    high, low = builder.lined_up(job, high.flattened(exact=True), low.flattened(exact=True), {}, [])
    high, low = high.cropped(*hr.size), low.cropped(*lr.size)
    if high.deep or options.keeps_bands:
        given = to_255(low.data).mean(axis=0, keepdims=True) if pair.grey else to_255(low.data)
        lr = replace(lr, data=np.broadcast_to(given, (len(high.data), *lr.size)), color=high.color)
        hr = replace(hr, data=to_255(high.data), color=high.color, measured=True)
    return replace(
        pair,
        hr=hr,
        lr=lr,
        deep=high.deep,
        units=units,
        lr_units=options.lr_units,
        has_own_range=options.each,
        band_numbers=options.bands,
    )


def _from_eval_file(path: str, request: SetRequest, only: set[str] | None = None) -> list[TestSet]:
    """``only`` holds the hashes of the sources to score, if they are not all."""
    reader = open_reader(path, request.keys, request.value_range, among_others=True)
    if not reader.whole_images:
        raise SRDataError(
            f"{path} holds training patches, not whole images. "
            "Evaluate on the folder of test images, or run `srdata prepare` with --eval."
        )
    if request.chosen:
        raise OptionError(
            f"--include and --exclude choose among images, and {path} is a prepared file. "
            "Give them to `srdata prepare`, or evaluate on the folder."
        )
    if reader.part and reader.part.count > 1:
        raise SRDataError(f"{path} is one shard of a test set. Run `srdata merge` first.")
    reader.require_intact()
    decoder, recipe, wanted = _decoder_for_results(reader, request), reader.recipe, request.scales
    built, trained_on = reader.units(), request.trained_on
    if built and trained_on and built.widths.max() < SLIVER * trained_on.widths.min():
        raise SRDataError(
            f"{path} has the range {built}, under {SLIVER:.0%} of the {trained_on} that the "
            "network was trained on, so its scores would be wrong. Prepare it with --range each if "
            f"it has another gain, or else with --range {trained_on}."
        )
    has_tables = (1,) not in (wanted, recipe and recipe.scales)
    if has_tables and (request.for_tables or not (recipe and recipe.chain)):
        warn_unless_comparable(reader)
    # Pairs of one size may be upsampled, so only the user can say that they are at scale 1.
    stated = wanted if request.scale_stated or wanted != (1,) else ()
    offered = recipe.scales if recipe else foreign_scale(reader, stated)
    other = (
        "with --lr-dir or --degrade" if wanted == (1,) else "or evaluate on the folder of images"
    )
    scales = _scales(path, offered, wanted, f"Prepare it at that scale, {other}.")
    stored = StoredPairs(reader, request.reading.keeps_bands)
    entries = stored.whole_images(offered, only)
    return [TestSet(path, scale, entries[scale], decoder, stored.band_counts) for scale in scales]


def _from_dataset(dataset: PairDataset, request: SetRequest) -> list[TestSet]:
    """Take the whole images of the sources that give ``dataset`` its pairs."""
    from srdata.loading.datasets import changes_pairs, pairs_of

    pairs, name = pairs_of(dataset), _dataset_name(dataset)
    if request.chosen:
        raise OptionError(
            f"include and exclude choose among images, and {name} is a dataset. "
            "Give them to `prepare`, or evaluate on the folder."
        )
    if changes_pairs(dataset):
        warn(
            f"{name} is scored on whole images as its file has them, without its transform, crop "
            "or own __getitem__. Give a plain dataset, or the file's path."
        )
    if pairs.reader.whole_images:
        opened = pairs.handle.request
        request = replace(request, keys=opened.keys, value_range=opened.value_range)
        only = None if pairs.stretches is None else pairs.sources()
        parts = [each for path in opened.paths for each in _from_eval_file(path, request, only)]
    else:
        sources, members = pairs.sources(), pairs.reader.members()
        parts = [each for reader in members for each in _from_patches(reader, sources, request)]
    offered = sorted({part.scale for part in parts if part.entries})
    bands, sets = {bands for part in parts for bands in part.band_counts}, []
    for scale in _scales(name, offered, request.scales, "Prepare it at that scale."):
        entries = [entry for part in parts if part.scale == scale for entry in part.entries]
        sets.append(TestSet(name, scale, entries, parts[0].decoder, bands))
    return sets


def _from_patches(reader: Reader, only: set[str], request: SetRequest) -> list[TestSet]:
    path, recipe = reader.path, reader.recipe
    if reader.planes is None or recipe is None:
        raise reader.needs_planes("scoring whole images")
    decoder, stored = (
        _decoder_for_results(reader, request),
        StoredPairs(reader, request.reading.keeps_bands),
    )
    by_scale = stored.behind_patches(only)
    if recipe.compat:
        warn(f"{path} was built with --compat. {NOT_COMPARABLE}")
    if request.for_tables and recipe.degraded and recipe.scales != (1,):
        warn(f"{path} has LR that is not exact bicubic, so bicubic tables do not apply to it.")
    if request.for_tables and max(recipe.factors) < 1:
        warn(
            f"{path} holds no image at its full size, so each is scored as shrunk by "
            f"{max(recipe.factors):g}. Add 1 to --aug-factors."
        )
    return [
        TestSet(path, s, entries, decoder, stored.band_counts) for s, entries in by_scale.items()
    ]


def _scales(
    name: str, offered: Sequence[float], wanted: Sequence[float], way_out: str
) -> list[float]:
    """Return those of the ``wanted`` scales that a file offers, or all if none is wanted."""
    scales = [scale for scale in wanted or offered if scale in offered]
    if wanted and not scales:
        raise SRDataError(f"{name} was built at scale {few(offered)}, not {few(wanted)}. {way_out}")
    return scales


def _decoder_for_results(reader: Reader, request: SetRequest) -> Decoder:
    """Return how results are read for a file. Refuse options that it was not built with."""
    built, ours = reader.recipe.reading if reader.recipe else ReadOptions(), request.reading
    flags = [
        f"--{name.replace('_', '-')}"
        for name in MEASURING
        if is_set(value := getattr(request.stated, name)) and value != getattr(built, name)
    ]
    if (request.stated.auto and not built.ranged) or request.stated.each > built.each:
        flags.append("--range")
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
    units = reader.units()
    white = units.limits[0][1] if units and units.bounded else ours.white_level
    return Decoder(
        replace(
            built,
            white_level=None if built.ranged else white,
            max_pixels=ours.max_pixels,
            keeps_bands=built.keeps_bands or ours.keeps_bands,
        )
    )


def is_dataset(given: object) -> TypeGuard[PairDataset]:
    """No dataset of ours can exist before its module is imported."""
    datasets = sys.modules.get("srdata.loading.datasets")
    return datasets is not None and datasets.internals(given) is not None


def as_sets(sets: object, name: str) -> list[GivenSet]:
    """Return one path or dataset, or several, as a list."""
    items = [sets] if is_dataset(sets) else as_list(sets)
    if not items or not all(isinstance(x, (str, os.PathLike)) or is_dataset(x) for x in items):
        raise OptionError(
            f"{name} must be a path, an H5PatchDataset, an H5EvalDataset or a half from their "
            f"`split`, not {sets!r}."
        )
    return [as_paths(x, name)[0] if isinstance(x, (str, os.PathLike)) else x for x in items]


def set_names(sets: Sequence[GivenSet]) -> list[str]:
    """Where short names clash, a path stands for itself and a dataset gets a number."""
    short = [
        short_name(given) if isinstance(given, str) else _dataset_name(given) for given in sets
    ]
    names, seen = [], Counter[str]()
    for given, name in zip(sets, short, strict=True):
        seen[name] += 1
        if short.count(name) > 1:
            name = given if isinstance(given, str) else f"{name} #{seen[name]}"
        names.append(name)
    return names


def _dataset_name(dataset: PairDataset) -> str:
    from srdata.loading.datasets import pairs_of

    pairs = pairs_of(dataset)
    name = few([short_name(path) for path in pairs.handle.request.paths], 2)
    if pairs.stretches is None:
        return name
    whole = replace(pairs, length=len(pairs.reader), stretches=None)
    return f"{name} ({len(pairs.sources())} of {len(whole.sources())})"
