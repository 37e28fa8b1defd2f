"""What the commands that take ``--weights`` share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from srdata.base.messages import printable
from srdata.models.model import OVERLAP

_Command = TypeVar("_Command", bound=Callable[..., Any])

arch = click.option(
    "--arch",
    metavar="NAME",
    help="The network in --weights: srcnn, srcnn-915, fsrcnn, espcn or espcn-relu.  "
    "[default: what fits their shapes]",
)
_RUNNING = (
    click.option(
        "--pad-to",
        type=int,
        metavar="N",
        help="Pad the network's input to a multiple of N, as window attention needs.",
    ),
    click.option(
        "--tile",
        type=int,
        metavar="N",
        help="Run the network on tiles of N LR pixels a side, to save memory; 0 for none.  "
        "[default: only upscale uses tiles]",
    ),
    click.option(
        "--tile-overlap",
        type=int,
        metavar="N",
        help=f"LR pixels that the network also sees on each side of a tile.  [default: {OVERLAP}]",
    ),
    click.option(
        "--self-ensemble",
        is_flag=True,
        help="Average the results for the eight flips and turns, as in the papers' EDSR+.",
    ),
    click.option("--half", is_flag=True, help="Compute in 16 bits, which is meant for a GPU."),
)


def running(command: _Command) -> _Command:
    """Add a flag for each field of ``RunOptions``."""
    for option in reversed(_RUNNING):
        command = option(command)
    return command


def say_note(note: str | None) -> None:
    if note:
        click.echo(f"Note: {printable(note)}", err=True)
