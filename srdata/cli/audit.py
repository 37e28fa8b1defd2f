"""``srdata audit``."""

import sys
from typing import Any

import click

from srdata.base.messages import bullets, count
from srdata.cli import options
from srdata.cli.printing import print_json, progress_bar
from srdata.inspection.audit import audit


@click.command(
    "audit",
    cls=options.Command,
    stray="--against",
    short_help="Find bad images, duplicates and copies of test images.",
)
@click.argument("images_dir", metavar="DIR")
@click.option(
    "--against", multiple=True, metavar="DIR", help="Test images to look for. May repeat."
)
@click.option(
    "--min-size", type=int, default=33, show_default=True, help="Report images with a shorter side."
)
@options.reading
@click.option("--color", type=click.Choice(["bands"]), help="Compare all the bands, by their mean.")
@options.jobs
@options.as_json
def command(as_json: bool, **flags: Any) -> None:
    """Find bad, enlarged and blocky images, duplicates, and copies of test images.

    Exits with 1 if a test image has leaked into DIR, or a file cannot be read.
    """
    with progress_bar("image") as progress:
        result = audit(**flags, progress=progress)
    if as_json:
        print_json(result)
    else:
        sections = {
            "Unreadable": [f"{item['name']}: {item['cause']}" for item in result.unreadable],
            f"Smaller than {flags['min_size']} pixels": result.too_small,
            "Enlarged from smaller images": result.enlarged,
            "Blocky from JPEG compression": result.blocky,
            "Exact duplicates": [" = ".join(group) for group in result.exact_duplicates],
            "Near duplicates": [" ~ ".join(group) for group in result.near_duplicates],
        }
        if flags["against"]:
            sections["Leaks"] = [
                f"{leak.image} is a copy of {leak.against} ({leak.how})" for leak in result.leaks
            ]
        click.echo(f"Audited {count(result.images, 'image')}.")
        for title, lines in sections.items():
            click.echo(f"{title}: {len(lines) or 'none'}{bullets(lines)}")
    if not result.ok:
        sys.exit(1)
