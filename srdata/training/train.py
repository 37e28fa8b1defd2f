"""``train``: a resumable run of a network on a file of pairs."""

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
from srdata.base.memory import as_bytes
from srdata.base.messages import add_note, count, warn
from srdata.base.parallel import Progress
from srdata.base.validation import PathLike, Paths, real_number, whole_number
from srdata.errors import MissingExtraError, OptionError, SRDataError
from srdata.loading.datasets import H5EvalDataset, H5PatchDataset, pairs_of, reader_of, with_scales
from srdata.loading.gpu import explaining_memory
from srdata.loading.loader import PatchLoader
from srdata.loading.sampler import rank_and_world
from srdata.models.custom import OwnNetwork
from srdata.models.model import RunOptions
from srdata.models.runner import choose_device
from srdata.models.spec import ModelSpec
from srdata.recipes.recipe import reading_like
from srdata.scoring.testset import GivenSet, SetRequest
from srdata.store.reader import ValueRange
from srdata.training import data
from srdata.training.cuda_graph import CudaGraph
from srdata.training.data import Validator
from srdata.training.distributed import decide_on_main_rank, on_any_rank, process_group
from srdata.training.losses import Loss, loss_function
from srdata.training.network import (
    changes_for,
    check_network,
    choose_arch,
    choose_rate,
    choose_scales,
    described,
    frames_of,
)
from srdata.training.plot import Curve, draw
from srdata.training.runs import Epoch, RunFolder
from srdata.training.trainer import AveragedAdam, Trainer

SECONDS_BETWEEN_SAVES = 60
SECONDS_BETWEEN_PICTURES = 60  # Drawing one can take longer than a short epoch.
_DEFAULT_EPOCHS = 10
_NO_LIMIT = 2**62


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
    model: torch.nn.Module | str | None = None,
    weights: PathLike | None = None,
    scale: float | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    eval_every: int | None = None,
    batch_size: int = 16,
    learning_rate: float | None = None,
    loss: str | Loss = "mse",
    patch_size: int | None = None,
    frames: int | None = None,
    random_crop: bool | None = None,
    flips: bool | None = None,
    amp: bool = False,
    model_range: int | None = None,
    pad_to: int | None = None,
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
    """Train a network on a file of pairs: by default, the small one that fits it.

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
        model: Your own network: a module, which is trained in place and ends with the weights of
            last.pt, or the name of its class, as in "net.py:Net".
        weights: A checkpoint to start from. Without ``model``, it may be of any network that srdata
            or spandrel knows.
        scale: Chooses one of a file's several, or gives that which another tool's does not show.
        epochs: Stop after this many passes over the pairs.
        steps: Stop after this many batches.
        minutes: Stop after training for this long.
        eval_every: Score, log and save every so many steps, and not after each epoch.
        batch_size: The pairs in a step. Under ``torchrun``, it is for each rank.
        learning_rate: For Adam. It is 0.001 by default, and less for a large network, one that is
            already trained, or more than three channels.
        loss: "mse", "l1", "charbonnier", or a function of (output, label), or its name as in
            "losses.py:mine".
        patch_size: Cut the file into patches of this many input pixels.
        frames: For a ``model`` of clips, the frames in a sample. By default, as the file was built.
        random_crop: Take each pair from a random place. By default, with the presets from "edsr"
            on.
        flips: Serve each pair in a random orientation. By default, with the "edsr" preset and
            those for clips.
        amp: Use mixed precision, which is quicker on a GPU.
        model_range: 255 if your network works from 0 to 255. Trained weights show it themselves.
        pad_to: For scoring, pad your network's input to a multiple of this.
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
    batch_size = whole_number("--batch-size", batch_size, 1)
    seed, target = whole_number("--seed", seed, 0), choose_device(device)
    window = None if memory is None else as_bytes("--memory", memory)
    cutting: dict[str, Any] = {"patch_size": patch_size, "frames": frames}
    cutting |= {"random_crop": random_crop, "flips": flips}
    eval_set = data.as_eval_set(eval_file)
    if cuda_graph and (amp or model is not None or weights is not None):
        raise OptionError(
            "--cuda-graph does not go with --amp, --model or --weights. Leave it out."
        )
    graph, (criterion, loss_name) = CudaGraph(target) if cuda_graph else None, loss_function(loss)
    if holdout is not None:
        if eval_set is not None:
            raise OptionError("One score chooses best.pt, so give --holdout or --eval-file alone.")
        holdout = real_number("--holdout", holdout, 0, 1)

    def sets(augments: bool) -> tuple[H5PatchDataset, "GivenSet | None"]:
        whole = data.open_training_set(h5_file, seed, keys, value_range, cutting, augments, scale)
        return (whole, eval_set) if holdout is None else data.hold_out(whole, holdout)

    dataset, scored = sets(augments=True)
    reader = reader_of(dataset)
    if model is None and weights is None:
        arch = arch or choose_arch(reader)
    options = RunOptions(pad_to, model_range=model_range, frames=frames_of(reader))
    spec = ModelSpec(model, weights, arch=arch, options=options)
    scales = choose_scales(reader, scale, scored, spec.scales)
    network, trained = spec.for_training(scales[0], reader.shapes(0)[0][-3], seed)
    if changes := changes_for(network, reader, scales, is_fixed=bool(frames)):
        cutting |= changes
        dataset, scored = sets(augments=True)
        reader = reader_of(dataset)
    if spec.range_note:
        warn(spec.range_note)
    stem = Path(pairs_of(dataset).handle.request.paths[0]).stem
    folder = RunFolder(Path(output_dir or f"runs/{stem}_{network.arch}").expanduser())
    earlier = folder.settings() if resume else {}
    if earlier.get("data") not in (None, data.data_id(dataset, seed)):
        dataset, scored = sets(augments=False)  # It may have been started on the grid.
    if isinstance(network, OwnNetwork) and model_range is None:
        network.white = earlier.get("model_range", network.white)
    if learning_rate is None and callable(model):  # The earlier run has trained this very module.
        learning_rate = earlier.get("learning_rate")
    if learning_rate is None:
        learning_rate = choose_rate(network, trained)
    check_network(network, scales, dataset, reader, window)
    recipe = reader.recipe
    reading = reading_like(recipe, {"axes": data.axes_of_volumes(reader)})
    score = None
    if scored is not None:
        damage = data.damage_of(reader, scales[0]) if holdout is None else None
        stated = scale is not None
        request = SetRequest(scales, reading, scale_stated=stated, for_tables=False, damage=damage)
        score = Validator(scored, request, network, recipe, RunOptions(pad_to))
        if damage:
            data.warn_of_clean_inputs(scored)
        if holdout is None:
            data.warn_of_shared_sources(dataset, scored, score.sets)

    settings = {
        "holdout": holdout or 0,
        "seed": seed,
        "data": data.data_id(dataset, seed),
        "learning_rate": real_number("--learning-rate", learning_rate, 1e-12),
        "loss": loss_name,
        "model_range": getattr(network, "white", 1),
    }
    less_memory = "Lower --batch-size, or give --no-resident to keep the pairs off the GPU."
    with process_group(target), explaining_memory(target, less_memory):
        gives_scale = network.any_scale and len(scales) > 1
        share = len(dataset) // rank_and_world()[1]
        loader = PatchLoader(
            with_scales(dataset) if gives_scale else dataset,
            batch_size,
            shuffle=True,
            # Batch norm may fail on a batch of one.
            drop_last=network.bare is not network and 1 == share % batch_size < share,
            seed=seed,
            device=target,
            resident=resident,
            memory=window,
        )
        if not len(loader):
            raise SRDataError(f"{reader.path} has fewer pairs than there are ranks. Use fewer.")
        adam = AveragedAdam(network.to(target), learning_rate, criterion, amp, seed)
        trainer = Trainer(adam, loader, folder, described(network, scales, recipe), settings, graph)
        with (
            closing(adam),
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
            _run(trainer, loader, gives_scale, schedule, score, progress, on_epoch)
    if callable(model):
        model.load_state_dict(adam.average.bare.state_dict())
    best = str(folder.best) if score and folder.best.exists() else None
    return Trained(network.arch, str(folder.last), best, trainer.log)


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
    gives_scale: bool,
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
            lr, hr, *extras = next(batches)
            trainer.step(lr, hr, extras[-1][0].item() if gives_scale else None)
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
) -> Generator[Sequence[torch.Tensor], None, None]:
    """Yield one epoch after another, from any place that the loader was resumed at."""
    for epoch in itertools.count(first_epoch):
        loader.set_epoch(epoch)
        for batch in loader:
            if isinstance(batch, Mapping):
                raise OptionError("train needs a transform that returns (lr, hr), not a dict.")
            yield batch
