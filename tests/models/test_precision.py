import pytest
import torch
from classic_networks import classic_weights
from helpers import NEEDS_CUDA, SAMPLES, python

import srdata

# torch cannot be put back to its first settings, so the choices are made in another process.
CHOICES_IN_TURN = """
import torch
from torch import backends
from srdata.models.runner import full_precision

OLDER = ["backends.cudnn.allow_tf32", "backends.cuda.matmul.allow_tf32"]
OLDER += ["torch.get_float32_matmul_precision()"]
HOLDERS = ["cudnn.conv", "cudnn.rnn", "cuda.matmul", "mkldnn.conv", "mkldnn.matmul"]
NEWER = [f"backends.{name}.fp32_precision" for name in HOLDERS]
if not hasattr(backends, "fp32_precision"):
    NEWER = []

def read(setting):
    try:
        return eval(setting)
    except RuntimeError:
        return "refused"

def check(choice):
    exec(choice)
    before = {setting: read(setting) for setting in OLDER + NEWER}
    with full_precision():
        for setting in NEWER:
            assert read(setting) in ("ieee", "none"), (choice, setting)
        for setting in OLDER:
            exact = read(setting) in (False, "highest")
            assert exact or before[setting] == "refused", (choice, setting)
    assert {setting: read(setting) for setting in before} == before, choice

check("pass")
if NEWER:
    check("backends.fp32_precision = 'tf32'")
    backends.fp32_precision = "none"
    assert backends.cuda.matmul.fp32_precision == "none"
check("backends.cuda.matmul.allow_tf32 = True")
check("torch.set_float32_matmul_precision('medium')")
check("backends.cudnn.allow_tf32 = False")
if NEWER:
    check("backends.cudnn.conv.fp32_precision = 'tf32'")
    check("backends.mkldnn.conv.fp32_precision = 'bf16'")
print("done")
"""


@pytest.fixture
def weights():
    torch.save(classic_weights("srcnn")[0], "a.pth")
    return {"weights": "a.pth", "scale": 3}


@pytest.mark.slow
def test_either_of_torchs_ways_to_allow_tf32_is_overruled_and_put_back():
    assert python(CHOICES_IN_TURN).strip() == "done"


def test_tf32_is_off_while_a_model_runs_and_back_after_it_fails(images):
    def failing(lr):
        seen.append(torch.backends.cudnn.allow_tf32)
        raise ValueError

    seen = []
    with pytest.raises(srdata.SRDataError):
        srdata.evaluate(images, failing, scale=2)
    assert set(seen) == {False}
    assert torch.backends.cudnn.allow_tf32


def test_the_callers_autocast_does_not_move_a_score(images, weights):
    expected = srdata.evaluate(images, **weights)[1].psnr
    with torch.autocast("cpu"):
        assert srdata.evaluate(images, **weights)[1].psnr == expected
        assert torch.is_autocast_enabled("cpu")


@NEEDS_CUDA
def test_a_gpu_scores_as_the_cpu_does(weights):
    expected = srdata.evaluate(SAMPLES / "eval", device="cpu", **weights)[1]
    with torch.autocast("cuda"):
        scored = srdata.evaluate(SAMPLES / "eval", device="cuda", **weights)[1]
    assert scored.psnr == pytest.approx(expected.psnr, abs=2e-4)
    assert scored.ssim == pytest.approx(expected.ssim, abs=1e-5)
