"""Laying out captioned pictures in rows."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from srdata.pixels.levels import Array, to_depth

_GAP, _LINE = 12, 15


class Cell(NamedTuple):
    picture: Image.Image
    caption: list[str]


def shown_channels(channels: int) -> list[int]:
    """Return the channels that are drawn as red, green and blue, or the one drawn as grey."""
    if channels == 2:
        return [0, 1, 0]
    if channels <= 4:
        return list(range(min(channels, 3)))
    # The middle of each third, since the ends of a spectrum are its noisiest part.
    return [channels * sixths // 6 for sixths in (1, 3, 5)]


def legend(channels: int) -> str:
    """Say how so many channels are drawn, unless they are grey or RGB."""
    if channels in (1, 3):
        return ""
    if channels == 2:
        return "; channels 1 and 2 as magenta and green"
    red, green, blue = (index + 1 for index in shown_channels(channels))
    return f"; channels {red}, {green} and {blue} of {channels} as red, green and blue"


def enlarged(plane: Array, zoom: int) -> Image.Image:
    """Return ``plane`` (C, H, W), from 0 to 255, with each pixel as a square."""
    plane = plane[shown_channels(len(plane))]
    pixels = np.moveaxis(to_depth(np.nan_to_num(plane), 255, np.uint8), 0, 2)
    pixels = pixels.repeat(zoom, 0).repeat(zoom, 1)
    return Image.fromarray(pixels[..., 0] if len(plane) == 1 else pixels)


def lay_out(title: str, cells: list[Cell], columns: int) -> Image.Image:
    font, heading, title = ImageFont.load_default(11), ImageFont.load_default(14), _drawable(title)
    cells = [Cell(picture, list(map(_drawable, lines))) for picture, lines in cells]
    text_width = max(font.getlength(line) for cell in cells for line in cell.caption)
    width = int(max(text_width, *(cell.picture.width for cell in cells))) + _GAP
    tallest = max(cell.picture.height for cell in cells)
    rows = [cells[start : start + columns] for start in range(0, len(cells), columns)]
    heights = [tallest + max(len(cell.caption) for cell in row) * _LINE + _GAP for row in rows]
    across, y = max(len(rows[0]) * width, int(heading.getlength(title)) + _GAP), _LINE + 2 * _GAP
    sheet = Image.new("RGB", (across + _GAP, y + sum(heights)), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP), title, "black", heading)
    for row, height in zip(rows, heights, strict=True):
        for column, (picture, lines) in enumerate(row):
            x = _GAP + column * width
            sheet.paste(picture, (x, y))
            for number, line in enumerate(lines):
                draw.text((x, y + picture.height + 2 + number * _LINE), line, "black", font)
        y += height
    return sheet


def _drawable(text: str) -> str:
    """Pillow's built-in font has little beyond ASCII."""
    return text.encode("unicode_escape").decode()
