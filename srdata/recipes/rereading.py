"""Reading new images as those that a network learnt from were read."""

from dataclasses import replace
from typing import Any, cast

from srdata.formats.options import Measuring, MeasuringOptions
from srdata.formats.read import Decoder
from srdata.recipes.recipe import Recipe


def decoder_like(
    recipe: Recipe | None,
    white_level: float | None,
    max_pixels: int,
    options: MeasuringOptions,
    color: str | None = None,
) -> Decoder:
    """Take from ``recipe`` whatever the user's ``white_level`` and ``options`` leave open.

    A ``color`` of "bands" keeps the bands even if the recipe did not.
    """
    given: dict[str, Any] = {k: v for k, v in options.items() if v is not None and v is not False}
    color = color if color == "bands" else None
    if recipe is not None:
        recorded = {name: getattr(recipe, name) for name in MeasuringOptions.__annotations__}
        if white_level is not None:
            recorded["range"] = None
        elif "range" not in given:
            white_level = recipe.white_level
        if recipe.color == "bands" or not (color or _asks_for_bands(options, recipe)):
            color = recipe.color
        given = recorded | given
    measuring = Measuring.of(cast(MeasuringOptions, given), color)
    recalled = measuring.axes is not None and options.get("axes") is None
    return Decoder(white_level, max_pixels, replace(measuring, recalled=recalled))


def _asks_for_bands(options: MeasuringOptions, recipe: Recipe) -> bool:
    """Whether the user's bands or ranges are not those of the recipe's colours."""
    own = Measuring.of(options)
    other_bands = own.bands not in (None, recipe.bands)
    ranges = len(own.range or ())
    return other_bands or (ranges > 1 and ranges != recipe.channels)
