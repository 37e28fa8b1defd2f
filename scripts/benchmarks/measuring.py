"""What the benchmarks share: interleaved timing, peak memory (Linux), and made-up large images."""

import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

SRDATA = [sys.executable, "-m", "srdata"]

# An installed package has cached bytecode, so let the warm-up round write ours.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def medians(contenders: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Run the contenders in turn, so that a slow minute slows them all. Round 0 is a warm-up."""
    results = [{name: run() for name, run in contenders.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(r[name] for r in results[1:]) for name in contenders}


def seconds(command: Sequence[object]) -> float:
    began = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - began


def peak_megabytes(command: Sequence[object], field: str = "VmHWM") -> float:
    """Return a command's peak ``field``: VmHWM for resident memory, or RssAnon for private."""
    peak = 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(found[1]) if found else 0)
            time.sleep(0.002)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return peak * 1024 / 1e6


def endless(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def rate(batches: Iterator[Any], duration: float = 0.5) -> float:
    """Pairs a second, including the start of every epoch that falls in the time."""
    pairs, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < duration:
        pairs += next(batches)[1].shape[0]
    return pairs / elapsed


def write_mosaics(photos: Path, folder: Path, count: int, height: int, width: int) -> Path:
    """Tile real photographs into large PNGs, which then compress and decode as photographs do."""
    tiles = [np.asarray(Image.open(path).convert("RGB")) for path in sorted(photos.iterdir())]
    random = np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        canvas = np.zeros((height, width, 3), np.uint8)
        for top in range(0, height, 78):
            left = 0
            while left < width:
                tile = tiles[random.integers(len(tiles))]
                start = random.integers(len(tile) - 77)
                tile = tile[start : start + min(78, height - top), : width - left]
                canvas[top : top + 78, left : left + tile.shape[1]] = tile
                left += tile.shape[1]
        Image.fromarray(canvas).save(folder / f"{number:04d}.png")
    return folder
