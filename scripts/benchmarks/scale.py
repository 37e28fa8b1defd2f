"""Measure a build of 20,000 sources and 2 gigapixels beside one a tenth the size. Needs 6 GB."""

import argparse
import gc
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measuring import SRDATA, endless, medians, peak_megabytes, rate, seconds, write_mosaics
from PIL import Image

from srdata import H5PatchDataset, PatchLoader

SOURCES, SIDE = 20_000, 320

OPEN = """
import sys, time
from srdata import H5PatchDataset
began = time.perf_counter()
H5PatchDataset(sys.argv[1])[0]
print(time.perf_counter() - began)
"""


def write_sources(t91: Path, scratch: Path) -> None:
    mosaic = np.asarray(Image.open(write_mosaics(t91, scratch / "big", 1, 4000, 4000) / "0000.png"))
    corners = np.random.default_rng(0).integers(4000 - SIDE, size=(SOURCES, 2))
    for number, (y, x) in enumerate(corners):
        folder = scratch / "all" / str(number % 10)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mosaic[y : y + SIDE, x : x + SIDE]).save(
            folder / f"{number}.jpg", quality=92
        )


def time_to_open(path: Path) -> float:
    return float(subprocess.check_output([sys.executable, "-c", OPEN, path]))


def loader_rate(path: Path, cached: bool) -> float:
    """From disk, this is the first two seconds after the file leaves the page cache."""
    with open(path, "rb") as file:
        while cached and file.read(1 << 24):
            pass
        if not cached:
            gc.collect()  # Pages that an earlier dataset still maps would stay.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return rate(endless(PatchLoader(H5PatchDataset(path), 64, shuffle=True)), 2)


def main(t91: Path, scratch: Path, rounds: int) -> None:
    write_sources(t91, scratch)
    folders = {"tenth": scratch / "all/0", "whole": scratch / "all"}
    files = {name: scratch / f"{name}.h5" for name in folders}

    def fresh(name: str) -> list[object]:
        files[name].unlink(missing_ok=True)
        return [*SRDATA, "prepare", "--images-dir", folders[name], "-o", files[name]]

    table = {
        "build, s": medians({n: lambda n=n: seconds(fresh(n)) for n in files}, rounds),
        "peak private memory, MB": {n: peak_megabytes(fresh(n), "RssAnon") for n in files},
        "file, MB": {n: path.stat().st_size / 1e6 for n, path in files.items()},
        "open and read one pair, s": medians(
            {n: partial(time_to_open, files[n]) for n in files}, 3
        ),
    }
    table["pairs"] = {n: len(H5PatchDataset(path)) for n, path in files.items()}
    for title, cached in (("pairs a second, cached", True), ("pairs a second, from disk", False)):
        table[title] = medians({n: partial(loader_rate, files[n], cached) for n in files}, rounds)
    print(f"{SOURCES:,} sources, {SOURCES * SIDE**2 / 1e9:.2f} gigapixels: a tenth, whole, ratio")
    for title, row in table.items():
        tenth, whole = row.values()
        print(f"{title:26} {tenth:14,.2f} {whole:14,.2f} {whole / tenth:6.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("t91", type=Path, help="the folder of T91 images")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        main(args.t91, Path(temporary), args.rounds)
