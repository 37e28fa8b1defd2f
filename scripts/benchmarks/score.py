"""Measure the peak memory of `srdata evaluate` on one 12-megapixel photograph."""

import argparse
import tempfile
from pathlib import Path

import torch
from measuring import SRDATA, peak_megabytes, write_mosaics

import srdata

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("t91", type=Path, help="the folder of T91 images")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = write_mosaics(args.t91, Path(temporary, "large"), 1, 3000, 4000)
        weights = Path(temporary, "srcnn.pth")
        torch.save(srdata.models.SRCNN().state_dict(), weights)
        for name, flags in (
            ("bicubic, Y", []),
            ("bicubic, RGB", ["--color", "rgb"]),
            ("with a result, RGB", ["--color", "rgb", "--results-dir", folder]),
            ("with SRCNN, Y", ["--weights", weights]),
        ):
            peak = peak_megabytes([*SRDATA, "evaluate", folder, "--scale", 2, *flags])
            print(f"{name}: {peak:.0f} MB, {peak / 12:.0f} bytes a pixel")
