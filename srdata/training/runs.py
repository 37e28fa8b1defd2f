"""A run's output folder: its checkpoints, its log and its learning curve."""

import csv
import io
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO

from srdata.base.atomic import replacing, require_plain_file, require_unprotected
from srdata.base.messages import warn
from srdata.base.windows import InUseError, is_open, remove_file, require_closed
from srdata.errors import SRDataError
from srdata.inspection.figures import can_draw, is_replaceable

LOG_COLUMNS = ["epoch", "steps", "seconds", "loss", "psnr", "bicubic_psnr"]
#: The further columns of a run on data with physical units.
RMSE_COLUMNS = ["rmse", "bicubic_rmse"]


@dataclass(frozen=True)
class Epoch:
    """A row of log.csv. ``epoch`` may have a fraction; ``loss`` is the mean since the last row.

    ``bicubic_psnr`` is the score of ``baseline``, which at scale 1 is "input". ``rmse`` and
    ``bicubic_rmse`` are in the data's own units, where those are known.
    """

    epoch: float
    steps: int
    seconds: float
    loss: float
    psnr: float | None
    bicubic_psnr: float | None
    #: How many images were scored. log.csv does not hold it.
    images: int | None = field(default=None, compare=False)
    baseline: str = field(default="bicubic", compare=False)
    rmse: float | None = None
    bicubic_rmse: float | None = None
    on_clips: bool = field(default=False, compare=False)  #: ``images`` counts clips.


def as_csv(log: Sequence[Epoch], baseline: str) -> str:
    text = io.StringIO()
    columns = list(LOG_COLUMNS)
    if any(row.rmse is not None for row in log):
        columns += RMSE_COLUMNS
    if baseline != "bicubic":
        columns.append("baseline")
    csv.writer(text).writerows([columns, *map(attrgetter(*columns), log)])
    return text.getvalue()


def read_log(path: Path) -> list[Epoch]:
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            table = csv.DictReader(file)
            if not set(LOG_COLUMNS) <= set(table.fieldnames or ()):
                raise ValueError(f"it lacks the columns {', '.join(LOG_COLUMNS)}")
            return [_parsed(row) for row in table]
    except (ValueError, TypeError, csv.Error) as error:
        raise SRDataError(
            f"{path} is not a log from `srdata train` ({error}). Give the folder of a run. "
            "If it is one, `srdata train --resume` writes its log again."
        ) from error


def _parsed(row: dict[str, str]) -> Epoch:
    return Epoch(
        epoch=float(row["epoch"]),
        steps=int(row["steps"]),
        seconds=float(row["seconds"]),
        loss=float(row["loss"]),
        psnr=float(row["psnr"]) if row["psnr"] else None,
        bicubic_psnr=float(row["bicubic_psnr"]) if row["bicubic_psnr"] else None,
        baseline=row.get("baseline") or "bicubic",
        rmse=float(row["rmse"]) if row.get("rmse") else None,
        bicubic_rmse=float(row["bicubic_rmse"]) if row.get("bicubic_rmse") else None,
    )


class RunFolder:
    """Writes last.pt, best.pt, log.csv and curve.png, and never mixes the files of two runs.

    last.pt is always written first, since the other files can be made again from it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.last, self.best, self.csv = path / "last.pt", path / "best.pt", path / "log.csv"
        self.picture, self._can_draw = path / "curve.png", can_draw()
        #: Whether an earlier run is here, whose files are removed when this run first saves.
        self.holds_other_run = False
        self._found_open: set[Path] = set()
        self._first_saved: os.stat_result | None = None

    def settings(self) -> dict[str, Any]:
        """Return those of the run that is here, if any. A fault shows when the run is resumed."""
        from srdata.models.checkpoint import read_weights  # It imports torch.

        with suppress(SRDataError, LookupError, TypeError, ValueError):
            return dict(read_weights(self.last).fields["training"]["settings"])
        return {}

    def choose_to_resume(self, resume: bool, force: bool) -> bool:
        """Return whether to go on from last.pt, or refuse to touch what is here."""
        files = (self.last, self.best, self.csv)
        for file in files:
            require_plain_file(file)
        resumes = resume and self.last.exists()
        lines = self.csv.read_bytes().splitlines() if self.csv.exists() else []
        logged = len(lines) > 1
        if lines and ",".join(LOG_COLUMNS).encode() not in lines[0] and not force:
            raise SRDataError(
                f"{self.csv} is not a log from `srdata train`. Move it away, replace it with "
                "--force, or choose another --output-dir."
            )
        self.holds_other_run = not resumes and (logged or self.last.exists() or self.best.exists())
        if self.holds_other_run and not force:
            first = "Go on from its last.pt with --resume, replace it"
            if not self.last.exists():
                first = "It has no last.pt to go on from. Replace it"
            raise SRDataError(
                f"{self.path} holds an earlier run. {first} with --force, or choose another "
                "--output-dir."
            )
        for file in files:
            require_unprotected(file, force)
            require_closed(file)
        if resume and not resumes and not self.holds_other_run:
            warn(f"There is no {self.last} to resume from, so training starts afresh.")
        return resumes

    def save_last(self, fields: dict[str, Any]) -> None:
        with replacing(self.last) as file:
            _write_checkpoint(file, self.last, fields)
            if self.holds_other_run:
                os.fsync(file.fileno())  # A full disk must show before anything is removed.
                for earlier in (self.last, self.best, self.csv):
                    require_closed(earlier)
                remove_file(self.csv)
                remove_file(self.best)
                if is_replaceable(self.picture):
                    with self._unless_open(self.picture):
                        remove_file(self.picture)
                self._first_saved = os.fstat(file.fileno())
        self.holds_other_run = False

    def save_best(self, fields: dict[str, Any]) -> None:
        with replacing(self.best) as file:
            _write_checkpoint(file, self.best, fields)

    def save_log(self, text: str) -> None:
        self._refresh(self.csv, text.encode())

    def save_curve(self, draw: Callable[[], bytes]) -> None:
        """Save the PNG from ``draw``. A failure gives one warning, and does not stop the run."""
        if self._can_draw and (fault := self._try_to_draw(draw)):
            self._can_draw = False
            warn(f"{fault} `srdata plot` can draw the curve later, from the run's folder.")

    def _try_to_draw(self, draw: Callable[[], bytes]) -> str | None:
        """Return why the picture could not be saved, or None if it was."""
        try:
            picture = draw()
            if not is_replaceable(self.picture):
                return f"{self.picture} is not srdata's, so it is left as it is."
            if self.picture.exists() and not self.picture.stat().st_mode & stat.S_IWUSR:
                return f"{self.picture} is write-protected, so it is left as it is."
            self._refresh(self.picture, picture)
        except SRDataError as error:
            return str(error)
        except Exception as error:  # A user's matplotlibrc can break drawing in many ways.
            return f"Cannot draw {self.picture} ({type(error).__name__}: {error})."
        return None

    def _refresh(self, path: Path, contents: bytes) -> None:
        if path in self._found_open and is_open(path):
            return
        with self._unless_open(path), replacing(path) as file:
            file.write(contents)

    @contextmanager
    def _unless_open(self, path: Path) -> Iterator[None]:
        """Warn, and go on, if Windows refuses a write because a program has ``path`` open."""
        try:
            yield
        except InUseError:
            self._found_open.add(path)
            warn(
                f"{path} is open in another program, so Windows cannot update it. Training goes "
                "on. Close it, and the next save or --resume brings it up to date."
            )

    def after_interruption(self) -> str:
        """Return what to tell the user after Ctrl-C."""
        # Ctrl-C may come after this run's first last.pt is in place, but before save_last returns.
        saved = self._first_saved
        placed = saved and self.last.exists() and os.path.samestat(saved, self.last.stat())
        if self.holds_other_run and not placed:
            return f"No checkpoint was saved yet, so {self.path} still holds the earlier run."
        if self.last.exists():
            return f"Add --resume to go on from {self.last}."
        return "No checkpoint was saved yet."


def _write_checkpoint(file: BinaryIO, path: Path, fields: dict[str, Any]) -> None:
    from srdata.models.checkpoint import write_checkpoint  # It imports torch, which `plot` avoids.

    write_checkpoint(file, path, fields)
