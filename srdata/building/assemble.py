"""Running a planned build into one compact file on a stage."""

import os
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from srdata.base.atomic import Stage, reserve, syncing
from srdata.base.messages import add_note
from srdata.base.parallel import Progress, ordered_map
from srdata.base.windows import InUseError
from srdata.building.build import Builder, Job
from srdata.building.cluster import WorkerError
from srdata.building.journal import Journal
from srdata.building.plan import bad_files_error
from srdata.building.remote import build_remotely
from srdata.errors import SRDataError
from srdata.store.compact.writer import CompactWriter, Entry
from srdata.store.opening import open_reader
from srdata.store.schema import Part

# After an error in the data, less work than this is not worth a hidden folder.
_SECONDS_WORTH_KEEPING = 10
_NOT_OF_THE_DATA = (KeyboardInterrupt, SystemExit, MemoryError, WorkerError, InUseError)


@dataclass
class Assembly:
    jobs: list[Job]
    builder: Builder
    part: Part | None
    skip_bad: bool
    threads: int
    progress: Progress | None
    done: int = 0
    resumed: int = 0
    notes: list[tuple[str, str]] = field(default_factory=list)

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
            outside = isinstance(error, _NOT_OF_THE_DATA)
            long = time.monotonic() - began > _SECONDS_WORTH_KEEPING
            journal = stage.folder / "journal"
            earlier = resume and journal.exists() and journal.read_bytes().count(b"\n") > 1
            parts = any((stage.folder / "parts").glob("*"))
            stage.keep = earlier or ((self.done > 0 or parts) and (outside or long))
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
                self._count(entry)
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
                with closing(built), syncing(data) as keep_up:
                    for entry, planes in built:
                        self._count(entry)
                        writer.add(entry, planes)
                        journal.add(entry)
                        del planes
                        keep_up()
            except BaseException:
                with suppress(OSError):  # Give back the space that was reserved for the rest.
                    data.truncate(writer.position)
                raise
            writer.finish()
        return path

    def _count(self, entry: Entry) -> None:
        name = entry.record["name"]
        if entry.skipped and not self.skip_bad:
            known, unread = f"{name}: {entry.record['cause']}", self.jobs[self.done + 1 :]
            raise bad_files_error([known], unread, self.builder, self.threads)
        self.notes += [(name, note) for note in entry.notes]
        self.done += 1
        if self.progress:
            self.progress(self.done, len(self.jobs))


def _reopened(path: Path) -> BinaryIO:
    return open(os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666), "r+b")
