"""Real Lightning and Accelerate on the CPU. The jobs hash each crop that reaches a step."""

import json
from itertools import chain
from pathlib import Path

import pytest
import torch
from helpers import SAMPLES, hashes, joined, on_loopback, same, torchrun, write_images
from torch.utils.data import ConcatDataset, DataLoader

import srdata
from srdata import H5PatchDataset, PatchLoader

JOBS = Path(__file__).parent / "jobs"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It holds 54 pairs on a photograph large enough to keep random crops apart, and 5 images."""
    folder = tmp_path_factory.mktemp("frameworks")
    srdata.prepare(SAMPLES / "train/coffee.png", folder / "a.h5", stride=70)
    srdata.prepare(write_images(folder / "five", [(30, 30)] * 5), folder / "b.h5", eval=True)
    return folder


@pytest.fixture(scope="module", params=[1, 2], ids=["one device", "two devices"])
def lightning(folder, request):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        on_loopback(JOBS / "lightning_job.py", "a.h5", "b.h5", request.param)
    paths = [folder / f"{request.param}-{rank}.json" for rank in range(request.param)]
    return [json.loads(path.read_text()) for path in paths]


@pytest.fixture(scope="module")
def accelerate(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        torchrun(JOBS / "accelerate_job.py", "a.h5")
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1)]


def plain_epochs(folder, **options):
    """Three epochs of crops, from a loop with no framework and one process."""
    loader = PatchLoader(H5PatchDataset(folder / "a.h5", random_crop=True, **options), 9, True)
    return [hashes(joined(loader)[1]) for _ in range(3)]


def crops(steps):
    return list(chain(*steps))


def check_resumes(runs):
    assert len(runs) >= 3
    for step, steps in runs.items():
        assert steps == runs["0"][int(step) :], f"resumed after step {step}"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["epoch end", "set_epoch", "after validation"])
def test_lightnings_ranks_share_out_each_epoch(folder, lightning, name):
    expected = crops(plain_epochs(folder, flips=True))
    for rank, found in enumerate(lightning):
        assert crops(found[name]["0"]) == expected[rank :: len(lightning)]


@pytest.mark.parametrize(
    "name",
    [
        "epoch end",
        "each step",
        "each step, validating",
        "after validation",
        "set_epoch",
        "set_epoch, each step",
        "max_steps",
        "two loaders",
        "two loaders, each step",
        "DataLoader",
    ],
)
def test_lightning_resumed_from_any_checkpoint_equals_the_unbroken_run(lightning, name):
    for found in lightning:
        check_resumes(found[name])
    assert len({crop for found in lightning for crop in crops(found[name]["0"])}) == 3 * 54


def test_the_same_epoch_set_under_lightning_is_replayed(folder, lightning):
    second = plain_epochs(folder, flips=True)[1]
    for rank, found in enumerate(lightning):
        assert crops(found["one epoch"]) == 3 * second[rank :: len(lightning)]


@pytest.mark.parametrize("context", [None, "spawn"])
def test_a_dataloader_with_no_set_epoch_is_fresh_under_lightning(lightning, context):
    seen = [crop for found in lightning for crop in crops(found[f"no set_epoch, {context}"])]
    assert len(set(seen)) == len(seen) == 3 * 54


def test_the_mean_that_lightning_logs_over_five_images_is_right_on_any_ranks(lightning):
    for found in lightning:
        assert found["scores"] == pytest.approx({"index": 2, "synced": 2})


def test_lightning_predicts_each_image_once(lightning):
    assert sorted(chain(*(found["predicted"] for found in lightning))) == [0, 1, 2, 3, 4]


def test_lightning_can_still_be_asked_to_overfit(lightning):
    assert len(lightning[0]["overfit"]) == 3


@pytest.mark.slow
def test_accelerates_ranks_share_out_each_epoch(folder, accelerate):
    for rank, found in enumerate(accelerate):
        assert crops(found["PatchLoader"]["0"]) == crops(plain_epochs(folder))[rank::2]


@pytest.mark.parametrize("name", ["PatchLoader", "repeats", "DataLoader"])
def test_accelerate_skips_to_any_step_of_the_unbroken_run(accelerate, name):
    for found in accelerate:
        check_resumes(found[name])
    assert len({crop for found in accelerate for crop in crops(found[name]["0"])}) == 3 * 54


@pytest.mark.parametrize("name", ["state", "state and skip"])
def test_accelerate_resumes_from_a_registered_loader(accelerate, name):
    for found in accelerate:
        assert found[name] == found["PatchLoader"]["0"][4:]


def test_a_dataloader_made_from_a_loaders_parts_is_one_of_its_passes(patch_file):
    def make():
        dataset = H5PatchDataset(patch_file, random_crop=True, with_index=True)
        return PatchLoader(ConcatDataset([dataset] * 2), 16, True)

    plain, taken_apart, state = make(), make(), torch.get_rng_state()
    parts = {n: getattr(taken_apart, n) for n in ("batch_sampler", "collate_fn", "generator")}
    order = list(taken_apart.sampler)
    first = joined(DataLoader(taken_apart.dataset, **parts))
    assert same(first, joined(plain))
    assert same(joined(taken_apart), joined(plain))
    assert [index % (len(order) // 2) for index in order] == first[2].tolist()
    assert torch.get_rng_state().equal(state)
