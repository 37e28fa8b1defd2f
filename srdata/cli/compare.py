"""``srdata compare``."""

from typing import Any

import click

from srdata.base.messages import printable
from srdata.cli import methods, options
from srdata.cli.evaluate import rows_of
from srdata.cli.printing import print_json
from srdata.scoring.compare import compare


@click.command(
    "compare",
    cls=methods.Command,
    headings=methods.HEADINGS,
    short_help="Draw the papers' figure of enlarged crops.",
)
@click.argument("image", metavar="IMAGE")
@click.option("--scale", type=int, help="Needed unless the weights give it.")
@click.option(
    "--output-path",
    "-o",
    metavar="FILE",
    default="figure.png",
    show_default=True,
    help="A PNG or a PDF.",
)
@click.option(
    "--box",
    metavar="X,Y,WIDTH,HEIGHT",
    help="What to enlarge, in HR pixels.  [default: where the methods differ most]",
)
@click.option("--force", is_flag=True, help="Replace a file that is not an earlier figure.")
@options.as_json
@methods.method_options
def command(as_json: bool, **flags: Any) -> None:
    """Draw the papers' figure: crops of HR, bicubic and each method, with their scores."""
    result = compare(**flags)
    methods.say_notes(result.scores)
    if as_json:
        print_json({"path": result.path, "box": result.box, "rows": rows_of(result.scores, False)})
    else:
        box = ",".join(map(str, result.box))
        click.echo(f"Wrote {printable(result.path)}, with --box {box}.")
        click.echo(printable(result.scores.protocol))
