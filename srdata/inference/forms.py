"""Which formats can hold an enlarged file of measurements."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from srdata.base.messages import count
from srdata.errors import OptionError
from srdata.formats.raster import Raster, upright_size
from srdata.inference.results import ARRAY_KINDS, kind_for, suffix_of
from srdata.inference.scenes import Scene
from srdata.pixels.image import CHANNELS
from srdata.pixels.masks import marks_in


@dataclass(frozen=True)
class Form:
    """What is known of a scene before the work: its first frame, and what else it holds.

    It is ``like_a_picture`` if its bands are grey or RGB, with or without alpha, and ``marked`` if
    a no-data value applies to it.
    """

    width: int
    height: int
    bands: int
    dtype: np.dtype[Any]
    frames: int
    like_a_picture: bool
    marked: bool
    own_suffix: str
    extras: list[str]

    @classmethod
    def of(cls, scene: Scene, first: Raster, nodata: float | None) -> "Form":
        (height, width, bands), dtype = first.samples.shape, first.samples.dtype.newbyteorder("=")
        with_alpha = first.has_alpha is not False and bands == CHANNELS[first.model] + 1
        plain = first.model != "cmyk" and not (first.inverted or first.premultiplied)
        return cls(
            *upright_size(width, height, first.orientation),
            bands=bands,
            dtype=dtype,
            frames=scene.count,
            like_a_picture=plain and (bands in (1, 3) or with_alpha),
            marked=bool(marks_in(dtype, first.nodata, nodata)),
            own_suffix=scene.suffix,
            extras=scene.extras,
        )

    @property
    def default_suffix(self) -> str:
        loses_nothing = self.own_suffix.startswith(".tif") and not self.extras
        return ".png" if loses_nothing and not self._unfit_for("PNG") else self.own_suffix

    def require_fit(self, name: str, path: Path) -> None:
        kind = kind_for(path)
        if what := self._unfit_for(kind):
            raise OptionError(
                f"{name} has {what}, which upscale cannot write to {suffix_of(path)}. Write "
                f"{self.own_suffix} instead, or give a folder and no --format."
            )

    def losses(self, path: Path) -> list[str]:
        if not self.extras or kind_for(path) == kind_for(Path("a" + self.own_suffix)):
            return []
        lost = " and ".join(self.extras)
        return [f"loses {lost} as {suffix_of(path)}. Write {self.own_suffix} to lose nothing."]

    def _unfit_for(self, kind: str) -> str | None:
        """Return what a file of this ``kind`` cannot hold, if there is anything."""
        if kind in ARRAY_KINDS:
            headless = kind == "NIFTI" and not self.own_suffix.startswith(".nii")
            return "no NIfTI header" if headless else None
        if self.frames > 1:
            return count(self.frames, "frame")
        if self.dtype != np.uint8 and (self.dtype.name, self.bands, kind) != ("uint16", 1, "PNG"):
            return f"{count(self.bands, 'band')} of {self.dtype}"
        if not self.like_a_picture:
            return f"{count(self.bands, 'band')} other than plain grey, RGB and alpha"
        return "a no-data value" if self.marked and kind == "JPEG" else None
