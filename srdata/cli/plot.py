"""``srdata plot``."""

from typing import Any

import click

from srdata.base.messages import count, printable
from srdata.cli import options
from srdata.cli.printing import print_json
from srdata.training.plot import X_AXES, plot


@click.command("plot")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option(
    "--output-path",
    "-o",
    metavar="FILE",
    default="curves.png",
    show_default=True,
    help="The picture, a .png or a .pdf.",
)
@click.option(
    "--name",
    "names",
    multiple=True,
    metavar="TEXT",
    help="A label for each run, in order.  [default: its folder's name]",
)
@click.option(
    "--x-axis",
    type=click.Choice(list(X_AXES)),
    default="steps",
    show_default=True,
    help="What the curves run along.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Replace a file that is not an earlier plot, or is write-protected.",
)
@options.as_json
def command(as_json: bool, names: tuple[str, ...], **flags: Any) -> None:
    """Draw the learning curves of runs together."""
    result = plot(**flags, names=names or None)
    if as_json:
        print_json(result)
    else:
        click.echo(f"Wrote {printable(result.path)} with {count(len(result.curves), 'run')}.")
