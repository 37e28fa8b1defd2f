import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from helpers import cli, everything, photo, same
from PIL import Image

import srdata
from srdata import Degradation, H5EvalDataset, H5PatchDataset, SRDataError, SRDataWarning
from srdata.degradations import opencv

LIVE = {"preset": "realesrgan", "scale": 2, "patch_size": 16, "stride": 12}


def png(path):
    return torch.tensor(np.asarray(Image.open(path)).transpose(2, 0, 1)) / 255


def test_a_live_file_stores_hr_alone_and_its_chain(images):
    foreseen = srdata.prepare(images, "a.h5", **LIVE, dry_run=True)
    built = srdata.prepare(images, "a.h5", **LIVE)
    with h5py.File("a.h5") as file:
        assert file.attrs["format_version"] == built.format_version == 2
        assert len(file["pixels"]) == 3 * (70 * 90 + 100 * 64 + 60 * 60 + 82 * 76)
        assert (file["pixels"][: 3 * 70 * 90] == photo(70, 90).transpose(2, 0, 1).ravel()).all()
    assert Degradation(built.recipe["chain"]) == Degradation.load("realesrgan")
    assert (foreseen.pairs, foreseen.size) == (built.pairs, pytest.approx(built.size, rel=0.06))
    shown = cli("info", "a.h5").output
    assert "realesrgan, drawn afresh for each sample" in shown
    assert "- jpeg: {quality: [30, 95]}" in shown


def test_the_preset_cuts_64_pixels_of_rgb():
    built = srdata.prepare(preset="realesrgan", scale=4)
    assert (built.lr_shape, built.hr_shape) == ((3, 64, 64), (3, 256, 256))
    assert (built.recipe["stride"], built.path) == (64, "samples_realesrgan_x4.h5")


def test_a_live_file_needs_the_extra_only_to_make_pairs(images, monkeypatch):
    srdata.prepare(images, "a.h5", **LIVE)
    monkeypatch.setitem(sys.modules, "yaml", None)
    monkeypatch.setitem(sys.modules, "cv2", None)
    opencv.opencv.cache_clear()
    assert srdata.verify("a.h5").ok
    assert "9 steps, drawn afresh" in cli("info", "a.h5").output
    with pytest.raises(SRDataError, match="`degrade` extra"):
        H5PatchDataset("a.h5")


@pytest.mark.parametrize("whole_images", [False, True])
def test_shards_and_an_executor_build_the_same_bytes(images, whole_images):
    options = {"preset": "realesrgan", "scale": 2, "eval": True} if whole_images else LIVE
    srdata.prepare(images, "one.h5", **options)
    shards = [srdata.prepare(images, f"{i}.h5", **options, shard=(i, 3)).path for i in range(3)]
    srdata.merge(shards, "merged.h5")
    with ThreadPoolExecutor(2) as pool:
        srdata.prepare(images, "pool.h5", **options, executor=pool)
    assert len({Path(f"{name}.h5").read_bytes() for name in ("one", "merged", "pool")}) == 1
    if not whole_images:
        assert same(everything(H5PatchDataset(shards)), everything(H5PatchDataset("one.h5")))


def test_shards_with_different_chains_do_not_merge(images):
    for shard, sigma in enumerate((1, 2)):
        srdata.prepare(
            images, f"{shard}.h5", shard=(shard, 2), degrade=[{"blur": {"sigma": sigma}}]
        )
    with pytest.raises(SRDataError, match=r"another build.*chain .* other values"):
        srdata.merge(["0.h5", "1.h5"], "merged.h5")


def test_verify_finds_a_changed_pixel_of_a_live_file(images):
    srdata.prepare(images, "a.h5", **LIVE)
    with h5py.File("a.h5", "r+") as file:
        file["pixels"][-1] ^= 1
    assert srdata.verify("a.h5").problems == ["img03.png: its pixels do not match their checksum."]


def test_eval_freezes_draws_that_follow_the_seed_and_the_pixels(images):
    def inputs(folder, seed):
        srdata.prepare(folder, "a.h5", preset="realesrgan", scale=2, eval=True, seed=seed)
        return [lr for lr, _ in H5EvalDataset("a.h5")]

    Path("alone").mkdir()
    shutil.copy(images / "img02.png", "alone/renamed.png")
    first = inputs(images, 0)
    assert same(first, inputs(images, 0))
    assert same(first[2:3], inputs("alone", 0))
    assert not any(map(torch.equal, first, inputs(images, 1)))
    assert "with its draws frozen" in cli("info", "a.h5").output


@pytest.mark.parametrize("preset", ["edsr", "srcnn"])
def test_an_eval_file_records_the_draws_that_made_each_image(images, preset):
    chain = [{"blur": {"sigma": [0.5, 3]}}, {"jpeg": {"quality": [20, 90]}}]
    srdata.prepare(images, "a.h5", preset=preset, scale=2, eval=True, degrade=chain)
    dataset = H5EvalDataset("a.h5")
    for index, (lr, hr) in enumerate(dataset):
        expected = Degradation(dataset.locate(index).draws)(hr, 2)
        expected = srdata.imresize(expected, 2).clamp(0, 1) if preset == "srcnn" else expected
        assert (lr - expected).abs().max() < 0.51 / 255
    assert len({json.dumps(dataset.locate(index).draws) for index in range(4)}) == 4


def test_exported_patches_are_the_first_epoch(images):
    srdata.prepare(images, "a.h5", **LIVE)
    srdata.prepare(images, "five.h5", **LIVE, seed=5)
    first, fifth = (everything(H5PatchDataset(f, random_crop=False)) for f in ("a.h5", "five.h5"))
    srdata.export("a.h5", "cut.h5")
    assert cli("export", "a.h5", "-o", "other.h5", "--seed", 5).exit_code == 0
    with pytest.warns(SRDataWarning, match="one draw of each pair"):
        srdata.prepare(images, "classic.h5", **LIVE, layout="classic")
    for path, expected in (("cut.h5", first), ("classic.h5", first), ("other.h5", fifth)):
        dataset = H5PatchDataset(path)
        assert same(everything(dataset), expected)
        assert same(everything(dataset), expected)
    assert not torch.equal(first[0], fifth[0])
    assert srdata.info("cut.h5").content_id != srdata.info("other.h5").content_id
    with pytest.raises(SRDataError, match="no live chain for --seed"):
        srdata.export("cut.h5", "again.h5", seed=1)


@pytest.mark.parametrize("scale", [1, 2])
def test_exported_images_are_those_of_an_eval_file(images, scale):
    options = {"preset": "edsr", "scale": scale, "degrade": ["sharpen", {"noise": {"sigma": 9}}]}
    srdata.export(srdata.prepare(images, "a.h5", **options, patch_size=8).path, "out", to="images")
    frozen = H5EvalDataset(srdata.prepare(images, "b.h5", **options, eval=True).path)
    for number, pair in enumerate(frozen):
        assert same([png(f"out/{side}/img{number:02d}.png") for side in ("LR", "HR")], pair)


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--degrade", "mild", "--noise", 5], "--noise cannot be added"),
        (["--preset", "realesrgan", "--jpeg", 50], "--jpeg cannot be added"),
        (["--degrade", "mild", "--lr-dir", "."], "would throw yours away"),
        (["--degrade", "mild", "--compat"], "have no --degrade"),
    ],
)
def test_a_chain_goes_with_no_other_source_of_inputs(images, flags, message):
    result = cli("prepare", "--images-dir", images, *flags)
    assert result.exit_code == 2
    assert message in " ".join(result.output.split())
