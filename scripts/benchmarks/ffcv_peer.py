"""FFCV's side of loaders.py, run by FFCV's own Python: LR.npy HR.npy.

Each line on stdin is "BATCH WORKERS". The answer is a line of pairs a second.
"""

import sys
from functools import cache

import numpy as np
from ffcv.fields import NDArrayField
from ffcv.fields.decoders import NDArrayDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import ToTensor
from ffcv.writer import DatasetWriter
from measuring import endless, rate

PATH = sys.argv[1] + ".beton"


@cache
def batches(batch_size: int, workers: int):
    pipelines = {key: [NDArrayDecoder(), ToTensor()] for key in ("lr", "hr")}
    options = {"order": OrderOption.RANDOM, "os_cache": True, "pipelines": pipelines}
    stream = endless(Loader(PATH, batch_size, workers, **options))
    next(stream)  # Compiles.
    return stream


if __name__ == "__main__":
    lr, hr = np.load(sys.argv[1]), np.load(sys.argv[2])
    fields = {key: NDArrayField(a.dtype, a.shape[1:]) for key, a in (("lr", lr), ("hr", hr))}
    DatasetWriter(PATH, fields, num_workers=1).from_indexed_dataset(list(zip(lr, hr, strict=True)))
    for line in sys.stdin:
        print("rate", rate(batches(*map(int, line.split()))), flush=True)
