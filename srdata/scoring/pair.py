"""One test image at one scale: its HR and LR, in the forms that methods take and are scored in.

The papers round an 8-bit picture at each step. Measurements, which here are deep data and bands,
go through the same steps unrounded.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from srdata.base.messages import count, warn
from srdata.building.registration import shrunk
from srdata.errors import SRDataError
from srdata.formats.options import ReadOptions
from srdata.formats.source import Source
from srdata.inference.predict import predict
from srdata.models.model import Model
from srdata.pixels import masks
from srdata.pixels.alignment import Misfit
from srdata.pixels.color import RGB_PER_Y, luma, rgb_to_grey, rgb_to_y, with_luma
from srdata.pixels.geometry import Geometry, Size, cut_to
from srdata.pixels.image import Image
from srdata.pixels.levels import Array, Units, to_255, to_depth
from srdata.pixels.resize import bicubic
from srdata.recipes.planes import Holes, make_planes
from srdata.recipes.presets import make_recipe
from srdata.recipes.recipe import Recipe
from srdata.sources.clips import Frame

#: All planes here have black at 0 and white at 255. Only data with a range can lie past those.
LEVELS = Units(((0.0, 255.0),))
_BLACK_Y = 16
_FITS = Misfit()


@dataclass(frozen=True)
class Pair:
    """``hr`` and ``lr`` are in ``LEVELS``. The mask of ``hr`` marks what no score counts."""

    name: str
    scale: float
    hr: Image
    lr: Image | None = None  #: Small or already upsampled. None if it is to be made from ``hr``.
    grey: bool = False  #: The source is grey, so its pixels are its Y, even if ``hr`` repeats them.
    deep: bool = False  #: The source has more than 8 bits, so no result is rounded.
    units: Units | None = None  #: What black and white stood for. An 8-bit photograph has none.
    lr_units: Units | None = None  #: Those of a given LR image, if they are not the same.
    has_own_range: bool = False  #: ``units`` are this file's alone, so every network sees those.
    lr_is_bicubic: bool = False  #: ``lr`` is only our bicubic of ``hr``, so it can be made again.
    denoising: bool = False  #: ``lr`` has Gaussian noise that is neither clipped nor rounded.
    band_numbers: tuple[int, ...] | None = None  #: As in ``--bands``.
    source: Source | None = None
    misfit: Misfit = _FITS  #: How a given LR image lies against HR.

    @classmethod
    def of(cls, source: Source, scale: float, image: Image, options: ReadOptions) -> "Pair":
        """Return the pair whose LR is the bicubic of ``image``. A photograph gets LIIF's crop."""
        measured, geometry = image.deep or options.keeps_bands, Geometry.of(scale)
        multiple = geometry.hr if measured or image.mask is not None else scale
        size = _size_cut_to(source.name, image.size, multiple, scale)
        hr = image.flattened(exact=True).cropped(*size)
        spoilt = hr.mask
        if spoilt is not None and scale > 1:
            small = geometry.small_size(size)
            spoilt = reached_by(masks.resized(spoilt, 1 / geometry.ratio, small), size)
        data = hr.data.astype(np.float32, copy=False) if measured else hr.data
        return cls(
            source.name,
            scale,
            Image(
                data,
                image.color,
                LEVELS,
                spoilt,
                measured=measured,
                notes=image.notes,
                starts_scene=image.starts_scene,
            ),
            grey=len(data) == 1,
            deep=image.deep,
            units=image.units if image.deep or options.measuring else None,
            has_own_range=options.each,
            band_numbers=options.bands,
            source=source,
        )

    def degraded(self, image: Image, recipe: Recipe, frame: Frame | None) -> "Pair":
        """Return the pair that ``prepare --eval`` would make of ``image`` with ``recipe``."""
        whole = replace(recipe.at(self.scale), eval=True, dtype="float32", factors=(1,))
        image = image.flattened(exact=recipe.reading.ranged)
        holes = Holes.of([image.pixels], [image.mask])
        ((_, _, lr, hr, spoilt),), _ = make_planes(image.pixels, whole, None, holes, frame)
        grey, color = self.grey or recipe.makes_grey, recipe.color
        if self.hr.measured and grey and color == "y":
            color = "grey"
        mask = None if spoilt is None else reached_by(spoilt, (hr.shape[1], hr.shape[2]))
        return replace(
            self,
            hr=replace(self.hr, data=hr, color=color, mask=mask),
            lr=Image(lr, color, LEVELS),
            grey=grey,
            denoising=recipe.denoising,
        )

    @property
    def is_photograph(self) -> bool:
        return not self.deep and self.units is None and self.hr.mask is None

    @property
    def only_upsampled(self) -> bool:
        """Whether a file holds the input enlarged, and the small one cannot be made again."""
        return self.lr is not None and not self.lr_is_bicubic and self.lr.size == self.hr.size

    def cut_to(self, multiple: float) -> "Pair":
        """Return the pair as it would be if HR had been cut to ``multiple`` at its far edges."""
        height, width = _size_cut_to(self.name, self.hr.size, multiple, self.scale)
        lr = self.lr
        if self.lr_is_bicubic and self.scale % 1:  # It may not line up with the new cut.
            lr = None
        if lr is not None:
            geometry = Geometry.of(1 if lr.size == self.hr.size else self.scale)
            lr = lr.cropped(*geometry.small_size((height, width)))
        return replace(self, hr=self.hr.cropped(height, width), lr=lr)

    def as_rgb(self) -> "Pair":
        """Return the pair as RGB files would hold it. Grey gets three equal channels."""
        if self.hr.measured and self.lr is None:
            planes = np.repeat(self.hr.data, 3, axis=0) if self.grey else self.hr.data
            color = "rgb" if self.hr.color == "grey" else self.hr.color
            return replace(self, hr=replace(self.hr, data=planes, color=color), grey=False)
        lr, hr = self.planes("rgb", self.only_upsampled, "uint8")
        if not self.hr.measured:
            hr = to_depth(hr, 255, np.uint8)
            lr = lr if self.denoising else to_depth(lr, 255, np.uint8)
        color = "bands" if self.hr.color == "bands" else "rgb"
        truth = replace(self.hr, data=hr, color=color)
        return replace(self, hr=truth, lr=Image(lr, color, LEVELS), grey=False, lr_is_bicubic=False)

    def as_frame(self) -> "Pair":
        """Return ``as_rgb`` as sets of video have it. Their bicubic rounds only once."""
        pair = self.as_rgb()
        if pair.lr is None or self.hr.measured:
            return pair
        lr = pair.lr.data
        if self.lr is None or self.lr_is_bicubic:
            lr = to_depth(bicubic(pair.hr.data.astype(np.float64), 1 / self.scale), 255, np.uint8)
        return replace(pair, lr=replace(pair.lr, data=lr.astype(np.float32)))

    def as_grey(self) -> "Pair":
        """Return the grey task of a pair for colour denoising, with one channel's noise."""
        assert self.lr is not None
        levels = self.hr.data if self.deep else to_depth(self.hr.data, 255, np.uint8)
        hr = to_255(rgb_to_grey(np.moveaxis(levels, 0, 2))[None])
        lr, color = hr + (self.lr.data[0] - self.hr.data[0]), "grey" if self.hr.measured else "y"
        truth = replace(self.hr, data=hr, color=color)
        return replace(self, hr=truth, lr=Image(lr, color, LEVELS), grey=True)

    def planes(self, color: str, upsampled: bool, dtype: str = "float32") -> tuple[Array, Array]:
        """Return LR and HR (C, H, W) in ``color``. An 8-bit picture's new planes are ``dtype``."""
        self._require_colour(color)
        if self.only_upsampled and not upsampled and self.source and self.lr and self.scale > 1:
            warn("The LR images are already enlarged, so they are shrunk for small inputs.")
            return replace(self, lr=shrunk(self.lr, self.scale)).planes(color, upsampled, dtype)
        if self.only_upsampled and not upsampled:
            raise SRDataError(
                f"{self.name} is stored already upsampled, and the model takes a small input. "
                "Prepare the eval file with the model's own --preset."
            )
        if self.hr.measured:
            return self._unrounded_planes(color, upsampled)
        if self.lr is None:
            return self._papers_planes(color, upsampled, dtype)
        lr, hr, is_upsampled = self.lr.data, self.hr.data, self.lr.size == self.hr.size
        if self.lr_is_bicubic and (color, upsampled) != (self.hr.color, is_upsampled):
            return self._papers_planes(color, upsampled, dtype)
        if upsampled and not is_upsampled:
            lr = bicubic(lr, self.hr.size)
        lr = lr.astype(np.float32, copy=False)
        lr = lr if self.denoising else lr.clip(0, 255)
        if color == self.hr.color:
            return lr, hr
        return self._luma(lr), to_255(self.recoloured(to_depth(hr, 255, np.uint8), "y"))

    def _papers_planes(self, color: str, upsampled: bool, dtype: str) -> tuple[Array, Array]:
        """Make both planes from HR, just as ``prepare --eval`` does."""
        levels = self.hr.data
        if levels.dtype.kind == "f":
            whole = all((plane == np.rint(plane)).all() for plane in levels)
            levels = to_depth(levels, 255, np.uint8 if whole else np.uint16)
        pixels = levels[0] if self.grey or len(levels) == 1 else np.moveaxis(levels, 0, 2)
        recipe, _ = make_recipe("srcnn", self.scale, {"eval": True, "color": color, "dtype": dtype})
        (planes,), _ = make_planes(pixels, replace(recipe, upsampled=upsampled), is_cut=True)
        return planes.lr, planes.hr

    def _unrounded_planes(self, color: str, upsampled: bool) -> tuple[Array, Array]:
        """An input that is made here keeps what lies past a range, as a real one would."""
        hr = self.recoloured(self.hr.data, color)
        if self.lr is None:
            lr = self.limited(bicubic(hr, 1 / self.scale))
        else:
            lr = self.recoloured(self.lr.data, color)
        if upsampled and lr.shape != hr.shape:
            lr = self.limited(bicubic(lr, self.scale))
        return lr, hr

    def baseline(self, color: str) -> tuple[Array, Array]:
        """Return LR enlarged by bicubic, which at scale 1 is LR itself, and HR, as scored."""
        lr, hr = self.planes(color, upsampled=True, dtype="uint8")
        lr = lr if self.denoising else self.finished(lr)
        return lr, hr if self.hr.measured else to_depth(hr, 255, np.uint8)

    def enlarged(self, model: Model, color: str) -> Array:
        """Return what ``model`` makes of LR, to be scored as ``color``."""
        if self.hr.measured:
            return self._measurements_enlarged(model, color)
        if model.units and not model.units.bounded:
            raise _no_units_for(model)
        if model.channels not in (1, 3):
            raise SRDataError(
                f"{model.name} takes {model.channels} bands. Keep them all with --color bands."
            )
        model = replace(model, edge_to_edge=not model.needs_whole_blocks)
        run = partial(predict, model=model, upsampled=model.upsampled, noisy=self.denoising)
        if self.denoising and (model.channels, color) == (1, "rgb"):  # Each channel has its noise.
            return run(Image(self.planes("rgb", True)[0], "bands", LEVELS), dtype=np.uint8).data
        taken = "rgb" if model.channels == 3 else "y"
        lr = Image(self.planes(taken, model.upsampled)[0], taken, LEVELS)
        if taken == color or taken == "rgb" or self.grey:
            return run(lr, dtype=np.uint8).data
        # The papers shrink the Y of HR, which is not quite the Y of the shrunk RGB.
        large = run(lr, dtype=np.float64).data
        return self.finished(
            with_luma(self.planes("rgb", True)[0], self.planes("y", True)[0], large)
        )

    def _measurements_enlarged(self, model: Model, color: str) -> Array:
        """The model sees the data in the range that it was trained on, whatever the set's is."""
        ours, theirs = self._units_for(model)
        if color == "y" and model.channels == 1 and (ours is None or len(ours.limits) == 1):
            taken = "y"
        else:
            taken = "rgb" if model.channels == 3 and len(self.hr.data) == 1 else "bands"
        lr = self.planes(taken, model.upsampled and self.only_upsampled)[0]
        if model.channels not in (1, len(lr)):
            raise SRDataError(
                f"{model.name} takes {count(model.channels, 'band')}, and the image gives "
                f"{len(lr)}. Keep them all with --color bands, or choose them with --bands."
            )
        is_luma = taken == "y" and not self.grey
        both_have_own = self.lr_units and model.lr_units
        old, new = (self.lr_units, model.lr_units) if both_have_own else (ours, theirs)
        lr = _rescaled(lr, old, new, is_luma)
        if model.units and np.mean((lr < -255) | (lr > 2 * 255)) > 0.5:
            warn(
                f"Most values of an image lie far outside {theirs}, the range that {model.name} "
                "was trained on, so bicubic alone enlarges them. Check that the units are the same."
            )
        if model.upsampled and not self.only_upsampled:
            lr = bicubic(lr, self.scale)
        as_rgb = len(lr) == 3 and color != "bands" and not self.denoising
        given = Image(lr, "rgb" if as_rgb else "bands", LEVELS, measured=True)
        large = predict(
            given,
            model,
            upsampled=model.upsampled,
            dtype=np.float64,
            noisy=self.denoising,
            keeps_limits=model.units is not None and theirs == model.units,
        ).data
        large = _rescaled(large, theirs, ours, is_luma)
        return self.finished(large.mean(axis=0, keepdims=True) if self.grey else large)

    def _units_for(self, model: Model) -> tuple[Units | None, Units | None]:
        """Return the units of the set, and those in which ``model`` is to see it."""
        if model.units is None or self.has_own_range or (model.units.bounded and not self.deep):
            return self.units, self.units
        if self.units is not None:
            return self.units, model.units
        if not model.units.bounded:
            raise _no_units_for(model)
        white = model.units.limits[0][1]
        warn(
            f"{model.name} was trained with --white-level {white:g}, and the eval file records "
            "none. Unless its white is the same, prepare it with that, or evaluate on the folder."
        )
        return None, None

    def finished(self, planes: Array) -> Array:
        """Return a result as it is scored: rounded to 8 bits, unless the source is deep."""
        if self.deep:
            return self.limited(planes).astype(np.float32, copy=False)
        rounded = to_depth(planes, 255, np.uint8)
        return rounded.astype(np.float32) if self.hr.measured else rounded

    def recoloured(self, planes: Array, color: str) -> Array:
        """Return ``planes`` (C, H, W) as Y, RGB or bands. The Y of uint8 planes is rounded."""
        if self.hr.measured:
            self._require_colour(color)
        if color == "rgb":
            return np.broadcast_to(planes, (3, *planes.shape[1:]))
        if color == "bands" or len(planes) == 1:
            return planes
        if planes.dtype != np.uint8:
            return self._luma(planes)
        if self.grey:
            return to_depth(self._luma(planes), 255, np.uint8)
        return rgb_to_y(np.moveaxis(planes, 0, 2))[None]

    def in_every_band(self, planes: Array) -> Array:
        """Return a result with the truth's bands. One of Y alone gets its chroma from bicubic."""
        if self.grey and self.hr.measured:
            return self.recoloured(planes, "y")
        if self.grey or len(planes) >= len(self.hr.data):
            return planes
        plain = self.planes("rgb", upsampled=True)[0]
        return self.finished(with_luma(plain, luma(plain), planes))

    def in_colour(self, planes: Array) -> Array:
        """Return a result as RGB, or with all its bands if those are kept."""
        planes = self.in_every_band(planes)
        return (
            planes if self.hr.color == "bands" else np.broadcast_to(planes, (3, *planes.shape[1:]))
        )

    @cached_property
    def truth_in_colour(self) -> Array:
        truth = self.hr.data
        return self.in_colour(truth if self.hr.measured else to_depth(truth, 255, np.uint8))

    def _luma(self, planes: Array) -> Array:
        return planes.mean(axis=0, keepdims=True) if self.grey else luma(planes)

    def limited(self, planes: Array) -> Array:
        return planes.clip(0, 255) if self.units is None or self.units.bounded else planes

    def _require_colour(self, color: str) -> None:
        bands = len(self.hr.data)
        if color != "bands" and bands not in (1, 3):
            raise SRDataError(
                f"{self.name} has {bands} bands, so it has no {color.upper()}. Score with --color "
                "bands, or choose 1 or 3 with --bands."
            )
        if color != "y" and self.hr.color == "y":
            folder = ", or evaluate on the folder of images" if self.lr_is_bicubic else ""
            held = "grey" if self.denoising else "Y"
            raise SRDataError(
                f"{self.name} is stored as {held} alone, and RGB is needed. "
                f"Prepare the file with --color rgb{folder}."
            )


class TestImage(NamedTuple):
    """An image of a test set, before it is read. ``size`` is that of its HR."""

    name: str
    size: Size
    sha256: Callable[[], str]  #: Of its source file.
    load: Callable[[], Pair]
    files: Sequence[Source] = ()  #: Its HR file, and its input if that is a file of its own.


def reached_by(spoilt: Array, size: Size) -> Array:
    """Return the pixels at the truth's ``size`` in which bicubic draws on a spoilt input."""
    ratio = Fraction(size[0], len(spoilt))
    return spoilt if ratio == 1 else masks.resized(spoilt, ratio, size)


def _no_units_for(model: Model) -> SRDataError:
    return SRDataError(
        f"{model.name} was trained on the range {model.units}, and the units of this image are not "
        "known. Evaluate on the folder of images, or prepare the file with that --range."
    )


def _rescaled(planes: Array, old: Units | None, new: Units | None, is_luma: bool) -> Array:
    """Return the levels that the same values have in ``new``. Y runs from 16 to 235."""
    if old is None or new is None or old.limits == new.limits:
        return planes
    if is_luma:
        return _rescaled((planes - _BLACK_Y) * RGB_PER_Y, old, new, False) / RGB_PER_Y + _BLACK_Y
    return new.to_levels(old.from_levels(planes))


def _size_cut_to(name: str, size: Size, multiple: float, scale: float) -> Size:
    if all(cut := cut_to(size, multiple)):
        return cut
    if multiple == scale:
        raise SRDataError(f"{name} is smaller than x{scale}. Lower --scale, or remove it.")
    raise SRDataError(
        f"{name} is smaller than the blocks of {multiple} pixels in which it must be scored at "
        f"x{scale}. Choose a simpler fraction, such as 7/2, or remove it."
    )
