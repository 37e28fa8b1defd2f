"""``srdata prepare``, ``export`` and ``merge``."""

from typing import Any

import click

from srdata.base.messages import count, format_bytes, printable
from srdata.building.export import TARGETS, export
from srdata.building.merge import merge
from srdata.building.output import LAYOUTS
from srdata.building.prepare import prepare
from srdata.cli import options
from srdata.cli.parsing import SCALE, Command
from srdata.cli.printing import file_facts, print_facts, print_json, print_loading, progress_bar
from srdata.formats.options import COLORS
from srdata.pixels.levels import WHITE
from srdata.recipes.presets import PRESETS

_FIRST = ("images_dir", "scale", "preset", "with_aug", "eval", "output_path")
_HEADINGS = {
    "patch_size": "Patches",
    "aug_factors": "Augmentation",
    "degrade": "Degradation, drawn for each sample as it is read",
    "blur": "Degradation, drawn once for each source (a value or LOW:HIGH)",
    "lr_dir": "Choosing sources",
    "white_level": "Scientific images",
    "layout": "The file",
    "jobs": "Running",
}


@click.command("prepare", cls=Command, first=_FIRST, headings=_HEADINGS, path_option="--images-dir")
@click.option(
    "--images-dir",
    multiple=True,
    metavar="PATH",
    help="A folder, zip, tar, LMDB set, image or list of paths. May repeat.  "
    "[default: bundled samples]",
)
@click.option(
    "--scale",
    type=SCALE,
    multiple=True,
    help="How many times to enlarge, as in 2, 1.5 or 2 3 4. 1 keeps the size, as for denoising.  "
    "[default: 3, or an options file's]",
)
@click.option(
    "--preset",
    type=click.Choice(PRESETS),
    default="srcnn",
    show_default=True,
    help="The paper whose patches to cut.",
)
@click.option(
    "--with-aug", is_flag=True, help="Add smaller and turned copies: five sizes, four ways up."
)
@click.option("--eval", is_flag=True, help="Keep whole images, for testing.")
@click.option(
    "--output-path",
    "-o",
    metavar="FILE",
    help="The file to write.  [default: FOLDER_PRESET_xSCALE[_aug][_eval].h5]",
)
@click.option(
    "--patch-size", type=int, help="A patch's side, in input pixels.  [default: the preset's]"
)
@click.option(
    "--stride",
    type=int,
    help="From one patch to the next, in input pixels.  [default: the preset's]",
)
@click.option(
    "--color",
    type=click.Choice(COLORS),
    help="Brightness, colour, or every band as it is.  [default: y; rgb from edsr on]",
)
@click.option("--frames", type=int, help="Take videos and numbered frames as clips of so many.")
@click.option("--label-border", type=int, help="HR pixels to cut from each side of a label.")
@click.option("--min-std", type=float, help="Drop pairs flatter than this, in 8-bit levels.")
@click.option(
    "--aug-factors",
    type=float,
    multiple=True,
    metavar="LIST",
    help="Other sizes than --with-aug's, as in 1,0.7,0.5.",
)
@click.option(
    "--aug-rotations", type=int, multiple=True, metavar="LIST", help="Other turns, as in 0,180."
)
@click.option("--aug-flip", is_flag=True, help="Add the mirror image of each pair.")
@options.degrade
@click.option("--blur", metavar="SIGMA", help="Gaussian blur before shrinking, in HR pixels.")
@click.option("--noise", metavar="SIGMA", help="Gaussian noise on LR, in 8-bit levels.")
@click.option("--jpeg", metavar="QUALITY", help="JPEG compression of LR, from 1 to 100.")
@click.option(
    "--clip-noise",
    is_flag=True,
    help="At scale 1, clip Gaussian noise and use Y. The papers do not, and use grey.",
)
@click.option("--seed", type=int, help="Decides the draws.  [default: 0]")
@click.option(
    "--lr-dir", multiple=True, metavar="PATH", help="LR images that you have, matched by name."
)
@options.registering
@options.include
@options.exclude
@click.option("--skip-bad", is_flag=True, help="Go on without unusable files, and record them.")
@options.reading
@click.option(
    "--layout",
    type=click.Choice(LAYOUTS),
    help="classic stores every patch, for a plain h5py reader.  [default: compact]",
)
@click.option(
    "--dtype",
    type=click.Choice(list(WHITE)),
    help="How pixels are stored.  [default: uint8; uint16 for deep sources; float32 for --eval]",
)
@click.option(
    "--compat", is_flag=True, help="Reproduce the classic scripts bit for bit, faults included."
)
@options.force
@options.jobs
@click.option("--dry-run", is_flag=True, help="Report pairs and size from headers; write nothing.")
@click.option("--resume", is_flag=True, help="Go on from an interrupted build.")
@click.option("--shard", metavar="I/N", help="Build only part I of N, counting from 0.")
@click.option("--scheduler", metavar="ADDRESS", help="Build on this Dask cluster.")
@options.as_json
def prepare_command(as_json: bool, **flags: Any) -> None:
    """Turn images into an HDF5 file of training pairs.

    Each pair is a high-resolution (HR) patch and its low-resolution (LR) copy. To start, run
    `srdata prepare --images-dir photos --scale 3`.
    """
    given = {name: value for name, value in flags.items() if value != ()}
    if "images_dir" not in given and "lr_dir" not in given:
        click.echo("No --images-dir given, so using the bundled sample images.", err=True)
    with progress_bar("") as progress:
        result = prepare(**given, progress=progress)
    if as_json:
        print_json(result)
        return
    facts = file_facts(result)
    facts["passed over"] = result.passed_over and count(result.passed_over, "hidden or other file")
    facts["resumed"] = result.resumed and f"{count(result.resumed, 'image')} already done"
    facts["would replace" if result.dry_run else "replaced"] = result.replaced
    if result.dry_run:
        facts["size"] = f"about {facts['size']}"
        if given["min_std"] or given["align"] or result.clips:
            facts["pairs"] = f"at most {facts['pairs']}"
        print_facts(f"Would write {result.path}", facts)
    else:
        images = (result.sources or 0) + len(result.skipped)
        nothing_was_left = images > 0 and result.resumed == images
        print_facts(f"{'Already built:' if nothing_was_left else 'Wrote'} {result.path}", facts)
        print_loading(result)


@click.command("export")
@click.argument("h5_file", metavar="FILE")
@click.option(
    "--output-path", "-o", metavar="PATH", required=True, help="A file, or for images a folder."
)
@click.option(
    "--to",
    type=click.Choice(TARGETS),
    default="classic",
    show_default=True,
    help="lr/hr arrays from 0 to 255; data/label arrays from 0 to 1; or HR and LR folders of PNGs.",
)
@click.option("--seed", type=int, help="Decides the draws of a live chain.  [default: the file's]")
@options.force
@options.keys
@options.value_range
@options.as_json
def export_command(as_json: bool, **flags: Any) -> None:
    """Write a file's pairs in a form that another tool reads."""
    with progress_bar("pair") as progress:
        result = export(**flags, progress=progress)
    if as_json:
        print_json(result)
    else:
        what = count(result.pairs, "PNG pair" if result.to == "images" else "pair")
        click.echo(
            f"Wrote {printable(result.path)} ({result.to}): {what}, {format_bytes(result.size)}."
        )
        if result.replaced:
            click.echo(f"It replaced {printable(result.replaced)}.")


@click.command("merge")
@click.argument("shards", metavar="FILE...", nargs=-1, required=True)
@click.option("--output-path", "-o", metavar="FILE", required=True, help="The joined file.")
@options.force
@options.as_json
def merge_command(as_json: bool, **flags: Any) -> None:
    """Join the shards of a build, or whole files of one recipe."""
    with progress_bar("image") as progress:
        result = merge(**flags, progress=progress)
    if as_json:
        print_json(result)
    else:
        print_facts(f"Wrote {result.path}", file_facts(result))
        print_loading(result)
