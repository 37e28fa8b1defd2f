"""New images are read as a checkpoint's own were, unless that would misread them."""

import nibabel
import numpy as np
import pytest
import tifffile
from helpers import cli
from measured_networks import bands_of, brighter, brighter_checkpoint, field

import srdata
from srdata import SRDataError


def test_the_command_takes_a_list_of_bands():
    np.save("a.npy", bands_of(5, 0, 9))
    line = "upscale a.npy -o b.npy --model bicubic --scale 2 --axes CYX --bands 4,3,2"
    done = cli(*line.split())
    assert done.exit_code == 0 and np.load("b.npy").shape == (5, 40, 48)


@pytest.mark.parametrize(("color", "limits"), [("y", "0:3000"), ("rgb", "0:3000,0:2900,0:2800")])
def test_repeating_a_checkpoint_s_options_changes_nothing(color, limits):
    np.save("a.npy", bands_of(5, 500, 2000, (40, 48)))
    options = {"bands": [3, 2, 1], "range": limits}
    weights = brighter_checkpoint("a.npy", color=color, axes="CYX", **options)
    unprompted = srdata.evaluate("a.npy", weights=weights)
    for given in ({"range": limits}, {"bands": [3, 2, 1]}, options):
        assert srdata.evaluate("a.npy", weights=weights, **given).rows == unprompted.rows


def volumes_after_arrays(axes):
    slices = bands_of(24, 100, 900, (24, 24)).astype("f4")
    np.save("a.npy", slices)
    nibabel.save(nibabel.Nifti1Image(slices, np.eye(4)), "scan.nii")
    with tifffile.TiffWriter("pages.tif") as file:
        for page in slices:
            file.write(page, metadata=None)
    return brighter_checkpoint("a.npy", range=(0, 1000), all_frames=True, axes=axes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "trained", "own"), [("scan.nii", "ZYX", "YXZ"), ("pages.tif", "YXZ", "ZYX")]
)
def test_a_checkpoint_s_axes_do_not_cut_across_a_file_s_own_slices(name, trained, own):
    weights = volumes_after_arrays(trained)
    with pytest.raises(SRDataError, match=f"--axes {own} .* --axes {trained} "):
        srdata.evaluate(name, weights=weights)
    with pytest.raises(SRDataError, match=f"--axes {own} "):
        srdata.upscale(name, "large.npy", weights=weights)
    for axes in (own, trained):
        srdata.upscale(name, f"large_{name}", weights=weights, axes=axes, force=True)
        large = (nibabel.load if name.endswith(".nii") else tifffile.imread)(f"large_{name}")
        assert large.shape == tuple(24 if a == "Z" else 48 for a in axes)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "axes"), [("scan.nii", "YXZ"), ("pages.tif", "ZYX")])
def test_a_checkpoint_s_axes_serve_a_file_that_agrees(name, axes):
    assert srdata.evaluate(name, weights=volumes_after_arrays(axes))[0].images == 24


@pytest.mark.filterwarnings("ignore:Training uses .* of the")
def test_a_run_scores_volumes_across_the_axis_that_it_trains_on():
    nibabel.save(nibabel.Nifti1Image(bands_of(5, 0, 9, (24, 24)), np.eye(4)), "scan.nii")
    options = {"range": (0, 9), "all_frames": True, "axes": "ZYX", "patch_size": 12}
    pairs = srdata.prepare("scan.nii", scale=2, **options)
    assert srdata.train(pairs.path, eval_file="scan.nii", steps=1).log[0].images == 5


def test_an_array_past_a_white_level_is_refused_as_a_file_is():
    np.save("a.npy", field(100, 300).astype("f4"))
    weights = brighter_checkpoint("a.npy", white_level=300)
    with pytest.raises(SRDataError, match=r"from 270 to 330, .* range="):
        srdata.upscale(field(270, 330).astype("f4"), weights=weights)
    assert srdata.upscale(field(200, 300).astype("f4"), weights=weights).max() == 300


def test_the_overshoot_of_shrinking_is_not_taken_for_other_units():
    fronts = 288 + 2.13 * np.sign(field(-1, 1))
    assert srdata.upscale(fronts, range=(286, 290), **brighter()).shape == (40, 48)
