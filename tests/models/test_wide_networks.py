"""The built-in networks on any number of bands."""

import h5py
import numpy as np
import pytest
import torch
from helpers import decibels, photo, slow_resize

import srdata
from srdata.models import load
from srdata.models.networks import ARCHITECTURES, build, start_as_bicubic, width_for


def pairs(channels, count=1, side=32):
    mixtures = np.random.default_rng(0).dirichlet(np.ones(3), channels).T
    hr = np.stack([photo(side, side, n) @ mixtures / 255 for n in range(count)])
    hr = np.moveaxis(hr, 3, 1)
    return resized(hr, 0.5), hr


def resized(batch, scale):
    return np.array([[slow_resize(plane, scale) for plane in image] for image in batch])


@pytest.mark.slow
@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("channels", [2, 4, 13, 70])
def test_a_network_of_many_bands_starts_as_bicubic_and_loads_again(arch, channels):
    network = build(arch, 2, channels, width_for(arch, channels))
    start_as_bicubic(network)
    lr, _ = pairs(channels)
    bicubic = resized(lr, 2)
    given = torch.tensor(bicubic if network.upsampled else lr).float()
    output = network(given).detach()
    assert decibels(output.numpy()[..., 6:-6, 6:-6], bicubic[..., 6:-6, 6:-6]) > 40
    renamed = {f"net.{key}": value for key, value in network.state_dict().items()}
    torch.save(renamed, "a.pt")
    assert torch.equal(load("a.pt", scale=2, arch=arch)(given), output)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_grey_and_rgb_keep_the_papers_widths(arch):
    assert width_for(arch, 1) == width_for(arch, 3) == 1


@pytest.mark.slow
def test_training_on_13_bands_beats_bicubic():
    lr, hr = pairs(13, count=16, side=24)
    with h5py.File("a.h5", "w") as file:
        file["lr"], file["hr"] = lr, hr
    srdata.train("a.h5", output_dir="run", arch="fsrcnn", steps=200, batch_size=4, device="cpu")
    output = load("run/last.pt")(torch.tensor(lr).float()).detach().numpy()
    inner = np.s_[..., 4:-4, 4:-4]
    assert decibels(output[inner], hr[inner]) > decibels(resized(lr, 2)[inner], hr[inner]) + 0.2
