import copy
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import everything, joined, photo, python, same, slow_luma, write_images
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from systems import NEEDS_CHANGING_OPEN_FILES, NEEDS_FORK
from torch.utils.data import ConcatDataset, DataLoader, Subset, default_collate, random_split

import srdata
from srdata import H5EvalDataset, H5PatchDataset, SRDataError
from srdata.store.compact import kernel
from srdata.store.open import open_reader


@pytest.mark.slow
@pytest.mark.parametrize(
    "context",
    [None, "spawn", *(pytest.param(way, marks=NEEDS_FORK) for way in ("fork", "forkserver"))],
)
def test_a_plain_dataloader_works_after_the_parent_has_read(patch_file, context):
    dataset = H5PatchDataset(patch_file)
    expected = everything(dataset)
    os.mkdir("elsewhere"), os.chdir("elsewhere")
    loader = DataLoader(dataset, 16, num_workers=2 * bool(context), multiprocessing_context=context)
    batches = list(loader)
    assert [t.shape for t in batches[0]] == [(16, 1, 33, 33)] * 2
    assert same(joined(batches), expected)


def test_subsets_splits_and_concatenations_batch(patch_file):
    dataset = srdata.TrainDataset(h5_file=patch_file)
    for view in (
        Subset(dataset, torch.tensor([5, 0, -1])),
        Subset(dataset, np.arange(3, 40, 2)),
        random_split(dataset, [0.3, 0.7])[0],
        ConcatDataset([dataset, Subset(dataset, [1, 2])]),
    ):
        assert same(joined(DataLoader(view, 7)), everything(view))


@pytest.mark.slow
@settings(max_examples=40)
@given(
    data=st.data(),
    preset=st.sampled_from(["srcnn", "fsrcnn", "edsr"]),
    scale=st.integers(2, 4),
    patch_size=st.integers(3, 14),
    stride=st.integers(1, 7),
    label_border=st.integers(0, 1),
    dtype=st.sampled_from(["uint8", "uint16", "float32"]),
    min_std=st.sampled_from([0, 4]),
    random_crop=st.booleans(),
    flips=st.booleans(),
)
def test_a_batch_equals_its_samples_with_and_without_numba(
    images, data, random_crop, flips, **recipe
):
    srdata.prepare(images, "a.h5", with_aug=True, aug_flip=True, **recipe)
    compiled = H5PatchDataset("a.h5", random_crop=random_crop, flips=flips)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SRDATA_NO_NUMBA", "1")
        plain = H5PatchDataset("a.h5", random_crop=random_crop, flips=flips)
    indices = [0, -1, *data.draw(st.lists(st.integers(0, len(plain) - 1), min_size=20))]
    for dataset in (compiled, plain):
        dataset.set_epoch(2)
    expected = everything(Subset(plain, indices))
    for dataset in (compiled, plain):
        assert same(default_collate(dataset.__getitems__(indices)), expected)


def test_the_kernel_cuts_batches_unless_it_is_switched_off(patch_file, monkeypatch):
    calls = []
    monkeypatch.setattr(kernel, "gather", lambda *arguments: calls.append(arguments))
    for switch, expected in (("", 1), ("1", 0)):
        monkeypatch.setenv("SRDATA_NO_NUMBA", switch)
        loader = DataLoader(H5PatchDataset(patch_file), 16)
        calls.clear()
        next(iter(loader))
        assert len(calls) == expected


def test_without_numba_it_works_in_silence(patch_file, monkeypatch):
    expected = everything(H5PatchDataset(patch_file))
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.delitem(sys.modules, kernel.__name__)
    assert same(joined(DataLoader(H5PatchDataset(patch_file), 16)), expected)


def test_indices_are_checked_before_any_gather(patch_file):
    dataset = H5PatchDataset(patch_file)
    for index in (len(dataset), -len(dataset) - 1, 2**70):
        with pytest.raises(IndexError):
            dataset[index]
        with pytest.raises(IndexError):
            dataset.__getitems__([0, index])
    with pytest.raises(TypeError):
        dataset[1.5]


def test_a_collate_function_gets_ordinary_samples(patch_file):
    def backwards(batch):
        assert all(type(sample) is tuple for sample in batch)
        batch.reverse()
        return default_collate(batch)

    dataset = H5PatchDataset(patch_file)
    expected = everything(Subset(dataset, [2, 1, 0]))
    assert same(next(iter(DataLoader(dataset, 3, collate_fn=backwards))), expected)
    sent = next(iter(DataLoader(dataset, 3, num_workers=1, collate_fn=copy.copy)))
    assert type(sent) is list
    assert same(sent[2], dataset[2])


def test_transforms_and_subclasses_are_not_bypassed(patch_file):
    class Doubled(H5PatchDataset):
        def __getitem__(self, index):
            lr, hr = super().__getitem__(index)
            return lr * 2, hr

    lr, hr = everything(H5PatchDataset(patch_file))
    for dataset in (Doubled(patch_file), H5PatchDataset(patch_file, lambda a, b: (a.mul_(2), b))):
        for loader in (DataLoader, srdata.PatchLoader):
            assert same(joined(loader(dataset, 9)), (lr * 2, hr))


def test_the_wrong_kind_of_file_is_named(patch_file, eval_file, images):
    with pytest.raises(SRDataError, match=r"eval\.h5 holds whole images.*H5EvalDataset"):
        H5PatchDataset(eval_file)
    with pytest.raises(SRDataError, match=r"patches\.h5 holds training patches.*--eval"):
        H5EvalDataset(patch_file)
    for path, cause in (
        (images, "not a file"),
        ("no.h5", "not exist"),
        (images / "img00.png", "HDF5"),
    ):
        with pytest.raises(SRDataError, match=cause):
            H5PatchDataset(path)


def test_eval_images_of_different_sizes_batch_only_when_cropped(eval_file, images):
    assert [hr.shape[2:] for _, hr in DataLoader(H5EvalDataset(eval_file))][:2] == [
        (69, 90),
        (99, 63),
    ]
    dataset = H5EvalDataset(eval_file)
    for loader in (
        DataLoader(dataset, 2),
        DataLoader(dataset + dataset, 2),
        srdata.PatchLoader(dataset, 2),
    ):
        with pytest.raises(SRDataError, match=r"90x69, 63x99.*batch_size=1.*crop=N"):
            next(iter(loader))
    assert next(iter(DataLoader(H5EvalDataset(eval_file), 2, collate_fn=len))) == 2
    srdata.prepare(images, "small.h5", preset="espcn", eval=True)
    lr, hr = next(iter(DataLoader(H5EvalDataset("small.h5", crop=10), 4)))
    whole = H5EvalDataset("small.h5")[0]
    assert same((lr[0], hr[0]), (whole[0][:, 6:16, 10:20], whole[1][:, 18:48, 30:60]))
    with pytest.raises(SRDataError, match=r"img02\.png.*crop=20"):
        H5EvalDataset("small.h5", crop=21)


@NEEDS_CHANGING_OPEN_FILES
def test_a_running_job_keeps_its_data_or_stops_clearly(patch_file, images):
    shutil.copy(patch_file, "a.h5")
    dataset = H5PatchDataset("a.h5")
    expected, for_a_worker = everything(dataset), pickle.dumps(dataset)
    assert len(for_a_worker) < 2000
    os.utime("a.h5", (0, 0))
    assert same(everything(dataset), expected)
    srdata.prepare(images, "a.h5", with_aug=True, scale=2)
    assert same(
        joined(DataLoader(dataset, 50, num_workers=1, multiprocessing_context="fork")), expected
    )
    with pytest.raises(SRDataError, match="was rebuilt or changed"):
        pickle.loads(for_a_worker)[0]
    overwritten = H5PatchDataset("a.h5")
    os.truncate("a.h5", 5000)
    with pytest.raises(SRDataError, match="was rebuilt or changed"):
        overwritten[-1]


def test_a_spawned_worker_stops_clearly_if_the_file_was_rebuilt(patch_file, images):
    shutil.copy(patch_file, "a.h5")
    for_a_worker = pickle.dumps(H5PatchDataset("a.h5"))
    srdata.prepare(images, "a.h5", with_aug=True, scale=2)
    with pytest.raises(SRDataError, match="was rebuilt or changed"):
        pickle.loads(for_a_worker)[0]


def test_files_join_and_mismatched_shapes_name_both(patch_file, images):
    srdata.prepare(images, "classic.h5", scale=2, layout="classic")
    parts = [H5PatchDataset(patch_file), H5PatchDataset("classic.h5")]
    both, order = H5PatchDataset([patch_file, "classic.h5"]), torch.randperm(sum(map(len, parts)))
    expected = everything(Subset(ConcatDataset(parts), order.tolist()))
    assert same(joined(DataLoader(Subset(both, order), 32)), expected)
    srdata.prepare(images, "espcn.h5", preset="espcn")
    with pytest.raises(SRDataError, match=r"patches\.h5.*33, 33.*espcn\.h5.*17, 17"):
        H5PatchDataset([patch_file, "espcn.h5"])


@pytest.mark.parametrize("min_std", [0, 12])
def test_a_recut_equals_a_rebuild(min_std):
    write_images("in", [(90, 80), (30, 40)])
    options = {"preset": "espcn", "with_aug": True, "min_std": min_std}
    srdata.prepare("in", "a.h5", **options)
    srdata.prepare("in", "b.h5", patch_size=5, stride=4, **options)
    recut = H5PatchDataset("a.h5", patch_size=5, stride=4)
    assert same(everything(copy.deepcopy(recut)), everything(H5PatchDataset("b.h5")))
    with pytest.raises(SRDataError, match="No patch fits"):
        H5PatchDataset("a.h5", patch_size=99)


def test_random_crops_are_aligned_and_reach_every_place_and_orientation():
    write_images("in", [(24, 27)])
    srdata.prepare("in", "a.h5", preset="fsrcnn", stride=1)
    lr_plane, hr_plane = open_reader("a.h5").planes.pair(0)
    dataset, seen = H5PatchDataset("a.h5", random_crop=True, flips=True), set()
    for index in [*range(len(dataset))] * 80:
        lr, hr = dataset[index]
        at = dataset.locate(index)
        for patch, plane, ratio in ((lr, lr_plane, 3), (hr, hr_plane, 1)):
            cut = plane[0, at.y // ratio :, at.x // ratio :][: 21 // ratio, : 21 // ratio]
            cut = np.rot90(cut, at.rotation // 90)[:, :: -1 if at.flipped else 1]
            np.testing.assert_array_equal((patch[0] * 255).round(), cut)
        seen.add((at.y, at.x, at.rotation, at.flipped))
    assert len(seen) == 2 * 3 * 8


@pytest.mark.slow
@pytest.mark.parametrize("set_epoch", [True, False])
def test_crops_are_fresh_each_epoch_and_the_same_for_any_workers(patch_file, set_epoch):
    def epochs(seed=0, **options):
        dataset = H5PatchDataset(patch_file, random_crop=True, flips=True, seed=seed)
        loader = DataLoader(Subset(dataset, range(50)), 16, drop_last=True, **options)
        for epoch in range(3):
            if set_epoch:
                dataset.set_epoch(epoch)
            yield joined(loader)[1]

    expected = list(epochs())
    assert not any(expected[i].equal(expected[i - 1]) for i in range(3))
    assert not next(epochs(seed=1)).equal(expected[0])
    assert same(epochs(num_workers=2), expected)
    spawned = {"multiprocessing_context": "spawn", "persistent_workers": True}
    assert same(epochs(num_workers=1, **spawned), expected)


def test_locate_finds_the_label_in_its_source(patch_file):
    dataset = H5PatchDataset(patch_file)
    places = [dataset.locate(index) for index in range(len(dataset))]
    assert len(set(places)) == len(dataset)
    for index, at in enumerate(places):
        if (at.source, at.factor) == ("img01.png", 1):
            cut = slow_luma(photo(101, 64, 1))[at.y : at.y + 33, at.x : at.x + 33]
            label = (dataset[index][1][0] * 255).round()
            np.testing.assert_array_equal(label, np.rot90(cut, at.rotation // 90))


def test_an_image_has_one_side_in_every_dataset_of_a_file():
    path = srdata.prepare(write_images("in", [(40, 40)] * 4 + [(70, 70)] * 8)).path
    with pytest.warns(srdata.SRDataWarning):
        large = H5PatchDataset(path, patch_size=60)
    whole = H5PatchDataset(path)
    os.chdir("in")
    for seed in range(8):
        halves = large.split(0.5, seed=seed)[0], whole.split(0.5, seed=seed)[1]
        trained, held = ({half.locate(i).source for i in range(len(half))} for half in halves)
        assert trained and len(held) == 6 and not trained & held


def test_a_split_keeps_each_source_and_its_copies_on_one_side():
    write_images("in", [(50, 50)] * 10)
    shutil.copy("in/img00.png", "in/twin.png")
    dataset = H5PatchDataset(srdata.prepare("in", with_aug=True).path)

    def sources(half):
        return {half.locate(index).source for index in range(len(half))}

    seen = set()
    for seed in range(6):
        first, rest = dataset.split(0.8, seed=seed)
        assert len(first) + len(rest) == len(dataset)
        assert not sources(first) & sources(rest)
        assert len(sources(rest) - {"twin.png"}) == 2
        assert ("twin.png" in sources(rest)) == ("img00.png" in sources(rest))
        seen.add(frozenset(sources(rest)))
    assert len(seen) > 1
    chosen = [i for i in range(len(dataset)) if dataset.locate(i).source in sources(rest)]
    assert same(joined(srdata.PatchLoader(rest, 5)), everything(Subset(dataset, chosen)))
    inner = first.split(0.5)
    assert sources(inner[0]) | sources(inner[1]) == sources(first)


def test_min_std_drops_exactly_the_flat_pairs():
    picture = photo(90, 120)
    picture[:, :60] = (90, 140, 230)
    Image.fromarray(picture).save("sky.png")
    options = {"preset": "fsrcnn", "color": "rgb", "aug_rotations": [0, 90]}
    lr, hr = everything(H5PatchDataset(srdata.prepare("sky.png", "all.h5", **options).path))
    detailed = (hr.double() * 255).var(dim=(2, 3), correction=0).mean(dim=1) >= 6**2
    built = srdata.prepare("sky.png", "some.h5", min_std=6, **options)
    assert 0 < built.dropped == (~detailed).sum() < len(hr)
    assert same(everything(H5PatchDataset("some.h5")), (lr[detailed], hr[detailed]))
    flat = open_reader("some.h5").dropped_pairs()
    np.testing.assert_array_equal(flat.batch(np.arange(len(flat)))[1], hr[~detailed])
    with pytest.raises(SRDataError, match="dropped all"):
        srdata.prepare("sky.png", min_std=200)


def test_a_saved_sample_loads_with_torchs_defaults(eval_file, patch_file):
    images = H5EvalDataset(eval_file)
    unbatched = next(iter(DataLoader(images, collate_fn=lambda batch: batch[0])))
    for sample in (images[0], unbatched, H5PatchDataset(patch_file)[0]):
        torch.save(sample, "sample.pt")
        assert same(torch.load("sample.pt", weights_only=True), sample)


@pytest.mark.slow
def test_a_truncated_numba_cache_is_built_again(patch_file, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", os.path.abspath("cache"))
    code = """
import sys, warnings
from srdata.store.compact import kernel
from srdata.store.open import open_reader
warnings.simplefilter("error")
open_reader(sys.argv[1]).accelerate()
print(len(kernel.gather.signatures), sum(kernel.gather.stats.cache_hits.values()))
"""
    assert python(code, patch_file) == "1 0\n"
    for ending in ("nbi", "nbc"):
        for path in Path("cache").rglob(f"*.{ending}"):
            os.truncate(path, path.stat().st_size // 2)
        assert python(code, patch_file) == "1 0\n"
    assert python(code, patch_file) == "1 1\n"


def test_images_that_a_larger_patch_leaves_out_are_named(images):
    path = srdata.prepare(images).path
    with pytest.warns(srdata.SRDataWarning, match=r"2 images of .*: img01\.png, img02\.png"):
        H5PatchDataset(path, patch_size=66)
