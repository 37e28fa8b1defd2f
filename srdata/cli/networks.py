"""What the commands that take ``--weights`` share."""

import click

from srdata.base.wording import printable

arch = click.option(
    "--arch",
    metavar="NAME",
    help="The network in --weights: srcnn, srcnn-915, fsrcnn, espcn or espcn-relu.  "
    "[default: what fits their shapes]",
)


def say_assumed(weights: str | None, arch: str | None, model: str | None = None) -> None:
    """Print what is assumed of ``weights`` but is too likely to be right for a warning."""
    if weights is None or arch is not None or model is not None:
        return
    from srdata.models.checkpoint import read_weights  # These import torch, which takes seconds.
    from srdata.models.recognition import recognise

    if note := recognise(read_weights(weights), None).note:
        click.echo(f"Note: {printable(note)}", err=True)
