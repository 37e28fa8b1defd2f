"""The classic scripts' networks, from their published shapes and without our classes."""

import numpy as np
import torch
import torch.nn.functional as F


def classic_weights(arch, scale=3):
    """Return a state dict made from the published shapes, and that network as plain functions."""
    middle = [(12, 56, 1, 1), *[(12, 12, 3, 3)] * 4, (56, 12, 1, 1)]
    shapes = {
        "srcnn": {"conv1": (64, 1, 9, 9), "conv2": (32, 64, 5, 5), "conv3": (1, 32, 5, 5)},
        "srcnn-915": {"conv1": (64, 1, 9, 9), "conv2": (32, 64, 1, 1), "conv3": (1, 32, 5, 5)},
        "espcn": {
            "first_part.0": (64, 1, 5, 5),
            "first_part.2": (32, 64, 3, 3),
            "last_part.0": (scale**2, 32, 3, 3),
        },
        "fsrcnn": {
            "first_part.0": (56, 1, 5, 5),
            **{f"mid_part.{2 * n}": shape for n, shape in enumerate(middle)},
            "last_part": (56, 1, 9, 9),
        },
    }[arch]
    torch.manual_seed(0)
    state, slopes = {}, {}
    for name, shape in shapes.items():
        state[f"{name}.weight"] = torch.randn(shape) / np.prod(shape[1:]) ** 0.5 * 0.7
        state[f"{name}.bias"] = torch.rand(shape[name == "last_part"]) * 0.3
        if arch == "fsrcnn" and name != "last_part":
            part, number = name.split(".")
            slopes[name] = state[f"{part}.{int(number) + 1}.weight"] = torch.rand(shape[0])

    def forward(x):
        for place, (name, shape) in enumerate(shapes.items(), 1):
            weight, bias = state[f"{name}.weight"], state[f"{name}.bias"]
            if name == "last_part":
                return F.conv_transpose2d(x, weight, bias, scale, 4, scale - 1)
            x = F.conv2d(x, weight, bias, padding=shape[-1] // 2)
            if place < len(shapes):
                x = (
                    F.prelu(x, slopes[name])
                    if slopes
                    else x.tanh()
                    if arch == "espcn"
                    else x.relu()
                )
        return F.pixel_shuffle(x, scale) if arch == "espcn" else x

    return state, forward
