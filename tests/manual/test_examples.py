"""What the manual says to type works, and prints what it shows."""

import re
from pathlib import Path

import numpy as np
import pytest
from arrays import put_arrays, textured
from pages import DOCS, PAGES, blocks, follow, put_the_folders_that_examples_name, run, text_of

import srdata

TUTORIAL = DOCS / "tutorial.md"
WITH_EXAMPLES = [page for page in PAGES if page != TUTORIAL and blocks(page)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::Warning:lightning")  # Its advice on workers and folders.
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page, no_gpu):
    put_the_folders_that_examples_name()
    for shown, printed in follow(page):
        assert set(shown) <= set(printed)


@pytest.mark.slow
def test_the_tutorial_goes_from_an_empty_folder_to_a_table_and_a_figure():
    (summary, printed_summary), (table, printed_table) = follow(TUTORIAL)
    assert summary == printed_summary[1 : len(summary) + 1]
    assert table[:2] == printed_table[1:3]
    shown, got = (float(row.split()[2]) for row in (table[2], printed_table[3]))
    assert got == pytest.approx(shown, abs=0.15)
    assert all(Path(name).stat().st_size for name in ("sheet.png", "figure.png", "large.png"))


def test_the_new_commands_for_the_classic_scripts_run_in_their_order():
    put_the_folders_that_examples_name()
    commands = re.findall(r"\| `(srdata [^`]*)` \|", text_of(DOCS / "migrating.md"))
    printed = [run(command) for command in commands]
    assert "out/best.pt" in commands[-1] and "bicubic" in printed[-1]
    shapes = [srdata.info(name).hr_shape for name in ("a.h5", "b.h5", "c.h5")]
    assert shapes == [(1, 33, 33), (1, 20, 20), (1, 51, 51)]


@pytest.mark.parametrize(
    "options",
    [
        {"with_aug": True, "label_border": 6},
        {"preset": "edsr", "patch_size": 5, "stride": 2, "aug_flip": True, "min_std": 20},
        {"preset": "vdsr", "scale": [2, 3], "dtype": "uint16", "aug_rotations": [270, 90]},
        {"preset": "espcn", "eval": True},
        {"preset": "espcn", "range": "auto", "color": "bands", "axes": "YXC", "min_std": 9},
        {"preset": "espcn", "range": "275:290", "bands": [2], "axes": "YXC", "eval": True},
    ],
)
def test_the_reader_in_the_format_page_reads_what_we_do(images, options):
    if "range" in options:
        scenes = [textured(150, 141, bands=5, number=number) for number in range(3)]
        scenes[0][70:75, 20] = scenes[2][3, 100] = np.nan
        images = put_arrays("scenes", *scenes)
    names = {}
    exec(blocks(DOCS / "format.md")[0][1], names)
    path = srdata.prepare(images, **options).path
    dataset = (srdata.H5EvalDataset if "eval" in options else srdata.H5PatchDataset)(path)
    for theirs, ours in zip(names["read_pairs"](path), dataset, strict=True):
        for a, b in zip(theirs, ours, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-6)
