"""An evaluation as text, Markdown, CSV or LaTeX. Names never act as markup or formulas."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from srdata.base.wording import count, printable
from srdata.scoring.scorer import Evaluation

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # After a row's end, these would be its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


class _Line(NamedTuple):
    names: list[str]
    scale: int
    psnr: float
    ssim: float
    images: int


def _scores(result: Evaluation, per_image: bool) -> Iterator[_Line]:
    for row in result:
        names = [row.dataset, row.method]
        for each in row.per_image if per_image else ():
            yield _Line([*names, each.image], row.scale, each.psnr, each.ssim, 1)
        yield _Line(names + ["(mean)"] * per_image, row.scale, row.psnr, row.ssim, row.images)


def _grid(result: Evaluation, per_image: bool, escape: Callable[[str], str]) -> list[list[str]]:
    """Return a header, and a row for each dataset and method with a column for each scale."""
    scales = sorted({row.scale for row in result})
    rows: dict[tuple[str, ...], dict[int, str]] = {}
    for names, scale, psnr, ssim, _ in _scores(result, per_image):
        rows.setdefault(tuple(names), {})[scale] = f"{psnr:.2f} / {ssim:.4f}"
    header = ["Dataset", "Method"] + ["Image"] * per_image + [f"x{scale}" for scale in scales]
    return [header] + [
        [escape(printable(name)) for name in names] + [cells.get(scale, "-") for scale in scales]
        for names, cells in rows.items()
    ]


def _coverage(result: Evaluation, escape: Callable[[str], str]) -> str:
    """Say how many images each set's scores cover, by scale where that differs."""
    counts: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for row in result:
        counts[row.dataset][row.scale] = row.images
    sentences = []
    for dataset, by_scale in counts.items():
        amounts = [f"{count(images, 'image')} at x{scale}" for scale, images in by_scale.items()]
        if len(set(by_scale.values())) == 1:
            amounts = [count(max(by_scale.values()), "image")]
        sentences.append(f"{escape(printable(dataset))}: {', '.join(amounts)}.")
    return " ".join(["Scored", *sentences])


def _text(result: Evaluation, per_image: bool) -> str:
    grid = _grid(result, per_image, str)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in grid)
    return "\n".join([*lines, "", _coverage(result, str), result.protocol])


def _markdown_text(name: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&$])", r"\\\1", name)


def _markdown(result: Evaluation, per_image: bool) -> str:
    grid = _grid(result, per_image, _markdown_text)
    grid.insert(1, ["---"] * len(grid[0]))
    return "\n".join(
        [
            *(f"| {' | '.join(row)} |" for row in grid),
            "",
            _coverage(result, _markdown_text),
            result.protocol,
        ]
    )


def _latex_text(name: str) -> str:
    return name.translate(str.maketrans(_LATEX))


def _latex(result: Evaluation, per_image: bool) -> str:
    grid = _grid(result, per_image, _latex_text)
    header, *rows = (" & ".join(row) + r" \\" for row in grid)
    begin = rf"\begin{{tabular}}{{{'l' * len(grid[0])}}}"
    rule = r"\hline"
    return "\n".join(
        [
            begin,
            rule,
            header,
            rule,
            *rows,
            rule,
            r"\end{tabular}",
            "",
            _coverage(result, _latex_text),
            result.protocol,
        ]
    )


def _csv(result: Evaluation, per_image: bool) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = ["dataset", "method"] + ["image"] * per_image
    writer.writerow([*columns, "scale", "psnr", "ssim", "protocol", "images"])
    for names, scale, psnr, ssim, images in _scores(result, per_image):
        # A spreadsheet runs a cell that starts with one of these as a formula.
        cells = [re.sub(r"\A(?=\s*[=+\-@])", "'", printable(name)) for name in names]
        writer.writerow([*cells, scale, f"{psnr:.4f}", f"{ssim:.6f}", result.protocol, images])
    return text.getvalue().rstrip("\n")


FORMATS = {"text": _text, "markdown": _markdown, "csv": _csv, "latex": _latex}
