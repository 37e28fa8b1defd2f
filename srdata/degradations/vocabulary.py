"""The steps that a chain may have, and the values that their options take."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

from srdata.degradations.spans import SPAN_LIMITS, Span, within
from srdata.degradations.written import Written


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
    """The probability that something is so."""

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

#: docs/degradations.md says what each does. Never change a default: files leave them out.
STEPS: dict[str, dict[str, Option]] = {
    "blur": {
        "sigma": Amount(*SPAN_LIMITS["blur"]),
        "size": Amount(1, 401, default=0, step=2),  # By default, as wide as its sigma needs.
        "shape": Choice(("gaussian", "plateau")),
        "beta": Amount(0.1, 10, default=1),
        "anisotropic": Chance(),
        "sigma2": Amount(*SPAN_LIMITS["blur"], default=-1),  # By default, the same as sigma.
        "angle": Amount(0, 180, default=0),
    },
    "sinc": {"cutoff": Amount(0.01, 1), "size": Amount(1, 401, default=21, step=2)},
    "resize": {
        "factor": Amount(0.01, 4),
        "of": Choice(("hr", "lr")),
        "method": Choice(("matlab", "area", "bilinear", "bicubic")),
    },
    "noise": {"sigma": Amount(*SPAN_LIMITS["noise"]), "grey": Chance()},
    "poisson": {"strength": Amount(0, 100), "grey": Chance()},
    "jpeg": {"quality": Amount(*SPAN_LIMITS["jpeg"], step=1)},
    "round": {"bits": Amount(1, 16, default=8, step=1)},
    "sharpen": {"amount": Amount(0, 10, default=0.5), "threshold": Amount(0, 255, default=10)},
}

#: A JPEG is grey or RGB. Every other step takes any number of channels.
JPEG_CHANNELS = (1, 3)

#: These hold a list of steps, of which they run one or all.
GROUPS = ("one_of", "all_of")


@dataclass(frozen=True)
class Step:
    """``options`` are those that differ from their defaults. Only a group has ``members``."""

    name: str
    p: float = 1.0
    options: tuple[tuple[str, Any], ...] = ()
    members: tuple["Step", ...] = ()

    def plain(self, usual_p: float | None = 1.0) -> dict[str, Any]:
        """Return the step as lists, dicts and numbers, spelt as in a chain's file."""
        chance = {} if self.p == usual_p else {"p": plain_number(self.p)}
        if self.name in GROUPS:
            members = [step.plain(None if self.name == "one_of" else 1) for step in self.members]
            return {self.name: members, **chance}
        kinds: dict[str, Any] = STEPS[self.name]
        return {self.name: {key: kinds[key].plain(value) for key, value in self.options} | chance}


def plain_number(value: float) -> float:
    return int(value) if value % 1 == 0 else value
