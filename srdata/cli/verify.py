"""``srdata verify``."""

import sys
from typing import Any

import click

from srdata.base.messages import bullets, count, printable
from srdata.cli import options
from srdata.cli.printing import print_json
from srdata.inspection.verify import verify


@click.command("verify")
@click.argument("h5_file", metavar="FILE")
@options.keys
@options.value_range
@options.as_json
def command(as_json: bool, **flags: Any) -> None:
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
        way_out = "\nCopy it again, or rebuild it with `srdata prepare`." * bool(result.pairs)
        click.echo(f"{printable(result.path)} FAILED:{bullets(result.problems)}{way_out}")
    if not result.ok:
        sys.exit(1)
