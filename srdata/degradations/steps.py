"""The steps that a chain may have, and the values that their options take."""

from dataclasses import dataclass
from typing import Any

from srdata.degradations.fixed import SPAN_LIMITS
from srdata.degradations.options import Amount, Chance, Choice, Option, plain_number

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
