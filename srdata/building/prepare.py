"""Turning images into a file of pairs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from srdata.base.notices import warn
from srdata.base.options import PathLike, Paths, as_paths, one_of
from srdata.base.parallel import Progress, usable_cores
from srdata.base.staging import require_not_input, staged
from srdata.base.wording import bullets, count, few
from srdata.building import plan
from srdata.building.assemble import Assembly
from srdata.building.build import Builder, Job
from srdata.building.output import require_replaceable, write_cut
from srdata.building.remote import dask_executor
from srdata.errors import OptionError, SRDataError
from srdata.images.decode import MAX_PIXELS, Decoder
from srdata.images.find import find_sources, sample_images, short_name
from srdata.images.reporting import summarise_notes
from srdata.inspection.info import Info, describe
from srdata.recipes.compat import NOT_COMPARABLE
from srdata.recipes.presets import RecipeOptions, make_recipe
from srdata.recipes.recipe import Recipe
from srdata.store.opening import open_reader
from srdata.store.schema import Part

if TYPE_CHECKING:
    from typing_extensions import Unpack

LAYOUTS = ("compact", "classic")


@dataclass(frozen=True)
class Prepared(Info):
    """The new file's ``Info``, and how the build went.

    ``passed_over`` counts hidden files and non-images, and ``resumed`` the sources that an earlier
    run had finished. After a dry run, ``size`` is an estimate and ``content_id`` is None.
    """

    passed_over: int = 0
    resumed: int = 0
    dry_run: bool = False
    warnings: list[str] = field(default_factory=list)


def prepare(
    images_dir: Paths | None = None,
    output_path: PathLike | None = None,
    *,
    scale: int | Sequence[int] = 3,
    preset: str = "srcnn",
    lr_dir: Paths | None = None,
    layout: str | None = None,
    skip_bad: bool = False,
    max_pixels: int = MAX_PIXELS,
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
    """Build a file of LR/HR pairs from ``images_dir``, or from the bundled samples.

    Each flag of ``srdata prepare`` is a keyword here, such as ``with_aug=True``. ``executor`` runs
    the work in place of local threads; its workers must see the same paths. ``progress`` is told
    (done, total). An existing file is replaced only once the new one is complete.
    """
    recipe, warnings = make_recipe(preset, scale, options, paired=lr_dir is not None)
    which = None if shard is None else plan.parse_shard(shard)
    layout = _choose_layout(layout, recipe, sharded=which is not None)
    if scheduler is not None and executor is not None:
        raise OptionError("Give scheduler or executor, not both.")
    if images_dir is None and lr_dir is not None:
        raise OptionError("--lr-dir needs --images-dir, with the HR images that go with it.")
    threads, decoder = usable_cores(jobs), Decoder(recipe.white_level, max_pixels)
    if images_dir is None:
        roots, name = [str(sample_images("eval" if recipe.eval else "train"))], "samples"
    else:
        roots = as_paths(images_dir, "--images-dir")
        name = short_name(roots[0])
    named = "./" if output_path is None else as_paths([output_path], "--output-path")[0]
    in_folder = named.endswith(("/", os.sep))
    output = Path(named, _default_name(name, recipe, which)) if in_folder else Path(named)

    found, given = find_sources(roots), None if lr_dir is None else find_sources(lr_dir)
    every, spare = plan.pair_sources(found, given, recipe.scales[0])
    require_not_input([output], [*roots, *(source.path for job in every for source in job.files)])
    # Shards must agree on the dtype, so unless it is given each one reads every header.
    automatic = options.get("dtype") is None and recipe.dtype == "uint8"
    work = every if automatic or not which else plan.shard_of(every, *which)
    work = plan.read_headers(work, decoder, recipe.scales[0], threads)
    if automatic and any(job.header and job.header.deep for job in work):
        recipe = replace(recipe, dtype="uint16")
    work = plan.shard_of(work, *which) if automatic and which else work
    builder = Builder(recipe, decoder)
    part = Part(*which, plan.set_id(every, builder)) if which else None
    require_replaceable(output, force, part)
    unpaired = [f"{source.name}: is an LR image with no HR image of its name." for source in spare]
    bad = [f"{job.source.name}: {job.cause}" for job in work if job.cause] + unpaired
    if bad and not skip_bad:
        raise plan.bad_files_error(bad, [] if dry_run or given else work, builder, threads)
    warnings += found.warnings + (given.warnings if given else []) + unpaired
    warnings += [f"--compat: {NOT_COMPARABLE}"] * recipe.compat
    expected = plan.estimate(work, recipe)
    summary = _foresee(output, layout, recipe, work, expected)
    _require_pairs(summary, recipe, part)

    assembly = Assembly(work, builder, part, skip_bad, threads, progress)
    if resume and not dry_run and layout == "compact" and assembly.is_finished_in(output):
        summary, assembly.resumed = describe(open_reader(output)), len(work)
    elif not dry_run:
        with (
            nullcontext(executor) if scheduler is None else dask_executor(scheduler) as pool,
            staged(output, resume=resume) as stage,
            assembly.keeping_work(stage, resume),
        ):
            # Workers can finish every part before the first is copied into the file.
            needed = expected.compact_size * (1 if pool is None else 2)
            needed += expected.classic_size if layout == "classic" and not recipe.min_std else 0
            stage.require_space(needed - sum(f.stat().st_size for f in stage.folder.rglob("*")))
            path = assembly.run(stage, expected.compact_size, pool)
            compact = open_reader(path)
            summary = describe(compact)
            _require_pairs(summary, recipe, part)
            if layout == "classic":
                path = write_cut(compact, layout, stage, progress)
                cut = describe(open_reader(path))
                summary = replace(cut, too_small=summary.too_small, dropped=summary.dropped)
            del compact  # Windows cannot rename or remove a file that is still mapped.
            require_replaceable(output, force, part)
            stage.publish(path)
    warnings += summarise_notes(assembly.notes)
    warnings += [f"Skipped {item['name']}: {item['cause']}" for item in summary.skipped]
    for message in warnings:
        warn(message)
    return Prepared(
        **{**vars(summary), "path": str(output)},
        passed_over=found.passed_over,
        resumed=assembly.resumed,
        dry_run=dry_run,
        warnings=warnings,
    )


def _choose_layout(layout: str | None, recipe: Recipe, sharded: bool) -> str:
    default = "classic" if recipe.compat else "compact"
    layout = default if layout is None else one_of("--layout", layout, LAYOUTS)
    if recipe.compat and layout != "classic":
        raise OptionError("--compat writes the classic layout. Leave out --layout compact.")
    if sharded and layout == "classic":
        raise OptionError(
            "--shard writes the compact layout, so it goes with neither --compat nor --layout "
            "classic. Merge compact shards, then run `srdata export --to classic`."
        )
    return layout


def _default_name(folder: str, recipe: Recipe, shard: tuple[int, int] | None) -> str:
    augmented = recipe.factors != (1,) or recipe.rotations != (0,) or recipe.flip
    name = f"{folder or 'images'}_{recipe.preset}_x{'-'.join(map(str, recipe.scales))}"
    name += "_aug" * augmented + "_eval" * recipe.eval
    return f"{name}.part-{shard[0]}-of-{shard[1]}.h5" if shard else f"{name}.h5"


def _foresee(
    output: Path, layout: str, recipe: Recipe, jobs: list[Job], expected: plan.Estimate
) -> Info:
    skipped = [{"name": job.source.name, "cause": job.cause} for job in jobs if job.cause]
    return Info(
        path=str(output),
        layout=layout,
        kind="images" if recipe.eval else "patches",
        pairs=expected.pairs,
        lr_shape=expected.lr_shape,
        hr_shape=expected.hr_shape,
        size=expected.classic_size if layout == "classic" else expected.compact_size,
        content_id=None,
        recipe=recipe.to_dict(),
        dtype="float32" if layout == "classic" else recipe.dtype,
        sources=len(jobs) - len(skipped),
        skipped=skipped,
        too_small=expected.too_small,
    )


def _require_pairs(summary: Info, recipe: Recipe, part: Part | None) -> None:
    if summary.pairs or part:  # One shard of a sound build may be empty.
        return
    if summary.dropped:
        cause = f"--min-std {recipe.min_std:g} dropped all {summary.dropped:,} as flat. Lower it."
    elif summary.too_small:
        side = recipe.scales[0] if recipe.eval else recipe.patch_size * recipe.grid.ratio
        cause = (
            f"every usable image is too small ({few(summary.too_small)}). A pair needs {side}x"
            f"{side} pixels after cropping to the scale. Use larger images or lower --patch-size."
        )
    else:
        causes = bullets(f"{item['name']}: {item['cause']}" for item in summary.skipped)
        cause = f"all {count(len(summary.skipped), 'image')} had to be skipped.{causes}"
    raise SRDataError(f"No pairs to write: {cause}")
