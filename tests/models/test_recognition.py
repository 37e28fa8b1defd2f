import pytest
import torch
import torch.nn.functional as F
from classic_networks import classic_weights
from helpers import DATA, cli, photo
from PIL import Image

import srdata
from srdata import SRDataError, SRDataWarning, models

BATCH = torch.rand(1, 1, 12, 15, generator=torch.Generator().manual_seed(0))
BLOCKS = ["head", "shrink", "map.0", "map.1", "map.2", "map.3", "expand", "deconv"]


def renamed(state, name_for):
    layers = list(dict.fromkeys(key.rpartition(".")[0] for key in state))
    parts = [(key.rpartition("."), value) for key, value in state.items()]
    return {f"{name_for(layers.index(layer))}.{kind}": value for (layer, _, kind), value in parts}


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def loaded(content, **options):
    torch.save(content, "a.pth")
    return models.load("a.pth", **options)


@pytest.mark.parametrize("arch", ["srcnn", "srcnn-915", "espcn", "fsrcnn"])
@pytest.mark.parametrize("names", ["{}", "layer{}", "net.g._orig_mod.body.{}", "module.b{}.conv"])
@pytest.mark.parametrize("order", [list, sorted, reversed])
def test_any_names_compute_the_same_and_say_what_is_assumed(arch, names, order):
    state, forward = classic_weights(arch)
    state = dict(order(renamed(state, names.format).items()))
    with pytest.warns(SRDataWarning, match=f"taken as {arch}. That assumes"):
        torch.testing.assert_close(loaded(state, scale=3)(BATCH), forward(BATCH))
    torch.testing.assert_close(loaded(state, scale=3, arch=arch)(BATCH), forward(BATCH))


def test_each_prelu_finds_its_layer():
    state, forward = classic_weights("fsrcnn")
    blocks = renamed(state, lambda n: f"{BLOCKS[n // 2]}.{n % 2}")
    apart = renamed(state, lambda n: f"{'act' if n % 2 else 'conv'}{n // 2}")
    for items in (
        blocks.items(),
        sorted(blocks.items()),
        sorted(apart.items()),
        reversed(state.items()),
    ):
        content = dict(items)
        torch.testing.assert_close(loaded(content, scale=3, arch="fsrcnn")(BATCH), forward(BATCH))
    state["mid_part.3.weight"].fill_(0.2)
    shared = blocks | {"map.0.1.weight": torch.tensor([0.2])}
    torch.testing.assert_close(loaded(shared, scale=3, arch="fsrcnn")(BATCH), forward(BATCH))


@pytest.mark.parametrize("kind", [models.SRCNN, models.FSRCNN, models.ESPCN])
def test_colour_networks_are_recognised_under_any_key(kind):
    torch.manual_seed(0)
    network, batch = kind(4, channels=3), torch.rand(1, 3, 9, 9)
    with pytest.warns(SRDataWarning, match="RGB from 0 to 1"):
        ours = loaded({"epoch": 3, "generator": network.state_dict()}, scale=4)
    torch.testing.assert_close(ours(batch), network(batch))


@pytest.mark.parametrize(("prefix", "other"), [("model.", "features.0"), ("", "loss.net.0")])
def test_tensors_beside_the_network_are_left_out_and_named(prefix, other):
    state, forward = classic_weights("espcn", 4)
    beside = {f"{other}.weight": torch.ones(64, 3, 3, 3), "seen": torch.tensor(4)}
    with pytest.warns(SRDataWarning, match=f"Left out 2 other tensors: {other}"):
        network = loaded({"epoch": 1, "state_dict": under(prefix, state) | beside})
    torch.testing.assert_close(network(BATCH), forward(BATCH))
    assert network.scale == 4


@pytest.mark.parametrize("prefix", ["", "model."])
@pytest.mark.parametrize("shape", [(64, 64, 3, 3), (64,)])
def test_a_network_with_a_further_layer_is_not_taken_for_ours(prefix, shape):
    state = classic_weights("espcn")[0] | {"extra.weight": torch.ones(shape)}
    with pytest.raises(SRDataError, match=r"does not fit.*--model"):
        loaded(under(prefix, state), arch="espcn")


def test_two_networks_are_never_chosen_between_in_silence():
    (state, forward), (espcn, _) = classic_weights("srcnn"), classic_weights("espcn")
    other = {key: value / 2 for key, value in state.items()}
    for prefix in ("", "model."):
        with pytest.raises(SRDataError, match=r"2 networks.*ema\.conv1"):
            loaded(under(prefix, state) | under("ema.", other), arch="srcnn")
    mixed = under("a.", espcn) | under("b.", state)
    with pytest.raises(SRDataError, match="Choose with --arch"):
        loaded(mixed)
    with pytest.warns(SRDataWarning, match="Left out 6"):
        torch.testing.assert_close(loaded(mixed, arch="srcnn")(BATCH), forward(BATCH))
    with pytest.warns(SRDataWarning, match=r"Left out srcnn from params\.conv1"):
        network = loaded({"params": other, "params_ema": state})
    torch.testing.assert_close(network(BATCH), forward(BATCH))


def test_arch_chooses_relu_and_must_fit():
    state, _ = classic_weights("espcn")
    expected, tensors = BATCH, list(state.values())
    for place in (0, 2, 4):
        expected = F.conv2d(expected.relu(), *tensors[place : place + 2], padding="same")
    network = loaded(state, arch="espcn-relu")
    torch.testing.assert_close(network(BATCH), F.pixel_shuffle(expected, 3))
    for arch, message in (("srcnn", "it holds espcn"), ("edsr", "must be one of")):
        with pytest.raises(SRDataError, match=message):
            loaded(state, arch=arch)
    with pytest.raises(SRDataError, match="it holds fsrcnn"):
        models.load(DATA / "v1/checkpoint.pt", arch="espcn")
    with pytest.raises(SRDataError, match="no --model"):
        srdata.evaluate(scale=3, model="mine:net", arch="espcn")


def test_the_command_says_what_it_assumes_of_a_bare_espcn():
    torch.save(classic_weights("espcn")[0], "a.pth")
    Image.fromarray(photo(20, 20)).save("in.png")
    line = ["upscale", "in.png", "-o", "out.png", "--weights"]
    assert "tanh is assumed" in cli(*line, "a.pth").stderr
    for more in (["a.pth", "--arch", "espcn-relu"], [DATA / "v1/checkpoint.pt"]):
        result = cli(*line, *more)
        assert (result.exit_code, result.stderr) == (0, "")
