"""A record of finished sources, from which an interrupted build resumes."""

import json
from collections.abc import Iterator
from contextlib import closing
from typing import Any, BinaryIO

from srdata.base.parallel import ordered_map
from srdata.building.build import Builder, Job
from srdata.errors import SRDataError
from srdata.recipes.recipe import Recipe
from srdata.store import schema
from srdata.store.compact.writer import CompactWriter, Entry


class Journal:
    """One line that describes the build, then one for each source.

    Nothing is synced. A resume checks each line against the source and the stored pixels instead,
    which also covers a power cut and a source that has changed.
    """

    def __init__(self, file: BinaryIO, builder: Builder, part: schema.Part | None) -> None:
        self._file, self._builder = file, builder
        self._shard = [part.index, part.count] if part else None
        self.changed: str | None = None  #: The first source that differs from what was built.

    def replay(
        self, jobs: list[Job], writer: CompactWriter, data: BinaryIO, threads: int
    ) -> Iterator[Entry]:
        """Yield the finished entries that still hold, and forget the rest."""
        lines, recipe = self._lines(), self._builder.recipe
        head, end = next(lines, (None, 0))
        if head is not None:
            self._require_same_build(head)

            def check(item: tuple[Job, tuple[Any, int]]) -> tuple[Job, Entry, int, bool]:
                job, (fields, position) = item
                entry = Entry(**fields)
                return job, entry, position, self._builder.still_matches(job, entry.record)

            pairs = zip(jobs, lines, strict=False)
            with closing(
                ordered_map(check, pairs, threads, lambda item: item[0].pixels)
            ) as checked:
                for job, entry, position, same in checked:
                    if not same:
                        self.changed = job.source.name
                        break
                    data.seek(writer.position)
                    pixels = data.read(entry.byte_count(recipe))
                    if not entry.skipped and schema.sha256([pixels]) != entry.record["checksum"]:
                        break
                    end = position
                    yield entry
        self._file.seek(end)
        self._file.truncate()
        if head is None:
            self._write({"recipe": recipe.to_dict(), "shard": self._shard})

    def add(self, entry: Entry) -> None:
        self._write(vars(entry))

    def _write(self, value: Any) -> None:
        self._file.write(schema.encode(value) + b"\n")
        self._file.flush()

    def _lines(self) -> Iterator[tuple[Any, int]]:
        self._file.seek(0)
        for line in self._file:
            try:
                value = json.loads(line[: line.index(b"\n")])
            except ValueError:  # The build was killed in mid-line.
                return
            yield value, self._file.tell()

    def _require_same_build(self, head: dict[str, Any]) -> None:
        differences = self._builder.recipe.differences(Recipe.from_dict(head["recipe"]))
        if head["shard"] != self._shard:
            differences = f"shard {self._shard} against {head['shard']}"
        if differences:
            raise SRDataError(
                f"Cannot resume: the recipe has changed since the interrupted build "
                f"({differences}). Give the same options, or leave out --resume to start again."
            )
