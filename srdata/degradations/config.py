"""Reading a chain from a file or from Python's lists, and checking it against the table of steps.

Every value keeps its line, so that an error can say where the mistake is.
"""

import json
import numbers
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from srdata.base.extras import import_extra
from srdata.degradations.options import Chance, Written, plain_number
from srdata.degradations.steps import STEPS
from srdata.errors import OptionError

#: These hold a list of steps, of which they run one, all, or all in a random order.
GROUPS = ("one_of", "all_of", "shuffle")

MOST_BYTES = 100_000
MOST_STEPS, DEEPEST_GROUP = 100, 5
_MOST_VALUES, _DEEPEST = 20_000, 24  # A few YAML aliases can stand for billions of values.
_MERGE_TAG = "tag:yaml.org,2002:merge"
_EXAMPLE = "`- blur: {sigma: [0.2, 3]}`"
_ROUNDING = 1e-3  # Probabilities typed as 0.3334 may add up to a little over one.


@dataclass(frozen=True)
class Step:
    """A step of a chain, which runs with probability ``p``.

    ``options`` holds a range for each option that differs from its default. A group has ``members``
    instead.
    """

    name: str
    p: float = 1.0
    options: tuple[tuple[str, Any], ...] = ()
    members: tuple["Step", ...] = ()

    def plain(self, usual_p: float | None = 1.0) -> dict[str, Any]:
        """Return the step as lists, dicts and numbers, spelt as in a chain's file.

        ``p`` is left out if it equals ``usual_p``.
        """
        chance = {} if self.p == usual_p else {"p": plain_number(self.p)}
        if self.name in GROUPS:
            members = [step.plain(None if self.name == "one_of" else 1) for step in self.members]
            return {self.name: members, **chance}
        kinds: Mapping[str, Any] = STEPS[self.name].options
        return {self.name: {key: kinds[key].plain(value) for key, value in self.options} | chance}


def from_python(chain: object, name: str = "The chain") -> Written:
    spend = _budget(name)

    def convert(value: object, place: str, depth: int) -> Written:
        spend(depth)
        value = value.tolist() if hasattr(value, "tolist") else value  # An array or a tensor.
        if isinstance(value, Mapping):
            return Written({str(k): convert(v, place, depth + 1) for k, v in value.items()}, place)
        if isinstance(value, Iterable) and not isinstance(value, (str, bytes)):
            items = [
                convert(item, place if depth else f"Step {number} of the chain", depth + 1)
                for number, item in enumerate(value, 1)
            ]
            return Written(items, place)
        if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
            value = float(value)
        return Written("" if value is None else str(value), place)

    return convert(chain, name, 0)


def from_file(path: Path) -> Written:
    try:
        return _from_toml(path) if path.suffix.lower() == ".toml" else _from_yaml(path)
    except RecursionError:
        raise OptionError(f"{path} is nested too deeply to be a chain. Flatten it.") from None


def _from_toml(path: Path) -> Written:
    module = "tomllib" if sys.version_info >= (3, 11) else "tomli"
    toml, contents = import_extra(module, "degrade", "Reading TOML"), _contents(path)
    try:
        tables = toml.loads(contents.decode(json.detect_encoding(contents)))
    except UnicodeError:
        raise OptionError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise Written("", str(path)).error(f"this is not valid TOML: {error}.") from None
    return from_python(tables, str(path))


def _from_yaml(path: Path) -> Written:
    """PyYAML decodes the bytes: as UTF-16 after its byte order mark, and otherwise as UTF-8."""
    yaml, spend = import_extra("yaml", "degrade", "Reading a chain"), _budget(str(path))

    def convert(node: Any, depth: int, line: int | None = None) -> Written:
        spend(depth)
        place = f"{path}, line {(node.start_mark.line if line is None else line) + 1}"
        if isinstance(node, yaml.ScalarNode):
            return Written(node.value.strip(), place)
        if isinstance(node, yaml.SequenceNode):
            return Written([convert(item, depth + 1) for item in node.value], place)
        merged: dict[str, Written] = {}
        own: dict[str, Written] = {}
        for key, item in node.value:
            name, value = (
                str(convert(key, depth + 1)),
                convert(item, depth + 1, key.start_mark.line),
            )
            if key.tag == _MERGE_TAG and all(isinstance(v.value, dict) for v in value.items):
                for other in reversed(value.items):
                    merged.update(other.value)  # type: ignore[arg-type]
            else:
                own[name] = replace(value, earlier=own.get(name))
        return Written(merged | own, place)

    try:
        root = yaml.compose(_contents(path), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise Written("", f"{path}, line {error.problem_mark.line + 1}").error(
            f"this is not valid YAML ({cause}). Check the brackets, and indent with spaces."
        ) from None
    except yaml.YAMLError as error:
        raise OptionError(
            f"{path} is not UTF-8 text, at position {error.position:,} ({error.reason}). "
            "Save it as UTF-8."
        ) from None
    return Written([], str(path)) if root is None else convert(root, 0)


def _contents(path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            contents = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise OptionError(f"{path} cannot be read ({error.strerror}). Check the path.") from None
    if len(contents) > MOST_BYTES:
        raise OptionError(f"{path} is over the {MOST_BYTES:,} bytes of a chain. Check the path.")
    return contents


def _budget(name: str) -> Callable[[int], None]:
    """Return a function to call with each value's depth. It raises if the chain is too large."""
    left = iter(range(_MOST_VALUES))

    def spend(depth: int) -> None:
        if depth > _DEEPEST or next(left, None) is None:
            raise OptionError(
                f"{name} holds over {_MOST_VALUES:,} values or {_DEEPEST} levels, which is too "
                "much for a chain. Shorten it."
            )

    return spend


def parse(chain: Written) -> tuple[Step, ...]:
    steps = _steps(chain, exclusive=False, depth=0)
    if (total := sum(1 for _ in walk(steps))) > MOST_STEPS:
        raise chain.error(f"a chain may have {MOST_STEPS} steps, and this has {total}. Shorten it.")
    return steps


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield every step, those in groups too."""
    for step in steps:
        yield step
        yield from walk(step.members)


def _steps(listed: Written, exclusive: bool, depth: int) -> tuple[Step, ...]:
    """``exclusive`` is true for the members of a ``one_of``."""
    if not isinstance(listed.value, list) or not listed.value:
        raise listed.error(f"expected a list of steps such as {_EXAMPLE}, not {listed}.")
    if depth > DEEPEST_GROUP:
        raise listed.error(f"groups may nest {DEEPEST_GROUP} deep. Flatten this one.")
    read = [
        _step(item, depth, first=not (place or depth)) for place, item in enumerate(listed.items)
    ]
    chances = [chance for _, chance in read]
    usual = _equal_share(listed, chances) if exclusive else 1.0
    return tuple(replace(step, p=usual if chance is None else chance) for step, chance in read)


def _equal_share(listed: Written, chances: list[float | None]) -> float:
    """Return the probability of each member of a ``one_of`` that states none."""
    stated = sum(chance or 0 for chance in chances)
    if stated > 1 + _ROUNDING:
        raise listed.error(f"the p in one_of add up to {stated:g}. Make them 1 or less.")
    if stated >= 1 and None in chances:
        raise listed.error("the p in one_of leave nothing for its other steps. Lower them.")
    return max(0, 1 - stated) / max(1, chances.count(None))


def _step(item: Written, depth: int, first: bool) -> tuple[Step, float | None]:
    """Return a step, and its probability if it states one."""
    bare = {str(item): Written({}, item.place)}
    fields = _once_each(item.value) if isinstance(item.value, dict) else bare
    chance = fields.pop("p", None)
    if len(fields) != 1:
        raise item.error(
            f"a step has one name, and this has {', '.join(fields) or 'none'}. "
            f"Write each as {_EXAMPLE}, or indent its options further than its name."
        )
    ((name, body),) = fields.items()
    _require_known(name, body, "step", [*STEPS, *GROUPS])
    if name in GROUPS:
        step = Step(name, members=_steps(body, name == "one_of", depth + 1))
    else:
        if STEPS[name].changes_label and not first:
            raise body.error(f"{name} changes the label too, so it must be the chain's first step.")
        given = _given(name, body)
        if chance and "p" in given:
            raise chance.error(f"{name} has two p. Keep one.")
        chance = given.pop("p", chance)
        step = Step(name, options=_options(name, given, body))
    return step, Chance().read(f"{name}'s p", chance) if chance else None


def _given(name: str, body: Written) -> dict[str, Written]:
    if body.is_empty:
        return {}
    known = [*STEPS[name].options, "p"]
    if not isinstance(body.value, dict):
        example = f"{name}: {{{next(iter(known))}: {body}}}"
        raise body.error(f"{name} takes its options by name, as in `{example}`.")
    for key, value in body.value.items():
        _require_known(key, value, f"option of {name}", known)
    return _once_each(body.value)


def _once_each(fields: dict[str, Written]) -> dict[str, Written]:
    for key, value in fields.items():
        if value.earlier:
            raise value.error(f"`{key}` is given twice. Keep one, or start a step with `- `.")
    return dict(fields)


def _options(name: str, given: dict[str, Written], body: Written) -> tuple[tuple[str, Any], ...]:
    options = []
    for key, kind in STEPS[name].options.items():
        if key in given:
            value: Any = kind.read(f"{name}'s {key}", given[key])
            if kind.plain(value) != kind.default:
                options.append((key, value))
        elif kind.default is None:
            raise body.error(f"{name} needs a {key}. Add it, as a number or as [low, high].")
    check = STEPS[name].check
    if check and (problem := check(dict(options))):
        raise body.error(problem)
    return tuple(options)


def _require_known(word: str, at: Written, what: str, choices: Collection[str]) -> None:
    if word not in choices:
        hint = " Put a space after each colon." if ":" in word else ""
        raise at.error(f"`{word}` is no {what}. The choices are {', '.join(choices)}.{hint}")
