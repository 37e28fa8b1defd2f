"""Drawing the logs of runs as learning curves, with matplotlib and none of pyplot's state."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from srdata.base.messages import few, printable
from srdata.inspection.figures import as_file, new_figure
from srdata.training.log import Epoch

#: For each choice of the horizontal axis, the column of the log that it shows.
X_AXES = {"steps": "steps", "epochs": "epoch", "seconds": "seconds"}

_COLOURS, _LINES = 10, ("-", ":", "-.")
_MOST_MARKERS = 40


@dataclass(frozen=True)
class Curve:
    name: str
    log: list[Epoch]


def draw(curves: Sequence[Curve], x_axis: str = "steps", kind: str = "png") -> bytes:
    """Return a "png" or "pdf" file of the loss and, beside it, of any PSNR."""
    panels = 2 if any(row.psnr is not None for curve in curves for row in curve.log) else 1
    with new_figure(
        "A learning curve", figsize=(4.5 * panels, 3.2), layout="constrained"
    ) as figure:
        axes = figure.subplots(1, panels, sharex=True, squeeze=False)[0]
        entries = _draw_column(axes[0], curves, x_axis, "loss", "Training loss (MSE)")
        axes[0].ticklabel_format(axis="y", scilimits=(-2, 3), useMathText=True)
        if panels == 2:
            _draw_column(axes[1], curves, x_axis, "psnr", "PSNR (dB)")
            entries += _draw_baselines(axes[1], curves)
        _add_legend(figure, entries)
        return as_file(figure, kind, dpi=120)


def _draw_column(
    axes: Any, curves: Sequence[Curve], x_axis: str, column: str, label: str
) -> list[tuple[Any, str]]:
    """Return each curve's line and name."""
    entries = []
    for place, curve in enumerate(curves):
        rows = [row for row in curve.log if getattr(row, column) is not None]
        (line,) = axes.plot(
            [getattr(row, X_AXES[x_axis]) for row in rows],
            [getattr(row, column) for row in rows],
            color=f"C{place % _COLOURS}",
            linestyle=_LINES[place // _COLOURS % len(_LINES)],
            marker="." if len(rows) <= _MOST_MARKERS else "",  # One row makes no line.
        )
        entries.append((line, curve.name))
    axes.set(xlabel=x_axis.capitalize(), ylabel=label)
    axes.update_datalim([(0, 0)], updatey=False)
    axes.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
    axes.ticklabel_format(useOffset=False)
    axes.grid(alpha=0.3)
    return entries


def _draw_baselines(axes: Any, curves: Sequence[Curve]) -> list[tuple[Any, str]]:
    """Runs that were scored on the same images share a line. Any others show by having two."""
    users: dict[tuple[str, float], dict[int, str]] = defaultdict(dict)
    for place, curve in enumerate(curves):
        for row in curve.log:
            if row.bicubic_psnr is not None:
                users[row.baseline, round(row.bicubic_psnr, 2)][place] = curve.name
    entries = []
    for (baseline, psnr), names in users.items():
        colour, label = "grey", f"{baseline}, {psnr:.2f} dB"
        if len(users) > 1:
            colour = f"C{min(names) % _COLOURS}"
            label += f" ({few(list(names.values()), 2)})"
        entries.append((axes.axhline(psnr, color=colour, linestyle="--", linewidth=1), label))
    return entries


def _add_legend(figure: Any, entries: list[tuple[Any, str]]) -> None:
    """It lies beside the panels, and the file grows to hold it, so long names hide nothing."""
    lines, labels = zip(*entries, strict=True)
    # matplotlib drops a label that starts with "_", so the real ones go in afterwards.
    legend = figure.legend(
        lines, ["-"] * len(lines), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=printable(label), parse_math=False)
