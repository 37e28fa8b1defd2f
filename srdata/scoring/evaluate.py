"""``evaluate``: from its arguments to scores."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from srdata.base.options import PathLike, as_list, as_scale
from srdata.base.parallel import Progress
from srdata.images.choosing import Filter, Patterns
from srdata.images.decode import MAX_PIXELS, Decoder
from srdata.images.find import sample_images
from srdata.scoring.halves import Sets, as_sets
from srdata.scoring.scorer import Evaluation, Scorer
from srdata.scoring.testsets import Reading
from srdata.store.reader import ValueRange


def evaluate(
    sets: "Sets | None" = None,
    model: Callable[[Any], Any] | str | None = None,
    *,
    scale: int | Sequence[int] | None = None,
    include: Patterns | None = None,
    exclude: Patterns | None = None,
    weights: PathLike | None = None,
    arch: str | None = None,
    results_dir: PathLike | None = None,
    color: str = "y",
    shave: int | None = None,
    device: str = "auto",
    white_level: float | None = None,
    max_pixels: int = MAX_PIXELS,
    keys: Sequence[str] | None = None,
    value_range: ValueRange | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Score bicubic, and any other method given, on folders of images, eval files or datasets.

    ``model`` is any callable from a float32 tensor (1, C, H, W) in [0, 1] to a tensor or an array,
    or "package.module:factory". A trial call shows whether it takes Y or RGB, and a small or an
    upsampled input. A callable stays on its own device; ``device`` is for one that we load.
    ``scale`` defaults to that of the weights or of each file, and ``shave`` to the scale.

    At scale 1 the baseline is the input itself, and no border is shaved. A folder has no inputs
    there, so it serves only to score ``results_dir``, with no baseline.
    """
    paths = as_sets(sample_images("eval") if sets is None else sets, "The test sets")
    given = [] if scale is None else as_list(scale)
    scales = tuple(dict.fromkeys(map(as_scale, given)))
    model_for = None
    if any(given is not None for given in (model, weights, arch)):
        from srdata.models.choice import ModelChoice  # This imports torch, which takes seconds.

        choice = ModelChoice(model, weights, device, arch)
        model_for, scales = choice.at, scales or tuple(choice.scales)
    if sets is None and not scales:
        scales = (3,)
    reading = Reading(
        Decoder(white_level, max_pixels),
        keys,
        value_range,
        Filter.of(include, exclude),
        bool(given),
    )
    scorer = Scorer(paths, scales, reading, color, shave)
    return scorer.score(
        model_for, None if results_dir is None else os.fspath(results_dir), progress
    )
