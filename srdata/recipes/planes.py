"""The paper protocol: from a picture and a recipe to LR and HR planes."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from srdata.degradations import cpu
from srdata.degradations.degradation import draw_from
from srdata.degradations.per_source import SourceDraw
from srdata.degradations.program import make_program, with_ending
from srdata.degradations.spans import digest_of
from srdata.pixels.color import to_channels
from srdata.pixels.levels import Array, to_depth, white_of
from srdata.pixels.resample import resize
from srdata.recipes.recipe import Recipe


class Planes(NamedTuple):
    """A stored LR and HR plane (C, H, W). ``factor`` is a place in the recipe's factors.

    Under a live recipe LR has a height and a width, but no channels.
    """

    scale: int
    factor: int
    lr: Array
    hr: Array


def hr_sizes(height: int, width: int, recipe: Recipe) -> Iterator[tuple[int, int, int, int]]:
    """Yield (scale, factor's place, HR height, HR width) for each plane that a source gives.

    Sides are cropped to a multiple of the scale. Resizing to that size instead would blur the
    ground truth and inflate PSNR.
    """
    for place, factor in enumerate(recipe.factors):
        for scale in recipe.scales:
            rows, columns = (int(side * factor) // scale * scale for side in (height, width))
            if rows and columns:
                yield scale, place, rows, columns


def make_planes(
    pixels: Array, recipe: Recipe, given_lr: Array | None = None
) -> tuple[list[Planes], dict[str, Any]]:
    """Return the planes of an upright picture, and the degradations that were drawn for it."""
    image = to_channels(pixels, recipe.color)
    white = white_of(image.dtype)
    rounded = recipe.color == "rgb"  # MATLAB resizes RGB as integers, and Y as doubles.
    degradation = SourceDraw(recipe.spans, recipe.seed, image)
    drawn: dict[str, Any] = dict(degradation.drawn)
    planes = []
    for scale, place, height, width in hr_sizes(image.shape[1], image.shape[2], recipe):
        factor, size = recipe.factors[place], (height, width)
        if factor == 1:
            hr = np.ascontiguousarray(image[:, :height, :width])
        else:
            hr = resize(image, factor, size, white, image.dtype, round_passes=rounded)
        small = (height // scale, width // scale)
        if recipe.live:
            lr = np.empty((0, *(size if recipe.upsampled else small)), recipe.dtype)
        elif recipe.chain:
            lr, hr, draws = frozen_pair(hr, scale, recipe)
            drawn.setdefault("draws", []).append(draws)
        elif given_lr is None:
            blurred = degradation.before_shrinking(hr, white)
            lr = resize(blurred, Fraction(1, scale), small, white, np.float64, round_passes=rounded)
            lr = _as_input(degradation.after_shrinking(lr, white), white, scale, size, recipe)
        else:
            lr = _given(given_lr[:height, :width], pixels.ndim == 2, recipe.color, white)
            lr = _as_input(degradation.after_shrinking(lr, white), white, scale, size, recipe)
        planes.append(Planes(scale, place, lr, to_depth(hr, white, recipe.dtype)))
    return planes, drawn


def frozen_pair(hr: Array, scale: int, recipe: Recipe) -> tuple[Array, Array, list[Any]]:
    """Run the recipe's chain once on a whole plane, with draws that its pixels and the seed fix.

    Returns LR in the recipe's type, HR in its own, and the draws.
    """
    assert recipe.chain is not None
    steps = draw_from(recipe.chain, int.from_bytes(digest_of(recipe.seed, hr), "little"))
    ended, size = with_ending(steps, recipe.upsampled), (hr.shape[1], hr.shape[2])
    lr, label = cpu.run(hr, make_program(ended, size, scale, shift_blocks=False))
    lr = to_depth(lr, 255, hr.dtype if recipe.color == "rgb" else recipe.dtype)  # As MATLAB rounds.
    return (
        to_depth(lr, white_of(lr.dtype), recipe.dtype),
        hr if label is None else to_depth(label, 255, hr.dtype),
        [step.plain() for step in steps],
    )


def _as_input(lr: Array, white: int, scale: int, hr: tuple[int, int], recipe: Recipe) -> Array:
    is_small = lr.shape[1:] == (hr[0] // scale, hr[1] // scale)  # A given LR may be enlarged.
    if recipe.upsampled and is_small:
        return resize(lr, scale, hr, white, recipe.dtype, round_passes=recipe.color == "rgb")
    return to_depth(lr, white, recipe.dtype)


def _given(lr: Array, grey_hr: bool, color: str, white: int) -> Array:
    """Return the user's LR picture in the colour model and depth of its HR."""
    if grey_hr and lr.ndim == 3:  # Studio-range Y would not match a grey HR's full range.
        channels = np.repeat(lr.mean(axis=2)[None], 3 if color == "rgb" else 1, axis=0)
    else:
        channels = to_channels(lr if grey_hr or lr.ndim == 3 else np.dstack([lr] * 3), color)
    return np.asarray(channels * (white / white_of(lr.dtype)))
