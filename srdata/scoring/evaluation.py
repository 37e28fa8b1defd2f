"""The result of ``evaluate``, which prints itself as a table."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from srdata.errors import OptionError
from srdata.scoring import tables
from srdata.scoring.markup import HTML, LATEX, MARKDOWN, TEXT, Markup
from srdata.scoring.rows import Row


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
            return tables.pivoted_csv(self.rows, self.protocol)
        return tables.listed_csv(self.rows, self.protocol, per_image)

    def __str__(self) -> str:
        return "\n".join([self.to_text(), *self.notes])

    def __repr__(self) -> str:
        return f"<Evaluation of {len(self.rows)} rows: print it, or call to_markdown or to_latex>"

    def _repr_html_(self) -> str:
        notes = (HTML.paragraph(HTML.escape(note)) for note in self.notes)
        return "\n".join([self._table(HTML, per_image=False, pivot=False), *notes])

    def _table(self, markup: Markup, per_image: bool, pivot: bool) -> str:
        require_one_layout(per_image, pivot)
        footer = [tables.coverage(self.rows), self.protocol]
        if pivot:
            grid = tables.pivoted(self.rows, markup, self.higher_is_better)
            footer += tables.legend(markup, self.higher_is_better)
        else:
            grid = tables.listed(self.rows, markup, per_image)
        lines = (markup.paragraph(markup.escape(line)) for line in footer)
        return "\n".join([*markup.table(grid), "", *lines])


def require_one_layout(per_image: bool, pivot: bool) -> None:
    if per_image and pivot:
        raise OptionError("--pivot has no room for each image. Leave out it or --per-image.")
