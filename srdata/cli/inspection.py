"""``srdata info``, ``verify``, ``preview`` and ``audit``."""

import sys
from typing import Any

import click

from srdata.base.messages import bullets, count, printable
from srdata.cli import options
from srdata.cli.parsing import Command
from srdata.cli.printing import file_facts, print_facts, print_json, progress_bar
from srdata.degradations.chain import Degradation
from srdata.inspection.info import info
from srdata.inspection.preview import preview
from srdata.inspection.verify import verify


@click.command("info")
@click.argument("h5_file", metavar="FILE")
@options.keys
@options.value_range
@options.as_json
def info_command(as_json: bool, **flags: Any) -> None:
    """Describe a file of pairs, ours or another tool's."""
    result = info(**flags)
    if as_json:
        print_json(result)
        return
    facts = file_facts(result)
    if result.keys and result.value_range:
        black, white = result.value_range
        facts["read as"] = (
            f"input `{result.keys[0]}`, label `{result.keys[1]}`, {result.axes}, "
            f"values {black:g}-{white:g} (override with --keys, --value-range)"
        )
    facts["content_id"] = result.content_id
    if steps := (result.recipe or {}).get("chain"):
        facts["steps"] = str(Degradation(steps)).splitlines()
    print_facts(result.path, facts)


@click.command("verify")
@click.argument("h5_file", metavar="FILE")
@options.keys
@options.value_range
@options.as_json
def verify_command(as_json: bool, **flags: Any) -> None:
    """Check a file's checksums, index, shapes and values.

    Exits with 1 if anything is wrong.
    """
    result = verify(**flags)
    if as_json:
        print_json(result)
    elif result.ok:
        sums = "checksums match" if result.checksums else "it has no checksums to compare"
        click.echo(
            f"{printable(result.path)} is OK: {count(result.pairs, 'pair')} read, and {sums}."
        )
    else:
        click.echo(f"{printable(result.path)} FAILED:{bullets(result.problems)}")
        if result.pairs:
            click.echo("Copy it again, or rebuild it with `srdata prepare`.")
    if not result.ok:
        sys.exit(1)


@click.command("preview")
@click.argument("h5_file", metavar="FILE")
@click.option(
    "--output-path", "-o", metavar="PNG", default="sheet.png", show_default=True, help="The sheet."
)
@click.option("--count", type=int, help="How many pairs to show.  [default: 12; 4 with a chain]")
@click.option("--draws", type=int, help="How many draws of a live chain for each.  [default: 4]")
@options.degrade
@click.option("--seed", type=int, default=0, show_default=True, help="Decides pairs and draws.")
@click.option("--worst", is_flag=True, help="Show the images that --align left furthest off.")
@click.option("--dropped", is_flag=True, help="Show the pairs that --min-std dropped.")
@click.option(
    "--force",
    is_flag=True,
    help="Replace a picture that is not an earlier sheet, or is write-protected.",
)
@options.keys
@options.value_range
@options.as_json
def preview_command(as_json: bool, **flags: Any) -> None:
    """Draw a labelled contact sheet of a file's pairs."""
    result = preview(**flags)
    if as_json:
        print_json(result)
    else:
        click.echo(f"Wrote {printable(result.path)} with {count(len(result.indices), 'pair')}.")


@click.command(
    "audit",
    cls=Command,
    path_option="--against",
)
@click.argument("images_dir", metavar="DIR")
@click.option(
    "--against", multiple=True, metavar="DIR", help="Test images to look for. May repeat."
)
@click.option(
    "--min-size", type=int, default=33, show_default=True, help="Report images with a shorter side."
)
@click.option("--keep", metavar="FILE", help="Write a list of the sound images, for prepare.")
@click.option("--force", is_flag=True, help="Replace a file that is not an earlier list.")
@options.reading
@click.option("--color", type=click.Choice(["bands"]), help="Compare all the bands, by their mean.")
@options.jobs
@options.as_json
def audit_command(as_json: bool, **flags: Any) -> None:
    """Find bad, enlarged, blocky and blurry images, duplicates, and copies of test images.

    Exits with 1 if a test image has leaked into DIR, or a file cannot be read.
    """
    from srdata.inspection.audit import audit  # The other commands here need no image decoders.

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
            "Out of focus or shaken": result.blurry,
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
        if flags["keep"]:
            click.echo(f"Wrote {printable(flags['keep'])} with {count(len(result.kept), 'image')}.")
    if not result.ok:
        sys.exit(1)
