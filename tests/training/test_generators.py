import pytest
import torch
from helpers import NEEDS_CUDA, ON_TRAINING_IMAGES, same

import srdata
from srdata.models.networks import start_as_bicubic
from srdata.models.spec import ModelSpec


def test_first_weights_are_those_that_manual_seed_gives(patch_file):
    torch.manual_seed(7)
    expected = srdata.models.SRCNN(3)
    start_as_bicubic(expected)
    network, _ = ModelSpec(arch="srcnn").for_training(3, 1, 7)
    assert same(network.parameters(), expected.parameters())


def test_training_neither_seeds_a_gpu_nor_moves_the_cpus_generator(images, monkeypatch):
    seeds, before = [], torch.get_rng_state()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    srdata.train(srdata.prepare(images, preset="espcn").path, epochs=1, seed=3)
    assert seeds == []
    assert torch.get_rng_state().equal(before)


@NEEDS_CUDA
@ON_TRAINING_IMAGES
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_training_and_scoring_leave_the_cuda_generators_alone(images, device):
    torch.rand(3, device="cuda")
    before = torch.cuda.get_rng_state_all()
    pairs = srdata.prepare(images, preset="espcn").path
    run = srdata.train(pairs, eval_file=images, epochs=1, seed=3, device=device)
    srdata.evaluate(images, weights=run.last, device=device)
    assert same(torch.cuda.get_rng_state_all(), before)
