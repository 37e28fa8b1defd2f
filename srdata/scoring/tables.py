"""The result of ``evaluate``, and its tables: listed by set, or pivoted as in the papers."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from srdata.base.messages import count, few, printable
from srdata.errors import OptionError
from srdata.scoring.markup import HTML, LATEX, MARKDOWN, TEXT, Grid, Markup

#: Among ``metrics``, the error in the data's own units. Each band's is "RMSE band 1" and so on.
RMSE = "RMSE"
FORMATS = ("text", "markdown", "csv", "latex")
_ABSENT = "-"


@dataclass(frozen=True)
class ImageScore:
    image: str
    psnr: float
    ssim: float
    metrics: dict[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class ClipScore(ImageScore):
    """The means over a clip's ``frames``. ``image`` is the clip's name."""

    frames: int = 0


@dataclass(frozen=True)
class Row:
    """One method on one set at one scale.

    ``psnr``, in dB, ``ssim`` and ``metrics`` are means over images. Those are the caller's own
    and, for measurements whose units are known, "RMSE" and each band's, as in "RMSE band 1".
    Where clips are scored, each counts as one image.
    """

    dataset: str
    scale: float
    method: str
    psnr: float
    ssim: float
    per_image: list[ImageScore] = field(repr=False)
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def images(self) -> int:
        return len(self.per_image)


def baseline_name(scale: float) -> str:
    """Name the row that shows what a method has to beat."""
    return "input" if scale == 1 else "bicubic"


def listed(rows: Sequence[Row], markup: Markup, per_image: bool) -> Grid:
    """A row for each set and method, and for each scale a column and one for each metric."""
    scales, metrics = sorted({row.scale for row in rows}), _metrics(rows)
    lines: defaultdict[tuple[str, ...], dict[float, list[str]]] = defaultdict(dict)
    for names, row, score in _lines(rows, per_image):
        lines[tuple(names)][row.scale] = _cells(_printed(score, metrics))
    header = [
        "Dataset",
        "Method",
        *(["Clip" if _are_clips(rows) else "Image"] if per_image else []),
    ]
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
    counts: defaultdict[str, dict[float, int]] = defaultdict(dict)
    for row in rows:
        counts[row.dataset][row.scale] = row.images
    noun, sentences = "clip" if _are_clips(rows) else "image", []
    for dataset, by_scale in counts.items():
        amounts = [f"{count(images, noun)} at x{scale}" for scale, images in by_scale.items()]
        if len(set(by_scale.values())) == 1:
            amounts = [count(max(by_scale.values()), noun)]
        sentences.append(f"{dataset}: {', '.join(amounts)}.")
    return " ".join(["Scored", *sentences])


def _are_clips(rows: Sequence[Row]) -> bool:
    return any(isinstance(score, ClipScore) for row in rows for score in row.per_image[:1])


def listed_csv(rows: Sequence[Row], protocol: str, per_image: bool) -> str:
    labels = ["dataset", "method", "image"] if per_image else ["dataset", "method"]
    header = [*labels, "scale", "psnr", "ssim", "protocol"]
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
    found: defaultdict[tuple[str, float], dict[str, list[str]]] = defaultdict(dict)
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
        yield [*names, "(mean)"] if per_image else names, row, row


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


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The rows, the baseline first for each set and scale, and their protocol in words.

    ``notes`` are advice that is no warning. ``higher_is_better`` has an item for each of the
    rows' metrics, which is None if the metric does not say.

    Each ``to_`` method returns a table. ``per_image`` adds each image's scores. ``pivot`` gives the
    papers' layout, with a column for each set, the best in bold and the second best underlined.
    """

    rows: list[Row]
    protocol: str
    notes: list[str] = field(default_factory=list)
    higher_is_better: dict[str, bool | None] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Row:
        return self.rows[index]

    def to_text(self, *, per_image: bool = False, pivot: bool = False) -> str:
        """Return the table as aligned text, for a terminal."""
        return self._table(TEXT, per_image, pivot)

    def to_markdown(self, *, per_image: bool = False, pivot: bool = False) -> str:
        """Return the table as Markdown."""
        return self._table(MARKDOWN, per_image, pivot)

    def to_latex(self, *, per_image: bool = False, pivot: bool = False) -> str:
        """Return the table as LaTeX, which needs no package."""
        return self._table(LATEX, per_image, pivot)

    def to_csv(self, *, per_image: bool = False, pivot: bool = False) -> str:
        """Return the table as CSV, with no marks for the best."""
        require_one_layout(per_image, pivot)
        if pivot:
            return pivoted_csv(self.rows, self.protocol)
        return listed_csv(self.rows, self.protocol, per_image)

    def __str__(self) -> str:
        return "\n".join([self.to_text(), *self.notes])

    def __repr__(self) -> str:
        return f"<Evaluation of {len(self.rows)} rows: print it, or call to_markdown or to_latex>"

    def _repr_html_(self) -> str:
        notes = (HTML.paragraph(HTML.escape(note)) for note in self.notes)
        return "\n".join([self._table(HTML, per_image=False, pivot=False), *notes])

    def _table(self, markup: Markup, per_image: bool, pivot: bool) -> str:
        require_one_layout(per_image, pivot)
        footer = [coverage(self.rows), self.protocol]
        if pivot:
            grid = pivoted(self.rows, markup, self.higher_is_better)
            footer += legend(markup, self.higher_is_better)
        else:
            grid = listed(self.rows, markup, per_image)
        lines = (markup.paragraph(markup.escape(line)) for line in footer)
        return "\n".join([*markup.table(grid), "", *lines])


def require_one_layout(per_image: bool, pivot: bool) -> None:
    if per_image and pivot:
        raise OptionError("--pivot has no room for each image. Leave out it or --per-image.")
