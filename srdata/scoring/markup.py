"""How text, Markdown, LaTeX and HTML each write a table. Names never act as markup."""

import html
import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

from srdata.base.messages import printable

_GREEK = (  # pdflatex knows these only as commands.
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)


def _in_unicode(letter: str) -> str:
    case = "SMALL" if letter.islower() else "CAPITAL"
    return f"GREEK {case} LETTER {letter.upper().replace('LAMBDA', 'LAMDA')}"


_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # After a row's end, these would be its options.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{unicodedata.lookup(_in_unicode(name)): f"$\\{name}$" for name in _GREEK.split()},
}


class Grid(NamedTuple):
    """Cells that are ready to print. A rule may go between one block of rows and the next."""

    header: list[str]
    blocks: list[list[list[str]]]

    @property
    def rows(self) -> list[list[str]]:
        return [row for block in self.blocks for row in block]


class Markup(NamedTuple):
    """``best`` and ``second`` are templates that mark a number, which ``marks`` puts in words."""

    escape: Callable[[str], str]
    table: Callable[[Grid], list[str]]
    best: str
    second: str
    marks: tuple[str, str] = ("bold", "underlined")
    paragraph: Callable[[str], str] = str


def _text_table(grid: Grid) -> list[str]:
    rows = [grid.header, *grid.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _markdown_text(name: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&$])", r"\\\1", printable(name))


def _markdown_table(grid: Grid) -> list[str]:
    rows = [grid.header, ["---"] * len(grid.header), *grid.rows]
    return [f"| {' | '.join(row)} |" for row in rows]


def _latex_text(name: str) -> str:
    return printable(name).translate(str.maketrans(_LATEX)).replace("--", "-{}-")


def _latex_table(grid: Grid) -> list[str]:
    lines = [rf"\begin{{tabular}}{{{'l' * len(grid.header)}}}", r"\hline"]
    for block in ([grid.header], *grid.blocks):
        lines += [*(" & ".join(row) + r" \\" for row in block), r"\hline"]
    return [*lines, r"\end{tabular}"]


def _html_text(name: str) -> str:
    """A notebook takes text between dollars for a formula, unless they are in separate elements."""
    return html.escape(printable(name)).replace("$", "<span>$</span>")


def _html_table(grid: Grid) -> list[str]:
    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in cells) + "</tr>"

    return ["<table>", line("th", grid.header), *(line("td", row) for row in grid.rows), "</table>"]


TEXT = Markup(printable, _text_table, "**{}**", "_{}_", ("between stars", "between underscores"))
MARKDOWN = Markup(_markdown_text, _markdown_table, "**{}**", "<u>{}</u>")
LATEX = Markup(_latex_text, _latex_table, r"\textbf{{{}}}", r"\underline{{{}}}")
HTML = Markup(_html_text, _html_table, "<b>{}</b>", "<u>{}</u>", paragraph="<p>{}</p>".format)
