"""``evaluate``: from its arguments to scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from srdata.base.messages import few
from srdata.base.parallel import Progress
from srdata.base.validation import PathLike, Paths, as_paths, as_scales
from srdata.errors import OptionError
from srdata.formats.options import (
    ReadKeywords,
    ReadOptions,
    require_keywords,
)
from srdata.models.model import Model, RunOptions
from srdata.recipes.presets import Scales
from srdata.scoring.footnotes import below_baseline
from srdata.scoring.methods import Method, Models, Weights, choose_lineup, gather_given, reading_for
from srdata.scoring.metrics import Metrics, own_metrics
from srdata.scoring.protocols import Protocol
from srdata.scoring.saving import Saver
from srdata.scoring.scorer import Output, Scorer
from srdata.scoring.tables import Evaluation
from srdata.scoring.testset import SetRequest, Sets, as_sets
from srdata.sources.filters import Filter, Patterns
from srdata.sources.find import sample_images
from srdata.store.reader import ValueRange

if TYPE_CHECKING:
    from typing_extensions import Unpack


def evaluate(
    sets: "Sets | None" = None,
    model: Models | Sequence[Models | None] | None = None,
    *,
    scale: Scales | None = None,
    include: Patterns | None = None,
    exclude: Patterns | None = None,
    lr_dir: Paths | None = None,
    align: bool = False,
    match_color: bool = False,
    weights: Weights | Sequence[Weights | None] | None = None,
    arch: str | None = None,
    results_dir: PathLike | Sequence[PathLike] | None = None,
    name: str | Sequence[str] | None = None,
    protocol: str | None = None,
    color: str | None = None,
    shave: int | None = None,
    clips: bool = False,
    frames: int | None = None,
    metric: Metrics | None = None,
    save_dir: PathLike | None = None,
    device: str = "auto",
    pad_to: int | None = None,
    tile: int | None = None,
    tile_overlap: int | None = None,
    self_ensemble: bool = False,
    half: bool = False,
    model_range: int | None = None,
    keys: Sequence[str] | None = None,
    value_range: ValueRange | None = None,
    progress: Progress | None = None,
    _keep: Callable[[Output], None] | None = None,
    **options: "Unpack[ReadKeywords]",
) -> Evaluation:
    """Score bicubic interpolation, and any other methods given, by PSNR and SSIM.

    ``model``, ``weights``, ``results_dir`` and ``name`` may be lists, for several methods. Models
    and weights then go together in order, with None for a gap, and the folders of results come
    last.

    Data of more than 8 bits is scored unrounded, with an "RMSE" in its own units among each row's
    ``metrics``. It is read as a checkpoint's training data was, unless ``white_level``, ``range``,
    ``bands`` or the other ``options`` say otherwise. A ``range`` sets only PSNR's peak: a network
    that records a range sees the data in that one.

    Args:
        sets: A folder of images, a downloaded set's name, an eval file or a dataset, or a list of
            them. By default, the bundled photographs.
        model: Any callable from a float32 tensor (1, C, H, W) in [0, 1] to a tensor or an array, or
            "module:factory". A trial call shows whether it takes Y or RGB, and a small or an
            upsampled input. It gets ``scale=`` if it takes that. A dict has one for each scale.
        scale: One or more, such as 2, 1.5 or "4/3". By default, that of the weights or of each
            file. At scale 1 the baseline is the input itself.
        include: Use only the images that match these patterns, such as "*_HR.png".
        exclude: Leave out the images that match these patterns.
        lr_dir: LR images to use as the inputs, in place of ours.
        align: Warp HR to line up with those, and score what both show alike.
        match_color: Bring HR to their colours and exposure.
        weights: A checkpoint. For one at each scale, a dict by scale or a path with "{scale}".
        arch: The network in ``weights``, where its shapes do not show it, such as "espcn-relu".
        results_dir: A folder of images that another tool enlarged.
        name: A label for each method.
        protocol: "srcnn", "basicsr" as in papers since EDSR, or "pyiqa" as in those on diffusion.
            By default "basicsr" for an RGB method or a fractional scale, and otherwise "srcnn".
        color: "y", "rgb" or "bands". By default Y, or the bands of a network or file that has them.
        shave: Pixels to leave out on each side. By default the scale, or none at scale 1.
        clips: Take videos and numbered frames as clips, and give the mean of the clips' means, by
            "basicsr" with no border. A network that takes (1, T, C, H, W) implies it.
        frames: How many frames such a network takes. By default, as in its training, or the first
            of 5, 7, 3, 9 and 15 that it accepts.
        metric: Further scores: functions of (output, truth), two RGB tensors (1, 3, H, W) in [0,
            1].
        save_dir: A folder in which to keep the networks' outputs.
        device: Where a network that srdata loads runs. A callable stays on its own device.
        pad_to: Pad the network's input to a multiple of this, as window attention needs.
        tile: Run the network on squares of this many LR pixels, to save memory. By default it gets
            the whole image.
        tile_overlap: LR pixels that the network also sees on each side of a tile; 16 by default.
        self_ensemble: Average the results for the eight flips and quarter turns.
        half: Compute in 16 bits, which is meant for a GPU.
        model_range: The networks' value of white, 1 or 255. By default a trial finds each one's.
        keys: In another tool's file, the names of the input and label arrays.
        value_range: In another tool's file, the value of white, or (black, white).
        progress: Called as ``progress(done, total)``, in images, which count once at each scale.
        **options: How images are read, with the keywords of ``prepare`` from ``white_level`` on,
            such as ``range``, ``bands`` and ``nodata``.

    Returns:
        A sequence with a row for each set, scale and method. Its methods ``to_text``,
        ``to_markdown``, ``to_latex`` and ``to_csv`` give the table, and take ``pivot`` and
        ``per_image``.

    Examples:
        >>> import srdata, torch
        >>> rows = srdata.evaluate(model=torch.nn.Upsample(scale_factor=3), scale=3, name="nearest")
        >>> [(row.method, round(row.psnr, 2)) for row in rows]
        [('bicubic', 30.78), ('nearest', 28.81)]
    """
    paths = as_sets(sample_images("eval") if sets is None else sets, "The test sets")
    stated = as_scales([] if scale is None else scale)
    rules = Protocol(protocol, color, shave, clips=bool(clips))
    run_options = RunOptions(pad_to, tile, tile_overlap, self_ensemble, half, model_range, frames)
    given = gather_given(model, weights, results_dir)
    lineup = choose_lineup(given, name, stated, device, arch, run_options)
    if save_dir is not None and not lineup.has_networks:
        raise OptionError("--save-dir keeps a network's outputs. Give --weights or --model.")

    if align and any(each.results_dir for each in given):
        raise OptionError(
            "--align crops LR, so it has no whole results to score. Build the pairs with `srdata "
            "prepare --eval --align`, export them, and run the other tool on those."
        )
    lr_dirs = [] if lr_dir is None else as_paths(lr_dir, "--lr-dir")
    require_keywords(options, ReadKeywords, "evaluate")
    stated_reading = ReadOptions.parse(options)
    vouched = stated_reading.range or stated_reading.each or stated_reading.white_level
    ranges = (recipe.units for recipe in lineup.recipes.values() if recipe.reading.range)
    reading = reading_for(lineup.recipes, options, color)
    request = SetRequest(
        scales=stated or lineup.scales or ((3,) if sets is None else ()),
        reading=replace(reading, clips=bool(reading.clips or clips or frames)),
        stated=stated_reading,
        color=color,
        chosen=Filter.of(include, exclude),
        lr_dirs=lr_dirs,
        align=bool(align),
        match_color=bool(match_color),
        keys=keys,
        value_range=value_range,
        scale_stated=bool(stated),
        trained_on=None if vouched else next(filter(None, ranges), None),
    )
    scorer = Scorer(paths, request, rules, own_metrics(metric))
    if lineup.has_networks or not given:
        scorer.require_inputs()
    methods = lineup.at(scorer.scales, scorer.band_counts)
    if stated_reading.white_level:
        methods = {s: list(map(_without_white_level, each)) for s, each in methods.items()}
    if save_dir is None:
        result = scorer.score(methods, progress, _keep)
    else:
        inputs = [path for path in (*paths, *lr_dirs) if isinstance(path, str)]
        saver = Saver(as_paths([save_dir], "--save-dir")[0], scorer.sets, methods, inputs)
        with saver.saving() as save:
            result = scorer.score(methods, progress, save)
    how = f" Networks ran with {', '.join(run_options.in_words())}." if run_options else ""
    notes = (
        lineup.notes
        + _about_borrowed_units(methods, stated_reading.ranged or bool(stated_reading.white_level))
        + result.notes
        + below_baseline(result.rows)
    )
    return replace(result, protocol=result.protocol + how, notes=notes)


def _without_white_level(method: Method) -> Method:
    """The user's white level says that these images are of another depth, not in other units."""
    if isinstance(method, Model) and method.units and method.units.bounded:
        return replace(method, units=None)
    return method


def _about_borrowed_units(methods: Mapping[float, Sequence[Method]], stated: bool) -> list[str]:
    networks = [e for each in methods.values() for e in each if isinstance(e, Model)]
    bare = list(dict.fromkeys(network.name for network in networks if network.units is None))
    if stated or not bare or not any(network.units for network in networks):
        return []
    return [
        f"No range is recorded for {few(bare)}, so black and white are as for the other networks. "
        "If it was trained on another scale, score it in a table of its own."
    ]
