import torch

from srdata.models.runner import choose_device, fastest_device


def test_auto_takes_this_ranks_gpu_but_not_within_the_tests(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert fastest_device() == torch.device("cuda:1")
    assert choose_device("auto") == torch.device("cpu")
