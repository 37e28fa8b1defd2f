"""The steps of a training run, and the state that it saves, logs and resumes."""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from operator import attrgetter
from typing import Any, get_type_hints

import numpy as np
import torch
import torch.distributed as dist

from srdata.base.messages import warn
from srdata.base.randomness import Draws, random_bits
from srdata.errors import SRDataError
from srdata.loading.loader import PatchLoader
from srdata.models.checkpoint import read_weights, require_schema
from srdata.models.networks import Network
from srdata.scoring.tables import baseline_name
from srdata.training.cuda_graph import CudaGraph
from srdata.training.data import Scores, Validator
from srdata.training.distributed import is_distributed
from srdata.training.losses import Loss
from srdata.training.plot import Curve, draw
from srdata.training.runs import LOG_COLUMNS, RMSE_COLUMNS, Epoch, RunFolder, as_csv

_WARM_UP_STEPS = 200
_DECAY_STEPS = 20_000
AVERAGE_EVERY = 8
#: Up to this step there is too little to average, so the average is a copy of the latest weights.
COPIED_STEPS = 20 * AVERAGE_EVERY


def cropped_to(output: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Return the centre of ``output`` with the height and width of a label of ``shape``."""
    top, left = ((output.shape[axis] - shape[axis]) // 2 for axis in (-2, -1))
    return output[..., top : top + shape[-2], left : left + shape[-1]]


class AveragedAdam:
    """Adam on a loss, with a running average of the weights as the result.

    Neither the learning rate nor the average depends on when the run will stop. So a run can be
    stopped or extended anywhere, and still equals one that went straight through.

    Steps are numbered from 1. A step reads nothing back from the device, so it never waits for it.
    """

    def __init__(
        self, network: Network, learning_rate: float, loss: Loss, amp: bool, seed: int
    ) -> None:
        self._device, self._is_ours = next(network.parameters()).device, network.bare is network
        # This layout is quicker, but it breaks some people's views of tensors. On MPS, torch has
        # had wrong gradients and Adam steps with it.
        if self._is_ours and self._device.type != "mps":
            network = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload, unused-ignore]
        self.network = network.train()
        with torch.no_grad():
            self.average = copy.deepcopy(self.network).requires_grad_(False)
        self._weights: list[torch.Tensor] = list(network.parameters())
        self._averaged: list[torch.Tensor] = list(self.average.parameters())
        self.optimizer = torch.optim.Adam(self._weights, eps=1e-10, fused=True)
        self._half = _half_type(network, self._device) if amp else None
        self.scaler = torch.GradScaler(self._device.type, enabled=self._half == torch.float16)
        #: The sum of the losses since the last row of the log.
        self.losses = torch.zeros((), device=self._device)
        self._learning_rate, self._loss, self._seed = learning_rate, loss, seed
        self._forward: torch.nn.Module = network
        if is_distributed():
            self._forward = torch.nn.parallel.DistributedDataParallel(
                network, find_unused_parameters=not self._is_ours
            )

    def close(self) -> None:
        """Let go of the process group, even if a traceback keeps this object."""
        self._forward = self.network

    def rate_at(self, step: int) -> float:
        """Return the learning rate: a linear warm-up, and then an inverse square root."""
        schedule = min(1, step / _WARM_UP_STEPS) / math.sqrt(1 + step / _DECAY_STEPS)
        return self._learning_rate * schedule

    def average_weight_at(self, step: int) -> float:
        """Return the newest weights' share in an average over about the last 5% of all steps."""
        return min(1.0, COPIED_STEPS / step)

    def step(
        self, step: int, lr: torch.Tensor, hr: torch.Tensor, scale: float | None = None
    ) -> None:
        """``scale`` is the batch's, for a network that is trained on several."""
        with nullcontext() if self._is_ours else self._seeded(step):
            self.gradient_step(lr, hr, self.rate_at(step), scale)
        if step % AVERAGE_EVERY == 0 or step < COPIED_STEPS:
            self.update_average(self.average_weight_at(step))

    @contextmanager
    def _seeded(self, step: int) -> Iterator[None]:
        """Let the seed, the step and the rank decide a network's dropout, so that a run resumes."""
        on_cuda, rank = self._device.type == "cuda", dist.get_rank() if is_distributed() else 0
        seed = int(random_bits(self._seed, Draws(step), np.array([rank]))[0]) % 2**63
        with torch.random.fork_rng(devices=[self._device] if on_cuda else []):
            torch.default_generator.manual_seed(seed)
            if on_cuda:
                torch.cuda.default_generators[self._device.index].manual_seed(seed)
            yield

    def gradient_step(
        self,
        lr: torch.Tensor,
        hr: torch.Tensor,
        rate: float | torch.Tensor,
        scale: float | None = None,
    ) -> None:
        self.optimizer.param_groups[0]["lr"] = rate
        with torch.autocast(self._device.type, self._half) if self._half else nullcontext():
            output = self._forward(lr) if scale is None else self._forward(lr, scale)
        loss = self._loss(cropped_to(output, hr.shape).to(hr.dtype), hr)
        self.optimizer.zero_grad()
        torch.autograd.backward(self.scaler.scale(loss))
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.losses += loss.detach()

    @torch.no_grad()
    def update_average(self, weight: float | torch.Tensor) -> None:
        """Move the average towards the network's parameters, by ``weight`` of the way."""
        # The EMA helpers of torch.optim.swa_utils take their decay as a Python number, which a
        # CUDA graph would freeze. lerp_ takes a tensor too.
        for averaged, parameter in zip(self._averaged, self._weights, strict=True):
            averaged.lerp_(parameter, weight)
        for kept, buffer in zip(self.average.buffers(), self.network.buffers(), strict=True):
            if kept.shape == buffer.shape:  # Some networks keep a mask for the last size they saw.
                kept.copy_(buffer)


def _half_type(network: Network, device: torch.device) -> torch.dtype:
    """float16 is the finer, but a CPU is slow in it, and some networks overflow it."""
    if network.needs.half is None:
        raise SRDataError(f"{network.arch} is not known to work in 16 bits. Leave out --amp.")
    return torch.bfloat16 if device.type == "cpu" else getattr(torch, network.needs.half)


class GraphedSteps:
    """Runs ``AVERAGE_EVERY`` steps and the averaging after them as one CUDA graph.

    Batches wait here until they fill such a group. Steps that fit no group run one by one: the
    first steps of a run, a short batch, and the steps on either side of a ``flush``. The steps and
    their order are those of a run without a graph.
    """

    def __init__(self, adam: AveragedAdam, graph: CudaGraph, batch_size: int) -> None:
        self._adam, self._graph, self._batch_size = adam, graph, batch_size
        self._waiting: list[tuple[int, torch.Tensor, torch.Tensor]] = []
        # The graph reads these by their addresses, so each is allocated once and then refilled.
        self._lr, self._hr = adam.losses.new_empty(0), adam.losses.new_empty(0)
        self._schedule = adam.losses.new_empty(AVERAGE_EVERY + 1)

    def step(self, step: int, lr: torch.Tensor, hr: torch.Tensor) -> None:
        continues_group = (step - 1) % AVERAGE_EVERY == len(self._waiting)
        self._waiting.append((step, lr, hr))
        if not continues_group or step <= COPIED_STEPS or len(lr) != self._batch_size:
            self.flush()
        elif len(self._waiting) == AVERAGE_EVERY:
            self._fill_inputs()
            self._graph.run(self._step_group, self._adam.optimizer)
            self._waiting.clear()

    def flush(self) -> None:
        """Run the waiting steps, so that the weights have seen every batch that was served."""
        for waiting in self._waiting:
            self._adam.step(*waiting)
        self._waiting.clear()

    def _fill_inputs(self) -> None:
        steps, lr, hr = zip(*self._waiting, strict=True)
        torch.stack(lr, out=self._lr)  # This sizes an empty tensor, and fills any other in place.
        torch.stack(hr, out=self._hr)
        schedule = [*map(self._adam.rate_at, steps), self._adam.average_weight_at(steps[-1])]
        # CUDA copies unpinned memory to a buffer before it returns, so the source may be freed.
        self._schedule.copy_(torch.tensor(schedule), non_blocking=True)

    def _step_group(self) -> None:
        *rates, weight = self._schedule.unbind()
        for lr, hr, rate in zip(self._lr.unbind(), self._hr.unbind(), rates, strict=True):
            self._adam.gradient_step(lr, hr, rate)
        self._adam.update_average(weight)


def _saved_row(row: Epoch) -> dict[str, Any]:
    """Return a row of the log as last.pt holds it."""
    columns = LOG_COLUMNS if row.rmse is None else LOG_COLUMNS + RMSE_COLUMNS
    return {name: getattr(row, name) for name in columns}


class Trainer:
    """Counts the steps of a run, and saves, logs and resumes it.

    ``metadata`` describes the network in each checkpoint. ``settings`` are the options that must be
    the same for the run to resume.
    """

    def __init__(
        self,
        adam: AveragedAdam,
        loader: PatchLoader,
        folder: RunFolder,
        metadata: dict[str, Any],
        settings: dict[str, Any],
        graph: CudaGraph | None,
    ) -> None:
        self._adam = adam
        self._graphed = GraphedSteps(self._adam, graph, loader.batch_size) if graph else None
        self._loader, self._metadata, self._settings = loader, metadata, settings
        self.is_main_rank = not is_distributed() or dist.get_rank() == 0
        self._folder = folder
        self._baseline = " and ".join(dict.fromkeys(map(baseline_name, metadata["scales"])))
        self.steps = 0
        self.log: list[Epoch] = []
        self._seconds = self._began = 0.0

    def begin(self) -> None:
        """Start the clock. Write best.pt and log.csv, in case the last run stopped before them."""
        self._began = time.monotonic() - self._seconds
        if self.is_main_rank and not self._folder.holds_other_run:
            self._save_best_and_log()

    def step(self, lr: torch.Tensor, hr: torch.Tensor, scale: float | None) -> None:
        self.steps += 1
        try:
            if self._graphed:
                self._graphed.step(self.steps, lr, hr)
            else:
                self._adam.step(self.steps, lr, hr, scale)
        except (TypeError, ValueError, AttributeError) as error:
            raise SRDataError(
                f"{self._metadata['arch']} or its loss fails at step {self.steps}, on inputs of "
                f"{tuple(lr.shape)} ({type(error).__name__}: {error}). Check their code."
            ) from error

    def _flush_steps(self) -> None:
        """Run any steps that wait for a CUDA graph, so that the weights are up to date."""
        if self._graphed:
            self._graphed.flush()

    @property
    def unlogged_steps(self) -> int:
        return self.steps - (self.log[-1].steps if self.log else 0)

    def end_log_row(self, score: Validator | None) -> Epoch:
        """Score the averaged network, add a row to the log, and save."""
        self._flush_steps()
        loss, average = self._adam.losses.item() / self.unlogged_steps, self._adam.average
        self._require_finite()
        scores = score(average) if score and self.is_main_rank else Scores()
        seconds = round(time.monotonic() - self._began, 1)
        epoch = round(self.steps / len(self._loader), 3)
        row = Epoch(epoch, self.steps, seconds, loss, baseline=self._baseline, **scores._asdict())
        self.log.append(row)
        self._adam.losses.zero_()
        self.save()
        return row

    def _require_finite(self) -> None:
        if not torch.isfinite(self._adam.losses):
            raise SRDataError(
                f"Training diverged by step {self.steps}: the loss is not finite. "
                "Start again with a lower --learning-rate."
            )

    def _averaged_checkpoint(self) -> dict[str, Any]:
        average = self._adam.average.bare.state_dict()
        weights = {name: weight.cpu().contiguous() for name, weight in average.items()}
        return {**self._metadata, "state_dict": weights}

    def save(self) -> None:
        self._flush_steps()
        if not self.is_main_rank:
            return
        self._require_finite()
        training = {
            "settings": self._settings,
            "weights": self._adam.network.state_dict(),
            "optimizer": self._adam.optimizer.state_dict(),
            "scaler": self._adam.scaler.state_dict(),
            "loader": self._loader.state_dict(),
            "steps": self.steps,
            "losses": self._adam.losses.item(),
            "seconds": time.monotonic() - self._began,
            "log": [_saved_row(row) for row in self.log],
        }
        self._folder.save_last({**self._averaged_checkpoint(), "training": training})
        self._save_best_and_log()

    def save_curve(self) -> None:
        if self.is_main_rank and self.log:
            self._folder.save_curve(lambda: draw([Curve(self._metadata["arch"], self.log)]))

    def resume(self, score: Validator | None) -> None:
        saved = read_weights(self._folder.last)
        if "training" not in saved.fields:
            raise SRDataError(f"{saved.path} holds weights alone, so a run cannot resume from it.")
        require_schema(saved.path, saved.fields, {"training": {"settings": dict}})
        training = saved.fields["training"]
        # Earlier releases did not save these.
        training["settings"] = {"holdout": 0, "loss": "mse", "model_range": 1} | training[
            "settings"
        ]
        settings = dict.fromkeys(self._settings, str | int | float)
        require_schema(saved.path, saved.fields, {"training": {"settings": settings}})
        earlier = {"arch": saved.fields["arch"], **training["settings"]}
        for name, value in {"arch": self._metadata["arch"], **self._settings}.items():
            if earlier[name] != value:
                change = f"its {name} was {earlier[name]}, and is now {value}"
                if name == "data":
                    change = "its data was another file, or had other patches, frames or flips"
                raise SRDataError(
                    f"Cannot resume {saved.path}: {change}. Give the same file and options, or "
                    "choose another --output-dir."
                )
        require_schema(saved.path, saved.fields, {"training": self._training_schema(training)})
        if (size := training["loader"].get("batch_size")) not in (None, self._loader.batch_size):
            raise SRDataError(f"Cannot resume {saved.path}: its batch_size was {size}. Give that.")
        self._loader.load_state_dict(training["loader"])
        saved.load_into(self._adam.average.bare)
        weights = {name: training["weights"][name] for name in self._adam.network.state_dict()}
        self._adam.network.load_state_dict(weights)
        # Adam's options are the same in every run, and the rate is set at each step.
        state = self._adam.optimizer.state_dict() | {"state": training["optimizer"]["state"]}
        self._adam.optimizer.load_state_dict(state)
        if training.get("scaler"):
            self._adam.scaler.load_state_dict(training["scaler"])
        self._adam.losses.fill_(training["losses"])
        self.steps, self._seconds = training["steps"], training["seconds"]
        self.log = [
            Epoch(
                **{name: row.get(name) for name in LOG_COLUMNS + RMSE_COLUMNS},
                baseline=self._baseline,
            )
            for row in training["log"]
        ]
        baselines = [row.bicubic_psnr for row in self.log if row.bicubic_psnr is not None]
        if score and baselines:
            score.go_on_from(baselines[-1], self._adam.average, saved.path)
        elif baselines:
            warn("The run is no longer scored, so best.pt will not change. Give its --eval-file.")

    def _training_schema(self, training: dict[str, Any]) -> dict[str, Any]:
        """Return what the "training" entry of last.pt must hold, for ``require_schema``."""
        optimizer, network = training.get("optimizer"), self._adam.network
        stepped = optimizer.get("state", ()) if isinstance(optimizer, dict) else ()
        moments = {
            place: {"step": torch.zeros(()), "exp_avg": weight, "exp_avg_sq": weight}
            for place, weight in enumerate(network.parameters())
            if network.bare is network or place in stepped  # Others may have unused weights.
        }
        return {
            "weights": self._adam.network.state_dict(),
            "optimizer": {"state": moments},
            "loader": {"epoch": int, "batches": int, "seed": int},
            "steps": int,
            "losses": int | float,
            "seconds": int | float,
            "log": [{name: get_type_hints(Epoch)[name] | int for name in LOG_COLUMNS}],
        }

    def _save_best_and_log(self) -> None:
        scored = [row for row in self.log if row.psnr is not None]
        if scored and max(scored, key=attrgetter("psnr")).steps == self.steps:
            self._folder.save_best(self._averaged_checkpoint())
        self._folder.save_log(as_csv(self.log, self._baseline))
