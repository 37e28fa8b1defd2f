"""The papers' recipes by name, and the options that vary them."""

import contextlib
import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from srdata.base.validation import as_list, as_scales, one_of
from srdata.degradations.chain import ChainLike, Degradation, about_scale
from srdata.degradations.fixed import SPAN_LIMITS, Span
from srdata.errors import OptionError
from srdata.formats.options import MEASURING, ReadKeywords, ReadOptions, is_set, require_keywords
from srdata.recipes.recipe import Recipe, patch_multiple

#: A value, a (low, high) pair or "LOW:HIGH".
SpanLike: TypeAlias = float | str | Sequence[float]

#: A number or a fraction such as "3/2", or several.
Scales: TypeAlias = float | str | Sequence[float | str]

PRESETS = ("srcnn", "fsrcnn", "espcn", "vdsr", "edsr", "realesrgan", "edvr", "basicvsr")
NEEDS_GIVEN_LR = "--align and --match-color are for LR images that you have. Add --lr-dir."
AUG_FACTORS = (1.0, 0.9, 0.8, 0.7, 0.6)
AUG_ROTATIONS = (0, 90, 180, 270)


class RecipeOptions(ReadKeywords, total=False):
    """The flags of ``srdata prepare`` that vary a preset. None leaves the preset's value."""

    patch_size: int | None
    stride: int | None
    frames: int | None
    align: bool
    match_color: bool
    color: str | None
    label_border: int | None
    dtype: str | None
    eval: bool
    with_aug: bool
    aug_factors: Sequence[float] | None
    aug_rotations: Sequence[int] | None
    aug_flip: bool
    degrade: ChainLike | None
    blur: SpanLike | None
    noise: SpanLike | None
    jpeg: SpanLike | None
    clip_noise: bool
    seed: int | None
    min_std: float | None
    compat: bool


class _Preset(NamedTuple):
    color: str
    upsampled: bool
    patch_size: int
    stride: int
    chain: str | None = None
    random_crop: bool = False
    frames: int | None = None
    label: str = "all"


# FSRCNN's (patch size, stride) by scale. The paper has no scale 1, where its patch of 6 pixels
# would be all border, so that entry is ours.
_FSRCNN_GRIDS = {1: (24, 12), 2: (10, 2), 3: (7, 3)}
_AUGMENTATION = ("with_aug", "aug_factors", "aug_rotations", "aug_flip")
_PATCHES_ONLY = ("patch_size", "stride", "label_border", "min_std", *_AUGMENTATION)
_NOT_CLASSIC = ("label_border", "aug_flip", "degrade", "blur", "noise", "jpeg", "min_std", "frames")


def _preset(name: str, scale: float) -> _Preset:
    return {
        "srcnn": _Preset("y", True, 33, 14),
        "fsrcnn": _Preset("y", False, *_FSRCNN_GRIDS.get(math.ceil(scale), (6, math.ceil(scale)))),
        "espcn": _Preset("y", False, 17, 13),
        "vdsr": _Preset("y", True, 41, 41),
        "edsr": _Preset("rgb", False, 48, 48),
        "realesrgan": _Preset("rgb", False, 64, 64, chain="realesrgan", random_crop=True),
        "edvr": _Preset("rgb", False, 64, 64, random_crop=True, frames=5, label="middle"),
        "basicvsr": _Preset("rgb", False, 64, 64, random_crop=True, frames=15),
    }[one_of("--preset", name, PRESETS)]


def make_recipe(
    preset: str, scale: Scales | None, options: RecipeOptions, *, paired: bool = False
) -> tuple[Recipe, list[str]]:
    """Return the recipe, and a warning for each option that it had to leave out."""
    require_keywords(options, RecipeOptions, "prepare")
    given: dict[str, Any] = {k: v for k, v in options.items() if is_set(v)}
    chain = Degradation.load(given["degrade"]) if "degrade" in given else None
    if chain:
        given["degrade"] = chain
    if scale is None:
        scale = (chain and chain.scale) or 3
    scales = tuple(sorted(as_scales(scale)))
    base = _preset(preset, scales[0] if scales else 2)
    whole_images, compat = bool(given.get("eval")), bool(given.get("compat"))
    any_scale = len(scales) > 1 and preset != "vdsr" and not whole_images
    fixed = [name for name in SPAN_LIMITS if name in given and any_scale]
    if len(scales) > 1 and (paired or compat or fixed):
        raise OptionError(
            f"--scale was given {len(scales)} values, but with "
            f"{_flags(fixed or ['compat' if compat else 'lr_dir'])} a file holds only one. Build a "
            f"file for each scale{', or write the damage as a chain' if fixed else ''}."
        )
    step = patch_multiple(scales)
    if compat and step > 1:
        raise OptionError("--compat reproduces the classic scripts, whose scale is a whole number.")
    if not base.upsampled:  # The preset's sizes give way to a fraction. The user's do not.
        patch_size, stride = (-(-size // step) * step for size in (base.patch_size, base.stride))
        base = base._replace(patch_size=patch_size, stride=stride)
    reading = ReadOptions.parse(options, given.get("color"))
    if compat:
        _check_compat(preset, given, paired, reading)
    warnings = about_scale(chain, scales)
    if whole_images:
        unused = [name for name in _PATCHES_ONLY if given.get(name)]
        given = {name: value for name, value in given.items() if name not in _PATCHES_ONLY}
        if unused:
            warnings.append(
                f"--eval keeps whole images as they are, so {_flags(unused)} did nothing."
            )
    augment = bool(given.get("with_aug"))
    factors = as_list(given.get("aug_factors", AUG_FACTORS if augment else 1))
    if paired and ("blur" in given or ("aug_factors" in given and factors != [1])):
        raise OptionError(
            "--lr-dir keeps your LR images' own degradation, which --blur and --aug-factors would "
            "have to redo. Leave them out."
        )
    if paired and factors != [1]:
        factors = [1]
        warnings.append("With --lr-dir, --with-aug only rotates: resizing would alter your LR.")
    recipe = Recipe(
        preset=preset,
        scales=scales,
        color="bands" if reading.keeps_bands else given.get("color", base.color),
        upsampled=base.upsampled,
        patch_size=given.get("patch_size", base.patch_size),
        stride=given.get("stride", base.stride),
        eval=whole_images,
        dtype=given.get("dtype", "float32" if whole_images or compat else "uint8"),
        label_border=given.get("label_border", 0),
        factors=tuple(factors),
        rotations=tuple(as_list(given.get("aug_rotations", AUG_ROTATIONS if augment else 0))),
        flip=bool(given.get("aug_flip")),
        blur=_parse_span("blur", given.get("blur")),
        noise=_parse_span("noise", given.get("noise")),
        jpeg=_parse_span("jpeg", given.get("jpeg")),
        seed=given.get("seed", 0),
        min_std=given.get("min_std", 0),
        paired=paired,
        compat=compat,
        chain=_chain(given, base, paired),
        random_crop=base.random_crop and not whole_images,
        frames=given.get("frames", base.frames),
        label=base.label if given.get("frames", base.frames) else "all",
        any_scale=any_scale,
        align=bool(given.get("align")),
        match_color=bool(given.get("match_color")),
        reading=reading,
    )
    if recipe.frames and (varied := [name for name, (a, b) in recipe.spans.items() if a < b]):
        raise OptionError(
            f"{_flags(varied)} would draw another value for each frame of a clip. Give one value, "
            "or write it as a chain for --degrade, which draws once for a clip."
        )
    if recipe.can_be_denoising and not given.get("clip_noise"):
        dtype = recipe.dtype if recipe.live else given.get("dtype", "float32")
        if recipe.live or dtype == "float32":
            recipe = replace(recipe, denoising=True, dtype=dtype)
        else:
            warnings.append(
                f"--dtype {dtype} cannot hold the papers' unclipped noise, so the file is built as "
                "with --clip-noise."
            )
    # A seed that decides nothing must not change the content_id.
    return (recipe if recipe.degraded else replace(recipe, seed=0)), warnings


def require_something_to_learn(recipe: Recipe) -> None:
    reading = recipe.reading
    if reading.lr_range and not (recipe.paired and (reading.range or reading.auto)):
        raise OptionError(
            "--lr-range is for LR images that you give, beside a --range of auto or LOW:HIGH for "
            "HR. Add --lr-dir and --range, or leave it out."
        )
    if (recipe.align or recipe.match_color) and not recipe.paired:
        raise OptionError(NEEDS_GIVEN_LR)
    if 1 in recipe.scales and not (recipe.degraded or recipe.paired):
        raise OptionError(
            "At --scale 1 each input would equal its label. Add a degradation, such as "
            "--degrade denoise, or give your own inputs with --lr-dir."
        )


def _flags(names: Sequence[str]) -> str:
    return ", ".join("--" + name.replace("_", "-") for name in names)


def _chain(given: dict[str, Any], base: _Preset, paired: bool) -> Degradation | None:
    chain = given.get("degrade", None if paired else base.chain)
    if chain is None:
        return None
    if paired:
        raise OptionError(
            "--degrade makes LR images from HR, so it would throw yours away. "
            "Leave out either --degrade or --lr-dir."
        )
    if stored := [name for name in SPAN_LIMITS if name in given]:
        raise OptionError(
            f"A chain makes the whole of LR, so {_flags(stored)} cannot be added to it. "
            "Write them as steps of a chain, and give that to --degrade."
        )
    return Degradation.load(chain)


def _check_compat(preset: str, given: dict[str, Any], paired: bool, reading: ReadOptions) -> None:
    if preset not in ("srcnn", "fsrcnn", "espcn"):
        raise OptionError(f"--compat exists for srcnn, fsrcnn and espcn, not for {preset}.")
    unsupported = [name for name in _NOT_CLASSIC if given.get(name)]
    if paired:
        unsupported.append("lr_dir")
    unsupported += [k for k, v in (("color", "y"), ("dtype", "float32")) if given.get(k, v) != v]
    unsupported += [name for name in MEASURING if reading.measuring and name in given]
    if unsupported:
        raise OptionError(
            f"--compat reproduces the classic scripts, which have no {_flags(unsupported)}. "
            "For their file layout alone, use --layout classic."
        )


def _parse_span(name: str, value: SpanLike | None) -> Span | None:
    if value is None:
        return None
    ends = as_list(value)
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            ends = [float(end) for end in value.split(":")]
    if len(ends) not in (1, 2) or not all(isinstance(end, numbers.Real) for end in ends):
        raise OptionError(f"--{name} takes a number or LOW:HIGH, not {value!r}.")
    return ends[0], ends[-1]
