"""``srdata evaluate``."""

from dataclasses import asdict
from typing import Any

import click

from srdata.cli import networks, options
from srdata.cli.printing import print_json, progress_bar
from srdata.recipes.recipe import COLORS
from srdata.scoring.evaluate import evaluate
from srdata.scoring.tables import FORMATS


@click.command("evaluate", cls=options.Command)
@click.argument("sets", metavar="[SET]...", nargs=-1)
@click.option(
    "--scale",
    type=int,
    multiple=True,
    help="One or more, as in 2 3 4. A folder needs it, unless the weights give it.",
)
@options.include
@options.exclude
@click.option("--weights", metavar="FILE", help="A checkpoint, or a classic script's state dict.")
@networks.arch
@click.option(
    "--model", metavar="MODULE:FACTORY", help="Your own network; --weights are loaded into it."
)
@click.option("--results-dir", metavar="DIR", help="Images that another tool wrote, by name.")
@click.option(
    "--color", type=click.Choice(COLORS), default="y", show_default=True, help="What is scored."
)
@click.option(
    "--shave", type=int, help="Pixels left out on each side.  [default: the scale; 0 at scale 1]"
)
@click.option(
    "--format",
    "style",
    type=click.Choice(list(FORMATS)),
    default="text",
    show_default=True,
    help="How to print the table.",
)
@click.option("--per-image", is_flag=True, help="Add each image's scores.")
@options.device
@options.white_level
@options.max_pixels
@options.keys
@options.value_range
@options.as_json
def command(
    sets: tuple[str, ...], style: str, per_image: bool, as_json: bool, **flags: Any
) -> None:
    """Print PSNR and SSIM as the papers compute them, beside bicubic.

    A SET is a folder of images or a file from `prepare --eval`. With none, the bundled samples are
    used. At scale 1, as for denoising, the baseline is the input itself.
    """
    if not sets:
        click.echo("No SET given, so using the bundled sample images.", err=True)
    networks.say_assumed(flags["weights"], flags["arch"], flags["model"])
    with progress_bar("image") as progress:
        result = evaluate(sets or None, **flags, progress=progress)
    if as_json:
        rows = [
            {**asdict(row), "images": row.images, "protocol": result.protocol} for row in result
        ]
        print_json(
            [{k: v for k, v in row.items() if per_image or k != "per_image"} for row in rows]
        )
    else:
        click.echo(FORMATS[style](result, per_image))
