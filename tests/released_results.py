"""What prepare, evaluate and upscale give for each kind of image, as plain values.

``tests/data/released/results.json`` holds these values as release 4067c38 gave them.
"""

import hashlib
import warnings
from pathlib import Path

import nibabel
import numpy as np
import tifffile
import torch
from helpers import photo
from PIL import Image

import srdata

SIZE = 50, 57
ON_THE_MAP = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 500_000, 4_000_000, 0))]


def _rgb(number):
    """A photograph with a patch of pure black and white, at which bicubic overshoots."""
    pixels = photo(*SIZE, number)
    pixels[30:40, 8:16], pixels[30:40, 16:24] = 0, 255
    return pixels


def _deep(number, white=65535):
    fine = _rgb(number) / 255 * 0.99 + photo(*SIZE, number + 2) / 255 * 0.01
    return np.rint(fine * white).astype(np.uint16)


def _alpha():
    alpha = np.full(SIZE, 255, np.uint8)
    alpha[:12, :20], alpha[12:20, :20] = 0, 128
    return alpha


def _with_holes(values, mark):
    values[3:6, 44:49] = mark
    return values


def _kelvin(number):
    return (280 + _deep(number)[..., 1] / 4096).astype(np.float32)


def _bands(number, make, count):
    return np.dstack([make(number), make(number + 1)])[..., :count]


def _png(path, pixels):
    Image.fromarray(pixels).save(f"{path}.png")


def _tiff(path, pixels, **options):
    tifffile.imwrite(f"{path}.tif", pixels, **options)


def _bands_tiff(path, pixels, **options):
    _tiff(path, pixels, photometric="minisblack", planarconfig="contig", **options)


#: How to write image number ``n`` of each kind, and the options with which it is read.
KINDS = {
    "8-bit colour": (lambda p, n: _png(p, _rgb(n)), {}),
    "8-bit grey": (lambda p, n: _png(p, _rgb(n)[..., 1]), {}),
    "16-bit colour": (lambda p, n: _tiff(p, _deep(n), photometric="rgb"), {}),
    "16-bit grey": (lambda p, n: _png(p, _deep(n)[..., 1]), {}),
    "12-bit grey": (lambda p, n: _png(p, _deep(n, 4095)[..., 1]), {"white_level": 4095}),
    "transparent colour": (lambda p, n: _png(p, np.dstack([_rgb(n), _alpha()])), {}),
    "transparent grey": (lambda p, n: _png(p, np.dstack([_rgb(n)[..., 0], _alpha()])), {}),
    "holed floats": (
        lambda p, n: np.save(f"{p}.npy", _with_holes(_kelvin(n), -9999)),
        {"range": (282, 294), "nodata": -9999},
    ),
    "holed map": (
        lambda p, n: _tiff(
            p,
            _with_holes(_rgb(n).clip(1), 0),
            photometric="rgb",
            extratags=[*ON_THE_MAP, (42113, "s", 0, "0")],
        ),
        {},
    ),
    "five deep bands": (
        lambda p, n: _bands_tiff(p, _bands(n, _deep, 5) // 16, extratags=ON_THE_MAP),
        {"bands": [1, 2, 3, 4, 5], "range": "auto"},
    ),
    "three of five bands": (lambda p, n: _bands_tiff(p, _bands(n, _rgb, 5)), {"bands": [4, 3, 2]}),
    "pages": (
        lambda p, n: _tiff(p, np.moveaxis(_deep(n), 2, 0)[:2], photometric="minisblack"),
        {"all_frames": True},
    ),
    "volume": (
        lambda p, n: nibabel.save(
            nibabel.Nifti1Image((_deep(n) // 64).astype(np.int16) - 300, np.eye(4)), f"{p}.nii.gz"
        ),
        {"all_frames": True, "range": (-300, 724)},
    ),
}


def _network(channels, upsampled):
    """Not linear, mixes neighbours and channels, and gives the same bits on every CPU."""

    def network(batch):
        assert batch.shape[1] == channels
        if not upsampled:
            batch = batch.repeat_interleave(2, 2).repeat_interleave(2, 3)
        above = torch.cat([batch[:, :, :1], batch[:, :, :-1]], 2)
        return 0.75 * batch + 0.125 * above + 0.125 * batch * batch.flip(1) + 0.015625

    return network


NETWORKS = {
    "small y": _network(1, upsampled=False),
    "upsampled y": _network(1, upsampled=True),
    "small rgb": _network(3, upsampled=False),
    "upsampled rgb": _network(3, upsampled=True),
}


def _or_refusal(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except srdata.SRDataError:
        return "refused"


def _built(options):
    made = srdata.prepare("images", "pairs.h5", scale=2, **options)
    kind = srdata.H5EvalDataset if options.get("eval") else srdata.H5PatchDataset
    dataset, digest = kind(made.path), hashlib.sha256()
    for index in range(len(dataset)):
        for tensor in dataset[index]:
            digest.update(tensor.numpy().tobytes())
    return {
        "pairs": made.pairs,
        "size": made.size,
        "recipe": made.recipe,
        "sha256": digest.hexdigest(),
    }


def _scored(images, network, **options):
    rows = srdata.evaluate(images, network, scale=2, **{"protocol": "srcnn", **options})
    return [[row.psnr, row.ssim, *row.metrics.values()] for row in rows]


def _described(values):
    """The shape, the type, the sum of each row and each 211th value."""
    flat = values.astype(np.float64).reshape(-1)
    sums = flat.reshape(2 * SIZE[0], -1).sum(axis=1)
    return [list(values.shape), values.dtype.name, sums[::3].tolist(), flat[::211].tolist()]


def _decoded(path):
    if path.endswith(".npy"):
        return np.load(path)
    if path.endswith(".nii.gz"):
        return np.asarray(nibabel.load(path).dataobj)
    return tifffile.imread(path) if path.endswith(".tif") else np.asarray(Image.open(path))


def _enlarged_file(network, **options):
    path = srdata.upscale("images", "large", model=network, scale=2, force=True, **options).outputs[
        0
    ]
    return [Path(path).name, *_described(_decoded(path))]


def _enlarged_array(network, **options):
    given = _decoded(str(min(Path("images").iterdir())))
    return _described(srdata.upscale(given, model=network, scale=2, **options))


def results_for(kind):
    """Write two images of this kind in the current folder, and run the three commands on them."""
    write, reading = KINDS[kind]
    Path("images").mkdir()
    for number in range(2):
        write(f"images/{number}", number)
    colour = {"color": "bands"} if "bands" in reading else {}
    grid = {"patch_size": 8, "stride": 6}
    results = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", srdata.SRDataWarning)
        for preset in ("srcnn", "edsr"):
            options = {"preset": preset, **reading, **colour}
            results[f"prepare {preset}"] = _built(options | grid | {"aug_factors": [1, 0.8]})
            results[f"prepare {preset} eval"] = _built(options | {"eval": True})
        for name, network in NETWORKS.items():
            for label, options in {
                "": {},
                " rgb": {"color": "rgb"},
                " basicsr": {"protocol": "basicsr"},
                " tiles": {"tile": 8, "tile_overlap": 0},
            }.items():
                key = f"evaluate {name}{label}"
                results[key] = _or_refusal(_scored, "images", network, **reading, **options)
                results[f"{key} file"] = _or_refusal(_scored, "pairs.h5", network, **options)
            results[f"upscale {name}"] = _or_refusal(_enlarged_file, network, **reading)
            results[f"upscale {name} array"] = _or_refusal(_enlarged_array, network, **reading)
        results["upscale bicubic"] = _enlarged_file("bicubic", **reading)
    return results
