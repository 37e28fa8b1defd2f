"""``compare``: the papers' figure of one image, with a box enlarged for each method."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from srdata.base.atomic import replacing, require_not_input
from srdata.base.extras import import_extra
from srdata.base.messages import few, printable
from srdata.base.validation import PathLike, as_list, as_paths, whole_number
from srdata.errors import OptionError
from srdata.formats.registry import stem_of
from srdata.formats.source import file_and_frame
from srdata.inspection.figures import as_file, new_figure, require_writable
from srdata.models.model import ModelLike
from srdata.pixels.levels import Array, to_depth
from srdata.scoring.evaluate import evaluate
from srdata.scoring.pair import Pair
from srdata.scoring.scorer import Output
from srdata.scoring.tables import RMSE, Evaluation, Row, baseline_name

_MAGENTA = np.array([255, 0, 255], np.uint8)[:, None, None]
_SMALLEST, _LARGEST = 16, 96
# In inches.
_CROP, _GAP, _LINE, _WIDEST_IMAGE = 1.6, 0.07, 0.155, 6.0
_CHARACTERS_IN_A_LINE, _MOST_COLUMNS, _DOTS_AN_INCH = 22, 5, 200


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


class Panel(NamedTuple):
    """8-bit RGB planes, and the lines beneath them."""

    planes: Array
    caption: list[str]


@dataclass(frozen=True)
class Compared:
    """``box`` is (x, y, width, height) in HR pixels. ``scores`` are for the whole image."""

    path: str | None
    box: Box
    scores: Evaluation
    png: bytes

    def __repr__(self) -> str:
        return f"Compared({self.path!r}, box={tuple(self.box)})"

    def _repr_png_(self) -> bytes:
        return self.png


def compare(
    image: PathLike,
    model: ModelLike | Sequence[ModelLike | None] | None = None,
    *,
    output_path: PathLike | None = None,
    box: str | Sequence[int] | None = None,
    force: bool = False,
    **options: Any,
) -> Compared:
    """Draw the papers' figure: an image with a box, and that box enlarged for each method.

    It needs the ``plot`` extra.

    Args:
        image: One HR image. For a set, choose the image with ``include``.
        model: A network or a function, or a list of them, as for ``evaluate``.
        output_path: A PNG or a PDF. Without one, the figure is only shown, in a notebook.
        box: (x, y, width, height) in HR pixels. By default, where the methods differ most.
        force: Replace a file that is not an earlier figure.
        **options: Any keyword of ``evaluate`` except ``save_dir``, such as ``scale`` or
            ``weights``.

    Returns:
        The figure's path, the box, and the scores of the whole image.

    Examples:
        >>> import srdata, torch
        >>> _ = srdata.export(srdata.prepare(preset="edsr", eval=True).path, "test", to="images")
        >>> nearest = torch.nn.Upsample(scale_factor=3)
        >>> figure = srdata.compare(
        ...     "test/HR/chelsea.png", nearest, scale=3, name="nearest", output_path="figure.png"
        ... )
        >>> [row.method for row in figure.scores]
        ['bicubic', 'nearest']
    """
    (path,), chosen = as_paths([image], "The image"), None if box is None else Box.of(box)
    file = None if output_path is None else Path(output_path).expanduser()
    require_not_input([file] if file else [], [path])
    kind = "png" if file is None else require_writable(file, force)
    if "save_dir" in options:
        raise OptionError("compare keeps no outputs. Give save_dir to evaluate instead.")
    outputs: list[Output] = []

    def keep(output: Output) -> None:
        if len(output.test_set.entries) > 1 or (
            outputs and output.test_set is not outputs[0].test_set
        ):
            raise OptionError(_one_only(path, output))
        outputs.append(output)

    scores = evaluate(path, model, **options, _keep=keep)
    pair, pictures = outputs[0].pair, [output.in_colour() for output in outputs]
    truth = pair.truth_in_colour
    if pair.hr.mask is not None:  # So that the box goes where the scores come from.
        pictures = [np.where(pair.hr.mask, truth, picture) for picture in pictures]
    if chosen is None:
        chosen = where_they_differ(_rivals(pictures, outputs[0], truth), math.ceil(pair.scale))
    metrics = [name for name in scores[0].metrics if not name.startswith(f"{RMSE} band ")]
    captions = [["HR", " / ".join(["PSNR", "SSIM", *metrics])]]
    captions += [_caption(row, metrics) for row in scores]
    drawn = [_drawn(planes, pair) for planes in (truth, *pictures)]
    crops = [Panel(chosen.cut(p), caption) for p, caption in zip(drawn, captions, strict=True)]
    whole = Panel(drawn[0], [f"{stem_of(pair.name)}, x{pair.scale}", *_legend(truth, pair)])
    png = draw(whole, chosen, crops, "png")
    if file is not None:
        with replacing(file) as target:
            target.write(png if kind == "png" else draw(whole, chosen, crops, kind))
    return Compared(None if file is None else str(file), chosen, scores, png)


def _rivals(pictures: list[Array], first: Output, truth: Array) -> list[Array]:
    """The baseline differs from every method, so it counts only if there are not two others."""
    others = pictures[1:] if first.method == baseline_name(first.pair.scale) else pictures
    return next(each for each in (others, pictures, [*pictures, truth]) if len(each) > 1)


def _one_only(path: str, output: Output) -> str:
    names = [entry.name for entry in output.test_set.entries]
    if len(names) == 1:
        return "A figure shows one scale. Give one --scale."
    example = f", as in --include '{names[0]}'" if file_and_frame(names[0])[1] is not None else ""
    return f"{path} holds {few(names)}. Give one image, or choose it with --include{example}."


def _drawn(planes: Array, pair: Pair) -> Array:
    """Return 8-bit RGB: the first three bands, or the first of fewer as grey."""
    planes = planes[:3] if len(planes) >= 3 else np.repeat(planes[:1], 3, axis=0)
    planes = to_depth(planes, 255, np.uint8)
    return planes if pair.hr.mask is None else np.where(pair.hr.mask, _MAGENTA, planes)


def _legend(truth: Array, pair: Pair) -> list[str]:
    lines = []
    if pair.hr.color == "bands" and len(truth) > 1:
        numbers = list(pair.band_numbers or range(1, len(truth) + 1))
        lines.append(f"band {numbers[0]}" if len(truth) == 2 else f"bands {few(numbers[:3])}")
    return lines if pair.hr.mask is None else [*lines, "magenta: not scored"]


def _caption(row: Row, metrics: list[str]) -> list[str]:
    others = [f"{row.metrics[name]:.4g}" for name in metrics]
    return [row.method, " / ".join([f"{row.psnr:.2f}", f"{row.ssim:.4f}", *others])]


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
