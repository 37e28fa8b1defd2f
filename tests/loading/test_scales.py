"""Fractional scales, several scales in one file, and a new scale for each sample."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, panning, same, write_clip, write_images
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader

import srdata
from srdata import H5PatchDataset, PatchLoader, SRDataError
from srdata.store.compact.scaled import _distinct

SMALL = {"preset": "edsr", "patch_size": 12, "stride": 12}
NOTHING = [{"resize": {"factor": 1, "of": "lr"}}]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    frames = [panning(1, number, 101 + number, 110)[0] for number in range(3)]
    return Path(write_clip(tmp_path_factory.mktemp("scales") / "photos", frames))


@pytest.fixture(scope="module")
def several(photos):
    return srdata.prepare(photos, photos.parent / "a.h5", scale=[2, 3, 4], **SMALL).path


def upright(patch, at):
    turned = np.rot90(patch, at.rotation // 90)[:, :: -1 if at.flipped else 1]
    return torch.tensor(turned.transpose(2, 0, 1) / np.float32(255))


def expected(photos, at, block):
    """Cut the pair from the whole picture, cropped to ``block`` and shrunk."""
    hr = np.asarray(Image.open(photos / at.source))
    hr = hr[: len(hr) // block * block, : hr.shape[1] // block * block]
    y, x, side = round(at.y / at.scale), round(at.x / at.scale), round(12 * at.scale)
    assert at.y % block == at.x % block == 0
    lr = srdata.imresize(hr, 1 / at.scale)[y : y + 12, x : x + 12]
    return upright(lr, at), upright(hr[at.y : at.y + side, at.x : at.x + side], at)


@pytest.mark.parametrize("numba", ["", "1"])
@pytest.mark.parametrize("scale, block", [(1.5, 3), ("4/3", 4), ("2.25", 9)])
def test_patches_at_a_fraction_cover_whole_pixels(photos, scale, block, numba, monkeypatch):
    monkeypatch.setenv("SRDATA_NO_NUMBA", numba)
    built = srdata.prepare(photos, scale=scale, **SMALL)
    assert built.pairs == srdata.prepare(photos, scale=scale, dry_run=True, **SMALL).pairs
    assert built.format_version == 3 and srdata.verify(built.path).ok
    for random in False, True:
        dataset = H5PatchDataset(built.path, random_crop=random, flips=random)
        for index in range(0, len(dataset), 5):
            assert same(dataset[index], expected(photos, dataset.locate(index), block))


def test_a_size_that_splits_a_pixel_is_refused_but_a_presets_own_gives_way(photos):
    with pytest.raises(SRDataError, match=r"x1.5, --patch-size 17 .* such as 16 or 18"):
        srdata.prepare(photos, scale=1.5, preset="espcn", patch_size=17)
    assert srdata.prepare(photos, scale=1.5, preset="espcn").hr_shape == (1, 27, 27)
    assert (
        "photos_srcnn_x1.3333.h5" in cli("prepare", "--images-dir", photos, "--scale", "4/3").output
    )
    for scale in 0.5, "1/0", "two", 3.14159, True, float("nan"), "1e999999999":
        with pytest.raises(SRDataError, match="--scale must be"):
            srdata.prepare(photos, scale=scale)


def test_given_lr_and_a_chain_at_a_fraction_equal_ours(photos):
    ours = srdata.prepare(photos, "a.h5", scale=1.5, **SMALL).path
    srdata.export(ours, "out", to="images")
    given = srdata.prepare(photos, "b.h5", lr_dir="out/LR", scale=1.5, **SMALL).path
    dataset, chained = H5PatchDataset(ours), H5PatchDataset(ours, degrade=NOTHING)
    for index in range(0, len(dataset), 7):
        assert same(dataset[index], H5PatchDataset(given)[index])
        assert (dataset[index][0] - chained[index][0]).abs().max() < 2.5 / 255
    assert srdata.Degradation.load("realesrgan")(torch.rand(3, 48, 51), 1.5).shape == (3, 32, 34)


def test_several_scales_store_hr_once(photos, several):
    pixels = sum(np.asarray(Image.open(path)).size for path in photos.iterdir())
    assert pixels < srdata.info(several).size < pixels + 5000 and srdata.verify(several).ok
    assert srdata.export(several, "out", to="images").pairs == 9
    assert srdata.preview(several, "a.png").indices
    with pytest.raises(SRDataError, match="file for each --scale"):
        srdata.export(several, "classic.h5")


@pytest.mark.parametrize("preset", ["edsr", "espcn", "srcnn"])
@pytest.mark.parametrize("scale, numba", [(3, ""), (1.5, ""), (1.5, "1")])
def test_one_scale_of_them_equals_its_own_build(photos, preset, scale, numba, monkeypatch):
    monkeypatch.setenv("SRDATA_NO_NUMBA", numba)
    options = SMALL | {"preset": preset, "aug_rotations": [0, 90]}
    own = H5PatchDataset(srdata.prepare(photos, scale=scale, **options).path)
    chosen = H5PatchDataset(srdata.prepare(photos, scale=[2, 4], **options).path, scales=[scale])
    assert len(own) == len(chosen) and all(same(own[i], chosen[i]) for i in range(0, len(own), 3))


LOADERS = {
    "plain": lambda dataset: DataLoader(dataset, 4, shuffle=True),
    "workers": lambda dataset: DataLoader(dataset, 4, shuffle=True, num_workers=2),
    "joined": lambda dataset: DataLoader(ConcatDataset([dataset]), 4, shuffle=True),
    "ours": lambda dataset: PatchLoader(dataset, 4, shuffle=True, jobs=2),
    "ours, joined": lambda dataset: PatchLoader(ConcatDataset([dataset, []]), 4, shuffle=True),
}


@pytest.mark.parametrize("loader", LOADERS)
def test_each_batch_has_one_scale_under_any_loader(photos, several, loader):
    options = {"with_scale": True, "with_index": True, "flips": True, "stride": 3}
    dataset, seen = H5PatchDataset(several, scales=[1.5, 2, 4], **options), set()
    for lr, hr, scales, indices in LOADERS[loader](dataset):
        (scale,) = set(scales.tolist())
        at = dataset.locate(indices[-1])
        assert at.scale == scale
        assert same((lr[-1], hr[-1]), expected(photos, at, {1.5: 3, 2: 2, 4: 4}[scale]))
        seen.add(scale)
    assert seen == {1.5, 2, 4}


@pytest.mark.parametrize("memory", [None, "100MB"])
def test_ranks_take_one_scale_at_a_step_and_resume(several, memory, monkeypatch):
    def loader(rank):
        monkeypatch.setenv("RANK", str(rank)), monkeypatch.setenv("WORLD_SIZE", "2")
        dataset = H5PatchDataset([several, several], with_scale=True, stride=4, seed=rank)
        return PatchLoader(dataset, 3, shuffle=True, memory=memory)

    first, second = list(loader(0)), list(loader(1))
    scales = [[int(batch[2][0]) for batch in batches] for batches in (first, second)]
    assert scales[0] == scales[1] and set(scales[0]) == {2, 3, 4}
    stopped, resumed = loader(1), loader(1)
    next(iter(stopped))
    resumed.load_state_dict(stopped.state_dict())
    assert all(same(a, b) for a, b in zip(resumed, second[1:], strict=True))


def test_scales_go_with_chains_clips_and_a_trainers_options(several):
    lr, hr, scale = H5PatchDataset(several, degrade="realesrgan", with_scale=True)[0]
    assert (lr.shape[-1], hr.shape[-1]) == (12, 12 * scale)
    clip = srdata.prepare(write_clip("clip", panning(4)), scale=[2, 3], frames=3, **SMALL).path
    assert H5PatchDataset(clip, scales=[3])[0][1].shape == (3, 3, 36, 36)
    options = {"dataroot_gt": several, "phase": "train", "scale": 3, "gt_size": 48}
    assert srdata.BasicSRDataset(options)[0]["lq"].shape == (3, 16, 16)


@pytest.mark.parametrize("degrade", [None, NOTHING])
def test_a_sample_of_points_is_liifs(photos, several, degrade):
    options = {"flips": True, "with_scale": True, "with_index": True, "degrade": degrade}
    dataset, sides = H5PatchDataset(several, scale_range=(1, 4), points=100, **options), set()
    for batch in PatchLoader(dataset, 5, shuffle=True):
        assert batch["coord"].shape[1:] == batch["cell"].shape[1:] == (100, 2)
        for row, at in enumerate(map(dataset.locate, batch["index"])):
            side = round(12 * batch["scale"][row].item())
            crop = np.asarray(Image.open(photos / at.source))[at.y :, at.x :][:side, :side]
            lr = upright(srdata.imresize(crop, size=(12, 12)), at)
            assert (batch["inp"][row] - lr).abs().max() <= (4 / 255 if degrade else 0)
            places = (batch["coord"][row] + 1) * side / 2 - 0.5
            rows, columns = places.round().long().T
            assert (places - places.round()).abs().max() < 1e-4
            assert len(set((rows * side + columns).tolist())) == 100
            assert batch["gt"][row].equal(upright(crop, at)[:, rows, columns].T)
            assert batch["cell"][row].eq(2 / side).all()
            sides.add(side)
    assert len(sides) > 6 and min(sides) >= 12 and max(sides) <= 48


def test_points_replay_under_any_loader(several):
    dataset = H5PatchDataset(several, scale_range=(1, 4))
    dataset.set_epoch(3)
    ours = next(iter(PatchLoader(dataset, 4)))
    theirs = next(iter(DataLoader(pickle.loads(pickle.dumps(dataset)), 4)))
    assert set(ours) == {"inp", "coord", "cell", "gt"} and ours["gt"].shape == (4, 144, 3)
    assert all(ours[key].equal(theirs[key]) and ours[key][1].equal(dataset[1][key]) for key in ours)
    assert srdata.check(dataset, lambda inp, coord, cell: coord[..., [0, 1, 1]]).samples
    dataset.set_epoch(4)
    assert not dataset[1]["coord"].equal(ours["coord"][1])


def test_every_pixel_is_as_likely_to_be_a_point():
    keys = np.random.RandomState(0).randint(2**62, size=4000, dtype=np.int64).tolist()
    counts = np.bincount(np.concatenate([_distinct(600, 60, key) for key in keys]))
    assert len(counts) == 600 and counts.std() < 1.2 * np.sqrt(400)


def test_what_cannot_be_served_is_refused(photos, several):
    noisy = srdata.prepare(photos, scale=2, noise=5, **SMALL).path
    for path, options, message in (
        (noisy, {"scales": [2, 3]}, "not plain bicubic"),
        (several, {"scales": [1, 2]}, "equal its label"),
        (several, {"scales": [2, 1.2]}, "such as 10 or 15"),
        (several, {"scale_range": (4, 1)}, "low, high"),
        (several, {"scale_range": (1, 4), "points": 145}, "at most 144"),
        (several, {"scale_range": (1, 400)}, "may be 2,048"),
        (several, {"points": 10}, "goes with scale_range"),
        ([several, noisy], {}, "Cannot join"),
    ):
        with pytest.raises(SRDataError, match=message):
            H5PatchDataset(path, **options)


def test_images_that_are_exported_at_a_fraction_line_up_with_any_enlargement():
    write_images("in", [(128, 125)])  # LIIF's crop of these sides ends inside a block.
    built = srdata.prepare("in", scale=1.5, preset="edsr", eval=True)
    srdata.export(built.path, "out", to="images")
    srdata.upscale("out/LR", "large", model="bicubic", scale=1.5)
    plain, enlarged = srdata.evaluate("in", scale=1.5, results_dir="large")
    (paired,) = srdata.evaluate("out/HR", scale=1.5, lr_dir="out/LR")
    assert [enlarged.psnr, paired.psnr] == pytest.approx([plain.psnr] * 2, abs=0.1)
