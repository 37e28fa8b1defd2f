"""Offsets and counts past 2**31, where the default integer of NumPy 1 on Windows wraps round."""

import sys
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import srdata
from srdata import H5PatchDataset, PatchLoader
from srdata.base.windows import remove_file
from srdata.building import plan
from srdata.loading.datasets import pairs_of
from srdata.loading.gpu import ResidentCutter
from srdata.recipes.presets import make_recipe
from srdata.store.compact.writer import CompactWriter, Entry
from srdata.store.open import open_reader


def has_a_type(value):
    if isinstance(value, (list, tuple)):
        return any(map(has_a_type, value))
    return isinstance(value, (np.ndarray, np.generic, np.dtype, type, torch.Tensor))


class NarrowNumPy:
    """NumPy, except that what it makes from Python's integers alone is int32 if they fit in it."""

    def __getattr__(self, name):
        function = getattr(np, name)
        if name not in ("array", "asarray", "arange", "full", "cumsum", "sum", "prod", "append"):
            return function

        def narrow(*arguments, **options):
            result = function(*arguments, **options)
            if name == "append" and type(arguments[1]) is int and abs(arguments[1]) < 2**31:
                return function(arguments[0], np.int32(arguments[1]))
            typed = "dtype" in options or (name != "arange" and has_a_type(arguments))
            if typed or result.dtype != np.int64:
                return result
            given = np.asarray(arguments[0] if name in ("cumsum", "sum", "prod") else result)
            return result.astype(np.int32) if (np.abs(given) < 2**31).all() else result

        return narrow


@pytest.fixture(autouse=True)
def narrow_integers(monkeypatch):
    for name, module in list(sys.modules.items()):
        ours = name.startswith("srdata.") and not name.endswith(".kernel")  # numba needs NumPy.
        if ours and vars(module).get("np") is np:
            monkeypatch.setattr(module, "np", NarrowNumPy())


def write_sparse(path, side):
    """One black image of ``side``, which is never written, and then one pair of 0 to 7."""
    recipe, _ = make_recipe("srcnn", 2, {"patch_size": 2, "stride": 1})
    with open(path, "w+b") as file:
        writer = CompactWriter(file, recipe, None)
        for name, size, pixels in (("big", side, []), ("end", 2, [np.arange(8, dtype=np.uint8)])):
            record = {"name": name, "sha256": name, "checksum": ""}
            writer.add(Entry(record, [[2, 0, *[size] * 4]]), pixels)
        writer.finish()


def levels(pair):
    return [(patch * 255).round().flatten().tolist() for patch in pair]


@pytest.mark.slow
@pytest.mark.parametrize("numba_off", ["", "1"])
def test_offsets_past_four_gigabytes_and_counts_past_two_billion(monkeypatch, numba_off):
    monkeypatch.setenv("SRDATA_NO_NUMBA", numba_off)
    side = 50_000
    write_sparse("sparse.h5", side)
    dataset = H5PatchDataset("sparse.h5")
    assert len(dataset) == srdata.info("sparse.h5").pairs == (side - 1) ** 2 + 1 > 2**31
    assert levels(dataset[-1]) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert (dataset.locate(-2).y, dataset.locate(-2).x) == (side - 2, side - 2)
    assert next(iter(PatchLoader(dataset, 64, shuffle=True)))[1].shape == (64, 1, 2, 2)
    del dataset
    remove_file(Path("sparse.h5"))


def test_files_that_pass_two_billion_only_together():
    side = 33_000
    write_sparse("half.h5", side)
    each = (side - 1) ** 2 + 1
    for both in (
        H5PatchDataset(["half.h5"] * 2),
        H5PatchDataset("half.h5") + H5PatchDataset("half.h5"),
    ):
        assert each < 2**31 < len(both) == 2 * each
        last = torch.utils.data.Subset(both, [each - 1, 2 * each - 1])
        (batch,) = PatchLoader(last, 2)
        assert levels(batch) == [[0, 1, 2, 3] * 2, [4, 5, 6, 7] * 2]


@pytest.mark.slow
def test_planes_of_several_files_lie_end_to_end_on_a_device():
    side = 24_000
    write_sparse("half.h5", side)
    pairs = pairs_of(H5PatchDataset(["half.h5"] * 2))
    parts = [member.planes for member in pairs.reader.members()]
    planes = ResidentCutter(pairs, parts, torch.device("meta"))
    lr, _ = planes._walks(np.array([len(pairs.reader) - 1]), None)
    assert lr[0, 0] == 2 * (2 * side**2 + 8) - 8 > 2**31


def test_a_window_finds_the_end_of_a_large_classic_file():
    shape = (280_000, 32, 32)
    with h5py.File("classic.h5", "w") as file:
        for name in ("lr", "hr"):
            file.create_dataset(name, shape, np.float32)[-1] = 255
        ends = [file[name].id.get_offset() + file[name].nbytes for name in ("lr", "hr")]
    extents = open_reader("classic.h5", value_range=255).extents(1 << 24)
    assert extents.offsets[-1].tolist() == ends
    assert max(ends) > 2**31
    loader = PatchLoader(H5PatchDataset("classic.h5", value_range=255), 8, True, memory="80MB")
    assert len(list(islice(loader, 3))) == 3


def test_the_search_for_more_bad_files_stops_early_in_a_large_set(monkeypatch):
    @dataclass
    class Job:
        pixels: int
        cause: None = None

    class Builder:
        weight = None

        def __call__(self, job):
            read.append(job)
            return Entry({"name": "sound"}, [[0]]), []

    read = []
    monkeypatch.setattr(plan, "_LOOK_AHEAD_PIXELS", 35_000_000)
    plan.bad_files_error(["a.png: bad"], [Job(10_000_000)] * 600, Builder(), 1)
    assert len(read) == 3
