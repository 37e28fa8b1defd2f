"""Time an epoch of shuffled edsr crops from a set twice the size of memory (Linux)."""

import argparse
import os
import re
import tempfile
import time
import warnings
from pathlib import Path

from measuring import endless, rate, write_mosaics

import srdata
from srdata import H5PatchDataset, PatchLoader
from srdata.store.compact.writer import CompactWriter
from srdata.store.open import open_reader

BATCH = 16


def repeated(small: str, path: Path, size: int) -> Path:
    """Write the sources of ``small`` again and again, which is far quicker than a build."""
    planes = open_reader(small).planes
    with open(path, "w+b") as file:
        writer = CompactWriter(file, planes.recipe, None)
        while writer.position < size:
            for entry, pixels in planes.entries():
                writer.add(entry, [pixels])
        writer.finish()
        os.fsync(file.fileno())
    return path


def drop_from_page_cache(path: Path) -> None:
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def seconds_to_read(path: Path) -> float:
    drop_from_page_cache(path)
    began, buffer = time.perf_counter(), bytearray(1 << 20)
    with open(path, "rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
    return time.perf_counter() - began


def crops(path: object, **options: object) -> PatchLoader:
    return PatchLoader(H5PatchDataset(path, random_crop=True, flips=True), BATCH, True, **options)


def peak_gigabytes() -> float:
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("t91", type=Path, help="the folder of T91 images")
    parser.add_argument("--memory", default="4GB", help="the window")
    parser.add_argument(
        "--times", type=float, default=2, help="the set's size, over the machine's memory"
    )
    parser.add_argument("--scratch", help="a folder on the disk to measure")
    args = parser.parse_args()
    size = int(args.times * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with tempfile.TemporaryDirectory(dir=args.scratch) as temporary:
        folder = write_mosaics(args.t91, Path(temporary, "large"), 12, 1356, 2040)
        small = srdata.prepare(folder, Path(temporary, "small.h5"), preset="edsr", scale=4).path
        large = repeated(small, Path(temporary, "large.h5"), size)
        read, cached_rate = seconds_to_read(large), rate(endless(crops(small)), 10)
        drop_from_page_cache(large)
        began = time.perf_counter()
        pairs = sum(len(hr) for _, hr in crops(large, memory=args.memory))
        epoch, cached = time.perf_counter() - began, pairs / cached_rate
        print(f"{size / 1e9:.1f} GB, {pairs:,} pairs, a window of {args.memory}")
        print(f"one read in order {read:.0f} s, a cached epoch {cached:.0f} s")
        print(f"an epoch {epoch:.0f} s: {epoch / (read + cached):.2f}x their sum")
        print(f"peak memory {peak_gigabytes():.1f} GB")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", srdata.SRDataWarning)
            print(f"without a window: {rate(endless(crops(large)), 15):,.0f} pairs/s")
