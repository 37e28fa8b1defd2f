"""Write docs/commands.md, and the end of docs/python.md, from the code's own help.

Run it after changing an option or a public name.
"""

import dataclasses
import inspect
import pydoc
import re
from pathlib import Path

import click

import srdata
from srdata.cli import main
from srdata.cli.parsing import help_sections

DOCS = Path(__file__).parents[1] / "docs"
OPENING = """\
# Commands

This page lists every command and option, as `srdata COMMAND --help` does. An option that several
commands share is described at the first. `python -m srdata` is another way to type `srdata`.

A command prints its result to standard output, and its progress and warnings to standard error. It
exits with 0 on success, 1 for bad data or a failed check, 2 for a mistake in the command, 130 on
Ctrl-C and 143 on SIGTERM."""
NAMES = "## Every public name"
RESULTS = (
    "inspection.info.Info building.prepare.Prepared building.export.Exported "
    "downloads.download.ImageSet inspection.verify.Verified inspection.preview.Previewed "
    "loading.check.Checked inspection.audit.Audited store.reader.Location training.train.Trained "
    "training.runs.Epoch scoring.tables.Row scoring.compare.Compared inference.upscale.Upscaled"
)


def as_markdown(text: str) -> str:
    """Set flags, quoted patterns and placeholders as code, so that Markdown leaves them alone."""
    literal = r'`[^`]*`|--\w[\w-]*|"[^"]*"|\{\w+\}|FOLDER_\S+\.h5'
    text = re.sub(literal, lambda found: f"`{found[0].strip('`')}`", text)
    text = re.sub(r" +\[default: (.*)\]$", r" Default: \1.", text)
    return re.sub(r" +\[required\]$", " Required.", text)


def section(name: str, command: click.Command, described: set[tuple[str, str]]) -> list[str]:
    ctx, shared = click.Context(command, info_name=name, help_option_names=[]), []
    usage = " ".join(["srdata", name, *command.collect_usage_pieces(ctx)[1:]])
    blocks = [f"## {name}", f"`{usage}`: {as_markdown(inspect.cleandoc(command.help or ''))}"]
    for heading, records in help_sections(ctx).items():
        shared += [re.findall(r"--[\w-]+", each[0])[0] for each in records if each in described]
        lines = [
            f"- `{each[0]}` {as_markdown(each[1])}" for each in records if each not in described
        ]
        described.update(records)
        if lines:
            blocks += [f"{heading}:"] * (heading != "Options") + ["\n".join(lines)]
    return blocks + [f"Also {', '.join(f'`{flag}`' for flag in shared)}."] * bool(shared)


def commands() -> str:
    ctx, blocks, described = click.Context(main), [OPENING], set[tuple[str, str]]()
    for name in main.list_commands(ctx):
        blocks += section(name, main.get_command(ctx, name), described)
    return "\n\n".join(blocks) + "\n"


def entry(name: str, public: object) -> str:
    """Give the arguments that go by their place, and the first sentence of the docstring."""
    is_error = inspect.isclass(public) and issubclass(public, BaseException)
    parameters = [] if is_error else inspect.signature(public).parameters.values()
    words = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    call = "" if is_error else f"({', '.join(words + ['...'] * (len(parameters) > len(words)))})"
    first = " ".join(inspect.getdoc(public).split("\n\n")[0].split()).replace("``", "`")
    return f"- `{name}{call}`: {re.split(r'(?<=[.]) (?=[A-Z`])', first)[0]}"


def fields(result: type) -> str:
    names = [
        each.name for each in dataclasses.fields(result) if each.name in result.__annotations__
    ]
    more = [f"those of `{base.__name__}`" for base in result.__bases__ if base is not object]
    return f"- `{result.__name__}`: {', '.join([*more, *(f'`{name}`' for name in names)])}."


def python() -> str:
    public = {name: getattr(srdata, name) for name in srdata.__all__ if name != "models"}
    public |= {f"models.{name}": getattr(srdata.models, name) for name in srdata.models.__all__}
    lines = [entry(name, each) for name, each in public.items() if name.endswith(each.__name__)]
    results = [fields(pydoc.locate(f"srdata.{name}")) for name in RESULTS.split()]
    blocks = [
        (DOCS / "python.md").read_text(encoding="utf-8").partition(NAMES)[0] + NAMES,
        "`help(srdata.prepare)` and the like give every argument, and an example.",
        "\n".join(lines),
        "The functions return objects with these fields. `evaluate` returns a sequence of `Row`.",
        "\n".join(results),
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    for page, text in {"commands.md": commands(), "python.md": python()}.items():
        (DOCS / page).write_text(text, encoding="utf-8", newline="\n")
