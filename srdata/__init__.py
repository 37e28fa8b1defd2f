"""Exact, small and fast training data for super-resolution networks.

Names load on first use, so that ``import srdata`` does not spend seconds importing torch.
"""

import importlib
from typing import TYPE_CHECKING

from srdata.errors import SRDataError, SRDataWarning

__version__ = "0.1.0"

if TYPE_CHECKING:
    from srdata import models
    from srdata.building.export import export
    from srdata.building.merge import merge
    from srdata.building.prepare import prepare
    from srdata.degradations.chain import Degradation
    from srdata.downloads.download import download
    from srdata.inference.upscale import upscale
    from srdata.inspection.audit import audit
    from srdata.inspection.info import info
    from srdata.inspection.preview import preview
    from srdata.inspection.verify import verify
    from srdata.loading.basicsr import BasicSRDataset
    from srdata.loading.check import check
    from srdata.loading.datasets import EvalDataset, H5EvalDataset, H5PatchDataset, TrainDataset
    from srdata.loading.loader import PatchLoader
    from srdata.pixels.color import rgb_to_y
    from srdata.pixels.metrics import psnr, ssim
    from srdata.pixels.resize import imresize
    from srdata.scoring.compare import compare
    from srdata.scoring.evaluate import evaluate
    from srdata.training.plot import plot
    from srdata.training.train import train

__all__ = [
    "BasicSRDataset",
    "Degradation",
    "EvalDataset",
    "H5EvalDataset",
    "H5PatchDataset",
    "PatchLoader",
    "SRDataError",
    "SRDataWarning",
    "TrainDataset",
    "audit",
    "check",
    "compare",
    "download",
    "evaluate",
    "export",
    "imresize",
    "info",
    "merge",
    "models",
    "plot",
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
    "BasicSRDataset": "loading.basicsr",
    "Degradation": "degradations.chain",
    "EvalDataset": "loading.datasets",
    "H5EvalDataset": "loading.datasets",
    "H5PatchDataset": "loading.datasets",
    "PatchLoader": "loading.loader",
    "TrainDataset": "loading.datasets",
    "audit": "inspection.audit",
    "check": "loading.check",
    "download": "downloads.download",
    "compare": "scoring.compare",
    "evaluate": "scoring.evaluate",
    "export": "building.export",
    "imresize": "pixels.resize",
    "info": "inspection.info",
    "merge": "building.merge",
    "plot": "training.plot",
    "prepare": "building.prepare",
    "preview": "inspection.preview",
    "psnr": "pixels.metrics",
    "rgb_to_y": "pixels.color",
    "ssim": "pixels.metrics",
    "train": "training.train",
    "upscale": "inference.upscale",
    "verify": "inspection.verify",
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
