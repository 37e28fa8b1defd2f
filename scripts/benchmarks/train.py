"""Time the steps of `srdata train` at x3, plain and, on an NVIDIA GPU, with --cuda-graph."""

import argparse
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import torch
from measuring import medians

import srdata
from srdata.models.runner import choose_device

UNTIMED_STEPS = 200  # They hold the plain steps that begin a run, and the capture.


class EnoughStepsError(Exception):
    """Ends a run from its progress callback."""


def steps_a_second(
    pairs: str, device: torch.device, args: argparse.Namespace, graph: bool
) -> float:
    """Time a real run, with its loader and with the end of any epoch that falls in the time."""
    steps, times = 0, []

    def count(done: int, total: int) -> None:
        nonlocal steps
        steps += 1
        if steps in (UNTIMED_STEPS, UNTIMED_STEPS + args.steps):
            if device.type != "cpu":
                torch.accelerator.synchronize(device)
            times.append(time.perf_counter())
        if len(times) == 2:
            raise EnoughStepsError

    options = {"batch_size": args.batch_size, "device": str(device), "cuda_graph": graph}
    with tempfile.TemporaryDirectory() as folder, suppress(EnoughStepsError):
        srdata.train(pairs, output_dir=folder, epochs=10**6, progress=count, **options)
    return args.steps / (times[1] - times[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("t91", type=Path, help="the folder of T91 images")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--steps", type=int, help="timed in a round: 4000, or 80 on the CPU")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    device = choose_device(args.device)
    args.steps = args.steps or (80 if device.type == "cpu" else 4000)
    for preset in ("srcnn", "fsrcnn"):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "pairs.h5")
            pairs = srdata.prepare(args.t91, path, preset=preset, scale=3, with_aug=True).path
            timed = partial(steps_a_second, pairs, device, args)
            contenders = {"plain": partial(timed, graph=False)}
            if device.type == "cuda":
                contenders["--cuda-graph"] = partial(timed, graph=True)
            rates = medians(contenders, args.rounds)
        for name, rate in rates.items():
            ratio = rate / rates["plain"]
            print(f"{preset} on {device}, {name}: {rate:,.0f} steps/s, {ratio:.1f}x plain")
    if device.type != "cuda":
        print("--cuda-graph was not timed: it needs an NVIDIA GPU.")


if __name__ == "__main__":
    main()
