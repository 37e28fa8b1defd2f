"""Arranging scores as a table: listed by set, or pivoted as in the papers."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from srdata.base.messages import count, few, printable
from srdata.scoring.markup import Grid, Markup
from srdata.scoring.rows import ImageScore, Row

FORMATS = ("text", "markdown", "csv", "latex")
_ABSENT = "-"


def listed(rows: Sequence[Row], markup: Markup, per_image: bool) -> Grid:
    """A row for each set and method, and for each scale a column and one for each metric."""
    scales, metrics = sorted({row.scale for row in rows}), _metrics(rows)
    lines: defaultdict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)
    for names, row, score in _lines(rows, per_image):
        lines[tuple(names)][row.scale] = _cells(_printed(score, metrics))
    header = ["Dataset", "Method"] + ["Image"] * per_image
    header += _headings([f"x{scale}" for scale in scales], metrics)
    body = [
        [*map(markup.escape, names), *_across(cells, scales, len(metrics))]
        for names, cells in lines.items()
    ]
    return Grid(list(map(markup.escape, header)), [body])


def pivoted(rows: Sequence[Row], markup: Markup, higher: Mapping[str, bool | None]) -> Grid:
    """A block for each scale, a row for each method, and the columns of each set."""
    datasets, blocks = list(dict.fromkeys(row.dataset for row in rows)), []
    for scale in sorted({row.scale for row in rows}):
        lines: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        for dataset in datasets:
            rivals = [row for row in rows if (row.dataset, row.scale) == (dataset, scale)]
            columns = zip(*(_printed(row, list(higher)) for row in rivals), strict=True)
            marked = map(partial(_ranked, markup=markup), columns, [True, True, *higher.values()])
            for row, *numbers in zip(rivals, *marked, strict=True):
                lines[row.method][dataset] = _cells(numbers)
        blocks.append(
            [
                [markup.escape(method), f"x{scale}", *_across(cells, datasets, len(higher))]
                for method, cells in lines.items()
            ]
        )
    header = ["Method", "Scale", *_headings(datasets, list(higher))]
    return Grid(list(map(markup.escape, header)), blocks)


def legend(markup: Markup, higher: Mapping[str, bool | None]) -> list[str]:
    lines = ["The best is {}, and the second best {}.".format(*markup.marks)]
    if unranked := [name for name, better in higher.items() if better is None]:
        lines.append(f"Not ranked, for want of an attribute higher_is_better: {few(unranked)}.")
    return lines


def coverage(rows: Sequence[Row]) -> str:
    """Say how many images each set's scores cover, by scale where that differs."""
    counts: defaultdict[str, dict[int, int]] = defaultdict(dict)
    for row in rows:
        counts[row.dataset][row.scale] = row.images
    sentences = []
    for dataset, by_scale in counts.items():
        amounts = [f"{count(images, 'image')} at x{scale}" for scale, images in by_scale.items()]
        if len(set(by_scale.values())) == 1:
            amounts = [count(max(by_scale.values()), "image")]
        sentences.append(f"{dataset}: {', '.join(amounts)}.")
    return " ".join(["Scored", *sentences])


def listed_csv(rows: Sequence[Row], protocol: str, per_image: bool) -> str:
    header = ["dataset", "method"] + ["image"] * per_image + ["scale", "psnr", "ssim", "protocol"]
    metrics = _metrics(rows)
    lines: list[list[object]] = [[*header, "images", *map(_inert, metrics)]]
    for names, row, score in _lines(rows, per_image):
        (psnr, ssim, *others), images = (
            _printed(score, metrics, in_csv=True),
            row.images if score is row else 1,
        )
        lines.append([*map(_inert, names), row.scale, psnr, ssim, protocol, images, *others])
    return _as_csv(lines)


def pivoted_csv(rows: Sequence[Row], protocol: str) -> str:
    datasets, metrics = list(dict.fromkeys(row.dataset for row in rows)), _metrics(rows)
    columns = ["psnr", "ssim", *metrics]
    found: defaultdict[tuple[str, int], dict[str, list[str]]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: row.scale):
        found[row.method, row.scale][row.dataset] = _printed(row, metrics, in_csv=True)
    header = [_inert(f"{dataset} {column}") for dataset in datasets for column in columns]
    lines: list[list[object]] = [["method", "scale", *header, "protocol"]]
    for (method, scale), numbers in found.items():
        cells = [cell for name in datasets for cell in numbers.get(name, [""] * len(columns))]
        lines.append([_inert(method), scale, *cells, protocol])
    return _as_csv(lines)


def _lines(
    rows: Sequence[Row], per_image: bool
) -> Iterator[tuple[list[str], Row, Row | ImageScore]]:
    for row in rows:
        names = [row.dataset, row.method]
        for each in row.per_image if per_image else ():
            yield [*names, each.image], row, each
        yield names + ["(mean)"] * per_image, row, row


def _metrics(rows: Sequence[Row]) -> list[str]:
    """Sets differ in their bands, and in whether their units are known."""
    return list(dict.fromkeys(name for row in rows for name in row.metrics))


def _printed(score: Row | ImageScore, metrics: Sequence[str], in_csv: bool = False) -> list[str]:
    digits = 6 if in_csv else 4
    numbers = [f"{score.psnr:.{digits - 2}f}", f"{score.ssim:.{digits}f}"]
    for value in map(score.metrics.get, metrics):
        if value is None:
            numbers.append("" if in_csv else _ABSENT)
        else:
            numbers.append(f"{value:.{digits}{'e' if 0 < abs(value) < 0.01 else 'f'}}")
    return numbers


def _cells(numbers: Sequence[str]) -> list[str]:
    return [" / ".join(numbers[:2]), *numbers[2:]]


def _headings(groups: Sequence[str], metrics: Sequence[str]) -> list[str]:
    return [title for group in groups for title in (group, *(f"{group} {m}" for m in metrics))]


def _across(cells: Mapping[Any, list[str]], groups: Sequence[object], metrics: int) -> list[str]:
    return [cell for group in groups for cell in cells.get(group, [_ABSENT] * (1 + metrics))]


def _ranked(numbers: Sequence[str], higher: bool | None, markup: Markup) -> list[str]:
    """Numbers that print alike share a rank. One that has no rival is not marked."""
    if higher is None or len(numbers) < 2 or _ABSENT in numbers:
        return list(numbers)
    values = sorted({float(n) for n in numbers if not math.isnan(float(n))}, reverse=higher)
    templates = dict(zip(values, (markup.best, markup.second), strict=False))
    return [templates.get(float(number), "{}").format(number) for number in numbers]


def _inert(name: str) -> str:
    """A spreadsheet runs a cell that starts with one of these as a formula."""
    return re.sub(r"\A(?=\s*[=+\-@])", "'", printable(name))


def _as_csv(lines: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(lines)
    return text.getvalue().rstrip("\n")
