"""A range that srdata finds destroys nothing: not peaks, not dim inputs, and not a dim scan."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
import torch
from fields import field, resized, rmse, write_tiffs
from helpers import cli, everything

import srdata
from srdata import H5PatchDataset, SRDataError

ESPCN = {"scale": 2, "preset": "espcn"}


def trained(images, **options):
    return srdata.train(srdata.prepare(images, **ESPCN, **options).path, steps=2, force=True).last


def with_peak(number, width):
    y, x = np.mgrid[:128, :128]
    peak = 8000 * np.exp(-((y - 60) ** 2 + (x - 50) ** 2) / width)
    return (110 + 10 * field(number, 128) + peak).astype(np.uint16)


def test_auto_holds_a_bead_and_leaves_a_hot_pixel_out():
    write_tiffs("beads", [with_peak(0, 2)]), write_tiffs("hot", [with_peak(0, 0.01)])
    beads, hot = (srdata.prepare(name, range="auto", **ESPCN) for name in ("beads", "hot"))
    assert beads.recipe["range"][0][1] >= with_peak(0, 2).max() and beads.clipped == 0
    assert hot.recipe["range"][0][1] <= 120
    assert all(side.max() <= 1.2 for side in everything(H5PatchDataset(hot.path)))
    assert srdata.verify(hot.path).ok


@pytest.mark.parametrize("width", [2, 0.01], ids=["bead", "hot pixel"])
@pytest.mark.parametrize("limits", ["auto", "each"])
def test_a_holdout_an_eval_file_a_folder_and_a_metric_see_the_same_values(width, limits):
    image = with_peak(0, width)
    write_tiffs("in", [image, image.transpose(0, 2, 1)])
    expected = rmse((resized(resized(image, 0.5), 2) - image)[:, 2:-2, 2:-2])
    half = H5PatchDataset(srdata.prepare("in", range=limits, **ESPCN).path).split(0.5)[1]
    whole = srdata.prepare("in", range=limits, eval=True, **ESPCN).path

    def error(output, truth):
        return (output - truth).square().mean().sqrt()

    for given, options in ((half, {}), (whole, {}), ("in", {"range": limits})):
        (row,) = srdata.evaluate(given, scale=2, metric=error, **options)
        assert row.per_image[0].metrics["RMSE"] == pytest.approx(expected, rel=1e-3)
        assert row.metrics["error"] == pytest.approx(10 ** (-row.psnr / 20), rel=1e-3)


@pytest.mark.parametrize("noise", [{"noise": 40}, {"degrade": [{"noise": {"sigma": 160}}]}])
def test_degraded_inputs_are_not_clipped_to_the_range(noise):
    write_tiffs("in", [field(0, 96).astype(np.float32)])
    lr, hr = everything(H5PatchDataset(srdata.prepare("in", range="auto", **ESPCN, **noise).path))
    assert lr.min() < -0.2 and lr.max() > 1.2 and 0 <= hr.min() < hr.max() <= 1


def pairs(gain, offset, dtype):
    hr = [1000 + 700 * field(number, 96) for number in range(2)]
    lr = [(resized(each, 0.5) * gain + offset).astype(dtype) for each in hr]
    return write_tiffs("hr", [each.astype(np.uint16) for each in hr]), write_tiffs("lr", lr)


@pytest.mark.parametrize("limits", ["auto", (0, 2000)])
@pytest.mark.parametrize(("gain", "offset", "dtype"), [(0.2, 60, "u2"), (0.1, 0, "u1")])
def test_lr_in_other_units_has_its_own_range_and_comes_back_in_hrs(limits, gain, offset, dtype):
    hr, lr = pairs(gain, offset, dtype)
    built = srdata.prepare("hr", lr_dir="lr", range=limits, **ESPCN)
    ((low, high),) = built.recipe["lr_range"]
    assert low <= np.min(lr) and np.max(lr) <= high < 500 and built.clipped == 0
    weights = srdata.train(built.path, steps=2).last
    row = srdata.evaluate("hr", lr_dir="lr", weights=weights)[1].per_image[0]
    srdata.upscale("lr/t0.tif", "out.tif", weights=weights)
    for result in (tifffile.imread("out.tif"), srdata.upscale(lr[0][0], weights=weights)):
        assert result.dtype == np.uint16
        error = rmse((result.astype(float) - hr[0][0])[2:-2, 2:-2])
        assert error == pytest.approx(row.metrics["RMSE"], rel=0.01) and error < 100


def test_lr_in_the_same_units_shares_the_range_unless_it_is_given_one():
    pairs(1, 0, "u2")
    assert "lr_range" not in srdata.prepare("hr", lr_dir="lr", range="auto", **ESPCN).recipe
    line = "prepare --images-dir hr --lr-dir lr --scale 2 --range auto --lr-range 0:3000"
    assert "LR range     0:3000" in cli(*line.split()).stdout
    with pytest.raises(SRDataError, match="--lr-range is for LR images that you give"):
        srdata.prepare("hr", range="auto", lr_range="0:3000")


def test_lr_in_units_that_a_network_never_saw_is_not_scaled_by_the_truth_in_silence():
    pairs(1, 0, "u2")
    weights = trained("hr", lr_dir="lr", range="0:2000")
    pairs(0.5, 0, "u2")
    with pytest.raises(SRDataError, match=r"in other units.*give --lr-range 0:2000\."):
        srdata.evaluate("hr", lr_dir="lr", weights=weights)
    rows = srdata.evaluate("hr", lr_dir="lr", weights=weights, lr_range="0:1000")
    assert rows[1].metrics["RMSE"] < 100 and "For LR they are 0:1000" in str(rows)


def scan(path, values, dtype="float32"):
    Path(path).parent.mkdir(exist_ok=True)
    image = nibabel.Nifti1Image(np.moveaxis(values, 0, 2).astype(np.float32), np.eye(4))
    image.set_data_dtype(dtype)
    nibabel.save(image, path)


VOLUME = 1.2 + field(0, 64, 3)


def test_a_packed_scans_ceiling_does_not_cap_its_result():
    scan("hr/a.nii", 1000 * VOLUME), scan("lr/a.nii", 300 * resized(VOLUME, 0.5), "int16")
    srdata.upscale("lr", "out", weights=trained("hr", lr_dir="lr", range="auto", all_frames=True))
    assert nibabel.load("out/a.nii").get_fdata().mean() == pytest.approx(1000 * VOLUME.mean(), 0.02)


def test_scans_of_different_gain_need_a_range_each_and_then_keep_their_means():
    scan("scans/dim.nii.gz", VOLUME), scan("scans/bright.nii.gz", 1000 * VOLUME)
    with pytest.raises(SRDataError, match=r"dim\.nii\.gz span under 1%.*--range each"):
        srdata.prepare("scans", range="auto", all_frames=True)
    weights = trained("scans", range="each", all_frames=True)
    rows = srdata.evaluate(["scans/dim.nii.gz", "scans/bright.nii.gz"], weights=weights)
    assert rows[1].psnr == pytest.approx(rows[3].psnr, abs=0.01)
    srdata.upscale("scans", "out", weights=weights)
    for name, gain in (("dim", 1), ("bright", 1000)):
        mean = nibabel.load(f"out/{name}.nii.gz").get_fdata().mean()
        assert mean == pytest.approx(gain * VOLUME.mean(), rel=0.01)


def test_a_checkpoint_stops_at_data_in_a_sliver_of_its_range():
    scan("dim/a.nii", VOLUME), scan("bright/a.nii", 1000 * VOLUME)
    weights = trained("bright", range="auto", all_frames=True)
    whole = srdata.prepare("dim", range="auto", all_frames=True, eval=True, **ESPCN).path
    for run in (
        lambda: srdata.evaluate("dim", weights=weights),
        lambda: srdata.evaluate(whole, weights=weights),
        lambda: srdata.upscale("dim", "out", weights=weights),
        lambda: srdata.upscale(torch.from_numpy(VOLUME[:1]), weights=weights),
    ):
        with pytest.raises(SRDataError, match=r"under 1%.*--range each"):
            run()
    own = srdata.evaluate("dim", weights=weights, range="each")[1]
    assert own.psnr == pytest.approx(srdata.evaluate("bright", weights=weights)[1].psnr, abs=0.01)


def test_rain_does_not_become_negative():
    rain = (4 * np.clip(field(0, 96), 0, None)).astype(np.float32)
    write_tiffs("rain", [rain])
    assert srdata.upscale(rain[0], model="bicubic", scale=2).min() < 0
    assert srdata.upscale(rain[0], model="bicubic", scale=2, range=(0, 4)).min() == 0
    assert srdata.upscale(rain[0], weights=trained("rain", range=(0, 4))).min() == 0


@pytest.mark.parametrize(
    ("lr", "cause"),
    [(VOLUME[:2, ::2, ::2], "has 3 frames"), (VOLUME[:, ::4, ::4], "should be 32x32")],
)
def test_a_fault_of_a_stack_is_named_once_with_its_true_cause(lr, cause):
    scan("hr/a.nii", VOLUME), scan("lr/a.nii", lr)
    with pytest.raises(SRDataError, match="1 file cannot") as refusal:
        srdata.prepare("hr", lr_dir="lr", range="auto", all_frames=True, **ESPCN)
    assert str(refusal.value).count(cause) == 1 and "--all-frames" not in str(refusal.value)
