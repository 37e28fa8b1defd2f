"""New images are read as a checkpoint's own were, unless that would misread them."""

import nibabel
import numpy as np
import pytest
import tifffile
from helpers import cli
from measured_networks import bands_of, brighter, brighter_checkpoint, field

import srdata
from srdata import SRDataError


def test_the_command_takes_a_list_of_bands():
    np.save("a.npy", bands_of(5, 0, 9))
    done = cli(*"upscale a.npy -o b.npy --model bicubic --scale 2 --axes CYX --bands 4,3,2".split())
    assert done.exit_code == 0 and np.load("b.npy").shape == (5, 40, 48)


@pytest.mark.parametrize(("color", "limits"), [("y", "0:3000"), ("rgb", "0:3000,0:2900,0:2800")])
def test_repeating_a_checkpoint_s_options_changes_nothing(color, limits):
    np.save("a.npy", bands_of(5, 500, 2000, (40, 48)))
    options = {"bands": [3, 2, 1], "range": limits}
    weights = brighter_checkpoint("a.npy", color=color, axes="CYX", **options)
    unprompted = srdata.evaluate("a.npy", weights=weights)
    for given in ({"range": limits}, {"bands": [3, 2, 1]}, options):
        assert srdata.evaluate("a.npy", weights=weights, **given).rows == unprompted.rows
