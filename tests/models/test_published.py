import sys
import warnings

import numpy as np
import pytest
import torch
from helpers import photo
from measured_networks import predicted
from PIL import Image
from safetensors.torch import save_file

import srdata
from srdata import SRDataError, SRDataWarning, models
from srdata.models.model import RunOptions
from srdata.models.spec import ModelSpec

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    from spandrel import ModelLoader
    from spandrel.architectures import ESRGAN, SAFMN, Compact, SwinIR

BATCH = torch.from_numpy(photo(16, 24)).permute(2, 0, 1)[None] / 255
SMALL = {
    "ESRGAN": lambda: ESRGAN.ESRGAN(num_filters=8, num_blocks=1, scale=2),
    "RealESRGAN Compact": lambda: Compact.Compact(num_feat=8, num_conv=1, upscale=2),
    "SAFMN": lambda: SAFMN.SAFMN(dim=8, n_blocks=1, upscaling_factor=2),
    "SwinIR": lambda: SwinIR.SwinIR(
        embed_dim=12,
        depths=[2],
        num_heads=[2],
        window_size=8,
        upscale=2,
        upsampler="pixelshuffledirect",
    ),
}


def small(name="RealESRGAN Compact"):
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return SMALL[name]().eval().requires_grad_(False)


def under(prefix, network):
    return {prefix + key: value for key, value in network.state_dict().items()}


@pytest.mark.parametrize("name", SMALL)
def test_a_published_architecture_loads_however_it_was_saved(name):
    theirs = small(name)
    torch.save({"params": theirs.state_dict()}, "a.pth")
    torch.save({"state_dict": under("net.module.", theirs)}, "a.ckpt")
    save_file(
        {key: value.contiguous() for key, value in under("", theirs).items()}, "a.safetensors"
    )
    for path in ("a.pth", "a.ckpt", "a.safetensors"):
        before = torch.get_rng_state()
        ours = models.load(path)
        assert torch.equal(torch.get_rng_state(), before)
        assert (ours.scale, ours.channels, ours.training) == (2, 3, False)
        torch.testing.assert_close(ours(BATCH), theirs(BATCH).clamp(0, 1))
    assert ours(BATCH[..., :3, :5]).shape == (1, 3, 6, 10)
    choice = ModelSpec(None, "a.pth", device="cpu")
    assert (choice.scales, choice.note) == ([2], f"spandrel takes a.pth as {name} x2.")


def test_other_modules_are_named_and_rivals_are_refused():
    torch.save(under("g.", small()) | {"d.weight": torch.ones(1)}, "a.pth")
    with pytest.warns(SRDataWarning, match=r"Left out 1 other tensor: d\.weight"):
        models.load("a.pth")
    torch.save(under("g.", small()) | under("h.", small("SAFMN")), "a.pth")
    with pytest.raises(SRDataError, match="2 networks"):
        models.load("a.pth")


def test_weights_that_cannot_serve_are_named():
    state = small().state_dict()
    for saved, scale, message in (
        (state, 3, "enlarges by 2, not by 3"),
        (state, 1, "not for scale 1"),
        (state | {"tail.weight": torch.ones(1)}, 2, "spandrel knows.*--model"),
        (Compact.Compact(num_in_ch=4, num_out_ch=4, num_conv=1).state_dict(), 4, "4 channels"),
    ):
        torch.save(saved, "a.pth")
        with pytest.raises(SRDataError, match=message):
            models.load("a.pth", scale=scale)


def test_torchscript_is_never_run():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.trace(small(), BATCH).save("a.pt")
    with pytest.raises(SRDataError, match="does not unpickle code"):
        models.load("a.pt")


def test_without_the_extra_both_ways_out_are_given(monkeypatch):
    torch.save(small().state_dict(), "a.pth")
    monkeypatch.setitem(sys.modules, "spandrel", None)
    with pytest.raises(SRDataError, match=r"--model.*`spandrel` extra"):
        models.load("a.pth")


def test_half_falls_back_to_bfloat16_where_float16_is_unsafe():
    torch.save(small("SwinIR").state_dict(), "a.pth")
    planes = BATCH[0].numpy() * 255
    exact = predicted(ModelSpec(None, "a.pth", device="cpu").at(2), planes)
    with pytest.warns(SRDataWarning, match="bfloat16"):
        halved = predicted(
            ModelSpec(None, "a.pth", device="cpu", options=RunOptions(half=True)).at(2), planes
        )
    assert 0 < np.abs(halved - exact).mean() < 1


def test_published_weights_give_what_spandrel_alone_does_and_beat_bicubic(reference):
    weights = reference / "published/DCTLSA_x2.pt"
    with Image.open(next((reference / "Set5").glob("butterfly*"))) as image:
        hr = np.asarray(image)[:64, :90]
    lr = srdata.imresize(hr, 1 / 2)
    large = srdata.upscale(lr, weights=weights)
    theirs = ModelLoader().load_from_state_dict(torch.load(weights, "cpu", weights_only=True))
    expected = theirs(torch.from_numpy(lr).permute(2, 0, 1)[None] / 255)[0].permute(1, 2, 0)
    np.testing.assert_allclose(large, expected * 255, atol=0.51)
    assert srdata.psnr(large, hr, shave=2) > srdata.psnr(srdata.imresize(lr, 2), hr, shave=2) + 5


@pytest.mark.parametrize(("name", "whole"), [("SwinIR", True), ("RealESRGAN Compact", False)])
def test_upscale_tiles_only_the_networks_that_are_meant_for_it(name, whole):
    network, widths = small(name), []
    torch.save(network.state_dict(), "a.pth")
    loaded = models.load("a.pth")
    loaded.register_forward_pre_hook(lambda _, given: widths.append(given[0].shape[3]))
    srdata.upscale(photo(16, 300), model=loaded)
    assert (widths[-1] == 300) == whole
    if whole:
        with pytest.raises(SRDataError, match=r"not meant for tiles.*--tile 0"):
            srdata.upscale(np.zeros((1500, 1500, 3), np.uint8), weights="a.pth")
