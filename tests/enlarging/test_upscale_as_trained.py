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
