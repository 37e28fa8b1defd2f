import numpy as np
import pytest
import torch
from classic_networks import classic_weights
from helpers import cli, photo, put_image
from PIL import Image

from srdata import SRDataError, models
from srdata.models.checkpoint import write_checkpoint
from srdata.models.networks import ARCHITECTURES, build, start_as_bicubic
from srdata.models.spec import ModelSpec


def save(path, arch, scale):
    state, forward = classic_weights(arch, scale)
    with open(path, "wb") as file:
        write_checkpoint(file, path, {"arch": arch, "scales": [scale], "state_dict": state})
    return forward


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_training_starts_as_a_copy(arch):
    network, batch = build(arch, 1, 3), torch.rand(1, 3, 20, 23)
    start_as_bicubic(network)
    torch.testing.assert_close(network(batch), batch, atol=0.02, rtol=0)


@pytest.mark.parametrize("arch", ["srcnn", "fsrcnn", "espcn"])
def test_checkpoints_and_state_dicts_compute_what_their_layers_say(arch):
    forward, batch = save("ours.pt", arch, 1), torch.rand(1, 1, 12, 15)
    torch.save(classic_weights(arch, 1)[0], "bare.pth")
    for network in (models.load("ours.pt"), models.load("bare.pth", scale=1)):
        assert network.scale == 1
        torch.testing.assert_close(network(batch), forward(batch))


@pytest.mark.parametrize("scale", [None, 3])
def test_scale_one_is_not_guessed_from_shapes(scale):
    torch.save(classic_weights("espcn", 1)[0], "bare.pth")
    with pytest.raises(SRDataError, match="give --scale 1"):
        models.load("bare.pth", scale=scale)
    assert ModelSpec("own:network", "bare.pth", device="cpu").scales == []


def test_only_a_checkpoint_for_scale_one_needs_a_newer_reader():
    for scale, version in ((1, 2), (3, 1)):
        save("a.pt", "srcnn", scale)
        assert torch.load("a.pt")["version"] == version
    torch.save(torch.load("a.pt") | {"version": 4}, "a.pt")
    with pytest.raises(SRDataError, match="Upgrade srdata"):
        models.load("a.pt")


@pytest.mark.parametrize("arch", ["srcnn", "fsrcnn", "espcn"])
@pytest.mark.parametrize(
    ("trained", "used", "message"), [(1, 3, "cannot enlarge by 3"), (3, 1, "is not for scale 1")]
)
def test_restoring_and_enlarging_do_not_stand_in_for_each_other(arch, trained, used, message):
    save("a.pt", arch, trained)
    with pytest.raises(SRDataError, match=message):
        models.load("a.pt", scale=used)
    for model, weights in ((models.load("a.pt"), None), ("srdata.models:SRCNN", "a.pt")):
        with pytest.raises(SRDataError, match=message):
            ModelSpec(model, weights, device="cpu").at(used)


@pytest.mark.parametrize("arch", ["srcnn", "fsrcnn", "espcn"])
def test_upscale_keeps_the_size_in_tiles_and_compares_with_the_input(arch):
    forward, grey = save("a.pt", arch, 1), photo(50, 61)[..., 1]
    put_image("in/a.png", grey)
    flags = ["--weights", "a.pt", "--scale", 1, "--tile", 20, "--compare"]
    result = cli("upscale", "in/a.png", "-o", "b.png", *flags)
    assert "same size" in result.stdout
    assert "input on the left" in result.stdout
    left, right = np.hsplit(np.asarray(Image.open("b_compare.png")), 2)
    whole = forward(torch.tensor(grey / np.float32(255))[None, None])[0, 0].numpy()
    np.testing.assert_array_equal(left, grey)
    np.testing.assert_allclose(right, (whole * 255).clip(0, 255), atol=0.51)
