"""The words beneath a table: its protocol, its units, and the images that were left out."""

import math
from collections import defaultdict
from collections.abc import Sequence

from srdata.base.messages import count, few
from srdata.pixels.levels import Units, exactly
from srdata.scoring.pair import Pair
from srdata.scoring.protocols import Protocol
from srdata.scoring.tables import RMSE, Row, baseline_name
from srdata.scoring.testset import TestSet

_NOTICEABLE = 0.05  # In dB. Another tool's bicubic differs from ours by less.


class Footnotes:
    """Gathers what was scored and what was left out, for the words beneath a table."""

    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._values: dict[str, None] = {}
        self._units: defaultdict[TestSet, dict[Units | None, None]] = defaultdict(dict)
        self._lr_ranges: dict[str, None] = {}
        self._left_out: defaultdict[tuple[TestSet, str], list[str]] = defaultdict(list)
        self._hides_colour = self._has_raw_noise = self._has_holes = self._measured = False

    def scored(self, test_set: TestSet, pair: Pair) -> None:
        protocol = self._protocol
        self._values[protocol.values_in_words(protocol.posed(pair) if pair.deep else pair)] = None
        self._units[test_set][pair.units] = None
        if pair.lr_units:
            self._lr_ranges[f"{_limits(pair.lr_units)} in {test_set.name}"] = None
        self._has_holes |= pair.hr.mask is not None
        self._measured |= pair.deep or pair.hr.color == "bands"
        if protocol.color_of(pair) == "y":  # Colour denoising is scored on RGB by custom.
            self._hides_colour |= pair.scale == 1 and pair.hr.color != "y" and not pair.grey
        self._has_raw_noise |= pair.denoising

    def leave_out(self, test_set: TestSet, pair: Pair, cause: str) -> None:
        self._left_out[test_set, cause].append(pair.name)

    def has_one_unit(self, test_set: TestSet) -> bool:
        return len(self._units[test_set]) == 1

    def left_out(self, only: TestSet | None = None) -> list[str]:
        return [
            f"Left out {count(len(names), 'image')} of {test_set.name} at x{test_set.scale} "
            f"({cause}): {few(names)}."
            for (test_set, cause), names in self._left_out.items()
            if only in (None, test_set)
        ]

    def notes(self, rows: Sequence[Row]) -> list[str]:
        notes = self.left_out()
        for row in rows:
            if perfect := [each.image for each in row.per_image if math.isinf(each.psnr)]:
                notes.append(
                    f"{row.method} is exact on {few(perfect)} of {row.dataset} at x{row.scale}, so "
                    "its mean PSNR is infinite."
                )
        return notes

    def in_words(self, scales: Sequence[float], rows: Sequence[Row]) -> list[str]:
        words = [self._protocol.in_words(scales, " or ".join(self._values))]
        if self._hides_colour:
            words.append("Y leaves out errors of colour; to count them, score with --color rgb.")
        if self._has_raw_noise:
            words.append("The input is neither clipped nor rounded.")
        ranges = {
            f"{few([_limits(each) for each in units if each])} in {test_set.name}": None
            for test_set, units in self._units.items()
            if any(units)
        }
        if ranges:
            words.append(f"Black and white are {'; '.join(ranges)}.")
            if self._lr_ranges:
                words.append(f"For LR they are {'; '.join(self._lr_ranges)}.")
            if any(RMSE in row.metrics for row in rows):
                words.append("RMSE is in the data's own units.")
        if self._has_holes:
            words.append("Missing pixels, and those resampled from them, are left out.")
        return words

    def metrics_in_words(self) -> str:
        values = "the same scale of black and white" if self._measured else "8-bit RGB"
        holes = ", with the truth in place of what is left out" if self._has_holes else ""
        return f"on {values}, less the same border{holes}"


def below_baseline(rows: Sequence[Row]) -> list[str]:
    """Return a remark on each method that has a lower PSNR than its baseline."""
    to_beat = {(r.dataset, r.scale): r.psnr for r in rows if r.method == baseline_name(r.scale)}
    places = defaultdict(list)
    for row in rows:
        if row.psnr < to_beat.get((row.dataset, row.scale), -math.inf) - _NOTICEABLE:
            places[row.method, baseline_name(row.scale)].append(f"{row.dataset} at x{row.scale}")
    return [
        f"{method} scores below the {baseline} row on {few(where)}. Unless it trades PSNR for "
        "looks, check its weights, its range of values and the order of its colours."
        for (method, baseline), where in places.items()
    ]


def _limits(units: Units) -> str:
    shown = [f"{exactly(low)}:{exactly(high)}" for low, high in units.limits[:16]]
    return ",".join([*shown, "..."] if len(units.limits) > len(shown) else shown)
