"""``srdata info``."""

from typing import Any

import click

from srdata.base.wording import few
from srdata.cli import options
from srdata.cli.printing import file_facts, print_facts, print_json
from srdata.inspection.info import info
from srdata.recipes.recipe import Recipe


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
    if result.recipe:
        facts["recipe"] = _in_words(Recipe.from_dict(result.recipe))
    if result.keys and result.value_range:
        black, white = result.value_range
        facts["read as"] = (
            f"input `{result.keys[0]}`, label `{result.keys[1]}`, {result.axes}, "
            f"values {black:g}-{white:g} (override with --keys, --value-range)"
        )
    print_facts(result.path, {**facts, "content_id": result.content_id})


def _in_words(recipe: Recipe) -> str:
    words = [
        f"{recipe.preset} x{few(recipe.scales, 99)}",
        recipe.color.upper(),
        "classic protocol" if recipe.compat else "paper protocol",
        not recipe.eval and f"stride {recipe.stride}",
        recipe.label_border and f"label border {recipe.label_border}",
        recipe.factors != (1,) and f"factors {few([f'{f:g}' for f in recipe.factors], 99)}",
        recipe.rotations != (0,) and f"rotations {few(recipe.rotations)}",
        recipe.flip and "flips",
        recipe.paired and "given LR images",
        *(f"{name} {low:g}:{high:g}" for name, (low, high) in recipe.spans.items()),
        recipe.degraded and f"seed {recipe.seed}",
        recipe.min_std and f"min std {recipe.min_std:g}",
        recipe.white_level and f"white level {recipe.white_level:g}",
    ]
    return "; ".join(word for word in words if isinstance(word, str))
