"""Train under Accelerate, and record a hash of each crop that reaches a step.

The argument is the patch file.
"""

import hashlib
import json
import sys
from pathlib import Path

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader, Subset

from srdata import H5PatchDataset, PatchLoader

EPOCHS = 3


def noisy(lr, hr, generator):
    return lr, hr + torch.rand((), generator=generator)


def run(kind, start=0, save_at=None, load=False):
    """Return the steps from ``start`` on."""
    seedable = DataLoaderConfiguration(use_seedable_sampler=True, data_seed=0)
    accelerator = Accelerator(cpu=True, dataloader_config=seedable)
    dataset = H5PatchDataset(sys.argv[1], noisy if kind == "repeats" else None, random_crop=True)
    if kind == "DataLoader":
        loader = DataLoader(dataset, 9, shuffle=True)
    elif kind == "repeats":
        loader = PatchLoader(Subset(dataset, [1, 2, 3] * 9), 9, shuffle=True, num_samples=54)
    else:
        loader = PatchLoader(dataset, 9, shuffle=True)
    model = torch.nn.Conv2d(1, 1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    if kind != "DataLoader":
        accelerator.register_for_checkpointing(loader)
    if load:
        accelerator.load_state(f"saved-{kind}")
    first_epoch, done = divmod(start, len(loader))
    steps = []
    for epoch in range(first_epoch, EPOCHS):
        loader.set_epoch(epoch)
        if kind == "DataLoader":
            dataset.set_epoch(epoch)
        skips = epoch == first_epoch and start and load != "alone"
        for lr, hr in accelerator.skip_first_batches(loader, done) if skips else loader:
            steps.append([hashlib.sha256(patch.numpy().tobytes()).hexdigest()[:16] for patch in hr])
            accelerator.backward(torch.nn.functional.mse_loss(model(lr), hr))
            optimizer.step()
            if len(steps) == save_at:
                accelerator.save_state(f"saved-{kind}")
    accelerator.wait_for_everyone()
    return steps


def main():
    found = {}
    for kind in ("PatchLoader", "repeats", "DataLoader"):
        found[kind] = {0: run(kind, save_at=4), **{step: run(kind, step) for step in (1, 3, 5)}}
    found["state"] = run("PatchLoader", 4, load="alone")
    found["state and skip"] = run("PatchLoader", 4, load=True)
    accelerator = Accelerator(cpu=True)
    Path(f"{accelerator.process_index}.json").write_text(json.dumps(found))
    accelerator.end_training()


if __name__ == "__main__":
    main()
