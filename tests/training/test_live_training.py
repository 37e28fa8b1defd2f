import pytest
import torch
from helpers import ON_TRAINING_IMAGES, cli

import srdata

LIVE = {"preset": "realesrgan", "scale": 2, "patch_size": 12, "stride": 12}


@pytest.mark.slow
def test_a_run_on_a_live_chain_resumes_exactly(images):
    srdata.prepare(images, "a.h5", **LIVE)
    whole = srdata.train("a.h5", epochs=2, output_dir="whole", device="cpu")
    srdata.train("a.h5", epochs=1, output_dir="parts", device="cpu")
    parts = srdata.train("a.h5", epochs=2, output_dir="parts", device="cpu", resume=True)
    weights = [srdata.models.load(run.last).state_dict() for run in (whole, parts)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.slow
@ON_TRAINING_IMAGES
def test_a_degraded_eval_file_in_y_is_to_be_built_again_in_colour(images):
    srdata.prepare(images, "a.h5", **LIVE)
    srdata.prepare(images, "y.h5", scale=2, eval=True, degrade="realesrgan")
    with pytest.raises(srdata.SRDataError, match=r"Prepare the file with --color rgb\.$"):
        srdata.train("a.h5", epochs=1, eval_file="y.h5")


@pytest.mark.slow
def test_a_run_through_a_window_of_memory_resumes_exactly(images):
    srdata.prepare(images, "a.h5", **LIVE)
    options = {"device": "cpu", "memory": "50kB"}
    whole = srdata.train("a.h5", epochs=2, output_dir="whole", **options)
    assert cli("train", "a.h5", "--epochs", 1, "-o", "parts", "--memory", "50kB").exit_code == 0
    with pytest.raises(srdata.SRDataError, match="saved with memory=50000"):
        srdata.train("a.h5", epochs=2, output_dir="parts", resume=True)
    parts = srdata.train("a.h5", epochs=2, output_dir="parts", resume=True, **options)
    weights = [srdata.models.load(run.last).state_dict() for run in (whole, parts)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
