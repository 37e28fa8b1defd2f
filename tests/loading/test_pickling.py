"""A dataset or loader that is copied, saved or sent to a worker goes on where it was."""

import copy
import pickle
from itertools import islice

import pytest
import torch
from helpers import everything, joined, same
from systems import NEEDS_FORK
from torch.utils.data import DataLoader

from srdata import H5EvalDataset, H5PatchDataset, PatchLoader


class Brightened(H5PatchDataset):
    """Its constructor takes other arguments than its parent's, and it has its own attribute."""

    def __init__(self, gain, path):
        super().__init__(path, patch_size=20, random_crop=True, flips=True, seed=3)
        self.gain = gain

    def __getitem__(self, index):
        lr, hr = super().__getitem__(index)
        return lr * self.gain, hr


def pickled(original):
    return pickle.loads(pickle.dumps(original))


def saved(original):
    torch.save(original, "saved.pt")
    return torch.load("saved.pt", weights_only=False)


@pytest.fixture(params=[pickled, saved, copy.deepcopy])
def duplicate(request):
    return request.param


@pytest.fixture
def half(patch_file):
    half = Brightened(2, patch_file).split(0.5, seed=1)[1]
    half.set_epoch(4)
    return half


def test_a_copy_keeps_its_class_split_and_epoch_and_then_has_its_own(half, duplicate):
    twin, expected = duplicate(half), everything(half)
    assert (type(twin), twin.gain) == (Brightened, 2)
    assert same(everything(twin), expected)
    twin.set_epoch(5)
    assert not same(everything(twin), expected)
    assert same(everything(half), expected)


def test_with_no_epoch_set_a_copy_draws_the_crops_that_come_next(patch_file, duplicate):
    dataset = H5PatchDataset(patch_file, random_crop=True)
    first = everything(dataset)
    next_of_copy = everything(duplicate(dataset))
    assert same(next_of_copy, everything(dataset))
    assert not same(next_of_copy, first)


def test_a_copy_of_test_images_keeps_its_crop_and_index(eval_file, duplicate):
    images = H5EvalDataset(eval_file, crop=5, with_index=True)
    assert same(joined(DataLoader(duplicate(images), 2)), joined(DataLoader(images, 2)))


@pytest.mark.slow
@pytest.mark.parametrize("context", ["spawn", pytest.param("fork", marks=NEEDS_FORK)])
def test_a_worker_gets_the_subclass_its_split_and_its_epoch(half, context):
    loader = DataLoader(half, 16, num_workers=1, multiprocessing_context=context)
    assert same(joined(loader), everything(half))


def test_a_copy_of_a_loader_goes_on_from_a_loaded_state(patch_file, duplicate):
    loader = PatchLoader(H5PatchDataset(patch_file, random_crop=True), 7, shuffle=True)
    batches = iter(loader)
    list(islice(batches, 2))
    state, rest = loader.state_dict(), joined(batches)
    loader.load_state_dict(state)
    assert same(joined(duplicate(loader)), rest)
