"""Seeded runs that use only the first release's names. ``data/released`` holds what it served."""

import hashlib
from itertools import islice

import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

from srdata import H5PatchDataset, PatchLoader


class Wrapper:
    def __init__(self, dataset, times=1):
        self.dataset, self.times = dataset, times

    def __len__(self):
        return len(self.dataset) * self.times

    def __getitem__(self, index):
        return self.dataset[-1 - index % len(self.dataset)]


class Inverted(H5PatchDataset):
    def __getitem__(self, index):
        lr, hr = super().__getitem__(index)
        return lr, 1 - hr


def swap(lr, hr, really=True):
    return (hr, lr) if really else (lr, hr)


def digest(batches):
    levels = ((tensor * 255).round().to(torch.uint8) for batch in batches for tensor in batch)
    return hashlib.sha256(b"".join(values.numpy().tobytes() for values in levels)).hexdigest()[:12]


def passes(loader, before=lambda epoch: None, batches=None):
    digests = []
    for epoch in range(3):
        before(epoch)
        digests.append(digest(islice(loader, batches)))
    return digests


def runs(path):
    def crops(files=path, kind=H5PatchDataset, **options):
        fixed = {"patch_size": 4, "stride": 3, "random_crop": True, "flips": True, "seed": 3}
        return kind(files, **fixed, **options)

    def shuffled(dataset, **options):
        return PatchLoader(dataset, 7, True, seed=5, **options)

    shared = crops()
    views = {
        "grid": H5PatchDataset(path),
        "crops": crops(),
        "joined": crops([path, path]),
        "split": crops().split(0.5, seed=1)[1],
        "subset": Subset(crops(), [9, 2, 14, -1, 5]),
        "concatenated": ConcatDataset([crops(), Subset(crops(), [3, 1])]),
        "folds": ConcatDataset([Subset(shared, range(8)), Subset(shared, range(8, 16))]),
        "transform": crops(transform=swap),
        "subclass": crops(kind=Inverted),
        "wrapper": Wrapper(crops()),
        "repeating wrapper": Wrapper(crops(), 3),
    }
    found = {name: passes(shuffled(view)) for name, view in views.items()}
    found["in order"] = passes(PatchLoader(crops(), 7))
    found["drop_last"] = passes(shuffled(crops(), drop_last=True))
    found["abandoned"] = passes(shuffled(crops()), batches=2)
    loader = shuffled(crops())
    found["loader.set_epoch"] = passes(loader, lambda epoch: loader.set_epoch(9 - epoch))
    dataset = crops()
    found["dataset.set_epoch"] = passes(shuffled(dataset), lambda e: dataset.set_epoch(2 * e + 1))
    dataset.set_epoch(40)
    found["set once"] = passes(shuffled(dataset))
    found["wrapper, set once"] = passes(shuffled(Wrapper(dataset)))
    found["DataLoader, set once"] = passes(DataLoader(dataset, 7))
    found["DataLoader"] = passes(DataLoader(crops(), 7))
    return found
