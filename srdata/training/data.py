"""What a run trains on, and how it is scored while it trains."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple, TypeAlias

import torch

from srdata.base.messages import count, few, warn
from srdata.base.validation import Paths, as_list, as_paths
from srdata.errors import OptionError, SRDataError, SRDataWarning
from srdata.formats.options import ReadOptions
from srdata.loading.datasets import H5PatchDataset, pairs_of, reader_of
from srdata.loading.pairs import mixed_ranges
from srdata.models.model import RunOptions
from srdata.models.runner import as_model
from srdata.pixels.levels import Units
from srdata.recipes.recipe import Recipe
from srdata.scoring.protocols import Protocol
from srdata.scoring.scorer import Scorer
from srdata.scoring.stored import has_clean_inputs
from srdata.scoring.tables import RMSE, Evaluation, Row
from srdata.scoring.testset import GivenSet, SetRequest, as_sets, open_set, set_names
from srdata.store import schema
from srdata.store.reader import Reader, ValueRange


def open_training_set(
    given: Paths | H5PatchDataset,
    seed: int,
    keys: Sequence[str] | None,
    value_range: ValueRange | None,
) -> H5PatchDataset:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* means different things", SRDataWarning)
        dataset = _opened(given, seed, keys, value_range)
    # A dataset only warns of mixed ranges. Here they are an error: a checkpoint records one range.
    if message := mixed_ranges(reader_of(dataset)):
        raise SRDataError(message)
    return dataset


def _opened(
    given: Paths | H5PatchDataset,
    seed: int,
    keys: Sequence[str] | None,
    value_range: ValueRange | None,
) -> H5PatchDataset:
    if isinstance(given, H5PatchDataset):
        if keys is not None or value_range is not None:
            raise OptionError("Give keys and value_range to the H5PatchDataset, and not to train.")
        return given
    items = as_list(given)
    if not all(isinstance(item, (str, os.PathLike)) for item in items):
        raise OptionError(
            "The training file must be a path or a list of paths, an H5PatchDataset, or a half "
            f"from its `split`, not {given!r}."
        )
    paths = as_paths(items, "The training file")
    return H5PatchDataset(paths, seed=seed, keys=keys, value_range=value_range)


def axes_of_volumes(reader: Reader) -> str | None:
    """Return the ``--axes`` of a file built from NIfTI volumes, to read test volumes with too."""
    recipe = recipe_of(reader)
    if recipe is None or recipe.reading.axes is None:
        return None
    if any(run.name.lower().endswith((".nii", ".nii.gz")) for run in reader.runs() or ()):
        return recipe.reading.axes
    return None


def recipe_of(reader: Reader) -> Recipe | None:
    """Return the recipe to record in a checkpoint.

    Joined files may have different recipes. The result is then the first file's, with only the
    reading options that all of them share, or None if those say nothing about the values.
    """
    recipes = [member.recipe for member in reader.members() if member.recipe]
    if reader.recipe or len(recipes) < len(reader.members()):
        return reader.recipe
    readings = [each.reading.recorded() for each in recipes]
    shared = {k: v for k, v in readings[0].items() if all(each[k] == v for each in readings)}
    shared["all_frames"] = any(each["all_frames"] for each in readings)
    recipe = replace(recipes[0], reading=ReadOptions(**shared))
    return recipe if recipe.reading.measuring or recipe.reading.white_level else None


def as_eval_set(eval_file: object) -> "GivenSet | None":
    if eval_file is None:
        return None
    first, *others = as_sets(eval_file, "--eval-file")
    if others:
        raise OptionError("One score chooses best.pt, so --eval-file takes one path or dataset.")
    return first


def hold_out(dataset: H5PatchDataset, fraction: float) -> tuple[H5PatchDataset, H5PatchDataset]:
    """Return the part to train on, and the part to score.

    The split ignores the run's seed, so that runs with different seeds are scored on the same
    images.
    """
    if not 1e-9 <= fraction <= 1 - 1e-9:
        raise OptionError(f"--holdout must lie between 0 and 1, as in 0.1, not {fraction:g}.")
    for member in reader_of(dataset).members():
        if member.planes is None:
            raise member.needs_planes("--holdout")
    return dataset.split(round(1 - fraction, 12))


def data_id(dataset: H5PatchDataset, seed: int) -> str:
    """Return an ID of the pairs that ``dataset`` serves, which must match for a run to resume.

    A transform cannot be hashed, so a change in it goes unnoticed.
    """
    pairs = pairs_of(dataset)
    reader, request = pairs.reader, pairs.handle.request
    changes = {
        "sources": pairs.stretches is not None and sorted(pairs.sources()),
        "patch_size": request.patch_size,
        "stride": request.stride,
        "flips": pairs.flips,
        "random_crop": pairs.random_crop != reader.built_to_crop(),
        "seed": pairs.random and pairs.seed != seed and [pairs.seed],
    }
    if not any(changes.values()):  # The same pairs as when train is given the file's path.
        return reader.content_id()
    return schema.sha256([schema.encode([reader.content_id(), changes])])[:32]


def warn_of_clean_inputs(dataset: H5PatchDataset, eval_set: GivenSet) -> None:
    if reader_of(dataset).live and _is_clean(eval_set):
        warn(
            f"Training inputs are degraded, but those of {_label(eval_set)} are clean, so best.pt "
            "is chosen for another task. Build an eval file with `srdata prepare --eval --degrade`."
        )


def _is_clean(eval_set: GivenSet) -> bool:
    if isinstance(eval_set, str):
        return has_clean_inputs(eval_set)
    recipes = [member.recipe for member in reader_of(eval_set).members()]
    return all(recipe and not (recipe.degraded or recipe.paired) for recipe in recipes)


def warn_of_shared_sources(
    dataset: H5PatchDataset, eval_set: GivenSet, request: SetRequest
) -> None:
    """Warn of test images whose files have the same bytes as a training image's.

    Equal names prove nothing. ``audit`` finds the copies that were resized or saved again.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SRDataWarning)  # The scorer gave these already.
        sets = open_set(eval_set, request)
    tested = dict.fromkeys((entry.name, entry.sha256()) for each in sets for entry in each.entries)
    trained = pairs_of(dataset).sources()
    if shared := [name for name, digest in tested if digest in trained]:
        warn(
            f"Training uses {len(shared):,} of the {count(len(tested), 'image')} in "
            f"{_label(eval_set)}, so the score is inflated: {few(shared)}. "
            "Score on other images, or use --holdout in place of --eval-file."
        )


def _label(eval_set: GivenSet) -> str:
    return eval_set if isinstance(eval_set, str) else set_names([eval_set])[0]


class Scores(NamedTuple):
    """Means over the scales, under the names that ``Epoch`` has for them."""

    psnr: float | None = None
    bicubic_psnr: float | None = None
    images: int | None = None
    rmse: float | None = None
    bicubic_rmse: float | None = None


Validator: TypeAlias = Callable[[torch.nn.Module], Scores]


def make_validator(
    eval_set: GivenSet,
    request: SetRequest,
    arch: str,
    network: torch.nn.Module,
    units: Units | None,
) -> Validator:
    """Return a function that scores a network as ``evaluate`` will score its checkpoint.

    ``units`` are those of the training data.
    """
    scorer = Scorer([eval_set], request, Protocol(chosen=True))
    scorer.require_inputs()

    def evaluate(model: torch.nn.Module) -> Evaluation:
        at_each = (as_model(model, arch, scale, RunOptions()) for scale in scorer.scales)
        return scorer.score({each.scale: [replace(each, units=units)] for each in at_each})

    def score(model: torch.nn.Module) -> Scores:
        rows = evaluate(model)
        ours = [row for row in rows if row.method == arch]
        baseline = [row for row in rows if row.method != arch]
        return Scores(
            fmean(row.psnr for row in ours),
            fmean(row.psnr for row in baseline),
            max(row.images for row in rows),
            _mean_error(ours),
            _mean_error(baseline),
        )

    for note in evaluate(network).notes:  # A set that does not fit fails now, not after an epoch.
        warn(note)
    return score


def _mean_error(rows: Sequence[Row]) -> float | None:
    known = all(RMSE in row.metrics for row in rows)
    return fmean(row.metrics[RMSE] for row in rows) if known else None
