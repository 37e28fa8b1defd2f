"""Progress bars, JSON, and the summary of a file."""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, Any

import click

from srdata.base.messages import count, few, format_bytes, printable
from srdata.base.parallel import Progress
from srdata.base.validation import as_list
from srdata.degradations.chain import built_in_name
from srdata.formats.options import is_set
from srdata.pixels.levels import exactly
from srdata.recipes.recipe import Recipe

if TYPE_CHECKING:
    from srdata.inspection.info import Info


@contextmanager
def progress_bar(unit: str) -> Iterator[Progress | None]:
    """Yield a ``progress`` callback, or None off a terminal. A bar is closed when it is full."""
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    bar: Any = None

    def update(done: int, total: int) -> None:
        nonlocal bar
        if bar is None:
            bar = tqdm(total=total, initial=done, unit=unit, leave=False, dynamic_ncols=True)
        bar.update(done - bar.n)
        if done == total:
            bar.close()
            bar = None

    try:
        yield update
    finally:
        if bar is not None:
            bar.close()


def print_table(table: str, style: str) -> None:
    """Print a table. For another program it is UTF-8, whatever Windows' code page is."""
    for_a_program = style != "text" and not sys.stdout.isatty()
    click.echo(table.encode(errors="backslashreplace") if for_a_program else table)


def print_json(result: Any) -> None:
    click.echo(json.dumps(_jsonable(result), indent=2))


def _jsonable(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        value = asdict(value)
    if isinstance(value, dict):
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_jsonable(item) for item in value]
    # JSON has no infinity, which is the PSNR of a perfect result.
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_facts(title: str, facts: dict[str, object]) -> None:
    """Print a line for each fact that is not empty, or for each item of one that is a list."""
    click.echo(printable(title))
    width = max(map(len, facts))
    for name, value in facts.items():
        for place, line in enumerate(as_list(value or [])):
            click.echo(f"  {'' if place else name:<{width}}  {printable(line)}")


def file_facts(info: "Info") -> dict[str, object]:
    """Return the summary of a file for ``print_facts``. A fact that does not apply is falsy."""
    recipe = Recipe.from_dict(info.recipe) if info.recipe else None
    reading = recipe.reading if recipe else None
    sources = f" from {count(info.sources, 'image')}" if info.sources is not None else ""
    if info.clips is not None:
        sources = f" from {count(info.sources or 0, 'frame')} in {count(info.clips, 'clip')}"
    shapes = f"LR {info.lr_shape}, HR {info.hr_shape}" if info.lr_shape else "differ by image"
    skipped = [item["name"] for item in info.skipped]
    dropped = (
        (info.dropped, count(info.dropped, "flat pair")),
        (info.dropped_for_holes, f"{count(info.dropped_for_holes, 'pair')} on or near holes"),
    )
    pairs = count(info.pairs, "whole image") if info.kind == "images" else f"{info.pairs:,}"
    return {
        "recipe": recipe and _recipe_in_words(recipe),
        "chain": recipe and _chain_in_words(recipe, info.layout),
        "pairs": f"{pairs}{sources}",
        "shapes": shapes,
        "size": f"{format_bytes(info.size)}, {info.layout} layout, {info.dtype}",
        "shard": info.part and f"{info.part['index']}/{info.part['count']}",
        "too small": _listed(info.too_small, "smaller than a patch"),
        "too short": info.too_short
        and f"{count(len(info.too_short), 'clip')}: {few(info.too_short)}",
        "skipped": _listed(skipped, "unusable"),
        "registered": recipe and info.registration and _registration(info.registration, recipe),
        "range": reading
        and ("each file's own" if reading.each else reading.range and str(reading.units)),
        "LR range": reading and reading.lr_range and str(reading.for_lr().units),
        "clipped": _clipped(info, recipe),
        "missing": info.missing and count(info.missing, "pixel"),
        "dropped": [words for number, words in dropped if number],
    }


def _registration(found: dict[str, Any], recipe: Recipe) -> list[str]:
    lines = {
        "typically shifted by {shift:.1f} HR pixels, zoomed {zoom:.3f} times and turned by "
        "{turn:.2f} degrees": recipe.align,
        "colours typically changed by {color_change:.1f} levels": recipe.match_color,
        "typically {error:.2f} HR pixels remain, and at most {worst_error:.2f}, in {worst}": True,
        "{holes:.1%} of the area still differs, and is left out": found["holes"],
    }
    found = found | {"turn": round(found["turn"], 2) + 0.0}  # So that it is never -0.00.
    return [line.format(**found) for line, applies in lines.items() if applies]


def _clipped(info: "Info", recipe: Recipe | None) -> str | None:
    """Say how many values lay outside ``--range``, if there is one and they were counted."""
    if not (recipe and recipe.reading.ranged):
        return None
    is_dry_run = not info.content_id
    if is_dry_run or (info.layout != "compact" and not info.clipped):  # Only compact stores it.
        return None
    words = f"{count(info.clipped, 'value')} outside the range"
    if info.clipped and (recipe.eval or recipe.unclipped):
        words += "; scores use them as they are"
    return words


def _listed(names: list[str], what: str) -> str:
    return f"{count(len(names), 'image')} {what}: {few(names)}" if names else ""


def print_loading(info: "Info") -> None:
    """Tell the user how to load the file that was just written."""
    if info.part and info.part["count"] > 1:
        click.echo("Join the shards with `srdata merge`, or give a Dataset the list of them.")
    else:
        name = "H5EvalDataset" if info.kind == "images" else "H5PatchDataset"
        call = f"{name}({info.path!r})"
        if info.layout == "compact" and Recipe.from_dict(info.recipe or {}).wants_augmenting:
            call = f"{name}({info.path!r}, random_crop=True, flips=True)"
        click.echo(f"Load it with:\n  from srdata import {name}; dataset = {call}")


def _recipe_in_words(recipe: Recipe) -> str:
    color = "grey" if recipe.makes_grey else recipe.color.upper()
    words = [
        f"{recipe.preset} x{few(recipe.scales, 99)}",
        count(recipe.channels, "band") if recipe.color == "bands" else color,
        recipe.reading.bands and f"from bands {few(recipe.reading.bands, 20)}",
        "classic protocol" if recipe.compat else "paper protocol",
        recipe.frames and not recipe.eval and count(recipe.frames, "frame"),
        not recipe.eval and f"stride {recipe.stride}",
        recipe.label_border and f"label border {recipe.label_border}",
        recipe.factors != (1,) and f"factors {few([f'{f:g}' for f in recipe.factors], 99)}",
        recipe.rotations != (0,) and f"rotations {few(recipe.rotations)}",
        recipe.flip and "flips",
        recipe.random_crop and "random crops",
        recipe.paired and "given LR images",
        *(f"{name} {low:g}:{high:g}" for name, (low, high) in recipe.spans.items()),
        recipe.denoising and "unclipped",
        recipe.degraded and f"seed {recipe.seed}",
        recipe.min_std and f"min std {recipe.min_std:g}",
        *(_option_in_words(*option) for option in recipe.reading.recorded().items()),
    ]
    return "; ".join(word for word in words if isinstance(word, str))


def _option_in_words(name: str, value: object) -> str | None:
    """Describe a reading option that is set. The bands and the range are told elsewhere."""
    if name in ("bands", "range", "lr_range") or not is_set(value):
        return None
    words = "no data" if name == "nodata" else name.replace("_", " ")
    if value is True:
        return words
    if isinstance(value, tuple):
        value = few(value, 20)
    return f"{words} {exactly(value) if isinstance(value, float) else value}"


def _chain_in_words(recipe: Recipe, layout: str) -> str | None:
    if recipe.chain is None:
        return None
    name = built_in_name(recipe.chain) or count(len(recipe.chain.to_list()), "step")
    live = recipe.live and layout == "compact"
    return f"{name}, {'drawn afresh for each sample' if live else 'with its draws frozen'}"


def print_note(note: str | None) -> None:
    if note:
        click.echo(f"Note: {printable(note)}", err=True)
