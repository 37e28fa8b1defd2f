"""Measure `srdata prepare` beside the classic protocol, beside decoding, and on many cores."""

import argparse
import os
import shutil
import sys
import tempfile
import time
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

    took = medians({name: partial(build, name) for name in commands}, rounds)
    peak = {name: peak_megabytes([*commands[name], files[name]]) for name in commands}
    size = {name: path.stat().st_size / 1e6 for name, path in files.items()}
    with h5py.File(files["classic"]) as peer, h5py.File(files["compat"]) as compat:
        if not all(np.array_equal(peer[key], compat[key]) for key in ("lr", "hr")):
            raise SystemExit("The peer and --compat disagree.")
    for name in commands:
        print(f"{name:8} {took[name]:6.2f} s {size[name]:8.1f} MB file {peak[name]:6.0f} MB peak")
    print(f"faster than classic: {took['classic'] / took['srdata']:.1f}x")
    print(f"smaller than classic: {size['classic'] / size['srdata']:.1f}x")
    print(f"ten times the images: {took['tenfold'] / took['srdata']:.1f}x the time")
    print(f"ten times the images: {peak['tenfold'] / peak['srdata']:.2f}x the memory")


def against_decoding(t91: Path, scratch: Path, rounds: int) -> None:
    folder, output = write_mosaics(t91, scratch / "large", 40, 1356, 2040), scratch / "large.h5"

    def build(preset: str) -> float:
        output.unlink(missing_ok=True)
        return seconds(
            [*SRDATA, "prepare", "--images-dir", folder, "--preset", preset, "-o", output]
        )

    decode = partial(seconds, [sys.executable, "-c", DECODE_ONLY, folder, usable_cores()])
    presets = {preset: partial(build, preset) for preset in ("srcnn", "fsrcnn", "edsr")}
    took = medians({"decode": decode, **presets}, rounds)
    print(f"decoding 111 megapixels of PNG: {took['decode']:.2f} s")
    for preset in presets:
        print(f"{preset:8} {took[preset]:.2f} s, {took[preset] / took['decode']:.2f}x")


def over_cores(t91: Path, scratch: Path, rounds: int, images: int) -> None:
    folder, output = write_mosaics(t91, scratch / "large", images, 1356, 2040), scratch / "large.h5"
    prepare = [*SRDATA, "prepare", "--preset", "edsr", "--scale", 4, "--images-dir", folder]
    cores = usable_cores()
    counts = [2**power for power in range(cores.bit_length()) if 2**power < cores] + [cores]

    def build(jobs: int) -> float:
        output.unlink(missing_ok=True)
        return seconds([*prepare, "--jobs", jobs, "-o", output])

    builds = {f"--jobs {jobs}": partial(build, jobs) for jobs in counts}
    limits = {
        "the disk alone": partial(write_and_sync, output, scratch / "copy"),
        "start-up alone": partial(seconds, [*prepare, "--dry-run", "-o", output]),
    }
    took = medians({**builds, **limits}, rounds)
    print(f"edsr x4 from {images} PNGs of 2040x1356, {output.stat().st_size / 1e6:.0f} MB written")
    for name, duration in took.items():
        print(f"{name:14} {duration:6.2f} s {took['--jobs 1'] / duration:6.1f}x")
    peak = peak_megabytes([*prepare, "--jobs", cores, "-o", output])
    print(f"peak memory with --jobs {cores}: {peak:.0f} MB")


def starting(t91: Path, scratch: Path, rounds: int) -> None:
    commands = {
        "help": [*SRDATA, "--help"],
        "imports": [sys.executable, "-c", "import click, numpy"],
    }
    took = medians({name: partial(seconds, each) for name, each in commands.items()}, 4 * rounds)
    print(f"--help: {took['help']:.3f} s, {took['help'] / took['imports']:.2f}x click and NumPy")


def write_and_sync(original: Path, copy: Path) -> float:
    """Return the seconds that it takes to put the bytes of ``original`` on the disk."""
    contents = original.read_bytes()
    began = time.perf_counter()
    with open(copy, "wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())
    elapsed = time.perf_counter() - began
    copy.unlink()
    return elapsed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("t91", type=Path, help="the folder of T91 images")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=("classic", "decoding", "cores", "start"))
    parser.add_argument("--images", type=int, default=96, help="how many the cores build from")
    parser.add_argument("--scratch", type=Path, help="a folder on the disk to measure")
    args = parser.parse_args()
    benchmarks = {
        "classic": against_classic,
        "decoding": against_decoding,
        "cores": partial(over_cores, images=args.images),
        "start": starting,
    }
    for name in [args.only] if args.only else benchmarks:
        with tempfile.TemporaryDirectory(dir=args.scratch) as temporary:
            benchmarks[name](args.t91, Path(temporary), args.rounds)
