"""``train``: a short, resumable run of one of our networks on a file of pairs."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from srdata.base.memory import as_bytes
from srdata.base.notices import add_note, warn
from srdata.base.options import PathLike, Paths, as_paths, real_number, whole_number
from srdata.base.parallel import Progress
from srdata.base.staging import holding
from srdata.errors import SRDataError
from srdata.loading.datasets import H5PatchDataset, reader_of
from srdata.loading.loader import PatchLoader
from srdata.models.running import as_enlarger, choose_device
from srdata.scoring.scorer import Scorer
from srdata.scoring.testsets import Reading, has_clean_inputs
from srdata.store.reader import Reader, ValueRange
from srdata.training.fitting import choose_arch, choose_scales, first_network, require_fit
from srdata.training.folder import RunFolder
from srdata.training.graph import Graph
from srdata.training.ranks import agree, leader_decides, process_group
from srdata.training.trainer import Epoch, Score, Trainer

_DEFAULT_EPOCHS = 10
SECONDS_BETWEEN_SAVES = 60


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
    cuda_graph: bool = False,
    memory: str | int | None = None,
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
    neither, after ten epochs. ``eval_file`` is an eval file or, above scale 1, a folder. ``scale``
    is needed only where another tool's file does not show it; ``keys`` and ``value_range``
    describe such a file. Under ``torchrun``, ``batch_size`` is for each rank.

    ``cuda_graph`` launches several steps at once, on one NVIDIA GPU. It has not yet run on one.
    ``memory``, such as "4GB", reads a set too large to cache through a window of that size.
    """
    epochs, seconds = _limits(epochs, minutes)
    rate = real_number("--learning-rate", learning_rate, 1e-12)
    seed, target = whole_number("--seed", seed, 0), choose_device(device)
    window = None if memory is None else as_bytes("--memory", memory)
    graph = Graph(target) if cuda_graph else None
    paths = as_paths(h5_file, "The training file")
    dataset = H5PatchDataset(paths, seed=seed, keys=keys, value_range=value_range)
    reader = reader_of(dataset)

    scales, arch = choose_scales(reader, scale, eval_file), arch or choose_arch(reader)
    network = first_network(arch, scales[0], reader, seed)
    require_fit(network, scales, dataset, reader, window)
    reading = Reading(scale_stated=scale is not None, for_tables=False)
    score = None if eval_file is None else _scoring(eval_file, reading, scales, arch, network)
    if eval_file is not None and reader.live:
        _warn_of_clean_inputs(eval_file)

    folder = RunFolder(Path(output_dir or f"runs/{Path(paths[0]).stem}_{arch}").expanduser())
    settings = {"data": reader.content_id(), "seed": seed, "learning_rate": rate}
    with process_group(target):
        loader = PatchLoader(
            dataset, batch_size, shuffle=True, seed=seed, device=target, memory=window
        )
        if not len(loader):
            raise SRDataError(f"{reader.path} has fewer pairs than there are ranks. Use fewer.")
        facts = _checkpoint_facts(arch, scales, reader)
        trainer = Trainer(network.to(target), loader, folder, facts, settings, graph)
        with _holding(folder, resume, force) as resumes, _advising_resume(folder, trainer.leads):
            if resumes:
                trainer.resume()
            _run(trainer, loader, epochs, seconds, score, progress, on_epoch)
    best = str(folder.best) if score and folder.best.exists() else None
    return Trained(arch, str(folder.last), best, trainer.log)


def _limits(epochs: int | None, minutes: float | None) -> tuple[int, float]:
    """Return the most epochs and the most seconds."""
    if epochs is None:
        epochs = _DEFAULT_EPOCHS if minutes is None else 2**62
    seconds = math.inf if minutes is None else 60 * real_number("--minutes", minutes, 1e-6)
    return whole_number("--epochs", epochs, 1), seconds


def _scoring(
    eval_file: PathLike,
    reading: Reading,
    scales: tuple[int, ...],
    arch: str,
    network: torch.nn.Module,
) -> Score:
    scorer = Scorer([os.fspath(eval_file)], scales, reading)

    def score(model: torch.nn.Module) -> tuple[float, float, int]:
        rows = scorer.score(partial(as_enlarger, model, arch))
        ours = fmean(row.psnr for row in rows if row.method == arch)
        baseline = fmean(row.psnr for row in rows if row.method != arch)
        return ours, baseline, max(row.images for row in rows)

    score(network)  # An eval file that does not fit should fail now, not after an epoch.
    return score


def _warn_of_clean_inputs(eval_file: PathLike) -> None:
    if has_clean_inputs(os.fspath(eval_file)):
        warn(
            f"Training inputs are degraded, but those of {eval_file} are clean, so best.pt is "
            "chosen for another task. Build an eval file with `srdata prepare --eval --degrade`."
        )


def _checkpoint_facts(arch: str, scales: tuple[int, ...], reader: Reader) -> dict[str, Any]:
    recipe = reader.recipe.to_dict() if reader.recipe else None
    return {"arch": arch, "scale": scales[0], "scales": list(scales), "recipe": recipe}


@contextmanager
def _holding(folder: RunFolder, resume: bool, force: bool) -> Iterator[bool]:
    """Hold the folder on rank 0, which alone writes, and yield whether the run resumes."""

    def claim() -> bool:
        stack.enter_context(holding(folder.path, resume=resume))
        return folder.choose_to_resume(resume, force)

    with ExitStack() as stack:
        yield leader_decides(claim)


@contextmanager
def _advising_resume(folder: RunFolder, leads: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as error:
        if leads:
            add_note(error, folder.after_interruption())
        raise


def _run(
    trainer: Trainer,
    loader: PatchLoader,
    epochs: int,
    seconds: float,
    score: Score | None,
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
                if out_of_time := agree(time.monotonic() - began >= seconds, hr.device):
                    break
                due = time.monotonic() - saved >= SECONDS_BETWEEN_SAVES
                if due and trainer.steps % len(loader):
                    trainer.save()
                    saved = time.monotonic()
        row = trainer.close_epoch(score)
        saved = time.monotonic()
        if on_epoch and trainer.leads:
            on_epoch(row)
