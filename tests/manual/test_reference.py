"""The reference leaves nothing out, and what it says of the commands is true."""

import inspect
import re
import runpy
import subprocess
import sys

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


def test_the_reference_is_up_to_date():
    """If this fails, run scripts/write_reference.py."""
    script = runpy.run_path(str(ROOT / "scripts/write_reference.py"))
    assert (script["commands"](), script["python"]()) == (
        text_of(DOCS / "commands.md"),
        PYTHON_PAGE,
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_in_the_reference_and_has_help(name):
    section = text_of(DOCS / "commands.md").split(f"\n## {name}\n")[1].split("\n## ")[0]
    assert all(option.help and option.opts[0] in section for option in options_of(name))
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
    assert all(
        re.search(rf"[`.]{name}\b", PYTHON_PAGE) for name in srdata.__all__ + srdata.models.__all__
    )


@pytest.mark.parametrize(
    "name, first", [("prepare", "--images-dir"), ("train", "--eval-file"), ("evaluate", "--scale")]
)
def test_a_beginner_s_options_come_first_in_the_help(name, first):
    heading, group = re.findall(
        r"^(\w.*):\n((?: .*\n)+)", cli(name, "--help").stdout, re.MULTILINE
    )[0]
    flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", group, re.MULTILINE)
    assert (heading, flags[0]) == ("Start here", first) and len(flags) <= 6


def test_the_list_of_commands_imports_none_of_them():
    code = "import sys, srdata.cli as c; c.main(['-h'], standalone_mode=False); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(COMMANDS) <= set(printed) and "numpy" not in printed
