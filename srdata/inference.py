"""``evaluate`` and ``upscale``: the operations, joined to networks. torch loads only for one."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from srdata.base.options import PathLike, Paths, as_list, as_paths, whole_number
from srdata.base.parallel import Progress
from srdata.errors import OptionError
from srdata.images.decode import MAX_PIXELS, Decoder
from srdata.images.find import sample_images
from srdata.ops.enlarger import Enlarger
from srdata.ops.evaluate import Evaluation, Scorer
from srdata.ops.testsets import Reading
from srdata.ops.upscale import Upscaled, upscale_images
from srdata.store.reader import ValueRange


def evaluate(
    sets: Paths | None = None,
    model: Callable[[Any], Any] | str | None = None,
    *,
    scale: int | Sequence[int] | None = None,
    weights: PathLike | None = None,
    results_dir: PathLike | None = None,
    color: str = "y",
    shave: int | None = None,
    device: str = "auto",
    white_level: float | None = None,
    keys: Sequence[str] | None = None,
    value_range: ValueRange | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Score bicubic, and any other method given, on folders of images or eval files.

    ``model`` is any callable from a float32 tensor (1, C, H, W) in [0, 1] to a tensor or an array,
    or "package.module:factory". A trial call shows whether it takes Y or RGB, and a small or an
    upsampled input. A callable stays on its own device; ``device`` is for one that we load.
    ``scale`` defaults to that of the weights or of each file, and ``shave`` to the scale.
    """
    paths = [str(sample_images("eval"))] if sets is None else as_paths(sets, "The test sets")
    given = [] if scale is None else as_list(scale)
    scales = tuple(dict.fromkeys(whole_number("--scale", value, 2, 10_000) for value in given))
    if model is not None and not (isinstance(model, str) or callable(model)):
        raise OptionError(f"model must be a callable or 'package.module:factory', not {model!r}.")
    if callable(model) and weights is not None:
        raise OptionError("Give a callable model or weights, not both. Load them into it first.")
    model_for = None
    known: list[int] = []
    if model is not None or weights is not None:
        model_for, known = _models(model, weights, device)
    reading = Reading(Decoder(white_level), keys, value_range)
    scales = scales or tuple(known) or ((3,) if sets is None else ())
    scorer = Scorer(paths, scales, reading, color, shave)
    return scorer.score(
        model_for, None if results_dir is None else os.fspath(results_dir), progress
    )


def upscale(
    images: PathLike,
    output_path: PathLike,
    *,
    weights: PathLike,
    scale: int | None = None,
    compare: bool = False,
    tile: int | None = None,
    device: str = "auto",
    white_level: float | None = None,
    max_pixels: int = MAX_PIXELS,
    progress: Progress | None = None,
) -> Upscaled:
    """Enlarge an image into a file, or a folder of them into a folder, with ``weights``.

    ``tile`` is the side of the input pieces that the network sees; 0 is the whole image.
    ``compare`` also writes NAME_compare, with bicubic on the left and the network on the right.
    """
    model_for, known = _models(None, weights, device)
    if scale is None and len(known) != 1:
        raise OptionError(f"{weights} does not record one scale. Give it with --scale.")
    model = model_for(known[0] if scale is None else whole_number("--scale", scale, 2, 10_000))
    decoder = Decoder(white_level, max_pixels)
    return upscale_images(
        images, output_path, model, tile=tile, compare=compare, decoder=decoder, progress=progress
    )


def _models(
    model: Any, weights: PathLike | None, device: str
) -> tuple[Callable[[int], Enlarger], list[int]]:
    """Return a function that gives the model for a scale, and the scales it is known to be for."""
    import torch

    from srdata.models.checkpoint import read_weights
    from srdata.models.networks import Network
    from srdata.models.running import as_enlarger, choose_device, from_factory

    loaded = None if weights is None else read_weights(weights)
    if isinstance(model, str) and loaded is None:
        name = model
    else:
        name = Path(weights).stem if weights else getattr(model, "__name__", type(model).__name__)

    def model_for(scale: int) -> Enlarger:
        if callable(model):
            return as_enlarger(model, name, scale)
        built = (
            loaded.network(scale) if loaded and not model else from_factory(model, scale, loaded)
        )
        if isinstance(built, torch.nn.Module):
            built = built.to(choose_device(device))
        return as_enlarger(built, name, scale)

    own = [model.scale] if isinstance(model, Network) and model.scale else []
    return model_for, loaded.scales if loaded else own
