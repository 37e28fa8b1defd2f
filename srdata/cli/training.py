"""``srdata train`` and ``plot``."""

import os
from typing import TYPE_CHECKING, Any

import click

from srdata.base.messages import count, printable
from srdata.cli import options
from srdata.cli.parsing import SCALE, Command
from srdata.cli.printing import print_json, progress_bar
from srdata.inspection.figures import can_draw
from srdata.training.plot import X_AXES, plot

if TYPE_CHECKING:
    from srdata.training.runs import Epoch


_FIRST = ("eval_file", "holdout", "output_dir", "epochs", "minutes", "resume")
_HEADINGS = {"arch": "The network", "steps": "Training", "device": "Running"}


@click.command("train", cls=Command, first=_FIRST, headings=_HEADINGS)
@click.argument("h5_file", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--eval-file", metavar="PATH", help="An eval file or a folder, scored after each epoch."
)
@click.option(
    "--holdout",
    type=float,
    metavar="FRACTION",
    help="Score on this share of the file's images, as in 0.1, and train on the rest.",
)
@click.option(
    "--output-dir",
    "-o",
    metavar="DIR",
    help="For last.pt, best.pt, log.csv and curve.png.  [default: runs/FILE_ARCH]",
)
@click.option(
    "--arch",
    metavar="NAME",
    help="srcnn, srcnn-915, fsrcnn, espcn or espcn-relu.  [default: what fits the preset]",
)
@click.option("--model", metavar="FILE.py:NAME", help="Your own network, or module:factory.")
@click.option(
    "--weights", metavar="FILE", help="Start from these. Alone, of any network that spandrel knows."
)
@click.option("--epochs", type=int, help="Stop after this many in all.  [default: 10]")
@click.option("--steps", type=int, help="Stop after this many batches in all.")
@click.option("--minutes", type=float, help="Stop after training for this long.")
@click.option(
    "--eval-every", type=int, metavar="STEPS", help="Score and log this often, not each epoch."
)
@click.option("--batch-size", type=int, default=16, show_default=True, help="Pairs in a step.")
@click.option(
    "--learning-rate",
    type=float,
    help="For Adam.  [default: 0.001; less if the network is large or trained, or has many bands]",
)
@click.option(
    "--loss",
    default="mse",
    show_default=True,
    metavar="NAME",
    help="mse, l1, charbonnier, or your own as module:function.",
)
@click.option("--patch-size", type=int, help="In input pixels.  [default: the file's]")
@click.option("--frames", type=int, help="For a --model of clips.  [default: the file's]")
@click.option(
    "--random-crop/--no-random-crop",
    default=None,
    help="Cut each pair from a random place.  [default: from edsr on]",
)
@click.option(
    "--flips/--no-flips",
    default=None,
    help="Flip and turn pairs at random.  [default: for edsr and clips]",
)
@click.option("--amp", is_flag=True, help="Use mixed precision, which is quicker on a GPU.")
@click.option(
    "--model-range", type=int, metavar="1|255", help="The value of white for your network."
)
@click.option("--pad-to", type=int, help="For scoring, pad its input to a multiple of this.")
@click.option("--scale", type=SCALE, help="For a file of several scales, or one that shows none.")
@click.option(
    "--seed", type=int, default=0, show_default=True, help="Decides first weights and order."
)
@options.device
@click.option(
    "--resident/--no-resident",
    default=None,
    help="Keep the file's pixels on the GPU.  [default: if they take under a tenth of it]",
)
@click.option(
    "--cuda-graph", is_flag=True, help="Launch several steps at once, on one GPU. Experimental."
)
@click.option("--memory", metavar="SIZE", help="For a set too large to cache: a window, as in 4GB.")
@click.option("--resume", is_flag=True, help="Go on from last.pt in the output folder.")
@click.option("--force", is_flag=True, help="Replace an earlier run, or write-protected files.")
@options.keys
@options.value_range
@options.as_json
def train_command(as_json: bool, **flags: Any) -> None:
    """Train a network on a file of pairs.

    By default, it is the small one that fits the file.
    """
    from srdata.training.train import train

    def report(row: "Epoch") -> None:
        line = f"step {row.steps}  " if flags["steps"] or flags["eval_every"] else ""
        line += f"epoch {row.epoch:g}  {row.seconds:.0f} s  loss {row.loss:.6f}"
        if row.psnr is not None:
            line += f"  PSNR {row.psnr:.2f} dB ({row.baseline} {row.bicubic_psnr:.2f})"
            if row.rmse is not None:
                line += f"  RMSE {row.rmse:.4g} ({row.baseline} {row.bicubic_rmse:.4g})"
            line += f" on {count(row.images or 0, 'clip' if row.on_clips else 'image')}"
        click.echo(line, err=as_json)

    with progress_bar("step") as progress:
        result = train(**flags, progress=progress, on_epoch=report)
    if os.environ.get("RANK", "0") != "0":
        return
    if not can_draw():
        click.echo("Note: with the `plot` extra, a run also draws its learning curve.", err=True)
    if as_json:
        print_json(result)
    else:
        which = "step" if flags["eval_every"] else "epoch"
        best = f"; the best {which} is in {result.best}" if result.best else ""
        click.echo(f"The final {result.arch} is in {result.last}{best}.")


@click.command("plot")
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@click.option(
    "--output-path",
    "-o",
    metavar="FILE",
    default="curves.png",
    show_default=True,
    help="The picture, a .png or a .pdf.",
)
@click.option(
    "--name",
    "names",
    multiple=True,
    metavar="TEXT",
    help="A label for each run, in order.  [default: its folder's name]",
)
@click.option(
    "--x-axis",
    type=click.Choice(list(X_AXES)),
    default="steps",
    show_default=True,
    help="What the curves run along.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Replace a file that is not an earlier plot, or is write-protected.",
)
@options.as_json
def plot_command(as_json: bool, names: tuple[str, ...], **flags: Any) -> None:
    """Draw the learning curves of runs together."""
    result = plot(**flags, names=names or None)
    if as_json:
        print_json(result)
    else:
        click.echo(f"Wrote {printable(result.path)} with {count(len(result.curves), 'run')}.")
