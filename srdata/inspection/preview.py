"""A labelled contact sheet of pairs."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from srdata.base.options import PathLike, whole_number
from srdata.base.staging import replacing, require_not_input, require_unprotected
from srdata.errors import OptionError, SRDataError
from srdata.pixels.levels import Array, to_depth
from srdata.store.opening import open_reader
from srdata.store.reader import Reader, ValueRange

_MARK = "srdata preview"
_COLUMNS, _GAP, _LINE = 4, 12, 15
_SIDE = 128  # About how large a patch is drawn; whole images show a centre of this size.


@dataclass(frozen=True)
class Previewed:
    """``indices`` are the pairs shown; for dropped pairs they count among the dropped."""

    path: str
    indices: list[int]


def preview(
    h5_file: PathLike,
    output_path: PathLike,
    *,
    count: int = 12,
    seed: int = 0,
    dropped: bool = False,
    force: bool = False,
    keys: Sequence[str] | None = None,
    value_range: ValueRange | None = None,
) -> Previewed:
    """Draw ``count`` random pairs, enlarged without smoothing, into a PNG file.

    ``dropped`` shows the pairs that ``--min-std`` left out instead. Without ``force``, only an
    earlier sheet is replaced.
    """
    output = Path(output_path).expanduser()
    if output.suffix.lower() != ".png":
        raise OptionError(f"The sheet is a PNG, so its name must end in .png, not {output.name}.")
    count, seed = whole_number("--count", count, 1, 400), whole_number("--seed", seed, 0)
    reader = open_reader(h5_file, keys, value_range)
    require_not_input([output], [reader.path])
    require_unprotected(output, force)
    if not force and output.is_file() and output.stat().st_size and not _is_sheet(output):
        raise SRDataError(
            f"{output} is not an earlier sheet. Choose another name, or pass --force."
        )
    if dropped:
        if (flat := reader.dropped_pairs()) is None:
            raise SRDataError(
                f"{reader.path} holds no dropped pairs. Only a compact file built with --min-std "
                "keeps them; leave out --dropped."
            )
        reader = flat
    reader.require_pairs()
    indices = sorted(random.Random(seed).sample(range(len(reader)), min(count, len(reader))))
    kind = "dropped pairs" if dropped else "image centres" if reader.whole_images else "pairs"
    title = f"{Path(reader.path).name}: {len(indices)} of {len(reader):,} {kind}, LR beside HR"
    sheet = _sheet(title, [_cell(reader, index) for index in indices])
    with replacing(output) as file:
        mark = PngImagePlugin.PngInfo()
        mark.add_text("Software", _MARK)
        sheet.save(file, "PNG", pnginfo=mark)
    return Previewed(str(output), indices)


def _is_sheet(path: Path) -> bool:
    with open(path, "rb") as file:
        return _MARK.encode() in file.read(256)


def _cell(reader: Reader, index: int) -> tuple[Image.Image, list[str]]:
    lr, hr = reader.pair(index, 255)
    sizes = f"LR {lr.shape[2]}x{lr.shape[1]}, HR {hr.shape[2]}x{hr.shape[1]}"
    border = reader.recipe.label_border if reader.recipe else 0
    ratio = max(1, round((hr.shape[1] + 2 * border) / lr.shape[1]))
    if max(hr.shape) > 2 * _SIDE or reader.whole_images:
        side = max(1, _SIDE // ratio)
        top, left = (max(0, (length - side) // 2) for length in lr.shape[1:])
        lr = lr[:, top : top + side, left : left + side]
        hr = hr[:, top * ratio : (top + side) * ratio, left * ratio : (left + side) * ratio]
    zoom = max(1, round(_SIDE / (max(lr.shape[1:]) * ratio)))
    first, second = _enlarged(lr, zoom * ratio), _enlarged(hr, zoom)
    width, height = max(first.width, second.width), max(first.height, second.height)
    picture = Image.new("RGB", (2 * width + 4, height), "white")
    for left, image in ((0, first), (width + 4, second)):
        picture.paste(image, (left + (width - image.width) // 2, (height - image.height) // 2))
    if reader.planes is None:
        return picture, [f"#{index}", sizes]
    at = reader.locate(index)
    facts = [sizes, f"x{at.scale}"] + [f"factor {at.factor:g}"] * (at.factor != 1)
    facts += [f"{at.rotation} deg"] * (at.rotation != 0) + ["flip"] * at.flipped
    where = "" if reader.whole_images else f" at {at.x}, {at.y}"
    return picture, [f"#{index} {at.source[-24:]}{where}", ", ".join(facts)]


def _enlarged(plane: Array, zoom: int) -> Image.Image:
    pixels = np.moveaxis(to_depth(np.nan_to_num(plane), 255, np.uint8), 0, 2)
    pixels = pixels.repeat(zoom, 0).repeat(zoom, 1)
    return Image.fromarray(pixels[..., 0] if len(plane) == 1 else pixels)


def _sheet(title: str, cells: list[tuple[Image.Image, list[str]]]) -> Image.Image:
    font = ImageFont.load_default(11)
    captions = [[_drawable(line) for line in lines] for _, lines in cells]
    text_width = max(font.getlength(line) for lines in captions for line in lines)
    width = int(max(text_width, *(picture.width for picture, _ in cells))) + _GAP
    height = max(picture.height for picture, _ in cells) + 2 * _LINE + _GAP
    columns, rows = min(_COLUMNS, len(cells)), -(-len(cells) // _COLUMNS)
    heading, title, top = ImageFont.load_default(14), _drawable(title), _LINE + 2 * _GAP
    across = max(columns * width, int(heading.getlength(title)) + _GAP) + _GAP
    sheet = Image.new("RGB", (across, top + rows * height), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, _GAP), title, "black", heading)
    for place, ((picture, _), lines) in enumerate(zip(cells, captions, strict=True)):
        x, y = _GAP + place % columns * width, top + place // columns * height
        sheet.paste(picture, (x, y))
        for number, line in enumerate(lines):
            draw.text((x, y + picture.height + 2 + number * _LINE), line, "black", font)
    return sheet


def _drawable(text: str) -> str:
    """Pillow's built-in font has little beyond ASCII."""
    return text.encode("unicode_escape").decode()
