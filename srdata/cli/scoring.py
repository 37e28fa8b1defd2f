"""``srdata evaluate`` and ``compare``, and the options by which they take methods to score."""

from dataclasses import asdict
from typing import Any

import click

from srdata.base.messages import printable
from srdata.cli import options
from srdata.cli.parsing import SCALE, Command, options_and_words
from srdata.cli.printing import print_json, print_note, print_table, progress_bar
from srdata.formats.options import COLORS
from srdata.pixels.metrics import PROTOCOLS
from srdata.scoring.compare import compare
from srdata.scoring.evaluate import evaluate
from srdata.scoring.methods import Given
from srdata.scoring.tables import FORMATS, Evaluation, require_one_layout

_HEADINGS = {
    "weights": "Methods (each may repeat)",
    "protocol": "Scoring",
    "device": "Running",
    "white_level": "Reading (by default, as a checkpoint's training images were read)",
}

_KINDS = ("model", "weights", "results_dir")
_method_options = options.group(
    click.option(
        "--weights",
        multiple=True,
        metavar="FILE",
        help="A checkpoint. For one at each scale, write {scale} in its path.",
    ),
    click.option(
        "--model",
        multiple=True,
        metavar="MODULE:FACTORY",
        help="Your own network. The --weights after it are loaded into it.",
    ),
    click.option(
        "--results-dir",
        multiple=True,
        metavar="DIR",
        help="Images that another tool wrote, by name.",
    ),
    click.option("--name", multiple=True, help="A label for each method, in the order given."),
    click.option(
        "--protocol",
        type=click.Choice(list(PROTOCOLS)),
        help="Whose papers to score as.  [default: basicsr for RGB or a fraction, else srcnn]",
    ),
    click.option(
        "--color",
        type=click.Choice(COLORS),
        help="What is scored.  [default: y, or the bands of a network or file]",
    ),
    click.option(
        "--shave",
        type=int,
        help="Pixels left out on each side.  [default: the scale; 0 at scale 1]",
    ),
    click.option(
        "--metric",
        multiple=True,
        metavar="MODULE:FUNCTION",
        help="Another score, from a function of (output, truth). May repeat.",
    ),
    click.option(
        "--lr-dir",
        multiple=True,
        metavar="PATH",
        help="LR images to use as inputs; once for each set.",
    ),
    options.registering,
    options.include,
    options.exclude,
    options.device,
    options.arch,
    options.running,
    options.reading,
    options.keys,
    options.value_range,
)


class MethodsCommand(Command):
    """Joins ``--model``, ``--weights`` and ``--results-dir`` into one parameter, ``model``.

    It lists the methods in the order in which they were typed, which click does not record.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed = [
            (option.name, value)
            for option, _, value in options_and_words(args, self)
            if option and option.name in _KINDS
        ]
        rest = super().parse_args(ctx, args)
        for kind in _KINDS:
            ctx.params.pop(kind, None)
        ctx.params["model"] = _methods(typed, len(ctx.params.get("name") or ()))
        ctx.params.update({name: None for name, value in ctx.params.items() if value == ()})
        return rest


def _methods(typed: list[tuple[Any, str]], names: int) -> list[Given]:
    """Turn (kind, value) options into methods. Weights are loaded into the model before them.

    A lone model and lone weights go together in either order, unless there are enough ``names``
    to give each its own.
    """
    kinds = [kind for kind, _ in typed]
    if kinds.count("model") == kinds.count("weights") == 1 and names != len(typed):
        pair = [typed[kinds.index("model")], typed[kinds.index("weights")]]
        first = min(map(typed.index, pair))
        after = [each for each in typed[first:] if each not in pair]
        typed = [*typed[:first], *pair, *after]
    methods: list[Given] = []
    model = None
    for kind, value in typed:
        if kind == "model":
            model = value
            methods.append(Given(model))
        elif kind == "weights":
            if model and methods[-1] == Given(model):  # The model is not also scored without them.
                methods.pop()
            methods.append(Given(model, weights=value))
        else:
            model = None
            methods.append(Given(results_dir=value))
    return methods


def _print_notes(result: Evaluation) -> None:
    for note in result.notes:
        print_note(note)


@click.command(
    "evaluate",
    cls=MethodsCommand,
    first=("scale", "weights", "per_image"),
    headings={**_HEADINGS, "style": "Output"},
)
@click.argument("sets", metavar="[SET]...", nargs=-1)
@click.option(
    "--scale",
    type=SCALE,
    multiple=True,
    help="One or more, as in 1.5 2 3. A folder needs it, unless the weights give it.",
)
@_method_options
@click.option(
    "--format",
    "style",
    type=click.Choice(FORMATS),
    default="text",
    show_default=True,
    help="How to print the table.",
)
@click.option("--pivot", is_flag=True, help="The papers' layout, with the best two marked.")
@click.option("--clips", is_flag=True, help="Score videos and numbered frames, clip by clip.")
@click.option("--per-image", is_flag=True, help="Add each image's scores, or each clip's.")
@click.option("--save-dir", metavar="DIR", help="Keep the networks' outputs here.")
@options.as_json
def evaluate_command(
    sets: tuple[str, ...] | None,
    style: str,
    pivot: bool,
    per_image: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Print PSNR and SSIM as the papers compute them, beside bicubic.

    A SET is a folder of images, a downloaded set's name, or a file from `prepare --eval`. With
    none, the bundled samples are used. At scale 1, as for denoising, the baseline is the input.
    """
    require_one_layout(per_image, pivot)
    if not sets:
        click.echo("No SET given, so using the bundled sample images.", err=True)
    with progress_bar("image") as progress:
        result = evaluate(sets, **flags, progress=progress)
    _print_notes(result)
    if as_json:
        print_json(_json_rows(result, per_image))
    else:
        print_table(getattr(result, f"to_{style}")(per_image=per_image, pivot=pivot), style)


def _json_rows(result: Evaluation, per_image: bool) -> list[dict[str, Any]]:
    """Return the rows for JSON, which has ``metrics`` only if there are some."""

    def without_unused(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {k: v for k, v in fields if v != {} and (per_image or k != "per_image")}

    return [
        {
            **asdict(row, dict_factory=without_unused),
            "images": row.images,
            "protocol": result.protocol,
        }
        for row in result
    ]


@click.command(
    "compare",
    cls=MethodsCommand,
    headings=_HEADINGS,
)
@click.argument("image", metavar="IMAGE")
@click.option("--scale", type=SCALE, help="Needed unless the weights give it.")
@click.option(
    "--output-path",
    "-o",
    metavar="FILE",
    default="figure.png",
    show_default=True,
    help="A PNG or a PDF.",
)
@click.option(
    "--box",
    metavar="X,Y,WIDTH,HEIGHT",
    help="What to enlarge, in HR pixels.  [default: where the methods differ most]",
)
@click.option("--force", is_flag=True, help="Replace a file that is not an earlier figure.")
@options.as_json
@_method_options
def compare_command(as_json: bool, **flags: Any) -> None:
    """Draw the papers' figure: crops of HR, bicubic and each method, with their scores."""
    result = compare(**flags)
    _print_notes(result.scores)
    if as_json:
        print_json(
            {"path": result.path, "box": result.box, "rows": _json_rows(result.scores, False)}
        )
    else:
        box = ",".join(map(str, result.box))
        click.echo(f"Wrote {printable(result.path)}, with --box {box}.")
        click.echo(printable(result.scores.protocol))
