"""Measure shuffled float32 pairs a second, beside FFCV and the other ways to load patches."""

import argparse
import io
import itertools
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import lmdb
import numpy as np
import torch
from measuring import endless, medians, peak_megabytes, rate, write_mosaics
from PIL import Image
from torch.utils.data import DataLoader, Dataset, TensorDataset

import srdata
from srdata import H5PatchDataset, PatchLoader
from srdata.base.parallel import usable_cores

EPOCH = """
import sys, srdata
for batch in srdata.PatchLoader(srdata.H5PatchDataset(sys.argv[1]), 64, shuffle=True):
    pass
"""


class OpenPerItem(Dataset):
    """The classic scripts' Dataset."""

    def __init__(self, path: str, length: int) -> None:
        self.path, self.length = path, length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        with h5py.File(self.path, "r") as file:
            return tuple(file[key][index][None] / 255.0 for key in ("lr", "hr"))


class PngsInLmdb(Dataset):
    """BasicSR's method: 480-pixel sub-images, half overlapping, decoded for each sample."""

    def __init__(self, folder: Path, path: Path) -> None:
        self.database, self.length = lmdb.open(str(path), map_size=1 << 32, readahead=False), 0
        with self.database.begin(write=True) as transaction:
            for file in sorted(folder.iterdir()):
                hr = np.asarray(Image.open(file))
                lr = srdata.imresize(hr, 1 / 4)
                for y in range(0, lr.shape[0] - 119, 60):
                    for x in range(0, lr.shape[1] - 119, 60):
                        for key, image, k in (("lr", lr, 1), ("hr", hr, 4)):
                            png, piece = io.BytesIO(), image[y * k :, x * k :][: 120 * k, : 120 * k]
                            Image.fromarray(piece).save(png, "PNG", compress_level=1)
                            transaction.put(f"{key}{self.length}".encode(), png.getvalue())
                        self.length += 1

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        y, x, turns, mirror = (random.randrange(limit) for limit in (73, 73, 4, 2))
        pair = []
        with self.database.begin() as transaction:
            for key, k in (("lr", 1), ("hr", 4)):
                image = np.asarray(
                    Image.open(io.BytesIO(transaction.get(f"{key}{index}".encode())))
                )
                patch = np.rot90(image[y * k :, x * k :][: 48 * k, : 48 * k], turns)
                patch = (patch[:, ::-1] if mirror else patch).transpose(2, 0, 1)
                pair.append(torch.from_numpy(np.ascontiguousarray(patch, np.float32) / 255))
        return pair


def timer(loader: Iterable[Any]) -> Callable[[], float]:
    return partial(rate, endless(loader))


def selected(lr: torch.Tensor, hr: torch.Tensor, size: int) -> Iterator[Any]:
    while True:
        for indices in torch.randperm(len(lr)).split(size):
            yield lr.index_select(0, indices), hr.index_select(0, indices)


@contextmanager
def ffcv(python: str, files: list[Path]) -> Iterator[Callable[[int, int], float]]:
    command = [python, Path(__file__).with_name("ffcv_peer.py"), *files]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def ask(size: int, workers: int) -> float:
            print(size, workers, file=peer.stdin, flush=True)
            return float(next(line for line in peer.stdout if line.startswith("rate")).split()[1])

        yield ask
        peer.kill()  # Its threads are waiting to hand over more batches.


def small_patches(preset: str, args: argparse.Namespace, scratch: Path) -> list[float]:
    path = srdata.prepare(args.t91, scratch / f"{preset}.h5", preset=preset).path
    dataset = H5PatchDataset(path)
    lr, hr = next(iter(PatchLoader(dataset, len(dataset))))
    classic = OpenPerItem(srdata.export(path, scratch / "classic.h5").path, len(dataset))
    peers = {"ours": dataset, "TensorDataset": TensorDataset(lr, hr), "classic": classic}
    found = medians({n: timer(DataLoader(d, 64, True)) for n, d in peers.items()}, args.rounds)
    for name in ("TensorDataset", "classic"):
        print(
            f"{preset} DataLoader 64: {found['ours']:,.0f}, {name} {found[name]:,.0f}: "
            f"{found['ours'] / found[name]:.1f}x"
        )
    files = [scratch / f"{preset}_{key}.npy" for key in ("lr", "hr")]
    for file, patches in zip(files, (lr, hr), strict=True):
        np.save(file, patches.numpy())
    ratios = []
    with ffcv(args.ffcv_python, files) as ask:
        for size in (16, 64, 256):
            contenders = {f"ffcv{workers}": partial(ask, size, workers) for workers in (1, 2)}
            contenders["ours"] = timer(PatchLoader(dataset, size, shuffle=True))
            contenders["select"] = partial(rate, selected(lr, hr, size))
            found = medians(contenders, args.rounds)
            best = max(found["ffcv1"], found["ffcv2"])
            ratios.append(found["ours"] / best)
            print(
                f"{preset} PatchLoader {size}: {found['ours']:,.0f}, FFCV {best:,.0f}: "
                f"{ratios[-1]:.2f}x, index_select {found['select']:,.0f}: "
                f"{found['ours'] / found['select']:.2f}x"
            )
    sizes = [Path(file).stat().st_size / 1e6 for file in (path, f"{files[0]}.beton")]
    print(f"{preset} file: {sizes[0]:.1f} MB, FFCV {sizes[1]:.1f} MB")
    return ratios


def numpy_batch(pairs: list[tuple[np.ndarray, ...]], number: int) -> list[np.ndarray]:
    """The hard peer: random crops and flips of decoded (C, H, W) pixels, straight into floats."""
    random = np.random.default_rng(number)
    batch = [np.empty((16, 3, side, side), np.float32) for side in (48, 192)]
    for at in range(16):
        pair = pairs[random.integers(len(pairs))]
        y, x, way = random.integers([pair[0].shape[1] - 47, pair[0].shape[2] - 47, 8]).tolist()
        for image, out, k in zip(pair, batch, (1, 4), strict=True):
            patch = image[:, y * k : (y + 48) * k, x * k : (x + 48) * k]
            patch = patch[:, :: -1 if way & 1 else 1, :: -1 if way & 2 else 1]
            np.divide(patch.swapaxes(1, 2) if way & 4 else patch, np.float32(255), out=out[at])
    return batch


def large_crops(args: argparse.Namespace, scratch: Path) -> None:
    import grain

    folder = write_mosaics(args.t91, scratch / "large", 12, 1356, 2040)
    path = srdata.prepare(folder, scratch / "edsr.h5", preset="edsr", scale=4).path
    dataset = H5PatchDataset(path, random_crop=True, flips=True)
    images = [np.asarray(Image.open(file)) for file in sorted(folder.iterdir())]
    pairs = [(srdata.imresize(hr, 1 / 4), hr) for hr in images]
    batch = partial(numpy_batch, [[each.transpose(2, 0, 1).copy() for each in p] for p in pairs])
    threads = grain.ReadOptions(num_threads=usable_cores(), prefetch_buffer_size=4)
    loaders = {
        "PatchLoader": PatchLoader(dataset, 16, shuffle=True),
        "with no flips": PatchLoader(H5PatchDataset(path, random_crop=True), 16, shuffle=True),
        "DataLoader": DataLoader(dataset, 16, shuffle=True),
        "NumPy": map(batch, itertools.count()),
        "NumPy in Grain": grain.MapDataset.range(10**9).map(batch).to_iter_dataset(threads),
        "LMDB": DataLoader(PngsInLmdb(folder, scratch / "lmdb"), 16, shuffle=True),
    }
    found = medians({name: timer(loader) for name, loader in loaders.items()}, args.rounds)
    for name, pairs in found.items():
        print(f"edsr x4 crops, {name}: {pairs:,.0f}: {found['PatchLoader'] / pairs:.2f}x")


def converted(values: int = 1 << 26) -> Callable[[], float]:
    """Return a timer of the limit, in bytes a second: every core makes adjacent bytes floats."""
    levels, floats = torch.ones(values, dtype=torch.uint8), torch.zeros(values)

    def once() -> Iterator[Any]:
        while True:
            yield None, floats.copy_(levels)

    return lambda: 4 * rate(once())


def near_the_limit(args: argparse.Namespace, scratch: Path) -> None:
    dataset = H5PatchDataset(srdata.prepare(args.t91, scratch / "srcnn.h5").path)
    contenders = {jobs: timer(PatchLoader(dataset, 256, True, jobs=jobs)) for jobs in (1, None)}
    found = medians(contenders | {"limit": converted()}, args.rounds)
    floats = found[None] * sum(each.nbytes for each in dataset[0])
    print(f"srcnn 256, every core: {found[None]:,.0f}, {found[None] / found[1]:.2f}x one thread")
    limit = found["limit"]
    print(f"floats: {floats / 1e9:.1f} GB/s, the limit {limit / 1e9:.1f}: {floats / limit:.2f}")


def against_ffcv(args: argparse.Namespace, scratch: Path) -> None:
    ratios = [r for preset in ("srcnn", "fsrcnn") for r in small_patches(preset, args, scratch)]
    mean = statistics.geometric_mean(ratios)
    print(f"against FFCV: geometric mean {mean:.2f}x, least {min(ratios):.2f}x")


def training_steps(args: argparse.Namespace, scratch: Path) -> None:
    """Whether the loader's threads take anything from a training step on the CPU."""
    path = srdata.prepare(args.t91, scratch / "fsrcnn.h5", preset="fsrcnn").path
    dataset, network = H5PatchDataset(path), srdata.models.FSRCNN(3)

    def trained(loader: PatchLoader) -> Iterator[Any]:
        for lr, hr in endless(loader):
            torch.nn.functional.mse_loss(network(lr), hr).backward()
            yield lr, hr

    loaders = {jobs: PatchLoader(dataset, 16, shuffle=True, jobs=jobs) for jobs in (1, None)}
    found = medians(
        {j: partial(rate, trained(each), 0.2) for j, each in loaders.items()}, 8 * args.rounds
    )
    print(f"training: {found[None]:,.0f}, jobs=1 {found[1]:,.0f}: {found[None] / found[1]:.2f}x")


def epoch_memory(args: argparse.Namespace, scratch: Path) -> None:
    path = srdata.prepare(args.t91, scratch / "aug.h5", preset="fsrcnn", with_aug=True).path
    bare, ours = (peak_megabytes([sys.executable, "-c", c, path]) for c in ("import torch", EPOCH))
    print(f"an epoch: {ours:.0f} MB, import torch {bare:.0f} MB: +{ours - bare:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("t91", type=Path, help="the folder of T91 images")
    parser.add_argument("--ffcv-python", default=sys.executable, help="a Python that has FFCV")
    parser.add_argument("--rounds", type=int, default=7)
    every = (against_ffcv, near_the_limit, large_crops, training_steps, epoch_memory)
    parser.add_argument("--only", nargs="+", choices=[each.__name__ for each in every])
    args = parser.parse_args()
    for benchmark in every:
        if not args.only or benchmark.__name__ in args.only:
            with tempfile.TemporaryDirectory() as temporary:
                benchmark(args, Path(temporary))
