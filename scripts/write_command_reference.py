"""Write docs/commands.md from the commands' own help. Run it after changing an option."""

import inspect
import re
from pathlib import Path

import click

from srdata.cli import main
from srdata.cli.parsing import help_sections

PAGE = Path(__file__).parents[1] / "docs" / "commands.md"
OPENING = """\
# Commands

This page lists every command and every option. `srdata COMMAND --help`, or `-h`, prints the same
text in a terminal, and `srdata --version` prints the version. `python -m srdata` is another way to
type `srdata`.

A command prints its result to standard output, and its progress and warnings to standard error.
With `--json`, the result is JSON, for another program to read.

| Exit status | Meaning |
| --- | --- |
| 0 | Success |
| 1 | Bad data, or a check that failed |
| 2 | A mistake in the command |
| 130, 143 | Stopped by Ctrl-C, or by the signal SIGTERM |
"""


def as_markdown(text: str) -> str:
    """Set flags, quoted patterns and placeholders as code, so that Markdown leaves them alone."""
    literal = r'`[^`]*`|--\w[\w-]*|"[^"]*"|\{\w+\}|FOLDER_\S+\.h5'
    text = re.sub(literal, lambda found: f"`{found[0].strip('`')}`", text)
    text = re.sub(r" +\[default: (.*)\]$", r" Default: \1.", text)
    return re.sub(r" +\[required\]$", " Required.", text)


def section(name: str, command: click.Command) -> list[str]:
    ctx = click.Context(command, info_name=name, help_option_names=[])
    usage = " ".join(["srdata", name, *command.collect_usage_pieces(ctx)])
    about = as_markdown(inspect.cleandoc(command.help or ""))
    blocks = [f"## {name}", f"```text\n{usage}\n```", about]
    for heading, records in help_sections(ctx).items():
        rows = [f"| {heading} | Meaning |", "| --- | --- |"]
        for flags, meaning in records:
            choices = flags.replace("|", ", ")  # A bar would end the table's cell.
            rows.append(f"| `{choices}` | {as_markdown(meaning)} |")
        blocks.append("\n".join(rows))
    return blocks


def page() -> str:
    ctx, blocks = click.Context(main), [OPENING.rstrip()]
    for name in main.list_commands(ctx):
        blocks += section(name, main.get_command(ctx, name))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
