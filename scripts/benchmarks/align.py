"""Undo known warps with `--align` and with ImgAlign, and give each one's error and time.

ImgAlign's default needs neither its GPU libraries nor its windows, so install it with
`pip install --no-deps imgalign` and `pip install scikit-learn`.
"""

import argparse
import contextlib
import io
import json
import runpy
import sys
import tempfile
import time
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from unittest import mock

import cv2
import h5py
import numpy as np
from PIL import Image

import srdata
from srdata.building.warps import moved, shift, zoom

UNUSED = ("mpl_interactions", "cupy", "cupyx.scipy.ndimage", "python_color_transfer.color_transfer")


def write_pairs(args: argparse.Namespace, folder: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Move each HR image at random. Return the true warps, with places on LR to try them at."""
    random, truths = np.random.default_rng(0), {}
    inputs = sorted(args.lr.glob(args.lr_names)) if args.lr else []
    for number, path in enumerate(sorted(args.hr.glob(args.hr_names))):
        hr = np.asarray(Image.open(path).convert("RGB"))
        height, width = (side // args.scale for side in hr.shape[:2])
        hr = hr[: height * args.scale, : width * args.scale]
        if inputs:
            lr = np.asarray(Image.open(inputs[number]).convert("RGB"))[: len(hr), : hr.shape[1]]
            lr = srdata.imresize(lr, size=(height, width))
        else:
            lr = cv2.GaussianBlur(hr.astype(np.float32), (0, 0), random.uniform(0.5, 2))
            lr = 255 * (srdata.imresize(lr, 1 / args.scale).clip(0) / 255) ** random.uniform(
                0.8, 1.2
            )
            lr = lr * random.uniform(0.8, 1.1, 3) + random.normal(0, 4, lr.shape)
        centre = hr.shape[1] / 2, len(hr) / 2
        turn = cv2.getRotationMatrix2D(centre, random.uniform(-2, 2), random.uniform(0.97, 1.03))
        warp = shift(*random.uniform(-20, 20, 2)) @ np.vstack([turn, [0, 0, 1]])
        options = {"flags": cv2.INTER_LANCZOS4, "borderMode": cv2.BORDER_REFLECT}
        hr = cv2.warpPerspective(
            hr, shift(-30, -30) @ warp, (hr.shape[1] - 60, len(hr) - 60), **options
        )
        for side, pixels in (("HR", hr), ("LR", lr.round().clip(0, 255).astype(np.uint8))):
            (folder / side).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(folder / side / f"{number:03}.png", compress_level=1)
        places = np.mgrid[0.2:0.8:5j, 0.2:0.8:5j].reshape(2, -1).T * (width, height)
        truths[f"{number:03}.png"] = shift(-30, -30) @ warp @ zoom(args.scale), places
    return truths


def ours(folder: Path, scale: int) -> dict[str, np.ndarray]:
    options = {"lr_dir": folder / "LR", "preset": "edsr", "scale": scale, "patch_size": 16}
    built = srdata.prepare(folder / "HR", folder / "a.h5", align=True, skip_bad=True, **options)
    with h5py.File(built.path) as file:
        sources = json.loads(file["sources"][()].tobytes())
    return {each["name"]: np.array(each["registration"]["warp"]) for each in sources}


def theirs(folder: Path, scale: int, flags: Sequence[str] = ()) -> dict[str, np.ndarray]:
    """It writes no warps, so note the last one that it applies before it saves each image."""
    found, last = {}, []
    warp_affine, save = cv2.warpAffine, cv2.imwrite

    def warping(image: np.ndarray, matrix: np.ndarray, *rest: object, **more: object) -> np.ndarray:
        last[:] = [np.linalg.inv(np.vstack([matrix, [0, 0, 1]])) @ zoom(scale)]
        return warp_affine(image, matrix, *rest, **more)

    def saving(path: str, image: np.ndarray) -> bool:
        found[Path(path).name] = last[0]
        return save(path, image)

    sys.argv = ["ImgAlign", "-s", str(scale), "-O", "-o", str(folder), *flags]
    sys.argv += ["-g", f"{folder}/HR/", "-l", f"{folder}/LR/"]
    with (
        mock.patch.multiple(cv2, warpAffine=warping, imwrite=saving),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        runpy.run_module("ImgAlign.ImgAlign")
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hr", type=Path, help="a folder of HR images")
    parser.add_argument("--lr", type=Path, help="their registered LR images. By default, made ones")
    parser.add_argument("--hr-names", default="*")
    parser.add_argument("--lr-names", default="*")
    parser.add_argument("--scale", type=int, default=4)
    parser.add_argument("--alone", action="store_true", help="leave out ImgAlign")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    tools = {"srdata": ours}
    if not args.alone:
        import matplotlib.pyplot  # noqa: F401 - Loading their libraries is not to be timed.
        import sklearn.linear_model  # noqa: F401
        import torch  # noqa: F401

        sys.modules |= dict.fromkeys(UNUSED, mock.MagicMock())
        tools |= {"ImgAlign": theirs, "ImgAlign --rotate": partial(theirs, flags=["--rotate"])}
    with tempfile.TemporaryDirectory() as temporary:
        truths = write_pairs(args, Path(temporary))
        for name, tool in tools.items():
            began = time.perf_counter()
            found = tool(Path(temporary), args.scale)
            took = (time.perf_counter() - began) / len(truths)
            errors = [
                np.linalg.norm(moved(found[key], places) - moved(truth, places), axis=1).mean()
                for key, (truth, places) in truths.items()
                if key in found
            ]
            print(
                f"{name}: {len(found)} of {len(truths)} pairs, median error "
                f"{np.median(errors):.3f} HR pixels, worst {max(errors):.2f}, {took:.3f} s a pair"
            )
