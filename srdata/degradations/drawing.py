"""One sample's draws from a chain. They are the same on every device."""

import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from srdata.degradations.fixed import within
from srdata.degradations.steps import GROUPS, STEPS, Step

_DEFAULTS = {
    name: {key: kind.default for key, kind in options.items()} for name, options in STEPS.items()
}


class Drawn(NamedTuple):
    """A step that runs, with a value for each option. ``seed`` decides what is left to chance."""

    name: str
    values: dict[str, Any]
    seed: int = 0

    def plain(self) -> dict[str, dict[str, Any]]:
        """Return the step as a chain spells it, without its defaults."""
        usual = _DEFAULTS[self.name]
        return {self.name: {k: v for k, v in self.values.items() if v != usual.get(k)}}


def draw(steps: Sequence[Step], seed: int) -> list[Drawn]:
    # Python promises that the stream of this one method never changes.
    return list(_all_of(steps, random.Random(seed).random))


def _all_of(steps: Sequence[Step], share: Callable[[], float]) -> Iterator[Drawn]:
    for step in steps:
        if share() < step.p:
            yield from _run(step, share)


def _one_of(steps: Sequence[Step], share: Callable[[], float]) -> Iterator[Drawn]:
    left = share()
    for step in steps:
        if (left := left - step.p) < 0:
            return _run(step, share)
    return iter(())


def _run(step: Step, share: Callable[[], float]) -> Iterator[Drawn]:
    if step.name in GROUPS:
        yield from (_one_of if step.name == "one_of" else _all_of)(step.members, share)
        return
    kinds, values = STEPS[step.name], dict(_DEFAULTS[step.name])
    for key, option in step.options:
        values[key] = kinds[key].draw(option, share())
    if values.pop("anisotropic", False):
        values["sigma2"] = within(dict(step.options)["sigma"], share())
        values["angle"] = within((0, 180), share())
    yield Drawn(step.name, values, int(share() * 2**53))
