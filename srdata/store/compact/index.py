"""From a pair's index to its place on a plane. The index has a row per plane, not per patch."""

from typing import NamedTuple

import numpy as np

from srdata.pixels.grid import WALKS, PatchGrid, running_total
from srdata.pixels.levels import Array
from srdata.store import schema
from srdata.store.reader import Jitter

#: The columns of ``PatchIndex.table``. A plane serves CELLS cells, of a grid that is ACROSS wide.
#: HEIGHT and WIDTH count blocks. FIRST_WORD is where its bitmap of kept cells starts, after
#: FIRST_RANK set bits. FIRST_PINNED is where its bitmap of cells that no crop may move starts.
CELLS, ACROSS, LR_OFFSET, HR_OFFSET, HEIGHT, WIDTH, FIRST_RANK, FIRST_WORD, FIRST_PINNED = range(9)
NONE = -1  #: In FIRST_WORD or FIRST_PINNED: the plane has no such bitmap.
ANYWHERE = 2**31  #: The reach of a random crop that may move anywhere on its plane.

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
    """Numbers the pairs by plane, then by orientation, then by cell of the grid, row by row.

    ``kept`` holds the bitmaps of ``masks.cell_bits``, and ``bitmaps`` says how many each plane has.
    ``words`` is ``kept`` in 64-bit words, and ``ranks`` counts the set bits before each word.
    Only the planes that ``serves`` marks have pairs: a clip's last frames begin no sample.
    """

    def __init__(
        self,
        planes: Array,
        grid: PatchGrid,
        orientations: tuple[int, ...],
        kept: Array,
        bitmaps: Array,
        serves: Array | bool = True,
    ) -> None:
        self.grid, block = grid, grid.geometry.lr
        #: The grid's stride and patch, and how far a crop may move from its cell, in blocks.
        self.stride, self.patch, self.reach = (
            size // block for size in (grid.stride, grid.patch, grid.half_stride)
        )
        self.orientations = np.array(orientations, np.int64)
        self.words = kept.copy().view("<u8")
        heights, widths = planes[:, schema.LR_HEIGHT], planes[:, schema.LR_WIDTH]
        self.all_cells = grid.cells(heights, widths)
        per_word = _BITS_SET[self.words.view(np.uint8)].reshape(-1, 8).sum(1, dtype=np.int64)
        self.ranks = running_total(per_word)
        lengths = schema.mask_words(self.all_cells)
        firsts = running_total(lengths * bitmaps)[:-1]
        ends = firsts + lengths * (bitmaps > 0)
        cells = np.where(bitmaps > 0, self.ranks[ends] - self.ranks[firsts], self.all_cells)
        offsets = planes[:, schema.LR_OFFSET], planes[:, schema.HR_OFFSET]
        self.table = np.column_stack(
            [
                cells,
                grid.steps(widths),
                *offsets,
                heights // grid.geometry.lr,
                widths // grid.geometry.lr,
                self.ranks[firsts],
                np.where(bitmaps > 0, firsts, NONE),
                np.where(bitmaps > 1, ends, NONE),
            ]
        )
        self.starts = running_total(cells * serves * len(orientations))
        self._possible = int((self.all_cells * serves).sum()) * len(orientations)

    def __len__(self) -> int:
        return int(self.starts[-1])

    @property
    def dropped(self) -> int:
        """How many pairs were left out, as flat or for holes."""
        return self._possible - len(self)

    def marks_only_real_cells(self) -> bool:
        """Whether each bitmap's padding is clear. A bit there would cut outside its plane."""
        spare = self.all_cells % 64
        padded = (spare > 0) & (self.table[:, FIRST_WORD] != NONE)
        last = (self.table[:, FIRST_WORD] + self.all_cells // 64)[padded]
        return not (self.words[last] >> spare[padded].astype(np.uint64)).any()

    def planes_of(self, indices: Array) -> Array:
        return np.searchsorted(self.starts, indices, side="right") - 1

    def find(self, indices: Array, jitter: Jitter | None = None) -> Places:
        plane = self.planes_of(indices)
        rows = self.table[plane]
        turn, cell = np.divmod(indices - self.starts[plane], rows[:, CELLS])
        reach: Array | int = ANYWHERE
        if len(self.words):
            cell, reach = self._among_kept(rows, cell)
        y, x = (step * self.stride for step in np.divmod(cell, rows[:, ACROSS]))
        if jitter is not None and jitter.crop:
            y = self._moved(y, rows[:, HEIGHT], reach, jitter.bits >> Y_SHIFT & CROP_MASK)
            x = self._moved(x, rows[:, WIDTH], reach, jitter.bits >> X_SHIFT & CROP_MASK)
        y, x = y * self.grid.geometry.lr, x * self.grid.geometry.lr
        if jitter is not None and jitter.flips:
            return Places(plane, y, x, jitter.bits & 7)
        return Places(plane, y, x, self.orientations[turn])

    def _among_kept(self, rows: Array, cell: Array) -> tuple[Array, Array]:
        """Turn a count of kept cells into a cell of the grid, and say how far a crop may move it.

        On a plane with a bitmap, a crop that could go anywhere would reach flat areas and holes.
        """
        filtered, holed = rows[:, FIRST_WORD] != NONE, rows[:, FIRST_PINNED] != NONE
        own = rows[filtered]
        cell[filtered] = (
            self._set_bit(own[:, FIRST_RANK] + cell[filtered]) - 64 * own[:, FIRST_WORD]
        )
        reach = np.where(filtered, self.reach, np.int64(ANYWHERE))
        words = self.words[rows[holed, FIRST_PINNED] + cell[holed] // 64].view(np.int64)
        reach[holed] *= 1 - (words >> cell[holed] % 64 & 1)
        return cell, reach

    def walks(self, places: Places, label: bool) -> Array:
        """Return (N, 4): each patch's first pixel, and its steps by channel, row and column."""
        grid, rows = self.grid, self.table[places.plane]
        zoom, border, size = grid.geometry.lr, 0, grid.patch
        if label:
            zoom, border, size = grid.geometry.hr, grid.border, grid.label
        height, width = rows[:, HEIGHT] * zoom, rows[:, WIDTH] * zoom
        y, x = (at // grid.geometry.lr * zoom + border for at in (places.y, places.x))
        moves = WALKS[places.orientation]
        corner, down, across = (moves[:, 0::2] * width[:, None] + moves[:, 1::2]).T
        first = rows[:, HR_OFFSET if label else LR_OFFSET] + corner * (size - 1)
        first += y * width + x
        return np.column_stack([first, height * width, down, across])

    def _set_bit(self, rank: Array) -> Array:
        """Return the position in ``words`` of the set bit that has ``rank`` others before it."""
        word = np.searchsorted(self.ranks, rank, side="right") - 1
        bits = np.unpackbits(self.words[word].view(np.uint8).reshape(-1, 8), 1, bitorder="little")
        passed = bits.cumsum(axis=1, dtype=np.uint8) <= (rank - self.ranks[word])[:, None]
        return np.asarray(64 * word + passed.sum(axis=1))

    def _moved(self, at: Array, side: Array, reach: Array | int, bits: Array) -> Array:
        """Return a random coordinate within ``reach`` of ``at``, at which a patch still fits."""
        low = np.maximum(at - reach, 0)
        high = np.minimum(at + reach, side - self.patch)
        return np.asarray(low + bits % (high - low + 1))
