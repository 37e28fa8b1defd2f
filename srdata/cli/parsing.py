"""Reading a command line: lists of numbers, and the headings in a command's help."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import click

from srdata.base.validation import as_scale

_FIRST = "Start here"
_NUMBERS = re.compile(r"\.?\d[\d.,/]*")


class _Scale(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return as_scale(value)


SCALE = _Scale()


class Command(click.Command):
    """A command whose lists of numbers may be typed as ``--scale 2 3`` or ``--scale 2,3``.

    The help starts with the options that are named in ``first``. ``headings`` maps the name of an
    option to the heading that it prints above that one. If the user types a path with no flag
    before it, the error suggests ``path_option``.
    """

    def __init__(
        self,
        *args: Any,
        first: Sequence[str] = (),
        headings: Mapping[str, str] | None = None,
        path_option: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.first, self.headings, self._path_option = first, headings or {}, path_option

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, self._repeat_list_flags(args))
        except click.UsageError as error:
            if not self._path_option or "unexpected extra argument" not in error.message:
                raise
            hint = f"Put {self._path_option} before each folder, zip or image."
            raise click.UsageError(f"{error.message}. {hint}", ctx) from None

    def _repeat_list_flags(self, args: list[str]) -> list[str]:
        """Put its flag before each number of a list, which is the form that click reads."""
        list_flags = {
            flag
            for option in self.params
            if option.multiple and option.type in (click.INT, click.FLOAT, SCALE)
            for flag in option.opts
        }
        takes_paths = any(isinstance(param, click.Argument) for param in self.params)
        words: list[str] = []
        for given in args:
            words += given.split("=", 1) if given.partition("=")[0] in list_flags else [given]
        repeated: list[str] = []
        flag = None  # That of the list which is being read.
        for word in words:
            # After the first value, a folder named with digits is an argument.
            is_path = takes_paths and repeated[-1:] != [flag] and os.path.exists(word)
            if flag and _NUMBERS.fullmatch(word) and not is_path:
                for number in word.rstrip(",").split(","):
                    if repeated[-1] != flag:
                        repeated.append(flag)
                    repeated.append(number)
            else:
                flag = word if word in list_flags else None
                repeated.append(word)
        return repeated

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, records in help_sections(ctx).items():
            with formatter.section(heading):
                formatter.write_dl(records)


def help_sections(ctx: click.Context) -> dict[str, list[tuple[str, str]]]:
    """Return the flags and help of the options of any command, under their headings."""
    first, headings = getattr(ctx.command, "first", ()), getattr(ctx.command, "headings", {})
    sections: dict[str, list[tuple[str, str]]] = {_FIRST: []} if first else {}
    heading = "Options"
    for option in ctx.command.get_params(ctx):
        heading = headings.get(option.name or "", heading)
        if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
            sections.setdefault(_FIRST if option.name in first else heading, []).append(record)
    return sections


def options_and_words(
    words: Iterable[str], command: click.Command
) -> Iterator[tuple[click.Option | None, str, str]]:
    """Split a command line, keeping the order in which it was typed.

    Yields (option, flag, value) for each option that takes a value. Any other word before a ``--``
    is (None, word, "") if it starts with a dash, and an argument is (None, "", word).
    """
    with_value = {
        flag: option
        for option in command.params
        if isinstance(option, click.Option) and not option.is_flag
        for flag in option.opts
    }
    rest = iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if word == "--":
            yield None, word, ""
            for argument in rest:
                yield None, "", argument
        elif flag in with_value and equals and flag.startswith("--"):
            yield with_value[flag], flag, value
        elif word in with_value and (following := next(rest, None)) is not None:
            yield with_value[word], word, following
        elif word.startswith("-"):
            yield None, word, ""
        else:
            yield None, "", word
