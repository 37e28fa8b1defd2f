"""The options that commands share, and a command class that groups and spreads options."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import click

from srdata.degradations.chain import BUILT_IN
from srdata.formats.options import MAX_PIXELS

F = TypeVar("F", bound=Callable[..., Any])

_NUMBERS = re.compile(r"\.?\d[\d.,]*")


class Command(click.Command):
    """``--scale 2 3`` and ``--scale 2,3`` mean ``--scale 2 --scale 3`` for any list of numbers.

    ``headings`` maps the name of an option to a heading that starts with it in the help.
    ``stray`` is the option that a path given without one was probably meant for.
    """

    def __init__(
        self, *args: Any, headings: Mapping[str, str] | None = None, stray: str = "", **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.headings, self._stray = headings or {}, stray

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
            if not self._stray or "unexpected extra argument" not in error.message:
                raise
            hint = f"Put {self._stray} before each folder, zip or image."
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


def _keys(ctx: click.Context, option: click.Parameter, text: str | None) -> Sequence[str] | None:
    return None if text is None else [key.strip() for key in text.split(",")]


def _range(ctx: click.Context, option: click.Parameter, text: str | None) -> object:
    try:
        ends = [float(end) for end in re.split("[:,]", text)] if text else [None]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not WHITE or BLACK:WHITE.") from None
    return ends[0] if len(ends) == 1 else ends


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
keys = click.option(
    "--keys",
    metavar="INPUT,LABEL",
    callback=_keys,
    help="In another tool's file, the names of the two arrays.",
)
value_range = click.option(
    "--value-range",
    metavar="[BLACK:]WHITE",
    callback=_range,
    help="In another tool's file, the value of white, such as 1 or 255.",
)
force = click.option(
    "--force", is_flag=True, help="Replace an output that is not a dataset, or is write-protected."
)
jobs = click.option("--jobs", "-j", type=int, help="Threads.  [default: all usable cores]")
_READING = (
    click.option(
        "--white-level",
        type=float,
        help="The value of white in 16-bit and float images, such as 4095 for 12-bit data.",
    ),
    click.option(
        "--range",
        multiple=True,
        metavar="LOW:HIGH",
        callback=lambda ctx, option, given: given or None,
        help="The values of black and white, or auto. For each band, as in 0:3000,0:6000.",
    ),
    click.option(
        "--bands",
        type=int,
        multiple=True,
        metavar="LIST",
        callback=lambda ctx, option, given: given or None,
        help="Use these bands, counting from 1, as in 4,3,2.",
    ),
    click.option(
        "--nodata",
        type=float,
        help="The value that marks missing pixels. NaN and a GeoTIFF's own tag always do.",
    ),
    click.option(
        "--all-frames", is_flag=True, help="Take each page of a TIFF or slice of a volume."
    ),
    click.option(
        "--axes", help="The order of an array's axes: Y, X, C for bands, Z or T for frames."
    ),
    click.option(
        "--max-pixels",
        type=int,
        default=MAX_PIXELS,
        show_default=True,
        help="Refuse an image with more pixels than this.",
    ),
)


def reading(command: F) -> F:
    """Add the flags of ``ReadKeywords``."""
    for option in reversed(_READING):
        command = option(command)
    return command


device = click.option(
    "--device", default="auto", show_default=True, help="Where the network runs: cpu, cuda, mps."
)
include = click.option(
    "--include",
    multiple=True,
    metavar="PATTERN",
    help='Use only the images that match, as in "*_HR.png". "*" takes everything. May repeat.',
)
exclude = click.option(
    "--exclude",
    multiple=True,
    metavar="PATTERN",
    help='Leave out the images that match, as in "LR_*". May repeat.',
)
degrade = click.option(
    "--degrade",
    metavar="CHAIN",
    help=f"A YAML file of steps, a Real-ESRGAN options file, or one of {', '.join(BUILT_IN)}.",
)
