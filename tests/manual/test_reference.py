"""The reference leaves nothing out, and what it says of the commands is true."""

import inspect
import re

import click
import pytest
from helpers import ROOT, cli
from pages import DOCS, PAGES, text_of

import srdata
from srdata.cli import main
from srdata.formats.options import ReadKeywords
from srdata.recipes.presets import RecipeOptions

COMMANDS = {name: main.get_command(None, name) for name in main.list_commands(None)}
PYTHON_PAGE = text_of(DOCS / "python.md")


def options_of(name):
    return [each for each in COMMANDS[name].params if isinstance(each, click.Option)]


def keywords_of(name):
    passed_on = {
        "prepare": RecipeOptions.__annotations__,
        **dict.fromkeys(("audit", "evaluate", "upscale"), ReadKeywords.__annotations__),
        "compare": [*inspect.signature(srdata.evaluate).parameters, *ReadKeywords.__annotations__],
    }
    return {*inspect.signature(getattr(srdata, name)).parameters, *passed_on.get(name, ())}


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", text_of(path).lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w ]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_links_every_page():
    linked = re.findall(r"\]\(docs/(\w+\.md)", text_of(ROOT / "README.md"))
    assert set(linked) == {page.name for page in DOCS.glob("*.md")}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_in_the_reference_with_its_help(name):
    """If this fails, run scripts/write_command_reference.py."""
    section = text_of(DOCS / "commands.md").split(f"\n## {name}\n")[1].split("\n## ")[0]
    rows = dict(re.findall(r"^\| `(?:-\w, )?(--[\w-]+).*?` \| (.*) \|$", section, re.MULTILINE))
    assert set(rows) == {option.opts[0] for option in options_of(name)}
    for option in options_of(name):
        meaning = option.help.replace("`", "").split("  [default")[0]
        assert meaning and rows[option.opts[0]].replace("`", "").startswith(meaning)
    assert cli(name, "--help").exit_code == 0


def test_every_option_is_a_keyword_except_those_that_are_listed():
    without = {
        (name, option.opts[0])
        for name in COMMANDS
        for option in options_of(name)
        if option.opts[0][2:].replace("-", "_") not in keywords_of(name)
    }
    listed = set(re.findall(r"^\| `(\w+)` \| `(--[\w-]+)` \|", PYTHON_PAGE, re.MULTILINE))
    assert without == listed | {(name, "--json") for name in COMMANDS}


def test_the_functions_that_are_said_to_take_progress_do():
    sentence = PYTHON_PAGE.split("## Following a long job")[1].split("`progress`")[0]
    takers = {name for name in COMMANDS if "progress" in keywords_of(name)}
    assert set(re.findall(r"`(\w+)`", sentence)) == takers


def test_every_public_name_is_in_the_reference():
    names = {f"{home.__name__}.{n}" for home in (srdata, srdata.models) for n in home.__all__}
    described = set(re.findall(r"^::: (.*)", PYTHON_PAGE, re.MULTILINE))
    assert names - described == {"srdata.TrainDataset", "srdata.EvalDataset", "srdata.models"}


def test_a_beginner_s_options_come_first_in_the_help_of_prepare():
    first_group = cli("prepare", "--help").stdout.split("Start here:\n")[1].split("\n\n")[0]
    flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", first_group, re.MULTILINE)
    assert flags == ["--images-dir", "--scale", "--preset", "--with-aug", "--eval", "--output-path"]
    assert flags == [option.opts[0] for option in options_of("prepare")[:6]]


def test_the_list_of_commands_cuts_no_sentence_short():
    assert "..." not in cli("--help").stdout.split("Commands:")[1]
