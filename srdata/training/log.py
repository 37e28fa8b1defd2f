"""The rows of a run's log, and their form in log.csv. Reading one needs no torch."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from pathlib import Path

from srdata.errors import SRDataError


@dataclass(frozen=True)
class Epoch:
    """A row of log.csv. ``epoch`` may have a fraction; ``loss`` is the MSE since the last row.

    ``bicubic_psnr`` is the score of ``baseline``, which at scale 1 is "input". ``rmse`` and
    ``bicubic_rmse`` are in the data's own units, where those are known.
    """

    epoch: float
    steps: int
    seconds: float
    loss: float
    psnr: float | None
    bicubic_psnr: float | None
    images: int | None = field(default=None, compare=False)  #: Scored just now. It is not logged.
    baseline: str = field(default="bicubic", compare=False)
    rmse: float | None = None
    bicubic_rmse: float | None = None


IN_UNITS = ["rmse", "bicubic_rmse"]  #: The columns that only a run on measurements has.
LOGGED = [each.name for each in fields(Epoch) if each.compare and each.name not in IN_UNITS]


def as_csv(log: Sequence[Epoch], baseline: str) -> str:
    text = io.StringIO()
    columns = LOGGED + IN_UNITS * any(row.rmse is not None for row in log)
    columns += ["baseline"] * (baseline != "bicubic")
    csv.writer(text).writerows([columns, *map(attrgetter(*columns), log)])
    return text.getvalue()


def read_log(path: Path) -> list[Epoch]:
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            table = csv.DictReader(file)
            if not set(LOGGED) <= set(table.fieldnames or ()):
                raise ValueError(f"it lacks the columns {', '.join(LOGGED)}")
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
