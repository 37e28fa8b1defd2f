"""The options with which ``evaluate`` and ``compare`` take methods, and score them."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from srdata.cli import networks, options
from srdata.formats.options import COLORS
from srdata.scoring.methods import Given
from srdata.scoring.protocols import PROTOCOLS
from srdata.scoring.tables import Evaluation

F = TypeVar("F", bound=Callable[..., Any])

HEADINGS = {
    "weights": "Methods (each may repeat)",
    "protocol": "Scoring",
    "device": "Running",
    "white_level": "Reading (by default, as a checkpoint's training images were read)",
}

_KINDS = ("model", "weights", "results_dir")
_OPTIONS: list[Callable[[Any], Any]] = [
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
        type=click.Choice(PROTOCOLS),
        help="basicsr scores as papers since EDSR do.  [default: srcnn]",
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
    options.include,
    options.exclude,
    options.device,
    networks.arch,
    networks.running,
    options.reading,
    options.keys,
    options.value_range,
]


def method_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


class Command(options.Command):
    """Hands the methods on as ``model``, in the order in which they were typed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        typed = list(args)
        rest = super().parse_args(ctx, args)
        # click keeps each option's values in order, but only its parser knows the order among them.
        order = [option.name for option in self.make_parser(ctx).parse_args(typed)[2]]
        values = {kind: iter(ctx.params.pop(kind, None) or ()) for kind in _KINDS}
        given = [(kind, next(values[kind])) for kind in order if kind in _KINDS]
        ctx.params["model"] = _methods(given, len(ctx.params.get("name") or ()))
        ctx.params.update({name: None for name, value in ctx.params.items() if value == ()})
        return rest


def _methods(typed: list[tuple[Any, str]], names: int) -> list[Given]:
    """Weights go into the model before them.

    A lone model and lone weights go together in either order, unless each has a name of its own.
    """
    kinds = [kind for kind, _ in typed]
    if kinds.count("model") == kinds.count("weights") == 1 and names != len(typed):
        pair = [typed[kinds.index(kind)] for kind in ("model", "weights")]
        first = min(map(typed.index, pair))
        typed = [*typed[:first], *pair, *(each for each in typed[first:] if each not in pair)]
    methods: list[Given] = []
    model = None
    for kind, value in typed:
        model = value if kind == "model" else model if kind == "weights" else None
        if kind == "weights" and model and methods[-1] == Given(model):
            methods.pop()
        methods.append(Given(**{"model": model, kind: value}))
    return methods


def say_notes(result: Evaluation) -> None:
    for note in result.notes:
        networks.say_note(note)
