"""Fit under Lightning's own launcher, and record a hash of each crop that reaches a step.

Arguments: the patch file, the eval file, and the number of devices.
"""

import hashlib
import json
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, DistributedSampler, Subset
from torchmetrics import MeanMetric

from srdata import H5EvalDataset, H5PatchDataset, PatchLoader

PATCHES, IMAGES, DEVICES = sys.argv[1], sys.argv[2], int(sys.argv[3])


class Recording(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Conv2d(1, 1, 1)
        self.dataset = H5PatchDataset(PATCHES, random_crop=True, flips=True)
        self.mean = MeanMetric()
        self.steps = []

    def training_step(self, batch):
        names = [hashlib.sha256(hr.numpy().tobytes()).hexdigest()[:16] for hr in batch[1]]
        self.steps.append(names)
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def validation_step(self, batch):
        self.mean.update(batch[2])
        self.log("index", self.mean, batch_size=1)

    def test_step(self, batch):
        self.validation_step(batch)
        self.log("synced", batch[2].float().mean(), batch_size=1, sync_dist=True)

    def predict_step(self, batch):
        return batch[2].item()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class SetsEpoch(Recording):
    def on_train_epoch_start(self):
        self.dataset.set_epoch(self.current_epoch)


class SetsOneEpoch(Recording):
    def on_train_epoch_start(self):
        self.dataset.set_epoch(1)


class Cycling(Recording):
    def training_step(self, batch):
        return super().training_step(batch["short"])


class WithDataLoader(Recording):
    """The recipe in docs/frameworks.md."""

    def train_dataloader(self):
        sampler = DistributedSampler(self.dataset, self.trainer.world_size, self.global_rank)
        sampler.set_epoch(self.current_epoch)
        self.dataset.set_epoch(self.current_epoch)
        return DataLoader(self.dataset, 10, sampler=sampler, num_workers=1)


def patch_loader(model):
    return PatchLoader(model.dataset, 10, shuffle=True)


def two_loaders(model):
    """Lightning goes through the short one three times in each epoch of the long one."""
    short = PatchLoader(Subset(model.dataset, range(18)), 18 // DEVICES, shuffle=True)
    return {"long": PatchLoader(H5PatchDataset(PATCHES), 18 // DEVICES), "short": short}


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator="cpu",
        devices=DEVICES,
        strategy="ddp" if DEVICES > 1 else "auto",
        enable_checkpointing="callbacks" in options,
        num_sanity_val_steps=0,
        **{"max_epochs": 3, **quiet, **options},
    )


def fit(kind, loader, checkpoint=None, validate=False, **options):
    model = kind()
    images = PatchLoader(H5EvalDataset(IMAGES, with_index=True)) if validate else None
    trainer(**options).fit(model, loader and loader(model), images, ckpt_path=checkpoint)
    return model.steps


def with_resumes(name, kind, loader, when, **options):
    """Return the steps of an unbroken run, and those after each of its checkpoints."""
    saver = ModelCheckpoint(f"{name}{DEVICES}", "{step}", save_top_k=-1, **when)
    runs = {0: fit(kind, loader, callbacks=[saver], **options)}
    for path in sorted(Path(f"{name}{DEVICES}").iterdir()):
        step = int(path.stem.removeprefix("step="))
        if step < len(runs[0]):
            runs[step] = fit(kind, loader, path, **options)
    return runs


def main():
    each_step, after_scoring = {"every_n_train_steps": 1}, {"save_on_train_epoch_end": False}
    reloading = {"reload_dataloaders_every_n_epochs": 1}
    resumes = {
        "epoch end": (Recording, patch_loader, {}, {}),
        "each step": (Recording, patch_loader, each_step, {}),
        "each step, validating": (Recording, patch_loader, each_step, {"validate": True}),
        "after validation": (Recording, patch_loader, after_scoring, {"validate": True}),
        "set_epoch": (SetsEpoch, patch_loader, {}, {}),
        "set_epoch, each step": (SetsEpoch, patch_loader, each_step, {}),
        "max_steps": (
            Recording,
            patch_loader,
            each_step,
            {"max_epochs": -1, "max_steps": 18 // DEVICES},
        ),
        "two loaders": (Cycling, two_loaders, {}, {}),
        "two loaders, each step": (Cycling, two_loaders, each_step, {}),
        "DataLoader": (WithDataLoader, None, {}, reloading),
    }
    found = {
        name: with_resumes(name, kind, loader, when, **options)
        for name, (kind, loader, when, options) in resumes.items()
    }
    found["one epoch"] = fit(SetsOneEpoch, patch_loader)
    found["overfit"] = fit(Recording, patch_loader, overfit_batches=1)
    for context in (None, "spawn"):
        options = {"num_workers": 1, "multiprocessing_context": context} if context else {}
        found[f"no set_epoch, {context}"] = fit(
            Recording,
            lambda m, options=options: DataLoader(
                m.dataset, 10, True, persistent_workers=bool(options), **options
            ),
        )
    model, tester = Recording(), trainer()
    images = PatchLoader(H5EvalDataset(IMAGES, with_index=True))
    (found["scores"],) = tester.test(model, images)
    found["predicted"] = tester.predict(model, images)
    Path(f"{DEVICES}-{tester.global_rank}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
