import os
import pickle
from collections import Counter

import h5py
import numpy as np
import pytest
import torch
from helpers import joined, python, same, wait_until, write_images
from hypothesis import given, settings
from hypothesis import strategies as st
from systems import NEEDS_PROC
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset

import srdata
from srdata import H5PatchDataset, PatchLoader, SRDataError, SRDataWarning
from srdata.base import memory
from srdata.loading import prefetch, shuffle_window
from srdata.store.compact.writer import CompactWriter
from srdata.store.hdf5 import MappedFile
from srdata.store.open import open_reader

SOURCES, SOURCE_BYTES, PAIRS_EACH = 120, 48 * 48 + 24 * 24, 25
WINDOW = 30 * SOURCE_BYTES
OPTIONS = {"preset": "espcn", "scale": 2, "patch_size": 8, "stride": 4}


@pytest.fixture(scope="module")
def even(tmp_path_factory):
    folder = write_images(tmp_path_factory.mktemp("window") / "even", [(48, 48)] * SOURCES)
    return srdata.prepare(folder, folder.with_suffix(".h5"), **OPTIONS).path


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    sizes = np.random.default_rng(0).integers(10, 70, (40, 2)).tolist()
    folder = write_images(tmp_path_factory.mktemp("window") / "uneven", sizes)
    return srdata.prepare(folder, folder.with_suffix(".h5"), **OPTIONS, min_std=5).path


@pytest.fixture
def reads(monkeypatch):
    """Each (start, stop) that is fetched, and the most bytes that were fetched and not released."""

    class Reads(list):
        held = most = 0

    def note(sign):
        def method(file, start=0, stop=None):
            found.extend([(start, stop)] * (sign > 0))
            found.held = 0 if stop is None else found.held + sign * (stop - start)
            found.most = max(found.most, found.held)

        return method

    found = Reads()
    monkeypatch.setattr(shuffle_window, "_READERS", 1)
    monkeypatch.setattr(MappedFile, "fetch", note(+1))
    monkeypatch.setattr(MappedFile, "release", note(-1))
    return found


def order_of(loader):
    return list(loader.sampler)


def as_ranks(world, function):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORLD_SIZE", str(world))
        for rank in range(world):
            patch.setenv("RANK", str(rank))
            yield function()


@pytest.mark.slow
@settings(max_examples=40)
@given(
    size=st.integers(13_000, 400_000),
    batch=st.integers(1, 300),
    world=st.integers(1, 4),
    shuffle=st.booleans(),
    drop_last=st.booleans(),
    stop=st.floats(0, 1),
)
def test_each_pair_comes_once_and_any_place_resumes(
    uneven, size, batch, world, shuffle, drop_last, stop
):
    dataset = H5PatchDataset(uneven, with_index=True)
    loader = PatchLoader(dataset, batch, shuffle, drop_last=drop_last, memory=size)

    def rank():
        loader.set_epoch(3)
        order, state = order_of(loader), {**loader.state_dict(), "batches": int(stop * len(loader))}
        loader.load_state_dict(state)
        rest = [indices.tolist() for *_, indices in loader]
        assert rest == [
            order[i : i + batch] for i in range(state["batches"] * batch, len(order), batch)
        ]
        return order

    shares = list(as_ranks(world, rank))
    each = len(dataset) // world
    assert {len(share) for share in shares} == {each - each % batch * drop_last}
    served = [index for share in shares for index in share]
    assert len(set(served)) == len(served)
    assert set(served) <= set(range(len(dataset)))
    assert shuffle or served == sorted(served)


def test_the_order_follows_the_seed_the_epoch_and_the_size(even, monkeypatch):
    def order(epoch=0, batch=16, **options):
        loader = PatchLoader(H5PatchDataset(even), batch, True, **{"memory": WINDOW, **options})
        loader.set_epoch(epoch)
        return order_of(pickle.loads(pickle.dumps(loader)))

    first = order()
    assert first[:6] == [796, 165, 1162, 63, 97, 666]  # A later release must keep them.
    assert first == order(batch=7, jobs=1) == order(memory="86.4 kB")
    for other in (order(epoch=1), order(seed=1), order(memory=WINDOW // 2)):
        assert np.mean(np.equal(first, other)) < 0.01
    within_a_source = [index for index in first if index < PAIRS_EACH]
    assert abs(np.corrcoef(within_a_source, range(PAIRS_EACH))[0, 1]) < 0.6


@pytest.mark.parametrize("seed", range(5))
def test_every_batch_of_32_has_16_sources_when_the_window_holds_30(even, seed):
    dataset = H5PatchDataset(even, stride=2)
    order = np.array(order_of(PatchLoader(dataset, 32, True, seed=seed, memory=WINDOW)))
    sources = order[: len(order) // 32 * 32].reshape(-1, 32) // (len(dataset) // SOURCES)
    assert min(len(set(batch)) for batch in sources.tolist()) >= 16


def test_uneven_photographs_mix_nearly_as_well(reference):
    built = srdata.prepare(reference / "T91", "a.h5")
    dataset = H5PatchDataset(built.path)
    owners = np.repeat(range(91), [run.pairs for run in open_reader(built.path).runs()])
    sources = []
    for seed in range(5):
        order = order_of(
            PatchLoader(dataset, 32, True, drop_last=True, seed=seed, memory=built.size * 30 // 91)
        )
        sources += [len(set(batch)) for batch in owners[order].reshape(-1, 32).tolist()]
    assert np.percentile(sources, 1) >= 16


@pytest.mark.parametrize("shuffle", [True, False])
def test_each_rank_reads_its_own_sources_once_and_before_their_pairs(even, reads, shuffle):
    loader = PatchLoader(H5PatchDataset(even, with_index=True), 8, shuffle, memory=WINDOW)
    with h5py.File(even) as file:
        offset = file["pixels"].id.get_offset()

    def rank():
        reads.clear()
        reads.held = 0
        loader.set_epoch(0)
        served = set()
        for *_, indices in loader:
            served |= set((indices // PAIRS_EACH).tolist())
            assert served <= {(start - offset) // SOURCE_BYTES for start, _ in list(reads)}
        return sum(stop - start for start, stop in reads)

    assert list(as_ranks(2, rank)) == [SOURCES // 2 * SOURCE_BYTES] * 2
    assert WINDOW <= reads.most <= 1.7 * WINDOW


@pytest.mark.parametrize(
    "options", [{}, {"degrade": "mild"}, {"transform": lambda lr, hr: (-lr, hr)}]
)
def test_the_pairs_are_those_that_any_loader_serves(even, uneven, options):
    dataset = H5PatchDataset(
        [uneven, even], random_crop=True, flips=True, with_index=True, stride=16, **options
    )
    *plain, _ = joined(PatchLoader(dataset, 50))
    *slid, indices = joined(PatchLoader(dataset, 16, True, memory=WINDOW))
    assert same([side[indices.argsort()] for side in slid], plain)


def test_splits_subsets_chains_and_classic_files_slide_too(even, uneven, reads):
    whole, classic = H5PatchDataset(even), H5PatchDataset(srdata.export(uneven, "cut.h5").path)
    half, some = whole.split(0.25)[0], Subset(whole, range(2999, 2000, -7))
    for dataset, size in ((half, 30), (some, 40), (ConcatDataset([some, classic, half]), None)):
        reads.clear()
        loader = PatchLoader(dataset, 16, True, memory=WINDOW // 3)
        order = order_of(loader)
        assert sorted(order) == list(range(len(dataset)))
        assert same(joined(loader), joined(DataLoader(dataset, 64, sampler=order)))
        expected = size * SOURCE_BYTES if size else 70 * SOURCE_BYTES + len(classic) * 320 * 4
        assert sum(stop - start for start, stop in reads) <= expected
        assert size is None or len(reads) == size


def test_weights_and_laps_are_kept_all_through_an_epoch(even, uneven):
    dataset = H5PatchDataset([even, uneven], random_crop=True, with_index=True)
    loader = PatchLoader(dataset, 64, True, num_samples=20_000, weights=[1, 9], memory=WINDOW)
    *_, labels, indices = joined(loader)
    times = np.bincount(indices, minlength=len(dataset))
    assert (times[:3000].sum(), times[:3000].max(), np.ptp(times[3000:])) == (2000, 1, 1)
    assert all(0.03 < (part < 3000).float().mean() < 0.2 for part in indices.chunk(4))
    assert len(labels[indices == len(dataset) - 1].unique(dim=0)) > 1


def test_a_short_epoch_reads_one_window(even, reads):
    loader = PatchLoader(
        H5PatchDataset(even, with_index=True), 30, True, num_samples=90, memory=WINDOW
    )
    assert set(Counter((joined(loader)[2] // PAIRS_EACH).tolist()).values()) == {3}
    assert len(reads) == 30


def test_what_a_window_cannot_do_is_refused(even, eval_file):
    dataset = H5PatchDataset(even)
    with h5py.File("packed.h5", "w") as file:
        for key in ("lr", "hr"):
            file.create_dataset(key, data=np.full((4, 8, 8), 0.5), compression="gzip")
    for arguments, message in [
        ({"memory": 4}, r"memory is 4 bytes, but one source takes 2\.9 kB"),
        ({"memory": "4,5 GB"}, "a size such as 4GB"),
        ({"num_samples": 10**12}, "Lower num_samples"),
        ({"dataset": TensorDataset(torch.zeros(3))}, "takes an H5PatchDataset"),
        ({"dataset": srdata.H5EvalDataset(eval_file)}, "takes an H5PatchDataset"),
        ({"dataset": H5PatchDataset("packed.h5")}, "chunked or compressed"),
    ]:
        with pytest.raises(SRDataError, match=message):
            PatchLoader(**{"dataset": dataset, "memory": "1GB", **arguments})
    plain, slid = PatchLoader(dataset), PatchLoader(dataset, memory=WINDOW)
    for first, second in ((plain, slid), (slid, plain)):
        with pytest.raises(SRDataError, match="saved with memory="):
            first.load_state_dict(second.state_dict())


@pytest.mark.slow
@NEEDS_PROC
def test_the_process_holds_little_more_than_its_window():
    folder = write_images("in", [(800, 800)])
    planes = open_reader(srdata.prepare(folder, "one.h5", preset="edsr", scale=4).path).planes
    with open("many.h5", "w+b") as file:
        writer = CompactWriter(file, planes.recipe, None)
        for entry, pixels in list(planes.entries()) * 200:
            writer.add(entry, [pixels])
        writer.finish()
    code = """
import itertools, re, srdata
def mapped():
    return int(re.search(r"RssFile:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
dataset = srdata.H5PatchDataset("many.h5", random_crop=True)
before = mapped()
loader = srdata.PatchLoader(dataset, 16, True, memory="80MB")
passes = [itertools.islice(loader, 20) for _ in range(5)] + [loader]
print(max(mapped() for each in passes for _ in each) - before)
"""
    assert 60e6 < int(python(code)) < 160e6 < os.path.getsize("many.h5") / 2


def test_a_set_that_cannot_be_cached_draws_one_warning(even, monkeypatch, reads):
    monkeypatch.setattr(prefetch, "_WORTH_WARMING", 0)
    monkeypatch.setattr(prefetch, "available_memory", lambda: 100_000)
    dataset = H5PatchDataset(even)
    loader = PatchLoader(dataset, 500, True)
    with pytest.warns(SRDataWarning, match='100.0 kB of memory is free.*memory="4GB"') as caught:
        list(loader), list(loader), list(PatchLoader(dataset, 500))
        assert not reads
        list(PatchLoader(dataset, 500, True, memory=WINDOW))
        list(PatchLoader(dataset, 500, True)), list(DataLoader(dataset, 500, True))
    assert len(caught) == 1
    fresh = H5PatchDataset(even)
    windowed = PatchLoader(fresh, 500, True, memory=WINDOW)
    list(DataLoader(fresh, batch_sampler=windowed.batch_sampler, collate_fn=windowed.collate_fn))
    for small in (fresh.split(0.1)[0], Subset(fresh, range(100))):
        list(PatchLoader(small, 50, True))


@pytest.mark.parametrize("kind", [PatchLoader, DataLoader])
def test_a_set_that_fits_is_read_ahead_in_order(even, monkeypatch, reads, kind):
    monkeypatch.setattr(prefetch, "_WORTH_WARMING", 0)
    monkeypatch.setattr(prefetch, "_WARMED_AT_ONCE", 100_000)
    dataset = H5PatchDataset(even)
    list(kind(dataset, 500)), dataset[5]
    assert not reads
    list(kind(dataset, 500, True)), list(kind(dataset, 500, True))
    wait_until(lambda: len(reads) >= 4)
    assert [start for start, _ in reads] == [0, 100_000, 200_000, 300_000]


@pytest.mark.parametrize(
    "text, size",
    [
        ("4GB", 4 * 10**9),
        ("4g", 4 * 10**9),
        (" 1.5 GiB", 3 << 29),
        ("500mb", 5 * 10**8),
        (2e9, 2 * 10**9),
    ],
)
def test_sizes_are_read_as_people_type_them(text, size):
    assert memory.as_bytes("memory", text) == size


@pytest.mark.parametrize(
    "line, folder, limit, used",
    [
        ("0::/job/step", "job", "memory.max", "anon"),
        ("4:memory:/job", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_limit_on_any_group_above_the_process_counts(
    tmp_path, monkeypatch, line, folder, limit, used
):
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    (tmp_path / folder / "step").mkdir(parents=True)
    (tmp_path / folder / "step" / limit).write_text("max\n")
    (tmp_path / folder / limit).write_text("5000\n")
    (tmp_path / folder / "memory.stat").write_text(f"file 3000\n{used} 1200\n")
    assert list(memory._room_in_groups(f"3:cpu:/other\n{line}\n")) == [3800]
