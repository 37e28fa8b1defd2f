"""Test pictures, ways to run the command, and slow, obvious versions of the arithmetic."""

import functools
import hashlib
import math
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from systems import WINDOWS

from srdata.cli import main

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
SAMPLES = ROOT / "sample_images"


@functools.cache
def _astronaut():
    return np.asarray(Image.open(SAMPLES / "eval" / "astronaut.png"))


def photo(height, width, number=0):
    """A piece of a real RGB photograph, a different one for each number."""
    top, left = 20 + 53 * number % 150, 100 + 31 * number % 130
    return np.tile(_astronaut(), (2, 2, 1))[top : top + height, left : left + width].copy()


def write_images(folder, sizes):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for number, (height, width) in enumerate(sizes):
        Image.fromarray(photo(height, width, number)).save(folder / f"img{number:02d}.png")
    return folder


def cli(*arguments):
    """Run the command in this process. An exception that it lets out fails the test."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def command(*arguments):
    return [sys.executable, "-m", "srdata", *map(str, arguments)]


def python(code, *arguments):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def torchrun(*arguments):
    """Run two ranks on loopback, and return what they print."""
    if WINDOWS:  # There, torchrun asks for libuv, which PyTorch is built without.
        job = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_PORT": str(free_port())}
        with ThreadPoolExecutor(2) as pool:
            ranks = [
                pool.submit(on_loopback, *arguments, RANK=n, LOCAL_RANK=n, **job) for n in "01"
            ]
        return "".join(rank.result() for rank in ranks)
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    return on_loopback(*launcher, f"--master-port={free_port()}", *arguments)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def on_loopback(*arguments, **more):
    """Run Python so that any ranks that it starts talk on loopback, with a core each and no GPU."""
    cards = psutil.net_if_addrs().items()
    loopback = next(name for name, card in cards if any(a.address == "127.0.0.1" for a in card))
    settings = {
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": loopback,
        "MASTER_ADDR": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
        **({"USE_LIBUV": "0"} if WINDOWS else {}),
        **more,
    }
    line = [sys.executable, *map(str, arguments)]
    limit = 2400 if WINDOWS else 600  # Under Wine, each spawned worker takes half a minute.
    done = subprocess.run(
        line, env=os.environ | settings, timeout=limit, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)


def everything(dataset):
    """All the samples, read one by one, as two stacked tensors."""
    return tuple(map(torch.stack, zip(*(dataset[i] for i in range(len(dataset))), strict=True)))


def joined(batches):
    return tuple(map(torch.cat, zip(*batches, strict=True)))


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def cubic(x):
    x = abs(x)
    if x <= 1:
        return 1.5 * x**3 - 2.5 * x**2 + 1
    return -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2 if x < 2 else 0


def resize_matrix(size, outputs, scale):
    squeeze = min(scale, 1)
    matrix = np.zeros((outputs, size))
    for row in range(outputs):
        centre = (row + 0.5) / scale - 0.5
        for at in range(math.floor(centre - 2 / squeeze), math.ceil(centre + 2 / squeeze) + 1):
            inside = at
            while not 0 <= inside < size:
                inside = -1 - inside if inside < 0 else 2 * size - 1 - inside
            matrix[row, inside] += cubic((centre - at) * squeeze)
    return matrix / matrix.sum(axis=1, keepdims=True)


def slow_resize(plane, scale, shape=None):
    height, width = shape or (math.ceil(side * scale - 1e-9) for side in plane.shape)
    down = resize_matrix(plane.shape[0], height, scale)
    return down @ plane @ resize_matrix(plane.shape[1], width, scale).T


def slow_luma(rgb):
    weighted = rgb.astype(np.int64) @ [65481, 128553, 24966]
    return ((weighted + 127_500) // 255_000 + 16).astype(float)


def put_image(path, pixels):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    Image.fromarray(pixels).save(path)


def hashes(patches):
    """A short name for the pixels of each patch."""
    return [hashlib.sha256(patch.numpy().tobytes()).hexdigest()[:16] for patch in patches]


NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")

#: For a test that scores a run on the images that it trains on, to save making others.
ON_TRAINING_IMAGES = pytest.mark.filterwarnings("ignore:Training uses .* of the")

#: For ``parametrize``: where torch code that is meant for a GPU can run.
TORCH_DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)]


def decibels(first, second):
    """The PSNR of two arrays or tensors in [0, 1]."""
    return -10 * math.log10(float(((first - second) ** 2).mean()) + 1e-20)


def panning(count, number=0, height=48, width=64):
    """Frames of a view that moves two pixels a frame. Each ``number`` is another scene."""
    names = ["train/coffee.png", "eval/chelsea.png", "eval/astronaut.png", "train/camera.png"]
    with Image.open(SAMPLES / names[number]) as image:
        scene = np.asarray(image.convert("RGB").reduce(2))
    return [scene[40 : 40 + height, 30 + 2 * at :][:, :width] for at in range(count)]


def write_clip(folder, frames, name="{}.png", first=0):
    for number, frame in enumerate(frames, first):
        put_image(Path(folder, name.format(number)), frame)
    return str(folder)


def write_video(path, frames, matrix=(1, "ITU709"), full=False, sound=False, rate=24, **options):
    """Write H.264 that loses next to nothing, as 4:4:4. ``matrix`` is its tag, and the one used."""
    import av

    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream("libx264", rate, {"crf": "1"})
        stream.height, stream.width, stream.pix_fmt = *frames[0].shape[:2], "yuv444p"
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix[0], 1 + full
        if sound:
            track = file.add_stream("aac", 8000, layout="mono")
            wave = np.sin(np.arange(8000 * len(frames) // rate, dtype="f4")[None])
            tone = av.AudioFrame.from_ndarray(wave, "fltp", "mono")
            tone.sample_rate, tone.pts = 8000, 0
            file.mux([*track.encode(tone), *track.encode(None)])
        red, blue = {"ITU709": (0.2126, 0.0722), "ITU601": (0.299, 0.114)}[matrix[1]]
        for pixels in frames:
            y = pixels @ [red, 1 - red - blue, blue]
            chroma = np.array([(pixels[..., 2] - y) / (1 - blue), (pixels[..., 0] - y) / (1 - red)])
            y, chroma = (y, chroma / 2) if full else (16 + y * 219 / 255, chroma * 112 / 255)
            planes = np.array([y, *(chroma + 128)]).round().clip(0, 255).astype(np.uint8)
            frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
            frame.colorspace, frame.color_range = matrix[0], 1 + full
            file.mux(stream.encode(frame))
        file.mux(stream.encode(None))
    return str(path)
