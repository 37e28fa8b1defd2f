"""Running work on threads, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple, TypeAlias, TypeVar

from srdata.base.validation import whole_number

T = TypeVar("T")
R = TypeVar("R")

#: Called with (done, total) as work goes on.
Progress: TypeAlias = Callable[[int, int], None]

#: Room for two 50-megapixel photos at once. One image larger than this runs alone.
PIXELS_IN_FLIGHT = 110_000_000


def usable_cores(jobs: int | None = None) -> int:
    """Return ``jobs``, or else the cores that affinity and a container's quota leave us."""
    if jobs is not None:
        return whole_number("--jobs", jobs, 1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return cores or 1
    return max(1, min(cores or 1, -(-quota // period)))


class _Raised(NamedTuple):
    error: BaseException


class Workers:
    """A pool of threads that falls back on the caller's own thread.

    A pool has no threads in a forked child, and takes no work once Python's main thread has ended.
    The work is then done when its result is asked for, so it must be safe to do twice.
    """

    def __init__(self, jobs: int) -> None:
        self._pool = ThreadPoolExecutor(jobs, thread_name_prefix="srdata")
        self._process = os.getpid()

    def begin(self, function: Callable[[T], R], item: T) -> Callable[[], R]:
        """Start ``function(item)``, and return a function that waits for its result."""
        # Future.result waits on a Condition, which a Ctrl-C can leave broken. This queue is in C.
        outcome: SimpleQueue[R | _Raised] = SimpleQueue()

        def run() -> None:
            try:
                outcome.put(function(item))
            except BaseException as error:
                outcome.put(_Raised(error))

        def wait() -> R:
            if not (future and self.has_threads):
                return function(item)
            outcome.put(result := outcome.get())  # It may be asked for again.
            if isinstance(result, _Raised):
                raise result.error
            return result

        future = None
        with suppress(RuntimeError):
            future = self._pool.submit(run) if self.has_threads else None
        return wait

    def close(self) -> None:
        if self.has_threads:
            self._pool.shutdown(cancel_futures=True)

    @property
    def has_threads(self) -> bool:
        return os.getpid() == self._process


def ordered_map(
    function: Callable[[T], R],
    items: Iterable[T],
    jobs: int,
    pixels: Callable[[T], int] = lambda item: 0,
    ahead: int = 0,
) -> Generator[R, None, None]:
    """Yield ``function(item)`` in order, working ahead on ``jobs`` threads.

    It works four items ahead for each thread, or ``ahead`` items if that is more. To bound memory,
    the ``pixels`` of the items begun but not yet yielded stay within ``PIXELS_IN_FLIGHT``.
    """
    if jobs == 1:
        yield from map(function, items)
        return
    pool = Workers(jobs)
    pending: deque[tuple[Callable[[], R], int]] = deque()
    in_flight, ahead = 0, max(ahead, 4 * jobs)
    try:
        for item in items:
            weight = pixels(item)
            while pending and (len(pending) >= ahead or in_flight + weight > PIXELS_IN_FLIGHT):
                in_flight -= pending[0][1]
                yield pending.popleft()[0]()
            pending.append((pool.begin(function, item), weight))
            in_flight += weight
        while pending:
            yield pending.popleft()[0]()
    finally:
        pool.close()


def map_small(function: Callable[[T], R], items: Sequence[T], jobs: int) -> list[R]:
    """Map a very quick function. Threads take 256 items at a time, to spread their overhead."""
    groups = (items[start : start + 256] for start in range(0, len(items), 256))
    done = ordered_map(lambda group: list(map(function, group)), groups, jobs)
    return [result for group in done for result in group]
