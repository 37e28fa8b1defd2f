import os

import numpy as np
import pytest
import torch
from classic_networks import classic_weights
from helpers import photo

import srdata
from srdata import SRDataError, imresize, models
from srdata.models.networks import ARCHITECTURES, build, start_as_bicubic


@pytest.mark.parametrize("arch", ["srcnn", "srcnn-915", "espcn", "fsrcnn"])
@pytest.mark.parametrize("scale", [2, 4])
def test_classic_state_dicts_compute_what_their_scripts_do(arch, scale):
    state, forward = classic_weights(arch, scale)
    torch.save(state, "a.pth", _use_new_zipfile_serialization=False)
    batch = torch.rand(2, 1, 12, 15)
    torch.testing.assert_close(models.load("a.pth", scale=scale)(batch), forward(batch))


def test_weights_that_cannot_be_used_are_named():
    class Hook:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    for saved, scale, message in (
        (classic_weights("fsrcnn")[0], None, "--scale"),
        (classic_weights("espcn")[0], 2, "enlarges by 3, not by 2"),
        ({"head.weight": torch.ones(1)}, 2, "keys are head.weight"),
        ({"conv1.weight": torch.ones(8, 1, 3, 3)}, 2, "does not fit"),
        ([1, 2], 2, "no state dict"),
        (Hook(), 2, "does not unpickle code"),
    ):
        torch.save(saved, "a.pth")
        with pytest.raises(SRDataError, match=message):
            models.load("a.pth", scale=scale)
    assert not os.path.exists("ran")


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("channels", [1, 3])
def test_training_starts_close_to_bicubic(arch, channels):
    network = build(arch, 3, channels)
    start_as_bicubic(network)
    small = imresize(photo(90, 90)[..., :channels] / np.float32(255), 1 / 3).clip(0, 1)
    large = imresize(small, 3)
    given = torch.from_numpy(large if network.upsampled else small).permute(2, 0, 1)
    assert srdata.psnr(network(given[None])[0].permute(1, 2, 0), large, shave=9) > 38
