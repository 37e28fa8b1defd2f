"""The state of a training run: its steps, its checkpoints and its log."""

import copy
import csv
import io
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeAlias, get_type_hints

import torch
import torch.distributed as dist

from srdata.errors import SRDataError
from srdata.loading.loader import PatchLoader
from srdata.models.checkpoint import read_weights
from srdata.models.integrity import require_form
from srdata.scoring.scorer import baseline_name
from srdata.training.folder import RunFolder

_WARM_UP_STEPS = 200
_DECAY_STEPS = 20_000
_AVERAGE_EVERY = 8

#: Gives a network's PSNR on the eval file, the baseline's, and the number of images.
Score: TypeAlias = Callable[[torch.nn.Module], tuple[float, float, int]]


@dataclass(frozen=True)
class Epoch:
    """A row of log.csv. ``epoch`` has a fraction if time ran out; ``loss`` is its mean MSE.

    ``bicubic_psnr`` is the score of ``baseline``, which at scale 1 is "input".
    """

    epoch: float
    steps: int
    seconds: float
    loss: float
    psnr: float | None
    bicubic_psnr: float | None
    images: int | None = field(default=None, compare=False)  #: Scored just now. It is not logged.
    baseline: str = field(default="bicubic", compare=False)


_LOGGED = [column.name for column in fields(Epoch) if column.compare]


def _logged(row: Epoch) -> dict[str, Any]:
    return {name: getattr(row, name) for name in _LOGGED}


def cropped_to(output: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    top, left = ((output.shape[axis] - shape[axis]) // 2 for axis in (-2, -1))
    return output[..., top : top + shape[-2], left : left + shape[-1]]


class Trainer:
    """Adam on the mean squared error, with a running average of the weights as the result.

    Neither the learning rate nor the average depends on when the run will stop. So a run can be
    stopped or extended anywhere, and still equals one that went straight through.
    """

    def __init__(
        self,
        network: torch.nn.Module,
        loader: PatchLoader,
        folder: RunFolder,
        facts: dict[str, Any],
        settings: dict[str, Any],
    ) -> None:
        self._network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._average = copy.deepcopy(self._network).requires_grad_(False)
        self._loader, self._facts, self._settings = loader, facts, settings
        self._optimizer = torch.optim.Adam(network.parameters(), eps=1e-10, fused=True)
        shared = dist.is_available() and dist.is_initialized()
        self._forward = torch.nn.parallel.DistributedDataParallel(network) if shared else network
        self.leads = not shared or dist.get_rank() == 0
        self._folder = folder
        self._baseline = " and ".join(dict.fromkeys(map(baseline_name, facts["scales"])))
        self.steps = 0
        self.log: list[Epoch] = []
        self._losses = torch.zeros((), device=next(network.parameters()).device)
        self._seconds = self._began = 0.0

    def begin(self) -> None:
        """Start the clock, and write what an interruption after last.pt left unwritten."""
        self._began = time.monotonic() - self._seconds
        if self.leads and not self._folder.holds_other_run:
            self._save_best_and_log()

    def step(self, lr: torch.Tensor, hr: torch.Tensor) -> None:
        self.steps += 1
        schedule = min(1, self.steps / _WARM_UP_STEPS) / math.sqrt(1 + self.steps / _DECAY_STEPS)
        self._optimizer.param_groups[0]["lr"] = self._settings["learning_rate"] * schedule
        loss = torch.nn.functional.mse_loss(cropped_to(self._forward(lr), hr.shape), hr)
        self._optimizer.zero_grad()
        torch.autograd.backward(loss)
        self._optimizer.step()
        self._losses += loss.detach()
        if self.steps % _AVERAGE_EVERY == 0 or self.steps < 20 * _AVERAGE_EVERY:
            weight = min(1.0, 20 * _AVERAGE_EVERY / self.steps)  # About the last 5% of all steps.
            with torch.no_grad():
                pairs = zip(self._average.parameters(), self._network.parameters(), strict=True)
                for average, current in pairs:
                    average.lerp_(current, weight)

    def close_epoch(self, score: Score | None) -> Epoch:
        loss = self._losses.item() / (self.steps - (self.log[-1].steps if self.log else 0))
        self._require_finite()
        psnr, bicubic, images = score(self._average) if score and self.leads else (None, None, None)
        seconds = round(time.monotonic() - self._began, 1)
        row = Epoch(
            round(self.steps / len(self._loader), 3),
            self.steps,
            seconds,
            loss,
            psnr,
            bicubic,
            images,
            self._baseline,
        )
        self.log.append(row)
        self._losses.zero_()
        self.save()
        return row

    def _require_finite(self) -> None:
        if not torch.isfinite(self._losses):
            raise SRDataError(
                f"Training diverged by step {self.steps}: the loss is not finite. "
                "Start again with a lower --learning-rate."
            )

    def _result(self) -> dict[str, Any]:
        weights = {k: v.cpu().contiguous() for k, v in self._average.state_dict().items()}
        return {**self._facts, "state_dict": weights}

    def save(self) -> None:
        if not self.leads:
            return
        self._require_finite()
        training = {
            "settings": self._settings,
            "weights": self._network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
            "loader": self._loader.state_dict(),
            "steps": self.steps,
            "losses": self._losses.item(),
            "seconds": time.monotonic() - self._began,
            "log": [_logged(row) for row in self.log],
        }
        self._folder.save_last({**self._result(), "training": training})
        self._save_best_and_log()

    def resume(self) -> None:
        saved = read_weights(self._folder.last)
        if "training" not in saved.fields:
            raise SRDataError(f"{saved.path} holds weights alone, so a run cannot resume from it.")
        settings = dict.fromkeys(self._settings, str | int | float)
        require_form(saved.path, saved.fields, {"training": {"settings": settings}})
        training = saved.fields["training"]
        then = {"arch": saved.fields["arch"], **training["settings"]}
        for name, value in {"arch": self._facts["arch"], **self._settings}.items():
            if then[name] != value:
                raise SRDataError(
                    f"Cannot resume {saved.path}: its {name} was {then[name]}, and is now {value}. "
                    "Give the same file and options, or choose another --output-dir."
                )
        require_form(saved.path, saved.fields, {"training": self._saved_form()})
        self._loader.load_state_dict(training["loader"])
        saved.load_into(self._average)
        weights = {name: training["weights"][name] for name in self._network.state_dict()}
        self._network.load_state_dict(weights)
        # Adam's options are the same in every run, and the rate is set at each step.
        adam = self._optimizer.state_dict() | {"state": training["optimizer"]["state"]}
        self._optimizer.load_state_dict(adam)
        self._losses.fill_(training["losses"])
        self.steps, self._seconds = training["steps"], training["seconds"]
        self.log = [
            Epoch(**{name: row[name] for name in _LOGGED}, baseline=self._baseline)
            for row in training["log"]
        ]

    def _saved_form(self) -> dict[str, Any]:
        moments = {
            place: {"step": torch.zeros(()), "exp_avg": weight, "exp_avg_sq": weight}
            for place, weight in enumerate(self._network.parameters())
        }
        return {
            "weights": self._network.state_dict(),
            "optimizer": {"state": moments},
            "loader": {"epoch": int, "batches": int, "seed": int},
            "steps": int,
            "losses": int | float,
            "seconds": int | float,
            "log": [{name: get_type_hints(Epoch)[name] | int for name in _LOGGED}],
        }

    def _save_best_and_log(self) -> None:
        scored = [row for row in self.log if row.psnr is not None]
        if scored and max(scored, key=attrgetter("psnr")).steps == self.steps:
            self._folder.save_best(self._result())
        text = io.StringIO()
        columns = _LOGGED if self._baseline == "bicubic" else [*_LOGGED, "baseline"]
        csv.writer(text).writerows([columns, *map(attrgetter(*columns), self.log)])
        self._folder.save_log(text.getvalue())
