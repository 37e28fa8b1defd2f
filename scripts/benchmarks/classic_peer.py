"""A lean version of the classic FSRCNN script at x3 with augmentation: FOLDER OUTPUT.

It keeps that script's method, one thread and a Python loop over patches, and drops its waste:
each factor is resized once, and an image's patches are stacked as soon as they are cut.
"""

import sys
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

SCALE, PATCH = 3, 7


def luma(image: Image.Image) -> np.ndarray:
    rgb = np.asarray(image, np.float32)
    return 16.0 + (64.738 * rgb[..., 0] + 129.057 * rgb[..., 1] + 25.064 * rgb[..., 2]) / 256.0


def main(folder: str, output: str) -> None:
    inputs, labels = [], []
    for path in sorted(Path(folder).iterdir()):
        image = Image.open(path).convert("RGB")
        for factor in (1, 0.9, 0.8, 0.7, 0.6):
            shrunk = image.resize((int(image.width * factor), int(image.height * factor)))
            for degrees in (0, 90, 180, 270):
                turned = shrunk.rotate(degrees, expand=True)
                width, height = turned.width // SCALE, turned.height // SCALE
                large = turned.resize((width * SCALE, height * SCALE))
                lr, hr = luma(large.resize((width, height))), luma(large)
                rows, columns = (range(0, side - PATCH + 1, SCALE) for side in (height, width))
                for plane, k, stacks in ((lr, 1, inputs), (hr, SCALE, labels)):
                    size = PATCH * k
                    cuts = [
                        plane[y * k : y * k + size, x * k : x * k + size]
                        for y in rows
                        for x in columns
                    ]
                    stacks.append(np.array(cuts, np.float32).reshape(-1, size, size))
    with h5py.File(output, "w") as file:
        file["lr"], file["hr"] = np.concatenate(inputs), np.concatenate(labels)


if __name__ == "__main__":
    main(*sys.argv[1:])
