"""What was scored and what was left out, gathered for the words beneath a table."""

import math
from collections import defaultdict
from collections.abc import Sequence

from srdata.base.messages import count, few
from srdata.pixels.levels import Units, exactly
from srdata.scoring.case import Case
from srdata.scoring.protocols import POINTER, Protocol
from srdata.scoring.tables import RMSE, Row
from srdata.scoring.tasks import Task


class Account:
    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._values: dict[str, None] = {}
        self._units: defaultdict[Task, dict[Units | None, None]] = defaultdict(dict)
        self._left_out: defaultdict[tuple[Task, str], list[str]] = defaultdict(list)
        self._hides_colour = self._points = self._has_holes = self._measured = False

    def scored(self, task: Task, case: Case, has_rgb: bool) -> None:
        """``has_rgb`` says whether any method gave three channels."""
        protocol = self._protocol
        self._values[protocol.values_in_words(protocol.posed(case) if case.deep else case)] = None
        self._units[task][case.units] = None
        self._has_holes |= case.spoilt is not None
        self._measured |= case.deep or case.native == "bands"
        if protocol.color_of(case) == "y":  # Colour denoising is scored on RGB by custom.
            self._hides_colour |= case.scale == 1 and case.native != "y" and not case.grey
            self._points |= has_rgb and case.scale > 1 and not (case.deep or protocol.chosen)

    def leave_out(self, task: Task, case: Case, cause: str) -> None:
        self._left_out[task, cause].append(case.name)

    def has_one_unit(self, task: Task) -> bool:
        return len(self._units[task]) == 1

    def left_out(self, only: Task | None = None) -> list[str]:
        return [
            f"Left out {count(len(names), 'image')} of {task.name} at x{task.scale} ({cause}): "
            f"{few(names)}."
            for (task, cause), names in self._left_out.items()
            if only in (None, task)
        ]

    def notes(self, rows: Sequence[Row]) -> list[str]:
        notes = self.left_out()
        for row in rows:
            if perfect := [each.image for each in row.per_image if math.isinf(each.psnr)]:
                notes.append(
                    f"{row.method} is exact on {few(perfect)} of {row.dataset} at x{row.scale}, so "
                    "its mean PSNR is infinite."
                )
        return notes + [POINTER] * self._points

    def in_words(self, scales: Sequence[int], rows: Sequence[Row]) -> list[str]:
        words = [self._protocol.in_words(scales, " or ".join(self._values))]
        if self._hides_colour:
            words.append("Y leaves out errors of colour; to count them, score with --color rgb.")
        ranges = {
            f"{few([_limits(each) for each in units if each])} in {task.name}": None
            for task, units in self._units.items()
            if any(units)
        }
        if ranges:
            words.append(f"Black and white are {'; '.join(ranges)}.")
            if any(RMSE in row.metrics for row in rows):
                words.append("RMSE is in the data's own units.")
        if self._has_holes:
            words.append("Missing pixels, and those resampled from them, are left out.")
        return words

    def metrics_in_words(self) -> str:
        values = "the same scale, clipped to black and white" if self._measured else "8-bit RGB"
        holes = ", with the truth in place of what is left out" * self._has_holes
        return f"on {values}, less the same border{holes}"


def _limits(units: Units) -> str:
    shown = [f"{exactly(low)}:{exactly(high)}" for low, high in units.limits[:16]]
    return ",".join(shown + ["..."] * (len(units.limits) > len(shown)))
