import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster
from helpers import DATA, SAMPLES, cli, everything, same, write_images

import srdata
from srdata import H5PatchDataset, SRDataError, SRDataWarning
from srdata.building import cluster as waits

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
RECIPE = {
    "with_aug": True,
    "blur": "0.5:2",
    "noise": "1:5",
    "jpeg": "50:90",
    "seed": 7,
    "min_std": 20,
}


def shards(folder, total, **options):
    return [srdata.prepare(folder, shard=(i, total), **options).path for i in range(total)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("total", [1, 3, 9])
def test_merged_and_unmerged_shards_equal_one_build(images, total):
    shutil.copytree(images, "in")
    for name in ("grey16.png", "trunc.jpg", "zero.png"):
        shutil.copy(DATA / "awkward/images" / name, "in")
    srdata.prepare("in", "whole.h5", skip_bad=True, **RECIPE)
    parts = shards("in", total, skip_bad=True, **RECIPE)[::-1]
    assert cli("merge", *parts, "-o", "merged.h5").exit_code == 0
    assert Path("merged.h5").read_bytes() == Path("whole.h5").read_bytes()
    random = {"random_crop": True, "flips": True}
    unmerged, whole = H5PatchDataset(parts, **random), H5PatchDataset("whole.h5", **random)
    assert same(everything(unmerged), everything(whole))
    assert same(everything(unmerged.split(0.5)[0]), everything(whole.split(0.5)[0]))


def test_a_missing_repeated_or_foreign_shard_is_refused(images, patch_file):
    a, b, c = shards(images, 3)
    other_recipe = shards(images, 3, scale=2)[2]
    other_images = shards(write_images("other", [(70, 91), (101, 64), (60, 60), (83, 78)]), 3)[2]
    for parts, message in (
        ([a, c], "missing.*1/3"),
        ([a, b, b, c], "1/3 is repeated"),
        ([other_recipe, a, b], rf"{other_recipe} is from another build.*scales \[2\]"),
        ([a, b, other_images], "other images"),
        ([a, b, shards(images, 2)[1]], "2 shards against 3"),
        ([a, b, patch_file], "missing.*2/3"),
    ):
        with pytest.raises(SRDataError, match=message):
            srdata.merge(parts, "merged.h5")
    assert not os.path.exists("merged.h5")
    with pytest.raises(SRDataError, match="missing"):
        H5PatchDataset([a, c])
    with pytest.warns(SRDataWarning, match="only shard 1/3"):
        H5PatchDataset(b)
    with pytest.raises(SRDataError, match="holds shard 0/3"):
        srdata.prepare(images, a, shard="1/3")
    with open(b, "r+b") as file:
        file.seek(5000)
        file.write(b"\0\1")
    with pytest.raises(SRDataError, match=r"img01\.png fails its checksum"):
        srdata.merge([a, b, c], "merged.h5")


@pytest.mark.slow
def test_any_executor_gives_the_same_bytes_and_carries_no_pixels(images):
    class Watched(ThreadPoolExecutor):
        def submit(self, *arguments):
            futures.append(super().submit(*arguments))
            return futures[-1]

    futures = []
    srdata.prepare(images, "whole.h5", **RECIPE)
    for pool in (Watched(2), ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))):
        with pool:
            srdata.prepare(images, "pool.h5", executor=pool, **RECIPE)
        assert Path("pool.h5").read_bytes() == Path("whole.h5").read_bytes()
    assert [future.result() for future in futures] == [None] * 4
    assert sorted(os.listdir()) == ["pool.h5", "whole.h5"]


def test_finished_parts_survive_a_failed_cluster(images):
    class Failing(ThreadPoolExecutor):
        def submit(self, function, builder, jobs, *rest):
            names.append(jobs[0].source.name)
            future = super().submit(int if len(names) == 2 else function, builder, jobs, *rest)
            future.exception()
            return future

    names = []
    with Failing(1) as pool:
        with pytest.raises(SRDataError, match="A worker failed"):
            srdata.prepare(images, "a.h5", executor=pool)
        resumed = srdata.prepare(images, "a.h5", executor=pool, resume=True)
    assert names[4:] == ["img01.png"]
    assert resumed.content_id == srdata.prepare(images).content_id


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # Dask reports the lost worker in many ways.
def test_dask_gives_the_same_bytes_though_a_worker_is_killed():
    def die_on_one_source(mark):
        from srdata.building.worker import Builder

        def build_or_die(builder, job, build=Builder.__call__):
            if job.source.name == "20.png" and not os.path.exists(mark):
                os.mkdir(mark)
                os.kill(os.getpid(), 9)
            return build(builder, job)

        Builder.__call__ = build_or_die

    os.mkdir("in")
    for number in range(40):
        shutil.copy(SAMPLES / "train/camera.png", f"in/{number}.png")
    srdata.prepare("in", "whole.h5", **RECIPE)
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        client.run(die_on_one_source, os.path.abspath("died"))
        srdata.prepare("in", "dask.h5", scheduler=cluster.scheduler_address, **RECIPE)
    assert os.path.exists("died")
    assert Path("dask.h5").read_bytes() == Path("whole.h5").read_bytes()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_cluster_that_loses_every_worker_stops_and_keeps_its_work(images, monkeypatch):
    def stall_on_one_source():
        import time

        from srdata.building.worker import Builder

        def build_or_stall(builder, job, build=Builder.__call__):
            time.sleep(600 if job.source.name == "img03.png" else 0)
            return build(builder, job)

        Builder.__call__ = build_or_stall

    def leave(done, total):
        if done == 3:
            cluster.sync(cluster.workers[0].close, timeout=1)

    monkeypatch.setattr(waits, "SECONDS_BEFORE_WARNING", 0.1)
    monkeypatch.setattr(waits, "SECONDS_WITHOUT_WORKERS", 0.1)
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, **LOOPBACK) as cluster,
        Client(cluster) as client,
        pytest.warns(SRDataWarning, match="Every worker has left.*will wait"),
        pytest.raises(SRDataError, match=r"Every worker has left.*none came") as caught,
    ):
        client.run(stall_on_one_source)
        srdata.prepare(images, "a.h5", scheduler=cluster.scheduler_address, progress=leave)
    assert "--resume" in caught.value.__notes__[0]
    resumed = srdata.prepare(images, "a.h5", resume=True)
    assert (resumed.resumed, resumed.content_id) == (3, srdata.prepare(images).content_id)


@pytest.mark.filterwarnings("ignore")
def test_a_scheduler_that_no_worker_joins_is_named(images, monkeypatch):
    monkeypatch.setattr(waits, "SECONDS_BEFORE_WARNING", 0.1)
    monkeypatch.setattr(waits, "SECONDS_WITHOUT_WORKERS", 0.1)
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster:
        result = cli("prepare", "--images-dir", images, "--scheduler", cluster.scheduler_address)
    assert result.exit_code == 1
    assert "Warning: No worker has joined" in result.stderr
    assert "Error: No worker has joined" in result.stderr


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_dask_builds_a_file_with_a_chain(images):
    options = {"preset": "realesrgan", "scale": 2, "patch_size": 16}
    with LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOOPBACK) as cluster:
        srdata.prepare(images, "dask.h5", scheduler=cluster.scheduler_address, **options)
    srdata.prepare(images, "here.h5", **options)
    assert Path("dask.h5").read_bytes() == Path("here.h5").read_bytes()


@pytest.mark.parametrize("stacked", [False, True])
def test_a_longer_clip_of_the_same_name_does_not_carry_on_a_shorter_one(stacked):
    for site, levels in (("a", range(10, 14)), ("b", range(200, 208))):
        frames = np.stack([np.full((40, 40), level, np.uint8) for level in levels])
        os.mkdir(site)
        for number, frame in enumerate([frames] if stacked else frames):
            np.save(f"{site}/{number}.npy", frame)
    options = {"scale": 2, "preset": "espcn", "frames": 3, "axes": "TYX", "range": "0:255"}
    merged = srdata.merge([srdata.prepare(site, **options).path for site in "ab"], "merged.h5")
    assert merged.content_id == srdata.prepare(["a", "b"], "both.h5", **options).content_id
    clips = {
        tuple(hr[:, 0, 0, 0].mul(255).round().tolist()) for _, hr in H5PatchDataset("merged.h5")
    }
    assert clips == {(n, n + 1, n + 2) for n in (10, 11, *range(200, 206))}


def test_whole_files_of_one_recipe_are_joined_and_a_shared_image_is_taken_once(images):
    patch_file = srdata.prepare(images).path
    more = write_images("more", [(50, 51), (60, 61)])
    shutil.copy(Path(images, "img00.png"), "more/old.png")
    with pytest.warns(SRDataWarning, match=r"taken once: old\.png"):
        merged = srdata.merge([patch_file, srdata.prepare(more).path], "merged.h5")
    os.remove("more/old.png")
    assert merged.content_id == srdata.prepare([images, more], "both.h5").content_id
    assert srdata.verify("merged.h5").ok
    assert H5PatchDataset("merged.h5").locate(-1).source == "img01~2.png"
    with pytest.raises(SRDataError, match=r"another recipe .*scales \[2\] against \[3\]"):
        srdata.merge([patch_file, srdata.prepare(more, scale=2).path], "merged.h5")
