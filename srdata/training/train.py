"""``train``: a short, resumable run of one of our networks on a file of pairs."""

import itertools
import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from srdata.base.atomic import holding
from srdata.base.memory import as_bytes, available_memory
from srdata.base.messages import add_note, count, few, warn
from srdata.base.parallel import Progress
from srdata.base.validation import PathLike, Paths, as_scale, real_number, whole_number
from srdata.errors import MissingExtraError, OptionError, SRDataError
from srdata.loading.check import check
from srdata.loading.datasets import H5EvalDataset, H5PatchDataset, pairs_of, reader_of
from srdata.loading.gpu import explaining_memory
from srdata.loading.loader import PatchLoader
from srdata.models.networks import Network
from srdata.models.runner import choose_device
from srdata.models.spec import ModelSpec
from srdata.recipes.recipe import Recipe, reading_like
from srdata.scoring.testset import GivenSet, SetRequest, open_set
from srdata.store.reader import OVERSHOOT, Reader, ValueRange
from srdata.training import data
from srdata.training.cuda_graph import CudaGraph
from srdata.training.data import Validator
from srdata.training.distributed import decide_on_main_rank, on_any_rank, process_group
from srdata.training.plot import Curve, draw
from srdata.training.runs import Epoch, RunFolder
from srdata.training.trainer import Trainer, cropped_to

SECONDS_BETWEEN_SAVES = 60
SECONDS_BETWEEN_PICTURES = 60  # Drawing one can take longer than a short epoch.
_DEFAULT_EPOCHS = 10
_NO_LIMIT = 2**62
# How many pairs are checked in a set that is larger than memory. All would take an epoch.
_CHECKED_FROM_DISK = 16


@dataclass(frozen=True)
class Schedule:
    """When a run stops, and how often it is scored.

    ``epochs`` and ``steps`` count from the start of the run, and ``seconds`` from this call of
    ``train``.
    """

    epochs: int
    steps: int
    seconds: float
    eval_every: int | None

    @classmethod
    def of(
        cls, epochs: int | None, steps: int | None, minutes: float | None, eval_every: int | None
    ) -> "Schedule":
        if epochs is None and steps is None and minutes is None:
            epochs = _DEFAULT_EPOCHS
        return cls(
            _NO_LIMIT if epochs is None else whole_number("--epochs", epochs, 1),
            _NO_LIMIT if steps is None else whole_number("--steps", steps, 1),
            math.inf if minutes is None else 60 * real_number("--minutes", minutes, 1e-6),
            None if eval_every is None else whole_number("--eval-every", eval_every, 1),
        )

    def last_step(self, steps_in_epoch: int) -> int:
        return min(self.steps, self.epochs * steps_in_epoch)

    def row_steps(self, done: int, steps_in_epoch: int) -> range:
        """Return the steps, from 0, that the log's next row covers once ``done`` steps have run."""
        every = self.eval_every or steps_in_epoch
        start = done // every * every
        return range(start, min(start + every, self.last_step(steps_in_epoch)))


@dataclass(frozen=True)
class Trained:
    """``log`` has a row for each epoch or ``eval_every`` steps. ``best`` is None without scores."""

    arch: str
    last: str
    best: str | None
    log: list[Epoch]

    def __repr__(self) -> str:
        words = [self.arch]
        if self.log:
            row = self.log[-1]
            words += [count(row.steps, "step"), f"loss {row.loss:.6f}"]
            if row.psnr is not None:
                words.append(f"PSNR {row.psnr:.2f} dB ({row.baseline} {row.bicubic_psnr:.2f})")
            if row.rmse is not None:
                words.append(f"RMSE {row.rmse:.4g} ({row.baseline} {row.bicubic_rmse:.4g})")
        return f"<Trained {self.last!r}: {', '.join(words)}>"

    def _repr_png_(self) -> bytes | None:
        try:
            return draw([Curve(self.arch, self.log)])
        except MissingExtraError:  # A notebook then shows the repr.
            return None


def train(
    h5_file: Paths | H5PatchDataset,
    *,
    eval_file: PathLike | H5PatchDataset | H5EvalDataset | None = None,
    holdout: float | None = None,
    output_dir: PathLike | None = None,
    arch: str | None = None,
    scale: int | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    eval_every: int | None = None,
    batch_size: int = 16,
    learning_rate: float | None = None,
    device: str = "auto",
    resident: bool | None = None,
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
    """Train the small network that fits a file of pairs.

    It stops after ``epochs`` or ``steps`` in all, or ``minutes`` in this call, whichever comes
    first; with none of them, after ten epochs. It scores, logs and saves after each epoch, or else
    every ``eval_every`` steps, and when it stops.

    Args:
        h5_file: A file of patches, a list of them, a dataset, or a half from its ``split``.
        eval_file: What to score on: an eval file, a dataset or a folder. A folder is read and
            degraded as the training images were.
        holdout: In place of ``eval_file``, keep this fraction of the images out of training, and
            score on them whole.
        output_dir: The folder for last.pt, best.pt, log.csv and curve.png. By default, one in runs.
        arch: "srcnn", "srcnn-915", "fsrcnn", "espcn" or "espcn-relu". By default, what fits the
            preset.
        scale: Needed only where another tool's file does not show it.
        epochs: Stop after this many passes over the pairs.
        steps: Stop after this many batches.
        minutes: Stop after training for this long.
        eval_every: Score, log and save every so many steps, and not after each epoch.
        batch_size: The pairs in a step. Under ``torchrun``, it is for each rank.
        learning_rate: For Adam. It is 0.001 by default, and 0.003 / C for more than three channels.
        device: Where to train, such as "cpu" or "cuda". By default a GPU, if there is one.
        resident: Whether to keep the file's planes on the GPU. By default, only if they are small.
        cuda_graph: Launch several steps at once, on one NVIDIA GPU. It has not yet run on one.
        memory: For a set too large to cache, the size of a window to read it through, such as
            "4GB".
        seed: Decides the first weights and the order of the pairs.
        resume: Go on from last.pt in ``output_dir``.
        force: Replace an earlier run, another program's log.csv, or write-protected files.
        keys: In another tool's file, the names of the input and label arrays.
        value_range: In another tool's file, the value of white, or (black, white).
        progress: Called as ``progress(done, total)`` after each step. It starts again with each row
            of the log.
        on_epoch: Called with each new row of the log, once that is saved. Under ``torchrun``, both
            functions are called on the first rank only.

    Returns:
        The paths of the ``last`` and the ``best`` checkpoint, and the ``log``.

    Examples:
        >>> import srdata
        >>> def report(row):
        ...     print("step", row.steps)
        >>> pairs = srdata.prepare(scale=3, preset="espcn")
        >>> run = srdata.train(pairs.path, steps=20, eval_every=10, on_epoch=report)
        step 10
        step 20
        >>> run.arch
        'espcn'
    """
    schedule = Schedule.of(epochs, steps, minutes, eval_every)
    seed, target = whole_number("--seed", seed, 0), choose_device(device)
    window = None if memory is None else as_bytes("--memory", memory)
    graph = CudaGraph(target) if cuda_graph else None
    dataset = data.open_training_set(h5_file, seed, keys, value_range)
    reader, eval_set = reader_of(dataset), data.as_eval_set(eval_file)
    if holdout is not None:
        if eval_set is not None:
            raise OptionError("One score chooses best.pt, so give --holdout or --eval-file alone.")
        holdout = real_number("--holdout", holdout, 0, 1)
        dataset, eval_set = data.hold_out(dataset, holdout)

    scales, arch = _choose_scales(reader, scale, eval_set), arch or _choose_arch(reader)
    spec = ModelSpec(arch=arch)
    network = spec.for_training(scales[0], reader.shapes(0)[0][0], seed)
    rate = _choose_rate(learning_rate, network.channels)
    _check_network(network, scales, dataset, reader, window)
    recipe = data.recipe_of(reader)
    reading = reading_like(recipe, {"axes": data.axes_of_volumes(reader)})
    score = None
    if eval_set is not None:
        damage = data.damage_of(reader) if holdout is None else None
        stated = scale is not None
        request = SetRequest(scales, reading, scale_stated=stated, for_tables=False, damage=damage)
        score = Validator(eval_set, request, arch, network, recipe)
        if damage:
            data.warn_of_clean_inputs(eval_set)
        if holdout is None:
            data.warn_of_shared_sources(dataset, eval_set, request)

    stem = Path(pairs_of(dataset).handle.request.paths[0]).stem
    folder = RunFolder(Path(output_dir or f"runs/{stem}_{arch}").expanduser())
    settings = {
        "holdout": holdout or 0,
        "seed": seed,
        "data": data.data_id(dataset, seed),
        "learning_rate": rate,
    }
    less_memory = "Lower --batch-size, or give --no-resident to keep the pairs off the GPU."
    with process_group(target), explaining_memory(target, less_memory):
        loader = PatchLoader(
            dataset,
            batch_size,
            shuffle=True,
            seed=seed,
            device=target,
            resident=resident,
            memory=window,
        )
        if not len(loader):
            raise SRDataError(f"{reader.path} has fewer pairs than there are ranks. Use fewer.")
        metadata = _checkpoint_metadata(arch, scales, recipe, network.width)
        trainer = Trainer(network.to(target), loader, folder, metadata, settings, graph)
        with (
            _holding(folder, resume, force) as resumes,
            _advising_resume(folder, trainer.is_main_rank),
        ):
            if resumes:
                trainer.resume(score)
            if trainer.steps > schedule.steps:
                warn(
                    f"{folder.last} has had {trainer.steps:,} steps already, which is more than "
                    f"--steps {steps}. Raise --steps, or start a shorter run in another folder."
                )
            _run(trainer, loader, schedule, score, progress, on_epoch)
    best = str(folder.best) if score and folder.best.exists() else None
    return Trained(arch, str(folder.last), best, trainer.log)


def _checkpoint_metadata(
    arch: str, scales: tuple[int, ...], recipe: Recipe | None, width: int
) -> dict[str, Any]:
    recorded = recipe.to_dict() if recipe else None
    metadata = {"arch": arch, "scale": scales[0], "scales": list(scales), "recipe": recorded}
    if width > 1:
        metadata["width"] = width
    return metadata


@contextmanager
def _holding(folder: RunFolder, resume: bool, force: bool) -> Iterator[bool]:
    """Lock the folder on rank 0, which alone writes, and yield whether the run resumes."""

    def claim() -> bool:
        stack.enter_context(holding(folder.path, resume=resume))
        return folder.choose_to_resume(resume, force)

    with ExitStack() as stack:
        yield decide_on_main_rank(claim)


@contextmanager
def _advising_resume(folder: RunFolder, is_main_rank: bool) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt as error:
        if is_main_rank:
            add_note(error, folder.after_interruption())
        raise


def _run(
    trainer: Trainer,
    loader: PatchLoader,
    schedule: Schedule,
    score: Validator | None,
    progress: Progress | None,
    on_epoch: Callable[[Epoch], None] | None,
) -> None:
    def end_log_row() -> None:
        row = trainer.end_log_row(score)
        if on_epoch and trainer.is_main_rank:
            on_epoch(row)

    began = saved = drawn = time.monotonic()
    trainer.begin()
    steps_in_epoch, out_of_time = len(loader), False
    last_step = schedule.last_step(steps_in_epoch)
    with closing(_batches(loader, trainer.steps // steps_in_epoch)) as batches:
        while trainer.steps < last_step and not out_of_time:
            row_steps = schedule.row_steps(trainer.steps, steps_in_epoch)
            lr, hr = next(batches)
            trainer.step(lr, hr)
            if progress and trainer.is_main_rank:
                progress(trainer.steps - row_steps.start, len(row_steps))
            reads_clock = trainer.steps % 10 == 0
            if reads_clock:
                out_of_time = on_any_rank(time.monotonic() - began >= schedule.seconds, hr.device)
            if trainer.steps == row_steps.stop or out_of_time:
                end_log_row()
                saved = time.monotonic()
                if saved - drawn >= SECONDS_BETWEEN_PICTURES:
                    trainer.save_curve()
                    drawn = time.monotonic()
            elif reads_clock and time.monotonic() - saved >= SECONDS_BETWEEN_SAVES:
                trainer.save()
                saved = time.monotonic()
    if trainer.steps == last_step and trainer.unlogged_steps:  # It resumed at its very last step.
        end_log_row()
    trainer.save_curve()


def _batches(
    loader: PatchLoader, first_epoch: int
) -> Generator[tuple[torch.Tensor, torch.Tensor], None, None]:
    """Yield one epoch after another, from any place that the loader was resumed at."""
    for epoch in itertools.count(first_epoch):
        loader.set_epoch(epoch)
        for batch in loader:
            if isinstance(batch, Mapping):
                raise OptionError("train needs a transform that returns (lr, hr), not a dict.")
            yield batch[0], batch[1]


def _choose_scales(
    reader: Reader, scale: int | None, eval_set: "GivenSet | None"
) -> tuple[int, ...]:
    """Return the scales that the file records, or else that ``scale`` or the shapes give."""
    parts = reader.members()
    recorded = tuple(sorted({s for part in parts if part.recipe for s in part.recipe.scales}))
    if recorded:
        if scale is not None and (scale,) != recorded:
            raise OptionError(f"{reader.path} is at scale {few(recorded)}. Leave out --scale.")
        return recorded
    if scale is not None:
        return (as_scale(scale),)
    lr, hr = reader.shapes(0)
    # The shapes do not show the scale if the input is upsampled, or the label has lost a border.
    if hr[1] > lr[1] and hr[1] % lr[1] == 0:
        return (hr[1] // lr[1],)
    if eval_set is not None:
        known = tuple(each.scale for each in open_set(eval_set, SetRequest()))
        # A test set whose pairs have one size opens as x1, but may hold upsampled inputs.
        if known and 1 not in known:
            return known[:1]
    raise OptionError(f"{reader.path} does not record its scale. Give it with --scale.")


def _choose_arch(reader: Reader) -> str:
    if _is_upsampled(reader):
        return "srcnn"
    if reader.recipe:
        return "fsrcnn" if reader.recipe.preset == "fsrcnn" else "espcn"
    lr, _ = reader.shapes(0)
    return "fsrcnn" if lr[1] < 17 else "espcn"


def _choose_rate(learning_rate: float | None, channels: int) -> float:
    """Return the given learning rate, or a default that is lower for more than three bands.

    Bands are correlated, so Adam's steps on their weights add up, and RGB's rate would overshoot.
    """
    if learning_rate is None:
        return 1e-3 * min(1, 3 / channels)
    return real_number("--learning-rate", learning_rate, 1e-12)


def _check_network(
    network: Network,
    scales: tuple[int, ...],
    dataset: H5PatchDataset,
    reader: Reader,
    window: int | None,
) -> None:
    """Run ``check`` on the network, with its output cropped to the label as it is for the loss."""
    lr, hr = reader.shapes(0)
    if network.scale == 1 and len(scales) > 1 and not network.upsampled:
        raise OptionError(
            f"{reader.path} holds scales {few(scales)}, and {type(network).__name__} serves only "
            "one. Use --arch srcnn, or a file with one scale."
        )

    def cropped_network(batch: torch.Tensor) -> torch.Tensor:
        return cropped_to(network(batch), hr)

    # Cropping would hide that the network takes the wrong kind of input.
    right_input = network.upsampled == _is_upsampled(reader)
    if network.scale == 1:  # A small input and an upsampled one are then the same.
        right_input = hr[1] <= lr[1]
    fits_in_memory = sum(file.size for file in reader.files) <= (window or available_memory())
    check(
        dataset,
        cropped_network if right_input else network,
        tolerance=OVERSHOOT,
        limit=None if fits_in_memory else _CHECKED_FROM_DISK,
    )
    if not fits_in_memory:
        for file in reader.files:
            file.release()


def _is_upsampled(reader: Reader) -> bool:
    lr, hr = reader.shapes(0)
    return reader.recipe.upsampled if reader.recipe else hr[1] <= lr[1]
