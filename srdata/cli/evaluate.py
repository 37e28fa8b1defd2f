"""``srdata evaluate``."""

from dataclasses import asdict
from typing import Any

import click

from srdata.cli import methods, options
from srdata.cli.printing import print_json, print_table, progress_bar
from srdata.scoring.evaluate import evaluate
from srdata.scoring.tables import FORMATS, Evaluation, require_one_layout


@click.command("evaluate", cls=methods.Command, headings={**methods.HEADINGS, "style": "Output"})
@click.argument("sets", metavar="[SET]...", nargs=-1)
@click.option(
    "--scale",
    type=int,
    multiple=True,
    help="One or more, as in 2 3 4. A folder needs it, unless the weights give it.",
)
@methods.method_options
@click.option(
    "--format",
    "style",
    type=click.Choice(FORMATS),
    default="text",
    show_default=True,
    help="How to print the table.",
)
@click.option("--pivot", is_flag=True, help="The papers' layout, with the best two marked.")
@click.option("--per-image", is_flag=True, help="Add each image's scores.")
@click.option("--save-dir", metavar="DIR", help="Keep the networks' outputs here.")
@options.as_json
def command(
    sets: tuple[str, ...] | None,
    style: str,
    pivot: bool,
    per_image: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Print PSNR and SSIM as the papers compute them, beside bicubic.

    A SET is a folder of images, a downloaded set's name, or a file from `prepare --eval`. With
    none, the bundled samples are used. At scale 1, as for denoising, the baseline is the input.
    """
    require_one_layout(per_image, pivot)
    if not sets:
        click.echo("No SET given, so using the bundled sample images.", err=True)
    with progress_bar("image") as progress:
        result = evaluate(sets, **flags, progress=progress)
    methods.say_notes(result)
    if as_json:
        print_json(rows_of(result, per_image))
    else:
        print_table(getattr(result, f"to_{style}")(per_image=per_image, pivot=pivot), style)


def rows_of(result: Evaluation, per_image: bool) -> list[dict[str, Any]]:
    """Return the rows for JSON, which has ``metrics`` only if there are some."""

    def without_unused(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {k: v for k, v in fields if v != {} and (per_image or k != "per_image")}

    return [
        {
            **asdict(row, dict_factory=without_unused),
            "images": row.images,
            "protocol": result.protocol,
        }
        for row in result
    ]
