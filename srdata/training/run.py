"""``train``: a short, resumable run of one of our networks on a file of pairs."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist

from srdata.base.notices import add_note, warn
from srdata.base.options import PathLike, Paths, as_paths, as_scale, real_number, whole_number
from srdata.base.parallel import Progress
from srdata.base.wording import few
from srdata.errors import OptionError, SRDataError
from srdata.loading.datasets import H5PatchDataset
from srdata.loading.loader import PatchLoader
from srdata.loading.preflight import check
from srdata.models.networks import build
from srdata.models.running import as_enlarger, choose_device
from srdata.models.start import start_as_bicubic
from srdata.scoring.scorer import Scorer
from srdata.scoring.testsets import Reading, open_set
from srdata.store.reader import OVERSHOOT, Reader, ValueRange
from srdata.training.trainer import Epoch, Trainer, cropped_to

_DEFAULT_EPOCHS = 10
_SECONDS_BETWEEN_SAVES = 60


@dataclass(frozen=True)
class Trained:
    """``log`` has a row for each epoch. ``best`` is None without an eval file."""

    arch: str
    last: str
    best: str | None
    log: list[Epoch]


def train(
    h5_file: Paths,
    *,
    eval_file: PathLike | None = None,
    output_dir: PathLike | None = None,
    arch: str | None = None,
    scale: int | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int = 16,
    learning_rate: float = 1e-3,
    device: str = "auto",
    seed: int = 0,
    resume: bool = False,
    force: bool = False,
    keys: Sequence[str] | None = None,
    value_range: ValueRange | None = None,
    progress: Progress | None = None,
    on_epoch: Callable[[Epoch], None] | None = None,
) -> Trained:
    """Train on ``h5_file``, and write last.pt, best.pt and log.csv to ``output_dir``.

    It stops after ``epochs`` in all or ``minutes`` in this call, whichever comes first; with
    neither, after ten epochs. ``eval_file`` is an eval file or a folder. ``scale`` is needed only
    where another tool's file does not show it; ``keys`` and ``value_range`` describe such a
    file. Under ``torchrun``, ``batch_size`` is for each rank.
    """
    if epochs is None:
        epochs = _DEFAULT_EPOCHS if minutes is None else 2**62
    epochs = whole_number("--epochs", epochs, 1)
    seconds = math.inf if minutes is None else 60 * real_number("--minutes", minutes, 1e-6)
    rate = real_number("--learning-rate", learning_rate, 1e-12)
    paths, target = as_paths(h5_file, "The training file"), choose_device(device)
    dataset = H5PatchDataset(paths, keys=keys, value_range=value_range)
    reader = dataset._handle.reader()
    scales = _scales(reader, scale, eval_file)
    lr, hr = reader.shapes(0)
    upsampled = reader.recipe.upsampled if reader.recipe else hr[1] <= lr[1]
    arch = arch or ("srcnn" if upsampled else _small_input_arch(reader))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(whole_number("--seed", seed, 0))
        network = build(arch, scales[0], lr[0])
        start_as_bicubic(network)
    # Where the label has lost a border, the loss looks at the same part of the output.
    fits = network.upsampled == upsampled
    model = (lambda batch: cropped_to(network(batch), hr)) if fits else network
    check(dataset, model, tolerance=OVERSHOOT)
    scorer = None if eval_file is None else Scorer([os.fspath(eval_file)], scales, Reading())

    def score(model: torch.nn.Module) -> tuple[float, float] | None:
        if scorer is None:
            return None
        rows = scorer.score(lambda s: as_enlarger(model, arch, s)).rows
        ours, bicubic = (sum(r.psnr for r in rows[i::2]) * 2 / len(rows) for i in (1, 0))
        return ours, bicubic

    score(network)  # An eval file that does not fit should fail now, not after an epoch.
    folder = Path(output_dir or f"runs/{Path(paths[0]).stem}_{arch}").expanduser()
    with _process_group(target):
        loader = PatchLoader(dataset, batch_size, shuffle=True, seed=seed, device=target)
        if not len(loader):
            raise SRDataError(f"{reader.path} has fewer pairs than there are ranks. Use fewer.")
        facts = {
            "arch": arch,
            "scale": scales[0],
            "scales": list(scales),
            "recipe": reader.recipe.to_dict() if reader.recipe else None,
        }
        settings = {"data": reader.content_id(), "seed": seed, "learning_rate": rate}
        trainer = Trainer(network.to(target), loader, folder, facts, settings)
        if resume and trainer.last.exists():
            trainer.resume()
        elif trainer.would_overwrite() and not force:
            raise SRDataError(
                f"{folder} holds an earlier run. Go on from its last.pt with --resume, replace it "
                "with --force, or choose another --output-dir."
            )
        elif resume:
            warn(f"There is no {trainer.last} to resume from, so training starts afresh.")
        try:
            _run(trainer, loader, epochs, seconds, score, progress, on_epoch)
        except KeyboardInterrupt as error:
            saved = f"Add --resume to go on from {trainer.last}."
            add_note(error, saved if trainer.last.exists() else "No checkpoint was saved yet.")
            raise
    best = str(trainer.best) if scorer and trainer.best.exists() else None
    return Trained(arch, str(trainer.last), best, trainer.log)


def _run(
    trainer: Trainer,
    loader: PatchLoader,
    epochs: int,
    seconds: float,
    score: Callable[[torch.nn.Module], tuple[float, float] | None],
    progress: Progress | None,
    on_epoch: Callable[[Epoch], None] | None,
) -> None:
    began = saved = time.monotonic()
    trainer.begin()
    out_of_time = False
    while trainer.steps < epochs * len(loader) and not out_of_time:
        loader.set_epoch(trainer.steps // len(loader))
        for lr, hr in loader:
            trainer.step(lr, hr)
            if progress and trainer.leads:
                progress((trainer.steps - 1) % len(loader) + 1, len(loader))
            if trainer.steps % 10 == 0:
                if out_of_time := _agree(time.monotonic() - began >= seconds, hr.device):
                    break
                due = time.monotonic() - saved >= _SECONDS_BETWEEN_SAVES
                if due and trainer.steps % len(loader):
                    trainer.save()
                    saved = time.monotonic()
        row = trainer.close_epoch(score)
        saved = time.monotonic()
        if on_epoch and trainer.leads:
            on_epoch(row)


def _agree(stop: bool, device: torch.device) -> bool:
    """Ranks have their own clocks, and one that stopped alone would hang the rest."""
    if not dist.is_available() or not dist.is_initialized():
        return stop
    flag = torch.tensor([int(stop)], device=device)
    dist.all_reduce(flag)
    return bool(flag.item())


@contextmanager
def _process_group(device: torch.device) -> Iterator[None]:
    ours = "RANK" in os.environ and "WORLD_SIZE" in os.environ and not dist.is_initialized()
    if ours:
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)
        elif device.type == "cuda":
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        if ours:
            dist.destroy_process_group()


def _small_input_arch(reader: Reader) -> str:
    small = reader.recipe.preset == "fsrcnn" if reader.recipe else reader.shapes(0)[0][1] < 17
    return "fsrcnn" if small else "espcn"


def _scales(reader: Reader, scale: int | None, eval_file: PathLike | None) -> tuple[int, ...]:
    parts = reader.members()
    recorded = tuple(sorted({s for part in parts if part.recipe for s in part.recipe.scales}))
    if recorded:
        if scale is not None and (scale,) != recorded:
            raise OptionError(f"{reader.path} is at scale {few(recorded)}. Leave out --scale.")
        return recorded
    if scale is not None:
        return (as_scale(scale),)
    lr, hr = reader.shapes(0)
    if hr[1] > lr[1] and hr[1] % lr[1] == 0:  # Any other label is upsampled or has lost a border.
        return (hr[1] // lr[1],)
    if eval_file is not None and (known := open_set(os.fspath(eval_file), (), Reading()).scales):
        return known[:1]
    raise OptionError(f"{reader.path} does not record its scale. Give it with --scale.")
