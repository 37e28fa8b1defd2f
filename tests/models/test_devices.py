import pytest
import torch
from helpers import joined, photo
from torch.overrides import TorchFunctionMode

import srdata
from srdata import H5PatchDataset, PatchLoader, SRDataError, SRDataWarning
from srdata.loading import fetcher
from srdata.models import runner
from srdata.models.runner import choose_device, fastest_device
from srdata.training.trainer import AveragedAdam


def test_auto_takes_this_ranks_gpu_but_not_within_the_tests(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert fastest_device() == torch.device("cuda:1")
    assert choose_device("auto") == torch.device("cpu")


def test_auto_falls_back_from_a_gpu_that_cannot_run_and_says_why(images, monkeypatch):
    monkeypatch.setattr(runner, "fastest_device", lambda: torch.device("cuda:99"))
    with pytest.warns(SRDataWarning, match=r"on the CPU, since torch cannot use cuda:99 \(.+\)"):
        assert len(srdata.evaluate(images, "torch.nn:Identity", scale=2)) == 2
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(SRDataError, match="'cuda:99' cannot be used"):
        choose_device("auto")


def out_of_memory(*arguments):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


def test_running_out_of_memory_names_the_way_out_and_not_the_padding(patch_file, monkeypatch):
    with pytest.raises(SRDataError, match=r"does not fit on cpu.*--device\.$"):
        srdata.upscale(photo(20, 20), model=out_of_memory, scale=2)
    monkeypatch.setattr(AveragedAdam, "step", out_of_memory)
    with pytest.raises(SRDataError, match=r"ran out of memory\. Lower --batch-size"):
        srdata.train(patch_file, steps=1)


def tensors_in(value):
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, torch.Tensor) else []


class OneDevice(TorchFunctionMode):
    """Refuses to mix the CPU's tensors with a device's, as CUDA does. ``meta`` lets some pass."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        given = tensors_in([*arguments, *(keywords or {}).values()])
        copies = function.__name__ in ("to", "copy_", "__setitem__") and given[0].is_meta
        devices = {tensor.device.type for tensor in given if tensor.ndim or tensor.is_meta}
        assert copies or len(devices) < 2, f"{function.__name__} mixes devices"
        return function(*arguments, **keywords or {})


def test_the_check_of_devices_notices_a_mixture():
    with OneDevice(), pytest.raises(AssertionError, match="gather mixes"):
        torch.ones(3, device="meta").gather(0, torch.zeros(1, dtype=torch.int64))


EVERY_STEP = [
    {"sharpen": {}},
    {"blur": {"sigma": [0.5, 2]}},
    {"sinc": {"cutoff": 0.5}},
    {"resize": {"factor": [0.6, 1.2], "method": ["matlab", "area", "bilinear", "bicubic"]}},
    {"noise": {"sigma": 5, "grey": 0.5}},
    {"poisson": {"strength": 1, "grey": 0.5}},
    {"jpeg": {"quality": 50}},
    {"round": {}},
]


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize(("resident", "chain"), [(True, None), (False, None), (None, EVERY_STEP)])
def test_the_code_for_a_gpu_keeps_every_tensor_on_it(images, monkeypatch, dtype, resident, chain):
    generator = torch.Generator
    monkeypatch.setattr(torch, "Generator", lambda device: generator())  # meta has none.
    monkeypatch.setattr(fetcher, "CUTTING_DEVICES", ("meta",))
    path = srdata.prepare(images, preset="espcn", color="rgb", dtype=dtype).path
    dataset = H5PatchDataset([path, path], flips=True, degrade=chain, with_index=True)
    with OneDevice():
        lr, hr, indices = joined(PatchLoader(dataset, 4, device="meta", resident=resident, jobs=1))
    assert lr.is_meta and hr.is_meta and indices.is_meta
    assert (lr.shape, hr.shape) == ((len(dataset), 3, 17, 17), (len(dataset), 3, 51, 51))
