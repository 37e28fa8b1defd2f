import argparse
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from helpers import photo
from measured_networks import predicted

import srdata
from srdata import SRDataError, SRDataWarning
from srdata.models.spec import ModelSpec

PLANES = np.moveaxis(photo(9, 12), 2, 0).astype(np.float32)
NET = """
import torch
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 3, 1, bias=False)
    def forward(self, image):
        return self.conv(image)
"""


@pytest.fixture(autouse=True)
def net():
    Path("own_net.py").write_text(NET)


def dimming(gain, prefix=""):
    return {f"{prefix}conv.weight": gain * torch.eye(3)[..., None, None]}


def gain_of(model, weights=None):
    network = ModelSpec(model, weights, device="cpu").at(2)
    planes = PLANES[: network.channels]
    return round(predicted(network, planes).sum() / planes.sum(), 4)


@pytest.mark.parametrize("prefix", ["model.", "net.generator.", "net._orig_mod.", "model.module."])
def test_prefixed_keys_are_loaded(prefix):
    torch.save({"state_dict": dimming(0.5, prefix)}, "a.ckpt")
    assert gain_of("own_net:Net", "a.ckpt") == 0.5


def test_other_modules_are_named_and_rivals_are_refused():
    torch.save(dimming(0.5, "net.") | {"critic.conv.weight": torch.ones(1, 3, 1, 1)}, "a.pth")
    with pytest.warns(SRDataWarning, match=r"Left out 1 other tensor: critic\.conv"):
        assert gain_of("own_net:Net", "a.pth") == 0.5
    torch.save(dimming(0.5, "net.") | dimming(0.5, "copy."), "a.pth")
    assert gain_of("own_net:Net", "a.pth") == 0.5
    torch.save(dimming(0.5, "net.") | dimming(0.6, "ema."), "a.pth")
    with pytest.raises(SRDataError, match=r"2 networks, under net\., ema\."):
        gain_of("own_net:Net", "a.pth")
    torch.save(dimming(0.5, "net.") | {"net.tail.weight": torch.ones(3)}, "a.pth")
    with pytest.raises(SRDataError, match=r"does not fit Net.*tail\.weight"):
        gain_of("own_net:Net", "a.pth")


class Lit(lightning.LightningModule):
    def __init__(self, options, folder):
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.ModuleDict({"conv": torch.nn.Conv2d(3, 3, 1, bias=False)})
        self.net.load_state_dict(dimming(0.5))

    def training_step(self, batch):
        return self.net.conv(batch).mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0)


@pytest.mark.filterwarnings("ignore::Warning:lightning")
def test_a_checkpoint_that_lightning_wrote_is_loaded(no_gpu):
    trainer = lightning.Trainer(max_steps=1, accelerator="cpu", logger=False)
    trainer.fit(Lit(argparse.Namespace(rate=0), Path("data")), iter([torch.ones(1, 3, 2, 2)]))
    assert gain_of("own_net:Net", trainer.checkpoint_callback.best_model_path) == 0.5


@pytest.mark.parametrize("blocks", ["blocks", ".blocks", "parts.blocks"])
def test_files_of_one_name_each_get_their_own_neighbours(blocks):
    for folder, gain in (("first try", 0.5), ("v2.0", 0.25)):
        Path(folder, "parts").mkdir(parents=True)
        for place in ("blocks.py", "parts/blocks.py"):
            Path(folder, place).write_text(f"GAIN = {gain}")
        code = f"from {blocks} import GAIN\ndef make(scale): return lambda x: x * GAIN * scale"
        Path(folder, "net.py").write_text(code)
    assert gain_of("first try/net.py:make") == 1
    assert gain_of(f"{Path.cwd()}/v2.0/net.py:make") == 0.5


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("gone/net.py:Net", "gone/net.py is not a file"),
        ("own_net.py:Gone", "no attribute 'Gone'"),
        ("own_net.py", "takes path/net.py:Net"),
        ("script.py:Net", "SystemExit"),
    ],
)
def test_a_file_that_gives_no_network_is_named(spec, message):
    Path("script.py").write_text("raise SystemExit(2)")
    with pytest.raises(SRDataError, match=message):
        gain_of(spec)


def test_random_weights_draw_one_warning_over_all_scales():
    choice = ModelSpec("own_net.py:Net", None, device="cpu")
    with pytest.warns(SRDataWarning, match="random weights.*--weights") as caught:
        for scale in (2, 3):
            predicted(choice.at(scale), PLANES)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "loading",
    [
        "net.load_state_dict(torch.load('a.pth'))",
        "net.conv.weight.data = torch.load('a.pth')['conv.weight']",
        "torch.nn.init.constant_(net.conv.weight, 1 / 6)",
    ],
)
def test_a_factory_that_sets_its_own_weights_draws_no_warning(loading):
    torch.save(dimming(0.5), "a.pth")
    Path("own_net.py").write_text(f"{NET}\ndef make():\n net = Net()\n {loading}\n return net")
    assert gain_of("own_net.py:make") == 0.5


@pytest.mark.parametrize("model", [lambda x: x * 255, lambda x: x * 2 - 1])
def test_another_range_of_values_draws_one_warning(model):
    choice, ramp = ModelSpec(model, None, device="cpu"), np.linspace(0, 255, 64).reshape(1, 8, 8)
    with pytest.warns(SRDataWarning, match="gave values from (0 to 255|-1 to 1),") as caught:
        for scale in (2, 2, 3):
            predicted(choice.at(scale), ramp)
    assert len(caught) == 1


def test_overshoot_at_edges_draws_no_warning():
    def bicubic(batch):
        return torch.nn.functional.interpolate(batch, scale_factor=4, mode="bicubic")

    squares = 255.0 * ((np.indices((1, 16, 16)) // 2).sum(0) % 2)
    assert predicted(ModelSpec(bicubic, device="cpu").at(4), squares).max() > 1.2 * 255


class Biased(torch.nn.Module):
    """Bicubic, with biases that are nothing among ``white`` levels of 255."""

    def __init__(self, white=1):
        super().__init__()
        self.white = white

    def forward(self, lr):
        large = torch.nn.functional.interpolate(lr * self.white, scale_factor=4, mode="bicubic")
        return (large + 0.05 * (-1) ** torch.arange(large.shape[-1])) / self.white


def test_a_network_that_works_from_0_to_255_is_found_out_unless_the_range_is_given(images):
    right = srdata.evaluate(images, Biased(255), scale=4)
    found, forced, refused = (
        srdata.evaluate(images, Biased(), scale=4, model_range=white) for white in (None, 255, 1)
    )
    assert found[1].psnr == forced[1].psnr == pytest.approx(right[1].psnr, abs=1e-3)
    assert refused[1].psnr < right[1].psnr - 2
    said = [any("from 0 to 255" in note for note in each.notes) for each in (right, found, forced)]
    assert said == [False, True, False]
    assert "from 0 to 255" in srdata.upscale(images, "out", model=Biased(), scale=4).note


def test_a_sharpener_is_not_given_the_range_at_which_it_does_nothing():
    def sharpener(lr):
        soft = torch.nn.functional.avg_pool2d(lr, 3, 1, 1, count_include_pad=False)
        return lr + torch.tanh(2 * (lr - soft))

    picture = torch.rand(1, 20, 20, generator=torch.Generator().manual_seed(0)) / 10 + 0.4
    sharp = srdata.upscale(picture, model=sharpener, scale=1)
    torch.testing.assert_close(sharp, sharpener(picture[None])[0])
