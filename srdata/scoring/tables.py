"""An evaluation as text, Markdown, CSV or LaTeX. Names never act as markup or formulas."""

import csv
import io
import re
from collections.abc import Callable, Iterator

from srdata.base.wording import printable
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


def _scores(result: Evaluation, per_image: bool) -> Iterator[tuple[list[str], int, float, float]]:
    for row in result:
        if per_image:
            for each in row.per_image:
                yield [row.dataset, row.method, each.image], row.scale, each.psnr, each.ssim
        yield [row.dataset, row.method] + ["(mean)"] * per_image, row.scale, row.psnr, row.ssim


def _grid(result: Evaluation, per_image: bool, escape: Callable[[str], str]) -> list[list[str]]:
    """Return a header, and a row for each dataset and method with a column for each scale."""
    scales = sorted({row.scale for row in result})
    rows: dict[tuple[str, ...], dict[int, str]] = {}
    for names, scale, psnr, ssim in _scores(result, per_image):
        rows.setdefault(tuple(names), {})[scale] = f"{psnr:.2f} / {ssim:.4f}"
    header = ["Dataset", "Method"] + ["Image"] * per_image + [f"x{scale}" for scale in scales]
    return [header] + [
        [escape(printable(name)) for name in names] + [cells.get(scale, "-") for scale in scales]
        for names, cells in rows.items()
    ]


def _text(result: Evaluation, per_image: bool) -> str:
    grid = _grid(result, per_image, str)
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in grid)
    return "\n".join([*lines, "", result.protocol])


def _markdown(result: Evaluation, per_image: bool) -> str:
    grid = _grid(result, per_image, lambda name: re.sub(r"([\\`*_\[\]<>|~&$])", r"\\\1", name))
    grid.insert(1, ["---"] * len(grid[0]))
    return "\n".join([*(f"| {' | '.join(row)} |" for row in grid), "", result.protocol])


def _latex(result: Evaluation, per_image: bool) -> str:
    grid = _grid(result, per_image, lambda name: name.translate(str.maketrans(_LATEX)))
    header, *rows = (" & ".join(row) + r" \\" for row in grid)
    begin = rf"\begin{{tabular}}{{{'l' * len(grid[0])}}}"
    rule = r"\hline"
    return "\n".join(
        [begin, rule, header, rule, *rows, rule, r"\end{tabular}", "", result.protocol]
    )


def _csv(result: Evaluation, per_image: bool) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    columns = ["dataset", "method"] + ["image"] * per_image
    writer.writerow([*columns, "scale", "psnr", "ssim", "protocol"])
    for names, scale, psnr, ssim in _scores(result, per_image):
        # A spreadsheet runs a cell that starts with one of these as a formula.
        cells = [re.sub(r"\A(?=\s*[=+\-@])", "'", printable(name)) for name in names]
        writer.writerow([*cells, scale, f"{psnr:.4f}", f"{ssim:.6f}", result.protocol])
    return text.getvalue().rstrip("\n")


FORMATS = {"text": _text, "markdown": _markdown, "csv": _csv, "latex": _latex}
