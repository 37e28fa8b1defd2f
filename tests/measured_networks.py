"""Networks whose result can be worked out, and smooth fields of measurements to give them."""

import numpy as np
import torch
from helpers import slow_resize

import srdata
from srdata.inference.predict import predict
from srdata.models import SRCNN
from srdata.models.networks import Needs, start_as_bicubic
from srdata.pixels.image import Image
from srdata.pixels.levels import Units


def field(low, high, shape=(20, 24), number=0):
    down, across = np.indices(shape)
    waves = np.sin(down / 3 + number) + np.cos(across / 4 + 2 * number)
    return low + (high - low) * (waves - waves.min()) / np.ptp(waves)


def bands_of(count, low, high, shape=(20, 24)):
    return np.stack([field(low, high, shape, number) for number in range(count)])


def twice(planes):
    """MATLAB's bicubic, on the last two axes."""
    flat = planes.reshape(-1, *planes.shape[-2:]).astype(float)
    large = np.stack([slow_resize(plane, 2) for plane in flat])
    return large.reshape(*planes.shape[:-2], *large.shape[1:])


def blocks(planes):
    return planes.repeat(2, -1).repeat(2, -2)


def brighter(channels=1):
    """The options for a network that gives bicubic plus a tenth of the range."""

    def network(batch):
        assert batch.shape[1] == channels and 0 <= batch.min() <= batch.max() <= 1
        return batch + 0.1

    network.needs = Needs(channels)
    return {"model": network, "scale": 2}


def brighter_checkpoint(folder, **options):
    """The same as a checkpoint, which records that ``folder`` was read with ``options``."""
    srdata.prepare(folder, "train.h5", scale=2, patch_size=12, stride=12, **options)
    srdata.train("train.h5", output_dir="run", steps=1, device="cpu")
    saved = torch.load("run/last.pt", weights_only=True)
    network = SRCNN(2, channels=len(saved["state_dict"]["conv3.bias"]))
    start_as_bicubic(network)
    state = network.state_dict()
    state["conv3.bias"] += 0.1
    torch.save(saved | {"state_dict": state}, "brighter.pt")
    return "brighter.pt"


def predicted(model, planes):
    """What ``predict`` makes of levels (C, H, W), with no bicubic step and no rounding."""
    image = Image(planes, "bands", Units(((0, 255),)), measured=True)
    return predict(image, model, upsampled=model.upsampled, dtype=np.float64).data
