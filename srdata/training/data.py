"""What a run trains on, and how it is scored while it trains."""

import os
import warnings
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import torch

from srdata.base.messages import count, few, warn
from srdata.base.validation import Paths, as_list, as_paths
from srdata.errors import OptionError, SRDataError, SRDataWarning
from srdata.loading.datasets import H5PatchDataset, pairs_of, reader_of
from srdata.loading.pairs import mixed_ranges
from srdata.models.model import RunOptions
from srdata.models.networks import Network
from srdata.models.runner import as_model
from srdata.recipes.recipe import Recipe
from srdata.scoring.protocols import Protocol
from srdata.scoring.scorer import Scorer
from srdata.scoring.stored import foreign_lr_is_degraded, given_lr_is_bicubic, is_prepared
from srdata.scoring.tables import RMSE, Evaluation, Row
from srdata.scoring.testset import GivenSet, SetRequest, TestSet, as_sets, set_names
from srdata.store import schema
from srdata.store.open import open_reader
from srdata.store.reader import Reader, ValueRange

_GIVEN = "given"
_SAME_BASELINE = 5e-4  # In dB. Another machine's OpenCV may change a chain's last bits.


def open_training_set(
    given: Paths | H5PatchDataset,
    seed: int,
    keys: Sequence[str] | None,
    value_range: ValueRange | None,
    cutting: dict[str, Any],
    augments: bool,
    scale: float | None,
) -> H5PatchDataset:
    """``cutting`` holds options of the dataset, or None for each that the user left open.

    If it ``augments``, those are as the file's paper has them. ``scale`` chooses one of several.
    """
    options: dict[str, Any] = {"keys": keys, "value_range": value_range, **cutting}
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(given, H5PatchDataset):
        if given_here := few([f"{name}={value!r}" for name, value in options.items()]):
            raise OptionError(f"Give {given_here} to the H5PatchDataset, and not to train.")
        if (recipe := reader_of(given).recipe) and recipe.points:
            raise OptionError("train takes whole labels, so give scales in place of scale_range.")
        dataset = given
    else:
        paths = _paths_of(given)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* means different things", SRDataWarning)
            recipes = (
                open_reader(path, keys, value_range, among_others=True).recipe for path in paths
            )
            if scale is not None and any(recipe and len(recipe.scales) > 1 for recipe in recipes):
                options["scales"] = scale
            dataset = H5PatchDataset(paths, seed=seed, **options)
            members = reader_of(dataset).members()
            if augments and all(m.planes and m.planes.recipe.wants_augmenting for m in members):
                options = {"random_crop": True, "flips": True} | options
                dataset = H5PatchDataset(paths, seed=seed, **options)
    # A dataset only warns of mixed ranges. Here they are an error: a checkpoint records one range.
    if message := mixed_ranges(reader_of(dataset)):
        raise SRDataError(message)
    return dataset


def _paths_of(given: Paths) -> list[str]:
    items = as_list(given)
    if not all(isinstance(item, (str, os.PathLike)) for item in items):
        raise OptionError(
            "The training file must be a path or a list of paths, an H5PatchDataset, or a half "
            f"from its `split`, not {given!r}."
        )
    return as_paths(items, "The training file")


def axes_of_volumes(reader: Reader) -> str | None:
    """Return the ``--axes`` of a file built from NIfTI volumes, to read test volumes with too."""
    recipe = reader.recipe
    if recipe is None or recipe.reading.axes is None:
        return None
    if any(run.name.lower().endswith((".nii", ".nii.gz")) for run in reader.runs() or ()):
        return recipe.reading.axes
    return None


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
        "patch_size": None,
        "stride": None,
        **request.changes,
        "flips": pairs.flips,
        "random_crop": pairs.random_crop != reader.built_to_crop(),
        "seed": pairs.random and pairs.seed != seed and [pairs.seed],
    }
    if not (request.changes or any(changes.values())):
        return reader.content_id()  # The same pairs as when train is given the file's path.
    return schema.sha256([schema.encode([reader.content_id(), changes])])[:32]


def damage_of(reader: Reader, scale: float) -> Recipe | str | None:
    """Return the recipe that degrades test images as the training images were, or why none can.

    None stands for plain bicubic.
    """
    kinds = {_damage(member): member.recipe for member in reader.members()}
    if any(not m.recipe and foreign_lr_is_degraded(m, scale) for m in reader.members()):
        kinds[_GIVEN] = None
    if list(kinds) == [None]:
        return None
    if len(kinds) == 1 and _GIVEN not in kinds:
        return next(iter(kinds.values()))
    cause = "were given, and are not bicubic" if _GIVEN in kinds else "are degraded in several ways"
    return (
        f"The inputs of {reader.path} {cause}, so srdata cannot make their like from a folder, and "
        "best.pt would be chosen for another task. Use --holdout 0.1, or give --eval-file a list "
        "of pairs or a file from `srdata prepare --eval` with such inputs."
    )


def _damage(reader: Reader) -> object:
    recipe = reader.recipe
    if recipe and recipe.paired and (recipe.degraded or not given_lr_is_bicubic(reader, recipe)):
        return _GIVEN
    if recipe and recipe.degraded:
        return recipe.blur, recipe.noise, recipe.jpeg, recipe.chain, recipe.denoising
    return None


def warn_of_clean_inputs(eval_set: GivenSet) -> None:
    """A file or a dataset has its own inputs, which are used even if training's are degraded."""
    if isinstance(eval_set, str) and not is_prepared(eval_set):
        return
    reader = open_reader(eval_set) if isinstance(eval_set, str) else reader_of(eval_set)
    if all(member.recipe and _damage(member) is None for member in reader.members()):
        warn(
            f"Training inputs are degraded, but those of {_label(eval_set)} are clean, so best.pt "
            "is chosen for another task. Give the folder of test images, or use --holdout."
        )


def warn_of_shared_sources(
    dataset: H5PatchDataset, eval_set: GivenSet, sets: list[TestSet]
) -> None:
    """Warn of test images whose files have the same bytes as a training image's.

    Equal names prove nothing. ``audit`` finds the copies that were resized or saved again.
    """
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
    on_clips: bool = False


class Validator:
    """Scores a network as ``evaluate`` will score its checkpoint.

    ``recipe`` is that of the training data.
    """

    def __init__(
        self,
        eval_set: GivenSet,
        request: SetRequest,
        network: Network,
        recipe: Recipe | None,
        options: RunOptions,
    ) -> None:
        self._label, self._arch, self._recipe = _label(eval_set), network.arch, recipe
        self._options = options
        self._scorer = Scorer([eval_set], request, Protocol())
        self.sets = self._scorer.sets
        self._scorer.require_inputs()
        first = self._evaluate(network)  # A set that does not fit fails now, not after an epoch.
        self._baseline = self._scores(first).bicubic_psnr
        for note in first.notes:
            warn(note)

    def __call__(self, network: torch.nn.Module) -> Scores:
        return self._scores(self._evaluate(network))

    def go_on_from(self, logged: float, network: torch.nn.Module, path: str) -> None:
        """Refuse to add to a log whose baseline, ``logged``, shows another set or other inputs.

        A run that was scored by the ``srcnn`` protocol goes on with it.
        """
        now = self._baseline
        assert now is not None
        if abs(now - logged) > _SAME_BASELINE:
            self._scorer.protocol = Protocol("srcnn")
            if abs((self(network).bicubic_psnr or 0) - logged) > _SAME_BASELINE:
                raise SRDataError(
                    f"Cannot resume {path}: it was scored on other pairs than those of "
                    f"{self._label}, so their PSNRs cannot choose one best.pt. The baseline was "
                    f"{logged:.3f} dB, and is now {now:.3f}. Give the same --eval-file, or choose "
                    "another --output-dir. If the run scored a folder without degrading it, give a "
                    "clean file from `srdata prepare --eval`."
                )

    def _evaluate(self, network: torch.nn.Module) -> Evaluation:
        models = (as_model(network, self._arch, s, self._options) for s in self._scorer.scales)
        return self._scorer.score({m.scale: [m.trained_on(self._recipe)] for m in models})

    def _scores(self, rows: Evaluation) -> Scores:
        ours = [row for row in rows if row.method == self._arch]
        baseline = [row for row in rows if row.method != self._arch]
        return Scores(
            fmean(row.psnr for row in ours),
            fmean(row.psnr for row in baseline),
            max(row.images for row in rows),
            _mean_error(ours),
            _mean_error(baseline),
            self._scorer.protocol.clips,
        )


def _mean_error(rows: Sequence[Row]) -> float | None:
    known = all(RMSE in row.metrics for row in rows)
    return fmean(row.metrics[RMSE] for row in rows) if known else None
