"""The recipe: all that decides a dataset's pixels and geometry."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np

from srdata.base.messages import few
from srdata.base.validation import (
    MAX_BANDS,
    as_scale,
    one_of,
    real_number,
    whole_number,
)
from srdata.degradations.chain import Degradation, is_gaussian_noise, is_new_in_version_3
from srdata.degradations.fixed import SPAN_LIMITS, Span
from srdata.errors import OptionError
from srdata.formats.options import (
    COLORS,
    RECORDED,
    ReadOptions,
    is_set,
)
from srdata.pixels.geometry import Geometry
from srdata.pixels.grid import PatchGrid
from srdata.pixels.levels import WHITE, Units

# The fields of the first release, which a file stores even at their defaults. Never add to these:
# a content_id hashes the stored fields, so that would change the ID of every released file.
_ALWAYS_STORED = (
    *("preset", "scales", "color", "upsampled", "patch_size", "stride", "eval", "dtype"),
    *("label_border", "factors", "rotations", "flip", "blur", "noise", "jpeg", "seed"),
    *("min_std", "white_level", "paired", "compat"),
)
MOST_FRAMES = 1000  #: In one sample.
_LARGEST_CROP = 2048  # The side of the HR square from which points are drawn.
_REAL_TYPES = tuple(np.dtype(code).name for code in "?bBhHiIqQefd")


def _distinct_values(
    flag: str, check: Callable[[Any], Any], given: Sequence[Any]
) -> tuple[Any, ...]:
    values = tuple(map(check, given))
    if not values or len(set(values)) < len(values):
        raise OptionError(f"{flag} needs one or more different values, not {list(values)}.")
    return values


def _factor(value: object) -> float:
    return real_number("Each of --aug-factors", value, 0.01, 1)


def _rotation(value: object) -> int:
    degrees = whole_number("Each of --aug-rotations", value, 0)
    if degrees not in (0, 90, 180, 270):
        raise OptionError(f"--aug-rotations takes 0, 90, 180 and 270, not {degrees}.")
    return degrees


def _span(name: str, ends: Sequence[float] | None) -> Span | None:
    if ends is None:
        return None
    low, high = (real_number(f"--{name}", end, *SPAN_LIMITS[name]) for end in ends)
    if low > high:
        raise OptionError(f"--{name} takes LOW:HIGH in that order, not {low}:{high}.")
    if name == "jpeg" and (low % 1 or high % 1):
        raise OptionError(f"--jpeg takes whole numbers, not {low:g}:{high:g}.")
    return (low, high) if high else None


#: Each takes a field from a user or from a file, and returns it as a plain Python value.
_CHECKS: dict[str, Callable[[Any], Any]] = {
    "scales": partial(_distinct_values, "--scale", as_scale),
    "factors": partial(_distinct_values, "--aug-factors", _factor),
    "rotations": partial(_distinct_values, "--aug-rotations", _rotation),
    "color": partial(one_of, "--color", choices=COLORS),
    "dtype": partial(one_of, "--dtype", choices=WHITE),
    "patch_size": partial(whole_number, "--patch-size", low=1, high=100_000),
    "stride": partial(whole_number, "--stride", low=1, high=10**9),
    "label_border": partial(whole_number, "--label-border", low=0),
    "seed": partial(whole_number, "--seed", low=0),
    "min_std": partial(real_number, "--min-std", low=0, high=255),
    "band_count": partial(whole_number, "The number of bands", low=1, high=MAX_BANDS),
    "frames": lambda n: None if n is None else whole_number("--frames", n, 0, MOST_FRAMES) or None,
    "interval": partial(whole_number, "interval", low=1, high=MOST_FRAMES),
    "label": partial(one_of, "label", choices=("all", "middle")),
    "points": lambda n: None if n is None else whole_number("points", n, 1),
    "hr_type": lambda name: name and one_of("hr_type", name, _REAL_TYPES),
    "chain": lambda steps: steps if isinstance(steps, Degradation | None) else Degradation(steps),
    **{name: partial(_span, name) for name in SPAN_LIMITS},
}


@dataclass(frozen=True)
class Recipe:
    """A build, as a file records it. docs/format.md describes each field."""

    preset: str
    scales: tuple[float, ...]
    color: str
    upsampled: bool
    patch_size: int
    stride: int
    eval: bool = False
    dtype: str = "uint8"
    label_border: int = 0
    factors: tuple[float, ...] = (1.0,)
    rotations: tuple[int, ...] = (0,)
    flip: bool = False
    blur: Span | None = None
    noise: Span | None = None
    jpeg: Span | None = None
    seed: int = 0
    min_std: float = 0.0
    paired: bool = False
    compat: bool = False
    chain: Degradation | None = None
    random_crop: bool = False
    #: The papers' task of Gaussian denoising: inputs are neither clipped nor rounded, and one
    #: channel is full-range grey, not Y.
    denoising: bool = False
    #: Planes keep what lies outside the range. Labels are clipped when they are served.
    unclipped: bool = False
    hr_type: str | None = None  #: That of the HR images, if given LR images differ from them.
    plain_label: bool = False  #: A chain that sharpens does so for the input alone.
    band_count: int = 1
    align: bool = False  #: HR was warped to line up with the given LR images.
    match_color: bool = False
    #: A sample is so many frames of a clip, ``interval`` apart. None stands for still images.
    frames: int | None = None
    interval: int = 1
    label: str = "all"  #: Or "middle", for that frame alone.
    reverse: bool = False  #: Half of the samples run backwards.
    #: Only HR is used, and each batch's inputs are made from it, at one of ``scales``.
    any_scale: bool = False
    #: A label is so many pixels of a crop, at any scale from the first to the last of ``scales``.
    points: int | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)

    def __post_init__(self) -> None:
        for name, check in _CHECKS.items():
            object.__setattr__(self, name, check(getattr(self, name)))
        reading = replace(self.reading, keeps_bands=self.color == "bands", clips=bool(self.frames))
        object.__setattr__(self, "reading", reading)
        if len(self.scales) > 1 and not (self.upsampled or self.eval or self.any_scale):
            raise OptionError("Stored inputs of several scales need --preset vdsr.")
        if self.points:
            self._require_room_for_points(self.points)
        elif not (self.upsampled or self.eval):
            self._require_whole_pixels()
        if self.label == "middle" and (self.frames or 1) % 2 == 0:
            raise OptionError(f"{self.frames} frames have no middle one. Give an odd number.")
        if (label := self._grid_at(min(self.scales)).label) < 1:
            raise OptionError(
                f"--label-border {self.label_border} leaves nothing of a label of "
                f"{label + 2 * self.label_border} pixels. Lower it or raise --patch-size."
            )

    def _require_whole_pixels(self) -> None:
        step = patch_multiple(self.scales)
        sizes = {"--patch-size": self.patch_size, "--stride": 0 if self.any_scale else self.stride}
        for flag, size in sizes.items():
            if size % step:
                nearest = sorted({size // step * step, -(-size // step) * step} - {0})
                raise OptionError(
                    f"At x{few(self.scales)}, {flag} {size} would cover only part of an HR pixel. "
                    f"It must be a multiple of {step}, such as {' or '.join(map(str, nearest))}."
                )

    def _require_room_for_points(self, points: int) -> None:
        least, most = (round(self.patch_size * self.scales[end]) for end in (0, -1))
        if self.upsampled or self.frames or self.label_border:
            raise OptionError(
                "scale_range serves small still inputs, with no label border. Build the file with "
                "--preset edsr, or for a file of clips give frames=0."
            )
        if points > least**2:
            raise OptionError(
                f"points must be at most {least**2:,}, the pixels of the smallest crop, not "
                f"{points:,}. Lower it, or raise patch_size."
            )
        if most > _LARGEST_CROP:
            raise OptionError(
                f"The largest crop would be {most:,} pixels a side, and may be {_LARGEST_CROP:,}. "
                "Lower scale_range or patch_size."
            )

    @property
    def channels(self) -> int:
        return {"y": 1, "rgb": 3, "bands": self.band_count}[self.color]

    @property
    def units(self) -> Units | None:
        """What the stored levels stand for, if the user said."""
        return self.reading.units

    @property
    def grid(self) -> PatchGrid:
        """With ``any_scale`` it lies on HR, and a cell holds the label of every scale."""
        if not self.any_scale:
            return self._grid_at(self.scales[0])
        large = Geometry.of(1 if self.upsampled else max(self.scales)).large
        side = large(self.patch_size)
        if self.upsampled:
            side = max(Geometry.of(scale).in_hr_blocks(side) for scale in self.scales)
        return PatchGrid(side, large(self.stride), 1)

    def _grid_at(self, scale: float) -> PatchGrid:
        ratio = 1 if self.upsampled else scale
        return PatchGrid(self.patch_size, self.stride, ratio, self.label_border)

    def stored_geometry(self, scale: float) -> Geometry:
        """Return that between the LR and the HR plane which are stored for ``scale``."""
        return Geometry.of(1 if self.upsampled or self.any_scale else scale)

    def at(self, scale: float) -> "Recipe":
        """Return the recipe for one of its scales alone."""
        stride = Geometry.of(1 if self.upsampled else scale).in_lr_blocks(self.stride)
        return replace(self, scales=(scale,), stride=stride, any_scale=False)

    @property
    def span(self) -> int:
        """How many frames of a clip one sample reaches over."""
        return (self.frames - 1) * self.interval + 1 if self.frames and not self.eval else 1

    @property
    def shapes(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Those of a sample's input and label, at the largest scale."""
        grid = self._grid_at(max(self.scales))
        lr, hr = ((self.channels, side, side) for side in (grid.patch, grid.label))
        if not self.frames:
            return lr, hr
        return (self.frames, *lr), hr if self.label == "middle" else (self.frames, *hr)

    @property
    def orientations(self) -> tuple[int, ...]:
        """The ways in which each cell is served, numbered as ``grid.orient`` takes them."""
        if self.compat:  # The classic protocol turns whole images before it cuts them.
            return (0,)
        turns = tuple(degrees // 90 for degrees in self.rotations)
        return turns + tuple(turn + 4 for turn in turns) if self.flip else turns

    @property
    def spans(self) -> dict[str, Span]:
        """The (low, high) of each of blur, noise and jpeg that is in use."""
        return {name: span for name in SPAN_LIMITS if (span := getattr(self, name))}

    @property
    def degraded(self) -> bool:
        return bool(self.spans or self.chain)

    @property
    def can_be_denoising(self) -> bool:
        """Whether the size stays, and the only damage is Gaussian noise and perhaps a blur."""
        if self.scales != (1,) or self.paired or self.compat:
            return False
        return is_gaussian_noise(self.chain) if self.chain else bool(self.noise and not self.jpeg)

    @property
    def clips_inputs(self) -> bool:
        """Whether a network that is trained on it never sees a value past black or white."""
        return not (self.denoising or (self.unclipped and (self.degraded or self.paired)))

    @property
    def wants_augmenting(self) -> bool:
        """Whether its paper trains on random crops and flips, and not on the pairs as they lie."""
        return self.preset in ("edsr", "edvr", "basicvsr") and not self.eval

    @property
    def makes_grey(self) -> bool:
        return self.denoising and self.color == "y"

    @property
    def live(self) -> bool:
        """Whether inputs are made as they are read."""
        return self.chain is not None and not self.eval

    @property
    def stored_channels(self) -> tuple[int, int]:
        """The channels of an LR and of an HR plane. There is no LR if it is made as it is read."""
        return 0 if self.live or self.any_scale else self.channels, self.channels

    def to_dict(self) -> dict[str, Any]:
        """Return the flat JSON that a file stores.

        A field that the first release lacked is left out while it is at its default.
        """
        defaults = {each.name: each.default for each in fields(self)} | ReadOptions().recorded()
        stored = {
            name: value
            for name, value in self._flat().items()
            if name in _ALWAYS_STORED or value != defaults[name]
        }
        return dict(json.loads(json.dumps(stored, default=Degradation.to_list)))

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Recipe":
        reading = ReadOptions.parse({name: values.get(name) for name in RECORDED})
        return cls(**{k: v for k, v in values.items() if k not in RECORDED}, reading=reading)

    def _flat(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "reading"}
        return own | self.reading.recorded()

    def differences(self, other: "Recipe") -> str:
        """Describe each field that differs, this recipe's value first."""
        mine, theirs = (json.loads(json.dumps(r._flat(), default=repr)) for r in (self, other))
        if self.chain != other.chain and mine["chain"] == theirs["chain"]:
            theirs["chain"] = "one with other values"
        names = [name for name in mine if mine[name] != theirs[name]]
        return ", ".join(f"{name} {mine[name]} against {theirs[name]}" for name in names)


def patch_multiple(scales: Sequence[float]) -> int:
    """Return the fewest LR pixels that cover whole HR pixels at each of ``scales``."""
    return math.lcm(*(Geometry.of(scale).lr for scale in scales))


def needs_version_3(stored: Mapping[str, Any]) -> bool:
    """Whether a recipe, as it is stored, has anything that a reader of version 2 does not know."""
    later = (
        "denoising",
        "unclipped",
        "hr_type",
        "lr_range",
        "variable",
        "frames",
        "any_scale",
        "align",
        "match_color",
    )
    has_later_values = stored.get("range") == "each" or is_new_in_version_3(stored.get("chain"))
    scales = stored.get("scales", ())
    has_later_scales = patch_multiple(scales) > 1 or (len(scales) > 1 and not stored["upsampled"])
    return has_later_values or has_later_scales or any(map(stored.get, later))


def reading_like(
    recipe: Recipe | None, keywords: Mapping[str, Any], color: str | None = None
) -> ReadOptions:
    """Return how to read new images for a network that was trained on ``recipe``.

    The user's ``keywords`` win, and the recipe supplies the rest. A ``color`` of "bands" keeps the
    bands even if the recipe did not.
    """
    given = {name: value for name, value in keywords.items() if is_set(value)}
    color = "bands" if color == "bands" else None
    if recipe is None:
        return ReadOptions.parse(given, color)
    inherited, stated = recipe.reading.recorded(), ReadOptions.parse(given)
    # A white level and a range exclude each other, so giving either drops both of the recipe's.
    if stated.white_level or stated.ranged:
        del inherited["white_level"], inherited["range"], inherited["lr_range"]
    other_bands = stated.bands not in (None, recipe.reading.bands) or len(stated.variable or ()) > 1
    other_ranges = len(stated.range or ()) not in (0, 1, recipe.channels)
    if recipe.color == "bands" or not (color or other_bands or other_ranges):
        color = recipe.color
    reading = ReadOptions.parse(inherited | given, color)
    return replace(reading, inherited_axes=stated.axes is None, clips=bool(recipe.frames))
