"""A labelled contact sheet of pairs."""

import random
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from srdata.base import messages
from srdata.base.atomic import replacing, require_not_input, require_unprotected
from srdata.base.randomness import Draws, random_bits
from srdata.base.validation import PathLike, whole_number
from srdata.degradations.chain import ChainLike, Degradation
from srdata.errors import OptionError, SRDataError
from srdata.pixels.geometry import Geometry
from srdata.pixels.grid import running_total
from srdata.pixels.levels import Array, to_depth
from srdata.pixels.masks import repeated
from srdata.store.open import open_reader, with_chain
from srdata.store.reader import DegradedLocation, Jitter, Location, Reader, ValueRange

_MARK = "srdata preview"
_COLUMNS, _MOST_CELLS = 4, 400
_SIDE = 128  # About how large a patch is drawn; whole images show a centre of this size.
_GAP, _LINE = 12, 15
_MOST_FRAMES = 15  # In a strip.


class Cell(NamedTuple):
    picture: Image.Image
    caption: list[str]


@dataclass(frozen=True)
class Previewed:
    """``indices`` are the pairs shown; for dropped pairs they count among the dropped."""

    path: str
    indices: list[int]

    def __repr__(self) -> str:
        return f"<Previewed {self.path!r}: {messages.count(len(self.indices), 'pair')}>"

    def _repr_png_(self) -> bytes | None:
        """Return the sheet for a notebook to show, unless it has been removed."""
        return Path(self.path).read_bytes() if Path(self.path).is_file() else None


def preview(
    h5_file: PathLike,
    output_path: PathLike,
    *,
    count: int | None = None,
    draws: int | None = None,
    degrade: ChainLike | None = None,
    seed: int = 0,
    dropped: bool = False,
    worst: bool = False,
    force: bool = False,
    keys: Sequence[str] | None = None,
    value_range: ValueRange | None = None,
) -> Previewed:
    """Draw random pairs from a file on a labelled sheet, enlarged without smoothing.

    With a live chain, each row is one patch and several draws of its input. Of many channels three
    are drawn, and the title says which.

    Args:
        h5_file: The file of pairs.
        output_path: The PNG file to write.
        count: How many pairs to show. By default 12, or 4 with a live chain.
        draws: How many inputs a live chain draws for each patch; 4 by default.
        degrade: A chain to show in place of the file's own.
        seed: Decides the pairs and the draws.
        dropped: Show the pairs that ``min_std`` left out.
        worst: Show a pair from each of the images that ``align`` left furthest off, worst first.
        force: Replace a picture that is not an earlier sheet, or is write-protected.
        keys: In another tool's file, the names of the input and label arrays.
        value_range: In another tool's file, the value of white, or (black, white).

    Returns:
        The sheet's path and the indices of its pairs. In a notebook, it shows as the picture.

    Examples:
        >>> import srdata
        >>> sheet = srdata.preview(srdata.prepare(scale=3).path, "sheet.png", count=4)
        >>> len(sheet.indices)
        4
    """
    output = Path(output_path).expanduser()
    if output.suffix.lower() != ".png":
        raise OptionError(f"The sheet is a PNG, so its name must end in .png, not {output.name}.")
    seed, reader = whole_number("--seed", seed, 0), open_reader(h5_file, keys, value_range)
    if degrade is not None:
        reader = with_chain(reader, Degradation.load(degrade))
    count, draws = _how_many(reader, count, draws)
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
    if worst:
        indices, kind = _worst(reader)[:count], "pairs, from the worst images first"
    elif dropped:
        kind = "dropped pairs"
    elif reader.whole_images:
        kind = "image centres"
    else:
        kind = "pairs"
    title = f"{Path(reader.path).name}: {len(indices)} of {len(reader):,} {kind}"
    colours = "".join(map(legend, sorted({reader.shapes(index)[1][-3] for index in indices})))
    if len(reader.shapes(0)[0]) > 3:
        cells = [_strip(reader, index, seed) for index in indices]
        sheet = lay_out(f"{title}, each frame's LR above its HR{colours}", cells, 1)
    elif reader.live:
        cells = [cell for index in indices for cell in _row_of_draws(reader, index, draws, seed)]
        sheet = lay_out(f"{title}, HR and then {draws} draws of LR{colours}", cells, 1 + draws)
    else:
        cells = [_cell(reader, index) for index in indices]
        sheet = lay_out(f"{title}, LR beside HR{colours}", cells, _COLUMNS)
    with replacing(output) as file:
        mark = PngImagePlugin.PngInfo()
        mark.add_text("Software", _MARK)
        sheet.save(file, "PNG", pnginfo=mark)
    return Previewed(str(output), indices)


def _how_many(reader: Reader, count: int | None, draws: int | None) -> tuple[int, int]:
    """Return the number of pairs to show, and of draws for each."""
    if draws is not None and not reader.live:
        raise OptionError(f"{reader.path} has no live chain for --draws. Give one with --degrade.")
    usual_count, usual_draws = (4, 4) if reader.live else (12, 1)
    draws = whole_number("--draws", usual_draws if draws is None else draws, 1, 20)
    count = whole_number(
        "--count", usual_count if count is None else count, 1, _MOST_CELLS // draws
    )
    return count, draws


def _worst(reader: Reader) -> list[int]:
    """Return the middle pair of each source, by the error that registering it left."""
    recipe, planes = reader.recipe, reader.planes
    if not (planes and recipe and (recipe.align or recipe.match_color)):
        raise OptionError(f"--worst needs a compact file built with --align, unlike {reader.path}.")
    counts = np.array([run.pairs for run in reader.runs() or ()], np.int64)
    with planes.file.parsing():
        order = np.argsort([-s["registration"]["error"] for s in planes.sources], kind="stable")
    middles = running_total(counts)[:-1] + counts // 2
    return [int(middles[source]) for source in order if counts[source]]


def _is_sheet(path: Path) -> bool:
    with open(path, "rb") as file:
        return _MARK.encode() in file.read(256)


def _cell(reader: Reader, index: int) -> Cell:
    lr, hr = reader.pair(index, 255)
    sizes = f"LR {lr.shape[2]}x{lr.shape[1]}, HR {hr.shape[2]}x{hr.shape[1]}"
    border = reader.recipe.label_border if reader.recipe else 0
    ratio = max(1, (hr.shape[1] + 2 * border) / lr.shape[1])
    ratio = ratio if reader.recipe else round(ratio)
    if max(hr.shape[1:]) > 2 * _SIDE or reader.whole_images:
        side = max(1, int(_SIDE / ratio))
        top, left = (max(0, (length - side) // 2) for length in lr.shape[1:])
        lr, large = lr[:, top : top + side, left : left + side], round(side * ratio)
        hr = hr[:, round(top * ratio) :, round(left * ratio) :][:, :large, :large]
    zoom = max(1, round(_SIDE / (max(lr.shape[1:]) * ratio)))
    first, second = enlarged(lr, zoom * ratio), enlarged(hr, zoom)
    width, height = max(first.width, second.width), max(first.height, second.height)
    picture = Image.new("RGB", (2 * width + 4, height), "white")
    for left, image in ((0, first), (width + 4, second)):
        picture.paste(image, (left + (width - image.width) // 2, (height - image.height) // 2))
    if reader.planes is None:
        return Cell(picture, [f"#{index}", sizes])
    at = reader.locate(index)
    facts = [sizes, f"x{at.scale}"]
    if (recipe := reader.recipe) and recipe.align:
        source = next(each for each in reader.planes.sources if each["name"] == at.source)
        facts.append(f"{source['registration']['error']:.2f} px off")
    if at.factor != 1:
        facts.append(f"factor {at.factor:g}")
    if at.rotation:
        facts.append(f"{at.rotation} deg")
    if at.flipped:
        facts.append("flip")
    where = "" if reader.whole_images else f" at {at.x}, {at.y}"
    return Cell(
        picture, [f"#{index} {at.source[-24:]}{where}", ", ".join(facts), *_describe_draws(at)]
    )


def _strip(reader: Reader, index: int, seed: int) -> Cell:
    """Return the first frames of a clip side by side. A label of one frame is under its input."""
    indices = np.array([index], np.int64)
    jitter = Jitter(random_bits(seed, Draws(0), indices), crop=False, flips=False)
    (inputs,), (labels,) = reader.batch(indices, jitter, 255)
    at, shown = reader.locate(index, jitter), min(len(inputs), _MOST_FRAMES)
    ratio, side, large = _corner(reader, at)
    zoom = max(1, _SIDE // large)
    pitch = large * zoom + 4
    picture = Image.new("RGB", (shown * pitch - 4, 2 * pitch - 4), "white")
    for place, lr in enumerate(inputs[:shown]):
        picture.paste(enlarged(lr[:, :side, :side], zoom * ratio), (place * pitch, 0))
    at_middle = [(min(len(inputs) // 2, shown - 1), labels)]
    for place, hr in enumerate(labels[:shown]) if labels.ndim > 3 else at_middle:
        picture.paste(enlarged(hr[:, :large, :large], zoom), (place * pitch, pitch))
    caption = f"#{index} from {at.source[-40:]} at {at.x}, {at.y}, x{at.scale}"
    return Cell(picture, [caption, *(_describe_draws(at) if reader.live else [])])


def _row_of_draws(reader: Reader, index: int, draws: int, seed: int) -> list[Cell]:
    """Return the cells for one HR patch and several inputs that the chain makes from it.

    Input ``n`` is what a dataset with ``seed`` and no random crops serves in epoch ``n``.
    """
    indices = np.full(draws, index, np.int64)
    jitter = Jitter(random_bits(seed, Draws(np.arange(draws)), indices), crop=False, flips=False)
    inputs, labels = reader.batch(indices, jitter, 255)
    places = [reader.locate(index, jitter.of(slice(row, row + 1))) for row in range(draws)]
    ratio, side, large = _corner(reader, at := places[0])
    zoom = max(1, round(2 * _SIDE / large))
    label = enlarged(labels[0, :, :large, :large], zoom)
    cells = [Cell(label, [f"#{index} {at.source[-24:]} at {at.x}, {at.y}", f"HR, x{at.scale}"])]
    for lr, place in zip(inputs, places, strict=True):
        cells.append(Cell(enlarged(lr[:, :side, :side], zoom * ratio), _describe_draws(place)))
    return cells


def _corner(reader: Reader, at: Location) -> tuple[float, int, int]:
    """Return a pair's ratio, and the sides that are shown. A large patch shows only its corner."""
    assert reader.recipe is not None
    ratio = 1 if reader.recipe.upsampled else at.scale
    side = min(reader.recipe.patch_size, max(1, int(2 * _SIDE / ratio)))
    return ratio, side, Geometry.of(ratio).covering(side)


def _describe_draws(at: Location) -> list[str]:
    """Return a line or two for each step that a chain ran."""
    if not isinstance(at, DegradedLocation):
        return []
    lines = []
    for step in at.draws:
        ((name, values),) = step.items()
        words = ", ".join(_in_words(key, value) for key, value in values.items())
        lines += textwrap.wrap(f"{name} {words}", 50, subsequent_indent="    ")
    return lines or ["no step ran"]


def _in_words(key: str, value: Any) -> str:
    if value is True:
        return key
    if key in ("method", "shape", "codec"):
        return str(value)
    return f"{key} {value:.3g}" if isinstance(value, float) else f"{key} {value}"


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


def enlarged(plane: Array, zoom: float) -> Image.Image:
    """Return ``plane`` (C, H, W), from 0 to 255, with each pixel as a square."""
    plane = plane[shown_channels(len(plane))]
    pixels = np.moveaxis(to_depth(np.nan_to_num(plane), 255, np.uint8), 0, 2)
    pixels = repeated(pixels, zoom)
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
    """Escape all but ASCII, since Pillow's built-in font has little else."""
    return text.encode("unicode_escape").decode()
