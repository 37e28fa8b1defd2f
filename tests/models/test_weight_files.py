import argparse
import collections
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from classic_networks import classic_weights
from helpers import same
from safetensors.torch import save_file

from srdata import SRDataError, models


@pytest.mark.parametrize("name", ["a.safetensors", "misnamed.pth"])
def test_safetensors_are_read_and_a_cut_file_is_refused(name):
    state, _ = classic_weights("srcnn")
    save_file(state, name)
    assert same(models.load(name).state_dict().values(), state.values())
    Path(name).write_bytes(Path(name).read_bytes()[:-9])
    with pytest.raises(SRDataError, match="is damaged"):
        models.load(name)


def test_safetensors_name_their_extra(monkeypatch):
    save_file(classic_weights("srcnn")[0], "a.safetensors")
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(SRDataError, match="`spandrel` extra"):
        models.load("a.safetensors")


class Copying:
    def __reduce__(self):
        return shutil.copyfile, ("a.ckpt", "ran")


def test_objects_beside_the_weights_are_passed_over_and_never_run():
    state, _ = classic_weights("srcnn")
    settings = {
        "options": argparse.Namespace(folder=Path("data"), rate=np.float64(0.1)),
        "counts": collections.defaultdict(list, a=[1], b=[2]),
        "mean": np.ones(3),
        "loss": torch.nn.L1Loss(),
        "hook": Copying(),
    }
    allowed = set(torch.serialization.get_safe_globals())
    torch.save({"state_dict": state, "hyper_parameters": settings}, "a.ckpt")
    assert same(models.load("a.ckpt").state_dict().values(), state.values())
    assert not Path("ran").exists()
    assert set(torch.serialization.get_safe_globals()) == allowed


@pytest.mark.parametrize("wrap", [lambda net: net, lambda net: {"epoch": 1, "model": net}])
def test_a_pickled_network_is_refused_with_the_way_to_save_it(wrap):
    torch.save(wrap(models.SRCNN()), "a.pth")
    with pytest.raises(SRDataError, match=r"does not unpickle code.*state_dict\(\)"):
        models.load("a.pth")
