import pickle

import numpy as np
import pytest
import torch
from helpers import (
    TORCH_DEVICES,
    decibels,
    everything,
    joined,
    photo,
    put_image,
    same,
    write_images,
)
from torch.utils.data import DataLoader

import srdata
from srdata import Degradation, H5PatchDataset, PatchLoader, SRDataError
from srdata.degradations import torch as torch_runner
from srdata.loading import fetcher

CLEAN = [{"resize": {"factor": 1}}]
SMOOTH = [
    {"sharpen": {"p": 0.5}},
    {"blur": {"sigma": [0.2, 3], "anisotropic": 0.5}},
    {"resize": {"factor": [0.3, 1.3], "method": ["matlab", "area", "bilinear", "bicubic"]}},
    {"sinc": {"cutoff": [0.4, 1], "size": [3, 9], "p": 0.5}},
]
GEOMETRIES = [
    {"preset": "edsr", "scale": 2, "patch_size": 16, "stride": 14},
    {
        "preset": "edsr",
        "scale": 1,
        "patch_size": 21,
        "stride": 30,
        "dtype": "float32",
        "noise": 1e-9,
    },
    {"preset": "espcn", "scale": 5, "patch_size": 7, "label_border": 3, "dtype": "uint16"},
    {"preset": "srcnn", "scale": 3, "label_border": 6, "stride": 25, "aug_rotations": [0, 90]},
    {"preset": "vdsr", "scale": [2, 3, 4], "min_std": 20},
]


@pytest.fixture(scope="module")
def live(images):
    options = {"preset": "realesrgan", "scale": 2, "patch_size": 16, "stride": 12}
    return srdata.prepare(images, images.parent / "live.h5", **options).path


def in_epoch(dataset, epoch=0):
    dataset.set_epoch(epoch)
    return everything(dataset)


def test_a_sample_depends_on_seed_epoch_and_index_alone(live, monkeypatch):
    dataset = H5PatchDataset(live, flips=True, seed=3)
    expected = in_epoch(dataset, 2)
    assert same(joined(DataLoader(dataset, 4, num_workers=2)), expected)
    assert same(everything(pickle.loads(pickle.dumps(dataset))), expected)
    for size, jobs in ((1, 1), (5, 3), (100, None)):
        dataset.set_epoch(2)
        assert same(joined(PatchLoader(dataset, size, jobs=jobs)), expected)
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in (0, 1):
        monkeypatch.setenv("RANK", str(rank))
        dataset.set_epoch(2)
        share = [side[: len(dataset) // 2 * 2][rank::2] for side in expected]
        assert same(joined(PatchLoader(dataset, 3)), share)


def test_every_read_epoch_seed_and_repeat_draws_afresh(live):
    dataset = H5PatchDataset(live, random_crop=False)
    reads = [dataset[0], dataset[0]]
    reads.append([side[0] for side in in_epoch(dataset, 7)])
    reads.append(H5PatchDataset(live, random_crop=False, seed=1)[0])
    assert len({lr.numpy().tobytes() for lr, _ in reads}) == 4
    assert all(torch.equal(hr, reads[0][1]) for _, hr in reads)
    inputs, _ = joined(PatchLoader(dataset, 8, num_samples=2 * len(dataset)))
    assert len(inputs.unique(dim=0)) == 2 * len(dataset)


def test_the_preset_crops_at_random_unless_told_not_to(live):
    def labels(epoch, **options):
        return in_epoch(H5PatchDataset(live, **options), epoch)[1]

    assert not torch.equal(labels(0), labels(1))
    assert torch.equal(labels(0, random_crop=False), labels(1, random_crop=False))


def test_a_loader_resumes_exactly(live):
    first, second = (PatchLoader(H5PatchDataset(live), 2, True, jobs=2) for _ in range(2))
    batches = iter(first)
    next(batches), next(batches)
    second.load_state_dict(first.state_dict())
    assert same(joined(batches), joined(second))


def test_locate_gives_the_draws_that_made_the_pair(images):
    path = srdata.prepare(images, "a.h5", preset="edsr", scale=2, patch_size=16, stride=12).path
    chain = [{"blur": {"sigma": [0.5, 3], "p": 0.7}}, {"round": {"bits": [2, 6]}}]
    dataset = H5PatchDataset(path, degrade=chain, with_index=True)
    for lr, _, (index,) in PatchLoader(dataset, shuffle=True):
        replayed = H5PatchDataset(path, degrade=dataset.locate(index).draws)
        assert torch.equal(replayed[index][0], lr[0])


@pytest.mark.parametrize("options", GEOMETRIES)
def test_a_chain_that_does_nothing_gives_the_stored_pairs(images, options):
    path = srdata.prepare(images, "a.h5", **options).path
    stored, made = (
        in_epoch(H5PatchDataset(path, random_crop=True, flips=True, degrade=chain))
        for chain in (None, CLEAN)
    )
    assert torch.equal(made[1], stored[1])
    assert (made[0] - stored[0]).abs().max() < 1.01 / 255


def test_a_live_file_serves_what_degrade_gives_without_a_rebuild(images, live):
    plain = srdata.prepare(images, "a.h5", preset="edsr", scale=2, patch_size=9, jpeg=20).path
    options = {"patch_size": 10, "stride": 20, "random_crop": True}
    recut = H5PatchDataset(live, **options), H5PatchDataset(plain, degrade="realesrgan", **options)
    assert same(*map(in_epoch, recut))
    whole = in_epoch(recut[0])[0]
    halves = torch.cat([in_epoch(half)[0] for half in recut[0].split(0.5)])
    assert torch.equal(halves.unique(dim=0), whole.unique(dim=0))


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        [{"blur": {"sigma": 6}}],
        [{"blur": {"sigma": 3}}, {"resize": {"factor": 0.5}}, {"blur": {"sigma": 3}}],
        [{"resize": {"factor": 1, "of": "lr"}}, {"sinc": {"cutoff": 0.4}}],
        ["sharpen"],
    ],
)
def test_a_patch_is_a_piece_of_the_whole_degraded_image_right_to_its_border(steps):
    put_image("in/a.png", photo(192, 224))
    srdata.prepare("in", "a.h5", preset="edsr", scale=4, patch_size=8, stride=8, degrade=steps)
    dataset, chain = H5PatchDataset("a.h5"), Degradation(steps)
    hr = torch.tensor(photo(192, 224).transpose(2, 0, 1) / 255).float()
    lr, hr = chain(hr, 4), chain.label(hr)
    for index, (patch, label) in enumerate(dataset):
        y, x = dataset.locate(index).y, dataset.locate(index).x
        assert (patch - lr[:, y // 4 :, x // 4 :][:, :8, :8]).abs().max() < 0.6 / 255
        assert (label - hr[:, y:, x:][:, :32, :32]).abs().max() < 0.6 / 255


@pytest.mark.slow
@pytest.mark.parametrize("chain, scale", [("realesrgan", 2), ([{"jpeg": {"quality": 15}}], 1)])
def test_a_patchs_border_is_as_degraded_as_its_middle(chain, scale):
    put_image("in/a.png", photo(512, 512)[:400, :400])
    options = {"preset": "edsr", "scale": scale, "patch_size": 12, "stride": 12 // scale}
    path = srdata.prepare("in", "a.h5", **options, degrade=chain).path
    made, clean = (
        joined(PatchLoader(H5PatchDataset(path, random_crop=True, degrade=each), 64, jobs=1))[0]
        for each in (None, CLEAN)
    )
    error = (made - clean).abs().mean(dim=(0, 1)).numpy()
    ring = np.concatenate([error[0], error[-1], error[:, 0], error[:, -1]]).mean()
    assert ring == pytest.approx(error[3:-3, 3:-3].mean(), rel=0.04)


def test_jpeg_blocks_begin_anywhere_in_a_patch(images):
    options = {"scale": 1, "patch_size": 40, "stride": 8, "degrade": [{"jpeg": {"quality": 5}}]}
    inputs, _ = in_epoch(H5PatchDataset(srdata.prepare(images, "a.h5", **options).path))
    for lines in (inputs, inputs.mT):
        jumps = lines.diff().abs().sum(dim=(1, 2))[:, :32].reshape(-1, 4, 8).sum(dim=1)
        assert np.bincount(jumps.argmax(dim=1), minlength=8).min() > len(inputs) / 25


def test_deep_planes_keep_their_depth():
    put_image("in/a.png", np.full((64, 64), 30_000, np.uint16))
    srdata.prepare("in", "a.h5", scale=1, patch_size=64, degrade=[{"noise": {"sigma": 0.1}}])
    lr, hr = H5PatchDataset("a.h5")[0]
    assert ((lr - hr) * 255).std() == pytest.approx(0.1, rel=0.05)


def test_a_file_without_planes_cannot_be_degraded(images):
    srdata.prepare(images, "cut.h5", layout="classic")
    with pytest.raises(SRDataError, match="no planes for a chain"):
        H5PatchDataset("cut.h5", degrade="mild")


def test_check_reads_only_some_of_a_live_dataset(images):
    dataset = H5PatchDataset(srdata.prepare(images, "a.h5", stride=4, degrade="denoise").path)
    assert srdata.check(dataset).samples == 256 < len(dataset)


@pytest.fixture(params=TORCH_DEVICES)
def on_device(request, monkeypatch):
    def read(dataset, size):
        with monkeypatch.context() as patch:
            patch.setattr(fetcher, "CUTTING_DEVICES", (request.param,))
            patch.setattr(fetcher, "CpuChainCutter", None)
            dataset.set_epoch(0)
            batches = list(PatchLoader(dataset, size, device=request.param))
        assert {side.device.type for batch in batches for side in batch} == {request.param}
        return [side.cpu() for side in joined(batches)]

    return read


@pytest.mark.slow
@pytest.mark.parametrize("options", GEOMETRIES)
@pytest.mark.parametrize("steps", [SMOOTH, SMOOTH[1:]], ids=["sharpened", "plain"])
def test_a_device_makes_the_pairs_that_the_cpu_makes(images, on_device, options, steps):
    path = srdata.prepare(images, "a.h5", **options).path
    dataset = H5PatchDataset(path, random_crop=True, flips=True, degrade=steps)
    made, expected = on_device(dataset, 5), in_epoch(dataset)
    assert steps == SMOOTH or torch.equal(made[1], expected[1])
    for ours, theirs in zip(made, expected, strict=True):
        assert (ours - theirs).abs().max() < 1.01 / 255
        assert decibels(ours, theirs) > 75


def test_a_device_shifts_jpeg_blocks_as_the_cpu_does(live, on_device):
    dataset = H5PatchDataset(live, degrade=[*SMOOTH[1:], {"jpeg": {"quality": [30, 95]}}])
    assert decibels(on_device(dataset, 4)[0], in_epoch(dataset)[0]) > 45


def test_a_device_draws_the_same_noise_in_any_batch_and_beside_stored_pairs(
    live, on_device, monkeypatch
):
    write_images("more", [(40, 40)])
    stored = srdata.prepare("more", "b.h5", preset="edsr", scale=2, patch_size=16, stride=2).path
    dataset = H5PatchDataset([live, stored])
    together = on_device(dataset, 7)
    monkeypatch.setattr("srdata.degradations.torch.VALUES_AT_ONCE", 50_000)
    assert decibels(on_device(dataset, 3)[0], together[0]) > 50
    assert same([side[-9:] for side in together], everything(H5PatchDataset(stored)))


def test_small_patches_with_wide_margins_do_not_overfill_a_device(images, on_device, monkeypatch):
    canvases, run = [], torch_runner.run
    monkeypatch.setattr(torch_runner, "VALUES_AT_ONCE", 200_000)
    monkeypatch.setattr(
        torch_runner, "run", lambda hr, *rest: canvases.append(hr) or run(hr, *rest)
    )
    srdata.prepare(images, "a.h5", patch_size=6, degrade=[{"blur": {"sigma": [0, 10]}}])
    on_device(H5PatchDataset("a.h5"), 100)
    assert 100_000 < max(canvas.values.numel() for canvas in canvases) <= 200_000
