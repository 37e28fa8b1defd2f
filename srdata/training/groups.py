"""Gathering steps into groups of one form, which a CUDA graph can replay."""

import torch

from srdata.training.graph import Graph
from srdata.training.learner import AVERAGE_EVERY, COPIED_STEPS, Learner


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
