"""How the size of an LR image or a result follows from its HR image's."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

Size: TypeAlias = tuple[int, int]  #: Height and width.

# Sets are often cut to 12, which serves x2, x3 and x4 at once, or to suit a network.
_USUAL_MULTIPLES = (12, 8, 16, 24, 32, 48, 60, 64)


def cut_to(size: Size, multiple: int) -> Size:
    return size[0] // multiple * multiple, size[1] // multiple * multiple


def is_small(lr: Size, hr: Size, scale: int, multiple: int) -> bool:
    """Whether ``lr`` is ``hr``, cut to ``multiple``, shrunk by ``scale``."""
    return (lr[0] * scale, lr[1] * scale) == cut_to(hr, multiple)


def is_enlarged(image: Size, hr: Size, scale: int, multiple: int) -> bool:
    """Whether ``image`` has the size of ``hr`` cut to ``multiple``, less what the scale cuts."""
    return cut_to(image, scale) == cut_to(hr, multiple) and (
        multiple == scale or image == cut_to(hr, multiple)
    )


def common_multiple(
    pairs: Sequence[tuple[Size, Size]], scale: int, fits: Callable[[Size, Size, int, int], bool]
) -> int:
    """Return the cut that explains the most (image, hr) ``pairs``. In doubt, it is the scale."""
    multiples = [scale, *(m for m in _USUAL_MULTIPLES if m % scale == 0)]
    if all(fits(*pair, scale, scale) for pair in pairs):
        return scale
    return max(multiples, key=lambda m: sum(fits(*pair, scale, m) for pair in pairs))
