"""Seeds and states from each release give the same pairs in every later one."""

import copy
import json

import pytest
from helpers import DATA
from seeded_runs import digest, runs

from srdata import H5PatchDataset, PatchLoader

PATCHES = DATA / "v1/compact_patches.h5"
SERVED = json.loads((DATA / "released/served.json").read_text())


def test_seeded_runs_keep_their_order_and_crops():
    assert runs(PATCHES) == SERVED["runs"]


def test_a_released_state_resumes():
    dataset = H5PatchDataset(PATCHES, patch_size=4, stride=3, random_crop=True, flips=True, seed=3)
    loader = PatchLoader(dataset, 7, shuffle=True)
    loader.load_state_dict(SERVED["state"])
    assert loader.state_dict() == SERVED["state"]
    assert digest(loader) == SERVED["after state"]


# Release 4067c38 saved these after three batches of its second epoch, and then served the digest.
# Release b6362b0 has no weights or memory, and gives the same for the first two.
STATE = {
    "epoch": 1,
    "batches": 3,
    "pairs": 72,
    "batch_size": 7,
    "shuffle": True,
    "drop_last": False,
    "seed": 5,
    "world_size": 1,
}
RESUMED = [
    ({}, STATE, "dc58b2b85f42"),
    ({"drop_last": True}, {**STATE, "drop_last": True}, "02cd096d106c"),
    (
        {"num_samples": 90, "weights": [2, 1]},
        {**STATE, "num_samples_by_file": [60, 30]},
        "e7a9e9786404",
    ),
    ({"memory": "20kB"}, {**STATE, "memory": 20000}, "510382e64b3d"),
]


@pytest.mark.parametrize(("options", "state", "rest_of_epoch"), RESUMED)
def test_the_states_of_both_releases_resume(options, state, rest_of_epoch):
    crops = {"patch_size": 4, "stride": 3, "random_crop": True, "flips": True, "seed": 3}
    loader = PatchLoader(H5PatchDataset([PATCHES, PATCHES], **crops), 7, True, **options)
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    assert digest(loader) == rest_of_epoch


def test_a_copy_of_a_loader_has_its_own_place():
    loader = PatchLoader(H5PatchDataset(PATCHES), 7, True, seed=5)
    assert len(loader.sampler) == len(loader.dataset)
    twin = copy.copy(loader)
    twin.sampler.set_epoch(2)
    first, second, third = SERVED["runs"]["grid"]
    assert [digest(loader), digest(twin), digest(loader)] == [first, third, second]
    loader.sampler = loader.batch_sampler = loader.generator = None
    assert digest(loader) == third
