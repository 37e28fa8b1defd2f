"""The part of an image that a figure enlarges."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from srdata.base.validation import as_list, whole_number
from srdata.errors import OptionError
from srdata.pixels.levels import Array

_SMALLEST, _LARGEST = 16, 96


class Box(NamedTuple):
    """In HR pixels, from the top left."""

    x: int
    y: int
    width: int
    height: int

    @classmethod
    def of(cls, given: str | Sequence[int]) -> "Box":
        numbers = as_list(given)
        if isinstance(given, str) and re.fullmatch(r"[\s(\[]*\d+([\s,x]+\d+)*[\s)\]]*", given):
            numbers = list(map(int, re.findall(r"\d+", given)))
        if len(numbers) not in (3, 4):
            raise OptionError(
                f"--box takes X,Y,WIDTH,HEIGHT or X,Y,SIDE in HR pixels, not {given!r}."
            )
        x, y = (whole_number("--box's X and Y", number, 0) for number in numbers[:2])
        width, height = (whole_number("--box's size", numbers[place], 1) for place in (2, -1))
        return cls(x, y, width, height)

    def cut(self, planes: Array) -> Array:
        _, height, width = planes.shape
        if self.x + self.width > width or self.y + self.height > height:
            raise OptionError(
                f"--box {','.join(map(str, self))} leaves the image, which is {width}x{height}. "
                "It is X,Y,WIDTH,HEIGHT in HR pixels, from the top left."
            )
        return planes[:, self.y : self.y + self.height, self.x : self.x + self.width]


def where_they_differ(pictures: Sequence[Array], border: int) -> Box:
    """Return the square in which ``pictures`` (C, H, W) vary most, clear of a ``border``."""
    _, height, width = pictures[0].shape
    side = min(height, width, int(np.clip(min(height, width) // 5, _SMALLEST, _LARGEST)))
    border = min(border, (min(height, width) - side) // 2)
    inner = np.s_[:, border : height - border, border : width - border]
    spread = np.var([picture[inner].mean(axis=0, dtype=np.float32) for picture in pictures], axis=0)
    for _ in range(2):  # Sum over the square, one axis at a time.
        running = np.pad(spread.cumsum(axis=0, dtype=np.float64), ((1, 0), (0, 0)))
        spread = (running[side:] - running[:-side]).T
    y, x = np.unravel_index(spread.argmax(), spread.shape)
    return Box(int(x) + border, int(y) + border, side, side)
