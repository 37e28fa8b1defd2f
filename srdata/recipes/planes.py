"""From an image and a recipe to LR and HR planes, by the paper protocol or the classic one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from srdata.degradations import opencv
from srdata.degradations.chain import draw_from
from srdata.degradations.fixed import SourceDraw, digest_of
from srdata.degradations.steps import JPEG_REACH, Drawn, make_program, with_ending
from srdata.degradations.window import full_reach
from srdata.pixels.arrays import contiguous_if_small
from srdata.pixels.color import rgb_to_grey, to_channels
from srdata.pixels.geometry import Geometry, Size, cut_to
from srdata.pixels.levels import Array, to_depth, white_of
from srdata.pixels.masks import pooled, resized, widened
from srdata.pixels.resize import gaussian_radius, resize
from srdata.recipes.recipe import Recipe
from srdata.sources.clips import Frame

NOT_COMPARABLE = "Scores on classic-protocol data are inflated and not comparable with the papers."
_BICUBIC = Image.Resampling.BICUBIC


class Holes(NamedTuple):
    """The missing pixels of a source, and of its given LR image if it has one."""

    hr: Array
    lr: Array | None = None

    @classmethod
    def of(cls, pictures: list[Array], masks: list[Array | None]) -> "Holes | None":
        """Return the holes of the HR picture and any LR one, or None if neither has a mask."""
        if all(mask is None for mask in masks):
            return None
        holes = []
        for picture, mask in zip(pictures, masks, strict=True):
            height, width = picture.shape[:2]
            holes.append(np.zeros((height, width), bool) if mask is None else mask[:height, :width])
        return cls(*holes)


def spoilt_inputs(
    holes: Holes,
    recipe: Recipe,
    scale: float,
    factor: float,
    size: tuple[int, int],
    drawn: dict[str, float],
    chain_reach: int,
) -> Array | None:
    """Return which pixels of an input plane lie over a hole or draw on one, or None if none do.

    ``size`` is that of the HR plane, ``drawn`` holds the source's blur and JPEG quality, and
    ``chain_reach`` is how many HR pixels a frozen chain looks around.
    """
    hr = holes.hr[: size[0], : size[1]] if factor == 1 else resized(holes.hr, factor, size)
    geometry, ratio = Geometry.of(scale), 1 if recipe.upsampled else scale
    if recipe.chain:  # A live chain has no reach here: its reader keeps it off the holes.
        spoilt = pooled(widened(hr, chain_reach) if chain_reach else hr, ratio)
        return spoilt if spoilt.any() else None
    small = geometry.small_size(size)
    if holes.lr is None:
        blurred = widened(hr, gaussian_radius(drawn["blur"])) if drawn.get("blur") else hr
        lr = resized(blurred, 1 / geometry.ratio, small)
    else:
        lr = holes.lr[: size[0], : size[1]]
    if drawn.get("jpeg"):
        lr = widened(lr, JPEG_REACH)
    if recipe.upsampled and lr.shape == small:
        lr = resized(lr, scale, size)
    spoilt = lr | pooled(hr, ratio)
    return spoilt if spoilt.any() else None


class Planes(NamedTuple):
    """A stored LR and HR plane (C, H, W). ``factor`` is an index into the recipe's factors.

    Under a live recipe LR has a height and a width, but no channels. ``spoilt`` marks the pixels of
    LR that lie over a hole or are computed from one. It is None if there are none.
    """

    scale: float
    factor: int
    lr: Array
    hr: Array
    spoilt: Array | None = None


def hr_sizes(
    height: int, width: int, recipe: Recipe, has_holes: bool = False
) -> Iterator[tuple[float, int, int, int]]:
    """Yield (scale, factor's place, HR height, HR width) for each plane that a source gives.

    Sides are cropped to whole blocks. Resizing to that size instead would blur the ground truth and
    inflate PSNR. At a fraction, test images with plain bicubic inputs get LIIF's crop.
    """
    is_plain_test = recipe.eval and not (recipe.degraded or recipe.paired or has_holes)
    for place, factor in enumerate(recipe.factors):
        for scale in recipe.scales[:1] if recipe.any_scale else recipe.scales:
            multiple = 1 if recipe.any_scale else scale if is_plain_test else Geometry.of(scale).hr
            rows, columns = cut_to((int(height * factor), int(width * factor)), multiple)
            if rows and columns:
                yield scale, place, rows, columns


def make_planes(
    pixels: Array,
    recipe: Recipe,
    given_lr: Array | None = None,
    holes: Holes | None = None,
    frame: Frame | None = None,
    *,
    is_cut: bool = False,
) -> tuple[list[Planes], dict[str, Any]]:
    """Return the planes of an upright picture, and the degradations that were drawn for it.

    Float ``pixels`` go into HR as they are, even past black and white. They are clipped to make LR.
    ``frame`` is the picture's place in a clip, if it is in one. One that ``is_cut`` keeps its size.
    """
    if recipe.makes_grey and pixels.ndim == 3:
        pixels = rgb_to_grey(pixels)
    whole = to_channels(pixels, recipe.color)
    exact = whole.dtype.kind == "f"
    image = whole.clip(0, 255) if exact else whole
    white = white_of(image.dtype)
    rounded = recipe.color == "rgb" and not exact  # MATLAB resizes RGB as integers, Y as doubles.
    degradation = SourceDraw(recipe.spans, recipe.seed, image)
    drawn: dict[str, Any] = dict(degradation.drawn)
    planes = []
    sizes = hr_sizes(image.shape[1], image.shape[2], recipe, holes is not None)
    if is_cut:
        sizes = iter([(recipe.scales[0], 0, image.shape[1], image.shape[2])])
    for scale, place, height, width in sizes:
        factor, size, reach = recipe.factors[place], (height, width), 0
        if factor == 1:
            hr = contiguous_if_small(image[:, :height, :width])
        else:
            hr = resize(image, factor, size, white, image.dtype, round_passes=rounded)
        label = whole[:, :height, :width] if exact and factor == 1 else hr
        inputs = _InputMaker(recipe, scale, size, white, rounded, degradation)
        if recipe.live or recipe.any_scale:
            lr = np.empty((0, *inputs.stored_size), recipe.dtype)
        elif recipe.chain:
            if holes:
                reach = full_reach(
                    with_ending(_frozen_draws(hr, recipe, frame), recipe.upsampled), scale
                )
            lr, sharpened, draws = frozen_pair(hr, scale, recipe, frame)
            label = label if sharpened is hr else sharpened
            drawn.setdefault("draws", []).append(draws)
        elif given_lr is None:
            lr = inputs.shrunk_from(hr)
        else:
            lr = inputs.finished(
                _convert_given_lr(given_lr[:height, :width], pixels.ndim == 2, recipe.color, white)
            )
        if not (exact and recipe.dtype == "float32"):
            label = to_depth(label, white, recipe.dtype)
        spoilt = None
        if holes:
            spoilt = spoilt_inputs(holes, recipe, scale, factor, size, drawn, reach)
        planes.append(Planes(scale, place, lr, label, spoilt))
    return planes, drawn


class _InputMaker(NamedTuple):
    """How the input plane is made for an HR plane of ``size``."""

    recipe: Recipe
    scale: float
    size: Size
    white: int
    rounded: bool
    degradation: SourceDraw

    @property
    def small(self) -> tuple[int, int]:
        return Geometry.of(self.scale).small_size(self.size)

    @property
    def stored_size(self) -> tuple[int, int]:
        return self.recipe.stored_geometry(self.scale).small_size(self.size)

    def shrunk_from(self, hr: Array) -> Array:
        if self.recipe.color != "bands" or self.recipe.jpeg:
            return self._shrunk(hr)
        lr = np.empty((len(hr), *self.stored_size), self.recipe.dtype)
        for band in range(len(hr)):  # One at a time, since float64 takes much memory.
            lr[band] = self._shrunk(hr[band : band + 1])[0]
        return lr

    def _shrunk(self, hr: Array) -> Array:
        blurred = self.degradation.before_shrinking(hr, self.white)
        return self.finished(
            resize(blurred, None, self.small, self.white, np.float64, round_passes=self.rounded)
        )

    def finished(self, lr: Array) -> Array:
        """Degrade ``lr``, enlarge it if the recipe wants that, and return it as it is stored."""
        clips, dtype = self.recipe.clips_inputs, self.recipe.dtype
        lr = self.degradation.after_shrinking(lr, self.white, clips)
        if not clips:
            if self.recipe.upsampled and lr.shape[1:] != self.size:
                lr = resize(lr, None, self.size, self.white, np.float64)
            return (lr * (255 / self.white)).astype(np.float32)
        if self.recipe.upsampled and lr.shape[1:] == self.small:  # A given LR may be enlarged.
            return resize(lr, None, self.size, self.white, dtype, round_passes=self.rounded)
        return to_depth(lr, self.white, dtype)


def bicubic_input(hr: Array, recipe: Recipe) -> Array:
    """Return the input that a build makes of a stored plane whose sides are whole blocks."""
    size, rounded = (hr.shape[1], hr.shape[2]), recipe.color == "rgb" and hr.dtype.kind == "u"
    white, nothing = white_of(hr.dtype), SourceDraw({}, 0, hr)
    return _InputMaker(recipe, recipe.scales[0], size, white, rounded, nothing).shrunk_from(hr)


def _frozen_draws(hr: Array, recipe: Recipe, frame: Frame | None) -> list[Drawn]:
    assert recipe.chain is not None
    if frame is None:
        return draw_from(recipe.chain, int.from_bytes(digest_of(recipe.seed, hr), "little"))
    name = np.frombuffer(frame.clip.encode(errors="replace"), np.uint8)
    steps = draw_from(recipe.chain, int.from_bytes(digest_of(recipe.seed, name), "little"))
    return [step._replace(seed=step.seed + frame.number) for step in steps]


def frozen_pair(
    hr: Array, scale: float, recipe: Recipe, frame: Frame | None = None
) -> tuple[Array, Array, list[Any]]:
    """Run the recipe's chain once on a whole plane, with draws that its pixels and the seed fix.

    The frames of a clip go by its name instead, so that they differ only in their noise. Returns LR
    in the recipe's type, or as floats if unclipped, HR in its own, and the draws.
    """
    steps = _frozen_draws(hr, recipe, frame)
    ended, size = with_ending(steps, recipe.upsampled), (hr.shape[1], hr.shape[2])
    program = make_program(ended, size, scale, shift_blocks=False, clips=recipe.clips_inputs)
    lr, label = opencv.run(hr, program)
    if recipe.clips_inputs:
        lr = to_depth(lr, 255, hr.dtype if recipe.color == "rgb" else recipe.dtype)  # As in MATLAB.
        lr = to_depth(lr, white_of(lr.dtype), recipe.dtype)
    return (
        np.ascontiguousarray(lr),
        hr if label is None else to_depth(label, 255, hr.dtype),
        [step.plain() for step in steps],
    )


def _convert_given_lr(lr: Array, grey_hr: bool, color: str, white: int) -> Array:
    """Return the user's LR picture in the colour model and depth of its HR."""
    if grey_hr and lr.ndim == 3:  # Studio-range Y would not match a grey HR's full range.
        channels = np.repeat(lr.mean(axis=2)[None], 3 if color == "rgb" else 1, axis=0)
    else:
        channels = to_channels(lr if grey_hr or lr.ndim == 3 else np.dstack([lr] * 3), color)
    return np.asarray(channels * (white / white_of(lr.dtype)))


def make_classic_planes(rgb: Array, recipe: Recipe) -> list[Planes]:
    """Return float32 planes of an 8-bit RGB picture, one for each factor and rotation.

    This is ``--compat``: the classic scripts with their faults, for results that depend on them.
    """
    image = Image.fromarray(rgb)
    planes = []
    for scale, place, _, _ in hr_sizes(image.height, image.width, recipe):
        factor = recipe.factors[place]
        shrunk = image.resize((int(image.width * factor), int(image.height * factor)), _BICUBIC)
        for degrees in recipe.rotations:
            turned = shrunk.rotate(degrees, expand=True)
            hr = turned.resize(cut_to(turned.size, scale), _BICUBIC)
            lr = hr.resize(Geometry.of(scale).small_size(hr.size), _BICUBIC)
            if recipe.upsampled:
                lr = lr.resize(hr.size, _BICUBIC)
            planes.append(Planes(scale, place, _classic_luma(lr), _classic_luma(hr)))
    return planes


def _classic_luma(image: Image.Image) -> Array:
    # 64.738 is the scripts' typo for 65.738. The order of the float32 sums matters to the last bit.
    red, green, blue = (np.asarray(band, np.float32) for band in image.split())
    luma: Array = 16.0 + (64.738 * red + 129.057 * green + 25.064 * blue) / 256.0
    return luma[None]
