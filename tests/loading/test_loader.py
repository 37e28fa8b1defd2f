import json
from collections import OrderedDict, UserDict, defaultdict, namedtuple
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import everything, hashes, joined, same, torchrun
from seeded_runs import Wrapper
from torch.utils.data import ConcatDataset, Subset

import srdata
from srdata import H5EvalDataset, H5PatchDataset, PatchLoader, SRDataError
from srdata.loading import sampler


def numbers(count):
    return [(torch.tensor(n), torch.tensor(n)) for n in range(count)]


def served(loader):
    return joined(loader)[0].tolist()


@pytest.mark.parametrize(("drop_last", "sizes"), [(False, [4, 4, 2]), (True, [4, 4])])
def test_len_counts_the_batches(drop_last, sizes):
    loader = PatchLoader(numbers(10), 4, drop_last=drop_last)
    assert [len(lr) for lr, _ in loader] == sizes
    assert len(loader) == len(sizes)


def test_kept_batches_equal_the_dataset(patch_file):
    dataset = H5PatchDataset(patch_file)
    nested = Subset(Subset(dataset, range(1, 90, 2)), [7, 3, -1])
    for view in (dataset, nested, ConcatDataset([dataset, nested])):
        assert same(joined(list(PatchLoader(view, 5, pin_memory=True))), everything(view))
    shuffle = served(PatchLoader(numbers(len(dataset)), 5, True, seed=3))
    assert same(joined(PatchLoader(dataset, 8, True, seed=3)), everything(Subset(dataset, shuffle)))


def test_memory_is_reused_only_once_nothing_refers_to_it(patch_file, monkeypatch):
    monkeypatch.setattr("srdata.loading.prefetch._VALUES_IN_A_CUT", 2 * 64 * 2 * 33 * 33)
    dataset = H5PatchDataset(patch_file)
    expected, addresses, kept = everything(dataset)[1], [], []
    loader = PatchLoader(Subset(dataset, [*range(len(dataset))] * 9), 64, jobs=1)  # Two to a cut.
    for step, (_, hr) in enumerate(loader):
        addresses.append(hr.data_ptr())
        if step % 4 == 0:
            kept.append((64 * step % len(dataset), hr[0, 0] if step % 8 else hr.numpy()[0, 0]))
    assert len(set(addresses)) < len(addresses)
    for index, view in kept:
        np.testing.assert_array_equal(view, expected[index, 0])


@pytest.mark.slow
def test_each_pass_is_a_new_shuffle_that_seed_and_epoch_decide():
    loader = PatchLoader(numbers(40_000), 999, shuffle=True, seed=1)
    first, second = served(loader), served(loader)
    assert sorted(first) == sorted(second) == list(range(40_000))
    assert first != second
    loader.set_epoch(0)
    assert served(loader) == first != served(PatchLoader(numbers(40_000), 999, True, seed=2))
    assert not same(next(iter(loader)), next(iter(loader)))


def test_crops_follow_the_loaders_epoch(patch_file):
    dataset = H5PatchDataset(patch_file, random_crop=True, flips=True)
    loader = PatchLoader(dataset, 16)
    first, second = joined(loader), joined(loader)
    assert not same(first, second)
    dataset.set_epoch(1)
    assert same(everything(dataset), second)


@pytest.mark.parametrize("taken", [0, 3, 5])
def test_a_state_resumes_in_mid_epoch(patch_file, taken):
    def loader(**options):
        dataset = Subset(H5PatchDataset(patch_file, random_crop=True), range(70))
        return PatchLoader(dataset, **{"batch_size": 16, "shuffle": True, **options})

    first = loader(seed=5)
    list(first)
    batches = iter(first)
    list(islice(batches, taken))
    state = json.loads(json.dumps(first.state_dict()))
    second = loader()
    second.load_state_dict(state)
    second.set_epoch(1)
    assert same(joined([*second, *second]), joined([*batches, *first]))
    with pytest.raises(SRDataError, match="batch_size=16"):
        loader(batch_size=8).load_state_dict(state)


@pytest.mark.slow
def test_a_huge_shuffle_is_one_to_one_without_a_list():
    length = 2**22 + 12_345
    indices = sampler.permutation(length, 1, 0)(np.arange(length))
    assert (np.bincount(indices, minlength=length) == 1).all()
    assert abs(np.corrcoef(indices[1:], indices[:-1])[0, 1]) < 0.005
    some = sampler.permutation(2**40 + 3, 1, 0)(np.arange(100_000))
    assert len(set(some.tolist())) == 100_000
    assert np.histogram(some, 10, (0, 2**40 + 3))[0].min() > 9_500


def test_a_device_that_is_not_there_is_named(patch_file):
    with pytest.raises(SRDataError, match=r"'cuda:99' cannot be used"):
        PatchLoader(H5PatchDataset(patch_file), device="cuda:99")


@pytest.mark.slow
def test_ranks_get_disjoint_shares_and_equal_steps(patch_file):
    Path("job.py").write_text("""
import sys, torch, torch.distributed as dist
from srdata import H5PatchDataset, PatchLoader
dist.init_process_group("gloo")
loader = PatchLoader(torch.utils.data.Subset(H5PatchDataset(sys.argv[1]), range(65)), 16, True)
batches = [hr for _, hr in loader if not dist.barrier()]
torch.save((len(loader), batches), f"rank{dist.get_rank()}.pt")
dist.destroy_process_group()
""")
    torchrun("job.py", patch_file)
    shares = [torch.load(f"rank{rank}.pt", weights_only=True) for rank in (0, 1)]
    assert [(steps, len(batches)) for steps, batches in shares] == [(2, 2), (2, 2)]
    pairs = {hr.numpy().tobytes() for _, batches in shares for hr in torch.cat(batches)}
    assert len(pairs) == 64


def test_a_loader_follows_the_datasets_epoch_and_warns_of_repeated_crops(patch_file):
    dataset = H5PatchDataset(patch_file, random_crop=True)
    loader, places = PatchLoader(dataset, 64), set()
    for _ in range(3):
        list(loader)
        places.add(dataset.locate(0))
    assert len(places) == 3
    list(PatchLoader(dataset, 64))
    with pytest.warns(srdata.SRDataWarning, match="same crops"):
        list(PatchLoader(dataset, 64))
    dataset.set_epoch(7)
    assert same(joined(PatchLoader(dataset, 64)), everything(dataset))
    train, validation = dataset.split(0.5)
    validation.set_epoch(0)
    assert same(everything(validation), everything(validation))
    assert not same(everything(train), everything(train))


def test_the_rank_is_read_when_it_is_needed(monkeypatch):
    loader = PatchLoader(numbers(11), 2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    assert (len(loader), served(loader)) == (3, [1, 3, 5, 7, 9])


Named = namedtuple("Named", ["lr", "more"])


def test_every_tensor_of_a_transforms_result_is_moved(patch_file):
    def nested(lr, hr):
        return Named(lr, UserDict(hr=hr, also=[hr, "text"]))

    batch = next(iter(PatchLoader(H5PatchDataset(patch_file, nested), 2, device="meta")))
    moved = batch.lr, batch.more["hr"], batch.more["also"][0]
    assert [tensor.device.type for tensor in moved] == ["meta"] * 3
    assert list(batch.more["also"][1]) == ["text"] * 2


@pytest.mark.parametrize("kind", [dict, OrderedDict, partial(defaultdict, list)])
def test_a_moved_dictionary_keeps_its_type(patch_file, kind):
    dataset = H5PatchDataset(patch_file, lambda lr, hr: kind(lr=lr, hr=hr))
    batch = next(iter(PatchLoader(dataset, 2, device="meta")))
    assert type(batch) is type(kind())
    assert [tensor.device.type for tensor in batch.values()] == ["meta"] * 2


@pytest.mark.parametrize("world", [2, 3, 5])
def test_ranks_share_out_every_test_image_once(eval_file, world, monkeypatch):
    def shares(dataset, **options):
        for rank in range(world):
            monkeypatch.setenv("RANK", str(rank))
            loader = PatchLoader(dataset, **options)
            images = hashes(hr[0] for _, hr in loader)
            assert len(images) == len(loader)
            yield images

    monkeypatch.setenv("WORLD_SIZE", str(world))
    dataset = H5EvalDataset(eval_file)
    for view in (
        dataset,
        Subset(dataset, [3, 0, 1]),
        dataset + Subset(dataset, [2]),
        Wrapper(dataset),
    ):
        every = hashes(view[index][1] for index in range(len(view)))
        assert sorted(chain(*shares(view))) == sorted(every)
        assert list(shares(view, distributed=False)) == [every] * world
        assert set(map(len, shares(view, drop_last=True))) == {len(view) // world}
