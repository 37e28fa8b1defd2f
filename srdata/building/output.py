"""The rules for replacing an existing file with a dataset."""

import os
from pathlib import Path

from srdata.base.parallel import Progress
from srdata.base.staging import Stage, require_plain_file, reserve
from srdata.errors import SRDataError
from srdata.store.classic.writer import ClassicWriter
from srdata.store.opening import holds_pairs, open_reader
from srdata.store.reader import Reader
from srdata.store.schema import Part


def require_replaceable(output: Path, force: bool, part: Part | None = None) -> None:
    require_plain_file(output)
    if force or not os.path.exists(output) or os.path.getsize(output) == 0:
        return
    if not holds_pairs(output):
        raise SRDataError(
            f"{output} exists and does not open as a dataset of pairs. "
            "Choose another path, or pass --force to replace it."
        )
    if part is None:
        return
    try:
        there = open_reader(output).part
    except SRDataError:
        return
    if there and there.set_id == part.set_id and there.index != part.index:
        raise SRDataError(
            f"{output} holds shard {there.index}/{there.count} of this build. "
            "Give each shard its own output path, or pass --force to replace it."
        )


def write_cut(reader: Reader, layout: str, stage: Stage, progress: Progress | None) -> Path:
    """Write ``reader`` on ``stage`` in the classic or Caffe layout, and return the file."""
    writer = ClassicWriter(reader, layout)
    path = stage.folder / layout
    path.unlink(missing_ok=True)
    stage.require_space(writer.size)
    with open(path, "w+b") as file:
        reserve(file, writer.size)
        writer.write(file, progress)
    return path
