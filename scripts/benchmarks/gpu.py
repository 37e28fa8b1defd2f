"""Measure pairs a second onto a GPU, resident and streamed, each beside a peer."""

import argparse
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from measuring import endless, medians, rate, write_mosaics
from torch.utils.data import DataLoader

import srdata
from srdata import H5PatchDataset, PatchLoader


def finished_rate(batches: Iterator[Any], device: str) -> float:
    """Return pairs a second, counting the wait for the GPU to finish its queue."""
    began = time.perf_counter()
    pairs = rate(batches, 1) * (time.perf_counter() - began)
    torch.get_device_module(device).synchronize()
    return pairs / (time.perf_counter() - began)


def selected(dataset: H5PatchDataset, size: int, device: str) -> Iterator[Any]:
    lr, hr = (side.to(device) for side in next(iter(PatchLoader(dataset, len(dataset)))))
    while True:
        for indices in torch.randperm(len(lr), device=device).split(size):
            yield lr.index_select(0, indices), hr.index_select(0, indices)


def sent(loader: Iterable[Any], device: str) -> Iterator[Any]:
    for batch in endless(loader):
        yield [side.to(device, non_blocking=True) for side in batch]


def compare(what: str, ours: PatchLoader, name: str, peer: Iterator[Any], args: Any) -> None:
    streams = {"ours": endless(ours), name: peer}
    found = medians(
        {n: partial(finished_rate, s, args.device) for n, s in streams.items()}, args.rounds
    )
    ratio = found["ours"] / found[name]
    print(f"{what}: {found['ours']:,.0f}, {name} {found[name]:,.0f}: {ratio:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("t91", type=Path, help="the folder of T91 images")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = write_mosaics(args.t91, Path(temporary, "large"), 24, 1356, 2040)
        path = f"{temporary}/"
        datasets = {
            p: H5PatchDataset(srdata.prepare(args.t91, path, preset=p).path)
            for p in ("srcnn", "fsrcnn")
        }
        large = srdata.prepare(folder, path, preset="edsr", scale=4).path
        crops = datasets["edsr"] = H5PatchDataset(large, random_crop=True, flips=True)
        for preset, dataset in datasets.items():
            for size in (16, 256):
                loader = PatchLoader(dataset, size, True, device=args.device)
                compare(
                    f"{preset} resident, {size}",
                    loader,
                    "index_select",
                    selected(dataset, size, args.device),
                    args,
                )
        # With a window the planes are never kept on the device.
        loader = PatchLoader(crops, 16, True, device=args.device, memory="1GB", num_samples=10**5)
        theirs = DataLoader(crops, 16, True, pin_memory=args.device != "cpu")
        compare("edsr streamed, 16", loader, "DataLoader", sent(theirs, args.device), args)
