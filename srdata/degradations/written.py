"""A chain as it was written, with the place of each value for error messages."""

import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from srdata.base.extras import import_extra
from srdata.base.messages import printable
from srdata.errors import OptionError

MOST_BYTES = 100_000
_MOST_VALUES, _DEEPEST = 20_000, 24  # A few YAML aliases can stand for billions of values.
_MERGE_TAG = "tag:yaml.org,2002:merge"


@dataclass(frozen=True)
class Written:
    """``value`` is text, a list of these, or a dict of them by name.

    Scalars stay text because YAML 1.1 reads ``1:30`` as 90, ``010`` as 8 and ``1e-3`` as a word.
    """

    value: "str | list[Written] | dict[str, Written]"
    place: str

    def error(self, problem: str) -> OptionError:
        return OptionError(printable(f"{self.place}: {problem}"))

    @property
    def items(self) -> "list[Written]":
        """The members of a list. Any other value is its own one member."""
        return self.value if isinstance(self.value, list) else [self]

    @property
    def number(self) -> float:
        """The value as a number, or NaN, which lies in no range."""
        try:
            return float(self.value) if isinstance(self.value, str) else math.nan
        except ValueError:
            return math.nan

    @property
    def truth(self) -> bool | None:
        words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
        return words.get(self.value.lower()) if isinstance(self.value, str) else None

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


def from_python(chain: object) -> Written:
    spend = _budget("The chain")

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

    return convert(chain, "The chain", 0)


def from_file(path: str | os.PathLike[str]) -> Written:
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
            elif own.setdefault(name, value) is not value:
                raise value.error(f"`{name}` is given twice. Keep one, or start a step with `- `.")
        return Written(merged | own, place)

    try:
        root = yaml.compose(_contents(Path(path)), yaml.SafeLoader)
    except RecursionError:
        raise OptionError(f"{path} is nested too deeply to be a chain. Flatten it.") from None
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
    """Return a function to call with the depth of each value, which refuses past the limits."""
    left = iter(range(_MOST_VALUES))

    def spend(depth: int) -> None:
        if depth > _DEEPEST or next(left, None) is None:
            raise OptionError(
                f"{name} holds over {_MOST_VALUES:,} values or {_DEEPEST} levels, which is too "
                "much for a chain. Shorten it."
            )

    return spend
