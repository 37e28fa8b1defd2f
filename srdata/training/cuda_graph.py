"""Gathering steps into groups of one form, and replaying each group as a CUDA graph."""

import gc
from collections.abc import Callable

import torch

from srdata.errors import OptionError, SRDataError
from srdata.training.distributed import has_ranks, is_launched
from srdata.training.learner import AVERAGE_EVERY, COPIED_STEPS, Learner


class Graph:
    """Does the same training work again and again, from the second time with a single launch.

    A replay runs no Python. So the work must use the same tensors each time, take every number
    that changes from one of them, and read nothing back from the device.
    """

    def __init__(self, device: torch.device) -> None:
        if is_launched() or has_ranks():
            raise OptionError(
                "--cuda-graph cannot share gradients between ranks. Leave it out, or train in one "
                "process, without torchrun."
            )
        if device.type != "cuda":
            raise OptionError(
                f"--cuda-graph needs an NVIDIA GPU, and the device is {device}. Leave it out, or "
                "give --device cuda."
            )
        self._device = device
        self._graph: torch.cuda.CUDAGraph | None = None
        self._replayed: torch.cuda.Event | None = None

    def run(self, work: Callable[[], None], optimizer: torch.optim.Optimizer) -> None:
        """Do ``work``, which steps a fused ``optimizer``, exactly once."""
        with torch.cuda.device(self._device):
            if self._graph is None:
                stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
                _warm_up(work, stream)
                self._graph = _capture(work, optimizer, stream)
            else:
                self._replay(self._graph)

    def _replay(self, graph: torch.cuda.CUDAGraph) -> None:
        """Stay one replay ahead of the GPU. A longer queue would overrun ``--minutes``."""
        graph.replay()
        if self._replayed is not None:
            self._replayed.synchronize()
        self._replayed = torch.cuda.current_stream().record_event()


def _warm_up(work: Callable[[], None], stream: torch.cuda.Stream) -> None:
    """Let cuDNN set itself up on the stream of the capture. This work counts: it is not undone."""
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    torch.cuda.current_stream().wait_stream(stream)


def _capture(
    work: Callable[[], None], optimizer: torch.optim.Optimizer, stream: torch.cuda.Stream
) -> torch.cuda.CUDAGraph:
    """Record ``work`` without doing it."""
    graph, (options,) = torch.cuda.CUDAGraph(), optimizer.param_groups
    gc.collect()  # Collecting an older graph during a capture would spoil it.
    # Fused Adam computes the same either way. It requires this in a capture, and warns outside one.
    options["capturable"] = True
    try:
        # In the default mode, a CUDA call on any other thread would end the capture.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            work()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise SRDataError(
            f"The steps cannot be captured in a CUDA graph ({cause}). Train without --cuda-graph."
        ) from error
    finally:
        options["capturable"] = False
    return graph


class Groups:
    """Holds batches back until it has a group: the steps from one averaging to the next.

    What fits no group is taken step by step. That is the first steps of a run, a short batch, and
    the steps on either side of a ``flush``. The steps and their order are those of a plain run.
    """

    def __init__(self, learner: Learner, graph: Graph, batch_size: int) -> None:
        self._learner, self._graph, self._batch_size = learner, graph, batch_size
        self._waiting: list[tuple[int, torch.Tensor, torch.Tensor]] = []
        # The graph reads these by their addresses, so each is allocated once and then refilled.
        self._lr, self._hr = learner.losses.new_empty(0), learner.losses.new_empty(0)
        self._schedule = learner.losses.new_empty(AVERAGE_EVERY + 1)

    def take(self, step: int, lr: torch.Tensor, hr: torch.Tensor) -> None:
        in_turn = (step - 1) % AVERAGE_EVERY == len(self._waiting)
        self._waiting.append((step, lr, hr))
        if not in_turn or step <= COPIED_STEPS or len(lr) != self._batch_size:
            self.flush()
        elif len(self._waiting) == AVERAGE_EVERY:
            self._fill_inputs()
            self._graph.run(self._take_group, self._learner.optimizer)
            self._waiting.clear()

    def flush(self) -> None:
        """Take the steps that wait, so that the weights have seen every batch that was served."""
        for waiting in self._waiting:
            self._learner.take(*waiting)
        self._waiting.clear()

    def _fill_inputs(self) -> None:
        steps, lr, hr = zip(*self._waiting, strict=True)
        torch.stack(lr, out=self._lr)  # This sizes an empty tensor, and fills any other in place.
        torch.stack(hr, out=self._hr)
        schedule = [*map(self._learner.rate_at, steps), self._learner.share_at(steps[-1])]
        # CUDA stages pageable memory before it returns, so the source may be dropped at once.
        self._schedule.copy_(torch.tensor(schedule), non_blocking=True)

    def _take_group(self) -> None:
        *rates, share = self._schedule.unbind()
        for lr, hr, rate in zip(self._lr.unbind(), self._hr.unbind(), rates, strict=True):
            self._learner.descend(lr, hr, rate)
        self._learner.update_average(share)
