"""Every public name says what it takes, and shows an example that works."""

import doctest
import inspect
import re

import pytest

import srdata
from srdata.recipes.presets import RecipeOptions

#: For torch, Lightning and Accelerate to call.
HOOKS = {"forward", "collate_fn"}
KEYWORDS = {"prepare": RecipeOptions}


def methods_of(public):
    for name, member in inspect.getmembers(public, inspect.isroutine):
        ours = (getattr(member, "__module__", None) or "").startswith("srdata")
        if ours and name not in HOOKS and (name == "__call__" or not name.startswith("_")):
            yield member


def public_objects():
    named = [getattr(home, name) for home in (srdata, srdata.models) for name in home.__all__]
    methods = [method for each in named if inspect.isclass(each) for method in methods_of(each)]
    return {getattr(each, "__qualname__", each.__name__): each for each in named + methods}


PUBLIC = public_objects()
TAKE_ARGUMENTS = [name for name in PUBLIC if not name.startswith(("SRData", "srdata."))]


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_its_example_gives_what_it_shows(name):
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize("name", TAKE_ARGUMENTS)
def test_it_describes_each_argument_and_no_other(name):
    parameters = inspect.signature(PUBLIC[name]).parameters
    taken = {each for each in parameters if each != "self" and not each.startswith("_")}
    if name in KEYWORDS:
        taken = taken - {"options"} | set(KEYWORDS[name].__annotations__)
    sections = re.findall(r"Args:\n((?: .*\n?)+)", inspect.getdoc(PUBLIC[name]))
    assert set(re.findall(r"^    \**(\w+): ", "".join(sections), re.MULTILINE)) == taken
