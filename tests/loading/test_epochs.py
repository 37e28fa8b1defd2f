"""Which crops reach the training step, told apart by hashing them."""

import pickle
from itertools import islice

import numpy as np
import pytest
from helpers import SAMPLES, hashes, joined
from seeded_runs import Inverted, Wrapper, swap
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
)

import srdata
from srdata import H5EvalDataset, H5PatchDataset, PatchLoader, SRDataWarning


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """54 pairs on a photograph so large that two random crops are hardly ever the same."""
    output = tmp_path_factory.mktemp("epochs") / "coffee.h5"
    return srdata.prepare(SAMPLES / "train/coffee.png", output, stride=70).path


def crops(path, kind=H5PatchDataset, **options):
    return kind(path, random_crop=True, flips=True, **options)


def one_pass(loader):
    return [name for _, hr in loader for name in hashes(hr)]


class Longer(H5PatchDataset):
    def __len__(self):
        return 20 * super().__len__()

    def __getitem__(self, index):
        return super().__getitem__(index % super().__len__())


@pytest.mark.parametrize("random", [False, True])
@pytest.mark.parametrize("wrap", [lambda d: d, lambda d: ConcatDataset([Subset(d, range(40))])])
def test_the_latest_set_epoch_chooses_the_next_pass(path, random, wrap):
    def make():
        dataset = H5PatchDataset(path, random_crop=random)
        return dataset, PatchLoader(wrap(dataset), 8, shuffle=True)

    _, plain = make()
    epochs = [one_pass(plain) for _ in range(5)]
    assert len(set(map(tuple, epochs))) == 5
    dataset, loader = make()
    for calls, expected in (
        ([(dataset, 2)], 2),
        ([(dataset, 2)], 2),
        ([], 3),
        ([(loader, 0), (dataset, 4)], 4),
        ([(dataset, 4), (loader, 1)], 1),
        ([(loader, 1)], 1),
    ):
        batches = iter(loader)  # Lightning does this before it says which epoch comes.
        for target, epoch in calls:
            target.set_epoch(epoch)
        assert one_pass(batches) == epochs[expected]


def test_setting_the_datasets_epoch_keeps_a_loaded_place_in_it(path):
    dataset = crops(path)
    loader = PatchLoader(dataset, 8, shuffle=True)
    dataset.set_epoch(3)
    assert loader.state_dict()["epoch"] == 3
    batches = iter(loader)
    next(batches)
    dataset.set_epoch(3)
    state, rest = loader.state_dict(), one_pass(batches)
    loader.load_state_dict(state)
    dataset.set_epoch(3)
    assert one_pass(loader) == rest
    assert len(rest) == 54 - 8


def test_datasets_that_disagree_on_the_epoch_draw_a_warning(path):
    first, second = crops(path), crops(path, seed=1)
    first.set_epoch(1), second.set_epoch(2)
    with pytest.warns(SRDataWarning, match="epochs 1, 2"):
        next(iter(PatchLoader(first + second)))


REPEATING = {
    "Subset": lambda path: Subset(crops(path), [*range(54)] * 20),
    "Subset, from both ends": lambda path: Subset(crops(path), [*range(-54, 54)] * 10),
    "ConcatDataset": lambda path: ConcatDataset([crops(path)] * 20),
    "two datasets": lambda path: Subset(crops(path) + crops(path, seed=1), [*range(108)] * 10),
    "transform": lambda path: Subset(crops(path, transform=swap), [*range(54)] * 20),
    "subclass": lambda path: Subset(crops(path, Inverted), sorted([*range(54)] * 20)),
    "longer subclass": lambda path: crops(path, Longer),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REPEATING)
def test_each_occurrence_of_a_pair_is_drawn_afresh_whatever_the_batches(path, name):
    loader = PatchLoader(REPEATING[name](path), 64, shuffle=True)
    first, second = one_pass(loader), one_pass(loader)
    assert len(first) == 1080
    assert len({*first, *second}) > 2150
    assert sorted(one_pass(PatchLoader(REPEATING[name](path), 7))) == sorted(first)


RESUMABLE = {
    **REPEATING,
    "joined datasets": lambda path: crops(path) + crops(path, seed=1),
    "wrapper": lambda path: Wrapper(crops(path)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RESUMABLE)
def test_any_view_resumes_with_the_same_crops(path, name):
    unbroken = PatchLoader(RESUMABLE[name](path), 16, shuffle=True)
    one_pass(unbroken)
    batches = iter(unbroken)
    list(islice(batches, 2))
    resumed = PatchLoader(RESUMABLE[name](path), 16, shuffle=True)
    resumed.load_state_dict(unbroken.state_dict())
    resumed = pickle.loads(pickle.dumps(resumed))  # As a launcher that spawns its ranks does.
    assert one_pass(resumed) + one_pass(resumed) == one_pass(batches) + one_pass(unbroken)


def test_a_loader_leaves_the_datasets_own_epoch_alone(path):
    dataset = crops(path)
    one_pass(PatchLoader(dataset + crops(path), 16))
    assert one_pass(DataLoader(dataset, 16)) == one_pass(DataLoader(crops(path), 16))


def test_ranks_that_never_set_an_epoch_draw_fresh_crops(path, monkeypatch):
    seen = []
    monkeypatch.setenv("WORLD_SIZE", "8")
    for rank in range(8):
        monkeypatch.setenv("RANK", str(rank))
        dataset = crops(path)
        for epoch in range(8):  # Each pair goes to another rank in each epoch.
            seen += one_pass(DataLoader(dataset, 4, sampler=range((rank + epoch) % 8, 54, 8)))
    assert len(set(seen)) == len(seen) == 8 * 54


def in_epoch_3(path, kind=H5PatchDataset, **options):
    dataset = crops(path, kind, **options)
    dataset.set_epoch(3)
    return dataset


def enlarged(pairs=8, times=100):
    """As BasicSR's sampler gives them."""
    return (np.random.default_rng(0).permutation(pairs * times) % pairs).tolist()


@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_a_sampler_that_repeats_gets_fresh_crops_and_the_same_in_each_pass(path, workers):
    loader = DataLoader(in_epoch_3(path), 16, sampler=enlarged(), **workers)
    first = one_pass(loader)
    assert len(set(first)) == 800
    assert one_pass(loader) == first


def test_ranks_that_repeat_the_same_pairs_get_different_crops(path, monkeypatch):
    seen = set()
    for rank in "012":
        monkeypatch.setenv("RANK", rank), monkeypatch.setenv("WORLD_SIZE", "3")
        seen.update(one_pass(DataLoader(in_epoch_3(path), 16, sampler=enlarged(times=20))))
    assert len(seen) == 3 * 160


@pytest.mark.parametrize("workers", [0, 2])
def test_a_pass_with_no_repeats_serves_what_indexing_does(path, workers):
    dataset, order = in_epoch_3(path), enlarged(54, 1)
    expected = hashes(dataset[index][1] for index in order)
    one_pass(DataLoader(dataset, 16, sampler=enlarged()))
    assert one_pass(DataLoader(dataset, 5, sampler=order, num_workers=workers)) == expected
    assert hashes(dataset[index][1] for index in order) == expected


class ReadsTwice(Dataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __getitem__(self, index):
        first, _, second = (self.dataset[each][1] for each in (index, 53, index))
        return first, second


def test_repeats_are_fresh_through_any_wrapper_which_may_read_a_sample_twice(path):
    both = ConcatDataset([in_epoch_3(path)])
    assert len(set(one_pass(DataLoader(both, 4, sampler=[0] * 50)))) == 50
    assert len(set(one_pass(DataLoader(in_epoch_3(path, Longer), 50)))) >= 20 * 54 - 2
    first, second = joined(DataLoader(ReadsTwice(in_epoch_3(path)), 4, sampler=[0] * 50))
    assert first.equal(second) and len(set(hashes(first))) == 50


class Picky(Dataset):
    """It reads each of a few pairs in two places, and does both again in a loop."""

    def __init__(self, dataset):
        self.dataset = dataset

    def __len__(self):
        return 60

    def __getitem__(self, index):
        twice = [(self.dataset[index % 3][1], self.dataset[index % 3][1]) for _ in range(2)]
        return *twice[0], twice[1][0]


@pytest.mark.parametrize("loader", [DataLoader, PatchLoader])
@pytest.mark.parametrize("told", [False, True])
def test_a_wrappers_two_reads_match_and_its_repeats_are_fresh_in_any_loader(path, loader, told):
    first, second, third = joined(loader(Picky(in_epoch_3(path) if told else crops(path)), 4))
    assert first.equal(second) and len(set(hashes(first))) == 60 and first.equal(third) == told


@pytest.mark.parametrize("told", [False, True])
def test_an_iterable_wrapper_goes_on_drawing_fresh_crops(path, told):
    class Endless(IterableDataset):
        def __iter__(self):
            for index in range(60):
                yield dataset[index % 6 if told else index // 4]

    dataset = in_epoch_3(path) if told else crops(path)
    assert len(set(one_pass(DataLoader(Endless(), 4)))) == 60


def test_a_pair_that_comes_twice_in_a_batch_is_fresh_with_no_epoch_set(path):
    assert len(set(one_pass(DataLoader(crops(path), 16, sampler=[0, 1, 0] * 20)))) == 60


class Labels(ReadsTwice):
    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index][1]


def test_the_columns_of_a_stack_get_one_crop(path):
    dataset = in_epoch_3(path)
    stack = Subset(StackDataset(Labels(dataset), Labels(dataset)), range(54))
    first, second = joined(DataLoader(stack, 8))
    assert hashes(first) == hashes(second) == hashes(dataset[i][1] for i in range(54))
    first, second = joined(DataLoader(stack, 8, sampler=[*range(8)] * 5))
    assert first.equal(second) and len(set(hashes(first))) == 40


def test_locate_follows_a_repeat_in_a_worker(path):
    dataset = H5PatchDataset(path, random_crop=True)
    dataset.set_epoch(3)
    whole = H5EvalDataset(srdata.prepare(SAMPLES / "train/coffee.png", eval=True).path)[0][1]
    ((_, hr),) = DataLoader(dataset, 3, sampler=[0, 0, 0], num_workers=1)
    place = dataset.locate(0)
    assert hr[-1].equal(whole[:, place.y :, place.x :][:, :33, :33])
