"""``plot``: the logs of runs as learning curves, drawn with matplotlib."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from srdata.base.atomic import replacing
from srdata.base.messages import count, few, printable
from srdata.base.validation import PathLike, as_list, as_paths, one_of
from srdata.errors import OptionError, SRDataError
from srdata.inspection.figures import as_file, new_figure, require_writable
from srdata.training.runs import Epoch, read_log

if TYPE_CHECKING:
    from srdata.training.train import Trained

#: For each choice of the horizontal axis, the column of the log that it shows.
X_AXES = {"steps": "steps", "epochs": "epoch", "seconds": "seconds"}
_COLOURS, _LINES = 10, ("-", ":", "-.")
_MOST_MARKERS = 40


@dataclass(frozen=True)
class Curve:
    name: str
    log: list[Epoch]


@dataclass(frozen=True)
class Plotted:
    """``path`` is None if no file was asked for. Each curve has a ``name`` and a ``log``."""

    path: str | None
    x_axis: str
    curves: list[Curve]

    def __repr__(self) -> str:
        where = f" {self.path!r}" if self.path else ""
        return f"<Plotted{where}: {few([curve.name for curve in self.curves])}>"

    def _repr_png_(self) -> bytes:
        return draw(self.curves, self.x_axis)


def plot(
    runs: "PathLike | Trained | Iterable[PathLike | Trained]",
    output_path: PathLike | None = None,
    *,
    names: str | Sequence[str] | None = None,
    x_axis: str = "steps",
    force: bool = False,
) -> Plotted:
    """Draw the loss and the PSNR of training runs together. It needs the ``plot`` extra.

    Args:
        runs: Folders that ``train`` wrote, their log.csv files, or results of ``train``.
        output_path: A .png or .pdf file. Without one, the result shows only in a notebook.
        names: A label for each run, in order. By default, the name of its folder.
        x_axis: "steps", "epochs" or "seconds".
        force: Replace a file that is not an earlier plot, or is write-protected.

    Returns:
        The picture's path, and the curves in it.

    Examples:
        >>> import srdata
        >>> run = srdata.train(srdata.prepare(preset="espcn").path, steps=20, eval_every=5)
        >>> len(srdata.plot(run, "curves.png").curves[0].log)
        4
    """
    one_of("--x-axis", x_axis, X_AXES)
    found = [_find(run) for run in as_list(runs)]
    if not found:
        raise OptionError("There is nothing to plot. Give the folder of at least one run.")
    labels = _default_names([path for path, _ in found]) if names is None else as_list(names)
    if len(labels) != len(found):
        raise OptionError(
            f"Got {count(len(labels), 'name')} for {count(len(found), 'run')}. "
            "Give one --name for each run, or none."
        )
    curves = [Curve(str(label), log) for label, (_, log) in zip(labels, found, strict=True)]
    if output_path is None:
        draw(curves, x_axis)  # A fault should show here, and not when a notebook displays it.
        return Plotted(None, x_axis, curves)
    output = Path(output_path).expanduser()
    kind = require_writable(output, force)
    picture = draw(curves, x_axis, kind)
    with replacing(output) as file:
        file.write(picture)
    return Plotted(str(output), x_axis, curves)


def _find(run: Any) -> tuple[Path, list[Epoch]]:
    """Return the path that stands for a run, and its log."""
    if hasattr(run, "log") and hasattr(run, "last"):
        return Path(run.last).parent, list(run.log)
    path = Path(as_paths([run], "Each run")[0])
    file = path / "log.csv" if path.is_dir() else path
    if not file.is_file():
        raise SRDataError(f"There is no {file}. Give the --output-dir of `srdata train`.")
    if not (log := read_log(file)):
        raise SRDataError(
            f"{file} has no rows yet. Wait for the first epoch to end, or train with --eval-every."
        )
    return file.parent if file.name == "log.csv" else file, log


def _default_names(paths: list[Path]) -> list[str]:
    """Return the last part of each path, or as many parts as tell them apart."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    length = 1
    while len({each[-length:] for each in parts}) < len(set(parts)):
        length += 1
    return [str(Path(*each[-length:])) for each in parts]


def draw(curves: Sequence[Curve], x_axis: str = "steps", kind: str = "png") -> bytes:
    """Return a "png" or "pdf" file of the loss and, beside it, of any PSNR."""
    panels = 2 if any(row.psnr is not None for curve in curves for row in curve.log) else 1
    with new_figure(
        "A learning curve", figsize=(4.5 * panels, 3.2), layout="constrained"
    ) as figure:
        axes = figure.subplots(1, panels, sharex=True, squeeze=False)[0]
        entries = _draw_column(axes[0], curves, x_axis, "loss", "Training loss")
        axes[0].ticklabel_format(axis="y", scilimits=(-2, 3), useMathText=True)
        if panels == 2:
            _draw_column(axes[1], curves, x_axis, "psnr", "PSNR (dB)")
            entries += _draw_baselines(axes[1], curves)
        _add_legend(figure, entries)
        return as_file(figure, kind, dpi=120)


def _draw_column(
    axes: Any, curves: Sequence[Curve], x_axis: str, column: str, label: str
) -> list[tuple[Any, str]]:
    """Plot one ``column`` of each curve's log, and return each curve's line and name."""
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
    """Draw a line for each different baseline score. If there are several, name their runs."""
    runs_by_baseline: dict[tuple[str, float], dict[int, str]] = defaultdict(dict)
    for place, curve in enumerate(curves):
        for row in curve.log:
            if row.bicubic_psnr is not None:
                runs_by_baseline[row.baseline, round(row.bicubic_psnr, 2)][place] = curve.name
    entries = []
    for (baseline, psnr), names in runs_by_baseline.items():
        colour, label = "grey", f"{baseline}, {psnr:.2f} dB"
        if len(runs_by_baseline) > 1:
            colour = f"C{min(names) % _COLOURS}"
            label += f" ({few(list(names.values()), 2)})"
        entries.append((axes.axhline(psnr, color=colour, linestyle="--", linewidth=1), label))
    return entries


def _add_legend(figure: Any, entries: list[tuple[Any, str]]) -> None:
    """Put the legend beside the panels, where long names cannot hide the curves."""
    lines, labels = zip(*entries, strict=True)
    # matplotlib drops a label that starts with "_", so the real ones go in afterwards.
    legend = figure.legend(
        lines, ["-"] * len(lines), loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=printable(label), parse_math=False)
