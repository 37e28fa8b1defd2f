"""What every record in the table of steps must keep to. A new step needs no entry here.

A codec shares its bits over the whole picture, and has one runner, so it has tests of its own.
"""

import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, decibels, photo

from srdata import Degradation
from srdata.degradations import opencv
from srdata.degradations.chain import draw_from
from srdata.degradations.steps import STEPS, make_program, with_ending
from srdata.degradations.torch import degrade_images
from srdata.degradations.window import full_reach

HR = photo(160, 176).transpose(2, 0, 1).astype(np.float32)


@pytest.fixture(params=[name for name, kind in STEPS.items() if kind.torch])
def steps(request):
    """One step, with each option that it needs a tenth of the way along its range."""
    options = {
        key: option.draw((option.low, option.high), 0.1)
        for key, option in STEPS[request.param].options.items()
        if option.default is None
    }
    return with_ending(draw_from(Degradation([{request.param: options}]), 0), upsampled=False)


def program(steps):
    return make_program(steps, HR.shape[1:], 1, shift_blocks=False, clips=True)


def test_both_runners_give_one_result(steps):
    expected, _ = opencv.run(HR.copy(), program(steps))
    batch = torch.from_numpy(HR[None] / 255)
    made = degrade_images(batch, [program(steps)], batch.shape)[0].numpy() * 255
    reseeded, _ = opencv.run(HR.copy(), program([step._replace(seed=1) for step in steps]))
    if np.array_equal(expected, reseeded):
        assert decibels(made / 255, expected / 255) > 45
    else:  # The runners draw different noise, of one strength.
        assert (made - HR).std() == pytest.approx((expected - HR).std(), rel=0.03)


def test_no_pixel_has_an_effect_beyond_the_reach(steps):
    changed = HR.copy()
    changed[:, :, :40] = 255 - changed[:, :, :40]
    first, second = (opencv.run(hr, program(steps))[0] for hr in (HR.copy(), changed))
    beyond = 40 + full_reach(steps, 1)
    assert beyond < HR.shape[2]
    np.testing.assert_allclose(first[..., beyond:], second[..., beyond:], atol=1e-3)


def test_reading_and_drawing_a_chain_imports_neither_runners_library():
    code = (
        "import srdata, sys; srdata.Degradation.load('realesrgan').draws()\n"
        "print({'cv2', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"set()"
