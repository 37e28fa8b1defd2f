"""Scoring a network as it trains, just as ``evaluate`` will score its checkpoint."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple, TypeAlias

import torch

from srdata.base.messages import warn
from srdata.models.model import RunOptions
from srdata.models.runner import as_model
from srdata.pixels.levels import Units
from srdata.scoring.protocols import Protocol
from srdata.scoring.scorer import Scorer
from srdata.scoring.tables import RMSE, Evaluation, Row
from srdata.scoring.testset import GivenSet, SetRequest


class Scores(NamedTuple):
    """Means over the scales, under the names that ``Epoch`` has for them."""

    psnr: float | None = None
    bicubic_psnr: float | None = None
    images: int | None = None
    rmse: float | None = None
    bicubic_rmse: float | None = None


Score: TypeAlias = Callable[[torch.nn.Module], Scores]


def scoring(
    eval_set: GivenSet,
    request: SetRequest,
    arch: str,
    network: torch.nn.Module,
    units: Units | None,
) -> Score:
    """``units`` are those of the training data."""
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
