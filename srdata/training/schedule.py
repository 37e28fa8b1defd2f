"""When a run is scored, and when it stops."""

import math
from dataclasses import dataclass

from srdata.base.validation import real_number, whole_number

_DEFAULT_EPOCHS = 10
_NO_LIMIT = 2**62


@dataclass(frozen=True)
class Schedule:
    """``epochs`` and ``steps`` count from the start of the run, and ``seconds`` from this call."""

    epochs: int
    steps: int
    seconds: float
    eval_every: int | None

    @classmethod
    def of(
        cls, epochs: int | None, steps: int | None, minutes: float | None, eval_every: int | None
    ) -> "Schedule":
        if epochs is None and steps is None and minutes is None:
            epochs = _DEFAULT_EPOCHS
        return cls(
            _NO_LIMIT if epochs is None else whole_number("--epochs", epochs, 1),
            _NO_LIMIT if steps is None else whole_number("--steps", steps, 1),
            math.inf if minutes is None else 60 * real_number("--minutes", minutes, 1e-6),
            None if eval_every is None else whole_number("--eval-every", eval_every, 1),
        )

    def last_step(self, steps_in_epoch: int) -> int:
        return min(self.steps, self.epochs * steps_in_epoch)

    def stretch(self, done: int, steps_in_epoch: int) -> range:
        """Return the steps, counted from 0, of the log's row that is open after ``done`` steps."""
        every = self.eval_every or steps_in_epoch
        start = done // every * every
        return range(start, min(start + every, self.last_step(steps_in_epoch)))
