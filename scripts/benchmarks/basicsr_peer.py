"""Pairs a second in BasicSR's own DataLoader: from its LMDB of sub-images, and from our file."""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import torchvision.transforms.functional
from measuring import endless, medians, write_mosaics

import srdata

# BasicSR 1.4.2 imports a module that torchvision has since merged into another.
sys.modules["torchvision.transforms.functional_tensor"] = torchvision.transforms.functional

from basicsr.data import build_dataloader  # noqa: E402
from basicsr.data.data_sampler import EnlargedSampler  # noqa: E402
from basicsr.data.paired_image_dataset import PairedImageDataset  # noqa: E402
from basicsr.utils.lmdb_util import LmdbMaker  # noqa: E402

SCALE, SUB_IMAGE, STEP = 4, 480, 240  # As BasicSR prepares DIV2K.


def write_sub_images(images: Path, output: Path, shrink: int) -> str:
    maker, side, step = LmdbMaker(str(output), 1 << 32), SUB_IMAGE // shrink, STEP // shrink
    for path in sorted(images.iterdir()):
        image = cv2.imread(str(path))
        image = srdata.imresize(image, 1 / shrink) if shrink > 1 else image
        for top in range(0, image.shape[0] - side + 1, step):
            for left in range(0, image.shape[1] - side + 1, step):
                piece = image[top : top + side, left : left + side]
                _, png = cv2.imencode(".png", piece, [cv2.IMWRITE_PNG_COMPRESSION, 1])
                maker.put(png, f"{path.stem}_{top * shrink}_{left * shrink}", piece.shape)
    maker.close()
    return str(output)


def pairs_a_second(dataset: Any, options: dict[str, Any]) -> float:
    """Each run has its own workers, so that one contender's do not run during the other's."""
    loader = build_dataloader(dataset, options, sampler=EnlargedSampler(dataset, 1, 0, 100))
    batches: Iterator[Any] = endless(loader)
    for _ in range(8):
        next(batches)
    pairs, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < 3:
        pairs += len(next(batches)["gt"])
    return pairs / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="Tiled into eight images of DIV2K's size.")
    photos = parser.parse_args().photos
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        images = write_mosaics(photos, folder / "hr", 8, 1356, 2040)
        ours = srdata.prepare(images, folder / "a.h5", preset="edsr", scale=SCALE).path
        options = {"phase": "train", "scale": SCALE, "gt_size": 192, "batch_size_per_gpu": 16}
        options |= {"use_hflip": True, "use_rot": True}
        theirs = {
            "dataroot_gt": write_sub_images(images, folder / "hr.lmdb", 1),
            "dataroot_lq": write_sub_images(images, folder / "lr.lmdb", SCALE),
        }

        def run(name: str, workers: int) -> float:
            given = options | {"num_worker_per_gpu": workers}
            if name == "no work":  # What it costs only to bring batches from the workers.
                sample = srdata.BasicSRDataset(given | {"dataroot_gt": ours})[0]
                return pairs_a_second([sample] * 500, given)
            if name == "srdata":
                return pairs_a_second(srdata.BasicSRDataset(given | {"dataroot_gt": ours}), given)
            dataset = PairedImageDataset(given | theirs | {"io_backend": {"type": "lmdb"}})
            return pairs_a_second(dataset, given)

        for workers in 2, 1, 0:  # LMDB stays open after a run without workers, so that is last.
            names = ("srdata", "BasicSR", "no work")
            rates = medians({name: partial(run, name, workers) for name in names}, rounds=3)
            figures = ", ".join(f"{name} {rate:,.0f}" for name, rate in rates.items())
            print(f"{workers} workers: {figures}, {rates['srdata'] / rates['BasicSR']:.1f}x")


if __name__ == "__main__":
    main()
