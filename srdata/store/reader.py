"""The one protocol through which every file of pairs is read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from srdata.base.messages import bullets
from srdata.degradations.window import Window
from srdata.errors import SRDataError
from srdata.pixels.levels import Array, Units
from srdata.recipes.recipe import Recipe
from srdata.store.compact.planes import StoredPlanes
from srdata.store.hdf5 import MappedFile
from srdata.store.schema import Part

Pair: TypeAlias = tuple[Array, Array]
Shape: TypeAlias = tuple[int, ...]

#: The value of white, or the values of black and white.
ValueRange: TypeAlias = float | Sequence[float]

#: How far outside [0, 1] bicubic resizing can leave the values in another tool's file.
OVERSHOOT = 0.25


class Run(NamedTuple):
    """Consecutive pairs from one source. ``sha256`` is that of the source's file."""

    name: str
    sha256: str
    pairs: int
    grey: bool = False


class Extents(NamedTuple):
    """A file divided into runs of pairs whose pixels lie together on the disk.

    ``firsts`` (runs + 1) has the index of each run's first pair. ``offsets`` (runs + 1, arrays) has
    the byte at which the run starts in each stored array. The last row of both marks the end.
    """

    firsts: Array
    offsets: Array


class Jitter(NamedTuple):
    """63 random bits for each pair of a batch.

    They choose where it is cut if ``crop`` is set, and its orientation if ``flips`` is. They also
    seed any live chain. ``batch`` is a number for each pair that all of its batch share.
    """

    bits: Array
    crop: bool
    flips: bool
    batch: Array | None = None

    def of(self, rows: slice | Array) -> "Jitter":
        batch = None if self.batch is None else self.batch[rows]
        return Jitter(self.bits[rows], self.crop, self.flips, batch)


@dataclass(frozen=True)
class Location:
    """Where a pair came from.

    ``y`` and ``x`` are the top left of its label on the HR plane, which is the source resized by
    ``factor``. The patch was then turned counter-clockwise by ``rotation`` degrees and, if
    ``flipped``, mirrored left to right.
    """

    source: str
    y: int
    x: int
    scale: float
    factor: float
    rotation: int
    flipped: bool


@dataclass(frozen=True)
class DegradedLocation(Location):
    """``draws`` are the steps of the chain that ran on the pair, with the values that they drew."""

    draws: list[dict[str, dict[str, Any]]] = field(hash=False)


@dataclass(frozen=True)
class ClipLocation(DegradedLocation):
    """``frames`` are the sample's sources, in its own order. ``source`` is the earliest."""

    frames: tuple[str, ...] = ()


class Reader(ABC):
    """Pairs by index, as fresh float32 arrays from 0 to ``white``, which is 1 or 255.

    Callers pass indices that are in range. Shapes are (C, H, W), or None where they vary. A clip's
    have its frames before those.

    The HR of a whole image is NaN where a pixel is missing, or its input was made from one. With a
    ``white`` of 255, that HR is not clipped to the recipe's range.

    Only a reader that has ``planes`` can be re-cut, ``locate``, give ``walks`` or crop at random.
    """

    path: str
    files: list[MappedFile]
    layout: str
    whole_images: bool
    lr_shape: Shape | None
    hr_shape: Shape | None
    identity: str  #: Two readers of one path have the same identity if the pairs are the same.
    recipe: Recipe | None = None
    part: Part | None = None
    planes: StoredPlanes | None = None
    has_checksums = True
    live = False  #: Whether a chain makes any of its inputs as they are read.
    any_scale = False  #: Whether it makes all its inputs as they are read, at the scale it draws.

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def content_id(self) -> str: ...

    @abstractmethod
    def details(self) -> dict[str, Any]:
        """Return what ``info`` shows beyond the attributes above."""

    @abstractmethod
    def problems(self) -> Iterator[str]:
        """Read everything, and describe each fault found."""

    @abstractmethod
    def runs(self) -> list[Run] | None:
        """Return the sources in the order of their pairs, if the file records them."""

    @abstractmethod
    def shapes(self, index: int) -> tuple[Shape, Shape]:
        """Return the LR and HR shape of a pair without reading it."""

    @abstractmethod
    def pair(self, index: int, white: int = 1) -> Pair: ...

    @abstractmethod
    def batch(
        self, indices: Array, jitter: Jitter | None = None, white: int = 1
    ) -> tuple[Array, ...]:
        """Return the inputs and the labels (N, C, H, W) at int64 ``indices``.

        If the labels are single pixels, arrays that say where they lie come after them.
        """

    def scales(self, indices: Array, jitter: Jitter | None) -> Array:
        """Return the scale of each pair."""
        if self.recipe is None or len(self.recipe.scales) > 1:
            raise self.needs_planes("with_scale")
        return np.full(len(indices), self.recipe.scales[0])

    def locate(self, index: int, jitter: Jitter | None = None) -> Location:
        raise self.needs_planes("locate")

    def groups(self) -> list[str]:
        """Return a key for each of ``runs``, which copies share, and so do a clip's frames."""
        return [run.sha256 for run in self.runs() or ()]

    def walks(self, indices: Array, jitter: Jitter | None) -> Pair:
        """Return how to read each LR and HR patch from ``planes.pixels``, as two arrays (N, 4).

        A row is the patch's first pixel, and then its steps by channel, row and column.
        """
        raise self.needs_planes("cutting on a device")

    def windows(self, indices: Array, jitter: Jitter | None) -> list[Window]:
        """Return each pair's piece of HR plane and its drawn chain, for a GPU to degrade."""
        raise self.needs_planes("a chain")

    def whole_pairs(self) -> Iterator[tuple[int, float]]:
        """Yield each row of ``planes`` and scale that ``whole_pair`` takes."""
        raise self.needs_planes("whole images")

    def whole_pair(self, row: int, scale: float | None = None) -> Pair:
        """Return the LR and HR of one row of ``planes``, in their stored type."""
        raise self.needs_planes("whole images")

    def extents(self, size: int) -> Extents:
        """Divide a file of patches into runs of about ``size`` bytes, or of one larger source."""
        raise NotImplementedError

    def units(self) -> Units | None:
        """Return what the levels stand for, if the file records it."""
        return self.recipe.units if self.recipe else None

    def dropped_pairs(self) -> "Reader | None":
        """Return the pairs that ``--min-std`` left out, if the file still holds any."""
        return None

    def accelerate(self) -> None:  # noqa: B027
        """Spend time and memory now to make many shuffled reads fast."""

    def needs_planes(self, feature: str) -> SRDataError:
        """Return the error for a ``feature`` that a file of ready-cut pairs cannot offer."""
        return SRDataError(
            f"{self.path} stores its pairs ready cut, so it has no planes for {feature}. "
            "Build a compact file from the images with `srdata prepare`."
        )

    def require_pairs(self) -> None:
        if not len(self):
            raise SRDataError(
                f"{self.path} holds no pairs. If it is a shard, merge the shards first."
            )

    def require_intact(self) -> None:
        """Read everything and refuse any fault, if the file has checksums to go by."""
        if self.has_checksums and (problems := list(self.problems())):
            raise SRDataError(f"{self.path} is damaged; rebuild it.{bullets(problems)}")

    def built_to_crop(self) -> bool:
        """Whether every file's preset asks for random crops."""
        return all(m.planes is not None and m.planes.recipe.random_crop for m in self.members())

    def members(self) -> list["Reader"]:
        """Return a reader for each file."""
        return [self]

    def given_order(self) -> list[int]:
        """Return where each file, in the order that the user gave, is among ``members``."""
        return [0]

    def changed(self) -> bool:
        """Whether any of its files was written over in place since it was opened."""
        return any(map(MappedFile.changed, self.files))

    def stream(self, start: int, stop: int, white: int = 1) -> Iterator[Pair]:
        """Yield the pairs from ``start`` to ``stop`` as batches of a few megabytes."""
        if start >= stop:
            return
        step = 1 if self.whole_images else max(1, (1 << 20) // int(np.prod(self.shapes(start)[1])))
        for first in range(start, stop, step):
            for file in self.files:
                file.require_same_size()
            if self.whole_images:
                lr, hr = self.pair(first, white)
                yield lr[None], hr[None]
            else:
                indices = np.arange(first, min(stop, first + step), dtype=np.int64)
                lr, hr = self.batch(indices, None, white)
                yield lr, hr
            for file in self.files:
                file.release()

    def names(self) -> list[str]:
        """Return the source of each whole image, or else its number."""
        runs = self.runs()
        if runs is None:
            return [str(index) for index in range(len(self))]
        return [run.name for run in runs for _ in range(run.pairs)]


def common_shape(shapes: list[Shape]) -> Shape | None:
    return shapes[0] if len(set(shapes)) == 1 else None
