"""``srdata preview``."""

from typing import Any

import click

from srdata.base.messages import count, printable
from srdata.cli import options
from srdata.cli.printing import print_json
from srdata.inspection.preview import preview


@click.command("preview")
@click.argument("h5_file", metavar="FILE")
@click.option(
    "--output-path", "-o", metavar="PNG", default="sheet.png", show_default=True, help="The sheet."
)
@click.option("--count", type=int, help="How many pairs to show.  [default: 12; 4 with a chain]")
@click.option("--draws", type=int, help="How many draws of a live chain for each.  [default: 4]")
@options.degrade
@click.option("--seed", type=int, default=0, show_default=True, help="Decides pairs and draws.")
@click.option("--dropped", is_flag=True, help="Show the pairs that --min-std dropped.")
@click.option(
    "--force",
    is_flag=True,
    help="Replace a picture that is not an earlier sheet, or is write-protected.",
)
@options.keys
@options.value_range
@options.as_json
def command(as_json: bool, **flags: Any) -> None:
    """Draw a labelled contact sheet of a file's pairs."""
    result = preview(**flags)
    if as_json:
        print_json(result)
    else:
        click.echo(f"Wrote {printable(result.path)} with {count(len(result.indices), 'pair')}.")
