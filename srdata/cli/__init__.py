"""The ``srdata`` command: parsing and printing only.

Each subcommand is in the module that is named after the package which does its work.
"""

import atexit
import gc
import importlib
import io
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from srdata import __version__
from srdata.base.messages import printable
from srdata.cli.windows_shell import expand_like_a_shell
from srdata.errors import OptionError, SRDataError, SRDataWarning

#: Each command, in the order of the help: the module that defines it as NAME_command, and what the
#: list of commands says of it. With that here, the list needs no module.
_COMMANDS = {
    "download": ("downloads", "Fetch published sets, such as T91 and Set5, or list them."),
    "prepare": ("building", "Turn images into an HDF5 file of training pairs."),
    "info": ("inspection", "Describe a file of pairs, ours or another tool's."),
    "verify": ("inspection", "Check a file's checksums, index, shapes and values."),
    "preview": ("inspection", "Draw a labelled contact sheet of a file's pairs."),
    "export": ("building", "Write a file's pairs in a form that another tool reads."),
    "merge": ("building", "Join the shards of a build, or whole files of one recipe."),
    "audit": ("inspection", "Find bad images, duplicates and copies of test images."),
    "train": ("training", "Train a network on a file of pairs."),
    "plot": ("training", "Draw the learning curves of runs together."),
    "evaluate": ("scoring", "Print PSNR and SSIM as the papers compute them, beside bicubic."),
    "compare": ("scoring", "Draw the papers' figure of enlarged crops."),
    "upscale": ("inference", "Enlarge images with a trained network."),
}


class _Terminated(KeyboardInterrupt):
    """Raised on SIGTERM, which a scheduler sends before it kills, to clean up as Ctrl-C does."""


class _Commands(click.Group):
    """Imports only the command that runs, and turns what a user can cause into a message."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        with _no_collections():
            module = importlib.import_module(f"srdata.cli.{_COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, about) for name, (_, about) in _COMMANDS.items()])

    def main(self, *args: Any, **kwargs: Any) -> Any:
        # On Windows click would expand every wildcard, even that in the pattern of --include.
        return super().main(*args, **{**kwargs, "windows_expand_args": False})

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        if sys.platform == "win32" and command:
            words = expand_like_a_shell(words, command)
        return name, command, words

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # File names need not be valid Unicode.
                stream.reconfigure(errors="backslashreplace")
        try:
            with _sigterm_as_interrupt(), _plain_warnings():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (SRDataError, OSError, MemoryError, KeyboardInterrupt) as error:
            if isinstance(error, KeyboardInterrupt):
                message = "Interrupted."
                status = 143 if isinstance(error, _Terminated) else 130
            elif isinstance(error, MemoryError):
                message = f"Error: out of memory. {self._ways_to_save_memory(ctx)}"
                status = 1
            else:
                message = f"Error: {error}"
                status = 2 if isinstance(error, OptionError) else 1
            for text in (message, *getattr(error, "__notes__", ())):
                click.echo(_indented(text), err=True)
            ctx.exit(status)

    def _ways_to_save_memory(self, ctx: click.Context) -> str:
        command = self.get_command(ctx, ctx.invoked_subcommand or "")
        flags = {flag for option in command.params for flag in option.opts} if command else set()
        ways = [f"lower {flag}" for flag in ("--jobs", "--tile", "--batch-size") if flag in flags]
        return f"Close other programs, or {' or '.join(ways) or 'use smaller images'}."


def _indented(message: str) -> str:
    """Indent all lines but the first, so that a newline in a file name cannot fake a message."""
    return "\n  ".join(printable(line.removeprefix("  ")) for line in message.split("\n"))


@contextmanager
def _no_collections() -> Iterator[None]:
    """Searching modules for garbage, as they load and at exit, is a sixth of a small build."""
    usual = gc.get_threshold()
    gc.set_threshold(0)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    def terminate(number: int, frame: object) -> None:
        raise _Terminated

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Print each different warning once, without Python's file name and line number."""
    shown = set()

    def show(message: Warning | str, *where: object, **more: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            click.echo(f"Warning: {message}", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always", SRDataWarning)
        # Pillow's warnings do not name the file. Our own error about it does.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        warnings.showwarning = show
        yield


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="srdata")
def main() -> None:
    """Build, check and use training data for super-resolution networks.

    To try it on the bundled photographs, run `srdata prepare --scale 3`.
    """
