"""From a pair's index to its place on a plane. The index has a row per plane, not per patch."""

from typing import NamedTuple

import numpy as np

from srdata.pixels.grid import WALKS, Grid, running_total
from srdata.pixels.levels import Array
from srdata.store import schema
from srdata.store.reader import Jitter

#: The columns of ``PatchIndex.table``. Sizes are the LR plane's.
CELLS, ACROSS, LR_OFFSET, HR_OFFSET, HEIGHT, WIDTH, FIRST_RANK, FIRST_WORD = range(8)

#: A jitter's lowest 3 bits choose the orientation; the next two groups choose y and x.
Y_SHIFT, X_SHIFT, CROP_MASK = 3, 33, 2**30 - 1

_BITS_SET = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(1, dtype=np.uint8)


class Places(NamedTuple):
    """For each pair: its plane, the top left of its LR patch, and its orientation."""

    plane: Array
    y: Array
    x: Array
    orientation: Array


class PatchIndex:
    """Pairs in order of plane, then orientation, then cell, row by row.

    ``kept`` has a bit for each cell if flat cells were dropped, and is None otherwise.
    """

    def __init__(
        self, planes: Array, grid: Grid, orientations: tuple[int, ...], kept: Array | None
    ) -> None:
        self.grid = grid
        self.orientations = np.array(orientations, np.int64)
        self.filtered = kept is not None
        self.words = np.zeros(0, "<u8") if kept is None else kept.copy().view("<u8")
        heights, widths = planes[:, schema.LR_HEIGHT], planes[:, schema.LR_WIDTH]
        self.all_cells = cells = grid.cells(heights, widths)
        per_word = _BITS_SET[self.words.view(np.uint8)].reshape(-1, 8).sum(1, dtype=np.int64)
        self.ranks = running_total(per_word)
        first_words = running_total(schema.mask_words(cells) * self.filtered)
        first_ranks = self.ranks[first_words]
        if self.filtered:
            cells = np.diff(first_ranks)
        offsets = planes[:, schema.LR_OFFSET], planes[:, schema.HR_OFFSET]
        self.table = np.column_stack(
            [
                cells,
                grid.steps(widths),
                *offsets,
                heights,
                widths,
                first_ranks[:-1],
                first_words[:-1],
            ]
        )
        self.starts = running_total(cells * len(orientations))

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def dropped(self) -> int:
        """How many pairs were left out as flat."""
        return int(self.all_cells.sum()) * len(self.orientations) - len(self)

    def marks_only_real_cells(self) -> bool:
        """Whether every plane's padding bits are clear, as a gather relies on."""
        spare = self.all_cells % 64
        last = (self.table[:, FIRST_WORD] + self.all_cells // 64)[spare > 0]
        return not (self.words[last] >> spare[spare > 0].astype(np.uint64)).any()

    def find(self, indices: Array, jitter: Jitter | None = None) -> Places:
        plane = np.searchsorted(self.starts, indices, side="right") - 1
        rows = self.table[plane]
        turn, cell = np.divmod(indices - self.starts[plane], rows[:, CELLS])
        if self.filtered:
            cell = self._set_bit(rows[:, FIRST_RANK] + cell) - 64 * rows[:, FIRST_WORD]
        y, x = (step * self.grid.stride for step in np.divmod(cell, rows[:, ACROSS]))
        if jitter is not None and jitter.crop:
            y = self._moved(y, rows[:, HEIGHT], jitter.bits >> Y_SHIFT & CROP_MASK)
            x = self._moved(x, rows[:, WIDTH], jitter.bits >> X_SHIFT & CROP_MASK)
        if jitter is not None and jitter.flips:
            return Places(plane, y, x, jitter.bits & 7)
        return Places(plane, y, x, self.orientations[turn])

    @property
    def reach(self) -> int:
        """How far a random crop may stray: anywhere, unless that would bring flat patches back."""
        return (self.grid.stride + 1) // 2 if self.filtered else 2**31

    def walks(self, places: Places, label: bool) -> Array:
        """Return (N, 4): each patch's first pixel, and its steps by channel, row and column."""
        grid, rows = self.grid, self.table[places.plane]
        ratio, border, size = (grid.ratio, grid.border, grid.label) if label else (1, 0, grid.patch)
        height, width = rows[:, HEIGHT] * ratio, rows[:, WIDTH] * ratio
        moves = WALKS[places.orientation]
        corner, down, across = (moves[:, 0::2] * width[:, None] + moves[:, 1::2]).T
        first = rows[:, HR_OFFSET if label else LR_OFFSET] + corner * (size - 1)
        first += (places.y * ratio + border) * width + places.x * ratio + border
        return np.column_stack([first, height * width, down, across])

    def _set_bit(self, rank: Array) -> Array:
        word = np.searchsorted(self.ranks, rank, side="right") - 1
        bits = np.unpackbits(self.words[word].view(np.uint8).reshape(-1, 8), 1, bitorder="little")
        passed = bits.cumsum(axis=1, dtype=np.uint8) <= (rank - self.ranks[word])[:, None]
        return np.asarray(64 * word + passed.sum(axis=1))

    def _moved(self, at: Array, side: Array, bits: Array) -> Array:
        low = np.maximum(at - self.reach, 0)
        high = np.minimum(at + self.reach, side - self.grid.patch)
        return np.asarray(low + bits % (high - low + 1))
