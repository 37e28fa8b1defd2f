"""``srdata merge``."""

from typing import Any

import click

from srdata.building.merge import merge
from srdata.cli import options
from srdata.cli.printing import file_facts, print_facts, print_json, print_loading, progress_bar


@click.command("merge")
@click.argument("shards", metavar="SHARD...", nargs=-1, required=True)
@click.option("--output-path", "-o", metavar="FILE", required=True, help="The joined file.")
@options.force
@options.as_json
def command(as_json: bool, **flags: Any) -> None:
    """Join the parts that `prepare --shard` built, given in any order."""
    with progress_bar("image") as progress:
        result = merge(**flags, progress=progress)
    if as_json:
        print_json(result)
    else:
        print_facts(f"Wrote {result.path}", file_facts(result))
        print_loading(result)
