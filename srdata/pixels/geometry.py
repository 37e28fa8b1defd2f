"""All arithmetic with a scale, which may be a fraction such as 3/2."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

Size: TypeAlias = tuple[int, int]  #: Height and width.


@dataclass(frozen=True)
class Geometry:
    """``hr`` pixels of HR cover ``lr`` pixels of LR, and no fewer do so exactly.

    Such a square is a *block*. The edges of the two planes' pixels meet only at those of blocks,
    so patches and tiles begin and end there. A side is a number, or an array of them.
    """

    hr: int
    lr: int = 1

    @staticmethod
    @lru_cache(maxsize=1024)
    def of(scale: float) -> "Geometry":
        ratio = Fraction(scale).limit_denominator(10_000)
        return Geometry(ratio.numerator, ratio.denominator)

    @property
    def ratio(self) -> Fraction:
        return Fraction(self.hr, self.lr)

    def large(self, side: Any) -> Any:
        """Return the HR pixels that ``side`` LR pixels cover, to the nearest."""
        return _nearest(side * self.hr, self.lr)

    def small(self, side: Any) -> Any:
        """Undo ``large``."""
        return _nearest(side * self.lr, self.hr)

    def large_size(self, size: tuple[int, ...]) -> Size:
        return self.large(size[0]), self.large(size[1])

    def small_size(self, size: tuple[int, ...]) -> Size:
        return self.small(size[0]), self.small(size[1])

    def covering(self, side: int) -> int:
        """Return the HR pixels that ``side`` LR pixels reach into."""
        return -(-side * self.hr // self.lr)

    def in_lr_blocks(self, side: float) -> int:
        """Round an LR side up to whole blocks."""
        return math.ceil(side / self.lr) * self.lr

    def in_hr_blocks(self, side: float) -> int:
        """Round an HR side up to whole blocks."""
        return math.ceil(side / self.hr) * self.hr


def cut_to(size: tuple[int, ...], multiple: float) -> Size:
    """Return the largest multiple of ``multiple`` within each side.

    That of a fraction is rounded, which is LIIF's crop. So unlike one of ``Geometry.hr``, it may
    end inside a block, and cutting it again may make it smaller.
    """
    geometry = Geometry.of(multiple)
    return geometry.large_size(tuple(side * geometry.lr // geometry.hr for side in size))


def _nearest(dividend: Any, divisor: int) -> Any:
    """A half goes to the even number, as with the ``round`` in LIIF's code."""
    if divisor == 1:
        return dividend
    if isinstance(dividend, np.ndarray):
        return np.rint(dividend / divisor).astype(np.int64)
    return round(dividend / divisor)
