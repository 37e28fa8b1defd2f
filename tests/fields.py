"""Generated measurements, and their scores by slow and obvious arithmetic."""

from pathlib import Path

import numpy as np
import tifffile
import torch
from helpers import slow_resize

from srdata.models.checkpoint import write_checkpoint
from srdata.models.networks import build, width_for
from srdata.recipes.presets import make_recipe


def field(number=0, side=48, bands=1):
    """(C, H, W) between -1 and 1: smooth, with sharp fronts."""
    rng = np.random.default_rng(number)
    y, x = np.mgrid[:side, :side] / 6
    waves = rng.normal(size=(bands, 6, 3))
    return np.tanh([2 * sum(np.sin(a * x + b * y + 6 * c) for a, b, c in each) for each in waves])


def kelvin(number=0, side=48, bands=1):
    return (288 + 2 * field(number, side, bands)).astype(np.float32)


def counts(number=0, side=48, bands=1):
    """As from a 12-bit camera."""
    return np.rint(1500 + 1000 * field(number, side, bands)).astype(np.uint16)


def write_tiffs(folder, images):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images):
        layout = {"planarconfig": "separate"} if len(image) > 1 else {}
        path = f"{folder}/t{number}.tif"
        tifffile.imwrite(path, np.squeeze(image), photometric="minisblack", **layout)
    return images


def resized(image, scale):
    return np.array([slow_resize(band.astype(float), scale) for band in image])


def bicubic(image):
    return resized(resized(image, 0.5), 2)


def errors(result, truth):
    """Those that count at x2."""
    return (result - truth.astype(float))[:, 2:-2, 2:-2]


def rmse(error):
    return float(np.sqrt(np.mean(np.square(error))))


def mean_scores(errors_by_image, width):
    """The PSNR and the RMSE."""
    each = np.array(list(map(rmse, errors_by_image)))
    return np.mean(20 * np.log10(width / each)), each.mean()


def by_hand(network, image, low, high):
    """What ``network`` makes of ``image`` halved, on the scale of ``low`` to ``high``."""
    lr = (resized(image, 0.5) - low) / (high - low)
    with torch.no_grad():
        output = network(torch.tensor(lr[None]).float())[0].numpy()
    return low + (high - low) * output.astype(float)


def save_network(path, channels=1, **options):
    """A random ESPCN, and so far from linear that any other scale of its input shows."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = build("espcn", 2, channels, width_for("espcn", channels))
    torch.nn.init.constant_(network.last_part[0].bias, 0.5)
    recipe = make_recipe("espcn", 2, options)[0].to_dict()
    fields = {"arch": "espcn", "scales": [2], "recipe": recipe}
    with open(path, "wb") as file:
        write_checkpoint(file, path, {**fields, "state_dict": network.state_dict()})
    return network
