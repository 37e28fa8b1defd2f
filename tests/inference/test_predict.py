"""What ``upscale`` and ``evaluate`` share: one way to run a network on any image."""

import numpy as np
import pytest
import torch
from helpers import photo
from measured_networks import brighter, twice
from PIL import Image

import srdata

WIDE = np.random.default_rng(0).uniform(-300, 600, (4, 9, 11))


def like_bicubic(channels, upsampled, seen):
    def network(batch):
        assert batch.shape[1] == channels
        seen.append(batch[0].numpy())
        return batch if upsampled else torch.from_numpy(twice(batch.numpy()))

    return network


@pytest.mark.parametrize("upsampled", [False, True])
@pytest.mark.parametrize("channels", [1, 4])
def test_extremes_survive_though_the_network_never_sees_them(channels, upsampled):
    seen = []
    network = like_bicubic(channels, upsampled, seen)
    options = {"range": (0, 255), "bands": [1, 2, 3, 4], "axes": "CYX"}
    with pytest.warns(srdata.SRDataWarning, match="outside the range"):
        large = srdata.upscale(WIDE, model=network, scale=2, **options)
    np.testing.assert_allclose(large, twice(WIDE), atol=1e-3)
    inputs = seen[2:]  # The first two calls are trials.
    assert (np.min(inputs), np.max(inputs), len(inputs)) == (0, 1, 4 // channels)


def test_measurements_are_not_rounded_and_cross_only_a_limit_that_the_input_crosses():
    values = np.full((4, 4), 250.0)
    assert (srdata.upscale(values, range=(0, 255), **brighter()) == 255).all()
    values[0, 0] = 256
    large = srdata.upscale(values, range=(0, 255), **brighter())
    np.testing.assert_allclose(large[6:, 6:], 275.5, atol=1e-3)


def test_a_network_for_another_number_of_bands_is_refused():
    with pytest.raises(srdata.SRDataError, match=r"gives 4 bands, and .* takes 2.*--bands"):
        srdata.upscale(WIDE, range=(0, 255), axes="CYX", **brighter(2))


class Mixer(torch.nn.Module):
    """A user's network that fails on any other number of bands. It gives them in reverse."""

    def __init__(self, bands):
        super().__init__()
        self.register_buffer("reverse", torch.eye(bands).flip(0)[..., None, None])

    def forward(self, batch):
        mixed = torch.nn.functional.conv2d(batch, self.reverse)
        return torch.nn.functional.interpolate(mixed, scale_factor=2)


@pytest.mark.parametrize("bands", [2, 4, 6])
@pytest.mark.parametrize("given_as", ["array", "tensor", "npy", "tif", "chosen bands"])
def test_upscale_runs_a_users_network_of_any_bands_as_evaluate_does(bands, given_as):
    tifffile = pytest.importorskip("tifffile")
    pixels = np.dstack([photo(40, 44), photo(40, 44, 1)])[..., :bands]
    expected = pixels[..., ::-1].repeat(2, 0).repeat(2, 1)
    options = {"model": Mixer(bands), "scale": 2}
    tifffile.imwrite("a.tif", pixels, photometric="minisblack", planarconfig="contig")
    assert len(srdata.evaluate("a.tif", color="bands", **options)) == 2
    if given_as == "array":
        large = srdata.upscale(pixels, **options)
    elif given_as == "tensor":
        tensor = torch.from_numpy(pixels).permute(2, 0, 1)[None]
        large = srdata.upscale(tensor, **options)[0].permute(1, 2, 0).numpy()
    elif given_as == "npy":
        np.save("a.npy", pixels)
        large = np.load(srdata.upscale("a.npy", "b.npy", axes="YXC", **options).outputs[0])
    else:
        chosen = list(range(1, bands + 1)) if given_as == "chosen bands" else None
        large = tifffile.imread(
            srdata.upscale("a.tif", "b.tif", bands=chosen, **options).outputs[0]
        )
    np.testing.assert_array_equal(large, expected)


def cut_out(channels):
    """A photograph with a clear corner, under which lies a colour that must not show."""
    pixels = np.dstack([photo(40, 44)[..., : channels - 1], np.full((40, 44), 255, np.uint8)])
    pixels[:15, :20] = 0
    pixels[25:35, 10:20, :-1], pixels[25:35, 20:30, :-1] = 0, 255
    return pixels


def blurry(channels, upsampled):
    def network(batch):
        assert batch.shape[1] == channels
        batch = batch if upsampled else torch.nn.functional.interpolate(batch, scale_factor=2)
        return 0.1 + 0.8 * torch.nn.functional.avg_pool2d(batch, 3, 1, 1)

    return network


@pytest.mark.parametrize("network", [blurry(1, False), blurry(1, True), blurry(3, True)])
@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 65535)])
def test_the_range_that_a_type_has_anyway_changes_nothing(dtype, white, channels, network):
    pixels = cut_out(channels).astype(dtype) * dtype(white // 255)
    plain = srdata.upscale(pixels, model=network, scale=2)
    np.testing.assert_array_equal(
        srdata.upscale(pixels, model=network, scale=2, range=(0, white)), plain
    )
    if dtype == np.uint8:
        Image.fromarray(pixels).save("a.png")
        srdata.upscale("a.png", "b.png", model=network, scale=2, range=(0, white))
        np.testing.assert_array_equal(np.asarray(Image.open("b.png")), plain)


@pytest.mark.parametrize("white", [1, 255])
def test_hidden_colours_do_not_show_in_floats_that_have_a_range(white):
    pixels, options = cut_out(4) / 255 * white, {"model": blurry(3, False), "scale": 2}
    plain = srdata.upscale(pixels, **options)
    ranged = srdata.upscale(pixels, range=(0, white), **options)
    np.testing.assert_allclose(ranged, plain, atol=1e-5 * white)
