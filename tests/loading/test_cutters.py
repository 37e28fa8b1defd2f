"""Every way to make a batch gives the same bits, and leaves earlier batches alone."""

import pickle
import sys
import threading
import time

import numpy as np
import pytest
import torch
from helpers import (
    NEEDS_CUDA,
    TORCH_DEVICES,
    everything,
    joined,
    put_image,
    python,
    same,
    wait_until,
)
from systems import NEEDS_FORK
from torch.utils.data import DataLoader, Subset

import srdata
from srdata import H5PatchDataset, PatchLoader
from srdata.loading import fetcher, gpu, prefetch
from srdata.store.compact import kernel
from srdata.store.compact.index import PatchIndex
from srdata.store.compact.reader import CompactReader


@pytest.fixture(params=TORCH_DEVICES)
def target(request):
    return request.param


@pytest.fixture(params=["resident", "streamed"])
def on_device(request, target, monkeypatch):
    """Returns a function that makes loaders, after which the CPU's own cut cannot be used."""

    def loader(*arguments, **options):
        monkeypatch.setattr(fetcher, "CUTTING_DEVICES", (target,))
        monkeypatch.setattr(gpu, "room_on", lambda _: 10**9 if request.param == "resident" else 99)
        monkeypatch.setattr(gpu, "_VALUES_IN_A_RESIDENT_CUT", 200_000)
        monkeypatch.setattr(gpu, "_VALUES_IN_A_STREAMED_CUT", 200_000)
        unused = gpu.StreamedCutter if request.param == "resident" else gpu.ResidentCutter
        monkeypatch.setattr(unused, "batches", None)
        monkeypatch.setattr(CompactReader, "batch", None)
        return PatchLoader(*arguments, **options, device=target)

    return loader


def on_cpu(batches):
    return [side.cpu() for side in joined(batches)]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("random", [False, True])
@pytest.mark.parametrize("files", [["a.h5"], ["a.h5", "b.h5"]])
def test_a_device_makes_the_cpus_batches(images, on_device, target, dtype, random, files):
    options = {"preset": "fsrcnn", "color": "rgb", "label_border": 2, "dtype": dtype, "stride": 5}
    srdata.prepare(images, "a.h5", aug_rotations=[0, 90, 180, 270], aug_flip=True, **options)
    srdata.prepare(images, "b.h5", min_std=9, **options)
    dataset = H5PatchDataset(files, random_crop=random, flips=random, with_index=True)
    expected = list(PatchLoader(dataset, 50, True))
    batches = list(on_device(dataset, 50, True))
    assert [len(lr) for lr, *_ in batches] == [len(lr) for lr, *_ in expected]
    assert same(on_cpu(batches), joined(expected))
    assert all(t.is_contiguous() and t.device.type == target for b in batches for t in b)


def test_a_device_serves_a_window_of_memory(patch_file, target, monkeypatch):
    dataset = H5PatchDataset(patch_file, flips=True)
    expected = joined(PatchLoader(dataset, 16, True, memory="100kB"))
    monkeypatch.setattr(fetcher, "CUTTING_DEVICES", (target,))
    monkeypatch.setattr(fetcher, "ResidentCutter", type("Unusable", (), {}))
    loader = PatchLoader(dataset, 16, True, memory="100kB", device=target)
    assert same(on_cpu(loader), expected)


def test_changing_a_batch_touches_no_other_nor_its_gradient(patch_file, on_device):
    dataset = H5PatchDataset(patch_file)
    expected = everything(dataset)[0]
    loader = on_device(dataset, 4)
    (first, _), (second, _), (third, _), *_ = loader
    weight = torch.ones((), device=first.device, requires_grad=True)
    loss = (first * weight).sum()
    second.zero_()
    loss.backward()
    list(loader)
    assert same((first.cpu(), third.cpu()), (expected[:4], expected[8:12]))
    assert len(pickle.loads(pickle.dumps(loader))) == len(loader)


@pytest.mark.parametrize("jobs", [None, 1, 3])
@pytest.mark.parametrize("size", [1, 7, 500])
def test_threads_give_the_same_batches_and_overwrite_none(patch_file, jobs, size, monkeypatch):
    monkeypatch.setattr(prefetch, "_VALUES_IN_A_CUT", 30_000)
    monkeypatch.setattr(prefetch, "_VALUES_ON_A_THREAD", 100_000)
    dataset = H5PatchDataset(patch_file, random_crop=True, flips=True)
    dataset.set_epoch(0)
    expected, loader = everything(dataset), PatchLoader(dataset, size, jobs=jobs)
    kept = [(number, batch) for number, batch in enumerate(loader) if number % 60 == 0]
    for lr, hr in loader:
        lr.zero_(), hr.zero_()
    for number, batch in kept:
        assert same(batch, [side[number * size :][:size] for side in expected])
    assert kept[0][1][0].untyped_storage().nbytes() == kept[0][1][0].nbytes


@pytest.mark.parametrize("jobs, on_threads", [(None, False), (1, False), (2, True)])
def test_a_slow_reader_keeps_the_cores_unless_jobs_is_given(
    patch_file, monkeypatch, jobs, on_threads
):
    clock, threads, batch = [0.0], set(), CompactReader.batch

    def timed_batch(*arguments):
        clock[0] += 1
        threads.add(threading.current_thread())
        return batch(*arguments)

    dataset = H5PatchDataset(patch_file)
    monkeypatch.setattr(prefetch, "_VALUES_IN_A_CUT", 1)
    monkeypatch.setattr(prefetch, "_VALUES_ON_A_THREAD", 1)
    monkeypatch.setattr(prefetch, "threads_for_cutting", lambda: 4)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(CompactReader, "batch", timed_batch)
    for _ in PatchLoader(dataset, 16, jobs=jobs):
        clock[0] += 10
    assert (threads != {threading.current_thread()}) == on_threads
    list(PatchLoader(dataset, 16))
    assert len(threads) > 1


@pytest.fixture(params=["stored", "streamed", "chain"])
def threaded(request, patch_file, monkeypatch):
    """A loader whose threads make many small cuts. Those of the chain are parts of a batch."""
    monkeypatch.setattr(prefetch, "_VALUES_ON_A_THREAD", 1)
    monkeypatch.setattr(prefetch, "_LABEL_VALUES_IN_A_CHAIN_CUT", 3 * 33 * 33)
    monkeypatch.setattr(gpu, "_VALUES_IN_A_STREAMED_CUT", 1)
    if request.param == "streamed":
        monkeypatch.setattr(fetcher, "CUTTING_DEVICES", ("cpu",))
    chain = [{"noise": {"sigma": 5}}] if request.param == "chain" else None
    dataset = H5PatchDataset(patch_file, random_crop=True, degrade=chain)
    dataset.set_epoch(0)
    return PatchLoader(Subset(dataset, range(73)), 7, jobs=3)


def cutting_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("srdata")}


def test_cuts_that_threads_make_come_in_order_and_in_whole_batches(threaded):
    batches = list(threaded)
    assert [len(lr) for lr, _ in batches] == [7] * 10 + [3]
    assert same(joined(batches), everything(threaded.dataset))


def test_threads_stop_when_a_pass_is_abandoned(threaded):
    before, batches = cutting_threads(), iter(threaded)
    next(batches)
    assert cutting_threads() - before
    batches.close()
    assert not cutting_threads() - before


def test_threads_serve_the_next_pass_and_end_with_their_loader(threaded):
    before, loader = cutting_threads(), PatchLoader(threaded.dataset, 7, jobs=2)
    list(loader)
    first = cutting_threads() - before
    list(loader)
    assert first and first <= cutting_threads() and len(cutting_threads() - before) <= 2
    del loader
    wait_until(lambda: not cutting_threads() - before, seconds=10)


def test_an_error_on_a_thread_reaches_the_training_loop_and_stops_the_rest(threaded, monkeypatch):
    def fail(*arguments):
        raise OSError("The disk is gone.")

    before = cutting_threads()
    monkeypatch.setattr(PatchIndex, "find", fail)
    monkeypatch.setattr(kernel, "find", fail)
    with pytest.raises(OSError, match="disk is gone"):
        list(threaded)
    assert not cutting_threads() - before


def test_every_byte_is_divided_by_255_to_the_last_bit():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    put_image("in/a.png", levels)
    srdata.prepare("in", "a.h5", scale=2, patch_size=16, aug_rotations=[0, 90])
    _, labels = next(iter(PatchLoader(H5PatchDataset("a.h5"), 2)))
    np.testing.assert_array_equal(
        labels[:, 0], np.stack([levels, np.rot90(levels)]) / np.float32(255)
    )


@NEEDS_CUDA
def test_cuda_serves_classic_files_and_pins_cpu_batches(patch_file):
    dataset = H5PatchDataset(srdata.export(patch_file, "cut.h5").path, flips=True)
    assert same(on_cpu(PatchLoader(dataset, 16, device="cuda")), joined(PatchLoader(dataset, 16)))
    assert next(iter(PatchLoader(H5PatchDataset(patch_file), pin_memory=True)))[0].is_pinned()


@pytest.mark.slow
@NEEDS_FORK
def test_a_pass_ends_in_a_forked_child_and_after_the_main_thread(patch_file):
    code = """
import os, signal, sys, threading, srdata
from srdata.loading import prefetch
prefetch._VALUES_ON_A_THREAD = 1
loader = srdata.PatchLoader(srdata.H5PatchDataset(sys.argv[1]), 4, jobs=2)
batches = iter(loader)
next(batches)
if not os.fork():
    signal.alarm(60)
    print(1 + sum(1 for _ in batches), flush=True)
    os._exit(0)
os.wait()
def late():
    threading.main_thread().join()
    print(sum(1 for _ in loader))
threading.Thread(target=late).start()
"""
    assert (
        python(code, patch_file).split()
        == [str(len(PatchLoader(H5PatchDataset(patch_file), 4)))] * 2
    )


@pytest.mark.parametrize(
    ("resident", "free", "kept"),
    [(None, 11, True), (None, 9, False), (False, 99, False), (True, 2, True)],
)
def test_planes_stay_on_a_gpu_only_if_they_leave_the_network_room(
    patch_file, monkeypatch, resident, free, kept
):
    size, room_on = patch_file.stat().st_size, gpu.room_on
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free * size, 0))
    monkeypatch.setattr(gpu, "room_on", lambda _: room_on(torch.device("cuda")))
    monkeypatch.setattr(fetcher, "CUTTING_DEVICES", ("cpu",))
    monkeypatch.setattr(gpu.StreamedCutter if kept else gpu.ResidentCutter, "batches", None)
    dataset = H5PatchDataset(patch_file)
    assert same(joined(PatchLoader(dataset, 64, resident=resident)), everything(dataset))


def test_all_files_share_the_memory_of_freed_batches(patch_file, monkeypatch):
    monkeypatch.setattr("srdata.store.compact.gather.BufferPool._in_use", lambda: None)
    datasets = [H5PatchDataset(patch_file) for _ in range(30)]
    batches = (next(iter(PatchLoader(each, 64, jobs=1))) for each in datasets)
    addresses = {side.data_ptr() for batch in batches for side in batch}
    assert len(addresses) <= 8


def test_freeing_a_batch_runs_no_python_that_could_swallow_ctrl_c(patch_file):
    batch, calls = list(next(iter(DataLoader(H5PatchDataset(patch_file), 64)))), []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    batch.clear()
    sys.setprofile(None)
    assert calls == []
