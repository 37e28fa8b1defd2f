"""``srdata download``."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

import click

from srdata.base.messages import count, format_bytes, printable
from srdata.base.parallel import Progress
from srdata.cli import options
from srdata.cli.parsing import Command
from srdata.cli.printing import print_facts, print_json, progress_bar
from srdata.downloads.cache import home
from srdata.downloads.download import ImageSet, download


@click.command("download", cls=Command)
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--mirror", metavar="URL", help="Fetch URL/SET/FILE, not the public addresses.")
@options.as_json
def download_command(names: tuple[str, ...], mirror: str | None, as_json: bool) -> None:
    """Fetch published sets, such as T91 and Set5, or list them.

    A downloaded NAME works in place of a folder, as in `srdata evaluate Set5 --scale 3`. Sets are
    kept in your cache folder, or in SRDATA_HOME if that is set.
    """
    with _bar_in_kilobytes() as progress:
        sets = download(names or None, mirror=mirror, progress=progress)
    if as_json:
        print_json(sets)
        return
    for each in sets:
        done = "Downloaded " if each.fetched else "Already downloaded: "
        _print_set(each, done if names else "")
    if not names:
        click.echo(f"`srdata download NAME` puts a set in {printable(home())}.")


def _print_set(each: ImageSet, opening: str) -> None:
    size = f"{format_bytes(each.size)}, {count(each.images, 'image')} for {each.use}"
    print_facts(
        f"{opening}{each.name} ({size})",
        {"cite": _wrapped(each.citation), "terms": _wrapped(each.terms), "in": each.path},
    )


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, 70, break_long_words=False, break_on_hyphens=False)


@contextmanager
def _bar_in_kilobytes() -> Iterator[Progress | None]:
    with progress_bar("kB") as bar:
        if bar is None:
            yield None
        else:
            yield lambda done, total: bar(done // 1000, total // 1000)
