"""Keeping a sliding window's blocks in memory, by reading them in the background."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from srdata.loading.sampler import Picks
from srdata.loading.sliding import Window

_HELD = 1.25  # The window, and a quarter as much again on its way in.
_READERS = 3  # A solid-state disk needs several requests at once to reach its speed.


def through_window(plans: Iterator[Picks], window: Window) -> Iterator[Picks]:
    """Yield each plan once its blocks are in memory, and give back those that are finished."""
    blocks, files = window.blocks, window.blocks.files()
    held: deque[tuple[int, Future[None]]] = deque()

    def fetch(block: int) -> None:
        file, parts = blocks.place(block)
        for start, stop in parts:
            files[file].fetch(start, stop)

    def release(block: int) -> None:
        file, parts = blocks.place(block)
        for start, stop in parts:
            files[file].release(start, stop)

    pool, ends = ThreadPoolExecutor(_READERS, thread_name_prefix="srdata"), None
    try:
        for picks in plans:
            assert picks.needs is not None
            order, first, last = picks.needs
            ends = np.cumsum(blocks.sizes[order]) if ends is None else ends
            asked = held[-1][0] + 1 if held else 0
            while held and held[0][0] < first:
                release(order[held.popleft()[0]])
            room = ends[first] - blocks.sizes[order[first]] + _HELD * window.size
            wanted = range(max(asked, first), max(last + 1, int(np.searchsorted(ends, room))))
            held.extend((place, pool.submit(fetch, order[place])) for place in wanted)
            for place, fetched in held:
                if place <= last:
                    fetched.result()
            yield picks
    finally:
        pool.shutdown(cancel_futures=True)
    for file in files:
        file.release()
