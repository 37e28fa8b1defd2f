"""``srdata export``."""

from typing import Any

import click

from srdata.base.messages import count, format_bytes, printable
from srdata.building.export import TARGETS, export
from srdata.cli import options
from srdata.cli.printing import print_json, progress_bar


@click.command("export")
@click.argument("h5_file", metavar="FILE")
@click.option(
    "--output-path", "-o", metavar="PATH", required=True, help="A file, or for images a folder."
)
@click.option(
    "--to",
    type=click.Choice(TARGETS),
    default="classic",
    show_default=True,
    help="lr/hr arrays from 0 to 255; data/label arrays from 0 to 1; or HR and LR folders of PNGs.",
)
@click.option("--seed", type=int, help="Decides the draws of a live chain.  [default: the file's]")
@options.force
@options.keys
@options.value_range
@options.as_json
def command(as_json: bool, **flags: Any) -> None:
    """Write a file's pairs in a form that another tool reads."""
    with progress_bar("pair") as progress:
        result = export(**flags, progress=progress)
    if as_json:
        print_json(result)
    else:
        what = count(result.pairs, "PNG pair" if result.to == "images" else "pair")
        click.echo(
            f"Wrote {printable(result.path)} ({result.to}): {what}, {format_bytes(result.size)}."
        )
