"""The options that several commands share."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from srdata.degradations.chain import BUILT_IN
from srdata.formats.options import MAX_PIXELS
from srdata.models.model import OVERLAP

F = TypeVar("F", bound=Callable[..., Any])


def group(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator that adds all the ``options`` to a command, in this order."""

    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def _keys(ctx: click.Context, option: click.Parameter, text: str | None) -> Sequence[str] | None:
    return None if text is None else [key.strip() for key in text.split(",")]


def _range(ctx: click.Context, option: click.Parameter, text: str | None) -> object:
    if not text:
        return None
    try:
        ends = [float(end) for end in re.split("[:,]", text)]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not WHITE or BLACK:WHITE.") from None
    return ends[0] if len(ends) == 1 else ends


as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
force = click.option(
    "--force",
    is_flag=True,
    help="Replace an output that srdata did not build, or is write-protected.",
)
jobs = click.option("--jobs", "-j", type=int, help="Threads.  [default: all usable cores]")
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
    help=f"A YAML file of steps, a trainer's options file, or one of {', '.join(BUILT_IN)}.",
)
#: A flag for each key of ``ReadKeywords``.
reading = group(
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
        help="The values of black and white, as in 0:3000 or for each band 0:3000,0:6000. auto "
        "finds them for the set, and each for every file.",
    ),
    click.option(
        "--lr-range",
        multiple=True,
        metavar="LOW:HIGH",
        callback=lambda ctx, option, given: given or None,
        help="The range of given LR images.  [default: found, if their units are not HR's]",
    ),
    click.option(
        "--variable",
        multiple=True,
        metavar="NAME",
        callback=lambda ctx, option, given: given or None,
        help="What to read of a NetCDF file. May repeat, to make bands.",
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
device = click.option(
    "--device", default="auto", show_default=True, help="Where the network runs: cpu, cuda, mps."
)
arch = click.option(
    "--arch",
    metavar="NAME",
    help="The network in --weights: srcnn, srcnn-915, fsrcnn, espcn or espcn-relu.  "
    "[default: what fits their shapes]",
)
registering = group(
    click.option("--align", is_flag=True, help="Warp HR to line up with your LR, and crop both."),
    click.option(
        "--match-color", is_flag=True, help="Give HR the colours and exposure of your LR."
    ),
)
#: A flag for each field of ``RunOptions``.
running = group(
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
    click.option(
        "--frames",
        type=int,
        metavar="N",
        help="For a network of clips, the frames that it takes.  [default: as trained, or found]",
    ),
    click.option("--half", is_flag=True, help="Compute in 16 bits, which is meant for a GPU."),
    click.option(
        "--model-range",
        type=int,
        metavar="1|255",
        help="The network's value of white.  [default: what does better on a small picture]",
    ),
)
