"""A file of frames, whatever its container."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from srdata.errors import SRDataError
from srdata.formats.arrangement import Arrangement, Fill
from srdata.formats.raster import Raster
from srdata.formats.writing import write_array
from srdata.pixels.levels import Array, Storable


@dataclass(frozen=True, slots=True)
class Frame:
    """The shape and type of a frame's samples, before any EXIF turn."""

    height: int
    width: int
    bands: int
    dtype: np.dtype[Any]
    orientation: int = 1


class Stack(ABC):
    """A file whose headers have been read. It holds nothing open, and threads may share it."""

    suffix: str
    frames: Sequence[Frame]
    georeferenced: bool = False
    #: What the file can hold, where that is less than the type of its frames can.
    storable: Storable | None = None

    @abstractmethod
    def raster(self, index: int) -> Raster:
        """Return a frame as (H, W, all bands), in the file's own type and units."""

    def write_enlarged(
        self,
        file: BinaryIO,
        scale: int,
        fill: Fill,
        suffix: str | None = None,
        frames: Sequence[int] | None = None,
    ) -> None:
        """Write and seal a file like this one, or of another ``suffix``, with larger frames.

        ``fill(i)`` is called once for each of ``frames``, and returns the samples of
        ``raster(i)`` with ``scale`` times the rows and columns. ``file`` must be readable too.
        """
        chosen = range(len(self.frames)) if frames is None else sorted(set(frames))

        def checked(index: int) -> Array:
            frame, samples = self.frames[index], fill(index)
            expected = (scale * frame.height, scale * frame.width, frame.bands), frame.dtype
            if (samples.shape, samples.dtype) != expected:
                raise ValueError(f"A frame is {samples.shape, samples.dtype}, not {expected}.")
            return samples

        self._write(file, (suffix or self.suffix).lower(), scale, checked, chosen)

    @abstractmethod
    def _arrangement(self, chosen: Sequence[int]) -> Arrangement:
        """Return how one array holds the ``chosen`` frames, which are alike, and maybe others."""

    def _write(
        self, file: BinaryIO, suffix: str, scale: int, fill: Fill, chosen: Sequence[int]
    ) -> None:
        """Write the values alone. A container with more to keep overrides this for its own kind."""
        if len({self.frames[index] for index in chosen}) > 1:
            raise SRDataError(
                f"Frames of different sizes or types do not fit one {suffix} file. "
                f"Write {self.suffix} instead."
            )
        arrangement = self._arrangement(chosen).enlarged(scale, len(chosen))
        dtype = self.frames[chosen[0]].dtype
        write_array(file, suffix, arrangement, dtype, lambda number: fill(chosen[number]))
