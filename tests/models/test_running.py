import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import photo
from measured_networks import predicted

from srdata import SRDataError
from srdata.models.model import RunOptions
from srdata.models.spec import ModelSpec

PLANES = np.moveaxis(photo(21, 30), 2, 0).astype(np.float32)
BATCH = torch.from_numpy(PLANES)[None] / 255


def lopsided(scale):
    """A network that reaches three pixels, and that no flip or turn leaves the same."""
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 3 * scale**2, 7, padding=3), torch.nn.PixelShuffle(scale)
    return torch.nn.Sequential(*layers, torch.nn.Sigmoid()).requires_grad_(False)


def run(model, **choices):
    enlarger = ModelSpec(model, None, device="cpu", options=RunOptions(**choices)).at(2)
    return torch.from_numpy(predicted(enlarger, PLANES) / 255).float()[None]


def test_padding_mirrors_the_input_and_crops_the_output():
    network = lopsided(2)

    def windowed(batch):
        assert batch.shape[2] % 7 == batch.shape[3] % 7 == 0
        return network(batch)

    expected = network(F.pad(BATCH, (0, 5, 0, 0), "reflect"))[..., :60]
    torch.testing.assert_close(run(windowed, pad_to=7), expected)
    with pytest.raises(SRDataError, match="--pad-to"):
        run(windowed)


@pytest.mark.parametrize(("ratio", "widest"), [(2, 5 + 2 * 3), (1, 2 * (5 + 2 * 3))])
def test_tiles_that_overlap_by_the_networks_reach_leave_no_seam(ratio, widest):
    network, widths = lopsided(ratio), []
    whole = network(BATCH)
    network.register_forward_pre_hook(lambda _, given: widths.append(given[0].shape[3]))
    torch.testing.assert_close(run(network, tile=5, tile_overlap=3, model_range=1), whole)
    assert max(widths[2:]) == widest  # The first two are the trial calls.
    torch.testing.assert_close(run(network, tile=5), whole)
    assert (run(network, tile=5, tile_overlap=0) - whole).abs().max() > 0.01


def test_self_ensemble_is_the_mean_over_eight_orientations():
    network, results = lopsided(2), []
    for flips in ([], [2], [3], [2, 3]):
        results.append(network(BATCH.flip(flips)).flip(flips))
        results.append(network(BATCH.flip(flips).mT).mT.flip(flips))
    torch.testing.assert_close(run(network, self_ensemble=True), torch.stack(results).mean(0))


def test_half_computes_in_float16_and_leaves_the_weights_alone():
    network, types = lopsided(2), []
    exact = network(BATCH)
    network.register_forward_hook(lambda *given: types.append(given[2].dtype))
    assert 0 < (run(network, half=True) - exact).abs().max() < 0.002
    assert set(types) == {torch.float16}
    assert torch.equal(network(BATCH), exact)


def test_the_choices_are_put_in_words():
    assert (bool(RunOptions()), RunOptions().in_words()) == (False, [])
    assert (bool(RunOptions(tile=0)), RunOptions(tile=0).in_words()) == (True, ["no tiles"])
    assert RunOptions(8, 128, None, True, True).in_words() == [
        "padding to a multiple of 8",
        "tiles of 128 with an overlap of 16",
        "self-ensemble",
        "half precision",
    ]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"pad_to": 0}, "--pad-to must"),
        ({"tile": -1}, "--tile must"),
        ({"tile": 8, "tile_overlap": 1.5}, "--tile-overlap must"),
        ({"tile_overlap": 4}, "needs tiles"),
        ({"half": "no"}, "--half must"),
    ],
)
def test_a_wrong_choice_is_named_by_its_flag(choices, message):
    with pytest.raises(ValueError, match=message):
        RunOptions(**choices)
