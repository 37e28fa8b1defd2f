"""``plot``: the learning curves of several runs in one picture."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from srdata.base.atomic import replacing
from srdata.base.messages import count, few
from srdata.base.validation import PathLike, as_list, as_paths, one_of
from srdata.errors import OptionError, SRDataError
from srdata.inspection.figures import require_writable
from srdata.training.curves import X_AXES, Curve, draw
from srdata.training.log import Epoch, read_log

if TYPE_CHECKING:
    from srdata.training.run import Trained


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
