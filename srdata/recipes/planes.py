"""The paper protocol: from a picture and a recipe to LR and HR planes."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from srdata.degradations.per_source import SourceDraw
from srdata.pixels.color import to_channels
from srdata.pixels.levels import Array, to_depth, white_of
from srdata.pixels.resample import resize
from srdata.recipes.recipe import Recipe


class Planes(NamedTuple):
    """A stored LR and HR plane (C, H, W). ``factor`` is a place in the recipe's factors."""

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
) -> tuple[list[Planes], dict[str, float]]:
    """Return the planes of an upright picture, and the degradations that were drawn for it."""
    image = to_channels(pixels, recipe.color)
    white = white_of(image.dtype)
    rounded = recipe.color == "rgb"  # MATLAB resizes RGB as integers, and Y as doubles.
    degradation = SourceDraw(recipe.spans, recipe.seed, image)
    planes = []
    for scale, place, height, width in hr_sizes(image.shape[1], image.shape[2], recipe):
        factor, size = recipe.factors[place], (height, width)
        if factor == 1:
            hr = np.ascontiguousarray(image[:, :height, :width])
        else:
            hr = resize(image, factor, size, white, image.dtype, round_passes=rounded)
        small = (height // scale, width // scale)
        if given_lr is None:
            blurred = degradation.before_shrinking(hr, white)
            lr = resize(blurred, Fraction(1, scale), small, white, np.float64, round_passes=rounded)
        else:
            lr = _given(given_lr[:height, :width], pixels.ndim == 2, recipe.color, white)
        lr = degradation.after_shrinking(lr, white)
        if recipe.upsampled and lr.shape[1:] == small:  # A given LR may be enlarged already.
            lr = resize(lr, scale, size, white, recipe.dtype, round_passes=rounded)
        else:
            lr = to_depth(lr, white, recipe.dtype)
        planes.append(Planes(scale, place, lr, to_depth(hr, white, recipe.dtype)))
    return planes, degradation.drawn


def _given(lr: Array, grey_hr: bool, color: str, white: int) -> Array:
    """Return the user's LR picture in the colour model and depth of its HR."""
    if grey_hr and lr.ndim == 3:  # Studio-range Y would not match a grey HR's full range.
        channels = np.repeat(lr.mean(axis=2)[None], 3 if color == "rgb" else 1, axis=0)
    else:
        channels = to_channels(lr if grey_hr or lr.ndim == 3 else np.dstack([lr] * 3), color)
    return np.asarray(channels * (white / white_of(lr.dtype)))
