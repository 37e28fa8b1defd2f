"""Measure how often `audit` finds flaws that are there or are not, and how its time grows."""

import argparse
import io
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageFilter

import srdata

SAMPLES = Path(__file__).parents[2] / "sample_images"
KINDS = ["static", "pan", "sky"]
FINDINGS = ("enlarged", "blocky", "blurry")
FACTORS = (2, 2.5, 3, 3.3, 4, 6, 8)
KERNELS = [Image.Resampling[name] for name in ("NEAREST", "BILINEAR", "BICUBIC", "LANCZOS")]

Change = Callable[[Image.Image, random.Random], Image.Image]


def cropped(image: Image.Image, rng: random.Random) -> Image.Image:
    return image.crop((rng.randrange(8), rng.randrange(8), *image.size))


def compressed(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def enlarged(image: Image.Image, rng: random.Random) -> Image.Image:
    factor = rng.choice(FACTORS)
    small = image.resize((round(image.width / factor), round(image.height / factor)))
    return cropped(small.resize(image.size, rng.choice(KERNELS)), rng)


def blurred(image: Image.Image, rng: random.Random) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(1, 4)))


def convolved(image: Image.Image, kernel: np.ndarray, rng: random.Random) -> Image.Image:
    """As a camera gives it: blurred, with a little noise, and saved as a JPEG."""
    values = cv2.filter2D(np.asarray(image, np.float32), -1, kernel / kernel.sum())
    values += np.random.default_rng(rng.getrandbits(32)).normal(0, 2, values.shape)
    return compressed(Image.fromarray(values.round().clip(0, 255).astype(np.uint8)), 92)


def defocused(image: Image.Image, rng: random.Random) -> Image.Image:
    radius = rng.uniform(3, 8)
    return convolved(image, (radius + 0.5 - np.hypot(*np.mgrid[-9:10, -9:10])).clip(0, 1), rng)


def shaken(image: Image.Image, rng: random.Random) -> Image.Image:
    (y, x), length = np.mgrid[-12:13, -12:13], rng.uniform(7, 21)
    turned = (x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi))
    line = (length / 2 + 0.5 - abs(turned.real)).clip(0, 1) * (1 - abs(turned.imag)).clip(0, 1)
    return convolved(image, line, rng)


def on_soft_background(image: Image.Image, rng: random.Random) -> Image.Image:
    """Only an ellipse in the middle, a fifth of the picture, stays sharp."""
    outside = Image.radial_gradient("L").resize(image.size).point(lambda r: (r - 80) * 12)
    return Image.composite(defocused(image, rng), image, outside)


def jpeg(quality: int) -> Change:
    return lambda image, rng: cropped(compressed(image, quality), rng)


#: Each change, and the number of times that it is drawn for each photograph.
CHANGES: dict[str, tuple[Change, int]] = {
    "As they are": (lambda image, rng: image, 1),
    "Blurred": (blurred, 4),
    "Blurred, then JPEG 90": (lambda image, rng: compressed(blurred(image, rng), 90), 4),
    "Defocused": (defocused, 2),
    "Shaken": (shaken, 2),
    "Sharp on a soft background": (on_soft_background, 1),
    "Enlarged": (enlarged, 4),
    "Enlarged, then JPEG 90": (lambda image, rng: compressed(enlarged(image, rng), 90), 4),
    **{f"JPEG {quality}": (jpeg(quality), 1) for quality in (10, 30, 50, 75, 90)},
}


def rates(reference: Path) -> None:
    sets = {
        "T91": sorted((reference / "T91").iterdir()),
        "Set5": sorted((reference / "Set5").iterdir()),
        "Set14": sorted((reference / "Set14").iterdir()),
        "Samples": sorted(SAMPLES.glob("*/*.png")),
    }
    print("enlarged, blocky, blurry / images", *sets, sep=" | ")
    for title, (change, draws) in CHANGES.items():
        cells = []
        for paths in sets.values():
            rng = random.Random(0)
            with tempfile.TemporaryDirectory() as folder:
                for path in paths:
                    for draw in range(draws):
                        image = change(Image.open(path).convert("RGB"), rng)
                        image.save(f"{folder}/{path.stem}_{draw}.bmp")
                found = srdata.audit(folder)
            cells.append(
                f"{', '.join(str(len(getattr(found, f))) for f in FINDINGS)} / {found.images}"
            )
        print(title, *cells, sep=" | ", flush=True)
    for name, paths in sets.items():
        found = srdata.audit(paths)
        for finding in FINDINGS:
            print(f"{name}, {finding}:", *(Path(path).stem for path in getattr(found, finding)))


def frames(kind: str, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield frames too small to be checked for artifacts, so that only the matching is timed."""
    scene = Image.open(SAMPLES / "train/camera.png").reduce(2)
    clouds = np.asarray(scene.resize((4, 4)).resize((40, 40))) / 8
    sky = np.linspace(80, 200, 40)[:, None] + clouds
    for number in range(count):
        left = 50 + (number / 40 % 100 if kind == "pan" else 0)
        view = np.asarray(scene.resize((40, 40), box=(left, 40, left + 96, 136)))
        still, noise = (sky, 5) if kind == "sky" else (view, 2)
        yield rng.normal(still, noise).clip(0, 255).astype(np.uint8)


def cpu_seconds(folder: Path, leaks: bool, progress: Callable[..., None] | None = None) -> float:
    began = time.process_time()
    against = folder / "test" if leaks else None
    srdata.audit(folder / "train", against=against, jobs=1, progress=progress)
    return time.process_time() - began


def time_both(few: Path, many: Path, leaks: bool) -> tuple[float, float]:
    """Run the short audit four times during the long one, so that a slow minute slows both."""
    short: list[float] = []

    def interrupt(done: int, total: int) -> None:
        if len(short) < 4 and done >= total * (len(short) + 0.5) / 4:
            short.append(cpu_seconds(few, leaks))

    long = cpu_seconds(many, leaks, interrupt) - sum(short)
    return statistics.mean(short), long


def scaling(count: int, kinds: list[str]) -> None:
    srdata.audit(SAMPLES / "eval")  # So that imports are not timed.
    print(f"CPU seconds | {count} | {10 * count} | ratio")
    for kind in kinds:
        with tempfile.TemporaryDirectory() as scratch:
            rng = np.random.default_rng(0)
            folders = {size: Path(scratch, str(size)) for size in (count, 10 * count)}
            for (size, folder), half in product(folders.items(), ("train", "test")):
                (folder / half).mkdir(parents=True)
                for number, frame in enumerate(frames(kind, size, rng)):
                    Image.fromarray(frame).save(folder / half / f"{number:06d}.png")
            for title, leaks in ((kind, False), (f"{kind}, against as many", True)):
                few, many = time_both(*folders.values(), leaks)
                print(f"{title} | {few:.2f} | {many:.2f} | {many / few:.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("rates").add_argument("reference", type=Path, help="Holds T91, Set5, Set14")
    timing = commands.add_parser("scaling")
    timing.add_argument("--frames", type=int, default=400)
    timing.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    arguments = parser.parse_args()
    if arguments.command == "rates":
        rates(arguments.reference)
    else:
        scaling(arguments.frames, arguments.kinds)
