"""``srdata upscale``."""

from typing import Any

import click

from srdata.base.messages import few
from srdata.cli import options
from srdata.cli.parsing import SCALE, Command
from srdata.cli.printing import print_json, print_note, progress_bar
from srdata.formats.registry import WRITERS
from srdata.pixels.levels import Units


def _only_one(ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> str | None:
    if len(values) > 1:
        raise click.BadParameter("upscale runs one network. To see several, use `srdata compare`.")
    return values[0] if values else None


@click.command("upscale", cls=Command)
@click.argument("images", metavar="IMAGE_OR_FOLDER")
@click.option(
    "--weights",
    multiple=True,
    callback=_only_one,
    metavar="FILE",
    help="A checkpoint: ours, a classic one, or one that spandrel knows.",
)
@click.option(
    "--model",
    multiple=True,
    callback=_only_one,
    metavar="FILE.py:NET",
    help="Your own network; --weights are loaded into it. Or bicubic, for no network.",
)
@click.option(
    "--output-path", "-o", metavar="PATH", required=True, help="An image file, or a folder."
)
@click.option(
    "--format",
    metavar="NAME",
    help=f"For a folder, one of {', '.join(suffix[1:] for suffix in WRITERS)}.  "
    "[default: png, or the input's own where PNG would lose something]",
)
@click.option("--skip-bad", is_flag=True, help="Go on without the images that cannot be read.")
@options.arch
@click.option("--scale", type=SCALE, help="Needed if the weights do not record it.")
@click.option(
    "--compare",
    is_flag=True,
    help="Also write NAME_compare: bicubic, or at scale 1 the input, beside the model.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Replace files that are not earlier results, or are write-protected.",
)
@options.running
@options.device
@options.reading
@options.as_json
def upscale_command(as_json: bool, **flags: Any) -> None:
    """Enlarge images with a trained network, or at scale 1 restore them."""
    from srdata.inference.upscale import upscale  # It imports torch, which --help can do without.

    with progress_bar("image") as progress:
        result = upscale(**flags, progress=progress)
    print_note(result.note)
    if as_json:
        print_json(result)
        return
    done = f"Enlarged x{result.scale}." if result.scale > 1 else "Restored at the same size."
    click.echo(f"{done} Wrote {few(result.outputs + result.comparisons)}.")
    if result.range:
        click.echo(f"The result's range is {Units(result.range)}.")
    if result.scale == 1 and result.comparisons:
        click.echo("A comparison has the input on the left.")
