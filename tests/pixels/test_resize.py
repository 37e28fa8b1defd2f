from fractions import Fraction

import numpy as np
import pytest
import torch
from helpers import photo, slow_luma, slow_resize
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from srdata import SRDataError, imresize, rgb_to_y
from srdata.pixels import resize

sides = st.integers(1, 70)
scales = st.sampled_from([1 / 2, 1 / 3, 1 / 4, 1 / 7, 1 / 130, 0.9, 0.6, 0.737, 1, 1.5, 2, 3, 5])


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_eight_bit_resize_equals_matlab_away_from_the_border(reference, scale):
    files = sorted((reference / f"matlab/x{scale}/HR").iterdir())
    assert len(files) == 5
    for path in files:
        ours = imresize(np.asarray(Image.open(path)), 1 / scale)
        theirs = np.asarray(Image.open(path.parents[1] / "LR" / path.name))
        np.testing.assert_array_equal(ours[2:-2, 2:-2], theirs[2:-2, 2:-2])


def test_doubles_equal_matlab_everywhere(reference):
    with np.load(reference / "matlab/butterfly_x3_float.npz") as matlab:
        for ours, key in (
            (rgb_to_y(matlab["rgb"].astype(float)), "y"),
            (rgb_to_y(matlab["rgb"] / 255) * 255, "y"),
            (imresize(matlab["y"], 1 / 3), "y_down"),
            (imresize(matlab["y_down"], 3), "y_down_up"),
        ):
            np.testing.assert_allclose(ours, matlab[key], rtol=0, atol=1e-9)


@given(sides, sides, scales)
def test_both_resizers_equal_a_dense_matrix_product(height, width, scale):
    plane = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8)
    expected = slow_resize(plane, scale)
    np.testing.assert_allclose(imresize(plane.astype(float), scale), expected, atol=1e-9)
    exact = resize.resize(plane[None], scale, expected.shape, 255, np.float64)[0]
    np.testing.assert_allclose(exact, expected, atol=2e-3)


@pytest.mark.parametrize("ratio", [Fraction(1, 3), Fraction(9, 10), Fraction(3)])
@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 65535), ("f8", 255)])
def test_blas_and_a_plain_loop_agree_to_the_last_bit(ratio, dtype, white):
    plane = (np.random.default_rng(1).random((330, 1290)) * white).astype(dtype)
    shape = (int(330 * ratio), int(1290 * ratio))
    by_taps = resize.resize_by_taps(plane, ratio, shape, white, False)
    np.testing.assert_array_equal(resize.resize(plane[None], ratio, shape, white, "f8")[0], by_taps)


@pytest.mark.parametrize("ratio", [Fraction(1, 40), Fraction(1, 4), Fraction(7, 10), Fraction(2)])
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_the_seams_of_tiles_groups_and_pieces_do_not_show(ratio, dtype, monkeypatch):
    for limit, values in (("_TILE_VALUES", 8000), ("_WIDENED_VALUES", 7000)):
        monkeypatch.setattr(resize, limit, values)
    monkeypatch.setattr(resize, "_SERIAL_PRODUCT", 20_000)
    plane = (np.random.default_rng(2).random((403, 811)) * 255).astype(dtype)
    shape = (int(403 * ratio), int(811 * ratio))
    tiled = resize.resize(plane[None], ratio, shape, 255, "f8", round_passes=True)[0]
    np.testing.assert_array_equal(tiled, resize.resize_by_taps(plane, ratio, shape, 255, True))


def test_channels_are_resized_apart_and_keep_their_type():
    rgb = photo(31, 40)
    for image in (rgb, rgb.astype(np.uint16) * 257, rgb.astype(np.float32)):
        small = imresize(image, 0.5)
        assert (small.shape, small.dtype) == ((16, 20, 3), image.dtype)
        np.testing.assert_array_equal(small[..., 1], imresize(image[..., 1], 0.5))


def test_luma_is_rounded_for_integers_and_grey_is_its_own():
    rgb = np.random.default_rng(2).integers(0, 256, (300, 400, 3), np.uint8)
    np.testing.assert_array_equal(rgb_to_y(rgb), slow_luma(rgb))
    assert rgb_to_y(np.full((1, 1, 3), 65535, np.uint16)) == 235 * 257
    np.testing.assert_array_equal(rgb_to_y(rgb[..., 0]), rgb[..., 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: imresize(np.zeros((4, 4)), 0), "scale must be"),
        (lambda: imresize(np.zeros(4), 2), r"\(H, W\)"),
        (lambda: imresize(np.zeros((4, 4), int), 2), "int64"),
        (lambda: rgb_to_y(np.zeros((3, 8, 8))), "channels last"),
        (lambda: rgb_to_y(np.full((2, 2, 3), 4000.0)), "data_range"),
    ],
)
def test_bad_arrays_are_named(call, message):
    with pytest.raises(SRDataError, match=message):
        call()


@pytest.mark.parametrize("shape", [(3, 48, 40), (1, 48, 48), (8, 48, 48), (3, 9, 3)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_a_tensor_is_channels_first_and_stays_a_tensor(shape, dtype):
    tensor = torch.randint(40, 200, shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    small = imresize(tensor, 0.5)
    assert small.dtype == dtype
    np.testing.assert_allclose(small, [slow_resize(p, 0.5) for p in tensor.numpy()], atol=1.2)


def test_many_channels_come_last_in_an_array():
    assert imresize(np.zeros((48, 48, 8)), 0.5).shape == (24, 24, 8)
    assert imresize(np.zeros((16, 16, 200)), 0.5).shape == (8, 8, 200)
    assert imresize(torch.zeros(48, 48, 3), 0.5).shape == (24, 24, 3)


@pytest.mark.parametrize(
    "image", [np.zeros((3, 48, 48)), np.zeros((8, 48, 48)), torch.zeros(48, 48, 8)]
)
def test_an_image_that_looks_the_other_way_round_is_refused(image):
    with pytest.raises(SRDataError, match="other way round"):
        imresize(image, 0.5)
