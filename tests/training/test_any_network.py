"""`train` with the user's own network, with weights to start from, and with other losses."""

from pathlib import Path

import pytest
import spandrel
import torch
from helpers import cli, same, write_images
from spandrel.architectures.Compact import Compact
from spandrel.architectures.RCAN import RCAN
from spandrel.architectures.SPAN import SPAN

import srdata
from srdata import H5PatchDataset, SRDataError
from srdata.training import trainer

NET = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, scale=2):
        super().__init__()
        self.unused, self.up = nn.Linear(1, 1), nn.Upsample(scale_factor=scale, mode="bicubic")
        self.body = nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Dropout(0.2),
            nn.Conv2d(4, 3 * scale**2, 1), nn.PixelShuffle(scale),
        )

    def forward(self, x):
        return self.up(x) + self.body(x.view(x.shape[0], -1).view(x.shape)) / 10

def cubed(output, label):
    return (output - label).abs().pow(3).mean()
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("any")
    sets = (
        write_images(folder / "a", [(100, 110), (120, 99)]),
        write_images(folder / "b", [(40, 44)]),
    )
    options = {"scale": 2, "preset": "edsr"}
    pairs = srdata.prepare(sets[0], folder / "a.h5", patch_size=12, stride=12, **options)
    return pairs.path, str(sets[1])


@pytest.fixture(autouse=True)
def net_file(in_scratch_folder):
    Path("net.py").write_text(NET)


def saved(path):
    return torch.load(path, weights_only=True)


def weights(path):
    return saved(path)["state_dict"].values()


def test_a_users_network_resumes_exactly_and_scores_as_its_log_says(files):
    options = {"model": "net.py:Net", "eval_file": files[1], "loss": "net.py:cubed"}
    before = torch.get_rng_state()
    whole = srdata.train(files[0], steps=8, output_dir="a", **options)
    srdata.train(files[0], steps=3, output_dir="b", **options)
    resumed = srdata.train(files[0], steps=8, output_dir="b", resume=True, **options)
    assert same(weights(whole.last), weights(resumed.last)) and before.equal(torch.get_rng_state())
    assert saved(whole.last)["state_dict"]["body.1.num_batches_tracked"] == 8
    row = srdata.evaluate(files[1], model="net.py:Net", weights=whole.last)[1]
    assert (
        row.psnr == pytest.approx(whole.log[-1].psnr)
        and b"net.py" not in Path(whole.last).read_bytes()
    )
    with pytest.raises(SRDataError, match=r"trained as Net\. .*--model"):
        srdata.evaluate(files[1], weights=whole.last)
    with pytest.raises(SRDataError, match="its loss was cubed, and is now l1"):
        srdata.train(files[0], steps=9, output_dir="b", resume=True, **options | {"loss": "l1"})


def test_a_network_in_data_parallel_resumes(files):
    def run(steps):
        model = torch.nn.DataParallel(srdata.models.ESPCN(2, channels=3))
        return srdata.train(files[0], model=model, steps=steps, output_dir="a", resume=steps > 2)

    run(2)
    assert [row.steps for row in run(3).log] == [2, 3]


def test_a_spandrel_network_leaves_its_input_alone():
    torch.save(RCAN(scale=2, n_resgroups=1, n_resblocks=1, n_feats=16).state_dict(), "rcan.pth")
    given = torch.ones(1, 3, 8, 8)
    srdata.models.load("rcan.pth")(given)
    assert given.max() == 1


def test_files_of_one_scale_and_of_several_are_trained_at_that_scale():
    paths = [srdata.prepare(preset="edsr", scale=scale).path for scale in (2, [2, 3])]
    assert srdata.train(paths, scale=2, steps=1, batch_size=2).log[0].steps == 1


def test_a_module_is_trained_in_place_and_one_of_ours_needs_no_class_later(files):
    module = srdata.models.ESPCN(2, channels=3, activation="relu")
    run = srdata.train(files[0], model=module, steps=4)
    assert run.arch == "espcn-relu" and same(module.state_dict().values(), weights(run.last))
    assert same(srdata.models.load(run.last).parameters(), module.parameters())


@pytest.mark.filterwarnings("ignore:.*torch.jit.load")
@pytest.mark.parametrize("kind", ["compact", "span"])
def test_a_fine_tuned_published_network_loads_here_and_in_spandrel(files, kind):
    network = Compact(num_feat=8, num_conv=1, upscale=2)
    if kind == "span":  # In eval mode it fuses its layers, which then get no gradients.
        network = SPAN(num_in_ch=3, num_out_ch=3, feature_channels=8, upscale=2, img_range=1)
    torch.save({"params": network.state_dict()}, "start.pth")
    run = srdata.train(files[0], weights="start.pth", steps=4, eval_file=files[1])
    first = next(key for key in network.state_dict() if key.endswith("weight"))
    moved = (saved(run.last)["state_dict"][first] - network.state_dict()[first]).abs().max()
    assert 0 < moved < 1e-5
    image = torch.rand(1, 3, 9, 9)
    for path in run.last, run.best:
        theirs = spandrel.ModelLoader().load_from_file(path).eval()
        assert theirs(image).equal(srdata.models.load(path)(image))
    assert srdata.evaluate(files[1], weights=run.last)[1].psnr == pytest.approx(run.log[-1].psnr)


def test_our_own_checkpoint_is_fine_tuned_gently_and_a_wrong_one_is_refused(files, patch_file):
    first = srdata.train(files[0], steps=4, output_dir="a")
    second = srdata.train(files[0], weights=first.last, steps=1, output_dir="b")
    assert second.arch == "espcn" and saved(second.last)["version"] == 1
    assert (
        max(
            (a - b).abs().max()
            for a, b in zip(weights(first.last), weights(second.last), strict=True)
        )
        < 1e-6
    )
    with pytest.raises(SRDataError, match="enlarges by 2, not by 3"):
        srdata.train(patch_file, weights=first.last)
    with pytest.raises(SRDataError, match=r"takes 3 channels.* --color rgb"):
        srdata.train(srdata.prepare(files[1], scale=2, preset="espcn").path, weights=first.last)


def test_a_network_that_works_to_255_is_trained_and_scored_so(files):
    Path("net.py").write_text(
        NET.replace(
            "return self.up", "assert x.max() > 1 or not self.training\n        return self.up"
        )
    )
    run = srdata.train(files[0], model="net.py:Net", model_range=255, steps=2, eval_file=files[1])
    row = srdata.evaluate(files[1], model="net.py:Net", weights=run.last)[1]
    assert saved(run.last)["white"] == 255 and row.psnr == pytest.approx(run.log[-1].psnr)


def test_each_loss_is_the_one_that_is_logged(files):
    options = {"steps": 1, "force": True, "batch_size": 1000, "flips": False, "random_crop": False}
    names = ("mse", "l1", "charbonnier", "torch.nn:L1Loss")
    runs = [srdata.train(files[0], loss=name, learning_rate=1e-12, **options) for name in names]
    lr, hr = next(iter(srdata.PatchLoader(H5PatchDataset(files[0]), 1000)))
    error = (srdata.models.load(runs[0].last)(lr) - hr).detach()
    expected = [error**2, error.abs(), (error**2 + 1e-6).sqrt(), error.abs()]
    assert [run.log[0].loss for run in runs] == pytest.approx(
        [e.mean().item() for e in expected], 1e-4
    )
    for loss, message in ("l2", "takes mse, l1"), (lambda a, b: a - b, "one number"):
        with pytest.raises(SRDataError, match=message):
            srdata.train(files[0], loss=loss, **options)


@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_mixed_precision_stays_near_full_precision_and_resumes(files, half, monkeypatch):
    monkeypatch.setattr(trainer, "_half_type", lambda network, device: half)
    runs = [srdata.train(files[0], steps=4, amp=amp, output_dir=str(amp)) for amp in (False, True)]
    assert runs[0].log[0].loss != runs[1].log[0].loss == pytest.approx(runs[0].log[0].loss, 0.1)
    srdata.train(files[0], steps=2, amp=True, output_dir="b")
    resumed = srdata.train(files[0], steps=4, amp=True, output_dir="b", resume=True)
    assert same(weights(resumed.last), weights(runs[1].last))
    assert saved(resumed.last)["training"]["scaler"] == saved(runs[1].last)["training"]["scaler"]


def test_an_edsr_file_trains_on_random_crops_and_flips_unless_its_run_began_without(files):
    def trained(pairs, folder, **options):
        return weights(srdata.train(pairs, output_dir=folder, **{"steps": 4} | options).last)

    augmented = H5PatchDataset(files[0], random_crop=True, flips=True, patch_size=8)
    assert same(trained(files[0], "a", patch_size=8), trained(augmented, "b"))
    on_grid = trained(H5PatchDataset(files[0]), "c")
    assert same(trained(files[0], "d", random_crop=False, flips=False), on_grid)
    trained(H5PatchDataset(files[0]), "e", steps=2)
    assert same(trained(files[0], "e", resume=True), on_grid)
    assert "random_crop=True, flips=True)" in cli("prepare", "--preset", "edsr").output


def test_a_resumed_run_keeps_its_range_and_spandrel_is_not_given_such_a_network(files):
    options = {"model": Compact(num_feat=8, num_conv=1, upscale=2)}
    srdata.train(files[0], model_range=255, steps=1, **options)
    run = srdata.train(files[0], steps=2, resume=True, **options)
    assert saved(run.last)["white"] == 255
    with pytest.raises(SRDataError, match=r"0 to 255.*--model"):
        srdata.evaluate(files[1], weights=run.last)


def test_a_loaded_module_is_fine_tuned_gently_even_if_it_does_not_beat_bicubic(files):
    module = srdata.models.load(srdata.train(files[0], steps=1).last)
    run = srdata.train(files[0], model=module, steps=1, output_dir="b")
    assert saved(run.last)["training"]["settings"]["learning_rate"] == 5e-5


def test_further_outputs_and_a_last_batch_of_one_do_not_stop_a_run(files):
    class Net(torch.nn.Sequential):
        def forward(self, x):
            assert len(x) > 1 or not self.training
            return (super().forward(x), None) if self.training else super().forward(x)

    net = Net(torch.nn.Conv2d(3, 12, 1), torch.nn.PixelShuffle(2))
    size = len(H5PatchDataset(files[0])) - 1
    assert srdata.train(files[0], model=net, batch_size=size, epochs=2).log[-1].steps == 2
