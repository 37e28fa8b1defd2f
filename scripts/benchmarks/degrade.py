"""Time the realesrgan chain, 64 to 256 pixels RGB at batch 12, beside a peer in the same run."""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from measuring import endless, medians, rate, write_mosaics
from PIL import Image
from plain_chain import SIDE, pair
from torch.utils.data import DataLoader

import srdata

BATCH = 12


def plain_batches(images: list[Path]) -> Iterator[Any]:
    random, planes = np.random.default_rng(0), [np.asarray(Image.open(path)) for path in images]
    while True:
        pairs, threads = [], cv2.getNumThreads()
        cv2.setNumThreads(0)
        for y, x in random.integers(0, len(planes[0]) - SIDE, (BATCH, 2)):
            hr = planes[random.integers(len(planes))]
            pairs.append(pair(hr[y : y + SIDE, x : x + SIDE], random))
        cv2.setNumThreads(threads)
        yield [np.stack(side) for side in zip(*pairs, strict=True)]


def their_batches(options_file: Path, images: list[Path], folder: Path) -> Iterator[Any]:
    """Real-ESRGAN's dataset and its model's ``feed_data``, from the packages of its authors."""
    import yaml
    from basicsr.utils import DiffJPEG, USMSharp
    from realesrgan.data.realesrgan_dataset import RealESRGANDataset
    from realesrgan.models.realesrgan_model import RealESRGANModel

    options = yaml.safe_load(options_file.read_text())
    listing = folder / "images.txt"
    listing.write_text("".join(f"{path.name}\n" for path in images) * 100)
    paths = {"dataroot_gt": str(images[0].parent), "meta_info": str(listing)}
    dataset = RealESRGANDataset(options["datasets"]["train"] | paths)
    model = RealESRGANModel.__new__(RealESRGANModel)  # Its constructor would build the networks.
    model.opt, model.is_train, model.device = options, True, torch.device("cuda")
    model.jpeger, model.usm_sharpener = DiffJPEG(differentiable=False).cuda(), USMSharp().cuda()
    model.queue_size = options["queue_size"]
    loader = DataLoader(
        dataset, BATCH, True, num_workers=5, drop_last=True, persistent_workers=True
    )
    for batch in endless(loader):
        model.feed_data(batch)
        yield model.lq, model.gt


def finished(batches: Iterator[Any]) -> Iterator[Any]:
    for batch in batches:
        torch.cuda.synchronize()
        yield batch


def compare(contenders: dict[str, Iterator[Any]], rounds: int) -> None:
    """Print each rate beside the first. Each runs for long, so prefetching counts for little."""
    rates = medians({name: partial(rate, each, 10) for name, each in contenders.items()}, rounds)
    peer = next(iter(rates.values()))
    for name, pairs in rates.items():
        print(f"{name}: {pairs:,.0f} pairs/s, {pairs / peer:.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("t91", type=Path, help="the folder of T91 images")
    parser.add_argument("--options", type=Path, help="Real-ESRGAN's options file: CUDA's peer")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        images = sorted(write_mosaics(args.t91, folder / "hr", 48, 480, 480).iterdir())
        path = srdata.prepare(folder / "hr", folder / "a.h5", preset="realesrgan", scale=4).path
        dataset = srdata.H5PatchDataset(path)

        def ours(**options: Any) -> Iterator[Any]:
            return endless(srdata.PatchLoader(dataset, BATCH, True, num_samples=10**6, **options))

        contenders = {"plain script": plain_batches(images)}
        contenders |= {"PatchLoader, one thread": ours(jobs=1), "PatchLoader": ours()}
        compare(contenders, args.rounds)
        if args.options:
            theirs = finished(their_batches(args.options, images, folder))
            compare(
                {"Real-ESRGAN": theirs, "PatchLoader": finished(ours(device="cuda"))}, args.rounds
            )
