"""``srdata info``."""

from typing import Any

import click

from srdata.cli import options
from srdata.cli.printing import file_facts, print_facts, print_json
from srdata.degradations.chain import Degradation
from srdata.inspection.info import info


@click.command("info")
@click.argument("h5_file", metavar="FILE")
@options.keys
@options.value_range
@options.as_json
def command(as_json: bool, **flags: Any) -> None:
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
