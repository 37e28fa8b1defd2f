"""A test image of measurements: deep data, which is never rounded, or any number of bands."""

from dataclasses import dataclass, replace

import numpy as np

from srdata.base.messages import count, warn
from srdata.errors import SRDataError
from srdata.pixels.color import RGB_PER_Y, rgb_to_y
from srdata.pixels.enlarger import Enlarger, bicubic, with_luma
from srdata.pixels.levels import Array, Units, to_depth
from srdata.pixels.measured import enlarge_levels
from srdata.scoring.case import Case, no_units_for

_BLACK_Y = 16


@dataclass(frozen=True)
class Measured(Case):
    """Planes are floats in which black is 0 and white 255. Only a range lets values pass those.

    ``picture`` is (H, W, C), and its sides divide by the scale. Unless it is ``deep``, it holds
    8-bit bands, and results are rounded.
    """

    keeps_bands: bool = False

    @property
    def native(self) -> str:
        if self.keeps_bands:
            return "bands"
        return "y" if len(self._truth) == 1 and not self.grey else "rgb"

    def pair(self, color: str, upsampled: bool, dtype: str = "float32") -> tuple[Array, Array]:
        """An input that is made here keeps what lies past the range, as a real one would."""
        hr = self.recoloured(self._truth, color)
        if self.stored is None:
            lr = self._limited(bicubic(hr, 1 / self.scale))
        else:
            lr = self.recoloured(self.stored[0], color)
        self._require_small(upsampled, self.only_upsampled)
        if upsampled and lr.shape != hr.shape:
            lr = self._limited(bicubic(lr, self.scale))
        return lr, hr

    def bicubic(self, color: str) -> tuple[Array, Array]:
        lr, hr = self.pair(color, upsampled=True)
        return self.finished(lr), hr

    def as_rgb(self) -> "Measured":
        if self.stored is None and self.grey:
            return replace(self, grey=False, picture=np.dstack([self._truth[0]] * 3))
        if self.stored is None:
            return self
        return replace(self, grey=False, stored=self.pair("rgb", self.only_upsampled))

    def enlarged(self, model: Enlarger, color: str) -> Array:
        """The model sees the data on the scale that it was trained on, whatever the set's is."""
        ours, theirs = self._scales(model)
        one_scale = ours is None or len(ours.limits) == 1
        if color == "y" and model.channels == 1 and one_scale:
            taken = "y"
        else:
            taken = "rgb" if model.channels == 3 and len(self._truth) == 1 else "bands"
        luma = taken == "y" and not self.grey
        lr = self.pair(taken, model.upsampled and self.only_upsampled)[0]
        self._require_bands(model, len(lr))
        lr = _rescaled(lr, ours, theirs, luma)
        if model.units and np.mean((lr < -255) | (lr > 2 * 255)) > 0.5:
            warn(
                f"Most values of an image lie far outside {theirs}, the range that {model.name} "
                "was trained on, so bicubic alone enlarges them. Check that the units are the same."
            )
        if model.channels == 1 and len(lr) == 3 and color != "bands":
            plain = lr if self.only_upsampled else bicubic(lr, self.scale)
            large = with_luma(plain, _luma(plain), enlarge_levels(model, _luma(lr), _luma(plain)))
        else:
            large = enlarge_levels(model, lr, lr if self.only_upsampled else None)
        large = _rescaled(large, theirs, ours, luma)
        return self.finished(large.mean(axis=0, keepdims=True) if self.grey else large)

    def finished(self, planes: Array) -> Array:
        """Return a result as it is scored."""
        if not self.deep:
            return to_depth(planes, 255, np.uint8).astype(np.float32)
        return self._limited(planes).astype(np.float32, copy=False)

    def recoloured(self, planes: Array, color: str) -> Array:
        held = len(self._truth)
        if color != "bands" and held not in (1, 3):
            raise SRDataError(
                f"{self.name} has {held} bands, so it has no {color.upper()}. Score with --color "
                "bands, or choose 1 or 3 with --bands."
            )
        if color != "y" and self.native == "y":
            raise self._y_alone()
        if color == "rgb":
            return np.broadcast_to(planes, (3, *planes.shape[1:]))
        if color == "bands" or len(planes) == 1:
            return planes
        return planes.mean(axis=0, keepdims=True) if self.grey else _luma(planes)

    def in_colour(self, planes: Array) -> Array:
        planes = self.in_every_band(planes)
        return planes if self.keeps_bands else np.broadcast_to(planes, (3, *planes.shape[1:]))

    def in_every_band(self, planes: Array) -> Array:
        """Return a result with the truth's bands. One of Y alone gets its chroma from bicubic."""
        if self.grey:
            return self.recoloured(planes, "y")
        if len(planes) == len(self._truth):
            return planes
        plain = self.pair("rgb", upsampled=True)[0]
        return self.finished(with_luma(plain, _luma(plain), planes))

    def truth_in_colour(self) -> Array:
        return self.in_colour(self._truth)

    @property
    def _truth(self) -> Array:
        if self.stored is not None:
            return self.stored[1]
        assert self.picture is not None
        return np.moveaxis(self.picture, 2, 0)

    def _limited(self, planes: Array) -> Array:
        return planes.clip(0, 255) if self.units is None or self.units.bounded else planes

    def _scales(self, model: Enlarger) -> tuple[Units | None, Units | None]:
        """Return the units of the set, and those in which ``model`` is to see it."""
        if model.units is None or (model.units.bounded and not self.deep):
            return self.units, self.units
        if self.units is not None:
            return self.units, model.units
        if not model.units.bounded:
            raise no_units_for(model)
        white = model.units.limits[0][1]
        warn(
            f"{model.name} was trained with --white-level {white:g}, and the eval file records "
            "none. Unless its white is the same, prepare it with that, or evaluate on the folder."
        )
        return None, None

    def _require_bands(self, model: Enlarger, bands: int) -> None:
        if model.channels not in (1, bands):
            raise SRDataError(
                f"{model.name} takes {count(model.channels, 'band')}, and the image gives {bands}. "
                "Keep them all with --color bands, or choose them with --bands."
            )


def _luma(rgb: Array) -> Array:
    return rgb_to_y(np.moveaxis(rgb, 0, 2), data_range=255)[None]


def _rescaled(planes: Array, old: Units | None, new: Units | None, luma: bool) -> Array:
    """Return the levels that the same values have in ``new``. Y runs from 16 to 235."""
    if old is None or new is None or old.limits == new.limits:
        return planes
    if luma:
        return _rescaled((planes - _BLACK_Y) * RGB_PER_Y, old, new, False) / RGB_PER_Y + _BLACK_Y
    return new.to_levels(old.from_levels(planes))
