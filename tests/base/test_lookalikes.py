import re
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from helpers import cli

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 99999\n"
KINDS = {
    "set.zip": "Git LFS pointer.*git lfs pull",
    "pair.mat": r"MATLAB \.mat file.*numpy.save",
    "pair.npz": r"NumPy \.npz archive.*numpy.save",
}


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    Path("set.zip").write_text(POINTER)
    image = np.zeros((40, 40), np.uint8)
    scipy.io.savemat("pair.mat", {"hr": image})
    np.savez("pair.npz", hr=image)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize(
    "line", ["prepare --images-dir {}", "evaluate {} --scale 2", "info {}", "train {}"]
)
def test_a_file_that_is_something_else_is_named_with_the_way_out(name, line):
    result = cli(*line.format(name).split())
    assert result.exit_code == 1
    assert re.search(f"{name} is a {KINDS[name]}", result.stderr)


@pytest.mark.parametrize("command", ["info", "train"])
def test_an_array_given_as_pairs_is_sent_to_prepare(command):
    np.save("image.npy", np.zeros((40, 40), np.uint8))
    assert re.search(r"image.npy is a NumPy .npy array.*prepare", cli(command, "image.npy").stderr)


def test_a_folder_of_archives_says_what_it_holds():
    assert "No images found" in (printed := cli("prepare", "--images-dir", ".").stderr)
    assert "pair.mat is a MATLAB .mat file" in printed
