"""Building on a Dask cluster or any executor whose workers share our storage.

No pixel passes through the executor: workers write parts, which the caller reads.
"""

import json
import os
import uuid
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError, Executor, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from srdata.base.extras import import_extra
from srdata.base.messages import warn
from srdata.base.windows import GUARD
from srdata.building.worker import Builder, BuildJob, Built
from srdata.errors import OptionError, SRDataError, SRDataWarning
from srdata.pixels.arrays import bytes_of
from srdata.store import schema
from srdata.store.compact.writer import Entry

SECONDS_WITHOUT_WORKERS = 600
SECONDS_BEFORE_WARNING = 10  # Long enough for Dask to restart a worker.
_POLL_SECONDS = 1
_TASKS = 64
_TASK_PIXELS = 100_000_000


class WorkerError(SRDataError):
    """The cluster failed, not the data, so the finished work is worth keeping."""


class Cluster(Executor):
    """Wraps Dask's executor, to stop with an error when no worker is left. Dask would hang."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._executor: Executor = client.get_executor(pure=False)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._executor.submit(function, *args, **kwargs)

    def wait_for(self, future: Future[Any]) -> None:
        while not wait([future], _POLL_SECONDS).done:
            try:
                if not self._client.nthreads():
                    self.require_workers("Every worker has left")
            except OSError as error:
                raise WorkerError(
                    f"Lost the Dask scheduler at {self._address} ({error}). Start it again."
                ) from error

    def require_workers(self, trouble: str) -> None:
        if self._worker_joins(SECONDS_BEFORE_WARNING):
            return
        trouble = f"{trouble} the Dask scheduler at {self._address}"
        minutes = f"{SECONDS_WITHOUT_WORKERS / 60:g} minutes"
        way_out = f"Start some with `dask worker {self._address}`."
        warn(f"{trouble}. The build will wait {minutes} for one. {way_out}")
        if not self._worker_joins(SECONDS_WITHOUT_WORKERS):
            raise WorkerError(f"{trouble}, and none came in {minutes}. {way_out}")

    def _worker_joins(self, seconds: float) -> bool:
        try:
            self._client.wait_for_workers(1, timeout=seconds)
        except _timeouts():
            return False
        return True


@contextmanager
def connected(address: str) -> Iterator[Cluster]:
    distributed = import_extra("distributed", "dask", "--scheduler")
    unreachable = (OSError, ValueError, TypeError)
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except unreachable + _timeouts() as error:
        raise SRDataError(
            f"Cannot reach a Dask scheduler at {address} ({error}). "
            "Start one with `dask scheduler` and give the address that it prints."
        ) from error
    with client:
        cluster = Cluster(client, address)
        cluster.require_workers("No worker has joined")
        yield cluster


def _timeouts() -> tuple[type[Exception], ...]:
    import asyncio  # At the top, it would add a tenth to the time of a small local build.

    return TimeoutError, asyncio.TimeoutError  # Two classes before Python 3.11.


def choose_workers(
    scheduler: str | None, executor: Executor | None
) -> AbstractContextManager[Executor | None]:
    """Return a context manager that yields the executor to build on, or None for local threads."""
    if scheduler is not None and executor is not None:
        raise OptionError("Give scheduler or executor, not both.")
    return nullcontext(executor) if scheduler is None else connected(scheduler)


def build_remotely(
    jobs: list[BuildJob], done: int, builder: Builder, executor: Executor, folder: Path
) -> Generator[Built, None, None]:
    """Yield ``jobs[done:]`` built, in order, from the parts that workers write in ``folder``."""
    folder.mkdir(exist_ok=True)
    tasks: list[tuple[Path, Future[None] | None]] = []
    try:
        for group in _groups(jobs, done):
            path = folder / _part_name(group, builder)
            # The token keeps an executor that caches by arguments from skipping the work.
            arguments = (builder, group, str(path), uuid.uuid4().hex)
            with _as_worker_errors():
                future = None if path.exists() else executor.submit(_write_part, *arguments)
            tasks.append((path, future))
        for path, future in tasks:
            if future is not None:
                with _as_worker_errors():
                    if hasattr(executor, "wait_for"):
                        executor.wait_for(future)
                    future.result()
            yield from _read_part(path, builder)
            path.unlink()
    finally:
        # Cancel one by one: the executor may be the caller's, and Dask's has no cancel_futures.
        for _, future in tasks:
            if future is not None:
                future.cancel()


@contextmanager
def _as_worker_errors() -> Iterator[None]:
    try:
        yield
    except (Exception, CancelledError) as error:
        if isinstance(error, (SRDataError, SRDataWarning)):
            raise
        advice = ""
        if isinstance(error, BrokenProcessPool):
            advice = f" If it died as it started, {GUARD}."
        raise WorkerError(
            f"A worker failed ({type(error).__name__}: {error}). Check that every worker has "
            f"srdata installed, and enough memory and disk space.{advice}"
        ) from error


def _groups(jobs: list[BuildJob], done: int) -> Iterator[list[BuildJob]]:
    """Split ``jobs[done:]`` into tasks of about equal pixels.

    The boundaries do not depend on ``done``, so that a resumed build finds its finished parts.
    """
    target = min(sum(job.pixels for job in jobs) / _TASKS, _TASK_PIXELS)
    start = pixels = 0
    for stop, job in enumerate(jobs, 1):
        pixels += job.pixels
        if pixels >= target or stop == len(jobs):
            if stop > done:
                yield jobs[max(start, done) : stop]
            start, pixels = stop, 0


def _part_name(jobs: list[BuildJob], builder: Builder) -> str:
    """Return a file name that changes if the recipe, the jobs or any of their files change."""
    states = [os.stat(source.path) for job in jobs if not job.cause for source in job.files]
    stamps = [(state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states]
    return schema.sha256([ascii((builder, jobs, stamps)).encode()])[:32]


def _write_part(builder: Builder, jobs: list[BuildJob], path: str, token: str) -> None:
    needed = [os.path.dirname(path), *(s.path for job in jobs if not job.cause for s in job.files)]
    if unseen := [place for place in needed if not os.path.exists(place)]:
        raise WorkerError(
            f"A worker cannot see {unseen[0]}. Workers need the images and the output's folder "
            "on shared storage, at the same paths."
        )
    # A task that was thought dead may still run beside its retry, so each has its own file.
    temporary = f"{path}.{uuid.uuid4().hex}"
    with open(temporary, "wb") as file:
        for entry, planes in map(builder, jobs):
            file.write(schema.encode(vars(entry)) + b"\n")
            file.writelines(part for plane in planes for part in bytes_of(plane))
        file.flush()
        os.fsync(file.fileno())
    os.replace(temporary, path)


def _read_part(path: Path, builder: Builder) -> Iterator[Built]:
    with open(path, "rb") as file:
        while line := file.readline():
            entry = Entry(**json.loads(line))
            pixels = np.frombuffer(file.read(entry.byte_count(builder.recipe)), np.uint8)
            if not entry.matches(pixels):
                path.unlink()
                raise WorkerError(f"{entry.record['name']} was damaged on its way from a worker.")
            yield entry, [pixels]
