"""Given inputs of their label's size. Any warning that a test does not expect fails it."""

import io
from pathlib import Path

import numpy as np
import pytest
from helpers import photo, put_image, slow_luma
from noisy_pairs import noisy, write_pairs
from PIL import Image

import srdata
from srdata import SRDataError, SRDataWarning
from srdata.recipes.presets import PRESETS


def smeared(pixels):
    padded = np.pad(pixels, ((0, 0), (5, 5), (0, 0)), "symmetric")
    shifts = [padded[:, by : by + pixels.shape[1]] for by in range(11)]
    return np.mean(shifts, axis=0).round().astype(np.uint8)


def compressed(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=10)
    return np.asarray(Image.open(file))


DEGRADATIONS = {"noise": lambda pixels: noisy(pixels, 50), "blur": smeared, "jpeg": compressed}
each_degradation = pytest.mark.parametrize("degrade", DEGRADATIONS.values(), ids=DEGRADATIONS)


def prepare(**options):
    return srdata.prepare("clean", "a.h5", lr_dir="noisy", scale=1, **options)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("whole", [False, True])
def test_every_preset_serves_the_given_pixels(preset, whole):
    pictures = write_pairs()[0]
    path = prepare(preset=preset, eval=whole, frames=0).path
    served = (srdata.H5EvalDataset if whole else srdata.H5PatchDataset)(
        path, **({} if whole else {"random_crop": False})
    )[0]
    for tensor, picture in zip(served, pictures, strict=True):
        planes = np.moveaxis(picture, 2, 0) if len(tensor) == 3 else slow_luma(picture)[None]
        height, width = tensor.shape[1:]
        np.testing.assert_allclose(tensor.numpy() * 255, planes[:, :height, :width], atol=1e-3)


def test_a_list_of_pairs_is_ordered_by_its_words():
    write_pairs()
    Path("pairs.txt").write_text("noisy/0.png, clean/0.png\nnoisy/1.png, clean/1.png\n")
    listed = srdata.prepare("pairs.txt", "b.h5", scale=1, preset="edsr", eval=True)
    label = srdata.H5EvalDataset(listed.path)[1][1].permute(1, 2, 0).numpy()
    np.testing.assert_allclose(label * 255, photo(97, 110, 1), atol=1e-3)


@each_degradation
def test_heavy_degradation_draws_no_warning(degrade):
    write_pairs(degrade, count=4)
    assert prepare(preset="edsr").sources == 4


@pytest.mark.parametrize("side", [40, 150])
def test_a_faint_picture_under_heavy_noise_is_still_the_same_picture(side):
    faint = photo(side, side) // 16 + 120
    put_image("clean/a.png", faint)
    put_image("noisy/a.png", noisy(faint, 50))
    assert prepare().sources == 1


def test_clipped_noise_on_a_grey_picture_is_not_taken_for_y():
    grey = np.where(photo(120, 120)[..., 1] > 128, 250, 5).astype(np.uint8)
    put_image("clean/a.png", np.dstack([grey] * 3))
    put_image("noisy/a.png", noisy(grey, 50))
    assert prepare().sources == 1


@each_degradation
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda pixels: np.roll(pixels, 2, axis=1), r"shifted by x \+[12]\.\d"),
        (lambda pixels: pixels[::-1], "does not look like the same picture"),
        (lambda pixels: pixels[..., ::-1], "red and blue exchanged"),
    ],
)
def test_faults_show_through_the_degradation(degrade, fault, message):
    write_pairs(lambda pixels: degrade(fault(pixels)), size=(200, 200), count=1)
    with pytest.warns(SRDataWarning, match=message):
        prepare()


def test_an_input_that_equals_its_label_is_named():
    write_pairs(np.copy, count=1)
    with pytest.warns(SRDataWarning, match=r"0\.png is identical to it"):
        prepare()


def test_an_input_of_half_the_size_is_refused():
    write_pairs(lambda pixels: pixels[::2, ::2], size=(96, 110))
    with pytest.raises(SRDataError, match="should be 110x96, not 55x48"):
        prepare()


def test_pairs_of_one_size_at_another_scale_point_to_scale_one():
    write_pairs()
    with pytest.raises(SRDataError, match="for denoising, give --scale 1"):
        srdata.prepare("clean", lr_dir="noisy", preset="edsr")
