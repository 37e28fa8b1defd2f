"""Following a source's holes through the recipe, to the input pixels that they spoil."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from srdata.degradations.program import JPEG_REACH
from srdata.pixels.levels import Array
from srdata.pixels.masks import pooled, resized, widened
from srdata.pixels.resize import gaussian_radius
from srdata.recipes.recipe import Recipe


class Holes(NamedTuple):
    """The missing pixels of a source, and of its given LR image if it has one."""

    hr: Array
    lr: Array | None = None

    @classmethod
    def of(cls, pictures: list[Array], masks: list[Array | None]) -> "Holes | None":
        """Take the HR picture and any LR one, with their masks. None stands for no holes."""
        if all(mask is None for mask in masks):
            return None
        sizes = (picture.shape[:2] for picture in pictures)
        both = zip(sizes, masks, strict=True)
        return cls(*(np.zeros(s, bool) if m is None else m[: s[0], : s[1]] for s, m in both))


def spoilt_inputs(
    holes: Holes,
    recipe: Recipe,
    scale: int,
    factor: float,
    size: tuple[int, int],
    drawn: dict[str, float],
    chain_reach: int,
) -> Array | None:
    """Return which pixels of an input plane lie over a hole or draw on one, or None if none do.

    ``size`` is that of the HR plane, ``drawn`` holds the source's blur and JPEG quality, and
    ``chain_reach`` is how many HR pixels a frozen chain looks around.
    """
    hr = holes.hr[: size[0], : size[1]] if factor == 1 else resized(holes.hr, factor, size)
    if recipe.chain:  # A live one is kept off the holes as it runs.
        spoilt = pooled(widened(hr, chain_reach) if chain_reach else hr, recipe.grid.ratio)
        return spoilt if spoilt.any() else None
    small = size[0] // scale, size[1] // scale
    if holes.lr is None:
        blurred = widened(hr, gaussian_radius(drawn["blur"])) if drawn.get("blur") else hr
        lr = resized(blurred, Fraction(1, scale), small)
    else:
        lr = holes.lr[: size[0], : size[1]]
    if drawn.get("jpeg"):
        lr = widened(lr, JPEG_REACH)
    if recipe.upsampled and lr.shape == small:
        lr = resized(lr, scale, size)
    spoilt = lr | pooled(hr, recipe.grid.ratio)
    return spoilt if spoilt.any() else None
