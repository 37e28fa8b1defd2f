"""Time LIIF's samples beside a plain Pillow dataset, and several scales beside one stored scale."""

import argparse
import random
import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from measuring import endless, medians, rate, write_mosaics
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import srdata
from srdata.base.parallel import usable_cores

PATCH, POINTS, BATCH = 48, 2304, 16


class PlainPoints(Dataset):
    """LIIF's steps, on images that are held in memory."""

    def __init__(self, folder: Path) -> None:
        self.images = [np.asarray(Image.open(path)) for path in sorted(folder.iterdir())]

    def __len__(self) -> int:
        return 1000 * len(self.images)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        image, side = self.images[index % len(self.images)], round(PATCH * random.uniform(1, 4))
        y, x = (random.randint(0, length - side) for length in image.shape[:2])
        hr = image[y : y + side, x : x + side]
        lr = np.asarray(Image.fromarray(hr).resize((PATCH, PATCH), Image.Resampling.BICUBIC))
        turns, step = random.randrange(4), random.choice((1, -1))
        lr, hr = (
            torch.from_numpy(np.rot90(each, turns)[:, ::step].astype(np.float32, "C") / 255)
            for each in (lr, hr)
        )
        centres = (2 * torch.arange(side) + 1) / side - 1
        coord = torch.stack(torch.meshgrid(centres, centres, indexing="ij"), dim=-1).view(-1, 2)
        chosen = np.random.choice(side * side, POINTS, replace=False)
        return {
            "inp": lr.permute(2, 0, 1),
            "coord": coord[chosen],
            "cell": torch.full((POINTS, 2), 2 / side),
            "gt": hr.view(-1, 3)[chosen],
        }


def timed(loader: Iterable[Any]) -> float:
    batches = ((0, each["gt"]) if isinstance(each, dict) else each for each in endless(loader))
    rate(batches, 0.3)  # None is to count what it made while another ran.
    return rate(batches, 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("t91", type=Path, help="the folder of T91 images")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = write_mosaics(args.t91, Path(temporary, "hr"), 8, 1356, 2040)
        path = srdata.prepare(folder, Path(temporary, "a.h5"), preset="edsr", scale=4).path

        def ours(**options: Any) -> srdata.PatchLoader:
            dataset = srdata.H5PatchDataset(path, random_crop=True, flips=True, **options)
            return srdata.PatchLoader(dataset, BATCH, shuffle=True, num_samples=10**6)

        plain = partial(DataLoader, PlainPoints(folder), BATCH, True)
        loaders = {
            "plain, no workers": plain(),
            "plain, workers": plain(num_workers=usable_cores(), persistent_workers=True),
            "scale_range": ours(scale_range=(1, 4), points=POINTS),
            "scales 2, 3, 4": ours(scales=[2, 3, 4]),
            "stored x4": ours(),
        }
        found = medians({name: partial(timed, each) for name, each in loaders.items()}, args.rounds)
    best = max(found["plain, no workers"], found["plain, workers"])
    for name, samples in found.items():
        print(f"{name}: {samples:,.0f} samples/s, {samples / best:.1f}x")
