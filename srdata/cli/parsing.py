"""Reading a command line: lists of numbers, and the headings in a command's help."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import click

_NUMBERS = re.compile(r"\.?\d[\d.,]*")


class Command(click.Command):
    """``--scale 2 3`` and ``--scale 2,3`` mean ``--scale 2 --scale 3`` for any list of numbers.

    ``headings`` maps the name of an option to a heading that starts with it in the help.
    ``path_option`` is the option that a path given without one was probably meant for.
    """

    def __init__(
        self,
        *args: Any,
        headings: Mapping[str, str] | None = None,
        path_option: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.headings, self._path_option = headings or {}, path_option

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        lists = {
            flag
            for option in self.params
            if option.multiple and option.type in (click.INT, click.FLOAT)
            for flag in option.opts
        }
        takes_paths = any(isinstance(param, click.Argument) for param in self.params)
        spread: list[str] = []
        flag = None
        for given in args:
            for word in given.split("=", 1) if given.partition("=")[0] in lists else [given]:
                # After the first value, a folder named with digits is an argument.
                is_path = takes_paths and spread[-1:] != [flag] and os.path.exists(word)
                if flag and _NUMBERS.fullmatch(word) and not is_path:
                    for number in word.rstrip(",").split(","):
                        spread += [number] if spread[-1] == flag else [flag, number]
                else:
                    flag = word if word in lists else None
                    spread.append(word)
        try:
            return super().parse_args(ctx, spread)
        except click.UsageError as error:
            if not self._path_option or "unexpected extra argument" not in error.message:
                raise
            hint = f"Put {self._path_option} before each folder, zip or image."
            raise click.UsageError(f"{error.message}. {hint}", ctx) from None

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, records in help_sections(ctx).items():
            with formatter.section(heading):
                formatter.write_dl(records)


def help_sections(ctx: click.Context) -> dict[str, list[tuple[str, str]]]:
    """Return the flags and help of the options of any command, under their headings."""
    headings = ctx.command.headings if isinstance(ctx.command, Command) else {}
    sections: dict[str, list[tuple[str, str]]] = {}
    heading = "Options"
    for option in ctx.command.get_params(ctx):
        heading = headings.get(option.name or "", heading)
        if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
            sections.setdefault(heading, []).append(record)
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
