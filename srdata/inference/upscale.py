"""``upscale``: from its arguments to enlarged images."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
import torch

from srdata.base.messages import few, warn
from srdata.base.parallel import Progress
from srdata.base.validation import PathLike, as_scale
from srdata.errors import OptionError, Unreadable
from srdata.formats.options import (
    ReadKeywords,
    ReadOptions,
    require_keywords,
)
from srdata.formats.read import BadSource, Decoder
from srdata.inference.arrays import band_count, enlarge_array
from srdata.inference.files import FileUpscaler
from srdata.inference.upscaler import Upscaler
from srdata.models.model import Model, ModelLike, RunOptions
from srdata.models.spec import ModelSpec
from srdata.pixels.arrays import is_tensor
from srdata.pixels.levels import Array, Limits
from srdata.recipes.recipe import reading_like
from srdata.sources.find import find_sources

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MAX_SCALE = 100
_BICUBIC = "bicubic"
_Pixels = TypeVar("_Pixels", Array, torch.Tensor)


@dataclass(frozen=True)
class Upscaled:
    """The files written: an enlarged image for each source, and any comparisons.

    ``note`` says what the weights were taken to be, if they do not record it. ``skipped`` maps the
    name of each source that ``skip_bad`` left out to the cause. ``range`` is the one that was
    given, recorded or found, if there was any.
    """

    scale: float
    outputs: list[str]
    comparisons: list[str]
    note: str | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    range: tuple[Limits, ...] | None = None


@overload
def upscale(images: PathLike, output_path: PathLike, **options: Any) -> Upscaled: ...
@overload
def upscale(images: _Pixels, **options: Any) -> _Pixels: ...
def upscale(  # type: ignore[misc]
    images: PathLike | Array | torch.Tensor,
    output_path: PathLike | None = None,
    *,
    weights: PathLike | None = None,
    model: ModelLike | None = None,
    arch: str | None = None,
    scale: float | None = None,
    format: str | None = None,
    compare: bool = False,
    skip_bad: bool = False,
    force: bool = False,
    pad_to: int | None = None,
    tile: int | None = None,
    tile_overlap: int | None = None,
    self_ensemble: bool = False,
    half: bool = False,
    model_range: int | None = None,
    frames: int | None = None,
    device: str = "auto",
    progress: Progress | None = None,
    **options: "Unpack[ReadKeywords]",
) -> Upscaled | Array | torch.Tensor:
    """Enlarge an image, a video, a folder of images, an array or a tensor with a network.

    Measurements come back with their type, bands, units, holes and place on the map. They are read
    as the checkpoint's training data was, unless ``white_level``, ``range``, ``bands``, ``nodata``,
    ``all_frames`` or ``axes`` say otherwise. Bands that the network does not take are enlarged by
    bicubic.

    Args:
        images: A file or a folder. Or an array (H, W[, C]) or a tensor ([N,] C, H, W), whose floats
            run to 1, 255 or ``white_level``.
        output_path: The file or folder to write. An array or a tensor takes none. A video
            keeps its frame rate and sound in a file such as large.mp4, and in a folder it
            becomes frames.
        weights: A checkpoint from ``train``, or published weights.
        model: A callable as for ``evaluate``, or "path/net.py:Net" to load ``weights`` into.
            "bicubic" uses no network, and needs no range.
        arch: The network in ``weights``, where its shapes do not show it, such as "espcn-relu".
        scale: Needed unless the weights record one. At scale 1 the size is kept, as for denoising.
        format: For a folder, the format of the results, such as "jpg".
        compare: Also write NAME_compare, with bicubic on the left and the network on the right. At
            scale 1 the left is the input itself.
        skip_bad: Go on past images that cannot be read.
        force: Replace files that are not unchanged earlier results, or are write-protected.
        pad_to: Pad the network's input to a multiple of this, as window attention needs.
        tile: Run the network on squares of this many LR pixels, to save memory. 0 is the whole
            image.
        tile_overlap: LR pixels that the network also sees on each side of a tile; 16 by default.
        self_ensemble: Average the results for the eight flips and quarter turns.
        half: Compute in 16 bits, which is meant for a GPU.
        model_range: The network's value of white, 1 or 255. By default a trial finds it.
        frames: For a network of clips, how many it takes. By default, as ``evaluate`` finds it.
        device: Where a network that srdata loads runs. By default a GPU, if there is one.
        progress: For files, called as ``progress(done, total)``, in images or frames.
        **options: How images are read, with the keywords of ``prepare`` from ``white_level`` on,
            such as ``range``, ``bands`` and ``nodata``.

    Returns:
        For files, the paths that were written. For an array or a tensor, the enlarged one, with the
        same axes, type, range and device.

    Examples:
        >>> import numpy as np, srdata
        >>> run = srdata.train(srdata.prepare(scale=2, preset="espcn").path, steps=10)
        >>> srdata.upscale(np.zeros((20, 30, 3), np.uint8), weights=run.last).shape
        (40, 60, 3)
    """
    _require_destination(images, output_path, format is not None or compare)
    run_options = RunOptions(
        pad_to, self_ensemble=self_ensemble, half=half, model_range=model_range, frames=frames
    )
    require_keywords(options, ReadKeywords, "upscale")
    stated = ReadOptions.parse(options)
    spec = _choose_spec(model, weights, arch, device, run_options)
    recipe = spec.recipe if spec else None
    if recipe and is_tensor(images):  # A tensor's axes are torch's, whatever the files' were.
        recipe = replace(recipe, reading=replace(recipe.reading, axes=None))
    if spec is None:
        network = Model.bicubic(_choose_scale(scale, [], _BICUBIC))
    else:
        channels = _channels_to_try(images, reading_like(recipe, options, "bands"))
        network = spec.at(_choose_scale(scale, spec.scales, weights or spec.name), channels)
    for_bands = network.channels not in (1, 3) or (recipe is not None and recipe.color == "bands")
    reading = reading_like(recipe, options, "bands" if for_bands else None)
    reading = replace(reading, clips=bool(network.frames))
    if reading.lr_range and not reading.range:
        raise OptionError("--lr-range is the input's range. Give the result's as --range LOW:HIGH.")
    # With a range of their own, the images are in other units than either side of the training.
    hr_type = recipe.hr_type if recipe and (reading.lr_range or not stated.ranged) else None
    upscaler = Upscaler(
        _with_tiles(network, tile, tile_overlap),
        reading,
        for_bands,
        result_type=np.dtype(hr_type or "float32") if hr_type or reading.lr_range else None,
        keeps_limits=reading.range is not None,
    )
    inherited = (
        reading.for_lr().units if reading.range and not (stated.range or stated.lr_range) else None
    )
    if output_path is None or isinstance(images, (np.ndarray, torch.Tensor)):
        if spec and spec.range_note:  # An array has no record to carry it.
            warn(spec.range_note)
        large: Array | torch.Tensor = enlarge_array(images, upscaler, stated.white_level, inherited)
        return large
    files = FileUpscaler(os.fspath(images), upscaler, skip_bad, inherited)
    done = files.run(files.plan(os.fspath(output_path), format, compare, force), progress)
    return Upscaled(
        network.scale,
        outputs=[str(job.output) for job in done],
        comparisons=[str(job.comparison) for job in done if job.comparison],
        note=spec.note if spec else None,
        skipped=files.skipped,
        range=files.upscaler.options.range,
    )


def _choose_spec(
    model: ModelLike | None,
    weights: PathLike | None,
    arch: str | None,
    device: str,
    options: RunOptions,
) -> ModelSpec | None:
    """Return None for plain bicubic."""
    if weights is None and model is None:
        raise OptionError(
            f"upscale needs a network. Give --weights, --model or both, or --model {_BICUBIC}."
        )
    if model != _BICUBIC:
        return ModelSpec(model, weights, arch=arch, device=device, options=options)
    if weights is not None or arch is not None:
        raise OptionError(f"--model {_BICUBIC} has no network. Leave out --weights and --arch.")
    return None


def _channels_to_try(images: Any, every_band: ReadOptions) -> Iterator[int]:
    """Yield Y and RGB. The images' own bands are counted only if the network takes neither."""
    yield from (1, 3)
    if every_band.bands:
        yield len(every_band.bands)
    elif isinstance(images, (np.ndarray, torch.Tensor)):
        with suppress(Unreadable):
            yield band_count(images, every_band)
    else:
        decoder = Decoder(replace(every_band, auto=True))  # Any type will do here.
        for source in find_sources(images, arrays=True).sources:
            with suppress(BadSource):
                yield decoder.header(decoder.frames(source)[0]).bands


def _with_tiles(model: Model, tile: int | None, overlap: int | None) -> Model:
    """Return ``model`` set to run in these tiles, whose side by default is one that fits it."""
    if tile is None and model.takes_tiles:
        # An upsampled tile's memory grows with the square of the scale.
        large = model.upsampled or model.run is None
        tile = int(max(384 / model.scale, min(32, 1024 / model.scale))) if large else 256
    return replace(model, options=replace(model.options, tile=tile, tile_overlap=overlap))


def _require_destination(images: object, output_path: object, about_files: bool) -> None:
    if isinstance(images, (np.ndarray, torch.Tensor)):
        if output_path is not None or about_files:
            raise OptionError(
                "upscale returns the result for an array or a tensor, and writes nothing. "
                "Leave out output_path, format and compare."
            )
    elif not isinstance(images, (str, os.PathLike)):
        raise OptionError(
            f"upscale takes a path, an array or a tensor, not {type(images).__name__}."
        )
    elif output_path is None:
        raise OptionError(f"Give an output_path for the enlarged {images}.")


def _choose_scale(scale: float | None, known: list[float], name: PathLike) -> float:
    if scale is None:
        if len(known) != 1:
            raise OptionError(f"{name} does not record one scale. Give it with --scale.")
        return known[0]
    if (scale := as_scale(scale)) > _MAX_SCALE and scale not in known:
        raise OptionError(
            f"--scale must be at most {_MAX_SCALE}, not {scale}: it is a factor, not a size in "
            f"pixels. Give the scale that {name} was trained at: {few(known) or 'often 2 to 4'}."
        )
    return scale
