"""One test image at one scale, in the forms that methods take."""

from dataclasses import dataclass, replace

import numpy as np

from srdata.errors import SRDataError
from srdata.formats.source import Source
from srdata.pixels.color import rgb_to_y
from srdata.pixels.enlarger import Enlarger, bicubic, with_luma
from srdata.pixels.levels import Array, Units, to_255, to_depth
from srdata.recipes.planes import make_planes
from srdata.recipes.presets import make_recipe
from srdata.sources.pairing import cut_to


def recolour(planes: Array, color: str, grey_source: bool) -> Array:
    """Return 8-bit ``planes`` (C, H, W) as Y or RGB. A grey source's pixels are its Y."""
    if color == "rgb":
        return np.broadcast_to(planes, (3, *planes.shape[1:]))
    if len(planes) == 1:
        return planes
    if grey_source:
        return to_depth(planes.mean(axis=0, keepdims=True), 255, np.uint8)
    return rgb_to_y(np.moveaxis(planes, 0, 2))[None]


def no_units_for(model: Enlarger) -> SRDataError:
    return SRDataError(
        f"{model.name} was trained on the range {model.units}, and the units of this image are not "
        "known. Evaluate on the folder of images, or prepare the file with that --range."
    )


@dataclass(frozen=True)
class Case:
    """One 8-bit test image at one scale: a ``picture``, or the ``stored`` LR and HR of a file."""

    name: str
    scale: int
    grey: bool
    picture: Array | None = None
    stored: tuple[Array, Array] | None = None
    plain: bool = False  #: The stored LR is just our bicubic of the stored HR.
    units: Units | None = None
    spoilt: Array | None = None  #: The pixels of HR (H, W) that holes leave out of every score.
    numbers: tuple[int, ...] | None = None  #: Of the source's bands, if some were chosen.
    source: Source | None = None
    deep: bool = False

    @property
    def is_photograph(self) -> bool:
        return not self.deep and self.units is None and self.spoilt is None

    @property
    def native(self) -> str | None:
        """The one colour model that a file offers, or None if both are to be had."""
        return None if self.stored is None else "y" if len(self.stored[1]) == 1 else "rgb"

    @property
    def only_upsampled(self) -> bool:
        """Whether a file holds the input enlarged, and the small one cannot be made again."""
        return (
            self.stored is not None
            and not self.plain
            and self.stored[0].shape == self.stored[1].shape
        )

    def cut_to(self, multiple: int) -> "Case":
        """Return the case as it would be if HR had been cut to ``multiple`` at its far edges."""
        case = self
        if self.spoilt is not None:
            height, width = cut_to((self.spoilt.shape[0], self.spoilt.shape[1]), multiple)
            case = replace(self, spoilt=self.spoilt[:height, :width])
        if self.stored is None:
            assert self.picture is not None
            height, width = cut_to((self.picture.shape[0], self.picture.shape[1]), multiple)
            return replace(case, picture=self.picture[:height, :width])
        lr, hr = self.stored
        height, width = cut_to((hr.shape[1], hr.shape[2]), multiple)
        ratio = hr.shape[1] // lr.shape[1]
        return replace(
            case, stored=(lr[:, : height // ratio, : width // ratio], hr[:, :height, :width])
        )

    def pair(self, color: str, upsampled: bool, dtype: str = "float32") -> tuple[Array, Array]:
        """Return LR and HR (C, H, W) from 0 to 255. What is made anew is ``dtype``."""
        if self.stored is None:
            assert self.picture is not None
            return self._made_from(self.picture, color, upsampled, dtype)
        if color == "rgb" and self.native == "y":
            raise self._y_alone()
        lr, hr = self.stored
        stored_upsampled = lr.shape == hr.shape
        if self.plain and (color, upsampled) != (self.native, stored_upsampled):
            whole = all((plane == np.rint(plane)).all() for plane in hr)
            levels = to_depth(hr, 255, np.uint8 if whole else np.uint16)
            picture = levels[0] if self.grey or len(hr) == 1 else np.moveaxis(levels, 0, 2)
            return self._made_from(picture, color, upsampled, dtype)
        self._require_small(upsampled, stored_upsampled)
        if upsampled and not stored_upsampled:
            lr = bicubic(lr, self.scale)
        lr = lr.astype(np.float32, copy=False).clip(0, 255)
        if color == self.native:
            return lr, hr
        luma = lr.mean(axis=0) if self.grey else rgb_to_y(np.moveaxis(lr, 0, 2), data_range=255)
        return luma[None], to_255(recolour(to_depth(hr, 255, np.uint8), "y", self.grey))

    def bicubic(self, color: str) -> tuple[Array, Array]:
        """Return LR enlarged by bicubic, which at scale 1 is LR itself, and HR, in 8 bits."""
        lr, hr = self.pair(color, upsampled=True, dtype="uint8")
        return to_depth(lr, 255, np.uint8), to_depth(hr, 255, np.uint8)

    def as_rgb(self) -> "Case":
        """Return the case with RGB inputs, as files would hold them. Grey gets three channels."""
        pair = self.pair("rgb", self.only_upsampled, "uint8")
        lr, hr = (to_depth(plane, 255, np.uint8) for plane in pair)
        return replace(self, grey=False, picture=None, stored=(lr, hr), plain=False)

    def enlarged(self, model: Enlarger, color: str) -> Array:
        """Return what ``model`` makes of LR, to be scored as ``color``."""
        if model.units and not model.units.bounded:
            raise no_units_for(model)
        if model.channels not in (1, 3):
            raise SRDataError(
                f"{model.name} takes {model.channels} bands. Keep them all with --color bands."
            )
        taken = "rgb" if model.channels == 3 else "y"
        if taken == "y" and color == "rgb" and not self.grey:
            luma = model.in_pieces(self.pair(taken, model.upsampled)[0])
            output = with_luma(self.pair("rgb", True)[0], self.pair("y", True)[0], luma)
            return to_depth(output, 255, np.uint8)
        return model.in_pieces(self.pair(taken, model.upsampled)[0], rounded=True)

    def recoloured(self, planes: Array, color: str) -> Array:
        return recolour(planes, color, self.grey)

    def in_colour(self, planes: Array) -> Array:
        """Return an 8-bit output as RGB. One of Y alone gets its chroma from bicubic, if it can."""
        if len(planes) == 3 or self.grey or self.native == "y":
            return np.broadcast_to(planes, (3, *planes.shape[1:]))
        plain = self.pair("rgb", upsampled=True)[0]
        luma = rgb_to_y(np.moveaxis(plain, 0, 2), data_range=255)
        return to_depth(with_luma(plain, luma, planes), 255, np.uint8)

    def truth_in_colour(self) -> Array:
        return self.in_colour(
            to_depth(
                self.pair(self.native or "rgb", self.only_upsampled, "uint8")[1], 255, np.uint8
            )
        )

    def _y_alone(self) -> SRDataError:
        folder = ", or evaluate on the folder of images" * self.plain  # Its inputs are clean.
        return SRDataError(
            f"{self.name} is stored as Y alone, and RGB is needed. "
            f"Prepare the file with --color rgb{folder}."
        )

    def _require_small(self, upsampled: bool, stored_upsampled: bool) -> None:
        if stored_upsampled and not upsampled:
            raise SRDataError(
                f"{self.name} is stored already upsampled, and the model takes a small input. "
                "Prepare the eval file with the model's own --preset."
            )

    def _made_from(
        self, picture: Array, color: str, upsampled: bool, dtype: str
    ) -> tuple[Array, Array]:
        recipe, _ = make_recipe("srcnn", self.scale, {"eval": True, "color": color, "dtype": dtype})
        planes, _ = make_planes(picture, replace(recipe, upsampled=upsampled))
        if not planes:
            raise SRDataError(
                f"{self.name} is smaller than x{self.scale}. Lower --scale, or remove it."
            )
        return planes[0].lr, planes[0].hr
