"""Seeds, states and pickles from the first release give the same pairs in every later one."""

import copy
import json

import pytest
import torch
from helpers import DATA, python
from seeded_runs import digest, runs
from torch.utils.data import DataLoader

from srdata import H5EvalDataset, H5PatchDataset, PatchLoader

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


@pytest.fixture
def pickled(monkeypatch):
    monkeypatch.chdir(DATA / "v1")  # The pickles name their files without a folder.
    return torch.load(DATA / "released/datasets.pt", weights_only=False)


@pytest.mark.parametrize("name", SERVED["datasets"])
def test_a_pickled_dataset_goes_on_where_it_was(pickled, name):
    assert digest(DataLoader(pickled[name], 7)) == SERVED["datasets"][name]


def test_a_pickled_sample_loads(pickled):
    assert digest([pickled["sample"]]) == digest([H5EvalDataset("compact_eval.h5", crop=5)[0]])


def test_released_module_names_still_import():
    code = """
import srdata.datasets, srdata.epochs, srdata.errors, srdata.models.networks, srdata.store.handle
from srdata.datasets import H5PatchDataset
print(H5PatchDataset is srdata.H5PatchDataset is srdata.datasets.TrainDataset)
"""
    assert python(code) == "True\n"


def test_a_pickled_loader_goes_on_where_it_was(monkeypatch):
    monkeypatch.chdir(DATA / "v1")
    loader = torch.load(DATA / "released/loader.pt", weights_only=False)
    assert digest(loader) == SERVED["after state"]


def test_a_copy_of_a_loader_has_its_own_place():
    loader = PatchLoader(H5PatchDataset(PATCHES), 7, True, seed=5)
    assert len(loader.sampler) == len(loader.dataset)
    twin = copy.copy(loader)
    twin.sampler.set_epoch(2)
    first, second, third = SERVED["runs"]["grid"]
    assert [digest(loader), digest(twin), digest(loader)] == [first, third, second]
    loader.sampler = loader.batch_sampler = loader.generator = None
    assert digest(loader) == third
