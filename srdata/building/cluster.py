"""Connecting to a Dask scheduler, and noticing when it has no workers."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import contextmanager
from typing import Any

from srdata.base.extras import import_extra
from srdata.base.messages import warn
from srdata.errors import SRDataError

SECONDS_WITHOUT_WORKERS = 600
SECONDS_BEFORE_WARNING = 10  # Long enough for Dask to restart a worker.
_SECONDS_BETWEEN_LOOKS = 1


class WorkerError(SRDataError):
    """The cluster failed, not the data, so the finished work is worth keeping."""


class Cluster(Executor):
    """Dask's executor, which by itself would wait for ever for workers that have gone."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._executor: Executor = client.get_executor(pure=False)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._executor.submit(function, *args, **kwargs)

    def wait_for(self, future: Future[Any]) -> None:
        while not wait([future], _SECONDS_BETWEEN_LOOKS).done:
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
