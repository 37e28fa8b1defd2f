"""Drawing the papers' figure: an image with a box, and that box enlarged for each method."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from srdata.base.extras import import_extra
from srdata.base.messages import printable
from srdata.inspection.figures import as_file, new_figure
from srdata.pixels.levels import Array
from srdata.scoring.boxes import Box

# In inches.
_CROP, _GAP, _LINE, _WIDEST_IMAGE = 1.6, 0.07, 0.155, 6.0
_CHARACTERS_IN_A_LINE, _MOST_COLUMNS, _DOTS_AN_INCH = 22, 5, 200


class Panel(NamedTuple):
    """8-bit RGB planes, and the lines beneath them."""

    planes: Array
    caption: list[str]


def draw(image: Panel, box: Box, crops: Sequence[Panel], kind: str) -> bytes:
    """Return a "png" or a "pdf" file."""
    with new_figure("A figure", facecolor="white") as figure:
        _lay_out(figure, image, box, crops)
        return as_file(figure, kind, _DOTS_AN_INCH)


def _lay_out(figure: Any, image: Panel, box: Box, crops: Sequence[Panel]) -> None:
    patches = import_extra("matplotlib.patches", "plot", "A figure")
    rows = max(math.ceil(len(crops) / _MOST_COLUMNS), 1 if len(crops) < 4 else 2)
    columns = math.ceil(len(crops) / rows)
    captions = [_wrapped(panel.caption) for panel in (image, *crops)]
    beneath = max(map(len, captions)) * _LINE + _GAP
    crop_size = _fitted(box.width, box.height, _CROP, _CROP)
    pitch = _CROP + _GAP, crop_size[1] + beneath
    _, height, width = image.planes.shape
    tallest = max(_CROP, rows * pitch[1] - beneath)
    image_size = _fitted(width, height, _WIDEST_IMAGE, tallest)
    left = max(image_size[0], _CROP) + 2 * _GAP
    figure.set_size_inches(left + columns * pitch[0], _GAP + tallest + beneath)

    whole = _show(figure, image.planes, captions[0], (left - image_size[0]) / 2, _GAP, image_size)
    corner = box.x - 0.5, box.y - 0.5
    whole.add_patch(patches.Rectangle(corner, *box[2:], fill=False, color="red", linewidth=1.2))
    for place, (crop, caption) in enumerate(zip(crops, captions[1:], strict=True)):
        row, column = divmod(place, columns)
        x = left + column * pitch[0] + (_CROP - crop_size[0]) / 2
        _show(figure, crop.planes, caption, x, _GAP + row * pitch[1], crop_size, "none")


def _fitted(width: float, height: float, widest: float, tallest: float) -> tuple[float, float]:
    zoom = min(widest / width, tallest / height)
    return width * zoom, height * zoom


def _wrapped(caption: list[str]) -> list[str]:
    return [
        line for text in caption for line in textwrap.wrap(printable(text), _CHARACTERS_IN_A_LINE)
    ]


def _show(
    figure: Any,
    planes: Array,
    caption: list[str],
    left: float,
    top: float,
    size: tuple[float, float],
    interpolation: str = "antialiased",
) -> Any:
    """With no interpolation, pixels stay square, and a PDF holds them as they are."""
    wide, tall = figure.get_size_inches()
    bottom = 1 - (top + size[1]) / tall
    axes = figure.add_axes((left / wide, bottom, size[0] / wide, size[1] / tall))
    axes.imshow(np.moveaxis(planes, 0, 2), interpolation=interpolation, aspect="auto")
    axes.set_axis_off()
    at = (left + size[0] / 2) / wide, bottom - _GAP / 2 / tall
    style = {"fontsize": 9, "color": "black", "parse_math": False}
    figure.text(*at, "\n".join(caption), ha="center", va="top", **style)
    return axes
