"""Running a planned build into one compact file, with a journal from which it can resume."""

import json
import os
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from srdata.base.atomic import Stage, reserve, syncing
from srdata.base.messages import add_note
from srdata.base.parallel import Progress, ordered_map
from srdata.base.windows import InUseError
from srdata.building.cluster import WorkerError, build_remotely
from srdata.building.plan import bad_files_error
from srdata.building.worker import Builder, BuildJob
from srdata.errors import SRDataError
from srdata.pixels.alignment import Misfit
from srdata.recipes.recipe import Recipe
from srdata.store import schema
from srdata.store.compact.writer import CompactWriter, Entry
from srdata.store.open import open_reader
from srdata.store.schema import Part

# When bad data stops a build sooner than this, its work is deleted and not kept for --resume.
_SECONDS_WORTH_KEEPING = 10
# After these, finished work is always kept.
_EXTERNAL_FAILURES = (KeyboardInterrupt, SystemExit, MemoryError, WorkerError, InUseError)


class Journal:
    """The JSON lines from which a build resumes: one for the build, then one for each source.

    Nothing is synced. A resume checks each line against the source and the stored pixels instead,
    which also covers a power cut and a source that has changed.
    """

    def __init__(self, file: BinaryIO, builder: Builder, part: schema.Part | None) -> None:
        self._file, self._builder = file, builder
        self._shard = [part.index, part.count] if part else None
        self.changed: str | None = None  #: The first source that differs from what was built.

    def replay(
        self, jobs: list[BuildJob], writer: CompactWriter, data: BinaryIO, threads: int
    ) -> Iterator[Entry]:
        """Yield finished entries up to the first that is no longer valid, and erase the rest."""
        lines, recipe = self._lines(), self._builder.recipe
        head, end = next(lines, (None, 0))
        if head is not None:
            self._require_same_build(head)

            def check(item: tuple[BuildJob, tuple[Any, int]]) -> tuple[BuildJob, Entry, int, bool]:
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
                    if not entry.matches(pixels):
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
        """Yield the value on each complete line, and the offset at which the line ends."""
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


@dataclass
class Assembly:
    """Builds ``jobs`` in order, and appends them to one compact file."""

    jobs: list[BuildJob]
    builder: Builder
    part: Part | None
    skip_bad: bool
    threads: int
    progress: Progress | None
    done: int = 0
    resumed: int = 0
    notes: list[tuple[str, str]] = field(default_factory=list)
    misfits: dict[str, Misfit] = field(default_factory=dict)

    def is_finished_in(self, output: Path) -> bool:
        """Whether ``output`` is already what this build would write."""
        try:
            planes = open_reader(output).planes
            if planes is None:
                return False
            records = {record["name"]: record for record in planes.sources + planes.skipped}
        except SRDataError:
            return False
        usable = [job.source.name for job in self.jobs if not job.cause]
        return (
            (planes.recipe, planes.part) == (self.builder.recipe, self.part)
            and (self.skip_bad or not planes.skipped)
            and usable == [source["name"] for source in planes.sources]
            and len(records) == len(self.jobs)
            and all(
                self.builder.still_matches(job, records.get(job.source.name, {}))
                for job in self.jobs
            )
            and not any(planes.problems())
        )

    @contextmanager
    def keeping_work(self, stage: Stage, resume: bool) -> Iterator[None]:
        """If the block fails, leave on ``stage`` whatever is worth resuming from, and say so."""
        began = time.monotonic()
        try:
            yield
        except BaseException as error:
            external = isinstance(error, _EXTERNAL_FAILURES)
            ran_long = time.monotonic() - began > _SECONDS_WORTH_KEEPING
            journal = stage.folder / "journal"
            has_earlier_work = resume and journal.exists() and journal.read_bytes().count(b"\n") > 1
            parts = any((stage.folder / "parts").glob("*"))
            stage.keep = has_earlier_work or ((self.done > 0 or parts) and (external or ran_long))
            if stage.keep:
                note = f"Finished work is kept in {stage.folder}. Add --resume to go on from it."
                add_note(error, note)
            raise

    def run(self, stage: Stage, size: int, executor: Executor | None) -> Path:
        path = stage.folder / "compact"
        with _reopened(path) as data, _reopened(stage.folder / "journal") as log:
            writer = CompactWriter(data, self.builder.recipe, self.part)
            journal = Journal(log, self.builder, self.part)
            for entry in journal.replay(self.jobs, writer, data, self.threads):
                self._record(entry)
                writer.add(entry)
            self.resumed = self.done
            if journal.changed:
                note = "is new or changed since the interrupted build, so work resumed from there."
                self.notes.append((journal.changed, note))
            data.truncate(writer.position)
            if executor is None:
                rest = self.jobs[self.done :]
                built = ordered_map(self.builder, rest, self.threads, self.builder.weight)
            else:
                parts = stage.folder / "parts"
                built = build_remotely(self.jobs, self.done, self.builder, executor, parts)
            try:
                reserve(data, size)
                with closing(built), syncing(data) as sync_if_due:
                    for entry, planes in built:
                        self._record(entry)
                        writer.add(entry, planes)
                        journal.add(entry)
                        del planes
                        sync_if_due()
            except BaseException:
                with suppress(OSError):  # Give back the space that was reserved for the rest.
                    data.truncate(writer.position)
                raise
            writer.finish()
        return path

    def _record(self, entry: Entry) -> None:
        name = entry.record["name"]
        if entry.skipped and not self.skip_bad:
            known, unread = f"{name}: {entry.record['cause']}", self.jobs[self.done + 1 :]
            raise bad_files_error([known], unread, self.builder, self.threads)
        self.notes += [(name, note) for note in entry.notes]
        if entry.misfit:
            self.misfits[name] = Misfit._make(entry.misfit)
        self.done += 1
        if self.progress:
            self.progress(self.done, len(self.jobs))


def _reopened(path: Path) -> BinaryIO:
    """Open ``path`` to read and write, creating it if needed but never truncating it."""
    return open(os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666), "r+b")
