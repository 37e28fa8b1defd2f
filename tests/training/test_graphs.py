"""Grouped steps. On the CPU, a recording of torch's operations stands in for the CUDA graph."""

import os

import numpy as np
import pytest
import torch
from helpers import NEEDS_CUDA, ON_TRAINING_IMAGES, cli, same
from torch.utils._python_dispatch import TorchDispatchMode

import srdata
from srdata import SRDataError
from srdata.training.trainer import AveragedAdam

STEPS = 101  # In an epoch. The last is short, and the first group begins at step 161.


def leaves(value):
    """Return the values in nested dicts, lists and tuples."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


class Recording(TorchDispatchMode):
    """As in a graph, a replay runs none of the work's Python, and keeps its tensors and numbers."""

    def __init__(self):
        super().__init__()
        self.calls, self.replays = [], 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a graph cannot read"
        result = operation(*args, **kwargs or {})
        if operation.namespace == "aten" and not operation.is_view:
            self.calls.append((operation, args, kwargs or {}, result))
        return result

    def run(self, work, optimizer):
        if not self.calls:
            with self:
                return work()
        self.replays += 1
        with torch.no_grad():
            for operation, args, kwargs, result in self.calls:
                fresh = operation(*args, **kwargs)
                for old, new in zip(leaves(result), leaves(fresh), strict=True):
                    if old is not new:
                        old.copy_(new)


@pytest.fixture(scope="module")
def pairs(images):
    """It has 403 pairs."""
    options = {"preset": "espcn", "patch_size": 6, "stride": 2}
    return srdata.prepare(images, images.parent / "tiny.h5", **options).path


@pytest.fixture
def train(pairs, monkeypatch):
    """A group holds its rates in float32, so plain steps get the same ones here."""

    def rounded(adam, step, exact=AveragedAdam.rate_at):
        return float(np.float32(exact(adam, step)))

    def start(folder, **options):
        return srdata.train(pairs, output_dir=folder, **{"batch_size": 4, "epochs": 3} | options)

    monkeypatch.setattr(AveragedAdam, "rate_at", rounded)
    return start


@pytest.fixture
def recordings(monkeypatch):
    def record(device):
        made.append(Recording())
        return made[-1]

    made = []
    monkeypatch.setattr("srdata.training.train.CudaGraph", record)
    return made


def saved(folder):
    return torch.load(f"{folder}/last.pt", map_location="cpu", weights_only=True)


def state(folder):
    """The average, the weights, and Adam's moments and counts."""
    last = saved(folder)
    training = last["training"]
    return leaves([last["state_dict"], training["weights"], training["optimizer"]["state"]])


def stop_at_step(step):
    def progress(done, total):
        if next(steps) == step:
            raise KeyboardInterrupt

    steps = iter(range(1, step + 1))
    return progress


@pytest.mark.slow
def test_grouped_steps_equal_plain_ones(train, recordings):
    plain, grouped = train("plain"), train("grouped", cuda_graph=True)
    assert [row.steps for row in grouped.log] == [STEPS, 2 * STEPS, 3 * STEPS]
    assert [row.loss for row in grouped.log] == [row.loss for row in plain.log]
    assert same(state("grouped"), state("plain"))
    assert recordings[0].replays == (200 - 168) // 8 + (296 - 208) // 8


@pytest.mark.slow
def test_a_short_batch_at_the_end_of_a_group_is_a_plain_step(train, recordings):
    for folder in ("plain", "grouped"):  # An epoch has 24 steps, and its last has 12 pairs.
        options = {"batch_size": 17, "epochs": 8, "cuda_graph": folder == "grouped"}
        train(folder, **options)
    assert recordings[0].replays == 1
    assert same(state("grouped"), state("plain"))


@pytest.mark.slow
@pytest.mark.parametrize("resumes_grouped", [False, True])
def test_a_save_within_a_group_resumes_exactly(train, recordings, monkeypatch, resumes_grouped):
    train("straight")
    monkeypatch.setattr("srdata.training.train.SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        train("broken", cuda_graph=True, progress=stop_at_step(186))
    training = saved("broken")["training"]
    assert (training["steps"], training["loader"]["batches"]) == (180, 180 - STEPS)
    assert training["optimizer"]["state"][0]["step"] == 180
    train("broken", resume=True, cuda_graph=resumes_grouped)
    assert same(state("broken"), state("straight"))


def test_running_out_of_time_within_a_group_loses_no_step(train, recordings):
    train("run", epochs=2)
    train("run", minutes=1e-6, resume=True)
    assert train("run", minutes=1e-6, resume=True, cuda_graph=True).log[-1].steps == 220
    assert saved("run")["training"]["optimizer"]["state"][0]["step"] == 220


@pytest.mark.slow
def test_rows_and_a_last_step_within_groups_are_those_of_plain_steps(train, recordings):
    options = {"steps": 197, "eval_every": 90}
    plain, grouped = train("plain", **options), train("grouped", cuda_graph=True, **options)
    assert [row.steps for row in grouped.log] == [90, 180, 197]
    assert [row.loss for row in grouped.log] == [row.loss for row in plain.log]
    assert same(state("grouped"), state("plain"))
    assert recordings[0].replays == 2


def test_a_graph_is_refused_on_the_cpu_and_under_torchrun(pairs, monkeypatch):
    assert (
        "needs an NVIDIA GPU, and the device is cpu" in cli("train", pairs, "--cuda-graph").stderr
    )
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(SRDataError, match="without torchrun"):
        srdata.train(pairs, cuda_graph=True)
    assert not os.path.exists("runs")


@pytest.fixture
def repeatable_cudnn():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@NEEDS_CUDA
@ON_TRAINING_IMAGES
@pytest.mark.parametrize("arch", ["espcn", "fsrcnn"])
def test_a_cuda_graph_trains_as_plain_steps_do(train, images, repeatable_cudnn, arch):
    options = {"device": "cuda", "arch": arch, "eval_file": images}
    generator = torch.cuda.get_rng_state()
    plain, graphed = train("plain", **options), train("graphed", cuda_graph=True, **options)
    assert graphed.log[-1].loss == pytest.approx(plain.log[-1].loss, rel=0.01)
    assert graphed.log[-1].psnr == pytest.approx(plain.log[-1].psnr, abs=0.02)
    assert saved("graphed")["training"]["optimizer"]["state"][0]["step"] == 3 * STEPS
    assert torch.cuda.get_rng_state().equal(generator)


@NEEDS_CUDA
def test_a_run_resumes_across_devices_with_and_without_a_graph(train, repeatable_cudnn):
    graphed = {"device": "cuda", "cuda_graph": True}
    straight = train("straight", epochs=6)
    for epochs, options in enumerate([{}, graphed, {"device": "cuda"}, graphed, {}], 2):
        moved = train("moved", epochs=epochs, resume=epochs > 2, **options)
    losses = [row.loss for row in straight.log]
    assert [row.loss for row in moved.log] == pytest.approx(losses, rel=0.02)
    assert saved("moved")["training"]["optimizer"]["state"][0]["step"] == 6 * STEPS
