"""Exact, small and fast training data for super-resolution networks.

Names load on first use, so that ``import srdata`` does not spend seconds importing torch.
"""

import importlib
from typing import TYPE_CHECKING

from srdata.errors import SRDataError, SRDataWarning

__version__ = "0.1.0"

if TYPE_CHECKING:
    from srdata import models
    from srdata.datasets import EvalDataset, H5EvalDataset, H5PatchDataset, TrainDataset
    from srdata.inference import evaluate, upscale
    from srdata.loader import PatchLoader
    from srdata.ops.audit import audit
    from srdata.ops.export import export
    from srdata.ops.info import info
    from srdata.ops.merge import merge
    from srdata.ops.prepare import prepare
    from srdata.ops.preview import preview
    from srdata.ops.verify import verify
    from srdata.pixels.color import rgb_to_y
    from srdata.pixels.metrics import psnr, ssim
    from srdata.pixels.resample import imresize
    from srdata.preflight import check
    from srdata.training import train

__all__ = [
    "EvalDataset",
    "H5EvalDataset",
    "H5PatchDataset",
    "PatchLoader",
    "SRDataError",
    "SRDataWarning",
    "TrainDataset",
    "audit",
    "check",
    "evaluate",
    "export",
    "imresize",
    "info",
    "merge",
    "models",
    "prepare",
    "preview",
    "psnr",
    "rgb_to_y",
    "ssim",
    "train",
    "upscale",
    "verify",
]

_HOMES = {
    **dict.fromkeys(("EvalDataset", "H5EvalDataset", "H5PatchDataset", "TrainDataset"), "datasets"),
    **{n: f"ops.{n}" for n in ("audit", "export", "info", "merge", "prepare", "preview", "verify")},
    **dict.fromkeys(("evaluate", "upscale"), "inference"),
    **dict.fromkeys(("psnr", "ssim"), "pixels.metrics"),
    "PatchLoader": "loader",
    "check": "preflight",
    "imresize": "pixels.resample",
    "rgb_to_y": "pixels.color",
    "train": "training",
}


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        if name == "models":
            return importlib.import_module("srdata.models")
        if name not in _HOMES:
            raise AttributeError(f"module 'srdata' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"srdata.{_HOMES[name]}"), name)
        return globals()[name]
