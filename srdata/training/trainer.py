"""The state of a training run: its steps, its checkpoints and its log."""

import time
from operator import attrgetter
from typing import Any, get_type_hints

import torch
import torch.distributed as dist

from srdata.errors import SRDataError
from srdata.loading.loader import PatchLoader
from srdata.models.checkpoint import read_weights, require_form
from srdata.scoring.tables import baseline_name
from srdata.training.cuda_graph import Graph, Groups
from srdata.training.distributed import has_ranks
from srdata.training.learner import Learner
from srdata.training.log import IN_UNITS, LOGGED, Epoch, as_csv
from srdata.training.plot import Curve, draw
from srdata.training.runs import RunFolder
from srdata.training.validation import Score, Scores


def _logged(row: Epoch) -> dict[str, Any]:
    return {name: getattr(row, name) for name in LOGGED + IN_UNITS * (row.rmse is not None)}


class Trainer:
    """Counts the steps that a ``Learner`` takes, and saves, logs and resumes them."""

    def __init__(
        self,
        network: torch.nn.Module,
        loader: PatchLoader,
        folder: RunFolder,
        facts: dict[str, Any],
        settings: dict[str, Any],
        graph: Graph | None,
    ) -> None:
        self._learner = Learner(network, settings["learning_rate"])
        self._groups = Groups(self._learner, graph, loader.batch_size) if graph else None
        self._loader, self._facts, self._settings = loader, facts, settings
        self.leads = not has_ranks() or dist.get_rank() == 0
        self._folder = folder
        self._baseline = " and ".join(dict.fromkeys(map(baseline_name, facts["scales"])))
        self.steps = 0
        self.log: list[Epoch] = []
        self._seconds = self._began = 0.0

    def begin(self) -> None:
        """Start the clock, and write what an interruption after last.pt left unwritten."""
        self._began = time.monotonic() - self._seconds
        if self.leads and not self._folder.holds_other_run:
            self._save_best_and_log()

    def step(self, lr: torch.Tensor, hr: torch.Tensor) -> None:
        self.steps += 1
        (self._groups or self._learner).take(self.steps, lr, hr)

    def _catch_up(self) -> None:
        """Bring the weights level with the count of steps, and so with the loader's place."""
        if self._groups:
            self._groups.flush()

    @property
    def unlogged_steps(self) -> int:
        return self.steps - (self.log[-1].steps if self.log else 0)

    def close_row(self, score: Score | None) -> Epoch:
        self._catch_up()
        loss, average = self._learner.losses.item() / self.unlogged_steps, self._learner.average
        self._require_finite()
        scores = score(average) if score and self.leads else Scores()
        seconds = round(time.monotonic() - self._began, 1)
        epoch = round(self.steps / len(self._loader), 3)
        row = Epoch(epoch, self.steps, seconds, loss, baseline=self._baseline, **scores._asdict())
        self.log.append(row)
        self._learner.losses.zero_()
        self.save()
        return row

    def _require_finite(self) -> None:
        if not torch.isfinite(self._learner.losses):
            raise SRDataError(
                f"Training diverged by step {self.steps}: the loss is not finite. "
                "Start again with a lower --learning-rate."
            )

    def _result(self) -> dict[str, Any]:
        average = self._learner.average.state_dict()
        weights = {name: weight.cpu().contiguous() for name, weight in average.items()}
        return {**self._facts, "state_dict": weights}

    def save(self) -> None:
        self._catch_up()
        if not self.leads:
            return
        self._require_finite()
        training = {
            "settings": self._settings,
            "weights": self._learner.network.state_dict(),
            "optimizer": self._learner.optimizer.state_dict(),
            "loader": self._loader.state_dict(),
            "steps": self.steps,
            "losses": self._learner.losses.item(),
            "seconds": time.monotonic() - self._began,
            "log": [_logged(row) for row in self.log],
        }
        self._folder.save_last({**self._result(), "training": training})
        self._save_best_and_log()

    def draw(self) -> None:
        if self.leads and self.log:
            self._folder.save_curve(lambda: draw([Curve(self._facts["arch"], self.log)]))

    def resume(self) -> None:
        saved = read_weights(self._folder.last)
        if "training" not in saved.fields:
            raise SRDataError(f"{saved.path} holds weights alone, so a run cannot resume from it.")
        require_form(saved.path, saved.fields, {"training": {"settings": dict}})
        training = saved.fields["training"]
        training["settings"].setdefault("holdout", 0)  # Earlier releases had none.
        settings = dict.fromkeys(self._settings, str | int | float)
        require_form(saved.path, saved.fields, {"training": {"settings": settings}})
        then = {"arch": saved.fields["arch"], **training["settings"]}
        for name, value in {"arch": self._facts["arch"], **self._settings}.items():
            if then[name] != value:
                raise SRDataError(
                    f"Cannot resume {saved.path}: its {name} was {then[name]}, and is now {value}. "
                    "Give the same file and options, or choose another --output-dir."
                )
        require_form(saved.path, saved.fields, {"training": self._saved_form()})
        self._loader.load_state_dict(training["loader"])
        saved.load_into(self._learner.average)
        weights = {name: training["weights"][name] for name in self._learner.network.state_dict()}
        self._learner.network.load_state_dict(weights)
        # Adam's options are the same in every run, and the rate is set at each step.
        adam = self._learner.optimizer.state_dict() | {"state": training["optimizer"]["state"]}
        self._learner.optimizer.load_state_dict(adam)
        self._learner.losses.fill_(training["losses"])
        self.steps, self._seconds = training["steps"], training["seconds"]
        self.log = [
            Epoch(**{name: row.get(name) for name in LOGGED + IN_UNITS}, baseline=self._baseline)
            for row in training["log"]
        ]

    def _saved_form(self) -> dict[str, Any]:
        moments = {
            place: {"step": torch.zeros(()), "exp_avg": weight, "exp_avg_sq": weight}
            for place, weight in enumerate(self._learner.network.parameters())
        }
        return {
            "weights": self._learner.network.state_dict(),
            "optimizer": {"state": moments},
            "loader": {"epoch": int, "batches": int, "seed": int},
            "steps": int,
            "losses": int | float,
            "seconds": int | float,
            "log": [{name: get_type_hints(Epoch)[name] | int for name in LOGGED}],
        }

    def _save_best_and_log(self) -> None:
        scored = [row for row in self.log if row.psnr is not None]
        if scored and max(scored, key=attrgetter("psnr")).steps == self.steps:
            self._folder.save_best(self._result())
        self._folder.save_log(as_csv(self.log, self._baseline))
