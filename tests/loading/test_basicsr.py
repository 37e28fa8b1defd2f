"""`BasicSRDataset`, alone and inside BasicSR itself."""

import importlib.util
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from helpers import photo, put_image, python, write_images
from torch.utils.data import DataLoader

import srdata
from srdata import BasicSRDataset, SRDataError, SRDataWarning

SHARPENING = [{"sharpen": {}}, {"noise": {"sigma": 9}}]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("basicsr")
    images = write_images(folder / "in", [(200, 220), (180, 190)])
    return [
        srdata.prepare(images, folder / f"{whole}.h5", scale=2, preset="edsr", eval=whole).path
        for whole in (False, True)
    ]


def options(path, **more):
    return {"name": "a", "dataroot_gt": path, "phase": "train", "scale": 2} | more


def crops(loader):
    return [label.numpy().tobytes() for batch in loader for label in batch["gt"]]


@pytest.mark.parametrize("size", [{"gt_size": 64}, {"patch_size": 32}, {"lq_size": 32}])
def test_each_trainers_options_give_aligned_pairs_of_their_size(files, size):
    given = options([files[0]], use_rot=False, **size)
    for dataset in BasicSRDataset(given), BasicSRDataset(SimpleNamespace(**given, mean=None)):
        batch = next(iter(DataLoader(dataset, len(dataset))))
        assert batch["lq"].shape[1:] == (3, 32, 32) and batch["gt"].shape[1:] == (3, 64, 64)
        assert {Path(path).name for path in batch["gt_path"]} == {"img00.png", "img01.png"}
        for lr, hr in zip(batch["lq"], batch["gt"], strict=True):
            lr, hr = ((each * 255).round().byte().permute(1, 2, 0).numpy() for each in (lr, hr))
            np.testing.assert_array_equal(srdata.imresize(hr, 0.5)[2:-2, 2:-2], lr[2:-2, 2:-2])


@pytest.mark.parametrize("mirrors, turns, count", [(0, 0, 1), (1, 0, 2), (0, 1, 4), (1, 1, 8)])
def test_the_two_flags_give_basicsrs_orientations(mirrors, turns, count):
    put_image("in/a.png", image := photo(96, 96))
    path = srdata.prepare("in", scale=2, preset="edsr").path
    dataset = BasicSRDataset(options(path, use_hflip=mirrors, use_rot=turns), seed=0)
    views = [image, image[:, ::-1]][: 1 + mirrors]
    views += [view[::-1] for view in views if turns]
    views += [view.transpose(1, 0, 2) for view in views if turns]
    seen = [(dataset[0]["gt"] * 255).round().byte().permute(1, 2, 0) for _ in range(100)]
    assert {each.numpy().tobytes() for each in seen} == {view.tobytes() for view in views}
    assert len(views) == count


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_crops_are_fresh_for_repeats_epochs_and_a_resume_with_the_same_seeds(files, workers):
    seen = []
    for _ in range(2):
        torch.manual_seed(0)
        dataset = BasicSRDataset(options(files[0], gt_size=32))
        loader = DataLoader(dataset, 8, sampler=[0] * 48, num_workers=workers)
        seen += crops(loader) + crops(loader)
    assert len(set(seen)) > 0.95 * len(seen)


def test_a_seed_repeats_a_run_and_ranks_still_differ(files, monkeypatch):
    def run(rank):
        monkeypatch.setattr("srdata.loading.basicsr.rank_and_world", lambda: (rank, 2))
        torch.manual_seed(0)
        return crops(DataLoader(BasicSRDataset(options(files[0]), seed=1), 2))

    assert run(0) == run(0) and not set(run(0)) & set(run(1))


def test_validation_serves_whole_images_with_their_names_and_any_normalisation(files):
    dataset = BasicSRDataset(options(files[1], phase="val", mean=[0.5] * 3, std=[0.25] * 3))
    lr, hr = srdata.H5EvalDataset(files[1])[1]
    sample = dataset[1]
    assert sample["lq"].equal((lr - 0.5) * 4) and sample["gt"].equal((hr - 0.5) * 4)
    assert len(dataset) == 2 and Path(sample["lq_path"]) == Path(files[1], "img01.png")


def test_a_live_chain_makes_a_fresh_input_each_time_and_leaves_the_label_plain():
    put_image("in/a.png", photo(96, 96))
    path = srdata.prepare("in", scale=2, preset="edsr", degrade=SHARPENING).path
    dataset = BasicSRDataset(options(path, use_hflip=False, use_rot=False))
    first, second = dataset[0], dataset[0]
    assert first["gt"].equal(second["gt"]) and not first["lq"].equal(second["lq"])
    assert (first["gt"].permute(1, 2, 0) * 255).round().numpy().tolist() == photo(96, 96).tolist()


def test_files_of_other_patch_sizes_are_cut_alike(files):
    other = srdata.prepare(scale=2, preset="edsr", patch_size=16).path
    dataset = BasicSRDataset(options([files[0], other], gt_size=64, dataroot_lq=f"./{other}"))
    assert dataset[0]["gt"].shape == dataset[-1]["gt"].shape == (3, 64, 64)


def test_options_that_do_not_fit_the_file_are_named(files, patch_file):
    for given, message in (
        (options(files[0], scale=4), "scale 4, but .* --scale 4"),
        (options(patch_file, scale=3), "--preset edsr"),
        (options(files[0], gt_size=65), "gt_size: 64"),
        (options(files[0], color="y"), "--color y"),
    ):
        with pytest.raises(SRDataError, match=message):
            BasicSRDataset(given)
    with pytest.warns(SRDataWarning, match="not from dataroot_lq"):
        BasicSRDataset(options(files[0], dataroot_lq="LR"))


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("basicsr"), reason="BasicSR is not installed")
def test_basicsr_trains_and_validates_with_the_lines_from_the_manual(files):
    page = Path(__file__).parents[2].joinpath("docs/trainers.md").read_text("utf-8")
    plug_in = re.search(r"(?s)```py\n(.*?)```", page)[1]
    training = {"gt_size": 32, "num_worker_per_gpu": 0, "batch_size_per_gpu": 4}
    settings = {
        **{"name": "run", "model_type": "SRModel", "scale": 2, "num_gpu": 0, "manual_seed": 0},
        "datasets": {
            "train": {"name": "a", "type": "SRData", "dataroot_gt": files[0], **training},
            "val": {"name": "b", "type": "SRData", "dataroot_gt": files[1]},
        },
        "network_g": {"type": "MSRResNet", "num_feat": 8, "num_block": 1, "upscale": 2},
        "path": {"resume_state": None},
        "train": {
            "optim_g": {"type": "Adam", "lr": 1e-3},
            "scheduler": {"type": "MultiStepLR", "milestones": [100]},
            "total_iter": 20,
            "pixel_opt": {"type": "L1Loss"},
        },
        "val": {
            **{"val_freq": 100, "save_img": True},
            "metrics": {"psnr": {"type": "calculate_psnr", "crop_border": 2}},
        },
        "logger": {"print_freq": 10, "save_checkpoint_freq": 100, "use_tb_logger": False},
    }
    Path("a.yml").write_text(yaml.dump(settings))
    # BasicSR 1.4.2 imports a module that torchvision has since merged into another.
    python(
        "import sys, torchvision.transforms.functional as functional\n"
        "sys.modules['torchvision.transforms.functional_tensor'] = functional\n"
        f"{plug_in}\nfrom basicsr.train import train_pipeline\ntrain_pipeline('.')",
        *("-opt", "a.yml"),
    )
    log = next(Path("experiments/run").glob("*.log")).read_text()
    assert "iter:      20" in log and float(re.search(r"psnr: ([\d.]+)", log)[1]) > 25
    assert Path("experiments/run/visualization/img01").is_dir()
