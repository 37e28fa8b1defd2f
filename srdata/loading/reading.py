"""Keeping a sliding window's blocks in memory, by reading them in the background."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from srdata.base.parallel import Workers
from srdata.loading.sampler import Picks
from srdata.loading.sliding import Window

# In windows. The first and last sources of an epoch stay longer, and then less is read ahead.
_HELD, _AHEAD = 1.25, 1 / 16
_READERS = 3  # A solid-state disk needs several requests at once to reach its speed.


def through_window(plans: Iterator[Picks], window: Window) -> Iterator[Picks]:
    """Yield each plan once its blocks are in memory, and give back those that are finished."""
    blocks, files = window.blocks, window.blocks.files()
    held: deque[tuple[int, Callable[[], None]]] = deque()

    def fetch(block: int) -> None:
        file, parts = blocks.place(block)
        for start, stop in parts:
            files[file].fetch(start, stop)
            files[file].unmap_around(start, stop)

    def release(block: int) -> None:
        file, parts = blocks.place(block)
        for start, stop in parts:
            files[file].release(start, stop)

    for file in files:
        file.map_in_small_pages()
    pool, ends = Workers(_READERS), None
    try:
        for picks in plans:
            assert picks.needs is not None
            order, first, last = picks.needs
            ends = np.cumsum(blocks.sizes[order]) if ends is None else ends
            asked = held[-1][0] + 1 if held else 0
            while held and held[0][0] < first:
                release(order[held.popleft()[0]])
            behind = ends[first] - blocks.sizes[order[first]]
            room = max(behind + _HELD * window.size, ends[last] + _AHEAD * window.size)
            wanted = range(max(asked, first), max(last + 1, int(np.searchsorted(ends, room))))
            held.extend((place, pool.begin(fetch, order[place])) for place in wanted)
            for place, fetched in held:
                if place <= last:
                    fetched()
            yield picks
    finally:
        pool.close()
        for file in files:
            file.unmap(0, file.size)
