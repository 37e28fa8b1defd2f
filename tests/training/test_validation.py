"""best.pt is chosen on the task that is trained, and on one set."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from helpers import everything, photo, put_image

import srdata
from srdata import SRDataError, SRDataWarning, imresize

pytestmark = pytest.mark.filterwarnings("ignore:.*not exact bicubic")


@pytest.fixture(autouse=True)
def folders(in_scratch_folder):
    for number in range(2):
        pixels = photo(120, 132, number + 5)
        put_image(f"photos/{number}.png", pixels)
        put_image(f"bicubic/{number}.png", imresize(pixels, 1 / 2))
        put_image(f"dim/{number}.png", imresize(pixels, 1 / 2) // 8 * 7)
        put_image(f"test/{number}.png", photo(70, 64, number))
        put_image(f"other/{number}.png", photo(70, 64, number + 2))
        heights = photo(70, 64, number)[..., 0].astype(np.float32)
        heights[:9, :9] = np.nan
        Path("holed").mkdir(exist_ok=True)
        np.save(f"holed/{number}.npy", heights)


def train(path, eval_file="test", steps=2, **options):
    return srdata.train(path, eval_file=eval_file, steps=steps, output_dir="run", **options)


@pytest.mark.parametrize(
    ("test", "options"),
    [
        ("test", {"scale": 2, "preset": "espcn", "blur": 1.5, "noise": 8, "seed": 3}),
        ("test", {"scale": 2, "preset": "edsr", "degrade": "realesrgan"}),
        ("test", {"scale": 2, "jpeg": "20:40"}),
        ("test", {"scale": 1, "noise": 25}),
        ("test", {"scale": 1, "preset": "edsr", "degrade": "denoise"}),
        ("holed", {"scale": 2, "preset": "espcn", "noise": 5, "range": (0, 300)}),
    ],
)
def test_a_folder_is_degraded_as_the_training_file_was(test, options):
    run = train(srdata.prepare("photos", **options).path, test)
    baseline, ours = srdata.evaluate(
        srdata.prepare(test, eval=True, **options).path, weights=run.best
    )
    assert (run.log[-1].bicubic_psnr, run.log[-1].psnr) == pytest.approx(
        (baseline.psnr, ours.psnr), abs=1e-3
    )


@pytest.mark.parametrize("preset", ["srcnn", "espcn"])
def test_another_tools_degraded_file_stops_a_folder_too(preset):
    def foreign(**damage):
        built = srdata.prepare("photos", scale=2, preset=preset, **damage)
        lr, hr = everything(srdata.H5PatchDataset(built.path))
        with h5py.File("foreign.h5", "w") as file:
            file["lr"], file["hr"] = lr.numpy(), hr.numpy()
        return "foreign.h5"

    with pytest.raises(SRDataError, match="were given, and are not bicubic"):
        train(foreign(blur=2, noise=8), scale=2)
    clean = train(foreign(), scale=2).log[0].bicubic_psnr
    assert clean == srdata.evaluate("test", scale=2)[0].psnr


def test_given_inputs_stop_a_folder_unless_they_are_bicubic():
    def paired(lr_dir):
        return srdata.prepare("photos", lr_dir=lr_dir, scale=2, preset="espcn").path

    with pytest.warns(srdata.SRDataWarning, match="--match-color"):
        dim = paired("dim")
    with pytest.raises(SRDataError, match=r"not bicubic.*--holdout"):
        train(dim)
    assert not Path("run").exists()
    assert train(paired("bicubic")).log[0].bicubic_psnr == srdata.evaluate("test", scale=2)[0].psnr


def test_files_that_are_degraded_in_different_ways_stop_a_folder():
    paths = [srdata.prepare("photos", f"{sigma}.h5", noise=sigma).path for sigma in (5, 9)]
    with pytest.raises(SRDataError, match="degraded in several ways"):
        train(paths)


def test_an_eval_file_keeps_its_own_clean_inputs_with_a_warning():
    with pytest.warns(SRDataWarning, match="are clean"):
        train(srdata.prepare("photos", noise=5).path, srdata.prepare("test", eval=True).path)


def test_a_run_resumes_only_on_the_same_pairs_wherever_they_are_kept():
    path = srdata.prepare("photos", preset="espcn").path
    train(path)
    before = {file: file.read_bytes() for file in Path("run").iterdir()}
    with pytest.raises(SRDataError, match="scored on other pairs than those of other"):
        train(path, "other", 4, resume=True)
    assert {file: file.read_bytes() for file in Path("run").iterdir()} == before
    as_file = srdata.prepare("test", preset="espcn", eval=True).path
    assert train(path, as_file, 4, resume=True).log[-1].steps == 4
    with pytest.warns(srdata.SRDataWarning, match="best.pt will not change"):
        train(path, None, 5, resume=True)


def test_an_rgb_run_that_was_scored_by_the_srcnn_protocol_goes_on_with_it():
    path = srdata.prepare("photos", preset="edsr", scale=2).path
    saved, earlier = torch.load(train(path, steps=1).last), srdata.evaluate("test", scale=2)[0].psnr
    assert saved["training"]["log"][0]["bicubic_psnr"] != pytest.approx(earlier, abs=1e-3)
    saved["training"]["log"][0]["bicubic_psnr"] = earlier
    torch.save(saved, "run/last.pt")
    assert train(path, steps=4, resume=True).log[1].bicubic_psnr == earlier


@pytest.mark.parametrize("text", ["date,weight\n", "date,weight\n2024,3\n"])
@pytest.mark.parametrize("resume", [False, True])
def test_another_programs_log_is_replaced_only_with_force(text, resume):
    path = srdata.prepare("photos").path
    train(path) if resume else Path("run").mkdir()
    Path("run/log.csv").write_text(text)
    with pytest.raises(SRDataError, match="is not a log from"):
        train(path, steps=4, resume=resume)
    assert Path("run/log.csv").read_text() == text
    assert train(path, steps=4, resume=resume, force=True).log[-1].steps == 4
