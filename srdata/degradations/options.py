"""The kinds of option that a step may have: how each is checked, printed and drawn.

``read`` turns what was written into a range, and ``plain`` turns that back into numbers and lists.
``draw`` picks a value from the range, given a random ``share`` from 0 up to 1.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

from srdata.base.messages import printable
from srdata.degradations.fixed import Span, within
from srdata.errors import OptionError


@dataclass(frozen=True)
class Written:
    """A piece of a chain as it was written, with its ``place`` (file and line) for error messages.

    Scalars stay text because YAML 1.1 reads ``1:30`` as 90, ``010`` as 8 and ``1e-3`` as a word.
    """

    value: "str | list[Written] | dict[str, Written]"
    place: str
    earlier: "Written | None" = None  #: What its key held before, if the key is given twice.

    def each_time(self) -> "list[Written]":
        """Return every value that its key was given, in order."""
        values = [self]
        while values[-1].earlier:
            values.append(values[-1].earlier)
        return values[::-1]

    def error(self, problem: str) -> OptionError:
        return OptionError(printable(f"{self.place}: {problem}"))

    @property
    def items(self) -> "list[Written]":
        """The members of a list, or else this value as a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    @property
    def number(self) -> float:
        """The value as a number. Anything else gives NaN, which fails every check of a range."""
        try:
            return float(self.value) if isinstance(self.value, str) else math.nan
        except ValueError:
            return math.nan

    @property
    def truth(self) -> bool | None:
        words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
        return words.get(self.value.lower()) if isinstance(self.value, str) else None

    @property
    def meaning(self) -> object:
        """What it is to be compared by, so that 1, 1.0 and true are equal."""
        if isinstance(self.value, list):
            return [item.meaning for item in self.value]
        number = self.number if self.truth is None else self.truth
        return str(self) if math.isnan(number) else number

    @property
    def is_empty(self) -> bool:
        return self.value in ("", "~", "null")

    def __str__(self) -> str:
        if isinstance(self.value, dict):
            text = "{" + ", ".join(f"{key}: {item}" for key, item in self.value.items()) + "}"
        elif isinstance(self.value, list):
            text = "[" + ", ".join(map(str, self.items)) + "]"
        else:
            text = self.value or "nothing"
        return text if len(text) <= 60 else text[:57] + "..."


@dataclass(frozen=True)
class Amount:
    """A number, or a pair to draw between. With a ``step`` of 1 it is whole, and with 2 odd."""

    low: float
    high: float
    default: float | None = None  #: None if it must be given.
    step: int = 0

    def read(self, name: str, written: Written) -> Span:
        items = written.items
        if isinstance(written.value, str):  # LOW:HIGH, as on the command line.
            items = [Written(end, written.place) for end in written.value.split(":")]
        ends = [item.number for item in items]
        if len(ends) not in (1, 2) or not all(map(self._allows, ends)):
            kind = ("a number", "a whole number", "an odd number")[self.step]
            raise written.error(
                f"{name} takes {kind} from {self.low:g} to {self.high:g}, or two of them as "
                f"[low, high], not {written}."
            )
        if ends[0] > ends[-1]:
            raise written.error(f"{name} takes [low, high] in that order, not {written}.")
        return ends[0], ends[-1]

    def _allows(self, value: float) -> bool:
        on_a_step = not self.step or (value - self.low) % self.step == 0
        return self.low <= value <= self.high and on_a_step

    def plain(self, span: Span) -> Any:
        low, high = map(plain_number, span)
        return low if low == high else [low, high]

    def draw(self, span: Span, share: float) -> float:
        return within(span, share, self.step)


@dataclass(frozen=True)
class Chance:
    """A switch, given as the probability that it is on."""

    default: bool = False

    def read(self, name: str, written: Written) -> float:
        chance = written.number if written.truth is None else float(written.truth)
        if not 0 <= chance <= 1:
            raise written.error(f"{name} takes one probability from 0 to 1, not {written}.")
        return chance

    def plain(self, chance: float) -> float:
        return plain_number(chance)

    def draw(self, chance: float, share: float) -> bool:
        return share < chance


@dataclass(frozen=True)
class Choice:
    """A word, or a list of words that are equally likely. The first choice is the default."""

    choices: tuple[str, ...]

    @property
    def default(self) -> str:
        return self.choices[0]

    def read(self, name: str, written: Written) -> tuple[str, ...]:
        words = tuple(map(str, written.items))
        if not words or not set(words) <= set(self.choices):
            raise written.error(
                f"{name} takes {', '.join(self.choices)}, or a list of them, not {written}."
            )
        return words

    def plain(self, words: tuple[str, ...]) -> Any:
        return words[0] if len(words) == 1 else list(words)

    def draw(self, words: tuple[str, ...], share: float) -> str:
        return words[math.floor(share * len(words))]


Option: TypeAlias = Amount | Chance | Choice


def plain_number(value: float) -> float:
    return int(value) if value % 1 == 0 else value
