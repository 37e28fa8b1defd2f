"""``compare``: one image, as each method enlarges it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from srdata.base.atomic import replacing, require_not_input
from srdata.base.messages import few
from srdata.base.validation import PathLike, as_paths
from srdata.errors import OptionError
from srdata.formats.write import stem_of
from srdata.inspection.figures import require_writable
from srdata.pixels.levels import Array, to_depth
from srdata.scoring.boxes import Box, where_they_differ
from srdata.scoring.case import Case
from srdata.scoring.evaluate import evaluate
from srdata.scoring.evaluation import Evaluation
from srdata.scoring.figure import Panel, draw
from srdata.scoring.frames import file_and_frame
from srdata.scoring.methods import Model
from srdata.scoring.rows import RMSE, Row, baseline_name
from srdata.scoring.scorer import Output

_MAGENTA = np.array([255, 0, 255], np.uint8)[:, None, None]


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
    model: Model | Sequence[Model | None] | None = None,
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
        if len(output.task.sizes) > 1 or (outputs and output.task is not outputs[0].task):
            raise OptionError(_one_only(path, output))
        outputs.append(output)

    scores = evaluate(path, model, **options, _keep=keep)
    case, pictures = outputs[0].case, [output.in_colour() for output in outputs]
    truth = case.truth_in_colour()
    if case.spoilt is not None:  # So that the box goes where the scores come from.
        pictures = [np.where(case.spoilt, truth, picture) for picture in pictures]
    if chosen is None:
        chosen = where_they_differ(_rivals(pictures, outputs[0], truth), case.scale)
    metrics = [name for name in scores[0].metrics if not name.startswith(f"{RMSE} band ")]
    captions = [["HR", " / ".join(["PSNR", "SSIM", *metrics])]]
    captions += [_caption(row, metrics) for row in scores]
    drawn = [_drawn(planes, case) for planes in (truth, *pictures)]
    crops = [Panel(chosen.cut(p), caption) for p, caption in zip(drawn, captions, strict=True)]
    whole = Panel(drawn[0], [f"{stem_of(case.name)}, x{case.scale}", *_legend(truth, case)])
    png = draw(whole, chosen, crops, "png")
    if file is not None:
        with replacing(file) as target:
            target.write(png if kind == "png" else draw(whole, chosen, crops, kind))
    return Compared(None if file is None else str(file), chosen, scores, png)


def _rivals(pictures: list[Array], first: Output, truth: Array) -> list[Array]:
    """The baseline differs from every method, so it counts only if there are not two others."""
    others = pictures[1:] if first.method == baseline_name(first.case.scale) else pictures
    return next(each for each in (others, pictures, [*pictures, truth]) if len(each) > 1)


def _one_only(path: str, output: Output) -> str:
    names = [name for name, _ in output.task.sizes]
    if len(names) == 1:
        return "A figure shows one scale. Give one --scale."
    example = f", as in --include '{names[0]}'" * (file_and_frame(names[0])[1] is not None)
    return f"{path} holds {few(names)}. Give one image, or choose it with --include{example}."


def _drawn(planes: Array, case: Case) -> Array:
    """Return 8-bit RGB: the first three bands, or the first of fewer as grey."""
    planes = planes[:3] if len(planes) >= 3 else np.repeat(planes[:1], 3, axis=0)
    planes = to_depth(planes, 255, np.uint8)
    return planes if case.spoilt is None else np.where(case.spoilt, _MAGENTA, planes)


def _legend(truth: Array, case: Case) -> list[str]:
    lines = []
    if case.native == "bands" and len(truth) > 1:
        numbers = list(case.numbers or range(1, len(truth) + 1))
        lines.append(f"band {numbers[0]}" if len(truth) == 2 else f"bands {few(numbers[:3])}")
    return lines + ["magenta: not scored"] * (case.spoilt is not None)


def _caption(row: Row, metrics: list[str]) -> list[str]:
    others = [f"{row.metrics[name]:.4g}" for name in metrics]
    return [row.method, " / ".join([f"{row.psnr:.2f}", f"{row.ssim:.4f}", *others])]
