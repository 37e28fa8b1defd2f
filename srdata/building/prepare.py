"""Turning images into a file of pairs."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from srdata.base.atomic import Stage, require_not_input, staged
from srdata.base.messages import bullets, count, few, warn
from srdata.base.parallel import Progress, usable_cores
from srdata.base.validation import PathLike, Paths, as_paths
from srdata.building.assemble import Assembly
from srdata.building.cluster import choose_workers
from srdata.building.jobs import find_jobs, frame_by_frame
from srdata.building.lr_checks import about_misfits
from srdata.building.output import (
    Earlier,
    choose_layout,
    choose_path,
    require_replaceable,
    write_classic,
)
from srdata.building.plan import Estimate, Plan, estimate, estimated_info, make_plan, parse_shard
from srdata.building.worker import FAR_FROM_BLACK, Builder
from srdata.errors import OptionError, SRDataError
from srdata.formats.source import once_for_each_file
from srdata.inspection.info import Info, describe
from srdata.pixels.geometry import Geometry
from srdata.recipes.planes import NOT_COMPARABLE
from srdata.recipes.presets import RecipeOptions, Scales, make_recipe, require_something_to_learn
from srdata.recipes.recipe import Recipe
from srdata.sources.filters import Filter, Patterns
from srdata.sources.find import sample_images, short_name
from srdata.sources.warnings import summarise_notes
from srdata.store.open import open_reader

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, repr=False)
class Prepared(Info):
    """The new file's ``Info``, and how the build went.

    ``passed_over`` counts hidden files and non-images, and ``resumed`` the sources that an earlier
    run had finished. After a dry run, ``size`` is an estimate and ``content_id`` is None.
    ``replaced`` describes the file that was there, if it had another recipe or other images.
    """

    passed_over: int = 0
    resumed: int = 0
    dry_run: bool = False
    warnings: list[str] = field(default_factory=list)
    replaced: str | None = None

    def _in_words(self) -> list[str]:
        words = super()._in_words()
        if self.dry_run:
            words.append("dry run")
        return words


def prepare(
    images_dir: Paths | None = None,
    output_path: PathLike | None = None,
    *,
    scale: Scales | None = None,
    preset: str = "srcnn",
    lr_dir: Paths | None = None,
    include: Patterns | None = None,
    exclude: Patterns | None = None,
    layout: str | None = None,
    skip_bad: bool = False,
    force: bool = False,
    dry_run: bool = False,
    resume: bool = False,
    shard: str | Sequence[int] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
    **options: Unpack[RecipeOptions],
) -> Prepared:
    """Turn images into an HDF5 file of low-resolution (LR) and high-resolution (HR) pairs.

    An existing file is replaced only once the new one is complete.

    Args:
        images_dir: A folder, zip, tar, LMDB set, image, text list or downloaded set's name, or a
            list of them. By default, the bundled photographs.
        output_path: The file to write. By default it is named after the folder, preset and scale.
        scale: How many times larger HR is than LR, such as 2, 1.5 or "4/3", or a list of several.
            By default 3, or that of the options file in ``degrade``.
        preset: The paper whose patches to cut: "srcnn", "fsrcnn", "espcn", "vdsr", "edsr" or
            "realesrgan", or for clips "edvr" or "basicvsr".
        lr_dir: LR images that you already have, matched to the HR images by name.
        include: Use only the images that match these patterns, such as "*_HR.png".
        exclude: Leave out the images that match these patterns.
        layout: "compact", the default, or "classic", which stores every patch for a plain reader.
        skip_bad: Go on without the files that cannot be used, and record them.
        force: Replace an output that srdata did not build, or is write-protected.
        dry_run: Report the pairs and the size from the images' headers, and write nothing.
        resume: Go on from an interrupted build.
        shard: Build only part I of N, given as "I/N" or (I, N) and counting from 0.
        jobs: The number of threads. By default, one for each usable core.
        scheduler: The address of a Dask cluster to build on.
        executor: Runs the work in place of local threads. Its workers must see the same paths.
        progress: Called as ``progress(done, total)``, in images. For the classic layout it then
            starts again, in pairs.

    Keyword Args:
        eval: Keep whole images, for testing.
        with_aug: Add copies at 0.9, 0.8, 0.7 and 0.6 of the size, and turn each in four ways.
        aug_factors: Other sizes, such as [1, 0.5].
        aug_rotations: Other turns, such as [0, 180].
        aug_flip: Add the mirror image of each pair.
        patch_size: The side of a patch in input pixels, in place of the preset's.
        stride: The distance between patches in input pixels, in place of the preset's.
        frames: Take videos, stacks and folders of numbered frames as clips, and make each sample of
            so many frames.
        align: Warp each HR image to line up with its given LR image, and crop both to what they
            share. Parts that still differ become holes.
        match_color: Bring each HR image to the colours and exposure of its given LR image.
        color: "y" for brightness alone, "rgb", or "bands" to keep every band as it is.
        label_border: HR pixels to cut from each side of a label, for a network without padding.
        min_std: Drop pairs whose HR patch has a smaller standard deviation, in 8-bit levels.
        dtype: How pixels are stored: "uint8", "uint16" or "float32".
        degrade: A chain that makes each input afresh: a built-in name, a path or a ``Degradation``.
        blur: The sigma of a Gaussian blur in HR pixels, or (low, high) to draw one for each image.
        noise: The sigma of Gaussian noise in 8-bit levels, or (low, high).
        jpeg: A JPEG quality from 1 to 100, or (low, high).
        clip_noise: At scale 1, clip and round Gaussian noise as an image file would, and keep Y.
        seed: Decides what the degradations draw.
        compat: Reproduce the classic scripts bit for bit, faults included.
        white_level: The value of white in 16-bit and float images, such as 4095 for 12-bit data.
        range: The values that become 0 and 1: (low, high), one such pair for each band, "auto" to
            find them for the set, or "each" to find them for every file.
        lr_range: The range of given LR images. By default HR's, unless their units differ.
        variable: The name of what to read in a NetCDF file, or several, which become bands.
        bands: Use these bands, counting from 1.
        nodata: The value that marks missing pixels. NaN and a GeoTIFF's own tag always do.
        all_frames: Take each page of a TIFF, or slice of a volume, as an image.
        axes: The order of an array's axes, such as "CYX" for bands or "ZYX" for slices.
        max_pixels: Refuse an image with more pixels than this.

    Returns:
        The new file's path, number of pairs and shapes, and how the build went.

    Examples:
        >>> import srdata
        >>> result = srdata.prepare(scale=3, preset="espcn", output_path="train.h5")
        >>> result.lr_shape, result.hr_shape
        ((1, 17, 17), (1, 51, 51))
    """
    recipe, warnings = make_recipe(preset, scale, options, paired=lr_dir is not None)
    which = None if shard is None else parse_shard(shard)
    layout = choose_layout(layout, recipe, sharded=which is not None)
    workers = choose_workers(scheduler, executor)
    threads, builder = usable_cores(jobs), Builder(recipe)
    roots, name = _choose_images(images_dir, recipe)
    output = choose_path(output_path, name, recipe, which)

    found_jobs = find_jobs(
        roots, lr_dir, Filter.of(include, exclude), builder.decoder, recipe.scales, recipe.align
    )
    require_not_input([output], found_jobs.inputs)
    found_jobs = frame_by_frame(found_jobs, builder.decoder)
    if lr_dir is None and any(job.lr for job in found_jobs.jobs):  # From a list of pairs.
        recipe, warnings = make_recipe(preset, scale, options, paired=True)
        builder = Builder(recipe)
    require_something_to_learn(recipe)
    may_use_uint16 = options.get("dtype") is None and recipe.dtype == "uint8"
    plan = make_plan(
        found_jobs, builder, which, threads, may_use_uint16=may_use_uint16, progress=progress
    )
    require_replaceable(output, force, plan.part)
    earlier = Earlier.at(output)
    if not skip_bad:
        plan.require_usable(threads, look_ahead=not (dry_run or recipe.paired))
    expected = estimate(plan.jobs, plan.builder.recipe)
    summary = estimated_info(output, layout, plan.builder.recipe, plan.jobs, expected)
    _require_pairs(summary, plan)

    assembly = Assembly(plan.jobs, plan.builder, plan.part, skip_bad, threads, progress)
    if resume and not dry_run and layout == "compact" and assembly.is_finished_in(output):
        summary, assembly.resumed = describe(open_reader(output)), len(plan.jobs)
    elif not dry_run:
        with (
            workers as pool,
            staged(output, resume=resume) as stage,
            assembly.keeping_work(stage, resume),
        ):
            _require_space(stage, expected, layout, plan.builder.recipe, remote=pool is not None)
            compact = assembly.run(stage, expected.compact_size, pool)
            finished, summary = _in_layout(compact, layout, plan, stage, progress)
            require_replaceable(output, force, plan.part)
            stage.publish(finished)
    result = _report(summary, plan, assembly, warnings)
    replaced = None
    if earlier and dry_run:  # No image has been read, so only names can be compared.
        names = {source.name for job in plan.jobs for source in job.files}
        gone = [name for name in earlier.sources.values() if name not in names]
        replaced = earlier.against(plan.builder.recipe, gone)
    elif earlier:
        replaced = earlier.replaced_by(output)
    return replace(result, path=str(output), dry_run=dry_run, replaced=replaced)


def _choose_images(images_dir: Paths | None, recipe: Recipe) -> tuple[list[str], str]:
    """Return the paths to read, and what to call them in the output's name."""
    if images_dir is not None:
        roots = as_paths(images_dir, "--images-dir")
        return roots, short_name(roots[0])
    if recipe.paired:
        raise OptionError("--lr-dir needs --images-dir, with the HR images that go with it.")
    return [str(sample_images("eval" if recipe.eval else "train"))], "samples"


def _require_space(
    stage: Stage, expected: Estimate, layout: str, recipe: Recipe, remote: bool
) -> None:
    # Workers can finish every part before the first is copied into the file.
    needed = expected.compact_size * (2 if remote else 1)
    if layout == "classic" and not recipe.min_std:
        needed += expected.classic_size
    already_written = sum(path.stat().st_size for path in stage.folder.rglob("*"))
    stage.require_space(needed - already_written)


def _in_layout(
    compact: Path, layout: str, plan: Plan, stage: Stage, progress: Progress | None
) -> tuple[Path, Info]:
    """Return the file to publish, and its facts. It is closed, so that Windows can rename it."""
    reader = open_reader(compact)
    summary = describe(reader)
    _require_pairs(summary, plan)
    if layout == "compact":
        return compact, summary
    classic = write_classic(reader, layout, stage, progress)
    cut = describe(open_reader(classic))
    counts = ("too_small", "dropped", "dropped_for_holes", "missing", "clipped")
    return classic, replace(cut, **{name: getattr(summary, name) for name in counts})


def _report(summary: Info, plan: Plan, assembly: Assembly, about_options: list[str]) -> Prepared:
    warnings = about_options + plan.warnings
    if plan.builder.recipe.compat:
        warnings.append(f"--compat: {NOT_COMPARABLE}")
    if plan.builder.recipe.live and summary.layout != "compact":
        warnings.append(
            "--layout classic stores one draw of each pair, so epochs get no fresh ones."
        )
    notes = assembly.notes
    if sum(note == FAR_FROM_BLACK for _, note in notes) != summary.sources:
        notes = [(name, note) for name, note in notes if note != FAR_FROM_BLACK]
    warnings += [note for note in summarise_notes(notes) if note not in warnings]
    warnings += about_misfits(assembly.misfits)
    warnings += once_for_each_file(f"Skipped {s['name']}: {s['cause']}" for s in summary.skipped)
    for message in warnings:
        warn(message)
    return Prepared(
        **vars(summary),
        passed_over=plan.passed_over,
        resumed=assembly.resumed,
        warnings=warnings,
    )


def _require_pairs(summary: Info, plan: Plan) -> None:
    recipe = plan.builder.recipe
    if summary.pairs or plan.part:  # One shard of a sound build may be empty.
        return
    if summary.dropped:
        cause = f"--min-std {recipe.min_std:g} dropped all {summary.dropped:,} as flat. Lower it."
    elif summary.dropped_for_holes and recipe.align:
        cause = (
            f"each of the {summary.dropped_for_holes:,} lies on or near a missing pixel, or where "
            "the two images differ. Check that they show the same moment, or lower --patch-size."
        )
    elif summary.dropped_for_holes:
        cause = (
            f"each of the {summary.dropped_for_holes:,} lies on or near a missing pixel. "
            "Lower --patch-size and --stride, or choose bands with fewer holes with --bands."
        )
    elif summary.too_short and not summary.clips:
        cause = (
            f"no clip has {recipe.span} frames in a row ({few(summary.too_short)}). Lower "
            "--frames. A clip is a video, a stack, or a folder of frames that are numbered."
        )
    elif summary.too_small:
        cause = (
            f"every usable image is too small ({few(summary.too_small)}). {_size_advice(recipe)}"
        )
    else:
        causes = bullets(f"{item['name']}: {item['cause']}" for item in summary.skipped)
        cause = f"all {count(len(summary.skipped), 'image')} had to be skipped.{causes}"
    raise SRDataError(f"No pairs to write: {cause}")


def _size_advice(recipe: Recipe) -> str:
    scale = recipe.scales[-1 if recipe.any_scale else 0]
    least = Geometry.of(scale).in_hr_blocks
    side = least(1 if recipe.eval else recipe.grid.geometry.large(recipe.grid.patch))
    flags = []
    if scale > 1 and (side == least(1) or not recipe.upsampled):
        flags.append("--scale")
    if side > least(1):
        flags.append("--patch-size")
    if_paired = ""
    if recipe.paired and scale > 1:
        if_paired = " For pairs of one size, as for denoising, give --scale 1."
    return (
        f"At x{scale} a pair needs {side:,}x{side:,} pixels. "
        f"Lower {' or '.join(flags)}, or use larger images.{if_paired}"
    )
