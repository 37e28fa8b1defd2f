import numpy as np
import pytest
from helpers import photo

from srdata import imresize
from srdata.pixels.alignment import (
    has_opposite_hues,
    has_red_and_blue_swapped,
    likeness,
    misalignment,
)


def scene(channels, dtype):
    mixtures = np.random.default_rng(0).dirichlet(np.ones(3), channels).T
    return (photo(96, 96) @ mixtures * (257 if dtype == np.uint16 else 1)).astype(dtype)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("channels", [1, 2, 4, 13, 200])
def test_pictures_of_any_bands_are_compared(channels, dtype):
    hr = scene(channels, dtype)
    lr = imresize(hr, 0.5)
    assert misalignment(hr, lr, 2).lines_up
    assert misalignment(hr, np.roll(lr, 1, axis=1), 2).right == pytest.approx(2, abs=0.05)
    assert likeness(lr, hr).smaller
    assert not likeness(lr[::-1], hr).same
    assert not has_opposite_hues(hr[..., ::-1], hr)
    assert not has_red_and_blue_swapped(hr[..., ::-1], hr[..., 0])


def test_dark_floats_of_three_bands_are_compared():
    hr = scene(3, np.float32) / 20
    assert not misalignment(hr, np.roll(imresize(hr, 0.5), 1, axis=1), 2).lines_up


def test_holes_draw_no_false_finding():
    hr = scene(4, np.float32)
    lr = imresize(hr, 0.5)
    hr[40, 40, 2] = np.nan
    assert misalignment(hr, lr, 2).lines_up
    assert not likeness(lr[::-1], hr).same
