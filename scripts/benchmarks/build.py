"""Measure `srdata prepare` beside the classic protocol and beside decoding alone."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from measuring import SRDATA, medians, peak_megabytes, seconds, write_mosaics

from srdata.base.parallel import usable_cores

DECODE_ONLY = """
import sys, glob, numpy
from concurrent.futures import ThreadPoolExecutor
from PIL import Image
with ThreadPoolExecutor(int(sys.argv[2])) as pool:
    list(pool.map(lambda file: numpy.asarray(Image.open(file)).size, glob.glob(f"{sys.argv[1]}/*")))
"""


def against_classic(t91: Path, scratch: Path, rounds: int) -> None:
    for copy in range(10):
        shutil.copytree(t91, scratch / "ten" / str(copy), copy_function=shutil.copyfile)
        (scratch / "ten" / str(copy)).chmod(0o755)
    ours = [*SRDATA, "prepare", "--preset", "fsrcnn", "--scale", 3, "--with-aug", "--images-dir"]
    commands = {
        "classic": [sys.executable, Path(__file__).with_name("classic_peer.py"), t91],
        "compat": [*ours, t91, "--compat", "-o"],
        "srdata": [*ours, t91, "-o"],
        "tenfold": [*ours, scratch / "ten", "-o"],
    }
    files = {name: scratch / f"{name}.h5" for name in commands}

    def build(name: str) -> float:
        files[name].unlink(missing_ok=True)
        return seconds([*commands[name], files[name]])

    time = medians({name: partial(build, name) for name in commands}, rounds)
    peak = {name: peak_megabytes([*commands[name], files[name]]) for name in commands}
    size = {name: path.stat().st_size / 1e6 for name, path in files.items()}
    with h5py.File(files["classic"]) as peer, h5py.File(files["compat"]) as compat:
        if not all(np.array_equal(peer[key], compat[key]) for key in ("lr", "hr")):
            raise SystemExit("The peer and --compat disagree.")
    for name in commands:
        print(f"{name:8} {time[name]:6.2f} s {size[name]:8.1f} MB file {peak[name]:6.0f} MB peak")
    print(f"faster than classic: {time['classic'] / time['srdata']:.1f}x (target 15)")
    print(f"smaller than classic: {size['classic'] / size['srdata']:.1f}x (target 60)")
    print(f"ten times the images: {time['tenfold'] / time['srdata']:.1f}x the time (at most 12)")
    print(f"ten times the images: {peak['tenfold'] / peak['srdata']:.2f}x the memory (at most 1.5)")


def against_decoding(t91: Path, scratch: Path, rounds: int) -> None:
    folder, output = write_mosaics(t91, scratch / "large", 40, 1356, 2040), scratch / "large.h5"

    def build(preset: str) -> float:
        output.unlink(missing_ok=True)
        return seconds(
            [*SRDATA, "prepare", "--images-dir", folder, "--preset", preset, "-o", output]
        )

    decode = partial(seconds, [sys.executable, "-c", DECODE_ONLY, folder, usable_cores()])
    presets = {preset: partial(build, preset) for preset in ("srcnn", "fsrcnn", "edsr")}
    time = medians({"decode": decode, **presets}, rounds)
    print(f"decoding 111 megapixels of PNG: {time['decode']:.2f} s")
    for preset in presets:
        print(
            f"{preset:8} {time[preset]:.2f} s, {time[preset] / time['decode']:.2f}x (at most 1.5)"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("t91", type=Path, help="the folder of T91 images")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for benchmark in (against_classic, against_decoding):
        with tempfile.TemporaryDirectory() as temporary:
            benchmark(args.t91, Path(temporary), args.rounds)
