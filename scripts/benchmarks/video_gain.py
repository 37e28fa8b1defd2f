"""Train one small network on one frame and on five, and score both on a clip that neither saw."""

import argparse
import tempfile
from pathlib import Path

import torch
from torch import nn

import srdata

SCALE = 4


class Net(nn.Module):
    """Stacks the frames as channels, and adds what it makes of them to the middle one's bicubic."""

    def __init__(self, frames: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs in (3 * frames, 32, 32, 32):
            layers += [nn.Conv2d(inputs, 32, 3, padding=1), nn.ReLU()]
        last = nn.Conv2d(32, 3 * SCALE**2, 3, padding=1)
        self.body = nn.Sequential(*layers, last, nn.PixelShuffle(SCALE))

    def forward(self, clip: torch.Tensor) -> torch.Tensor:
        _, frames, _, _, _ = clip.shape
        plain = nn.functional.interpolate(clip[:, frames // 2], scale_factor=SCALE, mode="bicubic")
        return plain + self.body(clip.flatten(1, 2) - 0.5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, help="a folder of clips, such as Vid4's GT")
    parser.add_argument("--test", default="foliage", help="the clip to keep out of training")
    parser.add_argument("--steps", type=int, default=5000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options = {"preset": "edvr", "scale": SCALE, "patch_size": 20, "stride": 20}
        pairs = srdata.prepare(args.clips, f"{folder}/a.h5", exclude=f"{args.test}/*", **options)
        for frames in 1, 5:
            torch.manual_seed(0)
            net, run = Net(frames), f"{folder}/{frames}"
            srdata.train(pairs.path, model=net, frames=frames, steps=args.steps, output_dir=run)
            plain, ours = srdata.evaluate(args.clips / args.test, net, scale=SCALE, frames=frames)
            print(f"{frames} frames: {ours.psnr:.2f} dB, and bicubic {plain.psnr:.2f}", flush=True)
