import random

import numpy as np
import pytest
import torch
from helpers import everything, same
from seeded_runs import Wrapper
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, default_collate

import srdata
from srdata import H5EvalDataset, H5PatchDataset, SRDataError, check
from srdata.models import ESPCN, SRCNN


def pairs(count=30):
    return [(torch.rand(1, 8, 8), torch.full((1, 8, 8), 0.5)) for _ in range(count)]


def test_any_sound_dataset_passes():
    class Stream(IterableDataset):
        def __iter__(self):
            while True:
                yield from pairs()

    as_dicts = [{"lq": lr.numpy(), "gt": hr.numpy(), "path": "x"} for lr, hr in pairs()]
    for dataset in (pairs(), DataLoader(pairs(), 4), as_dicts, Stream()):
        found = check(dataset, nn.Conv2d(1, 1, 3, padding=1), limit=30)
        assert (found.samples, found.hr_shape, found.target_max) == (30, (1, 8, 8), 0.5)


def test_every_fault_is_named_with_its_samples():
    data = pairs()
    data[0] = (torch.rand(1, 8, 9), torch.rand(1, 8, 9))
    data[7][1][0, 0, 0], data[9][1][0, 0, 0] = 255, -3
    data[20][1][0, 1, 1], data[21][0][0, 1, 1] = torch.nan, torch.inf
    data[25] = "a path"
    with pytest.raises(SRDataError) as caught:
        check(DataLoader(data, 4), SRCNN())
    for words in (
        "sample 0: (1, 8, 9)",
        "samples 7, 9 lie outside [0, 1]: min -3, max 255",
        "targets of sample 20 are not finite",
        "inputs of sample 21 are not finite",
        "sample 25 gave no (input, target) pair",
    ):
        assert words in str(caught.value)
    with pytest.raises(SRDataError, match="empty"):
        check([])


def test_differing_sizes_pass_where_nothing_stacks_them(eval_file):
    def cropping(batch):
        return [torch.stack([pair[side][:, :9, :9] for pair in batch]) for side in (0, 1)]

    dataset = H5EvalDataset(eval_file)
    assert check(DataLoader(dataset)).samples == 4
    assert check(DataLoader(dataset, 3, collate_fn=cropping)).lr_shape == (1, 9, 9)
    with pytest.raises(SRDataError, match="crop=N"):
        check(DataLoader(dataset, 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "model", "advice"),
    [
        ({}, nn.Conv2d(1, 1, 13), "--label-border 6"),
        ({"label_border": 6}, SRCNN(), "--label-border 0"),
        ({}, ESPCN(3), r"--preset fsrcnn \(or espcn\) --scale 3"),
        ({"preset": "espcn"}, ESPCN(2), "--scale 2"),
        ({"preset": "espcn"}, SRCNN(), "--preset srcnn"),
        ({}, SRCNN(channels=3), "--color rgb"),
    ],
)
def test_a_model_that_does_not_fit_gets_the_option_that_would(images, options, model, advice):
    with pytest.raises(SRDataError, match=advice):
        check(H5PatchDataset(srdata.prepare(images, **options).path), model)


def test_checking_changes_nothing(patch_file):
    model = nn.Sequential(nn.BatchNorm2d(1), nn.Dropout())
    dataset, state = H5PatchDataset(patch_file, flips=True), torch.get_rng_state()
    check(srdata.PatchLoader(dataset, 8), model)
    assert model.training
    assert model[0].num_batches_tracked == 0
    assert torch.get_rng_state().equal(state)
    assert same(everything(dataset), everything(H5PatchDataset(patch_file, flips=True)))


def noisy(lr, hr):
    return lr + random.random() + np.random.rand() + torch.rand(()), hr


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [
        lambda dataset: dataset,
        lambda dataset: dataset + dataset,
        Wrapper,
        lambda dataset: DataLoader(dataset, 4, collate_fn=lambda batch: default_collate(batch)),
    ],
)
def test_checking_uses_up_no_crops_and_no_random_numbers(patch_file, wrap):
    def first_epoch(checked):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        dataset = H5PatchDataset(patch_file, noisy, random_crop=True)
        if checked:
            assert check(wrap(dataset)).samples >= len(dataset)
        return everything(dataset)

    assert same(first_epoch(checked=True), first_epoch(checked=False))


def test_a_collate_function_that_only_stacks_is_tried_across_batches():
    data = [*pairs(4), (torch.rand(1, 9, 9), torch.rand(1, 9, 9))]
    with pytest.raises(SRDataError, match="sample 4 failed in collate_fn"):
        check(DataLoader(data, 2, collate_fn=lambda batch: torch.utils.data.default_collate(batch)))


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_model_with_weight_norm_can_be_checked():
    assert check(pairs(), nn.utils.weight_norm(nn.Conv2d(1, 1, 1))).samples == 30


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (torch.nn.Conv2d(3, 3, 1), "--bands 4,3,2 chooses some"),
        (torch.nn.Conv2d(13, 4, 1), "--color bands and choose 4 bands with --bands"),
        (torch.nn.Conv2d(13, 20, 1), "images of 20 bands with --color bands"),
        (torch.nn.Upsample(scale_factor=3), "--preset edsr --scale 3 --color bands"),
    ],
)
def test_advice_on_a_model_keeps_to_bands(model, advice):
    with pytest.raises(srdata.SRDataError, match=advice):
        srdata.check([(torch.zeros(13, 8, 8), torch.zeros(13, 16, 16))], model)
