from collections import namedtuple
from functools import partial
from itertools import islice
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import everything, joined, same
from torch.utils.data import ConcatDataset, DataLoader, Subset

import srdata
from srdata import H5EvalDataset, H5PatchDataset, PatchLoader, SRDataError
from srdata.loading import gpu
from srdata.store.open import open_reader


def unchanged(lr, hr):
    return lr, hr


@pytest.mark.parametrize("transform", [None, unchanged])
def test_each_sample_carries_its_index_under_any_loader(patch_file, transform, monkeypatch):
    half = H5PatchDataset(patch_file, transform, with_index=True).split(0.5)[1]
    plain, chosen = H5PatchDataset(patch_file).split(0.5)[1], [5, 0, len(half) - 1, 7, 5]
    assert type(half[-1][2]) is int
    view, expected = Subset(half, [5, 0, -1, 7, 5]), everything(Subset(plain, chosen))
    loaders = [DataLoader(view, 2), DataLoader(view, 2, num_workers=1), PatchLoader(view, 2)]
    batches = [joined(loader) for loader in loaders]
    monkeypatch.setattr("srdata.loading.fetcher.CUTTING_DEVICES", ("cpu",))
    monkeypatch.setattr(gpu, "room_on", lambda _: 10**9)
    for lr, hr, indices in [*batches, joined(PatchLoader(view, 2))]:
        assert same((lr, hr), expected)
        assert (indices.tolist(), indices.dtype) == (chosen, torch.int64)
    samples = next(iter(DataLoader(view, 5, collate_fn=list)))
    assert [(type(index), index) for _, _, index in samples] == [(int, n) for n in chosen]


def test_the_index_joins_whatever_a_transform_returns(patch_file):
    dataset = H5PatchDataset(patch_file, lambda lr, hr: {"lq": lr}, with_index=True)
    assert next(iter(PatchLoader(dataset, 2)))["index"].tolist() == [0, 1]
    dataset.transform = lambda lr, hr: hr
    hr, index = dataset[3]
    assert (hr.shape, index) == ((1, 33, 33), 3)


def test_test_images_carry_their_index(eval_file):
    dataset = H5EvalDataset(eval_file, with_index=True)
    for loader in (DataLoader, PatchLoader):
        names = [dataset.locate(index[0]).source for _, _, index in loader(dataset)]
        assert names == [f"img{number:02d}.png" for number in range(4)]
        with pytest.raises(SRDataError, match="different sizes"):
            next(iter(loader(dataset, 2)))


@pytest.mark.parametrize("joined_to_another", [False, True])
def test_locate_finds_the_crop_that_was_just_served(images, joined_to_another):
    path = srdata.prepare(images / "img00.png", stride=9).path
    plane = open_reader(path).planes.pair(0)[1][0]
    dataset = H5PatchDataset(path, random_crop=True, with_index=True)
    view = Subset(dataset, [*range(len(dataset))] * 3)
    loader = PatchLoader(view + H5PatchDataset(path) if joined_to_another else view, 5)
    loader.set_epoch(4)
    for _, labels, indices in islice(loader, len(view) // 5):
        for label, at in zip(labels, map(dataset.locate, indices), strict=True):
            cut = plane[at.y : at.y + 33, at.x : at.x + 33]
            np.testing.assert_array_equal((label[0] * 255).round(), cut)


def draw(lr, hr, generator):
    return lr, torch.randint(2**62, (), generator=generator)


class Draw(torch.nn.Module):
    def forward(self, lr, hr, *, generator):
        return draw(lr, hr, generator)


def drawn(loader):
    return joined(loader)[1].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("transform", [draw, Draw()])
def test_a_transforms_generator_follows_seed_epoch_and_index(patch_file, transform):
    def make(**options):
        return H5PatchDataset(patch_file, transform, **options)

    loader = PatchLoader(make(), 16)
    epochs = [drawn(loader), drawn(loader)]
    other_seed, twice = (
        drawn(PatchLoader(make(seed=1))),
        drawn(PatchLoader(ConcatDataset([make()] * 2))),
    )
    assert len({*epochs[0], *epochs[1], *other_seed, *twice}) == 4 * len(make())
    workers = DataLoader(make(), 7, num_workers=2, persistent_workers=True)
    assert [drawn(workers), drawn(workers)] == epochs
    late = H5PatchDataset(patch_file)
    late.set_epoch(1)
    late.transform = transform
    assert [int(late[index][1]) for index in (3, 3, 9)] == [epochs[1][i] for i in (3, 3, 9)]
    resumed = PatchLoader(make(), 16)
    resumed.load_state_dict({**loader.state_dict(), "epoch": 1, "batches": 2})
    assert drawn(resumed) == epochs[1][32:]


def test_a_generator_that_the_user_bound_is_kept(patch_file):
    dataset = H5PatchDataset(patch_file, partial(draw, generator=torch.Generator().manual_seed(7)))
    assert dataset[0][1] == draw(None, None, torch.Generator().manual_seed(7))[1]


def test_a_generator_with_a_default_is_the_transforms_own_affair(patch_file):
    assert H5PatchDataset(patch_file, lambda lr, hr, generator=None: generator)[0] is None


def test_a_transform_can_be_replaced_where_a_subclass_declares_one(patch_file):
    class Declared(H5PatchDataset):
        transform = None

    dataset = Declared(patch_file)
    with mock.patch.object(dataset, "transform", lambda lr, hr: ((lr, lr), hr)):
        assert type(next(iter(PatchLoader(dataset, 2)))[0]) is tuple
    assert same(dataset[0], H5PatchDataset(patch_file)[0])


def test_an_indexed_namedtuple_is_still_a_pair_to_check(patch_file):
    dataset = H5PatchDataset(patch_file, namedtuple("Pair", ["lr", "hr"]), with_index=True)
    assert srdata.check(dataset).hr_shape == (1, 33, 33)
    with pytest.raises(SRDataError, match="sample 1 could not be read"):
        srdata.check(Subset(dataset, [0, 10**6]))


def test_a_test_image_gets_the_same_generator_every_time(eval_file):
    loader = PatchLoader(H5EvalDataset(eval_file, draw, crop=8))
    first = drawn(loader)
    assert (drawn(loader), len(set(first))) == (first, 4)
