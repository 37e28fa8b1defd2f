import os

import pytest
from helpers import cli, photo, put_image
from systems import ON_WINDOWS

from srdata.base.windows import fault_on_windows
from srdata.formats.write import safe_stems

# From Microsoft's "Naming Files, Paths, and Namespaces".
REFUSED = [
    *(f"a{mark}b" for mark in '<>:"|?*\x01'),
    *("CON", "nul.h5", "Aux.tar.gz", "prn .png", "COM1", "lpt9.x", "COM\xb9", "conin$", "CONOUT$"),
    *("dot.", "space "),
]


@pytest.mark.parametrize("name", REFUSED)
def test_a_name_that_windows_forbids_is_known_and_is_never_derived(name):
    assert fault_on_windows(name)
    (stem,) = safe_stems([name])
    assert not fault_on_windows(stem)
    assert not fault_on_windows(f"{stem}.png")


@pytest.mark.parametrize("name", ["console.h5", "null", "com10", "a.con", "..", ".a", "a b [1]'"])
def test_a_name_that_only_looks_forbidden_is_allowed(name):
    assert fault_on_windows(name) is None


def test_derived_names_differ_by_more_than_case():
    assert list(safe_stems(["a", "A", "a.", "a_2"])) == ["a", "A_2", "a_3", "a_2_2"]


@ON_WINDOWS
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("prepare --images-dir in -o nul", "keeps the name nul for a device"),
        ("prepare --images-dir in -o run_12:30.h5", "does not allow ':'"),
        ("prepare --images-dir in -o aux/a.h5", "keeps the name aux"),
        ("prepare --images-dir in -o a.h5.", "drops a dot"),
        ("export {} -o what? --to images", "does not allow '?'"),
        ("preview {} -o con.png", "keeps the name con"),
        ("train {} --output-dir runs/12:30", "does not allow ':'"),
        ("evaluate in --scale 2 --model torch.nn:Upsample --save-dir a|b", "does not allow '|'"),
    ],
)
def test_an_output_that_windows_forbids_is_refused(patch_file, line, cause):
    put_image("in/a.png", photo(60, 60))
    result = cli(*(word.format(patch_file) for word in line.split()))
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
    assert os.listdir() == ["in"]
