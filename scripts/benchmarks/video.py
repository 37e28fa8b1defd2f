"""Time clips beside a loader of PNGs, and a build from a video beside decoding and shrinking it."""

import argparse
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measuring import SRDATA, endless, medians, peak_megabytes, rate, seconds
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import srdata
from srdata.base.parallel import usable_cores

FRAMES, PATCH, SCALE = 15, 64, 4

DECODE_AND_SHRINK = """
import sys, av
from concurrent.futures import ThreadPoolExecutor
from PIL import Image
def shrink(image):
    image.resize((image.width // 4, image.height // 4), Image.Resampling.BICUBIC)
with av.open(sys.argv[1]) as file, ThreadPoolExecutor(int(sys.argv[2])) as pool:
    file.streams.video[0].thread_type = "AUTO"
    list(pool.map(shrink, (frame.to_image() for frame in file.decode(video=0))))
"""


class PngClips(Dataset):
    """BasicSR's method: decode each whole LR and HR frame, and then crop and turn them all."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.windows = []
        for clip in sorted(folder.iterdir()):
            pairs = [
                (scratch / f"{clip.name}_{file.name}", file) for file in sorted(clip.iterdir())
            ]
            for lr, hr in pairs:
                Image.fromarray(srdata.imresize(np.asarray(Image.open(hr)), 1 / SCALE)).save(lr)
            self.windows += [pairs[at : at + FRAMES] for at in range(len(pairs) - FRAMES + 1)]

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        sides = zip(*self.windows[index], strict=True)
        lr, hr = ([np.asarray(Image.open(file)) for file in side] for side in sides)
        y, x = (random.randint(0, side - PATCH) for side in lr[0].shape[:2])
        turns, step, pair = random.randrange(4), random.choice((1, -1)), []
        for frames, k in ((lr, 1), (hr, SCALE)):
            crops = np.stack([each[y * k :, x * k :][: PATCH * k, : PATCH * k] for each in frames])
            crops = np.rot90(crops, turns, (1, 2))[:, :, ::step].transpose(0, 3, 1, 2)
            pair.append(torch.from_numpy(np.ascontiguousarray(crops, np.float32) / 255))
        return pair


def loading(folder: Path, scratch: Path, rounds: int) -> None:
    path = srdata.prepare(folder, scratch / "clips.h5", preset="basicvsr", scale=SCALE).path
    loaders = {
        "ours": srdata.PatchLoader(srdata.H5PatchDataset(path, flips=True), 4, shuffle=True),
        "PNGs": DataLoader(
            PngClips(folder, scratch), 4, True, num_workers=usable_cores(), persistent_workers=True
        ),
    }

    def timed(name: str) -> float:
        batches = endless(loaders[name])
        rate(batches, 1)  # Neither is to count what it made while the other ran.
        return rate(batches, 8)

    found = medians({name: partial(timed, name) for name in loaders}, rounds)
    ours, theirs = found.values()
    print(f"clips a second: PatchLoader {ours:.0f}, PNGs {theirs:.1f}: {ours / theirs:.0f}x")


def building(video: Path, scratch: Path, rounds: int) -> None:
    output = scratch / "video.h5"
    prepare = [*SRDATA, "prepare", "--preset", "basicvsr", "--scale", SCALE, "-o", output]
    prepare += ["--images-dir", video]

    def build() -> float:
        output.unlink(missing_ok=True)
        return seconds(prepare)

    peer = partial(seconds, [sys.executable, "-c", DECODE_AND_SHRINK, video, usable_cores()])
    ours, theirs = medians({"ours": build, "peer": peer}, rounds).values()
    print(f"a build {ours:.2f} s, decoding and shrinking {theirs:.2f} s: {ours / theirs:.2f}x")
    peak = peak_megabytes(prepare, "RssAnon")
    print(f"{output.stat().st_size / 1e6:.0f} MB written, {peak:.0f} MB of private memory")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=Path, help="a folder of clips of PNGs, such as Vid4's GT")
    parser.add_argument("--video", type=Path, help="a video file")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if args.clips:
            loading(args.clips, Path(temporary), args.rounds)
        if args.video:
            building(args.video, Path(temporary), args.rounds)
